"""The standard errors of predictions, on chains whose memory is known."""

import numpy as np
import pytest
from scipy import signal

from bnn_equiv.commands.sample.annealing import Annealed
from bnn_equiv.estimators.prediction import Networks, Predictor
from tests.helpers import make_model

ROWS, CHAINS = 1500, 8


@pytest.mark.parametrize(("tau", "draws"), [(1, 32), (5, 160), (5, 50)])
def test_the_standard_error_matches_the_scatter_of_correlated_chains(tau, draws):
    """Each row's prediction is its own autoregressive series, of mean 0."""
    decay, rng = (tau - 1) / (tau + 1), np.random.default_rng(8)
    series = signal.lfilter([1], [1, -decay], rng.normal(size=(50 + draws, CHAINS, 1, ROWS)), 0)
    predictor = Predictor(make_model(d=ROWS, p=1, activation="linear"), np.eye(ROWS), CHAINS)
    for W in series[50:]:
        predictor.add(Networks(W, *np.ones((2, CHAINS, 1))), np.arange(CHAINS))
    found = predictor.result()
    # The left side has a relative standard error of 1/√(2 ROWS).
    ratio = np.sqrt(np.mean(found.mean**2) / np.mean(found.se**2))
    assert 0.8 < ratio < 1 + 4 / np.sqrt(2 * ROWS)


def alarms(forward, reverse=()):
    findings = Annealed(forward, np.array(reverse)).findings("ln Z")
    return " ".join(text for text, serious in findings if serious)


def test_annealing_that_cannot_be_trusted_is_an_alarm():
    z = np.random.default_rng(9).normal(size=(2, 200))
    forward, reverse = 0.5 * z + [[-0.125], [0.125]]
    assert not alarms(forward, reverse)
    assert "differ by" in alarms(forward, reverse + 1)
    assert "probably too low" in alarms(10 * forward)
    assert "non-finite" in alarms(np.append(forward, np.nan))
