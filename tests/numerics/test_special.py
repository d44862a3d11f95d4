"""The normal distribution function on the device, against SciPy's."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from bnn_equiv.numerics.special import log_ndtr, ndtr


@pytest.mark.parametrize(("kind", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-11)])
def test_values_and_slopes_hold_far_into_both_tails(kind, tolerance):
    z = np.linspace(-60, 12, 1441).astype(kind)
    with jax.enable_x64(kind is np.float64):
        value, slope = jax.jit(lambda z: jax.jvp(log_ndtr, (z,), (1 + 0 * z,)))(z)
        plain = ndtr(z)
    z = z.astype(float)
    exact = special.log_ndtr(z)
    np.testing.assert_allclose(value, exact, tolerance, tolerance)
    np.testing.assert_allclose(plain, special.ndtr(z), 10 * tolerance, np.finfo(kind).tiny)
    # The slope is the exponential of a difference, and so has the logarithm's absolute error.
    np.testing.assert_allclose(slope, np.exp(stats.norm.logpdf(z) - exact), 30 * tolerance, 1e-30)
