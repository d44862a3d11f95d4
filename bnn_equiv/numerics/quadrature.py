"""Quadrature rules. Each is a pair of nodes z and weights w for which Σ w g(z) ≈ E g(Z).

    rule              suits
    hermite_rule      a smooth g, with few nodes
    trapezoid_rule    any g inside a compiled program, where a jump may fall anywhere
    fine_rule         any g on the host, with one fixed set of nodes
    adaptive_rule     a g whose kinks and jumps have to be found
    piecewise_rule    a g whose kinks and jumps are known, at any variance

The last three put a Gauss–Legendre rule on each of many intervals, which are called panels.
Panels come from halving and have powers of two as widths, so that merging two sets of edges
leaves no slivers.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev, hermite_e, legendre

REACH = 7.5
"""`piecewise_rule` neglects a Gaussian beyond this many standard deviations."""
FAR_REACH = 12.0
"""`fine_rule` and `adaptive_rule` go this far, since their g may grow quickly."""
PANEL = 2.5
"""One panel can span this many standard deviations of a Gaussian."""

Rule = tuple[np.ndarray, np.ndarray]
"""A rule is its nodes and its weights."""
Roughness = Callable[[np.ndarray], np.ndarray]
"""Given probe points of shape (panels, 17), it says which panels need to be halved."""

_PROBES = 1.02 * chebyshev.chebpts2(17)
"""A panel [−1, 1] is probed a little beyond its ends, to notice a kink on an edge."""
_LAST_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts2(17), 16))[12:]
_legendre = cache(legendre.leggauss)


class Unresolved(ArithmeticError):
    """A quadrature or an iteration cannot reach its answer. The message says why."""


def hermite_rule(order: int) -> Rule:
    """Return the Gauss–Hermite rule, which is exact for polynomials of degree below 2 × order."""
    z, w = hermite_e.hermegauss(order)
    return z, w / w.sum()


def trapezoid_rule(size: int) -> Rule:
    """Return evenly spaced nodes on [−6, 6]. A unit jump in g costs about half of one weight."""
    return with_normal_weights((np.linspace(-6, 6, size), np.ones(size)))


@cache
def fine_rule() -> Rule:
    """Return a rule with thousands of panels, which meet at 0 and are narrowest there.

    It is exact to rounding for a smooth g or a kink at 0, also at a large gain, and good to about
    1e-7 for other kinks.
    """
    right = np.append(np.geomspace(1e-7, 0.05, 100)[:-1], np.linspace(0.05, FAR_REACH, 2400))
    return rule_on_panels(np.concatenate([-right[::-1], [0.0], right]), 4)


def adaptive_rule(rough: Roughness) -> Rule:
    """Return a rule none of whose panels is rough, or raise Unresolved if that takes too many."""
    return rule_on_panels(refine(1.0, rough), 12)


def piecewise_rule(variance: float, breaks: np.ndarray, order: int) -> Rule:
    """Return a rule for N(0, variance) whose panels also end at `breaks`, sorted or not."""
    if variance == 0:
        return np.zeros(1), np.ones(1)
    sd = math.sqrt(variance)
    step = power_of_two(PANEL * sd)
    cells = math.ceil(REACH * sd / step)
    own = step * np.arange(-cells, cells + 1)
    edges = np.union1d(own, breaks[abs(breaks) < own[-1]])
    return with_normal_weights(legendre_rule(edges, order), sd=sd)


def rule_on_panels(edges: np.ndarray, order: int) -> Rule:
    """Return the rule for E g(Z) that has `order` nodes between each two edges."""
    z, w = legendre_rule(edges, order)
    return z, w * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


def legendre_rule(edges: np.ndarray, order: int) -> Rule:
    """Return a rule for the plain integral ∫ g(x) dx. The edges are sorted along the last axis."""
    x, w = _legendre(order)
    half = np.diff(edges)[..., None] / 2
    shape = (*edges.shape[:-1], -1)
    return (edges[..., :-1, None] + half * (1 + x)).reshape(shape), (half * w).reshape(shape)


def with_normal_weights(rule: Rule, mean: float | np.ndarray = 0.0, sd: float = 1.0) -> Rule:
    """Turn each row of a rule for ∫ g(x) dx into one for N(mean, sd²), whose weights sum to 1."""
    x, w = rule
    w = w * np.exp(-(((x - mean) / sd) ** 2) / 2)
    return x, w / w.sum(axis=-1, keepdims=True)


def refine(sd: float, rough: Roughness, halvings: int = 42, most_panels: int = 2**16) -> np.ndarray:
    """Return edges that span FAR_REACH × sd on either side of 0, halved until none is rough. A jump
    stays rough, and its panel is left after `halvings`."""
    width = power_of_two(sd)
    cells = math.ceil(FAR_REACH * sd / width)
    edges = [width * np.arange(-cells, cells + 1)]
    left = edges[0][:-1]
    for _ in range(halvings):
        left = left[rough(left[:, None] + width / 2 * (1 + _PROBES))]
        if not len(left):
            break
        width /= 2
        edges.append(left + width)
        left = np.concatenate([left, left + width])
        if sum(map(len, edges)) > most_panels:
            raise Unresolved("the function varies too quickly for the quadrature")
    return np.unique(np.concatenate(edges))


def unlike_polynomial(values: np.ndarray, tolerance: float | np.ndarray) -> np.ndarray:
    """Say for each panel whether no polynomial of degree 11 follows the values at its probes.

    Leading axes hold several functions, and a panel is rough if it is so for any of them.
    """
    rounding = 1e-13 * abs(values).max(axis=-1)
    unlike = abs(values @ _LAST_COEFFICIENTS.T).max(axis=-1) > tolerance + rounding
    return np.logical_or.reduce(unlike.reshape(-1, unlike.shape[-1]))


def power_of_two(x: float) -> float:
    """Return the largest power of two that does not exceed x."""
    return 2.0 ** math.floor(math.log2(x))
