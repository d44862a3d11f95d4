"""The driver on a Gaussian posterior, whose moments are known."""

from functools import cache, partial
from threading import Event
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bnn_equiv.diagnostics import mixing
from bnn_equiv.execution.sampler import ChainStream
from bnn_equiv.pilot.tuner import autocorrelation_time
from bnn_equiv.sampling.driver import Batch, Spread, Start, chain_calls
from bnn_equiv.sampling.numpyro_kernels import NUTS
from bnn_equiv.sampling.schedule import Schedule, memory
from bnn_equiv.sampling.split_hmc import SPLIT_HMC
from bnn_equiv.sampling.summary import TRACE_LENGTH
from tests.oracles import Known, assert_agrees, mean_of


class Gaussian(NamedTuple):
    """The posterior N(3k/(1+k), 1/(1+k)) in each of four coordinates."""

    stiffness: jax.Array

    @property
    def posterior(self):
        return self

    def evaluate(self, q):
        return -self.stiffness * jnp.sum((q - 3) ** 2) / 2, -self.stiffness * (q - 3)

    def read(self, key, q):
        return {"probes": q, "outer": jnp.outer(q[:2], q[1:])}


class Rows(NamedTuple):
    index: np.ndarray
    step_size: np.ndarray


def prepare(stiffness, row):
    start_key, key = jax.random.split(jax.random.key(row.index))
    q = (3 * stiffness + jnp.sqrt(1 + stiffness) * jax.random.normal(start_key, (4,))) / (
        1 + stiffness
    )
    return Start(Gaussian(stiffness), key, q, Gaussian(stiffness).read(key, q))


def rows(step_size):
    return Rows(np.arange(400, dtype=np.int32), np.full(400, step_size, np.float32))


@cache
def programs(kernel):
    made = chain_calls(Spread(), kernel, prepare, 2, np.float32(0), rows(0))
    return {name: f.lower(*arguments).compile() for name, (f, arguments) in made.items()}


def sample(schedule, *, kernel=SPLIT_HMC, stiffness=8, step_size=0.2, chunk=1000):
    batch = Batch(programs(kernel), np.float32(stiffness), rows(step_size), schedule)
    list(batch.advance(schedule.transitions, chunk))
    return batch.collect()[0]


def test_the_length_of_a_chunk_changes_nothing():
    schedule = Schedule(steps=3, warmup=2, draws=9, annealed_burn_in=6)
    jax.tree.map(np.testing.assert_array_equal, sample(schedule), sample(schedule, chunk=4))


def test_a_stream_has_each_draws_own_events_and_resumes_at_any_draw_of_its_last_take():
    schedule = Schedule(3, 0, 9, annealed_burn_in=6)
    begin = partial(Batch, programs(SPLIT_HMC), np.float32(8), rows(0.4), schedule)
    stream = ChainStream(begin, 4, 0, None)
    draws = stream.take(5, Event()) + stream.take(4, Event())
    whole, events = sample(schedule, step_size=0.4), sum(each.events for each in draws)
    np.testing.assert_allclose(events[..., 0], whole.acceptance, rtol=1e-6)
    np.testing.assert_array_equal(events[..., 1], whole.moves)
    for first in 5, 7:
        resumed = ChainStream(begin, 1, first, stream.snapshot).take(2, Event())
        jax.tree.map(np.testing.assert_array_equal, resumed, draws[first : first + 2])


def test_the_running_moments_are_those_of_the_draws():
    summary = sample(Schedule(3, 2, 20))
    np.testing.assert_allclose(summary.mean["probes"], summary.trace.mean(axis=2), atol=1e-5)
    np.testing.assert_allclose(summary.scatter["probes"], 20 * summary.trace.var(axis=2), atol=1e-4)
    q = summary.trace[:, :, -1]
    np.testing.assert_allclose(
        summary.last["outer"], q[..., :2, None] * q[..., None, 1:], rtol=1e-6
    )


@pytest.mark.parametrize("draws", [65, 130, 1000])
def test_a_long_chain_keeps_only_a_short_full_trace(draws):
    trace = sample(Schedule(3, 0, draws)).trace
    assert TRACE_LENGTH / 2 < trace.shape[2] <= TRACE_LENGTH
    assert trace.all()


@pytest.mark.parametrize("kernel", [SPLIT_HMC, NUTS], ids=["rotation", "nuts"])
def test_chains_from_the_prior_arrive_while_the_power_changes_under_them(kernel):
    summary = sample(Schedule(3, 10, 10, annealed_burn_in=20), kernel=kernel)
    assert_agrees(mean_of(summary.mean["probes"].ravel()), Known(8 / 3), max_se=0.005)
    assert_agrees(
        mean_of((summary.last["probes"].ravel() - 8 / 3) ** 2), Known(1 / 9), max_se=0.005
    )
    assert summary.moves.min() > 5


def test_the_autocorrelation_time_and_memory_of_a_known_process():
    """On the prior a rotation by h is an autoregression with coefficient E cos h."""
    decay = (np.sin(1.2) - np.sin(0.8)) / 0.4
    tau = (1 + decay) / (1 - decay)
    summary = sample(Schedule(1, 30, 400), stiffness=0, step_size=1.0)
    relative_se = np.sqrt(2 / 1600)
    assert autocorrelation_time(summary, "probes", 400) == pytest.approx(tau, rel=4 * relative_se)
    assert memory(tau, 2, 5) == pytest.approx(np.mean(decay ** np.arange(3, 8)))


def test_sound_chains_mix_and_slow_ones_do_not():
    sound = mixing.mixing((sample(Schedule(3, 5, 40)),))
    slow = mixing.mixing((sample(Schedule(1, 5, 40), step_size=0.01),))
    assert sound["rhat"].max() < 1.2 < slow["rhat"].min()
    assert sound["ess"].min() > 20 > slow["ess"].max()


def test_a_chain_that_never_moves_has_no_effective_draws():
    summary = sample(schedule := Schedule(3, 5, 40), stiffness=1e6, step_size=1.0)
    assert (mixing.movement(summary, schedule)["frozen"] == 1).all()
    found = mixing.mixing((summary,))
    assert (found["ess"] == 0).all()
    assert (found["rhat"] == mixing.WORST_RHAT).all()
