import jax
import numpy as np
import pytest

from bnn_equiv.model.network import Weights
from bnn_equiv.problems.observables import overlap_observables
from tests.helpers import make_model
from tests.oracles import Known, assert_agrees, mean_of


def cosines(*both):
    student, teacher = (W / np.linalg.norm(W, axis=-1, keepdims=True) for W in both)
    return student @ teacher.mT


def overlaps(W, W_teacher, **options):
    functions = overlap_observables(make_model(d=W.shape[-1], p=W.shape[-2], **options)).values()

    def both(*layers):
        return [
            f(*(Weights((W, np.ones(len(W))), None, None) for W in layers), None) for f in functions
        ]

    return np.array(jax.jit(jax.vmap(both))(W, W_teacher))


@pytest.mark.parametrize("second_layer", ["gaussian", "ones"])
def test_they_ignore_the_order_of_the_units_and_the_signs_that_are_free(second_layer):
    rng = np.random.default_rng(0)
    teacher = rng.normal(size=(20, 3, 400))
    student = 0.6 * teacher + 0.8 * rng.normal(size=teacher.shape)
    plain = cosines(student, teacher)
    own = np.trace(plain, axis1=1, axis2=2)
    shuffled = np.array([rng.permutation(each) for each in student])
    if second_layer == "gaussian":
        shuffled *= rng.choice([-1, 1], (20, 3, 1))
    found = overlaps(shuffled, teacher, second_layer=second_layer)
    np.testing.assert_allclose(found, [own / 3, (plain.sum(axis=(1, 2)) - own) / 6] * 2, atol=1e-5)


def test_a_fixed_layer_makes_a_negated_unit_a_wrong_one():
    teacher = np.random.default_rng(1).normal(size=(1, 1, 100))
    assert overlaps(-teacher, teacher, second_layer="ones").max() < -0.5
    assert overlaps(-teacher, teacher, second_layer="ones", readout="abs").min() > 0.5


def test_units_that_are_alike_show_no_specialisation():
    rng = np.random.default_rng(2)
    student, teacher = 0.5 * rng.normal(size=(4000, 1, 16)) + rng.normal(size=(2, 4000, 2, 16))
    own, cross, upper, _ = overlaps(student, teacher, second_layer="ones")
    assert_agrees(mean_of(own - cross), Known(0), max_se=0.005)
    assert upper.mean() > own.mean() + 0.05 > 0.2


def test_a_weak_specialisation_lies_between_the_estimates_and_their_bounds():
    rng = np.random.default_rng(3)
    teacher, noise = rng.normal(size=(2, 4000, 2, 20))
    student = np.array([[0.45, 0.25], [0.25, 0.45]]) @ teacher + 0.85 * noise
    own, cross, upper, lower = overlaps(student, teacher, second_layer="ones").mean(axis=1)
    true_own, true_cross = cosines(student, teacher)[:, 0].mean(axis=0)
    assert lower < true_cross < cross < own < true_own < upper


def test_side_information_needs_no_matching():
    teacher, noise = np.random.default_rng(4).normal(size=(2, 20, 16, 16))
    own, _ = overlaps(teacher + 2 * noise, teacher, side_information=1)
    exact = np.trace(cosines(teacher + 2 * noise, teacher), axis1=1, axis2=2) / 16
    assert own == pytest.approx(exact, abs=1e-5)
