"""Estimators for the identity readout: the Gaussian process's value, plus a remainder.

The process needs only inputs, and is averaged over many sets of them. The remainder needs chains,
but is quadratic in δ, the small difference between the posterior's means and the process's.
"""

from collections.abc import Mapping

import numpy as np

from bnn_equiv.estimators.general import term_b
from bnn_equiv.estimators.gp_controls import controlled_means
from bnn_equiv.model.network import Model
from bnn_equiv.problems.stages import Points
from bnn_equiv.sampling.replicas import Replicas

QUANTITIES = ("error_gap", "free_entropy_gap", "slope", "A2", "A3")
GLM_QUANTITIES = ("glm_error", "glm_free_entropy")

Measured = Mapping[str, np.ndarray]
"""The output of `process.measure_inputs`."""


def controls(measured: Measured, known: Mapping[str, float]) -> np.ndarray:
    """Quantities of each input set less their `known` means, along a new last axis."""
    return np.stack([measured[name] - mean for name, mean in known.items()], -1)


def fit_controls(measured: Measured, known: Mapping[str, float]) -> dict[str, list[float]]:
    """Each quantity's regression on the controls. Used on other inputs, it adds no bias."""
    design, names = controls(measured, known), _unknown(known)
    # A control that is constant but for rounding, as the length of signs is, gets no slope.
    design = np.nan_to_num((design - design.mean(axis=0)) * (design.std(axis=0) > 1e-6))
    values = np.nan_to_num(np.stack([measured[name] for name in names], axis=-1))
    slopes = np.linalg.lstsq(design, values, rcond=1e-4)[0]
    return dict(zip(names, slopes.T.tolist(), strict=True))


def controlled(
    measured: Measured, known: Mapping[str, float], slopes: Mapping[str, list[float]]
) -> dict[str, np.ndarray]:
    design = controls(measured, known)
    return {name: measured[name] - design @ slopes[name] for name in _unknown(known)}


def _unknown(known: Mapping[str, float]) -> list[str]:
    return [name for name in (*QUANTITIES, *GLM_QUANTITIES) if name not in known]


def error_remainder(replicas: Replicas, slopes: list[float]) -> np.ndarray:
    """The Bayes error less the process's: −(mean − mean_GP)² at the test inputs."""
    return -_squares(replicas, "monitor", slopes).mean(axis=1)


def path_rise(replicas: Replicas, points: Points, slopes: list[float]) -> np.ndarray:
    """The integral over one stretch of the remainder of df/dt, −δᵀC_GLM δ/(2n(1−t))."""
    tangent = np.sqrt(points.t / np.maximum(1 - points.t, 1e-12))
    return -points.weight * 2 * tangent * _squares(replicas, "delta", slopes).sum(axis=1)


def terms(
    replicas: Replicas, t: float, model: Model, process: Measured, slopes: list[float]
) -> dict[str, np.ndarray]:
    """A₁, A₂, A₃, B and df/dt at an inner node, from E⟨r⟩⟨r⟩ᵀ = C_t⁻¹ + E δδᵀ."""
    squares = _squares(replicas, "delta", slopes)
    signal, own = squares[:, : model.d].sum(axis=1), squares[:, model.d :].sum(axis=1)
    slope = process["slope"] - (signal + own) / (1 - t)
    A2 = process["A2"] - signal
    A3 = process["A3"] - own * model.epsilon / (model.epsilon + model.noise)
    B = replicas.weight * term_b(replicas, t)
    return {"df_dt": slope, "A1": A2 + A3 - slope, "A2": A2, "A3": A3, "B": B}


def _squares(replicas: Replicas, name: str, slopes: list[float]) -> np.ndarray:
    """The squares of a reading's posterior mean, times the dataset's weight."""
    means = controlled_means(replicas, name, slopes)
    squares = means.mean(axis=1) ** 2 - means.var(axis=1, ddof=1) / means.shape[1]
    return replicas.weight[:, None] * squares
