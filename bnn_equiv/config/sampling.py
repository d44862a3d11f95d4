"""The options of `compare` and `error`, with those that every command that samples shares."""

import hashlib
from collections.abc import Mapping
from itertools import count, pairwise, takewhile
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PlainValidator

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import ProblemOptions
from bnn_equiv.config.options import (
    MAX_STEPS,
    Count,
    Function,
    Int,
    Positive,
    Seed,
    Switch,
    named_functions,
    one_of,
    option,
)

SAMPLERS = (
    *("auto", "collapsed", "sites", "rotation", "extensive"),
    *("guided", "blocks", "crank", "nuts", "hmc"),
)
ESTIMATORS = {
    "gp": "bnn_equiv.estimators.gp.estimator:GaussianProcess",
    "surrogate": "bnn_equiv.estimators.surrogate.estimator:Surrogate",
    "general": "bnn_equiv.estimators.thermodynamic:Thermodynamic",
    "annealing": "bnn_equiv.estimators.annealing:Annealing",
    "mismatch": "bnn_equiv.estimators.mismatch:Mismatch",
}
"""The registry of estimators: where the class of each is found. `auto` tries them in this order."""
OVERLAPS = ("overlap_self", "overlap_cross", "overlap_self_upper", "overlap_cross_lower")
"""The option `overlaps` adds these estimates."""
Chains = Annotated[Int, Field(ge=2, le=1024)]
Datasets = Annotated[Int, Field(ge=2, le=10**9)]
Observables = Annotated[
    dict[str, Function], PlainValidator(named_functions), "str | Callable | Sequence | Mapping"
]


def _estimator(value: object) -> str:
    return one_of(("auto", *ESTIMATORS)).func(value)  # type: ignore[call-arg]


class SamplingOptions(ProblemOptions):
    sampler: Annotated[str, one_of(SAMPLERS)] = option("auto", f"{', '.join(SAMPLERS)}.")
    tempering: Annotated[str, one_of(("auto", "on", "off"))] = option(
        "auto", "Cross between modes by tempered transitions: auto, on or off."
    )
    chains: Chains | None = option(
        None, "Chains on each posterior; on some datasets, as many again start from the prior."
    )
    draws: Int | None = option(None, "Draws kept from each chain.", ge=1, le=10**7)
    warmup: Int | None = option(None, "Draws discarded first.", ge=0, le=10**7)
    rungs: Int | None = option(
        None, "Powers of the likelihood in annealing and tempering.", ge=1, le=10**6
    )
    test_points: Count | None = option(None, "Test inputs for each dataset.")
    step_size: Positive | None = option(None, "Size of the integrator's step.", ge=1e-30, le=1e30)
    leapfrog_steps: Int | None = option(
        None, "Steps in one trajectory; for nuts, the most; for blocks, sweeps.", ge=1, le=MAX_STEPS
    )
    observables: Observables = option(
        {}, "Your functions of (weights, teacher, data), as file.py:name or module:name."
    )
    overlaps: Switch = option(
        False, "Match the student's units with the teacher's, and report their overlaps."
    )
    seed: Seed = option(0, "Seed of all random numbers.")
    device: Annotated[str, one_of(("auto", "cpu", "gpu", "tpu"))] = option(
        "auto", "auto, cpu, gpu or tpu."
    )
    precision: Annotated[str, one_of(("auto", "float32", "float64"))] = option(
        "auto", "auto, float32 or float64."
    )
    batch_size: Count | None = option(None, "Posteriors sampled in one device call.")
    time_limit: Positive | None = option(None, "Stop after this many seconds, compilation aside.")
    checkpoint_every: Positive | None = option(
        None, "Seconds between checkpoints in the result's folder; 30 if not given."
    )

    def completed(self) -> Self:
        self._needs_identity("sampler", "collapsed")
        return super().completed()

    def _check_sized(self) -> None:
        super()._check_sized()
        if self.overlaps and (reason := self._against_overlaps()):
            raise ConfigError(reason, "overlaps")

    def _against_overlaps(self) -> str | None:
        if self.depth > 1 or self.d < 2:
            return "they need one hidden layer and two inputs or more"
        if "glm" in (self.student_model, self.teacher_model) or self.teacher_widths != self.widths:
            return "they need a teacher and a student that are networks of one width"
        return None

    def _needs_identity(self, name: str, value: str) -> None:
        if getattr(self, name) == value and (self.readout != "identity" or self.flip):
            reason = f"{value} needs the identity readout without flips; use auto"
            raise ConfigError(reason, name, "flip" if self.flip else "readout")


class CompareConfig(SamplingOptions):
    """These are the options of `compare`."""

    with_path: ClassVar[bool] = True
    """This says whether the free entropies are measured, along the path, as well as the errors."""

    datasets: Datasets | None = option(None, "Stop after this many datasets.")
    target_se: Positive | None = option(
        None, "Stop when the gaps (for error, the network's error) have this standard error."
    )
    target_rel_se: Positive | None = option(None, "The same, as a fraction of each value.")
    first_dataset: Int = option(0, "Index of the first dataset.", ge=0, le=10**9)
    estimator: Annotated[str, PlainValidator(_estimator)] = option(
        "auto", "auto, gp (identity readout only), surrogate, general, annealing or mismatch."
    )
    t_nodes: Int | None = option(None, "Inner points of the path.", ge=1, le=256)

    def _check_sized(self) -> None:
        super()._check_sized()
        if self.observables and self.student_model == "glm":
            reason = "here they are read from the network's draws; sample reads the GLM's"
            raise ConfigError(reason, "observables", "student_model")


class ErrorConfig(CompareConfig):
    """These are the options that `error` and `train` share."""

    with_path = False


TEACHER, PRIOR, GIVEN = "teacher", "prior", "given"
STARTS = {"auto": (), TEACHER: (TEACHER,), PRIOR: (PRIOR,), "both": (TEACHER, PRIOR)}
CHAINS = 4
"""From each start, in `error`. Its tests rest on their spread, which two would hardly show."""
HERMITE_OVERLAPS = tuple(f"hermite_overlap_{order}" for order in range(1, 6))
_TAKEN = "start", "transition", "error", "gibbs_error", "misclassification", *HERMITE_OVERLAPS
_NAME: Any = one_of(tuple(STARTS)).func


class GivenWeights(str):
    """The user's weights as the value of `start`. As text they are `weights:` and a digest, which
    a config stores and by which runs from different weights are told apart."""

    layers: tuple[Any, ...]
    """The hidden layers and then the last layer, as arrays of NumPy."""

    @classmethod
    def of(cls, layers: Any) -> Self:
        import numpy as np  # Only here, so that --help need not wait for it.

        arrays = tuple(map(np.array, layers))
        if not all(x.dtype.kind in "fiu" and np.isfinite(x).all() for x in arrays):
            raise ValueError("the weights must be finite real numbers")
        arrays = tuple(x.astype(float) for x in arrays)
        content = b"".join(repr(x.shape).encode() + x.tobytes() for x in arrays)
        given = cls(f"weights:{hashlib.sha256(content).hexdigest()[:16]}")
        given.layers = arrays
        return given


def _start(value: Any) -> str:
    if isinstance(value, GivenWeights):
        return value
    if isinstance(value, str):
        return _NAME(value)
    if isinstance(value, Mapping) and "W" in value and "a" in value:
        deeper = takewhile(value.__contains__, (f"W{k}" for k in count(2)))
        return GivenWeights.of(value[name] for name in ("W", *deeper, "a"))
    if isinstance(getattr(value, "layers", None), tuple | list):
        return GivenWeights.of(value.layers)
    raise ValueError(
        f"expected one of {', '.join(STARTS)}, or weights: a teacher, a draw, or a mapping with "
        f"W and a; got {type(value).__name__}"
    )


class StartOptions(SamplingOptions):
    start: Annotated[Any, PlainValidator(_start), "str | Any"] = option(
        "auto", "auto; or teacher, prior or both, with no annealing. In Python, also weights."
    )

    @property
    def starts(self) -> tuple[str, ...]:
        """These are the named starts. `auto` has none."""
        return (GIVEN,) if self.given_layers else STARTS[self.start]

    @property
    def given_layers(self) -> tuple[Any, ...]:
        return self.start.layers if isinstance(self.start, GivenWeights) else ()

    def _check_sized(self) -> None:
        super()._check_sized()
        if not self.starts:
            return
        if self.tempering == "on":
            raise ConfigError("a named start takes no tempered transitions", "start", "tempering")
        if self.student_model == "glm":
            raise ConfigError("a named start is for a network's chains", "start", "student_model")
        for name in filter(_TAKEN.__contains__, self.observables):
            raise ConfigError(f"the name {name!r} is taken; rename it", "observables")
        if TEACHER in self.starts and self.teacher_model == "glm":
            reason = "the teacher is a GLM, and has no weights for a network to start from"
            raise ConfigError(reason, "start", "teacher_model")
        if TEACHER in self.starts and self.teacher_widths != self.widths:
            reason = "the student cannot start from a teacher of other widths; use prior"
            raise ConfigError(reason, "start", "teacher_p")
        if self.given_layers:
            self._check_given()

    def _check_given(self) -> None:
        hidden = [(width, fan_in) for fan_in, width in pairwise((self.d, *self.widths))]
        expected, found = [*hidden, self.widths[-1:]], [x.shape for x in self.given_layers]
        if found != expected:
            reason = f"the student's layers have the shapes {expected}, and these have {found}"
            raise ConfigError(reason, "start")
        if self.side_information:
            reason = "given weights would ignore it; start from the teacher or the prior"
            raise ConfigError(reason, "start", "side_information")


class StartsConfig(StartOptions, ErrorConfig):
    """These are the options of `error`."""

    trace: Switch = option(
        False, "With a named start, store the error and the overlaps against the transition."
    )

    def completed(self) -> Self:
        if self.trace and not self.starts:
            reason = "it follows chains from a named start; give teacher, prior or both"
            raise ConfigError(reason, "trace", "start")
        for name in self.departures("estimator", "rungs") if self.starts else ():
            reason = "a named start has one estimator and no annealing; leave this out"
            raise ConfigError(reason, name, "start")
        config = super().completed()
        if self.starts and self.chains is None:
            config = config.model_copy(update={"chains": CHAINS})
        unsaid = "overlaps" not in self.model_fields_set and not config.awaits_d
        if self.trace and unsaid and not config._against_overlaps():
            return config.model_copy(update={"overlaps": True})
        return config
