"""The shared arithmetic, and the choice between estimators that rests on it."""

import numpy as np
import pytest

from bnn_equiv.commands.compare import set_up
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sampling import ErrorConfig
from bnn_equiv.estimators.plan import Tuned
from bnn_equiv.estimators.reduction import Load, regress
from bnn_equiv.estimators.surrogate import plain_load
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.pilot.planning import make_plan, pilot_for
from bnn_equiv.problems.cases import DatasetStream

POOR_SURROGATE = {"d": 8, "n": 32, "gain": 3, "noise": 0.01, "readout": "tanh"}


def test_a_regression_ignores_scales_offsets_and_a_column_that_is_only_rounding():
    rng = np.random.default_rng(0)
    design = 5 + rng.normal(size=(200, 3)) * [1e3, 1e-3, 1e-8]
    target = 7 + design @ [2e-3, -3e3, 0]
    np.testing.assert_allclose(regress(design, target), [2e-3, -3e3, 0], rtol=1e-3)


def test_a_regression_on_a_trial_that_overflowed_gives_no_weights():
    design = np.random.default_rng(0).normal(size=(50, 2))
    assert not regress(design, np.append(design[1:, 0], np.nan)).any()


def test_neymans_number_of_copies_has_the_least_cost():
    chains, one = Load(2.0, 900.0), Load(8.0, 25.0)
    best = min(range(1, 64), key=lambda count: (chains + one.repeated(count)).cost)
    assert one.copies_beside(chains) == best == 12
    assert one.copies_beside(chains, most=5) == 5


def run(options, estimator, datasets):
    """The chains and the records of some datasets, and the sampler that made them."""
    config = resolve(None, options | {"estimator": estimator}, ErrorConfig)
    chosen, resources = set_up(config)
    sampler = Sampler(chosen, resources)
    pilot = pilot_for(chosen, sampler, config, 25)
    pilot.prepare()
    plan = make_plan(chosen, pilot, config)
    outputs = chosen.run_chains(sampler, plan, DatasetStream(0), np.arange(64, 64 + datasets))
    return chosen, sampler, outputs, chosen.records(outputs, sampler)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "surrogate"),
        ({"noise": 1e-3}, "general"),
        ({"n": 64}, "general"),
        ({"n": 64, "readout": "probit"}, "surrogate"),
    ],
)
def test_auto_passes_over_the_surrogate_where_the_labels_reveal_the_units(options, name):
    assert set_up(resolve(None, POOR_SURROGATE | options))[0].name == name


@pytest.mark.thorough
@pytest.mark.exhaustive
def test_there_the_plain_estimator_costs_less():
    def cost(name, datasets):
        chosen, sampler, outputs, records = run(POOR_SURROGATE | {"n": 64}, name, datasets)
        return records["network_error"].var() * chosen.operations(sampler.costs, outputs.plan)

    assert cost("general", 96) < cost("surrogate", 48)


@pytest.mark.thorough
def test_the_surrogate_knows_what_the_plain_estimator_would_cost():
    """Here the surrogate is poor, and the two cost about the same. `auto` keeps it only while its
    cost is under 1.5 times this forecast."""
    surrogate, sampler, outputs, _ = run(POOR_SURROGATE, "surrogate", 64)
    forecast = Load()
    for end in outputs.layout.ends:
        tuned = Tuned(outputs.plan.stages[end.name], outputs.chains[end])
        forecast += plain_load(surrogate.problem, tuned, sampler.costs, end)

    _, sampler, outputs, records = run(POOR_SURROGATE, "general", 256)
    network, glm = (
        sampler.costs.chains_of(outputs.plan.stages[name].schedule()) for name in ("network", "glm")
    )
    measured = Load(records["error_gap"].var(), network + glm / 3)
    assert 1 / 2 < forecast.cost / measured.cost < 2
