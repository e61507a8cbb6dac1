"""How far a result may be from the float64 reference. Every tolerance is here."""

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

DOT_ERROR = 2.0**-21  # Of an fp32 dot product, relative to the lengths of its two rows.


def tolerance(exact: Floats, plain: Floats | None, dtype: Any) -> Floats:
    """The error allowed in each element.

    `plain` is the straightforward computation in `dtype`, the narrowest type on the way to the
    result. As in flash-attention's tests, a kernel may have twice its error, plus one unit in the
    last place. Both are taken row by row, so that rows of large values excuse no others.

    Without `plain` the result is an fp32 statistic such as the LSE, which is good to 2^-15 of its
    size or of 1: its inputs are long fp32 sums, and it passes through approximate exp2 and log2.
    """
    size = np.where(np.isfinite(exact), np.abs(exact), 0)
    if plain is None:
        return np.maximum(size, 1) * 2.0**-15
    plain_error = np.nan_to_num(np.abs(plain - exact), posinf=0).max(-1, keepdims=True, initial=0)
    largest = size.max(-1, keepdims=True, initial=0)
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    # FP8 is always scaled into range, so only its precision matters.
    floor = 2.0**-126 if info.bits == 8 else float(info.smallest_normal)
    ulp = 2.0 ** (np.floor(np.log2(np.maximum(largest, floor))) - info.nmant)
    return np.broadcast_to(2 * plain_error + ulp, exact.shape)


def saturated(exact: Floats, allowed: Floats, dtype: Any) -> tuple[Floats, Floats]:
    """`exact` and `allowed` for a result that is then clamped and rounded to `dtype`."""
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    excess = np.nan_to_num(np.maximum(np.abs(exact) - float(info.max), 0))
    allowed = np.maximum(allowed - excess, 0)  # Clamping takes that much of any error away.
    exact = np.clip(exact, -float(info.max), float(info.max))
    size = np.clip(np.nan_to_num(np.abs(exact) + allowed), info.smallest_normal, info.max)
    return exact, allowed + 2.0 ** (np.floor(np.log2(size)) - info.nmant - 1)


def sum_tolerance(norm: Floats, count: int, bits: int) -> Floats:
    """The further error allowed in a sum of `count` products, whose 2-norm is `norm`.

    Roundings in fp32 add up as a random walk. A matrix unit that keeps fewer `bits` cuts every term
    down to those of the largest: Hopper's 14 cost up to 2^-9 in one sum of a million.
    """
    return norm * max(math.sqrt(count) * 2.0**-21, 2.0 ** (6 - bits))


def dot_tolerance(left: Floats, right: Floats, bits: int) -> Floats:
    """`sum_tolerance` for each dot product of two matrices' rows, which the unit sums unbroken.

    Products may share a sign, as where a query matches a key. Their sum is then the largest term.
    """
    size = np.sqrt(left**2 @ (right**2).T) + np.abs(left @ right.T)
    return sum_tolerance(size * math.ceil(left.shape[-1] / 128), left.shape[-1], bits)


@dataclass(frozen=True)
class Comparison:
    name: str
    largest_error: float
    share_of_tolerance: float  # Of the element that uses the most.
    worst: str  # That element.

    @property
    def passed(self) -> bool:
        return self.share_of_tolerance <= 1

    def __str__(self) -> str:
        summary = f"{self.name}: largest error {self.largest_error:.2e} against float64"
        if self.passed:
            return f"{summary}, {self.share_of_tolerance:.0%} of the tolerance"
        return f"{summary}: WRONG. {self.worst}"


def compare(name: str, result: Any, exact: Floats, allowed: Floats) -> Comparison:
    """NaN and infinities must be exactly where the reference has them."""
    result = np.asarray(result).astype(np.float64)
    if result.shape != exact.shape:
        return Comparison(name, np.inf, np.inf, f"Its shape is {result.shape}, not {exact.shape}")
    if not exact.size:
        return Comparison(name, 0, 0, "")
    same = (result == exact) | (np.isnan(result) & np.isnan(exact))
    with np.errstate(invalid="ignore"):
        error = np.where(same, 0, np.nan_to_num(np.abs(result - exact), nan=np.inf, posinf=np.inf))
    share = error / allowed
    at = np.unravel_index(share.argmax(), share.shape)
    worst = (
        f"{name}{[int(i) for i in at]} is {result[at]:.6g}, "
        f"and should be {exact[at]:.6g} within {allowed[at]:.2g}"
    )
    return Comparison(name, float(error.max()), float(share[at]), worst)
