"""The arithmetic that estimators share: gaps, unbiased squares, regressions and shares of work."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bnn_equiv.records.columns import Columns, detail, sides


@dataclass(frozen=True)
class Paired:
    """The GLM's value of a quantity, and the network's gap to it. Each is a number or an array."""

    glm: Any
    gap: Any = 0.0

    @classmethod
    def of(cls, network: Any, glm: Any = 0.0) -> "Paired":
        return cls(glm, network - glm)

    def __add__(self, other: "Paired") -> "Paired":
        return Paired(self.glm + other.glm, self.gap + other.gap)

    def __sub__(self, other: "Paired") -> "Paired":
        return self + -1 * other

    def __rmul__(self, factor: float) -> "Paired":
        return Paired(factor * self.glm, factor * self.gap)

    def columns(self, quantity: str) -> Columns:
        return sides(quantity, *np.broadcast_arrays(self.glm, self.gap))


def with_gaps(by_stage: Mapping[str, Columns]) -> Columns:
    """Give each quantity at both ends of the path with its gap, and f at any other stages."""
    network, glm, columns = by_stage["network"], by_stage["glm"], Columns()
    for quantity in network:
        columns |= Paired.of(network[quantity], glm[quantity]).columns(quantity)
    nodes = (name for name in by_stage if name not in ("network", "glm"))
    return columns | {detail(x, "free_entropy"): by_stage[x]["free_entropy"] for x in nodes}


def squared_mean(means: np.ndarray) -> np.ndarray:
    """Estimate the square of a posterior mean from each chain's, along the second axis. It is the
    mean product of two chains, as the square of one would include that chain's noise."""
    return means.mean(axis=1) ** 2 - means.var(axis=1, ddof=1) / means.shape[1]


def regress(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Fit the coefficients of control variates, which are the columns of `design`.

    The ridge's penalty grows as the rows get few. A column that is constant but for rounding gets
    no weight, as the pilot cannot tell how large it is elsewhere.
    """
    rows, count = design.shape
    with np.errstate(invalid="ignore", over="ignore"):
        centred = (design - design.mean(axis=0)) * (design.std(axis=0) > 1e-6)
        return ridge(centred.T @ centred, centred.T @ target, 1e-4 + (count / rows) ** 3)


def ridge(gram: np.ndarray, products: np.ndarray, penalty: float) -> np.ndarray:
    """Solve a regression's normal equations, with their diagonal raised by the share `penalty`.
    A trial that overflowed gives zeros."""
    if not (np.isfinite(gram).all() and np.isfinite(products).all()):
        return np.zeros(len(gram))
    squares = np.diagonal(gram)
    return np.linalg.solve(gram + np.diag(np.where(squares > 0, penalty * squares, 1)), products)


@dataclass(frozen=True)
class Load:
    """What one part of a record adds to its variance, and to its operations."""

    variance: float = 0.0
    operations: float = 0.0

    def __add__(self, other: "Load") -> "Load":
        return Load(self.variance + other.variance, self.operations + other.operations)

    @property
    def cost(self) -> float:
        """The operations that a standard error of 1 would take."""
        return self.variance * self.operations

    def repeated(self, count: int) -> "Load":
        """Give the load of a mean over `count` independent copies."""
        return Load(self.variance / count, self.operations * count)

    def copies_beside(self, chains: "Load", most: float = 64) -> int:
        """Give Neyman's number of copies in a record that also has these chains."""
        with np.errstate(divide="ignore", invalid="ignore"):
            best = np.sqrt(np.divide(self.variance * chains.operations, chains.variance))
        return max(round(np.fmin(best / math.sqrt(self.operations), most)), 1)

    def outdoes(self, other: "Load") -> bool:
        """A pilot's variances are rough, so its cost must be clearly lower."""
        return bool(1.5 * self.cost < other.cost)
