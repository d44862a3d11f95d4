"""From the pilot's trials, on datasets of its own, to a plan."""

from dataclasses import replace
from functools import partial

import numpy as np

from bnn_equiv.config.sampling import CompareConfig
from bnn_equiv.estimators.estimator import Estimator
from bnn_equiv.estimators.plan import Plan, Tuned
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.pilot.starts import tuner_for
from bnn_equiv.pilot.trials import Pilot, Trials
from bnn_equiv.problems.cases import NETWORK, Source, Stage
from bnn_equiv.records.averaging import SHORT_RUN, spreads_of
from bnn_equiv.sampling.samplers import choose_sampler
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
    estimator: Estimator, pilot: Pilot, config: CompareConfig, *, may_switch: bool = False
) -> Plan:
    """If the run `may_switch` to a plain estimator that is cheaper, raise OutdoneError."""
    problem, sampler = estimator.problem, pilot.sampler
    (t_nodes, layout), source = estimator.lay_out(config), Source(config.seed, pilot=True)

    def tune(stage: Stage) -> Trials[Tuned]:
        tuner = tuner_for(pilot, partial(estimator.cases, source, stage), layout.starts)
        draws_per_tau = estimator.draws_per_tau(layout, stage)
        return tuner.tune(draws_per_tau, estimator.log_weight_variance(layout))

    tuned = pilot.run({x: tune(x) for x in estimator.piloted(layout)})
    tunings = {stage: each.tuning for stage, each in tuned.items()}
    for stage in [x for x in layout.stages if x not in tuned]:
        tuning = estimator.borrow(layout, stage, tunings)
        tunings[stage] = replace(tuning, draws=config.draws or tuning.draws)
    calibration = estimator.calibrate(sampler, source, layout, tuned, pilot.allowance.calibration)
    if calibration.outdone and may_switch:
        raise OutdoneError
    return Plan(
        sampler=choose_sampler(config, problem.student),
        estimator=estimator.stored_name(layout),
        precision=sampler.executor.hardware.precision,
        chains=sampler.costs.chains,
        test_points=problem.test_points,
        t_nodes=t_nodes,
        stages={stage.name: tunings[stage] for stage in layout.stages},
        input_sets=calibration.input_sets,
        controls=calibration.coefficients,
        observable_centres=_centres(tuned[NETWORK].trial),
    )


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
    # No fit has seen these datasets, and their odd numbers spare them the checks' chains.
    indices = 1001 + 2 * np.arange(count)
    outputs = estimator.run_chains(sampler, plan, Source(config.seed, pilot=True), indices)
    return replace(plan, spreads=spreads_of(estimator.records(outputs, sampler)))


def _centres(trial: Replicas) -> list[float]:
    if "observables" not in trial.teacher:
        return []
    rough = np.average(trial.mean("observables"), axis=0, weights=trial.weight)
    return np.nan_to_num(rough, posinf=0, neginf=0).tolist()
