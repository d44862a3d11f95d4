"""The formula for the gaps' 1/d term. The studies set it beside the samplers."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import bnn_equiv
from bnn_equiv.formulas.expansion import TERMS
from bnn_equiv.formulas.law import GLMLaw
from bnn_equiv.formulas.scores import scorer
from bnn_equiv.formulas.summary import predicted_gaps, summarise
from bnn_equiv.model.channels import Probit
from tests.formulas import own
from tests.helpers import make_problem, thorough
from tests.oracles import Known, assert_agrees, linear_network, mean_of
from tests.wider_oracles import deep_linear

GAPS = "free_entropy_gap", "error_gap"


def theory(**options):
    return bnn_equiv.theory(**{"alpha": 2, "quiet": True} | options).theory


def bent(x):
    """It has an even part and the mean 0."""
    return jnp.tanh(x) + (jnp.cos(x) - np.exp(-0.5)) / 2


def terms(values, gap):
    return np.array([values[f"{gap}_{term}"] for term in TERMS])


def assert_extrapolates(found, predicted, max_share):
    """`found` maps d to a gap, and d × gap is fitted as a line in 1/d."""
    d, (values, errors) = np.array([*found]), np.array([*found.values()]).T
    line, covariance = np.polyfit(1 / d, d * values, 1, w=1 / (d * errors), cov="unscaled")
    limit = Known(line[1], covariance[1, 1] ** 0.5)
    assert_agrees(limit, Known(predicted), max_se=max_share * abs(predicted))


@pytest.mark.parametrize(
    ("readout", "gap", "parts", "whole"),
    [
        ("identity", "free_entropy_gap", [0.0759, 0.1233, 0, 0.0468], 0.24599),
        ("identity", "error_gap", [-0.0568, -0.0902, 0, -0.0081], -0.15510),
        ("tanh", "free_entropy_gap", [0.0126, 0.0739, -0.0252, 0.0705], 0.1318),
        ("tanh", "error_gap", [-0.0309, -0.0490, -0.0043, -0.0135], -0.0977),
        ("probit", "free_entropy_gap", [0.0417, 0.0336, 0.0593, -0.0601], 0.0744),
        ("probit", "error_gap", [-0.1126, -0.0931, -0.1673, 0.1628], -0.2102),
    ],
)
def test_it_gives_the_terms_of_a_program_that_was_written_apart(readout, gap, parts, whole):
    values = theory(readout=readout, d=50, p=50)
    assert terms(values, gap) == pytest.approx([*parts, 0], abs=5.1e-5)
    assert values[f"{gap}_coefficient"] == pytest.approx(whole, rel=1e-3)
    assert values[gap] == pytest.approx(whole / 50, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"second_layer": "ones"}, [0.19924, -0.14701]),
        ({"activation": bent}, [0.3030, -0.2086]),
        ({"activation": bent, "readout": "tanh"}, [0.2069, -0.1424]),
        ({"activation": bent, "readout": "probit"}, [0.0559, -0.1744]),
        ({"activation": "relu"}, [0.4419, -0.2169]),
        ({"depth": 2}, [0.27260, -0.13667]),
        ({"depth": 2, "activation": "linear"}, [0.1746, -0.0246]),
    ],
)
def test_it_gives_that_programs_values_for_other_networks(options, expected):
    values = theory(**options)
    assert [values[f"{gap}_coefficient"] for gap in GAPS] == pytest.approx(expected, rel=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize(("depth", "ratio", "t"), [(1, 1, 0), (1, 0.5, 0.3), (2, 2, 0)])
def test_a_linear_networks_quadrature_extrapolates_to_it(depth, ratio, t):
    def exact(d):
        if depth == 1:
            return linear_network(d, int(ratio * d), 2 * d, 0.1, t, datasets=30_000)
        return deep_linear(d, [ratio * d] * depth, 2 * d, 0.1, datasets=20_000)

    values = theory(activation="linear", depth=depth, d=100, p=int(100 * ratio))
    predicted = {"free_entropy_gap": 100 * values["free_entropy_gap_path"][round(10 * t)]}
    predicted |= {} if t else {"error_gap": values["error_gap_coefficient"]}
    found = {d: exact(d) for d in (16, 32)}
    for gap, coefficient in predicted.items():
        assert_extrapolates({d: x[gap] for d, x in found.items()}, coefficient, 0.1)


def erf_kernel(a, b, c):
    return 2 / np.pi * np.arcsin(c / np.sqrt((0.5 + a) * (0.5 + b)))


def relu_kernel(a, b, c):
    angle = np.arccos(np.clip(c / np.sqrt(a * b), -1, 1))
    return np.sqrt(a * b) * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / (2 * np.pi)


def square_kernel(a, b, c):
    """That of x + (x² − 1)/5."""
    return c + ((a - 1) * (b - 1) + 2 * c**2) / 25


KERNELS = {"erf": erf_kernel, "relu": relu_kernel, "hermite:0,1,0.2": square_kernel}


def process(d, activation, bias, inputs, t, datasets):
    """The gaps of an infinitely wide network at n = d, on the same inputs as its GLM."""

    def kernel(a, b, c):
        return bias + KERNELS[activation](a + bias, b + bias, c + bias)

    rng, rows = np.random.default_rng(d), []
    shared, rho2 = kernel(1, 1, 0), (kernel(1, 1, 1e-5) - kernel(1, 1, -1e-5)) / 2e-5
    epsilon = kernel(1, 1, 1) - shared - rho2
    for _ in range(datasets):
        X = rng.normal(size=(2 * d, d))
        if inputs == "orthogonal":
            X[:d] = np.linalg.qr(X[:d])[0]
            X *= np.sqrt(d) / np.linalg.norm(X, axis=1, keepdims=True)
        X = np.sign(X) if inputs == "rademacher" else X
        gram = X @ X.T / d
        squares, linear = np.diag(gram), shared + rho2 * gram + epsilon * np.eye(2 * d)
        mixed = (1 - t) * kernel(squares, squares[:, None], gram) + t * linear
        sides = []
        for K in mixed, linear:
            root = np.linalg.cholesky(K[:d, :d] + 0.1 * np.eye(d))
            explained = np.sum(np.linalg.solve(root, K[:d, d:]) ** 2)
            sides.append([-np.log(np.diag(root)).mean(), (np.trace(K[d:, d:]) - explained) / d])
        rows.append([*np.subtract(*sides), *(np.diag(gram).reshape(2, d).mean(axis=1) - 1)])
    gaps, lengths = np.hsplit(np.array(rows), 2)
    if inputs == "gaussian":  # The mean squared lengths are control variates.
        gaps -= lengths @ np.linalg.lstsq(lengths, gaps - gaps.mean(axis=0))[0]
    return dict(zip(GAPS, map(mean_of, gaps.T), strict=True))


@pytest.mark.parametrize(
    ("activation", "bias", "inputs", "t"),
    [
        ("erf", 0, "gaussian", 0),
        ("relu", 0, "gaussian", 0),
        thorough("erf", 0, "gaussian", 0.5),
        thorough("erf", 0, "rademacher", 0),
        thorough("erf", 0, "orthogonal", 0),
        thorough("erf", 0.5, "gaussian", 0),
        pytest.param("relu", 0.5, "gaussian", 0.5, marks=pytest.mark.exhaustive),
        pytest.param("relu", 0, "rademacher", 0, marks=pytest.mark.exhaustive),
        thorough("hermite:0,1,0.2", 0, "gaussian", 0),
        pytest.param("hermite:0,1,0.2", 0, "rademacher", 0, marks=pytest.mark.exhaustive),
    ],
)
def test_a_gaussian_process_extrapolates_to_it(activation, bias, inputs, t):
    model = {"activation": activation, "bias_variance": bias, "inputs": inputs}
    values = theory(**model, alpha=1, d=100, p=10**8)
    predicted = {"free_entropy_gap": 100 * values["free_entropy_gap_path"][round(10 * t)]}
    predicted |= {} if t else {"error_gap": values["error_gap_coefficient"]}
    if inputs == "orthogonal":
        assert predicted.pop("free_entropy_gap") == pytest.approx(0, abs=1e-9)
    counts = {32: 1600, 64: 800, 128: 200}
    found = {d: process(d, activation, bias, inputs, t, count) for d, count in counts.items()}
    for gap, coefficient in predicted.items():
        # The polynomial's gap in f is what remains beside a logarithm four or five times its size.
        share = 0.15 if "hermite" in activation else 0.02
        assert_extrapolates({d: x[gap] for d, x in found.items()}, coefficient, share)


@pytest.mark.parametrize(
    ("activation", "function", "bias"), [("relu", lambda x: x.clip(0), 0), ("tanh", np.tanh, 1.0)]
)
def test_the_mean_over_the_intercept_gives_the_law_of_one_label(activation, function, bias):
    """Given its hidden layer, a network's output is Gaussian with a variance M that is a mean over
    the units. E ln P_out needs only the mean and variance of M, and no mean over b."""
    z = np.linspace(-9, 9, 3600)
    w, gamma, step = special.softmax(-(z**2) / 2), 0.5, 1e-2

    def log_likelihood(M):
        chance = special.ndtr(np.sqrt((M + bias) / 0.1) * z)
        return -w @ (special.entr(chance) + special.entr(1 - chance))

    def given(length):
        squares = function(np.sqrt(length + bias) * z) ** 2
        return w @ squares, w @ squares**2 - (w @ squares) ** 2

    def bend(f, x):
        return (f(x + step) - 2 * f(x) + f(x - step)) / step**2

    M, variance = given(1)
    expected = bend(lambda length: log_likelihood(given(length)[0]), 1)
    values = theory(activation=activation, bias_variance=bias, readout="probit", d=64, p=32)
    expected += bend(log_likelihood, M) * (variance / (2 * gamma) - values["rho"] ** 4)
    found = values["free_entropy_gap_coefficient"] + values["mutual_information_gap_coefficient"]
    assert found == pytest.approx(expected, rel=2e-3)
    assert "misclassification_gap" in values


@pytest.mark.parametrize(
    ("activation", "readout", "bias", "least_d"),
    [("relu", "identity", 0, 64), ("relu", "probit", 0, 16), ("tanh", "identity", 0.5, 16)],
)
def test_the_samplers_stored_gaps_extrapolate_to_it(activation, readout, bias, least_d):
    """Below `least_d` the third order shows. Without the terms of a channel that is not symmetric,
    the coefficients for probit would move by 0.025 and 0.077."""
    table = pd.read_csv(Path(__file__).parents[2] / "docs/studies/relu.csv")
    model = {"activation": activation, "readout": readout, "bias_variance": bias, "depth": 1}
    table = table[(table[[*model]] == pd.Series(model)).all(axis=1) & (table.d >= least_d)]
    values = theory(**model)
    for gap in GAPS:
        found = {row.d: (row[gap], row[f"{gap}_se"]) for _, row in table.iterrows()}
        coefficient = values[f"{gap}_coefficient"]
        assert_extrapolates(found, coefficient, 0.004 / abs(coefficient))


@pytest.mark.parametrize(("depth", "bias"), [(1, 0), (1, 0.5), (2, 0)])
def test_prior_variances_are_a_gain_and_a_unit_of_the_labels(depth, bias):
    variances, biases = (2.25,) * depth + (4,), (2.25 * bias,) * depth + (4 * bias,)
    scaled = theory(depth=depth, prior_variance=variances, bias_variance=biases, noise=0.4)
    plain = theory(depth=depth, gain=1.5, bias_variance=bias)
    for gap, unit in zip(GAPS, (1, 4), strict=True):
        assert terms(scaled, gap) == pytest.approx(unit * terms(plain, gap), abs=1e-6)


def test_a_linear_network_on_orthogonal_inputs_meets_its_double_integral():
    """Given Q, the labels are independent, and R = |y|² is all that they say of Q."""
    d, p, n, noise = 4000, 2000, 3000, 0.5
    Q, R = np.linspace(0.7, 1.3, 600)[:, None], n * (1 + noise) * np.linspace(0.7, 1.3, 600)
    prior = special.softmax(stats.chi2.logpdf(p * Q, p))
    likelihood = special.softmax(stats.chi2.logpdf(R / (Q + noise), n), axis=1)
    joint, evidence = prior * likelihood, (prior * likelihood).sum(axis=0)
    information = special.rel_entr(joint, prior * evidence).sum()
    free_entropy = -np.sum(prior * np.log((Q + noise) / (1 + noise))) / 2 - information / n
    shrinkage = np.sum(joint * Q / (Q + noise), axis=0) / evidence
    error = (n / (1 + noise) - evidence @ (shrinkage**2 * R)) / d
    values = theory(activation="linear", inputs="orthogonal", d=d, p=p, alpha=n / d, noise=noise)
    assert [values[gap] for gap in GAPS] == pytest.approx([free_entropy, error], rel=3e-3)


@pytest.mark.parametrize(
    ("built_in", "copy", "flip"),
    [("identity", own.Gaussian, 0), ("probit", own.Probit, 0.1), thorough("sign", own.step, 0)],
)
def test_a_users_copy_of_a_channel_gives_the_same_gaps(built_in, copy, flip):
    expected, found = (theory(readout=x, flip=flip, p=20) for x in (built_in, copy))
    for gap in *GAPS, "mutual_information_gap":
        assert terms(found, gap) == pytest.approx(terms(expected, gap), abs=2e-5)


@pytest.mark.parametrize("channel", [own.BiasedLogit(), Probit()], ids=["logit", "probit"])
def test_the_scores_derivatives_are_those_of_plain_quadrature(channel):
    glm, q = GLMLaw(channel, 0.8, 0.1, 0.3, flip=0.05, offset=0.35), 0.4
    z, w = np.linspace(-8, 8, 161), special.softmax(-(np.linspace(-8, 8, 161) ** 2) / 2)

    def chance(mean, variance):
        s = mean[:, None] + np.sqrt(variance) * z
        given = special.ndtr(s / 0.3**0.5) if channel == Probit() else special.expit(3 * s - 0.4)
        return 0.05 + 0.9 * given @ w

    def scores(point):
        m, b, k, V, h, believed = point
        true = chance(h + b / k**0.5 * z, m - b**2 / k)
        own, labels = chance(believed + k**0.5 * z, V), chance(h + m**0.5 * z, 0)
        nodes, weights = np.polynomial.legendre.leggauss(80)
        wrong = 0
        for side in 1, -1:
            omega = side * 3 * (nodes + 1) - believed
            astray = special.ndtr(-side * (h + b / k * omega) / np.sqrt(m + 0.3 - b**2 / k))
            wrong += 3 * weights @ (stats.norm.pdf(omega, scale=k**0.5) * astray)
        return {
            "free_entropy": w @ (true * np.log(own) + (1 - true) * np.log1p(-own)),
            "error": 4 * w @ (true * (1 - own) ** 2 + (1 - true) * own**2),
            "log_likelihood": -w @ (special.entr(labels) + special.entr(1 - labels)),
            "misclassification": 0.9 * wrong,
        }

    found, rng = scorer(glm, 20)(q), np.random.default_rng(0)
    assert len(found) == 3 + (channel == Probit())
    centre = np.array([0.74, 0.64 * q, 0.64 * q, 0.74 - 0.64 * q, 0.35, 0.35])
    for move in 1e-3 * rng.normal(size=(24, 6)):
        below, at, above = (scores(centre + k * move) for k in (-1, 0, 1))
        for name, score in found.items():
            slope, bend = (above[name] - below[name]) / 2, above[name] - 2 * at[name] + below[name]
            assert score.gradient @ move == pytest.approx(slope, abs=1e-7)
            assert move @ score.hessian @ move == pytest.approx(bend, abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_a_gap_vanishes_where_it_must_and_ignores_the_labels_unit(seed):
    alpha, noise, gain, unit = np.exp(np.random.default_rng(seed).uniform(-1, 1.5, 4))
    sizes = {"alpha": alpha, "d": 64, "p": 32 * (1 + seed)}
    # With a fixed last layer, a linear network is its own GLM.
    same = theory(**sizes, activation="linear", second_layer="ones", readout="probit", gain=gain)
    assert {x for key, x in same.items() if "_gap" in key and "path" not in key} == {0}
    # A noiseless sign cannot see the last layer's norm.
    blind = theory(**sizes, readout="sign", noise=0, gain=gain)
    assert abs(blind["error_gap_scale"]) < 1e-5 * abs(blind["error_gap_coefficient"])

    plain = theory(**sizes, noise=noise, gain=gain)
    scaled = theory(**sizes, noise=noise * unit**2, activation=lambda x: unit * jnp.tanh(gain * x))
    assert scaled["error_gap"] == pytest.approx(unit**2 * plain["error_gap"])
    assert scaled["free_entropy_gap_path"] == pytest.approx(plain["free_entropy_gap_path"])
    first, *_, last = plain["free_entropy_gap_path"]
    assert (first, last) == pytest.approx((-plain["mutual_information_gap"], 0))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"activation": "relu", "intercept": False}, "lacks the network's intercept"),
        ({"bias_variance": 0.5, "intercept": False}, "lacks the network's intercept"),
        ({"activation": "relu", "second_layer": "signs"}, "a fixed last layer needs"),
        ({"activation": "relu", "depth": 2}, "a deep network needs"),
        ({"activation": "relu", "inputs": "orthogonal", "alpha": 1}, "orthogonal inputs need"),
        ({"activation": lambda x: x**3 - 3 * x}, "no linear part"),
        ({"covariance": "power:1"}, "the inputs are not"),
        ({"inputs": "orthogonal", "alpha": 1, "readout": "probit"}, "orthogonal inputs need"),
        ({"side_information": np.inf}, "side information"),
        ({"bias_variance": 0.5, "depth": 2}, "a deep network needs"),
        ({"depth": 2, "readout": "probit"}, "a deep network needs"),
        ({"p": [8, 16]}, "a deep network needs"),
        ({"alpha": 0}, "no samples"),
        ({"activation": "linear", "noise": 0}, "recovered exactly"),
        ({"activation": "linear", "noise": 1e-4, "alpha": 1}, "near a phase transition"),
        ({"readout": "abs", "alpha": 1}, "near a phase transition"),
        ({"activation": "linear", "readout": "abs", "noise": 0, "alpha": 1.1}, "several stable"),
    ],
)
def test_where_it_does_not_apply_there_is_a_reason_and_no_number(options, reason):
    result = bnn_equiv.theory(**{"alpha": 2} | options)
    assert [key for key in result.theory if "_gap" in key] == []
    assert reason in result.theory["gaps_left_out"]
    assert f"No gap is predicted: {result.theory['gaps_left_out']}." in result.text()
    assert result.status == "ok"


@pytest.mark.parametrize("options", [{"teacher_noise": 0.3}, {"inputs": "mixture"}])
def test_a_measurement_outside_the_formula_has_only_a_reason(options):
    problem = make_problem(n=8, **options)
    assert [*predicted_gaps(problem, summarise(problem)[0])] == ["gaps_left_out"]


def test_a_list_of_alphas_has_gaps_where_it_can_and_is_stored(tmp_path):
    result = bnn_equiv.theory(alpha=[0, 2], out=tmp_path)
    stored = json.loads(bnn_equiv.load(tmp_path).to_json())["theory"]
    assert stored["error_gap_coefficient"] == [None, pytest.approx(-0.15510, abs=1e-5)]
    assert stored["gaps_left_out"] == ["there are no samples", None]
    assert result.records["error_gap"][1] == stored["error_gap"][1]
    assert "Some gaps are not predicted: there are no samples." in result.text()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"d": 32, "alpha": 1000}, "n of at most min(d, p)²/3 = 341"),
        ({"d": 64, "p": 8, "n": 256}, "n of at most min(d, p)²/3 = 21"),
        ({"d": 12, "depth": 2, "n": 49}, "n of at most min(d, p)²/3 = 48"),
        ({"d": 1, "p": 1, "alpha": 50}, "d and p of at least 8"),
        ({"d": 7, "p": 100, "n": 4}, "d and p of at least 8"),
        ({"d": 8, "depth": 20}, "d and p of at least 20"),
        ({"d": 32, "activation": "hermite:0.01,1,0.2"}, "too little about the intercept"),
        # Its term in 1/d would make the squared error negative.
        ({"d": 32, "activation": "hermite:0,1,0,0,0,0.05", "readout": "probit"}, "above the noise"),
    ],
)
def test_sizes_out_of_range_get_the_coefficients_and_no_gap(options, reason):
    result = bnn_equiv.theory(**options, quiet=True)
    values, text = result.theory, result.text()
    assert [key for key in values if key.endswith(("_gap", "_gap_path"))] == []
    assert reason in values["gaps_left_out"]
    assert (result.status, "predicted gap" in text) == ("ok", False)
    assert f"No gap is predicted: {values['gaps_left_out']}." in text

    sizes = {"d": 10**6 * options["d"], "p": 10**6 * result.config["p"], "n": None}
    large = theory(**options | sizes | {"alpha": values["alpha"]})
    assert values["error_gap_coefficient"] == pytest.approx(sizes["d"] * large["error_gap"], 1e-5)
    assert f"{values['error_gap_coefficient']:.4g}" in text


def test_a_measurement_out_of_range_gets_no_gap_and_no_further_warning():
    model = {"second_layer": "ones", "activation": "erf", "gain": 2, "alpha": 6}
    found = {}
    for d, p in (12, 2), (24, 24):
        problem = bnn_equiv.problem(d=d, p=p, **model)
        limit, warnings = summarise(problem)
        found[d] = "error_gap" in predicted_gaps(problem, limit), warnings
    assert found == {12: (False, found[24][1]), 24: (True, found[12][1])}


def test_a_list_and_its_figure_leave_out_only_the_gaps_that_are_out_of_range():
    result = bnn_equiv.theory(d=12, alpha=[1, 4, 16], quiet=True)
    assert [x is None for x in result.theory["error_gap"]] == [False, False, True]
    coefficient = result.theory["error_gap_coefficient"][2]
    assert f"16 {coefficient:.4g}" in " ".join(result.text().split())
    ax = bnn_equiv.plot(result, Figure().subplots(), y="error_gap", x="alpha")
    drawn = np.vstack([x.get_xydata() for x in ax.lines if x.get_linestyle() == "-."])
    assert drawn[np.isfinite(drawn[:, 1]), 0].max() == 4


@pytest.mark.parametrize("options", [{"alpha": [1, 2]}, {"alpha": [0.3, 4], "flip": 0.1}])
def test_a_gap_that_vanishes_by_symmetry_has_no_digits(options):
    """The sign of a linear network is that of a GLM, whatever the last layer's norm."""
    result = bnn_equiv.theory(activation="linear", readout="sign", noise=0, quiet=True, **options)
    gaps = np.hstack([np.ravel(x) for key, x in result.theory.items() if "_gap" in key])
    assert set(gaps) == {0}
    assert "e-0" not in result.text().partition("rho")[0]


@pytest.mark.parametrize("noise", [1e-5, 1e-6, 1e-7, 1e-8])
def test_rounding_errors_near_recovery_give_no_digits(noise):
    """As the noise vanishes, the weights are recovered and their variance Q is learnt from d of
    them. So d × gap tends to (R − ln(1 + R))/2α with R = 1/γ, and the error's falls as Δ²."""
    values = theory(activation="linear", noise=noise)
    if "free_entropy_gap" in values or noise > 1e-6:
        assert values["free_entropy_gap_coefficient"] == pytest.approx(
            (1 - np.log(2)) / 4, abs=2e-4
        )
        assert values["error_gap"] == 0
    else:
        assert "not converged" in values["gaps_left_out"]


def test_a_run_prints_the_prediction_beside_its_gap():
    result = bnn_equiv.error(d=8, n=4, datasets=4, quiet=True)
    sizes = {key: result.config[key] for key in ("d", "p", "noise")}
    expected = theory(**sizes, alpha=result.config["n"] / sizes["d"])["error_gap"]
    assert result.theory["error_gap"] == pytest.approx(expected)
    (row,) = (x for x in result.text().splitlines() if x.startswith("Bayes error"))
    assert f"{result.estimates['error_gap']} {expected:.4g}" in " ".join(row.split())
    assert "* to first order in 1/d, from a heuristic formula" in result.text()


def test_terms_that_nearly_cancel_give_no_gap():
    values = bnn_equiv.theory(d=32, activation="relu", readout="probit", quiet=True).theory
    assert "nearly cancel" in values["gaps_left_out"]
    assert values.keys() & {"error_gap", "error_gap_coefficient"} == {"error_gap_coefficient"}
