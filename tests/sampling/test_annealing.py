"""Annealing and tempered transitions, on posteriors whose Z and modes are known."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from bnn_equiv.estimators.evidence import Bracket, log_mean_exp
from bnn_equiv.sampling.driver import Batch, Spread, Start, chain_calls
from bnn_equiv.sampling.schedule import NO_POWER, Schedule, Temperatures
from bnn_equiv.sampling.split_hmc import SPLIT_HMC
from tests.oracles import Known, assert_agrees, mean_of

pytestmark = pytest.mark.thorough

CENTRES, NOISE = np.array([-1.5, 0.8]), 0.01
LOG_PARTS = stats.norm.logpdf(CENTRES, scale=np.sqrt(1 + NOISE))
LOG_Z, LEFT = special.logsumexp(LOG_PARTS), special.softmax(LOG_PARTS)[0]
TEMPERATURES = Temperatures((6, 3, 3, 3, 3, 3, 3, 3), (1, 2, 2, 3, 4, 6, 8, 12), np.pi / 2)


class TwoModes(NamedTuple):
    """ℓ = ln Σ N(centre; q, NOISE), with over 60 nats between the modes."""

    noise: jax.Array

    @property
    def posterior(self):
        return self

    def evaluate(self, q):
        def log_likelihood(q):
            return jax.nn.logsumexp(jax.scipy.stats.norm.logpdf(CENTRES, q, jnp.sqrt(self.noise)))

        return jax.value_and_grad(log_likelihood)(q)

    def read(self, key, q):
        return {"probes": q}


class Rows(NamedTuple):
    index: np.ndarray
    step_size: np.ndarray


ROWS = Rows(np.arange(10_000, dtype=np.int32), np.full(10_000, 0.1, np.float32))


def prepare(noise, row):
    side, spread, key = jax.random.split(jax.random.key(row.index), 3)
    centre = jnp.where(jax.random.uniform(side) < LEFT, *CENTRES)
    q = (centre + jnp.sqrt(noise * (1 + noise)) * jax.random.normal(spread, (1,))) / (1 + noise)
    return Start(TwoModes(noise), key, q, {"probes": q})


@cache
def programs():
    made = chain_calls(Spread(), SPLIT_HMC, prepare, 2, np.float32(NOISE), ROWS)
    return {name: f.lower(*arguments).compile() for name, (f, arguments) in made.items()}


def run(schedule, chunk=1000):
    batch = Batch(programs(), np.float32(NOISE), ROWS, schedule)
    list(batch.advance(schedule.transitions, chunk))
    return batch.collect()


def weights(temperatures):
    forward = run(Schedule(2, 0, 0, forward=temperatures))[0].work.sum(axis=-1, dtype=float)
    return forward, -run(Schedule(2, 4, 0, reverse=temperatures))[0].work.sum(axis=-1, dtype=float)


@pytest.mark.parametrize(
    "temperatures", [TEMPERATURES, TEMPERATURES.with_total(8), replace(TEMPERATURES, most_steps=1)]
)
def test_any_temperature_schedule_gives_bounds_and_weights_whose_mean_is_z(temperatures):
    forward, reverse = weights(temperatures)
    assert_agrees(log_mean_exp(forward.ravel()), Known(LOG_Z), max_se=0.02)
    assert forward.mean() + 0.05 < LOG_Z < reverse.mean() - 0.05


def test_a_long_temperature_schedule_closes_the_bounds_around_z():
    bracket = Bracket.of(*weights(TEMPERATURES.scaled(16)))
    assert np.mean(bracket.upper - bracket.lower) < 0.1
    assert_agrees(mean_of(bracket.value), Known(LOG_Z), max_se=0.002)


def test_tempered_transitions_cross_between_modes_and_keep_their_weights():
    local, start = run(Schedule(2, 11, 1))
    np.testing.assert_array_equal(local.last["probes"][:, 0] < 0, start["probes"] < 0)

    summary, start = run(Schedule(2, 11, 1, tempered=TEMPERATURES))
    q = summary.last["probes"][..., 0]
    left, began_left = (q < 0).mean(axis=1), start["probes"][:, 0] < 0
    for each in began_left, ~began_left:
        assert_agrees(mean_of(left[each]), Known(LEFT), max_se=0.007)
    assert_agrees(mean_of((q[q > 0] * 1.01 - 0.8) ** 2), Known(1.01 * NOISE), max_se=2e-4)


def test_a_draw_has_moved_if_only_its_tempered_transition_was_accepted():
    schedule, too_long = Schedule(2, 0, 1, tempered=TEMPERATURES), 10 * ROWS.step_size
    batch = Batch(programs(), np.float32(NOISE), ROWS._replace(step_size=too_long), schedule)
    list(batch.advance(schedule.transitions, 1000))
    acceptance, moved, *_ = np.moveaxis(batch.chains.events, -1, 0)
    np.testing.assert_array_equal(moved, batch.collect()[0].moves > 0)
    assert 0.1 < moved[acceptance == 0].mean() < 0.9


def test_the_length_of_a_chunk_changes_no_tempered_chain():
    schedule = Schedule(2, 1, 2, forward=TEMPERATURES, tempered=TEMPERATURES)
    jax.tree.map(np.testing.assert_array_equal, run(schedule), run(schedule, chunk=7))


@pytest.mark.parametrize("seed", range(20))
def test_an_excursion_is_a_palindrome_whose_power_is_the_sum_of_its_rises(seed):
    rng = np.random.default_rng(seed)
    rungs, steps = rng.integers(1, 9, (2, rng.integers(1, 7))).tolist()
    temperatures = Temperatures(tuple(rungs), tuple(steps), 1.5, most_steps=5)
    schedule = Schedule(3, 1, 2, tempered=temperatures)
    moves = schedule.moves(np.arange(schedule.end_of(0), schedule.end_of(1)))
    for column in "power", "step_size", "steps":
        np.testing.assert_array_equal(moves[column], moves[column][::-1])
    np.testing.assert_allclose(moves["power"], 1 + np.cumsum(moves["rise"]), atol=1e-12)
    assert moves["power"].min() == NO_POWER
    assert (moves["draw"][-1], (moves["draw"] >= 0).sum()) == (1, 1)
    assert schedule.all_steps == schedule.moves(np.arange(schedule.transitions))["steps"].sum()


def test_respacing_meets_its_aim_at_less_cost_than_scaling():
    temperatures, variances = Temperatures((10, 10, 10), (1, 4, 64), 1.5), np.array([4.0, 1.0, 1.0])
    respaced = temperatures.respaced(variances, 0.5)
    assert np.sum(variances * temperatures.rungs / respaced.rungs) == pytest.approx(0.5, rel=0.02)
    assert respaced.cost < 0.5 * temperatures.scaled(variances.sum() / 0.5).cost
