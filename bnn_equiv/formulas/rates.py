"""The two proved bounds on the free-entropy gap, each up to an unknown constant.

Both are by Camilli, Tieplova and Barbier: that of 2023 is in arXiv:2307.05635, and that of 2025,
with Bergamin, is in COLT 2025 and arXiv:2505.03577.
"""

import math
from typing import Any

from bnn_equiv.config.model import hermite_coefficients
from bnn_equiv.model.activations import constants
from bnn_equiv.model.channels import CHANNELS, IDENTITY, Additive
from bnn_equiv.model.inputs import Inputs
from bnn_equiv.model.network import Model


def proved_rates(model: Model, n: float) -> dict[str, float]:
    d, p, m = model.d, min(model.widths), min(model.d, *model.widths)
    return {
        "rate_2023": math.sqrt((1 + n / d) * (n / p + n / d**1.5 + 1 / math.sqrt(d))),
        "rate_2025": (1 + math.sqrt(n / m) + n / m) / math.sqrt(m),
    }


def broken_assumptions(model: Model, inputs: Inputs, mismatched: bool = False) -> dict[str, Any]:
    """List for each theorem the assumptions that the model breaks, or may break."""
    activation, channel = model.activation, model.channel
    additive = isinstance(channel, Additive)
    kinked = additive and (channel == CHANNELS["abs"] or not channel.has_gradient)
    unknown = additive and not kinked and channel not in CHANNELS.values()
    polynomial = activation.smooth is False and bool(hermite_coefficients(activation.name))
    both = {
        "the activation is not odd": not constants(activation, float(model.gain)).odd,
        "the activation is not smooth": activation.smooth is False and not polynomial,
        "the activation has an unbounded derivative": polynomial,
        "the activation is not known to have bounded derivatives": activation.smooth is None,
        "the hidden weights are not Gaussian": not model.prior.gaussian,
        "the second layer is not Gaussian": not model.learns_last_layer,
        "the labels are not a readout plus Gaussian noise": not additive,
        "the readout is not smooth": kinked,
        "the readout is not known to meet the bounds and the symmetry asked of it": unknown,
        "the inputs are not standard Gaussians": not inputs.standard,
        "the network has side information": model.hinted,
        "the teacher differs from the student": mismatched,
        "there is no noise": additive and model.noise == 0,
    }
    earlier = both | {
        "the readout is unbounded": channel in (IDENTITY, CHANNELS["abs"]),
        "there is more than one hidden layer": model.deep,
    }
    later = both | {"the readout is not odd": channel == CHANNELS["abs"]}
    return {
        "outside_2023": [reason for reason, applies in earlier.items() if applies],
        "outside_2025": [reason for reason, applies in later.items() if applies],
    }


def outside_both(values: dict[str, Any]) -> str | None:
    """Return a sentence if neither theorem applies. The later covers all that the earlier does."""
    if reasons := values["outside_2025"]:
        return f"The model is outside the assumptions of both theorems: {'; '.join(reasons)}."
    return None
