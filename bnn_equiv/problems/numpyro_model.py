"""The interpolating model, for use with NumPyro's own inference."""

# NumPyro copies a model's annotations, and an MCMC can be pickled only if they are strings.
from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, Normal, constraints

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import MEAN_FIELD
from bnn_equiv.config.options import Function, bias_names
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sample import OwnDataOptions
from bnn_equiv.model.channels import read_labels
from bnn_equiv.model.inputs import input_rows
from bnn_equiv.model.layers import fixed_layer, layer_name
from bnn_equiv.model.network import Model, Weights
from bnn_equiv.numerics.arrays import Scalar, Shape, check_number, traced, untraced

_STAND_INS = {"p": 1, "noise": 0.1, "flip": 0.5}
"""What is validated in place of an option whose value is traced."""


def numpyro_model(
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    p: int | tuple[int, ...] | None = None,
    t: Scalar = 0.0,
    noise: Scalar = 0.1,
    activation: Function = "tanh",
    gain: float = 1.0,
    readout: Function = "identity",
    second_layer: str = "gaussian",
    flip: Scalar = 0.0,
    prior_variance: float | str | Sequence[float | str] | None = None,
    bias_variance: float | Sequence[float] | None = None,
    intercept: bool | None = None,
) -> None:
    """The network (t = 0), its GLM (t = 1) or a point between, as a NumPyro model.

    The latent sites are `W` and `a` where t < 1, and `v` and `xi` where t > 0. Several widths `p`
    add `W2`, `W3` and so on. Layers with biases add `bias`, `bias2`, ... and `output_bias`, and a
    GLM that learns an intercept adds `b`. The site `mean` is E[y | weights], and `y` has one term a
    row. To predict at new inputs, leave `xi` out of the draws: they get a fresh one.

    Parameters
    ----------
    x : array of shape (n, d)
        Raw inputs, which the model divides by √d.
    y : array of shape (n,), or None to draw the labels
        Where labels are signs, 0 and 1 are read as −1 and 1. A label that the readout cannot give
        raises ConfigError or, if y is traced, makes the density NaN.
    t, noise, flip : float
        These may also be draws from priors in a model of yours that calls this one.
    p, activation, gain, readout, second_layer, intercept
        As in `compare`.
    prior_variance, bias_variance : float, or one for each layer
        As in `compare`. They are the variances of the layers' sites and of their biases'.

    Examples
    --------
    >>> mcmc = MCMC(NUTS(numpyro_model), num_warmup=500, num_samples=500)
    >>> mcmc.run(jax.random.key(0), x, y, p=16, noise=0.1)
    """
    x = input_rows(x)
    n, d = x.shape
    check_number(t, "t", 0, 1)
    numbers = {"d": d, "n": n, "p": p, "noise": noise, "gain": gain, "flip": flip}
    numbers |= {"prior_variance": prior_variance, "bias_variance": bias_variance}
    numbers["intercept"] = intercept
    kinds = {"activation": activation, "readout": readout, "second_layer": second_layer}
    config = resolve(None, {k: _known(k, v) for k, v in numbers.items()} | kinds, OwnDataOptions)
    if traced(p) and MEAN_FIELD in np.ravel(config.prior_variance).tolist():
        raise ConfigError("1/p needs its value; fix it with functools.partial", "p")
    live = {name: numbers[name] for name in ("noise", "flip") if traced(numbers[name])}
    model = untraced(lambda: Model.from_config(config))
    model.prior.require_gaussian("numpyro_model")
    if traced(p) and model.glm.offset and (traced(t) or t > 0):
        raise ConfigError("the GLM's offset needs its value; fix it with functools.partial", "p")
    model = replace(model, t=t, likelihood=replace(model.likelihood, **live))
    labels = None if y is None else read_labels(model.channel, y, n)

    def site(name: str, shape: Shape, unused_at: int, sd: Scalar = 1.0) -> Array:
        if isinstance(t, Real) and t == unused_at:
            return jnp.ones(shape)
        prior = Normal(0.0, sd).expand(shape).to_event(len(shape))
        if traced((t, p)):
            prior = _TracedPrior(prior, t == unused_at, shape_known=not traced(p))
        return jnp.asarray(numpyro.sample(name, prior))

    sds = [math.sqrt(each) for each in config.prior_variances]
    shapes = [(width, fan_in) for fan_in, width in pairwise((d, *model.widths))]
    hidden = [site(layer_name(k), shape, 1, sds[k]) for k, shape in enumerate(shapes)]
    width = (len(hidden[-1]),)
    fixed = jnp.asarray(fixed_layer(model.network.second_layer, *width), float)
    a = site("a", width, 1, sds[-1]) if model.learns_last_layer else sds[-1] * fixed
    layers, v, xi = (*hidden, a), site("v", (d,), 0), site("xi", (n,), 0)
    biases = tuple(
        site(name, W.shape[:-1], 1, math.sqrt(variance)) if variance else jnp.zeros(W.shape[:-1])
        for name, W, variance in zip(
            bias_names(len(layers)), layers, config.bias_variances, strict=True
        )
    )
    b = None if model.glm.intercept is None else site("b", (), 0)
    model = model.for_actual_weights
    s = model.preoutput(model.coordinates(Weights(layers, v, xi, biases, b)), x / math.sqrt(d))
    mean = numpyro.deterministic("mean", model.moments(s)[0])
    if y is None and not model.additive:
        z, toss = numpyro.sample("label_noise", Normal().expand((2, n)).to_event(2))
        numpyro.deterministic("y", model.labels(s, z, toss))
        return
    law = Normal(mean, jnp.sqrt(model.noise)) if model.additive else _Labels(model, s)
    with numpyro.plate("rows", n):
        numpyro.sample("y", law, obs=labels)


def _known(name: str, value: Any) -> Any:
    """A plain value of the option, for validation."""
    if not traced(value):
        return value.tolist() if isinstance(value, Array) else value
    if name not in _STAND_INS:
        raise ConfigError("ρ and ε need its value; fix it with functools.partial", name)
    return jax.tree.map(lambda _: _STAND_INS[name], value)


class _TracedPrior(Distribution):
    """With jit_model_args, NumPyro finds the sites and their shapes before it traces t and p, and
    then supplies their values and no key. A site that it missed must be unused and count for 0."""

    def __init__(self, prior: Distribution, unused: Scalar, *, shape_known: bool) -> None:
        self.prior, self.unused, self.shape_known, self.missed = prior, unused, shape_known, False
        super().__init__(event_shape=prior.event_shape)

    @property
    def support(self) -> constraints.Constraint:
        return self.prior.support

    def sample(self, key: Any, sample_shape: Shape = ()) -> Array:
        if key is None:
            self.missed = True
            return jnp.ones(self.event_shape)
        if not self.shape_known:
            raise ConfigError("it cannot be traced here; fix it with functools.partial", "p")
        return self.prior.sample(key, sample_shape)

    def log_prob(self, value: Any) -> Array:
        return jnp.where(self.unused, 0.0, jnp.nan) if self.missed else self.prior.log_prob(value)


class _Labels(Distribution):
    """P_out(y | s), for labels that are observed."""

    support = constraints.real
    pytree_data_fields = "model", "s"

    def __init__(self, model: Model, s: Array) -> None:
        self.model, self.s = model, s
        super().__init__(batch_shape=s.shape)

    def log_prob(self, value: Any) -> Array:
        return self.model.log_likelihood(*jnp.broadcast_arrays(value, self.s))
