"""A stage says where on the path, and at what noise, each dataset is sampled.

A stage is either a fixed t or a *stratum* of an integral. Each dataset samples each stratum at its
own uniformly random point. The mean over datasets is then the integral exactly, whatever the
integrand's shape, and the quadrature's error is part of the spread between datasets.

Along the path t = sin²θ, which removes the poles at both ends, and θ = θ₀ sinh u with
θ₀² = Δ/Eφ², which spreads out the thin layer that a small Δ makes at t = 0.

A *case* is one dataset at one stage. Its random numbers come from its address alone.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax import Array

from bnn_equiv.model.network import Model

_INPUTS, _STAGE, _POINTS = range(3)


class Points(NamedTuple):
    """Where each of some datasets samples a stage."""

    t: np.ndarray
    noise: np.ndarray
    weight: np.ndarray
    """The quadrature weight: of dθ on the path, and of d(1/Δ) in the I-MMSE integral."""


@dataclass(frozen=True)
class Stage:
    name: str
    kind: Literal["fixed", "path", "noise"]
    stream: int
    """Numbers its random draws, which are independent of those of any other number."""
    low: float
    high: float
    """Its range of u; at a fixed t, `low` and `high` are both that t."""
    check_only: bool = False
    """Whether only the datasets that are checked from overdispersed starts sample it."""

    def at(self, t: float) -> "Stage":
        """The same stage at another fixed t."""
        return replace(self, low=t, high=t)

    def points(self, model: Model, uniforms: np.ndarray) -> Points:
        """`uniforms` has one number in (0, 1] for each dataset."""
        ones = np.ones_like(uniforms)
        width = self.high - self.low
        u = self.low + width * uniforms
        if self.kind == "fixed":
            return Points(u, model.noise * ones, ones)
        if self.kind == "path":
            return Points(
                t_of(model, u), model.noise * ones, width * boundary_layer(model) * np.cosh(u)
            )
        # The GLM's noise falls from infinity to Δ, with u = ln(1 + Eφ²/noise).
        return Points(ones, model.signal / np.expm1(u), width * np.exp(u) / model.signal)


NETWORK = Stage("network", "fixed", 0, 0.0, 0.0)


def boundary_layer(model: Model) -> float:
    return math.sqrt(model.noise / model.signal)


def path_length(model: Model) -> float:
    return math.asinh(math.pi / 2 / boundary_layer(model))


def t_of(model: Model, u: np.ndarray) -> np.ndarray:
    return np.sin(boundary_layer(model) * np.sinh(u)) ** 2


class Cases(NamedTuple):
    """One row a case."""

    words: Any
    """The data of its four keys, of shape (4, 2)."""
    t: Any
    noise: Any
    step_size: Any
    shown: Any = None
    """How many of the samples the student sees, from the first on; None in place of all."""
    sequential: Any = None
    """Whether the test inputs stand for the sample that comes next, as the chain rule needs."""
    weighted: Any = None
    """Whether its teacher is picked by importance, if only some of an estimator's are."""

    def keys(self) -> Array:
        """Of one row: the keys of the inputs, the teacher, its test labels and the chains."""
        return jax.random.wrap_key_data(self.words, impl="threefry2x32")


class DatasetStream(NamedTuple):
    """An endless sequence of datasets. The pilot has its own, so no record depends on the luck
    that made the plan."""

    seed: int
    pilot: bool = False

    def uniforms(self, stage: Stage, indices: np.ndarray) -> np.ndarray:
        """One number in (0, 1] for each dataset. The indices are ascending."""
        bits = np.random.PCG64(self._entropy(_POINTS, stage.stream)).advance(int(indices[0]))
        words = bits.random_raw(int(indices[-1] - indices[0]) + 1)[indices - indices[0]]
        return 1 - (words >> 11) / 2.0**53

    def cases(self, model: Model, stage: Stage, indices: np.ndarray, step_size: float) -> Cases:
        """All stages of a dataset share its inputs, and nothing else."""
        t, noise, _ = stage.points(model, self.uniforms(stage, indices))
        words = np.concatenate(
            [
                self._entropy(_INPUTS).generate_state(2),
                self._entropy(_STAGE, stage.stream).generate_state(6),
            ]
        ).reshape(4, 2)
        # Threefry is a block cipher, so keys that merely count upwards give independent streams.
        counted = words + np.outer(indices, [0, 1]).astype(np.uint32)[:, None]
        return Cases(counted, t, noise, np.full(len(indices), step_size))

    def keys(self, model: Model, index: int) -> Array:
        """Of one dataset at t = 0."""
        cases = self.cases(model, NETWORK, np.array([index]), 0.0)
        return cases._replace(words=cases.words[0]).keys()

    def _entropy(self, *address: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.seed, spawn_key=(self.pilot, *address))
