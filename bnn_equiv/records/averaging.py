"""Estimates as means over independent datasets, and the 95% intervals that follow from the records'
spread."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bnn_equiv.records.columns import (
    CHECKED,
    DETAIL,
    ESTIMATE,
    EXTENDED,
    TRACE,
    detail,
    parse,
    select,
    side_names,
)

TERMS = ("df_dt", "A1", "A2", "A3", "B")
Z_95 = 1.959964
SHORT_RUN = 128
"""A run of fewer datasets may miss the long tail of its records, and show too small a spread."""

Spreads = Mapping[str, Sequence[Any]]
"""By column, the `Scatter` of records that the pilot made on datasets of its own."""


class Scatter(NamedTuple):
    """A summary of independent values. A plan stores it as a list, in this order."""

    size: int
    mean: float
    variance: float
    """It has the divisor `size`."""
    skewness: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Scatter":
        mean, variance = float(values.mean()), float(values.var())
        scores = (values - mean) / (math.sqrt(variance) or 1)
        return cls(len(values), mean, variance, float(np.mean(scores**3)))

    def pooled(self, other: "Scatter") -> "Scatter":
        """Give the moments of both sets of values together."""
        sizes, means, variances, skewnesses = np.array([self, other]).T
        shares = sizes / sizes.sum()
        mean = float(shares @ means)
        variance = float(shares @ (variances + (means - mean) ** 2))
        shifts, sds = np.array([means - mean, np.sqrt(variances)]) / (math.sqrt(variance) or 1)
        skewness = float(shares @ (skewnesses * sds**3 + 3 * shifts * sds**2 + shifts**3))
        return Scatter(self.size + other.size, mean, variance, skewness)

    @property
    def sd(self) -> float:
        return math.sqrt(self.variance * self.size / (self.size - 1))

    def reach(self, *, narrows: bool = False) -> tuple[float, float]:
        """Give the standard errors by which a 95% interval reaches below and above the mean.

        A sample that has missed the long tail has both a shifted mean and too small a spread.
        Hall's (1992) cubic transformation of Student's statistic allows for that. Unless it
        `narrows`, we let it only widen Student's interval, since a sample's skewness is noisy.
        """
        q = float(stdtrit(self.size - 1, 0.975))
        a = self.skewness / (3 * math.sqrt(self.size))
        if abs(a) < 1e-8:
            return q, q
        below, above = ((math.cbrt(1 + 3 * a * (x - a / 2)) - 1) / a for x in (q, -q))
        least = 0 if narrows else q
        return max(below, least), max(-above, least)


def many_ties(values: np.ndarray) -> bool:
    """Say whether a quarter of these values, and two at least, agree to six decimal places."""
    ordered, lag = np.sort(values), max(len(values) // 4 - 1, 1)
    return bool((ordered[lag:] - ordered[:-lag] < 1e-6).any())


def largest_share(values: np.ndarray) -> float:
    """Give the share of the variance that comes from the value farthest from the mean."""
    squares = (values - values.mean()) ** 2
    return float(squares.max() / (squares.sum() or math.inf))


def tail_shape(values: np.ndarray) -> float:
    """Give Hill's estimate of the Pareto shape k, from the √count values farthest from the median.
    Its standard error is k over the root of that number. A tail with k above ½ has no variance, and
    one with k above 1 has no mean."""
    farthest = np.sort(abs(values - np.median(values)))[-math.isqrt(len(values)) - 1 :]
    return float(np.log(farthest[1:] / farthest[0]).mean()) if farthest[0] else math.inf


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
    interval : pair of float, optional
        Its 95% interval. It is an attribute, and no key of the dict.

    Examples
    --------
    >>> error = Estimate(0.207134, 0.00031)
    >>> error, f"{error:.3f}", error.se, error["value"]
    (0.20713 ± 0.00031, '0.207', 0.00031, 0.207134)
    """

    interval: tuple[float, float] | None = None

    def __init__(self, value: float, se: float, interval: Sequence[float] | None = None) -> None:
        super().__init__(value=value, se=se)
        self.interval = None if interval is None else (interval[0], interval[1])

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


def normal(value: float, se: float) -> Estimate:
    """Give an estimate whose error is close to normal, or is 0, its interval."""
    return Estimate(value, se, (value - Z_95 * se, value + Z_95 * se))


def average(values: np.ndarray, pilot: Sequence[Any] | None = None) -> Estimate:
    """Give the mean of independent values, with the standard error sd/√count.

    Every error bar of `compare`, `error`, `train` and `gep` is this one. Each dataset has its own
    chains and its own points of the path, so their noise is part of the spread between datasets.
    `pilot` has the moments of further such values. They can raise sd, and never enter the mean.
    """
    if np.ptp(values) == 0 and not pilot:
        return normal(float(values[0]), 0.0)
    own = Scatter.of(values)
    seen = own.pooled(Scatter(*pilot)) if pilot else own
    # The larger of two spreads already errs on the safe side.
    se, (below, above) = max(own.sd, seen.sd) / math.sqrt(own.size), seen.reach(narrows=bool(pilot))
    return Estimate(own.mean, se, (own.mean - below * se, own.mean + above * se))


def widened(estimate: Estimate, error: float) -> Estimate:
    """Add a bias or an independent error, in quadrature, to an estimate's standard error and to
    each side of its interval."""
    if not error:
        return estimate
    value, (low, high) = estimate.value, estimate.interval or (estimate.value,) * 2
    below, above = (math.hypot(reach, Z_95 * error) for reach in (value - low, high - value))
    return Estimate(value, math.hypot(estimate.se, error), (value - below, value + above))


def with_unseen(estimate: Estimate, count: int, size: float = 1) -> Estimate:
    """Widen the mean of `count` values for a rare kind that differs from them by about `size`. By
    the rule of three, its share may be 3/count though none was seen."""
    value, (low, high) = estimate.value, estimate.interval or (math.inf, -math.inf)
    interval = min(low, value - 3 * size / count), max(high, value + 3 * size / count)
    return Estimate(value, max(estimate.se, size / count), interval)


def with_tail(estimate: Estimate, count: int, known: Scatter) -> Estimate:
    """Widen the mean of `count` values to the spread that they are `known` to have, unless they
    are enough for that skewness by Cochran's rule."""
    floor = normal(estimate.value, known.sd / math.sqrt(count))
    if count >= 25 * known.skewness**2 or not 0 < estimate.se < floor.se:
        return estimate
    lows, highs = np.transpose([estimate.interval, floor.interval])
    return Estimate(floor.value, floor.se, (float(lows.min()), float(highs.max())))


class Safeguards(NamedTuple):
    """What is known, beyond a column's own spread, of how sharp its mean can be."""

    spreads: Spreads | None = None
    rounding: float = 0.0
    """A standard error is at least this share of its value, as rounding does not average out."""
    tied: Mapping[str, float] = {}
    """The means of these columns rest on datasets of a rare kind, which may have been missed."""
    tails: Mapping[str, Scatter] = {}
    """By column, the moments of a part of its spread that has been measured apart."""
    biases: Mapping[str, float] = {}
    """By column, how far a bias that the run has estimated may move its mean."""

    def average(self, values: np.ndarray, column: str, datasets: int) -> Estimate:
        pilot = self.spreads.get(column) if self.spreads and datasets < SHORT_RUN else None
        found = average(values, pilot)
        if column in self.tails:
            found = with_tail(found, len(values), self.tails[column])
        if column in self.tied:
            count = len(values) + (Scatter(*pilot).size if pilot else 0)
            found = with_unseen(found, count, self.tied[column])
        if 0 < found.se < (least := self.rounding * abs(found.value)):
            reach = least / found.se * (np.array(found.interval) - found.value)
            found = Estimate(found.value, least, (found.value + reach).tolist())
        return widened(found, self.biases.get(column, 0))

    def averages(self, rows: pd.DataFrame, columns: Mapping[str, str]) -> dict[str, Estimate]:
        """Average each column over the datasets that have it, if two do, and give it its key."""
        kept = {k: x for k, x in columns.items() if x in rows and rows[x].count() >= 2}
        return {k: self.average(rows[x].dropna().to_numpy(), x, len(rows)) for k, x in kept.items()}


NO_SAFEGUARDS = Safeguards()


def spreads_of(records: pd.DataFrame) -> dict[str, list[float]]:
    """Summarise each column that all these records have, unless it is exact."""
    usable = records[~failed(records)]
    whole = usable[select(usable, ESTIMATE) + select(usable, DETAIL)].dropna(axis=1)
    return {k: list(Scatter.of(x.to_numpy())) for k, x in whole.items() if x.nunique() > 1}


def failed(records: pd.DataFrame) -> np.ndarray:
    """Which records hold a non-finite value where they should hold a number."""
    numbers = select(records, ESTIMATE) + select(records, DETAIL)
    missing = ~np.isfinite(records[numbers].astype(float))
    if terms := [name for name in select(records, DETAIL) if parse(name).name in TERMS]:
        missing.loc[~records[CHECKED], terms] = False
    if EXTENDED in records:
        bounds = "_free_entropy_lower", "_free_entropy_upper"
        optional = [k for k in numbers if parse(k).role == DETAIL or k.endswith(bounds)]
        missing.loc[records[EXTENDED] == 0, optional] = False
    return missing.any(axis=1).to_numpy()


def estimates(records: pd.DataFrame, safeguards: Safeguards = NO_SAFEGUARDS) -> dict[str, Estimate]:
    """Failed records cannot enter a mean. The checks name them and call the run unreliable."""
    usable = records[~failed(records)]
    if len(usable) < 2:
        return {}
    terms = variance_terms(usable)
    names = {name: name for name in (*select(records, ESTIMATE), *terms)}
    return safeguards.averages(usable.join(terms), names)


def variance_terms(records: pd.DataFrame) -> pd.DataFrame:
    """Give columns whose means are Var(ln Z/n) at each end, as the covariance of two estimates of
    ln Z/n with independent noise."""
    terms = pd.DataFrame(index=records.index)
    for side in "network", "glm":
        pairs = records.filter([detail(side, "forward"), detail(side, "reverse")]).dropna()
        # Two datasets give the same product, and so no error bar.
        if len(pairs) >= 3 and not pairs.empty:
            products = (pairs - pairs.mean()).prod(axis=1)
            terms[f"{side}_free_entropy_variance"] = products * len(pairs) / (len(pairs) - 1)
    return terms


def path(
    records: pd.DataFrame, nodes: Sequence[float], safeguards: Safeguards = NO_SAFEGUARDS
) -> list[dict[str, Any]]:
    """f at both ends and at each node, and there, if measured, df/dt and its four terms."""
    usable = records[~failed(records)]
    if not nodes or len(usable) < 2:
        return []

    def at_node(k: int) -> dict[str, Estimate]:
        columns = {x: detail(f"node{k}", x) for x in ("free_entropy", *TERMS)}
        found = safeguards.averages(usable, columns)
        if EXTENDED in usable and "free_entropy" in found:
            column = columns["free_entropy"]
            anchored = _anchored(usable[column], usable["glm_free_entropy"])
            found["free_entropy"] = widened(anchored, safeguards.biases.get(column, 0))
        return found

    network, glm, _ = side_names("free_entropy")
    first, last = (safeguards.averages(usable, {"free_entropy": x}) for x in (network, glm))
    points = [first, *map(at_node, range(1, len(nodes) + 1)), last]
    return [{"t": t} | point for t, point in zip([0.0, *nodes, 1.0], points, strict=True)]


def _anchored(some: pd.Series, every: pd.Series) -> Estimate:
    """Average a column that only some datasets have, as a complete one plus their difference."""
    gaps = some - every
    pairs = gaps.count() * (gaps.count() - 1)
    spread = (gaps - gaps.mean()).fillna(0) * len(gaps) / math.sqrt(pairs)
    return average((every + gaps.mean() + spread).to_numpy())


def learning_curve(
    records: pd.DataFrame, sizes: Sequence[int], safeguards: Safeguards = NO_SAFEGUARDS
) -> list[dict[str, Any]]:
    """Give the errors and free entropies at each number of samples. The last is the run's own."""
    usable = records[~failed(records)]
    names = [name for quantity in ("error", "free_entropy") for name in side_names(quantity)]
    columns = {n: {x: x if n == sizes[-1] else detail(f"n{n}", x) for x in names} for n in sizes}
    curve = [{"n": n} | safeguards.averages(usable, columns[n]) for n in sizes]
    return curve if len(usable) >= 2 else []


def trace(
    records: pd.DataFrame, safeguards: Safeguards = NO_SAFEGUARDS
) -> dict[str, list[dict[str, Any]]]:
    """Give, by start, each traced number of transitions with the estimates there."""
    usable = records.loc[~failed(records), select(records, TRACE)]
    points: dict[str, dict[str, dict[str, Any]]] = {}
    for column, values in zip(usable, usable.to_numpy(float).T, strict=True):
        _, start, done, quantity = parse(column)
        if len(values) >= 2 and np.isfinite(values).all():
            point = points.setdefault(start, {}).setdefault(done, {"transition": int(done)})
            point[quantity] = safeguards.average(values, column, len(values))
    return {start: [*each.values()] for start, each in points.items()}
