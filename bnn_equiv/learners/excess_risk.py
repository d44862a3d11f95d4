"""Learners against the Bayes predictor, on the same datasets and test points.

For a method m, a record has m_error, against the teacher; m_excess, which is that less the Bayes
predictor's error; and m_distance, the mean square distance between the two predictors. With a
matched teacher the last two have one mean, and the distance varies far less.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bnn_equiv.diagnostics.biases import listed
from bnn_equiv.estimators.harvest import Columns
from bnn_equiv.estimators.mismatch import distance
from bnn_equiv.learners.learner import Fit
from bnn_equiv.records.averaging import average

TOLERATED = 0.05
"""The share of datasets on which a method may stop short."""
_REMEDIES = {
    "gamp": "Raise damping and steps; strongly correlated inputs can defeat it.",
    "erm": "Raise steps or penalty.",
    "sgd": "Lower learning_rate.",
    "mean_field": "Lower learning_rate.",
}


def columns(
    fits: Mapping[str, Fit], truth: np.ndarray, floor: np.ndarray, bayes: np.ndarray | None
) -> Columns:
    """`truth` is the teacher's E[y | s], of shape (dataset, test), and `floor` the noise about it.
    `bayes` has each chain's predictions."""
    found = {"zero_error": floor + np.mean(truth**2, axis=-1)}
    if bayes is not None:
        found["network_error"] = floor + distance(truth, bayes)
    for name, fit in fits.items():
        diverged = fit.diverged | ~np.isfinite(fit.predictions[:, -1]).all(axis=-1)
        predictions = np.where(diverged[:, None, None], np.nan, fit.predictions)
        errors = floor[:, None] + np.mean((predictions - truth[:, None]) ** 2, axis=-1)
        found[f"{name}_error"] = errors[:, -1]
        if bayes is not None:
            found[f"{name}_excess"] = errors[:, -1] - found["network_error"]
            found[f"{name}_distance"] = distance(predictions[:, -1], bayes)
        own = {"diverged": diverged, "unconverged": ~fit.converged & ~diverged, **(fit.found or {})}
        if fit.training_errors is not None:
            for curve, values in ("test_error", errors), ("training_error", fit.training_errors):
                own |= {f"{curve}.{k}": each for k, each in enumerate(values.T)}
        found |= {f"{name}.{key}": np.asarray(values, float) for key, values in own.items()}
    first = next(iter(fits))
    headlines = {"test_error": f"{first}_error", "excess_error": f"{first}_excess"}
    return {key: found[name] for key, name in headlines.items() if name in found} | found


def of_learners(records: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """The columns that the Bayes predictor's checks have nothing to do with."""
    own = {f"{name}_{each}" for name in names for each in ("error", "excess", "distance")}
    own |= {"test_error", "excess_error"}
    return [x for x in records if x in own or ("." in x and x.partition(".")[0] in names)]


def curves(records: pd.DataFrame, marks: Mapping[str, Sequence[int]]) -> dict[str, list[Any]]:
    def point(name: str, k: int) -> dict[str, Any]:
        kinds = "test_error", "training_error"
        return {kind: average(records[f"{name}.{kind}.{k}"].to_numpy()) for kind in kinds}

    def sound(name: str) -> bool:
        starts = f"{name}.test_error.", f"{name}.training_error."
        own = records[[x for x in records if x.startswith(starts)]]
        return not own.empty and bool(np.isfinite(own).all(axis=None))

    return {
        name: [{"step": step} | point(name, k) for k, step in enumerate(steps)]
        for name, steps in marks.items()
        if sound(name)
    }


def summarise(records: pd.DataFrame, name: str) -> dict[str, float]:
    """The shares of datasets that failed, and the medians of what the method chose or found."""
    own = {x.partition(".")[2]: records[x] for x in records if x.rpartition(".")[0] == name}
    shares = "diverged", "unconverged", "stalled"
    found = {key: x.mean() if key in shares else x.median() for key, x in own.items()}
    return {key: float(value) for key, value in found.items() if np.isfinite(value)}


def findings(
    records: pd.DataFrame, name: str, ranges: Mapping[str, Sequence[float]]
) -> Iterator[tuple[bool, str]]:
    """Whether each makes the run unreliable, and its text. It was tuned within `ranges`."""
    remedy = _REMEDIES.get(name, "If it takes a penalty, raise that.")
    if len(bad := records.index[records[f"{name}.diverged"] > 0]):
        yield True, f"{name} diverged on {listed(bad)}, and has no estimates. {remedy}"
    if len(bad := records.index[records[f"{name}.unconverged"] > 0]):
        yield (
            len(bad) > TOLERATED * len(records),
            f"{name} had not converged on {listed(bad)}, and is scored where it stopped. {remedy}",
        )
    elif f"{name}.stalled" in records and len(bad := records.index[records[f"{name}.stalled"] > 0]):
        yield False, f"{name} stopped at a kink on {listed(bad)}, where its gradient is not 0."
    for key, ends in ranges.items():
        for end in ends:
            if np.isclose(records[f"{name}.{key}"], end, rtol=1e-5, atol=0).mean() > 0.5:
                yield (
                    False,
                    f"{name} mostly chose {key} = {end:.3g}, where its range ends.",
                )
