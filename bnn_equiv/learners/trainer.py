"""Trains the methods of `train` on batches of datasets."""

import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.train import METHODS, TrainConfig
from bnn_equiv.execution import hardware
from bnn_equiv.execution.batches import cut_into_batches, join
from bnn_equiv.execution.compiler import compiler_options
from bnn_equiv.execution.costs import MEMORY_SHARE, Batching
from bnn_equiv.execution.workers import run_tasks
from bnn_equiv.learners.catalogue import LEARNERS, settings_for
from bnn_equiv.learners.learner import Fit, Learner, Settings, learn
from bnn_equiv.learners.own import OwnLearner
from bnn_equiv.model.network import Data
from bnn_equiv.numerics.randomness import aside
from bnn_equiv.problems.cases import Cases
from bnn_equiv.problems.problem import Problem
from bnn_equiv.sampling.sharding import Spread

CPU_BATCHES, ACCELERATOR_BATCH = (4, 64), 32
CPU_OPERATIONS = 2e5
"""Small datasets are batched until one pass over them takes this many."""
_DRAW = ""
"""The name of the program that draws the datasets, which no method can have."""


def prepare_methods(config: TrainConfig, problem: Problem) -> dict[str, Settings | OwnLearner]:
    return {
        name: settings_for(str(x), config, problem.student) if x in METHODS else OwnLearner.of(x)
        for name, x in config.methods.items()
    }


def fingerprints(methods: Mapping[str, Any], problem: Problem) -> dict[str, list[float]]:
    own = {name: each for name, each in methods.items() if isinstance(each, OwnLearner)}
    return {f"method.{k}": x.fingerprint(problem.n, problem.student.d) for k, x in own.items()}


class Trainer:
    """The learners work in float64 unless float32 is asked for, as a small penalty needs it."""

    def __init__(self, config: TrainConfig, problem: Problem) -> None:
        devices = hardware.find_devices(config.device)
        single = config.precision == "float32" or devices[0].platform == "tpu"
        self.hardware = hardware.Hardware(devices, "float32" if single else "float64")
        self.methods, self._problem = prepare_methods(config, problem), problem
        self.batching = self._batching(config.batch_size)
        self.on_wait: Callable[[], None] = lambda: None

    def compile(self, cases: Cases) -> None:
        cast, batch = self.hardware.cast, self._batches(cases)[0]
        problem, spread = cast(self._problem), Spread(self.hardware.devices)
        # L-BFGS takes its own number of steps on each dataset, and a CPU gains nothing by waiting.
        patient = spread._replace(in_turn=self.hardware.device.platform == "cpu")
        calls: dict[str, Any] = {_DRAW: (_draw, (spread,), (problem, batch))}
        with self.hardware.active():
            data = _draw.trace(spread, problem, batch).out_info[0]
        for name, settings in self.methods.items():
            if isinstance(settings, Settings):
                settings = cast(replace(settings, spread=patient if name == "erm" else spread))
                calls[name] = _train, (LEARNERS[name.replace("_", "-")],), (settings, batch, data)

        def build(program: Any, static: tuple, arguments: tuple, _: threading.Event) -> Any:
            options = compiler_options(self.hardware.device, math.inf)
            return partial(program.lower(*static, *arguments).compile(options), arguments[0])

        built = self._map([partial(build, *call) for call in calls.values()])
        self._programs = dict(zip(calls, built, strict=True))

    def teach(self, cases: Cases) -> tuple[dict[str, Fit], np.ndarray, np.ndarray]:
        """Each method's fits, the teacher's E[y | s] at the test inputs, and the noise about it."""

        def call(name: str, arguments: tuple, _: threading.Event) -> Any:
            return jax.tree.map(np.asarray, self._programs[name](*arguments))

        def joined(parts: list[Any]) -> Any:
            return jax.tree.map(lambda x: x[: len(cases.t)], join(parts))

        batches, fits = self._batches(cases), {}
        drawn = self._map([partial(call, _DRAW, (batch,)) for batch in batches])
        data, truth, floor = joined(drawn)
        for name, method in self.methods.items():
            if isinstance(method, OwnLearner):
                fits[name] = self._teach_own(method, data)
            else:
                pairs = zip(batches, drawn, strict=True)
                tasks = [partial(call, name, (batch, own[0])) for batch, own in pairs]
                fits[name] = joined(self._map(tasks))
        return fits, truth.astype(float), floor.astype(float)

    def _teach_own(self, learner: OwnLearner, data: Data) -> Fit:
        predictions = []
        for each in zip(*data, strict=True):
            self.on_wait()
            with self.hardware.active():
                predictions.append(learner(*each))
        sound = np.ones(len(predictions), bool)
        return Fit(np.array(predictions)[:, None], None, ~sound, sound)  # type: ignore[arg-type]

    def _batching(self, given: int | None) -> Batching:
        devices, problem = self.hardware.devices, self._problem
        on_cpu = devices[0].platform == "cpu"
        needed = max(_bytes(name, each, problem) for name, each in self.methods.items())
        if (room := int(MEMORY_SHARE * hardware.device_memory(devices) // needed)) < 1:
            reason = f"one dataset needs about {needed / 1e9:,.1f} GB; choose smaller sizes"
            raise ConfigError(reason, "d", "p", "n", "method")
        fitting = CPU_OPERATIONS / (problem.n * problem.student.unknowns(0))
        usual = int(np.clip(fitting, *CPU_BATCHES)) if on_cpu else ACCELERATOR_BATCH
        size = min(given or usual, room)
        workers = max(hardware.cores() // len(devices), 1) if on_cpu else 1
        return Batching(size * len(devices), min(workers, room // size))

    def _batches(self, cases: Cases) -> list[Cases]:
        return cut_into_batches(self.hardware.cast(cases), self.batching.size)

    def _map(self, tasks: list[Any]) -> list[Any]:
        return run_tasks(tasks, self.batching.workers, self.hardware, self.on_wait)


def _bytes(name: str, method: Settings | OwnLearner, problem: Problem) -> int:
    """A generous bound for one dataset."""
    model, n, rows = problem.student, problem.n, problem.n + problem.test_points
    largest = max(each.unknowns(n) + rows * sum(each.widths) for each in (model, problem.labeller))
    shared = 6 * rows * model.d + 4 * largest
    if isinstance(method, OwnLearner):
        return 8 * shared
    each = {
        "ridge": 6 * rows * min(n, model.d),
        "random_features": 6 * rows * min(n, model.p),
        "gamp": 2000 * rows,
        **dict.fromkeys(("erm", "sgd", "mean_field"), 40 * model.unknowns(n) + 6 * largest),
    }.get(name, 8 * rows * n + 2000 * rows)
    return 8 * (shared + each * max(map(len, method.candidates.values()), default=1))


@partial(jax.jit, static_argnums=0)
def _draw(spread: Spread, problem: Problem, cases: Cases) -> tuple[Data, Array, Array]:
    """The very datasets that the chains of these cases see."""

    def one(problem: Problem, case: Cases) -> tuple[Data, Array, Array]:
        input_key, teacher_key, test_key, _ = case.keys()
        data, teacher = problem.draw_from(input_key, teacher_key)
        return data, *problem.answers(test_key, teacher, data.X_test)

    return spread.over_devices(one, (None, 0))(problem, cases)


@partial(jax.jit, static_argnums=0)
def _train(learner: Learner, settings: Settings, cases: Cases, data: Data) -> Fit:
    def one(settings: Settings, case: Cases, data: Data) -> Fit:
        key = aside(case.keys()[3])
        return jax.tree.map(jnp.asarray, learn(learner, settings, key, data))

    return settings.spread.over_devices(one, (None, 0, 0))(settings, cases, data)


PROGRAMS: tuple[Any, ...] = _draw, _train
