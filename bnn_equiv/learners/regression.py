"""Learners that fit by least squares: with one linear system, or by following a gradient.

The second kind starts from weights drawn from the prior. `erm` and `sgd` minimise
[Σ (y − ŷ)² + λ|θ|²]/2n. With the identity readout, λ = Δ gives the posterior's mode.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from bnn_equiv.learners.learner import Choice, Fit, Settings, blew_up, learning_curve
from bnn_equiv.model.channels import CHANNELS, IDENTITY, SIGN, Probit
from bnn_equiv.model.kernels import wide_kernels
from bnn_equiv.model.network import Data, Model
from bnn_equiv.numerics.arrays import Scalar, normals
from bnn_equiv.numerics.linalg import add_to_diagonal, eigen, whitener

PROCESSES = "nngp", "renormalised_kernel"
"""These methods are Gaussian processes, and so have a posterior variance."""
ROUNDING = 30.0
"""When rounding stops the loss from falling, a gradient this many times too large is accepted."""

Layers = tuple[Array, ...]
"""These are the weights of the layers that are learnt."""


def ridge(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """Find the w and c that minimise |y − c − Xw|² + λ|w|² + κc², with κ from the GLM's prior.

    The best c is the share n/(n + κ) of the mean residual. What is left for w is ridge regression
    on data that are partly centred, which stays well conditioned however small κ is.
    """
    X, y, X_new = data._replace(y=data.y - settings.offset)
    shared, own = len(y) * settings.shared, settings.noise + settings.model.epsilon
    share, centring = shared / (shared + own), 1 - jnp.sqrt(own / (shared + own))
    centre = X.mean(axis=0)[None]
    centred = Data(X - centring * centre, y - centring * y.mean(), X_new - share * centre)
    return Fit(settings.offset + share * y.mean() + _least_squares(centred, choice["penalty"]))


def random_features(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """Fit ridge regression to the features of hidden layers that are drawn from the prior."""
    hidden = normals(key, *settings.model.hidden_shapes)
    seen, new = (settings.model.features(hidden, X) for X in (data.X, data.X_test))
    features = Data(seen, data.y - settings.offset, new)
    return Fit(settings.offset + _least_squares(features, choice["penalty"]))


def _least_squares(data: Data, penalty: Array) -> Array:
    """Predict with the w that minimises |y − Xw|² + λ|w|², by the smaller of the two systems."""
    X, y, X_new = data
    if len(y) <= X.shape[1]:
        return (X_new @ (whitener(add_to_diagonal(X @ X.T, penalty)).solve(y) @ X))[None]
    return (X_new @ whitener(add_to_diagonal(X.T @ X, penalty)).solve(y @ X))[None]


def nngp(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    return _with_kernel(settings, _kernels(settings, data)[0], data.y, choice["penalty"])


def ntk(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    return _with_kernel(settings, _kernels(settings, data)[1], data.y, choice["penalty"])


def renormalised_kernel(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """Predict with the rescaled kernel Q K_GP (Li and Sompolinsky 2021; Ariosto et al. 2022).

    Q = ΠQ_l minimises Σ p_l (Q_l − ln Q_l) + ln det A + yᵀA⁻¹y, with A = Q K_GP + ΔI. There
    p_l (Q_l − 1) is the same in every layer, so one number is searched for, on ever finer grids
    that begin with |ln Q_l| ≤ 12 in the narrowest layer. Q leaves out the variance of the output's
    bias, which adds a term of rank one to A.
    """
    K, y, bias_sd = _kernels(settings, data)[0], data.y, settings.model.network.layers[-1].bias_sd
    values, vectors = eigen(K[: len(y)] - bias_sd**2)
    labels, bias = (y - settings.offset) @ vectors / settings.scale, bias_sd * vectors.sum(axis=0)
    widths = jnp.asarray(settings.model.widths, y.dtype)
    centre, reach, points = jnp.zeros((), y.dtype), 12.0, 65
    for _ in range(4):
        grid = centre + reach * jnp.linspace(-1, 1, points, dtype=y.dtype)
        layers = 1 + jnp.expm1(grid)[:, None] * widths.min() / widths[None]
        variances = jnp.outer(layers.prod(axis=1), jnp.maximum(values, 0)) + settings.noise
        pairs = jnp.column_stack([labels**2, labels * bias, bias**2])
        square, cross, growth = (1 / variances @ pairs).T
        action = (layers - jnp.log(layers)) @ widths + jnp.log(variances).sum(axis=1) + square
        best = jnp.argmin(action + jnp.log1p(growth) - cross**2 / (1 + growth))
        centre, reach, Q = grid[best], reach * 2 / (points - 1), layers[best].prod()
    fit = _with_kernel(settings, _rescaled(settings.model, K, Q), y, settings.noise)
    return fit._replace(found={"Q": Q})


def variances(settings: Settings, choice: Choice, data: Data) -> Array:
    """Give the posterior variance of s at each new input, for one of the PROCESSES. `choice` holds
    what that method found."""
    K, n, Q = _kernels(settings, data)[0], len(data.y), choice.get("Q", 1.0)
    own = jax.vmap(lambda x: wide_kernels(settings.model, x[None], 1)[0][0, 0])(data.X_test)
    K, own = (_rescaled(settings.model, each, Q) for each in (K, own))
    penalty: Any = choice.get("penalty", settings.noise)
    factor = whitener(add_to_diagonal(K[:n], penalty))
    return own - jnp.sum((K[n:] @ factor.matrix.T) ** 2, axis=1)


def _rescaled(model: Model, K: Array, Q: Scalar) -> Array:
    return Q * K + (1 - Q) * model.network.layers[-1].bias_sd ** 2


def _kernels(settings: Settings, data: Data) -> tuple[Array, Array]:
    return wide_kernels(settings.model, jnp.concatenate([data.X, data.X_test]), len(data.y))


def _with_kernel(settings: Settings, K: Array, y: Array, penalty: Scalar) -> Fit:
    """Do kernel ridge regression. K has a row for each training input, then for each new one."""
    weights = whitener(add_to_diagonal(K[: len(y)], penalty)).solve(y - settings.offset)
    return Fit(settings.offset + (K[len(y) :] @ weights)[None])


def erm(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """Run L-BFGS until the gradient vanishes or, as at a kink, no step lowers the loss."""
    model, (X, y, X_new), solver = settings.model, data, optax.lbfgs()
    decay, first = choice["penalty"] / len(y), initial(model, key)
    loss = partial(_loss, model, decay, X, y)
    evaluate, scale = optax.value_and_grad_from_state(loss), optax.tree.norm(jax.grad(loss)(first))

    def gradient_left(layers: Layers, state: Any) -> Array:
        """Return the gradient's norm as a multiple of what is allowed: a small share both of the
        first gradient and of the weight decay's, or a small decay would never get to act."""
        pull = jnp.where(decay > 0, decay * jnp.maximum(optax.tree.norm(layers), 1), jnp.inf)
        allowed = jnp.minimum(1e-6 * scale, 1e-3 * pull)
        return optax.tree.norm(optax.tree.get(state, "grad")) / allowed

    def step(carry: tuple[Layers, Any, Array, Array]) -> tuple[Layers, Any, Array, Array]:
        layers, state, count, _ = carry
        value, slope = evaluate(layers, state=state)
        updates, state = solver.update(slope, state, layers, value=value, grad=slope, value_fn=loss)
        layers = optax.apply_updates(layers, updates)
        stalled = ~(optax.tree.get(state, "value") < value)
        return layers, state, count + 1, stalled | (gradient_left(layers, state) < 1)

    start = first, solver.init(first), jnp.zeros((), int), jnp.asarray(False)
    layers, state, count, ended = jax.lax.while_loop(
        lambda carry: ~carry[3] & (carry[2] < settings.marks[-1]), step, start
    )
    flat = gradient_left(layers, state) < ROUNDING
    without_kinks = IDENTITY, SIGN, Probit(), CHANNELS["tanh"]
    smooth = (
        model.activation.smooth or model.activation.polynomial
    ) and model.channel in without_kinks
    found = {
        "gradient": optax.tree.norm(optax.tree.get(state, "grad")) / scale,
        "steps": count,
        "stalled": ended & ~flat,
    }
    predictions, diverged = output(model, layers, X_new)[None], ~(loss(layers) <= loss(first))
    return Fit(predictions, None, diverged, ended & (flat | (not smooth)), found)


def sgd(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """Run SGD or Adam at a constant rate, on minibatches that are drawn with replacement."""
    model, (X, y, _) = settings.model, data
    solver = {"sgd": optax.sgd, "adam": optax.adam}[settings.optimizer](choice["learning_rate"])

    def loss(k: Array, layers: Layers) -> Array:
        rows: Any = slice(None)
        if settings.minibatch < len(y):
            rows = jax.random.randint(
                jax.random.fold_in(key, k), (settings.minibatch,), 0, len(y), jnp.int32
            )
        return _loss(model, choice["penalty"] / len(y), X[rows], y[rows], layers)

    return _descend(settings, solver, loss, partial(output, model), key, data)


def mean_field(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """The p units of (1/p) Σ a φ(w·x/√d) are particles of ∂μ/∂τ = 2∇·(μ∇(V + ∫U dμ)), with V and U
    averaged over the training data (Mei, Montanari and Nguyen 2018). A step is Euler's in τ."""
    model, (X, y, _) = settings.model, data
    predict = partial(output, model, shrink=1 / math.sqrt(model.p))

    def loss(_: Array, layers: Layers) -> Array:
        return model.p * jnp.mean((y - predict(layers, X)) ** 2)

    return _descend(settings, optax.sgd(choice["learning_rate"]), loss, predict, key, data)


def initial(model: Model, key: Array) -> Layers:
    return normals(key, *model.learnt_shapes(0)[:-2])


def output(model: Model, layers: Layers, X: Array, shrink: float = 1.0) -> Array:
    """Return E[y | s], or s itself if the readout has no gradient to follow."""
    features = model.features(layers[: len(model.widths)], X)
    a = layers[-1] if model.learns_last_layer else jnp.asarray(model.fixed_layer, X.dtype)
    s = shrink * (features @ a)
    return model.moments(s)[0] if model.channel.has_gradient else s


def _loss(model: Model, decay: Array, X: Array, y: Array, layers: Layers) -> Array:
    size = sum(jnp.sum(each**2) for each in layers)
    return (jnp.mean((y - output(model, layers, X)) ** 2) + decay * size) / 2


def _descend(
    settings: Settings,
    solver: optax.GradientTransformation,
    loss: Callable[[Array, Layers], Array],
    predict: Callable[[Layers, Array], Array],
    key: Array,
    data: Data,
) -> Fit:
    def step(k: Array, carry: tuple[Layers, Any]) -> tuple[Layers, Any]:
        updates, state = solver.update(jax.grad(loss, 1)(k, carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    def assess(carry: tuple[Layers, Any]) -> tuple[Array, Array]:
        return predict(carry[0], data.X_test), jnp.mean((predict(carry[0], data.X) - data.y) ** 2)

    first = initial(settings.model, key)
    (layers, _), (predictions, errors) = learning_curve(
        step, assess, (first, solver.init(first)), settings.marks
    )
    # A bounded readout hides weights that have run away.
    ran_away = ~(optax.tree.norm(layers) < 1e4 * optax.tree.norm(first))
    return Fit(predictions, errors, blew_up(errors, data.y) | ran_away)
