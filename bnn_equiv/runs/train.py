"""The command `train`."""

from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bnn_equiv.config.options import BUDGET
from bnn_equiv.config.resolve import File, describe, resolve
from bnn_equiv.config.train import TrainConfig
from bnn_equiv.estimators import averaging, checks, contest
from bnn_equiv.estimators.audits import diagnostic_columns
from bnn_equiv.estimators.cases import Cases, Source
from bnn_equiv.estimators.mismatch import chain_predictions
from bnn_equiv.estimators.records import observable_columns
from bnn_equiv.estimators.stages import NETWORK
from bnn_equiv.formulas.summary import summarise
from bnn_equiv.learners.lesson import Lesson
from bnn_equiv.model.problem import Problem
from bnn_equiv.results.folder import earlier_result
from bnn_equiv.results.identity import Identity
from bnn_equiv.results.result import Result
from bnn_equiv.runs.budget import Budget
from bnn_equiv.runs.classroom import Classroom, fingerprints
from bnn_equiv.runs.clock import Clock
from bnn_equiv.runs.engine import Engine
from bnn_equiv.runs.environment import describe_environment
from bnn_equiv.runs.keeper import keeping
from bnn_equiv.runs.ledger import Ledger
from bnn_equiv.runs.pilot import make_plan
from bnn_equiv.runs.plan import Plan
from bnn_equiv.runs.problems import load_law, pose, sized
from bnn_equiv.runs.progress import Progress
from bnn_equiv.runs.recorder import reap
from bnn_equiv.runs.setup import build_predictor


def train(config: File = None, **options: Any) -> Result:
    """Measure how far practical learners are from the Bayes error, on the same datasets.

        train(d=40, method=["ridge", "ntk", "sgd"]).estimates["sgd_excess"]

    A method of your own is a function from (X, y) to a function from new inputs to predictions.
    It is called like `compare`, with the options of `bnn-equiv train --help`.
    """
    return run_train(resolve(config, options, TrainConfig))


def run_train(config: TrainConfig) -> Result:
    clock, config = Clock(), sized(config)
    problem = pose(config, config.test_points)
    classroom = Classroom(config, problem)
    engine = build_predictor(config, problem) if config.bayes else None
    known = (engine.experiment if engine else problem).fingerprints
    identity = Identity("train", describe(config), known | fingerprints(classroom.methods, problem))
    limits = {name: getattr(config, name) for name in BUDGET}
    targets = ("excess_error" if engine else "test_error",)
    # A method that diverges must not cut the others short, unless nothing else would end the run.
    budget = Budget(
        targets, **limits, vital=() if config.datasets or config.time_limit else targets
    )
    theory, theory_warnings = summarise(problem)
    with keeping(config, identity, clock) as keeper:
        ledger = Ledger(keeper, clock)
        ledger.adopt(earlier_result(config.out, identity, overwrite=config.overwrite))
        with closing(Progress(quiet=config.quiet)) as progress, threadpool_limits(1):
            plan, records = _gather(config, problem, classroom, engine, budget, ledger, progress)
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
            | {name: contest.summarise(records, name) for name in plan["methods"]},
            timing=clock.timing(),
            environment=describe_environment(classroom.hardware.device),
            fingerprints=identity.fingerprints,
            curves=contest.curves(records, plan["marks"]),
        )
        return keeper.finish(result)


def _gather(
    config: TrainConfig,
    problem: Problem,
    classroom: Classroom,
    engine: Engine | None,
    budget: Budget,
    ledger: Ledger,
    progress: Progress,
) -> tuple[dict[str, Any], pd.DataFrame]:
    (keeper, clock), source = ledger, Source(config.seed)
    classroom.on_wait = keeper.tick

    def cases(indices: np.ndarray) -> Cases:
        return source.cases(problem.student, NETWORK, indices, 0.0)

    if not budget.spent(ledger.records, clock.run_s()):
        clock.compile(partial(classroom.compile, cases(np.arange(1))), progress)
        if engine:
            keeper.watch(engine)
            clock.compile(engine.compile, progress)
    plan = keeper.once("plan", partial(_plan, config, classroom, engine, problem))

    def make(numbers: np.ndarray) -> pd.DataFrame:
        indices, bayes, own = config.first_dataset + numbers, None, {}
        with np.errstate(invalid="ignore", over="ignore"):
            if engine:
                harvest = reap(engine, Plan.from_dict(plan["bayes"]), source, indices)
                bayes = chain_predictions(harvest.from_teacher[NETWORK], problem.student)
                own = {"audited": harvest.audits} | observable_columns(harvest)
                own |= diagnostic_columns(harvest)
            columns = contest.columns(*classroom.teach(cases(indices)), bayes)
        return pd.DataFrame(columns | own, pd.Index(indices, name="dataset"))

    block = classroom.batching.size * classroom.batching.workers
    return plan, ledger.fill(make, block, budget, progress)


def _plan(
    config: TrainConfig, classroom: Classroom, engine: Engine | None, problem: Problem
) -> dict[str, Any]:
    lessons = {name: each for name, each in classroom.methods.items() if isinstance(each, Lesson)}
    plan = {
        "methods": list(classroom.methods),
        "marks": {k: x.marks.tolist() for k, x in lessons.items() if x.marks is not None},
        "ranges": {
            name: {k: [x.min(), x.max()] for k, x in each.candidates.items() if np.ptp(x)}
            for name, each in lessons.items()
        },
        "precision": classroom.hardware.precision,
        "test_points": problem.test_points,
    }
    if engine:
        plan["bayes"] = make_plan(engine, config, with_path=False).to_dict()
    return plan


def _review(records: pd.DataFrame, plan: dict[str, Any]) -> checks.Verdict:
    verdict = checks.Verdict([], [])
    if "bayes" in plan:
        sampled = records.drop(columns=contest.of_learners(records, plan["methods"]))
        verdict = checks.review(sampled, Plan.from_dict(plan["bayes"]).stages)
    elif len(records) < checks.FEW_DATASETS:
        verdict.cautions.append(f"Only {len(records)} datasets: the standard errors are rough.")
    for name in plan["methods"]:
        for serious, text in contest.findings(records, name, plan["ranges"].get(name, {})):
            (verdict.alarms if serious else verdict.cautions).append(text)
    return verdict
