"""What the posterior adds to the Gaussian process. Each draw gives, from its hidden layers:

delta    (d + n,)  the residual less the process's, as `control_variates.whitened` gives it
monitor  (test,)   the prediction less the process's
"""

from functools import partial

import numpy as np

from bnn_equiv.estimators.experiment import Draw
from bnn_equiv.estimators.gp import control_variates
from bnn_equiv.estimators.gp.control_variates import Centre
from bnn_equiv.estimators.path import term_b
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.arrays import only_where
from bnn_equiv.posteriors.collapsed import Collapsed
from bnn_equiv.problems.cases import Points
from bnn_equiv.records.columns import Columns
from bnn_equiv.sampling.summary import Replicas, Statistics


def read(centre: Centre, own: Collapsed | None, draw: Draw) -> Statistics:
    """`own` is the collapsed posterior, if the chains sample another form."""
    collapsed, model = own or draw.posterior, draw.model
    assert isinstance(collapsed, Collapsed)
    q = collapsed.pack(draw.weights)
    given = draw.conditional or collapsed.given(q)
    monitor = collapsed.mean_labels(q, draw.data.X_test, given) - centre.prediction
    delta = control_variates.whitened(collapsed, given.residual - centre.residual)
    found = {"monitor": monitor, "delta": delta}
    large = min(model.d, model.p) >= control_variates.SMALLEST_SIZE
    if model.has_gradient and model.simple and large:
        at = collapsed, centre, q, given.gradient
        found |= only_where(model.t > 0, partial(control_variates.read_for_delta, *at, delta))
        found |= only_where(model.t == 0, partial(control_variates.read_for_monitor, *at, monitor))
    return found


def in_error(replicas: Replicas, coefficients: list[float]) -> np.ndarray:
    """Give the Bayes error less the process's: −(mean − mean_GP)² at the test inputs."""
    return -_squares(replicas, "monitor", coefficients).mean(axis=1)


def path_rise(replicas: Replicas, points: Points, coefficients: list[float]) -> np.ndarray:
    """Integrate the remainder of df/dt, −δᵀC_GLM δ/(2n(1−t)), over one stratum."""
    tangent = np.sqrt(points.t / np.maximum(1 - points.t, 1e-12))
    return -points.weight * 2 * tangent * _squares(replicas, "delta", coefficients).sum(axis=1)


def terms(
    replicas: Replicas, t: float, model: Model, process: Columns, coefficients: list[float]
) -> Columns:
    """Give A₁, A₂, A₃, B and df/dt at a node, from E⟨r⟩⟨r⟩ᵀ = C_t⁻¹ + E δδᵀ."""
    squares = _squares(replicas, "delta", coefficients)
    signal, own = squares[:, : model.d].sum(axis=1), squares[:, model.d :].sum(axis=1)
    slope = process["slope"] - (signal + own) / (1 - t)
    A2 = process["A2"] - signal
    A3 = process["A3"] - own * model.epsilon / (model.epsilon + model.noise)
    B = replicas.weight * term_b(replicas, t)
    return {"df_dt": slope, "A1": A2 + A3 - slope, "A2": A2, "A3": A3, "B": B}


def _squares(replicas: Replicas, name: str, coefficients: list[float]) -> np.ndarray:
    """Estimate the squares of a statistic's posterior mean, times the dataset's weight."""
    means = control_variates.controlled_means(replicas, name, coefficients)
    squares = means.mean(axis=1) ** 2 - means.var(axis=1, ddof=1) / means.shape[1]
    return replicas.weight[:, None] * squares
