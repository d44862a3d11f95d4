"""The pilot runs the trials of all stages side by side, and foresees a run that will be late."""

import math
from collections.abc import Generator, Hashable, Mapping
from typing import NamedTuple

from bnn_equiv.config.sampling import SamplingOptions
from bnn_equiv.execution.executor import Key, Outcome
from bnn_equiv.execution.sampler import Job, Sampler
from bnn_equiv.pilot.effort import Allowance, usual_datasets
from bnn_equiv.sampling.schedule import Schedule, Temperatures
from bnn_equiv.sampling.summary import Replicas

FEWEST_STEPS, FEWEST_TRANSITIONS = 2, 30
"""A stage's chains hardly ever need less, if those from the prior are counted too."""
ARRIVALS = 4
"""The pilot's ceiling must pay for so many cases to arrive from the prior."""

Trials = Generator[Job, Replicas, Outcome]
"""It yields a trial and is sent the outcome, so that many stages can share the device."""


class Fixed(NamedTuple):
    """The user's own choices. None leaves one to the pilot."""

    tempering: str
    rungs: int | None
    step_size: float | None
    leapfrog_steps: int | None
    warmup: int | None
    draws: int | None


class Pilot:
    """What the tuners of so many `stages` share. The run will have so many `cases` at least.

    Trials of more operations than `ceiling` may be left out. That suits only a run which judges its
    chains by their own draws, and not by the pilot's autocorrelation time.
    """

    def __init__(
        self,
        sampler: Sampler,
        config: SamplingOptions,
        time_limit: float | None,
        stages: int = 1,
        cases: int = 2,
        ceiling: float = math.inf,
    ) -> None:
        self.sampler, self.fixed = sampler, Fixed(*(getattr(config, x) for x in Fixed._fields))
        speed = sampler.executor.hardware.speed
        self.allowance = Allowance.of(sampler.costs, time_limit, stages, speed)
        self._stages, self._cases, self._ceiling = stages, cases, ceiling

    def too_dear(self, trial: Job) -> bool:
        operations = len(trial.cases.t) * self.sampler.costs.chains_of(trial.schedule)
        return operations > self._ceiling

    def arrival(self, temperatures: Temperatures) -> Temperatures | None:
        """Give a coarser schedule, if this one is too dear for chains that only need to arrive
        from the prior, and whose importance weights are not used."""
        factor = self._ceiling / (ARRIVALS * temperatures.cost * self.sampler.costs.step)
        return temperatures.scaled(factor) if factor < 1 and not self.fixed.rungs else None

    def prepare(self) -> None:
        """Size the batches for the trials, forecast from the sizes alone, and then compile."""
        executor = self.sampler.executor
        # The stages end their searches at different times.
        executor.resize(math.ceil(2 / 3 * self._stages) * usual_datasets(self.sampler.costs))
        self._foresee([], [self._least_chains(FEWEST_STEPS)] * self._stages)
        executor.monitor.compile(executor)

    def run(self, tuners: Mapping[Key, Trials[Outcome]]) -> dict[Key, Outcome]:
        trials, tuned = {key: next(tuner) for key, tuner in tuners.items()}, {}
        implied: dict[Hashable, Schedule] = {}
        while trials:
            for key, job in trials.items():
                seen = self._implied(job)
                implied[key] = max(seen, implied.get(key, seen), key=self.sampler.costs.chains_of)
            self._foresee([*trials.values()], [*implied.values()])
            outcomes, trials = self.sampler.sample(trials), {}
            for key, outcome in outcomes.items():
                try:
                    trials[key] = tuners[key].send(outcome)
                except StopIteration as finished:
                    tuned[key] = finished.value
        return tuned

    def _implied(self, trial: Job) -> Schedule:
        """Give the least that a run's chains will do at a stage that has come to this trial."""
        if trial.schedule.tempered:
            return trial.schedule
        cuts = round(self.sampler.kernel.length / float(trial.cases.step_size[0]))
        return self._least_chains(cuts)._replace(forward=trial.schedule.forward)

    def _least_chains(self, steps: int) -> Schedule:
        fixed = self.fixed
        return Schedule(fixed.leapfrog_steps or steps, 0, fixed.draws or FEWEST_TRANSITIONS)

    def _foresee(self, trials: list[Job], later: list[Schedule]) -> None:
        """`later` has the chains that the run will make at each stage."""
        sampler = self.sampler
        now = sampler.seconds([(job.schedule, len(job.cases.t)) for job in trials])
        then = sampler.seconds([(schedule, self._cases) for schedule in later])
        sampler.executor.monitor.foresee("the pilot and the first chains", now + then)
