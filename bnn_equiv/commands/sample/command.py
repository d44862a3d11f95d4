"""The command `sample`."""

import pandas as pd

from bnn_equiv.commands.preparation import Loader
from bnn_equiv.commands.sample import draws, fitting, starts
from bnn_equiv.commands.sample.dataset import Dataset, load_dataset, vet_tables
from bnn_equiv.commands.sample.inference import time_limit
from bnn_equiv.commands.sample.replay import replay
from bnn_equiv.config.resolve import describe, json_data
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.diagnostics.findings import Finding, alarm
from bnn_equiv.problems.building import load_law
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.results.forecast import with_functions
from bnn_equiv.results.identity import Fingerprints, Identity
from bnn_equiv.results.result import Result
from bnn_equiv.runs.context import running
from bnn_equiv.runs.progress import Clock


def run(config: SampleConfig) -> Result:
    if config.stored is not None:
        return replay(config)
    clock = Clock()
    config, problem, dataset = load_dataset(config)
    known, chosen = _fingerprints(config, problem, dataset), dict[str, Estimate]()
    with running("sample", config, known, clock, time_limit=time_limit(config)) as run:
        notes = [*dataset.warnings(problem.student), *load_law(config).notes]
        # Data of the wrong scale makes a slow run, which the user may want to stop.
        for text in notes:
            run.progress.warn(text)
        dataset = fitting.prepared(run, config, problem.student, dataset)
        if config.noise == "auto":
            problem, chosen, more = fitting.with_best_noise(run, config, problem, dataset)
            config, notes = config.model_copy(update={"noise": problem.student.noise}), notes + more
            # The result is that of this noise, though the checkpoint stays that of `auto`.
            known = _fingerprints(config, problem, dataset)
            run.identity = Identity("sample", describe(config), known)
        earlier = run.earlier()
        fitted = fitting.fit(run, config, problem, dataset, earlier.plan if earlier else {})

        (sampled, forecast, inference, _), model = fitted, problem.student
        observables, scores = fitted.observables, forecast.scores
        findings, averages, verdicts = starts.conclude(
            config, problem, dataset, sampled, observables, inference.findings
        )
        estimates = inference.estimates | scores.estimates | dict(averages) | chosen
        named = {"starts": starts.labels(config) or None, "inputs": dataset.training.columns}
        result = run.finish(
            [*map(Finding, notes + scores.cautions), *findings, *map(alarm, forecast.alarms)],
            inference.sampler.executor.hardware.device,
            keep=True,
            estimates=estimates,
            theory={"rho": model.rho, "epsilon": model.epsilon},
            records=pd.DataFrame([{k: e.value for k, e in estimates.items()}]).rename_axis(
                "dataset"
            ),
            plan=json_data(fitted.plan | named),
            diagnostics={"network": sampled.diagnostics, **verdicts},
            monte_carlo_se=scores.monte_carlo,
            predictions=forecast.entries,
            draws=draws.tree(_groups(config, problem, dataset, fitted)),
        )
    return with_functions(result, config)


def vet(config: SampleConfig, loader: Loader) -> Fingerprints:
    config, digests = vet_tables(config, loader)
    return digests | loader.problem(config).fingerprints | loader.observables(config)


def _fingerprints(config: SampleConfig, problem: Problem, dataset: Dataset) -> Fingerprints:
    return fitting.experiment_of(config, problem, dataset).fingerprints | dataset.digests(config)


def _groups(
    config: SampleConfig, problem: Problem, dataset: Dataset, fitted: fitting.Fitted
) -> draws.Groups:
    sampled, observables = fitted.sampled, fitted.observables
    groups = draws.chain_groups(sampled.draws, dataset.units, observables)
    groups |= draws.observation_groups(sampled.pointwise, problem.student, dataset, config.seed)
    if labels := starts.labels(config):
        chains = {name: each for name, each in groups.items() if "chain" in each.dims}
        groups |= {name: x.assign_coords(start=("chain", labels)) for name, x in chains.items()}
    if sampled.weights:
        of_glm = (config.teacher_model or config.student_model) == "glm"
        teacher = dataset.teacher and problem.labeller.actual(dataset.teacher)
        groups |= draws.weight_groups(
            sampled.weights, dataset.training, dataset.units, teacher, of_glm=of_glm
        )
    return groups | fitted.forecast.groups
