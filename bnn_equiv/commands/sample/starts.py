"""What `sample` makes of each named start: its estimates, and whether two starts agree."""

from collections.abc import Sequence

import jax
import numpy as np

from bnn_equiv.commands.sample import draws
from bnn_equiv.commands.sample.chains import Sampled, chains_by_start, of_chains
from bnn_equiv.commands.sample.dataset import Dataset
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.config.sampling import PRIOR, TEACHER
from bnn_equiv.diagnostics import branches
from bnn_equiv.diagnostics.branches import ChainMean
from bnn_equiv.diagnostics.findings import Finding, sound
from bnn_equiv.estimators.mismatch import distance
from bnn_equiv.estimators.plan import Conclusion
from bnn_equiv.numerics.arrays import aside
from bnn_equiv.numerics.host import on_host
from bnn_equiv.problems.cases import Source
from bnn_equiv.problems.observables import Observable
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.averaging import Estimate, average, widened
from bnn_equiv.records.columns import of_start


def labels(config: SampleConfig) -> list[str]:
    """Give each chain's start, if the starts are named."""
    return [name for name, x in chains_by_start(config).items() for _ in range(x.start, x.stop)]


def conclude(
    config: SampleConfig,
    problem: Problem,
    dataset: Dataset,
    sampled: Sampled,
    observables: Sequence[Observable],
    findings: list[Finding],
) -> Conclusion:
    """Average the observables, for each start if they are named, and add to the `findings`."""
    groups, estimates = chains_by_start(config), dict[str, Estimate]()
    if not groups:
        return Conclusion(findings, draws.averages(sampled.draws, observables))
    for start, chains in groups.items():
        own = draws.averages(of_chains(sampled.draws, chains), observables)
        estimates |= {of_start(start, name): each for name, each in own.items()}
    if dataset.teacher is None or not np.isfinite(sampled.means).all():
        return Conclusion(findings, estimates)

    truth, floor = _answers(config, problem, dataset)
    errors = {
        of_start(k, "error"): _error(sampled.means[x], truth, floor) for k, x in groups.items()
    }
    estimates = errors | estimates
    if len(groups) == 1:
        return Conclusion(findings, estimates)
    misses = np.mean((sampled.means - truth) ** 2, axis=1)[None]
    teacher, prior = (ChainMean.of(misses[:, groups[start]]) for start in (TEACHER, PRIOR))
    settled, remark = sound(findings), " The predictions are those from the prior."
    verdict = branches.compare(teacher, prior, estimates, settled=settled, remark=remark)
    return Conclusion(
        findings + verdict.findings, estimates, verdict.diagnostics if settled else {}
    )


def _answers(config: SampleConfig, problem: Problem, dataset: Dataset) -> tuple[np.ndarray, float]:
    """Give the teacher's mean label at each row to predict on, and the labels' variance."""
    with on_host():
        key = aside(Source(config.seed).keys(problem.student, 0)[-1])
        X = dataset.inputs(dataset.queries.x)
        truth, floor = jax.jit(Problem.answers)(problem, key, dataset.teacher, X)
    return np.asarray(truth, float), float(floor)


def _error(means: np.ndarray, truth: np.ndarray, floor: float) -> Estimate:
    """`means` has the shape (chain, row). The error bar has the spread between rows, and the
    chains' noise to first order, which the rows may have in common."""
    over_rows = average(floor + distance(truth[:, None], means.T[..., None]))
    slopes = 2 * means @ (means.mean(axis=0) - truth) / len(truth)
    return widened(over_rows, ChainMean.of(slopes[None]).se)
