"""The methods of `train`, and their training on batches of datasets."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bnn_equiv.config.errors import ConfigError, refuse
from bnn_equiv.config.sample import METHODS, TrainConfig, key_of
from bnn_equiv.execution import hardware
from bnn_equiv.execution.executor import Executor, Monitor, row_call
from bnn_equiv.execution.resources import MEMORY_SHARE, Batching
from bnn_equiv.formulas.perceptron import unit_law
from bnn_equiv.learners import gamp, regression
from bnn_equiv.learners.learner import Fit, Learner, OwnLearner, Settings, learn
from bnn_equiv.model.channels import IDENTITY, Additive, Probit
from bnn_equiv.model.layers import GAUSSIAN, Gaussian
from bnn_equiv.model.network import GLM, Data, Model
from bnn_equiv.numerics.arrays import aside
from bnn_equiv.numerics.host import evaluate
from bnn_equiv.numerics.programs import Call, outputs
from bnn_equiv.numerics.quadrature import fine_rule, hermite_rule
from bnn_equiv.problems.cases import NETWORK, Cases, DatasetStream
from bnn_equiv.problems.problem import Problem
from bnn_equiv.sampling.driver import Spread


class BuiltIn(NamedTuple):
    fit: Learner
    steps: int = 0
    """The default number, if it iterates."""
    needs_gradient: bool = False
    needs_gaussian_prior: bool = False
    sound_in_float32: bool = False
    """Whether it neither factors a matrix nor drives a gradient down to the rounding."""


LEARNERS = {
    "ridge": BuiltIn(regression.ridge),
    "gamp": BuiltIn(gamp.gamp, 300, sound_in_float32=True),
    "gamp_rie": BuiltIn(gamp.gamp_rie, 100, needs_gaussian_prior=True),
    "random_features": BuiltIn(regression.random_features),
    "nngp": BuiltIn(regression.nngp, needs_gaussian_prior=True),
    "ntk": BuiltIn(regression.ntk, needs_gradient=True, needs_gaussian_prior=True),
    "renormalised_kernel": BuiltIn(regression.renormalised_kernel, needs_gaussian_prior=True),
    "erm": BuiltIn(regression.erm, 10_000, needs_gradient=True),
    "sgd": BuiltIn(regression.sgd, 2000, needs_gradient=True, sound_in_float32=True),
    "mean_field": BuiltIn(regression.mean_field, 1000, needs_gradient=True, sound_in_float32=True),
}
"""They stand under their keys in a result."""
LEAST_SLOPE = 1e-6
"""A slope of 0, which an even function has, is raised to this."""


Methods = Mapping[str, Settings | OwnLearner]


def prepare_methods(config: TrainConfig, problem: Problem) -> Methods:
    model = problem.untempered or problem.student  # Only the posterior has a temperature.
    return {
        name: settings_for(str(x), config, model) if x in METHODS else OwnLearner.of(x)
        for name, x in config.methods.items()
    }


def settings_for(method: str, config: TrainConfig, model: Model) -> Settings:
    """Return a built-in method's settings, or raise ConfigError if it cannot learn this model. If
    anything is `auto`, the model holds stand-ins, on which no learner may rely."""
    learner = LEARNERS[key_of(method)]
    jumps = learner.needs_gradient and not model.activation.has_gradient
    refuse(jumps, f"{method} needs a gradient, and this one jumps", "method", "activation")
    if learner.needs_gaussian_prior:
        model.prior.require_gaussian(method, "method")
    elif learner.needs_gradient and not model.prior.gaussian:
        # Descent moves the weights themselves, which no law then confines.
        model = model.with_layers(replace(x, prior=Gaussian()) for x in model.network.layers)
    settings = (_iterative if learner.steps else _regressing)(method, config, model)
    grids = {
        name: values if (given := getattr(config, name)) is None else [given]
        for name, values in _grids(method, config, settings).items()
        if not settings.unknown
    }
    table = np.array(list(itertools.product(*grids.values())))
    if (len(table) > 1 or settings.unknown) and config.samples < 2:
        reason = f"one sample leaves {method} none to validate on; give these"
        raise ConfigError(reason, *grids or ("noise", "prior_variance"))
    return replace(settings, candidates=dict(zip(grids, table.T, strict=True)))


def _regressing(method: str, config: TrainConfig, model: Model) -> Settings:
    """With stand-ins, the linear and kernel methods regress on the labels as they are."""
    renormalised = method == "renormalised-kernel"
    has_mean = method == "nngp" and model.network.wide_kernel(model.glm.mean_square).mean
    if (renormalised or has_mean) and not model.learns_last_layer:
        raise ConfigError(f"{method} assumes a Gaussian last layer", "method", "second_layer")
    if renormalised and any(x.bias_sd for x in model.network.layers[1:-1]):
        reason = f"{method} has one factor Q, which biases between hidden layers would not share"
        raise ConfigError(reason, "method", "bias_variance")
    if not config.auto:
        return Settings(model, *_linearised(model))
    unknown = ("noise",) * (config.noise == "auto" or not model.linear)
    if config.penalty is not None and not renormalised:
        unknown = ()
    elif method == "nngp":
        unknown += ("Q",) * ("prior_variance" in config.auto)
    elif not renormalised:
        unknown = ("penalty",)
    offset = _linearised(model)[0] if model.additive else 0.0
    shared = math.inf if config.intercept else 0.0
    return Settings(model, offset, model.noise, shared=shared, unknown=unknown)


def _iterative(method: str, config: TrainConfig, model: Model, points: int = 24) -> Settings:
    """A learning curve has up to `points` after its start."""
    if method == "mean-field" and model.deep:
        raise ConfigError("mean-field is stated for one hidden layer", "method", "depth")
    free, own = config.noise == "auto", dict[str, Any]()
    if method == "gamp-rie":
        for name in config.departures("inputs", "covariance", "data"):
            raise ConfigError("gamp-rie needs standard Gaussian inputs", "method", name)
        own["prior"] = gamp.MatrixPrior.of(model)
    elif method == "gamp" and config.auto:
        reason = "gamp fits what is auto only for Gaussian weights; give numbers"
        refuse(unit_law(model) not in (None, GAUSSIAN), reason, *config.auto, "weights")
        own["unknown"] = ("noise",) * free
        if model.channel in (IDENTITY, Probit()):
            # Only (Δ + ε)/ρ² matters, and here Δ is that penalty. The intercept is nearly free.
            glm = GLM(1.0, 0.0, model.glm.mean_square, 10.0 if config.intercept else None)
            model, own["unknown"] = replace(model, glm=glm), ("penalty",)
    elif free and model.channel == Probit():
        model = model.with_noise(1.0)  # It is the unit of a trained network's output.
    elif free and not isinstance(model.channel, Additive):
        reason = f"{method} cannot fit a noise that this readout's mean may depend on; give one"
        raise ConfigError(reason, "method", "noise")
    # A table's labels often have far less noise than a teacher's, and take longer to fit.
    usual = LEARNERS[key_of(method)].steps * (10 if config.auto and method in ("erm", "sgd") else 1)
    marks = np.unique([0, *np.rint(np.geomspace(1, config.steps or usual, points))])
    own |= {name: getattr(config, name) for name in ("damping", "minibatch", "optimizer")}
    falling = bool(config.auto) and config.learning_rate is None
    return Settings(model, marks=marks.astype(np.int32), falling_rate=falling, **own)


def _linearised(model: Model) -> tuple[float, float, float, float]:
    """Regress y on the GLM's s at each value of its intercept, and average over those. Return the
    offset, noise, scale and shared variance that `Settings` holds."""
    glm = model.glm
    if model.linear:
        return glm.offset, model.noise, 1.0, glm.intercept_variance
    (z, w), (b, chances) = fine_rule(), hermite_rule(48 if glm.intercept else 1)
    sd = math.sqrt(glm.rho**2 * glm.mean_square + glm.epsilon)
    s = glm.offset + (glm.intercept or 0) * b[:, None] + sd * z
    moments = evaluate(lambda s: jnp.stack(model.moments(s)), s.ravel())
    means, variances = moments.reshape(2, *s.shape)
    levels, slopes = means @ w, means @ (w * z)
    rest = float(chances @ (variances + (means - levels[:, None] - np.outer(slopes, z)) ** 2) @ w)
    scale = math.sqrt(max(chances @ slopes**2, LEAST_SLOPE**2 * rest)) / sd
    offset = float(chances @ levels)
    return offset, rest / scale**2, scale, float(chances @ (levels - offset) ** 2) / scale**2


def _grids(method: str, config: TrainConfig, settings: Settings) -> dict[str, Any]:
    model, decays = settings.model, max(settings.model.noise, 0.1) * np.geomspace(0.1, 10, 5)
    times = min(model.d / 40, 1) * np.geomspace(0.01, 1, 5)  # Units need about d to turn.
    if config.auto:
        decays, times = np.geomspace(1e-3, 10, 7), np.geomspace(0.00125, 1.28, 6)
    match method:
        case "ridge":
            linear = max(model.rho**2, LEAST_SLOPE**2 * model.signal)
            return {"penalty": [(settings.noise + model.epsilon) / linear]}
        case "nngp":
            return {"penalty": [settings.noise]}
        case "random-features" | "ntk":
            return {"penalty": model.signal * np.geomspace(1e-4, 1e2, 13)}
        case "erm":
            return {"penalty": decays}
        case "sgd":
            rates = (0.001, 0.005, 0.025) if config.optimizer == "adam" else (0.1, 0.5, 2.5)
            return {"penalty": decays, "learning_rate": rates}
        case "mean-field":
            return {"learning_rate": times}  # The rate sets the time at which it stops.
    return {}


def allocate_training(
    config: TrainConfig, problem: Problem, methods: Methods
) -> tuple[hardware.Hardware, Batching]:
    """The learners work in float64 unless float32 is asked for, as a small penalty needs it. A card
    that is slow in float64 is spared it if no method needs it."""
    devices = hardware.find_devices(config.device)
    if config.precision == "float64" and devices[0].platform == "tpu":
        raise ConfigError("a TPU has no float64; use a cpu or gpu", "precision", "device")
    sound = all(name in LEARNERS and LEARNERS[name].sound_in_float32 for name in methods)
    spared = sound and hardware.slow_in_float64(devices[0])
    single = {"auto": spared or devices[0].platform == "tpu", "float32": True}.get(config.precision)
    memory = hardware.device_memory(devices)
    where = hardware.Hardware(devices, "float32" if single else "float64", memory)
    needed = max(_bytes(name, each, problem) for name, each in methods.items())
    if (room := int(MEMORY_SHARE * memory // needed)) < 1:
        reason = f"one dataset needs about {needed / 1e9:,.1f} GB; choose smaller sizes"
        raise ConfigError(reason, "d", "p", "n", "method")
    if where.accelerated and any(isinstance(each, OwnLearner) for each in methods.values()):
        # It takes one dataset at a time, at an unknown pace, so its rounds stay small.
        room = min(room, config.batch_size or 32)
    # Small datasets are batched until one pass over them takes about 2·10⁵ operations.
    usual = int(np.clip(2e5 / (problem.n * problem.student.unknowns(0)), 4, 64))
    return where, Batching.choose(where, room, config.batch_size, usual, _pass_operations(problem))


class Trainer:
    """It trains on the datasets that the problem draws, or else on one that is `given`."""

    _DRAW = ""
    """The name of the program that draws the datasets, which no method can have."""

    def __init__(
        self,
        config: TrainConfig,
        problem: Problem,
        methods: Methods,
        monitor: Monitor,
        given: Data | None = None,
    ) -> None:
        where, batching = allocate_training(config, problem, methods)
        self._methods, self._problem, self._source = methods, problem, DatasetStream(config.seed)
        self.executor = Executor(where, batching, self._calls, math.inf, monitor)
        self._origin = where.cast(problem if given is None else given)
        self._built_in = {k: x for k, x in methods.items() if isinstance(x, Settings)}
        self._learners = {}
        for name, settings in self._built_in.items():
            # L-BFGS takes its own number of steps on each dataset, so a CPU takes them in turn.
            spread = Spread(where.devices, in_turn=name == "erm" and not where.accelerated)
            settings = where.cast(replace(settings, spread=spread))
            self._learners[name] = Partial(LEARNERS[name].fit), settings

    def plan(self) -> dict[str, Any]:
        built_in = self._built_in.items()
        return {
            "methods": list(self._methods),
            "marks": {name: x.marks.tolist() for name, x in built_in if x.marks is not None},
            "ranges": {
                name: {k: [x.min(), x.max()] for k, x in each.candidates.items() if np.ptp(x)}
                for name, each in built_in
            },
            "precision": self.executor.hardware.precision,
            "test_points": self._problem.test_points,
        }

    def core_seconds(self) -> float:
        """Guess how long a core takes to train all methods on one dataset."""
        passes = sum(
            (1 if each.marks is None else each.marks[-1]) * each.choices
            for each in self._built_in.values()
        )
        return (passes + 1) * _pass_operations(self._problem) / 3e10

    def _cases(self, indices: np.ndarray) -> Cases:
        return self._source.cases(self._problem.student, NETWORK, indices, 0.0)

    def _calls(self, executor: Executor) -> dict[str, Call]:
        (cases,) = executor.batches(self._cases(np.arange(1)))
        draw = row_call(Spread(executor.hardware.devices), _draw, self._origin, cases)
        rows = cases, outputs(draw)[0]
        learners = {k: row_call(x[1].spread, _train, x, rows) for k, x in self._learners.items()}
        return {self._DRAW: draw} | learners

    def train(self, indices: np.ndarray) -> tuple[dict[str, Fit], np.ndarray, np.ndarray]:
        """Give each method's fits, the teacher's E[y | s] at the test inputs, and the floor. A
        given dataset has neither of the last two."""
        cases, evaluate = self._cases(indices), self.executor.evaluate
        # Only the fits enter the journal, since datasets are large and quick to draw.
        data, truth, floor = evaluate(self._DRAW, self._origin, {0: cases})[0]
        fits = {
            name: self._train_own(x, data)
            if isinstance(x, OwnLearner)
            else evaluate(name, self._learners[name], {0: (cases, data)}, name)[0]
            for name, x in self._methods.items()
        }
        return fits, truth, floor

    def _train_own(self, learner: OwnLearner, data: Data) -> Fit:
        predictions, own = [], self.executor.hardware
        for each in zip(*own.cast(data), strict=True):
            self.executor.monitor.poll()
            with own.active():
                predictions.append(learner(*each))
        sound = np.ones(len(predictions), bool)
        return Fit(np.array(predictions)[:, None], None, ~sound, sound)


def _draw(origin: Problem | Data, case: Cases) -> tuple[Data, Array | None, Array | None]:
    """Draw the very dataset that the chains of this case see."""
    if isinstance(origin, Data):
        return origin, None, None
    input_key, teacher_key, test_key, _ = case.keys()
    data, teacher = origin.draw_from(input_key, teacher_key)
    return data, *origin.answers(test_key, teacher, data.X_test)


def _train(method: tuple[Learner, Settings], row: tuple[Cases, Data]) -> Fit:
    case, data = row
    return jax.tree.map(jnp.asarray, learn(*method, aside(case.keys()[3]), data))


def _pass_operations(problem: Problem) -> int:
    return 6 * problem.n * problem.student.unknowns(problem.n)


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
        "gamp_rie": 4 * rows * model.d + 12 * model.d**2 + 10**5,
        **dict.fromkeys(("erm", "sgd", "mean_field"), 40 * model.unknowns(n) + 6 * largest),
    }.get(name, 8 * rows * n + 2000 * rows)
    return 8 * (shared + each * method.choices)
