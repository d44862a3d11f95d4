"""Functions of (weights, teacher, data): the user's own, and the overlaps of the units."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import Function
from bnn_equiv.config.resolve import find
from bnn_equiv.config.sampling import HERMITE_OVERLAPS, OVERLAPS
from bnn_equiv.model.activations import constants
from bnn_equiv.model.network import Data, Model, Weights
from bnn_equiv.numerics.host import blaming, on_host
from bnn_equiv.problems.problem import Problem


@dataclass(frozen=True, eq=False)
class Observable:
    """Compared by identity: each run traces the function anew, as its globals may have changed."""

    name: str
    function: Callable[[Weights, Weights | None, Data], Array]
    fingerprint: tuple[float, ...]
    """Its entries on a fixed example."""
    shape: tuple[int, ...]

    def __call__(self, weights: Weights, teacher: Weights | None, data: Data) -> Array:
        return jnp.asarray(self.function(weights, teacher, data), float).ravel()

    @property
    def labels(self) -> list[str]:
        """The name of each entry's estimate: `name`, or `name[i,j]` for an array."""
        if not self.shape:
            return [self.name]
        return [f"{self.name}[{','.join(map(str, index))}]" for index in np.ndindex(self.shape)]


def get_observables(specs: Mapping[str, Function], problem: Problem) -> tuple[Observable, ...]:
    """Find each function and try it on a fixed example."""
    return tuple(_try(name, find(spec, "observables"), problem) for name, spec in specs.items())


def _try(
    name: str, function: Callable[..., Array], problem: Problem, most: int = 256
) -> Observable:
    def example(key: Array) -> Array:
        first, second, third = jax.random.split(key, 3)
        data, teacher = problem.draw_from(first, second)
        # The layers stay unscaled, so that the fingerprint does not depend on the prior.
        known = problem.teacher and problem.teacher.for_actual_weights.actual(teacher)
        weights = problem.guess(third) if problem.mismatched else problem.draw_from(first, third)[1]
        return jnp.asarray(
            function(problem.student.for_actual_weights.actual(weights), known, data)
        )

    demand = "must be a jax.numpy function of (weights, teacher, data) that returns an array"
    if problem.teacher is None:
        demand += " (with your own data, teacher is None)"
    with blaming("observables", f"{name} {demand}"), on_host():
        value = np.asarray(jax.jit(example)(jax.random.key(0, impl="threefry2x32")))
    if np.iscomplexobj(value) or not np.isfinite(value).all():
        raise ConfigError(f"{name} must return finite real numbers", "observables")
    if not 1 <= value.size <= most:
        reason = f"{name} returns {value.size} numbers; the range is 1 to {most}"
        raise ConfigError(reason, "observables")
    return Observable(name, function, tuple(value.astype(float).ravel().tolist()), value.shape)


def overlap_observables(model: Model) -> dict[str, Callable[[Weights, Weights, Data], Array]]:
    """Return observables for a unit's mean overlap with its match, and with any other units.

    An overlap is a cosine, which has the limit of w·w*/d and varies far less between datasets. It
    does not depend on the units' order and signs.

    Matching the units on all of their entries shows a specialisation of about 1/√d where there is
    none. Matching on one half and scoring on the other shows none there, but misses some where it
    is weak. So the second is the estimate, and the first a bound from the other side.
    """
    _, odd, even = constants(model.activation, model.gain)
    # Which units can be negated without changing the posterior: each on its own, or all together
    # where the labels cannot tell s from −s.
    each = model.prior.symmetric and (even or (odd and model.learns_last_layer))
    # With an odd φ, a unit whose fixed weight is negative is the negated unit with a positive one.
    folds = model.prior.symmetric and odd and not model.learns_last_layer
    signs = "each" if each else "all" if folds and model.ambiguous_labels else "none"

    def directions(weights: Weights) -> Array:
        W = jnp.sign(weights.a)[:, None] * weights.W if folds else weights.W
        # A sparse unit may have no weights at all.
        return W / jnp.maximum(jnp.linalg.norm(W, axis=1, keepdims=True), 1e-30)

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
