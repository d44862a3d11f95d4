"""Finding the stable fixed points of state evolution, and rounding values to the digits on which
two quadratures agree."""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise

from scipy.optimize import brentq, minimize_scalar

from bnn_equiv.numerics.quadrature import Unresolved

STEP = 0.5
"""`candidates` have this spacing, and the ends of their range must be multiples of it."""
FLAT = 1e-6
"""A smaller relative change may be the quadrature's."""

Map = Callable[[float], float]
BranchValues = dict[str, float]
"""A formula's values at one fixed point."""


def root(function: Map, low: float, high: float, tolerance: float) -> float:
    found, report = brentq(function, low, high, xtol=tolerance, full_output=True, disp=False)
    if not report.converged:
        raise Unresolved("the search for a fixed point did not converge")
    return float(found)


def rising_root(function: Map, start: float, limit: float = 400.0) -> float:
    """Return where a rising function passes 0, by ever longer steps from `start` up to ±`limit`."""
    step = -1.0 if function(start) > 0 else 1.0
    while step * function(end := min(max(start + step, -limit), limit)) < 0:
        if abs(end) == limit:
            raise Unresolved("the signal-to-noise ratio is too extreme to compute with")
        start, step = end, 1.5 * step
    return root(function, start, end, 1e-12)


class Curve:
    """States u, each of which is a fixed point at just one α. They are stable where α rises with u,
    and a branch ends where α turns."""

    def __init__(self, alpha_at: Map, points: list[float]) -> None:
        """Turns are looked for between the rising `points`. `alpha_at` had better have a cache."""
        self._alpha_at, turns = alpha_at, []
        for left, middle, right in zip(points, points[1:], points[2:], strict=False):
            a, b, c = map(alpha_at, (left, middle, right))
            if (b > a) != (c > b) and max(abs(b - a), abs(c - b)) > FLAT * b:
                search = {"bounds": (left, right), "args": (math.copysign(1, c - b),)}
                turns.append(float(minimize_scalar(lambda u, up: up * alpha_at(u), **search).x))
        self.alphas = alphas = {u: alpha_at(u) for u in sorted({*points, *turns})}
        falls = (b for a, b in pairwise(alphas) if alphas[a] > (1 + FLAT) * alphas[b])
        self.spinodal = max(falls, default=None)
        """The u at which α last stops falling, if it ever falls."""

    def stable(self, alpha: float) -> list[float]:
        """Return the stable states between the points, in rising order."""
        alphas = self.alphas
        cells = ((a, b) for a, b in pairwise(alphas) if alphas[a] <= alpha < alphas[b])
        return [root(lambda u: math.log(self._alpha_at(u) / alpha), *x, 1e-11) for x in cells]


def candidates(T: Map, low: float, high: float) -> list[float]:
    """Return points that are STEP apart wherever a map that never falls can have a fixed point."""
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


def transition(free_entropies: Callable[[float], list[float]], spinodal: float) -> float:
    """Return the α from which the last stable state, which appears at the α `spinodal`, has the
    largest free entropy."""

    def advantage(alpha: float) -> float:
        *others, top = free_entropies(alpha)
        return math.atan(top - max(others, default=-math.inf))

    low = high = spinodal
    while advantage(high) < 0:
        low, high = high, 1.25 * high
    return root(advantage, low, high, 1e-10 * high) if high > low else high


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
