"""The protocol of an estimator, the finished chains that it reduces, and the choice of one.

An estimator says four things: at which stages it needs chains (`layout`), which statistics it takes
from a draw (`readers`), what it fits on the pilot's datasets (`calibrate`), and how a dataset's
chains reduce to its record (`reduce`). All but the last have defaults. `config.sampling.ESTIMATORS`
lists the estimators, and no other code asks which of them is running.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import ClassVar

import numpy as np
import pandas as pd

from bnn_equiv.config.errors import refuse
from bnn_equiv.config.sampling import ESTIMATORS, CompareConfig
from bnn_equiv.diagnostics import checks, contrasts
from bnn_equiv.diagnostics.mixing import mixing, movement
from bnn_equiv.estimators.experiment import Experiment
from bnn_equiv.estimators.plan import Calibration, Conclusion, Layout, PilotState, Plan
from bnn_equiv.execution.costs import Costs
from bnn_equiv.execution.executor import join
from bnn_equiv.execution.sampler import ChainJob, Sampler
from bnn_equiv.problems.cases import NETWORK, DatasetStream, Points, Stage
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.records.columns import CHECKED, Columns, diagnostic
from bnn_equiv.sampling.schedule import Schedule, Tuning
from bnn_equiv.sampling.summary import Replicas

LEAST_DRAWS_PER_TAU = 10
MAIN, PRIOR = "main", "prior"
"""The roles of chains. The main ones make the estimates, and start at the teacher unless it differs
from the student. Those from the prior check them, at each fixed t of some datasets."""
Roles = dict[str, tuple[np.ndarray, Schedule]]
"""By the role of the chains, which datasets get them and what they do."""
Copies = Mapping[Stage, tuple[np.ndarray, int]]
"""At each stage, which datasets a program measures and how many times."""


@dataclass(frozen=True)
class ChainOutputs:
    problem: Problem
    observables: list[str]
    """The label of each of their entries."""
    layout: Layout
    plan: Plan
    source: DatasetStream
    indices: np.ndarray
    by_role: Mapping[str, Mapping[Stage, Replicas]]
    rows: Mapping[tuple[str, Stage], np.ndarray]
    """Which datasets have chains of each role at each stage."""

    @property
    def chains(self) -> Mapping[Stage, Replicas]:
        return self.by_role[MAIN]

    @property
    def checked(self) -> np.ndarray:
        return self.layout.checked(self.indices)

    def of(self, role: str, stage: Stage) -> Replicas:
        """Give chains that only some datasets have. If none does, their arrays have no rows."""
        some = next(iter(self.chains.values()))
        return self.by_role[role].get(stage) or some.select(np.arange(0))

    def points(self, stage: Stage) -> Points:
        return stage.points(self.problem.student, self.source.uniforms(stage, self.indices))

    def padded(self, columns: Columns, rows: np.ndarray) -> Columns:
        """Extend columns of some datasets, with NaN for the others."""
        full = {name: np.full(len(self.indices), np.nan) for name in columns}
        for name, values in columns.items():
            full[name][rows] = values
        return full

    def observable_columns(self) -> Columns:
        if not self.observables:
            return {}
        network, centres = self.chains[NETWORK], np.array(self.plan.observable_centres)
        # The weights have mean 1, so any fixed centre is unbiased. A near one adds little noise.
        means = centres + network.weight[:, None] * (network.mean("observables") - centres)
        return dict(zip(self.observables, means.T, strict=True))

    def diagnostic_columns(self) -> Columns:
        columns = Columns()
        for stage, own in self.chains.items():
            tau, main = self.plan.stages[stage.name].autocorrelation_time, self.rows[MAIN, stage]
            columns |= self.padded(self._among_themselves(stage, own, tau), main)
            if prior := self.by_role[PRIOR].get(stage):
                rows = self.rows[PRIOR, stage]
                found = self._against_prior(stage, own.select(rows[main]), prior, tau)
                columns |= self.padded(found, rows)
        return columns

    def _among_themselves(self, stage: Stage, own: Replicas, tau: float) -> Columns:
        name, matched = stage.name, self.problem.matched
        found = movement(own.summary, own.schedule)
        found |= contrasts.nishimori(own) if matched else mixing((own.summary,))
        columns = {diagnostic(name, check): values for check, values in found.items()}
        if not matched and stage in self.layout.ends:
            split = contrasts.split_from_prior(own, tau)
            columns[diagnostic(name, "split", f"{name}_error")] = split
        return columns

    def _against_prior(self, stage: Stage, own: Replicas, prior: Replicas, tau: float) -> Columns:
        name = stage.name
        found = mixing((own.summary, prior.summary)) | {"start": contrasts.start(own, prior)}
        columns = {diagnostic(name, check): values for check, values in found.items()}
        if stage in self.layout.ends:
            split = contrasts.split_in_error(own, prior, tau)
            columns[diagnostic(name, "split", f"{name}_error")] = split
        if stage == NETWORK and self.observables:
            shifts, apart = contrasts.split_in_observables(own, prior, tau)
            for k, label in enumerate(self.observables):
                columns[diagnostic(name, "start", label)] = shifts[:, k]
                columns[diagnostic(name, "split", label)] = shifts[:, k] * apart[:, k]
        return columns


class Estimator(Experiment, ABC):
    name: ClassVar[str]
    fewest_chains: ClassVar[int] = 2
    plain: ClassVar[bool] = True
    """Whether it needs no approximation of the posterior, which could be a poor one."""
    has_draws: ClassVar[bool] = True
    """Whether it draws the network's weights, as observables need."""

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        """Say whether `auto` may take it. The first in the registry that suits is tried."""
        return False

    @classmethod
    def build(cls, problem: Problem, *, with_path: bool) -> "Estimator":
        """Make one, or raise ConfigError. Without the path, only the errors are wanted."""
        return cls(problem)

    @classmethod
    def require_matched(cls, problem: Problem) -> None:
        reason = f"{cls.name} needs a teacher like the student; use auto"
        refuse(not problem.matched, reason, "estimator")

    @property
    def errors_in_place(self) -> tuple[str, ...]:
        """Name the errors that it gives in place of the network's and the GLM's, if it does. The
        budget then aims at these, and they get the same safeguards."""
        return ()

    def default_nodes(self) -> int:
        return 1

    def layout(self, nodes: int | None) -> Layout:
        """Give the stages for a path with `nodes` nodes, or for the errors alone if None."""
        glm = Stage("glm", "fixed", stream=int(not self.problem.coupled), low=1.0, high=1.0)
        return Layout(self.problem.student.many_modes or self.problem.mismatched, glm)

    def stored_name(self, layout: Layout) -> str:
        """Give the name that the plan shows."""
        return self.name

    def piloted(self, layout: Layout) -> list[Stage]:
        """List the stages that the pilot tunes."""
        return [stage for stage in layout.stages if not stage.check_only]

    def borrow(self, layout: Layout, stage: Stage, tunings: Mapping[Stage, Tuning]) -> Tuning:
        """Tune any other stage. A node is no harder than the stratum that leads up to it."""
        tuning = tunings[layout.path[layout.nodes.index(stage)]]
        draws = math.ceil(LEAST_DRAWS_PER_TAU * tuning.autocorrelation_time)
        return replace(tuning, draws=min(draws, tuning.draws))

    def draws_per_tau(self, layout: Layout, stage: Stage) -> tuple[float, float]:
        """Give a chain's length in autocorrelation times, without and with tempered transitions."""
        return (24, 16) if self.problem.student.classifies else (LEAST_DRAWS_PER_TAU, 5)

    def log_weight_variance(self, layout: Layout) -> float | None:
        """If it anneals for ln Z, give the variance that the log weights should have."""
        return None

    def calibrate(self, sampler: Sampler, pilot: PilotState) -> Calibration:
        """Fit on the pilot's datasets. Used on other datasets, a fit adds no bias."""
        return Calibration({})

    def roles(self, layout: Layout, stage: Stage, tuning: Tuning, indices: np.ndarray) -> Roles:
        """Say which of these datasets get chains of each role at this stage, and their schedule."""
        checked = layout.checked(indices)
        if self.problem.mismatched:
            return {MAIN: (checked, tuning.schedule(from_prior=True))}
        roles = {MAIN: (checked | (not stage.check_only), tuning.schedule())}
        if stage.kind == "fixed":
            roles[PRIOR] = layout.from_prior(stage, indices), tuning.schedule(from_prior=True)
        return roles

    @abstractmethod
    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        """Give one number a dataset for each estimate, whose mean over datasets is the quantity.
        Name them with `sides`: the budget and the checks look for both errors and their gap."""

    def conclude(
        self, records: pd.DataFrame, plan: Plan, estimates: Mapping[str, Estimate]
    ) -> Conclusion:
        """Say whether the chains behind these records can be trusted."""
        return Conclusion(checks.review(records, plan.stages, coupled=self.problem.coupled))

    def operations(self, costs: Costs, plan: Plan) -> float:
        """Count the operations of one record, on average past the first datasets, all checked."""
        layout, later, total = self.layout(plan.t_nodes), np.arange(64, 128), 0.0
        for stage in layout.stages:
            roles = self.roles(layout, stage, plan.stages[stage.name], later).values()
            total += sum(wanted.mean() * costs.chains_of(schedule) for wanted, schedule in roles)
        return total

    def lay_out(self, config: CompareConfig) -> tuple[int | None, Layout]:
        """Give the number of nodes that a config asks for, and their layout."""
        nodes = (config.t_nodes or self.default_nodes()) if config.with_path else None
        return nodes, self.layout(nodes)

    def jobs(
        self, plan: Plan, source: DatasetStream, indices: np.ndarray
    ) -> tuple[dict[tuple[str, Stage], ChainJob], dict[tuple[str, Stage], np.ndarray]]:
        """Give the chains of these datasets by role and stage, and which datasets have each."""
        layout, jobs, rows = self.layout(plan.t_nodes), {}, {}
        for stage in layout.stages:
            tuning = plan.stages[stage.name]
            for role, (wanted, schedule) in self.roles(layout, stage, tuning, indices).items():
                rows[role, stage] = wanted
                if wanted.any():
                    cases = self.cases(source, stage, indices[wanted], tuning.step_size)
                    jobs[role, stage] = ChainJob(cases, schedule)
        return jobs, rows

    def run_chains(
        self, sampler: Sampler, plan: Plan, source: DatasetStream, indices: np.ndarray
    ) -> ChainOutputs:
        layout, (jobs, rows) = self.layout(plan.t_nodes), self.jobs(plan, source, indices)
        by_role: dict[str, dict[Stage, Replicas]] = defaultdict(dict)
        for (role, stage), replicas in sampler.sample(jobs).items():
            by_role[role][stage] = replicas
        labels = [label for each in self.observables for label in each.labels]
        return ChainOutputs(self.problem, labels, layout, plan, source, indices, by_role, rows)

    def measure(
        self, sampler: Sampler, program: str, source: DatasetStream, wanted: Copies, stride: int
    ) -> dict[Stage, Columns]:
        """Run one of its `programs`, and give what that measures with the axes (copy, dataset).
        The copies draw from streams that are `stride` apart."""
        jobs = {}
        for stage, (indices, count) in wanted.items():
            copies = (replace(stage, stream=stage.stream + k * stride) for k in range(1, count + 1))
            jobs[stage] = join(self.cases(source, each, indices, 0.0) for each in copies)
        return {
            stage: {k: x.reshape(wanted[stage][1], -1, *x.shape[1:]) for k, x in found.items()}
            for stage, found in sampler.evaluate(program, jobs).items()
        }

    def columns(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        """Give the estimates, the observables and the diagnostics."""
        columns = {CHECKED: outputs.checked} | self.reduce(outputs, sampler)
        return columns | outputs.observable_columns() | outputs.diagnostic_columns()

    def records(self, outputs: ChainOutputs, sampler: Sampler) -> pd.DataFrame:
        # A chain that overflowed leaves non-finite records, which the checks report.
        with np.errstate(invalid="ignore", over="ignore"):
            columns = self.columns(outputs, sampler)
        return pd.DataFrame(columns, index=pd.Index(outputs.indices, name="dataset"))


def candidates(config: CompareConfig, problem: Problem) -> Iterator[Estimator]:
    """Build the estimator that the config names or, for `auto`, each that suits the problem."""
    for name, address in ESTIMATORS.items():
        if config.estimator not in ("auto", name):
            continue
        kind = resolve_name(address)
        few = (config.chains or kind.fewest_chains) < kind.fewest_chains
        blind = not kind.has_draws and config.departures("observables", "overlaps")
        if config.estimator == name:
            refuse(few, f"{name} needs {kind.fewest_chains} or more", "chains", "estimator")
            refuse(blind, f"{name} draws no weights; use auto", "estimator")
        if config.estimator == name or (not (few or blind) and kind.suits(problem)):
            yield kind.build(problem, with_path=config.with_path)
