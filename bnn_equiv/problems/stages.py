"""A stage says where on the path, and at what noise, each dataset is sampled.

A *station* is a fixed t. An integral is cut into *strata*, and each dataset samples each stratum at
its own uniformly random point. The mean over datasets is then the integral exactly, whatever the
integrand's shape, and the quadrature's error is part of the spread between datasets.

Along the path t = sin²θ, which removes the poles at both ends, and θ = θ₀ sinh u with
θ₀² = Δ/Eφ², which spreads out the thin layer that a small Δ makes at t = 0.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from bnn_equiv.model.network import Model


class Points(NamedTuple):
    """Where each of some datasets samples a stage."""

    t: np.ndarray
    noise: np.ndarray
    weight: np.ndarray
    """The quadrature weight: of dθ on the path, and of d(1/Δ) in the I-MMSE integral."""


@dataclass(frozen=True)
class Stage:
    name: str
    kind: Literal["station", "path", "noise"]
    stream: int
    """Numbers its random draws, which are independent of those of any other number."""
    low: float
    high: float
    """Its range of u; for a station, `low` and `high` are both its t."""
    check_only: bool = False
    """Whether only the datasets that are checked from overdispersed starts sample it."""

    def at(self, t: float) -> "Stage":
        """This station, moved along the path."""
        return replace(self, low=t, high=t)

    def points(self, model: Model, uniforms: np.ndarray) -> Points:
        """`uniforms` has one number in (0, 1] for each dataset."""
        ones = np.ones_like(uniforms)
        width = self.high - self.low
        u = self.low + width * uniforms
        if self.kind == "station":
            return Points(u, model.noise * ones, ones)
        if self.kind == "path":
            return Points(
                t_of(model, u), model.noise * ones, width * boundary_layer(model) * np.cosh(u)
            )
        # The GLM's noise falls from infinity to Δ, with u = ln(1 + Eφ²/noise).
        return Points(ones, model.signal / np.expm1(u), width * np.exp(u) / model.signal)


NETWORK = Stage("network", "station", 0, 0.0, 0.0)


def boundary_layer(model: Model) -> float:
    return math.sqrt(model.noise / model.signal)


def path_length(model: Model) -> float:
    return math.asinh(math.pi / 2 / boundary_layer(model))


def t_of(model: Model, u: np.ndarray) -> np.ndarray:
    return np.sin(boundary_layer(model) * np.sinh(u)) ** 2
