"""The options that make one model and its inputs."""

import math
from typing import Annotated, Any, Self

from pydantic import PlainValidator

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import RATIOS, Options, option
from bnn_equiv.config.values import (
    Function,
    between,
    existing_table,
    one_of,
    one_or_several,
    positive,
    up_to_infinity,
    whole,
)

ACTIVATIONS = ("tanh", "erf", "linear", "relu", "sin", "sign")
READOUTS = ("identity", "tanh", "abs", "sign", "probit")
INPUTS = ("gaussian", "rademacher", "orthogonal", "mixture")
POWER = "power:"
MAX_DEPTH = 100

Widths = Annotated[int | tuple[int, ...] | None, one_or_several(whole(1), MAX_DEPTH)]
_OWN = "or your own as file.py:name or module:name."
_EXPONENT: Any = between(0, 20).func


def _inputs(value: object) -> Any:
    if isinstance(value, str) and value.strip().lower() in INPUTS:
        return value.strip().lower()
    return existing_table(value, INPUTS)


def _covariance(value: object) -> Any:
    if isinstance(value, str) and value.strip().lower().startswith(POWER):
        return POWER + repr(_EXPONENT(value.partition(":")[2])).removesuffix(".0")
    return existing_table(value, (f"{POWER}EXPONENT",))


class ModelOptions(Options):
    d: Annotated[int, whole(1)] = option(32, "Number of inputs.")
    p: Widths = option(None, "Number of hidden units, or 64,32 for two layers; d if not given.")
    depth: Annotated[int, whole(1, MAX_DEPTH)] = option(
        1, "Number of hidden layers, all of one width."
    )
    n: Annotated[int | None, whole(1)] = option(None, "Number of samples; 2d if not given.")
    alpha: Annotated[float | None, positive(high=1e9)] = option(None, "n/d, in place of n.")
    width_ratio: Annotated[float | None, positive(high=1e9)] = option(None, "p/d, in place of p.")
    noise: Annotated[float, positive(1e-12, 1e12)] = option(0.1, "Variance of the label noise.")
    activation: Annotated[Function, one_of(ACTIVATIONS, or_function=True)] = option(
        "tanh", f"{', '.join(ACTIVATIONS)}, {_OWN}"
    )
    gain: Annotated[float, positive(1e-6, 1e6)] = option(1.0, "Scales the activation's argument.")
    readout: Annotated[Function, one_of(READOUTS, or_function=True)] = option(
        "identity", f"{', '.join(READOUTS)}, {_OWN}"
    )
    flip: Annotated[float, between(0, 1)] = option(0.0, "The chance that a label is negated.")
    second_layer: Annotated[str, one_of(("gaussian", "ones"))] = option(
        "gaussian", "The last layer: gaussian (learnt) or ones (fixed and known)."
    )
    side_information: Annotated[float, PlainValidator(up_to_infinity)] = option(
        0.0, "The strength of a noisy copy of the teacher's hidden weights; inf reveals them."
    )
    inputs: Annotated[Any, PlainValidator(_inputs)] = option(
        "gaussian", f"{', '.join(INPUTS)}, or a file of rows."
    )
    covariance: Annotated[Any, PlainValidator(_covariance)] = option(
        None, "Of the inputs: power:EXPONENT, or a file with a spectrum or a matrix."
    )
    components: Annotated[int, whole(1, 10**4)] = option(2, "Number of clusters in a mixture.")
    separation: Annotated[float, between(0, 1e3)] = option(
        3.0, "The typical length of a cluster's mean."
    )

    @property
    def samples(self) -> int:
        """n, however it was given."""
        return self.n or self._rounded("n", 2 * self.d)

    @property
    def widths(self) -> tuple[int, ...]:
        """The hidden layers' widths, however they were given."""
        given = self.p if isinstance(self.p, tuple) else (self.p or self._rounded("p", self.d),)
        if len(given) == 1:
            return given * self.depth
        if "depth" in self.model_fields_set and self.depth != len(given):
            raise ConfigError(f"{len(given)} widths do not make {self.depth} layers", "p", "depth")
        return given

    @property
    def input_kind(self) -> str:
        """One of INPUTS, or `rows` for the user's."""
        return self.inputs if isinstance(self.inputs, str) and self.inputs in INPUTS else "rows"

    @property
    def exponent(self) -> float | None:
        """Of the covariance, if that is a power law."""
        law = isinstance(self.covariance, str) and self.covariance.startswith(POWER)
        return float(self.covariance.removeprefix(POWER)) if law else None

    @property
    def awaits_d(self) -> bool:
        """Whether d is left to a table that is yet to be read. So are the other sizes."""
        tabled = self.input_kind == "rows" or (
            self.covariance is not None and self.exponent is None
        )
        return tabled and "d" not in self.model_fields_set

    def _rounded(self, name: str, default: int) -> int:
        ratio = getattr(self, RATIOS[name])
        if ratio is None:
            return default
        size = math.floor(ratio * self.d + 0.5)
        if size < 1:
            raise ConfigError(f"{ratio:g} × d rounds to {name} = 0", RATIOS[name])
        return size

    def completed(self) -> Self:
        self._check_inputs()
        if self.awaits_d:
            return self
        config = self.model_copy(update=self._sizes())
        config._check_sized()
        return config

    def _sizes(self) -> dict[str, Any]:
        widths = self.widths
        sizes = {"n": self.samples, "p": widths[0] if len(set(widths)) == 1 else widths}
        deep = {"depth": len(widths)} if len(widths) > 1 else {}
        return sizes | deep | {"alpha": None, "width_ratio": None}

    def _check_inputs(self) -> None:
        if self.covariance is not None and self.input_kind in ("orthogonal", "rows"):
            whose = (
                "your rows have their own" if self.input_kind == "rows" else "it would bend them"
            )
            raise ConfigError(f"these inputs take no covariance: {whose}", "covariance", "inputs")
        for name in self.departures("components", "separation"):
            if self.input_kind != "mixture":
                raise ConfigError("this is for mixture inputs", name, "inputs")

    def _check_sized(self) -> None:
        """Refuse what has no meaning at these sizes."""
        if self.input_kind == "orthogonal" and self.samples > self.d:
            reason = f"at most d = {self.d} inputs can be orthogonal, and n is {self.samples}"
            raise ConfigError(reason, "inputs", "n")

    def departures(self, *names: str) -> list[str]:
        """Those of these options that differ from their defaults."""
        pairs = ((k, getattr(self, k), type(self).model_fields[k].default) for k in names)
        return [k for k, x, usual in pairs if type(x) is not type(usual) or x != usual]
