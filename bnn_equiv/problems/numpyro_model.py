"""The interpolating model, for use with NumPyro's own inference."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from numbers import Real

import jax.numpy as jnp
import numpyro
from jax.typing import ArrayLike
from numpyro.distributions import Normal

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import ModelOptions
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.values import Function
from bnn_equiv.model.network import Model, Weights, layer_name
from bnn_equiv.numerics.arrays import Scalar


def numpyro_model(
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    p: int | tuple[int, ...] | None = None,
    t: Scalar = 0.0,
    noise: float = 0.1,
    activation: Function = "tanh",
    gain: float = 1.0,
    readout: Function = "identity",
    second_layer: str = "gaussian",
    flip: float = 0.0,
) -> None:
    """The network (t = 0), its GLM (t = 1) or a point between, as a NumPyro model.

        MCMC(NUTS(numpyro_model), num_warmup=500, num_samples=500).run(key, x, y, p=16)

    `x` holds raw inputs of shape (n, d), which the model divides by √d, and `y` has shape (n,).
    The latent sites are `W` and `a` where t < 1, and `v` and `xi` where t > 0. Several widths `p`
    add `W2`, `W3` and so on. The site `mean` is E[y | weights]. To predict at new inputs, leave
    `xi` out of the draws: they get a fresh one.
    """
    x = jnp.asarray(x)
    if x.ndim != 2:
        raise ConfigError(f"expected shape (n, d), got {x.shape}", "x")
    n, d = x.shape
    if y is not None and jnp.shape(y) != (n,):
        raise ConfigError(f"expected shape ({n},), got {jnp.shape(y)}", "y")
    known_t = float(t) if isinstance(t, Real) else None
    if known_t is not None and not 0 <= known_t <= 1:
        raise ConfigError(f"expected a number from 0 to 1, got {t}", "t")
    numbers = {"d": d, "n": n, "p": p, "noise": noise, "gain": gain, "flip": flip}
    kinds = {"activation": activation, "readout": readout, "second_layer": second_layer}
    config = resolve(None, numbers | kinds, ModelOptions)
    # ρ and ε need concrete values while NumPyro traces this function, and a trace is per thread.
    with ThreadPoolExecutor(1) as thread:
        model = replace(thread.submit(Model.from_config, config).result(), t=t)

    def site(name: str, shape: tuple[int, ...], *, learnt: bool) -> jnp.ndarray:
        prior = Normal().expand(shape).to_event(len(shape))
        return jnp.asarray(numpyro.sample(name, prior)) if learnt else jnp.ones(shape)

    shapes = enumerate(model.hidden_shapes)
    hidden = [site(layer_name(k), shape, learnt=known_t != 1) for k, shape in shapes]
    a = site("a", (model.p,), learnt=known_t != 1 and model.learns_last_layer)
    v = site("v", (d,), learnt=known_t != 0)
    xi = site("xi", (n,), learnt=known_t != 0)
    s = model.preoutput(Weights((*hidden, a), v, xi), x / math.sqrt(d))
    mean = numpyro.deterministic("mean", model.moments(s)[0])
    if model.additive:
        numpyro.sample("y", Normal(mean, math.sqrt(model.noise)).to_event(1), obs=y)
    elif y is None:
        z, toss = site("label_noise", (2, n), learnt=True)
        numpyro.deterministic("y", model.labels(s, z, toss))
    else:
        numpyro.factor("y", model.log_likelihood(jnp.asarray(y, s.dtype), s).sum())
