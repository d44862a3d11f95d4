import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.hmc import hmc

from bnn_equiv.sampling.kernel import State
from bnn_equiv.sampling.numpyro_kernels import HMC, NUTS, _jittered
from bnn_equiv.sampling.split_hmc import SPLIT_HMC


def flat(q):
    return 0 * q[0], 0 * q


@partial(jax.jit, static_argnums=(0, 1, 2))
def move(kernel, evaluate, size, step_size, steps):
    """One transition each from 200 draws of the prior."""

    def one(keys):
        q = jax.random.normal(keys[0], (size,))
        state, info = kernel.transition(keys[1], State(q, *evaluate(q)), evaluate, step_size, steps)
        return jnp.mean(q * state.position), info

    return jax.lax.map(one, jax.random.split(jax.random.key(0), (200, 2)))


def test_rotation_is_exact_on_the_prior_even_with_many_weights_in_float32():
    overlap, info = move(SPLIT_HMC, flat, 100_000, math.pi / 2, 1)
    assert (info.acceptance == 1).all()
    assert abs(overlap.mean()) < 4 * overlap.std() / math.sqrt(200) < 0.06


def test_a_trajectory_into_nan_is_a_rejected_divergence():
    def broken(q):
        return jnp.nan * q[0], jnp.nan * q

    overlap, info = move(SPLIT_HMC, broken, 1000, 0.5, 2)
    assert info.diverged.all()
    assert not info.acceptance.any()
    assert np.isfinite(overlap).all()


@pytest.mark.parametrize("steps", [1, 7, 31])
def test_nuts_takes_no_more_steps_than_it_is_given(steps):
    calls = []

    def counted(q):
        jax.debug.callback(lambda: calls.append(1))
        return flat(q)

    q = jnp.ones(5)
    run = jax.jit(lambda key: NUTS.transition(key, State(q, *flat(q)), counted, 1e-3, steps))
    run(jax.random.key(0))
    jax.effects_barrier()
    assert len(calls) == steps + 1  # The last refreshes ℓ at the chosen point.


def test_hmc_makes_the_transitions_of_numpyros_own(float64):
    def evaluate(q):
        return jax.value_and_grad(lambda q: -jnp.sum(jnp.cosh(2 * q - 1)))(q)

    def both(key):
        q = jax.random.normal(jax.random.fold_in(key, 9), (3,)) / 2
        state = State(q, *evaluate(q))
        size = _jittered(jax.random.split(key)[0], 0.35)
        initialise, sample = hmc(lambda q: q @ q / 2 - evaluate(q)[0], algo="HMC")
        fixed = {"adapt_step_size": False, "adapt_mass_matrix": False, "trajectory_length": None}
        own_key = jax.random.split(key)[1]
        theirs = sample(initialise(q, 0, step_size=size, num_steps=4, rng_key=own_key, **fixed))
        ours, info = HMC.transition(key, state, evaluate, 0.35, 4)
        return (ours.position, info.acceptance), (theirs.z, theirs.accept_prob), theirs.z == q

    ours, theirs, stayed = jax.jit(jax.vmap(both))(jax.random.split(jax.random.key(0), 50))
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-8, atol=1e-12), ours, theirs)
    assert 0 < stayed.mean() < 1
