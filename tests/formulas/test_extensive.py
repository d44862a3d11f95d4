"""The theory at n ~ d². Published errors leave out the noise, and ours include it.

The published values are stored outputs of the public code of Barbier, Camilli, Nguyen, Pastore and
Skerk (Minh-Toan/extensive-width-NN and statphys-deep-NN), and for the quadratic activation of
Maillard, Troiani, Martin, Krzakala and Zdeborová (SPOC-group/ExtensiveWidthQuadraticSamples).
"""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import bnn_equiv
from bnn_equiv import ConfigError
from bnn_equiv.config.model import MAX_DEGREE
from bnn_equiv.formulas.degrees import Denoising, Hermite, HigherDegrees
from bnn_equiv.formulas.summary import summarise
from bnn_equiv.model.activations import get_activation
from tests.helpers import thorough

QUADRATIC = f"hermite:0,0,{0.5**0.5}"
H23 = f"{QUADRATIC},{1 / 6}"
COMMITTEE = {"activation": "sign", "readout": "sign", "noise": 0, "width_ratio": 1}


def solve(alpha, **options):
    options = {"second_layer": "ones", "width_ratio": 0.5} | options
    result = bnn_equiv.theory(model="extensive", quadratic_alpha=alpha, quiet=True, **options)
    assert result.status == "ok", result.warnings
    return result.theory


def shaded(ax):
    """The heights of the corners of the theory's ranges."""
    ranges = (each for each in ax.collections if each.get_alpha() == 0.3)
    return {y for each in ranges for path in each.get_paths() for y in path.vertices[:, 1]}


def curved_tanh(x):
    return (jnp.tanh(2 * x) - 0.7294775 * x) / 0.3211289


@pytest.mark.parametrize(
    ("last_layer", "published"),
    [
        ("ones", [0.5756142, 0.0951912, 0.0665415, 0.4700273]),
        ("signs", [0.6236770, 0.0990502, 0.0709877, 0.5101088]),
        ("gaussian", [0.5119983, 0.0900596, 0.0581714, 0.4140600]),
    ],
)
def test_the_published_denoising_table(last_layer, published):
    table = Denoising(0.5, last_layer)
    found = [each(x) for x in (0.5, 10) for each in (table.mmse, table.information)]
    assert found == pytest.approx(published, abs=1e-5)


@pytest.mark.parametrize(("gamma", "last_layer"), [(2, "ones"), (1, "signs"), (0.25, "known")])
def test_denoising_meets_the_best_rule_on_eigenvectors_of_large_matrices(gamma, last_layer):
    rng, d, x = np.random.default_rng(0), 400, 3.0
    p = round(gamma * d)
    quantiles = stats.norm.ppf((np.arange(p) + 0.5) / p)
    v = {"ones": np.ones(p), "signs": np.sign(quantiles)}.get(last_layer, quantiles)
    errors = []
    for _ in range(3):
        W, Z = rng.normal(size=(p, d)), rng.normal(size=(d, d))
        S = W.T * v @ W / math.sqrt(p * d)
        vectors = np.linalg.eigh(S + (Z + Z.T) / math.sqrt(2 * d * x))[1]
        turned = vectors.T @ S @ vectors
        errors.append((np.sum(turned**2) - np.sum(np.diag(turned) ** 2)) / d)
    assert Denoising(gamma, last_layer).mmse(x) == pytest.approx(np.mean(errors), rel=0.02)


@pytest.mark.parametrize(
    ("options", "alphas", "key", "published"),
    [
        ({"activation": "relu"}, [2, 6], "universal_error", [0.028155, 0.017637]),
        ({"activation": H23, "noise": 1.25}, [1, 3], "universal_error", [0.536811, 0.317857]),
        (
            {"activation": "relu", "noise": 0.03},
            [1.009, 6.004],
            "specialised_error",
            [0.0259863, 0.0029095],
        ),
        (
            {"activation": QUADRATIC, "noise": 0},
            [0.092291, 0.283709],
            "error",
            [0.749081, 0.163771],
        ),
        ({"activation": QUADRATIC, "noise": 0.125}, [0.5], "error", [0.163892]),
    ],
)
def test_published_errors(options, alphas, key, published):
    found = np.array(solve(alphas, **options)[key]) - options.get("noise", 0.1)
    assert found == pytest.approx(published, abs=5e-5)


def test_the_published_transition():
    theory = solve([1.4, 1.6021, 1.602197], activation=curved_tanh, width_ratio=1)
    assert theory["transition_quadratic_alpha"] == pytest.approx(1.602196, abs=5e-5)
    assert np.array(theory["error"]) - 0.1 == pytest.approx([1, 1, 0.216360], abs=5e-5)
    assert 1.4 < theory["spinodal_quadratic_alpha"] < 1.6
    assert theory["specialised_error"][0] is None
    assert theory["specialised_error"][1] < 0.4
    assert theory["specialised_free_entropy"][1] < theory["universal_free_entropy"][1]


@pytest.mark.parametrize("gamma", [0.2, 0.5, 3])
def test_a_noiseless_quadratic_teacher_is_recovered_once_its_unknowns_are_counted(gamma):
    threshold = gamma - gamma**2 / 2 if gamma < 1 else 0.5
    alphas = [0.99 * threshold, 1.01 * threshold]
    theory = solve(alphas, activation=QUADRATIC, noise=0, width_ratio=gamma)
    assert theory["recovery_quadratic_alpha"] == pytest.approx(threshold, rel=1e-6)
    assert theory["error"][0] > theory["error"][1] == 0
    assert theory["free_entropy"][1] is None
    assert "specialised_error" not in theory


def step_covariance(Q):
    """Of 1[z > 0.7], less its first three Hermite terms."""
    both = stats.norm.sf(0.7) - 2 * special.owens_t(0.7, np.sqrt((1 - Q) / (1 + Q)))
    return both - stats.norm.sf(0.7) ** 2 - stats.norm.pdf(0.7) ** 2 * (Q + 0.49 * Q**2 / 2)


@pytest.mark.parametrize(
    ("activation", "g"),
    [
        ("relu", lambda Q: (np.sqrt(1 - Q**2) + Q * np.arcsin(Q) - 1 - Q**2 / 2) / (2 * np.pi)),
        ("sign", lambda Q: 2 / np.pi * (np.arcsin(Q) - Q)),
        (H23, lambda Q: Q**3 / 6),
        (lambda x: jnp.where(x > 0.7, 1.0, 0.0), step_covariance),
    ],
)
def test_the_covariance_of_the_higher_degrees_meets_its_closed_form(activation, g):
    u = np.linspace(-2, 12, 29)
    found = HigherDegrees(Hermite(get_activation(activation), 1.0), 1.4).at(u)
    Q, above, below = (special.expit(u + step) for step in (0, 0.003, -0.003))
    assert found.lacking == pytest.approx(g(1) - g(Q), rel=1e-5)
    assert found.slope == pytest.approx((g(above) - g(below)) / (above - below), rel=1e-4)


@pytest.mark.parametrize("last_layer", ["signs", thorough("gaussian")])
def test_an_odd_activation_meets_a_search_for_the_largest_free_entropy(last_layer):
    """The error depends on n/pd alone, and each unit maximises on its own."""
    Q, V = np.linspace(0, 0.9999, 2001), np.linspace(0.1, 0.25, 301)
    g = 2 / np.pi * (np.arcsin(8 * Q / 9) - 8 * Q / 9)
    rest = 2 / np.pi * (np.arcsin(8 / 9) - 8 / 9)
    v = np.linspace(0.01, 5.99, 300) if last_layer == "gaussian" else np.ones(1)
    chances = special.softmax(-(v**2) / 2)
    ratios = np.array([2.0, 5.0])
    theory = solve(0.3 * ratios, activation="erf", gain=2, width_ratio=0.3, second_layer=last_layer)
    for k, ratio in enumerate(ratios):
        best = [(np.outer(v**2 * ratio / x, g) + Q + np.log1p(-Q)).max(axis=1) for x in V]
        f = -np.log(2 * np.pi * V) / 2 - (0.1 + rest) / (2 * V) + best @ chances / (2 * ratio)
        assert theory["free_entropy"][k] == pytest.approx(f.max(), abs=2e-5)
        assert theory["error"][k] == pytest.approx(V[f.argmax()], abs=5e-4)


@pytest.mark.parametrize("seed", [0, 1, 2, thorough(3), thorough(4)])
def test_one_more_sample_adds_the_entropy_of_its_prediction_on_either_branch(seed):
    """d(αf)/dα = −½ ln(2πe × error) holds only at a stationary point of the right f."""
    rng = np.random.default_rng(seed)
    gamma, noise = 10 ** rng.uniform(-1, 0.5), 10 ** rng.uniform(-3, 0)
    series = ",".join(map(str, rng.uniform(0.3, 1, 5) / [1, 1, 2, 4, 10]))
    alphas = 8 * gamma * np.array([0.999, 1, 1.001])
    options = {"activation": f"hermite:{series}", "noise": noise, "width_ratio": gamma}
    theory = solve(alphas, second_layer=["ones", "signs", "known"][seed % 3], **options)
    for branch in "universal", "specialised":
        rise = np.gradient(alphas * theory[f"{branch}_free_entropy"], alphas)[1]
        entropy = math.log(2 * math.pi * math.e * theory[f"{branch}_error"][1]) / 2
        assert rise == pytest.approx(-entropy, abs=2e-5)


def test_the_committee_machine_of_many_units_meets_a_plain_iteration():
    theory = solve([7.5, 10], **COMMITTEE)
    z = np.linspace(-6, 6, 4001)
    weights = special.softmax(-(z**2) / 2)
    for k, ratio in enumerate([7.5, 10]):
        Q = 0.99
        for _ in range(400):
            e = 2 / np.pi * np.arccos(Q) - 2 / np.pi * (1 - Q)
            h = z * np.sqrt((1 - e) / e)
            fisher = 2 * weights @ np.exp(2 * stats.norm.logpdf(h) - stats.norm.logcdf(h)) / e
            Q = special.expit(np.log(ratio * fisher * 2 / np.pi * ((1 - Q**2) ** -0.5 - 1)))
        f = (Q + np.log1p(-Q)) / (2 * ratio) - 2 * weights @ special.entr(stats.norm.cdf(h))
        assert theory["specialised_unit_overlap"][k] == pytest.approx(Q, abs=1e-6)
        assert theory["specialised_free_entropy"][k] == pytest.approx(f, abs=1e-6)
    # Aubin et al. (2018) give the spinodal as 7.17.
    assert theory["spinodal_quadratic_alpha"] == pytest.approx(7.17, abs=0.005)
    assert theory["unit_overlap"] == [0, theory["specialised_unit_overlap"][1]]


@pytest.mark.parametrize(
    ("last_layer", "gamma", "alpha"),
    [("ones", 0.25, 0.2), ("signs", 0.1, 0.1), thorough("gaussian", 0.5, 0.2)],
)
def test_for_a_nearly_quadratic_teacher_the_artefact_is_the_whole_fall_of_the_error(
    last_layer, gamma, alpha
):
    model = {"model": "extensive", "second_layer": last_layer, "width_ratio": gamma, "quiet": True}
    truth, near = (
        bnn_equiv.theory(activation=f"hermite:0,0,1{cubic}", quadratic_alpha=alpha, **model)
        for cubic in ("", ",0.00001")
    )
    share = (truth.theory["error"] - near.theory["error"]) / (near.theory["error"] - 0.1)
    assert near.theory["specialised_artefact"] == pytest.approx(share, rel=1e-3)
    assert share > 0.2
    assert (truth.status, truth.warnings, near.status) == ("ok", [], "unreliable")
    for key in "error", "free_entropy", "quadratic_overlap", "unit_overlap":
        low, high = near.theory[f"{key}_lower"], near.theory[f"{key}_upper"]
        assert low <= truth.theory[key] <= high
        assert high - low == pytest.approx(abs(truth.theory[key] - near.theory[key]), rel=0.02)


def test_a_large_artefact_is_unreliable_and_is_printed_stored_and_drawn_as_a_range(tmp_path):
    model = {"model": "extensive", "activation": "relu", "second_layer": "ones", "quiet": True}
    model |= {"width_ratio": 0.01, "d": 200}
    bnn_equiv.theory(quadratic_alpha=[0.02, 0.05], out=tmp_path, **model)
    result = bnn_equiv.load(tmp_path)
    assert (result.status, len(result.warnings)) == ("unreliable", 1)
    ranges = result.records[["error_lower", "error_upper"]].to_numpy()
    assert np.diff(ranges)[:, 0] / (ranges[:, 0] - 0.1) == pytest.approx([0.51, 0.26], abs=0.005)
    assert (ranges[:, 1] < result.theory["universal_error"]).all()
    # At this width only the false solution jumps.
    assert "transition_quadratic_alpha" not in result.theory

    swept = bnn_equiv.sweep(job="theory", grid={"quadratic_alpha": [0.02, 0.05]}, **model)
    for table in result, swept:
        assert all(f"{low:.6g} to {high:.6g}" in table.text() for low, high in ranges)
    axes = Figure().subplots(3)
    result.plot(axes[0])
    bnn_equiv.plot_error(result, axes[1])
    bnn_equiv.plot(swept, axes[2], y="error", x="quadratic_alpha")
    for ax in axes:
        assert shaded(ax) == set(ranges.flat)


def test_a_small_artefact_is_a_range_too_unless_it_may_move_the_transition_past_the_point():
    options = {"activation": "relu", "noise": 1e-4}
    theory = solve(0.7, **options)
    assert 0 < theory["error_upper"] - theory["error"] < 0.05 * (theory["error"] - 1e-4)
    low, high = (theory[f"transition_quadratic_alpha_{end}"] for end in ("lower", "upper"))
    assert low == theory["transition_quadratic_alpha"] < high
    options |= {"model": "extensive", "second_layer": "ones", "width_ratio": 0.5, "quiet": True}
    between = bnn_equiv.theory(quadratic_alpha=(low + high) / 2, **options)
    assert between.status == "unreliable"
    assert between.theory["error_upper"] > 10 * between.theory["error"]
    assert [key for key in solve(4, gain=2) if key.endswith("_upper")] == []


def test_beside_measurements_the_artefact_is_a_range_and_no_alarm():
    model = {"d": 80, "p": 2, "n": 640, "activation": "relu", "second_layer": "ones"}
    result = bnn_equiv.train(**model, bayes=False, datasets=2, quiet=True)
    low, high = (result.theory[f"extensive_error_{end}"] for end in ("lower", "upper"))
    assert (result.status, high - low > 0.05 * (low - 0.1)) == ("ok", True)
    assert f"Bayes error {low:.6g} to {high:.6g}" in result.text()
    assert shaded(bnn_equiv.plot_learners(result, Figure().subplots())) == {low, high}
    assert "extensive_error" not in summarise(bnn_equiv.problem(**model | {"p": 1}))[0]


def test_an_overlap_that_grows_from_zero_has_an_onset_apart_from_the_later_jump():
    options = {"activation": "relu", "noise": 1e-4}
    onset = solve(1, **options)["onset_quadratic_alpha"]
    theory = solve([0.999 * onset, 1.001 * onset], **options)
    assert theory["unit_overlap"][0] == 0 < theory["unit_overlap"][1] < 0.01
    assert theory["quadratic_overlap"] == pytest.approx([0.5, 0.5], abs=0.002)
    assert theory["spinodal_quadratic_alpha"] > 2 * onset


@pytest.mark.parametrize(
    ("options", "alphas"),
    [
        ({"activation": "relu", "width_ratio": 0.01}, [0.01, 0.08]),
        ({"activation": "hermite:" + "0," * MAX_DEGREE + "0.001"}, [0.1, 1]),
        thorough({"activation": "relu", "second_layer": "gaussian"}, [0.05, 0.1, 0.25]),
    ],
)
def test_it_converges_at_the_edges_of_its_range(options, alphas):
    options = {"model": "extensive", "second_layer": "ones", "width_ratio": 0.5} | options
    result = bnn_equiv.theory(quadratic_alpha=alphas, quiet=True, **options)
    assert [each for each in result.warnings if "artefact" not in each] == []
    assert (np.diff(result.theory["error"]) < 0).all()


def test_an_activation_that_cannot_be_integrated_in_time_is_said_to_be_so():
    result = bnn_equiv.theory(model="extensive", activation="sin", gain=300, quiet=True)
    assert result.status == "unreliable"
    assert "oscillates too fast" in result.warnings[0]


def test_with_few_samples_it_joins_the_end_of_the_glms_curve():
    glm = bnn_equiv.theory(alpha=1e8, gain=2, quiet=True).theory
    for last_layer in "ones", "gaussian":
        theory = solve([0, 1e-4], gain=2, second_layer=last_layer)
        for key in "error", "free_entropy":
            assert theory[key] == pytest.approx([glm[key]] * 2, abs=1e-6)


def test_gaussian_weights_specialise_largest_first():
    theory = solve(1, gain=2, second_layer="gaussian")
    profile = np.array(theory["overlap_by_size"])
    assert profile[:4].max() == 0 < 0.9 < profile[-1]
    assert (np.diff(profile) >= 0).all()
    assert "transition_quadratic_alpha" not in theory


def test_a_linear_network_has_nothing_left_to_learn():
    assert solve(1, activation="linear")["error"] == 0.1


def test_n_may_be_given_in_any_form_and_the_stored_options_run_again():
    first = bnn_equiv.theory(model="extensive", d=10, p=5, n=200, quiet=True)
    assert (first.config["quadratic_alpha"], first.config["width_ratio"]) == (2, 0.5)
    assert bnn_equiv.theory(**first.config).theory == first.theory
    same = bnn_equiv.theory(model="extensive", d=10, p=5, alpha=20, quiet=True)
    assert same.theory == first.theory
    assert bnn_equiv.theory(d=10, quadratic_alpha=[0.5, 2], quiet=True).theory["alpha"] == [5, 20]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"p": [8, 4]}, "one width"),
        ({"readout": "tanh"}, "readout is the identity"),
        ({"flip": 0.1}, "solved without it"),
        ({"covariance": "power:1"}, "solved without it"),
        ({"noise": 0}, "only a quadratic activation"),
        ({"alpha": 2, "quadratic_alpha": 1}, "not both"),
    ],
)
def test_a_model_outside_the_theory_is_refused(options, words):
    with pytest.raises(ConfigError, match=words):
        bnn_equiv.theory(model="extensive", **options)


def lines(ax):
    return {line.get_label(): line.get_xydata() for line in ax.get_lines()}


def test_a_curve_is_printed_stored_and_drawn_with_both_branches(tmp_path):
    options = {"gain": 2, "second_layer": "ones", "model": "extensive", "quiet": True}
    result = bnn_equiv.theory(quadratic_alpha=[4, 2, 3.4], out=tmp_path / "curve", **options)
    assert "the specialised branch exists from n/d² = 3.23995" in str(result)
    stored = bnn_equiv.load(tmp_path / "curve")
    assert stored.theory == result.theory
    grid = {"quadratic_alpha": [2, 3.4, 4]}
    swept = bnn_equiv.sweep(job="theory", grid=grid, **options)
    errors = result.records.sort_values("quadratic_alpha")
    plot = bnn_equiv.plot_error
    for ax in stored.plot(), plot(stored), plot(swept, x="quadratic_alpha"):
        drawn = lines(ax)
        assert "replica formula, d → ∞" not in drawn
        assert drawn["n ~ d² theory"] == pytest.approx(
            errors[["quadratic_alpha", "error"]].to_numpy()
        )
        for branch in "specialised", "universal":
            assert (
                errors[f"{branch}_error"].iloc[1 + (branch == "universal")]
                in drawn[f"{branch} branch"]
            )


def test_it_stands_beside_measurements_once_n_is_of_the_order_of_pd():
    model = {"d": 8, "p": 4, "gain": 2, "second_layer": "signs", "quiet": True}
    run = {"job": "train", "bayes": False, "datasets": 2}
    swept = bnn_equiv.sweep(grid={"quadratic_alpha": [0.25, 1, 4]}, **run, **model)
    early, _, late = swept.results.values()
    assert "extensive_error" not in early.theory
    expected = solve([1, 4], gain=2, second_layer="signs")["error"]
    assert late.theory["extensive_error"] == pytest.approx(expected[1])
    assert f"at n ~ d²: Bayes error {expected[1]:.6g}" in str(late)
    curve = lines(bnn_equiv.plot_learners(swept))["n ~ d² theory"]
    assert len(curve) > 40
    assert curve[[0, -1]] == pytest.approx(np.column_stack([[1, 4], expected]))


@pytest.mark.thorough
def test_the_learning_curve_shows_both_starts_and_both_theories():
    model = {"d": 4, "p": 2, "n": 32, "gain": 2, "second_layer": "ones", "sampler": "extensive"}
    result = bnn_equiv.error(**model, start="both", datasets=8, quiet=True)
    ax = bnn_equiv.plot_error(result)
    names = {text.get_text() for text in ax.get_legend().get_texts()}
    assert {"from the teacher", "from the prior", "replica formula, d → ∞"} <= names
    drawn = lines(ax)["n ~ d² theory"]
    assert drawn.tolist() == [[8, pytest.approx(solve(2, gain=2)["error"])]]
    assert ax.get_ylabel() == "mean squared test error"
