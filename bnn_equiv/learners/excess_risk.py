"""The excess risk of learners over the Bayes predictor, on the same datasets and test points.

For a method m, a record has m_error; m_excess, which is that less the Bayes predictor's error; and
m_distance, the mean square distance between the two predictors. With a matched teacher the last two
have one mean. The distance varies far less, so it is then taken for the excess.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bnn_equiv.diagnostics.biases import Bias, Sizes, of_chains, without
from bnn_equiv.diagnostics.findings import Finding, alarm, listed
from bnn_equiv.estimators.errors import distance
from bnn_equiv.learners.bayes import ERROR
from bnn_equiv.learners.learner import Fit
from bnn_equiv.records.averaging import Estimate, average
from bnn_equiv.records.columns import DETAIL, detail, parse, select

_SCORES = "error", "excess", "distance"
_CURVES = "test_error", "training_error"
_REMEDIES = {
    "gamp": "Raise damping and steps; strongly correlated inputs can defeat it.",
    "gamp_rie": "Raise damping and steps.",
    "erm": "Raise steps or penalty.",
    "sgd": "Lower learning_rate.",
    "mean_field": "Lower learning_rate.",
}


@np.errstate(invalid="ignore", over="ignore")  # The findings report what is not finite.
def make_records(
    indices: np.ndarray,
    fits: Mapping[str, Fit],
    truth: np.ndarray,
    floor: np.ndarray,
    bayes: np.ndarray | None = None,
    bayes_error: np.ndarray | None = None,
) -> pd.DataFrame:
    """`truth` is the teacher's E[y | s], of shape (dataset, test), and `floor` the noise about it.
    `bayes` has each chain's predictions. With the `bayes_error` of a matched teacher, a method's
    error is that plus its distance from those."""

    def error(predictions: np.ndarray) -> np.ndarray:
        if bayes is None or bayes_error is None:
            return floor + np.mean((predictions - truth) ** 2, axis=-1)
        return bayes_error + distance(predictions, bayes)

    found = {"zero_error": floor + np.mean(truth**2, axis=-1)}
    if bayes is not None:
        found[ERROR] = floor + distance(truth, bayes) if bayes_error is None else bayes_error
    for name, fit in fits.items():
        diverged = fit.diverged | ~np.isfinite(fit.predictions[:, -1]).all(axis=-1)
        predictions = np.where(diverged[:, None, None], np.nan, fit.predictions)
        errors = np.column_stack([error(each) for each in predictions.swapaxes(0, 1)])
        found[f"{name}_error"] = errors[:, -1]
        if bayes is not None:
            found[f"{name}_excess"] = errors[:, -1] - found[ERROR]
            found[f"{name}_distance"] = distance(predictions[:, -1], bayes)
        own = {"diverged": diverged, "unconverged": ~fit.converged & ~diverged, **(fit.found or {})}
        found |= {detail(name, key): np.asarray(values, float) for key, values in own.items()}
        if fit.training_errors is not None:
            for curve, values in zip(_CURVES, (errors, fit.training_errors), strict=True):
                found |= {detail(name, curve, k): each for k, each in enumerate(values.T)}
    return pd.DataFrame(with_headlines(found, list(fits)), pd.Index(indices, name="dataset"))


def with_headlines(found: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Repeat the first method's error and excess in front, under the same names in every run."""
    headlines = {"test_error": f"{names[0]}_error", "excess_error": f"{names[0]}_excess"}
    return {key: found[name] for key, name in headlines.items() if name in found} | dict(found)


def chain_biases(records: pd.DataFrame, names: Sequence[str], n: int) -> Iterator[Bias]:
    """Give the biases of the Bayes predictor's error, which every excess and distance shares.
    Those may have larger ones of their own."""
    paired = [f"{name}_{each}" for name in names for each in ("excess", "distance")]
    finite = records.filter(paired).dropna(axis=1)
    for bias in of_chains(records.drop(columns=of_learners(records, names)).join(finite), n):
        shared = {x: max(bias.sizes.get(x, 0.0), bias.sizes.get(ERROR, 0.0)) for x in paired}
        yield bias._replace(sizes=with_headlines({**bias.sizes, **shared}, names))


def stopping_biases(records: pd.DataFrame, names: Sequence[str]) -> Sizes:
    """Give the biases that come from scoring the methods where they stopped short."""
    sizes: dict[str, float] = {}
    for name in names:
        if len(short := _flagged(records, name, "unconverged")):
            sizes |= without(records.filter([f"{name}_{each}" for each in _SCORES]), short)
    return with_headlines(sizes, names)


def shared_doubt(records: pd.DataFrame, names: Sequence[str], bayes_error: Estimate) -> Sizes:
    """Errors that contain the Bayes error get what its error bar has beyond its records' spread."""
    beyond = math.sqrt(max(bayes_error.se**2 - records[ERROR].sem() ** 2, 0))
    return with_headlines({f"{name}_error": beyond for name in names}, names)


def of_learners(records: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """List the columns that the Bayes predictor's checks have nothing to do with."""
    own = {f"{name}_{each}" for name in names for each in _SCORES}
    details = [x for x in select(records, DETAIL) if parse(x).owner in names]
    return [x for x in records if x in {*own, "test_error", "excess_error"}] + details


def curves(records: pd.DataFrame, marks: Mapping[str, Sequence[int]]) -> dict[str, list[Any]]:
    """Average each iterative method's learning curve, unless it diverged."""
    found = {}
    for name, steps in marks.items():
        points = [{x: records.get(detail(name, x, k)) for x in _CURVES} for k in range(len(steps))]
        if all(x is not None and np.isfinite(x).all() for point in points for x in point.values()):
            means = [{k: average(x.to_numpy()) for k, x in point.items()} for point in points]
            found[name] = [{"step": step} | each for step, each in zip(steps, means, strict=True)]
    return found


def summarise(records: pd.DataFrame, name: str) -> dict[str, float]:
    """Give the shares of datasets that failed, and the medians of the method's details."""
    details = {parse(x): records[x] for x in select(records, DETAIL)}
    own = {key.name: x for key, x in details.items() if key.owner == name and not key.about}
    shares = "diverged", "unconverged", "stalled"
    found = {key: x.mean() if key in shares else x.median() for key, x in own.items()}
    return {key: float(value) for key, value in found.items() if np.isfinite(value)}


def findings(
    records: pd.DataFrame,
    name: str,
    ranges: Mapping[str, Sequence[float]],
    where: Callable[[pd.Index], str] = listed,
    tolerated: float = 0.05,
) -> Iterator[Finding]:
    """Check one method, which was tuned within `ranges`. `where` names some datasets. The method
    may stop short on the share `tolerated` of them, at the price of a wider error bar."""
    remedy = _REMEDIES.get(name, "If it takes a penalty, raise that.")
    if len(bad := _flagged(records, name, "diverged")):
        yield alarm(f"{name} diverged on {where(bad)}, and has no estimates. {remedy}")
    if len(bad := _flagged(records, name, "unconverged")):
        serious = len(bad) > tolerated * len(records)
        allowance = "" if serious else " Its error bars include the bias that this implies."
        text = f"{name} had not converged on {where(bad)}, and is scored where it stopped."
        yield Finding(f"{text}{allowance} {remedy}", serious)
    elif len(bad := _flagged(records, name, "stalled")):
        yield Finding(f"{name} stopped at a kink on {where(bad)}, where its gradient is not 0.")
    for key, ends in ranges.items():
        for end in ends:
            if np.isclose(records[detail(name, key)], end, rtol=1e-5, atol=0).mean() > 0.5:
                yield Finding(f"{name} mostly chose {key} = {end:.3g}, where its range ends.")


def _flagged(records: pd.DataFrame, name: str, key: str) -> pd.Index:
    return records.index[records.get(detail(name, key), np.zeros(len(records))) > 0]
