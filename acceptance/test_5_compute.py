"""Does each card hold every bit, compute every result rightly, and keep up?"""

from pytest_gpuaccept.limits.floors import flops_floor, memory_floor
from pytest_gpuaccept.rules import loads, peers


def test_memory_holds_every_pattern(gpu, machine):
    """This comes first: bad memory would fail every other load too."""
    if passes := machine.loads.memory_passes.get(gpu.index):
        gpu.record(*map(loads.memory, passes))
        gpu.record(loads.memory_coverage(passes[0], machine.loads.launches[gpu.index]))


def test_kernels_agree_with_the_cpu(gpu, machine):
    gpu.record(*map(loads.kernel, machine.loads.kernels.get(gpu.index, ())))


def test_memory_is_fast_enough(gpu, machine, everyone):
    speeds = machine.loads.memory_gbps
    if gpu.index in speeds:
        floor = memory_floor(gpu.card)
        gpu.record(
            loads.speed("memory.bandwidth", speeds[gpu.index], floor, "GB/s", gpu.history),
            peers.spread(gpu.history, everyone, "Memory bandwidth", speeds),
        )


def test_matrix_products_are_right(gpu, machine):
    gpu.record(*map(loads.products, machine.loads.gemms.get(gpu.index, ())))


def test_matrix_products_are_fast_enough(gpu, machine):
    """A spec's own floor is for the fastest precision. TF32 has no floor at all."""
    gemms = sorted(machine.loads.gemms.get(gpu.index, ()), key=lambda gemm: gemm.tflops)
    floors = {gemm: flops_floor(gpu.card, gemm.precision) for gemm in gemms}
    judged = [gemm for gemm in gemms if str(floors[gemm])] or gemms[-1:]
    for gemm in judged:
        check = loads.speed(
            "compute.flops", gemm.tflops, floors[gemm], "TFLOPS", gpu.history, gemm.precision
        )
        gpu.record(check, bounded=gemm is judged[-1])


def test_matrix_products_keep_up_with_like_cards(gpu, machine, everyone):
    measured = {index: gemms for index, gemms in machine.loads.gemms.items() if gemms}
    fastest = {index: max(gemm.tflops for gemm in gemms) for index, gemms in measured.items()}
    if gpu.index in fastest:
        gpu.record(peers.spread(gpu.history, everyone, "Matrix products", fastest))
