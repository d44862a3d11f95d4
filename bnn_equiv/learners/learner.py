"""What a learner is given and what it gives back, whether it is built in or the user's own."""

from collections.abc import Callable
from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import Function
from bnn_equiv.config.resolve import find, name_of
from bnn_equiv.model.network import Data, Model
from bnn_equiv.numerics.arrays import STATIC, Pytree, Scalar, precise
from bnn_equiv.numerics.host import blaming
from bnn_equiv.sampling.driver import Spread

Choice = dict[str, Any]
"""A choice gives each hyperparameter's value by its name."""


class Settings(Pytree):
    """All that one method knows besides the data.

    The linear and kernel methods treat a label as y = offset + scale × (s + e), where e is
    uncorrelated with s and has the variance `noise`. The part of s + e that all labels of a dataset
    share has the variance `shared`, which is infinite for an intercept with no penalty.
    """

    model: Model
    offset: Scalar = 0.0
    noise: Scalar = 0.0
    scale: Scalar = 1.0
    shared: Scalar = 0.0
    candidates: Choice = field(default_factory=dict)
    """Each hyperparameter has one value for each candidate. A validation split picks the best."""
    marks: Any = None
    """An iterative method is evaluated after these numbers of steps, and stops at the last."""
    damping: Scalar = 0.0
    prior: Any = None
    """A method may keep here what it has tabulated of the teacher's law."""
    unknown: tuple[str, ...] = field(default=(), metadata=STATIC)
    """The method fits these hyperparameters by a criterion of its own."""
    minibatch: int = field(default=1, metadata=STATIC)
    optimizer: str = field(default="sgd", metadata=STATIC)
    falling_rate: bool = field(default=False, metadata=STATIC)
    """The rate of `sgd` falls linearly to 0, so that its last step is no matter of luck."""
    spread: Spread = field(default=Spread(), metadata=STATIC)

    @property
    def choices(self) -> int:
        return max(map(len, self.candidates.values()), default=1)


class Fit(NamedTuple):
    predictions: Any
    """They are made at the new inputs, with shape (marks, rows). The last row is the answer."""
    training_errors: Any = None
    """There is one for each mark, if the method has a learning curve."""
    diverged: Any = False
    converged: Any = True
    found: Choice | None = None
    """It holds further outputs, such as the size of the last gradient."""


Learner = Callable[[Settings, Choice, Array, Data], Fit]
"""Its third argument is a random key. The data has no test labels, so it cannot tune on them."""


def learn(learner: Learner, settings: Settings, key: Array, data: Data) -> Fit:
    """Each candidate is trained on three quarters of the samples and scored on the rest. The best
    is then trained on them all. The learner sees the labels less their offset."""
    X, y, _ = data = data._replace(y=data.y - settings.offset)
    best: Any = 0
    if settings.choices > 1:
        kept = len(y) - max(len(y) // 4, 1)

        def score(choice: Choice) -> Array:
            fit = learner(settings, choice, key, Data(X[:kept], y[:kept], X[kept:]))
            error = jnp.mean((fit.predictions[-1] - y[kept:]) ** 2)
            return jnp.where(jnp.isfinite(error) & ~jnp.asarray(fit.diverged), error, jnp.inf)

        best = jnp.argmin(settings.spread.over_rows(score, (0,))(settings.candidates))
    choice = {name: jnp.asarray(values)[best] for name, values in settings.candidates.items()}
    fit = learner(settings, choice, key, data)
    found = choice | (fit.found or {})
    return fit._replace(predictions=settings.offset + fit.predictions, found=found)


def log_search(
    loss: Callable[[Array], Array], reach: float = 16.0, points: int = 65, rounds: int = 4
) -> Array:
    """Minimise a function of x > 0 on ever finer grids, the first of which has |ln x| ≤ `reach`."""

    def refine(centre: Array, reach: Array) -> tuple[Array, None]:
        grid = centre + reach * jnp.linspace(-1, 1, points)
        losses = jax.vmap(loss)(jnp.exp(grid))
        return grid[jnp.argmin(jnp.where(jnp.isfinite(losses), losses, jnp.inf))], None

    reaches = reach * (2 / (points - 1)) ** jnp.arange(rounds)
    return jnp.exp(jax.lax.scan(refine, jnp.zeros(()), reaches)[0])


def learning_curve(
    step: Callable[[Array, Any], Any],
    assess: Callable[[Any], Any],
    state: Any,
    marks: Array,
    moving: Callable[[Any], Any] = lambda _: True,
) -> tuple[Any, Any]:
    """Iterate `step`, and return the last state and `assess(state)` after each of `marks` steps. A
    state that is no longer `moving` is left as it is."""

    def advance(state: Any, ends: tuple[Array, Array]) -> tuple[Any, Any]:
        _, state = jax.lax.while_loop(
            lambda x: (x[0] < ends[1]) & moving(x[1]),
            lambda x: (x[0] + 1, step(*x)),
            (ends[0], state),
        )
        return state, assess(state)

    marks = jnp.asarray(marks)
    return jax.lax.scan(advance, state, (jnp.roll(marks, 1).at[0].set(0), marks))


def blew_up(training_errors: Array, y: Array) -> Array:
    """Say whether training ended far worse than it began, and far worse than predicting 0."""
    return ~(training_errors[-1] <= 10 * (training_errors[0] + jnp.mean(y**2)))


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

    def fingerprint(self, n: int, d: int, most_rows: int = 32) -> list[float]:
        """Return its predictions on a fixed example, or an empty list if they are random."""
        X = np.random.default_rng(0).normal(size=(min(n, most_rows) + 4, d)) / np.sqrt(d)
        y = (-1.0) ** np.arange(len(X) - 4)
        first, second = (self(X[4:], y, X[:4]) for _ in range(2))
        return first.tolist() if np.array_equal(first, second) and np.isfinite(first).all() else []
