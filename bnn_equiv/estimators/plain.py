"""The plain estimators, which need no approximation of the posterior.

Each is a preset: it takes the errors from `errors`, and the free entropy from `path` or `evidence`.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from jax.tree_util import Partial

from bnn_equiv.config.errors import refuse
from bnn_equiv.estimators import errors, evidence, path
from bnn_equiv.estimators.estimator import MAIN, ChainOutputs, Estimator, Roles
from bnn_equiv.estimators.plan import Calibration, Layout, PilotState
from bnn_equiv.estimators.reduction import with_gaps
from bnn_equiv.execution.sampler import ChainJob, Sampler
from bnn_equiv.posteriors.posterior import Posterior
from bnn_equiv.problems.cases import Stage
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import Columns
from bnn_equiv.sampling.schedule import Schedule, Tuning

FIT_OPERATIONS = 2e11 / 3
"""The control variates at an end are fitted on more datasets than the fewest, if this pays."""


class Plain(Estimator):
    """It reads and fits the control variates that the problem has."""

    def readers(self, posterior: Posterior, context: Any) -> list[Partial]:
        if not errors.has_controls(self.problem):
            return []
        return [Partial(errors.read_at_ends, errors.Guide.build(posterior.model, posterior.data))]

    def calibrate(self, sampler: Sampler, pilot: PilotState) -> Calibration:
        """The errors' coefficients are fitted on further chains, like those of the run."""
        source, layout, tuned, allowance, _ = pilot
        fewest, jobs = path.DATASETS_PER_COEFFICIENT * errors.CONTROLS, {}
        for stage in layout.ends:
            tuning = tuned[stage].tuning
            each = sampler.costs.chains_of(tuning.schedule())
            affordable = allowance / len(layout.ends) / each
            if errors.has_controls(self.problem) and affordable >= fewest:
                count = int(np.clip(min(FIT_OPERATIONS / each, affordable), fewest, 128))
                cases = self.cases(source, stage, np.arange(count), tuning.step_size)
                jobs[stage.name] = ChainJob(cases, tuning.schedule())
        found = {name: errors.coefficients_of(x) for name, x in sampler.sample(jobs).items()}
        return Calibration(found | path.fit_controls(self.problem.student, source, layout, tuned))


class General(Plain):
    """The posterior's variance and thermodynamic integration, for a smooth readout."""

    name = "general"

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        """With many modes it costs far more than annealing, as each t would need tempering."""
        model = problem.student
        return problem.matched and path.is_smooth(model) and not model.many_modes

    @classmethod
    def build(cls, problem: Problem, *, with_path: bool) -> Estimator:
        cls.require_matched(problem)
        if path.is_smooth(problem.student):
            return cls(problem)
        reason = "general needs a smooth readout with additive noise and no flips; use annealing"
        refuse(with_path, reason, "estimator")
        return Annealing.build(problem, with_path=False)  # Its errors are the same estimate.

    def default_nodes(self) -> int:
        return path.default_nodes(self.problem.student)

    def layout(self, nodes: int | None) -> Layout:
        """Where the GLM has a closed form, its free entropy needs no chains. Its error still gets
        them for one hidden layer, so that this estimator can be checked against that form."""
        model = self.problem.student
        layout = path.with_path(super().layout(None), model, nodes)
        if errors.has_exact_glm(self.problem):
            return layout._replace(glm=None) if model.deep else layout
        return layout._replace(noises=path.cooling(model)) if nodes else layout

    def readers(self, posterior: Posterior, context: Any) -> list[Partial]:
        return path.readers(self.problem) + super().readers(posterior, context)

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        model, known = self.problem.student, {}
        if not outputs.layout.glm:
            excess = errors.exact_glm(self.problem).error - model.noise
            known["glm"] = errors.from_parts(model, {"excess": excess})
        columns = errors.from_variance(outputs, known)
        return columns | (path.integrated(outputs) if outputs.layout.nodes else {})


class Annealing(Plain):
    """The posterior's variance and annealing both ways, for any channel. The stages of a dataset
    share their random draws, so that their differences vary little."""

    name = "annealing"

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        return problem.matched

    @classmethod
    def build(cls, problem: Problem, *, with_path: bool) -> Estimator:
        return (Mismatch if problem.mismatched else cls)(replace(problem, coupled=True))

    def layout(self, nodes: int | None) -> Layout:
        inner = enumerate(np.linspace(0, 1, (nodes or 0) + 2)[1:-1].tolist(), start=1)
        fixed = tuple(Stage(f"node{k}", "fixed", 0, t, t) for k, t in inner)
        return super().layout(None)._replace(nodes=fixed)

    def stored_name(self, layout: Layout) -> str:
        """The errors alone need no annealing, and are the general ones."""
        return "general" if self.name == "annealing" and not layout.nodes else self.name

    def draws_per_tau(self, layout: Layout, stage: Stage) -> tuple[float, float]:
        """The chains at a node only check the annealing, and can be short."""
        return (4, 3) if stage in layout.nodes else super().draws_per_tau(layout, stage)

    def log_weight_variance(self, layout: Layout) -> float | None:
        """ln Z varies by about n/2 between datasets, and the annealing should add far less. Without
        a reverse pass to cancel its bias, it must add less still."""
        most = 0.25 if self.problem.mismatched else 1.0
        return min(self.problem.n / 64, most) if layout.nodes else None

    def roles(self, layout: Layout, stage: Stage, tuning: Tuning, indices: np.ndarray) -> Roles:
        roles = super().roles(layout, stage, tuning, indices)
        if layout.nodes and not self.problem.mismatched:
            wanted, schedule = roles[MAIN]
            roles[MAIN] = wanted, schedule._replace(reverse=tuning.temperatures)
            forward = Schedule(1, 0, 0, forward=tuning.temperatures)
            roles[evidence.FORWARD] = ~layout.checked(indices), forward
        return roles

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        columns = errors.from_variance(outputs, {})
        return columns | (evidence.from_both_ways(outputs, {}) if outputs.layout.nodes else {})


class Mismatch(Annealing):
    """For a teacher who differs from the student, and so is no draw from the posterior. Every chain
    is annealed from the prior, and every error is taken against the teacher. ln Z has no upper
    bound, and the information no estimate."""

    name = "mismatch"

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        return problem.mismatched

    @classmethod
    def build(cls, problem: Problem, *, with_path: bool) -> Estimator:
        reason = "mismatch needs a teacher unlike the student; use auto"
        refuse(not problem.mismatched, reason, "estimator")
        return super().build(problem, with_path=with_path)

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        ends = ((x.name, outputs.chains[x]) for x in outputs.layout.ends)
        columns = with_gaps({k: errors.errors_against_teacher(self.problem, x) for k, x in ends})
        return columns | (evidence.from_forward(outputs) if outputs.layout.nodes else {})
