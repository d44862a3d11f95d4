"""Sampler speed: 1/(variance of the predictive mean × seconds), on the same datasets.

Two changes to our sampler would gain little here. A two-stage integrator raises the acceptance by
0.03 at best. Shorter trajectories make predictions 15 to 25% cheaper, but the norm of the weights
then mixes more slowly.
"""

import itertools
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks import peers
from benchmarks.figures import Figure
from benchmarks.handwritten import Dataset, Setting
from benchmarks.sheet import Sheet
from bnn_equiv.commands.compare import set_up
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sampling import ErrorConfig
from bnn_equiv.estimators.experiment import Experiment
from bnn_equiv.estimators.gp import controlled_means
from bnn_equiv.execution.sampler import ChainJob, Sampler
from bnn_equiv.pilot.planning import make_plan, pilot_for
from bnn_equiv.problems.cases import NETWORK, DatasetStream

SETTINGS = [
    Setting("identity", 50, 800, 100, 0.1),
    Setting("identity", 50, 800, 100, 0.01),
    Setting("identity", 100, 200, 100, 0.1),
    Setting("identity", 100, 100, 200, 0.1),
    Setting("identity", 100, 100, 200, 0.01),
    Setting("tanh", 50, 800, 100, 0.01),
    Setting("tanh", 100, 100, 200, 0.1),
]
TEST_POINTS, DISCARDED = 128, 4
PAIR_SECONDS, FEWEST_DRAWS = 1.0, 24
STEP_FACTORS, LENGTHS = (1.5, 2.2, 3.2), (0.8, 1.3, 1.9)
"""MCLMC's search: its step beside NUTS's, and its trajectory in radians of the prior."""


class Pair(NamedTuple):
    """Two chains on one dataset."""

    means: np.ndarray
    """Of the predictions, of shape (2, test points)."""
    slowness: float
    """The variance of one chain's predictive mean, times its seconds."""


Contender = Callable[[int], Pair]
"""From a dataset's index."""


def _variance(means: np.ndarray) -> float:
    return float(np.var(means, axis=0, ddof=1).mean())


class Ours:
    def __init__(self, setting: Setting, device: str, sampler: str = "auto") -> None:
        options = {"device": device, "sampler": sampler, "test_points": TEST_POINTS}
        options["estimator"] = "gp" if setting.readout == "identity" else "general"
        config = resolve(None, vars(setting) | options | {"batch_size": 1}, ErrorConfig)
        self.estimator, resources = set_up(config)
        self.chains = Sampler(self.estimator, resources)
        self.chains.executor.compile()
        plan = make_plan(self.estimator, pilot_for(self.estimator, self.chains, config), config)
        self.name, self.tuning = plan.sampler, plan.stages["network"]
        self.is_gp = plan.estimator == "gp"
        self.coefficients = plan.controls["network"]["monitor"] if self.is_gp else []
        self.draws = _draws_for(lambda draws: self._run(0, draws)[1])

    def __call__(self, index: int) -> Pair:
        (chains, seconds), (_, start_up) = self._run(index, self.draws), self._run(index, 0)
        # The gp estimator reads predictions as their excess over the Gaussian process's.
        centre = self._reader(index).readers[-1].args[0] if self.is_gp else None
        means = controlled_means(chains, "monitor", self.coefficients)[0]
        means = means + (np.asarray(centre.prediction) if centre else 0)
        return Pair(means, _variance(means) * (seconds - start_up) / 2)

    def dataset(self, index: int) -> Dataset:
        reader = self._reader(index)
        return Dataset(*reader.posterior.data, jnp.append(reader.teacher.W, reader.teacher.a))

    def _reader(self, index: int) -> Any:
        case = jax.tree.map(lambda column: column[0], self._case(index))
        return jax.jit(Experiment.prepare)(self.estimator, case).target

    def _case(self, index: int) -> Any:
        model = self.estimator.problem.student
        return DatasetStream(0).cases(model, NETWORK, np.array([index]), self.tuning.step_size)

    def _run(self, index: int, draws: int) -> tuple[Any, float]:
        job = ChainJob(self._case(index), self.tuning.schedule()._replace(draws=draws))
        started = time.perf_counter()
        return self.chains.sample({0: job})[0], time.perf_counter() - started


@partial(jax.jit, static_argnums=(0, 1))
def _advance(
    kernel: Any, setting: Setting, data: Dataset, starts: Array, key: Array, draws: int, *knobs: Any
) -> tuple[Array, Array]:
    """Where two chains end, and the means of their predictions."""

    def run(row: tuple[Array, Array]) -> tuple[Array, Array]:
        state, advance, position = kernel(partial(setting.energy, data, None), *row, *knobs)

        def step(_: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            state = advance(carry[0])
            return state, carry[1] + setting.mean(position(state), data.X_test)

        state, total = jax.lax.fori_loop(0, draws, step, (state, jnp.zeros(len(data.X_test))))
        return position(state), total / draws

    return peers.each(run, (starts, jax.random.split(key)))


def _draws_for(seconds: Callable[[int], float], budget: float = PAIR_SECONDS) -> int:
    seconds(1)
    return max(FEWEST_DRAWS, int(8 * budget / max(seconds(9) - seconds(1), 1e-3)))


def _peer(
    kernel: Any, setting: Setting, starts: list[Any], knobs: list[tuple], budget: float
) -> Contender:
    """`starts` and `knobs` have an entry for each dataset."""

    def run(index: int, draws: int) -> tuple[np.ndarray, float]:
        key, started = jax.random.key(index + 1), time.perf_counter()
        means = np.asarray(_advance(kernel, setting, *starts[index], key, draws, *knobs[index])[1])
        return means, time.perf_counter() - started

    def sample(index: int) -> Pair:
        means, seconds = run(index, draws)
        return Pair(means, _variance(means) * seconds / 2)

    draws = _draws_for(lambda draws: run(0, draws)[1], budget)
    return sample


def _peers(setting: Setting, datasets: list[Dataset]) -> dict[str, Contender]:
    """They start from two posterior draws that lie apart, so a chain cannot gain by standing
    still. The last two datasets serve only for tuning."""
    keys = jax.random.split(jax.random.key(0), len(datasets))
    tried = range(len(datasets) - 2, len(datasets))
    step = float(np.mean([peers.adapt(setting, datasets[k], None, keys[k]) for k in tried]))
    starts = [
        (
            data,
            _advance(
                peers.nuts, setting, data, jnp.stack([data.teacher] * 2), key, DISCARDED, step
            )[0],
        )
        for data, key in zip(datasets, keys, strict=True)
    ]

    def mclmc(knobs: tuple[float, float], budget: float) -> Contender:
        size = knobs[0] * step
        steps = max(1, round(knobs[1] / size))
        return _peer(peers.mclmc, setting, starts, [(size, steps)] * len(starts), budget)

    def slowness(knobs: tuple[float, float]) -> float:
        return sum(pair.slowness for pair in map(mclmc(knobs, PAIR_SECONDS / 2), tried))

    best = min(itertools.product(STEP_FACTORS, LENGTHS), key=slowness)
    metrics = [(peers.adapt_low_rank(setting, *x),) for x in zip(datasets[:-2], keys, strict=False)]
    return {
        "NUTS": _peer(peers.nuts, setting, starts, [(step,)] * len(starts), PAIR_SECONDS),
        "MCLMC": mclmc(best, PAIR_SECONDS),
        "low rank": _peer(peers.low_rank, setting, starts, metrics, PAIR_SECONDS),
    }


def _ratio(slow: list[Pair], fast: list[Pair]) -> Figure:
    """The geometric mean over datasets."""
    logs = Figure.mean_of(
        [np.log(a.slowness / b.slowness) for a, b in zip(slow, fast, strict=True)]
    )
    return Figure(float(np.exp(logs.value)), float(np.exp(logs.value) * logs.se))


def _agree(one: list[Pair], other: list[Pair]) -> bool:
    """Whether the predictive means are no further apart than twice what their noise explains."""
    pairs = [(a.means, b.means) for a, b in zip(one, other, strict=True)]
    apart = sum(np.mean((a.mean(axis=0) - b.mean(axis=0)) ** 2) for a, b in pairs)
    return bool(apart < sum(_variance(a) + _variance(b) for a, b in pairs))


def measure(device: str, repeats: int) -> Sheet:
    header = [
        "readout, d, p, n, Δ",
        "`auto`",
        "MCLMC/NUTS",
        "low rank/NUTS",
        "ours/NUTS",
        "ours/BlackJAX",
        "other choice/NUTS",
    ]
    sheet, count, ratios = Sheet("Sampler speeds", header), 2 * repeats, {}
    for setting in SETTINGS:
        ours = Ours(setting, device)
        datasets = [ours.dataset(index) for index in range(count + 2)]
        samplers: dict[str, Contender] = {"ours": ours, **_peers(setting, datasets)}
        if setting.readout != "identity":
            other = "rotation" if ours.name == "sites" else "sites"
            samplers["other"] = Ours(setting, device, other)
        turns = [{who: run(index) for who, run in samplers.items()} for index in range(count)]
        pairs = {who: [turn[who] for turn in turns] for who in samplers}
        for who in samplers.keys() - {"ours"}:
            sheet.check(_agree(pairs["ours"], pairs[who]), f"{who} at {setting}")
        blackjax = {who: _ratio(pairs["NUTS"], pairs[who]) for who in ("MCLMC", "low rank")}
        pairs["BlackJAX"] = pairs[max(blackjax, key=blackjax.get)]
        ratios[setting] = {who: _ratio(pairs[who], pairs["ours"]) for who in ("NUTS", "BlackJAX")}
        rest = f"{_ratio(pairs['NUTS'], pairs['other'])}, {other}" if "other" in pairs else ""
        sheet.add(setting, ours.name, *blackjax.values(), *ratios[setting].values(), rest)
        jax.clear_caches()

    for who, target in ("NUTS", 40), ("BlackJAX", 12):
        identity = [each[who] for key, each in ratios.items() if key.readout == "identity"]
        mean = Figure.geometric_mean(identity)
        sheet.at_least(f"sampler speed against {who}, identity rows", mean, target, "times")
    lead = min(ratio for each in ratios.values() for ratio in each.values())
    sheet.at_least("smallest lead over either peer in any row", lead, 1, "times")
    return sheet
