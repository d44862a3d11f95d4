"""The scores on held-out rows, and their Monte Carlo errors."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from bnn_equiv.data.read import read_training
from bnn_equiv.data.units import Units
from bnn_equiv.estimators.prediction import Predictive, Scores
from bnn_equiv.model.channels import get_channel
from bnn_equiv.records.averaging import Estimate
from tests.helpers import make_model
from tests.oracles import Known, assert_agrees, mean_of
from tests.sample import exact
from tests.sample.tables import HELD_OUT, NOISE, TRAINING, WIDTH, standardized

CHAINS, MEANS, LABELS = 8, np.array([0.3, -0.2, 1.0]), np.array([0.5, -1.0, 0.9])


def scores_of(rng, draws, labels=LABELS, of_glm=False, model=None, means=MEANS):
    """Every row's s is its mean plus one normal with the variance 1/4, which all rows share."""
    model = model or make_model(d=3, p=1, activation="linear", noise=0.3)
    predictor, ones = Predictive(model, np.eye(3), CHAINS, labels), np.ones((CHAINS, 1))
    for _ in range(draws):
        s = means + rng.normal(size=(CHAINS, 1)) / 2
        networks = {"W": s[:, None], "a": ones, "a_mean": ones}
        networks |= {"v": s / model.rho} if of_glm else {}
        predictor.add(networks, np.arange(CHAINS))
    return Scores.of(model, predictor.result(), predictor.tallies(), labels, 2.0)


def test_each_score_is_unbiased_and_scatters_by_its_monte_carlo_error():
    rng, bias = np.random.default_rng(0), 4 * np.mean((LABELS - MEANS) ** 2)
    runs = [scores_of(rng, 11) for _ in range(300)]
    density = stats.norm.logpdf(2 * LABELS, 2 * MEANS, 2 * np.sqrt(0.55)).mean()
    known = {"bias": bias, "variance": 1.0, "gibbs_error": bias + 1, "log_likelihood": density}
    for name, value in known.items():
        values = [run.estimates[f"test_{name}"].value for run in runs]
        claimed = np.sqrt(np.mean([run.monte_carlo[f"test_{name}"] ** 2 for run in runs]))
        assert_agrees(mean_of(values), Known(value), max_se=0.012)
        # The standard deviation of 300 values is known to 4%. Neighbouring batches can only add.
        assert 0.84 < claimed / np.std(values) < 1.25


def test_the_glms_own_noise_is_integrated_out():
    model = make_model(d=3, p=1, activation="sign", noise=0.3)
    scores = scores_of(np.random.default_rng(1), 400, of_glm=True, model=model)
    spread = np.sqrt(0.55 + 1 - 2 / np.pi)
    value, se = scores.rows["test_log_likelihood"].mean(), scores.monte_carlo["test_log_likelihood"]
    known = stats.norm.logpdf(2 * LABELS, 2 * MEANS, 2 * spread).mean()
    assert_agrees(Estimate(value, se), Known(known), max_se=0.006)


def test_a_scores_error_bar_holds_the_noise_that_all_rows_share():
    """The rows agree on the variance, so their spread shows none of its error."""
    rng = np.random.default_rng(4)
    found = [scores_of(rng, 11).estimates["test_variance"] for _ in range(100)]
    assert sum(x.interval[0] < 1 < x.interval[1] for x in found) >= 87
    assert max(x.se for x in found) < 0.3


@pytest.mark.parametrize(
    ("name", "readout", "labels"),
    [
        ("misclassification", "probit", np.ones(3)),
        ("coverage", "identity", MEANS + 1.96 * 0.55**0.5),
    ],
)
def test_a_share_has_a_monte_carlo_error_where_other_draws_would_flip_its_rows(
    name, readout, labels
):
    """Each row lies on the edge, so it flips like a coin, and all three flip together."""
    rng, model = np.random.default_rng(5), make_model(d=3, p=1, activation="linear", noise=0.3)
    model = replace(model, likelihood=replace(model.likelihood, channel=get_channel(readout, 0.3)))
    means = MEANS * (readout == "identity")
    runs = [scores_of(rng, 11, labels, model=model, means=means) for _ in range(60)]
    scatter = np.std([run.estimates[f"test_{name}"].value for run in runs])
    claimed = np.sqrt(np.mean([run.monte_carlo[f"test_{name}"] ** 2 for run in runs]))
    # A run sees its margins shifted by its own noise, which leaves √(2/3) of a coin's spread.
    assert scatter > 0.45
    assert claimed == pytest.approx(0.5 * np.sqrt(2 / 3), abs=0.05)
    far = scores_of(rng, 11, labels, model=model, means=means + 9)
    assert far.monte_carlo[f"test_{name}"] < 1e-6


@pytest.mark.parametrize("distance", [2, 4, 60])
def test_the_interval_of_a_log_likelihood_holds_though_no_draw_comes_near_the_labels(distance):
    model, rng = make_model(d=3, p=1, activation="linear", noise=0.003), np.random.default_rng(2)
    known = stats.norm.logpdf(2 * distance, 0, 2 * np.sqrt(0.253))
    for _ in range(10):
        scores = scores_of(rng, 11, labels=MEANS + distance, model=model)
        low, high = scores.estimates["test_log_likelihood"].interval
        assert low < known < high < low + 5 * (distance**2 / 0.006)
        assert "labels of 3 of the held-out rows" in scores.cautions[0]


def test_a_common_scale_keeps_the_ratios_of_the_inputs():
    x = np.random.default_rng(3).normal(size=(50, 3)) * [0, 1, 5] + 7
    X = Units.standardizing(read_training((x, x[:, 1])), labels=True, common=True).inputs(x)
    assert X.mean(axis=0) == pytest.approx(0, abs=1e-12)
    assert X.var(axis=0) == pytest.approx(x.var(axis=0) / x.var(axis=0).sum())


@pytest.mark.thorough
def test_the_scores_of_a_linear_network_meet_its_quadrature_in_the_users_units(fitted):
    (x, y, x_new), scale = standardized(), TRAINING["y"].std(ddof=0)
    y_new = (HELD_OUT["y"].to_numpy() - TRAINING["y"].mean()) / scale
    known = exact.linear_network(x, y, x_new, WIDTH, NOISE)
    joint = [
        exact.linear_network(np.vstack([x, row]), np.append(y, label), x_new, WIDTH, NOISE)
        for row, label in zip(x_new, y_new, strict=True)
    ]
    bias = scale**2 * np.mean((y_new - [each.value for each in known.means]) ** 2)
    variance = scale**2 * np.mean(known.sds**2 - NOISE)
    density = np.mean([each.log_evidence.value for each in joint]) - known.log_evidence.value
    expected = {"bias": bias, "variance": variance, "gibbs_error": bias + variance}
    for name, value in (expected | {"log_likelihood": density - np.log(scale)}).items():
        se = fitted.monte_carlo_se[f"test_{name}"]
        found = Estimate(fitted.estimates[f"test_{name}"].value, se)
        assert_agrees(found, Known(value), max_se=0.03 * abs(value))
