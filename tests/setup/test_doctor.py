import re
from dataclasses import replace

import pytest
from support.clones import REPOSITORY, SCRIPTS, call

from pytest_gpuaccept.installing.diagnosis import Installation, problems
from pytest_gpuaccept.installing.extras import Target

KERNELS = {"numba-cuda": "0.30.4", "numpy": "2.4.6", "nvidia-ml-py": "13.620.70"}
CU12 = KERNELS | {
    "cuda-bindings": "12.9.11",
    "nvidia-cuda-nvcc-cu12": "12.9.86",
    "nvidia-nvjitlink-cu12": "12.9.86",
}
TENSORFLOW = CU12 | {"tensorflow": "2.22.0", "nvidia-cudnn-cu12": "9.29.0.1"}
CU13 = KERNELS | {
    "cuda-bindings": "13.5.1",
    "nvidia-nvvm": "13.2.86",
    "nvidia-nvjitlink": "13.5.79",
}
TORCH = CU13 | {"torch": "2.16.0", "nvidia-cudnn-cu13": "9.28.1.4"}
LIBRARIES = {"nvvm", "nvJitLink", "cublas", "cudnn", "nccl"}
OF_A_FRAMEWORK = {"cublas", "cudnn", "nccl"}


def machine(versions, *, card=(8, 0), driver=580, arch="x86_64", lacks=(), has_compiler=True):
    target = Target((card, card), driver, (3, 12), arch, linux=True)
    return Installation(target, versions, frozenset(LIBRARIES - set(lacks)), has_compiler)


@pytest.mark.parametrize(
    "found",
    [
        machine(TENSORFLOW, driver=525),
        machine(TENSORFLOW | {"pynvml": "13.0.1"}),
        machine(TENSORFLOW | {"torch": "2.13.0+cpu"}),
        machine(TENSORFLOW | {"nvidia-cudnn-cu12": "9.10.2.21"}, card=(6, 0)),
        machine(TENSORFLOW | {"tensorflow": "2.17.0+nv25.2"}, card=(12, 0)),
        machine(TORCH),
        machine(TORCH, card=(12, 0), arch="aarch64"),
    ],
)
def test_a_sound_installation_has_no_problem(found):
    assert problems(found) == []


@pytest.mark.parametrize(("python", "fix"), [((3, 12), "[tensorflow]"), ((3, 14), "[torch,cu13]")])
def test_a_vgpu_is_told_of_the_tensorflow_that_cannot_start_on_it(python, fix):
    guest = Target(((8, 6),), 580, python, "x86_64", linux=True, is_vgpu=True)
    found = replace(machine(TENSORFLOW), target=guest)
    [problem] = problems(found)
    assert (problem.stops, "vGPU" in problem.seen, fix in problem.fix) == ("standard", True, True)
    assert problems(replace(found, versions=TENSORFLOW | {"tensorflow": "2.21.0"})) == []


@pytest.mark.parametrize(
    ("found", "stops", "seen", "fix"),
    [
        (
            machine(TORCH, driver=570),
            "gate",
            "570 is too old for CUDA 13, which needs 580",
            "[tensorflow]",
        ),
        (machine(TORCH, driver=570, card=(12, 0)), "gate", "too old", "[torch-cu12]"),
        (machine(TORCH, card=(7, 0)), "gate", "below capability 7.5", "[tensorflow,pascal-volta]"),
        (
            replace(machine(CU12, card=(3, 7)), trains=False),
            "gate",
            "capability 5.0",
            "--gpu-select",
        ),
        (machine(TORCH, lacks=["nvvm"]), "gate", "lacks nvvm", "[cu13]"),
        (
            machine(TORCH | {"nvidia-nvjitlink": "13.0.88"}),
            "gate",
            "older than NVVM",
            "nvidia-nvvm==13.0.*",
        ),
        (machine({"torch": "2.16.0"}), "gate", "numba-cuda", "[torch]"),
        (machine(TORCH | {"pynvml": "11.5.3"}), "gate", "pynvml hides", "uninstall -y pynvml &&"),
        (
            machine(TENSORFLOW | TORCH),
            "standard",
            "overwrite",
            "nvidia-cudnn-cu12 nvidia-cudnn-cu13",
        ),
        (machine(CU12, lacks=OF_A_FRAMEWORK), "standard", "Neither", "[tensorflow]"),
        (machine(CU12, card=(12, 0), lacks=OF_A_FRAMEWORK), "standard", "Neither", "uninstall"),
        (machine(CU13, lacks=OF_A_FRAMEWORK), "standard", "Neither", "[torch]"),
        (machine(TENSORFLOW, lacks=OF_A_FRAMEWORK), "standard", "no cuDNN", "[tensorflow]"),
        (machine(TENSORFLOW, card=(12, 0)), "standard", "no machine code", "[torch,cu13]"),
        (machine(TENSORFLOW, card=(9, 0), driver=550), "standard", "under 555", "[torch-cu12]"),
        (machine(TENSORFLOW, card=(9, 0)), "nothing", "PyTorch suits", "[torch,cu13]"),
        (
            machine(TENSORFLOW | {"torch": "2.13.0+cpu"}, card=(9, 0), driver=535),
            "standard",
            "only PTX",
            "[torch-cu12]",
        ),
        (machine(TENSORFLOW, arch="aarch64"), "standard", "Arm", "[torch,cu13]"),
        (machine(TENSORFLOW, card=(7, 0)), "standard", "cuDNN 9.11", "[pascal-volta]"),
        (machine(TORCH | {"torch": "2.13.0+cpu"}), "standard", "without CUDA", "uninstall"),
        (machine(TENSORFLOW, lacks=["cublas"]), "burn", "cuBLAS", "install nvidia-cublas-cu12"),
        (machine(TORCH, lacks=["nccl"]), "nothing", "NCCL", "install nvidia-nccl-cu13"),
        (machine(TORCH | {"numpy": "2.5.5"}), "nothing", "row_stack", "install 'numpy<2.5'"),
        (machine(TORCH, has_compiler=False), "nothing", "simulator", "apt install gcc"),
    ],
)
def test_each_problem_is_found_alone_with_its_command(found, stops, seen, fix):
    [problem] = problems(found)
    assert problem.stops == stops
    assert seen in problem.seen
    assert fix in problem.fix
    assert not fix.startswith("[") or f"-e '{REPOSITORY}{fix}'" in problem.fix


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        (["--driver=580.65.06"], 0, "2 x Simulated GPU, capability 8.0"),
        (["--fault=old-driver"], 1, "Driver 470 is too old for CUDA 1"),
        (["--fault=driver-mismatch"], 1, "Reboot to finish"),
    ],
)
def test_the_command_reads_the_machine(options, code, said):
    done = call(SCRIPTS / "gpuaccept", "doctor", "--gate", machine=options)
    assert done.returncode == code
    assert said in done.stdout
    assert "SIMULATED" in done.stdout


@pytest.mark.slow
def test_cards_that_do_not_answer_are_named():
    machine = ["--fault=hang:0", "--fault=off-the-bus:1"]
    done = call(SCRIPTS / "gpuaccept", "doctor", "--gate", machine=machine)
    assert done.returncode == 1
    assert re.findall(r"GPU (\d) does not answer", done.stdout) == ["0", "1"]
