"""Overlaps between a student's units and a teacher's, whatever their order and signs.

An overlap is a cosine, which has the limit of w·w*/d and varies far less between datasets.

Matching the units on all of their entries shows a specialisation of about 1/√d where there is
none. Matching on one half and scoring on the other shows none there, but misses some where it is
weak. So the second is the estimate, and the first a bound from the other side.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import product

import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.sampling import OVERLAPS
from bnn_equiv.config.starts import HERMITE_OVERLAPS
from bnn_equiv.model.activations import constants
from bnn_equiv.model.network import Data, Model, Weights
from bnn_equiv.numerics.host import evaluate
from bnn_equiv.numerics.quadrature import fine_rule


def overlap_observables(model: Model) -> dict[str, Callable[[Weights, Weights, Data], Array]]:
    """Return observables for a unit's mean overlap with its match, and with any other units."""
    signs = _free_signs(model)
    # With an odd φ, a unit whose fixed weight is negative is the negated unit with a positive one.
    odd = model.prior.symmetric and constants(model.activation, model.gain).odd
    folds = odd and not model.learns_last_layer

    def directions(weights: Weights) -> Array:
        W = jnp.sign(weights.a)[:, None] * weights.W if folds else weights.W
        return W / jnp.linalg.norm(W, axis=1, keepdims=True)

    def overlap(weights: Weights, teacher: Weights, _: Data, *, own: bool, halved: bool) -> Array:
        W, W_teacher = directions(weights), directions(teacher)
        first, second = (W[:, k::2] @ W_teacher[:, k::2].T for k in range(2))
        Q = first + second
        # Side information says which unit is which.
        if not model.hinted and halved:
            Q = _arranged(first, second, signs) + _arranged(second, first, signs)
        elif not model.hinted:
            Q = _arranged(Q, Q, signs)
        return jnp.trace(Q) / len(Q) if own else (Q.sum() - jnp.trace(Q)) / (Q.size - len(Q))

    kinds = zip(OVERLAPS, product((True, False), repeat=2), strict=True)
    return {
        name: partial(overlap, own=own, halved=halved)
        for name, (halved, own) in kinds
        if (own or model.p > 1) and (halved or not model.hinted)
    }


def _free_signs(model: Model) -> str:
    """Say which units can be negated without changing the posterior: "each" on its own, "all"
    together (where the labels cannot tell s from −s), or "none"."""
    if not model.prior.symmetric:
        return "none"
    phi, z = model.activation.function, model.gain * fine_rule()[0]
    odd = constants(model.activation, model.gain).odd
    even = np.allclose(evaluate(phi, z), evaluate(phi, -z))
    if even or (odd and model.learns_last_layer):
        return "each"
    return "all" if odd and model.many_modes else "none"


def _arranged(Q: Array, guide: Array, signs: str) -> Array:
    """Reorder Q so that row i is the student's unit that `guide` matches with teacher unit i."""
    # Imported on demand, as it takes a second.
    from optax.assignment import hungarian_algorithm

    if signs == "all":
        Q, guide = (jnp.where(guide.sum() < 0, -each, each) for each in (Q, guide))
    units, matches = hungarian_algorithm(-(abs(guide) if signs == "each" else guide))
    order = units[jnp.argsort(matches)]
    negated = (signs == "each") & (jnp.diagonal(guide[order]) < 0)
    return jnp.where(negated[:, None], -Q[order], Q[order])


def hermite_overlaps(weights: Weights, teacher: Weights) -> Array:
    """Give Σ_ij a_i a*_j (w_i·w*_j/d)^l/p for l = 1, 2, ..., which need no matching of units. If
    the widths differ, p is their geometric mean."""
    Q = weights.W @ teacher.W.T / weights.W.shape[1]
    orders = range(1, len(HERMITE_OVERLAPS) + 1)
    return jnp.stack([weights.a @ Q**order @ teacher.a for order in orders]) / math.sqrt(Q.size)
