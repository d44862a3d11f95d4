"""The command `doctor`: whether this installation gives right answers on a device, and how fast."""

import json
import time
from dataclasses import dataclass

import numpy as np

from bnn_equiv.commands.compare import run
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sampling import ErrorConfig
from bnn_equiv.estimators.harvest import exact_glm
from bnn_equiv.execution.engine import Engine, Job
from bnn_equiv.problems.cases import Source
from bnn_equiv.problems.stages import NETWORK
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.reports.text import with_error
from bnn_equiv.runs.setup import build_engine
from bnn_equiv.sampling.schedule import Schedule

PROBLEM = {"d": 48, "p": 48, "n": 96, "estimator": "general", "datasets": 96}
"""The general estimator samples the GLM, whose error is also known in closed form."""
LARGEST_SE = 1e-3


@dataclass(frozen=True)
class Checkup:
    status: str
    warnings: list[str]
    versions: dict[str, str]
    devices: list[str]
    precision: str
    sampled_glm_error: Estimate | None
    exact_glm_error: float
    step_s: float
    """For one gradient step of one chain, within a full batch."""
    batch_chains: int

    def to_json(self) -> str:
        return json.dumps(vars(self), indent=2, allow_nan=False)

    def __repr__(self) -> str:
        sizes = "d = {d}, p = {p}, n = {n}".format(**PROBLEM)
        sampled = with_error(self.sampled_glm_error) or "nan"
        return "\n".join(
            [
                "versions: " + ", ".join(f"{name} {x}" for name, x in self.versions.items()),
                "devices: " + ", ".join(self.devices),
                f"oracle: at {sizes} the sampled GLM has the error "
                f"{sampled}; exactly, {self.exact_glm_error:.5f}",
                f"step: {1e6 * self.step_s:.3g} microseconds a chain in {self.precision}, "
                f"{self.batch_chains} chains at a time",
                f"status: {self.status}",
            ]
        )


def doctor(device: str = "auto", precision: str = "auto", quiet: bool = False) -> Checkup:
    """Run a small problem with a known answer on `device`, and time one step. Check `status`."""
    options = PROBLEM | {"device": device, "precision": precision, "quiet": quiet}
    config = resolve(None, options, ErrorConfig)
    result, engine = run(config), build_engine(config)
    engine.compile()
    sampled, exact = result.estimates.get("glm_error"), exact_glm(engine.experiment).error
    right = sampled is not None and abs(sampled.value - exact) < 4 * sampled.se < 4 * LARGEST_SE
    wrong = "The sampled GLM misses its closed form: trust no result from this device."
    return Checkup(
        status="ok" if right and result.status == "ok" else "unreliable",
        warnings=result.warnings + ([] if right else [wrong]),
        versions=result.environment["versions"],
        devices=[f"{each.device_kind} ({each})" for each in engine.hardware.devices],
        precision=engine.hardware.precision,
        sampled_glm_error=sampled,
        exact_glm_error=exact,
        step_s=min(step_seconds(engine, 256) for _ in range(3)),
        batch_chains=engine.batching.size * engine.costs.chains,
    )


def step_seconds(engine: Engine, steps: int, t: float = 0.0) -> float:
    """Of one chain, from how much longer a batch's trajectories take with `steps` more steps."""
    size, model = engine.batching.size, engine.experiment.problem.student
    cases = Source(0).cases(model, NETWORK, np.arange(size), 1 / steps)._replace(t=np.full(size, t))

    def seconds(count: int) -> float:
        started = time.perf_counter()
        engine.sample({0: Job(cases, Schedule(count, 3, 1))})
        return time.perf_counter() - started

    return (seconds(1 + steps) - seconds(1)) / (4 * steps * size * engine.costs.chains)
