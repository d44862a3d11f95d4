"""How records spread about their mean, and the 95% interval that follows."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit


class Scatter(NamedTuple):
    """A summary of independent values. A plan stores it as a list, in this order."""

    size: int
    mean: float
    variance: float
    """It has the divisor `size`."""
    skewness: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Scatter":
        mean, variance = float(values.mean()), float(values.var())
        scores = (values - mean) / (math.sqrt(variance) or 1)
        return cls(len(values), mean, variance, float(np.mean(scores**3)))

    def pooled(self, other: "Scatter") -> "Scatter":
        """Give the moments of both sets of values together."""
        sizes, means, variances, skewnesses = np.array([self, other]).T
        shares = sizes / sizes.sum()
        mean = float(shares @ means)
        variance = float(shares @ (variances + (means - mean) ** 2))
        shifts, sds = np.array([means - mean, np.sqrt(variances)]) / (math.sqrt(variance) or 1)
        skewness = float(shares @ (skewnesses * sds**3 + 3 * shifts * sds**2 + shifts**3))
        return Scatter(self.size + other.size, mean, variance, skewness)

    @property
    def sd(self) -> float:
        return math.sqrt(self.variance * self.size / (self.size - 1))

    def reach(self, *, narrows: bool = False) -> tuple[float, float]:
        """Give the standard errors by which a 95% interval reaches below and above the mean.

        A sample that has missed the long tail has both a shifted mean and too small a spread.
        Hall's (1992) cubic transformation of Student's statistic allows for that. Unless it
        `narrows`, we let it only widen Student's interval, since a sample's skewness is noisy.
        """
        q = float(stdtrit(self.size - 1, 0.975))
        a = self.skewness / (3 * math.sqrt(self.size))
        if abs(a) < 1e-8:
            return q, q
        below, above = ((math.cbrt(1 + 3 * a * (x - a / 2)) - 1) / a for x in (q, -q))
        least = 0 if narrows else q
        return max(below, least), max(-above, least)


def many_ties(values: np.ndarray) -> bool:
    """Say whether a quarter of these values, and two at least, agree to six decimal places."""
    ordered, lag = np.sort(values), max(len(values) // 4 - 1, 1)
    return bool((ordered[lag:] - ordered[:-lag] < 1e-6).any())


def largest_share(values: np.ndarray) -> float:
    """Give the share of the variance that comes from the value farthest from the mean."""
    squares = (values - values.mean()) ** 2
    return float(squares.max() / (squares.sum() or math.inf))


def tail_shape(values: np.ndarray) -> float:
    """Give Hill's estimate of the Pareto shape k, from the √count values farthest from the median.
    Its standard error is k over the root of that number. A tail with k above ½ has no variance, and
    one with k above 1 has no mean."""
    farthest = np.sort(abs(values - np.median(values)))[-math.isqrt(len(values)) - 1 :]
    return float(np.log(farthest[1:] / farthest[0]).mean()) if farthest[0] else math.inf
