"""The replica formula's values at one α, with a measure of their accuracy."""

import math
from functools import cache
from itertools import pairwise
from typing import Any

from bnn_equiv.formulas.evolution import Branch, Evolution, Orthogonal
from bnn_equiv.formulas.law import GLM
from bnn_equiv.numerics.quadrature import Unresolved

ORDERS = 8, 12, 20, 32, 48
"""Nodes a panel. Each order is checked by the next, until two agree to TARGET."""
TARGET = 1e-6


class Replica:
    """The formula for one GLM. Its integrals do not depend on α, and are kept for the next."""

    def __init__(self, glm: GLM) -> None:
        self._at = cache(lambda order: (Orthogonal if glm.orthogonal else Evolution)(glm, order))

    def solve(self, alpha: float) -> dict[str, Any]:
        """The Bayes-optimal branch, the one that GAMP reaches, and all the stable ones.

        `accuracy` is how far the last two orders differ. Raises Unresolved if none can be had.
        """
        branches: list[Branch] = []
        for orders in pairwise(ORDERS):
            try:
                coarse, fine = map(self._at, orders)
                found = coarse.fixed_points(alpha)
                before = [coarse.branch(alpha, u) for u in found]
                branches = [fine.branch(alpha, fine.polish(alpha, u, coarse)) for u in found]
            except Unresolved:
                if not branches:
                    raise
                break
            accuracy = max(map(distance, before, branches))
            if accuracy <= TARGET:
                break
        best = max(branches, key=lambda branch: branch["free_entropy"])
        return fine.finite(best) | {
            "gamp_overlap": branches[0]["overlap"],
            "gamp_error": branches[0]["error"],
            "branches": [fine.finite(branch) for branch in branches],
            "accuracy": accuracy,
        }


def distance(a: Branch, b: Branch) -> float:
    """The largest difference: relative for the error, else absolute or, above 1, relative."""
    scales = {"error": b["error"] or 1.0, "training_error": b["error"] or 1.0}
    keys = [key for key in a if math.isfinite(a[key]) or a[key] != b[key]]
    gaps = [abs(a[key] - b[key]) / scales.get(key, max(1.0, abs(b[key]))) for key in keys]
    if not all(map(math.isfinite, gaps)):
        raise Unresolved("the quadrature gives no finite value")
    return max(gaps)
