"""The kernel for n ~ d². Its stationary law is tested in test_joint.py."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bnn_equiv
from bnn_equiv.config.sampling import StartsConfig
from bnn_equiv.execution import hardware
from bnn_equiv.execution.resources import UNFACTORED_CONDITION, choose_precision
from bnn_equiv.numerics.arrays import precise
from bnn_equiv.sampling import extensive, split_hmc
from bnn_equiv.sampling.kernel import State, Tempered
from tests.helpers import make_model, make_sampler
from tests.oracles import Known, assert_agrees, mean_of


@pytest.mark.parametrize("in_blocks", [True, False])
@pytest.mark.parametrize(("activation", "t"), [("tanh", 0.4), ("relu", 0.0)])
def test_the_force_is_the_gradient_as_the_blur_vanishes(monkeypatch, activation, t, in_blocks):
    monkeypatch.setattr(extensive, "BLOCK", 1 if in_blocks else 10**6)
    with jax.enable_x64(True):
        problem = bnn_equiv.problem(d=4, p=3, n=150, activation=activation, second_layer="known")
        data, teacher = problem.dataset()
        posterior = problem.posterior(data, "joint", t)
        q = posterior.position(teacher)
        value, force = jax.jit(lambda q: extensive._blurred(posterior, 1e-6, q))(q)
        expected, gradient = jax.jit(jax.value_and_grad(posterior.log_likelihood))(q)
    assert float(value) == pytest.approx(float(expected), rel=1e-12)
    assert np.asarray(force) == pytest.approx(np.asarray(gradient), rel=1e-7, abs=1e-7)


@pytest.mark.parametrize(("n", "noise"), [(100_000, 0.2), (200, 6e-4)])
@precise
def test_float32_resolves_the_energy_wherever_it_is_kept(n, noise):
    model = {"d": 6, "p": 3, "n": n, "noise": noise, "activation": "relu", "second_layer": "ones"}
    problem = bnn_equiv.problem(**model)

    def precision(**options):
        config = StartsConfig(**model, sampler="extensive", **options)
        return choose_precision(config, problem, "cpu")

    assert (precision(start="both"), precision()) == ("float32", "float64")
    assert problem.condition() > 0.4 * UNFACTORED_CONDITION
    data, teacher = problem.dataset()
    posterior = problem.posterior(data, "joint")
    shifts = 1e-3 * jax.random.normal(jax.random.key(0), (16, posterior.size))
    nearby = posterior.position(teacher)[None] + shifts
    value = jax.jit(jax.vmap(lambda x, q: extensive._blurred(x, 0.01, q)[0], (None, 0)))
    single = np.asarray(value(posterior, nearby))
    with jax.enable_x64(True):
        double = np.asarray(value(*jax.tree.map(np.float64, (posterior, nearby))))
    assert 0 < np.std(single - double) < 0.02


def heavy(target, step_size, steps, rounded=None):
    """Give the kernel's state at a position, and its integrator."""
    state_at = partial(extensive._state, target, extensive.BLUR * step_size, rounded)
    return state_at, partial(extensive.heavy_orbit, target, state_at, steps)


def plain(target, step_size, steps):
    return lambda q: State(q, *target(q)), partial(split_hmc.orbit, target, steps)


def ends(key, start, step_size, follow):
    """Give the last point of the orbit that a transition with this key follows."""
    points = []
    split_hmc.hamiltonian(key, start, step_size, lambda *x: points.append(follow(*x)) or points[0])
    return points[0]


def energy_errors(kind, step_size, count, activation="relu"):
    problem = bnn_equiv.problem(
        d=24, p=12, quadratic_alpha=2, activation=activation, second_layer="ones"
    )

    def one(keys):
        data, teacher = problem.draw(keys[0])
        target = Tempered(problem.posterior(data, "joint"), jnp.ones(()))
        state_at, follow = kind(target, step_size, 8)
        start = state_at(target.posterior.position(teacher))
        end, _, gained = ends(keys[1], start, step_size, follow)
        return gained - end.log_likelihood + start.log_likelihood

    return np.asarray(jax.lax.map(one, jax.random.split(jax.random.key(0), (count, 2))), float)


@pytest.mark.thorough
def test_trajectories_preserve_volume_and_lose_less_energy_than_plain_ones():
    """From a posterior draw, any map that preserves volume has E exp(−error) = 1."""
    errors = energy_errors(heavy, 0.08, 3000)
    assert_agrees(mean_of(np.exp(-errors)), Known(1), max_se=0.025)
    assert 0.3 < errors.std() < energy_errors(plain, 0.08, 200).std() / 2


@pytest.mark.parametrize("steps", [4, 5, 6, 7])
def test_a_trajectory_in_two_stages_retraces_itself(float64, steps):
    problem = bnn_equiv.problem(d=4, p=3, n=40, second_layer="known")
    data, teacher = problem.dataset()
    target = Tempered(problem.posterior(data, "joint", 0.3), jnp.ones(()))
    q = target.posterior.position(teacher)
    u = jax.random.normal(jax.random.key(0), q.shape)
    there, v, _ = follow(target, steps, q, u)
    back, w, _ = follow(target, steps, there.position, -v)
    assert np.abs(there.position - q).max() > 0.1
    np.testing.assert_allclose([back.position, -w], [q, u], atol=1e-9)


@jax.jit
def follow(target, steps, q, u):
    state_at, orbit = heavy(target, 0.1, steps)
    return orbit(0.1, (state_at(q), u, jnp.zeros(())))


@pytest.mark.parametrize("half", extensive.ROUNDED)
@precise
def test_the_accept_step_sees_the_true_likelihood_however_the_force_rounds(half):
    problem = bnn_equiv.problem(d=6, p=3, n=300, noise=0.01, second_layer="ones")
    data, teacher = problem.dataset()
    target = Tempered(problem.posterior(data, "joint"), jnp.ones(()))
    q = target.posterior.position(teacher)
    rounded = extensive.Rounded(data.X.astype(half).view(jnp.uint16), half)

    @jax.jit
    def move(key):
        state_at, orbit = heavy(target, 0.02, 4, rounded)
        rough, _, gained = ends(key, state_at(q), 0.02, orbit)
        _, info = extensive.ROUNDED[half].transition(key, State(q, *target(q)), target, 0.02, 4)
        true = target(rough.position)[0]
        chance = jnp.exp(jnp.minimum(true - target(q)[0] - gained, 0))
        return info.acceptance - chance, rough.log_likelihood - true

    wrong, rounding = np.abs([move(key) for key in jax.random.split(jax.random.key(0), 20)]).T
    assert wrong.max() < 1e-3 < rounding.mean() / 5


@pytest.mark.parametrize("gain", [1e-3, 1, 1e3])
def test_a_force_in_float16_is_close_at_any_scale(gain):
    scales = {"activation": "relu", "gain": gain, "noise": gain**2 / 2}
    problem = bnn_equiv.problem(d=6, p=3, n=300, second_layer="ones", **scales)
    data, teacher = problem.dataset()
    posterior = problem.posterior(data, "joint")
    rounded = extensive.Rounded(data.X.astype("float16").view(jnp.uint16), "float16")
    force = jax.jit(lambda *x: [extensive._blurred(*x, each)[1] for each in (None, rounded)])
    exact, rough = force(posterior, 0.05, posterior.position(teacher))
    assert 0 < np.linalg.norm(rough - exact) < 0.02 * np.linalg.norm(exact)


def test_only_the_forces_products_are_lowered_in_half_precision(monkeypatch, as_accelerator):
    as_accelerator()
    monkeypatch.setattr(hardware, "half_precision", lambda *_: "float16")
    sampler = make_sampler(d=5, p=3, n=70, second_layer="ones", sampler="extensive")
    halved = {}
    for name, (program, arguments) in sampler.executor.calls().items():
        lines = program.lower(*arguments).as_text().splitlines()
        products = [line for line in lines if "dot_general" in line]
        assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
        assert all(line.endswith("xf32>") or "<f32>" in line for line in products)
        halved[name] = sum("xf16>" in line for line in products)
    # Those of the force at a trajectory's start and in a step. The accept step has none.
    assert {name: count for name, count in halved.items() if count} == {"advance": 4}


@pytest.mark.exhaustive
@pytest.mark.parametrize(("half", "noise"), [("bfloat16", 0.01), ("float16", 6.5e-4)])
def test_the_most_rounding_that_is_allowed_hardly_shortens_the_step(monkeypatch, half, noise):
    sizes = {"d": 24, "p": 12, "n": 1152, "second_layer": "ones"}
    assert extensive.bears_rounding(make_model(**sizes, noise=noise), 1152, half)
    assert not extensive.bears_rounding(make_model(**sizes, noise=0.8 * noise), 1152, half)

    def tuned(half):
        monkeypatch.setattr(hardware, "half_precision", lambda *_: half)
        brief = {"datasets": 4, "draws": 8, "warmup": 4, "start": "teacher", "quiet": True}
        plan = bnn_equiv.error(**sizes, **brief, noise=noise, sampler="extensive").plan
        return plan["stages"]["network"]["step_size"]

    assert tuned(half) > 0.8 * tuned(None)


@pytest.mark.parametrize(
    "options",
    [{"second_layer": "gaussian"}, {"readout": "tanh"}, {"depth": 2}, {"side_information": 1}],
)
def test_a_model_that_it_does_not_serve_is_refused(options):
    with pytest.raises(bnn_equiv.ConfigError, match="extensive needs the identity readout"):
        bnn_equiv.error(sampler="extensive", **{"second_layer": "ones"} | options)
