"""The driver of an accelerator, which never has to ask the host what comes next.

A GPU waits for the host at every conditional, and in every turn of a loop whose length it has
computed itself. So here the host, which wrote the schedule, launches each step and runs ahead of
the device. Each row has its own move, and a mask holds the rows that have nothing to do.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.numerics.programs import Call, outputs
from bnn_equiv.sampling import driver
from bnn_equiv.sampling.driver import Batch, Chain, Driver, Move, Spread, Start, Target
from bnn_equiv.sampling.kernel import Kernel, Trajectory
from bnn_equiv.sampling.schedule import NO_DRAW, PackedBatch, Schedule, columns
from bnn_equiv.sampling.summary import Running


class Flight(NamedTuple):
    """What a chain holds fixed during a trajectory."""

    move: Move
    work: Array
    trajectory: Trajectory


class Underway(NamedTuple):
    steps: Array
    point: Any


class Stepper(Driver):
    """Its chains are those of the CPU's driver, up to rounding."""

    @staticmethod
    def calls(
        kernel: Kernel,
        prepare: Callable[..., Start],
        chains: int,
        shared: Any,
        cases: Any,
        spread: Spread,
    ) -> dict[str, Call]:
        sizes = cases.step_size
        packed = PackedBatch.of(Schedule(1, 0, 1), len(sizes))
        first = spread, prepare, chains, shared, cases, packed.from_prior
        targets, states, _ = outputs((driver.begin, first))
        move = _by_row(packed, packed.table(0, 1)[0], sizes.dtype)
        departure = spread, kernel, targets, states, sizes, move
        _, flights, progress = outputs((_depart, departure))
        step = {"step": (_step, (spread, targets, flights, progress))} if kernel.stepwise else {}
        return {
            "begin": (driver.begin, first),
            "depart": (_depart, departure),
            **step,
            "arrive": (_arrive, (spread, targets, states, flights, progress)),
            "read": (_read, (spread, targets, states, flights.move)),
        }

    def _from_prior(self, packed: PackedBatch) -> np.ndarray:
        return packed.from_prior

    def _advanced(self, targets: Target, batch: Batch, sizes: np.ndarray, stop: int) -> Chain:
        packed, chains = batch.packed, batch.chains
        programs = self._programs
        for moves in packed.table(batch.done, stop):
            move = _by_row(packed, moves, sizes.dtype)
            chains, flights, progress = programs["depart"](targets, chains, sizes, move)
            for _ in range(moves["steps"].max() if "step" in programs else 0):
                progress = programs["step"](targets, flights, progress)
            chains = programs["arrive"](targets, chains, flights, progress)
            move = flights.move
            del flights, progress
            if (moves["draw"] != NO_DRAW).any():
                chains = chains._replace(moments=programs["read"](targets, chains, move))
        return chains


def _by_row(packed: PackedBatch, moves: np.ndarray, dtype: np.dtype) -> Move:
    return columns(np.repeat(moves, packed.counts), dtype)


def _over_chains(spread: Spread, function: Callable[..., Any], *arguments: Any) -> Any:
    """The first argument has a row for each case, and the others one for each of its chains."""
    axes = (0,) * len(arguments)
    return spread.over_devices(spread.over_rows(function, (None, *axes[1:])), axes)(*arguments)


def _where(active: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(partial(jnp.where, active), new, old)


@partial(jax.jit, static_argnums=(0, 1))
def _depart(
    spread: Spread, kernel: Kernel, targets: Target, chains: Chain, sizes: Array, moves: Move
) -> tuple[Chain, Flight, Underway]:
    def depart(case: tuple[Target, Array, Move], chain: Chain) -> tuple[Chain, Flight, Underway]:
        target, own_size, move = case
        ready, work, key, state, step_size = driver.depart(move, chain, own_size)
        tempered = driver.tempered_for(move, target)
        trajectory, point = kernel.begin(key, state, tempered, step_size)
        progress = Underway(jnp.zeros_like(move["steps"]), point)
        return _where(move["steps"] > 0, ready, chain), Flight(move, work, trajectory), progress

    return _over_chains(spread, depart, (targets, sizes, moves), chains)


@partial(jax.jit, static_argnums=0, donate_argnums=3)
def _step(spread: Spread, targets: Target, flights: Flight, progress: Underway) -> Underway:
    def step(target: Target, flight: Flight, before: Underway) -> Underway:
        point = flight.trajectory.step(driver.tempered_for(flight.move, target), *before)
        after = Underway(before.steps + 1, point)
        return _where(before.steps < flight.move["steps"], after, before)

    return _over_chains(spread, step, targets, flights, progress)


@partial(jax.jit, static_argnums=0, donate_argnums=2)
def _arrive(
    spread: Spread, targets: Target, chains: Chain, flights: Flight, progress: Underway
) -> Chain:
    def arrive(target: Target, chain: Chain, flight: Flight, progress: Underway) -> Chain:
        move, work, trajectory = flight
        tempered = driver.tempered_for(move, target)
        end, info = trajectory.end(tempered, move["steps"], progress.point)
        return _where(move["steps"] > 0, driver.arrive(move, chain, work, end, info), chain)

    return _over_chains(spread, arrive, targets, chains, flights, progress)


@partial(jax.jit, static_argnums=0)
def _read(spread: Spread, targets: Target, chains: Chain, moves: Move) -> Running:
    def read(target: Target, chain: Chain, move: Move) -> Running:
        return driver.read(move, chain, target)

    return _over_chains(spread, read, targets, chains, moves)


PROGRAMS: tuple[Any, ...] = _depart, _step, _arrive, _read
