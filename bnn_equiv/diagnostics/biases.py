"""Faults that are judged by the bias that they imply, beside the estimate's standard error."""

from collections.abc import Iterator

import pandas as pd

from bnn_equiv.estimators.classification import leftover_bias
from bnn_equiv.records import averaging

SMALLER_STEP = "Lower step_size, or leave it to the pilot."

Findings = Iterator[tuple[bool, str]]
"""Whether each makes the run unreliable, and its text."""


def findings(records: pd.DataFrame) -> Findings:
    for rule in _splits, _stuck, _wide_bounds, _no_upper_bound, _noisy_guesses, _unsure_matches:
        yield from rule(records)


def _splits(records: pd.DataFrame) -> Findings:
    """Datasets whose chains sit in different modes. A few can bias an estimate by more than a
    test over all datasets would notice, so they are judged by that bias."""
    for column in records.filter(like="/split:"):
        name, shifts = column.partition(":")[2], records[column].dropna()
        split = shifts.index[shifts != 0]
        if abs(shifts.mean()) > records[name].sem() / 2:
            yield (
                len(split) >= min(3, max(2, len(shifts))),
                f"Chains from different starts settle apart in {listed(split)}, of "
                f"{len(shifts)} that are audited: the posterior may have modes that chains do not "
                f"cross. {name} may be off by about {shifts.mean():+.2g}. Set tempering to "
                "on; if it is in use, raise rungs and draws.",
            )


def _stuck(records: pd.DataFrame) -> Findings:
    stuck = (records.filter(like="/frozen") > 0).any(axis=1)
    if not stuck.any():
        return
    full, rest = averaging.estimates(records), averaging.estimates(records[~stuck])
    matters = not rest or any(abs(full[name].value - e.value) > e.se for name, e in rest.items())
    effect = f"one would shift by more than its standard error. {SMALLER_STEP}"
    yield (
        matters,
        f"A chain never moved in {listed(records.index[stuck])}. They stay in the estimates; "
        f"without them {effect if matters else 'none would shift by its standard error.'}",
    )


def _wide_bounds(records: pd.DataFrame) -> Findings:
    doubts = records.filter(like="/doubt")
    wide = records.index[(doubts > 0).any(axis=1)]
    if len(wide) and not doubts.mean().max() <= records["free_entropy_gap"].sem() / 2:
        what = "chains' estimates of" if _one_sided(records) else "bounds on"
        yield (
            len(wide) >= min(3, len(records)),
            f"The {what} ln Z are far apart in {listed(wide)}, so a free entropy may be off by "
            f"{doubts.mean().max():.2g} or more, and its variance too. The reported bounds still "
            "hold. Raise rungs and chains.",
        )


def _no_upper_bound(records: pd.DataFrame) -> Findings:
    if _one_sided(records):
        yield (
            False,
            "Under a mismatch ln Z has no certified upper bound: a mode that no chain finds would "
            "make a free entropy too low.",
        )


def _one_sided(records: pd.DataFrame) -> bool:
    return "network_free_entropy_lower" in records and "network_free_entropy_upper" not in records


def _noisy_guesses(records: pd.DataFrame) -> Findings:
    for column in records.filter(like="/guess_noise"):
        rates = records[name := f"{column.partition('/')[0]}_misclassification"]
        bias = leftover_bias(rates.mean(), records[column].mean())
        if bias > rates.sem() / 2:
            yield (
                True,
                f"The chains' means are too noisy for their signs: {name} may be too small by "
                f"{bias:.2g}. Raise draws.",
            )


def _unsure_matches(records: pd.DataFrame) -> Findings:
    if {"overlap_self", "overlap_self_upper"} <= set(records):
        own = records["overlap_self"]
        if (room := (records["overlap_self_upper"] - own).mean()) > own.sem():
            yield (
                False,
                f"Which unit is which is in doubt: overlap_self may be up to {room:.2g} too small, "
                "and overlap_cross too large. Quote their bounds too, or raise d.",
            )


def listed(indices: pd.Index) -> str:
    shown = ", ".join(map(str, indices[:8])) + (", ..." if len(indices) > 8 else "")
    return f"{len(indices)} of the datasets ({shown})"
