"""Overlaps w_i·w*_j/d between a student's units and a teacher's, whatever their order and signs.

Units are matched on one half of the inputs' entries and scored on the other, both ways round.
Matching on all of them would show a specialisation of about 1/√d where there is none.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.model.activations import constants
from bnn_equiv.model.gaussian import evaluate, normal_rule
from bnn_equiv.model.network import Model, Weights
from bnn_equiv.model.problem import Data

NAMES = "overlap_self", "overlap_cross"


def overlap_observables(model: Model) -> dict[str, Callable[[Weights, Weights, Data], Array]]:
    """A unit's mean overlap with its own match and, if there are others, with them."""
    odd, z = constants(model.activation, model.gain).odd, model.gain * normal_rule()[0]
    even = np.allclose(
        evaluate(model.activation.function, z), evaluate(model.activation.function, -z)
    )
    # One unit can be negated alone; or else all together, where the labels cannot tell s from −s.
    signs = "each" if even or (odd and model.learns_last_layer) else "none"
    signs = "all" if signs == "none" and odd and model.many_modes else signs

    def own(weights: Weights, teacher: Weights, _: Data) -> Array:
        return jnp.mean(jnp.diagonal(matched_overlaps(weights.W, teacher.W, signs)))

    def cross(weights: Weights, teacher: Weights, _: Data) -> Array:
        Q = matched_overlaps(weights.W, teacher.W, signs)
        return (Q.sum() - jnp.trace(Q)) / (Q.size - len(Q))

    return dict(zip(NAMES[: min(model.p, 2)], (own, cross), strict=False))


def matched_overlaps(W: Array, W_teacher: Array, signs: str) -> Array:
    """Row i belongs to the student's unit that matches the teacher's unit i."""
    first, second = (W[:, k::2] @ W_teacher[:, k::2].T / W.shape[1] for k in range(2))
    return _arranged(first, second, signs) + _arranged(second, first, signs)


def _arranged(Q: Array, guide: Array, signs: str) -> Array:
    # Imported on demand, as it takes a second.
    from optax.assignment import hungarian_algorithm

    if signs == "all":
        Q, guide = (jnp.where(guide.sum() < 0, -each, each) for each in (Q, guide))
    units, matches = hungarian_algorithm(-(abs(guide) if signs == "each" else guide))
    order = units[jnp.argsort(matches)]
    negated = (signs == "each") & (jnp.diagonal(guide[order]) < 0)
    return jnp.where(negated[:, None], -Q[order], Q[order])
