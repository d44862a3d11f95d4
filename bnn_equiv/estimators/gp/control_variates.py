"""Control variates for the remainder: vectors of posterior mean 0 that follow the chains' noise.

To first order that noise is linear in (K_W − K_GP) r_GP = Σ_i φ(w_i·x) φ(Xw_i)·r_GP/p − its mean.
Stein's identity, E[χ·(W − ∇ℓ) − div χ] = 0, copies the linear and the cubic part of each factor.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.posteriors.collapsed import Collapsed
from bnn_equiv.sampling.summary import Replicas, Statistics

SMALLEST_SIZE = 16
"""Below this d or p they save little variance, and make the records more skewed."""


class Centre(NamedTuple):
    """The Gaussian process on one dataset."""

    residual: Array
    prediction: Array
    precision: Array
    test_covariance: Array


def read_for_delta(
    posterior: Collapsed, centre: Centre, q: Array, slope: Array, delta: Array
) -> Statistics:
    """`slope` is ∂ℓ/∂F."""
    copies = _copies(posterior, centre, q, slope, posterior.data.X)
    return _statistics("delta", delta, whitened(posterior, copies @ centre.precision))


def read_for_monitor(
    posterior: Collapsed, centre: Centre, q: Array, slope: Array, monitor: Array
) -> Statistics:
    X, _, X_test = posterior.data
    copies = _copies(posterior, centre, q, slope, jnp.concatenate([X, X_test]))
    fitted = copies[:, : len(X)] @ centre.precision @ centre.test_covariance.T
    return _statistics("monitor", monitor, copies[:, len(X) :] - fitted)


def _statistics(name: str, own: Array, controls: Array) -> Statistics:
    moments = controls @ jnp.vstack([own, controls]).T
    return {f"{name}_controls": controls, f"{name}_moments": moments}


def _copies(posterior: Collapsed, centre: Centre, q: Array, slope: Array, rows: Array) -> Array:
    """Give four control variates at `rows`, which begin with the training inputs."""
    model, X, r = posterior.model, posterior.data.X, centre.residual
    (W,), n = posterior.hidden(q), len(r)
    score = W - jax.vjp(lambda q: posterior.features(q, X), q)[1](slope)[0].reshape(W.shape)

    z, scores = (jnp.einsum("pd,nd->pn", each, rows) for each in (W, score))
    lengths, seen = jnp.sum(rows**2, axis=1)[None], z[:, :n]
    field = z**2 - lengths
    cubes = field * scores - 2 * lengths * z
    values, slopes = jax.jvp(
        lambda z: model.activation.function(model.gain * z), (seen,), (jnp.ones_like(seen),)
    )
    turning = jnp.einsum("pd,nd->pn", (slopes * r[None]) @ X, rows)
    cubic_here = (values @ r) @ cubes - jnp.sum(field * turning, axis=0)
    cubic_there = (cubes[:, :n] @ r) @ W - (field[:, :n].sum(axis=0) * r) @ X

    beta = r @ X
    linear = ((score @ beta) @ W + (W @ beta) @ score) / 2 - model.p * beta
    # The score overstates the directions that the labels pin down.
    loose = linear - model.rho**2 * (centre.precision @ (X @ linear)) @ X
    copies = jnp.vstack([jnp.stack([linear, loose, cubic_there]) @ rows.T, cubic_here])
    return (1 - model.t) / model.p * copies


def whitened(posterior: Collapsed, delta: Array) -> Array:
    """A vector along the last axis whose square is δᵀC_GLM δ/2n."""
    model, X = posterior.model, posterior.data.X
    parts = [model.rho * (delta @ X), jnp.sqrt(model.epsilon + model.noise) * delta]
    return jnp.concatenate(parts, axis=-1) / (2 * len(X)) ** 0.5


def fit(trial: Replicas, name: str) -> list[float]:
    """Regress the statistic `name` on its control variates. Every draw helps to measure that."""
    if f"{name}_moments" not in trial.teacher:
        return []
    moments = np.average(trial.mean(f"{name}_moments"), axis=0, weights=trial.weight**2)
    if not np.isfinite(moments).all():
        return []
    return np.linalg.lstsq(moments[:, 1:], moments[:, 0], rcond=1e-6)[0].tolist()


def controlled_means(replicas: Replicas, name: str, coefficients: list[float]) -> np.ndarray:
    """Give each chain's mean of the statistic, less its control variates."""
    means = replicas.summary.mean
    return means[name] - coefficients @ means[f"{name}_controls"] if coefficients else means[name]
