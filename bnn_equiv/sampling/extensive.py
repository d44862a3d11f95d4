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
steps reversible, so the kernel is exact. That holds too for a force that an accelerator rounds.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import Precision

from bnn_equiv.model.network import Model, Weights
from bnn_equiv.numerics.arrays import shortcuts_taken
from bnn_equiv.posteriors.posterior import Posterior
from bnn_equiv.sampling.kernel import Info, Kernel, State, Tempered
from bnn_equiv.sampling.split_hmc import Orbit, Point

BLUR = 1.0
"""The slope is averaged over this many steps on either side."""
BULK = 3.0
"""The stiffest of the other directions have about BULK/p of the linear part's curvature."""
SKEW = 1 - 4 * 0.21178
"""The two-stage integrator moves this share of its outer kicks to the inner ones."""
MOST_ROUNDED = 3e5
"""Up to this n Eφ²/Δ, forces in TF32 lower the acceptance by about 0.1 at most."""
BLOCK = 2**16
"""A CPU takes the samples in blocks of this many pre-activations, which stay in its cache."""


def applies(model: Model) -> bool:
    plain = model.prior.gaussian and not (model.deep or model.hinted)
    return model.linear and model.has_gradient and plain and not model.learns_last_layer


def bears_rounding(model: Model, n: int) -> bool:
    return n * model.signal <= MOST_ROUNDED * model.noise


class HeavyOrbit(NamedTuple):
    """Its states hold the force in place of the gradient."""

    orbit: Orbit
    kappa: Array
    blur: Array

    @staticmethod
    def precision() -> Precision:
        """Of the products in the force."""
        return Precision.HIGHEST

    @classmethod
    def begin(
        cls, key: Array, state: State, target: Tempered, step_size: Array
    ) -> tuple["HeavyOrbit", Point]:
        model, y = target.posterior.model, target.posterior.data.y
        samples = model.shown(jnp.ones_like(y)).sum()
        curvature = target.power * samples / model.d * model.rho**2 / model.noise
        kappa = jnp.sqrt((1 + min(BULK / model.p, 1) * curvature) / (1 + curvature))
        # The cached force belongs to another blur, or is the true gradient.
        start = _state(target, BLUR * step_size, state.position, cls.precision())
        orbit, point = Orbit.begin(key, start, target, step_size)
        return cls(orbit, kappa, BLUR * step_size), point

    def step(self, target: Tempered, k: Array, point: Point) -> Point:
        (q, _, force), u, gained = point
        posterior, (_, h, cos, sin, _) = target.posterior, self.orbit

        # The steps pair up from both ends, and an odd one in the middle is a plain one.
        left = target.steps - 1 - k
        side = jnp.sign(left - k) * (1 - 2 * (jnp.minimum(k, left) % 2))
        skew = side * SKEW if posterior.model.activation.smooth else 0

        def kick(u: Array, force: Array, share: Array) -> tuple[Array, Array]:
            push = share * h / 2 * (force + (self.kappa - 1) * _linear_part(posterior, force))
            return u + push, push @ (u + push / 2)

        u, first = kick(u, force, 1 - skew)
        own_q, own_u = _linear_part(posterior, q), _linear_part(posterior, u)
        own_cos, own_sin = jnp.cos(self.kappa * h) - cos, jnp.sin(self.kappa * h) - sin
        q, u = (
            cos * q + sin * u + own_cos * own_q + own_sin * own_u,
            cos * u - sin * q + own_cos * own_u - own_sin * own_q,
        )
        moved = _state(target, self.blur, q, self.precision())
        u, second = kick(u, moved.gradient, 1 + skew)
        return moved, u, gained + first + second

    def end(self, target: Tempered, steps: Array, point: Point) -> tuple[State, Info]:
        return self.orbit.end(target, steps, point)


class RoundedOrbit(HeavyOrbit):
    """Its forces may take a GPU's tensor cores. ℓ is computed anew at both ends, precisely."""

    @staticmethod
    def precision() -> Precision:
        return Precision.HIGH

    def end(self, target: Tempered, steps: Array, point: Point) -> tuple[State, Info]:
        def exact(state: State) -> State:
            value = _state(target, self.blur, state.position, Precision.HIGHEST).log_likelihood
            return state._replace(log_likelihood=value)

        orbit = self.orbit._replace(start=exact(self.orbit.start))
        return orbit.end(target, steps, (exact(point[0]), *point[1:]))


def _linear_part(posterior: Posterior, q: Array) -> Array:
    """Project q on the d directions in which √(1−t) Wᵀa/√p + √t v changes."""
    model, weights = posterior.model, posterior.unpack(q)
    of_W, of_v = jnp.sqrt((1 - model.t) / model.p) * weights.a, jnp.sqrt(model.t)
    part = of_W @ weights.W + of_v * weights.v
    return model.pack(Weights((jnp.outer(of_W, part), weights.a), of_v * part, 0 * weights.xi))


def _state(target: Tempered, blur: Array, q: Array, precision: Precision) -> State:
    return State(q, *_blurred(target.posterior, blur, q, precision)).scaled(target.power)


def _product(axes: str, A: Array, B: Array, precision: Precision) -> Array:
    return jnp.einsum(axes, A, B, precision=precision)


def _blurred(
    posterior: Posterior, blur: Array, q: Array, precision: Precision = Precision.HIGHEST
) -> tuple[Array, Array]:
    """Give ℓ, and the gradient that it has once the slope of a φ with kinks is averaged."""
    model, (X, y, _), weights = posterior.model, posterior.data, posterior.unpack(q)
    W, a = weights.W, model.network.last_sd * jnp.sqrt((1 - model.t) / model.p) * weights.a
    labels = y - jnp.sqrt(model.t) * model.glm.parts(weights, X).sum(axis=0)
    precisions = model.shown(jnp.ones_like(y)) / model.noise

    def phi(z: Array) -> Array:
        return model.activation.function(model.network.gains[0] * z)

    def block(pulls: Array, rows: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        X, labels, precisions = rows
        z = _product("pd,nd->pn", W, X, precision)
        if model.activation.smooth:
            values, slopes = jax.jvp(phi, (z,), (jnp.ones_like(z),))
        else:
            values, slopes = phi(z), (phi(z + blur) - phi(z - blur)) / (2 * blur)
        forces = precisions * (labels - a @ values)
        return pulls + _product("pn,nd->pd", slopes * forces[None], X, precision), forces

    n, rows = len(y), (X, labels, precisions)
    size = max(BLOCK // model.p, 64) if shortcuts_taken.value else n + 1
    whole, pulls, forces = n // size * size, jnp.zeros_like(W), y[:0]
    if whole:
        blocks = jax.tree.map(lambda x: x[:whole].reshape(-1, size, *x.shape[1:]), rows)
        pulls, forces = jax.lax.scan(block, pulls, blocks)
    pulls, last = block(pulls, jax.tree.map(lambda x: x[whole:], rows))
    forces = jnp.append(forces, last)

    by_v, by_xi = model.rho * (forces @ X), jnp.sqrt(model.epsilon) * forces
    glm = (jnp.sqrt(model.t) * each for each in (by_v, by_xi))
    gradient = Weights((a[:, None] * pulls, a), *glm)
    misfit = model.noise * (forces @ forces + precisions.sum() * jnp.log(2 * jnp.pi * model.noise))
    return -misfit / 2, model.pack(gradient)


EXTENSIVE = Kernel(HeavyOrbit.begin, length=math.pi / 2, copies=14)
ROUNDED = EXTENSIVE._replace(begin=RoundedOrbit.begin)
