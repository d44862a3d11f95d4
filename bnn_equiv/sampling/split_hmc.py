"""Split HMC: Hamiltonian Monte Carlo that follows the Gaussian prior exactly, as a rotation."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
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


def orbit(evaluate: Evaluate, steps: Array, h: Array, start: Point) -> Point:
    """Each step kicks the momentum u by (h/2)∇ℓ, rotates (q, u) by h, and kicks again.

    A rotation conserves the prior's energy, so summing the kicks' gains never subtracts two
    energies as large as q is long.
    """
    cos, sin = jnp.cos(h), jnp.sin(h)

    def kick(u: Array, gradient: Array) -> tuple[Array, Array]:
        return u + h / 2 * gradient, jnp.sum(h / 2 * gradient * (u + h / 4 * gradient))

    def step(k: Array, point: Point) -> Point:
        (q, _, gradient), u, gained = point
        u, first = kick(u, gradient)
        q, u = cos * q + sin * u, cos * u - sin * q
        moved = State(q, *evaluate(q))
        u, second = kick(u, moved.gradient)
        return moved, u, gained + first + second

    return jax.lax.fori_loop(0, steps, step, start)


def hamiltonian(
    key: Array, start: State, step_size: Array, follow: Callable[[Array, Point], Point]
) -> tuple[State, Info]:
    """Draw a momentum and a step h, `follow` their orbit, and accept or reject its end."""
    # One call for all random numbers, as each call has a fixed cost. Any padding comes last.
    spare, momentum = normals(key, (2,), start.position.shape)
    jitter, threshold = ndtr(spare)
    h = step_size * (1 + JITTER * (2 * jitter - 1))
    proposal, _, gained = follow(h, (start, momentum, jnp.zeros_like(threshold)))
    error = gained - (proposal.log_likelihood - start.log_likelihood)
    error = jnp.where(jnp.isfinite(error), error, jnp.inf)
    acceptance = jnp.exp(-jnp.maximum(error, 0))
    return start.unless(threshold < acceptance, proposal), Info(acceptance, error > DIVERGENCE)


def plain(
    key: Array, state: State, evaluate: Evaluate, step_size: Array, steps: Array
) -> tuple[State, Info]:
    return hamiltonian(key, state, step_size, partial(orbit, evaluate, steps))


def guided(
    key: Array, state: State, target: Tempered, step_size: Array, steps: Array
) -> tuple[State, Info]:
    """Move with no derivative of the likelihood, for a readout that jumps.

    The kicks come from a blurred likelihood, and the accept step uses the true one. Any force that
    depends on the position alone keeps the steps reversible and volume-preserving, so it is exact.
    """
    blurred = partial(target.posterior.evaluate_blurred, target.power, BLUR * step_size)
    # The cached force belongs to another power or blur.
    return plain(key, State(state.position, *blurred(state.position)), blurred, step_size, steps)


SPLIT_HMC = Kernel(plain, copies=10, diagonal=True)
# Rejections fall only slowly with the step, so a high acceptance would cost more than it gains.
GUIDED = Kernel(guided, copies=10, acceptance=0.55)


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
        return plain(key, state, self.posterior.evaluate, self.step_size, self.steps)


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
