"""`train` on the user's table. Its records are the test rows, and all differences are paired."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import jax
import numpy as np
import pandas as pd

from bnn_equiv.commands.sample import fitting
from bnn_equiv.commands.sample.dataset import Dataset, load_dataset
from bnn_equiv.commands.sample.inference import time_limit
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.resolve import describe, json_data
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.config.train import TrainConfig
from bnn_equiv.diagnostics.findings import Finding, alarm
from bnn_equiv.estimators.held_out import distance_error, misclassified, over_rows
from bnn_equiv.learners import excess_risk, regression
from bnn_equiv.learners.learner import Fit, Settings
from bnn_equiv.learners.trainer import (
    Methods,
    Trainer,
    allocate_training,
    fingerprints,
    plan_of,
    prepare_methods,
)
from bnn_equiv.model.network import Data, Model
from bnn_equiv.numerics.host import on_host
from bnn_equiv.problems.cases import NETWORK, Source
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.averaging import Estimate, average, normal
from bnn_equiv.records.columns import LABEL, ROW, Columns
from bnn_equiv.results.identity import Identity
from bnn_equiv.results.result import Result
from bnn_equiv.runs.context import Run, running
from bnn_equiv.runs.progress import Clock

_OF_POSTERIOR = {
    "test_bias": "network_error",
    "test_gibbs_error": "network_gibbs_error",
    "test_misclassification": "network_misclassification",
    "test_log_likelihood": "network_log_likelihood",
}
"""These scores of `sample` get the names of `train`. The bias is free of the chains' own noise."""


def run(config: TrainConfig) -> Result:
    clock = Clock()
    config, problem, dataset = load_dataset(config)
    problem = replace(problem, test_points=check_test_rows(dataset))
    methods = prepare_methods(config.with_first_noise(), problem)
    alone = config.model_copy(update={"batch_size": 1})
    resources = allocate_training(alone, problem, methods)
    known = problem.fingerprints | fingerprints(methods, problem) | dataset.digests(config)
    limit = time_limit(_of_posterior(config))
    with running("train", config, known, clock, time_limit=limit) as run:
        notes, estimates = dataset.warnings(problem.student), dict[str, Estimate]()
        for text in notes:
            run.progress.warn(text)
        seen = dataset
        if config.bayes:
            seen = fitting.prepared(run, _of_posterior(config), problem.student, dataset)
        if config.noise == "auto":
            problem, estimates, more = fitting.with_best_noise(
                run, _of_posterior(config), problem, seen
            )
            config, notes = config.model_copy(update={"noise": problem.student.noise}), notes + more
            methods = prepare_methods(config, problem)
            run.identity = Identity("train", describe(config), known)
        earlier, data = run.earlier(), _shuffled(dataset, config.seed)

        trainer = Trainer(problem, methods, resources, run, given=data)
        fits = _train(run, trainer, problem, config.seed)
        plan = plan_of(methods, resources[0].precision, problem.test_points)
        findings, diagnostics = _review(fits, dataset, plan)
        fits = {k: x for k, x in fits.items() if not diagnostics[k]["diverged"]}
        rows = _scores(fits, methods, problem.student, dataset, data)
        monte_carlo = dict[str, float]()
        if config.bayes:
            before = earlier.plan["bayes"] if earlier else {}
            fitted = fitting.fit(run, _of_posterior(config), problem, seen, before)
            scores, plan["bayes"] = fitted.forecast.scores.renamed(_OF_POSTERIOR), fitted.plan
            paired, noises = _beside_posterior(fits, fitted, rows | scores.rows)
            rows |= scores.rows | paired
            findings += [*fitted.inference.findings, *map(alarm, fitted.forecast.alarms)]
            notes += scores.cautions
            diagnostics["network"] = fitted.sampled.diagnostics
            monte_carlo = scores.monte_carlo | noises
        unused = [f"{name} is for nothing that was run, and is unused." for name in config.unused()]
        return run.finish(
            [*findings, *map(Finding, notes + unused)],
            resources[0].device,
            keep=config.bayes,
            estimates=_estimates(rows, plan["methods"], monte_carlo) | estimates,
            theory={"rho": problem.student.rho, "epsilon": problem.student.epsilon},
            records=pd.DataFrame({LABEL: dataset.queries.y} | rows).rename_axis(ROW),
            plan=json_data(plan | {"inputs": dataset.training.columns}),
            diagnostics=diagnostics,
            monte_carlo_se=monte_carlo,
            curves=_curves(fits, plan["marks"], dataset),
        )


def check_test_rows(dataset: Dataset) -> int:
    """Count the test rows, or refuse them if they give no score with an error bar."""
    if dataset.queries.y is None or len(dataset.queries.y) < 2:
        raise ConfigError("train needs two test rows or more, with their labels", "predict")
    return len(dataset.queries.y)


def _of_posterior(config: TrainConfig) -> SampleConfig:
    shared = {name: x for name, x in config if name in SampleConfig.model_fields}
    return SampleConfig.model_construct(**shared, evidence=False)


def _shuffled(dataset: Dataset, seed: int) -> Data:
    """The learners validate on the last rows, and a table may be sorted by its labels."""
    order = np.random.default_rng(seed).permutation(len(dataset.y))
    return Data._make([dataset.X[order], dataset.y[order], dataset.inputs(dataset.queries.x)])


def _train(run: Run, trainer: Trainer, problem: Problem, seed: int) -> dict[str, Fit]:
    """Give each method's fit, with a first axis that has one dataset."""

    def train() -> dict[str, Any]:
        run.compile(trainer.executor)
        run.progress.show("training")
        fits = trainer.train(Source(seed).cases(problem.student, NETWORK, np.arange(1), 0.0))[0]
        return {name: fit._asdict() for name, fit in fits.items()}

    return {name: Fit(**each) for name, each in run.checkpointer.once("fits", train).items()}


def _review(
    fits: Mapping[str, Fit], dataset: Dataset, plan: Mapping[str, Any]
) -> tuple[list[Finding], dict[str, dict[str, float]]]:
    truth = np.asarray(dataset.held_out)[None]
    record = excess_risk.make_records(np.arange(1), fits, truth, np.zeros(1), None)
    findings = [
        each
        for name in fits
        for each in excess_risk.findings(
            record, name, plan["ranges"].get(name, {}), where=lambda _: "your data"
        )
    ]
    return findings, {name: excess_risk.summarise(record, name) for name in fits}


def _scores(
    fits: Mapping[str, Fit], methods: Methods, model: Model, dataset: Dataset, data: Data
) -> Columns:
    """Score each method on each test row, in the user's units."""
    y, unit = np.asarray(dataset.held_out), dataset.units.y_scale**2
    rows = {"zero_error": unit * y**2}
    for name, fit in fits.items():
        predictions, settings = np.asarray(fit.predictions)[0, -1], methods[name]
        rows[f"{name}_error"] = unit * (y - predictions) ** 2
        if model.classifies:
            rows[f"{name}_misclassification"] = misclassified(y, predictions)
        if name in regression.PROCESSES and model.linear and isinstance(settings, Settings):
            choice = {key: float(x[0]) for key, x in (fit.found or {}).items()}
            with on_host():
                variances = np.asarray(jax.jit(regression.variances)(settings, choice, data))
            rows[f"{name}_gibbs_error"] = rows[f"{name}_error"] + unit * variances
    return rows


def _beside_posterior(
    fits: Mapping[str, Fit], fitted: fitting.Fitted, rows: Columns
) -> tuple[Columns, dict[str, float]]:
    """Give each method's excess over the posterior's mean and its distance from that, with their
    Monte Carlo errors."""
    (_, units, _, found, tallies), scores, errors = fitted.forecast, Columns(), {}
    if tallies is None or "network_error" not in rows:
        return {}, {}
    unit, y = units.y_scale**2, np.asarray(fitted.inference.dataset.held_out)
    of_bayes = unit * distance_error(found, tallies, y)
    for name, fit in fits.items():
        own = np.asarray(fit.predictions)[0, -1]
        scores[f"{name}_excess"] = rows[f"{name}_error"] - rows["network_error"]
        scores[f"{name}_distance"] = unit * ((own - found.mean) ** 2 - found.se**2)
        errors[f"{name}_excess"] = of_bayes
        errors[f"{name}_distance"] = unit * distance_error(found, tallies, own)
    return scores, errors


def _estimates(
    rows: Columns, methods: list[str], monte_carlo: Mapping[str, float]
) -> dict[str, Estimate]:
    """Each pair of methods also gets the difference of their errors."""
    errors = {name: rows[key] for name in methods if (key := f"{name}_error") in rows}
    pairs = {f"{b}_minus_{a}": errors[b] - errors[a] for a, b in combinations(errors, 2)}
    return excess_risk.with_headlines(over_rows(rows | pairs, monte_carlo), methods)


def _curves(
    fits: Mapping[str, Fit], marks: Mapping[str, list[int]], dataset: Dataset
) -> dict[str, list[dict[str, Any]]]:
    y, unit, curves = np.asarray(dataset.held_out), dataset.units.y_scale**2, {}
    for name, fit in fits.items():
        if fit.training_errors is None or not np.isfinite(fit.predictions).all():
            continue
        points = zip(marks[name], fit.predictions[0], fit.training_errors[0], strict=True)
        curves[name] = [
            {
                "step": step,
                "test_error": average(unit * (y - predictions) ** 2),
                "training_error": normal(unit * float(error), 0.0),
            }
            for step, predictions, error in points
        ]
    return curves
