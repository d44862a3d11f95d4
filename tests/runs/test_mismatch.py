"""A teacher that differs from the student."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import bnn_equiv
from bnn_equiv.estimators.evidence import jackknifed, log_evidence_of_glm
from bnn_equiv.records.averaging import Estimate
from tests import mismatch_oracles
from tests import wider_oracles as known
from tests.channel_oracles import additive, binary
from tests.helpers import PLAIN, TINY, make_problem
from tests.mismatch_oracles import Prior
from tests.oracles import Known, assert_agrees, mean_of
from tests.wider_oracles import Net

CASES = {
    "another network": (
        {"teacher_p": 1, "teacher_activation": "erf", "teacher_noise": 0.1},
        [Net((1,), special.erf, 0.1), Net((1,), special.erf, 0.1, glm=True)],
    ),
    "the GLM's data": ({"teacher_model": "glm"}, [Net((3,), glm=True)] * 2),
    "the network's data": (
        {"teacher_model": "network", "student_model": "glm", "teacher_readout": "abs"},
        [Net((3,), readout=abs)] * 2,
    ),
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", CASES)
def test_both_students_match_brute_force(name):
    options, teachers = CASES[name]
    result = bnn_equiv.compare(
        **TINY, **options, bayes=False, datasets=3072 if name == "another network" else 12288
    )
    assert result.status == "ok", result.warnings
    for side, teacher in zip(("network", "glm"), teachers, strict=True):
        student = Net((3,), glm=side == "glm")
        for quantity, value in known.brute_force(known.gaussian(2), 3, student, teacher).items():
            assert_agrees(result.estimates[f"{side}_{quantity}"], value, max_se=0.009)
    own = f"{options.get('student_model', 'network')}_error"
    assert result.estimates["student_error"] == pytest.approx(result.estimates[own])
    said = " ".join([*result.estimates, *result.records.columns])
    assert not any(word in said for word in ("nishimori", "information", "upper", "excess"))
    assert "free_entropy" not in result.theory
    assert any("no certified upper bound" in text for text in result.warnings)
    assert "Bayes" not in result.text()


@pytest.mark.thorough
def test_a_teacher_who_hardly_differs_gives_the_matched_values():
    options = TINY | {"readout": "probit", "datasets": 3072}
    matched = bnn_equiv.error(**options)
    near = bnn_equiv.error(**options, teacher_noise=0.30001, bayes=False)
    assert near.plan["estimator"] == "mismatch"
    for name, estimate in matched.estimates.items():
        assert_agrees(near.estimates[name], estimate, max_se=0.01)


LAWS = {
    "identity": additive(lambda s: s, 0.3),
    "probit": binary(lambda s: special.ndtr(s / np.sqrt(0.3))),
}


def assert_tempered_run_is_right(readout, temperature, teacher, options, *, glm_teacher=False):
    run = TINY | {"readout": readout, "temperature": temperature, "datasets": 2048} | options
    result = bnn_equiv.compare(**run)
    assert result.status == "ok", result.warnings
    for side in "network", "glm":
        student = Prior(3, temperature, temperature, glm=side == "glm")
        teacher = teacher._replace(glm=glm_teacher or student.glm)
        exact = mismatch_oracles.brute_force(LAWS[readout], student, teacher, temperature)
        for name in "error", "free_entropy":
            assert_agrees(result.estimates[f"{side}_{name}"], exact[name], max_se=0.02)
        if side == run.get("student_model", "network") and run.get("bayes", True):
            excess = exact["excess_error"]
            assert_agrees(result.estimates["excess_error"], excess, max_se=excess.value / 15)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("readout", "temperature"),
    [pytest.param("identity", 3.0, marks=pytest.mark.exhaustive), ("probit", 0.4)],
)
def test_a_tempered_student_matches_brute_force(readout, temperature):
    assert_tempered_run_is_right(readout, temperature, Prior(), {"bayes": False})


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("readout", "temperature", "teacher", "options"),
    [
        ("probit", 3.0, Prior(3, 2, 0.5), {"teacher_prior_variance": "2,0.5"}),
        ("probit", 0.4, Prior(3, 2.25), {"teacher_gain": 1.5, "student_model": "glm"}),
        ("identity", 2.0, Prior(), {"teacher_model": "glm"}),
    ],
)
def test_a_tempered_students_excess_matches_brute_force(readout, temperature, teacher, options):
    crossed = "teacher_model" in options
    assert_tempered_run_is_right(readout, temperature, teacher, options, glm_teacher=crossed)


@pytest.mark.exhaustive
def test_a_cold_students_excess_matches_a_sum_over_hidden_layers():
    result = bnn_equiv.error(**TINY, temperature=0.5, teacher_gain=1.5, datasets=4096)
    assert result.status == "ok", result.warnings
    exact = mismatch_oracles.collapsed_excess(Prior(3, 0.5, 0.5), Prior(3, 2.25), 0.3, 0.5)
    assert_agrees(result.estimates["excess_error"], exact, max_se=exact.value / 30)


@pytest.mark.thorough
def test_the_excess_of_a_linear_network_meets_its_closed_form_and_its_target():
    options = TINY | {"activation": "linear", "teacher_p": 2, "teacher_noise": 0.1}
    result = bnn_equiv.error(**options, temperature=1.5, target_rel_se=0.05)
    assert result.status == "ok", result.warnings
    excess = result.estimates["excess_error"]
    exact = mismatch_oracles.linear_excess(2, 3, (3, 0.3, 1.5), (2, 0.1, 1))
    assert_agrees(excess, exact, max_se=0.06 * exact.value)
    assert excess.se < result.estimates["student_error"].se / 4
    assert {"rhat", "start", "nishimori_error"} <= result.diagnostics["bayes"].keys()
    assert str(excess) in result.text()


@pytest.mark.exhaustive
@pytest.mark.parametrize("readout", LAWS)
def test_a_tempered_posterior_of_a_table_matches_brute_force(readout):
    rng, law, T = np.random.default_rng(0), LAWS[readout], 2.5
    x = rng.normal(size=(8, 2))
    y = law.draw(x @ [0.8, -0.5], rng)
    tables = {"data": (x[:5], y[:5]), "predict": (x[5:], y[5:])}
    options = PLAIN | {"p": 3, "noise": 0.3, "readout": readout, "temperature": T, "quiet": True}
    result = bnn_equiv.sample(**tables, **options, target_se=0.02, keep_weights=2000)
    assert result.status == "ok", result.warnings
    for name in "glm_log_evidence", "log_evidence":
        s = Prior(3, T, T, glm="glm" in name).sampler()(rng, x / np.sqrt(2), 10**6)
        densities = law.density(y, s)
        like = densities[:, :5].prod(axis=1) ** (1 / T)
        z = mean_of(like)
        assert_agrees(result.estimates[name], Known(np.log(z.value), z.se / z.value), max_se=0.025)
    predictions = result.predictions + result.predict(x[5:]).to_dict("records")
    means = like @ law.mean(s[:, 5:]) / like.sum()
    for found, mean in zip(predictions, [*means, *means], strict=True):
        assert_agrees(Estimate(found["mean"], found["se"]), Known(mean, 0.002), max_se=0.03)
    # A new label has the channel's own law, with no temperature.
    score = np.log(like @ densities[:, 5:] / like.sum()).mean()
    found = result.estimates["test_log_likelihood"], result.monte_carlo_se["test_log_likelihood"]
    assert_agrees(Estimate(found[0].value, found[1]), Known(score, 0.002), max_se=0.03)


def test_a_temperature_divides_the_log_posterior_of_all_that_is_learnt():
    model = {"d": 2, "p": 3, "n": 4, "bias_variance": 0.5, "prior_variance": (2, 0.7)}
    plain, cold = make_problem(**model), make_problem(**model, temperature=0.25)
    assert cold.mismatched
    assert cold.teacher == plain.teacher == cold.untempered
    data, teacher = jax.jit(plain.draw)(jax.random.key(0))
    unused = {"v": 0 * teacher.v, "xi": 0 * teacher.xi, "b": 0 * teacher.b}

    @jax.jit
    def log_density(problem):
        posterior = problem.posterior(data, "joint")
        return posterior.logdensity(posterior.position(teacher._replace(**unused)))

    assert float(log_density(cold) / log_density(plain)) == pytest.approx(4, rel=1e-4)


def test_the_tempered_evidence_of_a_linear_glm_is_an_integral_of_the_powered_likelihood():
    T, X, y = 3.0, np.array([[0.5], [-1.2]]), np.array([0.3, -2.0])
    problem = make_problem(d=1, n=2, noise=0.3, activation="linear", temperature=T)
    v, step = np.linspace(-40, 40, 4001, retstep=True)
    like = stats.norm.pdf(y, v[:, None] * X[:, 0], np.sqrt(0.3)).prod(axis=1) ** (1 / T)
    exact = np.log(step * stats.norm.pdf(v, scale=T) @ like)  # Each of two layers gives √T.
    assert log_evidence_of_glm(problem.student, X, y) == pytest.approx(exact)
    collapsed = jax.jit(lambda: problem.posterior((X, y), t=1.0).log_likelihood(np.zeros(1)))
    assert float(collapsed()) == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"temperature": 2, "side_information": 1}, "prior to be the teacher's"),
        ({"teacher_prior_variance": 2, "side_information": 1}, "prior to be the teacher's"),
        ({"teacher_prior_variance": (1, 2, 3)}, "give one number, or 2"),
        ({"temperature": 2, "data": np.eye(3)}, "give numbers"),
    ],
)
def test_a_mismatch_with_no_meaning_is_refused(options, reason):
    with pytest.raises(bnn_equiv.ConfigError, match=reason):
        bnn_equiv.sample(**options)


def test_four_chains_give_ln_z_with_no_visible_bias():
    weights = stats.norm(-0.125, 0.5).rvs((200_000, 4), random_state=0)
    lower, value = jackknifed(weights)
    assert_agrees(mean_of(value), Known(0), max_se=0.001)
    assert mean_of(lower).value < -0.03
