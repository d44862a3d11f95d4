"""What every Markov kernel shares. The target is N(0, I) × exp ℓ(q)."""

import math
from collections.abc import Callable
from functools import cache, partial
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
    exploring: Any = False
    """Whether the transition is so early in a warm-up that it need not keep the posterior."""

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
    diverged: Any = False
    moved: Any = True
    """False if the position changed only in what cannot show that the chain is free."""


def net_acceptance(acceptance: Any, divergences: Any) -> Any:
    """A divergence shows a region that the step cannot enter, and counts as five rejections."""
    return acceptance - 4 * divergences


class Kernel(NamedTuple):
    """A reversible transition, and what the pilot must know of it."""

    transition: Callable[..., tuple[State, Info]]
    """(key, state, Tempered, step size, steps) ↦ (the next state, Info)."""
    copies: int
    """Roughly how many copies of q a chain holds at once."""
    length: float = math.pi / 2
    """The step size times the steps that it aims for. A quarter turn forgets the start in every
    direction that the likelihood leaves alone."""
    acceptance: float = 0.75
    """The mean acceptance that it aims for."""
    patience: int = 1
    """How many times the usual steps a trial of it may take, as they are many and cheap."""
    diagonal: bool = False
    """Whether each coordinate may have a step size of its own."""
    margin: float = 2
    """How much it must fear rare stiff datasets, when it chooses its step."""
    gradients: float = 1
    """A step takes about as long as this many gradients."""


@cache
def with_mirror(kernel: Kernel) -> Kernel:
    """Add a move between s and −s, for labels that may have been flipped.

    The negated teacher fits such labels too, as if all the others had been flipped. Chains from the
    prior fall into that poor mode, and no local move leads out of it.
    """
    return kernel._replace(transition=partial(_between_mirrors, kernel))


def _between_mirrors(
    kernel: Kernel, key: Array, state: State, target: Tempered, step_size: Array, steps: Array
) -> tuple[State, Info]:
    """A move on either side keeps the whole reversible. They follow Barker's rule, as with
    Metropolis's the two would undo each other near the prior."""

    def mirror(state: State, uniform: Array) -> State:
        q = target.posterior.mirrored(state.position)
        image = State(q, *target(q))
        chance = jax.nn.sigmoid(image.log_likelihood - state.log_likelihood)
        return state.unless(uniform < chance, image)

    own_key, key = jax.random.split(key)
    before, after = jax.random.uniform(own_key, (2,), jnp.float32)
    state, info = kernel.transition(key, mirror(state, before), target, step_size, steps)
    return mirror(state, after), info
