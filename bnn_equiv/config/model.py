"""The options that make a student, its inputs, and a teacher who may differ from it."""

import math
import os
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator

from bnn_equiv.config.errors import ConfigError, refuse, suggestion
from bnn_equiv.config.options import (
    RATIOS,
    Count,
    Float,
    FloatOrInf,
    Function,
    Int,
    Noise,
    Options,
    Positive,
    Switch,
    is_reference,
    one_of,
    one_or_several,
    option,
    parser,
    table,
)

ACTIVATIONS = ("tanh", "erf", "linear", "relu", "sin", "sign")
READOUTS = ("identity", "tanh", "abs", "sign", "probit")
INPUTS = ("gaussian", "rademacher", "orthogonal", "mixture")
LAWS = ("gaussian", "rademacher")
POWER, HERMITE, SPARSE = "power:", "hermite:", "sparse:"
MAX_DEPTH, MAX_DEGREE = 100, 10
MEAN_FIELD = "1/p"
"""As a prior variance, this is one over the width of the last hidden layer."""
AUTO = "auto"
"""A noise or a variance with this value is sampled with the weights."""
VARIANCES = "noise", "prior_variance", "bias_variance"

Widths = Annotated[
    int | tuple[int, ...], one_or_several(parser(Count), MAX_DEPTH), "int | Iterable[int] | str"
]
Readout = Annotated[Function, one_of(READOUTS, or_function=True), "str | Callable | Channel"]
_OWN = "or your own as file.py:name or module:name."
_ONE_A_LAYER = "give one number, or {}: one for each hidden layer, then the last"
_EXPONENT = parser(Float, ge=0, le=20)
_DENSITY = parser(Float, ge=1e-4, le=1)
_LAW: Any = one_of((*LAWS, f"{SPARSE}DENSITY"), or_function=True).func
_COEFFICIENT = parser(Float, ge=-1e12, le=1e12)
_NAMED: Any = one_of((*ACTIVATIONS, f"{HERMITE}C0,C1,..."), or_function=True).func


def _argument(spec: object, prefix: str) -> str | None:
    """Give what follows the prefix of a value such as `power:1.5`, or None if it lacks that."""
    text = spec.strip().lower() if isinstance(spec, str) else ""
    return text.removeprefix(prefix) if text.startswith(prefix) else None


def hermite_coefficients(spec: object) -> tuple[float, ...] | None:
    """Read `hermite:C0,C1,...`, or give None for any other activation."""
    if (series := _argument(spec, HERMITE)) is None or is_reference(spec):
        return None
    terms = [_COEFFICIENT(each) + 0.0 for each in series.split(",")]
    degree = max((k for k, each in enumerate(terms) if each), default=0)
    if not 1 <= degree <= MAX_DEGREE:
        raise ValueError(f"expected a series of degree 1 to {MAX_DEGREE}, got degree {degree}")
    return tuple(terms[: degree + 1])


def sparse_density(spec: object) -> float | None:
    """Read `sparse:DENSITY`, or give None for any other law of the weights."""
    return None if (density := _argument(spec, SPARSE)) is None else _DENSITY(density)


def is_built_in(name: str) -> bool:
    """Tell whether the stored name of an activation or a law needs no code of the user's."""
    return name in (*ACTIVATIONS, *LAWS) or bool(hermite_coefficients(name) or sparse_density(name))


def _activation(value: object) -> Function:
    """Equal series get one name, however they were written."""
    if coefficients := hermite_coefficients(value):
        return HERMITE + ",".join(repr(each).removesuffix(".0") for each in coefficients)
    return _NAMED(value)


def _law(value: object) -> Function:
    """So do equal densities."""
    if density := sparse_density(value):
        return f"{SPARSE}{density!r}" if density < 1 else "gaussian"
    return _LAW(value)


def _inputs(value: object) -> Any:
    return name if (name := _argument(value, "")) in INPUTS else _existing_table(value, *INPUTS)


def _covariance(value: object) -> Any:
    if (exponent := _argument(value, POWER)) is not None:
        return POWER + repr(_EXPONENT(exponent)).removesuffix(".0")
    return _existing_table(value, f"{POWER}EXPONENT")


def _existing_table(value: object, *others: str) -> Any:
    """A name that is no file may be a misspelling of one of the `others`."""
    if isinstance(found := table(value), str) and not os.path.exists(os.path.expanduser(found)):  # noqa: PTH110, PTH111
        hint = suggestion(found, others)
        raise ValueError(f"expected {', '.join(others)} or a file; there is no {found!r}.{hint}")
    return found


def variance_or(*words: str, kind: Any = Noise) -> Any:
    variance = parser(kind)

    def parse(value: object) -> float | str:
        word = value.replace(" ", "").lower() if isinstance(value, str) else None
        return word if word and word in words else variance(value)

    return parse


def for_layers(*words: str, kind: Any = Noise) -> PlainValidator:
    return one_or_several(variance_or(*words, kind=kind), MAX_DEPTH + 1)


Activation = Annotated[Function, PlainValidator(_activation), "str | Callable"]
Law = Annotated[Function, PlainValidator(_law), "str | type | WeightLaw"]
Factor = Annotated[Positive, Field(ge=1e-6, le=1e6)]
BiasVariance = Annotated[Float, Field(ge=0, le=1e12)]
Variances = Annotated[Any, for_layers(MEAN_FIELD), "float | Iterable | str"]
BiasVariances = Annotated[Any, for_layers(kind=BiasVariance), "float | Iterable | str"]


class ModelOptions(Options):
    d: Count = option(32, "Number of inputs.")
    p: Widths | None = option(
        None, "Number of hidden units, or 64,32 for two layers; d if not given."
    )
    depth: Int = option(1, "Hidden layers, all of one width.", ge=1, le=MAX_DEPTH)
    n: Count | None = option(None, "Training samples; by default 2d, but d for gep.")
    alpha: Positive | None = option(None, "n/d, in place of n.", le=1e9)
    quadratic_alpha: Positive | None = option(None, "n/d², in place of n.", le=1e9)
    width_ratio: Positive | None = option(None, "p/d, in place of p.", le=1e9)
    noise: Noise = option(0.1, "Variance Δ of the label noise.")
    activation: Activation = option(
        "tanh", f"The units' function: {', '.join(ACTIVATIONS)}, {HERMITE}C0,C1,..., {_OWN}"
    )
    gain: Factor = option(1.0, "Scales the activation's argument.")
    readout: Readout = option("identity", f"The output channel: {', '.join(READOUTS)}, {_OWN}")
    flip: Float = option(0.0, "Each label's chance of being negated.", ge=0, le=1)
    second_layer: Annotated[str, one_of(("gaussian", "ones", "signs", "known"))] = option(
        "gaussian", "The last layer: gaussian (learnt), or ones, signs, known (fixed)."
    )
    weights: Law = option(
        "gaussian", f"The hidden weights' law: {', '.join(LAWS)}, {SPARSE}DENSITY, {_OWN}"
    )
    prior_variance: Variances = option(
        1.0, "Variance of the learnt weights: one number, or one a layer as in 2,1/p."
    )
    bias_variance: BiasVariances = option(
        0.0, "Variance of the biases: one number, or one a layer with the output's last."
    )
    intercept: Switch = option(
        True, "The GLM learns the offset from biases or an activation's mean."
    )
    side_information: FloatOrInf = option(
        0.0, "The student sees the teacher's hidden weights at this SNR, up to inf.", ge=0
    )
    inputs: Annotated[Any, PlainValidator(_inputs)] = option(
        "gaussian", f"The inputs' law: {', '.join(INPUTS)}, or a file of rows."
    )
    covariance: Annotated[Any, PlainValidator(_covariance)] = option(
        None, "The inputs' covariance: power:EXPONENT, or a spectrum or matrix file."
    )
    components: Int = option(2, "Clusters in mixture inputs.", ge=1, le=10**4)
    separation: Float = option(3.0, "Typical length of a mixture's cluster means.", ge=0, le=1e3)

    @property
    def samples(self) -> int:
        """This is n, however it was given."""
        return self.n or self._rounded("n", 2 * self.d)

    @property
    def widths(self) -> tuple[int, ...]:
        """These are the hidden layers' widths, however they were given."""
        listed = self.p if isinstance(self.p, tuple) else (self.p or self._rounded("p", self.d),)
        if len(listed) == 1:
            return listed * self.depth
        if "depth" in self.model_fields_set and self.depth != len(listed):
            raise ConfigError(f"{len(listed)} widths do not make {self.depth} layers", "p", "depth")
        return listed

    @property
    def prior_variances(self) -> tuple[float, ...]:
        """These are the variances of the weights in each hidden layer, and then in the last. Here
        and for the biases, 1 stands in for one that is sampled."""
        numbers = {MEAN_FIELD: 1 / self.widths[-1], AUTO: 1.0}
        return tuple(numbers.get(each, each) for each in self.by_layer("prior_variance"))

    @property
    def bias_variances(self) -> tuple[float, ...]:
        """These are the variances of the biases in each hidden layer, and then of the output's."""
        return tuple(1.0 if each == AUTO else each for each in self.by_layer("bias_variance"))

    @property
    def auto(self) -> list[str]:
        """Name the options whose values are sampled, in any layer."""
        values = {name: getattr(self, name) for name in VARIANCES}
        return [k for k, x in values.items() if AUTO in (x if isinstance(x, tuple) else (x,))]

    def by_layer(self, name: str) -> tuple[Any, ...]:
        """One value stands for every learnt layer."""
        listed, depth = getattr(self, name), len(self.widths)
        if not isinstance(listed, tuple):
            of_fixed = ModelOptions.model_fields[name].default
            return (listed,) * depth + (listed if self.second_layer == "gaussian" else of_fixed,)
        refuse(len(listed) != depth + 1, _ONE_A_LAYER.format(depth + 1), name)
        return listed

    @property
    def input_kind(self) -> str:
        """This is one of INPUTS, or `rows` for the user's."""
        return self.inputs if isinstance(self.inputs, str) and self.inputs in INPUTS else "rows"

    @property
    def exponent(self) -> float | None:
        """This is the covariance's exponent, if it is a power law."""
        return float(text) if (text := _argument(self.covariance, POWER)) else None

    @property
    def awaits_d(self) -> bool:
        """Tell whether d, and so the other sizes, will come from a table that is not read yet."""
        spectrum = self.covariance is not None and self.exponent is None
        return (spectrum or self.input_kind == "rows") and "d" not in self.model_fields_set

    def _rounded(self, name: str, default: int) -> int:
        for key, ratio in RATIOS.items():
            if ratio.size == name and (value := getattr(self, key)) is not None:
                size = math.floor(value * self.d**ratio.power + 0.5)
                refuse(size < 1, f"at d = {self.d}, {value:g} rounds to {name} = 0", key)
                return size
        return default

    def completed(self) -> Self:
        self._check()
        return self if self.awaits_d else self._with_sizes()

    def _with_sizes(self) -> Self:
        config = self.model_copy(update=self._sizes())
        config._check_sized()
        return config

    def _sizes(self) -> dict[str, Any]:
        widths = self.widths
        sizes = {"n": self.samples, "p": widths[0] if len(set(widths)) == 1 else widths}
        deep = {"depth": len(widths)} if len(widths) > 1 else {}
        return sizes | deep | dict.fromkeys(RATIOS)

    def _check(self) -> None:
        kind, shaped = self.input_kind, self.covariance is not None
        why = {"rows": "your rows have their own", "orthogonal": "it would bend them"}.get(kind)
        refuse(shaped and why, f"these inputs take no covariance: {why}", "covariance", "inputs")
        of_mixture = self.departures("components", "separation")
        refuse(kind != "mixture" and of_mixture, "this is for mixture inputs", "inputs")

    def _check_sized(self) -> None:
        """These constraints hold once the sizes are filled in."""
        reason = f"at most d = {self.d} inputs can be orthogonal, and n is {self.samples}"
        refuse(self.input_kind == "orthogonal" and self.samples > self.d, reason, "inputs", "n")
        _, biases = self.prior_variances, self.bias_variances  # Each refuses a wrong count.
        reason = "a fixed last layer has no bias, so the last number must be 0"
        refuse(biases[-1] and self.second_layer != "gaussian", reason, "bias_variance")
        reason = "side information is about networks without biases"
        refuse(any(biases) and self.side_information, reason, "bias_variance", "side_information")


Kind = Annotated[str, one_of(("network", "glm"))]
_AS_STUDENT = "by default the student's."
_TEACHERS_OWN = "activation", "gain", "readout", "noise", "weights", "prior_variance"
"""The teacher may have its own value of these, as well as its own widths and model."""


class ProblemOptions(ModelOptions):
    teacher_p: Widths | None = option(None, f"The teacher's hidden widths; {_AS_STUDENT}")
    teacher_activation: Activation | None = option(None, f"The teacher's activation; {_AS_STUDENT}")
    teacher_gain: Factor | None = option(None, f"The teacher's gain; {_AS_STUDENT}")
    teacher_weights: Law | None = option(None, f"The teacher's weight law; {_AS_STUDENT}")
    teacher_prior_variance: Variances = option(None, f"The teacher's prior variance; {_AS_STUDENT}")
    teacher_readout: Readout | None = option(None, f"The teacher's output channel; {_AS_STUDENT}")
    teacher_noise: Noise | None = option(None, f"The teacher's noise variance; {_AS_STUDENT}")
    teacher_model: Kind | None = option(None, f"The teacher's model, network or glm; {_AS_STUDENT}")
    student_model: Kind = option("network", "The student's model: network or glm.")
    temperature: Factor = option(1.0, "Raise the student's posterior to 1/temperature.")

    @property
    def teacher_widths(self) -> tuple[int, ...]:
        """One number stands for every layer of the student's, and a list for the layers listed."""
        if isinstance(self.teacher_p, int):
            return (self.teacher_p,) * len(self.widths)
        return self.teacher_p or self.widths

    @property
    def other_widths(self) -> bool:
        return self.teacher_widths != self.widths

    @property
    def crossed(self) -> bool:
        """Tell whether one of the two is a network and the other a GLM."""
        return self.teacher_model not in (None, self.student_model)

    @property
    def mismatched(self) -> bool:
        return bool(self._differing or self.crossed or self.other_widths or self.temperature != 1)

    @property
    def _differing(self) -> dict[str, Any]:
        own = {k: getattr(self, f"teacher_{k}") for k in _TEACHERS_OWN}
        return {k: x for k, x in own.items() if x not in (None, getattr(self, k))}

    @property
    def heated(self) -> ModelOptions:
        """These options give the student's prior to the power 1/T, which has T times the variance
        in whatever is Gaussian and learnt. A fair coin stays one."""
        T, (*hidden, last) = self.temperature, self.prior_variances
        hidden = [T * x for x in hidden] if self.weights == "gaussian" else hidden
        weights = *hidden, T * last if self.second_layer == "gaussian" else last
        biases = tuple(T * x for x in self.bias_variances)
        return self.model_copy(update={"prior_variance": weights, "bias_variance": biases})

    @property
    def of_teacher(self) -> ModelOptions:
        """These are the same options, with the teacher's values in place of the student's."""
        widths = self.teacher_widths
        return self.model_copy(update=self._differing | {"p": widths, "depth": len(widths)})

    def _check_sized(self) -> None:
        super()._check_sized()
        depth, own = len(self.teacher_widths), self.teacher_prior_variance
        for name in ["bias_variance", *["prior_variance"] * (own is None)]:
            listed = isinstance(getattr(self, name), tuple)
            reason = "the teacher has the student's prior, so its depth must be the same"
            refuse(listed and depth != len(self.widths), reason, name, "teacher_p")
        reason = _ONE_A_LAYER.format(depth + 1)
        refuse(isinstance(own, tuple) and len(own) != depth + 1, reason, "teacher_prior_variance")
        reason = "a power of this prior is no law; use gaussian or rademacher weights"
        refuse(self.weights not in LAWS and self.departures("temperature"), reason, "weights")
        if self.side_information:
            other = self.departures("teacher_weights", "teacher_prior_variance", "temperature")
            refuse(other, "this needs the student's prior to be the teacher's", "side_information")
            glms = [x for x in ("teacher_model", "student_model") if getattr(self, x) == "glm"]
            refuse(glms, "a GLM has no hidden weights to know of", "side_information")
            reason = "the teacher's weights say nothing of a student of other widths"
            refuse(self.other_widths, reason, "side_information", "teacher_p")


class ProblemConfig(ProblemOptions):
    """These are the options of `problem`."""

    test_points: Count | None = option(None, "Test inputs for each dataset.")
