"""The work of `sample` on one dataset: the pilot, the chains and both evidences."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bnn_equiv.commands.sample import annealing
from bnn_equiv.commands.sample.chains import CHAINS, Chains, Sampled
from bnn_equiv.commands.sample.dataset import Dataset
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.diagnostics import mixing
from bnn_equiv.diagnostics.findings import Finding, alarm
from bnn_equiv.estimators.evidence import GaussianEvidence
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.pilot.trials import Pilot, ceiling_for
from bnn_equiv.pilot.tuner import Tuner
from bnn_equiv.problems.cases import NETWORK, DatasetStream
from bnn_equiv.records.averaging import Estimate, normal
from bnn_equiv.runs.budget import DEFAULT_SECONDS
from bnn_equiv.runs.context import Run
from bnn_equiv.sampling.adaptation import Tuning
from bnn_equiv.sampling.schedule import Schedule

DRAWS_PER_TAU = 32, 32
MOST_HALVINGS = 2
"""Of the pilot's step, with a fresh start each time."""
EVIDENCE_SE, PREDICTION_SE = 0.05, 0.02
OF_ROWS = "rows"
"""The code of a finding that holds for this run's rows to predict on, and for no others."""


def time_limit(config: SampleConfig) -> float:
    aimed = config.target_se or config.target_rel_se
    return config.time_limit or (math.inf if aimed else DEFAULT_SECONDS)


@dataclass
class Inference:
    run: Run
    sampler: Sampler
    config: SampleConfig
    dataset: Dataset
    earlier: Mapping[str, Any]
    """The plan of a stored run of this problem. No less work is done than it shows."""
    estimates: dict[str, Estimate] = field(default_factory=dict)
    plan: dict[str, Any] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    def infer(self) -> Sampled:
        config, problem, checkpointer = (
            self.config,
            self.sampler.problem,
            self.run.checkpointer,
        )
        variance = annealing.weight_variance(problem.n) if config.evidence else None
        anneals = config.evidence * (1 if problem.student.linear else 2)
        if "tuning" not in checkpointer.state:
            self._pilot().prepare()
        tuning = Tuning.from_dict(self.run.tuned("tuning", partial(self._tune, variance)))
        self.sampler.executor.resize(self._cases)
        self.run.compile(self.sampler.executor)
        annealing_s = self._foresee(tuning, anneals)
        timely = self._timer("sampling", 1 / (1 + anneals), spared=annealing_s)
        sampled = self._sample(tuning, timely)
        # A chain can meet a stiffer region than any trial did.
        for halvings in range(checkpointer.state.get("halvings", 0), MOST_HALVINGS):
            if config.step_size or not any(mixing.step_alarms(sampled.diagnostics)):
                break
            tuning = self._halved(tuning)
            checkpointer.settle(tuning=tuning.to_dict(), halvings=halvings + 1, walk=None)
            sampled = self._sample(tuning, timely)
        self.plan |= {"stages": {"network": tuning.to_dict()}, "chains": config.chains or CHAINS}
        self._review(sampled)
        if not (tuning.resolved or tuning.tempered):
            self._caution(
                "The pilot could not measure how slowly the chains mix, so only R-hat vouches for "
                "them. A larger time_limit gives a longer pilot, but only to a fresh run."
            )
        if variance:
            self._evidences(tuning, variance, anneals)
        return sampled

    def _tune(self, variance: float | None) -> dict[str, Any]:
        config, problem = self.config, self.sampler.problem
        cases = partial(
            DatasetStream(config.seed, pilot=True).cases,
            problem.student,
            NETWORK.at(problem.student.t),
        )
        pilot = self._pilot()
        trials = Tuner(pilot, cases, config.starts).tune(DRAWS_PER_TAU, variance)
        tuning = pilot.run({NETWORK: trials})[NETWORK].tuning
        arrival = tuning.temperatures and pilot.arrival(tuning.temperatures)
        for _ in range(self.run.checkpointer.state.get("halvings", 0)):  # Before an upgrade.
            tuning = self._halved(tuning)
        return replace(tuning, arrival=arrival).to_dict()

    def _halved(self, tuning: Tuning) -> Tuning:
        return tuning.refined(2, self.config.leapfrog_steps)

    def _pilot(self) -> Pilot:
        sampler, limit = self.sampler, self.run.time_limit
        ceiling = ceiling_for(sampler.costs, limit, sampler.executor.hardware.speed)
        return Pilot(sampler, self.config, limit, ceiling=ceiling)

    @property
    def _cases(self) -> int:
        return math.ceil((self.config.chains or CHAINS) / self.sampler.costs.chains)

    def _foresee(self, tuning: Tuning, anneals: int) -> float:
        """Forecast the work that always finishes, and give the annealing's part of its seconds."""
        sampler, one_pass = self.sampler, Schedule(1, 0, 0, forward=tuning.temperatures)
        schedule_for = tuning.plain_schedule if self.config.starts else tuning.schedule
        chains_s = sampler.seconds([(schedule_for(from_prior=True), self._cases)])
        annealing_s = sampler.seconds([(one_pass, annealing.FIRST_CASES)] * anneals)
        if not self.run.checkpointer.state.get("walk"):
            self.run.foresee("the planned chains", chains_s + annealing_s)
        return annealing_s

    @property
    def _target(self) -> float:
        """For each prediction's standard error, in the model's units."""
        return (self.config.target_rel_se or PREDICTION_SE) * (self.dataset.y.std() or 1)

    def _sample(self, tuning: Tuning, timely: Callable[[str, float], bool]) -> Sampled:
        config, dataset, state = self.config, self.dataset, self.run.checkpointer.state
        chains = Chains(self.sampler, config, tuning, dataset)
        if state.get("walk"):
            chains.restore(state["walk"])
        state["walk"] = chains.to_data
        return chains.run(
            self._target,
            max(tuning.draws, self.earlier.get("draws", 0)),
            lambda detail: timely(detail, 0.0) and not config.draws,
        )

    def _review(self, sampled: Sampled) -> None:
        config, target = self.config, self._target
        relative, self.plan["draws"] = config.target_rel_se or PREDICTION_SE, sampled.length
        self.findings += map(alarm, mixing.chain_alarms(sampled.diagnostics))
        if (worst := sampled.predictions.se.max()) > target and not config.draws:
            self._caution(
                f"Target missed: a standard error of {100 * relative:g}% of the labels' spread on "
                f"each prediction; the largest is {100 * relative * worst / target:.2g}%. "
                "Raise time_limit.",
                OF_ROWS,
            )
        if 0 < config.keep_weights < mixing.FEW_RUNS:
            self._caution(
                f"Only {config.keep_weights} draws of the weights are stored: predictions from "
                "them have rough standard errors, which can be far too small. Raise keep_weights."
            )

    def _evidences(self, tuning: Tuning, variance: float, anneals: int) -> None:
        problem, dataset = self.sampler.problem, self.dataset
        model, from_teacher = problem.student, problem.matched and not self.config.given
        # A density is per unit of each label.
        shift = 0 if model.channel.outcomes else -problem.n * math.log(dataset.units.y_scale)
        shift /= model.temperature
        target, runs = self.config.target_se or EVIDENCE_SE, {}
        for k, stage in enumerate([annealing.FORWARD, annealing.GLM][:anneals]):
            name, label = ("log_evidence", "network") if k == 0 else ("glm_log_evidence", "GLM")
            annealer = annealing.Annealer(
                self.sampler, self.config, model, stage, self.run.checkpointer
            )
            go_on = self._timer(f"annealing the {label}", 1 / (anneals - k))
            own = stage.low == model.t
            temperatures = (
                tuning.temperatures
                if own and tuning.temperatures
                else annealer.temperatures(self._pilot(), variance)
            )
            at_least = self.earlier.get("annealing_runs", {}).get(stage.name, 0)
            teacher = tuning if own and from_teacher else None
            annealed = annealer.run(temperatures, target, at_least, go_on, teacher)
            runs[stage.name] = len(annealed.forward)
            self.plan["stages"].setdefault(stage.name, {"ladder": asdict(temperatures)})
            self.estimates |= annealed.estimates(name, shift)
            self.findings += annealed.findings(name)
            if name in self.estimates and self.estimates[name].se > target:
                self._caution(
                    f"Target missed: a standard error of {target:g} on {name}. Raise time_limit."
                )
        self.plan["annealing_runs"] = runs
        if model.linear:
            exact = GaussianEvidence(model, dataset.X, dataset.y)(model.noise)
            self.estimates["glm_log_evidence"] = normal(exact + shift, 0.0)
        network, glm = map(self.estimates.get, ("log_evidence", "glm_log_evidence"))
        if network and glm:
            se = float(np.hypot(network.se, glm.se))
            self.estimates["log_bayes_factor"] = normal(network.value - glm.value, se)
        if not from_teacher or model.t == 1:
            lacking = "chains from the teacher" if self.config.given else None
            self._caution(
                f"Without {lacking or 'a teacher of its own kind'}, the network's ln Z has no "
                "certified upper bound: a mode that no annealing run finds would make it too low."
            )

    def _caution(self, text: str, code: str = "") -> None:
        self.findings.append(Finding(text, code=code))

    def _timer(self, phase: str, share: float, spared: float = 0.0) -> Callable[[str, float], bool]:
        """Give a function that shows a phase's progress, and says whether `seconds` more fit
        in its share of the time left. It leaves `spared` seconds at least to the later phases."""
        limit, now = self.run.time_limit, self.run.clock.run_s()
        # An interruption gives a phase no second share; a longer limit does.
        ends = self.run.checkpointer.state.setdefault("deadlines", {})
        own = min(now + share * (limit - now), limit - spared)
        end = ends.setdefault(f"{phase} within {limit!r}", own)

        def go_on(detail: str, seconds: float) -> bool:
            self.run.progress.show(phase, detail)
            return self.run.clock.run_s() + seconds < end

        return go_on
