"""Random models, as options of `compare` and `error`."""

import math
from typing import Any

import numpy as np

from calibration.oracle import is_plain_linear

FAMILY = 5
"""So many models in a row share their sizes and kinds, and so their compiled programs."""
NOISES, GAINS, DATASETS = (1e-5, 10), (0.3, 3), (2, 512)
MOST_NATS = 5
"""Draws from the prior can stand for a posterior only if the labels tell about this much."""


def small(seed: int, number: int) -> tuple[str, dict[str, Any]]:
    """Give the command and the options of a small model, which may lie in any awkward corner."""
    command, options = _family(np.random.default_rng([seed, 0, number // FAMILY]))
    rng = np.random.default_rng([seed, 1, number])

    def log_uniform(low: float, high: float) -> float:
        return float(f"{math.exp(rng.uniform(math.log(low), math.log(high))):.2g}")

    return command, options | {
        "noise": log_uniform(_least_noise(options), NOISES[1]),
        "gain": log_uniform(*GAINS),
        "datasets": int(log_uniform(*DATASETS)),
        "seed": int(rng.integers(10**6)),
    }


def ordinary(seed: int, number: int) -> tuple[str, dict[str, Any]]:
    """Give the command and the options of a model such as most users run. No oracle reaches it."""
    rng = np.random.default_rng([seed, 2, number // (2 * FAMILY)])
    d = int(rng.choice([8, 12, 16, 24, 32]))
    options = {
        "d": d,
        "p": [d] * int(rng.choice([1, 2], p=[0.8, 0.2])),
        "n": d * int(rng.choice([1, 2])),
        "activation": str(rng.choice(["tanh", "erf", "relu"])),
        "readout": str(rng.choice(["identity", "tanh", "probit"], p=[0.5, 0.25, 0.25])),
    }
    command, rng = str(rng.choice(["compare", "error"])), np.random.default_rng([seed, 3, number])
    noise = float(rng.choice([0.05, 0.1, 0.2, 0.5]))
    return command, options | {"noise": noise, "datasets": 64, "seed": int(rng.integers(10**6))}


def _family(rng: np.random.Generator) -> tuple[str, dict[str, Any]]:
    def pick(usual: Any, *others: Any, chance: float) -> Any:
        return others[rng.integers(len(others))] if rng.random() < chance else usual

    def size() -> int:
        return int(rng.choice([1, 2, 3, 4, 6, 8]))

    options = {
        "d": size(),
        "p": pick([size()], [size(), size()], chance=0.2),
        "n": size(),
        "activation": pick("tanh", "erf", "linear", "relu", "sin", "sign", chance=0.8),
        "readout": pick("identity", "tanh", "probit", "sign", "abs", chance=0.5),
        "flip": pick(0.0, 0.05, 0.2, chance=0.1),
        "second_layer": pick("gaussian", "ones", chance=0.15),
        "side_information": pick(0.0, 0.5, 4.0, chance=0.1),
        "inputs": pick("gaussian", "rademacher", "orthogonal", "mixture", chance=0.4),
    }
    if options["inputs"] == "orthogonal":
        options["n"] = min(options["n"], options["d"])
    elif power := pick(0, 1, 2, chance=0.2):
        options["covariance"] = f"power:{power}"
    command = pick("compare", "error", chance=0.4)
    uninformed = not options["side_information"]
    return command, options | {
        "bias_variance": pick(0.0, 0.1, 1.0, chance=0.3 * uninformed),
        "intercept": pick(True, False, chance=0.2),
        "temperature": pick(1.0, 0.5, 2.0, chance=0.1 * uninformed),
    }


def _least_noise(options: dict[str, Any]) -> float:
    """The oracle reaches any noise if the labels are signs, or Gaussian given few numbers."""
    least = 1 / math.expm1(2 * MOST_NATS / options["n"])
    if (temperature := options["temperature"]) != 1:
        return least / min(temperature, 1)
    gaussian = options["readout"] == "identity" and not options["flip"]
    wide = options["second_layer"] == "gaussian" and options["p"][-1] >= options["n"]
    if options["readout"] in ("probit", "sign") or (
        gaussian and (is_plain_linear(options) or wide)
    ):
        return NOISES[0]
    return least
