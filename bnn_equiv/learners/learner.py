"""What a learner is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.model.network import Data, Model
from bnn_equiv.numerics.arrays import STATIC, Scalar
from bnn_equiv.sampling.sharding import Spread

Choice = dict[str, Any]
"""Hyperparameters by name."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Settings:
    """All that one method knows besides the data."""

    model: Model
    offset: Scalar
    """E y. The linear and kernel methods fit what is left of the labels."""
    noise: Scalar
    """With y = offset + κ(s + e), the variance of the e that is uncorrelated with s."""
    scale: Scalar
    """κ."""
    candidates: Choice
    """One entry each. If there are several, a validation split chooses."""
    marks: Any = None
    """The numbers of steps at which an iterative method is read; the last is its end."""
    damping: Scalar = 0.0
    minibatch: int = field(default=1, metadata=STATIC)
    optimizer: str = field(default="sgd", metadata=STATIC)
    spread: Spread = field(default=Spread(), metadata=STATIC)


class Fit(NamedTuple):
    predictions: Array
    """At the new inputs, of shape (marks, rows); the last row is the learner's answer."""
    training_errors: Any = None
    """At each mark, if the method has a learning curve."""
    diverged: Any = False
    converged: Any = True
    found: Choice | None = None
    """What it found out on the way, such as the size of its last gradient."""


Learner = Callable[[Settings, Choice, Array, Data], Fit]
"""Its third argument is a random key. The data has no test labels, so it cannot tune on them."""


def learn(learner: Learner, settings: Settings, key: Array, data: Data) -> Fit:
    """Each candidate is trained on three quarters of the samples and scored on the rest. The best
    is then trained on them all."""
    X, y, _ = data
    best: Any = 0
    if any(len(values) > 1 for values in settings.candidates.values()):
        kept = len(y) - max(len(y) // 4, 1)

        def score(choice: Choice) -> Array:
            fit = learner(settings, choice, key, Data(X[:kept], y[:kept], X[kept:]))
            error = jnp.mean((fit.predictions[-1] - y[kept:]) ** 2)
            return jnp.where(jnp.isfinite(error) & ~jnp.asarray(fit.diverged), error, jnp.inf)

        best = jnp.argmin(settings.spread.over_rows(score, (0,))(settings.candidates))
    choice = {name: jnp.asarray(values)[best] for name, values in settings.candidates.items()}
    fit = learner(settings, choice, key, data)
    return fit._replace(found=choice | (fit.found or {}))


def follow(
    step: Callable[[Array, Any], Any], read: Callable[[Any], Any], state: Any, marks: Array
) -> tuple[Any, Any]:
    """The last state, and what is read at each mark."""

    def stretch(state: Any, ends: tuple[Array, Array]) -> tuple[Any, Any]:
        state = jax.lax.fori_loop(*ends, step, state)
        return state, read(state)

    marks = jnp.asarray(marks)
    return jax.lax.scan(stretch, state, (jnp.roll(marks, 1).at[0].set(0), marks))


def blew_up(training_errors: Array, y: Array) -> Array:
    """Whether it ended far worse than it began, and than predicting nothing."""
    return ~(training_errors[-1] <= 10 * (training_errors[0] + jnp.mean(y**2)))
