"""Importance sampling of teachers, which spends the chains on the datasets that matter most.

The remainder comes largely from rare teachers whose labels are unusually large or small. A short
run that met none would report too small a value and too small an error. So each case draws many
teachers, which is cheap, samples the posterior of one, and weights it by 1/(chance × candidates).

The chances depend on the labels alone, so the chosen teacher is still a draw from its posterior.
"""

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.estimators.gp.process import Process
from bnn_equiv.numerics.arrays import normals
from bnn_equiv.numerics.linalg import Whitener
from bnn_equiv.problems.problem import Problem

FEWEST_CANDIDATES, MOST_CANDIDATES = 32, 128
DEAR_TEACHER = 5e8
"""Past this ndp there are only the fewest."""
EVEN_SHARE = 0.5
"""The share of the chance that is spread evenly. No weight exceeds its inverse."""
TRUSTED_SIZE = 32
"""From this d and p on the labels foretell more, and on the path the even share is halved."""


def choose_teacher(
    key: Array, problem: Problem, X: Array, process: Process, factor: Whitener
) -> tuple[Array, Array]:
    """Give the key of the chosen teacher, and its weight."""
    model = problem.student
    count = min(max(2 * min(model.d, model.p), FEWEST_CANDIDATES), MOST_CANDIDATES)
    if problem.n * model.d * model.p > DEAR_TEACHER:
        count = FEWEST_CANDIDATES
    keys = jax.random.split(key, count + 1)
    labels = jax.lax.map(lambda key: problem.label(key, X)[0], keys[1:])
    residuals = factor.solve((labels - process.mean[None, : len(X)]).T)
    # rᵀK r says how far the labels pull the network's scale, and δ is roughly proportional to it.
    pull = jnp.sum(residuals * (process.network_covariance[: len(X)] @ residuals), axis=0)
    surprise = (pull - pull.mean()) ** 2
    shares = jnp.where(surprise.sum() > 0, surprise / surprise.sum(), 1 / count)
    trusted = model.learns_last_layer and model.simple and min(model.d, model.p) >= TRUSTED_SIZE
    even = EVEN_SHARE / (1 + trusted * (model.t > 0))
    chances = even / count + (1 - even) * shares

    uniform = jax.scipy.special.ndtr(normals(keys[0], ())[0])
    chosen = jnp.sum(jnp.cumsum(chances)[:-1] < uniform)
    return keys[1 + chosen], 1 / (count * chances[chosen])
