"""Each built-in method, with what it is told and the hyperparameters that it tries."""

import itertools
import math
from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.train import TrainConfig
from bnn_equiv.learners import descent, gamp, gamp_rie, regression
from bnn_equiv.learners.learner import Learner, Settings
from bnn_equiv.model.activations import constants
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.host import evaluate
from bnn_equiv.numerics.quadrature import fine_rule

LEARNERS: dict[str, Learner] = {
    "ridge": regression.ridge,
    "gamp": gamp.gamp,
    "gamp-rie": gamp_rie.gamp_rie,
    "random-features": regression.random_features,
    "nngp": regression.nngp,
    "ntk": regression.ntk,
    "renormalised-kernel": regression.renormalised_kernel,
    "erm": descent.erm,
    "sgd": descent.sgd,
    "mean-field": descent.mean_field,
}
STEPS = {"gamp": 300, "gamp-rie": 100, "erm": 10_000, "sgd": 2000, "mean-field": 1000}
MARKS = 24
LEAST_SLOPE = 1e-6
"""A slope of 0, which an even function has, is raised to this."""


def settings_for(method: str, config: TrainConfig, model: Model) -> Settings:
    """Return a built-in method's settings, or raise ConfigError if it cannot learn this model."""
    if method in ("ntk", "erm", "sgd", "mean-field") and not model.activation.has_gradient:
        raise ConfigError(f"{method} needs a gradient, and this one jumps", "method", "activation")
    if method == "mean-field" and model.deep:
        raise ConfigError("mean-field is stated for one hidden layer", "method", "depth")
    if method in ("nngp", "ntk", "renormalised-kernel", "gamp-rie"):
        model.prior.require_gaussian(method, "method")
    offset = constants(model.activation, model.network.gains[-1]).mean
    if not model.learns_last_layer and (
        method == "renormalised-kernel" or (method == "nngp" and offset)
    ):
        raise ConfigError(f"{method} assumes a Gaussian last layer", "method", "second_layer")
    if method == "gamp-rie":
        for name in config.departures("inputs", "covariance", "data"):
            raise ConfigError("gamp-rie needs standard Gaussian inputs", "method", name)
    prior = gamp_rie.MatrixPrior.of(model) if method == "gamp-rie" else None
    settings = Settings(model, *_linearised(model), {}, prior=prior)
    grids = {
        name: values if (given := getattr(config, name)) is None else np.array([given])
        for name, values in _grids(method, config, settings).items()
    }
    table = np.array(list(itertools.product(*grids.values())))
    if len(table) > 1 and config.samples < 2:
        raise ConfigError(f"one sample leaves {method} none to validate on; give these", *grids)
    settings = replace(settings, candidates=dict(zip(grids, table.T, strict=True)))
    if method not in STEPS:
        return settings
    marks = np.unique([0, *np.rint(np.geomspace(1, config.steps or STEPS[method], MARKS))])
    iterative = {name: getattr(config, name) for name in ("damping", "minibatch", "optimizer")}
    return replace(settings, marks=marks.astype(np.int32), **iterative)


def _linearised(model: Model) -> tuple[float, float, float]:
    """Regress y on a Gaussian s, and return the offset, noise and scale that `Settings` holds."""
    if model.linear:
        return 0.0, model.noise, 1.0
    (z, w), sd = fine_rule(), math.sqrt(model.signal)
    means, variances = evaluate(lambda s: jnp.stack(model.moments(s)), sd * z)
    offset, slope = float(w @ means), float(w @ (z * means))
    rest = float(w @ (variances + (means - offset - slope * z) ** 2))
    scale = max(abs(slope), LEAST_SLOPE * math.sqrt(rest)) / sd
    return offset, rest / scale**2, scale


def _grids(method: str, config: TrainConfig, settings: Settings) -> dict[str, np.ndarray]:
    model, decays = settings.model, max(settings.model.noise, 0.1) * np.geomspace(0.1, 10, 5)
    match method:
        case "ridge":
            linear = max(model.rho**2, LEAST_SLOPE**2 * model.signal)
            return {"penalty": np.array([(settings.noise + model.epsilon) / linear])}
        case "nngp":
            return {"penalty": np.array([settings.noise])}
        case "random-features" | "ntk":
            return {"penalty": model.signal * np.geomspace(1e-4, 1e2, 13)}
        case "erm":
            return {"penalty": decays}
        case "sgd":
            rates = (0.001, 0.005, 0.025) if config.optimizer == "adam" else (0.1, 0.5, 2.5)
            return {"penalty": decays, "learning_rate": np.array(rates)}
        case "mean-field":
            # The rate sets the time at which it stops. Units need a time of about d to turn.
            return {"learning_rate": min(model.d / 40, 1) * np.geomspace(0.01, 1, 5)}
    return {}
