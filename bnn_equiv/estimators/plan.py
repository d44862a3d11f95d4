"""The layout of a record's stages, and the plan that the pilot makes for them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bnn_equiv.config.resolve import json_data
from bnn_equiv.diagnostics.findings import Finding
from bnn_equiv.problems.cases import NETWORK, DatasetStream, Stage
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.sampling.schedule import Tuning
from bnn_equiv.sampling.summary import Replicas

Coefficients = dict[str, dict[str, list[float]]]
"""The coefficients of control variates, by stage and then by quantity."""
CHECKED_ONE_IN = 8
"""After the first datasets, one in so many is checked. A round of as many batches fills one."""


class Aim(NamedTuple):
    """Records with this standard deviation, or this share of their mean, are precise enough for the
    shortest run to meet its target. Work that makes them more precise would only delay it."""

    sd: float
    relative_sd: float

    def variance(self, mean: float) -> float:
        return max(self.sd, self.relative_sd * abs(mean)) ** 2


class Layout(NamedTuple):
    """All stages of a run."""

    checks_all: bool
    """Whether every dataset is checked from overdispersed starts."""
    glm: Stage | None = None
    """The stage at t = 1, unless the GLM needs no chains."""
    nodes: tuple[Stage, ...] = ()
    """The fixed t between the network and the GLM. There are none if only errors are measured."""
    path: tuple[Stage, ...] = ()
    """The strata of the path: before, between and after the nodes."""
    noises: tuple[Stage, ...] = ()
    """The strata of the I-MMSE integral, in which the GLM's noise falls from infinity to Δ."""
    further: tuple[Stage, ...] = ()
    """An estimator's own stages, such as those that show the student only some of the samples."""
    sizes: tuple[int, ...] = ()
    """The numbers of samples along the learning curve, if there is one. The last is n."""
    starts: tuple[str, ...] = ()
    """If there are any, the chains set out from these, and are neither annealed nor tempered."""
    network: Stage | None = NETWORK
    """The stage at t = 0, unless the network needs no chains."""

    @property
    def ends(self) -> list[Stage]:
        return [end for end in (self.network, self.glm) if end]

    @property
    def stages(self) -> list[Stage]:
        return [*self.ends, *self.nodes, *self.path, *self.noises, *self.further]

    def checked(self, indices: np.ndarray) -> np.ndarray:
        """Say which datasets also get chains from the prior, and the nodes that are only checks."""
        return (indices < 32) | (indices % CHECKED_ONE_IN == 0) | self.checks_all

    def from_prior(self, stage: Stage, indices: np.ndarray) -> np.ndarray:
        """Say which datasets get chains from the prior here. Nodes that only check take turns."""
        checked = self.checked(indices)
        if not stage.check_only or self.checks_all:
            return checked
        turn = np.where(indices < 32, indices, indices // CHECKED_ONE_IN) % len(self.nodes)
        return checked & (turn == self.nodes.index(stage))


class Tuned(NamedTuple):
    """How a stage's chains are to run, and the last trial that the pilot made of them."""

    tuning: Tuning
    trial: Replicas


class PilotState(NamedTuple):
    """What the pilot hands to an estimator, once it has tuned the chains."""

    source: DatasetStream
    """The pilot's own datasets."""
    layout: Layout
    tuned: Mapping[Stage, Tuned]
    allowance: float
    """About the most operations that the fits may take."""
    aim: Aim | None
    """None if the run has no target."""


class Calibration(NamedTuple):
    """What an estimator fits on the pilot's datasets."""

    coefficients: Coefficients
    input_sets: int = 0
    """The sets of inputs that one record averages over at t = 0, without chains."""
    outdone: bool = False
    """Whether the plain posterior variance would give the error at a lower cost. If so, `auto`
    turns to an estimator that uses it."""


class Conclusion(NamedTuple):
    """What an estimator makes of all records together."""

    findings: list[Finding]
    estimates: Mapping[str, Estimate] = {}
    """Those that are no mean of a column."""
    diagnostics: Mapping[str, dict[str, float]] = {}
    """The same for diagnostics, by stage."""


@dataclass(frozen=True)
class Plan:
    """With the config and an index, it fixes a record. Its fields' names are stored keys."""

    sampler: str
    estimator: str
    precision: str
    chains: int
    test_points: int
    t_nodes: int | None
    """None if only the errors are measured."""
    stages: dict[str, Tuning]
    input_sets: int
    controls: Coefficients
    observable_centres: list[float]
    """A rough value of each entry of the observables."""
    spreads: dict[str, list[float]] | None = None
    """The moments of the pilot's own records, by column, if the run is to be short."""
    cut_to: float | None = None
    """The time limit, if the trials or the chains were cut short to keep it."""
    mended: list[dict[str, Any]] | None = None
    """Each entry has new tunings of some `stages`, which hold after its number of `datasets`."""

    @property
    def mended_after(self) -> int:
        """Count the datasets that came before the last mending."""
        return self.mended[-1]["datasets"] if self.mended else 0

    def latest(self) -> "Plan":
        """Give the plan for the next datasets, with all that has been mended."""
        stages = {k: x for each in self.mended or () for k, x in each["stages"].items()}
        tunings = {name: Tuning.from_dict(x) for name, x in stages.items()}
        return replace(self, stages=self.stages | tunings)

    def to_dict(self) -> dict[str, Any]:
        stages = {name: tuning.to_dict() for name, tuning in self.stages.items()}
        unused = {name for name in ("cut_to", "mended") if not getattr(self, name)}
        return json_data(
            {k: x for k, x in asdict(self).items() if k not in unused} | {"stages": stages}
        )

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Plan":
        stages = {name: Tuning.from_dict(stage) for name, stage in data["stages"].items()}
        data = data | {"t_nodes": data.get("t_nodes"), "stages": stages}
        return cls(**data)
