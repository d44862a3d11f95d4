"""R-hat and the effective size, against ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from bnn_equiv.diagnostics.mixing import rhat_and_ess


@pytest.mark.parametrize("draws", [4, 5, 6, 8, 9, 10, 13, 14, 40, 64, 501])
@pytest.mark.parametrize("memory", [-0.8, 0, 0.6, 0.99])
def test_they_are_arvizs_for_any_length_and_memory(draws, memory):
    rng = np.random.default_rng(draws)
    values = lfilter([1], [1, -memory], rng.normal(size=(20, 3, rng.integers(2, 9), draws)))
    values[:5] += rng.normal(size=(*values[:5].shape[:-1], 1))  # These chains disagree.
    rhat, ess = rhat_and_ess(values)
    np.testing.assert_allclose(rhat, array_stats.rhat(values, method="split"), rtol=1e-9)
    np.testing.assert_allclose(ess, array_stats.ess(values, method="mean"), rtol=1e-9)


def test_chains_that_stand_apart_have_the_worst_rhat_and_equal_ones_their_full_size():
    apart, equal = np.arange(2.0)[:, None] + np.zeros(8), np.ones((2, 8))
    rhat, ess = rhat_and_ess(np.array([apart, equal]))
    assert (rhat[0], ess[1]) == (99, 16)
