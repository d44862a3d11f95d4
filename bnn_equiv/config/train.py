"""The options of `train`."""

from typing import Annotated, Any, Self

from pydantic import PlainValidator

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import (
    BUDGET,
    Count,
    Float,
    Function,
    Positive,
    Switch,
    is_list,
    is_reference,
    one_of,
    option,
    own_name,
    split_names,
)
from bnn_equiv.config.sample import OwnDataOptions
from bnn_equiv.config.sampling import Datasets, ErrorConfig

METHODS = (
    *("ridge", "gamp", "gamp-rie", "random-features", "nngp", "ntk", "renormalised-kernel"),
    *("erm", "sgd", "mean-field"),
)
DATASETS = 24
_USERS = {
    "penalty": ("ridge", "random-features", "nngp", "ntk", "erm", "sgd"),
    "learning_rate": ("sgd", "mean-field"),
    "steps": ("gamp", "gamp-rie", "erm", "sgd", "mean-field"),
    "minibatch": ("sgd",),
    "optimizer": ("sgd",),
    "damping": ("gamp", "gamp-rie"),
}
"""Each setting is for these methods only."""
_OF_CHAINS = (
    *("sampler", "tempering", "chains", "draws", "warmup", "rungs"),
    *("step_size", "leapfrog_steps"),
)
_TAKEN = ("test", "excess", "network", "glm", "student", "zero")
_METHOD: Any = one_of(METHODS, or_function=True).func


def key_of(method: Function) -> str:
    """Give the prefix of the names of this method's estimates."""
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


class TrainConfig(OwnDataOptions, ErrorConfig):
    refused = "estimator", "t_nodes", "student_model"

    method: Annotated[Any, PlainValidator(_methods), "str | Callable | Iterable"] = option(
        "ridge", f"{', '.join(METHODS)}, or your own as file.py:name; commas for several."
    )
    bayes: Switch = option(True, "Sample the Bayes predictor on the same datasets.")
    penalty: Float | None = option(
        None, "The ridge penalty or weight decay; optimal or tuned if not given.", ge=0, le=1e12
    )
    learning_rate: Positive | None = option(
        None, "For sgd and mean-field; tuned if not given.", ge=1e-12, le=1e12
    )
    steps: Count | None = option(None, "Iterations; for erm, the most.")
    minibatch: Count = option(16, "Samples in one step of sgd.")
    optimizer: Annotated[str, one_of(("sgd", "adam"))] = option("sgd", "For sgd: sgd or adam.")
    damping: Float = option(0.5, "The share of its last estimate that GAMP keeps.", ge=0, le=0.999)
    datasets: Datasets | None = option(
        None, f"Stop after this many datasets; {DATASETS} if no limit is given."
    )
    target_se: Positive | None = option(
        None, "Stop when the first method's excess (with no Bayes, error) has this standard error."
    )

    @property
    def methods(self) -> dict[str, Function]:
        """These are the methods, by the prefix of their estimates' names."""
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
        self._check_tables()
        limited = self.data is not None or any(getattr(self, name) for name in BUDGET)
        return OwnDataOptions.completed(
            self if limited else self.model_copy(update={"datasets": DATASETS})
        )

    def _check_tables(self) -> None:
        if self.data is None:
            if self.predict is not None:
                raise ConfigError("test rows need training rows of your own", "predict", "data")
            return
        if self.predict is None:
            raise ConfigError("give the test rows, with their labels", "predict", "data")
        for name in self.departures("datasets", "first_dataset", "target_se"):
            raise ConfigError("your data is one dataset; leave this out", name, "data")
        if self.observables:
            raise ConfigError("with your data, read them with sample", "observables", "data")

    def unused(self) -> list[str]:
        """List the settings that were given for methods, or chains, which are not run."""
        given = [each for each in self.methods.values() if isinstance(each, str)]
        idle = [name for name, users in _USERS.items() if not {*given} & {*users}]
        return self.departures(*idle, *(() if self.bayes else _OF_CHAINS))
