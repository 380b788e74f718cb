"""An endless supply of matrix products, each compared on the card with one that the CPU checked."""

import math
import time
from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pytest_gpuaccept.workloads.results import Gemm, Precision

from . import kernels
from .cublas import Cublas
from .device import MIB, Buffer, Device, Stopwatch
from .memory import usable_bytes
from .operands import Operands, encoded, wrong_rows
from .patterns import Counts, Tally

# Comparing costs 4 x FLOPS / (depth x bandwidth) of a product's time, which these depths keep
# under 3% for tensor cores that do 240 fp16 operations for each byte of memory traffic.
_DEPTHS: dict[Precision, int] = {"fp16": 32768, "bf16": 32768, "tf32": 16384, "fp32": 8192}
_TILE_ROWS, _TILE_COLUMNS = 256, 128  # the part of a product that cuBLAS usually gives one SM
_ATTEMPTS = 3


@dataclass(frozen=True)
class Shape:
    """Two operands of side x depth make a product of side x side."""

    side: int
    depth: int

    @classmethod
    def for_card(cls, device: Device, precision: Precision) -> "Shape":
        # Little memory means a small card, on which full-sized products would take too long.
        total_mib = device.total_bytes // MIB
        side = min(_side_that_fills(device.sm_count), max(32, total_mib // 128 * 32))
        depth = min(_DEPTHS[precision], side * max(1, total_mib // 512))
        shape = cls(side, depth)
        while shape.most_bytes > usable_bytes(device) // 2 and shape.side > _TILE_ROWS:
            shape = cls(shape.side // 64 * 32, shape.depth)
        return shape

    @property
    def most_bytes(self) -> int:
        return 4 * self.side * (2 * self.depth + 3 * self.side)

    @property
    def flop(self) -> int:
        return 2 * self.side**2 * self.depth


def _side_that_fills(sm_count: int) -> int:
    """The side whose tiles, two to six for each SM, leave the fewest SMs idle at the end."""

    def busy_share(rows: int) -> float:
        waves = rows * rows * (_TILE_ROWS // _TILE_COLUMNS) / sm_count
        return waves / math.ceil(waves)

    choices = range(math.isqrt(sm_count - 1) + 1, math.isqrt(3 * sm_count) + 2)
    return _TILE_ROWS * max(choices, key=busy_share)


@dataclass(frozen=True)
class _Batch:
    watch: Stopwatch
    counts: NDArray[np.uint64]  # pinned: the tally as it stood after the batch


class Products:
    """a @ b.T and b @ a.T in turn into one buffer, so a product that writes nothing is wrong."""

    def __init__(
        self, device: Device, cublas: Cublas, precision: Precision, shape: Shape, operands: Operands
    ) -> None:
        self._cublas, self._precision, self._shape = cublas, precision, shape
        self._name = operands.name
        a, b = (self._upload(device, rows) for rows in (operands.a, operands.b))
        self._pairs = [(a, b), (b, a)]
        self._out, *self._references = (device.allocate(4 * shape.side**2) for _ in range(3))
        self._tally = Tally(device)
        fields = len(kernels.TALLY_FIELDS)
        self._spare = [_Batch(device.stopwatch(), device.pinned_words(fields)) for _ in range(2)]
        self._queued: deque[tuple[_Batch, int]] = deque()
        self._batch_size, self._turn, self._seen_wrong = 1, 0, 0
        self._start_counting()
        self._establish(0, operands)
        self._establish(1, operands.swapped())

    def run(self, seconds: float, batch_s: float = 0.05, at_least: int = 0) -> None:
        """Keep the card busy. It is still working on the last batch when this returns."""
        until = time.monotonic() + seconds
        while (began := time.monotonic()) < until or self._products < at_least:
            self._queue_batch()
            if len(self._queued) > 1:
                self._collect()
                self._resize_batch(time.monotonic() - began, batch_s)

    def finish(self) -> None:
        while self._queued:
            self._collect()

    def report(self) -> Gemm:
        """What has been checked since the last report."""
        tflops = self._timed * self._shape.flop / self._seconds / 1e12 if self._timed else 0.0
        detail = "; ".join(f"{self._name} operands: {note}" for note in dict.fromkeys(self._notes))
        gemm = Gemm(self._precision, self._shape.side, self._products, self._wrong, tflops, detail)
        self._start_counting()
        return gemm

    def _start_counting(self) -> None:
        self._products = self._timed = self._wrong = 0
        self._seconds = 0.0
        self._notes: list[str] = []

    def _upload(self, device: Device, rows: NDArray[np.float32]) -> Buffer:
        stored = encoded(rows, self._precision)
        buffer = device.allocate(self._shape.side * self._shape.depth * stored.itemsize)
        buffer.write(stored)
        return buffer

    def _multiply(self, turn: int, out: Buffer) -> None:
        shape = self._shape
        self._cublas.multiply(self._precision, *self._pairs[turn], out, shape.side, shape.depth)

    def _establish(self, turn: int, operands: Operands) -> None:
        """A reference must come out the same twice: the CPU cannot judge its lowest bits."""
        reference = self._references[turn]
        for _ in range(_ATTEMPTS):
            for out in (reference, self._out):
                out.poison()
                self._multiply(turn, out)
            self._tally.compare(self._out, reference)
            self._products += 2
            if not (words := self._tally.take().wrong_words):
                break
            self._note_wrong(1, f"the first two products differ in {words} words")
        product = reference.read(np.float32).reshape(self._shape.side, -1)
        if rows := wrong_rows(operands, product):
            self._note_wrong(1, f"the first product differs from the CPU's in {rows} rows")

    def _queue_batch(self) -> None:
        batch = self._spare.pop()
        with batch.watch.running():
            for _ in range(self._batch_size):
                self._multiply(self._turn, self._out)
                self._tally.compare(self._out, self._references[self._turn])
                self._turn ^= 1
            self._tally.buffer.queue_read(batch.counts)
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
