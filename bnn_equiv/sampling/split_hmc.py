"""Split HMC: Hamiltonian Monte Carlo that follows the Gaussian prior exactly, as a rotation."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.numerics.arrays import Scalar, check_count, check_number, normals, traced
from bnn_equiv.numerics.special import ndtr
from bnn_equiv.posteriors.posterior import Posterior
from bnn_equiv.sampling.kernel import DIVERGENCE, JITTER, Evaluate, Info, Kernel, State, Tempered

BLUR = 1.5
"""The guided kernel's blur, in units of the step. The steps could not follow a narrower one."""

Point = tuple[State, Array, Array]
"""The state, the momentum u, and the kinetic energy gained so far."""


class Orbit(NamedTuple):
    """Each step kicks the momentum u by (h/2)∇ℓ, rotates (q, u) by h, and kicks again."""

    start: State
    h: Array
    cos: Array
    sin: Array
    threshold: Array

    @classmethod
    def begin(cls, key: Array, state: State, _: Any, step_size: Array) -> tuple["Orbit", Point]:
        # One call for all random numbers, as each call has a fixed cost. Any padding comes last.
        spare, momentum = normals(key, (2,), state.position.shape)
        jitter, threshold = ndtr(spare)
        h = step_size * (1 + JITTER * (2 * jitter - 1))
        orbit = cls(state, h, jnp.cos(h), jnp.sin(h), threshold)
        return orbit, (state, momentum, jnp.zeros_like(threshold))

    def step(self, evaluate: Evaluate, k: Array, point: Point) -> Point:
        (q, _, gradient), u, gained = point
        u, first = self._kick(u, gradient)
        q, u = self.cos * q + self.sin * u, self.cos * u - self.sin * q
        moved = State(q, *evaluate(q))
        u, second = self._kick(u, moved.gradient)
        return moved, u, gained + first + second

    def _kick(self, u: Array, gradient: Array) -> tuple[Array, Array]:
        """The new momentum and the kinetic energy gained. A rotation conserves the prior's
        energy, so summing these gains never subtracts two energies as large as q is long."""
        h = self.h
        return u + h / 2 * gradient, jnp.sum(h / 2 * gradient * (u + h / 4 * gradient))

    def end(self, target: Any, steps: Array, point: Point) -> tuple[State, Info]:
        proposal, _, gained = point
        error = gained - (proposal.log_likelihood - self.start.log_likelihood)
        error = jnp.where(jnp.isfinite(error), error, jnp.inf)
        acceptance = jnp.exp(-jnp.maximum(error, 0))
        state = self.start.unless(self.threshold < acceptance, proposal)
        return state, Info(acceptance, error > DIVERGENCE)


# A quarter turn forgets the start in every direction that the likelihood leaves alone.
SPLIT_HMC = Kernel(Orbit.begin, length=math.pi / 2, copies=10, diagonal=True)


class GuidedOrbit(NamedTuple):
    """It moves with no derivative of the likelihood, for a readout that jumps.

    The kicks come from a blurred likelihood, and the accept step uses the true one. Any force that
    depends on the position alone keeps the steps reversible and volume-preserving, so it is exact.
    """

    orbit: Orbit
    blur: Array

    @classmethod
    def begin(
        cls, key: Array, state: State, target: Tempered, step_size: Array
    ) -> tuple["GuidedOrbit", Point]:
        # The cached force belongs to another power or blur.
        start = State(state.position, *_blurred(target, BLUR * step_size)(state.position))
        orbit, point = Orbit.begin(key, start, target, step_size)
        return cls(orbit, BLUR * step_size), point

    def step(self, target: Tempered, k: Array, point: Point) -> Point:
        return self.orbit.step(_blurred(target, self.blur), k, point)

    def end(self, target: Tempered, steps: Array, point: Point) -> tuple[State, Info]:
        return self.orbit.end(target, steps, point)


def _blurred(target: Tempered, blur: Array) -> Evaluate:
    return partial(target.posterior.evaluate_blurred, target.power, blur)


# Rejections fall only slowly with the step, so a high acceptance would cost more than it gains.
GUIDED = Kernel(GuidedOrbit.begin, length=math.pi / 2, copies=10, acceptance=0.55)


class SplitHMC(NamedTuple):
    """Split HMC on one posterior, in BlackJAX's convention."""

    posterior: Posterior
    step_size: Scalar
    steps: Scalar

    def init(self, position: Array, key: Array | None = None) -> State:
        """Return the state at this position. The key is not used."""
        q = self.posterior.checked(position)
        return State(q, *self.posterior.evaluate(q))

    def step(self, key: Array, state: State) -> tuple[State, Info]:
        """Make one transition. Return the new state, and the `acceptance` and if it `diverged`."""
        evaluate = self.posterior.evaluate
        return SPLIT_HMC.transition(key, state, evaluate, self.step_size, self.steps)


def split_hmc(posterior: Posterior, step_size: Scalar, steps: int) -> SplitHMC:
    """Make the Markov kernel that the commands use on smooth models, with `init` and `step`.

    Parameters
    ----------
    posterior : Posterior
        From `Problem.posterior`.
    step_size : float
        The angle of one step. Lower it until the mean of `info.acceptance` is about 0.75.
    steps : int
        The steps in one transition. A good choice makes step_size × steps about π/2.

    Examples
    --------
    >>> kernel = bnn_equiv.split_hmc(posterior, step_size=0.2, steps=8)
    >>> state, info = jax.jit(kernel.step)(key, kernel.init(q))
    >>> q = state.position
    """
    if not isinstance(posterior, Posterior):
        raise ConfigError("expected what problem.posterior(data) returns", "posterior")
    if not posterior.model.has_gradient:
        raise ConfigError("split HMC needs a gradient, and this model jumps", "posterior")
    check_number(step_size, "step_size", 1e-30, 1e30)
    if not traced(steps):
        check_count(steps, "steps", 1)
    return SplitHMC(posterior, step_size, steps)
