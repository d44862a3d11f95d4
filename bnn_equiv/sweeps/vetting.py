"""The refusals that need JAX, made quickly enough for thousands of points."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from bnn_equiv.commands.gep import gep_problem
from bnn_equiv.commands.sample.command import load_dataset
from bnn_equiv.config.gep import GepConfig
from bnn_equiv.config.model import ModelOptions
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.config.sampling import CompareConfig, SamplingOptions
from bnn_equiv.config.theory import TheoryConfig
from bnn_equiv.config.train import TrainConfig
from bnn_equiv.config.values import Function
from bnn_equiv.execution.precision import choose_precision
from bnn_equiv.learners import trainer
from bnn_equiv.model.activations import Activation, constants, get_activation
from bnn_equiv.model.channels import Channel
from bnn_equiv.model.network import Model, own_fingerprints
from bnn_equiv.model.readouts import get_channel
from bnn_equiv.problems.building import build_problem, load_law
from bnn_equiv.problems.observables import get_observables
from bnn_equiv.problems.problem import Problem
from bnn_equiv.results.identity import Fingerprints
from bnn_equiv.runs import setup
from bnn_equiv.runs.observables import check_names
from bnn_equiv.sampling.samplers import choose_sampler


class Vetter:
    """Loads each of the user's functions and files once, however many points name it. Devices and
    memory are checked only if the points are to run `here`."""

    def __init__(self, job: str, *, here: bool) -> None:
        self._job, self._here = job, here
        self._known: dict[Hashable, Any] = {}

    def vet(self, config: Any) -> Fingerprints:
        """Raises ConfigError. The fingerprints show whether a function or a file has changed."""
        if isinstance(config, TheoryConfig):
            return self._theory(config)
        if isinstance(config, GepConfig):
            return gep_problem(config).fingerprints
        found: Fingerprints = {}
        if isinstance(config, SampleConfig):
            config, found = self._with_data(config)
        problem = build_problem(config, config.test_points, self._activation, self._channel)
        model = problem.student
        samples = getattr(config, "bayes", True)
        if samples and self._here:
            setup.allocate(config, problem)
        elif samples:
            choose_sampler(config, model)
            choose_precision(config, problem, config.device)
        if isinstance(config, TrainConfig):
            if self._here:
                trainer.Trainer(config, problem)
            found = trainer.fingerprints(trainer.prepare_methods(config, problem), problem)
        elif isinstance(config, CompareConfig):
            setup.check_estimator(config, model, with_path=self._job == "compare")
            if config.estimator == "gp":  # Only then can the table be refused, and it is dear.
                setup.choose_table(config, problem)
        return found | problem.fingerprints | self._observables(config)

    def _once(self, load: Callable[[], Any], *key: Any) -> Any:
        plain = str | int | float | None
        name = tuple(each if isinstance(each, plain) else ("object", id(each)) for each in key)
        if name not in self._known:
            self._known[name] = load()
        return self._known[name]

    def _activation(self, spec: Function) -> Activation:
        return self._once(lambda: get_activation(spec), "activation", spec)

    def _channel(self, spec: Function, noise: float, *, flips: bool) -> Channel:
        """Its trial is at one noise for all points; each run repeats it at its own."""
        return self._once(lambda: get_channel(spec, 0.1, flips=flips), "readout", spec, flips)

    def _theory(self, config: TheoryConfig) -> Fingerprints:
        activation = self._activation(config.activation)
        constants(activation, config.gain)
        channel = self._channel(config.readout, config.noise, flips=config.flip > 0)
        return own_fingerprints(activation, channel) | load_law(config).law.fingerprints

    def _with_data(self, config: SampleConfig) -> tuple[SampleConfig, Fingerprints]:
        def read() -> tuple[tuple[int, ...], Fingerprints]:
            dataset = load_dataset(config)[2]
            return dataset.training.x.shape, dataset.digests(config)

        digests: Fingerprints = {}
        if config.data is not None or config.predict is not None:
            tables = config.data, config.predict, config.target, config.standardize
            shape, digests = self._once(read, "tables", *tables, config.readout, config.d)
            config = config if config.data is None else config.sized(*shape)
        return config.with_first_noise(), digests

    def _observables(self, config: SamplingOptions) -> Fingerprints:
        """They are tried on the default model of the point's sizes."""
        sizes = config.d, config.widths, config.samples
        taught = getattr(config, "data", None) is None

        def load(name: str, spec: Function) -> list[float]:
            update = dict(zip("dpn", sizes, strict=True)) | {"second_layer": config.second_layer}
            model = Model.from_config(ModelOptions().model_copy(update=update))
            problem = Problem(
                config.samples, config.test_points or 32, model if taught else None, model
            )
            return list(get_observables({name: spec}, problem)[0].fingerprint)

        check_names(config)
        shape = repr(sizes), config.second_layer, config.test_points, taught
        return {
            f"observables.{name}": self._once(partial(load, name, spec), "observable", spec, *shape)
            for name, spec in config.observables.items()
        }
