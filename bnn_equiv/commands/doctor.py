"""The command `doctor`: whether this installation gives right answers on a device, and how fast."""

import json
import time
from dataclasses import dataclass

import jax
import numpy as np
from scipy.stats import multivariate_normal

from bnn_equiv.commands.compare import set_up
from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sampling import ErrorConfig
from bnn_equiv.estimators.errors import exact_glm
from bnn_equiv.execution.hardware import Hardware
from bnn_equiv.execution.sampler import ChainJob, Sampler
from bnn_equiv.problems.cases import NETWORK, DatasetStream
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.averaging import Estimate, normal
from bnn_equiv.results.result import Result
from bnn_equiv.sampling.schedule import Schedule

PROBLEM = {"d": 48, "p": 48, "n": 96, "estimator": "general", "datasets": 96}
"""The general estimator samples the GLM, whose error is also known in closed form."""
LARGEST_ROUNDING = 1e-4
"""This lies between the relative errors that float32 and TF32 leave in the library's results."""
LINEAR_NETWORK = {"d": 10, "p": 5, "n": 20, "noise": 0.1, "activation": "linear", "datasets": 2048}
KNOWN_GAPS = {"error_gap": normal(-0.0029766, 2.8e-6), "free_entropy_gap": normal(0.017274, 3.3e-5)}
"""Given |a|² this network is a GLM, so its gaps are a quadrature over |a|², here averaged over
400,000 datasets. The tests repeat that. The network's kernel is the GLM's, so a run owes the whole
of both gaps to its chains."""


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
    library_error: float
    """The largest relative difference between the library's results and NumPy's in float64."""
    sampled_gaps: dict[str, Estimate]
    known_gaps: dict[str, Estimate]
    """These and the sampled ones are those of a small linear network."""

    def to_json(self) -> str:
        return json.dumps(vars(self), indent=2, allow_nan=False)

    def __repr__(self) -> str:
        sizes = "d = {d}, p = {p}, n = {n}".format(**PROBLEM)
        sampled = str(self.sampled_glm_error or "nan")
        return "\n".join(
            [
                "versions: " + ", ".join(f"{name} {x}" for name, x in self.versions.items()),
                "devices: " + ", ".join(self.devices),
                f"oracle: at {sizes} the sampled GLM has the error "
                f"{sampled}; exactly, {self.exact_glm_error:.5f}",
                *(
                    f"oracle: a linear network has the {name} {x!s}; "
                    f"by quadrature, {self.known_gaps[name]!s}"
                    for name, x in self.sampled_gaps.items()
                ),
                f"oracle: the library differs from NumPy by {self.library_error:.1e} at most",
                f"step: {1e6 * self.step_s:.3g} microseconds a chain in {self.precision}, "
                f"{self.batch_chains} chains at a time",
                f"status: {self.status}",
            ]
        )


def doctor(device: str = "auto", precision: str = "auto", quiet: bool = False) -> Checkup:
    """Run two small problems with known answers on a device, and time one step.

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
    options = {"device": device, "precision": precision, "quiet": quiet}
    config = resolve(None, PROBLEM | options, ErrorConfig)
    result, sampler = COMMANDS["error"].run(config), Sampler(*set_up(config))
    network = COMMANDS["compare"].run(resolve(None, LINEAR_NETWORK | options))
    executor = sampler.executor
    executor.resize(executor.batching.most)
    executor.compile()
    sampled, exact = result.estimates.get("glm_error"), exact_glm(sampler.problem).error
    faults = [f"The network's {name} misses its quadrature" for name in missed_gaps(network)]
    if not _meets(sampled, normal(exact, 0.0), reach=4e-3):
        faults.append("The sampled GLM misses its closed form")
    if not (rounding := library_error(sampler.problem, executor.hardware)) < LARGEST_ROUNDING:
        faults.append("The library misses its values in NumPy")
    return Checkup(
        status="ok" if result.status == network.status == "ok" and not faults else "unreliable",
        warnings=[
            *result.warnings,
            *network.warnings,
            *(f"{fault}: trust no result from this device." for fault in faults),
        ],
        versions=result.environment["versions"],
        devices=[f"{each.device_kind} ({each})" for each in executor.hardware.devices],
        precision=executor.hardware.precision,
        sampled_glm_error=sampled,
        exact_glm_error=exact,
        step_s=min(step_seconds(sampler, 256) for _ in range(3)),
        batch_chains=executor.batching.size * sampler.costs.chains,
        library_error=float(np.nan_to_num(rounding, nan=1.0)),
        sampled_gaps={k: x for k, x in network.estimates.items() if k in KNOWN_GAPS},
        known_gaps=KNOWN_GAPS,
    )


def missed_gaps(result: Result) -> list[str]:
    """Name the gaps of the LINEAR_NETWORK that are off, or too vague to tell from their half."""
    found = result.estimates
    return [k for k, x in KNOWN_GAPS.items() if not _meets(found.get(k), x, abs(x.value) / 2)]


def _meets(found: Estimate | None, known: Estimate, reach: float) -> bool:
    """Say whether the two lie within four standard errors, and those within this `reach`."""
    return bool(found and abs(found.value - known.value) < 4 * np.hypot(found.se, known.se) < reach)


def library_error(problem: Problem, hardware: Hardware) -> float:
    """Draw a dataset of the PROBLEM and evaluate its posterior, in a `jit` like a user's own. Give
    the largest relative error of the teacher's outputs, the predictions and the log-density."""

    def evaluate(key: jax.Array) -> tuple:
        data, teacher = problem.draw(key)
        posterior = problem.posterior(data)
        q, truth = posterior.position(teacher), problem.teacher_prediction(teacher, data)
        return data, teacher.layers, (truth, posterior.predict(q), posterior.logdensity(q))

    with hardware.active():
        outputs = jax.jit(evaluate)(jax.random.key(0))
    (X, y, X_test), (W, a), found = jax.tree.map(lambda x: np.asarray(x, float), outputs)
    F, F_test = (np.tanh(rows @ W.T) / np.sqrt(len(W)) for rows in (X, X_test))
    C = F @ F.T + problem.student.noise * np.eye(len(y))
    density = multivariate_normal(cov=C).logpdf(y) - np.sum(W**2) / 2
    known = F_test @ a, F_test @ F.T @ np.linalg.solve(C, y), density
    pairs = zip(found, known, strict=True)
    return float(np.max([np.linalg.norm(x - exact) / np.linalg.norm(exact) for x, exact in pairs]))


def step_seconds(sampler: Sampler, steps: int) -> float:
    """Time one chain's step, from how much longer trajectories take with `steps` more steps."""
    size, model = sampler.executor.batching.size, sampler.problem.student
    cases = DatasetStream(0).cases(model, NETWORK, np.arange(size), 1 / steps)

    def seconds(count: int) -> float:
        started = time.perf_counter()
        sampler.sample({0: ChainJob(cases, Schedule(count, 3, 1))})
        return time.perf_counter() - started

    return (seconds(1 + steps) - seconds(1)) / (4 * steps * size * sampler.costs.chains)
