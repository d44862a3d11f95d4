"""This module decides whether a problem can be sampled in float32."""

import math

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.sampling import SamplingOptions
from bnn_equiv.model.activations import constants, deep_constants
from bnn_equiv.model.network import Model
from bnn_equiv.problems.problem import Problem

CONDITION_LIMITS = {"float32": 3e3, "float64": 1e12}
"""Each precision is safe up to this condition number of the labels' covariance."""
FAINTEST_SIGNAL = 1e-2
"""Below this Eφ²/Δ, a gap would be lost in the rounding of float32."""
MOST_NUMPYRO_UNKNOWNS = 10**5
"""NumPyro subtracts whole energies, about half this large, which float32 still resolves."""


def choose_precision(
    config: SamplingOptions, problem: Problem, platform: str, largest: float = 0.0
) -> str:
    """Choose float32 where it is safe. A precision that is not safe is refused, never patched.

    `largest` is the top eigenvalue of the labels' covariance that given data suggests.
    """
    model, n = problem.student, problem.n
    spread = problem.law.largest_variance()
    # The top eigenvalue of K_W sums two Marchenko–Pastur edges and an unknown offset of all labels.
    top = (
        model.rho**2 * spread * (1 + math.sqrt(n / min(model.d, *model.widths))) ** 2
        + model.epsilon * (1 + math.sqrt(n / model.p)) ** 2
        + model.learns_last_layer * n * _last_mean(model) ** 2
    )
    if problem.mismatched and problem.teacher:
        largest = max(largest, problem.teacher.signal + problem.teacher.noise)
    condition = 1 + max(top, largest) / model.noise
    if condition > CONDITION_LIMITS["float64"]:
        reason = f"too small beside the signal, even for float64 (condition {condition:.0e})"
        advice = "; standardize the data" if largest > 10 * top else ""
        raise ConfigError(reason + advice, "noise")

    objection = None
    if condition > CONDITION_LIMITS["float32"]:
        objection = f"the noise is this small beside the signal (condition {condition:.0e})"
    elif model.signal < FAINTEST_SIGNAL * model.noise:
        objection = "the signal is this faint beside the noise"
    elif config.sampler in ("nuts", "hmc") and model.unknowns(n) > MOST_NUMPYRO_UNKNOWNS:
        objection = f"{config.sampler} has this many weights to move"
    if objection and config.precision == "float32":
        raise ConfigError(f"float32 is not accurate when {objection}; use float64", "precision")

    precision = "float64" if objection or config.precision == "float64" else "float32"
    if precision == "float64" and platform == "tpu":
        cause = f", which is needed when {objection}" if objection else ""
        raise ConfigError(f"a TPU has no float64{cause}; use a cpu or gpu", "precision", "device")
    return precision


def _last_mean(model: Model) -> float:
    """Give the mean output of a unit in the last hidden layer."""
    before = model.mean_square or 1.0
    if model.deep:
        rho, epsilon = deep_constants(model.activation, model.gain, len(model.widths) - 1, before)
        before = rho**2 * before + epsilon
    return constants(model.activation, model.gain * math.sqrt(before)).mean
