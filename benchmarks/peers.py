"""The peers' kernels. Each takes an energy, a start and a key, and gives a first state and a
function from one state to the next."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.infer.hmc import hmc

from benchmarks.handwritten import Dataset, Setting

Energy = Callable[[Array], Array]
ADAPTATION = 150


class Chain(NamedTuple):
    state: Any
    advance: Callable[[Any], Any]
    position: Callable[[Any], Array]


def nuts(energy: Energy, q: Array, key: Array, step_size: Array, depth: int = 10) -> Chain:
    start, advance = hmc(energy, algo="NUTS")
    fixed = {"adapt_step_size": False, "adapt_mass_matrix": False, "max_tree_depth": depth}
    return Chain(start(q, 0, step_size=step_size, rng_key=key, **fixed), advance, lambda s: s.z)


def mclmc(energy: Energy, q: Array, key: Array, step_size: Array, steps: Array) -> Chain:
    """BlackJAX's adjusted MCLMC. It moves at unit speed, so `step_size` is scaled to HMC's."""
    from blackjax.mcmc import adjusted_mclmc, integrators

    kernel = adjusted_mclmc.build_kernel(integrator=integrators.isokinetic_mclachlan)

    def log_density(q: Array) -> Array:
        return -energy(q)

    def advance(carry: tuple[Any, Array]) -> tuple[Any, Array]:
        key, move, jitter = jax.random.split(carry[1], 3)
        size = step_size * math.sqrt(q.size) * jax.random.uniform(jitter, minval=0.8, maxval=1.2)
        return kernel(move, carry[0], log_density, size, (steps,))[0], key

    return Chain((adjusted_mclmc.init(q, log_density), key), advance, lambda s: s[0].position)


def low_rank(energy: Energy, q: Array, key: Array, parameters: dict[str, Any]) -> Chain:
    """BlackJAX's NUTS, with the step and the metric that `adapt_low_rank` found."""
    import blackjax

    sampler = blackjax.nuts(lambda q: -energy(q), **parameters)

    def advance(carry: tuple[Any, Array]) -> tuple[Any, Array]:
        key, move = jax.random.split(carry[1])
        return sampler.step(move, carry[0])[0], key

    return Chain((sampler.init(q), key), advance, lambda s: s[0].position)


def each(function: Callable[[Any], Any], rows: Any) -> Any:
    """On a CPU one row at a time, so that no tree waits for a deeper one."""
    if jax.config.jax_default_device.platform == "cpu":
        return jax.lax.map(function, rows)
    return jax.vmap(function)(rows)


@partial(jax.jit, static_argnums=0)
def adapt(setting: Setting, data: Dataset, theta: Array | None, key: Array) -> Array:
    """NumPyro's own choice of step."""
    start, advance = hmc(partial(setting.energy, data, theta), algo="NUTS")
    state = start(data.teacher, ADAPTATION, 0.05, adapt_mass_matrix=False, rng_key=key)
    state = jax.lax.fori_loop(0, ADAPTATION, lambda _, state: advance(state), state)
    return jnp.asarray(state.adapt_state.step_size)


@partial(jax.jit, static_argnums=0)
def adapt_low_rank(setting: Setting, data: Dataset, key: Array) -> dict[str, Any]:
    """BlackJAX's window adaptation of a metric that is diagonal but for a few directions."""
    import blackjax

    warm_up = blackjax.window_adaptation_low_rank(
        blackjax.nuts, lambda q: -setting.energy(data, None, q), initial_step_size=0.05
    )
    return dict(warm_up.run(key, data.teacher, 2 * ADAPTATION)[0].parameters)
