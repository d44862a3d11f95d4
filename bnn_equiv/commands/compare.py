"""The commands `compare` and `error`, and the chains on many datasets that `train` runs too."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Self, TypeVar

import numpy as np
import pandas as pd

from bnn_equiv.commands.preparation import FOR_ONE_RUN, Job, Loader, fingerprints_of
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import BUDGET
from bnn_equiv.config.sampling import CompareConfig, StartsConfig
from bnn_equiv.diagnostics import biases, checks
from bnn_equiv.diagnostics.findings import Finding
from bnn_equiv.estimators.estimator import ChainOutputs, Estimator, candidates
from bnn_equiv.estimators.plain import Mismatch
from bnn_equiv.estimators.plan import Aim, Plan
from bnn_equiv.estimators.process import glm_error_moments
from bnn_equiv.estimators.starts import NamedStarts
from bnn_equiv.execution import hardware
from bnn_equiv.execution.costs import Effort
from bnn_equiv.execution.resources import MISMATCHED_CHAINS, Resources, allocate, choose_form
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.formulas.summary import predicted_gaps, summarise
from bnn_equiv.learners.bayes import BAYES, BayesPredictor, ByTeacher, TeachersPosterior, WithExcess
from bnn_equiv.pilot.planning import OutdoneError, make_plan, mended, pilot_for, with_spreads
from bnn_equiv.problems.building import sized
from bnn_equiv.problems.cases import DatasetStream
from bnn_equiv.problems.observables import Observable
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records import averaging
from bnn_equiv.records.averaging import SHORT_RUN, Estimate, Safeguards, Scatter
from bnn_equiv.records.columns import EXCESS, side_names
from bnn_equiv.results.result import Result
from bnn_equiv.runs.budget import Budget, Need, Rounds, gather
from bnn_equiv.runs.context import Run, Work, running
from bnn_equiv.runs.progress import Clock

Kind = TypeVar("Kind", bound=Estimator)


@dataclass(frozen=True)
class Comparison(Job):
    config: CompareConfig
    problem: Problem
    observables: tuple[Observable, ...]
    named: Estimator | None
    """The estimator, unless it is left to `auto`, which refuses nothing and can take long."""


def prepare(config: CompareConfig, loader: Loader = FOR_ONE_RUN) -> Comparison:
    clock, config = Clock(), sized(config)
    problem = loader.problem(config)
    loader.check_chains(config, problem)
    named: Estimator | None = None
    if isinstance(config, StartsConfig) and config.starts:
        named = NamedStarts(problem, config.starts, config.trace, config.given)
    elif config.estimator != "auto":
        named = next(candidates(config, problem))
    only_limit = not (config.time_limit or config.target_se or config.target_rel_se)
    room = hardware.host_memory() // 4000  # A record takes about 4 kB.
    if loader.here and only_limit and (config.datasets or 0) > room:
        raise ConfigError(f"the memory holds the records of about {room:,} at most", "datasets")
    observables = loader.observables(config, problem)
    known = fingerprints_of(problem, observables)
    return Comparison(config, known, clock, problem, observables, named)


def execute(job: Comparison, head_start: Work | None = None) -> Result:
    """`head_start` is work on this problem that was done in other folders."""
    config, (estimator, resources) = job.config, _choose(job)
    problem, budget = estimator.problem, Budget.from_config(config, estimator.errors_in_place)
    command = "compare" if config.with_path else "error"
    threads = max(1, hardware.cores() // resources.batching.workers)
    with running(command, config, job.fingerprints, job.clock, threads, budget.time_limit) as run:
        theory, notes = summarise(problem)
        theory |= predicted_gaps(problem, theory)
        run.resume(head_start)
        chains, cautions = _planned(job, run, budget, estimator, resources)
        estimator = chains.estimator

        def rounds(need: Need) -> Rounds:
            return next_round(estimator, chains.sampler, chains.plan.latest(), need)

        def make(numbers: np.ndarray) -> pd.DataFrame:
            return estimator.records(chains.sample(numbers), chains.sampler)

        records = gather(run, budget, rounds, make, "sampling", chains.mend)
        plan, known = chains.plan, biases.of_chains(records, problem.n)
        safeguards = chains.safeguards(records)._replace(biases=biases.combined(known))
        estimates = averaging.estimates(records, safeguards)
        own = estimates.get(f"{config.student_model}_error")
        if own and (config.mismatched or config.departures("teacher_model", "student_model")):
            estimates["student_error"] = own
        findings, concluded, verdicts = estimator.conclude(records, plan, estimates)
        estimates |= concluded
        findings += [
            *biases.findings(known, records),
            *chains.findings(records, estimates),
            *budget.missed(records, estimates),
            *map(Finding, [*cautions, *config.unused(), *problem.law.notes, *notes]),
        ]
        layout = estimator.layout(plan.t_nodes)
        return run.finish(
            findings,
            resources.hardware.device,
            estimates=estimates,
            path=averaging.path(records, [node.low for node in layout.nodes], safeguards),
            learning_curve=averaging.learning_curve(records, layout.sizes, safeguards),
            trace=averaging.trace(records, safeguards),
            theory=theory,
            records=records,
            plan=plan.to_dict(),
            diagnostics=checks.mean_diagnostics(records) | dict(verdicts),
        )


class PlannedChains(Generic[Kind]):
    """An estimator's chains on the datasets of one run, from their pilot to their error bars."""

    def __init__(self, run: Run, config: CompareConfig, estimator: Kind, given: Resources) -> None:
        self._run, self._config, self.estimator = run, config, estimator
        self.sampler = Sampler(estimator, given, run)
        self.pilot = pilot_for(estimator, self.sampler, config, run.time_limit)

    def tune(self, aim: Aim | None = None, *, may_switch: bool = False) -> dict[str, Any]:
        self.pilot.prepare()
        plan = make_plan(self.estimator, self.pilot, self._config, aim, may_switch=may_switch)
        if not isinstance(self.estimator, ByTeacher):  # Its own records have no error.
            plan = with_spreads(plan, self.estimator, self.sampler, self._config)
        return plan.to_dict()

    def following(self, stored: dict[str, Any]) -> Self:
        """Take up the plan that the run's checkpoint holds. It is mended in place."""
        self._stored, self._tails = stored, _tails(self.estimator)
        return self

    @property
    def plan(self) -> Plan:
        return Plan.from_dict(self._stored)

    def sample(self, numbers: np.ndarray) -> ChainOutputs:
        """The run's datasets are numbered from 0."""
        source, indices = DatasetStream(self._config.seed), self._config.first_dataset + numbers
        return self.estimator.run_chains(self.sampler, self.plan.latest(), source, indices)

    def mend(self, records: pd.DataFrame) -> int:
        plan = mended(self.plan, records, self._config, self._run.inherited["datasets"])
        self._stored |= plan.to_dict()
        return plan.mended_after

    def safeguards(self, records: pd.DataFrame) -> Safeguards:
        estimator, plan = self.estimator, self.plan
        problem, model = estimator.problem, estimator.problem.student
        # A record's typical relative error is a tenth of machine epsilon × the condition number.
        rounding = 0.1 * float(np.finfo(plan.precision).eps) * problem.condition()
        # A GLM with ρ = 0 learns nothing, and so has the same error on every dataset.
        exact_glm = not estimator.layout(plan.t_nodes).glm or abs(model.rho) < 1e-6
        tied = checks.tied(records, problem.n, estimator.errors_in_place, exact_glm=exact_glm)
        # If every size is larger, two records that tie do so by chance.
        tiny = min(model.d, *model.widths, problem.n) <= 8
        discrete = tiny and (model.classifies or not model.has_gradient)
        return Safeguards(plan.spreads, rounding, tied if discrete else {}, self._tails)

    def findings(self, records: pd.DataFrame, found: Mapping[str, Estimate]) -> Iterator[Finding]:
        """Check the plan, and the averages that were `found` in the chains' records."""
        problem = self.estimator.problem
        floor = problem.student.noise * (problem.matched and problem.student.additive)
        yield from checks.impossible(found, floor)
        yield from checks.heavy_tails(records, [*self.estimator.errors_in_place, EXCESS])
        if limit := self.plan.cut_to:
            yield Finding(
                f"The pilot or the chains were cut short to keep the time_limit of {limit:g} s. "
                "Raise time_limit, and the run starts afresh with longer ones."
            )


def _tails(estimator: Estimator) -> dict[str, Scatter]:
    """The sharp estimators average over further sets of inputs, and the plain ones do not."""
    if not (estimator.plain and (error := glm_error_moments(estimator.problem))):
        return {}
    both = {"error": error, "gibbs_error": error._replace(variance=4 * error.variance)}
    sided = {name: moments for quantity, moments in both.items() for name in side_names(quantity)}
    return sided | dict.fromkeys(estimator.errors_in_place, error)


def next_round(estimator: Estimator, sampler: Sampler, plan: Plan, need: Need) -> Rounds:
    """Lay out the next round, and compile for it."""
    executor, operations = sampler.executor, estimator.operations(sampler.costs, plan)
    if executor.hardware.accelerated:
        rounds = Rounds.filling([executor], operations / sampler.costs.rate, need)
    else:
        rounds = Rounds.growing(executor, operations)
    executor.monitor.compile(executor)
    return rounds


def _planned(
    job: Comparison, run: Run, budget: Budget, estimator: Estimator, resources: Resources
) -> tuple[PlannedChains[Estimator], list[str]]:
    """Run the pilot, unless a plan is stored. Either may turn `auto` from its first choice. After
    a plan of another stamp, the pilot keeps its estimator and its points of the path."""
    state = run.state
    settled = state.get("plan") or run.inherited
    name = settled.get("estimator")
    config = job.config.model_copy(update={"t_nodes": settled.get("t_nodes", job.config.t_nodes)})

    def allowed(candidate: Estimator) -> bool:
        if name:
            return candidate.stored_name(candidate.lay_out(config)[1]) == name
        return candidate.plain or "outdone" not in state

    if not (job.named or allowed(estimator)):
        # Another version's `auto` may have taken an estimator that this one's passes over.
        asked = (config.model_copy(update={"estimator": x}) for x in ("auto", name or "auto"))
        offered = (each for options in asked for each in candidates(options, job.problem))
        estimator, resources = _choose(job, filter(allowed, offered))
    chains = PlannedChains(run, config, estimator, resources)
    cautions = _add_excess(chains, config, run)
    tune = partial(chains.tune, budget.aim(), may_switch=not (job.named or name))
    try:
        return chains.following(run.tuned("plan", tune)), cautions
    except OutdoneError:
        run.settle(outdone=True)
        return _planned(job, run, budget, estimator, resources)


def _add_excess(chains: PlannedChains[Estimator], config: CompareConfig, run: Run) -> list[str]:
    """Add the excess to a mismatched run, or else say why it has none. The teacher's posterior is
    another model's, so it has a sampler and a pilot of its own."""
    stored, problem = run.state.get("plan"), chains.estimator.problem
    if not (isinstance(chains.estimator, Mismatch) and config.bayes):
        return []
    if BAYES.name not in (stored or run.inherited).get("stages", [BAYES.name]):
        return [f"The stored datasets have no {EXCESS}, so new ones get none."]
    teacher = problem.labeller
    matched = replace(problem, student=teacher, mismatched=False, crossed=False, untempered=None)
    # The user's sampler and steps suit the student, and perhaps not the teacher.
    own = {"sampler": "auto", "step_size": None, "leapfrog_steps": None}
    config = config.model_copy(update=own | {"chains": config.chains or MISMATCHED_CHAINS})
    try:
        bayes = PlannedChains(run, config, *first_to_fit(config, [TeachersPosterior(matched)]))
    except ConfigError as error:
        reason = f"the teacher's own posterior cannot be sampled: {error.reason}"
        return [f"There is no {EXCESS}, as {reason}."]
    bayes.pilot.prepare()
    plan = None if stored else Plan.from_dict(run.tuned("bayes plan", bayes.tune))
    chains.pilot.hurried = bool(plan and plan.cut_to)
    chains.estimator = WithExcess(
        **vars(chains.estimator), bayes=bayes.estimator, sampler=bayes.sampler, piloted_plan=plan
    )
    return []


def set_up(config: CompareConfig) -> tuple[Estimator, Resources]:
    """Give the estimator and the resources with which a fresh run would start."""
    return _choose(prepare(config))


def _choose(job: Comparison, offered: Iterable[Estimator] = ()) -> tuple[Estimator, Resources]:
    """Choose among those `offered`, or else among the job's own."""
    offered = offered or ([job.named] if job.named else candidates(job.config, job.problem))
    return first_to_fit(job.config, offered, job.observables)


def first_to_fit(
    config: CompareConfig, offered: Iterable[Kind], observables: tuple[Observable, ...] = ()
) -> tuple[Kind, Resources]:
    """Give the first estimator that fits in the memory its posterior's form and its observables."""
    refusal = ConfigError("this version lacks the stored run's estimator", "out", "overwrite")
    for each in offered:
        form = choose_form(config, each.problem.student)
        ready = replace(each, form=form, observables=observables)
        try:
            return ready, allocate(config, each.problem, each.costs, effort=_effort(config, ready))
        except ConfigError as error:
            refusal = error
    raise refusal


def _effort(config: CompareConfig, estimator: Estimator, steps: int = 400) -> Effort | None:
    """Guess it before the pilot, unless the datasets must not be padded. A dataset takes about
    `steps` at each stage that is tuned, and the pilot as long as half a short run."""
    # Observables see the data, and so do the learners beside a Bayes predictor.
    seen = estimator.observables or isinstance(estimator, BayesPredictor)
    if seen or estimator.per_sample is None:
        return None
    budget, stages = Budget.from_config(config), estimator.piloted(estimator.lay_out(config)[1])
    usual = math.inf if any(getattr(config, x) for x in BUDGET) else SHORT_RUN
    datasets = (config.datasets or usual) + SHORT_RUN / 2
    return Effort(datasets * len(stages) * steps, budget.time_limit or math.inf)
