"""Evidences and predictions against answers that need no Markov chain."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import bnn_equiv
from bnn_equiv.records.averaging import Estimate
from tests.channel_oracles import additive, binary, flipped
from tests.helpers import PLAIN
from tests.oracles import Known, assert_agrees
from tests.sample import exact
from tests.sample.tables import HELD_OUT, INPUTS, NOISE, TRAINING, WIDTH, standardized

pytestmark = pytest.mark.thorough

CENTRE, SCALE = TRAINING["y"].mean(), TRAINING["y"].std(ddof=0)


class Logistic(bnn_equiv.Channel):
    outcomes = (-1, 1)
    many_modes = False

    def log_likelihood(self, y, s, noise):
        return jax.nn.log_sigmoid(y * s / noise)


CHANNELS = {
    "abs": ({"readout": "abs"}, additive(np.abs, 0.2)),
    "sign": ({"readout": "sign"}, additive(np.sign, 0.2)),
    "probit with flips": (
        {"readout": "probit", "flip": 0.1},
        flipped(binary(lambda s: special.ndtr(s / np.sqrt(0.2))), 0.1),
    ),
    "own": ({"readout": Logistic}, binary(lambda s: special.expit(s / 0.2))),
}


def assert_predicts(predictions, means, *, max_se):
    for found, known in zip(predictions, means, strict=True):
        assert_agrees(Estimate(found["mean"], found["se"]), known, max_se=max_se)


def glm_log_evidence(noise):
    """Of the standardized table, in the user's units."""
    x, y, _ = standardized()
    covariance = SCALE**2 * (x @ x.T / 3 + noise * np.eye(len(y)))
    return stats.multivariate_normal.logpdf(TRAINING["y"] - CENTRE, cov=covariance)


def test_standardized_results_are_exact_in_the_users_units(fitted):
    known = exact.linear_network(*standardized(), WIDTH, NOISE)
    log_z, glm = known.log_evidence.value - len(TRAINING) * np.log(SCALE), glm_log_evidence(NOISE)
    assert fitted.status == "ok"
    assert_agrees(fitted.estimates["log_evidence"], Known(log_z), max_se=0.02)
    assert_agrees(fitted.estimates["log_bayes_factor"], Known(log_z - glm), max_se=0.02)
    assert fitted.estimates["glm_log_evidence"] == pytest.approx({"value": glm, "se": 0})

    means = [Known(CENTRE + SCALE * each.value) for each in known.means]
    for predictions in fitted.predictions, fitted.predict(HELD_OUT[INPUTS]).to_dict("records"):
        assert_predicts(predictions, means, max_se=0.01 * SCALE)
        # Under half of each variance is sampled, by 1,600 draws, so this is four standard errors.
        assert [each["sd"] for each in predictions] == pytest.approx(SCALE * known.sds, rel=0.035)


def test_the_bounds_enclose_the_linear_networks_evidence_and_close():
    result = bnn_equiv.sample(d=32, activation="linear", keep_weights=2, target_se=0.05, quiet=True)
    x, y = result.draws["constant_data"]["x"].values, result.draws["observed_data"]["y"].values
    assert x.shape == (64, 32)
    known = exact.linear_network(x, y, x[:1], 32, 0.1).log_evidence
    lower, upper = (result.estimates[f"log_evidence_{end}"] for end in ("lower", "upper"))
    assert result.status == "ok"
    assert lower.value - 3 * lower.se <= known.value <= upper.value + 3 * upper.se
    assert upper.value - lower.value <= 0.01 * 64
    assert max(lower.se, upper.se) <= 0.1
    assert_agrees(result.estimates["log_evidence"], known, max_se=0.05)
    assert result.draws["teacher"]["W"].shape == (32, 32)
    assert not any("upper bound" in text for text in result.warnings)


@pytest.mark.parametrize("name", CHANNELS)
def test_a_channel_agrees_with_brute_force(name):
    options, law = CHANNELS[name]
    x, y, x_new = exact.tiny_dataset(law)
    result = bnn_equiv.sample(
        data=(x, y), predict=x_new, p=3, noise=0.2, target_se=0.03, quiet=True, **PLAIN | options
    )
    network, glm = (exact.brute_force(x, y, x_new, 3, law, t=t) for t in (0, 1))
    assert result.status == "ok"
    assert_agrees(result.estimates["log_evidence"], network.log_evidence, max_se=0.035)
    assert_agrees(result.estimates["glm_log_evidence"], glm.log_evidence, max_se=0.035)
    assert_predicts(result.predictions, network.means, max_se=0.025)


def test_labels_of_0_and_1_give_chances():
    options, law = CHANNELS["probit with flips"]
    x, y, x_new = exact.tiny_dataset(law)
    result = bnn_equiv.sample(
        data=(x, (y + 1) / 2), predict=x_new, p=3, noise=0.2, quiet=True, **PLAIN | options
    )
    known = exact.brute_force(x, y, x_new, 3, law)
    assert_agrees(result.estimates["log_evidence"], known.log_evidence, max_se=0.055)
    chances = [Known((1 + each.value) / 2, each.se / 2) for each in known.means]
    assert_predicts(result.predictions, chances, max_se=0.012)
    for each in result.predictions:
        assert each["sd"] ** 2 == pytest.approx(each["mean"] * (1 - each["mean"]), abs=1e-3)
