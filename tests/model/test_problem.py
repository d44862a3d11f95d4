from dataclasses import replace

import jax
import numpy as np
import pytest

from bnn_equiv.problems.problem import Problem
from tests.helpers import make_model


def draw(model, n=5):
    return Problem(n, 2, model, model).draw_from(*jax.random.split(jax.random.key(0)))


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("t", [0, 0.3, 1])
@pytest.mark.parametrize("second_layer", ["gaussian", "ones"])
def test_the_model_is_its_formula(t, second_layer):
    model = replace(make_model(d=3, p=4, gain=1.5, second_layer=second_layer), t=t)
    data, weights = jax.tree.map(np.asarray, draw(model))
    network = np.tanh(1.5 * data.X @ weights.W.T) @ weights.a / 2
    glm = model.rho * data.X @ weights.v + np.sqrt(model.epsilon) * weights.xi
    expected = np.sqrt(1 - t) * network + np.sqrt(t) * glm
    np.testing.assert_allclose(model.preoutput(weights, data.X), expected, atol=1e-12)
    assert (weights.a == 1).all() == (second_layer == "ones")
    jax.tree.map(np.testing.assert_array_equal, model.unpack(model.pack(weights), 5), weights)


def test_one_seed_gives_one_teacher_in_either_precision():
    model = make_model(d=3, p=4)
    data32, teacher32 = draw(model)
    with jax.enable_x64(True):
        data64, teacher64 = jax.tree.map(np.asarray, draw(model))
    assert (teacher32.W.dtype, teacher64.W.dtype) == (np.float32, np.float64)
    np.testing.assert_array_equal(teacher32.W, teacher64.W)
    np.testing.assert_allclose(data32.y, data64.y, atol=1e-5)
