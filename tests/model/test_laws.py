"""Laws of the weights: their map from normal coordinates, the option, and the user's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bnn_equiv
from bnn_equiv import ConfigError, WeightLaw
from bnn_equiv.commands.compare import set_up
from bnn_equiv.config.resolve import resolve
from bnn_equiv.model.layers import get_weight_law, prior_with
from bnn_equiv.sampling.kernel import State, Tempered
from bnn_equiv.sampling.single_site import SINGLE_SITE
from tests.helpers import make_model, make_problem

UNIT = {"p": 1, "second_layer": "ones", "activation": "linear"}
Z = stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000)


class Ternary(WeightLaw):
    chances, means = (0.25, 0.5, 0.25), (-(2**0.5), 0, 2**0.5)


def random_law(seed):
    rng = np.random.default_rng(seed)
    p, m, v = rng.dirichlet(np.ones(3)), rng.normal(size=3), rng.random(3) * (rng.random(3) < 0.6)
    m -= p @ m
    square = p @ (m**2 + v)
    return WeightLaw(p, m / square**0.5, v / square)


LAWS = [*map(get_weight_law, ("rademacher", "sparse:0.25", "sparse:0.001", Ternary))]
LAWS += map(random_law, range(4))


@pytest.mark.parametrize("law", LAWS)
def test_normal_coordinates_give_the_law_and_come_back(law):
    prior = prior_with(law)
    weights = np.asarray(jax.jit(prior.weights)(jnp.asarray(Z, float)))
    x = np.linspace(-40, 40, 1600) + 1e-3
    parts = zip(law.chances, law.means, law.variances, strict=True)
    exact = sum(p * stats.norm.cdf(x, m, v**0.5 + 1e-12) for p, m, v in parts)
    np.testing.assert_allclose(np.searchsorted(np.sort(weights), x) / len(Z), exact, atol=5e-5)
    again = jax.jit(lambda w: prior.weights(prior.coordinates(w)))(weights)
    assert np.quantile(abs(again - weights), 0.999) < 1e-3
    assert prior.symmetric == np.allclose(weights, -weights[::-1], atol=1e-3)
    assert prior.has_gradient == (abs(np.diff(weights[20:-20])).max() < 0.9 and law.continuous > 0)


def test_a_teacher_has_its_own_law_in_every_hidden_layer():
    problem = bnn_equiv.problem(d=40, depth=2, weights="sparse:0.1", teacher_weights="rademacher")
    _, teacher = problem.dataset()
    assert problem.mismatched
    assert all(set(np.unique(W)) == {-1, 1} for W in teacher.layers[:2])
    own = problem.student.actual(problem.student.draw(jax.random.key(0), 1))
    assert abs(np.mean(np.array(own.layers[:2]) != 0) - 0.1) < 4 * (0.09 / 3200) ** 0.5
    assert len(np.unique(own.a)) == 40


def test_a_temperature_leaves_binary_weights_as_they_are():
    student = make_problem(d=3, weights="rademacher", temperature=4).student
    assert set(np.unique(student.actual(student.draw(jax.random.key(0), 1)).W)) == {-1, 1}
    assert student.network.last_sd == 2


def test_a_law_is_named_in_a_file_and_stored_by_its_numbers(tmp_path):
    source = (
        "import bnn_equiv\nclass Coin(bnn_equiv.WeightLaw):\n chances = .2, .8\n means = 2, -.5"
    )
    (tmp_path / "laws.py").write_text(source)
    (tmp_path / "run.toml").write_text('weights = "laws.py:Coin"\nteacher_weights = "gaussian"')
    problem = set_up(resolve(tmp_path / "run.toml", {"d": 3}))[0].problem
    assert problem.fingerprints == {"weights": [0.2, 0.8, 2, -0.5, 0, 0]}
    assert make_model(weights=WeightLaw([0.2, 0.8], [2, -0.5])).prior == problem.student.prior
    assert not make_model(weights="rademacher").fingerprints


@pytest.mark.parametrize(
    ("options", "estimator"),
    [
        (UNIT | {"d": 16}, "exact"),
        (UNIT | {"d": 10, "weights": Ternary}, "exact"),
        (UNIT | {"d": 17}, "annealing"),
        (UNIT | {"d": 8, "overlaps": True}, "annealing"),
        (UNIT | {"d": 8, "weights": "sparse:0.5"}, "annealing"),
        ({"d": 2, "p": 2}, "annealing"),
        ({"d": 8}, "surrogate"),
    ],
)
def test_what_auto_takes(options, estimator):
    chosen, resources = set_up(resolve(None, {"weights": "rademacher"} | options))
    assert (chosen.name, resources.kernel) == (estimator, SINGLE_SITE)


def test_a_chain_whose_binary_weights_stand_still_has_not_moved():
    """Their coordinates move all the same."""
    problem = bnn_equiv.problem(d=4, p=2, n=200, noise=1e-4, weights="rademacher")
    data, teacher = problem.dataset()
    posterior = problem.posterior(data, "joint")
    q = posterior.position(teacher)

    @jax.jit
    def move(power):
        start = State(q, power * posterior.log_likelihood(q), q)
        return SINGLE_SITE.transition(jax.random.key(0), start, Tempered(posterior, power), 0.1, 4)

    (cold, frozen), (_, free) = move(1.0), move(1e-9)
    assert np.all(cold.position[:8] != q[:8])
    assert (frozen.moved, free.moved) == (False, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "binary"}, "expected one of gaussian, rademacher, sparse:DENSITY"),
        ({"weights": "sparse:DENSITY"}, "weights: expected one number"),
        ({"weights": "sparse:1.5"}, "up to 1"),
        ({"weights": np.sign}, "must be a bnn_equiv.WeightLaw"),
        ({"teacher_weights": np.sign}, "teacher_weights: .* must be a bnn_equiv.WeightLaw"),
        ({"weights": type("Wide", (Ternary,), {"means": (-2, 0, 2)})}, "this has 1, 0 and 2"),
        ({"weights": type("Short", (Ternary,), {"means": (-1, 1)})}, "as many means"),
        ({"weights": "rademacher", "sampler": "nuts"}, "this law of the weights jumps"),
        ({"weights": "rademacher", "estimator": "exact"}, "a fixed second layer"),
        (UNIT | {"weights": "rademacher", "estimator": "exact", "overlaps": True}, "no weights"),
        ({"weights": "sparse:0.5", "temperature": 2}, "a power of this prior is no law"),
        ({"teacher_weights": "rademacher", "side_information": 1}, "teacher_weights"),
    ],
)
def test_refusals_name_their_cause(options, message):
    with pytest.raises(ConfigError, match=message):
        bnn_equiv.error(d=4, **options)


def test_rounding_does_not_choose_the_side_of_an_activation_that_jumps():
    """A third of the sums of six signs are 0, which counts as positive."""
    options = {"weights": "rademacher", "inputs": "rademacher", "activation": "sign"}
    problem = bnn_equiv.problem(d=6, p=4, n=50, gain=0.7, **options)
    (X, *_), teacher = problem.dataset()
    sums = np.sign(X) @ np.asarray(teacher.W).T
    features = problem.student.features(problem.student.coordinates(teacher).layers[:1], X)
    np.testing.assert_array_equal(2 * features, np.where(sums >= 0, 1, -1))
