"""What `health` and the gate must not pass: CUDA that will not start, and cards out of sight."""

from support.clones import call


def health(*options, machine=(), **variables):
    done = call("gpuaccept", "health", *options, machine=machine, **variables)
    return done.returncode, done.stdout.removeprefix("SIMULATED ")


def test_health_fails_where_only_cuda_sees_the_mismatch():
    code, line = health(machine=["--gpus=1", "--fault=cuda-mismatch"])
    assert code == 1
    assert line.startswith("FAIL: driver.loaded: CUDA error 804")


def test_a_lost_card_does_not_make_up_the_count_from_outside_the_job():
    lost = ["--fault=off-the-bus:1"]
    code, line = health("--gpu-count=2", machine=lost, CUDA_VISIBLE_DEVICES="0")
    assert (code, line[:22]) == (1, "FAIL: gpu.count: GPU 1")
    code, line = health(machine=lost, CUDA_VISIBLE_DEVICES="0")
    assert (code, "GPU 1 does not answer, but is not a selected card" in line) == (0, True)


def test_a_container_with_all_of_the_driver_s_cards_misses_one_that_the_driver_lacks():
    code, line = health(machine=["--oddity=container", "--fault=missing-gpu:1"])
    assert (code, line[:15]) == (1, "FAIL: gpu.count")
