"""Whether the chains of a single dataset can be trusted."""

import warnings
from collections.abc import Iterator, Mapping

import numpy as np
from arviz_stats.base import array_stats

from bnn_equiv.diagnostics.findings import SMALLER_STEP
from bnn_equiv.diagnostics.mixing import MIN_DRAWS, WORST_RHAT

GOOD_RHAT, BAD_RHAT = 1.03, 1.1
FEWEST_EFFECTIVE_DRAWS = 50
FEW_RUNS = 30

Draws = Mapping[str, np.ndarray]
"""Statistics with the leading axes (chain, draw)."""


def diagnose(draws: Draws) -> dict[str, float]:
    """The worst split R-hat and effective size among the scalar statistics and the predictions,
    whose rows count by their variance."""
    found = {
        "acceptance": draws["acceptance"].mean(axis=1).min(),
        "divergences": draws["diverged"].mean(),
        "frozen": np.mean(~draws["moved"].any(axis=1)),
        "rhat": WORST_RHAT,
        "ess": 0,
    }
    scalars = [draws["loss"], draws["norm"], draws["probes"][..., 2]]
    scalars += [*np.moveaxis(draws["observables"], -1, 0)] if "observables" in draws else []
    values = np.concatenate([scalars, np.moveaxis(draws["monitor"], -1, 0)], dtype=float)
    if values.shape[2] >= MIN_DRAWS and np.isfinite(values).all() and not found["frozen"]:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            rhat = np.fmin(array_stats.rhat(values, method="split"), WORST_RHAT)
            ess = np.nan_to_num(array_stats.ess(values, method="mean"))
        # What every draw holds at one value, up to rounding, agrees.
        variances = values.var(axis=(1, 2))
        fixed = variances <= 1e-12 * np.mean(values**2, axis=(1, 2))
        rhat[fixed], ess[fixed], k = 1, values[0].size, len(scalars)
        weights = variances[k:] + 1e-300
        found["rhat"] = max(rhat[:k].max(), np.average(rhat[k:], weights=weights))
        found["ess"] = min(ess[:k].min(), np.average(ess[k:], weights=weights))
    return {name: float(value) for name, value in found.items()}


def step_alarms(found: Mapping[str, float]) -> Iterator[str]:
    """Those that a smaller step would end."""
    if found["frozen"]:
        yield f"Some chains never moved. {SMALLER_STEP}"
    elif found["acceptance"] < 0.15:
        yield f"A chain accepted only {found['acceptance']:.0%} of its proposals. {SMALLER_STEP}"
    if found["divergences"] > 0.05:
        yield f"{found['divergences']:.0%} of the trajectories diverged. {SMALLER_STEP}"


def chain_alarms(found: Mapping[str, float]) -> Iterator[str]:
    yield from step_alarms(found)
    if found["rhat"] > BAD_RHAT or found["ess"] < FEWEST_EFFECTIVE_DRAWS:
        yield (
            f"The chains disagree or are too short (R-hat {found['rhat']:.2f}, {found['ess']:.0f} "
            "effective draws). Raise time_limit or draws, set tempering to on, or use more noise."
        )
