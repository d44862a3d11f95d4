"""What the replica formula asks of a channel.

A student knows the part ω of a pre-output s, of variance `known`, and lacks a part of variance
V = `lacking`. To that student a label has the law Z(y, ω) = E P_out(y | ω + √V Z′).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bnn_equiv.model.channels import Channel, gives_signs


@dataclass(frozen=True, eq=False)
class Spectrum:
    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, eigenvalues: np.ndarray) -> "Spectrum":
        """Those that are 0 up to rounding become 0."""
        values = eigenvalues * (eigenvalues > 1e-14 * eigenvalues.max())
        return cls(values, np.full(len(values), 1 / len(values)))

    @property
    def rank(self) -> float:
        """As a share of d."""
        return float(self.weights @ (self.values > 0))


class GLM(NamedTuple):
    """y ~ P_out(· | ρ v·x/√d + √ε ξ), negated with the chance `flip`."""

    channel: Channel
    rho: float
    epsilon: float
    noise: float
    flip: float = 0.0
    spectrum: Spectrum | None = None
    """Of the inputs' covariance; None for the identity."""
    orthogonal: bool = False
    """Whether the training inputs are exactly orthogonal."""

    @property
    def mean_square(self) -> float:
        """m₀ = E|x|²/d."""
        return 1.0 if self.spectrum is None else float(self.spectrum.weights @ self.spectrum.values)

    @property
    def signal(self) -> float:
        """The variance of s."""
        return self.rho**2 * self.mean_square + self.epsilon

    @property
    def classifies(self) -> bool:
        return gives_signs(self.channel)


class Integrals(NamedTuple):
    fisher: float
    """E∫dy Z (∂_ω ln Z)², which never falls as more of s is known."""
    entropy: float
    """−E∫dy Z ln Z."""


@dataclass
class Law:
    glm: GLM
    order: int
    """Gauss–Legendre nodes a panel."""

    finest = 1e-80
    """The smallest V that it resolves, as a fraction of the variance of s."""

    @property
    def revealed(self) -> float:
        """The chance that a label fixes s exactly, up to a choice among separate values."""
        return 0.0

    def integrals(self, known: float, lacking: float) -> Integrals:
        raise NotImplementedError

    def noise_entropy(self) -> float:
        """−E ln P_out(y | s). It is asked for only if nothing is revealed."""
        raise NotImplementedError

    def training_error(self, known: float, lacking: float) -> float:
        """E Var(f(s) | y, ω). It is asked for only with additive noise above 0 and no flips."""
        raise NotImplementedError


def normal_entropy(variance: float) -> float:
    return math.log(2 * math.pi * math.e * variance) / 2
