"""The user's own functions of (weights, teacher, data)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.functions import find
from bnn_equiv.config.values import Function
from bnn_equiv.model.elementwise import blaming
from bnn_equiv.model.network import Data, Weights
from bnn_equiv.numerics.host import on_host
from bnn_equiv.problems.problem import Problem

MAX_ENTRIES = 256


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


def _try(name: str, function: Callable[..., Array], problem: Problem) -> Observable:
    def example(key: Array) -> Array:
        first, second, third = jax.random.split(key, 3)
        data, teacher = problem.draw_from(first, second)
        known = None if problem.teacher is None else teacher
        weights = problem.guess(third) if problem.mismatched else problem.draw_from(first, third)[1]
        return jnp.asarray(function(weights, known, data))

    demand = "must be a jax.numpy function of (weights, teacher, data) that returns an array"
    if problem.teacher is None:
        demand += " (with your own data, teacher is None)"
    with blaming("observables", f"{name} {demand}"), on_host():
        value = np.asarray(jax.jit(example)(jax.random.key(0, impl="threefry2x32")))
    if np.iscomplexobj(value) or not np.isfinite(value).all():
        raise ConfigError(f"{name} must return finite real numbers", "observables")
    if not 1 <= value.size <= MAX_ENTRIES:
        reason = f"{name} returns {value.size} numbers; the range is 1 to {MAX_ENTRIES}"
        raise ConfigError(reason, "observables")
    return Observable(name, function, tuple(value.astype(float).ravel().tolist()), value.shape)
