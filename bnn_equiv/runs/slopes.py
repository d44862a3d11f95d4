"""The pilot's regressions on controls, which it fits on datasets of its own."""

import math
from collections.abc import Mapping

import numpy as np

from bnn_equiv.estimators import controls, general, gp, gp_controls
from bnn_equiv.estimators.harvest import known_means
from bnn_equiv.estimators.stages import Layout
from bnn_equiv.execution.engine import Engine, Job
from bnn_equiv.pilot.tuner import Tuned
from bnn_equiv.problems.cases import Source
from bnn_equiv.problems.stages import Stage
from bnn_equiv.runs.recorder import input_cases

MOST_INPUT_SETS = 64
DATASETS_PER_SLOPE = 5
"""With fewer, no slopes are fitted."""
MOST_OPERATIONS = 2e11
"""For the slopes of one error."""

Slopes = dict[str, dict[str, list[float]]]
"""By station, or `path` for all stretches, and then by quantity."""


def error_slopes(
    engine: Engine, source: Source, stages: Layout, tuned: Mapping[Stage, Tuned]
) -> Slopes:
    """For the general estimator, from chains like those of the run."""
    model, jobs = engine.experiment.problem.student, {}
    fewest = DATASETS_PER_SLOPE * controls.COUNT
    for stage in filter(None, (stages.network, stages.glm)):
        tuning = tuned[stage].tuning
        affordable = MOST_OPERATIONS / engine.costs.chains_of(tuning.schedule())
        if engine.experiment.controlled and affordable >= fewest:
            indices = np.arange(int(np.clip(affordable / 3, fewest, 128)))
            cases = source.cases(model, stage, indices, tuning.step_size)
            jobs[stage.name] = Job(cases, tuning.schedule())
    return {
        name: controls.fit(controls.values(trial), general.error_parts(trial, {}))
        for name, trial in engine.sample(jobs).items()
    }


def path_slopes(
    engine: Engine, source: Source, stages: Layout, tuned: Mapping[Stage, Tuned]
) -> Slopes:
    """For the general estimator. They change little with t, so the stretches' trials share one
    fit and no more chains are needed."""
    model, rows = engine.experiment.problem.student, []
    for stage in stages.path:
        trial = tuned[stage].trial
        points = stage.points(model, source.uniforms(stage, np.arange(len(trial.weight))))
        table = points.weight[:, None] * np.column_stack(general.path_slope(trial, points.t))
        rows.extend(table - table.mean(axis=0))
    if not rows or not 0 < DATASETS_PER_SLOPE * (len(rows[0]) - 1) <= len(rows) - len(stages.path):
        return {}
    table = np.array(rows)
    return {"path": controls.fit(table[:, 1:], {"slope": table[:, 0]})}


def process_slopes(
    engine: Engine, source: Source, stages: Layout, tuned: Mapping[Stage, Tuned]
) -> tuple[int, Slopes]:
    """For the gp estimator, with the input sets that share the work as Neyman would."""
    model, costs = engine.experiment.problem.student, engine.costs
    known, network = known_means(engine.experiment), tuned[stages.network]
    indices = np.arange(int(np.clip(2e9 / costs.input_set, 24, 128)))
    stations = stages.network, *stages.nodes
    measured = engine.measure({s: input_cases(model, source, s, indices, 0) for s in stations})
    slopes = {station.name: gp.fit_controls(measured[station], known) for station in stations}
    slopes |= {s.name: {"delta": gp_controls.fit(tuned[s].trial, "delta")} for s in stages.path}
    monitor = slopes[stages.network.name]["monitor"] = gp_controls.fit(network.trial, "monitor")
    for node, stretch in zip(stages.nodes, stages.path, strict=False):
        slopes[node.name] |= slopes[stretch.name]

    process = gp.controlled(measured[stages.network], known, slopes[stages.network.name])
    chain_cost = costs.chains_of(network.tuning.schedule())
    # The trial's chains were shorter than the run's will be.
    shortness = network.trial.schedule.draws / network.tuning.draws
    chain_variance = gp.error_remainder(network.trial, monitor).var(ddof=1) * min(shortness, 1)
    if not 0 < chain_variance < math.inf:
        return 1, slopes
    ratio = np.nan_to_num(process["error_gap"].var(ddof=1) / chain_variance)
    best = math.sqrt(ratio * chain_cost / costs.input_set)
    return int(np.clip(round(best), 1, MOST_INPUT_SETS)), slopes
