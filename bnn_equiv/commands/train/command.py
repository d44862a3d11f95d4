"""The command `train`, and its run on a teacher's datasets."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bnn_equiv.commands.preparation import Loader, complete
from bnn_equiv.commands.sample.dataset import load_dataset, vet_tables
from bnn_equiv.commands.train import table
from bnn_equiv.config.options import BUDGET
from bnn_equiv.config.train import TrainConfig
from bnn_equiv.diagnostics import biases, checks
from bnn_equiv.diagnostics.findings import Finding
from bnn_equiv.estimators.estimator import Estimator
from bnn_equiv.estimators.mismatch import chain_predictions
from bnn_equiv.estimators.outputs import ChainOutputs
from bnn_equiv.estimators.plan import Layout, Plan
from bnn_equiv.execution.resources import allocate
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.formulas.summary import summarise
from bnn_equiv.learners import excess_risk
from bnn_equiv.learners.trainer import (
    Trainer,
    allocate_training,
    core_seconds,
    fingerprints,
    plan_of,
    prepare_methods,
)
from bnn_equiv.pilot.planning import make_plan, pilot_for
from bnn_equiv.problems.building import build_problem, load_law, sized
from bnn_equiv.problems.cases import NETWORK, Source, Stage
from bnn_equiv.records.averaging import Safeguards
from bnn_equiv.records.columns import ESTIMATE, Columns, select
from bnn_equiv.results.identity import Fingerprints
from bnn_equiv.results.result import Result
from bnn_equiv.runs.budget import Budget, Need, Rounds, gather
from bnn_equiv.runs.context import running
from bnn_equiv.runs.progress import Clock


class BayesPredictor(Estimator):
    """Chains on the network's posterior alone."""

    name = "general"

    def layout(self, nodes: int | None) -> Layout:
        return super().layout(None)._replace(glm=None)

    def stored_name(self, layout: Layout) -> str:
        return "mismatch" if self.problem.mismatched else self.name

    def draws_per_tau(self, layout: Layout, stage: Stage) -> tuple[float, float]:
        return 32, 16

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        """It adds no estimate: `excess_risk` takes its error, on the learners' test labels."""
        return {}


def run(config: TrainConfig) -> Result:
    if config.data is not None:
        return table.run(config)
    clock, config = Clock(), sized(config)
    problem, source = build_problem(config, config.test_points), Source(config.seed)
    methods, bayes = prepare_methods(config, problem), BayesPredictor(problem)
    training = hardware, batching = allocate_training(config, problem, methods)
    if resources := allocate(config, problem) if config.bayes else None:
        bayes = complete(config, bayes)
    targets = ("excess_error" if config.bayes else "test_error",)
    # A method that diverges must not cut the others short, unless nothing else would end the run.
    vital = () if config.datasets or config.time_limit else targets
    budget = Budget(targets, **{name: getattr(config, name) for name in BUDGET}, vital=vital)

    known = bayes.fingerprints | fingerprints(methods, problem)
    with running("train", config, known, clock, time_limit=budget.time_limit) as run:
        theory, theory_notes = summarise(problem)
        run.resume()
        trainer = Trainer(problem, methods, training, run)
        sampler = Sampler(bayes, resources, run) if resources else None
        executors = [trainer.executor, *([sampler.executor] if sampler else [])]

        def pilot() -> dict[str, Any]:
            own = plan_of(methods, hardware.precision, problem.test_points)
            if sampler is None:
                return own
            trials = pilot_for(bayes, sampler, config, budget.time_limit)
            trials.prepare()
            return own | {"bayes": make_plan(bayes, trials, config).to_dict()}

        def make(numbers: np.ndarray) -> pd.DataFrame:
            indices = config.first_dataset + numbers
            fits = trainer.train(source.cases(problem.student, NETWORK, indices, 0.0))
            if sampler is None:
                return excess_risk.make_records(indices, *fits, None)
            outputs = bayes.run_chains(sampler, Plan.from_dict(plan["bayes"]), source, indices)
            predictions = chain_predictions(outputs.chains[NETWORK], problem.student)
            return excess_risk.make_records(indices, *fits, predictions).join(
                bayes.records(outputs, sampler)
            )

        def next_round(need: Need) -> Rounds:
            rounds = Rounds.equal(batching.size, batching.workers)
            if batching.most:
                seconds = core_seconds(problem, methods)
                if sampler:
                    operations = bayes.operations(sampler.costs, Plan.from_dict(plan["bayes"]))
                    seconds += operations / sampler.costs.rate
                rounds = Rounds.filling(executors, seconds, need)
            run.compile(*executors)
            if not need.done:
                run.progress.show("training")
            return rounds

        plan = run.tuned("plan", pilot)
        records = gather(run, budget, next_round, make)
        unused = [f"{name} is for nothing that was run, and is unused." for name in config.unused()]
        notes = map(Finding, [*load_law(config).notes, *theory_notes])
        finite = [x for x in select(records, ESTIMATE) if np.isfinite(records[x]).all()]
        summaries = {name: excess_risk.summarise(records, name) for name in plan["methods"]}
        biased = list(excess_risk.chain_biases(records, plan["methods"], problem.n))
        stopping = excess_risk.stopping_biases(records, plan["methods"])
        average = Safeguards(biases=biases.combined(biased, stopping)).average
        estimates = {x: average(records[x].to_numpy(), x, len(records)) for x in finite}
        findings = [*_review(records, plan), *biases.findings(biased, records)]
        return run.finish(
            [*findings, *map(Finding, unused), *budget.missed(records, estimates), *notes],
            hardware.device,
            estimates=estimates,
            theory=theory,
            records=records,
            plan=plan,
            diagnostics=checks.mean_diagnostics(records) | summaries,
            curves=excess_risk.curves(records, plan["marks"]),
        )


def vet(config: TrainConfig, loader: Loader) -> Fingerprints:
    if config.data is not None:
        tables = config.data, config.predict, config.target
        loader.once(lambda: table.check_test_rows(load_dataset(config)[2]), "test rows", *tables)
    config, digests = vet_tables(config, loader)
    problem = loader.problem(config, samples=config.bayes)
    methods = prepare_methods(config, problem)
    if loader.here:
        allocate_training(config, problem, methods)
    known = digests | fingerprints(methods, problem) | problem.fingerprints
    return known | loader.observables(config)


def _review(records: pd.DataFrame, plan: dict[str, Any]) -> Iterator[Finding]:
    if "bayes" in plan:
        sampled = records.drop(columns=excess_risk.of_learners(records, plan["methods"]))
        yield from checks.review(sampled, Plan.from_dict(plan["bayes"]).stages)
    elif len(records) < checks.FEW_DATASETS:
        yield Finding(f"Only {len(records)} datasets: the standard errors are rough.")
    for name in plan["methods"]:
        yield from excess_risk.findings(records, name, plan["ranges"].get(name, {}))
