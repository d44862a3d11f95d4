"""The plan: all that the pilot decided. With the config and an index, it fixes a record."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from bnn_equiv.results.result import json_data
from bnn_equiv.sampling.adaptation import Tuning
from bnn_equiv.sampling.replicas import Replicas

Coefficients = dict[str, dict[str, list[float]]]
"""The coefficients of control variates, by stage and then by quantity."""


class Tuned(NamedTuple):
    """How a stage's chains are to run, and the last trial that the pilot made of them."""

    tuning: Tuning
    trial: Replicas


class Calibration(NamedTuple):
    """What an estimator fits on the pilot's datasets."""

    coefficients: Coefficients
    input_sets: int = 0
    """The sets of inputs that one record averages over at t = 0, without chains."""


@dataclass(frozen=True)
class Plan:
    """Its fields' names are stored keys."""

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

    def to_dict(self) -> dict[str, Any]:
        stages = {name: tuning.to_dict() for name, tuning in self.stages.items()}
        return json_data(asdict(self) | {"stages": stages})

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Plan":
        stages = {name: Tuning.from_dict(stage) for name, stage in data["stages"].items()}
        data = data | {"t_nodes": data.get("t_nodes"), "stages": stages}
        return cls(**data)
