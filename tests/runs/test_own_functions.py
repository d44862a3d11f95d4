"""The user's activation and observables."""

import sys

import jax.numpy as jnp
import numpy as np
import pytest

import bnn_equiv
from tests import oracles
from tests.helpers import TINY
from tests.oracles import Known, assert_agrees

SOURCE = """
import jax.numpy as jnp

def softsign(x):
    return x / (1 + jnp.abs(x))

def norms(weights, teacher, data):
    return jnp.array([jnp.mean(weights.W**2), jnp.mean(weights.a**2)])

def test_distance(weights, teacher, data):
    def output(w):
        return softsign(data.X_test @ w.W.T) @ w.a / jnp.sqrt(len(w.a))
    return jnp.mean((output(weights) - output(teacher)) ** 2)
"""


@pytest.mark.thorough
def test_functions_from_a_file(tmp_path):
    file, out = tmp_path / "my model.py", tmp_path / "out"
    file.write_text(SOURCE)
    own = {
        "activation": f"{file}:softsign",
        "observables": [f"{file}:norms", f"{file}:test_distance"],
    }
    result = bnn_equiv.compare(**TINY, **own, chains=3, datasets=1024, out=out)
    assert result.status == "ok", result.warnings
    for name, known in oracles.brute_force(2, 3, 3, 0.3, lambda x: x / (1 + np.abs(x))).items():
        assert_agrees(result.estimates[name], known, max_se=0.003)

    # By Nishimori, posterior draws have the prior's norms on average.
    for name in "norms[0]", "norms[1]":
        assert_agrees(result.estimates[name], Known(1), max_se=0.01)
        assert name in repr(result)
    # The Gibbs error, by its definition.
    value, se = result.estimates["test_distance"].values()
    assert_agrees(result.estimates["network_gibbs_error"], Known(0.3 + value, se), max_se=0.005)

    file.write_text(SOURCE.replace("(1 + jnp.abs", "(2 + jnp.abs"))
    with pytest.raises(bnn_equiv.ConfigError, match="differs in activation"):
        bnn_equiv.compare(**TINY, **own, chains=3, datasets=1024, out=out)

    file.write_text("raise SystemExit")
    modules = set(sys.modules)
    assert bnn_equiv.load(out).config["activation"] == f"{file}:softsign"
    assert not any("my model" in name for name in sys.modules.keys() - modules)


@pytest.mark.thorough
@pytest.mark.usefixtures("own_records_only")
def test_an_observable_that_remembers_the_teacher_is_caught_in_a_short_run():
    """By symmetry the overlap is 0, but no chain crosses from (a, W) to (−a, −W)."""
    overlap = {"overlap": lambda weights, teacher, data: jnp.mean(weights.W * teacher.W)}
    result = bnn_equiv.error(
        d=8, p=2, n=64, noise=0.05, observables=overlap, datasets=16, quiet=True
    )
    assert result.status == "unreliable"
    assert any("may bias overlap by" in warning for warning in result.warnings)
    assert result.estimates["overlap"].interval[0] < 0 < result.estimates["overlap"].value


@pytest.mark.parametrize(
    ("observables", "message"),
    [
        (lambda weights: 0.0, r"function of \(weights, teacher, data\)"),
        (lambda weights, teacher, data: np.linalg.svd(weights.W)[1], "jax.numpy"),
        (lambda weights, teacher, data: jnp.log(-(weights.a**2)), "finite real"),
        (lambda weights, teacher, data: jnp.zeros(999), "999 numbers"),
        ({"error_gap": lambda weights, teacher, data: 0.0}, "taken"),
    ],
)
def test_an_unusable_observable_is_refused(observables, message):
    with pytest.raises(bnn_equiv.ConfigError, match=f"observables: .*{message}"):
        bnn_equiv.compare(**TINY, observables=observables)
