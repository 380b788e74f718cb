"""Compares an array with the one that was expected, and says where and how far they differ."""

import math
from typing import Any

import numpy as np

from pytest_gpuaccept.record.check import Check, Limit, Severity, judge

from . import arrays

# (rtol, atol). From 16 bits up these are the defaults of torch.testing.assert_close.
_TOLERANCES = {
    "float8_e4m3": (0.125, 2e-3),
    "float8_e5m2": (0.25, 2e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float16": (1e-3, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "float128": (1e-7, 1e-7),
    "complex32": (1e-3, 1e-5),
    "complex64": (1.3e-6, 1e-5),
    "complex128": (1e-7, 1e-7),
}
_CHUNK = 1 << 16  # elements; the temporaries then stay in the CPU's cache
_PLACES_SHOWN = 3


def judge_closeness(
    name: str,
    value: object,
    expected: object,
    rtol: float | None,
    atol: float | None,
    severity: Severity,
) -> Check:
    """Return a check that passes if every element of `value` is close to that of `expected`.

    Close means |value - expected| <= atol + rtol |expected|. The check's value is the number of
    elements that are not. A tolerance that is None takes the default of the less precise dtype.
    """
    (found, found_dtype), (wanted, wanted_dtype) = _as_numpy(value), _as_numpy(expected)
    usual_rtol, usual_atol = max(_tolerances(found_dtype), _tolerances(wanted_dtype))
    rtol, atol = _tolerance("rtol", rtol, usual_rtol), _tolerance("atol", atol, usual_atol)
    if wanted.ndim and wanted.shape != found.shape:
        seen = f"Its shape is {found.shape}, and {wanted.shape} was expected"
        return Check(name=name, outcome=severity, seen=seen)
    if found.size == 0:
        return Check(name=name, outcome="not-run", seen="The array is empty")
    differences = _Differences(found, np.broadcast_to(wanted, found.shape), rtol, atol)
    limit = Limit(at_most=0, origin=f"{found_dtype}, rtol={rtol:g}, atol={atol:g}")
    seen = differences.in_words()
    return judge(name, differences.count, limit, unit="wrong results", severity=severity, seen=seen)


class _Differences:
    """Counts and locates the elements in which two arrays differ. A NaN equals nothing."""

    def __init__(self, found: Any, wanted: Any, rtol: float, atol: float) -> None:
        self._found, self._wanted = found, wanted
        self.count = 0
        self._not_finite = 0
        self._first: list[int] = []
        self._worst = (-1.0, 0)  # the largest finite difference, and its place
        chunks = np.nditer(
            [found, wanted], ["external_loop", "buffered"], order="C", buffersize=_CHUNK
        )
        start = 0
        with np.errstate(all="ignore"):
            for left, right in chunks:
                if not (left == right).all():
                    self._add(left, right, start, rtol, atol)
                start += left.size

    def in_words(self) -> str:
        size = self._found.size
        if self.count == 0:
            return f"{size:,} compared"
        words = f"{self.count:,} of {size:,} differ ({100 * self.count / size:.3g}%)"
        if self._found.ndim:
            words += f", first at {', '.join(map(self._index, self._first))}"
        if self._not_finite:
            words += f"; {self._not_finite:,} are NaN or infinite"
        gap, place = self._worst
        if gap >= 0:
            found, wanted = self._found.flat[place], self._wanted.flat[place]
            words += f"; the worst is {found!s} for {wanted!s}"
            if self._found.ndim:
                words += f" at {self._index(place)}"
            words += f", off by {gap:.3g}"
            if wanted != 0:
                words += f" ({gap / abs(wanted.item()):.3g} of it)"
        return words

    def _add(self, found: Any, wanted: Any, start: int, rtol: float, atol: float) -> None:
        wide = np.result_type(found.dtype, wanted.dtype, np.float64)
        gaps = np.abs(np.subtract(found, wanted, dtype=wide))
        if found.dtype.kind in "iu" and found.dtype == wanted.dtype:  # float64 loses their low bits
            unsigned = f"u{found.itemsize}"
            gaps = (np.maximum(found, wanted) - np.minimum(found, wanted)).view(unsigned)
        is_close = (gaps <= atol + rtol * np.abs(wanted.astype(wide))) & np.isfinite(gaps)
        wrong = np.flatnonzero(~is_close & (found != wanted))
        self.count += wrong.size
        self._first += (start + wrong[: _PLACES_SHOWN - len(self._first)]).tolist()
        finite = wrong[np.isfinite(gaps[wrong])]
        self._not_finite += wrong.size - finite.size
        if finite.size:
            place = finite[gaps[finite].argmax()]
            if gaps[place] > self._worst[0]:
                self._worst = (float(gaps[place]), start + int(place))

    def _index(self, place: int) -> str:
        return str([int(x) for x in np.unravel_index(place, self._found.shape)])


def _as_numpy(value: Any) -> tuple[Any, str]:
    """Return the value as NumPy's array of numbers, and the name of its own dtype."""
    if arrays.is_on_card(value):
        value = arrays.to_host(value)
    if arrays.library_of(value) == "torch":
        dtype = str(value.dtype).removeprefix("torch.")
        if dtype.startswith(("bfloat16", "float8")):
            value = value.float()
        elif dtype == "complex32":
            value = value.cfloat()
        return value.numpy(force=True), dtype
    array = np.asarray(value)
    dtype = array.dtype.name
    if dtype.startswith(("bfloat16", "float8")):  # as TensorFlow and JAX give them
        return array.astype(np.float32), dtype
    if array.dtype.kind not in "biufc":
        raise TypeError(f"only numbers can be compared, not {type(value).__name__} of {dtype}")
    return array, dtype


def _tolerances(dtype: str) -> tuple[float, float]:
    """Return a dtype's default (rtol, atol). Both are 0 for integers and booleans."""
    for start, tolerances in _TOLERANCES.items():
        if dtype.startswith(start):
            return tolerances
    return 0.0, 0.0


def _tolerance(name: str, given: float | None, default: float) -> float:
    if given is None:
        return default
    if not 0 <= given < math.inf:
        raise ValueError(f"{name} must be a number of 0 or more, not {given!r}")
    return float(given)
