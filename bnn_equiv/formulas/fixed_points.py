"""All stable fixed points of a map u ↦ T(u) that never decreases."""

import math
from collections.abc import Callable
from itertools import pairwise

from scipy.optimize import brentq, minimize_scalar

from bnn_equiv.numerics.quadrature import Unresolved

STEP = 0.5
"""The spacing of the search. The ends of its range are multiples of it."""

Map = Callable[[float], float]


def stable_points(T: Map, low: float, high: float) -> list[float]:
    """Where T(u) − u falls through 0, in rising order. T is called again at the same points."""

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


def _search(T: Map, low: float, high: float) -> list[float]:
    """Points that are STEP apart wherever a fixed point can be."""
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
    """Near a spinodal, the drift crosses 0 twice between two of the points: its extrema there."""
    found = []
    for a, b, c in zip(points, points[1:], points[2:], strict=False):
        sign = math.copysign(1, drift(b))
        left, middle, right = (sign * drift(u) for u in (a, b, c))
        if middle <= min(left, right) and middle < max(left, right) - middle and middle < STEP:
            bounds = max(a, b - STEP), min(c, b + STEP)
            best = minimize_scalar(
                lambda u, sign=sign: sign * drift(u), bounds=bounds, options={"xatol": 1e-4}
            )
            found.append(float(best.x))
    return found
