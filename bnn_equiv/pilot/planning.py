"""The pilot: short trials on datasets of its own, which settle whatever the config leaves open."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from bnn_equiv.config.sampling import CompareConfig
from bnn_equiv.estimators.plan import Plan
from bnn_equiv.estimators.stages import Layout, default_nodes
from bnn_equiv.execution.engine import Engine
from bnn_equiv.pilot.tuner import LEAST_DRAWS_PER_TAU, Trials, Tuned, Tuner, run_side_by_side
from bnn_equiv.problems.cases import Source
from bnn_equiv.problems.stages import Stage
from bnn_equiv.runs.recorder import engine_layout
from bnn_equiv.runs.slopes import error_slopes, path_slopes, process_slopes
from bnn_equiv.sampling.replicas import Replicas
from bnn_equiv.sampling.samplers import choose_sampler

MOST_DRAWS_PER_TAU = 64


def make_plan(engine: Engine, config: CompareConfig, *, with_path: bool) -> Plan:
    problem, costs = engine.experiment.problem, engine.costs
    model, anneals = problem.student, with_path and not engine.experiment.integrates
    t_nodes = None
    if with_path:
        t_nodes = config.t_nodes or (1 if anneals else default_nodes(model))
    stages, source = engine_layout(engine, t_nodes), Source(config.seed, pilot=True)

    def tune(stage: Stage) -> Trials[Tuned]:
        # ln Z varies by about n/2 between datasets, and the annealing should add far less.
        # Without a reverse pass to cancel its bias, it must add less still.
        variance = min(problem.n / 64, 1.0 if problem.matched else 0.25) if anneals else None
        tuner = Tuner(engine, config, partial(source.cases, model, stage), problem.matched)
        return tuner.tune(_draws_per_tau(engine, stages, stage), variance)

    tuned = run_side_by_side(engine, {s: tune(s) for s in stages.stages if not s.audit_only})
    tunings = {stage: each.tuning for stage, each in tuned.items()}
    # A node is no harder than the stretch that leads up to it.
    for node, stretch in zip(stages.nodes, stages.path, strict=False):
        tuning = tunings[stretch]
        draws = math.ceil(LEAST_DRAWS_PER_TAU * tuning.autocorrelation_time)
        tunings[node] = replace(tuning, draws=config.draws or min(draws, tuning.draws))
    if costs.process:
        estimator = "gp"
        input_sets, slopes = process_slopes(engine, source, stages, tuned)
    else:
        estimator = "annealing" if anneals else "general"
        trials = engine, source, stages, tuned
        input_sets, slopes = 0, error_slopes(*trials) | path_slopes(*trials)
    return Plan(
        sampler=choose_sampler(config, model),
        estimator="mismatch" if problem.mismatched else estimator,
        precision=engine.hardware.precision,
        chains=costs.chains,
        test_points=costs.test_points,
        t_nodes=t_nodes,
        stages={stage.name: tunings[stage] for stage in stages.stages},
        input_sets=input_sets,
        controls=slopes,
        observable_centres=_centres(tuned[stages.network].trial),
    )


def _draws_per_tau(engine: Engine, stages: Layout, stage: Stage) -> tuple[float, float]:
    """Without and with excursions."""
    model = engine.experiment.problem.student
    if stages.anneals and stage in stages.nodes:
        return 4, 3
    if engine.experiment.predicts_only:
        return 32, 16
    if not engine.costs.process:
        return (24, 16) if model.classifies else (LEAST_DRAWS_PER_TAU, 5)
    # The gp remainder shrinks with size, so its variance is soon mostly the product of two chains'
    # noises. That falls as 1/draws², and long chains become cheaper than more datasets.
    size = min(model.d, model.p)
    wanted = max(24, 0.5 * size) if stage == stages.network else max(10, 0.4 * size)
    return (min(wanted, MOST_DRAWS_PER_TAU),) * 2


def _centres(trial: Replicas) -> list[float]:
    if "observables" not in trial.teacher:
        return []
    rough = np.average(trial.mean("observables"), axis=0, weights=trial.weight)
    return np.nan_to_num(rough, posinf=0, neginf=0).tolist()
