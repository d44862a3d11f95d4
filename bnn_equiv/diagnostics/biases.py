"""Faults that are judged by the bias that they imply, beside the estimate's standard error."""

import math
from collections.abc import Iterator

import pandas as pd

from bnn_equiv.diagnostics.findings import SMALLER_STEP, Finding, alarm, listed
from bnn_equiv.records.averaging import estimates
from bnn_equiv.records.columns import DIAGNOSTIC, parse, select


def findings(records: pd.DataFrame) -> Iterator[Finding]:
    for rule in _splits, _stuck, _wide_bounds, _no_upper_bound, _noisy_guesses, _unsure_matches:
        yield from rule(records)


def _splits(records: pd.DataFrame) -> Iterator[Finding]:
    """Find datasets whose chains sit in different modes. A few can bias an estimate by more than a
    test over all datasets would notice, so they are judged by that bias."""
    for column in select(records, DIAGNOSTIC, "split"):
        name, shifts = parse(column).about, records[column].dropna()
        split = shifts.index[shifts != 0]
        if abs(shifts.mean()) > records[name].sem() / 2:
            yield Finding(
                f"Chains from different starts settle apart in {listed(split)}, of "
                f"{len(shifts)} that are checked: the posterior may have modes that chains do not "
                f"cross. {name} may be off by about {shifts.mean():+.2g}. Set tempering to "
                "on; if it is in use, raise rungs and draws.",
                serious=len(split) >= min(3, max(2, len(shifts))),
            )


def _stuck(records: pd.DataFrame) -> Iterator[Finding]:
    stuck = (records[select(records, DIAGNOSTIC, "frozen")] > 0).any(axis=1)
    if not stuck.any():
        return
    full, rest = estimates(records), estimates(records[~stuck])
    matters = not rest or any(abs(full[name].value - e.value) > e.se for name, e in rest.items())
    effect = f"one would shift by more than its standard error. {SMALLER_STEP}"
    yield Finding(
        f"A chain never moved in {listed(records.index[stuck])}. They stay in the estimates; "
        f"without them {effect if matters else 'none would shift by its standard error.'}",
        serious=matters,
    )


def _wide_bounds(records: pd.DataFrame) -> Iterator[Finding]:
    doubts = records[select(records, DIAGNOSTIC, "doubt")]
    wide = records.index[(doubts > 0).any(axis=1)]
    if len(wide) and not doubts.mean().max() <= records["free_entropy_gap"].sem() / 2:
        what = "chains' estimates of" if _one_sided(records) else "bounds on"
        yield Finding(
            f"The {what} ln Z are far apart in {listed(wide)}, so a free entropy may be off by "
            f"{doubts.mean().max():.2g} or more, and its variance too. The reported bounds still "
            "hold. Raise rungs and chains.",
            serious=len(wide) >= min(3, len(records)),
        )


def _no_upper_bound(records: pd.DataFrame) -> Iterator[Finding]:
    if _one_sided(records):
        yield Finding(
            "Under a mismatch ln Z has no certified upper bound: a mode that no chain finds would "
            "make a free entropy too low."
        )


def _one_sided(records: pd.DataFrame) -> bool:
    return "network_free_entropy_lower" in records and "network_free_entropy_upper" not in records


def _noisy_guesses(records: pd.DataFrame) -> Iterator[Finding]:
    """The misclassification is the average of two estimates that the chains' noise moves apart.
    If the posterior mean and that noise are Gaussian, the truth is their geometric mean."""
    for column in select(records, DIAGNOSTIC, "guess_noise"):
        rates = records[name := f"{parse(column).owner}_misclassification"]
        spread = records[column].mean()
        gain = max(0.5 - rates.mean(), spread)
        if (bias := gain - math.sqrt(gain**2 - spread**2)) > rates.sem() / 2:
            yield alarm(
                f"The chains' means are too noisy for their signs: {name} may be too small by "
                f"{bias:.2g}. Raise draws."
            )


def _unsure_matches(records: pd.DataFrame) -> Iterator[Finding]:
    if {"overlap_self", "overlap_self_upper"} <= set(records):
        own = records["overlap_self"]
        if (room := (records["overlap_self_upper"] - own).mean()) > own.sem():
            yield Finding(
                f"Which unit is which is in doubt: overlap_self may be up to {room:.2g} too small, "
                "and overlap_cross too large. Quote their bounds too, or raise d."
            )
