"""The command `train`."""

from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bnn_equiv.config.options import BUDGET
from bnn_equiv.config.resolve import describe
from bnn_equiv.config.train import TrainConfig
from bnn_equiv.diagnostics import checks
from bnn_equiv.estimators.audits import diagnostic_columns
from bnn_equiv.estimators.mismatch import chain_predictions
from bnn_equiv.estimators.plan import Plan
from bnn_equiv.estimators.records import observable_columns
from bnn_equiv.execution.engine import Engine
from bnn_equiv.formulas.summary import summarise
from bnn_equiv.learners import excess_risk
from bnn_equiv.learners.learner import Settings
from bnn_equiv.learners.trainer import Trainer, fingerprints
from bnn_equiv.pilot.planning import make_plan
from bnn_equiv.problems.building import build_problem, load_law, sized
from bnn_equiv.problems.cases import Cases, Source
from bnn_equiv.problems.problem import Problem
from bnn_equiv.problems.stages import NETWORK
from bnn_equiv.records import averaging
from bnn_equiv.results.folder import earlier_result
from bnn_equiv.results.identity import Identity
from bnn_equiv.results.result import Result
from bnn_equiv.runs.budget import Budget
from bnn_equiv.runs.checkpointer import keeping
from bnn_equiv.runs.clock import Clock
from bnn_equiv.runs.environment import describe_environment
from bnn_equiv.runs.ledger import Ledger
from bnn_equiv.runs.progress import Progress
from bnn_equiv.runs.recorder import reap
from bnn_equiv.runs.setup import build_predictor


def run(config: TrainConfig) -> Result:
    clock, config = Clock(), sized(config)
    problem = build_problem(config, config.test_points)
    trainer = Trainer(config, problem)
    engine = build_predictor(config, problem) if config.bayes else None
    known = (engine.experiment if engine else problem).fingerprints
    identity = Identity("train", describe(config), known | fingerprints(trainer.methods, problem))
    limits = {name: getattr(config, name) for name in BUDGET}
    targets = ("excess_error" if engine else "test_error",)
    # A method that diverges must not cut the others short, unless nothing else would end the run.
    budget = Budget(
        targets, **limits, vital=() if config.datasets or config.time_limit else targets
    )
    theory, theory_warnings = summarise(problem)
    with keeping(config, identity, clock) as checkpointer:
        ledger = Ledger(checkpointer, clock)
        ledger.adopt(earlier_result(config.out, identity, overwrite=config.overwrite))
        with closing(Progress(quiet=config.quiet)) as progress, threadpool_limits(1):
            plan, records = _gather(config, problem, trainer, engine, budget, ledger, progress)
        verdict = _review(records, plan)
        notes = [f"{name} is for nothing that was run, and is unused." for name in config.unused()]
        notes += [*budget.missed(records), *load_law(config).notes, *theory_warnings]
        finite = [x for x in averaging.estimate_names(records) if np.isfinite(records[x]).all()]
        result = Result(
            command="train",
            status="unreliable" if verdict.alarms else "ok",
            warnings=[*verdict.alarms, *verdict.cautions, *notes],
            estimates={name: averaging.average(records[name].to_numpy()) for name in finite},
            path=[],
            theory=theory,
            records=records,
            config=identity.config,
            plan=plan,
            diagnostics=checks.summarise(records)
            | {name: excess_risk.summarise(records, name) for name in plan["methods"]},
            timing=clock.timing(),
            environment=describe_environment(trainer.hardware.device),
            fingerprints=identity.fingerprints,
            curves=excess_risk.curves(records, plan["marks"]),
        )
        return checkpointer.finish(result)


def _gather(
    config: TrainConfig,
    problem: Problem,
    trainer: Trainer,
    engine: Engine | None,
    budget: Budget,
    ledger: Ledger,
    progress: Progress,
) -> tuple[dict[str, Any], pd.DataFrame]:
    (checkpointer, clock), source = ledger, Source(config.seed)
    trainer.on_wait = checkpointer.tick

    def cases(indices: np.ndarray) -> Cases:
        return source.cases(problem.student, NETWORK, indices, 0.0)

    if not budget.spent(ledger.records, clock.run_s()):
        clock.compile(partial(trainer.compile, cases(np.arange(1))), progress)
        if engine:
            checkpointer.watch(engine)
            clock.compile(engine.compile, progress)
    plan = checkpointer.once("plan", partial(_plan, config, trainer, engine, problem))

    def make(numbers: np.ndarray) -> pd.DataFrame:
        indices, bayes, own = config.first_dataset + numbers, None, {}
        with np.errstate(invalid="ignore", over="ignore"):
            if engine:
                harvest = reap(engine, Plan.from_dict(plan["bayes"]), source, indices)
                bayes = chain_predictions(harvest.from_teacher[NETWORK], problem.student)
                own = {"audited": harvest.audits} | observable_columns(harvest)
                own |= diagnostic_columns(harvest)
            columns = excess_risk.columns(*trainer.teach(cases(indices)), bayes)
        return pd.DataFrame(columns | own, pd.Index(indices, name="dataset"))

    block = trainer.batching.size * trainer.batching.workers
    return plan, ledger.fill(make, block, budget, progress)


def _plan(
    config: TrainConfig, trainer: Trainer, engine: Engine | None, problem: Problem
) -> dict[str, Any]:
    lessons = {name: each for name, each in trainer.methods.items() if isinstance(each, Settings)}
    plan = {
        "methods": list(trainer.methods),
        "marks": {k: x.marks.tolist() for k, x in lessons.items() if x.marks is not None},
        "ranges": {
            name: {k: [x.min(), x.max()] for k, x in each.candidates.items() if np.ptp(x)}
            for name, each in lessons.items()
        },
        "precision": trainer.hardware.precision,
        "test_points": problem.test_points,
    }
    if engine:
        plan["bayes"] = make_plan(engine, config, with_path=False).to_dict()
    return plan


def _review(records: pd.DataFrame, plan: dict[str, Any]) -> checks.Verdict:
    verdict = checks.Verdict([], [])
    if "bayes" in plan:
        sampled = records.drop(columns=excess_risk.of_learners(records, plan["methods"]))
        verdict = checks.review(sampled, Plan.from_dict(plan["bayes"]).stages)
    elif len(records) < checks.FEW_DATASETS:
        verdict.cautions.append(f"Only {len(records)} datasets: the standard errors are rough.")
    for name in plan["methods"]:
        for serious, text in excess_risk.findings(records, name, plan["ranges"].get(name, {})):
            (verdict.alarms if serious else verdict.cautions).append(text)
    return verdict
