"""Z(y, ω) as a product of two matrices: N(s; ω, V) and a table of P_out(y | s).

Both are sparse when V or the noise is small, so the cost stays bounded as they vanish.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bnn_equiv.formulas.law import GLM, Integrals, Law
from bnn_equiv.numerics.quadrature import (
    PANEL,
    REACH,
    Rule,
    Unresolved,
    around,
    between,
    check_size,
    graded,
    panels,
    piecewise_rule,
    power_of_two,
)

Matrix = Any
"""A NumPy array or a SciPy sparse array."""


class Table(NamedTuple):
    s: Rule
    y: Rule
    chances: Matrix
    """P_out(y | s) times the weight of y, of shape (s, y)."""


def features(edges: np.ndarray, lacking: float) -> np.ndarray:
    """Edges for ω, from `edges` that follow the channel in s."""
    return graded(*panels(edges), 1.2 * PANEL * math.sqrt(lacking))


def lattice(edges: np.ndarray, omega: np.ndarray, lacking: float) -> np.ndarray:
    """`edges`, and more of them to follow N(s; ω, V) for each ω."""
    sd = math.sqrt(lacking)
    step = power_of_two(1.2 * PANEL * sd)
    if edges[-1] < 512 * step:
        # All of the range, so that nearby overlaps share a table.
        more = step * around(np.zeros(1), int(edges[-1] / step))
    else:
        more = step * around(omega / step, math.ceil(REACH * sd / step + 0.5))
    return np.union1d(edges, more[abs(more) < edges[-1]])


def smoother(omega: np.ndarray, s: Rule, lacking: float) -> tuple[Matrix, Matrix]:
    """The weights of N(s; ω, V) and their derivatives in ω, both of shape (ω, s).

    Each row's z is centred, as any error in Σ weights × z = 0 would be magnified by 1/√V.
    """
    sd = math.sqrt(lacking)
    if np.ptp(omega) < 8 * REACH * sd:
        check_size(len(omega) * len(s[0]) // 4)
        z = s[0] / sd - omega[:, None] / sd
        # The floor keeps products clear of subnormal numbers, which are slow.
        weights = s[1] * np.exp(np.maximum(-(z**2) / 2, -300))
        weights /= weights.sum(axis=1, keepdims=True)
        z -= np.einsum("ij,ij->i", weights, z)[:, None]
        return weights, weights * z / sd
    i, j = between(s[0], omega - REACH * sd, omega + REACH * sd)
    z = (s[0][j] - omega[i]) / sd
    weights = s[1][j] * np.exp(-(z**2) / 2)
    weights /= np.bincount(i, weights)[i]
    z -= np.bincount(i, weights * z)[i]
    shape = len(omega), len(s[0])
    return matrix(weights, i, j, shape), matrix(weights * z / sd, i, j, shape)


def matrix(values: np.ndarray, i: np.ndarray, j: np.ndarray, shape: tuple[int, int]) -> Matrix:
    """From entries sorted by their row i; dense if they fill much of it."""
    result = sparse.csr_array((values, j, np.searchsorted(i, np.arange(shape[0] + 1))), shape)
    return result.toarray() if len(values) > 0.15 * math.prod(shape) else result


def flipped(chances: Matrix, flip: float) -> Matrix:
    """With each label negated by chance. The labels' rule must be symmetric about 0."""
    return (1 - flip) * chances + flip * chances[:, ::-1] if flip else chances


def entries(first: Matrix, *others: Matrix) -> tuple[np.ndarray, ...]:
    """Rows and columns of the entries of `first` that count, then each matrix's values there."""
    for each in first, *others:
        if sparse.issparse(each):
            each.sum_duplicates()  # This sorts it, for a binary search.
    i, j = (first > 1e-100).nonzero()
    return i, j, *(each[i, j] for each in (first, *others))


class Tabulated(Law):
    """A channel known by its values. Subclasses set `edges` and write `tabulate`."""

    finest = 1e-17
    edges: np.ndarray
    """Panels of s on each of which P_out is smooth."""

    def __init__(self, glm: GLM, order: int) -> None:
        super().__init__(glm, order)
        self._tables: dict[bytes, Table] = {}

    def tabulate(self, edges: np.ndarray) -> Table:
        raise NotImplementedError

    def factors(
        self, known: float, lacking: float
    ) -> tuple[np.ndarray, tuple[Matrix, Matrix], Table]:
        """The weights of ω, the smoother and the table."""
        omega, weights = piecewise_rule(known, features(self.edges, lacking), self.order)
        edges = lattice(self.edges, omega, lacking)
        key = edges.tobytes()
        table = self._tables.pop(key, None) or self.tabulate(edges)
        self._tables = dict([*self._tables.items(), (key, table)][-3:])
        return weights, smoother(omega, table.s, lacking), table

    def integrals(self, known: float, lacking: float) -> Integrals:
        weights, smooth, table = self.factors(known, lacking)
        i, j, Z, slope = entries(*(each @ table.chances for each in smooth))
        weights = weights[i]
        if not abs(weights @ Z - 1) < 1e-4:
            raise Unresolved("the quadrature misses part of the labels' law")
        entropy = -weights @ (Z * np.log(Z / table.y[1][j]))
        return Integrals(float(weights @ (slope**2 / Z)), float(entropy))
