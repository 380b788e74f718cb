"""Is each card's memory sound, are its results right, and is it fast enough?

A load runs on all cards at once, when one of its checks is first asked for. A speed under its
floor is measured again, also with NVIDIA's own routine, before the card fails.
"""


def test_memory_holds_every_pattern(gpu):
    """The card's memory must return every test pattern that is written to it.

    This comes first: bad memory would fail every other load too.
    """
    gpu.check("memory.pattern")


def test_kernels_agree_with_the_cpu(gpu):
    gpu.check("compute.kernels")


def test_memory_is_fast_enough(gpu):
    gpu.check("memory.bandwidth")


def test_matrix_products_are_right(gpu):
    gpu.check("compute.gemm")


def test_matrix_products_are_fast_enough(gpu):
    """The card must reach the minimum TFLOPS of each precision that has one.

    On most cards TF32 has none. A minimum that a spec sets applies to the fastest precision.
    """
    gpu.check("compute.flops")


def test_cards_keep_up_with_like_cards(gpu):
    """A card's memory bandwidth and matrix speed must be near those of comparable cards.

    Training speed is compared with theirs later, when the training tests run.
    """
    gpu.check("peers.spread")
