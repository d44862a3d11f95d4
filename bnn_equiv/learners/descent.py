"""Learners that follow a gradient, from weights drawn from the prior.

`erm` and `sgd` minimise [Σ (y − ŷ)² + λ|θ|²]/2n. With the identity readout, λ = Δ gives the
posterior's mode.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from bnn_equiv.config.model import hermite_coefficients
from bnn_equiv.learners.learner import Choice, Fit, Settings, blew_up, learning_curve
from bnn_equiv.model.channels import CHANNELS, IDENTITY, SIGN, Probit
from bnn_equiv.model.network import Data, Model
from bnn_equiv.numerics.arrays import normals

VERSUS_START, VERSUS_DECAY = 1e-6, 1e-3
"""A gradient has vanished when it is below these fractions of the first gradient and of the weight
decay's. Without the second condition, a small decay would never get to act."""
ROUNDING = 30.0
"""When rounding stops the loss from falling, a gradient this many times larger is accepted."""

Layers = tuple[Array, ...]
"""These are the weights of the layers that are learnt."""


def erm(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """Run L-BFGS until the gradient vanishes or, as at a kink, no step lowers the loss."""
    model, (X, y, X_new), solver = settings.model, data, optax.lbfgs()
    decay, first = choice["penalty"] / len(y), initial(model, key)
    loss = partial(_loss, model, decay, X, y)
    evaluate, scale = optax.value_and_grad_from_state(loss), optax.tree.norm(jax.grad(loss)(first))

    def gradient_left(layers: Layers, state: Any) -> Array:
        """Return the gradient's norm as a multiple of what is allowed."""
        pull = jnp.where(decay > 0, decay * jnp.maximum(optax.tree.norm(layers), 1), jnp.inf)
        allowed = jnp.minimum(VERSUS_START * scale, VERSUS_DECAY * pull)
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
    polynomial = bool(hermite_coefficients(model.activation.name))
    smooth = (model.activation.smooth or polynomial) and model.channel in without_kinks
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
