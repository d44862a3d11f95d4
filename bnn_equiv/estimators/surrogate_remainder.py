"""What the posterior adds to the surrogate. It needs chains, but is quadratic in their distance.

Each draw gives these, the last three at a few labels y for each of the first test inputs:

    drifts       two control variates for the test pre-outputs, whose posterior means are 0
    guess        ŷ_S, and `guess_slope`, its derivative in ω
    ratio        δ = P_out(y | s)/P_S(y) − 1
    ratio_slope  ∂ ln P_S(y)/∂ω
    mass         the quadrature weights of a mean over P_S
"""

from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy.special import xlog1py

from bnn_equiv.estimators.errors import faithfulness, misclassification
from bnn_equiv.estimators.experiment import Draw, chains_only
from bnn_equiv.estimators.reduction import regress, squared_mean
from bnn_equiv.estimators.surrogate_predictor import Belief, likelihood
from bnn_equiv.estimators.surrogate_teachers import MOST_INPUTS
from bnn_equiv.model.network import Data, Model
from bnn_equiv.numerics.arrays import shortcut
from bnn_equiv.numerics.linalg import add_to_diagonal, unit_vectors, whitener
from bnn_equiv.sampling.summary import Replicas, Statistics

FACTORS = 4
"""The KL divergence takes this many independent chains."""


def reader(
    model: Model, data: Data, belief: Belief, precisions: Array, grid: Statistics
) -> Partial:
    """Without a `grid`, it gives no ratios. With z minus the score of the model's linear part, M z
    best follows the test pre-outputs if M = ρ X_test (I + ρ² XᵀDX)⁻¹, for the precisions D."""
    X, _, X_test = data
    unknown = model.t + (1 - model.t) * model.prior.spread**2
    A = model.rho * jnp.sqrt(unknown * precisions)[:, None] * X
    if model.d <= len(X):
        M = model.rho * X_test @ whitener(add_to_diagonal(A.T @ A, 1)).inverse
    else:
        M = model.rho * (X_test - X_test @ A.T @ whitener(add_to_diagonal(A @ A.T, 1)).inverse @ A)
    guess = {"guess": belief.label.mean[0], "guess_slope": belief.label.slope[0]}
    return Partial(_read, M, guess, grid)


def label_grid(model: Model, nodes: int, belief: Belief, key: Array, count: int = 8) -> Statistics:
    """Give the labels at which P_out is compared with P_S, of shape (labels, test inputs).
    Continuous ones are `count` quantiles of the broad law. They are shifted at random, so the
    quadrature adds noise and no bias."""
    belief = jax.tree.map(lambda x: x[:, :MOST_INPUTS], belief)
    if outcomes := model.channel.outcomes:
        y = jnp.stack([jnp.full_like(belief.centre, each) for each in outcomes])
        weights = jnp.ones_like(y)
    else:
        shifts = jax.random.uniform(key, belief.centre.shape, jnp.float32, 1e-5, 1 - 1e-5)
        u = jnp.stack([k + shifts.astype(float) for k in range(count)]) / count
        mean, scale = belief.label.mean[None], jnp.sqrt(belief.label.variance)[None]
        y = mean + scale * (2 * u - 1) / jnp.sqrt(2 * u * (1 - u))
        weights = 1 / (count * belief.broad(model, y))
    law, slope = belief.law(model, nodes, y)
    grid = {"y": y, "law": law, "slope": slope / law, "mass": weights * law}
    return {name: each[:, 0] for name, each in grid.items()}


@chains_only
def _read(steering: Array, guess: Statistics, grid: Statistics, draw: Draw) -> Statistics:
    model = draw.model
    stein = steering @ _score(draw) if model.has_gradient else jnp.zeros_like(draw.test_s)
    found = guess | {"drifts": jnp.stack([stein, draw.test_s - draw.smooth_s])}
    if not grid:
        return found
    s = jnp.broadcast_to(draw.test_s[:MOST_INPUTS], grid["y"].shape)
    ratio = likelihood(model.shown_all, grid["y"], s) / grid["law"] - 1
    return found | {"ratio": ratio, "ratio_slope": grid["slope"], "mass": grid["mass"]}


def _score(draw: Draw) -> Array:
    """Give −∇ ln posterior along the linear part. By Stein's identity its mean is 0, since its
    direction in the first layer depends on the later layers alone."""
    model, weights, (X, y, _) = draw.model, draw.weights, draw.data
    forces = jax.grad(lambda s: model.log_likelihood(y, s).sum())(draw.s)
    glm = jnp.sqrt(model.t) * (weights.v[: model.d] - jnp.sqrt(model.t) * model.rho * forces @ X)

    def both() -> Array:
        def preoutput(W: Array) -> Array:
            return jnp.sqrt(1 - model.t) * model.features((W, *weights.layers[1:-1]), X) @ weights.a

        direction = weights.a[: model.p]
        for W in draw.actual.layers[-2:0:-1]:
            direction = direction @ W
        (pull,) = jax.vjp(preoutput, weights.W)[1](forces)
        reach = jnp.sqrt(1 - model.t) * model.prior.spread
        return glm + reach * unit_vectors(direction) @ (weights.W - pull)[:, : model.d]

    return shortcut(model.t == 1, lambda: glm, both)


def fit(replicas: Replicas) -> list[float]:
    """Find the drifts' coefficients that make the chains' predictions agree best."""
    means = replicas.summary.mean
    design = np.moveaxis(means["guess_slope"][:, :, None] * means["drifts"], 2, -1)
    design, target = (x - x.mean(axis=1, keepdims=True) for x in (design, means["prediction"]))
    return regress(design.reshape(-1, 2), target.ravel()).round(2).tolist()


def _drift(replicas: Replicas, coefficients: list[float]) -> np.ndarray:
    return np.einsum("dcjt,j->dct", replicas.summary.mean["drifts"], coefficients)


def _predictions(replicas: Replicas, coefficients: list[float]) -> np.ndarray:
    means = replicas.summary.mean
    return means["prediction"] - means["guess_slope"] * _drift(replicas, coefficients)


def in_error(replicas: Replicas, coefficients: list[float]) -> np.ndarray:
    """Give the Bayes error less the surrogate's, −(ŷ − ŷ_S)², from products of two chains."""
    misses = _predictions(replicas, coefficients) - replicas.summary.mean["guess"]
    return -squared_mean(misses).mean(axis=1)


def in_misclassification(
    replicas: Replicas, coefficients: list[float], model: Model
) -> tuple[np.ndarray, np.ndarray]:
    """Give the best rate less the surrogate's, and how far the chains' noise moves it. The bias
    goes as the square of that noise's variance, so the chains are pooled into two."""
    predictions = _predictions(replicas, coefficients)
    halves = [half.mean(axis=1) for half in np.array_split(predictions, 2, axis=1)]
    best, noise = misclassification(np.stack(halves, axis=1), model)
    agreement = np.mean(np.sign(replicas.summary.mean["guess"]) * predictions, axis=(1, 2))
    return best - (1 - faithfulness(model) * agreement) / 2, noise


def divergence(replicas: Replicas, coefficients: list[float]) -> tuple[np.ndarray, np.ndarray]:
    """Give KL(P_Bayes ‖ P_S), and the correction for bias that it includes.

    The divergence is the mean of δ² h(δ) over P_S. Two chains give the two factors δ, and two
    others give h. The chains' noise then enters only through the curvature of h, so the bias is a
    small fraction of a small term. Richardson's extrapolation, from h of one chain and of two,
    removes its leading order. What is left is smaller than that correction.
    """
    means = replicas.summary.mean
    drift = _drift(replicas, coefficients)[:, :, None, :MOST_INPUTS]
    ratios = means["ratio"] - means["ratio_slope"] * drift
    deltas = [x.mean(axis=1) for x in np.array_split(ratios, FACTORS, axis=1)]
    alone, pairs = list(map(_h, deltas)), list(combinations(range(FACTORS), 2))
    value = correction = np.zeros_like(deltas[0])
    for (a, b), (c, d) in zip(pairs, pairs[::-1], strict=True):
        product, joint = deltas[a] * deltas[b], _h((deltas[c] + deltas[d]) / 2)
        value = value + product * joint
        correction = correction + product * (joint - (alone[c] + alone[d]) / 2)
    totals = np.sum(means["mass"][:, 0] * [value + correction, correction], axis=2).mean(axis=2)
    return totals[0] / len(pairs), totals[1] / len(pairs)


def _h(delta: np.ndarray) -> np.ndarray:
    """Give ((1 + δ) ln(1 + δ) − δ)/δ². A control variate can push δ below −1, where h stays 1."""
    x = np.where(abs(delta) < 1e-5, 1e-5, np.maximum(delta, -1))
    return (xlog1py(1 + x, x) - x) / x**2
