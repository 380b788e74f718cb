"""All of our CUDA kernels. They are kept simple: one dimension, 64-bit indexes, integer atomics.

Float atomics do not compile for Blackwell on CUDA 12. Everything that is compiled is in this one
file, because numba's cache notices changes only to a kernel's own file.
"""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

# numba-cuda would import ml_dtypes, which TensorFlow brings. It takes a second, for nothing.
sys.modules.setdefault("ml_dtypes", None)  # type: ignore[arg-type]
# ruff: noqa: E402
import numpy as np
from llvmlite import ir
from numba import cuda
from numba.cuda import types
from numba.cuda.core import config
from numba.cuda.extending import intrinsic
from numpy import float32, float64, uint64

from .device import Buffer

if sys.modules["ml_dtypes"] is None:
    del sys.modules["ml_dtypes"]
if not hasattr(np, "row_stack"):  # numpy 2.5 removed it, and numba-cuda needs it to compile
    vars(np)["row_stack"] = np.vstack
config.CUDA_LOW_OCCUPANCY_WARNINGS = 0

THREADS = 256
VECTOR_BYTES = 16
SCRAMBLE_ROUNDS = 32
SOLID, ADDRESS, WALKING, RANDOM = range(4)
WRONG_WORDS, WRONG_BITS, FIRST_WORD, WRONG_ROUNDS, LAST_ROUND = ERROR_COUNT_FIELDS = range(5)

_GOLDEN = uint64(0x9E3779B97F4A7C15)
_MIXER = uint64(0xD6E8FEB86659FD93)
_WORDS = types.CPointer(types.uint64)
_INT = types.int64
_PATTERN = (_INT, _INT, types.uint64, types.uint64)  # first vector, kind, seed, mask
_VECTOR = ir.VectorType(ir.IntType(64), 2)
_intrinsic: Callable[[Any], Any] = intrinsic
_LANES = [ir.IntType(32)(lane) for lane in range(2)]


class Kernel:
    """A function that is compiled when it is first launched."""

    def __init__(self, function: Callable[..., None], signature: Any) -> None:
        self.function, self.signature = function, signature

    @functools.cached_property
    def compiled(self) -> Any:
        # numba's own choice of a cache folder may be read-only, or shared by unlike machines.
        cache = bool(os.environ.get("NUMBA_CACHE_DIR"))
        return cuda.jit(self.signature, cache=cache)(self.function)

    def __call__(self, blocks: int, first: Buffer, *others: Buffer | int) -> None:
        """Queue a launch on the card that holds the first argument."""
        first.device.activate()
        values = [item.address if isinstance(item, Buffer) else item for item in others]
        stream = first.device.stream and cuda.external_stream(first.device.stream)
        self.compiled[blocks, THREADS, stream](first.address, *values)


def _kernel(*parameters: Any) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(function, types.void(*parameters))


def _vector_at(builder: Any, words: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(words, _VECTOR.as_pointer()), [index])


@_intrinsic
def _load_vector(_: Any, words: Any, index: Any) -> Any:
    """Load two 64-bit words with one 128-bit instruction, which numba does not offer."""
    pair = types.UniTuple(types.uint64, 2)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        vector = builder.load(_vector_at(builder, *arguments), align=VECTOR_BYTES)
        halves = [builder.extract_element(vector, lane) for lane in _LANES]
        return context.make_tuple(builder, pair, halves)

    return pair(_WORDS, _INT), generate


@_intrinsic
def _store_vector(_: Any, words: Any, index: Any, low: Any, high: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        vector = _VECTOR(ir.Undefined)
        for lane, half in zip(_LANES, arguments[2:], strict=True):
            vector = builder.insert_element(vector, half, lane)
        builder.store(vector, _vector_at(builder, *arguments[:2]), align=VECTOR_BYTES)
        return context.get_dummy_value()

    return types.void(_WORDS, _INT, types.uint64, types.uint64), generate


@_intrinsic
def _multiprocessor_id(_: Any) -> Any:
    def generate(_: Any, builder: Any, *__: Any) -> Any:
        returns_int = ir.FunctionType(ir.IntType(32), [])
        return builder.asm(returns_int, "mov.u32 $0, %smid;", "=r", [], side_effect=True)

    return types.uint32(), generate


def _atomic(operation: str) -> Any:
    """Return an intrinsic for LLVM's atomic `operation` on a word. It gives the old value."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        words, index, value = arguments
        return builder.atomic_rmw(operation, builder.gep(words, [index]), value, "monotonic")

    def typed(_: Any, words: Any, index: Any, value: Any) -> Any:
        return types.uint64(_WORDS, _INT, types.uint64), generate

    return _intrinsic(typed)


_atomic_add, _atomic_or, _atomic_min, _atomic_max = map(_atomic, ("add", "or", "umin", "umax"))


# The next three run on the card, and also on numpy's arrays as the CPU's reference.


def pattern_words(vector: Any, kind: int, seed: Any, mask: Any) -> tuple[Any, Any]:
    """Return the two 64-bit words of a test pattern for the 128-bit vector with this index."""
    if kind == RANDOM:
        low = (vector + seed) * _GOLDEN
        low = (low ^ (low >> uint64(32))) * _MIXER
        low = low ^ (low >> uint64(32))
        high = low * _GOLDEN
    elif kind == ADDRESS:
        low = vector * uint64(VECTOR_BYTES)
        high = low + uint64(8)
    elif kind == WALKING:
        # The extra step every 64 vectors takes each bit to every place in a memory burst.
        low = high = uint64(1) << ((vector + (vector >> uint64(6)) + seed) & uint64(63))
    else:
        low = high = vector & uint64(0)
    return low ^ mask, high ^ mask


def scrambled(state: Any) -> Any:
    """Scramble a 64-bit value by integer, float32 and float64 products, which are all bit-exact.

    0.5 is added to one factor of each float product, because the compiler for Blackwell would
    otherwise turn both into integer multiplications, and leave the float units untested.
    """
    for _ in range(SCRAMBLE_ROUNDS):
        state = (state ^ (state >> uint64(29))) * _MIXER + _GOLDEN
        single = float32(state >> uint64(40)) * (float32(state & uint64(0x7FFFFF)) + float32(0.5))
        double = float64(state >> uint64(33)) * (float64(state & uint64(0x7FFFFFFF)) + 0.5)
        state = state + (uint64(single) ^ uint64(double))
    return state


def integer_mixture(a: Any, b: Any) -> Any:
    divisor = (b >> (a & uint64(63))) | uint64(1)
    return (a * b + a // divisor) ^ ((a % divisor) << (b & uint64(31))) ^ (a - (a & b))


_pattern_words = cuda.jit(device=True)(pattern_words)
_scrambled = cuda.jit(device=True)(scrambled)
_integer_mixture = cuda.jit(device=True)(integer_mixture)


# Filling and verifying are separate kernels: within one, the compiler removes the read-back.


@_kernel(_WORDS, _INT, *_PATTERN)
def fill(words: Any, vectors: int, first: int, kind: int, seed: int, mask: int) -> None:
    index = cuda.grid(1)
    while index < vectors:
        low, high = _pattern_words(uint64(first + index), kind, seed, mask)
        _store_vector(words, index, low, high)
        index += cuda.gridsize(1)


@_kernel(_WORDS, _INT, *_PATTERN, _INT, _INT, _WORDS)
def verify(
    words: Any,
    vectors: int,
    first: int,
    kind: int,
    seed: int,
    mask: int,
    descend: int,
    invert: int,
    error_counts: Any,
) -> None:
    """Count the words that differ from the pattern. With `invert`, also write its complement."""
    # Threads keep their own counts, or wholly bad memory would queue billions of atomics.
    wrong, bits, earliest = uint64(0), uint64(0), ~uint64(0)
    step = cuda.grid(1)
    while step < vectors:
        index = vectors - 1 - step if descend else step
        found_low, found_high = _load_vector(words, index)
        low, high = _pattern_words(uint64(first + index), kind, seed, mask)
        difference = (found_low ^ low) | (found_high ^ high)
        if difference:
            wrong += uint64(found_low != low) + uint64(found_high != high)
            bits |= difference
            word = uint64(2 * (first + index)) + uint64(found_low == low)
            earliest = word if word < earliest else earliest
            found_low, found_high = low, high  # or the next pass would count the same bits again
        if invert:
            # Storing what was loaded makes the store wait for the load. Storing ~low and ~high
            # lets it go first, which took an H200 to 740 GB/s where this form reaches over 3,500.
            _store_vector(words, index, ~found_low, ~found_high)
        step += cuda.gridsize(1)
    if wrong:
        _atomic_add(error_counts, WRONG_WORDS, wrong)
        _atomic_or(error_counts, WRONG_BITS, bits)
        _atomic_min(error_counts, FIRST_WORD, earliest)


@_kernel(_WORDS, _WORDS, _INT, types.uint64, _WORDS)
def compare(words: Any, reference: Any, vectors: int, round_number: int, error_counts: Any) -> None:
    """Count the words that differ, and the rounds (numbered upwards from 1) in which any did."""
    wrong = uint64(0)
    index = cuda.grid(1)
    while index < vectors:
        found_low, found_high = _load_vector(words, index)
        low, high = _load_vector(reference, index)
        wrong += uint64(found_low != low) + uint64(found_high != high)
        index += cuda.gridsize(1)
    if wrong:
        _atomic_add(error_counts, WRONG_WORDS, wrong)
        if _atomic_max(error_counts, LAST_ROUND, round_number) < round_number:
            _atomic_add(error_counts, WRONG_ROUNDS, uint64(1))


@_kernel(_WORDS, _WORDS)
def scramble(results: Any, multiprocessors: Any) -> None:
    """Do the same arithmetic in every block, and record which multiprocessor ran each thread."""
    results[cuda.grid(1)] = _scrambled(uint64(cuda.threadIdx.x))
    multiprocessors[cuda.grid(1)] = _multiprocessor_id()


@_kernel(_WORDS, _WORDS, _WORDS, _INT)
def mix_integers(results: Any, a: Any, b: Any, count: int) -> None:
    index = cuda.grid(1)
    while index < count:
        results[index] = _integer_mixture(a[index], b[index])
        index += cuda.gridsize(1)


@_kernel(_WORDS, _WORDS, _INT)
def add_words(totals: Any, values: Any, count: int) -> None:
    index = cuda.grid(1)
    while index < count:
        totals[index] += values[index]
        index += cuda.gridsize(1)


@_kernel(_WORDS, _WORDS, _INT)
def sum_by_block(sums: Any, values: Any, count: int) -> None:
    """Sum the values in shared memory, and write one partial sum for each block."""
    shared = cuda.shared.array(THREADS, types.uint64)
    thread, total = cuda.threadIdx.x, uint64(0)
    index = cuda.grid(1)
    while index < count:
        total += values[index]
        index += cuda.gridsize(1)
    shared[thread] = total
    half = THREADS // 2
    while half:
        cuda.syncthreads()
        if thread < half:
            shared[thread] += shared[thread + half]
        half >>= 1
    if thread == 0:
        sums[cuda.blockIdx.x] = shared[0]


@functools.cache
def power() -> Any:
    """Return a CUDA ufunc for float32 `base ** exponent`, compiled for the active card."""

    def raised(base: float, exponent: float) -> Any:
        return base**exponent

    return cuda.vectorize(["float32(float32, float32)"], target="cuda")(raised)
