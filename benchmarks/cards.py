"""How full the batches of simulated cards are. These are counts, and say nothing of speed.

The pilot's trials are really run, on the CPU. The rounds then follow from its plan.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks import cuda
from benchmarks.sheet import Sheet
from bnn_equiv.commands.compare import next_round, set_up
from bnn_equiv.config.resolve import resolve
from bnn_equiv.estimators.estimator import Estimator
from bnn_equiv.estimators.plan import Plan
from bnn_equiv.execution import hardware
from bnn_equiv.execution.executor import Executor, Monitor
from bnn_equiv.execution.resources import Resources
from bnn_equiv.execution.sampler import ChainJob, Sampler
from bnn_equiv.pilot.planning import make_plan, pilot_for
from bnn_equiv.problems.building import sized
from bnn_equiv.problems.cases import DatasetStream
from bnn_equiv.runs.budget import DEFAULT_SECONDS, FIRST_CHECK, Need

MANY = 4096


class Card(NamedTuple):
    memory: int
    count: int = 1

    def set_up(self, options: Mapping[str, Any]) -> tuple[Estimator, Resources]:
        """Set up `compare` as so many such cards would."""
        devices = hardware.find_devices("cpu")[:1] * self.count
        with (
            patch.object(hardware, "accelerates", lambda _: True),
            patch.object(hardware, "device_memory", lambda _: int(cuda.JAX_SHARE * self.memory)),
            patch.object(hardware, "find_devices", lambda _: devices),
        ):
            estimator, resources = set_up(sized(resolve(None, options)))
        return estimator, resources._replace(hardware=_Simulated(*resources.hardware))


class _Simulated(hardware.Hardware):
    accelerated = True


CARDS = {
    "T4": Card(15 * 2**30),
    "H100": Card(cuda.H100_MEMORY),
    "8 H100": Card(cuda.H100_MEMORY, 8),
}


@dataclass
class Count:
    real: float = 0.0
    """The operations that the chains need."""
    done: float = 0.0
    """Those of the batches, with all padding, idle rows and masked steps."""
    steps: int = 0
    """Those that are taken one after another."""
    batches: int = 0

    def add(self, sampler: Sampler, jobs: Iterable[ChainJob]) -> None:
        work, costs = [(job.schedule, len(job.cases.t)) for job in jobs], sampler.costs
        self.real += sum(count * costs.chains_of(schedule) for schedule, count in work)
        for packed in sampler.packed(work):
            self.done += sum(packed.counts) * costs.chains_of(packed)
            self.steps, self.batches = self.steps + packed.all_steps, self.batches + 1


class _NoCompiler(Monitor):
    def compile(self, *executors: Executor) -> None:
        for executor in executors:
            executor.programs = {"nothing": None}


class Counted(Sampler):
    """It packs as the card would, counts, and leaves the work to a sampler on the CPU."""

    def __init__(self, card: Card, options: Mapping[str, Any], worker: Sampler) -> None:
        self.estimator, resources = card.set_up(options)
        super().__init__(self.estimator, resources, _NoCompiler())
        self.config, self.evaluate = sized(resolve(None, options)), worker.evaluate
        self.trials, self._worker = Count(), worker

    def sample(self, jobs: Mapping[Any, ChainJob]) -> dict[Any, Any]:
        self.trials.add(self, jobs.values())
        return self._worker.sample(jobs)

    def plan(self, time_limit: float) -> Plan:
        pilot = pilot_for(self.estimator, self, self.config, time_limit)
        pilot.prepare()
        return make_plan(self.estimator, pilot, self.config)

    def rounds(self, plan: Plan, datasets: int, seconds: float = math.inf) -> Count:
        count, done = Count(), 0
        while done < datasets:
            rounds = next_round(self.estimator, self, plan, Need(done, datasets, seconds))
            indices = np.arange(done, done := min(rounds.around(done)[1], datasets))
            count.add(self, self.estimator.jobs(plan, DatasetStream(0), indices)[0].values())
        return count


def measure(device: str, repeats: int, sizes: Iterable[int] = (32, 128)) -> Sheet:
    header = ["d", "cards", "batch: pilot, rounds", "batches after the pilot", "real, %: pilot"]
    header += ["whole run", f"{MANY:,} datasets", "their serial steps", "launches a step"]
    sheet, wholes, pilots, shares = Sheet("Simulated cards", header), [], [], []
    for d in sizes:
        options, plans, serial = {"d": d, "p": d, "n": 2 * d}, {}, {}
        worker = Sampler(*set_up(sized(resolve(None, options | {"device": "cpu"}))))
        worker.executor.compile()
        for name, card in CARDS.items():
            sampler = Counted(card, options, worker)
            plans[name], trials = sampler.plan(DEFAULT_SECONDS), sampler.trials
            first = sampler.executor.batching.size
            run = sampler.rounds(plans[name], FIRST_CHECK, DEFAULT_SECONDS)
            batches = f"{first}, {sampler.executor.batching.size}", run.batches
            pilots.append(round(100 * trials.real / trials.done))
            wholes.append(round(100 * (trials.real + run.real) / (trials.done + run.done)))
            long = sampler.rounds(plans[name], MANY)
            serial[name], real = (
                long.steps,
                (pilots[-1], wholes[-1], round(100 * long.real / long.done)),
            )
            launches = _launches(options) if name == "H100" else ""
            sheet.add(d, name, *batches, *real, f"{serial[name]:,}", launches)
        shares.append(round(serial["8 H100"] / serial["H100"], 2))
    sheet.at_least("real operations of `compare` on simulated cards", min(wholes), 80, "%")
    sheet.at_least("real operations of its pilot", min(pilots), 50, "%")
    sheet.at_most("serial steps of eight simulated cards against one", max(shares), 0.25, "times")
    return sheet


def _launches(options: dict[str, Any]) -> int | str:
    if not cuda.installed():
        return "needs scripts/cuda_compiler"
    return cuda.compiled(options | {"only": ["step"]})["programs"]["step"]["launches"]
