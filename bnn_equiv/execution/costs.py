"""Operation and byte counts. They stand in for a clock, which would make plans irreproducible."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.sampling import SamplingOptions
from bnn_equiv.sampling.schedule import Schedule

OVERHEAD = 3e4
"""The fixed cost of any step, in operations."""
MEMORY_SHARE = 0.8


class Batching(NamedTuple):
    size: int
    """Cases in one call."""
    workers: int
    """Calls under way at once."""

    def halved(self, devices: int) -> "Batching | None":
        """One that needs about half the memory, if there is any."""
        if self.size > devices:
            return self._replace(size=self.size // devices // 2 * devices)
        return self._replace(workers=self.workers // 2) if self.workers > 1 else None


@dataclass(frozen=True)
class Costs:
    d: int
    widths: tuple[int, ...]
    n: int
    test_points: int
    chains: int
    form: str
    """Of the posterior: plain, collapsed or sites."""
    process: bool
    """Whether the gp estimator is in use."""
    teacher_widths: tuple[int, ...] = ()
    """If the teacher is a model of its own."""

    @property
    def p(self) -> int:
        return self.widths[-1]

    @property
    def _hidden(self) -> tuple[int, int]:
        """The hidden layers' weights and units."""
        return _weights(self.d, self.widths), sum(self.widths)

    @property
    def step(self) -> float:
        """Operations for one gradient step of all chains of a case."""
        (weights, units), n = self._hidden, self.n
        plain = OVERHEAD + 4 * n * weights + 20 * (n * units + weights)
        return self.chains * (plain + (self.form != "plain") * self._conditioning)

    @property
    def reading(self) -> float:
        """Operations for the readings of one draw of all chains, and its momenta."""
        weights, units = self._hidden
        forward = 2 * (self.n + self.test_points) * (weights + 10 * units) + 200 * weights
        conditions = self.form != "plain" or self.process
        forward *= 3  # For the controls.
        return self.chains * (3 * OVERHEAD + forward + conditions * self._conditioning)

    @property
    def input_set(self) -> float:
        """Operations for the Gaussian process on one set of inputs."""
        n, rows = self.n, self.n + self.test_points
        return 6 * OVERHEAD + rows * (4 * n * self.d + 200 * self.d + 1500 * n + 4 * n**2 + 3000)

    @property
    def natural_batch(self) -> int:
        """The cases in one call on a CPU: few enough to stay in a core's cache."""
        return max(1, int(min(1e7 / self.step, 32)))

    def chains_of(self, schedule: Schedule) -> float:
        """Operations for all chains of a case, from start to end."""
        return schedule.all_steps * self.step + schedule.draws * self.reading

    @property
    def _conditioning(self) -> float:
        n, p = self.n, self.p
        small, large = (n, p) if self.form == "sites" else sorted((n, p))
        return 4 * large * small**2 + 4 * small**3 + (n > p) * 2 * n * p * min(n, 2 * self.d)

    def case_bytes(self, copies: int, itemsize: int) -> int:
        """A generous bound on the memory of one case."""
        d, p, n, rows = self.d, self.p, self.n, self.n + self.test_points
        weights, units = self._hidden
        chain = copies * (weights + p + d + n) + 8 * rows * units + 60 * rows
        shared = 8 * (rows * d + weights) + 4 * min(d, 4 * min(n, p)) ** 2
        shared += 4 * (_weights(d, self.teacher_widths) + rows * sum(self.teacher_widths))
        if self.form == "sites":
            chain += 8 * n**2
            shared += 6 * n**2 + 200 * n
        if self.form == "collapsed" or self.process:
            chain += 6 * min(n, p) ** 2
            shared += 6 * n * min(n, max(p, 2 * d))
        if self.process:
            shared += 10 * rows * n + 200 * rows
        return itemsize * (self.chains * chain + shared)


def _weights(d: int, widths: tuple[int, ...]) -> int:
    return sum(a * b for a, b in pairwise((d, *widths)))


def choose_batching(
    config: SamplingOptions, costs: Costs, case_bytes: int, memory: int, cores: int | None
) -> Batching:
    """For one device. `cores` is None on an accelerator, which takes one wide batch at a time.
    On a CPU each core takes its own."""
    room = int(MEMORY_SHARE * memory) // case_bytes
    if room < 1:
        given = [name for name in ("test_points", "chains") if getattr(config, name)]
        widest = max(costs.widths + costs.teacher_widths)
        raise ConfigError(
            f"one dataset at d = {costs.d}, p = {widest}, n = {costs.n} needs about "
            f"{case_bytes / 1e9:,.1f} GB of memory, and {MEMORY_SHARE * memory / 1e9:,.1f} GB can "
            "be used; choose smaller sizes",
            "d",
            "p",
            "n",
            *given,
        )
    if (config.batch_size or 1) > room:
        raise ConfigError(f"the memory holds at most {room:,} at these sizes", "batch_size")
    wanted = min(1e10 / costs.step, 512) if cores is None else costs.natural_batch
    size = config.batch_size or max(1, min(int(wanted), room))
    return Batching(size, min(cores or 1, room // size))
