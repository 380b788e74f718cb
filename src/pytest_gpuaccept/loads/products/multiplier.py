"""Runs matrix products, and compares each on the card with a reference that the CPU verified."""

import functools
import math
import time
from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pytest_gpuaccept.loads.cuda import kernels
from pytest_gpuaccept.loads.cuda.device import MIB, Buffer, Device, Stopwatch, usable_bytes
from pytest_gpuaccept.loads.cuda.patterns import Counts, ErrorCounter

from . import Gemm, Precision
from .cublas import GemmEx
from .cublas_lt import Fp8Gemm
from .operands import Matrix, Operands, encoded, random_operands, result_type, wrong_rows
from .precisions import is_slow_fp64

# Comparing costs 4 x FLOPS / (depth x bandwidth) of a product's time. In fp16 an H200 kept 0.978
# of its unchecked speed at depth 32,768, and 0.990 at 65,536. At twice that, sums of
# operands.SMALL_INTEGER would no longer be sure to be exact.
_DEPTHS: dict[Precision, int] = {
    "fp16": 65536,
    "bf16": 65536,
    "tf32": 16384,
    "fp32": 8192,
    "fp64": 8192,
    "int8": 65536,
    "fp8": 65536,
}
_SLOW_FP64_DEPTH = 512
_LEAST_FULL_DEPTH = 16384  # short of memory, depth is given up first: a small side idles SMs
_TILE_ROWS, _TILE_COLUMNS = 256, 128  # the part of a product that cuBLAS usually gives one SM
_LEAST_SIDE = 64
_ATTEMPTS = 3


@dataclass(frozen=True)
class Shape:
    """The size of a matrix product: two operands of side x depth give a result of side x side."""

    side: int
    depth: int

    @classmethod
    def for_card(cls, device: Device, precision: Precision) -> "Shape":
        if precision == "fp64" and has_slow_fp64():
            return cls.for_slow_fp64(device)
        # Little memory means a small card, on which full-sized products would take too long.
        side = min(_side_that_fills(device.sm_count), device.total_bytes // MIB // 4)
        depth = _DEPTHS[precision]
        while True:
            side = max(_LEAST_SIDE, side - side % _LEAST_SIDE)
            shape = cls(side, min(depth, 64 * side))
            if shape.most_bytes(precision) <= usable_bytes(device) // 4 or side == _LEAST_SIDE:
                return shape
            if depth > _LEAST_FULL_DEPTH:
                depth //= 2
            else:
                side //= 2

    @classmethod
    def for_slow_fp64(cls, device: Device) -> "Shape":
        """Return a small shape for a card with few fp64 units. It still fills every SM."""
        side = cls.for_card(device, "fp32").side // 2
        return cls(max(_LEAST_SIDE, side - side % _LEAST_SIDE), _SLOW_FP64_DEPTH)

    def no_deeper_than(self, depth: int) -> "Shape":
        return Shape(self.side, min(self.depth, depth))

    def most_bytes(self, precision: Precision) -> int:
        """Return an upper bound on the memory for two operands and three results."""
        return result_type(precision).itemsize * self.side * (2 * self.depth + 3 * self.side)

    @property
    def flop(self) -> int:
        return 2 * self.side**2 * self.depth


@functools.cache
def has_slow_fp64() -> bool:
    """Say whether the card has few fp64 units, by timing a small product.

    Compute capability does not tell: an H20 is slow and an H100 fast.
    """
    with Device() as device:
        shape = Shape.for_slow_fp64(device)
        multiplier = Multiplier.random(device, "fp64", shape)
        out, watches = multiplier.new_product(), [device.stopwatch() for _ in range(4)]
        for watch in watches:
            with watch.running():
                multiplier.queue(out)
        seconds = min(watch.seconds() for watch in watches)
    return is_slow_fp64(shape.flop / seconds / 1e12, device.sm_count)


def _side_that_fills(sm_count: int) -> int:
    """Return the matrix size whose cuBLAS tiles divide most evenly among this many SMs."""

    def busy_share(rows: int) -> float:
        waves = rows * rows * (_TILE_ROWS // _TILE_COLUMNS) / sm_count
        return waves / math.ceil(waves)

    choices = range(math.isqrt(sm_count - 1) + 1, math.isqrt(3 * sm_count) + 2)
    return _TILE_ROWS * max(choices, key=busy_share)


class Multiplier:
    """Holds two matrices on a card, and queues their product through cuBLAS."""

    def __init__(
        self, device: Device, precision: Precision, shape: Shape, operands: Operands
    ) -> None:
        self.device, self.precision, self.shape, self.operands = device, precision, shape, operands
        self._type, size = result_type(precision), (shape.side, shape.depth)
        self._gemm: Fp8Gemm | GemmEx
        if precision == "fp8":
            self._gemm = Fp8Gemm(device, *size)
        else:
            self._gemm = GemmEx(device, precision, *size)
        self._a, self._b = self._upload(operands.a), self._upload(operands.b)

    @classmethod
    def random(
        cls, device: Device, precision: Precision, shape: Shape | None = None
    ) -> "Multiplier":
        shape = shape or Shape.for_card(device, precision)
        return cls(device, precision, shape, random_operands(precision, shape.side, shape.depth))

    def queue(self, out: Buffer, swapped: bool = False) -> None:
        a, b = (self._b, self._a) if swapped else (self._a, self._b)
        self._gemm.multiply(a, b, out)

    def new_product(self) -> Buffer:
        return self.device.allocate(self._type.itemsize * self.shape.side**2)

    def read(self, product: Buffer) -> Matrix:
        return product.read(self._type).reshape(self.shape.side, -1)

    def _upload(self, rows: Matrix) -> Buffer:
        stored = encoded(rows, self.precision)
        buffer = self.device.allocate(self.shape.side * self.shape.depth * stored.itemsize)
        buffer.write(stored)
        return buffer


@dataclass(frozen=True)
class _Batch:
    watch: Stopwatch
    counts: NDArray[np.uint64]  # pinned: the error counts as they stood after the batch


class Products:
    """Runs, verifies and times a stream of matrix products on one card.

    It computes a @ b.T and b @ a.T in turn into one buffer, so an unwritten result shows as wrong.
    """

    def __init__(self, multiplier: Multiplier) -> None:
        self._multiplier, device = multiplier, multiplier.device
        self._out, *self._references = (multiplier.new_product() for _ in range(3))
        self._errors = ErrorCounter(device)
        fields = len(kernels.ERROR_COUNT_FIELDS)
        self._spare = [_Batch(device.stopwatch(), device.pinned_words(fields)) for _ in range(2)]
        self._queued: deque[tuple[_Batch, int]] = deque()
        self._batch_size, self._swapped, self._seen_wrong = 1, False, 0
        self._start_counting()
        self._make_reference(swapped=False)
        self._make_reference(swapped=True)

    def run(self, seconds: float, batch_s: float = 0.05, at_least: int = 0) -> None:
        """Run matrix products until `seconds` have passed and `at_least` products are queued.

        The last batch is still running on return.
        """
        until = time.monotonic() + seconds
        while (began := time.monotonic()) < until or at_least > 0:
            at_least -= self._batch_size
            self._queue_batch()
            if len(self._queued) > 1:
                self._collect()
                self._resize_batch(time.monotonic() - began, batch_s)

    def finish(self) -> None:
        while self._queued:
            self._collect()

    def report(self) -> Gemm:
        """Return the number of products, the wrong ones and the speed since the last report."""
        shape, name = self._multiplier.shape, self._multiplier.operands.name
        tflops = 0.0
        if self._timed:
            tflops = self._timed * shape.flop / self._seconds / 1e12
        detail = "; ".join(f"{name} operands: {note}" for note in dict.fromkeys(self._notes))
        gemm = Gemm(
            self._multiplier.precision, shape.side, self._products, self._wrong, tflops, detail
        )
        self._start_counting()
        return gemm

    def _start_counting(self) -> None:
        self._products = self._timed = self._wrong = 0
        self._seconds = 0.0
        self._notes: list[str] = []

    def _make_reference(self, swapped: bool) -> None:
        """Compute the product that later ones are compared with, and verify it on the CPU.

        It must also come out the same twice, since the CPU cannot judge the low bits.
        """
        reference, operands = self._references[swapped], self._multiplier.operands
        for _ in range(_ATTEMPTS):
            for out in (reference, self._out):
                out.poison()
                self._multiplier.queue(out, swapped)
            self._errors.compare(self._out, reference)
            self._products += 2
            words = self._errors.take().wrong_words
            if not words:
                break
            self._note_wrong(1, f"the first two products differ in {words} words")
        product = self._multiplier.read(reference)
        if swapped:
            operands = operands.swapped()
        rows = wrong_rows(operands, product)
        if rows:
            self._note_wrong(1, f"the first product differs from the CPU's in {rows} rows")

    def _queue_batch(self) -> None:
        batch = self._spare.pop()
        with batch.watch.running():
            for _ in range(self._batch_size):
                self._multiplier.queue(self._out, self._swapped)
                self._errors.compare(self._out, self._references[self._swapped])
                self._swapped = not self._swapped
            self._errors.buffer.queue_read(batch.counts)
        self._queued.append((batch, self._batch_size))

    def _collect(self) -> None:
        batch, size = self._queued.popleft()
        self._seconds += batch.watch.seconds()
        self._products += size
        self._timed += size
        wrong_so_far = Counts.of(batch.counts).wrong_rounds
        if wrong_so_far != self._seen_wrong:
            self._note_wrong(
                abs(wrong_so_far - self._seen_wrong), "a product differs from the first"
            )
        self._seen_wrong = wrong_so_far
        self._spare.append(batch)

    def _resize_batch(self, took_s: float, wanted_s: float) -> None:
        if took_s > wanted_s:
            self._batch_size = max(1, self._batch_size * 2 // 3)
        elif took_s < wanted_s / 3:
            self._batch_size = min(256, self._batch_size * 2)

    def _note_wrong(self, products: int, note: str) -> None:
        self._wrong += products
        self._notes.append(note)
