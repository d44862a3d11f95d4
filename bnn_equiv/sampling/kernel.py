"""What every Markov kernel shares. Its target is N(0, I) × exp ℓ(q)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

JITTER = 0.2
"""Each trajectory scales its step by a random factor this close to 1, to avoid resonances."""
DIVERGENCE = 1000.0
"""An energy error past this is a divergence."""

Evaluate = Callable[[Array], tuple[Array, Array]]
"""q ↦ (ℓ, ∇ℓ)."""


class Tempered(NamedTuple):
    """A posterior whose likelihood is raised to a power. Called, it is an `Evaluate`."""

    posterior: Any
    power: Array

    def __call__(self, q: Array) -> tuple[Array, Array]:
        value, gradient = self.posterior.evaluate(q)
        return self.power * value, self.power * gradient


class State(NamedTuple):
    position: Array
    log_likelihood: Array
    gradient: Array

    def scaled(self, factor: Array) -> "State":
        """The same point at `factor` times the power."""
        return State(self.position, factor * self.log_likelihood, factor * self.gradient)

    def unless(self, condition: Array, other: "State") -> "State":
        return jax.tree.map(lambda own, its: jnp.where(condition, its, own), self, other)


class Info(NamedTuple):
    acceptance: Array
    diverged: Array


class Kernel(NamedTuple):
    transition: Callable[[Array, State, Any, Array, Array], tuple[State, Info]]
    """(key, state, Tempered, step size, steps) ↦ (state, info); it must be reversible."""
    length: float
    """The step size times the steps that it aims for."""
    copies: int
    """Roughly how many copies of q a chain holds at once."""
    acceptance: float = 0.75
    """The mean acceptance that it aims for."""
    patience: int = 1
    """How many times the usual steps a trial of it may take, as they are many and cheap."""
