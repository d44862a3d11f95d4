"""The plan: all that the pilot decided. With the config and an index, it fixes a record."""

from dataclasses import asdict, dataclass
from typing import Any

from bnn_equiv.results.result import json_data
from bnn_equiv.sampling.adaptation import Tuning


@dataclass(frozen=True)
class Plan:
    sampler: str
    estimator: str
    precision: str
    chains: int
    test_points: int
    t_nodes: int | None
    """None if only the errors are measured."""
    stages: dict[str, Tuning]
    input_sets: int
    """For the gp estimator, the sets of inputs in one record at t = 0; each node has one."""
    controls: dict[str, dict[str, list[float]]]
    """The slopes of the regressions on controls, by station and quantity."""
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
