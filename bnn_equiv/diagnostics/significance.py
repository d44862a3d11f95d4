"""Two tests whose false alarms are bounded for any number of datasets."""

import numpy as np
from scipy.special import bdtrc, ndtr


def asymmetry(contrasts: np.ndarray, margin: float = 0.0) -> float:
    """A bound on the p-value of independent contrasts being symmetric about 0.

    Given their sizes, their signs are then fair coins, and such a sum has at most 3.18 times the
    normal tail (Bentkus and Dzindzalieta 2015). A mean within `margin` of 0 never counts.
    """
    size = np.linalg.norm(contrasts)
    if size == 0:
        return 1.0
    z = (abs(contrasts.sum()) - margin * len(contrasts)) / size
    return min(1.0, 2 * 3.18 * float(ndtr(-z)))


def excess(flags: np.ndarray, tolerated: float) -> float:
    """The p-value of so many flags if at most the fraction `tolerated` of datasets earn one.

    A majority counts as certain, or a run of two or three datasets could never fail.
    """
    count = int(flags.sum())
    if count > max(1, len(flags) / 2):
        return 0.0
    return float(bdtrc(count - 1, len(flags), tolerated)) if count else 1.0
