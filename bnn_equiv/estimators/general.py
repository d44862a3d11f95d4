"""Estimators that give one number a dataset and rest on Nishimori.

The error's holds for any channel, and the others for a smooth readout with additive noise.
"""

from collections.abc import Mapping

import numpy as np

from bnn_equiv.estimators import controls
from bnn_equiv.estimators.path_controls import turn_and_controls
from bnn_equiv.problems.stages import Points
from bnn_equiv.sampling.replicas import Replicas


def error_parts(replicas: Replicas, slopes: Mapping[str, list[float]]) -> dict[str, np.ndarray]:
    """The noise floor, and the Bayes error above it: the posterior variance of E[y | s] at the
    test inputs. Each is less its regression on the controls, if it has `slopes`."""
    parts = {"floor": replicas.mean("floor"), "excess": replicas.variance("prediction")}
    return parts | {k: parts[k] - controls.regression(replicas, x) for k, x in slopes.items()}


def path_rise(replicas: Replicas, points: Points, slopes: list[float] | None = None) -> np.ndarray:
    """The integral of df/dθ over one stretch, less its regression on the controls."""
    slope, design = path_slope(replicas, points.t)
    return points.weight * (slope - design @ slopes if slopes else slope)


def path_slope(replicas: Replicas, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """df/dθ = (1/n) Σ_μ Cov(r_μ, f′(s_μ) ∂s_μ/∂θ), and its controls if the model is smooth.

    That is −A₁ + A₂ + A₃ + B. Though B is 0 on average, keeping it makes a posterior covariance
    of the sum, which varies far less between datasets.
    """
    rates = np.column_stack([-np.sqrt(t), np.sqrt(1 - t), np.sqrt(1 - t)])
    work = np.sum(rates * replicas.mean("work"), axis=1)
    slope = work - np.sum(rates * _overlaps(replicas), axis=1)
    if "turn" not in replicas.teacher:
        return slope, np.empty((len(t), 0))
    turn, design = turn_and_controls(replicas, work)
    return slope + turn, design


def terms(replicas: Replicas, t: float) -> dict[str, np.ndarray]:
    """A₁, A₂, A₃, B and df/dt at an inner node. By parts in the noise, the A need no ln Z."""
    A1, A2, A3 = (-_overlaps(replicas) / (2 * np.sqrt([1 - t, t, t]))).T
    B = term_b(replicas, t)
    return {"df_dt": -A1 + A2 + A3 + B, "A1": A1, "A2": A2, "A3": A3, "B": B}


def term_b(replicas: Replicas, t: float) -> np.ndarray:
    """B = (1/n) Σ_μ ⟨r_μ f′(s_μ) ∂s_μ/∂t⟩."""
    return replicas.mean("work") @ (np.array([-1, 1, 1]) / (2 * np.sqrt([1 - t, t, t])))


def information_rise(replicas: Replicas, points: Points) -> np.ndarray:
    """The integral of d(I/n)/d(1/Δ) over one stretch of the cooling.

    The derivative is half the posterior variance of f(s) at the training inputs (Guo, Shamai,
    Verdú 2005), and I is 0 at infinite noise.
    """
    return points.weight * replicas.variance("fit") / 2


def _overlaps(replicas: Replicas) -> np.ndarray:
    """⟨r⟩·⟨tangent⟩/n for each of the three parts of s."""
    return replicas.product("residual", "tangents") / replicas.teacher["residual"].shape[-1]
