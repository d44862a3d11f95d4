"""The pilot sizes the trials of all stages, runs them side by side, and keeps to its share.

Counts of operations set a trial's size, so that a plan follows from the config alone. The clock
enters only to stop a pilot that would break the time limit.
"""

import math
from collections.abc import Callable, Generator, Mapping
from typing import NamedTuple

import numpy as np

from bnn_equiv.config.sampling import SamplingOptions
from bnn_equiv.execution.costs import Costs
from bnn_equiv.execution.executor import Key, Outcome
from bnn_equiv.execution.sampler import ChainJob, Sampler
from bnn_equiv.problems.cases import Cases
from bnn_equiv.sampling.schedule import Schedule, Temperatures
from bnn_equiv.sampling.summary import Replicas

SHARE = 0.6
"""For each second of the time limit, a pilot aims at the work of this many seconds of one typical
core, which two cores do in under a third of the limit. It stops at this share of the limit."""
MOST_OPERATIONS, USUAL_SECONDS = 1e12, 600
"""Without a time limit, or with one up to the second number, a CPU's pilot aims at no more than the
first. This grows in proportion to a longer limit and to a faster device."""
LAUNCH_SECONDS = 1e-4
"""A step on an accelerator takes at least this long, however small it is."""

FIRST_WORK = "the pilot and the first datasets"

CasesOf = Callable[[np.ndarray, float], Cases]
"""It gives one stage's cases, from the indices of their datasets and a step size."""


class Trial(NamedTuple):
    job: ChainJob
    least: ChainJob | None = None
    """What is run in its place when the time is up, if no chain could be planned without it."""


Trials = Generator[Trial, Replicas | None, Outcome]
"""It yields a trial and is sent the outcome, or None if there was no time for it. In this way many
stages share the device."""


def essential(job: ChainJob) -> Trials[Replicas]:
    """Run a trial even if the time is up."""
    outcome = yield Trial(job, job)
    assert outcome is not None
    return outcome


def trial_datasets(operations: float) -> int:
    """Count the datasets of a trial in which each takes these `operations`. The larger a problem,
    the more alike its datasets are and the more entries each statistic pools, so fewer of them
    give the same relative error."""
    return int(np.clip(2.4e5 / math.sqrt(operations), 2, 32))


def share_of(costs: Costs, time_limit: float | None, stages: int, speed: int = 1) -> float:
    """Count the operations that a pilot aims not to pass. The device is as fast as `speed` cores,
    if one step of a typical trial at all `stages` keeps it busy."""
    cases = stages * trial_datasets(100 * costs.step)
    speed = min(speed, max(int(cases * costs.step / (LAUNCH_SECONDS * costs.rate)), 1))
    limit = time_limit or math.inf
    longer = max(limit / USUAL_SECONDS, 1) if math.isfinite(limit) else 1
    return speed * min(max(SHARE * limit, 1) * costs.rate, longer * MOST_OPERATIONS)


def ceiling_for(costs: Costs, time_limit: float, speed: float) -> float:
    """Give the operations past which a trial dwarfs the time limit, at the `speed` of that many
    cores. However short the limit, a trial of MOST_OPERATIONS is not given up."""
    return speed * max(SHARE * time_limit * costs.rate, MOST_OPERATIONS)


class Pilot:
    """What the tuners of all `stages` share.

    With a `ceiling`, in operations, the pilot does not mind the clock, and its rules may leave out
    trials that cost more. That suits only a run which judges its chains by their own draws, and
    not by the pilot's autocorrelation time.
    """

    def __init__(
        self,
        sampler: Sampler,
        config: SamplingOptions,
        time_limit: float | None,
        stages: int = 1,
        ceiling: float | None = None,
    ) -> None:
        self.sampler, self._stages, self._ceiling = sampler, stages, ceiling
        self.fixed = config
        """The user's own choices. None leaves one to the pilot."""
        self.share = share_of(sampler.costs, time_limit, stages, sampler.executor.hardware.speed)
        self.hurried = False
        """Whether a trial was cut or left out for lack of time."""

    def job(
        self, cases: CasesOf, step_size: float, schedule: Schedule, fewest: int = 2
    ) -> ChainJob:
        """Give a trial as many datasets as it needs and can afford. A batch takes as long part
        empty as full."""
        batch = self.sampler.costs.natural_batch
        count = min(self.datasets(schedule), max(self._affordable(schedule), batch))
        count = max(int(count), fewest, batch * bool(schedule.tempered))
        return ChainJob(cases(np.arange(count), step_size), schedule)

    def datasets(self, schedule: Schedule) -> int:
        return trial_datasets(self._operations(schedule))

    def multiple(self, job: ChainJob) -> float:
        """Say how many times this job one trial may cost."""
        return self._affordable(job.schedule) / max(job.size, self.sampler.costs.natural_batch)

    def _affordable(self, schedule: Schedule) -> float:
        """A stage's trials grow geometrically, and together cost about six times the largest."""
        return self.share / (6 * self._stages * self._operations(schedule))

    def _operations(self, schedule: Schedule) -> float:
        """Drawing a case's teacher and data takes about as long as 16 steps."""
        return self.sampler.costs.step * (16 + schedule.all_steps)

    def over_ceiling(self, job: ChainJob) -> bool:
        return job.size * self.sampler.costs.chains_of(job.schedule) > (self._ceiling or math.inf)

    def arrival(self, temperatures: Temperatures) -> Temperatures | None:
        """Give a coarser schedule, if the ceiling would not pay for four cases to arrive from the
        prior along this one. Their importance weights are not used."""
        factor = (self._ceiling or math.inf) / (4 * temperatures.cost * self.sampler.costs.step)
        return temperatures.scaled(factor) if factor < 1 and not self.fixed.rungs else None

    def prepare(self) -> None:
        """Compile. An accelerator's batch holds at least a usual trial."""
        executor, usual = self.sampler.executor, trial_datasets(100 * self.sampler.costs.step)
        executor.grow(usual, math.inf, "for the pilot")
        executor.monitor.compile(executor)

    def run(self, tuners: Mapping[Key, Trials[Outcome]]) -> dict[Key, Outcome]:
        sampler, monitor = self.sampler, self.sampler.executor.monitor
        # A run that is resumed must come to the same decisions, and so it recalls them.
        reserve = monitor.recall_in_time("reserve", (1 - SHARE) * monitor.seconds_left())
        trials, tuned, turn = {key: next(tuner) for key, tuner in tuners.items()}, {}, 0
        while trials:
            jobs, turn = {key: trial.job for key, trial in trials.items()}, turn + 1
            if self._ceiling:
                monitor.foresee("the pilot", sampler.seconds_for(jobs.values()))
            elif math.isfinite(reserve):
                late = sampler.seconds_for(jobs.values()) > monitor.seconds_left() - reserve
                if monitor.recall_in_time(f"trial {turn} is late", late):
                    jobs = {key: trial.least for key, trial in trials.items() if trial.least}
                    if not self.hurried:  # The least pilot and round are some eight such trials.
                        monitor.foresee(FIRST_WORK, 8 * sampler.seconds_for(jobs.values()))
                    self.hurried = True
            outcomes, waiting, trials = sampler.sample(jobs), list(trials), {}
            for key in waiting:
                try:
                    trials[key] = tuners[key].send(outcomes.get(key))
                except StopIteration as finished:
                    tuned[key] = finished.value
        return tuned
