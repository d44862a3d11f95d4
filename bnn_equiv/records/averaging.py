"""Estimates as means over independent datasets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bnn_equiv.records.columns import CHECKED, DETAIL, ESTIMATE, detail, parse, select

TERMS = ("df_dt", "A1", "A2", "A3", "B")


class Estimate(dict[str, float]):
    """A measured value and its standard error.

    It prints as value ± se. `float` and a format such as `.3f` give the value alone. It is also
    the dict that the JSON holds.

    Parameters
    ----------
    value : float
        The estimate.
    se : float
        Its standard error, which is 0 if the value is exact.

    Examples
    --------
    >>> error = Estimate(0.207134, 0.00031)
    >>> error, f"{error:.3f}", error.se, error["value"]
    (0.20713 ± 0.00031, '0.207', 0.00031, 0.207134)
    """

    def __init__(self, value: float, se: float) -> None:
        super().__init__(value=value, se=se)

    @property
    def value(self) -> float:
        return self["value"]

    @property
    def se(self) -> float:
        return self["se"]

    def __float__(self) -> float:
        return float(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)

    def __repr__(self) -> str:
        """Show the standard error to two digits, and the value to the same place."""
        value, se = self.value, self.se
        if se == 0:
            return f"{value:.6g}"
        if not (0 < se < math.inf and math.isfinite(value)):
            return f"{value:.6g} ± {se:.2g}"
        places = 1 - math.floor(math.log10(se))
        if -3 <= places < 0:
            return f"{round(value, places):.0f} ± {round(se, places):.0f}"
        if not 0 <= places <= 9:
            digits = min(15, max(1, places + math.floor(math.log10(max(abs(value), se)))))
            return f"{value:.{digits}e} ± {se:.1e}"
        return f"{value:.{places}f} ± {se:.{places}f}"


def average(values: np.ndarray) -> Estimate:
    """Give the mean of independent values, with the standard error sd/√count.

    Every error bar of `compare`, `error`, `train` and `gep` is this one. Each dataset has its own
    chains and its own points of the path, so their noise is part of the spread between datasets.
    """
    if np.ptp(values) == 0:
        return Estimate(float(values[0]), 0.0)
    return Estimate(float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values))))


def failed(records: pd.DataFrame) -> np.ndarray:
    """Which records hold a non-finite value where they should hold a number."""
    numbers = select(records, ESTIMATE) + select(records, DETAIL)
    missing = ~np.isfinite(records[numbers].astype(float))
    if terms := [name for name in select(records, DETAIL) if parse(name).name in TERMS]:
        missing.loc[~records[CHECKED], terms] = False
    return missing.any(axis=1).to_numpy()


def estimates(records: pd.DataFrame) -> dict[str, Estimate]:
    """Failed records cannot enter a mean. The checks name them and call the run unreliable."""
    usable = records[~failed(records)]
    if len(usable) < 2:
        return {}
    means = {name: average(usable[name].to_numpy()) for name in select(records, ESTIMATE)}
    sides = [side for side in ("network", "glm") if detail(side, "forward") in records]
    return means | {f"{side}_free_entropy_variance": _variance(usable, side) for side in sides}


def _variance(records: pd.DataFrame, side: str) -> Estimate:
    """Estimate Var(ln Z/n) as the covariance of two estimates of ln Z/n with independent noise."""
    pair = records[[detail(side, "forward"), detail(side, "reverse")]].to_numpy()
    return average((pair - pair.mean(axis=0)).prod(axis=1) * len(pair) / (len(pair) - 1))


def path(records: pd.DataFrame, nodes: Sequence[float]) -> list[dict[str, Any]]:
    """f at both ends and at each node, and there, if measured, df/dt and its four terms."""
    usable = records[~failed(records)]
    if not nodes or len(usable) < 2:
        return []

    def point(t: float, columns: dict[str, str]) -> dict[str, Any]:
        present = {key: name for key, name in columns.items() if name in usable}
        values = {key: usable[name].dropna().to_numpy() for key, name in present.items()}
        return {"t": t} | {key: average(x) for key, x in values.items() if len(x) >= 2}

    inner = [
        point(t, {key: detail(f"node{k}", key) for key in ("free_entropy", *TERMS)})
        for k, t in enumerate(nodes, start=1)
    ]
    ends = {"free_entropy": "network_free_entropy"}, {"free_entropy": "glm_free_entropy"}
    return [point(0.0, ends[0]), *inner, point(1.0, ends[1])]
