"""The stand-ins for cuBLAS and NCCL, found as the product finds the real ones."""

import ctypes
from ctypes import byref, c_float, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest
from cuda import pathfinder
from support.simulated_cuda import (
    MIB,
    allocate,
    call,
    download,
    modelled_seconds,
    simulated,
    upload,
    use_card,
)

FP32, FP16, BF16 = 0, 2, 14
COMPUTE_32F, COMPUTE_TF32 = 68, 77
NCCL_FLOAT32, NCCL_SUM = 7, 0
SICK = (
    "--gpus=3",
    "--fault=silent-arithmetic:0",
    "--fault=slow-gpu:1",
    "--fault=slow-collective:2",
)


def library(name):
    return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path)


def stored(values, type):
    values = np.ascontiguousarray(values, np.float32)
    if type == BF16:
        return (values.view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(np.float16) if type == FP16 else values


class Product:
    """alpha a @ b + beta c. An array's transpose, in C order, is cuBLAS's column-major layout."""

    def __init__(self, a, b, type=FP32, compute=COMPUTE_32F, transposed=(0, 0), alpha=1, beta=0):
        self.cublas, handle = library("cublas"), c_void_p()
        assert self.cublas.cublasCreate_v2(byref(handle)) == 0
        (m, k), n = a.shape, b.shape[1]
        self.shape, self.c = (n, m), upload(np.ones((n, m), np.float32))
        self.arguments = [handle, *transposed, m, n, k, byref(c_float(alpha))]
        for matrix, flag in zip((a, b), transposed, strict=True):
            laid_out = stored(matrix if flag else matrix.T, type)
            self.arguments += [c_void_p(upload(laid_out)), type, laid_out.shape[1]]
        self.arguments += [byref(c_float(beta)), c_void_p(self.c), FP32, m, compute, -1]

    def queue(self):
        return self.cublas.cublasGemmEx(*self.arguments)

    def compute(self):
        assert self.queue() == 0
        return download(self.c, self.shape, np.float32).T


@simulated(CUDA_VISIBLE_DEVICES="-1")
def test_a_process_that_sees_no_card_is_kept_from_the_stand_ins():
    assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 100
    mapped = Path("/proc/self/maps").read_text()
    assert "libcublas" not in mapped
    assert "libnccl" not in mapped


@pytest.mark.parametrize("type", [FP32, FP16, BF16])
@simulated()
def test_products_of_small_integers_are_exact_in_every_layout(type):
    use_card()
    random = np.random.default_rng(1)
    a, b = random.integers(-15, 16, (13, 21)), random.integers(-15, 16, (21, 7))
    for transposed in ((0, 0), (0, 1), (1, 0), (1, 1)):
        found = Product(a, b, type, transposed=transposed, alpha=2, beta=3).compute()
        assert np.array_equal(found, 2 * a @ b + 3), transposed


@pytest.mark.parametrize(
    ("compute", "kept"), [(COMPUTE_32F, 2**-10 + 2**-12), (COMPUTE_TF32, 2**-10)]
)
@simulated()
def test_tf32_keeps_ten_bits_of_mantissa(compute, kept):
    use_card()
    a = np.array([[1 + 2**-10 + 2**-12]])
    assert Product(a, np.ones((1, 1)), compute=compute).compute()[0, 0] == 1 + kept


@simulated()
def test_a_short_stride_or_another_cards_context_is_refused():
    use_card()
    product = Product(np.ones((4, 4)), np.ones((4, 4)))
    use_card(1)
    assert product.queue() == 13
    use_card(0)
    product.arguments[9] = 3
    assert product.queue() == 7


@simulated("--capability=7.5")
def test_turing_has_no_bf16_and_ignores_tf32():
    use_card()
    a, one = np.array([[1 + 2**-20]]), np.ones((1, 1))
    assert Product(a, one, BF16).queue() == 15
    assert Product(a, one, compute=COMPUTE_TF32).compute() == a


@simulated(*SICK)
def test_one_product_in_a_thousand_has_one_wrong_low_bit():
    use_card(0)
    product = Product(np.ones((4, 4)), np.ones((4, 4)))
    products = np.array([product.compute() for _ in range(1000)])
    wrong_bits = products.view(np.uint32) ^ np.float32(4).view(np.uint32)
    assert wrong_bits.sum() == 1


@pytest.mark.parametrize(("card", "share"), [(1, 0.3), (2, 1)])
@simulated(*SICK)
def test_the_speed_of_products_follows_from_the_multiprocessors_and_the_clock(card, share):
    use_card(card)
    for type, per_cycle in ((FP16, 2048), (FP32, 128)):
        product = Product(np.ones((64, 64)), np.ones((64, 64)), type)
        flops = 2 * 64**3 / modelled_seconds(product.queue)
        assert 0.85 < flops / (8 * 1410e6 * per_cycle) / share < 0.9


class Ring:
    def __init__(self, cards, count):
        self.contexts, self.buffers, self.count = [], [], count
        for card in range(cards):
            self.contexts.append(use_card(card))
            self.buffers.append(allocate(4 * count))
            call("cuMemsetD32", self.buffers[-1], int(np.float32(card + 1).view(np.uint32)), count)
        self.nccl, self.ranks = library("nccl"), (c_void_p * cards)()
        assert self.nccl.ncclCommInitAll(self.ranks, cards, None) == 0

    def queue_rank(self, card):
        buffer, rank = c_void_p(self.buffers[card]), c_void_p(self.ranks[card])
        sizes = c_size_t(self.count), NCCL_FLOAT32, NCCL_SUM
        return self.nccl.ncclAllReduce(buffer, buffer, *sizes, rank, None)

    def queue(self):
        self.nccl.ncclGroupStart()
        assert not any(self.queue_rank(card) for card in range(len(self.buffers)))
        assert self.nccl.ncclGroupEnd() == 0


@pytest.mark.parametrize(("cards", "share"), [(2, 1), (3, 0.05)])
@simulated(*SICK)
def test_all_reduce_follows_each_cards_work_at_the_speed_of_the_slowest_hop(cards, share):
    ring = Ring(cards, MIB)
    seconds = modelled_seconds(ring.queue)
    for context, buffer in zip(ring.contexts, ring.buffers, strict=True):
        call("cuCtxSetCurrent", context)
        assert (download(buffer, MIB, np.float32) == sum(range(cards + 1))).all()
    bus_gbps = 4 * MIB * 2 * (cards - 1) / cards / seconds / 1e9
    assert 0.8 < bus_gbps / (12 * 25) / share < 0.9


@simulated()
def test_ranks_of_one_thread_must_be_grouped():
    assert Ring(2, 4).queue_rank(0) == 5
