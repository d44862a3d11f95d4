"""The estimator `annealing`: ln Z of each dataset by annealed importance sampling, for any channel.

The stations of a dataset share their random draws, so that their differences vary little.
"""

from dataclasses import replace

import numpy as np

from bnn_equiv.estimators.errors import PosteriorVariance
from bnn_equiv.estimators.estimator import Estimator, Roles, named_estimator
from bnn_equiv.estimators.evidence import WIDE, Bracket, log_weights
from bnn_equiv.estimators.outputs import MAIN, PRIOR, ChainOutputs
from bnn_equiv.estimators.plan import Layout
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.formulas.law import normal_entropy
from bnn_equiv.problems.cases import Stage
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import Columns, detail, diagnostic, sides
from bnn_equiv.sampling.adaptation import Tuning
from bnn_equiv.sampling.schedule import Schedule

ANNEALED = "annealed"
"""The role of chains that are annealed from the prior for their log weight alone."""


class Annealing(PosteriorVariance):
    name = "annealing"

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        return problem.matched

    @classmethod
    def build(cls, problem: Problem, *, with_path: bool) -> Estimator:
        if problem.mismatched:  # That estimator anneals too.
            return named_estimator("mismatch", problem, with_path=with_path)
        return cls(replace(problem, coupled=True))

    def layout(self, nodes: int | None) -> Layout:
        inner = enumerate(np.linspace(0, 1, (nodes or 0) + 2)[1:-1].tolist(), start=1)
        stations = tuple(Stage(f"node{k}", "fixed", 0, t, t) for k, t in inner)
        return super().layout(None)._replace(nodes=stations)

    def stored_name(self, layout: Layout) -> str:
        """The errors alone need no annealing, and are the general ones."""
        return self.name if layout.nodes else "general"

    def draws_per_tau(self, layout: Layout, stage: Stage) -> tuple[float, float]:
        return (4, 3) if stage in layout.nodes else super().draws_per_tau(layout, stage)

    def log_weight_variance(self, layout: Layout) -> float | None:
        """ln Z varies by about n/2 between datasets, and the annealing should add far less."""
        return min(self.problem.n / 64, 1.0) if layout.nodes else None

    def roles(self, layout: Layout, stage: Stage, tuning: Tuning, indices: np.ndarray) -> Roles:
        roles = super().roles(layout, stage, tuning, indices)
        if layout.nodes and self.problem.matched:  # Only a posterior draw can anneal in reverse.
            wanted, schedule = roles[MAIN]
            roles[MAIN] = wanted, schedule._replace(reverse=tuning.temperatures)
            forward = Schedule(1, 0, 0, forward=tuning.temperatures)
            roles[ANNEALED] = ~layout.checked(indices), forward
        return roles

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        return self.errors(outputs) | (_free_entropies(outputs) if outputs.layout.nodes else {})


def _free_entropies(outputs: ChainOutputs) -> Columns:
    """The teacher's own log-likelihood gives the information and, where its mean is known, takes
    most of the label noise out of f."""
    model, n, columns = outputs.problem.student, outputs.problem.n, Columns()
    free_entropy, information = {}, {}
    for stage in outputs.layout.stages:
        name, chains = stage.name, outputs.chains[stage]
        bracket = Bracket.of(_forward(outputs, stage), log_weights(chains))
        (lower, upper), value = bracket, bracket.value
        own = chains.teacher["log_likelihood"]
        control = own + n * normal_entropy(model.noise) if model.additive else 0
        free_entropy[name], information[name] = (value - control) / n, (own - value) / n
        if stage in outputs.layout.nodes:
            columns[detail(name, "free_entropy")] = free_entropy[name]
        else:
            columns[f"{name}_free_entropy_lower"] = (lower - control) / n
            columns[f"{name}_free_entropy_upper"] = (upper - control) / n
            columns |= {detail(name, "forward"): lower / n, detail(name, "reverse"): upper / n}
        columns[diagnostic(name, "bracket")] = upper - lower
        columns[diagnostic(name, "doubt")] = np.maximum(upper - lower - WIDE, 0) / (2 * n)
    for quantity, each in ("mutual_information", information), ("free_entropy", free_entropy):
        columns = sides(quantity, each["glm"], each["network"] - each["glm"]) | columns
    return columns


def _forward(outputs: ChainOutputs, station: Stage) -> np.ndarray:
    """Give the forward log weights. The chains that check a dataset were annealed on their way
    from the prior, so they serve twice."""
    forward = np.empty((len(outputs.indices), outputs.plan.chains))
    for role, rows in (PRIOR, outputs.checked), (ANNEALED, ~outputs.checked):
        if rows.any():
            forward[rows] = log_weights(outputs.by_role[role][station])
    return forward
