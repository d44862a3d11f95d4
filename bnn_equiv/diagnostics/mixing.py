"""How well chains move and mix: for a batch of posteriors, and for the one dataset of `sample`."""

from collections.abc import Iterator, Mapping

import numpy as np

from bnn_equiv.diagnostics.branches import ChainMean, drift
from bnn_equiv.diagnostics.findings import SMALLER_STEP, THAW, Finding, alarm
from bnn_equiv.sampling.schedule import MIN_DRAWS, Schedule
from bnn_equiv.sampling.summary import ChainSummary

WORST_RHAT = 99.0
GOOD_RHAT, BAD_RHAT = 1.03, 1.1
FEWEST_EFFECTIVE_DRAWS = 50
FEW_RUNS = 30
MOST_SHARE = 0.25
"""Of the predictive spread, for the predictions' Monte Carlo error and for their drift. Either then
adds a sixteenth to the expected squared error. It bounds the drift of the training loss too, in
nats a row, which is the relative change in the spread that the noise makes."""
FEWEST_STEPS = 1000
"""Of a chain, after its warm-up. Over fewer, it may move too little for any drift to show."""

Draws = Mapping[str, np.ndarray]
"""Statistics with the leading axes (chain, draw)."""


@np.errstate(divide="ignore", invalid="ignore")
def rhat_and_ess(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give split R-hat and the effective size for a mean (Vehtari et al. 2021), over the last two
    axes (chain, draw). They are ArviZ's, whose loop over posteriors can outlast small chains."""
    n = values.shape[-1] // 2
    halves = np.concatenate([values[..., :n], values[..., -n:]], axis=-2, dtype=float)
    means, size = halves.mean(axis=-1), halves.shape[-2] * n
    power = abs(np.fft.rfft(halves - means[..., None], 2 * n)) ** 2
    covariances = np.fft.irfft(power.mean(axis=-2))[..., :n] / n
    within = covariances[..., :1] * n / (n - 1)
    total = covariances[..., :1] + means.var(axis=-1, ddof=1, keepdims=True)
    correlations = np.where(np.arange(n) == 0, 1, 1 - (within - covariances) / total)

    # Geyer's rule: add pairs of lags, made non-increasing, up to the first that is not positive.
    count = max((n - 1) // 2, 1)
    even = correlations[..., : 2 * count : 2]
    pairs = even + correlations[..., 1 : 2 * count : 2]
    ends = ~(pairs > 0) | (np.arange(count) == count - 1)
    last = ends.argmax(axis=-1, keepdims=True)
    before = np.sum(np.minimum.accumulate(pairs, axis=-1), axis=-1, where=np.arange(count) < last)
    tail = np.take_along_axis(np.where(pairs >= 0, even, np.maximum(even, 0)), last, axis=-1)
    tau = np.maximum(2 * before + tail[..., 0] - 1, 1 / np.log10(size))
    ess = np.where(np.ptp(halves, axis=(-2, -1)) < 1e-15, size, size / tau)
    return np.fmin(np.sqrt(total / within)[..., 0], WORST_RHAT), np.nan_to_num(ess)


def movement(summary: ChainSummary, schedule: Schedule) -> dict[str, np.ndarray]:
    sums = {"acceptance": summary.acceptance, "divergences": summary.divergences}
    sums |= {"excursions": summary.tempered_acceptance} if schedule.tempered else {}
    rates = {name: total.mean(axis=1) / schedule.rounds for name, total in sums.items()}
    return rates | {"frozen": (summary.moves == 0).mean(axis=1)}


def mixing(summaries: tuple[ChainSummary, ...]) -> dict[str, np.ndarray]:
    """Give split R-hat and the effective draws per chain, over all chains, averaged over probes.

    A chain that never moved would be granted its full length, so it gets the worst values.
    """
    traces = np.concatenate([summary.trace for summary in summaries], axis=1)
    posteriors, chains, length, _ = traces.shape
    rhat, ess = np.full(posteriors, WORST_RHAT), np.zeros(posteriors)
    moving = np.concatenate([summary.moves for summary in summaries], axis=1).all(axis=1)
    usable = moving & np.isfinite(traces).all(axis=(1, 2, 3))
    if length >= MIN_DRAWS and usable.any():
        values = np.moveaxis(traces[usable], -1, 1)
        ratios, sizes = rhat_and_ess(values)
        # A probe that every chain holds at one value, such as a saturated readout, agrees.
        ratios = np.where(np.ptp(values, axis=(2, 3)) == 0, 1.0, ratios)
        rhat[usable] = ratios.mean(axis=1)
        ess[usable] = sizes.mean(axis=1) / chains
    return {"rhat": rhat, "ess": ess}


def diagnose(draws: Draws, *more: np.ndarray) -> dict[str, float]:
    """Give the worst split R-hat and effective size among the scalars, any `more` of them, and
    the predictions, whose rows count by their variance."""
    found = {
        "acceptance": draws["acceptance"].mean(axis=1).min(),
        "divergences": draws["diverged"].mean(),
        "frozen": np.mean(~draws["moved"].any(axis=1)),
        "rhat": WORST_RHAT,
        "ess": 0,
    }
    scalars = [draws["loss"], draws["norm"], draws["probes"][..., 2], *more]
    scalars += [*np.moveaxis(draws["observables"], -1, 0)] if "observables" in draws else []
    values = np.concatenate([scalars, np.moveaxis(draws["monitor"], -1, 0)], dtype=float)
    if values.shape[2] >= MIN_DRAWS and np.isfinite(values).all() and not found["frozen"]:
        rhat, ess = rhat_and_ess(values)
        # What every draw holds at one value, up to rounding, agrees.
        variances = values.var(axis=(1, 2))
        fixed = variances <= 1e-12 * np.mean(values**2, axis=(1, 2))
        rhat[fixed], ess[fixed], k = 1, values[0].size, len(scalars)
        weights = variances[k:] + 1e-300
        found["rhat"] = max(rhat[:k].max(), np.average(rhat[k:], weights=weights))
        found["ess"] = min(ess[:k].min(), np.average(ess[k:], weights=weights))
    return {name: float(value) for name, value in found.items()}


def shares(draws: Draws, se: np.ndarray, sd: np.ndarray, n: int) -> dict[str, float]:
    """Give root mean squares over rows, in units of each row's predictive spread `sd`. A drift is
    the change between the halves of the draws that all chains share, without their noise."""
    sd = np.maximum(sd, np.median(sd))  # A chance near 0 or 1 has almost no spread.
    watched = draws["monitor"].shape[-1]
    moves = ChainMean.of(drift(draws["monitor"].T.swapaxes(1, 2)) / sd[:watched, None])
    loss = ChainMean.of(drift(draws["log_likelihood"])[None] / n)
    squares = {
        "error_share": np.mean((se / sd) ** 2),
        "drift_share": max(np.mean(moves.means**2 - moves.variances), 0),
        "loss_drift": max(loss.value**2 - 4 * loss.se**2, 0),
    }
    return {name: float(np.nan_to_num(np.sqrt(x), nan=99)) for name, x in squares.items()}


def step_alarms(found: Mapping[str, float]) -> Iterator[str]:
    """Give the alarms that a smaller step would end."""
    if found["frozen"]:
        yield f"Some chains never moved. {THAW}"
    elif found["acceptance"] < 0.15:
        yield f"A chain accepted only {found['acceptance']:.0%} of its proposals. {SMALLER_STEP}"
    if found["divergences"] > 0.05:
        yield f"{found['divergences']:.0%} of the trajectories diverged. {SMALLER_STEP}"


def converged(found: Mapping[str, float]) -> bool:
    return found["rhat"] <= BAD_RHAT and found["ess"] >= FEWEST_EFFECTIVE_DRAWS


def chain_alarms(found: Mapping[str, float]) -> Iterator[str]:
    """R-hat cannot pass chains in different modes, yet their average may be all that a user needs.
    If they have `shares`, it is good enough once it has stopped moving, and other chains would give
    nearly the same."""
    yield from step_alarms(found)
    if converged(found):
        return
    if "error_share" not in found:
        yield (
            f"The chains disagree or are too short (R-hat {found['rhat']:.2f}, {found['ess']:.0f} "
            "effective draws). Raise time_limit or draws, set tempering to on, or use more noise."
        )
    elif found["steps"] < FEWEST_STEPS or found["rhat"] == WORST_RHAT:
        yield "The chains are too short to show whether they have settled. Raise time_limit."
    elif max(found["drift_share"], found["loss_drift"]) > MOST_SHARE:
        yield (
            "The chains have not settled: the predictions still drift by "
            f"{found['drift_share']:.0%} of their spread, and the training loss by "
            f"{found['loss_drift']:.2g} nats a row. Raise time_limit."
        )
    elif found["error_share"] > MOST_SHARE:
        yield (
            f"The chains disagree: the Monte Carlo error is {found['error_share']:.0%} of the "
            "predictive spread. Raise chains and time_limit."
        )


def findings(found: Mapping[str, float]) -> list[Finding]:
    alarms = list(map(alarm, chain_alarms(found)))
    if alarms or converged(found) or "error_share" not in found:
        return alarms
    text = (
        f"The chains have not met (R-hat {found['rhat']:.2f}), so the predictions average modes "
        "whose true weights are unknown. That average has settled, with a Monte Carlo "
        f"error of {found['error_share']:.0%} of the predictive spread."
    )
    return [Finding(text)]
