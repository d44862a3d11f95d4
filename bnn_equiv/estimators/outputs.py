"""The finished chains of some datasets, and the diagnostics that join each record."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bnn_equiv.diagnostics import contrasts
from bnn_equiv.diagnostics.mixing import mixing, movement
from bnn_equiv.estimators.plan import Layout, Plan
from bnn_equiv.problems.cases import NETWORK, DatasetStream, Points, Stage
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import Columns, diagnostic
from bnn_equiv.sampling.summary import Replicas

MAIN, PRIOR = "main", "prior"
"""The roles of chains. The main ones make the estimates, and start at the teacher unless it differs
from the student. Those from the prior check them, at the stations of some datasets."""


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
        columns: Columns = {}
        for stage in self.chains:
            columns |= self.padded(self._among_themselves(stage), self.rows[MAIN, stage])
            if stage in self.by_role[PRIOR]:
                rows = self.rows[PRIOR, stage]
                columns |= self.padded(self._against_prior(stage, rows), rows)
        return columns

    def _among_themselves(self, stage: Stage) -> Columns:
        own, matched = self.chains[stage], self.problem.matched
        found = movement(own.summary, own.schedule)
        found |= contrasts.nishimori(own) if matched else mixing((own.summary,))
        columns = {diagnostic(stage.name, name): values for name, values in found.items()}
        if not matched and stage in self.layout.ends:
            columns[_split(stage)] = contrasts.split_from_prior(own, self._tau(stage))
        return columns

    def _against_prior(self, station: Stage, rows: np.ndarray) -> Columns:
        own, prior = self.chains[station], self.by_role[PRIOR][station]
        own, tau = own.select(rows[self.rows[MAIN, station]]), self._tau(station)
        found = mixing((own.summary, prior.summary)) | {"start": contrasts.start(own, prior)}
        columns = {diagnostic(station.name, name): values for name, values in found.items()}
        if station in self.layout.ends:
            columns[_split(station)] = contrasts.split_in_error(own, prior, tau)
        if station == NETWORK and self.observables:
            shifts, apart = contrasts.split_in_observables(own, prior, tau)
            for k, label in enumerate(self.observables):
                columns[diagnostic(station.name, "start", label)] = shifts[:, k]
                columns[diagnostic(station.name, "split", label)] = shifts[:, k] * apart[:, k]
        return columns

    def _tau(self, stage: Stage) -> float:
        return self.plan.stages[stage.name].autocorrelation_time


def _split(station: Stage) -> str:
    return diagnostic(station.name, "split", f"{station.name}_error")
