"""The Gaussian equivalence principle, φ(Wx/√d) ≈ μ₀ + ρ Wx/√d + √ε ξ, measured on one network.

Its `mean` μ₀ is 0 for a model without an intercept, whose ε holds Eφ's square.
"""

import math

import numpy as np

from bnn_equiv.model.kernels import hermite_moments
from bnn_equiv.model.network import Model, Weights
from bnn_equiv.numerics.host import evaluate

MOST_INPUTS = 64
"""Of a dataset, for the three errors."""
MOST_FEATURES = 2**22
"""Held at once."""
ROUNDING = 1e-12


def distances(
    model: Model, weights: Weights, X: np.ndarray, xi: np.ndarray, mean: float = 0.0
) -> dict[str, float]:
    """Between laws over the inputs, at fixed weights: of s and its stand-in, and of what s has
    beyond its affine part, in units of the stand-in's, and a standard normal."""
    W, a = map(np.asarray, weights.layers)
    a, pieces = a / math.sqrt(model.p), np.array_split(X, -(-len(X) * model.p // MOST_FEATURES))
    s = np.concatenate(
        [evaluate(model.activation.function, model.gain * x @ W.T) @ a for x in pieces]
    )
    affine, spread = mean * a.sum() + model.rho * X @ (a @ W), math.sqrt(model.epsilon * a @ a)
    found = {"preoutput_distance": energy_distance(s, affine + spread * xi)}
    if spread > 0:
        found["remainder_distance"] = energy_distance((s - affine) / spread, xi)
    return found


def approximation_errors(model: Model, X: np.ndarray, mean: float = 0.0) -> dict[str, float]:
    """The mean sizes of E φ′ − ρ, E φ² − (μ₀² + ρ²m₀ + ε) and E φφ − (μ₀² + ρ² x·x′/d), where E is
    over a unit's weights. Gaussian integration by parts gives E φ′, so φ may jump."""
    X = X[:MOST_INPUTS]
    lengths = np.maximum(np.linalg.norm(X, axis=1), 1e-6 * math.sqrt(model.glm.mean_square))
    _, squares, *series = hermite_moments(model.activation, model.gain * lengths).T
    first, second = np.triu_indices(len(X), 1)
    products = (X @ X.T)[first, second]
    cosines, terms = products / (lengths[first] * lengths[second]), np.array(series)
    kernel = np.polynomial.polynomial.polyval(cosines, terms[:, first] * terms[:, second], False)
    square = mean**2 + model.rho**2 * model.glm.mean_square + model.epsilon
    errors = {
        "derivative_error": series[1] / lengths - model.rho,
        "square_error": squares - square,
        "covariance_error": kernel - mean**2 - model.rho**2 * products,
    }
    sizes = {name: float(abs(each).mean()) for name, each in errors.items()}
    return {name: size * (size > ROUNDING * square) for name, size in sizes.items()}


def energy_distance(x: np.ndarray, y: np.ndarray) -> float:
    """2E|X − Y| − E|X − X′| − E|Y − Y′|, which is 2∫(F − G)² (Székely and Rizzo 2013). It is
    unbiased, so it can fall below 0, and x[i] may depend on y[i]."""
    within = _spread(x) + _spread(y)
    across = _spread(np.concatenate([x, y])) - within - abs(x - y).sum()
    return float(2 * (across - within) / (len(x) * (len(x) - 1)))


def _spread(x: np.ndarray) -> float:
    """Σ |x[i] − x[j]| over i < j."""
    return float(np.sort(x) @ (2 * np.arange(len(x)) + 1 - len(x)))
