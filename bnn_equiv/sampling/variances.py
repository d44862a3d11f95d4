"""A kernel for a hierarchical posterior: it moves the variances, and then the weights given them.

Two kinds of move take turns, since each is quick where the other is slow (Yu and Meng 2011). One
holds the weights, and the other their standard normal coordinates u.

While a chain is `exploring`, no variance of its hidden weights falls below its first value. Until
the noise is low, an input with a subtle effect looks idle, and a chain that has shrunk its variance
may never find that effect.
"""

from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.numerics.arrays import normals
from bnn_equiv.numerics.special import log_ndtr, ndtr
from bnn_equiv.posteriors.hierarchical import Groups, Hierarchical
from bnn_equiv.sampling.kernel import Info, Kernel, State, Tempered

LOOSE = 64.0
"""It is added to every stiffness, which keeps a step along the prior's own directions stable."""


def redrawn(key: Array, target: Tempered, q: Array) -> Array:
    """Draw each variance given its weights, by Gibbs. Those are c u/|z|, and so depend only on the
    direction of the normal vector (u, z), whose length is drawn afresh. ℓ stays as it is."""
    posterior: Hierarchical = target.posterior
    count = len(posterior.scales)
    groups = jnp.concatenate([posterior.members, jnp.arange(count)])
    lengths, fresh, sizes = (
        jax.ops.segment_sum(x**2, groups, count + 1)
        for x in (q, *normals(key, q.shape), jnp.ones_like(q))
    )
    # ℓ itself depends on a variance whose weights are not in u.
    free = (jnp.append(posterior.scales, 0) > 0) & (sizes > 1)
    most = jnp.append(posterior.first / abs(q[-count:]), 1)
    factors = jnp.minimum(jnp.sqrt(fresh / lengths), jnp.where(target.exploring, most, jnp.inf))
    return q * jnp.where(free, factors, 1)[groups]


def walked(key: Array, target: Tempered, q: Array, value: Array, step_size: Array) -> Array:
    """Give z after some Metropolis steps in ln|z|, at fixed u. `value` is the tempered ℓ at q.

    The steps are for the noise, the last layer, and twice for all groups of hidden weights. Each
    has a random size between the finest that may be needed and the prior's spread.
    """
    posterior: Hierarchical = target.posterior
    (u, z), rows = posterior.split(q), len(posterior.data.y) + posterior.zero_rows
    numbers = jnp.arange(len(z))
    groups = Groups.of(numbers, posterior.model)
    noise = numbers == groups.noise
    last = (numbers == groups.later[-1]) | (numbers == groups.biases[-1])
    hidden = ~(noise | last)

    def reach(z: Array) -> Array:
        """The labels let the variance of stiff hidden weights change only a little."""
        stiffness = target.power * posterior.stiffness(z)[:-1] / step_size**2
        return jnp.where(hidden, 1 / jnp.sqrt(1 + stiffness), 1)

    def propose(carry: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[Any, None]:
        (z, value), (chosen, (shared, threshold), (moves, own)) = carry, row
        few = (4.0 * len(z)) ** (-ndtr(shared) / 2)  # The more groups move, the less each may.
        fine = (1 + target.power * rows) ** (-ndtr(own) / 2)
        moves *= chosen & (posterior.scales > 0)
        change = 2 * moves * jnp.where(hidden, few, fine) * reach(z)
        tried = z * jnp.exp(change)
        found = target.power * posterior.log_likelihood(jnp.concatenate([u, tried]))
        # The way back has another reach, which Hastings's ratio allows for.
        ratios = reach(z) / reach(tried)
        proposal = jnp.sum(jnp.log(ratios) * (moves != 0) + moves**2 * (1 - ratios**2) / 2)
        prior = change.sum() - (tried @ tried - z @ z) / 2
        accepted = log_ndtr(threshold) < found - value + prior + proposal
        return (jnp.where(accepted, tried, z), jnp.where(accepted, found, value)), None

    turns = jnp.stack([noise, last, *[hidden & ~jnp.asarray(target.exploring)] * 2] * 2)
    random = normals(key, (len(turns), 2), (len(turns), 2, len(z)))
    return jax.lax.scan(propose, (z, value), (turns, *random))[0][0]


def _given_variances(
    kernel: Kernel, key: Array, state: State, target: Tempered, step_size: Array, steps: Array
) -> tuple[State, Info]:
    """The inner kernel's step is `step_size` over the root of the stiffness. It may follow the
    variances in this way because that kernel leaves them alone."""
    posterior: Hierarchical = target.posterior
    keys = jax.random.split(key, 3)
    q = redrawn(keys[0], target, state.position)
    z = walked(keys[1], target, q, state.log_likelihood, step_size)
    u = posterior.split(q)[0]

    stiffness = target.power * posterior.stiffness(z)[posterior.members]
    h = jnp.minimum(step_size / jnp.sqrt(LOOSE + stiffness), 1)
    steps = jnp.minimum(steps, jnp.ceil(kernel.length / h.min())).astype(steps.dtype)
    inner = Tempered(posterior.given(z), target.power)
    h = h if kernel.diagonal else h.min()
    end, info = kernel.transition(keys[2], State(u, *inner(u)), inner, h, steps)
    value = end.log_likelihood + target.power * posterior.of_zero_rows(z)
    value = jnp.where(jnp.isfinite(value), value, state.log_likelihood)
    return State(jnp.concatenate([end.position, z]), value, state.gradient), info


@cache
def with_variances(kernel: Kernel) -> Kernel:
    """The result is not reversible, so it serves no tempered transition or reverse annealing."""
    return kernel._replace(transition=partial(_given_variances, kernel))
