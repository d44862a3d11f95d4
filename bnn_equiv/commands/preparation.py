"""What the commands do before any work.

Each has `prepare(config, loader)`, which makes every refusal that needs JAX and gives a `Job`, and
`execute(job)`, which does the work. A sweep checks its points by preparing them.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from bnn_equiv.config.model import ModelOptions
from bnn_equiv.config.options import Function
from bnn_equiv.config.sampling import SamplingOptions
from bnn_equiv.execution.resources import allocate, choose_precision, choose_sampler
from bnn_equiv.model.activations import Activation, get_activation
from bnn_equiv.model.channels import Channel, get_channel
from bnn_equiv.model.network import Model
from bnn_equiv.problems.building import build_problem
from bnn_equiv.problems.observables import Observable, get_observables, overlap_observables
from bnn_equiv.problems.problem import Problem
from bnn_equiv.results.result import Fingerprints
from bnn_equiv.runs.progress import Clock

Loaded = TypeVar("Loaded")


@dataclass(frozen=True)
class Job:
    """A run that is ready to start. Each command adds what it has loaded for it."""

    config: Any
    """It has its sizes."""
    fingerprints: Fingerprints
    """Of the user's functions and files."""
    clock: Clock
    """It started with the preparation."""


class Loader:
    """It loads the user's functions and files for one run, and tries them on that run's problem."""

    here = True
    """Whether the job is for this machine, whose devices and memory can then be checked."""

    def once(self, load: Callable[[], Loaded], *key: Any, large: bool = False) -> Loaded:
        """Call `load`, whose outcome depends on `key` alone, and may be as `large` as a table."""
        return load()

    def activation(self, spec: Function) -> Activation:
        return self.once(lambda: get_activation(spec), "activation", spec)

    def channel(self, spec: Function, noise: float, *, flips: bool) -> Channel:
        return get_channel(spec, noise, flips=flips)

    def problem(self, config: SamplingOptions) -> Problem:
        return build_problem(config, config.test_points, self.activation, self.channel)

    def check_chains(self, config: SamplingOptions, problem: Problem) -> None:
        """Refuse chains that the sampler, the precision or the memory does not allow."""
        if self.here:
            allocate(config, problem)
        else:
            choose_sampler(config, problem.student)
            choose_precision(config, problem, config.device)

    def observables(self, config: SamplingOptions, problem: Problem) -> tuple[Observable, ...]:
        """These are tried at full size, so sizes past the memory must have been refused first."""
        built_in = overlap_observables(problem.student) if config.overlaps else {}
        return get_observables(config.observables | built_in, problem)


FOR_ONE_RUN = Loader()


class SweepLoader(Loader):
    """It loads each function and file once, and so is quick enough for thousands of points.

    Its trials are on stand-ins that many points share, so its jobs are not to be executed.
    """

    def __init__(self, *, here: bool) -> None:
        self.here, self._small, self._large = here, dict[Hashable, Any](), dict[Hashable, Any]()

    def once(self, load: Callable[[], Loaded], *key: Any, large: bool = False) -> Loaded:
        known = self._large if large else self._small
        if (name := _key(key)) not in known:
            known[name] = load()
        if len(self._large) > 32:  # A sweep over many files must fit in the memory.
            del self._large[next(iter(self._large))]
        return known[name]

    def channel(self, spec: Function, noise: float, *, flips: bool) -> Channel:
        """The trial is at one noise for all points."""
        return self.once(lambda: get_channel(spec, 0.1, flips=flips), "readout", spec, flips)

    def observables(self, config: SamplingOptions, problem: Problem) -> tuple[Observable, ...]:
        """The trial is of the user's own, on the default model with the point's shapes."""
        shape = {"d": config.d, "p": config.widths, "second_layer": config.second_layer}
        shape["bias_variance"] = config.bias_variance
        intercept = problem.student.glm.intercept and 1.0
        sizes, taught = (problem.n, config.test_points or 32), problem.teacher is not None

        def load(name: str, spec: Function) -> Observable:
            model = Model.from_config(ModelOptions().model_copy(update=shape))
            model = replace(model, glm=replace(model.glm, intercept=intercept))
            stand_in = Problem(*sizes, model if taught else None, model)
            return get_observables({name: spec}, stand_in)[0]

        key = *shape.values(), intercept, sizes, taught
        return tuple(
            self.once(partial(load, *named), "observable", named, *key)
            for named in config.observables.items()
        )


def _key(value: Any) -> Hashable:
    """Plain values and tuples of them count by their content, and anything else by its identity."""
    if isinstance(value, tuple):
        return tuple(map(_key, value))
    return value if isinstance(value, str | int | float | None) else ("object", id(value))


def fingerprints_of(problem: Problem, observables: Iterable[Observable]) -> Fingerprints:
    own = {f"observables.{each.name}": list(each.fingerprint) for each in observables}
    return problem.fingerprints | own
