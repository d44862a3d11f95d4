"""ρ and ε of the GLM that stands in for a network of any depth.

After Cui, Krzakala, Zdeborová (2023) and Camilli, Tieplova, Bergamin, Barbier (COLT 2025): from the
inputs' mean square m₀, layer l has m_l = Eφ(√m_{l−1} Z)² and ρ_l = E[Zφ(√m_{l−1} Z)]/√m_{l−1}.
Then ρ = Πρ_l and ε = m_L − ρ²m₀.
"""

import math
from functools import lru_cache

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.model.activations import Activation, constants
from bnn_equiv.numerics.host import evaluate
from bnn_equiv.numerics.quadrature import Unresolved, adaptive_rule, unlike_polynomial

SIGNAL_RANGE = 1e-30, 1e30


@lru_cache(maxsize=256)
def deep_constants(
    activation: Activation, gain: float, depth: int, mean_square: float = 1.0
) -> tuple[float, float]:
    """ρ and ε."""
    rho, epsilon = math.sqrt(mean_square), 0.0
    for layer in range(depth):
        sd = math.sqrt(rho**2 + epsilon)
        slope, remainder = _layer(activation, gain * sd)
        # Adding up the remainders spares ε the cancellation in m_L − ρ².
        rho, epsilon = rho * slope / sd, epsilon * (slope / sd) ** 2 + remainder
        if not SIGNAL_RANGE[0] < rho**2 + epsilon < SIGNAL_RANGE[1]:
            reason = f"the signal's variance is {rho**2 + epsilon:.0e} after layer {layer + 1}"
            raise ConfigError(f"{reason}, too far from 1 to compute with", "gain", "depth")
    return rho / math.sqrt(mean_square), epsilon


def _layer(activation: Activation, scale: float) -> tuple[float, float]:
    """E[Zφ(scale × Z)], and the mean square of what this linear part leaves."""
    rough = constants(activation, scale)  # It refuses a φ that has no mean square.
    size = math.sqrt(rough.rho**2 + rough.epsilon)

    def phi(z: np.ndarray) -> np.ndarray:
        return evaluate(activation.function, scale * z)

    try:
        z, w = adaptive_rule(lambda z: unlike_polynomial(phi(z), 1e-10 * size))
    except Unresolved as error:
        raise ConfigError(f"{activation.name}: {error}", "activation", "gain") from None
    values = phi(z)
    slope = float(w @ (z * values))
    remainder = float(w @ (values - slope * z) ** 2)
    return slope if abs(slope) > 1e-12 * size else 0.0, remainder * (remainder > 1e-24 * size**2)
