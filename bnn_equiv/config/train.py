"""The options of `train`."""

from typing import Annotated, Any, Self

from pydantic import PlainValidator

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import BUDGET, option
from bnn_equiv.config.sampling import ErrorConfig
from bnn_equiv.config.values import (
    Function,
    between,
    is_list,
    is_reference,
    one_of,
    own_name,
    positive,
    split_names,
    switch,
    whole,
)

METHODS = (
    *("ridge", "gamp", "random-features", "nngp", "ntk", "renormalised-kernel"),
    *("erm", "sgd", "mean-field"),
)
DATASETS = 24
_USERS = {
    "penalty": ("ridge", "random-features", "nngp", "ntk", "erm", "sgd"),
    "learning_rate": ("sgd", "mean-field"),
    "steps": ("gamp", "erm", "sgd", "mean-field"),
    "minibatch": ("sgd",),
    "optimizer": ("sgd",),
    "damping": ("gamp",),
}
"""The methods that each setting is for."""
_OF_CHAINS = (
    *("sampler", "tempering", "chains", "draws", "warmup", "rungs"),
    *("step_size", "leapfrog_steps"),
)
_TAKEN = ("test", "excess", "network", "glm", "student", "zero")
_METHOD: Any = one_of(METHODS, or_function=True).func


def key_of(method: Function) -> str:
    """What the names of its estimates begin with."""
    return str(method).replace("-", "_") if method in METHODS else own_name(method, "learner")


def _methods(value: Any) -> Function | tuple[Function, ...]:
    """One stays one, and several become a tuple."""
    items = [x for item in (value if is_list(value) else [value]) for x in _split(item)]
    methods = tuple(map(_METHOD, items))
    keys = list(map(key_of, methods))
    if not methods:
        raise ValueError("expected at least one method")
    for method, key in zip(methods, keys, strict=True):
        if keys.count(key) > 1:
            raise ValueError(f"two of them are named {key!r}")
        if method not in METHODS and (
            key in (*_TAKEN, *map(key_of, METHODS)) or not key.isidentifier()
        ):
            raise ValueError(f"the name {key!r} cannot be a learner's; rename the function")
    return methods[0] if len(methods) == 1 else methods


def _split(item: Any) -> list[Any]:
    """A path may hold commas, but does not begin with a method's name and one."""
    if not isinstance(item, str):
        return [item]
    first, comma, rest = item.partition(",")
    if comma and (first.strip().lower() in METHODS or ":" not in item):
        return [first, *_split(rest)]
    first, *others = split_names(item)
    return [first, *_split(",".join(others))] if others and is_reference(first) else [item.strip()]


class TrainConfig(ErrorConfig):
    method: Annotated[Any, PlainValidator(_methods)] = option(
        "ridge", f"{', '.join(METHODS)}, or your own as file.py:name; commas for several."
    )
    bayes: Annotated[bool, PlainValidator(switch)] = option(
        True, "Sample the Bayes predictor on the same datasets."
    )
    penalty: Annotated[float | None, between(0, 1e12)] = option(
        None, "The ridge penalty or weight decay; optimal or tuned if not given."
    )
    learning_rate: Annotated[float | None, positive(1e-12, 1e12)] = option(
        None, "For sgd and mean-field; tuned if not given."
    )
    steps: Annotated[int | None, whole(1)] = option(None, "Iterations; for erm, the most.")
    minibatch: Annotated[int, whole(1)] = option(16, "Samples in one step of sgd.")
    optimizer: Annotated[str, one_of(("sgd", "adam"))] = option("sgd", "For sgd: sgd or adam.")
    damping: Annotated[float, between(0, 0.999)] = option(
        0.5, "The share of its last estimate that gamp keeps."
    )
    datasets: Annotated[int | None, whole(2)] = option(
        None, f"Stop after this many datasets; {DATASETS} if no limit is given."
    )
    target_se: Annotated[float | None, positive()] = option(
        None, "Stop when the first method's excess (with no Bayes, error) has this standard error."
    )

    @property
    def methods(self) -> dict[str, Function]:
        """By the beginning of their estimates' names."""
        given = self.method if isinstance(self.method, tuple) else (self.method,)
        return {key_of(each): each for each in given}

    def completed(self) -> Self:
        for name in self.departures("estimator", "t_nodes"):
            raise ConfigError("train follows no path and has one estimator; leave it out", name)
        if self.student_model == "glm":
            raise ConfigError("the GLM's own learners are ridge and gamp", "student_model")
        if not self.bayes:
            for name in self.departures("observables", "overlaps"):
                raise ConfigError("these are read from the posterior's draws", name, "bayes")
        kinds = "error", "excess", "distance"
        taken = {f"{key}_{kind}" for key in (*self.methods, *_TAKEN) for kind in kinds}
        for name in sorted(taken & self.observables.keys()):
            raise ConfigError(f"the name {name!r} is taken; rename it", "observables")
        limited = any(getattr(self, name) for name in BUDGET)
        return ErrorConfig.completed(
            self if limited else self.model_copy(update={"datasets": DATASETS})
        )

    def unused(self) -> list[str]:
        """The settings that were given for methods, or chains, which are not run."""
        given = [each for each in self.methods.values() if isinstance(each, str)]
        idle = [name for name, users in _USERS.items() if not {*given} & {*users}]
        return self.departures(*idle, *(() if self.bayes else _OF_CHAINS))
