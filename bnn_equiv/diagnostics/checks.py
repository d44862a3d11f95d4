"""Whether a run's chains and averages can be trusted, and if not, why and what to change."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.special import bdtrc, ndtr

from bnn_equiv.diagnostics.biases import at_any_stage, critical
from bnn_equiv.diagnostics.findings import SMALLER_STEP, THAW, Finding, alarm, listed
from bnn_equiv.records.averaging import (
    SHORT_RUN,
    Estimate,
    failed,
    largest_share,
    many_ties,
    tail_shape,
)
from bnn_equiv.records.columns import CHECKED, DIAGNOSTIC, parse, select, side_names
from bnn_equiv.sampling.schedule import LEAST_ACCEPTANCE, MIN_DRAWS, Tuning, memory

FALSE_ALARMS = 1e-3
"""The chance that a sound run is called unreliable, shared equally among its tests."""
MARGIN = 0.005
"""No finite chain is exact, and enough datasets would prove it. Contrasts, which lie in [−1, 1],
may be this far from 0 on average."""
MOST_MEMORY = 0.03
"""The correlation that may be left between the teacher and a chain's mean. It enters an estimate
squared."""
FEW_DATASETS = 30
DISAGREEMENT = 1e-6
"""The chance, under Student's law, that two sound estimates are said to differ. It is small because
their records can be skewed."""

Evidence = dict[tuple[str, str], dict[str, np.ndarray]]
"""By diagnostic and the observable that it is about, and then by stage, the datasets' `_flags`."""

_LONGER = "Raise warmup and draws, or leave them, step_size and leapfrog_steps to the pilot."
_ALARMS = {
    "frozen": f"Some chains never moved ({{}}). {THAW}",
    "acceptance": f"Too few proposals were accepted ({{}}). {SMALLER_STEP}",
    "divergences": f"Many trajectories diverged ({{}}). {SMALLER_STEP}",
    "excursions": "Almost no tempered transition was accepted ({}), so the chains did not cross "
    "between modes. Raise rungs, or use more noise.",
    "rhat": f"R-hat shows that the chains disagree ({{}}). {_LONGER}",
    "ess": f"The chains hold under two effective draws each ({{}}). {_LONGER}",
    "start": f"Chains from the teacher and from the prior differ ({{}}). {_LONGER}",
    "nishimori_error": "Nishimori check failed: the Bayes predictor is not as far from the "
    f"teacher as from a posterior draw ({{}}). {_LONGER}",
    "nishimori_loss": "Nishimori check failed: the draws fit the labels unlike the teacher ({}). "
    "Try precision float64.",
    "nishimori_norm": "Nishimori check failed: the draws' weights differ in size from the "
    "teacher's ({}). Try precision float64.",
    "nishimori_b": "Nishimori check failed: the term B is not 0 ({}). Try precision float64.",
}


def review(
    records: pd.DataFrame, tunings: Mapping[str, Tuning], *, coupled: bool = False
) -> list[Finding]:
    """Run the checks that estimate no bias. `coupled` stages share their random draws."""
    bad = failed(records)
    usable = records[~bad]
    tested = _test_alarms(usable, _evidence(usable, tunings, _ALARMS), coupled)
    alarms = [*_length_alarms(tunings), *tested, *_disagreements(usable)]
    # Then too few datasets are left to show the bias that the frozen chains bring.
    if at_any_stage(usable, "frozen").mean() >= 0.5:
        alarms.append(_ALARMS["frozen"].format("in half of the datasets or more"))
    if bad.any():
        alarms.append(
            f"Non-finite values: {listed(records.index[bad])} could not enter the "
            "estimates, which may be biased. Try precision float64, and check your own functions."
        )
    return [*map(alarm, alarms), *_limits(records)]


def mean_diagnostics(records: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Average each diagnostic over the datasets, by stage."""
    summary: dict[str, dict[str, float]] = {}
    for column, mean in records[select(records, DIAGNOSTIC)].mean().items():
        if math.isfinite(mean):
            summary.setdefault(parse(column).owner, {})[parse(column).label] = float(mean)
    return summary


def plan_alarms(records: pd.DataFrame, tunings: Mapping[str, Tuning]) -> list[str]:
    """Give the alarms whose limits follow from the plan that made these records."""
    evidence = _evidence(records, tunings, ("rhat", "ess", "excursions"))
    return [*_length_alarms(tunings), *_test_alarms(records, evidence, coupled=True)]


def _length_alarms(tunings: Mapping[str, Tuning]) -> Iterator[str]:
    """What the pilot's autocorrelation times rule out, however few the datasets are."""
    unresolved = [name for name, tuning in tunings.items() if not tuning.resolved]
    if unresolved:
        yield (
            f"The chains mix too slowly to measure how slowly ({', '.join(unresolved)}). Leave "
            "step_size and leapfrog_steps to the pilot, or try another sampler or more noise."
        )
    short = {
        name: tuning.autocorrelation_time
        for name, tuning in tunings.items()
        if tuning.draws < max(MIN_DRAWS, tuning.autocorrelation_time)
        or memory(tuning.autocorrelation_time, tuning.warmup, tuning.draws) > MOST_MEMORY
    }
    if short:
        tau = math.ceil(max(short.values()))
        yield (
            f"The chains are too short to forget their start, or to show that they have "
            f"({', '.join(short)}). Use a warmup of {4 * tau} and {10 * tau} draws or more."
        )


def _evidence(
    records: pd.DataFrame, tunings: Mapping[str, Tuning], names: Container[str]
) -> Evidence:
    evidence: Evidence = {}
    for column in select(records, DIAGNOSTIC):
        _, stage, name, about = parse(column)
        if name in names and stage in tunings:
            values = records[column].dropna().to_numpy()
            evidence.setdefault((name, about), {})[stage] = _flags(name, values, tunings[stage])
    return evidence


def _test_alarms(records: pd.DataFrame, evidence: Evidence, coupled: bool) -> Iterator[str]:
    """Each diagnostic is tested at each stage and, if they are independent, over all together."""
    tests = sum(len(stages) + 1 for stages in evidence.values())
    for (name, observable), stages in evidence.items():
        level = FALSE_ALARMS / tests
        margin = records[observable].sem() / 4 if observable else MARGIN
        p_values = {stage: _p_value(name, values, margin) for stage, values in stages.items()}
        guilty = [stage for stage, p in p_values.items() if p < level]
        together = np.concatenate([*stages.values()])
        if not (guilty or coupled) and _p_value(name, together, margin) < level:
            guilty = ["all stages together"]
        if guilty:
            yield _ALARMS[name].format(observable or ", ".join(guilty))


def _disagreements(records: pd.DataFrame) -> Iterator[str]:
    """Each of these diagnostics is a plain estimate, or a bound, less the sharp estimate."""
    for name, signs in ("plain", (1, -1)), ("plain_lower", (1,)), ("plain_upper", (-1,)):
        for column in select(records, DIAGNOSTIC, name):
            misses = records[column].dropna()
            limit = critical(len(misses), DISAGREEMENT) * misses.sem()
            if any(sign * misses.mean() > limit for sign in signs):
                yield (
                    f"Two independent estimates of {parse(column).about} differ by "
                    f"{misses.mean():+.2g} ± {misses.sem():.2g}. Raise warmup and draws, try "
                    "precision float64, and check your own functions."
                )


def _flags(name: str, values: np.ndarray, tuning: Tuning) -> np.ndarray:
    """Which datasets look bad by this diagnostic; or the values, if they are contrasts."""
    match name:
        case "frozen":
            return values > 0
        case "acceptance":
            return values < LEAST_ACCEPTANCE
        case "divergences":
            return values > 0.1
        case "excursions":
            return values < 1 / (tuning.warmup + tuning.draws)
        case "rhat":
            # Sound halves of h draws have R-hat² near 1 + (τ − 1)/h.
            halves = tuning.draws / 2 / tuning.autocorrelation_time
            return values > max(1.2, math.sqrt(1 + 4 / max(halves, 0.5)))
        case "ess":
            return values < min(2, tuning.draws / tuning.autocorrelation_time / 4)
    return values


def _p_value(name: str, values: np.ndarray, margin: float) -> float:
    return excess(values, _tolerated(name)) if values.dtype == bool else asymmetry(values, margin)


def _tolerated(name: str) -> float:
    """Give the share of datasets that may look bad by this diagnostic, in a sound run."""
    return 0.01 if name == "frozen" else 0.05


def last_review(done: int) -> int:
    """A run reviews its plan after 128, 256, 512, ... datasets. Give the last such count, or 0."""
    return SHORT_RUN * 2 ** int(math.log2(done / SHORT_RUN)) if done >= SHORT_RUN else 0


def too_long_steps(records: pd.DataFrame, tunings: Mapping[str, Tuning]) -> set[str]:
    """Name the stages at which a shorter step would help, and over half of what is tolerated is
    used up. A single dataset proves nothing."""
    evidence = _evidence(records, tunings, ("frozen", "acceptance", "divergences"))
    return {
        stage
        for (name, _), stages in evidence.items()
        for stage, flags in stages.items()
        if flags.sum() > max(len(flags) * _tolerated(name) / 2, 1)
    }


def asymmetry(contrasts: np.ndarray, margin: float = 0.0) -> float:
    """A bound on the p-value of independent contrasts being symmetric about 0.

    Given their sizes, their signs are then fair coins, and such a sum has at most 3.18 times the
    normal tail (Bentkus and Dzindzalieta 2015). A mean within `margin` of 0 never counts.
    """
    size = np.linalg.norm(contrasts)
    if size == 0:
        return 1.0
    z = (abs(contrasts.sum()) - margin * len(contrasts)) / size
    return min(1.0, 2 * 3.18 * float(ndtr(-z)))


def excess(flags: np.ndarray, tolerated: float) -> float:
    """The p-value of these flags if at most the fraction `tolerated` of datasets earn one.

    A majority counts as certain, or a run of two or three datasets could never fail.
    """
    count = int(flags.sum())
    if count > max(1, len(flags) / 2):
        return 0.0
    return float(bdtrc(count - 1, len(flags), tolerated)) if count else 1.0


def _limits(records: pd.DataFrame) -> Iterator[Finding]:
    """Say what this run has no means to check."""
    if "network_free_entropy_lower" in records and "network_free_entropy_upper" not in records:
        yield Finding(
            "Under a mismatch ln Z has no certified upper bound: a mode that no chain finds would "
            "make a free entropy too low."
        )
    count = len(records)
    checked = int(records[CHECKED].sum()) if CHECKED in records else count
    if checked == 0:
        yield alarm("No dataset of this run has chains from the prior. Run at least 8 datasets.")
    if count < FEW_DATASETS:
        yield Finding(
            f"Only {count} datasets: the checks catch gross faults alone, and the standard errors "
            "are rough. Quote the 95% intervals, or run more."
        )
    elif checked < FEW_DATASETS:
        yield Finding(
            f"Only {checked} datasets have chains from the prior: the checks catch gross faults "
            "alone, and the standard errors of df/dt and its terms are rough. Run more."
        )


MOST_SHARE, ALARMING_SHARE = 0.5, 0.75
"""One record may carry this much of a variance without a warning, and without an alarm."""
MOST_SHAPE = 0.7
"""Past this Pareto shape, a mean converges too slowly for any error bar (Vehtari et al. 2024). An
estimate of the shape must pass it by a standard error."""
FEWEST_FOR_TAILS = 64
"""Among fewer records, even a light tail often gives one of them most of the variance."""
FAR_OUTSIDE = 2
"""Times the reach of the 95% interval: about four standard errors, and more with few datasets."""
ROUNDING = 1e-4
"""Numbers that differ by less than this share of their size may differ by rounding alone."""


def heavy_tails(records: pd.DataFrame, more: Iterable[str] = ()) -> Iterator[Finding]:
    """Name the estimate with the heaviest tail, among those that rest on a single dataset."""
    names = [x for each in ("error", "free_entropy", "misclassification") for x in side_names(each)]
    usable = records[~failed(records)].filter([*names, *more])
    if len(usable) < FEWEST_FOR_TAILS:
        return
    usable = usable.loc[:, usable.max() - usable.min() > ROUNDING * usable.mean().abs()]
    shares = {name: largest_share(x.to_numpy()) for name, x in usable.items()}
    shapes = {k: tail_shape(usable[k].to_numpy()) for k, x in shares.items() if x > MOST_SHARE}
    if not shapes:
        return
    name = max(shapes, key=shapes.__getitem__)
    dataset = (usable[name] - usable[name].mean()).abs().idxmax()
    found = f"Dataset {dataset} alone gives {shares[name]:.0%} of the variance of {name}"
    # In a short run the shape is too noisy, and the pilot's records guard the error bar instead.
    heavy = len(usable) >= SHORT_RUN and shapes[name] > MOST_SHAPE * (1 + len(usable) ** -0.25)
    if heavy and shares[name] > ALARMING_SHARE:
        yield alarm(
            f"{found}, whose tail is too heavy for an error bar (Pareto shape {shapes[name]:.2g}). "
            "Run ten times the datasets, or use more noise or larger sizes."
        )
    else:
        yield Finding(f"{found}, so its standard error is rough. Quote its interval, or run more.")


def tied(
    records: pd.DataFrame, n: int, errors: Iterable[str] = (), *, exact_glm: bool
) -> dict[str, float]:
    """Name the values that many datasets have in common, with their gaps and bounds, and say how
    far a rare dataset may lie from them. In a tiny model of signs, most datasets leave no doubt
    about the teacher, and the few others carry the mean. `errors` names further columns."""

    def ties(name: str) -> bool:
        return name in records and many_ties(records[name].dropna().to_numpy())

    found = dict.fromkeys(filter(ties, errors), 1.0)
    sizes = dict.fromkeys(("error", "gibbs_error", "misclassification"), 1.0)
    for quantity, size in (sizes | {"free_entropy": 1 / n, "mutual_information": 1 / n}).items():
        network, glm, gap = side_names(quantity)
        for name in filter(ties, [network] if exact_glm else [network, glm]):
            found |= dict.fromkeys([*records.filter(regex=f"^{name}(_lower|_upper)?$"), gap], size)
    return found


def impossible(estimates: Mapping[str, Estimate], floor: float) -> Iterator[Finding]:
    """Find estimates that are well outside their range. No error can be below `floor`."""
    ranges = {
        "error": (floor, math.inf),
        "misclassification": (0, 1),
        "mutual_information": (0, math.inf),
        "free_entropy_variance": (0, math.inf),
    }
    for quantity, (low, high) in ranges.items():
        for name in filter(estimates.__contains__, side_names(quantity)[:2]):
            value = estimates[name].value
            least, most = value + FAR_OUTSIDE * (np.array(estimates[name].interval) - value)
            outside = max(low - most, least - high) > ROUNDING * (low or 1)
            if outside or (quantity == "error" and value < 0):
                bound = f"below {low:g}" if value < low else f"above {high:g}"
                yield alarm(
                    f"{name} is {estimates[name]}, but its true value cannot be {bound}. Its "
                    "records have a long tail, or its chains are wrong. Run more datasets."
                )
