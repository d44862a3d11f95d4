"""The limit of a network whose hidden weights are known.

By Gaussian equivalence (Goldt et al. 2022; Hu and Lu 2022) its features are Gaussian inputs with
the covariance ρ²WWᵀ/d + εI, on which the last layer is a GLM with n/p samples a weight.
"""

import math

import numpy as np

from bnn_equiv.formulas.law import GLM, Spectrum

NODES = 4000


def features_glm(glm: GLM, width_ratio: float) -> GLM:
    """`glm` is the network's equivalent on isotropic inputs, and `width_ratio` is p/d."""
    # Marchenko and Pastur's law, by the midpoint rule in the angle that removes its edges.
    angles = math.pi * (np.arange(NODES) + 0.5) / NODES
    values = 1 + width_ratio + 2 * math.sqrt(width_ratio) * np.cos(angles)
    weights, rank = np.sin(angles) ** 2 / values, min(1, 1 / width_ratio)
    spectrum = Spectrum(
        glm.rho**2 * np.append(values, 0) + glm.epsilon,
        np.append(rank * weights / weights.sum(), 1 - rank),
    )
    return glm._replace(rho=1.0, epsilon=0.0, spectrum=spectrum)
