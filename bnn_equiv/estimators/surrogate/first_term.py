"""The surrogate's mean losses, from groups of teachers less their control variates.

Some control variates differ between the sets of hidden layers in a group, and their coefficients
are fitted within groups. The others, which depend on the inputs and on k, are fitted between them.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bnn_equiv.records.columns import Columns

Fit = dict[str, list[float]]
"""Coefficients by the name of a loss and its side."""
SHRINKAGE = 1e-4


class Groups(NamedTuple):
    """What some groups of teachers measured. Each array has one row a group."""

    losses: Mapping[str, np.ndarray]
    """Of shape (groups, sets), by names such as `gap_error`."""
    within: np.ndarray
    """Control variates of shape (groups, sets, count)."""
    between: np.ndarray
    """Control variates of shape (groups, count)."""

    @classmethod
    def of(
        cls, measured: Mapping[str, np.ndarray], names: list[str], known: list[np.ndarray]
    ) -> "Groups":
        """`known` holds further control variates, with one number a group."""
        losses: Columns = {}
        for name in names:
            own, glm = np.moveaxis(measured[name], -1, 0)
            losses |= {f"glm_{name}": glm, f"gap_{name}": own - glm}
        return cls(losses, measured["controls"], np.column_stack([measured["lengths"], *known]))

    def fit(self, names: list[str]) -> Fit:
        """Three digits are enough, and keep most rounding errors out of the plan."""
        found, rows = {}, self.within.shape[0] * self.within.shape[1]
        within = (self.within - self.within.mean(axis=1, keepdims=True)).reshape(rows, -1)
        for name in names:
            loss = self.losses[name]
            inner = _ridge(within, (loss - loss.mean(axis=1, keepdims=True)).ravel())
            rest = np.mean(loss - self.within @ inner, axis=1)
            outer = _shrunk(self.between - self.between.mean(axis=0), rest - rest.mean())
            found[name] = [float(f"{x:.3g}") for x in (*inner, *outer)]
        return found

    def means(self, fit: Fit) -> Columns:
        """Give each group's losses, less the control variates of those that have coefficients."""
        controls = np.column_stack([self.within.mean(axis=1), self.between])
        return {
            name: loss.mean(axis=1) - (controls @ fit[name] if name in fit else 0)
            for name, loss in self.losses.items()
        }


def _shrunk(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Regress, and take off the share of the fit that chance explains, as James and Stein do."""
    found, (rows, count) = _ridge(design, target), design.shape
    explained, left = np.sum((design @ found) ** 2), np.sum((target - design @ found) ** 2)
    chance = left * count / (rows - count - 1)
    return found * (1 - chance / explained) if explained > chance else np.zeros(count)


def _ridge(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Regress on centred columns, with a penalty that grows as the rows get few. A column that
    barely varies gets no weight: the pilot cannot tell how large it is elsewhere."""
    rows, count = design.shape
    if not (np.isfinite(design).all() and np.isfinite(target).all()):
        return np.zeros(count)
    sizes = design.std(axis=0)
    scales = np.where(sizes > 1e-6, 1 / np.maximum(sizes, 1e-6), 0)
    scaled, penalty = design * scales, SHRINKAGE + (count / rows) ** 3
    gram = scaled.T @ scaled / rows + penalty * np.eye(count)
    return scales * np.linalg.solve(gram, scaled.T @ target / rows)
