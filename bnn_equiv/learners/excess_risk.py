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

from bnn_equiv.diagnostics.biases import Bias, Sizes, combined, of_chains, without
from bnn_equiv.diagnostics.findings import Finding, alarm, listed
from bnn_equiv.estimators.errors import distance
from bnn_equiv.learners.bayes import ERROR
from bnn_equiv.learners.learner import Fit
from bnn_equiv.records.averaging import Estimate, Safeguards, average
from bnn_equiv.records.columns import DETAIL, ESTIMATE, detail, parse, select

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
    sampled: pd.DataFrame | None = None,
    bayes: np.ndarray | None = None,
) -> pd.DataFrame:
    """`truth` is the teacher's E[y | s], of shape (dataset, test), and `floor` the noise about it.
    `bayes` has each chain's predictions, and `sampled` the chains' records. If those have the error
    of a matched teacher, a method's error is that plus its distance from the predictions."""
    own = {} if sampled is None else {name: x.to_numpy() for name, x in sampled.items()}

    def error(predictions: np.ndarray) -> np.ndarray:
        if bayes is not None and ERROR in own:
            return own[ERROR] + distance(predictions, bayes)
        return floor + np.mean((predictions - truth) ** 2, axis=-1)

    found = {"zero_error": floor + np.mean(truth**2, axis=-1)}
    if bayes is not None:
        found[ERROR] = own.get(ERROR, floor + distance(truth, bayes))
    for name, fit in fits.items():
        diverged = fit.diverged | ~np.isfinite(fit.predictions[:, -1]).all(axis=-1)
        predictions = np.where(diverged[:, None, None], np.nan, fit.predictions)
        errors = np.column_stack([error(each) for each in predictions.swapaxes(0, 1)])
        found[f"{name}_error"] = errors[:, -1]
        if bayes is not None:
            found[f"{name}_excess"] = errors[:, -1] - found[ERROR]
            found[f"{name}_distance"] = distance(predictions[:, -1], bayes)
        details = {"diverged": diverged, "unconverged": ~fit.converged & ~diverged}
        for key, values in (details | (fit.found or {})).items():
            found[detail(name, key)] = np.asarray(values, float)
        if fit.training_errors is not None:
            for curve, values in zip(_CURVES, (errors, fit.training_errors), strict=True):
                found |= {detail(name, curve, k): each for k, each in enumerate(values.T)}
    return pd.DataFrame(with_headlines(found, [*fits]) | own, pd.Index(indices, name="dataset"))


def with_headlines(found: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Repeat the first method's error and excess in front, under the same names in every run."""
    headlines = {"test_error": f"{names[0]}_error", "excess_error": f"{names[0]}_excess"}
    return {key: found[name] for key, name in headlines.items() if name in found} | dict(found)


def chain_biases(records: pd.DataFrame, names: Sequence[str], n: int) -> Iterator[Bias]:
    """Give the biases of the Bayes predictor's error, which every excess and distance shares.
    Those may have larger ones of their own."""
    paired = [f"{name}_{each}" for name in names for each in ("excess", "distance")]
    finite = records.filter(paired).dropna(axis=1)
    for bias in of_chains(of_bayes(records, names).join(finite), n):
        shared = {x: max(bias.sizes.get(x, 0.0), bias.sizes.get(ERROR, 0.0)) for x in paired}
        yield bias._replace(sizes=with_headlines({**bias.sizes, **shared}, names))


def stopping_biases(records: pd.DataFrame, names: Sequence[str]) -> Sizes:
    """Give the biases that come from scoring the methods where they stopped short."""
    sizes: dict[str, float] = {}
    for name in names:
        if len(short := _flagged(records, name, "unconverged")):
            sizes |= without(records.filter([f"{name}_{each}" for each in _SCORES]), short)
    return with_headlines(sizes, names)


def rare_failures(
    records: pd.DataFrame, names: Sequence[str], theory: Mapping[str, Any], alpha: float
) -> Sizes:
    """Give what a failure of GAMP may add to its scores. Past its transition it finds the teacher
    of nearly every dataset, and the few others carry the mean, though a run may meet none."""
    if "gamp" not in names or alpha < theory.get("perceptron_gamp_transition_alpha", math.inf):
        return {}
    size = (records["zero_error"] - records["gamp_error"]).mean()
    return with_headlines({f"gamp_{each}": size for each in _SCORES}, names)


def estimates(
    records: pd.DataFrame, plan: Mapping[str, Any], safeguards: Safeguards, known: list[Bias]
) -> dict[str, Estimate]:
    """Average each score that all datasets have. The `safeguards` and the `known` biases are those
    of the Bayes predictor."""
    columns = {x: records[x].to_numpy() for x in select(records, ESTIMATE)}
    finite = {name: x for name, x in columns.items() if np.isfinite(x).all()}
    names, shared = plan["methods"], {}
    if plan.get("scored_by") == "distance" and ERROR in finite:
        # Errors that contain the Bayes error get what its bar has beyond its records' spread.
        se = safeguards.average(finite[ERROR], ERROR, len(records)).se
        beyond = math.sqrt(max(se**2 - records[ERROR].sem() ** 2, 0))
        shared = with_headlines({f"{name}_error": beyond for name in names}, names)
    guarded = safeguards._replace(biases=combined(known, stopping_biases(records, names), shared))
    return {name: guarded.average(x, name, len(records)) for name, x in finite.items()}


def of_bayes(records: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Leave out the learners' columns, which the Bayes predictor's checks must not judge."""
    scores = ["test_error", "excess_error", *(f"{x}_{each}" for x in names for each in _SCORES)]
    return records.drop(columns=scores + _details(records, names), errors="ignore")


def curves(records: pd.DataFrame, marks: Mapping[str, Sequence[int]]) -> dict[str, list[Any]]:
    """Average each iterative method's learning curve, unless it diverged."""
    found = {}
    for name, steps in marks.items():
        points = [{x: records.get(detail(name, x, k)) for x in _CURVES} for k in range(len(steps))]
        if all(x is not None and np.isfinite(x).all() for point in points for x in point.values()):
            means = [{k: average(x.to_numpy()) for k, x in point.items()} for point in points]
            found[name] = [{"step": step} | each for step, each in zip(steps, means, strict=True)]
    return found


def summaries(records: pd.DataFrame, names: Sequence[str]) -> dict[str, dict[str, float]]:
    """Give each method's shares of datasets that failed, and the medians of its details."""
    found: dict[str, dict[str, float]] = {name: {} for name in names}
    for column in _details(records, names):
        (_, name, key, entry), values = parse(column), records[column]
        value = values.mean() if key in ("diverged", "unconverged", "stalled") else values.median()
        if not entry and np.isfinite(value):
            found[name][key] = float(value)
    return found


def _details(records: pd.DataFrame, names: Sequence[str]) -> list[str]:
    return [x for x in select(records, DETAIL) if parse(x).owner in names]


def findings(
    records: pd.DataFrame, plan: Mapping[str, Any], where: Callable[[pd.Index], str] = listed
) -> Iterator[Finding]:
    """Check each method of the plan. `where` names some datasets."""
    for name in plan["methods"]:
        remedy = _REMEDIES.get(name, "If it takes a penalty, raise that.")
        if len(bad := _flagged(records, name, "diverged")):
            yield alarm(f"{name} diverged on {where(bad)}, and has no estimates. {remedy}")
        if len(bad := _flagged(records, name, "unconverged")):
            serious = len(bad) > 0.05 * len(records)
            allowance = "" if serious else " Its error bars include the bias that this implies."
            text = f"{name} had not converged on {where(bad)}, and is scored where it stopped."
            yield Finding(f"{text}{allowance} {remedy}", serious)
        elif len(bad := _flagged(records, name, "stalled")):
            yield Finding(f"{name} stopped at a kink on {where(bad)}, where its gradient is not 0.")
        for key, ends in plan["ranges"].get(name, {}).items():
            for end in ends:
                if np.isclose(records[detail(name, key)], end, rtol=1e-5, atol=0).mean() > 0.5:
                    yield Finding(f"{name} mostly chose {key} = {end:.3g}, where its range ends.")


def _flagged(records: pd.DataFrame, name: str, key: str) -> pd.Index:
    return records.index[records.get(detail(name, key), np.zeros(len(records))) > 0]
