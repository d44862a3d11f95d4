"""Between the units of the user's data and those of the model."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.read import Table
from bnn_equiv.data.sheet import listed

_ADVICE = "Leave standardize on, or rescale the data."
_ROUNDING = 1e-13
"""Values that differ by less than this share of their size are one constant."""


class Units(NamedTuple):
    """The model sees (x − x_centre)/x_scale and (y − y_centre)/y_scale."""

    x_centre: np.ndarray
    x_scale: np.ndarray
    y_centre: float = 0.0
    y_scale: float = 1.0

    @classmethod
    def plain(cls, d: int) -> "Units":
        return cls(np.zeros(d), np.ones(d))

    @classmethod
    def standardizing(cls, table: Table, *, labels: bool, common: bool = False) -> "Units":
        """An input that never changes becomes 0. With `common`, the inputs share one scale, at
        which their variances have the mean 1."""
        d = table.x.shape[1]
        values = np.column_stack([table.x, np.asarray(table.y)]) if labels else table.x
        with np.errstate(over="ignore", invalid="ignore"):
            varies = np.ptp(values, axis=0) > _ROUNDING * abs(values).max(axis=0)
            centres, sds = values.mean(axis=0), np.where(varies, values.std(axis=0), 0)
        if len(values) < 2 or (labels and not varies[d]):
            raise ConfigError(f"{_column(table, d)}: the labels do not vary", "data")
        for at in np.flatnonzero(~np.isfinite(centres + sds) | (varies & (sds == 0))):
            reason = "the values are too large or too small to square; rescale them"
            raise ConfigError(f"{_column(table, at)}: {reason}", "data")
        # A constant's rounding errors must stay small in the model's units.
        scales = np.where(varies, sds, np.maximum(abs(centres), 1))
        if common and varies[:d].any():
            scales[:d] = np.sqrt(np.mean(sds[:d] ** 2))
        of_labels = (float(centres[d]), float(scales[d])) if labels else ()
        return cls(centres[:d], scales[:d], *of_labels)

    def inputs(self, x: np.ndarray) -> np.ndarray:
        """Give X, whose rows are divided by √d too."""
        return (x - self.x_centre) / (self.x_scale * math.sqrt(len(self.x_scale)))

    def labels(self, y: np.ndarray) -> np.ndarray:
        return (y - self.y_centre) / self.y_scale

    def restore(self, labels: np.ndarray) -> np.ndarray:
        return self.y_centre + self.y_scale * labels

    def noise_unit(self, outcomes: tuple[float, ...] | None) -> float:
        """Give the variance that Δ = 1 stands for, with a channel that has these outcomes."""
        return 1.0 if outcomes else self.y_scale**2


def check_table(
    table: Table, units: Units, outcomes: tuple[float, ...] | None, option: str, most: float = 1e5
) -> None:
    """Refuse a value above `most` in the model's units, which would overflow, and a label that the
    channel cannot give."""
    y = np.zeros(len(table.x)) if table.y is None else units.labels(table.y)
    with np.errstate(over="ignore"):
        sizes = abs(np.column_stack([units.inputs(table.x), y]))
    for row, at in np.argwhere(sizes > most):
        value = table.x[row, at] if at < table.x.shape[1] else np.asarray(table.y)[row]
        reason = f"{value:g} is far beyond the model's scale; check it, and leave standardize on"
        raise ConfigError(f"row {table.rows[row]}, {_column(table, at)}: {reason}", option)
    if outcomes and table.y is not None:
        for row in np.flatnonzero(~np.isin(y, outcomes)):
            valid = ", ".join(f"{each:g}" for each in units.restore(np.array(outcomes)))
            where = f"row {table.rows[row]}, {_column(table, table.x.shape[1])}"
            raise ConfigError(f"{where}: this readout gives {valid}; got {table.y[row]:g}", option)


def _column(table: Table, at: int | np.integer) -> str:
    """Name an input, or with `at` = d the labels."""
    d = table.x.shape[1]
    if name := (*(table.columns or [None] * d), table.target)[at]:
        return f"column {name!r}"
    return "the labels' column" if at == d else f"input {at + 1}"


def far_rows(training: Table, queries: Table, units: Units, most: float = 5.0) -> list[str]:
    """Warn of inputs that leave their training range by more than `most` of the model's units."""
    low, high = training.x.min(axis=0, initial=np.inf), training.x.max(axis=0, initial=-np.inf)
    beyond = np.maximum(low - queries.x, queries.x - high) / units.x_scale
    return [
        f"The rows to predict on leave the training range of {_column(training, at)}, "
        f"{low[at]:g} to {high[at]:g}, as far as {queries.x[beyond[:, at].argmax(), at]:g}. Do not "
        f"trust the row(s) {listed(np.compress(beyond[:, at] > most, queries.rows).tolist())}."
        for at in np.flatnonzero((beyond > most).any(axis=0) & (low <= high))
    ]


def scale_warnings(
    table: Table, units: Units, mean: float, spread: float, *, scalable: bool, common: bool = False
) -> Iterator[str]:
    """`mean` and `spread` are those of the model's own labels. `scalable` says whether
    standardize applies to the labels, and `common` that the inputs are meant to differ in size."""
    sizes = np.sqrt(np.mean(units.inputs(table.x) ** 2, axis=0) * table.x.shape[1])
    overall = np.sqrt(np.mean(sizes**2))
    odd = np.flatnonzero(((sizes > 4) | ((sizes > 0) & (sizes < 0.1))) & (not common))
    if len(odd) or not 0.4 < overall < 2.5:
        extreme = np.argmax(sizes) if overall > 1 else np.argmin(sizes)
        k = odd[0] if len(odd) else extreme
        yield (
            f"The inputs' scale is far from the model's, which is 1: {_column(table, k)} has a "
            f"root mean square of {sizes[k]:.3g}. {_ADVICE}"
        )
    y = units.labels(np.asarray(table.y))
    distance = np.sqrt(np.mean((y - mean) ** 2))
    shifted = abs(y.mean() - mean) > spread * (1 + 3 / math.sqrt(len(y)))
    if shifted or not 0.25 < distance / spread < 3:
        advice = "A fixed noise or variance is in the model's units, so check those."
        if (units.y_centre, units.y_scale) == (0, 1):
            advice = _ADVICE if scalable else "This readout leaves the labels alone; rescale them."
        yield (
            f"The labels' scale is far from the model's: they have mean {y.mean():.3g} and spread "
            f"{y.std():.3g}, against {mean:.3g} and {spread:.3g}. {advice}"
        )
