"""Finding all stable fixed points of a map u ↦ T(u) that never decreases, and comparing them."""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise

from scipy.optimize import brentq, minimize_scalar

from bnn_equiv.numerics.quadrature import Unresolved

STEP = 0.5
"""The search has this spacing, and the ends of its range must be multiples of it."""
FLAT = 1e-6
"""A smaller relative change may be the quadrature's."""

Map = Callable[[float], float]
BranchValues = dict[str, float]
"""A formula's values at one fixed point."""


def stable_points(T: Map, low: float, high: float) -> list[float]:
    """Return where T(u) − u falls through 0, in rising order. T had better cache its values."""

    def drift(u: float) -> float:
        return T(u) - u

    points = _search(T, low, high)
    points = sorted({*points, *_dips(drift, points)})
    return [root(drift, a, b, 1e-11) for a, b in pairwise(points) if drift(a) > 0 >= drift(b)]


def root(function: Map, low: float, high: float, tolerance: float) -> float:
    found, report = brentq(function, low, high, xtol=tolerance, full_output=True, disp=False)
    if not report.converged:
        raise Unresolved("the search for a fixed point did not converge")
    return float(found)


def extremum(function: Map, sign: float, low: float, high: float, tolerance: float) -> float:
    """Return where sign × function is least."""
    search = {"bounds": (low, high), "options": {"xatol": tolerance}}
    return float(minimize_scalar(lambda u: sign * function(u), **search).x)


def with_turns(function: Map, points: list[float]) -> list[float]:
    """Add a positive function's extrema to these rising points. It had better cache its values."""
    turns = []
    for left, middle, right in zip(points, points[1:], points[2:], strict=False):
        a, b, c = map(function, (left, middle, right))
        if (b > a) != (c > b) and max(abs(b - a), abs(c - b)) > FLAT * b:
            turns.append(extremum(function, math.copysign(1, c - b), left, right, 1e-5))
    return sorted({*points, *turns})


def last_fall(function: Map, points: list[float]) -> float | None:
    """Return the last of these points to which a positive function falls, if it ever does."""
    falls = (b for a, b in pairwise(points) if function(a) > (1 + FLAT) * function(b))
    return max(falls, default=None)


def _search(T: Map, low: float, high: float) -> list[float]:
    """Return points that are STEP apart wherever a fixed point can be."""
    visited, pending = set(), [(low, high)]
    while pending:
        a, b = pending.pop()
        visited |= {a, b}
        if T(a) > b or T(b) < a or b - a <= STEP:
            continue
        # A fixed point between a and b also lies between T(a) and T(b).
        inner = STEP * math.floor(max(a, T(a)) / STEP), STEP * math.ceil(min(b, T(b)) / STEP)
        middle = STEP * round((a + b) / 2 / STEP)
        pending += [(a, middle), (middle, b)] if inner == (a, b) else [inner]
    return sorted(visited)


def _dips(drift: Map, points: list[float]) -> list[float]:
    """Return the drift's extrema near 0, as near a spinodal it crosses 0 twice between points."""
    found = []
    for a, b, c in zip(points, points[1:], points[2:], strict=False):
        sign = math.copysign(1, drift(b))
        left, middle, right = (sign * drift(u) for u in (a, b, c))
        if middle <= min(left, right) and middle < max(left, right) - middle and middle < STEP:
            found.append(extremum(drift, sign, max(a, b - STEP), min(c, b + STEP), 1e-4))
    return found


def distance(a: BranchValues, b: BranchValues) -> float:
    """Return the largest difference: relative for errors and for values above 1, else absolute."""
    keys = [key for key in b if key in a and (math.isfinite(a[key]) or a[key] != b[key])]
    gaps = [abs(a[key] - b[key]) / _scale(b, key) for key in keys]
    if not all(map(math.isfinite, gaps)):
        raise Unresolved("the quadrature gives no finite value")
    return max(gaps)


def converged(solutions: Iterable[BranchValues], target: float) -> BranchValues:
    """Take ever finer solutions until two agree to the share `target`. Return the values of the
    last, with their `accuracy`."""
    for before, found in pairwise(solutions):
        changes = (abs(before.get(key, 0) - x) / (x or 1) for key, x in found.items())
        if (accuracy := max(changes, default=0.0)) <= target:
            break
    return supported(before, found) | {"accuracy": accuracy}


def supported(coarse: BranchValues, fine: BranchValues, rounding: float = 1e-12) -> BranchValues:
    """Return the finer values, without the digits that follow their difference from the coarser.
    None is known to less than the share `rounding` of its scale."""
    return {
        key: rounded(x, max(abs(x - coarse.get(key, x)), rounding * _scale(fine, key)))
        for key, x in fine.items()
    }


def rounded(value: float, error: float) -> float:
    """Round a value at the first digit of its error. One that is within its error of 0 is 0."""
    if not math.isfinite(value):
        return value
    return round(float(value), -math.floor(math.log10(error))) if abs(value) > error else 0.0


def _scale(values: BranchValues, key: str) -> float:
    return (values["error"] or 1.0) if key.endswith("error") else max(1.0, abs(values[key]))
