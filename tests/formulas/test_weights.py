"""Other laws of the weights, for one unit and at n ~ d², and depth at n ~ d².

Values credited to tramp are from the tables of sphinxteam/tramp. Those at n ~ d² are stored outputs
of the code of Barbier, Camilli, Nguyen, Pastore and Skerk (2025).
"""

import itertools
import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import integrate, optimize, special, stats

import bnn_equiv
from bnn_equiv import ConfigError
from bnn_equiv.formulas.replica import Replica
from bnn_equiv.formulas.summary import equivalent_glm, predicted_gaps, summarise
from bnn_equiv.model.layers import RADEMACHER, WeightLaw
from bnn_equiv.reports.theory import limits
from tests.formulas import own
from tests.formulas.test_extensive import curved_tanh, solve

JUMPS = "transition_alpha", "gamp_transition_alpha"
Z = np.linspace(-9, 9, 1801)
NORMAL = special.softmax(-(Z**2) / 2)
CUBIC = f"hermite:0,0,0,{6**-0.5}"
UNIT = {"p": 1, "second_layer": "ones", "activation": "linear"}


def perceptron(weights, alpha=1, readout="identity", noise=0, **options):
    model = {"weights": weights, "readout": readout, "noise": noise}
    result = bnn_equiv.theory(model="perceptron", alpha=alpha, quiet=True, **model, **options)
    assert (result.status, result.warnings) == ("ok", [])
    return result.theory


def test_the_denoiser_is_bayes_rule_in_numpy_and_in_jax():
    law, r, u = WeightLaw((0.2, 0.8), (-1.6, 0.4), (0.0, 0.45)), 3.0, np.array([-3.0, -1.0, 2.0])
    w, chances = np.append(-1.6, 0.4 + 0.45**0.5 * Z), np.append(0.2, 0.8 * NORMAL)
    joint = chances * stats.norm.pdf(u[:, None], r**0.5 * w)
    density, mean, square = (joint @ w**k for k in range(3))
    expected = [np.log(density), mean / density, square / density - (mean / density) ** 2]
    assert np.array(law.denoise(u, r)) == pytest.approx(np.array(expected), abs=1e-10)
    traced = jax.jit(law.denoise)(jnp.asarray(u), jnp.full(3, r))
    assert np.array(traced) == pytest.approx(np.array(expected), abs=1e-5)
    with pytest.raises(ConfigError, match="the variance 1"):
        WeightLaw((0.5, 0.5), (-1.0, 1.0), (0.1, 0.1))


@pytest.mark.parametrize("r", [1e-3, 1, 30, 120])
def test_the_scalar_channel_of_signs_keeps_its_digits_when_errors_are_rare(r):
    h = np.linspace(-40, 40, 80001)
    mmse = np.trapezoid(stats.norm.pdf(h, r, r**0.5) / np.cosh(h) ** 2, h)
    psi = NORMAL @ np.logaddexp(r + r**0.5 * Z, -r - r**0.5 * Z) - math.log(2) - r / 2
    found = RADEMACHER.channel(r, 12)
    assert found.mmse == pytest.approx(mmse, rel=1e-5, abs=0)
    assert found.cost == pytest.approx(r * (1 - mmse) / 2 - psi, abs=1e-9)


def test_the_binary_perceptron():
    """The overlaps are tramp's (perceptron_ep_vs_se.csv). The jumps are from a separate quadrature
    of the formula of Barbier, Krzakala, Macris, Miolane and Zdeborová (2019)."""
    theory = perceptron("rademacher", [0.5, 1.4, 1.5], "sign")
    assert [theory[key] for key in JUMPS] == pytest.approx([1.24468, 1.49263], abs=1e-5)
    assert 1 - np.array(theory["gamp_overlap"]) == pytest.approx([0.7071, 0.2110, 0], abs=1e-3)
    assert theory["overlap"] == [theory["gamp_overlap"][0], 1, 1]
    assert [len(each) for each in theory["branches"]] == [2, 2, 1]
    assert theory["free_entropy"][1] == pytest.approx(-math.log(2) / 1.4)


def relu(s):
    return jnp.maximum(s, 0)


@pytest.mark.parametrize(
    ("readout", "density", "published", "tolerance"),
    [
        ("identity", 0.25, 0.4204, 1e-3),
        ("identity", 0.5, 0.6860, 1e-3),
        ("abs", 0.25, 0.6454, 1e-2),
        ("abs", 0.5, 0.9114, 1e-2),
        pytest.param(relu, 0.25, 0.7075, 1e-2, marks=pytest.mark.exhaustive),
        pytest.param(relu, 0.5, 1.2144, 1e-2, marks=pytest.mark.exhaustive),
    ],
)
def test_compressed_sensing(readout, density, published, tolerance):
    """tramp's critical lines (cs_critical_lines.csv and its neighbours), of which only the first
    is known to 1e-3. The equilibrium needs one exact equation for each weight that is not 0."""
    theory = perceptron(f"sparse:{density}", 0.1, readout)
    assert theory["gamp_transition_alpha"] == pytest.approx(published, abs=tolerance)
    assert theory["transition_alpha"] == pytest.approx(density * (2 if readout is relu else 1))


def sparse_overlap(r, density):
    """By the odds that the weight is not 0."""
    spread = 1 + r / density
    present = special.expit(special.logit(density) + ((spread - 1) * Z**2 - math.log(spread)) / 2)
    return (1 - 1 / spread) * NORMAL @ (present * Z**2)


def test_sparse_phase_retrieval_meets_plain_state_evolution_on_both_sides_of_the_jump():
    """This settles the third digit, in which tramp's value differs."""
    jump = perceptron("sparse:0.25", 1, "abs")["gamp_transition_alpha"]
    alphas = [jump - 2e-4, jump + 2e-4]
    z, omega, weights = Z[::12], Z[::12, None], NORMAL[::12] / NORMAL[::12].sum()
    ends = []
    for alpha in alphas:
        q = 0.01
        for _ in range(2500):
            known, s = q**0.5 * omega, q**0.5 * omega + (1 - q) ** 0.5 * z
            slope = (s * np.tanh(s * known / (1 - q)) - known) / (1 - q)
            q = sparse_overlap(alpha * weights @ slope**2 @ weights, 0.25)
            if q > 0.99:
                break
        ends.append(q)
    assert ends[0] < 0.9 < 0.99 < ends[1]
    assert perceptron("sparse:0.25", alphas, "abs")["gamp_overlap"] == [
        pytest.approx(ends[0], abs=1e-4),
        1,
    ]


@pytest.mark.parametrize("alpha", [0.75, 2])
def test_a_sum_over_all_signs_drifts_to_the_formula(alpha):
    """Each vector of signs is the teacher in turn, so that f is minus the labels' entropy. The two
    α are on either side of the jump. At α = 0.5 the gap changes its sign, and is no test."""
    rng, limit, gaps = np.random.default_rng(0), perceptron("rademacher", alpha, "sign"), []
    for d in 4, 8, 12:
        n, teachers = round(alpha * d), np.array(list(itertools.product([-1.0, 1.0], repeat=d)))
        codes = ((teachers @ X > 0) @ 2.0 ** np.arange(n) for X in rng.normal(size=(800, d, n)))
        f = [-stats.entropy(np.unique(each, return_counts=True)[1]) / n for each in codes]
        gaps.append((np.mean(f) - limit["free_entropy"], stats.sem(f)))
    (small, middle, large), errors = np.transpose(gaps)
    assert errors.max() < 0.003
    assert small > middle > large > -3 * errors[2]
    assert large + 3 * errors[2] < (small - 3 * errors[0]) / 2  # A gap in 1/d would leave a third.


@pytest.mark.parametrize(
    "options",
    [
        {"readout": "identity", "noise": 0},
        {"readout": "identity", "noise": 1e-6, "flip": 0.1},
        {"readout": "probit", "noise": 0.25},
        {"readout": "abs", "noise": 0},
        {"readout": own.BiasedLogit, "noise": 1},
    ],
)
def test_gaussian_weights_give_the_glm(options):
    alphas = [0, 1e-9, 0.4, 0.7, 1, 1.1, 30]
    found = perceptron("gaussian", alphas, **options)
    problem = bnn_equiv.problem(activation="linear", **options | {"noise": 1})
    glm = equivalent_glm(problem.student, problem.law)._replace(noise=options["noise"])
    for branches, expected in zip(found["branches"], map(Replica(glm).solve, alphas), strict=True):
        assert branches == [pytest.approx(each, abs=2e-6) for each in expected["branches"]]


@pytest.mark.parametrize(
    ("weights", "readout", "noise"),
    [("rademacher", "identity", 0.01), ("sparse:0.1", "identity", 1e-4), ("rademacher", "sign", 1)],
)
def test_with_noise_the_branches_change_at_the_two_transitions(weights, readout, noise):
    jumps = perceptron(weights, 1, readout, noise)
    alphas = [jumps[key] * (1 + side) for key in JUMPS for side in (-1e-4, 1e-4)]
    theory = perceptron(weights, alphas, readout, noise)
    highest = np.array([each[-1]["overlap"] for each in theory["branches"]])
    assert (theory["overlap"] == highest).tolist() == [False, True, True, True]
    assert (theory["gamp_overlap"] == highest).tolist() == [False, False, False, True]
    assert theory["free_entropy"][0] == pytest.approx(theory["free_entropy"][1], abs=1e-3)


@pytest.mark.parametrize("weights", ["rademacher", "sparse:0.0001", "sparse:0.3"])
def test_one_more_sample_adds_the_entropy_of_its_prediction(weights):
    for alpha in 0.001, 0.45, 3, 1e4:
        alphas = alpha * np.array([0.9999, 1, 1.0001])
        theory = perceptron(weights, alphas, noise=0.05)
        rise = np.gradient(alphas * theory["free_entropy"], alphas)[1]
        entropy = math.log(2 * math.pi * math.e * theory["error"][1]) / 2
        assert rise == pytest.approx(-entropy, abs=1e-5)
        assert not set(JUMPS) & set(perceptron(weights, noise=5))


@pytest.mark.parametrize("weights", ["rademacher", "sparse:0.3"])
def test_labels_that_are_pure_noise_teach_nothing(weights):
    theory = perceptron(weights, 100, "sign", flip=0.5)
    assert [each["overlap"] for each in theory["branches"]] == [0]


def test_the_curve_is_printed_stored_and_drawn(tmp_path):
    options = {"model": "perceptron", "weights": " Sparse:.250", "noise": 0, "quiet": True}
    result = bnn_equiv.theory(alpha=[0.2, 0.3, 0.5], out=tmp_path, **options)
    assert "perceptron: noise 0, identity readout, sparse:0.25 weights" in result.text()
    assert "GAMP jumps at alpha = 0.420083" in bnn_equiv.load(tmp_path).text()
    config = json.loads(result.to_json())["config"] | {"out": None}
    assert bnn_equiv.theory(**config).theory == result.theory
    result.plot(ax := Figure().subplots())
    bayes, gamp = (y[np.isfinite(y)].tolist() for y in (x.get_ydata() for x in ax.lines[:2]))
    assert (bayes, gamp) == (result.theory["error"], result.theory["gamp_error"][:2])
    assert bnn_equiv.theory(model="perceptron", weights="sparse:1").config["weights"] == "gaussian"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        *(({"weights": x}, "weights") for x in ("binary", "sparse", "sparse:0", "sparse:2", 1)),
        ({"weights": "sparse:DENSITY"}, "weights"),
        ({"weights": "rademacher", "model": "committee"}, "weights"),
        ({"p": 2}, "p"),
        ({"activation": "tanh"}, "activation"),
        ({"covariance": "power:1"}, "covariance"),
        ({"temperature": 2}, "temperature"),
    ],
)
def test_bad_input_names_its_option(options, named):
    with pytest.raises(ConfigError) as error:
        bnn_equiv.theory(**{"model": "perceptron"} | options)
    assert named in error.value.options


def test_one_unit_has_its_own_limit_beside_that_of_the_gaussian_glm():
    """With the identity readout, the GLM's error solves a quadratic equation."""
    model = {"weights": "sparse:0.25", "noise": 1e-4}
    problem = bnn_equiv.problem(d=100, n=40, **UNIT, **model)
    (found, (warning,)), expected = summarise(problem), perceptron(alpha=0.4, **model)
    for key in "error", "gamp_error", "free_entropy", *JUMPS:
        assert found[f"perceptron_{key}"] == pytest.approx(expected[key], rel=1e-6)
    assert found["perceptron_error"] < 0.01 < 0.2 < found["perceptron_gamp_error"]
    assert found["error"] == pytest.approx(max(np.roots([1, -0.6001, -0.4e-4])))
    assert "does not vanish" in warning
    assert "error_gap" not in predicted_gaps(problem, found)
    assert "its equilibrium jumps at alpha = 0.375" in "".join(limits(found))

    doubled = summarise(bnn_equiv.problem(d=100, n=40, gain=2, **UNIT, **model | {"noise": 4e-4}))
    for key, factor in ("perceptron_gamp_error", 4), ("perceptron_transition_alpha", 1):
        assert doubled[0][key] == pytest.approx(factor * found[key], rel=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        *({"p": 2}, {"depth": 2}, {"second_layer": "gaussian"}, {"activation": "tanh"}),
        *({"bias_variance": [1, 0]}, {"covariance": "power:1"}, {"teacher_weights": "gaussian"}),
    ],
    ids=str,
)
def test_no_other_model_gets_the_perceptrons_limit(options):
    found, _ = summarise(bnn_equiv.problem(weights="rademacher", **UNIT | options))
    assert [key for key in found if "perceptron" in key] == []


def test_a_wide_network_has_the_gaussian_limit_and_no_predicted_gap():
    gaussian, binary = (bnn_equiv.theory(weights=x, quiet=True) for x in ("gaussian", "rademacher"))
    assert binary.theory["error"] == gaussian.theory["error"]
    assert [key for key in binary.theory if "_gap" in key] == []
    assert "known only for Gaussian weights" in binary.text()
    assert "proved at" in gaussian.text()
    assert "proved at" not in binary.text()


def test_a_law_of_the_users_is_solved_and_an_edit_of_it_is_noticed(tmp_path):
    class Mine(WeightLaw):
        chances, means = (0.5, 0.5), (1, -1)

    found = perceptron(Mine, 1, "sign", out=tmp_path)
    assert found["transition_alpha"] == pytest.approx(1.24468, abs=1e-5)
    for model in "glm", "extensive":
        result = bnn_equiv.theory(model=model, weights=Mine, activation="relu", quiet=True)
        assert result.fingerprints == bnn_equiv.load(tmp_path).fingerprints != {}
    Mine.chances, Mine.means = (0.2, 0.8), (-2, 0.5)
    with pytest.raises(ConfigError, match="weights"):
        perceptron(Mine, 1, "sign", out=tmp_path)


def test_a_wide_network_of_binary_weights():
    """Minh-Toan/extensive-width-NN, discrete_W."""
    theory = solve([2.00005, 50], weights="rademacher", activation=CUBIC, noise=1.25)
    assert 1.100 < theory["transition_quadratic_alpha"] < 1.120
    assert theory["specialised_error"] == pytest.approx([1.25 + 0.00963512, 1.25], abs=1e-6)
    assert theory["specialised_unit_overlap"] == pytest.approx([0.99677792, 1], abs=1e-6)
    recovered = -math.log(2 * math.pi * math.e * 1.25) / 2 - 0.5 * math.log(2) / 50
    assert theory["free_entropy"][1] == pytest.approx(recovered)
    model = {"weights": "rademacher", "activation": CUBIC, "second_layer": "ones", "noise": 1.25}
    beside, _ = summarise(bnn_equiv.problem(d=200, p=100, quadratic_alpha=2.00005, **model))
    assert beside["extensive_error"] == pytest.approx(1.25 + 0.00963512, abs=1e-6)


@pytest.mark.parametrize(
    ("weights", "last_layer"),
    [("rademacher", "gaussian"), ("sparse:0.2", "signs"), ("rademacher", "ones")],
)
def test_other_weights_meet_a_search_for_the_largest_free_entropy(weights, last_layer):
    """Each unit maximises on its own, over the states of its scalar channel."""
    r, V = np.geomspace(1e-4, 300, 1500), np.linspace(0.1, 0.25, 301)
    if weights == "rademacher":
        Q = np.tanh(r[:, None] + np.sqrt(r[:, None]) * Z) @ NORMAL
    else:
        Q = np.array([sparse_overlap(each, 0.2) for each in r])
    cost = integrate.cumulative_trapezoid(r, Q, initial=0)
    g, rest = (2 / np.pi * (np.arcsin(8 * x / 9) - 8 * x / 9) for x in (Q, 1))
    v = np.linspace(0.02, 5.98, 150) if last_layer == "gaussian" else np.ones(1)
    ratios, model = np.array([1.0, 3.0]), {"activation": "erf", "gain": 2, "weights": weights}
    theory = solve(0.5 * ratios, second_layer=last_layer, **model)
    for k, ratio in enumerate(ratios):
        best = [(np.outer(v**2 * ratio / x, g) - cost).max(axis=1) for x in V]
        units = best @ special.softmax(-(v**2) / 2) / (2 * ratio)
        f = -np.log(2 * np.pi * V) / 2 - (0.1 + rest) / (2 * V) + units
        assert theory["free_entropy"][k] == pytest.approx(f.max(), abs=5e-5)
        assert theory["error"][k] == pytest.approx(V[f.argmax()], abs=5e-4)


def test_binary_weights_in_sign_units_are_isolated_at_every_alpha():
    """The jump is where the labels' surplus of entropy pays for ln 2 a weight."""
    theory = solve([0.01, 1], weights="rademacher", activation="sign")
    expected = 0.5 * math.log(2) / (math.log(1 + (1 - 2 / math.pi) / 0.1) / 2)
    assert theory["transition_quadratic_alpha"] == pytest.approx(expected)
    assert (theory["spinodal_quadratic_alpha"], theory["specialised_error"]) == (0, [0.1, 0.1])


@pytest.mark.parametrize(
    ("depth", "spinodal", "transition", "error"),
    [(1, 1.47344, 1.60220, 0.216360), (2, 3.30983, 4.97656, 0.073170)],
)
def test_published_transitions_with_depth(depth, spinodal, transition, error):
    """Minh-Toan/statphys-deep-NN, deep-tanh. Its spinodals are good to 1e-3."""
    theory = solve(
        [transition, transition + 1e-5], activation=curved_tanh, width_ratio=1, depth=depth
    )
    assert theory["spinodal_quadratic_alpha"] == pytest.approx(spinodal, abs=1e-3)
    assert theory["transition_quadratic_alpha"] == pytest.approx(transition, abs=1e-5)
    at, above = np.array(theory["specialised_error"]) - 0.1
    share = (theory["transition_quadratic_alpha"] - transition) / 1e-5
    assert at + share * (above - at) == pytest.approx(error, abs=2e-6)


@pytest.mark.parametrize(("depth", "alpha"), [(3, 40), (12, 100)])
def test_a_deeper_network_meets_a_search_over_the_overlap_of_each_layer(depth, alpha):
    def values(odds):
        K, q = 1, special.expit(odds)
        for each in q:
            K = (each * K) ** 3
        entropy = math.log(2 * math.pi * math.e * (1.1 - K))
        return entropy / 2 - np.sum(q + np.log1p(-q)) / (2 * alpha), 1.1 - K

    theory = solve(alpha, activation=CUBIC, width_ratio=1, depth=depth)
    best = optimize.minimize(
        lambda x: values(x)[0], np.arange(depth, 0.0, -1) + 5, jac="3-point", tol=1e-12
    ).x
    found = -theory["free_entropy"], theory["error"]
    assert found == pytest.approx(values(best), abs=1e-6)


def test_a_deep_limit_stands_beside_measurements_where_it_is_known():
    model = {"d": 8, "depth": 2, "quadratic_alpha": 6, "second_layer": "ones"}
    expected = solve(6, activation=CUBIC, width_ratio=1, depth=2)["error"]
    assert summarise(bnn_equiv.problem(activation=CUBIC, **model))[0]["extensive_error"] == expected
    assert "extensive_error" not in summarise(bnn_equiv.problem(**model))[0]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"weights": "rademacher", "activation": "relu"}, "μ₂ = 0"),
        ({"weights": "rademacher", "depth": 2}, "one hidden layer"),
        ({"weights": "rademacher", "activation": "sign", "readout": "sign", "noise": 0}, "noise"),
        ({"depth": 2, "activation": "tanh"}, "μ₁ = μ₂ = 0"),
        ({"p": [32, 32], "gain": 1.01}, "the variance 1"),
        ({"depth": 2, "p": 16}, "widths equal to d"),
        ({"depth": 2, "second_layer": "gaussian"}, "ones or signs"),
    ],
)
def test_elsewhere_the_keys_are_absent_with_the_reason(options, reason):
    model = {"model": "extensive", "activation": CUBIC, "second_layer": "ones", "quiet": True}
    result = bnn_equiv.theory(quadratic_alpha=[1, 2], **model | options)
    assert [key for key in result.theory if "error" in key or "transition" in key] == []
    assert reason in result.theory["left_out"]
    assert reason in result.warnings[0]
    assert "limit at n ~ d²" in result.text()
    result.plot(Figure().subplots())
