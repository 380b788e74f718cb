"""The loads on simulated cards."""

import itertools
import math
import os
import re
import subprocess
import sys
import time
from contextlib import closing

import pytest
from support.simulated_loads import on_simulator

from pytest_gpuaccept.loads import compute as compute_load
from pytest_gpuaccept.loads import host_copies as host_copies_load
from pytest_gpuaccept.loads import links as links_load
from pytest_gpuaccept.loads import memory as memory_load
from pytest_gpuaccept.loads import products as products_load
from pytest_gpuaccept.loads.job import KERNELS
from pytest_gpuaccept.loads.memory.load import judge_pass

pytest.importorskip("numba.cuda")

SMALL = "--vram-mib=16"  # a load's cost goes by the card's memory


def test_a_healthy_card_passes_every_load_and_gets_its_memory_back():
    def loads():
        import warnings

        import numpy

        vars(numpy).pop("row_stack", None)  # as in numpy 2.5
        os.environ.pop("NUMBA_CACHE_DIR")  # as on a real machine
        os.environ.update(CUDA_LAUNCH_BLOCKING="1", NVIDIA_TF32_OVERRIDE="0")  # left from debugging
        KERNELS.warm_up()
        warnings.simplefilter("error")
        launch, cpus = compute_load.first_kernel(), os.sched_getaffinity(0)
        with closing(host_copies_load.host_copies((min(cpus),), math.inf)) as endless:
            copies, pinned_to = next(endless), os.sched_getaffinity(0)
        with closing(products_load.burn("bf16")) as endless:
            burn = next(endless)
        return {
            "launch": launch,
            "kernels": list(compute_load.check_kernels()),
            "memory": list(memory_load.sweep_memory(7, 0.01)),
            "gemm": [burn, *products_load.check_gemm()],
            "copies": copies,
            "cpus": (cpus, pinned_to, os.sched_getaffinity(0)),
            "peers": list(links_load.peer_copies()),
            "sum": links_load.all_reduce(),
            "free_mib": compute_load.first_kernel().free_mib,
        }

    machine = ("--gpus=3", "--oddity=display-watchdog", "--driver=525.60.13", SMALL)
    found = on_simulator(loads, *machine, fresh=True)
    assert (found["launch"].wrong, found["launch"].free_mib) == (0, found["free_mib"])
    assert [(x.wrong, x.missed_sms, x.elements > 0) for x in found["kernels"]] == [(0, 0, True)] * 5
    assert [(x.wrong_words, x.first_offset) for x in found["memory"]] == [(0, None)] * 5
    assert all(0.95 <= x.tested_bytes / x.free_bytes < 1 for x in found["memory"])
    assert [x.precision for x in found["gemm"]] == [
        "bf16",
        "fp16",
        "bf16",
        "tf32",
        "fp32",
        "fp64",
        "int8",
    ]
    assert all(x.wrong == 0 and x.tflops > 0 for x in found["gemm"])
    assert sum(x.products for x in found["gemm"][1:5]) >= 1000
    assert found["gemm"][3].tflops > 2 * found["gemm"][4].tflops
    assert found["copies"].wrong_words == 0
    before, during, after = found["cpus"]
    assert (during, after) == ({min(before)}, before)
    pairs = [(x.source, x.target, x.direct, x.wrong_words) for x in found["peers"]]
    assert pairs == [(*pair, True, 0) for pair in itertools.permutations(range(3), 2)]
    assert found["sum"].wrong == 0
    assert found["sum"].bus_gbps > 0


def test_every_load_makes_do_with_what_a_framework_leaves():
    """By default TensorFlow takes over nine tenths of each card, and keeps it."""
    framework = """
from pytest_gpuaccept.loads.cuda.device import Device
cards = Device(0), Device(1)
for card in cards:
    card.allocate(card.free_bytes * 92 // 100)
print(flush=True)
input()
"""

    def loads():
        command = [sys.executable, "-c", framework]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            launch, passes = compute_load.first_kernel(), list(memory_load.sweep_memory(1, 0))
            with closing(products_load.burn()) as burn:
                counted = [*compute_load.check_kernels(), next(burn), links_load.all_reduce()]
            moved = [*passes, *host_copies_load.host_copies((), 0), *links_load.peer_copies()]
            holder.communicate(b"\n")
        return launch, passes[0], [x.wrong for x in counted] + [x.wrong_words for x in moved]

    launch, first_pass, wrong = on_simulator(loads, "--vram-mib=128")
    assert (launch.wrong, wrong) == (0, [0] * 15)
    assert 0.95 <= first_pass.tested_bytes / first_pass.free_bytes < 1
    assert re.match(r"Only \d% of the card's memory", judge_pass(first_pass, launch).seen)


def test_a_stuck_bit_is_found_by_every_pattern_at_one_offset():
    passes = on_simulator(lambda: list(memory_load.sweep_memory(1, 0)), "--fault=stuck-bit", SMALL)
    assert all(1 <= x.wrong_words <= 2 for x in passes)
    ((offset, bits),) = {(x.first_offset, x.wrong_bits) for x in passes}
    assert bits.bit_count() == 1
    assert 0.9 < offset / passes[0].tested_bytes < 1


def test_aliased_addresses_a_bad_multiprocessor_and_corrupt_peer_copies_are_each_found():
    def loads():
        return (
            next(memory_load.sweep_memory(1, 0)),
            compute_load.first_kernel(),
            {result.kernel: result for result in compute_load.check_kernels()},
            {(pair.source, pair.target): pair.wrong_words for pair in links_load.peer_copies()},
        )

    faults = ("--fault=address-alias", "--fault=bad-sm", "--fault=p2p-corruption:1")
    own_address, launch, kernels, pairs = on_simulator(loads, *faults, SMALL)
    assert own_address.wrong_words > 0
    assert launch.faulty_sms == kernels["multiprocessors"].faulty_sms == (2,)
    assert kernels["power"].wrong > 0
    assert pairs[0, 1] > 0
    assert pairs[1, 0] == 0


def test_one_wrong_low_bit_is_counted_once_wherever_it_falls():
    """The simulated card slips in one product of each thousand, which is steered to each place."""

    def loads():
        from pytest_gpuaccept.loads.cuda.device import Device
        from pytest_gpuaccept.loads.products.multiplier import Multiplier, Products, Shape
        from pytest_gpuaccept.loads.products.operands import random_operands

        with Device() as device:
            factors = random_operands("fp16", 64, 64)
            multiplier = Multiplier(device, "fp16", Shape(64, 64), factors)
            out = multiplier.new_product()

            def product():
                multiplier.queue(out)
                return multiplier.read(out).tobytes()

            right, wrong = product(), []
            for place in (0, 1, 2, 3, 4, 77):
                while product() == right:
                    pass
                for _ in range(999 - place):
                    multiplier.queue(out)
                products = Products(multiplier)
                products.run(0, at_least=100)
                products.finish()
                wrong.append(products.report().wrong)
        return wrong, sum(gemm.wrong for gemm in products_load.check_gemm())

    wrong, in_the_check = on_simulator(loads, "--fault=silent-arithmetic")
    assert wrong == [1] * 6
    assert in_the_check >= 1


def test_a_precision_that_cublas_refuses_is_reported_and_the_others_go_on():
    """This is an Ada card, whose FP64 is slow, under a cuBLAS that cannot launch FP8."""

    def loads():
        from pytest_gpuaccept.loads.cuda.device import Device
        from pytest_gpuaccept.loads.products import cublas_lt
        from pytest_gpuaccept.loads.products.multiplier import Shape

        Device()  # the stand-in libraries appear as the driver starts
        cublas_lt.library().cublasLtMatmul = lambda *_: 13
        checked = {gemm.precision: gemm for gemm in products_load.check_gemm()}
        return checked, list(products_load.burn("fp8")), Shape.for_card(Device(), "fp64").depth

    checked, [burnt], fp64_depth = on_simulator(loads, "--gpus=1", "--capability=8.9")
    refused = checked.pop("fp8")
    assert (refused.wrong, refused.products, refused.refusal) == (0, 0, burnt.refusal)
    assert "cublasLtMatmul gave CUBLAS_STATUS_EXECUTION_FAILED" in refused.refusal
    assert [(x.wrong, x.refusal, x.products >= 200) for x in checked.values()] == [
        (0, "", True)
    ] * 6
    assert fp64_depth == 512


def test_copies_under_the_burn_are_checked_and_so_are_its_products():
    def loads():
        from pytest_gpuaccept.loads.products import cublas

        def next_with_products():
            return next(pair for pair in both if pair[1].products)

        work = (host_copies_load.host_copies, (), math.inf, True)
        with closing(products_load.under_burn(*work)) as both:
            next(both)
            healthy = next_with_products()
            cublas.library().cublasGemmEx = lambda *_: 0
            return healthy, sum(next_with_products()[1].wrong for _ in range(3))

    (copies, products), wrong = on_simulator(loads, "--gpus=1")
    assert (copies.wrong_words, products.wrong) == (0, 0)
    assert copies.checked_bytes > 0
    assert wrong > 0


def test_work_that_silently_does_nothing_is_wrong():
    """NVIDIA's libraries are made to report success without doing the work."""

    def loads():
        from cuda.bindings import driver

        from pytest_gpuaccept.loads.links import nccl
        from pytest_gpuaccept.loads.products import cublas

        def nothing(*_):
            return (driver.CUresult.CUDA_SUCCESS,)

        with closing(products_load.burn()) as burn:
            wrong = {"healthy": next(burn).wrong}
            cublas.library().cublasGemmEx = lambda *_: 0
            wrong["product"] = next(burn).wrong + next(burn).wrong
        nccl.library().ncclAllReduce = lambda *_: 0
        wrong["sum"] = links_load.all_reduce().wrong
        for name in ("cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"):
            real = getattr(driver, name)
            setattr(driver, name, nothing)
            wrong[name] = next(host_copies_load.host_copies((), 0)).wrong_words
            setattr(driver, name, real)
        driver.cuMemcpyPeerAsync = nothing
        wrong["peer"] = min(pair.wrong_words for pair in links_load.peer_copies())
        return wrong

    wrong = on_simulator(loads, SMALL)
    assert [name for name, count in wrong.items() if not count] == ["healthy"]


def test_offsets_past_32_bits_are_reported_on_a_192_gb_card():
    def load():
        import numpy as np

        from pytest_gpuaccept.loads.cuda import kernels
        from pytest_gpuaccept.loads.cuda.device import Device
        from pytest_gpuaccept.loads.cuda.patterns import Pattern
        from pytest_gpuaccept.loads.memory.work import Region

        with Device() as device:
            whole = Region.claim(device, device.free_bytes * 97 // 100)
            # The CPU cannot sweep all that, so this tests the start of each chunk.
            region = Region({at: x.part(0, 4096) for at, x in whole.chunks.items()}, whole.errors)
            offset = max(region.chunks)
            region.fill(Pattern(kernels.ADDRESS))
            word = region.chunks[offset].part(24, 8)
            held = word.read(np.uint64)
            word.write(held ^ np.uint64(1 << 40))
            region.verify(Pattern(kernels.ADDRESS), descend=True)
            counts = region.errors.take()
        return whole.size, offset + 24, int(held[0]), counts.first_offset, counts.wrong_bits

    size, offset, held, found, bits = on_simulator(load, "--vram-mib=196608", "--free-mib=196000")
    assert size > offset > 180 << 30
    assert (held, found, bits) == (offset, offset, 1 << 40)


def test_unified_memory_is_taken_only_to_half_of_what_the_host_has_free(tmp_path):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/meminfo").write_text("MemTotal: 65536 kB\nMemAvailable:   20480 kB\n")
    first = on_simulator(
        lambda: next(memory_load.sweep_memory(1, 0)), "--oddity=unified-memory", overlay=tmp_path
    )
    assert 9 << 20 < first.tested_bytes <= 10 << 20


def test_a_card_without_tensor_cores_pulses_in_fp32_in_the_first_half_of_each_period():
    def loads():
        from pytest_gpuaccept.loads.errors import SoftwareError

        with pytest.raises(SoftwareError, match="has no fp16"):
            next(products_load.burn("fp16"))
        periods_s, halves = (1000, 200), []
        clock = time.monotonic
        for into_s in (110, 610, 1110, 1610):
            shift_s = into_s - clock() % 2000
            time.monotonic = lambda shift_s=shift_s: clock() + shift_s
            with closing(products_load.pulse_burn(*periods_s)) as pulses:
                halves.append([next(pulses), next(pulses)][1])
        return halves

    halves = on_simulator(loads, "--capability=7.5", "--name=GeForce GTX 1660 Mock")
    assert [(x.precision, x.wrong) for x in halves] == [("fp32", 0)] * 4
    assert (
        [x.products > 0 for x in halves]
        == [x.tflops > 0 for x in halves]
        == [True, False, False, True]
    )
