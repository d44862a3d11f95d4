"""A schedule says what all chains of a batch do, as a table with one row for each transition.

The host writes the table and the device follows it, so one compiled program serves for plain
chains, for annealing in either direction and for tempered transitions.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bnn_equiv.sampling.temperatures import MOST_SEGMENTS, Temperatures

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
`step_size` of 0 means the case's own."""
MOVE = np.dtype(
    [(name, float) for name in ("power", "rise", "step_size")]
    + [(name, np.int32) for name in ("steps", "slot", "draw")]
    + [(name, bool) for name in ("settles", "anchors")]
)


def columns(moves: np.ndarray, dtype: np.dtype) -> dict[str, np.ndarray]:
    """Give a table's columns by name, with its floats in this type."""
    named = {name: moves[name] for name in moves.dtype.names or ()}
    return {k: x.astype(dtype if x.dtype.kind == "f" else x.dtype) for k, x in named.items()}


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
        before, cycle, after = map(len, _parts(self))
        return before + self.rounds * cycle + after

    @property
    def all_steps(self) -> int:
        before, cycle, after = (int(part["steps"].sum()) for part in _parts(self))
        return before + self.rounds * cycle + after

    def end_of(self, draw: int) -> int:
        """Count the transitions up to and including this draw. Draws are numbered from 0."""
        before, cycle, _ = map(len, _parts(self))
        return before + (self.warmup + draw + 1) * cycle

    def draw_at(self, done: int) -> int | None:
        """Give the draw that ends after so many transitions, if any. The warm-up is draw −1."""
        draw, rest = divmod(done - self.end_of(0), len(_parts(self)[1]))
        return None if rest or draw < -1 else draw

    def moves(self, numbers: np.ndarray) -> Moves:
        """Give the table's rows for these transitions."""
        before, cycle, after = _parts(self)
        laps, place = np.divmod(numbers - len(before), len(cycle))
        moves = cycle[place]
        drawn = (place == len(cycle) - 1) & (laps >= self.warmup)
        marked = self.traced & np.isin(numbers + 1, MARKS)
        moves["draw"] = np.select([drawn, marked], [laps - self.warmup, MARKED], NO_DRAW)
        moves[laps < 0] = before[numbers[laps < 0]]
        late = laps >= self.rounds
        moves[late] = after[numbers[late] - len(before) - self.rounds * len(cycle)]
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
    powers, segments = temperatures.powers()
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
