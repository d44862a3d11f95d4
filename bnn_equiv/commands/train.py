"""The command `train`: on a teacher's datasets, or on the user's table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import jax
import numpy as np
import pandas as pd

from bnn_equiv.commands.compare import PlannedChains, first_to_fit
from bnn_equiv.commands.preparation import FOR_ONE_RUN, Job, Loader, fingerprints_of
from bnn_equiv.commands.sample import fitting
from bnn_equiv.commands.sample.dataset import Fitting, load_dataset
from bnn_equiv.commands.sample.inference import time_limit
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import BUDGET
from bnn_equiv.config.resolve import json_data
from bnn_equiv.config.sample import SampleConfig, TrainConfig
from bnn_equiv.diagnostics import biases, checks
from bnn_equiv.diagnostics.findings import Finding
from bnn_equiv.estimators.prediction import distance_error, misclassified, over_rows
from bnn_equiv.execution.compiler import run_on_host
from bnn_equiv.formulas.summary import summarise
from bnn_equiv.learners import excess_risk, regression
from bnn_equiv.learners.bayes import ERROR, BayesPredictor, offered
from bnn_equiv.learners.learner import Fit, OwnLearner
from bnn_equiv.learners.trainer import Methods, Trainer, allocate_training, prepare_methods
from bnn_equiv.model.network import Data
from bnn_equiv.pilot.planning import OutdoneError
from bnn_equiv.problems.building import sized
from bnn_equiv.problems.observables import Observable
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.averaging import Safeguards
from bnn_equiv.records.columns import LABEL, ROW, Columns
from bnn_equiv.results.result import Fingerprints, Result
from bnn_equiv.runs.budget import Budget, Need, Rounds, gather
from bnn_equiv.runs.context import Run, running
from bnn_equiv.runs.progress import Clock

_OF_POSTERIOR = {
    "test_bias": ERROR,
    "test_gibbs_error": "network_gibbs_error",
    "test_misclassification": "network_misclassification",
    "test_log_likelihood": "network_log_likelihood",
}
"""These scores of `sample` get the names of `train`. The bias is free of the chains' own noise."""


@dataclass(frozen=True)
class Training(Job):
    config: TrainConfig
    problem: Problem
    methods: Methods
    observables: tuple[Observable, ...]
    table: Fitting | None
    """The job of `sample` on the user's table, unless a teacher makes the datasets."""


def prepare(config: TrainConfig, loader: Loader = FOR_ONE_RUN) -> Training:
    clock, table, known = Clock(), None, Fingerprints()
    if config.data is None:
        config = sized(config)
        problem = loader.problem(config)
    else:
        config, problem, dataset, known = load_dataset(config, loader)
        if dataset.queries.y is None or len(dataset.queries.y) < 2:
            raise ConfigError("train needs two test rows or more, with their labels", "predict")
        problem = replace(problem, test_points=len(dataset.queries.y))
        shared = {name: x for name, x in config if name in SampleConfig.model_fields}
        options = SampleConfig.model_construct(**shared, evidence=False)
        table = Fitting(options, known, clock, problem, dataset)
    methods = prepare_methods(config, problem)
    if loader.here:
        allocate_training(config, problem, methods)
    if config.bayes and table:
        fitting.check_table_chains(table, loader)
    elif config.bayes:
        loader.check_chains(config, problem)
    observables = loader.observables(config, problem)
    known = known | fingerprints_of(problem, observables)
    for name, each in methods.items():
        if isinstance(each, OwnLearner):
            known[f"method.{name}"] = each.fingerprint(problem.n, problem.student.d)
    return Training(config, known, clock, problem, methods, observables, table)


def execute(job: Training) -> Result:
    return _on_table(job, job.table) if job.table else _on_datasets(job)


def _on_datasets(job: Training) -> Result:
    config, problem, names = job.config, job.problem, list(job.methods)
    targets = ("excess_error" if config.bayes else "test_error",)
    # A method that diverges must not cut the others short, unless nothing else would end the run.
    vital = () if config.datasets or config.time_limit else targets
    budget = Budget(targets, **{name: getattr(config, name) for name in BUDGET}, vital=vital)

    with running("train", config, job.fingerprints, job.clock, time_limit=budget.time_limit) as run:
        theory, notes = summarise(problem)
        run.resume()
        trainer = Trainer(config, problem, job.methods, run)
        chains = _planned(job, run, trainer) if config.bayes else None
        plan, batching = run.tuned("plan", trainer.plan), trainer.executor.batching
        executors = [trainer.executor, *([chains.sampler.executor] if chains else [])]

        def next_round(need: Need) -> Rounds:
            rounds = Rounds.equal(batching.size, batching.workers)
            if batching.most:
                seconds = trainer.core_seconds()
                if chains:
                    costs = chains.sampler.costs
                    seconds += chains.estimator.operations(costs, chains.plan) / costs.rate
                rounds = Rounds.filling(executors, seconds, need)
            run.compile(*executors)
            if not need.done:
                run.progress.show("training")
            return rounds

        def make(numbers: np.ndarray) -> pd.DataFrame:
            indices = config.first_dataset + numbers
            trained = trainer.train(indices)
            bayes = (
                chains.estimator.assess(chains.sample(numbers), chains.sampler) if chains else ()
            )
            return excess_risk.make_records(indices, *trained, *bayes)

        records = gather(
            run, budget, next_round, make, review=chains.mend if chains else lambda _: 0
        )
        known = list(excess_risk.chain_biases(records, names, problem.n))
        safeguards = chains.safeguards(records) if chains else Safeguards()
        rare = excess_risk.rare_failures(records, names, theory, problem.n / problem.student.d)
        safeguards = safeguards._replace(tied={**safeguards.tied, **rare})
        estimates = excess_risk.estimates(records, plan, safeguards, known)
        findings: list[Finding] = []
        if chains:
            sampled = excess_risk.of_bayes(records, names)
            findings += checks.review(sampled, chains.plan.stages, coupled=True)
            findings += chains.findings(sampled, estimates)
        elif len(records) < checks.FEW_DATASETS:
            findings += [Finding(f"Only {len(records)} datasets: the standard errors are rough.")]
        findings += [
            *excess_risk.findings(records, plan),
            *biases.findings(known, records),
            *budget.missed(records, estimates),
            *map(Finding, [*config.unused(), *problem.law.notes, *notes]),
        ]
        return run.finish(
            findings,
            trainer.executor.hardware.device,
            estimates=estimates,
            theory=theory,
            records=records,
            plan=plan,
            diagnostics=checks.mean_diagnostics(records) | excess_risk.summaries(records, names),
            curves=excess_risk.curves(records, plan["marks"]),
        )


def _planned(job: Training, run: Run, trainer: Trainer) -> PlannedChains[BayesPredictor]:
    """Add the Bayes predictor's plan to the learners'. Its estimator is the first that fits in the
    memory, unless the pilot finds a plain one cheaper."""
    config, state = job.config, run.state
    settled = state.get("plan") or (run.inherited if run.inherited["datasets"] else {})
    needs = {"plain": "outdone" in state, "drawn": bool(job.observables)}
    allowed = offered(job.problem, config.chains, settled, **needs)
    chains = PlannedChains(run, config, *first_to_fit(config, allowed, job.observables))

    def tune() -> dict[str, Any]:
        bayes = chains.tune(may_switch=not settled)
        return trainer.plan() | {"scored_by": chains.estimator.scored_by, "bayes": bayes}

    try:
        return chains.following(run.tuned("plan", tune)["bayes"])
    except OutdoneError:
        run.settle(outdone=True)
        return _planned(job, run, trainer)


def _on_table(job: Training, table: Fitting) -> Result:
    """The records are the test rows, and all differences are paired."""
    config, dataset, model, names = job.config, table.dataset, job.problem.student, [*job.methods]
    y, unit, limit = (
        np.asarray(dataset.held_out),
        dataset.units.y_scale**2,
        time_limit(table.config),
    )
    # The learners validate on the last rows, and a table may be sorted by its labels.
    order = np.random.default_rng(config.seed).permutation(len(dataset.y))
    data = Data._make([dataset.X[order], dataset.y[order], dataset.inputs(dataset.queries.x)])

    with running("train", config, job.fingerprints, job.clock, time_limit=limit) as run:
        notes, earlier = fitting.begin(run, table), run.earlier()
        single = config.model_copy(update={"batch_size": 1})
        trainer = Trainer(single, job.problem, job.methods, run, given=data)

        def train() -> dict[str, Any]:
            run.compile(trainer.executor)
            run.progress.show("training")
            return {name: fit._asdict() for name, fit in trainer.train(np.arange(1))[0].items()}

        fits = {name: Fit(**each) for name, each in run.once("fits", train).items()}
        plan, by_row = trainer.plan(), _by_row(fits, y)
        findings = list(excess_risk.findings(by_row, plan, where=lambda _: "your data"))
        diagnostics = excess_risk.summaries(by_row, names)
        fits = {name: fit for name, fit in fits.items() if not diagnostics[name]["diverged"]}
        rows, estimates, monte_carlo = _scores(job, fits, data, y, unit), {}, {}
        if config.bayes:
            fitted = fitting.fit(run, table, earlier.plan["bayes"] if earlier else {})
            scores = fitted.forecast.scores.renamed(_OF_POSTERIOR)
            paired, noises = _beside_posterior(fits, fitted, rows | scores.rows, y, unit)
            rows |= scores.rows | paired
            findings += fitted.findings
            notes += scores.cautions
            plan["bayes"], estimates = fitted.inference.plan, fitted.inference.estimates
            diagnostics["network"] = fitted.sampled.diagnostics
            monte_carlo = scores.monte_carlo | noises | fitted.inference.monte_carlo
        pairs = {
            f"{b}_minus_{a}": rows[f"{b}_error"] - rows[f"{a}_error"]
            for a, b in combinations(fits, 2)
        }
        averages = excess_risk.with_headlines(over_rows(rows | pairs, monte_carlo), names)
        return run.finish(
            [*findings, *map(Finding, notes + config.unused())],
            trainer.executor.hardware.device,
            keep=config.bayes,
            estimates=averages | estimates,
            theory={"rho": model.rho, "epsilon": model.epsilon},
            records=pd.DataFrame({LABEL: dataset.queries.y} | rows).rename_axis(ROW),
            plan=json_data(plan | {"inputs": dataset.training.columns}),
            diagnostics=diagnostics,
            monte_carlo_se=monte_carlo,
            curves=excess_risk.curves(unit * by_row, plan["marks"]),
        )


def _by_row(fits: Mapping[str, Fit], y: np.ndarray) -> pd.DataFrame:
    """Give each test row the record of a dataset that has this one test point, and no noise."""

    def turned(fit: Fit) -> Fit:
        rest = jax.tree.map(lambda x: np.repeat(x, len(y), axis=0), fit._replace(predictions=None))
        return rest._replace(predictions=fit.predictions.T)

    by_row = {name: turned(fit) for name, fit in fits.items()}
    return excess_risk.make_records(np.arange(len(y)), by_row, y[:, None], np.zeros(len(y)))


def _scores(
    job: Training, fits: Mapping[str, Fit], data: Data, y: np.ndarray, unit: float
) -> Columns:
    """Score each method on each test row. A squared error of 1 is `unit` in the user's units."""
    model, rows = job.problem.student, {"zero_error": unit * y**2}
    for name, fit in fits.items():
        rows[f"{name}_error"] = unit * (y - fit.predictions[0, -1]) ** 2
        if model.classifies:
            rows[f"{name}_misclassification"] = misclassified(y, fit.predictions[0, -1])
        if name in regression.PROCESSES and model.linear:
            choice = {key: float(x[0]) for key, x in (fit.found or {}).items()}
            variances = run_on_host(regression.variances, job.methods[name], choice, data)
            rows[f"{name}_gibbs_error"] = rows[f"{name}_error"] + unit * variances
    return rows


def _beside_posterior(
    fits: Mapping[str, Fit], fitted: fitting.Fitted, rows: Columns, y: np.ndarray, unit: float
) -> tuple[Columns, dict[str, float]]:
    """Give each method's excess over the posterior's mean and its distance from that, with their
    Monte Carlo errors."""
    found, tallies, scores, errors = fitted.forecast.found, fitted.forecast.tallies, Columns(), {}
    if tallies is None or ERROR not in rows:
        return {}, {}
    for name, fit in fits.items():
        own = fit.predictions[0, -1]
        scores[f"{name}_excess"] = rows[f"{name}_error"] - rows[ERROR]
        scores[f"{name}_distance"] = unit * ((own - found.mean) ** 2 - found.se**2)
        errors[f"{name}_excess"] = unit * distance_error(found, tallies, y)
        errors[f"{name}_distance"] = unit * distance_error(found, tallies, own)
    return scores, errors
