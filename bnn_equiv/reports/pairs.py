"""Paired differences between results that were scored on the same test rows.

A hard row is hard at every point of a sweep. So a difference between two points, taken row by row,
is often many times sharper than either point.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnn_equiv.records.averaging import Estimate, average, widened, with_unseen
from bnn_equiv.records.columns import LABEL
from bnn_equiv.reports.series import Entry, Keys, Series, choose_x, names_in, split
from bnn_equiv.reports.text import columns, joined, learner_heading

ROUNDING = 1e-8
"""A score that changes by a smaller share has not changed."""
_COMPARED = "_error", "_bias", "_variance", "_log_likelihood", "_misclassification"
_PRINTED = {
    "network_error": "network error",
    "network_gibbs_error": "network Gibbs",
    "test_bias": "bias",
    "test_gibbs_error": "Gibbs error",
    "test_log_likelihood": "log-likelihood",
}


class Difference(NamedTuple):
    """Each estimate at one value of x, less that at the one before."""

    x: str
    series: str
    start: Any
    end: Any
    estimates: dict[str, Estimate]

    def to_dict(self) -> dict[str, Any]:
        where = {"x": self.x, "series": self.series, "from": self.start, "to": self.end}
        return where | {"estimates": self.estimates}


def differences(entries: Sequence[Entry], x: str | None, group_by: Keys) -> list[Difference]:
    """Pair the neighbours along x among the reliable results of each command."""
    asked, found = set(names_in(x) + names_in(group_by)), []
    scored = [each for each in entries if {"data", "predict"} <= each.fingerprints.keys()]
    for command in "sample", "train":
        own = [e for e in scored if e.command == command and e.reliable and asked <= e.keys.keys()]
        if len(own) > 1:
            axis = choose_x(own, x, ["p"])
            own = [each for each in own if axis in each.keys]
            found += [
                each for series in split(own, axis, group_by) for each in _along(series, axis)
            ]
    return found


def _along(series: Series, x: str) -> Iterator[Difference]:
    points = zip(series.entries, map(_row_scores, series.entries), strict=True)
    for (a, before), (b, after) in pairwise(points):
        same_rows = len(before) > 1 and len(after) > 1 and before[LABEL].equals(after[LABEL])
        if same_rows and a.keys[x] != b.keys[x]:
            names = [k for k in before if k in after and k.endswith(_COMPARED)]
            changes = {k: _paired(before[k], after[k], k, a, b) for k in names}
            finite = {k: each for k, each in changes.items() if each is not None}
            yield Difference(x, series.label, a.keys[x], b.keys[x], finite)


def paired_table(found: Sequence[Difference]) -> list[str]:
    present = dict.fromkeys(name for each in found for name in each.estimates)
    titles = {name: title for name, title in _PRINTED.items() if name in present}
    for name in present:
        if name.endswith("_error") and not name.startswith(("test_", "zero_", "network_")):
            titles[name] = learner_heading(name)
    rows = [["paired change", *titles.values()]]
    for each in found:
        step = joined(f"{each.x} = {each.start} to {each.end}", each.series)
        rows.append([step, *(str(each.estimates.get(name, "")) for name in titles)])
    return columns(rows) if titles else []


def _row_scores(entry: Entry) -> pd.DataFrame:
    result = entry.whole()
    if entry.command == "train":
        return result.records
    if result.draws is None or "held_out" not in result.draws:
        return pd.DataFrame()
    return result.draws["held_out"].to_dataset().to_dataframe().rename(columns={"y": LABEL})


def _paired(before: pd.Series, after: pd.Series, name: str, *entries: Entry) -> Estimate | None:
    """The rows share their chains, so the chains' noise is added to the spread between rows."""
    changes = (after - before).mask(np.isclose(after, before, rtol=ROUNDING, atol=0), 0.0)
    if not np.isfinite(changes).all():
        return None
    if name.endswith("_misclassification") and not changes.any():
        return with_unseen(average(changes.to_numpy()), len(changes))
    noises = (each.monte_carlo_se.get(name, 0.0) for each in entries)
    return widened(average(changes.to_numpy()), math.hypot(*noises))
