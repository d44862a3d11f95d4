"""The command `theory`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pandas as pd

from bnn_equiv.commands.preparation import FOR_ONE_RUN, Job, Loader
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.theory import OF_MISMATCH, TheoryConfig
from bnn_equiv.diagnostics.findings import Finding, alarm
from bnn_equiv.formulas import extensive, perceptron, summary
from bnn_equiv.formulas.committee import ORDERS, committee, specialisation_alpha
from bnn_equiv.formulas.extensive import PROFILE, TOLERATED, Extensive
from bnn_equiv.formulas.fixed_points import supported
from bnn_equiv.formulas.gaps import PATH, REASON
from bnn_equiv.formulas.law import GLMLaw
from bnn_equiv.formulas.summary import Values
from bnn_equiv.formulas.units import Layers
from bnn_equiv.model import activations
from bnn_equiv.model.layers import WeightLaw, get_weight_law
from bnn_equiv.model.network import own_fingerprints
from bnn_equiv.problems.building import build_problem, sized
from bnn_equiv.problems.problem import Problem
from bnn_equiv.results.result import Result
from bnn_equiv.runs import signals
from bnn_equiv.runs.context import running
from bnn_equiv.runs.progress import Clock

_OF_GLM = "The values are the GLM's, and the network need not share them."
_MISMATCHED = "The error is the GLM's, and the network's may differ from it even in the limit."
_NO_NUMBERS = "branches", PATH, PROFILE, REASON


class Formula(NamedTuple):
    """A model, as far as the command needs to know it."""

    constants: Values
    """What does not depend on α."""
    solve: Callable[[float], Values]
    finite_size: Callable[[float, Values], Values]
    """What depends on d and p, given α and the limit there."""
    findings: list[Finding]


@dataclass(frozen=True)
class Calculation(Job):
    config: TheoryConfig
    formula: Callable[[], Formula]
    """Its constants can take seconds to compute."""


def prepare(config: TheoryConfig, loader: Loader = FOR_ONE_RUN) -> Calculation:
    clock, config = Clock(), sized(config)
    if config.model == "committee":
        return Calculation(config, {}, clock, _committee)
    weights = get_weight_law(config.weights)
    if config.model == "extensive":
        assert config.width_ratio is not None
        phi, gain, noise = loader.activation(config.activation), config.gain, config.noise
        activations.constants(phi, gain)  # It refuses an activation with no finite mean square.
        channel = loader.channel(config.readout, noise, flips=False)
        layers = Layers(config.width_ratio, config.second_layer, weights, config.depth)
        limit = partial(extensive.formula, phi, gain, channel, noise, layers)
        if noise == 0:  # Only then can the formula refuse, and it is slow to make.
            limit()
        known = own_fingerprints(phi, channel, weights)
        return Calculation(config, known, clock, lambda: _extensive(limit(), config.d))
    problem = build_problem(config, None, loader.activation, loader.channel)
    if config.model == "perceptron":
        glm = summary.equivalent_glm(problem.student, problem.law)._replace(rho=1.0)
        return Calculation(config, problem.fingerprints, clock, partial(_perceptron, glm, weights))
    if config.mismatched and (reason := summary.no_ridge_limit(problem)):
        reason = f"a student who differs from its teacher has no formula here: {reason}"
        raise ConfigError(f"{reason}; measure it with error", *config.departures(*OF_MISMATCH))
    if config.side_information and not summary.has_features_limit(problem.student, problem.law):
        raise ConfigError(
            "its formula needs one hidden layer, a Gaussian second layer, isotropic inputs, and "
            "the intercept if the activation has a mean; measure it with error",
            "side_information",
        )
    return Calculation(config, problem.fingerprints, clock, partial(_glm, problem))


def execute(job: Calculation) -> Result:
    config, clock, formula = job.config, job.clock, job.formula()
    points: list[Values] = []
    failures: dict[str, list[str]] = {}
    with running("theory", config, job.fingerprints, clock) as run:
        run.earlier()
        for alpha in config.ratios:
            signals.check()
            if clock.run_s() > 3:  # A quick run stays silent.
                run.progress.show("solving", f"point {len(points) + 1} of {len(config.ratios)}")
            values, failure = summary.attempt(formula.solve, alpha)
            finite_size = formula.finite_size(alpha, {} if failure else values)
            points.append({config.axis: alpha} | values | finite_size)
            if failure:
                failures.setdefault(failure, []).append(f"{alpha:g}")

        alarms = [
            alarm(
                f"The formula has not converged at {config.axis} = {', '.join(alphas)}: {failure}."
            )
            for failure, alphas in failures.items()
        ]
        keys = dict.fromkeys(
            key for point in sorted(points, key=len, reverse=True) for key in point
        )
        columns = {key: [point.get(key) for point in points] for key in keys}
        numbers = {key: column for key, column in columns.items() if key not in _NO_NUMBERS}
        return run.finish(
            [*alarms, *_open_ranges(points, config), *formula.findings],
            theory=formula.constants | (columns if config.several else points[0]),
            records=pd.DataFrame(numbers, dtype=float).rename_axis("point"),
        )


def _open_ranges(points: list[Values], config: TheoryConfig) -> list[Finding]:
    """Raise an alarm where the artefact leaves the range of an error too wide."""
    shares = [
        (x[config.axis], (x[f"{key}_upper"] - x[key]) / (x[key] - config.noise))
        for x in points
        for key in ("error", "specialised_error")
        if x.get(f"{key}_upper", 0) > x.get(key, 0) > config.noise
    ]
    if not (wide := [alpha for alpha, share in shares if share > TOLERATED]):
        return []
    where = " to ".join(f"{alpha:g}" for alpha in sorted({min(wide), max(wide)}))
    return [
        alarm(
            f"The theory at n ~ d² is in doubt at {config.axis} = {where}: an artefact of its "
            f"equations leaves the error above the noise open by up to "
            f"{max(share for _, share in shares):.0%}. Use the ranges, or measure it with error."
        )
    ]


def _committee() -> Formula:
    coarse, fine = ({"specialisation_alpha": specialisation_alpha(order)} for order in ORDERS)
    return Formula(supported(coarse, fine), committee, lambda *_: {}, [])


def _thresholds(solve: Callable[[], Values]) -> tuple[Values, list[Finding]]:
    values, failure = summary.attempt(solve)
    if failure:
        return {}, [alarm(f"The spinodal and the transition are left out: {failure}.")]
    return {k: x for k, x in values.items() if k != "accuracy"}, []


def _perceptron(glm: GLMLaw, weights: WeightLaw) -> Formula:
    solve, thresholds = perceptron.formula(weights, glm)
    jumps, findings = _thresholds(thresholds)
    constants = {"rho": 1.0, "epsilon": 0.0, "intercept": 0.0} | jumps
    return Formula(constants, solve, lambda *_: {}, findings)


def _extensive(formula: Extensive, d: int) -> Formula:
    constants: Values = {f"mu_{k}": mu for k, mu in enumerate(formula.expansion.mu)}
    constants["higher_variance"] = formula.expansion.rest
    solve: summary.Solver = formula.solve
    if reason := formula.left_out:
        own: Values = {"left_out": reason}
        solve, findings = lambda _: {}, [Finding(f"The theory at n ~ d² is left out: {reason}.")]
    else:
        own, findings = _thresholds(formula.thresholds)
        constants["proof"] = extensive.proved(formula.expansion)
    return Formula(constants | own, solve, lambda alpha, _: {"alpha": alpha * d}, findings)


def _glm(problem: Problem) -> Formula:
    model, gaps = problem.student, summary.gap_formula(problem)
    constants = summary.glm_constants(model)
    constants |= summary.broken_assumptions(model, problem.law, problem.mismatched)
    note = summary.outside_both(model, constants, _OF_GLM if problem.matched else _MISMATCHED)
    return Formula(
        constants,
        summary.solver(problem),
        lambda alpha, limit: summary.proved_rates(model, alpha * model.d) | gaps(alpha, limit),
        [Finding(note)] if note else [],
    )
