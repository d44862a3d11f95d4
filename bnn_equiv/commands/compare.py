"""The commands `compare` and `error`."""

from contextlib import closing
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from bnn_equiv.config.resolve import describe
from bnn_equiv.config.sampling import CompareConfig
from bnn_equiv.diagnostics import checks
from bnn_equiv.estimators.plan import Plan
from bnn_equiv.execution.engine import Engine
from bnn_equiv.execution.hardware import cores
from bnn_equiv.formulas.summary import summarise
from bnn_equiv.pilot.planning import make_plan
from bnn_equiv.problems.building import load_law, sized
from bnn_equiv.problems.cases import Source
from bnn_equiv.records import averaging
from bnn_equiv.results.folder import earlier_result
from bnn_equiv.results.identity import Identity
from bnn_equiv.results.result import Result
from bnn_equiv.runs.budget import Budget
from bnn_equiv.runs.checkpointer import Checkpointer, keeping
from bnn_equiv.runs.clock import Clock
from bnn_equiv.runs.environment import describe_environment
from bnn_equiv.runs.ledger import Ledger, Work
from bnn_equiv.runs.progress import Progress
from bnn_equiv.runs.recorder import engine_layout
from bnn_equiv.runs.rounds import Rounds
from bnn_equiv.runs.setup import build_engine


def run(config: CompareConfig, head_start: Work | None = None) -> Result:
    """`head_start` is work on this problem that was done in other folders."""
    clock, config = Clock(), sized(config)
    command = "compare" if config.with_path else "error"
    engine = build_engine(config, with_path=command == "compare")
    identity = Identity(command, describe(config), engine.experiment.fingerprints)
    budget = Budget.from_config(config, with_path=command == "compare")
    theory, theory_warnings = summarise(engine.experiment.problem)
    notes = [*load_law(config).notes, *theory_warnings]
    with keeping(config, identity, clock) as checkpointer:
        earlier = earlier_result(config.out, identity, overwrite=config.overwrite)
        Ledger(checkpointer, clock).adopt(earlier, head_start)
        plan, records = _gather(engine, config, budget, clock, checkpointer, command == "compare")
        coupled = engine.experiment.problem.coupled
        alarms, cautions = checks.review(records, plan.stages, coupled=coupled)
        result = Result(
            command=command,
            status="unreliable" if alarms else "ok",
            warnings=[*alarms, *cautions, *budget.missed(records), *notes],
            estimates=_estimates(config, records),
            path=_path(engine, plan, records),
            theory=theory,
            records=records,
            config=identity.config,
            plan=plan.to_dict(),
            diagnostics=checks.summarise(records),
            timing=clock.timing(),
            environment=describe_environment(engine.hardware.device),
            fingerprints=identity.fingerprints,
        )
        return checkpointer.finish(result)


def _gather(
    engine: Engine,
    config: CompareConfig,
    budget: Budget,
    clock: Clock,
    checkpointer: Checkpointer,
    with_path: bool,
) -> tuple[Plan, pd.DataFrame]:
    records, rounds = (
        Ledger(checkpointer, clock).records,
        Rounds(engine, budget, clock.run_s, checkpointer),
    )
    # The workers fill the cores, and BLAS threads that spin beside them would slow them down.
    blas_threads = max(1, cores() // engine.batching.workers)
    with closing(Progress(quiet=config.quiet)) as progress, threadpool_limits(blas_threads):
        checkpointer.watch(engine)
        if not budget.spent(records, clock.run_s()):
            clock.compile(engine.compile, progress)
        engine.on_progress = lambda part: progress.show("tuning the chains")
        plan = Plan.from_dict(
            checkpointer.once(
                "plan", lambda: make_plan(engine, config, with_path=with_path).to_dict()
            )
        )
        source = Source(config.seed)
        return plan, rounds.gather(plan, source, config.first_dataset, records, progress)


def _estimates(config: CompareConfig, records: pd.DataFrame) -> dict[str, averaging.Estimate]:
    found = averaging.estimates(records)
    if found and (config.mismatched or config.departures("teacher_model", "student_model")):
        found["student_error"] = found[f"{config.student_model}_error"]
    return found


def _path(engine: Engine, plan: Plan, records: pd.DataFrame) -> list[dict[str, Any]]:
    return averaging.path(records, [node.low for node in engine_layout(engine, plan.t_nodes).nodes])
