"""The two proved bounds on the free-entropy gap, each up to an unknown constant."""

import math
from typing import NamedTuple

from bnn_equiv.formulas.law import GLM
from bnn_equiv.model.activations import Activation, constants
from bnn_equiv.model.channels import CHANNELS, IDENTITY, Additive


class Network(NamedTuple):
    """What the theorems ask about, besides the channel."""

    d: int
    widths: tuple[int, ...]
    activation: Activation
    gain: float
    learns_last_layer: bool
    standard_inputs: bool = True
    side_information: bool = False
    mismatched: bool = False


def rate_2023(network: Network, n: float) -> float:
    """Camilli, Tieplova, Barbier (arXiv:2307.05635)."""
    d, p = network.d, min(network.widths)
    return math.sqrt((1 + n / d) * (n / p + n / d**1.5 + 1 / math.sqrt(d)))


def rate_2025(network: Network, n: float) -> float:
    """Camilli, Tieplova, Bergamin, Barbier (COLT 2025, arXiv:2505.03577)."""
    m = min(network.d, *network.widths)
    return (1 + math.sqrt(n / m) + n / m) / math.sqrt(m)


def outside_2023(network: Network, glm: GLM) -> list[str]:
    """The assumptions of the 2023 theorem that the model breaks, or may break."""
    broken = _outside_both(network, glm) | {
        "the readout is unbounded": glm.channel in (IDENTITY, CHANNELS["abs"]),
        "there is more than one hidden layer": len(network.widths) > 1,
    }
    return [reason for reason, applies in broken.items() if applies]


def outside_2025(network: Network, glm: GLM) -> list[str]:
    """The same for the 2025 theorem."""
    broken = _outside_both(network, glm) | {
        "the readout is not odd": glm.channel == CHANNELS["abs"]
    }
    return [reason for reason, applies in broken.items() if applies]


def _outside_both(network: Network, glm: GLM) -> dict[str, bool]:
    activation, channel = network.activation, glm.channel
    additive = isinstance(channel, Additive)
    kinked = additive and (channel == CHANNELS["abs"] or not channel.has_gradient)
    unknown = additive and not kinked and channel not in CHANNELS.values()
    return {
        "the activation is not odd": not constants(activation, network.gain).odd,
        "the activation is not smooth": activation.smooth is False,
        "the activation is not known to have bounded derivatives": activation.smooth is None,
        "the second layer is not Gaussian": not network.learns_last_layer,
        "the labels are not a readout plus Gaussian noise": not additive,
        "the readout is not smooth": kinked,
        "the readout is not known to meet the bounds and the symmetry asked of it": unknown,
        "the inputs are not standard Gaussians": not network.standard_inputs,
        "the network has side information": network.side_information,
        "the teacher differs from the student": network.mismatched,
        "there is no noise": additive and glm.noise == 0,
    }
