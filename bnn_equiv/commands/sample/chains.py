"""Chains on one dataset, run until their predictions are precise."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from bnn_equiv.commands.sample.dataset import Dataset
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.config.sampling import PRIOR
from bnn_equiv.diagnostics import mixing
from bnn_equiv.estimators import prediction
from bnn_equiv.estimators.prediction import AtRows, Predictions, Predictive, Tallies, networks_in
from bnn_equiv.execution.sampler import ChainJob, ChainStream, Sampler
from bnn_equiv.problems.cases import NETWORK, DatasetStream
from bnn_equiv.results.migrations import State
from bnn_equiv.sampling.schedule import Schedule, Tuning
from bnn_equiv.sampling.summary import Statistics

CHAINS, MOST_DRAWS = 8, 10**6
ENDLESS = 10**8
"""The draws of a schedule that is never followed to its end."""
MOST_STORED_DRAWS = 2048
"""Of each chain, if there are up to 16. More are thinned."""
MOST_POINTWISE, FEWEST_POINTWISE = 2**21, 8
"""The pre-outputs on the training rows are thinned to MOST_POINTWISE numbers in all, but to no
fewer than FEWEST_POINTWISE draws a chain."""
EXPLORING = 64
"""The most transitions in which a chain without a pilot explores, before its first draw."""
SMALL_ERROR = 0.025
"""Without a target, such chains stop at this Monte Carlo error over the predictive spread."""

GoOn = Callable[[str, float], bool]
"""It is told the progress and the seconds of the next piece of work, and says if there is time."""


class Thinned:
    """Evenly spaced draws of a sequence of unknown length: up to `most`, and over half as many."""

    def __init__(self, most: int) -> None:
        self._most, self._stride, self._kept = most, 1, dict[int, Statistics]()

    def wants(self, number: int) -> bool:
        return number % self._stride == 0

    def add(self, number: int, statistics: Statistics) -> None:
        if self.wants(number):
            # A view would keep all of its draw's statistics alive, the weights among them.
            self._kept[number] = jax.tree.map(np.array, statistics)
        if len(self._kept) > self._most:
            self._stride *= 2
            self._kept = {k: each for k, each in self._kept.items() if k % self._stride == 0}

    def stacked(self, first: int = 0) -> Statistics:
        """From the number `first` on, with the axes (chain, draw), and their numbers as `draw`."""
        kept = {k: each for k, each in self._kept.items() if k >= first}
        arrays = jax.tree.map(lambda *x: np.stack(x, axis=1), *kept.values()) if kept else {}
        return arrays | {"draw": np.array(list(kept))}

    def to_data(self) -> dict[str, Any]:
        return {"stride": self._stride, "kept": self.stacked()}

    def restore(self, data: Mapping[str, Any]) -> None:
        arrays = dict(data["kept"])
        self._stride = data["stride"]
        self._kept = {
            int(number): {name: each[:, k] for name, each in arrays.items()}
            for k, number in enumerate(arrays.pop("draw"))
        }


class Sampled(NamedTuple):
    predictions: Predictions
    draws: Statistics
    """Here and in `pointwise` each draw has a `noise`, whether that is sampled or known."""
    weights: Statistics | None
    length: int
    """Of each chain, before thinning."""
    diagnostics: dict[str, float]
    means: np.ndarray
    """Each chain's own predictions, of shape (chain, row)."""
    tallies: Tallies | None
    pointwise: Statistics
    """It holds `s` on the training rows, for some of the draws. A very old run has none."""


def chains_by_start(config: SampleConfig) -> dict[str, slice]:
    """Share the chains among the named starts. Those from the prior come first."""
    chains = config.chains or CHAINS
    if len(config.starts) < 2:
        return dict.fromkeys(config.starts, slice(0, chains))
    half = chains - chains // 2
    return dict(zip(config.starts[::-1], (slice(0, half), slice(half, chains)), strict=True))


def of_chains(draws: Statistics, chains: slice) -> Statistics:
    return {name: x if name == "draw" else x[chains] for name, x in draws.items()}


class Chains:
    """They predict at a dataset's queries, and can be saved between any two draws.

    Named starts may lie on different branches, so their chains are never pooled. Each group is
    judged by itself, and the first gives the predictions and the stored weights.
    """

    apart = False
    """Whether even the chains of a group may lie in different modes."""

    def __init__(
        self, sampler: Sampler, config: SampleConfig, tuning: Tuning, dataset: Dataset, state: State
    ) -> None:
        """They go on from a checkpoint's `state`, which stores them from now on."""
        self.sampler, self.tuning, self.config = sampler, tuning, config
        self.chains = config.chains or CHAINS
        self._starts = chains_by_start(config)
        self._groups = [*self._starts.values()] or [slice(0, self.chains)]
        self._each = math.ceil(config.keep_weights / self._groups[0].stop)
        model, hardware = sampler.problem.student, sampler.executor.hardware
        inputs, y = dataset.inputs(dataset.queries.x), dataset.held_out
        self._predictors = [
            Predictive(model, inputs, x.stop - x.start, y, hardware, apart=self.apart)
            for x in self._groups
        ]
        self._preoutputs = AtRows(prediction.preoutputs, model, (dataset.X,), hardware)
        self._draws = Thinned(MOST_STORED_DRAWS * 16 // max(self.chains, 16))
        self._weights = Thinned((2 + 2 * self.apart) * self._each)
        room = MOST_POINTWISE // (self.chains * len(dataset.X))
        self._pointwise = Thinned(int(np.clip(room, FEWEST_POINTWISE, MOST_STORED_DRAWS)))
        self._parts: dict[str, Thinned | Predictive] = {
            "draws": self._draws,
            "weights": self._weights,
            "pointwise": self._pointwise,
            **dict(zip(("predictor", "second_predictor"), self._predictors, strict=False)),
        }
        stored = state.get("walk") or {}
        for name in self._parts if stored else ():
            self._parts[name].restore(stored[name])
        self.length, self._check = stored.get("length", 0), stored.get("check", tuning.draws)
        self._origin: int = stored.get("origin", 0)
        """The draws before this one are from chains that an upgrade has ended."""
        self._snapshots, self._streams = stored.get("bookmarks", {}), dict[str, ChainStream]()
        self._coming = self._next_draws()
        state["walk"] = self._to_data

    def _to_data(self) -> dict[str, Any]:
        marks = {k: x.snapshot for k, x in self._streams.items()} or self._snapshots
        place = {"length": self.length, "check": self._check, "origin": self._origin}
        return {k: x.to_data() for k, x in self._parts.items()} | place | {"bookmarks": marks}

    @property
    def _first(self) -> int:
        """The draws before this one count as warm-up."""
        return 0

    def run(self, target: float, at_least: int, go_on: GoOn) -> Sampled:
        seconds = 0.0
        while self.length < max(at_least, MOST_DRAWS):
            timely = go_on(f"{self.length} draws a chain", seconds) and not self.config.draws
            enough = self.length >= at_least and self.length - self._first >= self._each
            if enough and (not timely or self._settled(target)):
                break
            started = time.monotonic()
            self._add(next(self._coming))
            seconds = time.monotonic() - started
        first, own, count = self._first, self._predictors[0], self.config.keep_weights
        return Sampled(
            own.result(first),
            draws := self._stacked(self._draws),
            _choose(self._weights.stacked(first), count) if count else None,
            self.length,
            self._diagnose(draws),
            np.concatenate([each.by_chain(first) for each in self._predictors]),
            own.tallies(first),
            self._stacked(self._pointwise),
        )

    def _stacked(self, thinned: Thinned) -> Statistics:
        draws, known = thinned.stacked(self._first), self.sampler.problem.student.noise
        return {"noise": np.full((self.chains, len(draws["draw"])), known)} | draws

    def _diagnose(self, draws: Statistics) -> dict[str, float]:
        """Give the worst that any group shows."""
        found = [mixing.diagnose(of_chains(draws, each)) for each in self._groups]
        least = "acceptance", "ess"
        return {k: (min if k in least else max)(each[k] for each in found) for k in found[0]}

    def _add(self, statistics: Statistics) -> None:
        networks = networks_in(statistics)
        noise = {"noise": networks["noise"]} if "noise" in networks else {}
        statistics = {k: x for k, x in statistics.items() if k not in networks} | noise
        with self.sampler.executor.hardware.active():
            parts = [networks]
            if self._groups[1:]:
                parts = [jax.tree.map(itemgetter(each), networks) for each in self._groups]
        for predictor, part in zip(self._predictors, parts, strict=True):
            predictor.add(part, np.arange(len(part["W"])))
        if self._pointwise.wants(self.length):
            self._pointwise.add(self.length, {"s": self._preoutputs(networks)[0]} | noise)
        self._draws.add(self.length, statistics)
        if self._each:
            self._weights.add(self.length, parts[0])
        self.length += 1

    def _settled(self, target: float, growth: float = 1.25) -> bool:
        """A check is due each time that the chains have grown by the factor `growth`."""
        if self.length < self._check:
            return False
        precise = self._predictors[0].result(self._first).se.max() <= target
        if self._finished(self._diagnose(self._draws.stacked(self._first)), precise=precise):
            return True
        self._check = math.ceil(growth * self.length)
        return False

    def _finished(self, found: Mapping[str, float], *, precise: bool) -> bool:
        """Whether the target is met, or out of reach. The chains may grow to 16 times their planned
        length for R-hat to settle."""
        patient = self.length < 16 * self.tuning.draws
        hopeless = found["frozen"] or (found["rhat"] > mixing.BAD_RHAT and not patient)
        return bool(hopeless or (precise and (found["rhat"] <= mixing.GOOD_RHAT or not patient)))

    def _next_draws(self) -> Iterator[Statistics]:
        sampler, rows = self.sampler, list[int]()
        source, model = DatasetStream(self.config.seed), sampler.problem.student
        for schedule, count in self._schedules():
            indices = np.arange(math.ceil(count / sampler.costs.chains))
            indices += self._origin * self.chains  # The same keys could repeat the old draws.
            cases = source.cases(model, NETWORK.at(model.t), indices, self.tuning.step_size)
            job = ChainJob(cases, schedule._replace(draws=ENDLESS))
            first = len(self._streams) * sampler.executor.batching.size * sampler.costs.chains
            rows += range(first, first + count)
            self._streams |= sampler.streams(job, self.length - self._origin, self._snapshots)
        # Cheap draws are made several at a time, as starting threads costs more than they do.
        block = int(np.clip(1e8 / (sampler.costs.step * self.tuning.leapfrog_steps), 1, 16))
        while True:
            yield from sampler.take(self._streams.values(), block, np.array(rows))

    def _schedules(self) -> list[tuple[Schedule, int]]:
        """Give each with its number of chains. Unless the starts are named, half of the chains
        start at any teacher, in what may be another mode."""
        if self._starts:
            plain, starts = self.tuning.plain_schedule, self._starts.items()
            return [(plain(from_prior=k == PRIOR), x.stop - x.start) for k, x in starts]
        from_teacher = self.chains // 2 if self.sampler.problem.matched else 0
        counts = {True: self.chains - from_teacher, False: from_teacher}
        return [(self.tuning.schedule(from_prior=k), count) for k, count in counts.items() if count]


class Unpiloted(Chains):
    """Each chain tunes its own step, and the first third to half of its draws, however many they
    come to be, is its warm-up. Such chains often settle in different modes. Every Monte Carlo error
    therefore comes from the spread between them."""

    apart = True

    @property
    def _fixed(self) -> bool:
        """Whether the options fix the warm-up. If not, all before the first draw is exploring."""
        return bool(self.config.draws) or self.config.warmup is not None

    @property
    def _first(self) -> int:
        if self._fixed:
            return 0
        span = self._predictors[0].span
        return span * ((min(self.length // span, prediction.BATCHES) + 2) // 3)

    @property
    def _schedule(self) -> Schedule:
        """Chains that take over after an upgrade warm up as long as those before them did."""
        warmup, adapts = max(self.tuning.warmup, self._origin // 2), self.config.step_size is None
        exploring = min(self.tuning.warmup // (2 if self._fixed else 1), EXPLORING)
        return Schedule(self.tuning.leapfrog_steps, warmup, 0, exploring=exploring, adapts=adapts)

    def least_work(self, at_least: int) -> Schedule:
        """Give the transitions that no time limit spares."""
        draws = max(at_least, 2 * self._each) - self.length
        return self._schedule._replace(draws=draws) if draws > 0 else Schedule(1, 0, 0)

    def _schedules(self) -> list[tuple[Schedule, int]]:
        return [(self._schedule, self.chains)]

    def _diagnose(self, draws: Statistics) -> dict[str, float]:
        found = self._predictors[0].result(self._first)
        own = mixing.shares(draws, found.se, found.sd, self.sampler.problem.n)
        own["steps"] = float((self.length - self._first) * self.tuning.leapfrog_steps)
        variances = np.log(draws["noise"]), np.log(draws["input_variance"]).mean(axis=-1)
        return mixing.diagnose(draws, *variances) | own

    def _finished(self, found: Mapping[str, float], *, precise: bool) -> bool:
        """Without a target, chains that have not met go on for as long as they may."""
        if self.config.target_rel_se:
            return bool(found["frozen"]) or (precise and not any(mixing.chain_alarms(found)))
        small = found["error_share"] <= SMALL_ERROR
        return bool(found["frozen"]) or (small and mixing.converged(found))


def _choose(weights: Statistics, count: int) -> Statistics:
    """`count` draws along one axis, shared evenly among the chains and spread along each."""
    numbers, chains = weights.pop("draw"), len(weights["W"])
    turn, chain = np.divmod(np.arange(count), chains)
    draw = len(numbers) - 1 - (turn[-1] - turn) * len(numbers) // (turn[-1] + 1)
    chosen = {name: each[chain, draw] for name, each in weights.items()}
    return chosen | {"chain": chain, "draw": numbers[draw]}
