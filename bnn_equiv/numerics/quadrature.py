"""Gauss–Legendre rules on panels that follow a function's kinks, jumps and steep parts.

Panels come from halving and have powers of two as widths, so that merging two sets of edges
leaves no slivers.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev, legendre

REACH = 7.5
"""Standard deviations beyond which a Gaussian is neglected."""
PANEL = 2.5
"""Standard deviations of a Gaussian that one panel can span."""
MAX_PANELS = 2**16
MAX_HALVINGS = 42

Rule = tuple[np.ndarray, np.ndarray]
"""Nodes and weights."""

PROBES = 1.02 * chebyshev.chebpts2(17)
"""Where a panel [−1, 1] is probed: a little beyond its ends, to notice a kink on an edge."""
_LAST_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts2(17), 16))[12:]


class Unresolved(ArithmeticError):
    """A quadrature or an iteration cannot reach its answer. The message says why."""


def power_of_two(x: float) -> float:
    """The largest that does not exceed x."""
    return 2.0 ** math.floor(math.log2(x))


_legendre = cache(legendre.leggauss)


def gauss(edges: np.ndarray, order: int) -> Rule:
    """`order` nodes a panel, for edges that are sorted along the last axis."""
    x, w = _legendre(order)
    half = np.diff(edges)[..., None] / 2
    shape = (*edges.shape[:-1], -1)
    return (edges[..., :-1, None] + half * (1 + x)).reshape(shape), (half * w).reshape(shape)


def normal(variance: float, features: np.ndarray, order: int) -> Rule:
    """A rule for N(0, variance), with further edges at `features` (sorted or not)."""
    if variance == 0:
        return np.zeros(1), np.ones(1)
    sd = math.sqrt(variance)
    step = power_of_two(PANEL * sd)
    cells = math.ceil(REACH * sd / step)
    own = step * np.arange(-cells, cells + 1)
    x, w = gauss(np.union1d(own, features[abs(features) < own[-1]]), order)
    w = w * np.exp(-((x / sd) ** 2) / 2)
    return x, w / w.sum()


def refine(sd: float, rough: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Edges that span 12 sd on either side of 0, halved until no panel is rough.

    `rough` maps probe points, of shape (panels, 17), to one boolean a panel.
    """
    width = power_of_two(sd)
    cells = math.ceil(12 * sd / width)
    edges = [width * np.arange(-cells, cells + 1)]
    left = edges[0][:-1]
    for _ in range(MAX_HALVINGS):
        left = left[rough(left[:, None] + width / 2 * (1 + PROBES))]
        if not len(left):
            break
        width /= 2
        edges.append(left + width)
        left = np.concatenate([left, left + width])
        if sum(map(len, edges)) > MAX_PANELS:
            raise Unresolved("the function varies too quickly for the quadrature")
    return np.unique(np.concatenate(edges))


def unlike_polynomial(values: np.ndarray, tolerance: float | np.ndarray) -> np.ndarray:
    """Whether no polynomial of degree 11 follows the values at a panel's probes, for any of the
    functions along leading axes."""
    rounding = 1e-13 * abs(values).max(axis=-1)
    unlike = abs(values @ _LAST_COEFFICIENTS.T).max(axis=-1) > tolerance + rounding
    return np.logical_or.reduce(unlike.reshape(-1, unlike.shape[-1]))


def snapped(centres: np.ndarray, widths: np.ndarray, finest: float) -> np.ndarray:
    """Edges as close as `widths` near `centres`, but no closer than `finest`. A narrower feature
    is blurred to that scale, and gets room for a Gaussian's tails."""
    step = power_of_two(finest)
    blurred = step * around(centres[widths < 2 * step] / step, 6)
    steps = 2 ** np.floor(np.log2(np.maximum(widths, step)))[:, None]
    return np.union1d(blurred, steps * (np.round(centres[:, None] / steps) + np.arange(-1, 2)))


def graded(centres: np.ndarray, widths: np.ndarray, finest: float) -> np.ndarray:
    """The snapped edges, and others that are ever wider apart away from them."""
    step, edges = power_of_two(finest), [snapped(centres, widths, finest)]
    while step <= 2 * max(abs(centres).max(), widths.max()):
        step *= 2
        edges.append(step * around(centres[widths < step] / step, 1))
    return np.unique(np.concatenate(edges))


def panels(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their centres and widths."""
    return (edges[1:] + edges[:-1]) / 2, abs(np.diff(edges))


def around(points: np.ndarray, cells: int) -> np.ndarray:
    """The whole numbers within `cells` of the one nearest to any of the points."""
    return np.unique(np.unique(np.round(points))[:, None] + np.arange(-cells, cells + 1))


def between(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All pairs (i, j) with low[i] ≤ x[j] < high[i], for sorted x, as two arrays."""
    start, stop = np.searchsorted(x, low), np.searchsorted(x, high)
    counts = stop - start
    check_size(int(counts.sum()))
    i = np.repeat(np.arange(len(low)), counts)
    return i, np.arange(len(i)) + np.repeat(stop - np.cumsum(counts), counts)


def check_size(entries: int) -> None:
    if entries > 2**24:
        raise Unresolved("the channel has more fine detail than the quadrature can hold")
