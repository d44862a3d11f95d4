"""These diagnostics of a batch of chains give one number for each posterior."""

import warnings

import numpy as np
from arviz_stats.base import array_stats

from bnn_equiv.sampling.schedule import Schedule
from bnn_equiv.sampling.summary import ChainSummary

MIN_DRAWS = 4
"""Fewer draws give no R-hat."""
WORST_RHAT = 99.0


def movement(summary: ChainSummary, schedule: Schedule) -> dict[str, np.ndarray]:
    sums = {"acceptance": summary.acceptance, "divergences": summary.divergences}
    sums |= {"excursions": summary.tempered_acceptance} if schedule.tempered else {}
    rates = {name: total.mean(axis=1) / schedule.rounds for name, total in sums.items()}
    return rates | {"frozen": (summary.moves == 0).mean(axis=1)}


def mixing(summaries: tuple[ChainSummary, ...]) -> dict[str, np.ndarray]:
    """Give split R-hat and the effective draws per chain, over all chains, averaged over probes.

    ArviZ grants a chain that never moved its full length, so such chains get the worst values.
    """
    traces = np.concatenate([summary.trace for summary in summaries], axis=1)
    posteriors, chains, length, _ = traces.shape
    rhat, ess = np.full(posteriors, WORST_RHAT), np.zeros(posteriors)
    moving = np.concatenate([summary.moves for summary in summaries], axis=1).all(axis=1)
    usable = moving & np.isfinite(traces).all(axis=(1, 2, 3))
    if length >= MIN_DRAWS and usable.any():
        values = np.moveaxis(traces[usable], -1, 1)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            ratios = array_stats.rhat(values, method="split")
            sizes = array_stats.ess(values, method="mean")
        # A probe that every chain holds at one value, such as a saturated readout, agrees.
        ratios = np.where(np.ptp(values, axis=(2, 3)) == 0, 1.0, ratios)
        rhat[usable] = np.fmin(ratios, WORST_RHAT).mean(axis=1)
        ess[usable] = np.nan_to_num(sizes).mean(axis=1) / chains
    return {"rhat": rhat, "ess": ess}
