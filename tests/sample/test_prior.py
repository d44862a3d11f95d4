"""`sample` with prior variances, against quadrature and brute force."""

import numpy as np
import pytest
from scipy import stats

import bnn_equiv
from tests.channel_oracles import additive
from tests.helpers import PLAIN
from tests.oracles import Known, assert_agrees, mean_of
from tests.sample import exact
from tests.sample.test_oracles import assert_predicts

pytestmark = pytest.mark.thorough

FIRST, LAST = 4.0, 0.1
OPTIONS = {"p": 3, "noise": 0.2, "prior_variance": (FIRST, LAST), "quiet": True}
ON_TABLE = PLAIN | OPTIONS


@pytest.mark.parametrize("wide", [False, True])
def test_a_linear_network_meets_its_quadrature(wide, monkeypatch):
    monkeypatch.setattr("bnn_equiv.commands.sample.dataset.LEAST_WEIGHTS", 0)
    rng, d = np.random.default_rng(3), 64 if wide else 2
    x, y, x_new = rng.normal(size=(5, d)), rng.normal(size=5), rng.normal(size=(4, d))
    limits = {"target_se": 0.02, "target_rel_se": 0.015, "keep_weights": 2000}
    result = bnn_equiv.sample(data=(x, y), predict=x_new, activation="linear", **ON_TABLE, **limits)

    scale = np.sqrt(FIRST * LAST)
    known = exact.linear_network(scale * x, y, scale * x_new, 3, 0.2)
    glm = stats.multivariate_normal.logpdf(y, cov=scale**2 * x @ x.T / d + 0.2 * np.eye(5))
    assert result.status == "ok"
    assert_agrees(result.estimates["log_evidence"], known.log_evidence, max_se=0.021)
    assert result.estimates["glm_log_evidence"].value == pytest.approx(glm)
    assert_predicts(result.predictions, known.means, max_se=0.02)
    assert_predicts(result.predict(x_new).to_dict("records"), known.means, max_se=0.03)

    W, a = (result.draws["weights"][name].to_numpy() for name in ("W", "a"))
    by_hand = np.einsum("sp,spd,rd->sr", a, W, x_new) / np.sqrt(3 * d)
    assert by_hand.var(axis=0) + 0.2 == pytest.approx(known.sds**2, rel=0.15)
    if wide:
        unseen = W @ np.linalg.svd(np.vstack([x, x_new]))[2][9:].T
        assert_agrees(mean_of(unseen.ravel() ** 2), Known(FIRST), max_se=0.011)


def test_a_nonlinear_network_and_its_glm_meet_brute_force():
    law, options = (
        additive(np.tanh, 0.2),
        ON_TABLE | {"prior_variance": (FIRST, 2.0), "readout": "tanh"},
    )
    x, y, x_new = exact.tiny_dataset(law)
    result = bnn_equiv.sample(data=(x, y), predict=x_new, target_se=0.03, **options)
    network, glm = (
        exact.brute_force(x, y, x_new, 3, law, t=t, phi=lambda z: 2**0.5 * np.tanh(2 * z))
        for t in (0.0, 1.0)
    )
    assert_agrees(result.estimates["log_evidence"], network.log_evidence, max_se=0.035)
    assert_agrees(result.estimates["glm_log_evidence"], glm.log_evidence, max_se=0.035)
    assert_predicts(result.predictions, network.means, max_se=0.02)


def test_the_teacher_the_observables_and_a_given_start_are_at_the_priors_scale():
    sizes = {"d": 2, "n": 5, "activation": "linear", "evidence": False, "keep_weights": 32}
    seen = {"seen": lambda weights, teacher, data: teacher.W[0, 0] + 0 * weights.a[0]}
    result = bnn_equiv.sample(**sizes, **OPTIONS, observables=seen, draws=40)
    standard = bnn_equiv.problem(d=2, p=3, n=5).dataset()[1]
    teacher = {name: result.draws["teacher"][name].to_numpy() for name in ("W", "a")}
    assert teacher["W"] == pytest.approx(FIRST**0.5 * np.asarray(standard.W), rel=1e-5)
    assert teacher["a"] == pytest.approx(LAST**0.5 * np.asarray(standard.a), rel=1e-5)
    assert result.estimates["seen"].value == pytest.approx(teacher["W"][0, 0], rel=1e-5)

    still = {"step_size": 1e-9, "leapfrog_steps": 1, "warmup": 0, "draws": 8}
    stays = bnn_equiv.sample(**sizes, **OPTIONS, start=teacher, **still)
    assert stays.draws["weights"]["W"][-1].to_numpy() == pytest.approx(teacher["W"], abs=1e-4)
