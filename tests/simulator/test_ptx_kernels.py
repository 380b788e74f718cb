"""Kernels as users write them, through NVIDIA's compiler and the translator, beside numpy."""

import math

import numpy as np
import pytest
from numba import cuda
from numba.cuda import float32, int32
from support.simulated_cuda import simulated

RANDOM = np.random.default_rng(7)
ALL_LANES = 0xFFFFFFFF
TABLE = np.arange(10, 20, dtype=np.int32)


def maths(out, values):
    i = cuda.grid(1)
    x = values[i]
    size = abs(x)
    out[0, i], out[1, i], out[2, i] = math.sin(x), math.cos(x), math.tan(x)
    out[3, i], out[4, i], out[5, i] = math.exp(x / 1e6), math.log(size), math.sqrt(size)
    out[6, i], out[7, i], out[8, i] = math.tanh(x), math.atan2(x, 2), size**0.3
    out[9, i], out[10, i], out[11, i] = math.floor(x), round(x), math.fmod(x, 3)
    out[12, i], out[13, i], out[14, i] = math.log1p(size), math.hypot(x, 1), math.erf(x)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-14)])
@simulated()
def test_maths_agrees_with_numpy(dtype, tolerance):
    # The largest take the slow path of the trigonometric functions, with its long integers.
    values = (RANDOM.normal(size=256) * np.logspace(-3, 7, 256)).astype(dtype)
    out = np.zeros((15, 256))
    cuda.jit(maths)[2, 128](out, values)
    x = values.astype(np.float64)
    size = abs(x)
    expected = [
        *(np.sin(x), np.cos(x), np.tan(x), np.exp(x / 1e6), np.log(size), np.sqrt(size)),
        *(np.tanh(x), np.arctan2(x, 2), size**0.3, np.floor(x), np.round(x), np.fmod(x, 3)),
        *(np.log1p(size), np.hypot(x, 1), list(map(math.erf, x))),
    ]
    np.testing.assert_allclose(out, expected, rtol=tolerance)


@simulated()
def test_a_tiled_product_on_a_two_dimensional_grid():
    @cuda.jit
    def multiply(out, a, b):
        left, right = cuda.shared.array((8, 8), float32), cuda.shared.array((8, 8), float32)
        row, column = cuda.grid(2)
        x, y, total = cuda.threadIdx.x, cuda.threadIdx.y, float32(0)
        for start in range(0, a.shape[1], 8):
            left[x, y], right[x, y] = a[row, start + y], b[start + x, column]
            cuda.syncthreads()
            for k in range(8):
                total += left[x, k] * right[k, y]
            cuda.syncthreads()
        out[row, column] = total

    a, b = (RANDOM.integers(-9, 9, shape).astype(np.float32) for shape in ((16, 32), (32, 24)))
    out = np.zeros((16, 24), np.float32)
    multiply[(2, 3), (8, 8)](out, a, b)
    assert np.array_equal(out, a @ b)


@simulated()
def test_local_constant_and_dynamic_shared_memory_on_a_three_dimensional_grid():
    @cuda.jit
    def look_up(out, totals):
        x, y, z = cuda.grid(3)
        table, own = cuda.const.array_like(TABLE), cuda.local.array(10, int32)
        counter = cuda.shared.array(0, int32)
        for each in range(10):
            own[each] = table[(each + x) % 10] * y
        counter[0] = 0
        cuda.syncthreads()
        cuda.atomic.add(counter, 0, 1)
        cuda.syncthreads()
        out[x, y, z] = own[z] + counter[0]
        cuda.atomic.add(totals, 0, 0.5)
        cuda.atomic.max(totals, 1, x - z)

    out, totals = np.zeros((4, 6, 8), np.int32), np.zeros(2)
    look_up[(2, 2, 2), (2, 3, 4), 0, 4](out, totals)
    x, y, z = np.indices(out.shape)
    assert np.array_equal(out, TABLE[(z + x) % 10] * y + 24)
    assert totals.tolist() == [out.size / 2, 3]


@simulated()
def test_shuffles_and_votes_in_whole_and_divided_warps():
    @cuda.jit
    def exchange(out):
        i = cuda.threadIdx.x
        out[0, i] = cuda.shfl_down_sync(ALL_LANES, i, 3)
        out[1, i] = cuda.shfl_up_sync(ALL_LANES, i, 2)
        out[2, i] = cuda.shfl_xor_sync(ALL_LANES, i, 5)
        out[3, i] = cuda.ballot_sync(ALL_LANES, i < 36) & ALL_LANES
        out[4, i] = cuda.syncthreads_count(int32(i % 3 == 0))
        if cuda.laneid < 8:
            out[5, i] = cuda.shfl_sync(0xFF, i, 7)
        else:
            out[5, i] = cuda.any_sync(0xFFFFFF00, i == 40)
        out[6, i] = cuda.popc(i) + cuda.clz(int32(i))

    out = np.zeros((7, 64), np.int64)
    exchange[1, 64](out)
    i = np.arange(64)
    lane = i % 32
    expected = [
        np.where(lane < 29, i + 3, i),
        np.where(lane >= 2, i - 2, i),
        i ^ 5,
        np.where(i < 32, ALL_LANES, 15),
        np.full(64, 22),
        np.where(lane < 8, i - lane + 7, i >= 32),
        [each.bit_count() + 32 - each.bit_length() for each in range(64)],
    ]
    np.testing.assert_array_equal(out, expected)


@simulated("--capability=12.0")
def test_a_ufunc_runs_on_blackwell():
    @cuda.vectorize(["float32(float32, float32)"], target="cuda")
    def power(a, b):
        return a**b

    a, b = RANDOM.uniform(0.5, 2, (2, 5000)).astype(np.float32)
    np.testing.assert_allclose(power(a, b), a.astype(np.float64) ** b, rtol=1e-6)
