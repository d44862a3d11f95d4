"""One driver runs any kernel on a batch of posteriors, with a few chains on each.

A chain's random numbers depend on its own key and the transition's number alone, so neither the
batch nor the length of a chunk can change them.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from bnn_equiv.numerics.arrays import aside, normals, precise
from bnn_equiv.numerics.programs import Call, outputs
from bnn_equiv.sampling.kernel import Kernel, State, Tempered, net_acceptance
from bnn_equiv.sampling.schedule import LOCAL, MOVE, NO_DRAW, SLOTS, TEMPERED, Schedule
from bnn_equiv.sampling.summary import ChainSummary, Running, Shapes, Statistics

ROWS = 256
"""One call makes at most this many transitions."""
EVENTS: Shapes = ("acceptance", ()), ("moved", ()), ("diverged", ()), ("stretch", ())

Axes = tuple[int | None, ...]
"""An argument's axis is 0 if it is split into rows, and None if all rows share it."""
Move = dict[str, Any]
"""The fields of a MOVE."""
Snapshot = dict[str, Any]
"""A snapshot holds a batch as plain arrays, from which it can be resumed."""


class Spread(NamedTuple):
    """The rows of a batch are shared among devices. They are independent, so devices never talk."""

    devices: tuple[Any, ...] = ()
    in_turn: bool = False
    """If true, a device takes one row after another, which keeps large ones in a CPU's cache."""

    def over_devices(self, function: Callable[..., Any], axes: Axes) -> Callable[..., Any]:
        """Map like `vmap`, with an equal share of the rows on each device, and products that no
        accelerator rounds to TF32 or bfloat16."""
        batched = precise(self.over_rows(function, axes))
        if len(self.devices) < 2:
            return batched
        mesh, rows = Mesh(np.array(self.devices), "rows"), PartitionSpec("rows")
        specs = tuple(PartitionSpec() if axis is None else rows for axis in axes)
        return jax.shard_map(batched, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)

    def over_rows(self, function: Callable[..., Any], axes: Axes) -> Callable[..., Any]:
        """Map like `vmap`, within one device."""

        def in_turn(*arguments: Any) -> Any:
            def one(row: dict[int, Any]) -> Any:
                return function(*(row.get(k, shared) for k, shared in enumerate(arguments)))

            return jax.lax.map(one, {k: x for k, x in enumerate(arguments) if axes[k] == 0})

        return in_turn if self.in_turn else jax.vmap(function, axes)


class Target(Protocol):
    """A target is a pytree that describes one posterior N(0, I) × exp ℓ(q)."""

    @property
    def posterior(self) -> Any:
        """Its `evaluate(q)` gives ℓ and the gradient; a kernel may ask for more."""

    def read(self, key: Array, q: Array) -> Statistics:
        """Compute the statistics of one draw, which are averaged over the chain."""


class Start(NamedTuple):
    """A start holds one posterior, ready to be sampled."""

    target: Target
    key: Array
    position: Array
    """Its chains start here, unless they come from the prior."""
    reference: Statistics
    """These are the statistics at that position."""
    origin: Callable[[Array, Array], tuple[Array, Statistics | None]] | None = None
    """If given, it places each chain, from a key and whether the chain comes from the prior. With
    the position it may give the statistics there, which begin a history of the chain."""


class Chain(NamedTuple):
    keys: Array
    """One key is for its moves, and one for the statistics of its draws."""
    state: State
    """ℓ is cached at power 1, so that it holds at any power."""
    anchor: State
    work: Array
    """This is Σ rise × ℓ since the anchor, the state at which a tempered transition began."""
    moments: Running
    counts: Array
    """For each slot, it holds the sums of acceptance probabilities, moves, divergences and work."""
    events: Array
    """The EVENTS of its last LOCAL move. It has also `moved` if a tempered transition was accepted
    since. The `stretch` multiplies the step size, and stays 1 unless the schedule adapts."""


class Chunk(NamedTuple):
    """The transitions of one call, as columns that are padded to ROWS."""

    length: Any
    moves: Move

    @classmethod
    def of(cls, schedule: Schedule, first: int, last: int, dtype: np.dtype) -> "Chunk":
        table = np.zeros(ROWS, MOVE)
        table[: last - first] = schedule.moves(np.arange(first, last))
        columns = {name: table[name] for name in MOVE.names or ()}
        moves = {k: x.astype(dtype if x.dtype.kind == "f" else x.dtype) for k, x in columns.items()}
        return cls(np.int32(last - first), moves)


class Batch:
    """The chains of some cases on the device, as they follow one schedule. The `programs` are
    compiled from `chain_calls`, and all numbers are their arguments."""

    def __init__(
        self,
        programs: Mapping[str, Any],
        shared: Any,
        cases: Any,
        schedule: Schedule,
        snapshot: Snapshot | None = None,
    ) -> None:
        self._program, self._sizes, self.schedule = programs["advance"], cases.step_size, schedule
        begun = programs["begin"](shared, cases, np.bool_(schedule.from_prior))
        (self._targets, self.chains, self.reference), self.done = begun, 0
        if snapshot:
            parts = jax.tree.unflatten(jax.tree.structure(self.chains[1:]), snapshot["chains"])
            self.chains, self.done = Chain(self.chains.keys, *parts), snapshot["done"]

    def advance(self, end: int, chunk: int) -> Iterator[int]:
        """Go on until `end` transitions are done. Yield their number at least every `chunk`."""
        while self.done < end:
            stop = min(self.done + chunk, self.done + ROWS, end)
            moves = Chunk.of(self.schedule, self.done, stop, self._sizes.dtype)
            moved = self._program(self._targets, self.chains, self._sizes, moves)
            self.chains, self.done = jax.block_until_ready(moved), stop
            yield stop

    def snapshot(self) -> Snapshot:
        """Give the chains' state without the random keys, which follow from the cases."""
        return {"done": self.done, "chains": jax.tree.leaves(self.chains[1:])}

    def collect(self) -> tuple[ChainSummary, Statistics]:
        reference, chains = jax.tree.map(np.asarray, self.reference), self.chains
        summary = ChainSummary.of(chains.moments, chains.counts, reference, self.schedule.draws)
        return summary, reference


def chain_calls(
    spread: Spread,
    kernel: Kernel,
    prepare: Callable[..., Start],
    chains: int,
    shared: Any,
    cases: Any,
) -> dict[str, Call]:
    """Give the uncompiled programs, with arguments shaped like `shared` and `cases`.

    `cases` is a pytree with one row a posterior and a field `step_size`, and `prepare(shared, row)`
    makes that posterior's Start.
    """
    first = begin, (spread, prepare, chains, shared, cases, np.False_)
    targets, states, _ = outputs(first)
    chunk = Chunk.of(Schedule(1, 0, 1), 0, 1, cases.step_size.dtype)
    advance = spread, kernel, targets, states, cases.step_size, chunk
    return {"begin": first, "advance": (_advance, advance)}


@partial(jax.jit, static_argnums=(0, 1, 2))
def begin(
    spread: Spread,
    prepare: Callable[..., Start],
    chains: int,
    shared: Any,
    cases: Any,
    from_prior: Array,
) -> tuple[Target, Chain, Statistics]:
    def begin_case(shared: Any, case: Any, from_prior: Array) -> tuple[Target, Chain, Statistics]:
        target, key, position, reference, origin = prepare(shared, case)

        def usual(key: Array, from_prior: Array) -> tuple[Array, None]:
            return jnp.where(from_prior, normals(key, position.shape)[0], position), None

        def begin_chain(keys: Array) -> Chain:
            q, first = (origin or usual)(keys[0], from_prior)
            state, moments = State(q, *target.posterior.evaluate(q)), Running.empty(reference)
            moments = moments.marked(first, 0) if first else moments
            work, counts = jnp.zeros(()), jnp.zeros((SLOTS, 4))
            return Chain(keys[1:], state, state, work, moments, counts, jnp.ones(len(EVENTS)))

        keys = jax.random.split(key, (2, chains, 3))[from_prior.astype(int)]
        return target, spread.over_rows(begin_chain, (0,))(keys), reference

    return spread.over_devices(begin_case, (None, 0, None))(shared, cases, from_prior)


@partial(jax.jit, static_argnums=(0, 1))
def _advance(
    spread: Spread, kernel: Kernel, targets: Target, chains: Chain, sizes: Array, chunk: Chunk
) -> Chain:
    def run(target: Target, chain: Chain, step_size: Array, chunk: Chunk) -> Chain:
        step = partial(_transition, kernel, target, step_size, chunk.moves)
        return jax.lax.fori_loop(0, chunk.length, step, chain)

    run_case = spread.over_rows(run, (None, 0, None, None))
    return spread.over_devices(run_case, (0, 0, 0, None))(targets, chains, sizes, chunk)


PROGRAMS: tuple[Any, ...] = begin, _advance


def _transition(
    kernel: Kernel, target: Target, own_size: Array, moves: Move, row: Array, chain: Chain
) -> Chain:
    move = {name: column[row] for name, column in moves.items()}
    key, power = jax.random.fold_in(chain.keys[0], move["number"]), move["power"]
    work, stretch = move["rise"] * chain.state.log_likelihood, chain.events[-1]
    chain = chain._replace(work=chain.work + work)
    chain = jax.lax.cond(move["settles"], _settle, lambda chain, _: chain, chain, key)

    step_size = jnp.where(move["step_size"] > 0, move["step_size"], own_size * stretch)
    tempered = Tempered(target.posterior, power, move["exploring"])
    end, info = kernel.transition(
        key, chain.state.scaled(power), tempered, step_size, move["steps"]
    )
    state = end.scaled(1 / power)

    # Weights that the likelihood ignores may move while all that matter are stuck.
    moved = jnp.any(state.position != chain.state.position) & (info.acceptance > 0) & info.moved
    excess = net_acceptance(info.acceptance, info.diverged) - kernel.acceptance
    stretch *= jnp.maximum(jnp.exp(move["gain"] * excess), 0.5)  # No one move more than halves it.
    seen = info.acceptance, moved, info.diverged
    counts = chain.counts.at[move["slot"]].add(jnp.stack([*seen, work]))
    events = jnp.where(move["slot"] == LOCAL, jnp.stack([*seen, stretch]), chain.events)
    anchor, since = jax.lax.cond(
        move["anchors"], lambda: (state, jnp.zeros_like(work)), lambda: (chain.anchor, chain.work)
    )
    moments = _read(move, target, chain.keys[1], state.position, chain.moments)
    return Chain(chain.keys, state, anchor, since, moments, counts, events)


def _read(move: Move, target: Target, key: Array, q: Array, before: Running) -> Running:
    """Add the statistics at q to a chain's moments, if the move ends in a draw, and to its
    history, if it has one."""
    draw = move["draw"]

    def updated() -> Running:
        statistics = target.read(jax.random.fold_in(key, move["number"]), q)
        after = before.update(statistics, draw, move["draws"])
        if before.history is None:
            return after
        after = jax.lax.cond(draw >= 0, lambda: after, lambda: before)
        return after.marked(statistics, move["number"] + 1)

    wanted = draw >= 0 if before.history is None else draw != NO_DRAW
    return jax.lax.cond(wanted, updated, lambda: before)


def _settle(chain: Chain, key: Array) -> Chain:
    """End a tempered transition, by accepting it or going back to the anchor."""
    acceptance = jnp.nan_to_num(jnp.exp(jnp.minimum(chain.work, 0)))
    accepted = jax.random.uniform(aside(key), dtype=jnp.float32) < acceptance
    counts = chain.counts.at[TEMPERED].add(jnp.stack([acceptance, accepted, 0, 0]))
    state, events = chain.anchor.unless(accepted, chain.state), chain.events.at[1].max(accepted)
    return chain._replace(state=state, counts=counts, events=events)
