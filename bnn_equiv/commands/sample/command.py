"""The command `sample`: on one dataset, or from the weights that an earlier run stored."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnn_equiv.commands.preparation import FOR_ONE_RUN, Job, Loader, fingerprints_of
from bnn_equiv.commands.sample import draws, fitting
from bnn_equiv.commands.sample.chains import Sampled, chains_by_start, of_chains
from bnn_equiv.commands.sample.dataset import Fitting, load_dataset
from bnn_equiv.commands.sample.experiments import watching
from bnn_equiv.commands.sample.inference import OF_ROWS, time_limit
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.resolve import describe, json_data
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.config.sampling import PRIOR, TEACHER
from bnn_equiv.diagnostics import branches
from bnn_equiv.diagnostics.branches import ChainMean
from bnn_equiv.diagnostics.findings import Finding, sound
from bnn_equiv.estimators.errors import distance
from bnn_equiv.estimators.plan import Conclusion
from bnn_equiv.execution.compiler import run_on_host
from bnn_equiv.formulas.summary import glm_constants, of_perceptron
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.arrays import aside
from bnn_equiv.numerics.host import on_host
from bnn_equiv.problems.cases import DatasetStream
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.averaging import Estimate, average, widened
from bnn_equiv.records.columns import of_start
from bnn_equiv.results import migrations
from bnn_equiv.results.folder import load, store
from bnn_equiv.results.forecast import OF_STUDENT, forecast_from, with_functions
from bnn_equiv.results.result import Result
from bnn_equiv.runs.context import running
from bnn_equiv.runs.progress import Clock


@dataclass(frozen=True)
class Replay(Job):
    config: SampleConfig
    stored: Result


def prepare(config: SampleConfig, loader: Loader = FOR_ONE_RUN) -> Fitting | Replay:
    clock = Clock()
    if config.stored is not None:
        return Replay(config, {}, clock, _stored(config.stored, config.out))
    config, problem, dataset, digests = load_dataset(config, loader)
    job = Fitting(config, digests, clock, problem, dataset)
    if config.data is not None:
        fitting.check_table_chains(job, loader)
    observables = loader.observables(config, watching(job))
    known = digests | fingerprints_of(problem, observables)
    return replace(job, observables=observables, fingerprints=known)


def execute(job: Fitting | Replay) -> Result:
    if isinstance(job, Replay):
        return _replay(job)
    if job.config.data is None:
        job = replace(job, dataset=job.dataset.drawn(job.config, job.problem))
    limit = time_limit(job.config)
    with running("sample", job.config, job.fingerprints, job.clock, time_limit=limit) as run:
        notes, earlier = fitting.begin(run, job), run.earlier()
        sampled, forecast, inference, found = fitting.fit(run, job, earlier.plan if earlier else {})
        job, scores = inference.job, forecast.scores
        judged, averages, verdicts = _conclude(job, sampled, found)
        estimates = inference.estimates | scores.estimates | dict(averages)
        theory, missing = theory_of(job, inference.model)
        of_rows = [Finding(text, code=OF_ROWS) for text in scores.cautions]
        findings = [*map(Finding, notes + missing), *of_rows, *judged]
        named = {
            "starts": draws.start_of_each(job.config) or None,
            "inputs": job.dataset.training.columns,
            "warnings_of_rows": [each.text for each in findings if each.code == OF_ROWS],
        }
        groups = draws.groups(job, sampled, inference.model) | forecast.groups
        result = run.finish(
            findings,
            inference.sampler.executor.hardware.device,
            keep=True,
            estimates=estimates,
            theory=theory,
            records=_record(estimates),
            plan=json_data(inference.plan | named),
            diagnostics={"network": sampled.diagnostics, **verdicts},
            monte_carlo_se=scores.monte_carlo | inference.monte_carlo,
            predictions=forecast.entries,
            draws=xr.DataTree.from_dict(groups),
        )
    return with_functions(result, job.config)


def theory_of(job: Fitting, moving: Model) -> tuple[dict[str, Any], list[str]]:
    """Give the values that hold for this run, and warnings. A network with sampled variances has no
    one GLM, and the perceptron's limit is for a network that learns from its own teacher."""
    if job.config.student_model == "glm":
        return glm_constants(moving), []
    limit, warnings = of_perceptron(job.problem)
    return ({} if job.config.auto else glm_constants(moving) | limit), warnings


def _record(estimates: dict[str, Estimate]) -> pd.DataFrame:
    return pd.DataFrame([{k: each.value for k, each in estimates.items()}]).rename_axis("dataset")


def _conclude(job: Fitting, sampled: Sampled, findings: list[Finding]) -> Conclusion:
    """Average the observables, for each start if they are named, and add to the `findings`."""
    dataset, observables = job.dataset, job.observables
    groups, estimates = chains_by_start(job.config), dict[str, Estimate]()
    if not groups:
        return Conclusion(findings, draws.averages(sampled.draws, observables))
    for start, chains in groups.items():
        own = draws.averages(of_chains(sampled.draws, chains), observables)
        estimates |= {of_start(start, name): each for name, each in own.items()}
    if dataset.teacher is None or not np.isfinite(sampled.means).all():
        return Conclusion(findings, estimates)

    truth, floor = _answers(job)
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


def _answers(job: Fitting) -> tuple[np.ndarray, float]:
    """Give the teacher's mean label at each row to predict on, and the labels' variance."""
    problem, dataset = job.problem, job.dataset
    with on_host():
        key = aside(DatasetStream(job.config.seed).keys(problem.student, 0)[-1])
    X = dataset.inputs(dataset.queries.x)
    truth, floor = run_on_host(Problem.answers, problem, key, dataset.teacher, X)
    return np.asarray(truth, float), float(floor)


def _error(means: np.ndarray, truth: np.ndarray, floor: float) -> Estimate:
    """`means` has the shape (chain, row). The error bar has the spread between rows, and the
    chains' noise to first order, which the rows may have in common."""
    over_rows = average(floor + distance(truth[:, None], means.T[..., None]))
    slopes = 2 * means @ (means.mean(axis=0) - truth) / len(truth)
    return widened(over_rows, ChainMean.of(slopes[None]).se)


def _stored(folder: str, out: str | None) -> Result:
    try:
        stored = load(folder)
    except ConfigError as error:
        raise ConfigError(error.reason, "from") from None
    path = Path(folder).expanduser().resolve()
    own = path.parent if path.is_file() else path
    if out is not None and Path(out).expanduser().resolve() == own:
        raise ConfigError("this would replace the stored weights; choose another", "out", "from")
    return stored


def _replay(job: Replay) -> Result:
    """The stored run's evidences, status and draws carry over; its weights do not."""
    config, stored = job.config, job.stored
    own = {name: getattr(config, name) for name in config.model_fields_set & {*OF_STUDENT}}
    forecast = forecast_from(stored, config.predict, **own)
    assert stored.draws is not None
    kept = {name: each for name, each in stored.estimates.items() if not name.startswith("test_")}
    scores, given = forecast.scores, describe(config)
    estimates = kept | scores.estimates
    groups = "posterior", "sample_stats", "observed_data", "log_likelihood", "posterior_predictive"
    chains = {name: stored.draws[name].to_dataset() for name in groups if name in stored.draws}
    chains["posterior"] = chains["posterior"].drop_dims("row")
    stale = migrations.of_rows(stored.plan, stored.warnings)
    inherited = [text for text in stored.warnings if text not in stale]
    notes = *forecast.queries.notes, *scores.cautions
    alarms = [each.text for each in forecast.faults(of_table="data" in stored.config)]
    result = replace(
        stored,
        status="unreliable" if alarms else stored.status,
        warnings=list(dict.fromkeys([*alarms, *inherited, *notes])),
        estimates=estimates,
        monte_carlo_se={k: x for k, x in stored.monte_carlo_se.items() if k in kept}
        | scores.monte_carlo,
        records=_record(estimates),
        config={k: v for k, v in stored.config.items() if k != "out"}
        | {k: given[k] for k in given.keys() & {"from", "predict", "out"}},
        timing={"compile_s": 0.0, "run_s": job.clock.run_s()},
        fingerprints=stored.fingerprints | {"predict": forecast.queries.digest},
        predictions=forecast.entries,
        draws=xr.DataTree.from_dict(chains | forecast.groups),
    )
    return store(result, config)
