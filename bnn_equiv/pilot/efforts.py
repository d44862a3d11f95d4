"""How much a pilot spends on its trials. The dearer a step, the larger the problem, the more alike
its datasets are, and the more entries each reading pools, so shorter trials measure as well."""

from typing import NamedTuple

USUAL_STEPS = 10
"""In a trajectory, unless the user gives them."""


class Effort(NamedTuple):
    least: float
    """It applies from this many operations a trajectory."""
    scale: float
    """A trial has this over the root of its operations as datasets."""
    first_cuts: int
    """Where the search for a step sets out."""
    step_transitions: int
    step_datasets: int
    """The most in a trial of a step."""
    draws: int
    """Of the first trial for the autocorrelation time τ."""
    spans: int
    """A trial measures τ if it is this many times as long."""
    draws_per_tau: float
    """The fewest that a run's chains are cut down to, where more cannot be afforded."""
    annealed_burn_in: tuple[int, int]
    """A chain from the prior first takes so many transitions, and so many warm-ups."""


FULL = Effort(0, 3e5, 1, 12, 32, 32, 6, 10, (16, 2))
DEAR = Effort(2e7, 2e5, 1, 4, 12, 16, 6, 10, (16, 2))
VAST = Effort(1e11, 2e5, 4, 1, 2, 8, 4, 5, (0, 1))


def effort_for(trajectory: float) -> Effort:
    return next(each for each in (VAST, DEAR, FULL) if trajectory >= each.least)
