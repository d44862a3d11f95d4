"""The excess error of a mismatched student, for `compare` and `error`.

Given the data, a new label's mean is the Bayes predictor B, which is the mean of the teacher's own
posterior. So the error of any predictor S exceeds the Bayes error by E(S − B)². That square has
none of the noise of the teacher and of its labels, which a difference of two errors has.

The teacher's posterior is another model's, so it has a sampler and a pilot of its own.
"""

from collections.abc import Mapping
from dataclasses import field, replace

import numpy as np

from bnn_equiv.commands.preparation import complete
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.sampling import CompareConfig
from bnn_equiv.diagnostics.contrasts import split_from_prior
from bnn_equiv.diagnostics.findings import Finding
from bnn_equiv.estimators.errors import chain_predictions, distance
from bnn_equiv.estimators.estimator import ChainOutputs, Estimator, Roles
from bnn_equiv.estimators.plain import Mismatch
from bnn_equiv.estimators.plan import Layout, Plan
from bnn_equiv.estimators.reduction import squared_mean
from bnn_equiv.execution.costs import Costs
from bnn_equiv.execution.resources import MISMATCHED_CHAINS, allocate
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.learners.bayes import ByTeacher
from bnn_equiv.numerics.arrays import STATIC
from bnn_equiv.pilot.planning import make_plan, pilot_for
from bnn_equiv.pilot.trials import Pilot
from bnn_equiv.problems.cases import NETWORK, Cases, DatasetStream, Stage
from bnn_equiv.records.columns import EXCESS, Columns, diagnostic, parse
from bnn_equiv.runs.context import Run
from bnn_equiv.sampling.adaptation import Tuning

BAYES = replace(NETWORK, name="bayes")
"""The stage of the teacher's posterior, as the plan and the diagnostics name it."""


class TeachersPosterior(ByTeacher):
    """Chains of a student who is like the teacher, whether that is a network or a GLM."""

    draws_per_tau = Estimator.draws_per_tau

    def cases(
        self, source: DatasetStream, stage: Stage, indices: np.ndarray, step_size: float
    ) -> Cases:
        return super().cases(source, stage.at(self.problem.student.t), indices, step_size)


class WithExcess(Mismatch):
    """It stays on the host, and adds the stage BAYES to what `Mismatch` does on the device."""

    bayes: TeachersPosterior
    sampler: Sampler = field(metadata=STATIC)
    """That of `bayes`."""
    piloted_plan: Plan | None = field(metadata=STATIC)
    """What its pilot found, unless the run has its plan already."""

    def layout(self, nodes: int | None) -> Layout:
        return super().layout(nodes)._replace(elsewhere=(BAYES,))

    def piloted(self, layout: Layout) -> list[Stage]:
        return [stage for stage in super().piloted(layout) if stage != BAYES]

    def borrow(self, layout: Layout, stage: Stage, tunings: Mapping[Stage, Tuning]) -> Tuning:
        assert self.piloted_plan
        return self.piloted_plan.stages[NETWORK.name]

    def roles(self, layout: Layout, stage: Stage, tuning: Tuning, indices: np.ndarray) -> Roles:
        return {} if stage == BAYES else super().roles(layout, stage, tuning, indices)

    def operations(self, costs: Costs, plan: Plan) -> float:
        return super().operations(costs, plan) + self.bayes.operations(
            self.sampler.costs, _own_plan(plan)
        )

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        executor = self.sampler.executor
        executor.resize(sampler.executor.batching.size)
        executor.monitor.compile(executor)
        plan, source, indices = _own_plan(outputs.plan), outputs.source, outputs.indices
        bayes = self.bayes.run_chains(self.sampler, plan, source, indices)

        columns, student = super().reduce(outputs, sampler), self.problem.student
        stage = next(end for end in outputs.layout.ends if end.low == student.t)
        chains = outputs.chains[stage]
        own, best = chain_predictions(chains, student), self.bayes.predictions(bayes)
        # Chains with one number share their random draws, and no product is taken between them.
        columns[EXCESS] = squared_mean(own - best).mean(axis=-1)
        truth = chains.teacher["prediction"]
        difference = distance(truth, own) - distance(truth, best)
        columns[diagnostic(BAYES.name, "plain", EXCESS)] = difference - columns[EXCESS]
        for column, values in bayes.diagnostic_columns().items():
            _, _, name, about = parse(column)
            columns[diagnostic(BAYES.name, name, about and EXCESS)] = values
        # Modes that the student's chains miss bias the excess as much as its error.
        split = split_from_prior(chains, outputs.plan.stages[stage.name].autocorrelation_time)
        return columns | {diagnostic(stage.name, "split", EXCESS): split}


def _own_plan(plan: Plan) -> Plan:
    return replace(plan, stages={NETWORK.name: plan.stages[BAYES.name]})


def with_excess(
    estimator: Estimator, config: CompareConfig, run: Run, main_pilot: Pilot
) -> tuple[Estimator, list[Finding]]:
    """Add the excess to a mismatched run, and tune its chains. Or else say why it has none."""
    if not (isinstance(estimator, Mismatch) and config.bayes):
        return estimator, []
    stored = run.checkpointer.state.get("plan")
    if BAYES.name not in (stored or run.inherited).get("stages", [BAYES.name]):
        return estimator, [Finding(f"The stored datasets have no {EXCESS}, so new ones get none.")]

    problem, teacher = estimator.problem, estimator.problem.labeller
    matched = replace(problem, student=teacher, mismatched=False, crossed=False, untempered=None)
    # The user's sampler and steps suit the student, and perhaps not the teacher.
    own = {"sampler": "auto", "step_size": None, "leapfrog_steps": None}
    config = config.model_copy(update=own | {"chains": config.chains or MISMATCHED_CHAINS})
    try:
        resources = allocate(config, matched)
    except ConfigError as error:
        reason = f"the teacher's own posterior cannot be sampled: {error.reason}"
        return estimator, [Finding(f"There is no {EXCESS}, as {reason}.")]
    bayes = complete(config, TeachersPosterior(matched), ())
    sampler = Sampler(bayes, resources, run)
    pilot = pilot_for(bayes, sampler, config, run.time_limit)
    pilot.prepare()
    plan = None
    if not stored:
        tuned = run.tuned("bayes plan", lambda: make_plan(bayes, pilot, config).to_dict())
        plan = Plan.from_dict(tuned)
        main_pilot.hurried = bool(plan.cut_to)
    return WithExcess(**vars(estimator), bayes=bayes, sampler=sampler, piloted_plan=plan), []
