"""The parts of the surrogate estimator, each against what it must equal."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special

from bnn_equiv.diagnostics import biases, checks
from bnn_equiv.estimators import surrogate_predictor as predictor
from bnn_equiv.estimators import surrogate_remainder as remainder
from bnn_equiv.estimators.surrogate import Surrogate, chain_rule
from bnn_equiv.problems.cases import NETWORK, DatasetStream
from tests.helpers import make_model, make_problem, thorough
from tests.oracles import Known, assert_agrees, gaussian_mean, mean_of


@pytest.mark.parametrize(
    "options",
    [{"readout": name} for name in ("identity", "tanh", "sign", "probit", "abs")]
    + [{"flip": 0.2}, {"readout": "probit", "flip": 0.2}],
    ids=str,
)
def test_the_smoothed_channel_is_a_law_with_the_right_mean_and_slope(options, float64):
    model = make_model(noise=0.2, **options)
    nodes, outcomes = predictor.count_nodes(model), model.channel.outcomes
    y = jnp.asarray(outcomes or np.linspace(-9, 9, 1801), float)
    step, centre, spread = 1 if outcomes else 0.01, jnp.full_like(y, 0.4), jnp.full_like(y, 0.3)
    law = predictor.smoothed(model, nodes, y, centre, spread)
    label = predictor.label(model, nodes, centre[:1], spread[:1])
    assert step * float(law.value.sum()) == pytest.approx(1, abs=1e-9)
    assert step * float(law.value @ y) == pytest.approx(float(label.mean[0]), abs=1e-7)
    assert step * float(law.slope @ y) == pytest.approx(float(label.slope[0]), abs=1e-3)

    def mean(z):
        return float(model.moments(jnp.asarray(0.4 + 0.3**0.5 * z))[0])

    exact = gaussian_mean(mean, kinks=(-0.4 / 0.3**0.5,))
    assert float(label.mean[0]) == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"readout": "probit", "activation": "relu"},
        thorough({"p": (4, 3), "side_information": 1, "covariance": "power:1"}),
        thorough({"second_layer": "ones", "activation": "relu", "flip": 0.1}),
        pytest.param({"p": (4, 3), "bias_variance": 0.5}, marks=pytest.mark.exhaustive),
    ],
    ids=str,
)
def test_every_control_variate_has_the_mean_zero_between_the_ends(options):
    problem = make_problem(**{"d": 3, "p": 4, "n": 5, "noise": 0.2} | options)
    estimator = Surrogate.build(problem, with_path=True)
    stage = chain_rule(NETWORK.at(0.3), problem.n)
    cases = estimator.cases(DatasetStream(0), stage, np.arange(600), 0.0)
    measure = jax.jit(jax.vmap(estimator.programs()["teachers"], (None, 0)))
    found = measure(estimator, cases)
    for values in np.column_stack([found["controls"].mean(axis=1), found["lengths"]]).T:
        assert_agrees(mean_of(values), Known(0), max_se=0.05)


def test_the_chains_noise_leaves_a_bias_in_the_divergence_far_below_its_correction():
    rng, law, truth = np.random.default_rng(0), np.array([0.5, 0.5]), np.array([0.7, 0.3])
    first = rng.beta(0.7 * 12, 0.3 * 12, (40_000, 4, 1, 16))
    ratio = np.concatenate([first, 1 - first], axis=2) / 0.5 - 1
    means = {"ratio": ratio, "ratio_slope": 0 * ratio, "mass": 0.5 + 0 * ratio, "drifts": 0 * ratio}
    chains = SimpleNamespace(summary=SimpleNamespace(mean=means))
    values, corrections = remainder.divergence(chains, [0.0, 0.0])
    exact = special.rel_entr(truth, law).sum()
    assert_agrees(mean_of(values), Known(exact), max_se=1e-4)
    assert abs(np.mean(values - corrections) - exact) > 6 * mean_of(values).se


def test_noisy_chains_give_the_misclassification_of_gaussian_posterior_means():
    """Unpooled, these chains would be off by 0.0006."""
    rng, model = np.random.default_rng(0), make_model(readout="probit")
    truth = 0.3 * rng.normal(size=(2000, 1, 1000))
    chains = truth + 0.3 * 0.45 * rng.normal(size=(2000, 4, 1000))
    means = {"prediction": chains, "guess": truth, "guess_slope": 0}
    means["drifts"] = np.zeros((1, 1, 2, 1))
    replicas = SimpleNamespace(summary=SimpleNamespace(mean=means))
    gains, noise = remainder.in_misclassification(replicas, [0.0, 0.0], model)
    best = np.mean(abs(truth)) / 2
    predicted = np.sqrt(best**2 + noise.mean() ** 2) - best
    assert predicted < 0.00016
    assert_agrees(mean_of(gains), Known(-predicted), max_se=2e-5)


@pytest.mark.parametrize(
    ("column", "shift", "words"),
    [
        ("network_chain_rule/correction", 0.3, "chains are too short"),
        ("network/plain:network_error", -0.8, "estimates of network_error differ"),
        ("glm/plain_lower:glm_free_entropy", 0.8, "estimates of glm_free_entropy differ"),
        ("glm/plain_upper:glm_free_entropy", -0.8, "estimates of glm_free_entropy differ"),
    ],
)
def test_a_disagreement_raises_an_alarm_and_a_bounded_bias_enters_the_error_bar(
    column, shift, words
):
    gap, noise = np.random.default_rng(0).normal(size=(2, 400))
    sound = pd.DataFrame({"audited": True, "free_entropy_gap": gap, column: noise})

    def findings(records):
        return [
            *checks.review(records, {}),
            *biases.findings(biases.of_chains(records, 8), records),
        ]

    assert not findings(sound)
    (found,) = findings(sound.assign(**{column: noise + shift}))
    bounded = column.endswith("correction")
    assert (found.serious, "its error bar includes" in found.text) == (not bounded, bounded)
    assert words in found.text
