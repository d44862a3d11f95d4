"""The options of `sample` and `train`, which work on the user's tables or on a teacher's data."""

import re
from typing import Annotated, Any, Self

from pydantic import PlainValidator

from bnn_equiv.config.errors import NOT_BOTH, ConfigError, refuse
from bnn_equiv.config.model import (
    AUTO,
    MEAN_FIELD,
    READOUTS,
    VARIANCES,
    BiasVariance,
    Widths,
    for_layers,
    variance_or,
)
from bnn_equiv.config.options import (
    BUDGET,
    FORMS,
    Count,
    Float,
    Folder,
    Function,
    Int,
    Options,
    Positive,
    Switch,
    Table,
    is_list,
    is_reference,
    one_of,
    one_or_several,
    option,
    own_name,
    split_names,
    unwrapped,
)
from bnn_equiv.config.sampling import (
    TEACHER,
    ChainCount,
    Datasets,
    ErrorConfig,
    SamplingOptions,
    StartOptions,
)

OF_TABLES = "data", "predict", "target", "columns", "drop", "standardize", "common_scale"
WITH_DATA = dict.fromkeys((*VARIANCES, "readout"), AUTO) | {"p": 50, "standardize": True}
"""These defaults suit a table. The others are those of the theorem's network."""

_OF_TEACHER = (
    *("side_information", "inputs", "covariance", "components", "separation", "overlaps"),
    *(name for name in SamplingOptions.model_fields if name.startswith("teacher_")),
)


def _column(written: object) -> str | int:
    value = unwrapped(written)
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise ValueError(f"expected a column's name or number, got {value!r}")
    return value


def _columns(value: object) -> tuple[str | int, ...]:
    found = one_or_several(_column, most=10**5).func(value)  # type: ignore[call-arg]
    return found if isinstance(found, tuple) else (found,)


Columns = Annotated[Any, PlainValidator(_columns), "str | int | Iterable[str | int]"]
_READOUT, _BY_LAYER = one_of((*READOUTS, AUTO), or_function=True), "float | Iterable | str"


class OwnDataOptions(SamplingOptions):
    p: Widths | None = option(
        None, "Number of hidden units, or 64,32 for two layers; d if not given, but 50 with data."
    )
    noise: Annotated[Any, PlainValidator(variance_or(AUTO)), "float | str"] = option(
        0.1, "Variance Δ of the label noise. With data, auto, which samples it."
    )
    readout: Annotated[Function, _READOUT, "str | Callable | Channel"] = option(
        "identity",
        f"The output channel: {', '.join(READOUTS)}, or your own as file.py:name or module:name. "
        "With data, auto: probit for two classes, and otherwise identity.",
    )
    prior_variance: Annotated[Any, for_layers(MEAN_FIELD, AUTO), _BY_LAYER] = option(
        1.0,
        "Variance of the learnt weights: one number, or one a layer as in 2,1/p. With data, "
        "auto, which samples one for each input and each later layer.",
    )
    bias_variance: Annotated[Any, for_layers(AUTO, kind=BiasVariance), _BY_LAYER] = option(
        0.0,
        "Variance of the biases: one number, or one a layer with the output's last. With data, "
        "auto, which samples them.",
    )
    data: Table = option(None, "File of inputs and labels; without it a teacher makes them.")
    target: Annotated[str | int | None, PlainValidator(_column), "str | int"] = option(
        None, "The labels' column; the last if not given."
    )
    columns: Columns = option(None, "Input columns to keep: names or numbers, with commas.")
    drop: Columns = option(None, "Columns to leave out: names or numbers, with commas.")
    predict: Table = option(
        None, "File of inputs to predict on. Any labels in it score the predictions."
    )
    standardize: Switch = option(
        False,
        "Give inputs and identity-readout labels mean 0 and variance 1. Results keep your units. "
        "On with data.",
    )
    common_scale: Switch = option(False, "Standardize all inputs with one scale, as suits pixels.")

    def _check(self) -> None:
        own, needs_own = self.data is not None, "this needs data of your own"
        refuse(not own and self.departures(*OF_TABLES[2:]), needs_own, "data")
        refuse(not own and self.auto + ["readout"] * (self.readout == AUTO), needs_own, "data")
        for name in self.departures("temperature") + ["tempering"] * (self.tempering == "on"):
            refuse(
                self.auto, "auto, the default with data, is at odds with this; give numbers", name
            )
        reason = "a GLM with sampled variances has no observables; give numbers"
        refuse(
            self.student_model == "glm" and self.observables and self.auto, reason, "observables"
        )
        if self.weights != "gaussian" and any(self.sampled("prior_variance")[:-1]):
            reason = "only Gaussian weights have a sampled variance. Leave this out: it is then 1 "
            reason += "in the hidden layers and auto in the last"
            raise ConfigError(reason, "prior_variance", "weights")
        refuse(self.columns and self.drop, NOT_BOTH, "columns", "drop")
        reason = "these are a teacher's test inputs; leave it out"
        refuse(self.test_points and (own or self.predict is not None), reason, "test_points")
        reason = "your data has no teacher and its own inputs"
        refuse(own and self.departures(*_OF_TEACHER), reason, "data")
        super()._check()

    def completed(self) -> Self:
        """With data the sizes are left open, for `sized` to fill in."""
        if self.data is None:
            return super().completed()
        given = self.model_fields_set | ({"p"} if self.width_ratio else set())
        suited: dict[str, Any] = {name: x for name, x in WITH_DATA.items() if name not in given}
        if self.weights != "gaussian" and "prior_variance" in suited:
            *hidden, last = self.model_copy(update=suited).by_layer("prior_variance")
            suited["prior_variance"] = (*[1.0] * len(hidden), last)
        return Options.completed(self.model_copy(update=suited))

    def sized(self, n: int, d: int) -> Self:
        """Fill in the sizes of the data, which no option may contradict."""
        config = self.model_copy(update={"d": d})
        stated = {"d": (self.d, d)} | dict.fromkeys(FORMS[0], (config.samples, n))
        for name in stated.keys() & self.model_fields_set:
            if stated[name][0] != stated[name][1]:
                reason = f"the data has {n} rows of {d} inputs; leave this option out"
                raise ConfigError(reason, name, "data")
        return config.model_copy(update=dict.fromkeys(FORMS[0]) | {"n": n})._with_sizes()

    def for_labels(self, *, two_classes: bool) -> Self:
        """Choose the readout, if it is `auto`. Signs show only the ratio of s to the noise, so the
        noise of `probit` is 1 if the last layer's variance is sampled."""
        readout = (
            ("probit" if two_classes else "identity") if self.readout == AUTO else self.readout
        )
        reason = "collapsed needs the identity readout, and these labels are two classes"
        refuse(self.sampler == "collapsed" and readout == "probit", reason, "sampler", "readout")
        idle = readout == "probit" and self.noise == AUTO and self.sampled("prior_variance")[-1]
        return self.model_copy(update={"readout": readout} | ({"noise": 1.0} if idle else {}))

    def sampled(self, name: str) -> list[bool]:
        """Say for each layer whether this variance is sampled."""
        return [each == AUTO for each in self.by_layer(name)]

    @property
    def ranks_inputs(self) -> bool:
        """Tell whether each input has a sampled variance of its own."""
        return self.sampled("prior_variance")[0]

    def with_first_noise(self) -> Self:
        """Fill in a number for a noise that is sampled, as a model needs one."""
        return self.model_copy(update={"noise": 0.1} if self.noise == AUTO else {})


class SampleConfig(OwnDataOptions, StartOptions):
    chains: ChainCount | None = option(
        None, "Number of chains; if not given 8, or what the time allows if anything is auto."
    )
    evidence: Switch = option(True, "Estimate ln Z of the network and of its GLM.")
    keep_weights: Int = option(
        0, "Draws of the weights to store, for later predictions.", ge=0, le=10**7
    )
    stored: Folder | None = option(
        None, "Predict from the weights in this result's folder, with no sampling.", alias="from"
    )
    target_se: Positive | None = option(
        None, "Anneal until each ln Z has this standard error; 0.05 if not given."
    )
    target_rel_se: Positive | None = option(
        None,
        "Draw until each prediction's Monte Carlo error is this share of the labels' spread; 0.02 "
        "if not given.",
    )

    def _check(self) -> None:
        reason = "both starts need two chains each; give 4 or more"
        refuse(self.start == "both" and self.chains in (2, 3), reason, "chains", "start")
        reason = "your data has no teacher to start from"
        refuse(self.data is not None and TEACHER in self.starts, reason, "start", "data")
        super()._check()

    def completed(self) -> Self:
        reason = "one draw gives no error bar; keep at least 2"
        refuse(self.keep_weights == 1, reason, "keep_weights")
        if self.stored is None:
            return super().completed()
        refuse(self.predict is None, "give the inputs to predict on", "predict", "from")
        allowed = {"stored", "predict", "activation", "readout", *Options.model_fields}
        reason = "the stored result settles this; leave it out"
        refuse(sorted(self.model_fields_set - allowed), reason, "from")
        return self

    def _is_taken(self, name: str) -> bool:
        in_draws = "chain|draw|row|dataset|column|loss|weight_norm|prediction|input"
        estimated = r"noise|log_bayes_factor|test_\w+|(glm_)?log_evidence\w*"
        return bool(re.fullmatch(f"{in_draws}|{estimated}", name)) or super()._is_taken(name)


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
    *("step_size", "leapfrog_steps", "temperature"),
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
        "ridge", f"The learners, with commas: {', '.join(METHODS)}, or your own as file.py:name."
    )
    bayes: Switch = option(True, "Sample the Bayes predictor on the same datasets.")
    penalty: Float | None = option(
        None, "The ridge penalty or weight decay; optimal or tuned if not given.", ge=0, le=1e12
    )
    learning_rate: Positive | None = option(
        None, "The learning rate of sgd and mean-field; tuned if not given.", ge=1e-12, le=1e12
    )
    steps: Count | None = option(
        None, "Iterations of gamp, gamp-rie, sgd and mean-field; for erm, the most."
    )
    minibatch: Count = option(16, "Samples in one step of sgd.")
    optimizer: Annotated[str, one_of(("sgd", "adam"))] = option(
        "sgd", "The update rule of the method sgd: sgd or adam."
    )
    damping: Float = option(0.5, "The share of its last estimate that GAMP keeps.", ge=0, le=0.999)
    datasets: Datasets | None = option(
        None, f"Stop after this many datasets; {DATASETS} if no limit is given."
    )
    target_se: Positive | None = option(
        None,
        "Stop when the first method's excess (without Bayes, its error) has this standard error.",
    )

    def _check(self) -> None:
        own, tested = self.data is not None, self.predict is not None
        reason = "train follows no path and has one estimator; leave it out"
        refuse(self.departures("estimator", "t_nodes"), reason)
        refuse(self.departures("student_model"), "the GLM's own learners are ridge and gamp")
        reason = "these are read from the posterior's draws"
        refuse(not self.bayes and self.departures("observables", "overlaps"), reason, "bayes")
        refuse(tested and not own, "test rows need training rows of your own", "predict", "data")
        refuse(own and not tested, "give the test rows, with their labels", "predict", "data")
        reason = "your data is one dataset; leave this out"
        refuse(own and self.departures("datasets", "first_dataset", "target_se"), reason, "data")
        reason = "with your data, read them with sample"
        refuse(own and self.departures("observables"), reason, "data")
        super()._check()

    @property
    def methods(self) -> dict[str, Function]:
        """These are the methods, by the prefix of their estimates' names."""
        listed = self.method if isinstance(self.method, tuple) else (self.method,)
        return {key_of(each): each for each in listed}

    def completed(self) -> Self:
        config = super().completed()
        limited = self.departures("data", *BUDGET)
        return config if limited else config.model_copy(update={"datasets": DATASETS})

    def _is_taken(self, name: str) -> bool:
        key, _, kind = name.rpartition("_")
        of_method = key in (*self.methods, *_TAKEN) and kind in ("error", "excess", "distance")
        return of_method or super()._is_taken(name)

    def _idle(self) -> list[str]:
        run = {each for each in self.methods.values() if isinstance(each, str)}
        idle = [name for name, users in _USERS.items() if run.isdisjoint(users)]
        return [*idle, *(() if self.bayes else _OF_CHAINS)]
