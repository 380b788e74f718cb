"""The choices made before any framework is loaded."""

import csv
import math
import os
import subprocess
import sys

import pytest

from pytest_gpuaccept.loads.errors import CudaError, SoftwareError
from pytest_gpuaccept.loads.training import failures
from pytest_gpuaccept.loads.training.environment import worker_environment
from pytest_gpuaccept.loads.training.failures import not_installed
from pytest_gpuaccept.loads.training.results import Learning
from pytest_gpuaccept.loads.training.setup import TrainingSetup, choose_framework, default_setup
from pytest_gpuaccept.record.card import Card

ON_GPU = TrainingSetup(framework="tensorflow")


def card(name, capability, vram_mib):
    return Card(index=0, name=name, capability=capability, vram_mib=vram_mib)


@pytest.fixture(autouse=True)
def _real_machine(monkeypatch):
    monkeypatch.delenv("GPUACCEPT_SIMULATION", raising=False)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leaves only the given folders importable."""

    def install(*folders):
        for folder in folders:
            (tmp_path / folder).mkdir(parents=True)
        for name in ("tensorflow", "torch", "nvidia"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        monkeypatch.setattr(sys, "path", [str(tmp_path)])

    return install


def test_naming_the_workloads_loads_no_heavy_library():
    code = (
        "import sys, pytest_gpuaccept.cli.bench, pytest_gpuaccept.cli.locate; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pytest_gpuaccept.loads.training" in loaded
    assert not {"numpy", "numba", "pynvml", "tensorflow", "torch"} & set(loaded)


@pytest.mark.parametrize(
    ("found", "variant"),
    [
        (card("NVIDIA H100 80GB HBM3", (9, 0), 81559), "fp16, NHWC, batch 512"),
        (card("NVIDIA GeForce RTX 2080 Ti", (7, 5), 11264), "fp16, NHWC, batch 128"),
        (card("Tesla T4", (7, 5), 15360), "fp16, NHWC, batch 160"),
        (card("NVIDIA GeForce GTX 1080 Ti", (6, 1), 11178), "fp32, NCHW, batch 64"),
        (card("NVIDIA GeForce GTX 1660 Ti", (7, 5), 6144), "fp32, NCHW, batch 32"),
        (card("NVIDIA T400", (7, 5), 2048), "fp32, NCHW, batch 8"),
        (Card(index=0, name="NVIDIA GB10", capability=(12, 1)), "fp16, NHWC, batch 128"),
        (Card(index=0), "fp32, NCHW, batch 64"),
    ],
)
def test_the_default_setup_suits_the_card(found, variant):
    assert default_setup(found, "tensorflow").variant == f"TensorFlow, {variant}"


def test_default_batches_are_near_those_behind_the_floors(reference):
    with (reference / "gpus.csv").open() as table:
        vram_gib = {next(iter(row.values())): row["vram_gib"] for row in csv.DictReader(table)}
    with (reference / "resnet50.csv").open() as table:
        rows = [row for row in csv.DictReader(table) if row["formula"] == "tf_plain"]
    rows = [row for row in rows if row["batch"] and row["gpu"] in vram_gib]
    assert len(rows) >= 10
    for row in rows:
        found = card(row["gpu"], (8, 0), int(float(vram_gib[row["gpu"]]) * 1024))
        ours = default_setup(found, "tensorflow", precision=row["precision"]).batch_size
        assert 0.75 <= ours / int(row["batch"]) <= 1.25, row


def test_a_users_choices_win_but_xla_is_tensorflows_alone():
    choices = {"precision": "fp32", "batch_size": 40, "xla": True}
    a100 = card("NVIDIA A100", (8, 0), 40960)
    variants = [default_setup(a100, x, **choices).variant for x in ("tensorflow", "torch")]
    assert variants == ["TensorFlow, fp32, NCHW, XLA, batch 40", "PyTorch, fp32, NCHW, batch 40"]


@pytest.mark.parametrize(
    ("installed", "capability", "wanted", "chosen"),
    [
        (["tensorflow", "torch"], None, None, "tensorflow"),
        (["tensorflow", "torch"], (12, 0), None, "torch"),
        (["tensorflow", "torch"], (12, 0), "tensorflow", "tensorflow"),
        (["tensorflow", "torch"], (9, 0), None, "torch"),
        (["tensorflow", "torch"], (8, 9), None, "tensorflow"),
        (["tensorflow"], (9, 0), None, "tensorflow"),
        (["torch"], (8, 6), None, "torch"),
        (["torch"], (8, 6), "tensorflow", None),
        ([], (8, 6), None, None),
    ],
)
def test_the_framework_is_an_installed_one(install, installed, capability, wanted, chosen):
    install(*installed)
    assert choose_framework(capability, wanted) == chosen


def test_a_pytorch_without_cuda_gives_way(install, tmp_path):
    install("tensorflow", "torch", "torch-2.13.0+cpu.dist-info")
    (tmp_path / "torch-2.13.0+cpu.dist-info/METADATA").write_text("Version: 2.13.0+cpu")
    assert choose_framework((9, 0)) == "tensorflow"


def test_a_missing_framework_names_the_extra_for_the_card(install):
    install()
    assert "pip install '.[torch]'" in str(not_installed((12, 0)))


def test_a_second_framework_is_not_put_beside_the_first(install):
    install("tensorflow")
    advice = str(not_installed((8, 9), "torch"))
    assert "GPUACCEPT_VENV=~/gpuaccept-torch GPUACCEPT_EXTRAS=torch,cu13" in advice
    assert "pip install" not in advice


def test_a_simulated_card_trains_on_the_cpu_away_from_the_stand_ins(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUACCEPT_SIMULATION", str(tmp_path))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/lib:/opt/mine")
    setup = default_setup(card("NVIDIA H100", (9, 0), 81559), "torch", batch_size=256)
    assert setup.variant == "PyTorch, fp32, NCHW, batch 4, 4 of 16 blocks, 32 px on the CPU"
    environment = worker_environment(setup)
    assert environment["LD_LIBRARY_PATH"] == "/opt/mine"
    assert environment["CUDA_VISIBLE_DEVICES"] == ""


def test_tensorflow_finds_pips_cuda_before_the_systems(install, tmp_path, monkeypatch):
    install("nvidia/cudnn/lib", "nvidia/cublas/lib", "nvidia/cuda_nvcc/bin")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/usr/local/cuda/lib64")
    monkeypatch.setenv("TF_GPU_THREAD_MODE", "global")
    environment = worker_environment(ON_GPU)
    pip = tmp_path / "nvidia"
    assert (
        environment["LD_LIBRARY_PATH"] == f"{pip}/cublas/lib:{pip}/cudnn/lib:/usr/local/cuda/lib64"
    )
    assert environment["PATH"] == f"{pip}/cuda_nvcc/bin:{os.environ['PATH']}"
    assert f'--xla_gpu_cuda_data_dir="{pip}/cuda_nvcc"' in environment["XLA_FLAGS"]
    assert environment["TF_GPU_THREAD_MODE"] == "global"
    assert "CUDA_VISIBLE_DEVICES" not in environment


def test_a_vendors_tensorflow_keeps_its_own_cuda(install):
    install("nvidia/cuda_runtime/lib", "nvidia/cuda_nvcc/bin")
    assert not {"LD_LIBRARY_PATH", "XLA_FLAGS"} & set(worker_environment(ON_GPU))


@pytest.mark.parametrize("framework", ["tensorflow", "torch"])
def test_nccl_keeps_off_the_network(framework):
    environment = worker_environment(TrainingSetup(framework=framework, replicas=8))
    assert (environment["NCCL_SOCKET_IFNAME"], environment["CUDA_LAUNCH_BLOCKING"]) == ("lo", "0")
    assert environment["NCCL_NET"] == "Socket"
    assert "NCCL_SHM_DISABLE" not in environment  # sockets take more of /dev/shm, not less


def test_a_convolution_with_no_algorithm_is_tried_smaller_but_not_called_out_of_memory():
    error = RuntimeError("FIND was unable to find an engine to execute this computation")
    assert failures.may_fit_if_smaller(error)
    assert "cannot train here" in str(failures.explain(error, ON_GPU, has_trained=False))


def test_what_remains_of_the_loss_forgives_an_overshoot_but_no_nan():
    assert Learning((8.0, 6.0, 1.0, 2.0, 4.0, 3.0)).remaining == 0.25
    assert Learning((8.0, 9.0, 12.0, 10.0)).remaining > 1
    for losses in [(8.0, math.nan, 1.0, 1.0, 1.0), (math.inf, 1.0, 1.0, 1.0), (0.0, 0.0)]:
        assert math.isnan(Learning(losses).remaining)


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("CUDA error: an illegal memory access was encountered", 700),
        ("failed to synchronize: CUDA_ERROR_LAUNCH_FAILED: unspecified launch failure", 719),
        ("CUDNN_STATUS_ALLOC_FAILED after CUDA error: uncorrectable ECC error encountered", 214),
        ("CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error", 226),
    ],
)
def test_a_device_fault_counts_against_the_card_at_once(words, code):
    error = failures.explain(RuntimeError(words), ON_GPU, has_trained=False)
    assert (type(error), error.code) == (CudaError, code)
    assert not failures.is_out_of_memory(RuntimeError(words))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("CUDA error: no kernel image is available for execution on the device", "no code"),
        ("'cuModuleLoadData(&module, data)' failed with 'CUDA_ERROR_INVALID_PTX'", "no code"),
        ("DNN library initialization failed", "cannot train here"),
        ("libdevice not found at ./libdevice.10.bc", "cannot train here"),
        ("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED_CUDART", "cannot train here"),
    ],
)
def test_a_software_fault_gives_the_command_that_mends_it(words, said):
    error = failures.explain(RuntimeError(words), ON_GPU, has_trained=False)
    assert type(error) is SoftwareError
    for part in (words, said, "pip install '.[tensorflow]'", "gpuaccept doctor"):
        assert part in str(error)


def test_a_step_that_worked_and_then_fails_is_the_cards_fault_unless_memory_ran_out():
    def kind(words):
        return type(failures.explain(RuntimeError(words), ON_GPU, has_trained=True))

    assert kind("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED") is CudaError
    assert kind("CUDA out of memory. Tried to allocate 2.00 GiB") is SoftwareError


@pytest.mark.parametrize(
    ("capability", "words"),
    [
        (None, "'cuLaunchKernel(function, ...)' failed with 'CUDA_ERROR_INVALID_HANDLE'"),
        ((9, 0), "'cuLaunchKernel(function, ...)' failed with 'CUDA_ERROR_INVALID_HANDLE'"),
        ((12, 0), "'cuModuleLoadData(&module, data)' failed with 'CUDA_ERROR_INVALID_PTX'"),
    ],
)
@pytest.mark.parametrize("has_trained", [False, True])
def test_ptx_that_the_driver_refuses_is_mended_by_pytorch(capability, words, has_trained):
    setup = TrainingSetup(framework="tensorflow", capability=capability)
    error = failures.explain(RuntimeError(words), setup, has_trained=has_trained)
    assert type(error) is SoftwareError
    assert all(part in str(error) for part in ("555", "[torch-cu12]"))
    assert "[tensorflow]" not in str(error)
