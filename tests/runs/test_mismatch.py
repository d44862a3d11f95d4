"""A teacher that differs from the student."""

import pytest
from scipy import special, stats

import bnn_equiv
from bnn_equiv.estimators.evidence import jackknifed
from tests import wider_oracles as known
from tests.helpers import TINY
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
        **TINY, **options, datasets=3072 if name == "another network" else 12288
    )
    assert result.status == "ok", result.warnings
    for side, teacher in zip(("network", "glm"), teachers, strict=True):
        student = Net((3,), glm=side == "glm")
        for quantity, value in known.brute_force(known.gaussian(2), 3, student, teacher).items():
            assert_agrees(result.estimates[f"{side}_{quantity}"], value, max_se=0.009)
    own = f"{options.get('student_model', 'network')}_error"
    assert result.estimates["student_error"] == pytest.approx(result.estimates[own])
    said = " ".join([*result.estimates, *result.records.columns])
    assert not any(word in said for word in ("nishimori", "information", "upper"))
    assert "error" not in result.theory
    assert any("no certified upper bound" in text for text in result.warnings)
    assert "Bayes" not in result.text()


@pytest.mark.thorough
def test_a_teacher_who_hardly_differs_gives_the_matched_values():
    options = TINY | {"readout": "probit", "datasets": 3072}
    matched, near = bnn_equiv.error(**options), bnn_equiv.error(**options, teacher_noise=0.30001)
    assert near.plan["estimator"] == "mismatch"
    for name, estimate in matched.estimates.items():
        assert_agrees(near.estimates[name], estimate, max_se=0.01)


def test_four_chains_give_ln_z_with_no_visible_bias():
    weights = stats.norm(-0.125, 0.5).rvs((200_000, 4), random_state=0)
    lower, value = jackknifed(weights)
    assert_agrees(mean_of(value), Known(0), max_se=0.001)
    assert mean_of(lower).value < -0.03
