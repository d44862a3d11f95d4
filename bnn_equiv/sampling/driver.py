"""One driver for every kernel: a batch of posteriors, a few chains on each, in chunks.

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
"""The most transitions in one call."""

Call = tuple[Any, tuple[Any, ...]]
"""A jitted function, and arguments of the right shapes."""
Snapshot = dict[str, Any]
"""A batch as plain arrays, from which it can go on."""


class Target(Protocol):
    """A pytree that describes one posterior N(0, I) × exp ℓ(q)."""

    @property
    def posterior(self) -> Any:
        """Its `evaluate(q)` gives ℓ and the gradient; a kernel may ask for more."""

    def read(self, key: Array, q: Array) -> Statistics:
        """What to average over the draws."""


class Start(NamedTuple):
    """One posterior, ready to be sampled."""

    target: Target
    key: Array
    position: Array
    """Where its chains start, unless they come from the prior."""
    reference: Statistics
    """The readings there."""


class Chain(NamedTuple):
    keys: Array
    """For its moves and for its readings."""
    state: State
    """ℓ is cached at power 1, so that it holds at any power."""
    anchor: State
    work: Array
    """Σ rise × ℓ since it dropped the anchor."""
    moments: Moments
    counts: Array
    """For each slot, the sums of acceptance probabilities, moves, divergences and work."""


class Chunk(NamedTuple):
    first: Any
    """The number of its first transition."""
    length: Any
    draws: Any
    """Of the whole schedule."""
    moves: dict[str, Any]
    """The columns of its table, padded to ROWS."""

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
    """Chains on the device, after some transitions."""

    chains: Chain
    reference: Statistics
    schedule: Schedule
    done: int

    def collect(self) -> tuple[ChainSummary, Statistics]:
        reference = {name: np.asarray(x) for name, x in self.reference.items()}
        moments, counts = self.chains.moments, self.chains.counts
        return ChainSummary.collect(moments, counts, reference, self.schedule.draws), reference

    def snapshot(self) -> Snapshot:
        """The keys are left out, as they follow from the cases."""
        leaves = jax.tree.leaves(self.chains[1:])
        return {"done": self.done, "chains": leaves, "names": sorted(self.reference)}

    def at(self, snapshot: Snapshot | None) -> "Batch":
        """A bookmark of chains that are laid out otherwise is of no use, and they start again."""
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
    """The two programs for one shape of batch. All numbers are their arguments."""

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
        """The programs, yet to be compiled, with arguments shaped like `shared` and `cases`.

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
        before the bookmark are skipped."""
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
    """End a tempered transition."""
    acceptance = jnp.nan_to_num(jnp.exp(jnp.minimum(chain.work, 0)))
    key = aside(move_key)
    accepted = jax.random.uniform(key, dtype=jnp.float32) < acceptance
    events = jnp.stack([acceptance, accepted, 0, 0])
    return chain._replace(
        state=chain.anchor.unless(accepted, chain.state),
        counts=chain.counts.at[TEMPERED].add(events),
    )
