"""Whether chains from named starts have settled, and whether they have settled apart.

Both are questions about a mean over chains. The chains of a dataset are independent, so their own
spread gives its standard error, and even two datasets can show two branches.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr

from bnn_equiv.config.sampling import GIVEN, PRIOR, TEACHER
from bnn_equiv.diagnostics.findings import Finding, alarm
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.records.columns import Columns, diagnostic, of_start

CHANCE = 3e-4
"""Of a false alarm from one test. A run has three at most."""
MARGIN = 0.02
"""No finite chain is exact, so a change counts only if it exceeds this share of the error above the
noise."""
SUSPECT = 4
"""Starts that are this many standard errors apart do not agree, even if the difference lies in too
few datasets for the test."""
LEAST_P = 1e-9
"""No dataset counts for more than this p-value, as a chain's mean is only roughly normal."""
ORIGINS = {TEACHER: "the teacher", PRIOR: "the prior", GIVEN: "the given weights"}


class ChainMean(NamedTuple):
    """Each dataset's mean over its chains, with that mean's variance and its degrees of freedom."""

    means: np.ndarray
    variances: np.ndarray
    freedom: int

    @classmethod
    def of(cls, values: np.ndarray) -> "ChainMean":
        """`values` has the shape (dataset, chain)."""
        chains = values.shape[1]
        return cls(values.mean(axis=1), values.var(axis=1, ddof=1) / chains, chains - 1)

    @property
    def value(self) -> float:
        return float(self.means.mean())

    @property
    def se(self) -> float:
        """The chains' noise in `value`. It leaves out the spread between datasets."""
        return math.sqrt(self.variances.sum()) / len(self.means)

    def less(self, other: "ChainMean") -> "ChainMean":
        variances = self.variances + other.variances
        return ChainMean(self.means - other.means, variances, self.freedom + other.freedom)

    def exceeds(self, margin: float, chance: float = CHANCE) -> bool:
        """Say whether `value` is larger than `margin` in size, and differs from 0 at this level.
        Datasets differ widely in scale, so each has its own t-test, and Stouffer's rule adds them.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            t = np.nan_to_num(self.means / np.sqrt(self.variances))
        scores = -np.sign(t) * ndtri(np.maximum(stdtr(self.freedom, -abs(t)), LEAST_P))
        score = np.sign(self.value) * scores.sum() / math.sqrt(len(scores))
        return bool(abs(self.value) > margin and score > -ndtri(chance / 2))


def drift(draws: np.ndarray) -> np.ndarray:
    """Give the mean over the second half of the last axis, less that over the first half. For a
    reversible chain that has settled, it is symmetric about 0."""
    half = max(draws.shape[-1] // 2, 1)
    return draws[..., -half:].mean(axis=-1) - draws[..., :half].mean(axis=-1)


class Branch(NamedTuple):
    """How far the chains of one start are from the teacher, in mean square on the test inputs."""

    miss: ChainMean
    """Of each chain's mean prediction."""
    drift: ChainMean
    """Of a single draw's miss, over the draws."""

    def columns(self, start: str) -> Columns:
        """Give it as diagnostics of the records."""
        fields = self._asdict().items()
        return {
            k: x for name, own in fields for k, x in zip(_names(start, name), own[:2], strict=True)
        }

    @classmethod
    def of(cls, records: pd.DataFrame, start: str, chains: int) -> "Branch":
        pairs = (records[_names(start, field)].to_numpy().T for field in cls._fields)
        return cls(*(ChainMean(means, variances, chains - 1) for means, variances in pairs))


def _names(start: str, field: str) -> list[str]:
    return [diagnostic(of_start(start), name) for name in (field, f"{field}_variance")]


def drifts(branches: Mapping[str, Branch]) -> Iterator[Finding]:
    for start, (miss, change) in branches.items():
        if change.exceeds(MARGIN * miss.value):
            yield alarm(
                f"The chains from {ORIGINS[start]} have not settled: their Gibbs error "
                f"{'rose' if change.value > 0 else 'fell'} by {abs(change.value):.2g} between the "
                "halves of the draws. Raise warmup."
            )


def lasting(teacher: Branch, prior: Branch, warmup: int, draws: int) -> bool:
    """Say whether the gap between two starts would outlast a second run as long as this one, at
    the fastest drift that their noise allows. The drift is over half of the draws, and it is that
    of the Gibbs error, which moves twice as far as the error."""
    closing = prior.drift.less(teacher.drift)
    reach = (abs(closing.value) + 2 * closing.se) * (warmup + draws) / draws
    return reach < abs(prior.miss.value - teacher.miss.value)


class Verdict(NamedTuple):
    branches: int | None
    """1 if the starts agree, 2 if they have settled apart, and None if neither is established."""
    findings: list[Finding]

    @property
    def diagnostics(self) -> dict[str, dict[str, float]]:
        return {"starts": {"branches": self.branches}} if self.branches else {}


def compare(
    teacher: ChainMean,
    prior: ChainMean,
    estimates: Mapping[str, Estimate],
    *,
    settled: bool,
    remark: str,
) -> Verdict:
    """Judge two starts by their chains' misses. A difference makes two branches, of which the
    `remark` is said, only if the chains have `settled`."""
    gap, margin = prior.less(teacher), MARGIN * min(teacher.value, prior.value)
    first, second = (estimates[of_start(start, "error")] for start in (TEACHER, PRIOR))
    errors = f"the error is {first} from the teacher and {second} from the prior"
    if gap.exceeds(margin) and settled:
        text = f"Two branches: {errors}. Neither is known to be the equilibrium.{remark}"
        return Verdict(2, [Finding(text)])
    if gap.exceeds(margin) or abs(gap.value) > margin + SUSPECT * gap.se:
        text = (
            f"The starts differ: {errors}. This run cannot tell two branches from chains that "
            "have yet to meet. Raise warmup, draws or chains."
        )
        return Verdict(None, [alarm(text)])
    return Verdict(1, [])


def bracketed(first: Estimate, second: Estimate) -> Estimate:
    """Give an estimate of a value that lies between two others, whose error bar covers both."""
    se = math.hypot(max(first.se, second.se), (first.value - second.value) / 2)
    ends = [end for each in (first, second) for end in each.interval or ()]
    return Estimate((first.value + second.value) / 2, se, (min(ends), max(ends)))
