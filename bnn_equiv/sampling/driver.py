"""One driver runs any kernel on a batch of posteriors, with a few chains on each, in chunks.

A chain's random numbers depend on its own key and the transition's number alone, so neither the
batch nor the length of a chunk can change them.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.numerics.randomness import aside, normals
from bnn_equiv.sampling.kernel import Kernel, State, Tempered
from bnn_equiv.sampling.schedule import MOVE, SLOTS, TEMPERED, Schedule
from bnn_equiv.sampling.sharding import Spread
from bnn_equiv.sampling.summary import ChainSummary, Moments, Statistics

ROWS = 256
"""One call makes at most this many transitions."""

Call = tuple[Any, tuple[Any, ...]]
"""A call pairs a jitted function with arguments of the right shapes."""
Snapshot = dict[str, Any]
"""A snapshot holds a batch as plain arrays, from which it can be resumed."""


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


class Chain(NamedTuple):
    keys: Array
    """One key is for its moves, and one for the statistics of its draws."""
    state: State
    """ℓ is cached at power 1, so that it holds at any power."""
    anchor: State
    work: Array
    """This is Σ rise × ℓ since the anchor, the state at which a tempered transition began."""
    moments: Moments
    counts: Array
    """For each slot, it holds the sums of acceptance probabilities, moves, divergences and work."""


class Chunk(NamedTuple):
    first: Any
    """This is the number of its first transition."""
    length: Any
    draws: Any
    """This counts the draws of the whole schedule."""
    moves: dict[str, Any]
    """These are the columns of its table, padded to ROWS."""

    @classmethod
    def of(cls, schedule: Schedule, first: int, last: int, dtype: np.dtype) -> "Chunk":
        table = np.zeros(ROWS, MOVE)
        table[: last - first] = schedule.moves(np.arange(first, last))
        moves = {
            name: table[name].astype(dtype if MOVE[name].kind == "f" else MOVE[name])
            for name in MOVE.names or ()
        }
        return cls(np.int32(first), np.int32(last - first), np.int32(schedule.draws), moves)


class Batch(NamedTuple):
    """A batch holds chains on the device, after some transitions."""

    chains: Chain
    reference: Statistics
    schedule: Schedule
    done: int

    def collect(self) -> tuple[ChainSummary, Statistics]:
        reference = {name: np.asarray(x) for name, x in self.reference.items()}
        moments, counts = self.chains.moments, self.chains.counts
        return ChainSummary.collect(moments, counts, reference, self.schedule.draws), reference

    def snapshot(self) -> Snapshot:
        """Give the chains' state without the random keys, which follow from the cases."""
        leaves = jax.tree.leaves(self.chains[1:])
        return {"done": self.done, "chains": leaves, "names": sorted(self.reference)}

    def at(self, snapshot: Snapshot | None) -> "Batch":
        """Resume from a snapshot. If its chains are laid out differently, they start again."""
        own, structure = jax.tree.flatten(self.chains[1:])
        if not snapshot or _layout(snapshot["chains"]) != _layout(own):
            return self
        # The statistics are joined in the order of their names, which the shapes do not show.
        if set(snapshot.get("names", self.reference)) != set(self.reference):
            return self
        chains = Chain(self.chains.keys, *jax.tree.unflatten(structure, snapshot["chains"]))
        return self._replace(chains=chains, done=snapshot["done"])


def _layout(arrays: Iterable[Any]) -> list[tuple[Any, ...]]:
    return [(each.shape, each.dtype) for each in arrays]


class Driver(NamedTuple):
    """A driver holds the two programs for one shape of batch. All numbers are their arguments."""

    begin: Any
    advance: Any

    @staticmethod
    def calls(
        kernel: Kernel,
        prepare: Callable[..., Start],
        chains: int,
        shared: Any,
        cases: Any,
        spread: Spread,
    ) -> list[Call]:
        """Give the uncompiled programs, with arguments shaped like `shared` and `cases`.

        `cases` is a pytree with one row a posterior and a field `step_size`, and
        `prepare(shared, row)` makes that posterior's Start.
        """
        begin = spread, prepare, chains, shared, cases, np.False_
        targets, states, _ = _begin.trace(*begin).out_info
        chunk = Chunk.of(Schedule(1, 0, 1), 0, 1, cases.step_size.dtype)
        advance = spread, kernel, targets, states, cases.step_size, chunk
        return [(_begin, begin), (_advance, advance)]

    def sample(
        self,
        shared: Any,
        cases: Any,
        schedule: Schedule,
        chunk: int,
        snapshot: Snapshot | None = None,
    ) -> Iterator[Batch]:
        """Yield after every `chunk` transitions, or more often."""
        total, chunk = schedule.transitions, min(chunk, ROWS)
        stops = (min(first + chunk, total) for first in range(0, total, chunk))
        return self.sample_to(shared, cases, schedule, stops, snapshot)

    def sample_to(
        self,
        shared: Any,
        cases: Any,
        schedule: Schedule,
        stops: Iterable[int],
        snapshot: Snapshot | None = None,
    ) -> Iterator[Batch]:
        """Yield after each of these numbers of transitions, which are at most ROWS apart. Those
        before the snapshot are skipped."""
        targets, chains, reference = self.begin(shared, cases, np.bool_(schedule.from_prior))
        batch, sizes = Batch(chains, reference, schedule, 0).at(snapshot), cases.step_size
        del chains
        for stop in stops:
            if stop > batch.done:
                chunk = Chunk.of(schedule, batch.done, stop, sizes.dtype)
                moved = jax.block_until_ready(self.advance(targets, batch.chains, sizes, chunk))
                batch = batch._replace(chains=moved, done=stop)
            if stop == batch.done:
                yield batch


@partial(jax.jit, static_argnums=(0, 1, 2))
def _begin(
    spread: Spread,
    prepare: Callable[..., Start],
    chains: int,
    shared: Any,
    cases: Any,
    from_prior: Array,
) -> tuple[Target, Chain, Statistics]:
    def begin_case(shared: Any, case: Any, from_prior: Array) -> tuple[Target, Chain, Statistics]:
        target, key, position, reference = prepare(shared, case)

        def begin_chain(keys: Array) -> Chain:
            q = jnp.where(from_prior, normals(keys[0], position.shape)[0], position)
            state, moments = State(q, *target.posterior.evaluate(q)), Moments.empty(reference)
            return Chain(keys[1:], state, state, jnp.zeros(()), moments, jnp.zeros((SLOTS, 4)))

        keys = jax.random.split(key, (2, chains, 3))[from_prior.astype(int)]
        return target, spread.over_rows(begin_chain, (0,))(keys), reference

    return spread.over_devices(begin_case, (None, 0, None))(shared, cases, from_prior)


@partial(jax.jit, static_argnums=(0, 1))
def _advance(
    spread: Spread, kernel: Kernel, targets: Target, chains: Chain, sizes: Array, chunk: Chunk
) -> Chain:
    def run(target: Target, chain: Chain, step_size: Array, chunk: Chunk) -> Chain:
        step = partial(_transition, kernel, target, step_size, chunk)
        return jax.lax.fori_loop(0, chunk.length, step, chain)

    run_case = spread.over_rows(run, (None, 0, None, None))
    return spread.over_devices(run_case, (0, 0, 0, None))(targets, chains, sizes, chunk)


PROGRAMS: tuple[Any, ...] = _begin, _advance


def _transition(
    kernel: Kernel, target: Target, own_size: Array, chunk: Chunk, row: Array, chain: Chain
) -> Chain:
    move = {name: column[row] for name, column in chunk.moves.items()}
    move_key, read_key = jax.vmap(jax.random.fold_in, (0, None))(chain.keys, chunk.first + row)
    work = move["rise"] * chain.state.log_likelihood
    chain = chain._replace(work=chain.work + work)
    chain = jax.lax.cond(move["settles"], _settle, lambda chain, _: chain, chain, move_key)

    power, size = move["power"], jnp.where(move["step_size"] > 0, move["step_size"], own_size)
    end, info = kernel.transition(
        move_key, chain.state.scaled(power), Tempered(target.posterior, power), size, move["steps"]
    )
    state = end.scaled(1 / power)
    # Weights that the likelihood ignores may move while all that matter are stuck.
    moved = jnp.any(state.position != chain.state.position) & (info.acceptance > 0)
    counts = chain.counts.at[move["slot"]].add(
        jnp.stack([info.acceptance, moved, info.diverged, work])
    )
    moments = jax.lax.cond(
        move["draw"] >= 0,
        lambda: chain.moments.update(
            target.read(read_key, end.position), move["draw"], chunk.draws
        ),
        lambda: chain.moments,
    )
    anchor, since = jax.lax.cond(
        move["anchors"], lambda: (state, jnp.zeros_like(work)), lambda: (chain.anchor, chain.work)
    )
    return Chain(chain.keys, state, anchor, since, moments, counts)


def _settle(chain: Chain, move_key: Array) -> Chain:
    """End a tempered transition, by accepting it or going back to the anchor."""
    acceptance = jnp.nan_to_num(jnp.exp(jnp.minimum(chain.work, 0)))
    key = aside(move_key)
    accepted = jax.random.uniform(key, dtype=jnp.float32) < acceptance
    events = jnp.stack([acceptance, accepted, 0, 0])
    return chain._replace(
        state=chain.anchor.unless(accepted, chain.state),
        counts=chain.counts.at[TEMPERED].add(events),
    )
