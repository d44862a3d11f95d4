import math

import jax.numpy as jnp
import pytest
from scipy.stats import norm

from bnn_equiv.model.activations import BUILT_IN, get_activation, wide_kernel


def layered_constants(activation, gains, mean_square):
    return wide_kernel(activation, gains, mean_square, intercept=False)[:2]


@pytest.mark.parametrize("gain", [0.5, 3.0, 1e3])
def test_erf_follows_its_closed_recursion(gain):
    rho, signal = 1.0, 1.0
    for _ in range(4):
        variance = gain**2 * signal
        rho *= 2 * gain / math.sqrt(math.pi * (1 + 2 * variance))
        signal = 2 / math.pi * math.asin(2 * variance / (1 + 2 * variance))
    found = layered_constants(BUILT_IN["erf"], (gain,) * 4, 1.0)
    assert found == pytest.approx((rho, signal - rho**2), rel=1e-10)


@pytest.mark.parametrize(
    ("name", "rho", "signal"),
    [("relu", 1 / 8, 1 / 8), ("sign", (2 / math.pi) ** 1.5, 1), ("linear", 1, 1)],
)
def test_three_layers_of_a_piecewise_linear_activation(name, rho, signal):
    found = layered_constants(BUILT_IN[name], (1.0,) * 3, 1.0)
    assert found == pytest.approx((rho, signal - rho**2), rel=1e-11, abs=0)


def test_a_jump_and_a_kink_away_from_zero():
    jump = get_activation(lambda x: jnp.where(x > 0.377, 1.0, 0.0))
    rho = norm.pdf(0.377)
    assert layered_constants(jump, (1.0,), 1.0) == pytest.approx(
        (rho, norm.sf(0.377) - rho**2), rel=1e-11
    )
    kink = get_activation(lambda x: jnp.clip(x, -0.7, 0.7))
    assert layered_constants(kink, (1.0,), 1.0)[0] == pytest.approx(
        2 * norm.cdf(0.7) - 1, rel=1e-11
    )


@pytest.mark.parametrize("bias", [1e-6, 0.3])
def test_a_jump_away_from_zero_is_found_behind_a_bias(bias):
    """With c ~ N(0, bias), ρ² is the mean of the squared normal density at 0.377 − c."""
    found = wide_kernel(get_activation(lambda x: 1.0 * (x > 0.377)), (1.0,), 1.0, (bias,))
    square = norm.pdf(0.377, scale=math.sqrt(bias + 0.5)) / (2 * math.sqrt(math.pi))
    mean = norm.sf(0.377, scale=math.sqrt(1 + bias))
    assert (found.rho**2, found.mean) == pytest.approx((square, mean), rel=2e-6)
