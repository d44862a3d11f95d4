"""The GLM as the replica formula sees it, and what the formula asks of a channel.

A student knows the part ω of a pre-output s, of variance `known`, and lacks a part of variance
V = `lacking`. To that student a label has the law Z(y, ω) = E P_out(y | ω + √V Z′).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bnn_equiv.model.channels import Channel


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigenvalues of the inputs' covariance, and the share of the d directions of each."""

    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, eigenvalues: np.ndarray) -> "Spectrum":
        """Give all eigenvalues the same share. Those that are 0 up to rounding become 0."""
        values = eigenvalues * (eigenvalues > 1e-14 * eigenvalues.max())
        return cls(values, np.full(len(values), 1 / len(values)))

    @classmethod
    def marchenko_pastur(cls, ratio: float, nodes: int = 4000) -> "Spectrum":
        """Return the limit for WWᵀ/d, where W has ratio × d rows of d standard normals."""
        # This is the midpoint rule, in the angle that removes the density's edges.
        angles = math.pi * (np.arange(nodes) + 0.5) / nodes
        values = 1 + ratio + 2 * math.sqrt(ratio) * np.cos(angles)
        weights, rank = np.sin(angles) ** 2 / values, min(1, 1 / ratio)
        return cls(np.append(values, 0), np.append(rank * weights / weights.sum(), 1 - rank))

    @property
    def rank(self) -> float:
        """The covariance's rank, divided by d."""
        return float(self.weights @ (self.values > 0))


class GLMLaw(NamedTuple):
    """y ~ P_out(· | ρ v·x/√d + √ε ξ), negated with the chance `flip`."""

    channel: Channel
    rho: float
    epsilon: float
    noise: float
    flip: float = 0.0
    spectrum: Spectrum = Spectrum.of(np.ones(1))
    orthogonal: bool = False
    """Whether the training inputs are exactly orthogonal."""

    @property
    def mean_square(self) -> float:
        """m₀ = E|x|²/d."""
        return float(self.spectrum.weights @ self.spectrum.values)

    @property
    def signal(self) -> float:
        """The variance of s."""
        return self.rho**2 * self.mean_square + self.epsilon


class Integrals(NamedTuple):
    fisher: float
    """E∫dy Z (∂_ω ln Z)², which never falls as more of s is known."""
    entropy: float
    """−E∫dy Z ln Z."""


@dataclass
class Law:
    """The integrals of Z for one kind of channel, with `order` quadrature nodes on each panel."""

    glm: GLMLaw
    order: int

    finest = 1e-80
    """It resolves V down to this fraction of the variance of s."""

    @property
    def revealed(self) -> float:
        """The chance that a label fixes s exactly, up to a choice among separate values."""
        return 0.0

    def integrals(self, known: float, lacking: float) -> Integrals:
        raise NotImplementedError

    def noise_entropy(self) -> float:
        """Return −E ln P_out(y | s). It is asked for only if nothing is revealed."""
        raise NotImplementedError

    def training_error(self, known: float, lacking: float) -> float:
        """Return E Var(f(s) | y, ω). It is asked for only with additive noise and no flips."""
        raise NotImplementedError


def normal_entropy(variance: float) -> float:
    return math.log(2 * math.pi * math.e * variance) / 2
