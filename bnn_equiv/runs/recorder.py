"""Computes the records of given datasets, following a plan."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from bnn_equiv.estimators import gp
from bnn_equiv.estimators.evidence import log_weights
from bnn_equiv.estimators.harvest import Harvest, known_means
from bnn_equiv.estimators.plan import Plan
from bnn_equiv.estimators.records import make_records
from bnn_equiv.estimators.stages import Layout, layout
from bnn_equiv.execution.engine import Engine, Job
from bnn_equiv.model.network import Model
from bnn_equiv.problems.cases import Cases, Source
from bnn_equiv.problems.stages import Stage
from bnn_equiv.sampling.adaptation import Tuning
from bnn_equiv.sampling.replicas import Replicas
from bnn_equiv.sampling.schedule import Schedule

_INPUT_STREAMS = 10_000
"""Input set k of a station uses the station's stream plus k + 1 times this."""


def engine_layout(engine: Engine, t_nodes: int | None) -> Layout:
    """A deep model has no process, but its GLM may still have a closed form."""
    problem, general = engine.experiment.problem, engine.experiment.table is None
    exact = problem.student.linear and problem.law.standard and not problem.coupled
    spared = engine.experiment.predicts_only or (exact and problem.student.deep)
    return layout(problem, t_nodes, sample_glm=general and not spared)


def input_cases(model: Model, source: Source, station: Stage, indices: np.ndarray, k: int) -> Cases:
    """The k-th set of inputs that each of these datasets has at a station."""
    stage = replace(station, stream=station.stream + (k + 1) * _INPUT_STREAMS)
    return source.cases(model, stage, indices, step_size=0.0)


def record(engine: Engine, plan: Plan, source: Source, indices: np.ndarray) -> pd.DataFrame:
    return make_records(reap(engine, plan, source, indices))


def reap(engine: Engine, plan: Plan, source: Source, indices: np.ndarray) -> Harvest:
    model, stages = engine.experiment.problem.student, engine_layout(engine, plan.t_nodes)
    matched, jobs = engine.experiment.problem.matched, {}
    for stage in stages.stages:
        tuning = plan.stages[stage.name]
        for role, (wanted, schedule) in _roles(engine, stages, stage, tuning, indices).items():
            if wanted.any():
                cases = source.cases(model, stage, indices[wanted], tuning.step_size)
                jobs[role, stage] = Job(cases, schedule)
    chains: dict[str, dict[Stage, Replicas]] = defaultdict(dict)
    for (role, stage), replicas in engine.sample(jobs).items():
        chains[role][stage] = replicas

    return Harvest(
        engine.experiment,
        stages,
        source,
        indices,
        from_teacher=chains["teacher"],
        from_prior=chains["prior"],
        forward=_forward(plan, stages, chains, indices) if stages.anneals and matched else {},
        process=_process(engine, plan, stages, source, indices) if engine.costs.process else {},
        slopes=plan.controls,
        autocorrelation_times={s: plan.stages[s.name].autocorrelation_time for s in stages.stages},
        observable_centres=np.array(plan.observable_centres),
    )


def operations(engine: Engine, plan: Plan) -> float:
    """For one record, on average."""
    stages, later = engine_layout(engine, plan.t_nodes), np.arange(64, 128)
    chains = sum(
        wanted.mean() * engine.costs.chains_of(schedule)
        for stage in stages.stages
        for wanted, schedule in _roles(
            engine, stages, stage, plan.stages[stage.name], later
        ).values()
    )
    sets = plan.input_sets + len(stages.nodes) if engine.costs.process else 0
    return chains + sets * engine.costs.input_set


def _roles(
    engine: Engine, stages: Layout, stage: Stage, tuning: Tuning, indices: np.ndarray
) -> dict[str, tuple[np.ndarray, Schedule]]:
    """Which datasets get each kind of chain at this stage, and what those chains do."""
    audited = stages.audited(indices)
    if engine.experiment.problem.mismatched:
        return {"teacher": (audited, tuning.schedule(from_prior=True))}
    own = tuning.schedule()._replace(reverse=tuning.temperatures if stages.anneals else None)
    roles = {"teacher": (audited | (not stage.audit_only), own)}
    if stage.kind == "station":
        roles["prior"] = stages.from_prior(stage, indices), tuning.schedule(from_prior=True)
    if stages.anneals:
        roles["annealed"] = ~audited, Schedule(1, 0, 0, forward=tuning.temperatures)
    return roles


def _forward(
    plan: Plan, stages: Layout, chains: dict[str, dict[Stage, Replicas]], indices: np.ndarray
) -> dict[Stage, np.ndarray]:
    """The audits' chains were annealed on their way from the prior, so they serve twice."""
    forward = {stage: np.empty((len(indices), plan.chains)) for stage in stages.stages}
    audited = stages.audited(indices)
    for role, rows in ("prior", audited), ("annealed", ~audited):
        for stage, replicas in chains[role].items():
            forward[stage][rows] = log_weights(replicas)
    return forward


def _process(
    engine: Engine, plan: Plan, stages: Layout, source: Source, indices: np.ndarray
) -> dict[Stage, gp.Measured]:
    model, known = engine.experiment.problem.student, known_means(engine.experiment)
    sets = {stages.network: plan.input_sets} | dict.fromkeys(stages.nodes, 1)
    measured = engine.measure(
        {
            (station, k): input_cases(model, source, station, indices, k)
            for station, count in sets.items()
            for k in range(count)
        }
    )
    means: dict[Stage, gp.Measured] = {}
    for station, count in sets.items():
        slopes = plan.controls[station.name]
        each = [gp.controlled(measured[station, k], known, slopes) for k in range(count)]
        means[station] = {name: np.mean([x[name] for x in each], axis=0) for name in each[0]}
    return means
