"""Which models the formula covers, and its values as they stand beside measurements."""

from functools import lru_cache

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.formulas.extensive.branches import Extensive
from bnn_equiv.formulas.extensive.hermite import Hermite
from bnn_equiv.formulas.law import GLMLaw
from bnn_equiv.model.activations import Activation
from bnn_equiv.model.channels import IDENTITY, Channel
from bnn_equiv.problems.problem import Problem

FEWEST_PER_WEIGHT, FEWEST_PER_INPUT = 0.25, 8
"""The formula stands beside measurements from these n/pd and n/d on. It takes the teacher's linear
part as known, which needs n ≫ d."""


@lru_cache(maxsize=8)
def formula(
    activation: Activation, gain: float, channel: Channel, noise: float, gamma: float, layer: str
) -> Extensive:
    """`layer` is the option `second_layer`. A learnt layer has the limit of a known one."""
    expansion = Hermite(activation, gain)
    _, slope, curvature = expansion.mu
    if noise == 0 and channel == IDENTITY and (expansion.rest or not curvature):
        raise ConfigError("only a quadratic activation is solved without noise", "noise", "model")
    glm = GLMLaw(channel, slope, curvature**2 / 2 + expansion.rest, noise)
    return Extensive(expansion, glm, gamma, layer)


def of_problem(problem: Problem) -> Extensive | None:
    """Give the formula if it covers this problem, and the problem has the samples for it."""
    model, law = problem.student, problem.law
    plain = problem.matched and model.simple and model.linear and law.standard and model.p > 1
    if not plain or problem.n < model.d * max(FEWEST_PER_WEIGHT * model.p, FEWEST_PER_INPUT):
        return None
    layer = model.network.second_layer
    gain, noise = float(model.gain), float(model.noise)
    return formula(model.activation, gain, IDENTITY, noise, model.p / model.d, layer)


def proved(expansion: Hermite) -> str:
    if expansion.rest:
        return "not proved: both branches come from the replica method"
    if expansion.mu[2]:
        return "proved for a quadratic activation and a last layer of ones (Xu et al. 2025)"
    return "exact: a linear network is learnt long before n ~ d²"
