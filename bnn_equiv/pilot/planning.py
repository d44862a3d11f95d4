"""A plan's life: the pilot makes it on datasets of its own, the clock may cut it, and a long run
mends it."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bnn_equiv.config.options import MAX_STEPS
from bnn_equiv.config.sampling import CompareConfig
from bnn_equiv.diagnostics import biases, checks
from bnn_equiv.estimators.estimator import Estimator
from bnn_equiv.estimators.plan import Aim, PilotState, Plan, Tuned
from bnn_equiv.execution.resources import choose_sampler
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.pilot.trials import FIRST_WORK, Pilot, Trials
from bnn_equiv.pilot.tuner import Tuner
from bnn_equiv.problems.cases import NETWORK, DatasetStream, Stage
from bnn_equiv.records.averaging import SHORT_RUN, spreads_of
from bnn_equiv.records.columns import ESTIMATE, select
from bnn_equiv.sampling.summary import Replicas

SPREAD_OPERATIONS, SPREAD_DATASETS = 2e10, (8, 32)
"""The pilot spends this much on records of its own, if it buys a number in this range."""


class OutdoneError(Exception):
    """The pilot found that a plain estimator costs less than the one that `auto` tried."""


def pilot_for(
    estimator: Estimator, sampler: Sampler, config: CompareConfig, time_limit: float | None = None
) -> Pilot:
    stages = estimator.piloted(estimator.lay_out(config)[1])
    return Pilot(sampler, config, time_limit, len(stages))


def make_plan(
    estimator: Estimator,
    pilot: Pilot,
    config: CompareConfig,
    aim: Aim | None = None,
    *,
    may_switch: bool = False,
) -> Plan:
    """If the run `may_switch` to a plain estimator that is cheaper, raise OutdoneError."""
    problem, sampler = estimator.problem, pilot.sampler
    (t_nodes, layout), source = estimator.lay_out(config), DatasetStream(config.seed, pilot=True)

    def tune(stage: Stage) -> Trials[Tuned]:
        tuner = Tuner(pilot, partial(estimator.cases, source, stage), layout.starts)
        draws_per_tau = estimator.draws_per_tau(layout, stage)
        return tuner.tune(draws_per_tau, estimator.log_weight_variance(layout))

    tuned = pilot.run({x: tune(x) for x in estimator.piloted(layout)})
    tunings = {stage: each.tuning for stage, each in tuned.items()}
    for stage in [x for x in layout.stages if x not in tuned]:
        tuning = estimator.borrow(layout, stage, tunings)
        tunings[stage] = replace(tuning, draws=config.draws or tuning.draws)
    allowance = 0.0 if pilot.hurried else pilot.share / 2
    calibration = estimator.calibrate(sampler, PilotState(source, layout, tuned, allowance, aim))
    if calibration.outdone and may_switch:
        raise OutdoneError
    plan = Plan(
        sampler=choose_sampler(config, problem.student),
        estimator=estimator.stored_name(layout),
        precision=sampler.executor.hardware.precision,
        chains=sampler.costs.chains,
        test_points=problem.test_points,
        t_nodes=t_nodes,
        stages={stage.name: tunings[stage] for stage in layout.stages},
        input_sets=calibration.input_sets,
        controls=calibration.coefficients,
        observable_centres=_centres(tuned[NETWORK].trial) if estimator.observables else [],
    )
    return _in_time(plan, estimator, pilot, config)


def _in_time(plan: Plan, estimator: Estimator, pilot: Pilot, config: CompareConfig) -> Plan:
    """Shorten the chains until the first round fits in the time that is left, or until a further
    cut would save little. That round always ends, so the run says if it still does not fit."""
    sampler, monitor = pilot.sampler, pilot.sampler.executor.monitor
    if math.isinf(monitor.seconds_left()):
        return plan
    fixed = {name for name, value in pilot.fixed if value is not None}
    seconds = partial(_first_round_seconds, estimator, sampler, config)

    def cut(factor: float) -> Plan:
        if factor == 1 and not pilot.hurried:
            return plan
        stages = {name: tuning.shortened(factor, fixed) for name, tuning in plan.stages.items()}
        return replace(plan, stages=stages, cut_to=monitor.time_limit)

    factor, allowed = 1.0, max(monitor.seconds_left(), 1.5 * seconds(cut(1e-3)))
    while factor > 1e-3 and seconds(cut(factor)) > allowed:
        factor *= 0.8
    chosen = cut(monitor.recall_in_time("share of the chains", factor))
    monitor.foresee(FIRST_WORK, seconds(chosen))
    return chosen


def _first_round_seconds(
    estimator: Estimator, sampler: Sampler, config: CompareConfig, plan: Plan
) -> float:
    """Forecast it at the pace of the trials, with the estimator's work besides the chains."""
    executor, costs = sampler.executor, sampler.costs
    count = 2 if executor.hardware.accelerated else max(executor.batching.size, 2)
    count = min(count, config.datasets or count)
    jobs, _ = estimator.jobs(plan, DatasetStream(0), config.first_dataset + np.arange(count))
    rest = estimator.operations(costs, plan) - Estimator.operations(estimator, costs, plan)
    rate = executor.batching.workers * executor.speed * costs.rate
    return sampler.seconds_for(jobs.values()) + count * max(rest, 0) / rate


def mended(plan: Plan, records: pd.DataFrame, config: CompareConfig, since: int = 0) -> Plan:
    """Mend the pilot's own settings, where a run has met faults that the trials were too few to
    show. The first records, up to `since`, were made by another plan.

    Where a bias in an estimate has come to matter, or too many chains stall, a stage gets half the
    step or twice the draws. Only later datasets get these, so none is chosen by its own outcome.
    """
    count, since = checks.last_review(len(records)), max(since, plan.mended_after)
    if count <= since:
        return plan
    # Rounds on different machines end at different counts, but the reviews do not.
    reviewed, tunings = records.iloc[:count], plan.latest().stages
    watched = reviewed[select(reviewed, ESTIMATE)]
    stages = {"step_size": checks.too_long_steps(reviewed.iloc[since:], tunings), "draws": set()}
    for bias in biases.of_chains(reviewed.iloc[since:], config.samples):
        if bias.setting and biases.in_errors(bias.sizes, watched).max() > biases.LIMIT:
            stages[bias.setting] |= tunings.keys() & bias.stages
    new = {}
    for name in () if config.step_size or config.leapfrog_steps else stages["step_size"]:
        if 2 * tunings[name].leapfrog_steps <= MAX_STEPS:  # A shorter trajectory would lengthen τ.
            new[name] = tunings[name].refined(2, None)
    for name in () if config.draws else stages["draws"]:
        new[name] = replace(new.get(name, tunings[name]), draws=2 * tunings[name].draws)
    if not new:
        return plan
    entry = {"datasets": len(records), "stages": {k: new[k].to_dict() for k in sorted(new)}}
    return replace(plan, mended=[*(plan.mended or ()), entry])


def with_spreads(plan: Plan, estimator: Estimator, sampler: Sampler, config: CompareConfig) -> Plan:
    """Make records of the pilot's datasets where they are cheap, if the run is to have too few to
    show their spread. Small problems have the longest tails, so beside a run of less than a batch
    they get one batch at any cost. That takes no longer than the run."""
    (fewest, most), datasets = SPREAD_DATASETS, config.datasets or SHORT_RUN
    affordable = int(SPREAD_OPERATIONS / estimator.operations(sampler.costs, plan))
    batch = sampler.costs.natural_batch
    count = min(max(affordable, batch * (datasets < batch)), most)
    if datasets >= SHORT_RUN or count < fewest:
        return plan
    monitor = sampler.executor.monitor
    late = 2 * _first_round_seconds(estimator, sampler, config, plan) > monitor.seconds_left()
    if monitor.recall_in_time("the pilot's records are late", late):
        return plan
    # No fit has seen these datasets, and their odd numbers spare them the checks' chains.
    indices = 1001 + 2 * np.arange(count)
    outputs = estimator.run_chains(sampler, plan, DatasetStream(config.seed, pilot=True), indices)
    return replace(plan, spreads=spreads_of(estimator.records(outputs, sampler)))


def _centres(trial: Replicas) -> list[float]:
    rough = np.average(trial.mean("observables"), axis=0, weights=trial.weight)
    return np.nan_to_num(rough, posinf=0, neginf=0).tolist()
