"""The user's own learner: a function from (X, y) to a function from new inputs to predictions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.functions import find, name_of
from bnn_equiv.config.values import Function
from bnn_equiv.model.elementwise import blaming
from bnn_equiv.numerics.precision import precise

TRIAL_ROWS = 32


class OwnLearner(NamedTuple):
    """It runs on the host, one dataset at a time, so any library will do."""

    name: str
    function: Callable[[np.ndarray, np.ndarray], Any]

    @classmethod
    def of(cls, spec: Function) -> "OwnLearner":
        return cls(name_of(spec), find(spec, "method"))

    @precise  # If it uses JAX, a GPU would otherwise round the factors of its products.
    def __call__(self, X: np.ndarray, y: np.ndarray, X_new: np.ndarray) -> np.ndarray:
        demand = "must map (X, y) to a function from new inputs to predictions"
        with blaming("method", f"{self.name} {demand}"):
            # The arrays are copied, as the next learner must not see what this one does to them.
            predictions = np.asarray(self.function(X.copy(), y.copy())(X_new.copy()), float)
        if predictions.shape not in ((len(X_new),), (len(X_new), 1)):
            reason = f"{self.name} gave shape {predictions.shape} for {len(X_new)} new inputs"
            raise ConfigError(reason, "method")
        return predictions.ravel()

    def fingerprint(self, n: int, d: int) -> list[float]:
        """Return its predictions on a fixed example, or an empty list if they are random."""
        X = np.random.default_rng(0).normal(size=(min(n, TRIAL_ROWS) + 4, d)) / np.sqrt(d)
        y = (-1.0) ** np.arange(len(X) - 4)
        first, second = (self(X[4:], y, X[:4]) for _ in range(2))
        return first.tolist() if np.array_equal(first, second) and np.isfinite(first).all() else []
