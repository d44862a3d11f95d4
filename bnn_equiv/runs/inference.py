"""The work of `sample` on one dataset: the pilot, the chains and both evidences."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bnn_equiv.config.options import MAX_STEPS
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.estimators import convergence
from bnn_equiv.estimators.averaging import Estimate
from bnn_equiv.estimators.cases import Source
from bnn_equiv.estimators.glm_evidence import GaussianEvidence
from bnn_equiv.estimators.stages import NETWORK
from bnn_equiv.runs import annealing
from bnn_equiv.runs.budget import DEFAULT_SECONDS
from bnn_equiv.runs.clock import Clock
from bnn_equiv.runs.engine import Engine
from bnn_equiv.runs.keeper import Keeper
from bnn_equiv.runs.progress import Progress
from bnn_equiv.runs.subject import Subject
from bnn_equiv.runs.tuner import Tuner, run_side_by_side
from bnn_equiv.runs.walk import CHAINS, Walk, Walked
from bnn_equiv.sampling.adaptation import Tuning

DRAWS_PER_TAU = 32, 32
MOST_HALVINGS = 2
"""Of the pilot's step, with a fresh start each time."""
EVIDENCE_SE, PREDICTION_SE = 0.05, 0.02
EACH_PREDICTION = "each prediction"
"""Marks a warning that holds for this run's rows only."""


@dataclass
class Inference:
    engine: Engine
    config: SampleConfig
    subject: Subject
    clock: Clock
    progress: Progress
    keeper: Keeper
    earlier: Mapping[str, Any]
    """The plan of a stored run of this problem. No less work is done than it shows."""
    estimates: dict[str, Estimate] = field(default_factory=dict)
    plan: dict[str, Any] = field(default_factory=dict)
    alarms: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)

    def run(self) -> Walked:
        config, problem, keeper = self.config, self.engine.experiment.problem, self.keeper
        variance = annealing.weight_variance(problem.n) if config.evidence else None
        anneals = config.evidence * (1 if problem.student.linear else 2)
        tuning = Tuning.from_dict(keeper.once("tuning", partial(self._tune, variance)))
        timely = self._timer("sampling", 1 / (1 + anneals))
        walked = self._walk(tuning, timely)
        # A chain can meet a stiffer region than any trial did.
        for halvings in range(keeper.state.get("halvings", 0), MOST_HALVINGS):
            if config.step_size or not any(convergence.step_alarms(walked.diagnostics)):
                break
            steps = config.leapfrog_steps or min(2 * tuning.leapfrog_steps, MAX_STEPS)
            tuning = replace(tuning, step_size=tuning.step_size / 2, leapfrog_steps=steps)
            keeper.settle(tuning=asdict(tuning), halvings=halvings + 1, walk=None)
            walked = self._walk(tuning, timely)
        self.plan |= {"stages": {"network": asdict(tuning)}, "chains": config.chains or CHAINS}
        self._review(walked)
        if variance:
            self._evidences(tuning, variance, anneals)
        return walked

    def _tune(self, variance: float | None) -> dict[str, Any]:
        config, problem = self.config, self.engine.experiment.problem
        self.engine.on_progress = lambda _: self.progress.show("tuning the chains")
        cases = partial(
            Source(config.seed, pilot=True).cases, problem.student, NETWORK.at(problem.student.t)
        )
        trials = Tuner(self.engine, config, cases, problem.matched).tune(DRAWS_PER_TAU, variance)
        tuned = run_side_by_side(self.engine, {NETWORK: trials})[NETWORK]
        self.engine.on_progress = lambda _: None
        return asdict(tuned.tuning)

    @property
    def _target(self) -> float:
        """For each prediction's standard error, in the model's units."""
        return (self.config.target_rel_se or PREDICTION_SE) * (self.subject.y.std() or 1)

    def _walk(self, tuning: Tuning, timely: Callable[[str], bool]) -> Walked:
        config, subject, state = self.config, self.subject, self.keeper.state
        walk = Walk(self.engine, config, tuning, subject.units.inputs(subject.queries.x))
        if state.get("walk"):
            walk.restore(state["walk"])
        state["walk"] = walk.to_data
        return walk.run(
            self._target,
            max(tuning.draws, self.earlier.get("draws", 0)),
            lambda detail: timely(detail) and not config.draws,
        )

    def _review(self, walked: Walked) -> None:
        config, target = self.config, self._target
        relative, self.plan["draws"] = config.target_rel_se or PREDICTION_SE, walked.length
        self.alarms += convergence.chain_alarms(walked.diagnostics)
        if (worst := walked.predictions.se.max()) > target and not config.draws:
            self.cautions.append(
                f"Target missed: a standard error of {100 * relative:g}% of the labels' spread on "
                f"{EACH_PREDICTION}; the largest is {100 * relative * worst / target:.2g}%. "
                "Raise time_limit."
            )
        if 0 < config.keep_weights < convergence.FEW_RUNS:
            self.cautions.append(
                f"Only {config.keep_weights} draws of the weights are stored: predictions from "
                "them have rough standard errors, which can be far too small. Raise keep_weights."
            )

    def _evidences(self, tuning: Tuning, variance: float, anneals: int) -> None:
        problem, subject = self.engine.experiment.problem, self.subject
        model = problem.student
        # A density is per unit of each label.
        shift = 0 if model.channel.outcomes else -problem.n * math.log(subject.units.y_scale)
        target, runs = self.config.target_se or EVIDENCE_SE, {}
        for k, stage in enumerate([annealing.FORWARD, annealing.GLM][:anneals]):
            name, label = ("log_evidence", "network") if k == 0 else ("glm_log_evidence", "GLM")
            annealer = annealing.Annealer(self.engine, self.config, model, stage, self.keeper)
            go_on = self._timer(f"annealing the {label}", 1 / (anneals - k))
            own = stage.low == model.t
            ladder = tuning.ladder if own and tuning.ladder else annealer.ladder(variance)
            at_least = self.earlier.get("annealing_runs", {}).get(stage.name, 0)
            teacher = tuning if own and problem.matched else None
            annealed = annealer.run(ladder, target, at_least, go_on, teacher)
            runs[stage.name] = len(annealed.forward)
            self.plan["stages"].setdefault(stage.name, {"ladder": asdict(ladder)})
            self.estimates |= annealed.estimates(name, shift)
            for serious, text in convergence.evidence_findings(name, *annealed):
                (self.alarms if serious else self.cautions).append(text)
            if name in self.estimates and self.estimates[name].se > target:
                self.cautions.append(
                    f"Target missed: a standard error of {target:g} on {name}. Raise time_limit."
                )
        self.plan["annealing_runs"] = runs
        if model.linear:
            exact = GaussianEvidence(model, subject.X, subject.y)(model.noise)
            self.estimates["glm_log_evidence"] = Estimate(exact + shift, 0.0)
        network, glm = map(self.estimates.get, ("log_evidence", "glm_log_evidence"))
        if network and glm:
            se = float(np.hypot(network.se, glm.se))
            self.estimates["log_bayes_factor"] = Estimate(network.value - glm.value, se)
        if not problem.matched or model.t == 1:
            self.cautions.append(
                "Without a teacher of its own kind, the network's ln Z has no certified upper "
                "bound: a mode that no annealing run finds would make it too low."
            )

    def _timer(self, phase: str, share: float) -> Callable[[str], bool]:
        """Shows a phase's progress, and says whether its share of the time left has passed."""
        config, now = self.config, self.clock.run_s()
        aimed = config.target_se or config.target_rel_se
        limit = config.time_limit or (math.inf if aimed else DEFAULT_SECONDS)
        # An interruption gives a phase no second share; a longer limit does.
        ends = self.keeper.state.setdefault("deadlines", {})
        end = ends.setdefault(f"{phase} within {limit!r}", now + share * (limit - now))

        def go_on(detail: str) -> bool:
            self.progress.show(phase, detail)
            return self.clock.run_s() < end

        return go_on
