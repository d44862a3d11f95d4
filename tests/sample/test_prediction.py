"""The program that predicts, and its standard errors on chains whose memory is known."""

import jax
import numpy as np
import pytest
from scipy import signal

from bnn_equiv.commands.sample.annealing import Annealed
from bnn_equiv.estimators.prediction import Networks, Predictive
from bnn_equiv.execution import executor
from tests.helpers import make_model

ROWS, CHAINS = 1500, 8


@pytest.mark.parametrize(("tau", "draws"), [(1, 32), (5, 160), (5, 50)])
def test_the_standard_error_matches_the_scatter_of_correlated_chains(tau, draws):
    """Each row's prediction is its own autoregressive series, of mean 0."""
    decay, rng = (tau - 1) / (tau + 1), np.random.default_rng(8)
    series = signal.lfilter([1], [1, -decay], rng.normal(size=(50 + draws, CHAINS, 1, ROWS)), 0)
    predictor = Predictive(make_model(d=ROWS, p=1, activation="linear"), np.eye(ROWS), CHAINS)
    for W in series[50:]:
        predictor.add(Networks(W, *np.ones((2, CHAINS, 1))), np.arange(CHAINS))
    found = predictor.result()
    # The left side has a relative standard error of 1/√(2 ROWS).
    ratio = np.sqrt(np.mean(found.mean**2) / np.mean(found.se**2))
    assert 0.8 < ratio < 1 + 4 / np.sqrt(2 * ROWS)


def test_predictions_get_the_compilers_options_and_smaller_batches_if_memory_runs_out(monkeypatch):
    rng, compile_, given = np.random.default_rng(1), jax.stages.Lowered.compile, []
    X, W, a = rng.normal(size=(101, 3)), rng.normal(size=(2, 5, 3)), rng.normal(size=(2, 5))
    options = {"xla_backend_optimization_level": 0}

    def cramped(lowered, options):
        given.append(options)
        program = compile_(lowered, options)

        def run(shared, rows):
            if len(rows[0]) > 30:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
            return program(shared, rows)

        run.memory_analysis = program.memory_analysis
        return run

    monkeypatch.setattr(executor, "compiler_options", lambda *_: options)
    monkeypatch.setattr(jax.stages.Lowered, "compile", cramped)
    predictor = Predictive(make_model(d=3, p=5), X, 2)
    for _ in range(2):
        predictor.add(Networks(W, a, a), np.arange(2))
    assert given == [options] * 3, "for batches of 101, 50 and 25 rows"
    known = np.einsum("kp,kpn->kn", a, np.tanh(W @ X.T)) / np.sqrt(5)
    np.testing.assert_allclose(predictor.by_chain(), known, rtol=1e-12)


def alarms(forward, reverse=()):
    findings = Annealed(forward, np.array(reverse)).findings("ln Z")
    return " ".join(each.text for each in findings if each.serious)


def test_annealing_that_cannot_be_trusted_is_an_alarm():
    z = np.random.default_rng(9).normal(size=(2, 200))
    forward, reverse = 0.5 * z + [[-0.125], [0.125]]
    assert not alarms(forward, reverse)
    assert "differ by" in alarms(forward, reverse + 1)
    assert "probably too low" in alarms(10 * forward)
    assert "non-finite" in alarms(np.append(forward, np.nan))
