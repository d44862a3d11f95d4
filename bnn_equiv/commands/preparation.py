"""What the commands that sample do before any work: every refusal that needs JAX happens here."""

import re
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import ModelOptions
from bnn_equiv.config.options import Function
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.config.sampling import OVERLAPS, SamplingOptions
from bnn_equiv.estimators.experiment import Experiment
from bnn_equiv.execution.resources import allocate, choose_precision
from bnn_equiv.model.activations import Activation, get_activation
from bnn_equiv.model.channels import Channel
from bnn_equiv.model.network import Model
from bnn_equiv.model.readouts import get_channel
from bnn_equiv.problems.building import build_problem
from bnn_equiv.problems.observables import get_observables, overlap_observables
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import CHECKED
from bnn_equiv.results.identity import Fingerprints
from bnn_equiv.sampling.samplers import choose_form, choose_sampler

_QUANTITIES = "error|gibbs_error|misclassification|mutual_information|free_entropy"
_TAKEN_BY_RECORDS = re.compile(
    rf"{CHECKED}|dataset|student_error|(network|glm)_({_QUANTITIES})(_lower|_upper|_variance)?"
    rf"|({_QUANTITIES})_gap"
)
_TAKEN_BY_SAMPLE = re.compile(
    r"chain|draw|row|dataset|column|loss|weight_norm|prediction|noise|log_bayes_factor|test_\w+"
    r"|(glm_)?log_evidence\w*"
)

Kind = TypeVar("Kind", bound=Experiment)


def complete(config: SamplingOptions, experiment: Kind) -> Kind:
    """Give the experiment its posterior's form and its observables. These are tried at full size,
    so sizes past the memory must have been refused first."""
    check_names(config)
    built_in = overlap_observables(experiment.problem.student) if config.overlaps else {}
    observables = get_observables(config.observables | built_in, experiment.problem)
    return replace(
        experiment, form=choose_form(config, experiment.problem.student), observables=observables
    )


def check_names(config: SamplingOptions) -> None:
    taken = _TAKEN_BY_SAMPLE if isinstance(config, SampleConfig) else _TAKEN_BY_RECORDS
    for name in config.observables:
        if taken.fullmatch(name) or (config.overlaps and name in OVERLAPS):
            raise ConfigError(f"the name {name!r} is taken; rename it", "observables")


def _key(value: Any) -> Hashable:
    """Plain values and tuples of them count by their content, and anything else by its identity."""
    if isinstance(value, tuple):
        return tuple(map(_key, value))
    return value if isinstance(value, str | int | float | None) else ("object", id(value))


class Loader:
    """It lets each command's `vet` make those refusals quickly enough for thousands of points.

    Each of the user's functions and files is loaded once, however many points name it. Devices and
    memory are checked only if the points are to run `here`.
    """

    def __init__(self, *, here: bool) -> None:
        self.here = here
        self._known: dict[Hashable, Any] = {}

    def once(self, load: Callable[[], Any], *key: Any) -> Any:
        name = _key(key)
        if name not in self._known:
            self._known[name] = load()
        return self._known[name]

    def activation(self, spec: Function) -> Activation:
        return self.once(lambda: get_activation(spec), "activation", spec)

    def channel(self, spec: Function, noise: float, *, flips: bool) -> Channel:
        """Its trial is at one noise for all points; each run repeats it at its own."""
        return self.once(lambda: get_channel(spec, 0.1, flips=flips), "readout", spec, flips)

    def problem(self, config: SamplingOptions, *, samples: bool = True) -> Problem:
        problem = build_problem(config, config.test_points, self.activation, self.channel)
        if samples and self.here:
            allocate(config, problem)
        elif samples:
            choose_sampler(config, problem.student)
            choose_precision(config, problem, config.device)
        return problem

    def observables(self, config: SamplingOptions) -> Fingerprints:
        """Fingerprint them. They are tried on the default model of the point's sizes."""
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
            f"observables.{name}": self.once(partial(load, name, spec), "observable", spec, *shape)
            for name, spec in config.observables.items()
        }
