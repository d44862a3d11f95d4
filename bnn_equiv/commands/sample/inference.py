"""The work of `sample` on one dataset: it tunes and runs the chains, and anneals for each ln Z."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from bnn_equiv.commands.sample import experiments
from bnn_equiv.commands.sample.annealing import FIRST_CASES, FORWARD, GLM, Annealed, Annealer
from bnn_equiv.commands.sample.chains import CHAINS, EXPLORING, Chains, GoOn, Sampled, Unpiloted
from bnn_equiv.commands.sample.dataset import Fitting
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.diagnostics import mixing
from bnn_equiv.diagnostics.findings import Finding
from bnn_equiv.estimators.evidence import log_evidence_of_glm
from bnn_equiv.execution.hardware import cores
from bnn_equiv.execution.resources import allocate, choose_sampler
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.pilot.trials import Pilot, ceiling_for
from bnn_equiv.pilot.tuner import Tuner
from bnn_equiv.problems.cases import NETWORK, DatasetStream, Stage
from bnn_equiv.records.averaging import Estimate, normal
from bnn_equiv.runs.budget import DEFAULT_SECONDS
from bnn_equiv.runs.context import Run
from bnn_equiv.sampling.schedule import Schedule, Tuning

EVIDENCE_SE, PREDICTION_SE = 0.05, 0.02
OF_ROWS = "rows"
"""The code of a finding that holds for this run's rows to predict on, and for no others."""

DRAWS_PER_TAU = 32, 32
MOST_HALVINGS = 2
"""Of the pilot's step, with a fresh start each time."""

STEPS = 64
"""The most in one trajectory of a chain that tunes itself."""
STEPS_A_CHAIN = 10_000
"""Such chains are as many as can make about so many steps each."""
LEAST_DRAWS = 128
"""Shorter ones may agree only because none has found the signal yet."""
PATIENCE = 16 * DEFAULT_SECONDS
"""Without a time limit, they pursue their target this long, and so does their GLM's ln Z."""


def time_limit(config: SampleConfig) -> float:
    aimed = config.target_se or config.target_rel_se
    return config.time_limit or (math.inf if aimed else DEFAULT_SECONDS)


class Inference(ABC):
    """It keeps each phase to its time, and gathers the plan, the estimates and the findings."""

    def __init__(self, run: Run, job: Fitting, earlier: Mapping[str, Any]) -> None:
        """`earlier` is the plan of any stored run of this problem. No less work is done."""
        self.run, self.earlier, self.dataset = run, earlier, job.dataset
        # The number of chains may follow the machine and the time limit, which a run may outlive.
        chains: int = earlier.get("chains") or job.config.chains or self._usual_chains(job)
        self.chains: int = run.state.setdefault("chains", chains)
        self.config = config = job.config.model_copy(update={"chains": self.chains})
        self.job = replace(job, config=config)
        build = experiments.with_sampled_variances if config.auto else experiments.as_given
        self.sampler = Sampler(*build(self.job), run)
        self.model = self.sampler.problem.student
        self.plan: dict[str, Any] = {
            "sampler": choose_sampler(config, self.model),
            "precision": self.sampler.executor.hardware.precision,
            "chains": self.chains,
        }
        self.findings, self.estimates = list[Finding](), dict[str, Estimate]()
        self.monte_carlo: dict[str, float] = {}
        self._cases = math.ceil(self.chains / self.sampler.costs.chains)
        self._relative_se = config.target_rel_se or PREDICTION_SE
        self._evidence_se = config.target_se or EVIDENCE_SE
        unit = 1 if self.model.channel.outcomes else job.dataset.units.y_scale
        self._shift = -len(job.dataset.y) * math.log(unit) / self.model.temperature
        """It turns ln Z into a density for each unit of the user's labels."""

    def _usual_chains(self, job: Fitting) -> int:
        return CHAINS

    @abstractmethod
    def infer(self) -> Sampled:
        """Do all the work, or what the checkpoint leaves of it."""

    def _deadline(self, phase: str, seconds: float) -> float:
        """Give a phase these `seconds` from its first start. An interruption gives it no more, but
        another limit does."""
        config, ends = self.config, self.run.state.setdefault("deadlines", {})
        limits = config.time_limit, bool(config.target_se), bool(config.target_rel_se)
        return ends.setdefault(f"{phase} {limits}", self.run.clock.run_s() + seconds)

    @property
    def _seconds_left(self) -> float:
        return self.run.time_limit - self.run.clock.run_s()

    def _until(self, phase: str, end: float) -> GoOn:
        def go_on(detail: str, seconds: float) -> bool:
            self.run.progress.show(phase, detail)
            return self.run.clock.run_s() + seconds < end

        return go_on

    def _compile_chains(self) -> None:
        self.sampler.executor.resize(self._cases)
        self.run.compile(self.sampler.executor)

    def _draw(self, chains: Chains, at_least: int, end: float) -> Sampled:
        self._compile_chains()
        target = self._relative_se * (self.dataset.y.std() or 1)
        return chains.run(target, at_least, self._until("sampling", end))

    def _review(self, sampled: Sampled) -> None:
        """Only chains with a pilot pursue the default target, and say so if they miss it."""
        config, self.plan["draws"] = self.config, sampled.length
        self.findings += mixing.findings(sampled.diagnostics)
        worst = sampled.predictions.se.max() / (self.dataset.y.std() or 1)
        aimed = (config.target_rel_se or not config.auto) and not config.draws
        if aimed and worst > self._relative_se:
            self._caution(
                f"Target missed: a standard error of {100 * self._relative_se:g}% of the labels' "
                f"spread on each prediction; the largest is {100 * worst:.2g}%. Raise time_limit.",
                OF_ROWS,
            )
        if 0 < config.keep_weights < mixing.FEW_RUNS:
            self._caution(
                f"Only {config.keep_weights} draws of the weights are stored: predictions from "
                "them have rough standard errors, which can be far too small. Raise keep_weights."
            )

    def _annealer(self, sampler: Sampler, stage: Stage, seconds: float) -> Annealer:
        phase = f"annealing the {stage.name.replace('glm', 'GLM')}"
        go_on = self._until(phase, self._deadline(phase, seconds))
        earlier = self.earlier.get("annealing_runs", {}).get(stage.name, 0)
        return Annealer(sampler, self.config, stage, self.run, go_on, earlier)

    def _evidences(
        self, stages: Sequence[Stage], anneal: Callable[[Stage, float], Annealed], seconds: float
    ) -> None:
        """`anneal` takes a stage and its seconds. The GLM's is the cheaper, so it goes first, and
        leaves the network's most of the time."""
        end, found = self._deadline("annealing", seconds), {}
        for stage in stages:
            share = 1 if stage == stages[-1] else 1 / 3
            found[stage] = anneal(stage, share * (end - self.run.clock.run_s()))
        for stage in reversed(stages):
            self._report(stage, found[stage])
        network, glm = map(self.estimates.get, ("log_evidence", "glm_log_evidence"))
        if network and glm:
            se = math.hypot(network.se, glm.se)
            self.estimates["log_bayes_factor"] = normal(network.value - glm.value, se)
        if network and not len(found[FORWARD].reverse):
            lacking = "chains from the teacher" if self.config.given else None
            self._caution(
                f"Without {lacking or 'a teacher of its own kind'}, the network's ln Z has no "
                "certified upper bound: a mode that no annealing run finds would make it too low."
            )

    def _report(self, stage: Stage, annealed: Annealed) -> None:
        """An ln Z that fails is left out, and makes the run unreliable only if it had a target."""
        config, target, runs = self.config, self._evidence_se, len(annealed.forward)
        name, aimed = "glm_" * (stage == GLM) + "log_evidence", config.target_se or not config.auto
        self.estimates |= annealed.estimates(name, self._shift)
        if annealed.ladder:
            self.plan["stages"].setdefault(stage.name, {})["ladder"] = asdict(annealed.ladder)
            self.plan.setdefault("annealing_runs", {})[stage.name] = runs
        if failure := annealed.failure:
            advice = "Raise rungs" if aimed else "Give target_se"
            text = f"{name} is left out: {failure}. {advice}, or a larger time_limit."
            self.findings.append(Finding(text, serious=bool(config.target_se)))
            return
        if runs < mixing.FEW_RUNS:
            self._caution(f"Only {runs} annealing runs: the standard error of {name} is rough.")
        if aimed and self.estimates[name].se > target:
            self._caution(
                f"Target missed: a standard error of {target:g} on {name}. Raise time_limit."
            )

    def _caution(self, text: str, code: str = "") -> None:
        self.findings.append(Finding(text, code=code))


class Piloted(Inference):
    """The noise and the variances are known, and a pilot tunes all chains."""

    def infer(self) -> Sampled:
        config, run = self.config, self.run
        stages = [] if not config.evidence else [FORWARD] if self.model.linear else [GLM, FORWARD]
        if "tuning" not in run.state:
            self._pilot().prepare()
        piloted = Tuning.from_dict(run.tuned("tuning", self._tune))
        self._compile_chains()
        spared, left = self._foresee(piloted, len(stages)), self._seconds_left
        end = self._deadline("sampling", min(left / (1 + len(stages)), left - spared))
        # A chain can meet a stiffer region than any trial did.
        for halvings in range(run.state.get("halvings", 0), MOST_HALVINGS + 1):
            tuning = piloted.refined(2**halvings, config.leapfrog_steps)
            chains = Chains(self.sampler, config, tuning, self.dataset, run.state)
            sampled = self._draw(chains, max(tuning.draws, self.earlier.get("draws", 0)), end)
            stuck = any(mixing.step_alarms(sampled.diagnostics))
            if config.step_size or not stuck or halvings == MOST_HALVINGS:
                break
            run.settle(halvings=halvings + 1, walk=None)
        self.plan["stages"] = {"network": tuning.to_dict()}
        self._review(sampled)
        if not (tuning.resolved or tuning.tempered):
            self._caution(
                "The pilot could not measure how slowly the chains mix, so only R-hat vouches for "
                "them. A larger time_limit gives a longer pilot, but only to a fresh run."
            )
        if stages and self.model.linear:
            exact = log_evidence_of_glm(self.model, self.dataset.X, self.dataset.y)
            self.estimates["glm_log_evidence"] = normal(exact + self._shift, 0.0)
        self._evidences(stages, partial(self._anneal, tuning), self._seconds_left)
        return sampled

    def _pilot(self) -> Pilot:
        sampler, limit = self.sampler, self.run.time_limit
        ceiling = ceiling_for(sampler.costs, limit, sampler.executor.hardware.speed)
        return Pilot(sampler, self.config, limit, ceiling=ceiling)

    def _tuner(self, stage: Stage) -> Tuner:
        cases = partial(DatasetStream(self.config.seed, pilot=True).cases, self.model, stage)
        return Tuner(self._pilot(), cases, self.config.starts)

    @property
    def _weight_variance(self) -> float:
        """The log weights aim for this variance, which is also the distance of the bounds."""
        return float(np.clip(0.005 * len(self.dataset.y), 0.05, 0.5))

    def _tune(self) -> dict[str, Any]:
        tuner = self._tuner(NETWORK.at(self.model.t))
        trials = tuner.tune(DRAWS_PER_TAU, self._weight_variance if self.config.evidence else None)
        tuning = tuner.pilot.run({NETWORK: trials})[NETWORK].tuning
        arrival = tuning.temperatures and tuner.pilot.arrival(tuning.temperatures)
        return replace(tuning, arrival=arrival).to_dict()

    def _foresee(self, tuning: Tuning, anneals: int) -> float:
        """Forecast the work that always finishes, and give the annealing's part of its seconds."""
        sampler, one_pass = self.sampler, Schedule(1, 0, 0, forward=tuning.temperatures)
        schedule_for = tuning.plain_schedule if self.config.starts else tuning.schedule
        chains_s = sampler.seconds([(schedule_for(from_prior=True), self._cases)])
        annealing_s = sampler.seconds([(one_pass, FIRST_CASES)] * anneals)
        if not self.run.state.get("walk"):
            self.run.foresee("the planned chains", chains_s + annealing_s)
        return annealing_s

    def _anneal(self, tuning: Tuning, stage: Stage, seconds: float) -> Annealed:
        """The chains' `tuning` serves the student's own stage, and the other needs more trials."""
        annealer, own = self._annealer(self.sampler, stage, seconds), stage.low == self.model.t
        if own and tuning.temperatures:
            from_teacher = tuning if self.job.problem.matched and not self.config.given else None
            return annealer.run(tuning.temperatures, self._evidence_se, from_teacher=from_teacher)
        ladder = annealer.piloted(self._tuner(stage), self._weight_variance)
        return annealer.run(ladder, self._evidence_se)


class SelfTuned(Inference):
    """The noise or a variance is sampled. On a real table a pilot would take as long as the run,
    and its step would not suit the variances that the chains reach later."""

    def _usual_chains(self, job: Fitting) -> int:
        _, costs, hardware, *_ = allocate(job.config, experiments.watching(job))
        speed, most = (hardware.speed, 128) if hardware.accelerated else (cores(), max(cores(), 16))
        steps = (job.config.time_limit or DEFAULT_SECONDS) * speed * costs.rate / costs.step
        width = 2 if hardware.accelerated else speed  # No core is left idle, and none waits.
        return width * math.ceil(np.clip(round(steps / STEPS_A_CHAIN), 4, most) / width)

    def infer(self) -> Sampled:
        """The evidence takes its turn before the chains' last stretch, which so gets all the time
        that the evidence leaves. The learners of `train` may take half of the time beforehand."""
        config, run, state = self.config, self.run, self.run.state
        seconds = config.time_limit or (PATIENCE if config.target_rel_se else DEFAULT_SECONDS)
        end = max(seconds, state.setdefault("began", run.clock.run_s()) + seconds / 2)
        share = config.evidence * (1 / 2 if config.target_se else 1 / 4)
        self.sampler.executor.resize(self._cases)
        tuning = Tuning.from_dict(run.once("tuning", partial(self._tune, seconds)))
        chains = Unpiloted(self.sampler, config, tuning, self.dataset, state)
        at_least = max(config.draws or 2, self.earlier.get("draws", 0))
        work = chains.least_work(at_least), self.chains
        run.foresee("the fewest draws that will do", self.sampler.seconds([work]))
        sampled = self._draw(chains, at_least, end - share * seconds)
        self.plan["stages"] = {"network": tuning.to_dict()}
        if config.evidence:
            stages = [GLM, FORWARD] if config.student_model == "network" else [GLM]
            own = share * (config.time_limit or (math.inf if config.target_se else DEFAULT_SECONDS))
            anneal = partial(self._anneal, tuning, sampled)
            self._evidences(stages, anneal, min(own, self._seconds_left))
            sampled = self._draw(chains, at_least, end)
        self.plan["warmup"] = int(sampled.draws["draw"][0])
        self._review(sampled)
        if "noise" in config.auto:
            self._estimate_noise(sampled.draws["noise"])
        return sampled

    def _tune(self, seconds: float) -> dict[str, Any]:
        """A trajectory is cut short if the time would not give each chain some dozens of them."""
        config, sampler = self.config, self.sampler
        most = math.ceil(STEPS / sampler.kernel.gradients)
        affordable = seconds / sampler.seconds([(Schedule(most, 0, 1), self._cases)])
        steps = config.leapfrog_steps or int(np.clip(most * affordable / 64, 4, most))
        if (warmup := config.warmup) is None and config.draws:
            warmup = max(config.draws // 2, LEAST_DRAWS)
        warmup = int(min(EXPLORING, affordable / 4)) if warmup is None else warmup
        size, draws = config.step_size or _first_step(sampler), config.draws or LEAST_DRAWS
        return Tuning(size, steps, warmup, draws, 0, 0.0, resolved=False).to_dict()

    def _anneal(self, tuning: Tuning, sampled: Sampled, stage: Stage, seconds: float) -> Annealed:
        """The GLM has a sampler of its own. The network starts from the step of its chains."""
        rows, target = len(self.dataset.y), self._evidence_se
        if stage == GLM:
            sampler = Sampler(*experiments.with_sampled_variances(self.job, for_glm=True), self.run)
            seconds = min(seconds, self.config.time_limit or PATIENCE)
            annealer = self._annealer(sampler, stage.at(0.0), seconds)
            return annealer.run_after_trials(rows, _first_step(sampler), target)
        size = tuning.step_size * float(np.median(sampled.draws["stretch"][:, -1]))
        annealed = self._annealer(self.sampler, stage, seconds).run_after_trials(rows, size, target)
        return annealed.beside(sampled.draws["log_likelihood"])

    def _estimate_noise(self, draws: np.ndarray) -> None:
        """Its error bar is its posterior's spread, with the chains' own error."""
        noises = self.dataset.units.noise_unit(self.model.channel.outcomes) * draws
        se = self.monte_carlo["noise"] = noises.mean(axis=1).std(ddof=1) / len(noises) ** 0.5
        ends = np.quantile(noises, [0.025, 0.975]).tolist()
        self.estimates["noise"] = Estimate(noises.mean(), math.hypot(noises.std(), se), ends)


def _first_step(sampler: Sampler) -> float:
    """It is in units of the stiffness. With the last layer integrated out, steps can be longer."""
    collapsed = sampler.costs.form == "collapsed" and sampler.problem.student.learns_last_layer
    return 4.0 if collapsed else 1.0
