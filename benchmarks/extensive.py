"""The speed of mixing at n = 2d², against NumPyro's HMC, on a published model.

Chains long enough to count effective draws would take the peer hours. But both samplers follow
nearly the same dynamics, so their effective draws go with their accepted moves. We time those, and
weight them by the mean square jump of the predictions, in case ours go less far.
"""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc import hmc

import bnn_equiv
from benchmarks.figures import Figure
from benchmarks.sheet import Sheet
from bnn_equiv.commands.compare import set_up
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sampling import StartsConfig
from bnn_equiv.execution.compiler import compiler_options
from bnn_equiv.sampling.kernel import Kernel, State, Tempered

D, P, N, NOISE, TEST_POINTS = 150, 75, 45_000, 0.1, 2048
STEPS = {"relu": (0.021, (0.007, 0.01, 0.014)), "tanh": (0.07, (0.01, 0.014, 0.02))}
"""Ours, and those that the peer tries."""
LENGTH = 0.8
"""Of a trajectory, on both sides."""
APART = 8
"""Chains start this many trajectories away from the teacher."""


class Move(NamedTuple):
    W: Array
    acceptance: Array


def preoutput(activation: str, W: Array, X: Array) -> Array:
    """The peer's model, with the units first, which is the faster of the two layouts."""
    return jnp.ones(P) @ getattr(jax.nn, activation)(jnp.einsum("pd,nd->pn", W, X)) / math.sqrt(P)


def peer(activation: str, posterior: Any, W: Array, key: Array, step: float) -> Move:
    X, y, _ = posterior.data

    def energy(W: Array) -> Array:
        return (jnp.sum(W**2) + jnp.sum((y - preoutput(activation, W, X)) ** 2) / NOISE) / 2

    start, advance = hmc(energy, algo="HMC")
    fixed = {"adapt_step_size": False, "adapt_mass_matrix": False, "trajectory_length": LENGTH}
    state = advance(start(W, 0, step_size=step, rng_key=key, **fixed))
    return Move(state.z, state.accept_prob)


def ours(kernel: Kernel, posterior: Any, W: Array, key: Array, step: float) -> Move:
    q = jnp.zeros(posterior.size).at[: W.size].set(W.ravel())
    steps = jnp.round(LENGTH / step).astype(int)
    target = Tempered(posterior, jnp.ones(()))
    # The kernel computes its own force at the start of a trajectory.
    state, info = kernel.transition(key, State(q, q[0], q), target, jnp.asarray(step), steps)
    return Move(state.position[: W.size].reshape(W.shape), info.acceptance)


class Trial(NamedTuple):
    seconds: np.ndarray
    acceptances: np.ndarray
    jumps: list[float]
    """Of each accepted move: the mean square change in the predictions."""

    @property
    def cost(self) -> Figure:
        """Seconds for an accepted trajectory."""
        return Figure.mean_of(self.seconds).over(Figure.mean_of(self.acceptances))


def _trial(
    activation: str, move: Callable[..., Move], posterior: Any, starts: list[Array], seed: int
) -> Trial:
    seconds, acceptances, jumps, X = [], [], [], posterior.data.X_test
    for W, key in zip(starts, jax.random.split(jax.random.key(seed), len(starts)), strict=True):
        started = time.perf_counter()
        moved = jax.block_until_ready(move(posterior, W, key))
        seconds.append(time.perf_counter() - started)
        acceptances.append(float(moved.acceptance))
        before, after = (preoutput(activation, each, X) for each in (W, moved.W))
        if jump := float(jnp.mean((after - before) ** 2)):
            jumps.append(jump)
    return Trial(np.array(seconds), np.array(acceptances), jumps)


def measure(device: str, repeats: int) -> Sheet:
    header = ["sampler", "step", "ms a step", "acceptance", "seconds an accepted move", "its jump"]
    sheet = Sheet("At n ~ d²", ["activation", *header])
    for activation in STEPS:
        own, *others = _trials(sheet, activation, device, repeats)
        theirs = Figure.mean_of([jump for each in others for jump in each.jumps])
        further = Figure.mean_of(own.jumps).over(theirs)
        lead = min(each.cost for each in others).over(own.cost).over(Figure(1, 0).over(further))
        label = f"moves a second at n = 2d², {activation}, against NumPyro's best HMC"
        sheet.at_least(label, lead, 5, "times")
    return sheet


def _trials(sheet: Sheet, activation: str, device: str, repeats: int) -> Iterator[Trial]:
    """Ours comes first, with the kernel and the compiler's options that a run would get."""
    options = {"d": D, "p": P, "n": N, "test_points": TEST_POINTS, "noise": NOISE}
    options |= {"activation": activation, "second_layer": "ones"}
    chains = {"device": device, "sampler": "extensive", "start": "teacher"}
    resources = set_up(resolve(None, options | chains, StartsConfig))[1]
    flags = compiler_options(resources.hardware.device, resources.costs.step)
    own = jax.jit(partial(ours, resources.kernel), compiler_options=flags)
    theirs, (our_step, peer_steps) = jax.jit(partial(peer, activation)), STEPS[activation]

    problem = bnn_equiv.problem(**options)
    data, teacher = problem.dataset()
    posterior, draws = problem.posterior(data, "joint"), [teacher.W]
    for key in jax.random.split(jax.random.key(0), APART + 4 * repeats):
        draws.append(own(posterior, draws[-1], key, our_step).W)
    starts = draws[APART + 1 :]
    jax.block_until_ready(theirs(posterior, starts[0], jax.random.key(0), LENGTH))

    contenders = [("`extensive`", own, our_step), *(("NumPyro", theirs, x) for x in peer_steps)]
    for seed, (name, move, step) in enumerate(contenders, 1):
        trial = _trial(activation, lambda *x, f=move, h=step: f(*x, h), posterior, starts, seed)
        each = Figure.mean_of(1e3 * trial.seconds * step / LENGTH)
        jump = Figure.mean_of(trial.jumps) if len(trial.jumps) > 1 else ""
        sheet.add(activation, name, step, each, Figure.mean_of(trial.acceptances), trial.cost, jump)
        yield trial
