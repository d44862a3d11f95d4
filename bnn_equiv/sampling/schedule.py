"""A schedule says what all chains of a batch do, as a table with one row for each transition.

The host writes the table and the device follows it, so one compiled program serves for plain
chains, for annealing in either direction and for tempered transitions.

A stage's schedules follow from its `Tuning`, which the pilot adapts and a plan stores.
"""

import math
from collections.abc import Container
from dataclasses import asdict, dataclass, fields, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bnn_equiv.config.options import MAX_STEPS

MOST_SEGMENTS = 48
FEW_TEMPERATURES = 6
"""With fewer temperatures in a segment, the log weight has heavy tails."""
MIN_DRAWS = 4
"""Fewer draws give no R-hat."""
LEAST_ACCEPTANCE = 0.25
"""The checks count a dataset that accepts less against the run."""
_STORED = {"annealed_burn_in": "approach", "temperatures": "ladder", "tempered": "excursion"}
"""These fields of a Tuning are stored under other names."""


@dataclass(frozen=True)
class Temperatures:
    """Powers of the likelihood from 0 to 1, in segments that end at ..., ¼, ½ and 1."""

    rungs: tuple[int, ...]
    """Each segment has this many evenly spaced temperatures."""
    steps: tuple[int, ...]
    """In each segment, a trajectory is cut into this many steps."""
    length: float
    """This is the length of a trajectory."""
    most_steps: int = MAX_STEPS
    """A trajectory is cut short after this many steps."""

    @classmethod
    def first(cls, spread: float | np.ndarray, length: float) -> "Temperatures":
        """Make a first schedule from `spread`, the standard deviation of ℓ under the prior. Below
        the power 1/spread the likelihood hardly matters, so one segment is enough there."""
        count = int(min(math.ceil(math.log2(max(float(spread), 1))) + 1, MOST_SEGMENTS))
        return cls((FEW_TEMPERATURES,) * count, (1,) * count, length)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Temperatures":
        return cls(tuple(data["rungs"]), tuple(data["steps"]), data["length"], data["most_steps"])

    @property
    def cost(self) -> int:
        """Count the steps of one pass."""
        return int(np.dot(self.rungs, np.minimum(self.steps, self.most_steps)))

    def with_total(self, total: float, shares: np.ndarray | None = None) -> "Temperatures":
        """Share about `total` temperatures among the segments, in these proportions or its own."""
        shares = np.array(self.rungs) if shares is None else shares
        rungs = np.maximum(np.round(total * shares / shares.sum()), 1)
        return replace(self, rungs=tuple(map(int, rungs)))

    def scaled(self, factor: float) -> "Temperatures":
        rungs = np.maximum(np.round(factor * np.array(self.rungs)), FEW_TEMPERATURES)
        return replace(self, rungs=tuple(map(int, rungs)))

    def finer(self, acceptance: np.ndarray, aim: float) -> "Temperatures":
        """Add steps in the segments that accepted too little, and in all colder ones."""
        growth = np.select([acceptance < aim / 4, acceptance < aim - 0.2], [3, 1.6], 1.25)
        steps = np.where(acceptance < aim - 0.05, np.ceil(growth * self.steps), self.steps)
        steps = np.minimum(np.maximum.accumulate(steps), MAX_STEPS)
        return replace(self, steps=tuple(map(int, steps)))

    def respaced(self, variances: np.ndarray, aim: float) -> "Temperatures":
        """Give the cheapest schedule whose log weight has the variance `aim`. `variances` holds
        each segment's part of the present variance, which falls as 1/(its temperatures)."""
        roughness = np.maximum(variances * self.rungs, 1e-6)
        shares = np.sqrt(roughness / self.steps)
        return self.with_total(shares.sum() * (shares @ self.steps) / aim, shares)


FIRST_POWER = 1e-3
"""An annealed burn-in starts at this power of the likelihood."""
NO_POWER = 1e-20
"""This stands for the power 0, by which a cached likelihood could not be divided."""

LOCAL, TEMPERED, UNCOUNTED, SEGMENTS = range(4)
"""A chain counts events in these slots. Segment k of a temperature schedule has SEGMENTS + k."""
SLOTS = SEGMENTS + MOST_SEGMENTS

MARKS = np.array([*range(4), *(k << doublings for doublings in range(15) for k in range(4, 8))])
"""A chain's history has a row for each of these numbers of transitions: all up to 8, and then four
for each doubling. Its last transition takes the place of the next mark, or else of the last."""
NO_DRAW, MARKED = -1, -2

Moves = np.ndarray
"""Each row is a MOVE. First the work, a log importance weight, grows by `rise` × ℓ. If the row
`settles`, a tempered transition ends: it is accepted, or the chain returns to its anchor. The chain
then moves at `power`. The new state becomes the anchor if the row `anchors`, and its statistics are
taken if `draw` is not negative. If it is MARKED, they enter the chain's history alone. A
`step_size` of 0 means the case's own. The logarithm of the chain's step then grows by `gain` times
the excess of the acceptance over the kernel's aim. The row also has its own `number`, and the
schedule's `draws`."""
MOVE = np.dtype(
    [(name, float) for name in ("power", "rise", "step_size", "gain")]
    + [(name, np.int32) for name in ("steps", "slot", "draw", "number", "draws")]
    + [(name, bool) for name in ("settles", "anchors", "exploring")]
)


class Schedule(NamedTuple):
    steps: int
    warmup: int
    draws: int
    annealed_burn_in: int = 0
    """If positive, the chains start from the prior and take this many transitions first, in the
    first half of which the likelihood's power rises to 1."""
    forward: Temperatures | None = None
    """If given, the chains start from the prior and are first annealed along this schedule."""
    reverse: Temperatures | None = None
    """If given, they are annealed back to the prior after their draws."""
    tempered: Temperatures | None = None
    """If given, each draw follows a tempered transition: to the prior and back, accepted or
    rejected as a whole (Neal 1996)."""
    quench: bool = False
    """If true, the chains start from the prior, at the likelihood's full power."""
    traced: bool = False
    """If true, the statistics are also taken at the MARKS of the warm-up."""
    exploring: int = 0
    """In so many first transitions of the warm-up, a kernel may do whatever finds a good mode."""
    adapts: bool = False
    """If true, each chain tunes its own step, ever more gently (Andrieu and Thoms 2008). Its
    first trajectories are short, as little is known yet of the step or of any variances."""

    @property
    def from_prior(self) -> bool:
        return self.quench or self.annealed_burn_in > 0 or self.forward is not None

    @property
    def marks(self) -> list[int]:
        """Give the number of transitions at each row that its chains' history fills."""
        return [*MARKS[:-1][MARKS[:-1] < self.transitions].tolist(), self.transitions]

    @property
    def rounds(self) -> int:
        """Count the warm-up and the draws together."""
        return self.warmup + self.draws

    @property
    def transitions(self) -> int:
        return self.end_of(self.draws - 1) + len(_parts(self)[2])

    @property
    def all_steps(self) -> int:
        before, cycle, after = (int(part["steps"].sum()) for part in _parts(self))
        return before + self.rounds * cycle + after

    def end_of(self, draw: int) -> int:
        """Count the transitions up to and including this draw. Draws are numbered from 0."""
        before, cycle, _ = map(len, _parts(self))
        return before + (self.warmup + draw + 1) * cycle

    def moves(self, numbers: np.ndarray) -> Moves:
        """Give the table's rows for these transitions."""
        before, cycle, after = _parts(self)
        laps, place = np.divmod(numbers - len(before), len(cycle))
        moves = cycle[place]
        drawn = (place == len(cycle) - 1) & (laps >= self.warmup)
        marked = self.traced & np.isin(numbers + 1, MARKS)
        moves["draw"] = np.select([drawn, marked], [laps - self.warmup, MARKED], NO_DRAW)
        moves["exploring"] = numbers < self.exploring
        if self.adapts:
            moves["gain"] = 2 / (numbers + 3) ** 0.8
            moves["steps"] = np.minimum(moves["steps"], 8 + 2 * numbers)
        moves[laps < 0] = before[numbers[laps < 0]]
        late = laps >= self.rounds
        moves[late] = after[numbers[late] - self.end_of(self.draws - 1)]
        moves["number"], moves["draws"] = numbers, self.draws
        return moves


@lru_cache(maxsize=64)
def _parts(schedule: Schedule) -> tuple[Moves, Moves, Moves]:
    """Give the moves that come first, those repeated for each draw, and those that come last."""
    steps, count = schedule.steps, schedule.annealed_burn_in
    rising = np.maximum(1 - 2 * np.arange(1, count + 1) / max(count, 1), 0)
    before, cycle, after = _table(FIRST_POWER**rising, steps), _table([1], steps), _table([], 0)
    if schedule.forward:
        before = np.concatenate([_forward(schedule.forward), before])
    if schedule.reverse:
        after = _reverse(schedule.reverse)
    if schedule.tempered:
        there, back = _reverse(schedule.tempered), _forward(schedule.tempered)
        # A local move on either side makes the cycle a palindrome, and so reversible.
        cycle = np.concatenate([cycle, there, back])
        cycle["slot"] = UNCOUNTED
        cycle[["step_size", "steps", "settles"]][-1] = 0, steps, True
        cycle["anchors"][0] = True
    cycle["slot"][0] = LOCAL
    return before, cycle, after


def _table(powers: np.ndarray | list[float], steps: np.ndarray | int) -> Moves:
    moves = np.zeros(len(powers), MOVE)
    moves["power"], moves["steps"], moves["slot"], moves["draw"] = powers, steps, UNCOUNTED, NO_DRAW
    return moves


def _forward(temperatures: Temperatures) -> Moves:
    rungs = temperatures.rungs
    ends = pairwise([0, *0.5 ** np.arange(len(rungs))[::-1]])
    powers = np.concatenate([np.linspace(*x, k + 1)[1:] for x, k in zip(ends, rungs, strict=True)])
    segments = np.repeat(np.arange(len(rungs)), rungs)
    moves = _table(powers, np.array(temperatures.steps)[segments])
    moves["rise"], moves["slot"] = np.diff(powers, prepend=0), SEGMENTS + segments
    moves["step_size"] = temperatures.length / moves["steps"]
    moves["steps"] = np.minimum(moves["steps"], temperatures.most_steps)
    return moves


def _reverse(temperatures: Temperatures) -> Moves:
    """Each fall in power is followed by the move that came before the matching rise."""
    forward = _forward(temperatures)
    moves = np.roll(forward, 1)
    moves[["power", "step_size", "steps"]][0] = NO_POWER, temperatures.length, 1
    moves["rise"], moves["slot"] = -forward["rise"], forward["slot"]
    return moves[::-1]


@dataclass(frozen=True)
class Tuning:
    """A tuning says how the chains of one stage run."""

    step_size: float
    leapfrog_steps: int
    warmup: int
    draws: int
    annealed_burn_in: int
    """A chain from the prior takes this many extra transitions."""
    autocorrelation_time: float
    resolved: bool
    """It is False if no trial has measured the autocorrelation time of such chains."""
    temperatures: Temperatures | None = None
    """Annealing follows this schedule. For chains from the prior it replaces the burn-in."""
    tempered: Temperatures | None = None
    """Tempered transitions follow this temperature schedule, if they are in use."""
    arrival: Temperatures | None = None
    """If `temperatures` is very expensive, chains from the prior follow this coarser schedule."""

    def schedule(self, *, from_prior: bool = False) -> Schedule:
        schedule = Schedule(self.leapfrog_steps, self.warmup, self.draws, tempered=self.tempered)
        if not from_prior:
            return schedule
        return schedule._replace(
            forward=self.arrival or self.temperatures,
            annealed_burn_in=0 if self.temperatures else self.annealed_burn_in,
        )

    def plain_schedule(self, *, from_prior: bool) -> Schedule:
        """Give the warm-up and the draws, with no annealing before them and no tempering."""
        return Schedule(self.leapfrog_steps, self.warmup, self.draws, quench=from_prior)

    def refined(self, factor: float, fixed_steps: int | None) -> "Tuning":
        """Shorten the step by this factor, and keep a trajectory's length unless it is fixed."""
        steps = fixed_steps or min(math.ceil(factor * self.leapfrog_steps), MAX_STEPS)
        return replace(self, step_size=self.step_size / factor, leapfrog_steps=steps)

    def shortened(self, factor: float, fixed: Container[str]) -> "Tuning":
        """Cut the work by about this factor, apart from the options that are `fixed`. A chain keeps
        the few draws that its checks need. Past that its transitions are cut too, and τ no longer
        holds for them. Nor is annealing trusted after a cut: its bias can hide from the checks."""

        def thinned(temperatures: Temperatures | None, share: float) -> Temperatures | None:
            if temperatures is None or "rungs" in fixed or share >= 1:
                return temperatures
            return temperatures.with_total(share * sum(temperatures.rungs))

        wanted = factor * self.draws
        draws = self.draws if "draws" in fixed else max(int(wanted), min(MIN_DRAWS, self.draws))
        rest = 1 if "draws" in fixed else min(2 * wanted / draws, 1)
        steps = self.leapfrog_steps
        return replace(
            self,
            leapfrog_steps=steps if "leapfrog_steps" in fixed else math.ceil(rest * steps),
            warmup=self.warmup if "warmup" in fixed else round(factor * self.warmup),
            draws=draws,
            annealed_burn_in=math.ceil(factor * self.annealed_burn_in),
            resolved=self.resolved and rest == 1 and self.temperatures is None,
            temperatures=thinned(self.temperatures, factor),
            tempered=thinned(self.tempered, rest),
        )

    def to_dict(self) -> dict[str, Any]:
        stored = {_STORED.get(name, name): value for name, value in asdict(self).items()}
        return {name: value for name, value in stored.items() if value or name != "arrival"}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Tuning":
        stored = (data.get(_STORED.get(each.name, each.name)) for each in fields(cls))
        values: list[Any] = [
            Temperatures.from_dict(x) if isinstance(x, dict) else x for x in stored
        ]
        return cls(*values)


def memory(tau: float, warmup: int, draws: int) -> float:
    """Give the correlation between a chain's start and its mean, if it decays geometrically."""
    decay = max(tau - 1, 0) / (tau + 1)
    return decay ** (warmup + 1) * (1 - decay**draws) / ((1 - decay) * draws)
