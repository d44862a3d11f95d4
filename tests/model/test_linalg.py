import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bnn_equiv.numerics import linalg
from bnn_equiv.numerics.arrays import only_where, shortcut


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("size", [1, linalg.LARGEST_SOLVE + 1, 2 * linalg.LARGEST_SOLVE + 3])
def test_the_factor_agrees_with_numpy_on_either_side_of_the_split(size):
    root = np.random.default_rng(size).normal(size=(size, size))
    C = root @ root.T + 0.01 * np.eye(size)
    np.testing.assert_allclose(
        jax.jit(linalg.symmetric_product)(root, C @ root), root.T @ C @ root, atol=1e-6
    )
    factor = jax.jit(linalg.whitener)(C)
    np.testing.assert_allclose(factor.inverse, np.linalg.inv(C), atol=1e-7)
    assert factor.log_det == pytest.approx(np.linalg.slogdet(C)[1])


@pytest.mark.parametrize("rows", [[True, True], [True, False], [False, False]])
def test_a_shortcut_is_taken_only_if_the_whole_batch_allows_it(rows):
    def both(flag):
        return shortcut(flag, lambda: 1, lambda: 2), only_where(flag, lambda: jnp.ones(()))

    taken, kept = jax.vmap(jax.vmap(both))(jnp.array(rows)[:, None])
    assert taken.ravel().tolist() == [1 if all(rows) else 2] * 2
    assert kept.ravel().tolist() == rows
