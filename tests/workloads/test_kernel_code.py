"""What NVIDIA's compiler makes of each kernel, by the route that a real launch takes."""

import re
import subprocess

import pytest
from support.simulated_loads import on_simulator

pathfinder = pytest.importorskip("cuda.pathfinder")
bindings = pytest.importorskip("cuda.bindings.driver")

OLDEST = 60 if bindings.CUDA_VERSION < 13000 else 75
QUICK = [OLDEST, 120]
OTHERS = [sm for sm in (61, 70, 75, 80, 86, 87, 89, 90, 100, 103, 121) if sm > OLDEST]

# The least of each instruction without which the kernel would test nothing.
LOAD, STORE = r"\bLDG\.E\S*\.128", r"\bSTG\.E\S*\.128"
NEEDS = {
    "fill": {STORE: 1},
    "verify": {LOAD: 1, STORE: 1, r"\b(RED|ATOM)": 3},
    "compare": {LOAD: 2, r"\b(RED|ATOM)": 3},
    "scramble": {r"SR_VIRTUALSMID|SR_VIRTID": 1, r"\bFMUL": 1, r"\bDMUL": 1, r"\bIMAD": 1},
    "mix_integers": {r"\bLDG": 2, r"\bSTG": 1},
    "sum_by_block": {r"\bSTS": 2, r"\bLDS": 2, r"\bBAR\.SYNC": 1},
    "power": {r"\bLDG": 2, r"\bFFMA": 10},
}


def cubins_for(architectures):
    def build():
        from numba.cuda import types

        from pytest_gpuaccept.workloads.cuda import device, kernels

        device.Device().activate()
        built = {
            name: kernel.compiled.overloads[kernel.signature.args]
            for name, kernel in vars(kernels).items()
            if isinstance(kernel, kernels.Kernel)
        }
        ((_, elementwise),) = kernels.power().functions.values()
        built["power"] = elementwise.compile((types.float32[::1],) * 3)
        return {
            sm: {name: bytes(x.library.get_cubin(divmod(sm, 10)).code) for name, x in built.items()}
            for sm in architectures
        }

    return on_simulator(build, "--gpus=1")


@pytest.mark.parametrize(
    "architectures", [QUICK, pytest.param(OTHERS, marks=pytest.mark.slow)], ids=["ends", "others"]
)
def test_every_kernel_compiles_and_keeps_the_instructions_it_exists_for(architectures, tmp_path):
    cubins = cubins_for(architectures)
    for sm in architectures:
        assert set(cubins[sm]) == set(NEEDS)
        assert all(cubin.startswith(b"\x7fELF") for cubin in cubins[sm].values())
    assert len({cubins[sm]["verify"] for sm in architectures}) == len(architectures)
    if (nvdisasm := pathfinder.find_nvidia_binary_utility("nvdisasm")) is None:
        pytest.skip("every kernel compiled, but nvdisasm is not installed")
    for sm in (sm for sm in architectures if sm >= 75):  # nvdisasm 13 reads no older code
        for name, cubin in cubins[sm].items():
            (tmp_path / "cubin").write_bytes(cubin)
            sass = subprocess.check_output([nvdisasm, "-c", "-ndf", tmp_path / "cubin"], text=True)
            assert re.search(rf"sm_?{sm}\b", sass, re.IGNORECASE)
            for instruction, least in NEEDS[name].items():
                assert len(re.findall(instruction, sass)) >= least, (sm, name, instruction)
            assert not re.search(r"\b(LDL|STL)\b", sass), (sm, name, "spills to local memory")
