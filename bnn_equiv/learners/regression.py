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

from bnn_equiv.learners.learner import Choice, Fit, Settings, blew_up, learning_curve, log_search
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
    X, y, X_new = data
    own = settings.noise + settings.model.epsilon
    share = 1 - own / (len(y) * settings.shared + own)
    centre, centring = X.mean(axis=0)[None], 1 - jnp.sqrt(1 - share)
    centred = Data(X - centring * centre, y - centring * y.mean(), X_new - share * centre)
    fit = _least_squares(centred, choice, leverage=share / len(y))
    return fit._replace(predictions=share * y.mean() + fit.predictions)


def random_features(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """Fit ridge regression to the features of hidden layers that are drawn from the prior."""
    hidden = normals(key, *settings.model.hidden_shapes)
    seen, new = (settings.model.features(hidden, X) for X in (data.X, data.X_test))
    return _least_squares(Data(seen, data.y, new), choice)


def _least_squares(data: Data, choice: Choice, leverage: Scalar = 0.0) -> Fit:
    """Predict with the w that minimises |y − Xw|² + λ|w|², by the smaller of the two systems. If
    the data were centred, each row has the `leverage` of the intercept besides."""
    X, y, X_new = data
    wide = len(y) <= X.shape[1]
    gram = X @ X.T if wide else X.T @ X
    if not choice:
        components = _components(gram) if wide else X @ eigen(gram)[1]
        choice = _leave_one_out(components, y, leverage)
    solve = whitener(add_to_diagonal(gram, choice["penalty"])).solve
    return Fit((X_new @ (solve(y) @ X if wide else solve(y @ X)))[None], found=choice)


def _components(K: Array) -> Array:
    """Give orthogonal features that have this kernel."""
    values, vectors = eigen(K)
    return vectors * jnp.sqrt(jnp.maximum(values, 0))[None]


def _leave_one_out(Z: Array, y: Array, leverage: Scalar = 0.0) -> Choice:
    """Find the penalty at which ridge regression on the orthogonal columns of Z best predicts each
    row from the others. That residual is the fit's own over 1 less the row's leverage."""
    values = jnp.sum(Z**2, axis=0)

    def error(penalty: Array) -> Array:
        inverse = 1 / (values + penalty)
        residuals = (y - Z @ (inverse * (y @ Z))) / (1 - leverage - Z**2 @ inverse)
        return jnp.where(penalty > _rounding(values), jnp.mean(residuals**2), jnp.inf)

    return {"penalty": log_search(error)}


def _rounding(values: Array) -> Array:
    """A matrix with these eigenvalues needs this much on its diagonal to be factored safely."""
    return 100 * jnp.finfo(values.dtype).eps * values.max()


def ntk(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    K, y = _kernels(settings, data)[1], data.y
    choice = choice or _leave_one_out(_components(K[: len(y)]), y)
    return _kernel_ridge(K, choice["penalty"], y, choice)


def nngp(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """An unknown Q is the variance of the last layer, which multiplies the kernel."""
    K = _kernels(settings, data)[0]
    if settings.unknown:
        evidence = _evidence(settings, K, data.y)
        Q = log_search(lambda Q: evidence(Q)[0], 12.0) if "Q" in settings.unknown else 1.0
        choice = evidence(Q)[1]
    return _kernel_ridge(*_process(settings, choice, K), data.y, choice)


def renormalised_kernel(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """Predict with the rescaled kernel Q K_GP (Li and Sompolinsky 2021; Ariosto et al. 2022).

    Q = ΠQ_l minimises Σ p_l (Q_l − ln Q_l) + ln det A + yᵀA⁻¹y, with A = Q K_GP + ΔI. There
    p_l (Q_l − 1) is the same in every layer, so only the narrowest layer's factor is searched for.
    """
    K, widths = _kernels(settings, data)[0], jnp.asarray(settings.model.widths, data.y.dtype)
    evidence = _evidence(settings, K, data.y)

    def factors(narrowest: Array) -> Array:
        return 1 + (narrowest - 1) * widths.min() / widths

    def action(narrowest: Array) -> Array:
        each = factors(narrowest)
        return (each - jnp.log(each)) @ widths + evidence(each.prod())[0]

    choice = evidence(factors(log_search(action, 12.0)).prod())[1]
    return _kernel_ridge(*_process(settings, choice, K), data.y, choice)


def _evidence(settings: Settings, K: Array, y: Array) -> Callable[[Any], tuple[Array, Choice]]:
    """Give the map from Q to ln det A + yᵀA⁻¹y, with A = QK + ΔI, and to the choice that it makes:
    Q, and the best Δ if that is unknown. Q spares the output's bias, a term of rank one in A."""
    bias_sd = settings.model.network.layers[-1].bias_sd
    values, vectors = eigen(K[: len(y)] - bias_sd**2)
    labels, bias = y @ vectors / settings.scale, bias_sd * vectors.sum(axis=0)
    pairs = jnp.column_stack([labels**2, labels * bias, bias**2])

    def deviance(Q: Scalar, noise: Scalar) -> Array:
        variances = Q * jnp.maximum(values, 0) + noise
        square, cross, growth = 1 / variances @ pairs
        return jnp.log(variances).sum() + square + jnp.log1p(growth) - cross**2 / (1 + growth)

    def at(Q: Scalar) -> tuple[Array, Choice]:
        if "noise" not in settings.unknown:
            return deviance(Q, settings.noise), {"Q": Q}
        least = _rounding(Q * values + bias**2)
        noise = least + log_search(lambda noise: deviance(Q, least + noise), points=33)
        return deviance(Q, noise), {"Q": Q, "noise": noise}

    return at


def _process(settings: Settings, choice: Choice, K: Array) -> tuple[Array, Scalar]:
    """Give the kernel and the noise of the Gaussian process that this choice makes of K_GP."""
    Q, bias_sd = choice.get("Q", 1.0), settings.model.network.layers[-1].bias_sd
    return Q * K + (1 - Q) * bias_sd**2, choice.get("penalty", choice.get("noise", settings.noise))


def variances(settings: Settings, choice: Choice, data: Data) -> Array:
    """Give the posterior variance of s at each new input, for one of the PROCESSES. `choice` holds
    what that method found."""
    (K, noise), n = _process(settings, choice, _kernels(settings, data)[0]), len(data.y)
    own = jax.vmap(lambda x: wide_kernels(settings.model, x[None], 1)[0][0, 0])(data.X_test)
    explained = K[n:] @ whitener(add_to_diagonal(K[:n], noise)).matrix.T
    return _process(settings, choice, own)[0] - jnp.sum(explained**2, axis=1)


def _kernels(settings: Settings, data: Data) -> tuple[Array, Array]:
    """Each has a row for each training input, and then for each new one."""
    return wide_kernels(settings.model, jnp.concatenate([data.X, data.X_test]), len(data.y))


def _kernel_ridge(K: Array, penalty: Scalar, y: Array, choice: Choice) -> Fit:
    weights = whitener(add_to_diagonal(K[: len(y)], penalty)).solve(y)
    return Fit((K[len(y) :] @ weights)[None], found=choice)


def erm(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """Run L-BFGS until the gradient vanishes or, as at a kink, no step lowers the loss."""
    model, (X, y, X_new), solver = settings.model, data, optax.lbfgs()
    decay, first = choice["penalty"] / len(y), initial(model, key)
    loss = partial(_loss, partial(_output, model), decay, X, y)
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
    smooth = model.activation.smooth or model.activation.polynomial
    has_kinks = not (smooth and model.channel in (IDENTITY, SIGN, Probit(), CHANNELS["tanh"]))
    found = {
        "gradient": optax.tree.norm(optax.tree.get(state, "grad")) / scale,
        "steps": count,
        "stalled": ended & ~flat,
    }
    predictions, diverged = _output(model, layers, X_new)[None], ~(loss(layers) <= loss(first))
    return Fit(predictions, None, diverged, ended & (flat | has_kinks), found)


def sgd(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """Run SGD or Adam on minibatches that are drawn with replacement."""

    def rate(k: Any) -> Array:
        return choice["learning_rate"] * (1 - settings.falling_rate * k / settings.marks[-1])

    solver = {"sgd": optax.sgd, "adam": optax.adam}[settings.optimizer](rate)
    return _descend(settings, solver, key, data, settings.minibatch, choice["penalty"])


def mean_field(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """The p units of (1/p) Σ a φ(w·x/√d) are particles of ∂μ/∂τ = 2∇·(μ∇(V + ∫U dμ)), with V and U
    averaged over the training data (Mei, Montanari and Nguyen 2018). A step is Euler's in τ."""
    p = settings.model.p
    solver = optax.sgd(2 * p * choice["learning_rate"])
    return _descend(settings, solver, key, data, len(data.y), penalty=0.0, shrink=1 / math.sqrt(p))


def initial(model: Model, key: Array) -> Layers:
    return normals(key, *model.learnt_shapes(0)[:-2])


def _output(model: Model, layers: Layers, X: Array, shrink: float = 1.0) -> Array:
    """Return E[y | s], or s itself if the readout has no gradient to follow."""
    features = model.features(layers[: len(model.widths)], X)
    a = layers[-1] if model.learns_last_layer else jnp.asarray(model.fixed_layer, X.dtype)
    s = shrink * (features @ a)
    return model.moments(s)[0] if model.channel.has_gradient else s


def _loss(predict: Callable, decay: Scalar, X: Array, y: Array, layers: Layers) -> Array:
    size = sum(jnp.sum(each**2) for each in layers)
    return (jnp.mean((y - predict(layers, X)) ** 2) + decay * size) / 2


def _descend(
    settings: Settings,
    solver: optax.GradientTransformation,
    key: Array,
    data: Data,
    minibatch: int,
    penalty: Scalar,
    shrink: float = 1.0,
) -> Fit:
    (X, y, X_new), predict = data, partial(_output, settings.model, shrink=shrink)

    def step(k: Array, carry: tuple[Layers, Any]) -> tuple[Layers, Any]:
        rows: Any = slice(None)
        if minibatch < len(y):
            rows = jax.random.randint(jax.random.fold_in(key, k), [minibatch], 0, len(y), jnp.int32)
        loss = partial(_loss, predict, penalty / len(y), X[rows], y[rows])
        updates, state = solver.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    def assess(carry: tuple[Layers, Any]) -> tuple[Array, Array]:
        return predict(carry[0], X_new), jnp.mean((predict(carry[0], X) - y) ** 2)

    first = initial(settings.model, key)
    (layers, _), (predictions, errors) = learning_curve(
        step, assess, (first, solver.init(first)), settings.marks
    )
    # A bounded readout hides weights that have run away.
    ran_away = ~(optax.tree.norm(layers) < 1e4 * optax.tree.norm(first))
    return Fit(predictions, errors, blew_up(errors, y) | ran_away)
