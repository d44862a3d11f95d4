"""A posterior from the public core, against densities and means that are written out here."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import multivariate_normal, norm
from scipy import special

import bnn_equiv
from bnn_equiv import ConfigError
from tests.helpers import thorough
from tests.oracles import gaussian_mean

pytestmark = pytest.mark.usefixtures("float64")

rng = np.random.default_rng(0)
x, y = rng.normal(size=(5, 2)), rng.normal(size=5)
X = x / np.sqrt(2)
RHO = gaussian_mean(lambda z: z * np.tanh(z))
EPSILON = gaussian_mean(lambda z: np.tanh(z) ** 2) - RHO**2


def test_the_joint_density_with_flips_depth_and_labels_of_0_and_1():
    problem = bnn_equiv.problem(d=2, p=(3, 2), readout="probit", flip=0.1, noise=0.2, gain=1.5)
    posterior = problem.posterior((x, [1, 0, 0, 1, 0]), t=0.25)
    q = rng.normal(size=posterior.size)
    W, W2, a, v, xi = np.split(q, [6, 12, 14, 16])
    hidden = np.tanh(1.5 * X @ W.reshape(3, 2).T) / np.sqrt(3)
    network = np.tanh(1.5 * hidden @ W2.reshape(2, 3).T) @ a / np.sqrt(2)
    glm = problem.student.rho * X @ v + np.sqrt(problem.student.epsilon) * xi
    s = np.sqrt(0.75) * network + glm / 2
    chances = 0.1 + 0.8 * special.ndtr(np.array([1, -1, -1, 1, -1]) * s / np.sqrt(0.2))
    assert jax.jit(posterior.logdensity)(q) == pytest.approx(np.log(chances).sum() - q @ q / 2)


@pytest.mark.parametrize(
    ("p", "t", "second_layer"),
    [(3, 0.0, "gaussian"), thorough(6, 0.3, "gaussian"), thorough(3, 0.3, "ones")],
)
def test_the_collapsed_density_and_its_derivatives(p, t, second_layer):
    problem = bnn_equiv.problem(d=2, p=p, second_layer=second_layer)

    def ours(q, y, noise):
        return problem.at(t, noise).posterior((x, y), form="collapsed").logdensity(q)

    def dense(q, y, noise):
        F = np.sqrt((1 - t) / p) * jnp.tanh(X @ q.reshape(p, 2).T)
        rest = t * RHO**2 * X @ X.T + (t * EPSILON + noise) * np.eye(5)
        law = (F.sum(1), rest) if second_layer == "ones" else (np.zeros(5), F @ F.T + rest)
        return multivariate_normal.logpdf(y, *law) - q @ q / 2

    def derivatives(f):
        def of(*at):
            curvature = jax.jvp(lambda q: jax.grad(f)(q, *at[1:]), at[:1], at[:1])
            return jax.value_and_grad(f, (0, 1, 2))(*at), curvature

        return jax.tree.leaves(jax.jit(jax.vmap(of, (0, None, None)))(positions, y, 0.2))

    positions = rng.normal(size=(2, 2 * p))
    for found, expected in zip(derivatives(ours), derivatives(dense), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("readout", "mean"),
    [
        ("tanh", np.tanh),
        ("sign", np.sign),
        ("probit", lambda s: 2 * special.ndtr(s / np.sqrt(1e-3)) - 1),
    ],
)
def test_a_prediction_averages_over_the_new_inputs_own_noise(readout, mean):
    problem = bnn_equiv.problem(d=2, p=1, noise=1e-3, readout=readout)
    q = np.concatenate([[0.3, -0.2, 0.5, 0.1, 0.2], np.ones(5)])

    def predict(t):
        return problem.posterior((x, np.sign(y)), t=t).predict(q, x[:1])[0]

    s = np.sqrt(0.5) * (0.5 * np.tanh(X[0] @ q[:2]) + RHO * X[0] @ q[3:5])
    sd = np.sqrt(EPSILON / 2)
    blurred = gaussian_mean(lambda z: mean(s + sd * z), kinks=(-s / sd,))
    expected = mean(0.5 * np.tanh(X[0] @ q[:2])), blurred
    np.testing.assert_allclose(jax.jit(jax.vmap(predict))(np.array([0, 0.5])), expected, atol=1e-7)


def test_side_information_gives_the_hidden_weights_their_conditional_prior():
    """The student sees √σ W + Z, so given that, W has the variance 1/(1 + σ)."""
    problem = bnn_equiv.problem(d=50, p=40, n=3, side_information=3)

    @jax.jit
    def read(key):
        data, teacher = problem.draw(key)
        posterior = problem.posterior(data, form="joint")
        q = posterior.position(teacher)
        fit = norm.logpdf(data.y, jnp.tanh(data.X @ teacher.W.T) @ teacher.a / 40**0.5, 0.1**0.5)
        back, centre = (posterior.weights(each).W for each in (q, 0 * q))
        return teacher.W, back, centre, posterior.logdensity(q), fit.sum() - q @ q / 2, q[:2000]

    W, back, centre, found, expected, q = map(np.asarray, read(jax.random.key(0)))
    np.testing.assert_allclose(back, W, atol=1e-12)
    assert found == pytest.approx(expected)
    for normals in 2 * (W - centre), q, centre / np.sqrt(0.75):
        assert abs(np.mean(normals**2) - 1) < 4 * np.sqrt(2 / 2000)


def test_a_traced_label_that_cannot_be_spoils_even_a_channel_that_would_hide_it():
    class Logistic(bnn_equiv.Channel):
        outcomes = (-1, 1)

        def log_likelihood(self, y, s, noise):
            return jax.nn.log_sigmoid(jnp.where(y > 0, s, -s))

    problem = bnn_equiv.problem(d=2, p=1, readout=Logistic)
    density = jax.jit(lambda y: problem.posterior((x[:3], y)).logdensity(np.ones(8)))
    assert density(np.array([1, 0, 0])) == density(np.array([1, -1, -1]))
    assert np.isnan(density(np.array([1, -1, 2])))


@pytest.mark.thorough
@pytest.mark.parametrize(
    "options",
    [
        {"side_information": "inf"},
        {"second_layer": "ones", "student_model": "glm", "teacher_model": "network"},
        {"readout": "tanh", "inputs": "orthogonal", "depth": 2, "teacher_noise": 0.5},
    ],
)
def test_the_kernel_follows_the_logdensity_and_the_weights_come_back(options):
    @jax.jit
    def read(problem, key):
        data, teacher = problem.draw(key)
        posterior = problem.posterior(data)
        q = posterior.position(teacher)
        state = bnn_equiv.split_hmc(posterior, 0.1, 2).init(q)
        found = state.log_likelihood - q @ q / 2, state.gradient - q, posterior.weights(q, key).W
        return found, (*jax.value_and_grad(posterior.logdensity)(q), teacher.W)

    problem = bnn_equiv.problem(d=3, p=2, n=3, **options)
    for found, expected in zip(*read(problem, jax.random.PRNGKey(0)), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)


def build(data=(x, y), form="joint", t=None, **options):
    return bnn_equiv.problem(**{"d": 2, "p": 3} | options).posterior(data, form, t)


def other_teacher():
    teacher = jax.eval_shape(bnn_equiv.problem(d=2, n=5, p=3, teacher_p=4).draw, jax.random.key(0))
    return build().position(teacher[1])


def in_float32():
    with jax.enable_x64(False):
        return build(form="auto", noise=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: build(nois=1), "nois: no such option. Did you mean 'noise'"),
        (lambda: build(out="folder"), "out: this is an option of a run"),
        (lambda: build(t=1.5), "t: expected a number from 0 to 1"),
        (lambda: build(form="sites"), "form: expected auto"),
        (lambda: build(form="collapsed", flip=0.1), "form: collapsed needs the identity"),
        (lambda: build(side_information=1), "side_information: these data hold none"),
        (lambda: build(x), "data: expected a dataset"),
        (lambda: build(d=3), r"x: expected shape \(rows, 3\)"),
        (lambda: build((x, y[:, None])), r"y: expected shape \(5,\)"),
        (lambda: build(readout="probit"), "y: this readout gives -1, 1"),
        (lambda: build().logdensity(np.ones(30)), r"q: expected shape \(16,\)"),
        (lambda: bnn_equiv.problem().dataset(index=-1), "index: expected a whole number"),
        (lambda: jax.jit(bnn_equiv.problem().dataset)(0), "seed: it cannot be traced"),
        (lambda: bnn_equiv.split_hmc(build(), 0, 8), "step_size: "),
        (lambda: bnn_equiv.split_hmc(build(), 0.1, 2.5), "steps: "),
        (lambda: bnn_equiv.split_hmc(build(activation="sign"), 0.1, 8), "needs a gradient"),
        (other_teacher, "weights: the student's have the shapes"),
        (in_float32, "noise: too small for the collapsed form in float32"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ConfigError, match=message):
        call()


def test_models_that_differ_in_their_numbers_share_a_program():
    first, second = (bnn_equiv.problem(d=2, gain=k, noise=k).student for k in (1, 2))
    assert jax.tree.structure(first) == jax.tree.structure(second)
    assert jax.jit(lambda model: replace(model, t=0.5).rho)(second) == second.rho


@pytest.mark.parametrize("form", ["joint", "collapsed"])
def test_the_density_is_differentiable_in_traced_scales_and_noise(form):
    problem = bnn_equiv.problem(d=2, p=3)
    q = np.random.default_rng(1).normal(size=problem.posterior((x, y), form).size)

    def ours(numbers):
        pairs = zip(problem.student.network.layers, numbers[:2], strict=True)
        student = problem.student.with_layers(layer.with_sds(sd, 0) for layer, sd in pairs)
        student = student.with_noise(numbers[2])
        return replace(problem, student=student).posterior((x, y), form).logdensity(q)

    def written_out(numbers):
        hidden, last, noise = numbers
        F = last * jnp.tanh(hidden * X @ q[:6].reshape(3, 2).T) / np.sqrt(3)
        joint = F @ q[6:9] if form == "joint" else np.zeros(5)
        covariance = noise * np.eye(5) + (form == "collapsed") * F @ F.T
        return multivariate_normal.logpdf(y, joint, covariance) - q @ q / 2

    numbers = jnp.array([1.7, 0.6, 0.2])
    found, expected = (jax.jit(jax.value_and_grad(f))(numbers) for f in (ours, written_out))
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-9)


@jax.enable_x64(False)
def test_float32_is_refused_for_data_of_a_large_scale():
    problem = bnn_equiv.problem(d=8, p=64, n=200, activation="relu")
    x, y = np.random.default_rng(0).normal(size=(200, 8)), np.linspace(-1, 1, 200)
    assert problem.posterior((x, y)).data.X.shape == (200, 8)
    for data in (100 + 30 * x, y), (x, 1e3 * y):
        with pytest.raises(bnn_equiv.ConfigError, match="standardize the data"):
            problem.posterior(data)


@pytest.mark.parametrize("options", [{}, {"teacher_p": 5}, {"side_information": 2.0}])
def test_the_teachers_prediction_is_its_forward_pass(options):
    problem = bnn_equiv.problem(d=4, p=3, readout="tanh", **options)
    data, teacher = problem.dataset()
    X, W, a = map(np.asarray, (data.X_test, teacher.W, teacher.a))
    expected = np.tanh(np.tanh(X @ W.T) @ a / np.sqrt(len(a)))
    found = jax.jit(problem.teacher_prediction)(teacher, data)
    assert np.asarray(found) == pytest.approx(expected, abs=1e-5)
