"""Between the units of the user's data and those of the model."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.read import Table

_ADVICE = "The model has no bias or scale to learn; set standardize, or rescale the data."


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
        x, y = table.x, np.asarray(table.y)
        if len(y) < 2 or (labels and np.ptp(y) == 0):
            raise ConfigError(
                "the labels do not vary, so they have no scale", "standardize", "data"
            )
        with np.errstate(over="ignore", invalid="ignore"):
            varies, sds = np.ptp(x, axis=0) > 0, x.std(axis=0)
            if common:
                varies, sds = varies.any(), np.full_like(sds, np.sqrt(np.mean(sds**2)))
            units = cls(x.mean(axis=0), np.where(varies, sds, 1))
            if labels:
                units = units._replace(y_centre=float(y.mean()), y_scale=float(y.std()))
        scales = np.append(units.x_scale, units.y_scale)
        if not np.all((scales > 0) & (scales < np.inf)):
            raise ConfigError("the values are too large or too small to square", "data")
        return units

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
        sizes = abs(np.column_stack([units.inputs(table.x), y])).max(axis=1)
    for row in np.flatnonzero(sizes > most):
        reason = f"row {table.rows[row]} has a value far beyond the model's scale, which is 1"
        raise ConfigError(f"{reason}; check it, or set standardize", option)
    if outcomes and table.y is not None:
        for row in np.flatnonzero(~np.isin(y, outcomes)):
            valid = ", ".join(f"{each:g}" for each in units.restore(np.array(outcomes)))
            where = f"row {table.rows[row]}, column {table.target or 'of the labels'}"
            raise ConfigError(f"{where}: this readout gives {valid}; got {table.y[row]:g}", option)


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
        name = repr(table.columns[k]) if table.columns else k + 1
        yield (
            f"The inputs' scale is far from the model's, which is 1: input {name} has a root mean "
            f"square of {sizes[k]:.3g}. {_ADVICE}"
        )
    y = units.labels(np.asarray(table.y))
    distance = np.sqrt(np.mean((y - mean) ** 2))
    shifted = abs(y.mean() - mean) > spread * (1 + 3 / math.sqrt(len(y)))
    if shifted or not 0.25 < distance / spread < 3:
        if not scalable:
            advice = "With this readout standardize leaves the labels alone; rescale them."
        elif (units.y_centre, units.y_scale) != (0, 1):
            advice = "They are standardized, so check noise, which is in those units, and gain."
        else:
            advice = _ADVICE
        yield (
            f"The labels' scale is far from the model's: they have mean {y.mean():.3g} and spread "
            f"{y.std():.3g}, against {mean:.3g} and {spread:.3g}. {advice}"
        )
