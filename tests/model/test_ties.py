"""A pre-output that lies exactly on a channel's jump, as a sum of signs often does."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bnn_equiv
from tests.helpers import make_model, thorough
from tests.oracles import Known, assert_agrees


@pytest.mark.parametrize("gain", [1e-3, 1, 100])
@pytest.mark.parametrize("readout", ["sign", jnp.sign, lambda s: 1.0 * (s > 0)])
def test_the_order_of_a_sum_does_not_decide_the_side_of_a_jump(readout, gain):
    model = make_model(activation="linear", readout=readout, gain=gain)
    rng = np.random.default_rng(0)
    for p in 6, 10, 200:
        signs = rng.permuted(np.tile([-1, 1], (500, p // 2)), axis=1)
        s = np.cumsum(signs * gain / math.sqrt(p), axis=1, dtype=np.float32)[:, -1]
        assert p == 6 or (s.min() < 0 < s.max())
        s, zero = jnp.asarray(s), jnp.zeros(len(s))
        np.testing.assert_array_equal(model.labels(s, zero), model.labels(zero, zero))
        np.testing.assert_array_equal(model.moments(s), model.moments(zero))
        np.testing.assert_array_equal(*(model.log_likelihood(zero + 1, x) for x in (s, zero)))
    small = jnp.array([-1e-3, 1e-3]) * gain
    assert np.diff(model.moments(small)[0]) > 0


@pytest.mark.parametrize(
    ("activation", "p", "last", "sampler", "plus"),
    [
        ("sign", 8, "ones", "auto", stats.binom.sf(3, 8, 0.5)),
        thorough("sign", 6, "signs", "crank", stats.binom.sf(2, 6, 0.5)),
        thorough("relu", 2, "signs", "blocks", 5 / 8),
    ],
)
def test_the_information_in_tied_labels_is_their_entropy(activation, p, last, sampler, plus):
    """With orthogonal inputs and a fixed last layer the labels are independent, and +1 at a tie."""
    result = bnn_equiv.compare(
        d=4,
        p=p,
        n=3,
        inputs="orthogonal",
        activation=activation,
        second_layer=last,
        readout="sign",
        noise=0.02,
        sampler=sampler,
        datasets=128,
        quiet=True,
    )
    entropy = stats.bernoulli.entropy(plus)
    assert_agrees(result.estimates["network_mutual_information"], Known(entropy), max_se=0.02)
