import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import make_model, make_problem


def draws(count=1, **options):
    problem = make_problem(**options)
    keys = jax.random.split(jax.random.key(0), count)
    X, X_test = jax.jit(jax.vmap(problem.inputs))(keys)
    return problem, np.asarray(X), np.asarray(X_test)


@pytest.mark.parametrize("seed", range(3))
def test_the_second_moment_is_the_one_asked_for(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(3, 2 + seed))
    kind = ("gaussian", "rademacher", "mixture")[seed]
    problem, X, _ = draws(4000, covariance=root @ root.T, inputs=kind, n=5)
    expected = root @ root.T + (kind == "mixture") * 3 * np.eye(3)
    moments = 3 * X.mT @ X / 5
    se = moments.std(axis=0) / np.sqrt(len(X))
    assert (abs(moments.mean(axis=0) - expected) < 4 * se).all()
    assert se.max() < 0.02 * expected.max()
    assert problem.student.glm.mean_square == pytest.approx(np.trace(expected) / 3)


def test_a_power_law_has_the_mean_1_and_leaves_rho_alone():
    problem = make_problem(d=3, covariance="power:2")
    assert problem.law.spectrum == pytest.approx(np.array([36, 9, 4]) * 3 / 49)
    assert problem.student.rho == make_model().rho


def test_orthogonal_inputs_are_orthonormal_and_favour_no_direction():
    _, X, X_test = draws(500, d=6, n=6, inputs="orthogonal")
    assert abs(X @ X.mT - np.eye(6)).max() < 1e-5
    assert np.linalg.norm(X_test, axis=-1) == pytest.approx(1, abs=1e-5)
    assert abs(X.mean(axis=0)).max() < 4 / np.sqrt(6 * 500)


def test_test_rows_are_held_out_and_every_row_takes_its_turn():
    problem, X, X_test = draws(200, inputs=np.arange(1.0, 11)[:, None] / 10, n=7)
    assert problem.test_points == 3
    both = np.rint(10 * np.concatenate([X, X_test], axis=1)[..., 0])
    assert (np.sort(both) == np.arange(1, 11)).all()
    assert len(np.unique(both[:, -1])) == 10


@pytest.mark.parametrize("sigma", [0.5, 30, np.inf])
def test_side_information_is_the_gaussian_channel_of_the_talk(sigma):
    problem = make_problem(d=200, p=(200, 200), n=1, side_information=sigma)
    key = jax.random.key(1)
    teacher, hints = problem.label(key, jnp.ones((1, 200)))[1], problem.hints(key)
    student, position = problem.student.informed(teacher, hints)
    found = student.actual(position).layers
    for k, (W, Z) in enumerate(zip(teacher.layers, hints, strict=False)):
        mean = W if sigma == np.inf else np.sqrt(sigma) * (np.sqrt(sigma) * W + Z) / (1 + sigma)
        np.testing.assert_allclose(student.centres[k], mean, atol=1e-5)
        np.testing.assert_allclose(found[k], W, atol=1e-5)
        assert abs(np.mean(position.layers[k] ** 2) - 1) < 4 * np.sqrt(2) / 200
        assert abs(np.mean(position.layers[k] * mean)) < 4 / 200


def test_no_side_information_is_the_plain_model():
    assert make_model(side_information=0) == make_model()
