"""The program that predicts, and its standard errors on chains whose memory is known."""

import jax
import numpy as np
import pytest
from scipy import signal

from bnn_equiv.commands.sample.annealing import Annealed
from bnn_equiv.estimators.prediction import Predictive
from bnn_equiv.execution import executor
from tests.helpers import make_model

ROWS, CHAINS = 1500, 8


def networks(W, a):
    return {"W": W, "a": a, "a_mean": a}


@pytest.mark.parametrize(("tau", "draws"), [(1, 32), (5, 160), (5, 50)])
def test_the_standard_error_matches_the_scatter_of_correlated_chains(tau, draws):
    """Each row's prediction is its own autoregressive series, of mean 0."""
    decay, rng = (tau - 1) / (tau + 1), np.random.default_rng(8)
    series = signal.lfilter([1], [1, -decay], rng.normal(size=(50 + draws, CHAINS, 1, ROWS)), 0)
    predictor = Predictive(make_model(d=ROWS, p=1, activation="linear"), np.eye(ROWS), CHAINS)
    for W in series[50:]:
        predictor.add(networks(W, np.ones((CHAINS, 1))), np.arange(CHAINS))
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
        predictor.add(networks(W, a), np.arange(2))
    assert given == [options] * 3, "for batches of 101, 50 and 25 rows"
    known = np.einsum("kp,kpn->kn", a, np.tanh(W @ X.T)) / np.sqrt(5)
    np.testing.assert_allclose(predictor.by_chain(), known, rtol=1e-12)


def test_an_evidence_that_cannot_be_trusted_is_left_out_but_for_its_bounds():
    z = np.random.default_rng(9).normal(size=(2, 200))
    forward, reverse = 0.5 * z + [[-0.125], [0.125]]
    sound = Annealed(forward, reverse, ends=z[0])
    assert sound.beside(z[1]).estimates("Z", 0).keys() == {"Z", "Z_lower", "Z_upper"}
    failures = {
        "differ by": sound._replace(reverse=reverse + 1),
        "probably be too low": sound._replace(forward=10 * forward),
        "missed the fit": sound.beside(z[1] + 4),
    }
    for cause, annealed in failures.items():
        assert cause in annealed.failure
        assert annealed.estimates("Z", 0).keys() == {"Z_lower", "Z_upper"}
    assert "not finite" in sound._replace(forward=np.append(forward, np.nan)).failure


def test_chains_in_modes_of_their_own_give_the_error_of_their_spread_after_the_warm_up():
    rng, ones = np.random.default_rng(2), np.ones((CHAINS, 1))
    modes, model = rng.normal(size=(CHAINS, 1, 3)), make_model(d=3, p=1, activation="linear")
    predictor = Predictive(model, np.eye(3), CHAINS, apart=True)
    for draw in range(40):
        predictor.add(networks(modes + 9 * (draw < 16), ones), np.arange(CHAINS))
    found, each = predictor.result(first=16), modes[:, 0]
    assert found.mean == pytest.approx(each.mean(axis=0))
    assert found.se == pytest.approx(each.std(axis=0, ddof=1) / np.sqrt(CHAINS))
    assert found.sd**2 == pytest.approx(model.noise + each.var(axis=0, ddof=1))
