"""The options of `sample`. `train` shares those for the user's tables."""

from typing import Annotated, Any, Self

from pydantic import PlainValidator

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import MAX_DEPTH
from bnn_equiv.config.options import (
    FORMS,
    Folder,
    Int,
    Noise,
    Options,
    Positive,
    Switch,
    Table,
    one_or_several,
    option,
    parser,
    unwrapped,
)
from bnn_equiv.config.sampling import TEACHER, Chains, SamplingOptions, StartOptions

MEAN_FIELD = "1/p"
"""As a prior variance, this is one over the width of the last hidden layer."""
MOST_COLUMNS = 10**5
OF_TABLES = "data", "predict", "target", "columns", "drop", "standardize", "common_scale"

_VARIANCE = parser(Noise)
_OF_TEACHER = (
    *("side_information", "inputs", "covariance", "components", "separation", "overlaps"),
    *(name for name in SamplingOptions.model_fields if name.startswith("teacher_")),
)


def _variance_or(word: str) -> Any:
    def parse(value: object) -> float | str:
        named = isinstance(value, str) and value.replace(" ", "").lower() == word
        return word if named else _VARIANCE(value)

    return parse


def _column(given: object) -> str | int:
    value = unwrapped(given)
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise ValueError(f"expected a column's name or number, got {value!r}")
    return value


def _columns(value: object) -> tuple[str | int, ...]:
    found = one_or_several(_column, MOST_COLUMNS).func(value)  # type: ignore[call-arg]
    return found if isinstance(found, tuple) else (found,)


Columns = Annotated[Any, PlainValidator(_columns), "str | int | Iterable[str | int]"]
Variances = Annotated[
    Any, one_or_several(_variance_or(MEAN_FIELD), MAX_DEPTH + 1), "float | Iterable | str"
]


class OwnDataOptions(SamplingOptions):
    noise: Annotated[Any, PlainValidator(_variance_or("auto")), "float | str"] = option(
        0.1, "Variance of the label noise, or auto to choose it by the GLM's evidence."
    )
    prior_variance: Variances = option(
        1.0, "Of the learnt weights: one number, or one a layer as in 2,1/p, the last layer last."
    )
    data: Table = option(None, "File of inputs and labels; without it a teacher makes them.")
    target: Annotated[str | int | None, PlainValidator(_column), "str | int"] = option(
        None, "The labels' column; the last if not given."
    )
    columns: Columns = option(None, "The inputs to keep, by name or number, with commas.")
    drop: Columns = option(None, "The columns to leave out, in the same way.")
    predict: Table = option(None, "File of inputs to predict on, with their labels to score.")
    standardize: Switch = option(
        False, "Scale the inputs, and the identity readout's labels. Results keep your units."
    )
    common_scale: Switch = option(
        False, "Standardize with one scale for all inputs, as suits the pixels of an image."
    )

    @property
    def prior_variances(self) -> tuple[float, ...]:
        given, depth = self.prior_variance, len(self.widths)
        if not isinstance(given, tuple):
            given = (given,) * depth + (given if self.second_layer == "gaussian" else 1.0,)
        if len(given) != depth + 1:
            reason = f"give one number, or {depth + 1}: one for each hidden layer, then the last"
            raise ConfigError(reason, "prior_variance")
        return tuple(1 / self.widths[-1] if each == MEAN_FIELD else each for each in given)

    def completed(self) -> Self:
        """With data the sizes are left open, for `sized` to fill in."""
        if self.data is None:
            for name in self.departures(*OF_TABLES[2:]) + ["noise"] * (self.noise == "auto"):
                raise ConfigError("this needs data of your own", name, "data")
            return super().completed()
        if self.columns and self.drop:
            raise ConfigError("give one of the two, not both", "columns", "drop")
        if self.test_points:
            raise ConfigError("these are a teacher's test inputs; leave it out", "test_points")
        self._needs_identity("sampler", "collapsed")
        for name in self.departures(*_OF_TEACHER):
            raise ConfigError("your data has no teacher and its own inputs", name, "data")
        return self

    def _check_sized(self) -> None:
        super()._check_sized()
        if len(self.teacher_widths) + 1 != len(self.prior_variances) and isinstance(
            self.prior_variance, tuple
        ):
            reason = "the teacher has the student's prior, so its depth must be the same"
            raise ConfigError(reason, "prior_variance", "teacher_p")

    def sized(self, n: int, d: int) -> Self:
        """Fill in the sizes of the data, which no option may contradict."""
        config = self.model_copy(update={"d": d})
        stated = {"d": (self.d, d)} | dict.fromkeys(FORMS[0], (config.samples, n))
        for name in stated.keys() & self.model_fields_set:
            if stated[name][0] != stated[name][1]:
                reason = f"the data has {n} rows of {d} inputs; leave this option out"
                raise ConfigError(reason, name, "data")
        return SamplingOptions.completed(
            config.model_copy(update=dict.fromkeys(FORMS[0]) | {"n": n})
        )

    def with_first_noise(self) -> Self:
        """Fill in a number for the noise: `auto` starts from the default."""
        return self.model_copy(update={"noise": 0.1} if self.noise == "auto" else {})


class SampleConfig(OwnDataOptions, StartOptions):
    chains: Chains | None = option(None, "Number of chains; 8 if not given.")
    evidence: Switch = option(True, "Estimate both evidences.")
    keep_weights: Int = option(
        0, "Store this many draws of the weights, to predict from later.", ge=0, le=10**7
    )
    stored: Folder | None = option(
        None, "Predict from the weights in this result's folder, with no sampling.", alias="from"
    )
    target_se: Positive | None = option(
        None, "Anneal until each ln Z has this standard error; 0.05 if not given."
    )
    target_rel_se: Positive | None = option(
        None, "Draw until each prediction's is this share of the labels' spread; 0.02 if not given."
    )

    def completed(self) -> Self:
        if self.keep_weights == 1:
            raise ConfigError("one draw gives no error bar; keep at least 2", "keep_weights")
        if self.stored is not None:
            return self._for_stored_weights()
        if self.test_points and self.predict is not None:
            raise ConfigError("these are a teacher's test inputs; leave it out", "test_points")
        if self.start == "both" and self.chains in (2, 3):
            raise ConfigError("both starts need two chains each; give 4 or more", "chains", "start")
        if self.data is not None and TEACHER in self.starts:
            raise ConfigError("your data has no teacher to start from", "start", "data")
        return super().completed()

    def _for_stored_weights(self) -> Self:
        if self.predict is None:
            raise ConfigError("give the inputs to predict on", "predict", "from")
        allowed = {"stored", "predict", "activation", "readout", *Options.model_fields}
        for name in sorted(self.model_fields_set - allowed):
            raise ConfigError("the stored result settles this; leave it out", name, "from")
        return self
