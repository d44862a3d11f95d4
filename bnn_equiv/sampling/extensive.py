"""Split HMC for n ~ d², with the identity readout, one hidden layer and a fixed last layer.

With so many samples, three things keep the steps of plain HMC short:

- The network's linear part is about p times stiffer than the rest. It gets a larger mass, so that
  it moves as if its steps were shorter by a factor κ.
- Each kink that a unit crosses at a sample adds to the error in energy. So the force comes from
  φ's slope averaged over about the distance of a step.
- Without kinks, the leapfrog's own errors add up over the many weights. So its steps are paired
  into the two-stage integrator of Blanes, Casas and Sanz-Serna (2014). With kinks that gains
  nothing.

The accept step uses the true likelihood, and a force that depends on the position alone keeps the
steps reversible, so the kernel is exact. That holds too for a force in half precision.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.model.network import Model, Weights
from bnn_equiv.posteriors.posterior import Posterior
from bnn_equiv.sampling.kernel import Info, Kernel, State, Tempered
from bnn_equiv.sampling.split_hmc import Point, hamiltonian

BLUR = 1.0
"""The slope is averaged over this many steps on either side."""
BULK = 3.0
"""The stiffest of the other directions have about BULK/p of the linear part's curvature."""
SKEW = 1 - 4 * 0.21178
"""The two-stage integrator moves this share of its outer kicks to the inner ones."""
MOST_ROUNDING = 3.0
"""Up to this measure of its errors in energy, rounding shortens the tuned step by under a tenth."""
BLOCK = 2**17
"""A CPU takes the samples in blocks of this many pre-activations, which stay in its cache."""


def applies(model: Model) -> bool:
    plain = model.prior.gaussian and not (model.deep or model.hinted or model.network.biased)
    return model.linear and model.has_gradient and plain and not model.learns_last_layer


def bears_rounding(model: Model, n: int, half: str) -> bool:
    """Rounding the weights disturbs the nonlinear part, and rounding X the rest too, but less.
    The errors add up over the steps, whose number goes as 1/√Δ."""
    disturbed = (model.epsilon + model.signal / 16) * float(jnp.finfo(half).eps) ** 2
    a_step = n * disturbed / model.tempered_noise
    return a_step * math.sqrt(model.signal / model.tempered_noise) <= MOST_ROUNDING


class Rounded(NamedTuple):
    """The inputs in half precision. XLA would widen all of them again before each slice, unless
    they are held as integers."""

    bits: Array
    half: str

    def product(self, axes: str, A: Array, bits: Array) -> Array:
        factors = A.astype(self.half), bits.view(self.half)
        return jnp.einsum(axes, *factors, preferred_element_type=jnp.float32).astype(A.dtype)

    def lost(self, A: Array) -> Array:
        kind = jnp.finfo(self.half)
        return A - jax.lax.reduce_precision(A, kind.nexp, kind.nmant)


def transition(
    key: Array,
    state: State,
    target: Tempered,
    step_size: Array,
    steps: Array,
    half: str | None = None,
) -> tuple[State, Info]:
    """With a type of `half` precision, the force multiplies rounded inputs. It then gives only a
    rough ℓ, so the accept step computes the true one."""
    blur, X = BLUR * step_size, target.posterior.data.X
    rounded = Rounded(X.astype(half).view(jnp.uint16), half) if half else None
    force = partial(_state, target, blur, rounded)

    def exact(state: State) -> State:
        true = _state(target, blur, None, state.position) if half else state
        return state._replace(log_likelihood=true.log_likelihood)

    def follow(h: Array, start: Point) -> Point:
        end, u, gained = heavy_orbit(target, force, steps, h, start)
        return exact(end), u, gained

    # The cached force belongs to another blur, or is the true gradient.
    return hamiltonian(key, exact(force(state.position)), step_size, follow)


def heavy_orbit(
    target: Tempered, state_at: Callable[[Array], State], steps: Array, h: Array, start: Point
) -> Point:
    """Its states hold the force in place of the gradient."""
    model, linear_part = target.posterior.model, partial(_linear_part, target.posterior)
    samples = model.shown(jnp.ones_like(target.posterior.data.y)).sum()
    curvature = target.power * samples / model.d * model.rho**2 / model.tempered_noise
    kappa = jnp.sqrt((1 + min(BULK / model.p, 1) * curvature) / (1 + curvature))
    cos, sin = jnp.cos(h), jnp.sin(h)
    own_cos, own_sin = jnp.cos(kappa * h) - cos, jnp.sin(kappa * h) - sin

    def kick(u: Array, force: Array, share: Array | int) -> tuple[Array, Array]:
        push = share * h / 2 * (force + (kappa - 1) * linear_part(force))
        return u + push, push @ (u + push / 2)

    def step(k: Array, point: Point) -> Point:
        (q, _, force), u, gained = point
        # The steps pair up from both ends, and an odd one in the middle is a plain one.
        left = steps - 1 - k
        side = jnp.sign(left - k) * (1 - 2 * (jnp.minimum(k, left) % 2))
        skew = side * SKEW if model.activation.smooth else 0
        u, first = kick(u, force, 1 - skew)
        own_q, own_u = linear_part(q), linear_part(u)
        moved = state_at(cos * q + sin * u + own_cos * own_q + own_sin * own_u)
        u = cos * u - sin * q + own_cos * own_u - own_sin * own_q
        u, second = kick(u, moved.gradient, 1 + skew)
        return moved, u, gained + first + second

    return jax.lax.fori_loop(0, steps, step, start)


def _linear_part(posterior: Posterior, q: Array) -> Array:
    """Project q on the d directions in which √(1−t) Wᵀa/√p + √t v changes."""
    model, weights = posterior.model, posterior.unpack(q)
    of_W, of_v = jnp.sqrt((1 - model.t) / model.p) * weights.a, jnp.sqrt(model.t)
    part = of_W @ weights.W + of_v * weights.v
    return model.pack(Weights((jnp.outer(of_W, part), weights.a), of_v * part, 0 * weights.xi))


def _state(target: Tempered, blur: Array, rounded: Rounded | None, q: Array) -> State:
    return State(q, *_blurred(target.posterior, blur, q, rounded)).scaled(target.power)


def _blurred(
    posterior: Posterior, blur: Array, q: Array, rounded: Rounded | None = None
) -> tuple[Array, Array]:
    """Give ℓ, and the gradient that it has once the slope of a φ with kinks is averaged. Both are
    rough if the inputs are given `rounded`."""
    model, (X, y, _), weights = posterior.model, posterior.data, posterior.unpack(q)
    by_v, by_xi = jnp.sqrt(model.t) * model.rho, jnp.sqrt(model.t * model.epsilon)
    a = model.network.last_sd * jnp.sqrt((1 - model.t) / model.p) * weights.a
    # v is one more unit, a linear one, so that each product reads X once.
    W, a = jnp.vstack([weights.W, weights.v]), jnp.append(a, by_v)
    product: Callable[..., Array] = jnp.einsum
    if rounded is not None:
        # Another restores what rounding takes from the linear part, where it would hurt most.
        W = jnp.vstack([W, a.at[:-1].multiply(model.rho) @ rounded.lost(W)])
        a, X, product = jnp.append(a, 1), rounded.bits, rounded.product
    n, hidden = len(y), jnp.arange(len(a))[:, None] < model.p
    y = y - by_xi * weights.xi - jnp.sqrt(model.t) * model.glm.offset
    mask, noise = model.shown(jnp.ones_like(y)), model.tempered_noise

    # The gain and the noise's scale stay outside the products, where float16 could overflow.
    phi, gain, sd = model.activation.function, model.network.gains[0], jnp.sqrt(noise)
    blur *= gain

    def block(size: int, k: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        first = jnp.minimum(k * size, n - size)  # The last block may overlap the one before.
        inputs, labels, shown = (jax.lax.dynamic_slice_in_dim(x, first, size) for x in (X, y, mask))
        linear = product("pd,nd->pn", W, inputs)
        z = gain * linear
        if model.activation.smooth:
            values, slopes = jax.jvp(phi, (z,), (jnp.ones_like(z),))
        else:
            values, slopes = phi(z), (phi(z + blur) - phi(z - blur)) / (2 * blur)
        residuals = shown * (labels - a @ jnp.where(hidden, values, linear))
        new = jnp.where(first + jnp.arange(size) >= k * size, residuals / sd, 0)
        pulls = found[0] + product("pn,nd->pd", jnp.where(hidden, slopes, 1) * new[None], inputs)
        return pulls, jax.lax.dynamic_update_slice_in_dim(found[1], residuals, first, 0)

    def in_blocks(count: int) -> tuple[Array, Array]:
        zeros = jnp.zeros_like(W), jnp.zeros_like(y)
        return jax.lax.fori_loop(0, count, partial(block, -(-n // count)), zeros)

    cached = partial(in_blocks, -(-n // max(BLOCK // model.p, 64)))
    pulls, residuals = jax.lax.platform_dependent(cpu=cached, default=partial(in_blocks, 1))
    pulls *= jnp.where(hidden, gain, 1) * a[:, None] / sd
    gradient = Weights((pulls[: model.p], weights.a), pulls[model.p], by_xi / noise * residuals)
    misfit = residuals @ residuals / noise + mask.sum() * jnp.log(2 * jnp.pi * noise)
    return model.log_tempered_factor(n) - misfit / 2, model.pack(gradient)


EXTENSIVE = Kernel(transition, copies=14)
ROUNDED = {x: Kernel(partial(transition, half=x), copies=14) for x in ("bfloat16", "float16")}
