"""The Bayes predictor as a reference, for the learners of `train` and for a mismatched student.

Given the data, a new label's mean is the Bayes predictor B, which is the mean of the teacher's own
posterior. So the error of any predictor S exceeds the Bayes error by E(S − B)². That square has
none of the noise of the teacher and of its labels, which a difference of two errors has.
"""

from collections.abc import Iterator, Mapping
from dataclasses import field, replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from bnn_equiv.diagnostics.contrasts import split_from_prior
from bnn_equiv.estimators import errors
from bnn_equiv.estimators.estimator import MAIN, ChainOutputs, Estimator, Roles
from bnn_equiv.estimators.exact import Exact
from bnn_equiv.estimators.experiment import Draw
from bnn_equiv.estimators.gp import GaussianProcess, controlled_means
from bnn_equiv.estimators.plain import Annealing, Mismatch
from bnn_equiv.estimators.plan import Layout, Plan
from bnn_equiv.estimators.reduction import squared_mean
from bnn_equiv.estimators.surrogate import Surrogate
from bnn_equiv.execution.costs import Costs
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.numerics.arrays import STATIC
from bnn_equiv.posteriors.posterior import Posterior
from bnn_equiv.problems.cases import NETWORK, Cases, DatasetStream, Stage
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import EXCESS, Columns, diagnostic, parse
from bnn_equiv.sampling.driver import Start
from bnn_equiv.sampling.schedule import Tuning
from bnn_equiv.sampling.summary import Statistics

ERROR = "network_error"
UNWEIGHTED = replace(NETWORK, name="network_unweighted")
"""The same datasets' own teachers, where an estimator picks others by importance."""
BAYES = replace(NETWORK, name="bayes")
"""The stage of a mismatched teacher's own posterior."""


class BayesPredictor(Estimator):
    """Chains on the network's posterior alone. For a matched teacher, each kind is an estimator of
    `error` without the GLM's side."""

    scored_by: ClassVar[str] = "distance"
    """A learner's error follows from its `distance` to this predictor, or to the `teacher`."""

    def layout(self, nodes: int | None) -> Layout:
        return super().layout(None)._replace(glm=None)

    def predictions(self, outputs: ChainOutputs) -> np.ndarray:
        """Give each chain's, at the test inputs of the learners' datasets."""
        return errors.chain_predictions(outputs.chains[NETWORK], self.problem.student)

    def assess(self, outputs: ChainOutputs, sampler: Sampler) -> tuple[pd.DataFrame, np.ndarray]:
        return self.records(outputs, sampler), self.predictions(outputs)


class ByTeacher(BayesPredictor):
    """For any teacher."""

    name, scored_by = "general", "teacher"

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        return True

    def stored_name(self, layout: Layout) -> str:
        return "mismatch" if self.problem.mismatched else self.name

    def draws_per_tau(self, layout: Layout, stage: Stage) -> tuple[float, float]:
        """A good learner's distance is small beside the noise of a shorter chain."""
        return 32, 16

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        """It adds no estimate: `excess_risk` takes its error, on the learners' test labels."""
        return {}


class ByVariance(BayesPredictor, Annealing):
    name = "general"
    draws_per_tau = ByTeacher.draws_per_tau

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        fitted = outputs.plan.controls.get(NETWORK.name, {})
        parts = errors.error_parts(outputs.chains[NETWORK], fitted)
        return {ERROR: parts["floor"] + parts["excess"]}


class BySum(BayesPredictor, Exact):
    """Its error and its predictions come from one sum, which stands for two chains that agree."""

    has_chains = False

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        return {}

    def assess(self, outputs: ChainOutputs, sampler: Sampler) -> tuple[pd.DataFrame, np.ndarray]:
        found = self.sums(outputs, sampler)
        error = {ERROR: errors.from_parts(self.problem.student, found)["error"]}
        predictions = np.stack([found["prediction"]] * 2, axis=1)
        return self.records(outputs, sampler).assign(**error), predictions


class BySurrogate(BayesPredictor, Surrogate):
    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        columns = super().reduce(outputs, sampler)
        return {k: x for k, x in columns.items() if ERROR in (k, parse(k).about)}


class ByProcess(BayesPredictor, GaussianProcess):
    """Its error comes from teachers that are picked by importance. Their weights would add more
    noise to a learner's distance than they remove, so further chains run on the learners' data."""

    weighted: Any = True

    def layout(self, nodes: int | None) -> Layout:
        return super().layout(None)._replace(further=(UNWEIGHTED,))

    def piloted(self, layout: Layout) -> list[Stage]:
        return layout.ends

    def borrow(self, layout: Layout, stage: Stage, tunings: Mapping[Stage, Tuning]) -> Tuning:
        return tunings[NETWORK]

    def roles(self, layout: Layout, stage: Stage, tuning: Tuning, indices: np.ndarray) -> Roles:
        roles = super().roles(layout, stage, tuning, indices)
        return roles if stage == NETWORK else {MAIN: roles[MAIN]}

    def cases(
        self, source: DatasetStream, stage: Stage, indices: np.ndarray, step_size: float
    ) -> Cases:
        cases = super().cases(source, stage, indices, step_size)
        return cases._replace(weighted=np.full(len(indices), stage != UNWEIGHTED))

    def prepare(self, case: Cases) -> Start:
        return GaussianProcess.prepare(replace(self, weighted=case.weighted), case)

    def choose_teacher(
        self, problem: Problem, key: Array, X: Array, X_test: Array
    ) -> tuple[Array, Array, Any]:
        chosen, weight, process = super().choose_teacher(problem, key, X, X_test)
        return jnp.where(self.weighted, chosen, key), jnp.where(self.weighted, weight, 1), process

    def readers(self, posterior: Posterior, context: Any) -> list[Partial]:
        seen, new = jnp.split(context.prior.mean, [self.problem.n])
        prediction = new + context.gains @ (posterior.data.y - seen)
        return [*super().readers(posterior, context), Partial(_of_process, prediction)]

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        return {ERROR: super().reduce(outputs, sampler)[ERROR]}

    def predictions(self, outputs: ChainOutputs) -> np.ndarray:
        chains, fitted = outputs.chains[UNWEIGHTED], outputs.plan.controls[NETWORK.name]["monitor"]
        return chains.teacher["process"][:, None] + controlled_means(chains, "monitor", fitted)


def _of_process(prediction: Array, _: Draw) -> Statistics:
    return {"process": prediction}


def offered(
    problem: Problem, chains: int | None, plan: Mapping[str, Any], *, plain: bool, drawn: bool
) -> Iterator[Any]:
    """Build those that suit, or only the `plain` ones, in the order in which `error` tries them. A
    run that has a `plan` keeps its kind, so that all of its records are of one form. Observables
    need weights that are `drawn`."""
    for kind in BySum, ByProcess, BySurrogate, ByVariance, ByTeacher:
        if plan:
            same_score = kind.scored_by == plan.get("scored_by", ByTeacher.scored_by)
            wanted = same_score and (kind is ByTeacher or kind.name == plan["bayes"]["estimator"])
        else:
            wanted = (chains or kind.fewest_chains) >= kind.fewest_chains and kind.suits(problem)
        if wanted and (kind.plain or not plain) and (kind.has_draws or not drawn):
            yield kind.build(problem, with_path=False)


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
        return super().layout(nodes)._replace(further=(BAYES,))

    def piloted(self, layout: Layout) -> list[Stage]:
        return [stage for stage in super().piloted(layout) if stage != BAYES]

    def borrow(self, layout: Layout, stage: Stage, tunings: Mapping[Stage, Tuning]) -> Tuning:
        assert self.piloted_plan
        return self.piloted_plan.stages[NETWORK.name]

    def roles(self, layout: Layout, stage: Stage, tuning: Tuning, indices: np.ndarray) -> Roles:
        return {} if stage == BAYES else super().roles(layout, stage, tuning, indices)

    def operations(self, costs: Costs, plan: Plan) -> float:
        own = self.bayes.operations(self.sampler.costs, _own_plan(plan))
        return super().operations(costs, plan) + own

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        executor = self.sampler.executor
        executor.resize(sampler.executor.batching.size)
        executor.monitor.compile(executor)
        plan, source, indices = _own_plan(outputs.plan), outputs.source, outputs.indices
        bayes = self.bayes.run_chains(self.sampler, plan, source, indices)

        columns, student = super().reduce(outputs, sampler), self.problem.student
        stage = next(end for end in outputs.layout.ends if end.low == student.t)
        chains = outputs.chains[stage]
        own, best = errors.chain_predictions(chains, student), self.bayes.predictions(bayes)
        # Chains with one number share their random draws, and no product is taken between them.
        columns[EXCESS] = squared_mean(own - best).mean(axis=-1)
        truth = chains.teacher["prediction"]
        difference = errors.distance(truth, own) - errors.distance(truth, best)
        columns[diagnostic(BAYES.name, "plain", EXCESS)] = difference - columns[EXCESS]
        for column, values in bayes.diagnostic_columns().items():
            _, _, name, about = parse(column)
            columns[diagnostic(BAYES.name, name, about and EXCESS)] = values
        # Modes that the student's chains miss bias the excess as much as its error.
        split = split_from_prior(chains, outputs.plan.stages[stage.name].autocorrelation_time)
        return columns | {diagnostic(stage.name, "split", EXCESS): split}


def _own_plan(plan: Plan) -> Plan:
    return replace(plan, stages={NETWORK.name: plan.stages[BAYES.name]})
