"""Operands of matrix products, and the CPU's check of a product. Nothing here needs a card."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import Precision

MANTISSA_BITS: dict[Precision, int] = {
    "fp16": 10,
    "bf16": 7,
    "tf32": 10,
    "fp32": 23,
    "fp8": 3,
    "fp64": 52,
}
SMALL_INTEGER = 15  # sums of up to 2**24 / 15**2 products are exact in float32, in any order
# 8,192 products of the first add up exactly in float64, and 131,072 of the second in int32.
_LARGEST_INTEGERS: dict[Precision, int] = {"fp64": 2**19, "int8": 127}
_FP8_BLOCK = 256  # this many products of small integers add up to about 1,300
# An operand's rows repeat with this period, which keeps the CPU's work and memory small. It is
# prime, so no tile of the product sees the same rows as its neighbours.
_DISTINCT_ROWS = 251

Matrix = NDArray[Any]  # operands are float64 for fp64, and float32 for every other precision


@dataclass(frozen=True)
class Operands:
    """Two matrices to multiply, each given as a block of rows that is repeated to fill it.

    `tolerance` bounds the RMS error of their product.
    """

    name: str
    a: Matrix
    b: Matrix
    tolerance: float = 0.0

    def swapped(self) -> "Operands":
        return Operands(self.name, self.b, self.a, self.tolerance)


def random_operands(precision: Precision, side: int, depth: int) -> Operands:
    """Return operands whose every mantissa bit is random, which draws the most power."""
    if precision in ("fp8", "int8"):
        return _integers(precision, side, depth)
    a, b = (_full_mantissas(precision, side, depth, seed) for seed in (1, 2))
    result_rms = math.sqrt(depth * float(np.mean(a[0] ** 2) * np.mean(b[0] ** 2)))
    return Operands("random", a, b, tolerance=_rounding_share(precision, depth) * result_rms)


def _rounding_share(precision: Precision, depth: int) -> float:
    """Return a bound on the RMS rounding error of a healthy card, as a share of the RMS result.

    The fp32 units round to nearest, so their errors grow with the root of the depth. Tensor cores
    cut the running sum towards zero, so theirs grow with the depth itself. They cut it once for a
    block of products, which is 4 on the oldest (Fasi et al., PeerJ Computer Science 7:e330).
    An H100's errors are under a fifth of either bound, and those of blocks of 4 under half.
    """
    if precision == "fp64":
        return 2.0**-40  # far above the card's rounding, since the CPU's check rounds as much
    if precision == "fp32":
        return math.sqrt(depth) * 2.0**-23
    return depth * 2.0**-26


def exact_operands(precision: Precision, side: int, depth: int) -> list[Operands]:
    """Return two pairs of operands whose products are exact, and which together use every bit."""
    return [_integers(precision, side, depth), _permutation(precision, side, depth)]


def _integers(precision: Precision, side: int, depth: int) -> Operands:
    """Return random integer operands, whose product is exact and exercises the adders."""
    shape = (2, min(side, _DISTINCT_ROWS), depth)
    largest = _LARGEST_INTEGERS.get(precision, SMALL_INTEGER)
    drawn, held = (np.int32, np.float64) if precision == "fp64" else (np.int8, np.float32)
    a, b = np.random.default_rng(3).integers(-largest, largest + 1, shape, drawn)
    if precision == "fp8":
        _cancel_in_pairs(a, b)
    return Operands("integers", a.astype(held), b.astype(held))


def _cancel_in_pairs(a: Matrix, b: Matrix) -> None:
    """Change the operands so that their running sums stay small: pairs of blocks cancel out.

    Ada's and Hopper's FP8 tensor cores keep only 14 bits of a running sum (Khattak and Mikaitis,
    arXiv:2512.07004). These sums fit at any depth, and an error in any block stays in the result.
    """
    for first in range(0, a.shape[1] - 2 * _FP8_BLOCK, 2 * _FP8_BLOCK):
        second, end = first + _FP8_BLOCK, first + 2 * _FP8_BLOCK
        a[:, second:end], b[:, second:end] = a[:, first:second], -b[:, first:second]


def _permutation(precision: Precision, side: int, depth: int) -> Operands:
    """Return full-precision values and a permutation matrix, which together test the low bits."""
    if precision == "int8":
        a = _integers(precision, side, depth).a
    else:
        a = _full_mantissas(precision, side, depth, seed=4)
    b = np.zeros_like(a)
    b[np.arange(len(b)), np.random.default_rng(5).permutation(depth)[: len(b)]] = 1
    return Operands("permutation", a, b)


def _full_mantissas(precision: Precision, side: int, depth: int, seed: int) -> Matrix:
    """Return random values of either sign, from 1/8 to 2 in size, that are exact in `precision`.

    Every mantissa bit that the precision has is random, and the lower bits are zero.
    """
    shape = (min(side, _DISTINCT_ROWS), depth)
    if precision == "fp64":
        words = np.random.default_rng(seed).integers(0, 1 << 64, shape, dtype=np.uint64)
        return (words & np.uint64(0x803FFFFFFFFFFFFF) | np.uint64(0x3FC << 52)).view(np.float64)
    bits = np.random.default_rng(seed).integers(0, 1 << 32, shape, dtype=np.uint32)
    dropped = 23 - MANTISSA_BITS[precision]
    bits &= np.uint32(0x81FFFFFF >> dropped << dropped)
    bits |= np.uint32(0x3E000000)
    return bits.view(np.float32)


def encoded(rows: Matrix, precision: Precision) -> NDArray[Any]:
    """Return the values as the card stores them. Nothing is rounded: every operand fits."""
    if precision == "bf16":
        return (rows.view(np.uint32) >> 16).astype(np.uint16)
    if precision == "fp8":
        return _as_e4m3(rows)
    if precision == "int8":
        return rows.astype(np.int8)
    if precision == "fp16":
        return rows.astype(np.float16)
    return rows


def _as_e4m3(rows: Matrix) -> NDArray[Any]:
    """Encode float32 values as FP8 (E4M3), by table look-up. No value may be subnormal in FP8."""
    tops = np.arange(1 << 12)
    codes = tops >> 11 << 7 | np.maximum((tops & 0x7FF) - ((127 - 7) << 3), 0)
    return np.asarray(codes.astype(np.uint8)[rows.view(np.uint32) >> 20])


def result_type(precision: Precision) -> np.dtype[Any]:
    return np.dtype({"fp64": np.float64, "int8": np.int32}.get(precision, np.float32))


def wrong_rows(operands: Operands, product: Matrix) -> int:
    errors, allowed = row_errors(operands, product)
    return len(errors) - int(np.count_nonzero(errors <= allowed))  # NaN is wrong too


def row_errors(operands: Operands, product: Matrix) -> tuple[NDArray[np.float64], float]:
    """Freivalds' check that `product` is a @ b.T: each row's error, and the error allowed.

    Both sides are applied to one random vector.
    For exact operands float64 holds every sum exactly. For rounded ones the vector's random signs
    make errors add in quadrature however they are biased (Hoeffding), so a row is allowed six
    standard deviations of the greatest error that a healthy card could make.
    """
    if product.dtype == np.float64 and not operands.tolerance:
        return _entry_errors(operands, product), 0.0
    side, distinct = len(product), len(operands.b)
    random = np.random.default_rng(6)
    vector = (random.integers(512, 1024, side) * random.choice((-1, 1), side)).astype(np.float64)
    folded = np.bincount(np.arange(side) % distinct, vector, distinct)
    expected = np.resize(_times(operands.a, _times(operands.b.T, folded)), side)
    allowed = 6 * operands.tolerance * math.sqrt(vector @ vector)
    with np.errstate(invalid="ignore"):
        return np.abs(_times(product, vector) - expected), allowed


def _entry_errors(operands: Operands, product: Matrix) -> NDArray[np.float64]:
    """Return each row's largest error in an exact fp64 product, by comparing every entry.

    Freivalds' check would round its sums.
    """
    side, distinct = len(product), len(operands.a)
    expected = np.einsum("ik,jk->ij", operands.a, operands.b)[:, np.arange(side) % distinct]
    blocks = (product[top : top + distinct] for top in range(0, side, distinct))
    with np.errstate(invalid="ignore"):
        return np.concatenate([np.abs(x - expected[: len(x)]).max(axis=1) for x in blocks])


def _times(matrix: Matrix, vector: NDArray[Any]) -> NDArray[np.float64]:
    # einsum widens as it goes, and starts no BLAS threads to compete with other cards' workers.
    return np.asarray(np.einsum("ij,j->i", matrix, vector, dtype=np.float64))
