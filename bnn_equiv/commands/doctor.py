"""The command `doctor`: whether this installation gives right answers on a device, and how fast."""

import json
import time
from dataclasses import dataclass

import numpy as np

from bnn_equiv.commands.compare import run, set_up
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sampling import ErrorConfig
from bnn_equiv.estimators.errors import exact_glm
from bnn_equiv.execution.sampler import Job, Sampler
from bnn_equiv.problems.cases import NETWORK, Source
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.reports.text import with_error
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
    """Run a small problem with a known answer on a device, and time one step.

    Parameters
    ----------
    device
        auto, cpu, gpu or tpu.
    precision
        auto, float32 or float64.
    quiet
        Show no progress.

    Examples
    --------
    >>> doctor(device="cpu", quiet=True).status
    'ok'
    """
    options = PROBLEM | {"device": device, "precision": precision, "quiet": quiet}
    config = resolve(None, options, ErrorConfig)
    result, sampler = run(config), Sampler(*set_up(config))
    executor = sampler.executor
    executor.compile()
    sampled, exact = result.estimates.get("glm_error"), exact_glm(sampler.problem).error
    right = sampled is not None and abs(sampled.value - exact) < 4 * sampled.se < 4 * LARGEST_SE
    wrong = "The sampled GLM misses its closed form: trust no result from this device."
    return Checkup(
        status="ok" if right and result.status == "ok" else "unreliable",
        warnings=result.warnings + ([] if right else [wrong]),
        versions=result.environment["versions"],
        devices=[f"{each.device_kind} ({each})" for each in executor.hardware.devices],
        precision=executor.hardware.precision,
        sampled_glm_error=sampled,
        exact_glm_error=exact,
        step_s=min(step_seconds(sampler, 256) for _ in range(3)),
        batch_chains=executor.batching.size * sampler.costs.chains,
    )


def step_seconds(sampler: Sampler, steps: int, t: float = 0.0) -> float:
    """Time one chain's step, from how much longer trajectories take with `steps` more steps."""
    size, model = sampler.executor.batching.size, sampler.problem.student
    cases = Source(0).cases(model, NETWORK, np.arange(size), 1 / steps)._replace(t=np.full(size, t))

    def seconds(count: int) -> float:
        started = time.perf_counter()
        sampler.sample({0: Job(cases, Schedule(count, 3, 1))})
        return time.perf_counter() - started

    return (seconds(1 + steps) - seconds(1)) / (4 * steps * size * sampler.costs.chains)
