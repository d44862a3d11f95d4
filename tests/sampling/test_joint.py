"""A teacher moved by a correct kernel is still a draw from the prior, jointly with its labels."""

import numpy as np
import pytest

import bnn_equiv
from bnn_equiv.execution import hardware, resources
from bnn_equiv.sampling import split_hmc
from bnn_equiv.sampling.schedule import Schedule, Temperatures
from tests.helpers import TINY, exhaustive, make_sampler, sample_at
from tests.oracles import mean_of

pytestmark = pytest.mark.thorough


def too_hot(key, state, target, step_size, steps):
    hot = target._replace(power=0.7 * target.power)
    state, info = split_hmc.plain(key, state.scaled(0.7), hot, step_size, steps)
    return state.scaled(1 / 0.7), info


def never_rejects(key, state, target, step_size, steps):
    def follow(h, start):
        end, momentum, gained = split_hmc.orbit(target, steps, h, start)
        return end, momentum, gained - 1e9

    return split_hmc.hamiltonian(key, state, step_size, follow)


def wrong_kernel(move):
    return split_hmc.SPLIT_HMC._replace(transition=move)


def deviations(sampler, t, tempered=None, steps=3, **options):
    """Known means of the joint law, as distances in standard errors. The step is coarse on
    purpose, so that the accept step has work to do."""
    runner = make_sampler(**TINY | options, sampler=sampler)
    step_size = 0.8 if sampler == "collapsed" else 0.45
    schedule = Schedule(steps, 9, 1, tempered=tempered)
    chains = sample_at(runner, schedule, datasets=20_000, step_size=step_size, t=t)
    last = {name: value[:, 0] for name, value in chains.summary.last.items()}
    statistics = [
        last["norm"] - 1,
        last["loss"] - 1,
        # The noise is independent of the signal.
        np.mean(last["residual"] * last["fit"], axis=1),
        np.mean(last["fit"] ** 2 - chains.teacher["fit"] ** 2, axis=1),
    ]
    assert chains.summary.moves.mean() > 6, "the chains must move for this to be a test"
    return [mean_of(chains.weight * each) for each in statistics]


@pytest.mark.parametrize("t", [0.0, 0.4])
@pytest.mark.parametrize("sampler", ["collapsed", "rotation", "hmc", "nuts", "guided", "blocks"])
def test_a_correct_kernel_passes(sampler, t):
    for value, se in deviations(sampler, t):
        assert abs(value) < 4 * se < 0.03


@pytest.mark.parametrize("sampler", ["rotation", "guided", "blocks"])
def test_tempered_transitions_pass_on_a_crude_temperature_schedule(sampler):
    for value, se in deviations(sampler, 0.4, Temperatures((2, 1), (1, 2), 1.5)):
        assert abs(value) < 4 * se < 0.03


@pytest.mark.parametrize("t", [0.0, 0.4])
def test_a_heavy_linear_part_and_a_blurred_slope_pass(t):
    options = {"activation": "relu", "second_layer": "known", "p": 8}
    tempered = Temperatures((2, 1), (1, 2), 1.5) if t else None
    for value, se in deviations("extensive", t, tempered, **options):
        assert abs(value) < 4 * se < 0.03


@pytest.mark.parametrize(("steps", "half"), [(4, None), (3, "bfloat16"), (5, "float16")])
def test_two_stages_and_rounded_forces_pass(monkeypatch, steps, half):
    monkeypatch.setattr(hardware, "half_precision", lambda *_: half)
    for value, se in deviations("extensive", 0.3, steps=steps, second_layer="known", p=8):
        assert abs(value) < 4 * se < 0.03


@pytest.mark.parametrize("t", [0.0, 0.4, 1.0])
def test_sites_that_fit_only_roughly_pass(t):
    for value, se in deviations("sites", t, readout="tanh"):
        assert abs(value) < 4 * se < 0.03


@pytest.mark.parametrize("move", [too_hot, never_rejects])
def test_a_wrong_kernel_fails(monkeypatch, move):
    monkeypatch.setattr(resources, "get_kernel", lambda sampler: wrong_kernel(move))
    assert max(abs(value) / se for value, se in deviations("rotation", 0.0)) > 6


def test_the_random_walk_passes_on_deep_sign_units():
    for value, se in deviations("crank", 0.2, steps=9, activation="sign", depth=2):
        assert abs(value) < 4 * se < 0.04


@pytest.mark.parametrize("weights", exhaustive(["rademacher", "sparse:0.4"], "rademacher"))
def test_single_sites_pass_at_depth_with_biases(weights):
    options = {"weights": weights, "depth": 2, "activation": "relu", "bias_variance": 0.5}
    tempered = Temperatures((2, 1), (1, 2), 1.5) if weights == "rademacher" else None
    for value, se in deviations("single-site", 0.4, tempered, 1, estimator="general", **options):
        assert abs(value) < 4 * se < 0.06


@pytest.mark.exhaustive
def test_single_sites_pass_where_sums_of_signs_tie():
    options = {"weights": "rademacher", "inputs": "rademacher", "activation": "sign", "d": 6}
    for value, se in deviations("single-site", 0.0, None, 1, estimator="general", **options):
        assert abs(value) < 4 * se < 0.06


def test_a_run_with_a_wrong_kernel_is_unreliable(monkeypatch):
    monkeypatch.setattr(resources, "get_kernel", lambda sampler: wrong_kernel(too_hot))
    result = bnn_equiv.compare(**TINY, sampler="rotation", datasets=512)
    assert result.status == "unreliable"
    assert any("Nishimori" in warning for warning in result.warnings)
