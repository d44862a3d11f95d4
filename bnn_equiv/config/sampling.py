"""The options of `compare` and `error`, with those that every command that samples shares."""

import hashlib
import re
from collections.abc import Mapping
from itertools import count, pairwise, takewhile
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import Field, PlainValidator

from bnn_equiv.config.errors import refuse
from bnn_equiv.config.model import AUTO, ProblemOptions
from bnn_equiv.config.options import (
    MAX_STEPS,
    Count,
    Function,
    Int,
    Positive,
    Seed,
    Switch,
    bias_names,
    named_functions,
    one_of,
    option,
)

SAMPLERS = (
    *("auto", "collapsed", "sites", "rotation", "extensive"),
    *("guided", "single-site", "blocks", "crank", "nuts", "hmc"),
)
ESTIMATORS = {
    "exact": "bnn_equiv.estimators.exact:Exact",
    "gp": "bnn_equiv.estimators.gp:GaussianProcess",
    "surrogate": "bnn_equiv.estimators.surrogate:Surrogate",
    "general": "bnn_equiv.estimators.plain:General",
    "annealing": "bnn_equiv.estimators.plain:Annealing",
    "mismatch": "bnn_equiv.estimators.plain:Mismatch",
}
"""The registry of estimators: where the class of each is found. `auto` tries them in this order."""
OVERLAPS = ("overlap_self", "overlap_cross", "overlap_self_upper", "overlap_cross_lower")
"""The option `overlaps` adds these estimates."""
ChainCount = Annotated[Int, Field(ge=2, le=1024)]
Steps = Annotated[Int, Field(ge=1, le=MAX_STEPS)]
Datasets = Annotated[Int, Field(ge=2, le=10**9)]
Observables = Annotated[
    dict[str, Function], PlainValidator(named_functions), "str | Callable | Sequence | Mapping"
]


def _estimator(value: object) -> str:
    return one_of(("auto", *ESTIMATORS)).func(value)  # type: ignore[call-arg]


class SamplingOptions(ProblemOptions):
    sampler: Annotated[str, one_of(SAMPLERS)] = option(
        "auto", f"The Markov kernel: {', '.join(SAMPLERS)}."
    )
    tempering: Annotated[str, one_of(("auto", "on", "off"))] = option(
        "auto", "Tempered transitions between modes, up to 30 times slower: auto, on or off."
    )
    chains: ChainCount | None = option(
        None, "Chains per posterior. Some datasets add as many from the prior; by default 2 or 4."
    )
    draws: Int | None = option(None, "Draws kept per chain.", ge=1, le=10**7)
    warmup: Int | None = option(None, "Draws each chain discards first.", ge=0, le=10**7)
    rungs: Int | None = option(
        None, "Roughly how many likelihood powers annealing and tempering use.", ge=1, le=10**6
    )
    test_points: Count | None = option(
        None, "Test inputs per dataset; by default 4d, within 32–256."
    )
    step_size: Positive | None = option(
        None, "The leapfrog step; for blocks and crank, a move's smallest angle.", ge=1e-30, le=1e30
    )
    leapfrog_steps: Steps | None = option(
        None, "Steps per trajectory; for nuts, the most; for blocks and crank, sweeps or moves."
    )
    observables: Observables = option(
        {}, "Functions of (weights, teacher, data) to average: file.py:name or module:name."
    )
    overlaps: Switch = option(False, "Report overlaps between matched student and teacher units.")
    seed: Seed = option(0, "Seed of all random numbers.")
    device: Annotated[str, one_of(("auto", "cpu", "gpu", "tpu"))] = option(
        "auto", "cpu, gpu or tpu. auto prefers an accelerator."
    )
    precision: Annotated[str, one_of(("auto", "float32", "float64"))] = option(
        "auto", "float32 or float64. auto takes float32 where accurate."
    )
    batch_size: Count | None = option(
        None, "Posteriors a device samples at once. Affects only speed and rounding."
    )
    time_limit: Positive | None = option(None, "Stop after this many seconds, compilation aside.")
    checkpoint_every: Positive | None = option(None, "Seconds between checkpoints; by default 30.")

    def _check(self) -> None:
        reason = "collapsed needs the identity readout without flips; use auto"
        unfit = self.departures("flip", *["readout"] * (self.readout != AUTO))[:1]
        refuse(self.sampler == "collapsed" and bool(unfit), reason, "sampler", *unfit)
        super()._check()

    def _check_sized(self) -> None:
        super()._check_sized()
        reason = "they need two inputs or more, and two networks with one hidden layer of one width"
        refuse(self.overlaps and not self._has_overlaps, reason, "overlaps")
        for name in self.observables:
            refuse(self._is_taken(name), f"the name {name!r} is taken; rename it", "observables")

    def _is_taken(self, name: str) -> bool:
        """Tell whether the result has something else under this observable's name."""
        return self.overlaps and name in OVERLAPS

    @property
    def _has_overlaps(self) -> bool:
        networks = "glm" not in (self.student_model, self.teacher_model)
        return networks and self.depth == 1 and self.d > 1 and not self.other_widths


class CompareConfig(SamplingOptions):
    """These are the options of `compare`."""

    with_path: ClassVar[bool] = True
    """This says whether the free entropies are measured, along the path, as well as the errors."""

    datasets: Datasets | None = option(None, "Stop after this many datasets.")
    target_se: Positive | None = option(
        None, "Stop when the gaps (for error, the error and any excess) have this standard error."
    )
    target_rel_se: Positive | None = option(
        None, "Stop at this relative standard error of the main estimates."
    )
    first_dataset: Int = option(0, "The first dataset's index, to slice a run.", ge=0, le=10**9)
    estimator: Annotated[str, PlainValidator(_estimator)] = option(
        "auto", f"The estimator: auto, {', '.join(ESTIMATORS)}."
    )
    bayes: Switch = option(
        True, "Under a mismatch, sample the teacher's posterior for the excess error."
    )
    t_nodes: Int | None = option(
        None, "Inner points of the network-to-GLM path; by default usually 3.", ge=1, le=256
    )

    def _check_sized(self) -> None:
        super()._check_sized()
        reason = "here they are read from the network's draws; sample reads the GLM's"
        of_glm = self.student_model == "glm"
        refuse(self.observables and of_glm, reason, "observables", "student_model")

    def _is_taken(self, name: str) -> bool:
        kinds = "(error|gibbs_error|misclassification|mutual_information|free_entropy)"
        sided = f"(network|glm)_{kinds}(_lower|_upper|_variance)?|{kinds}_gap"
        in_records = re.fullmatch(f"audited|dataset|(student|excess)_error|{sided}", name)
        return bool(in_records) or super()._is_taken(name)

    def unused(self) -> list[str]:
        """Give a caution for each option that was given to no purpose."""
        idle = self.departures(*self._idle())
        return [f"{name} is for nothing that was run, and is unused." for name in idle]

    def _idle(self) -> list[str]:
        return ["t_nodes"] * (not self.with_path) + ["bayes"] * (not self.mismatched)


class ErrorConfig(CompareConfig):
    """These are the options that `error` and `train` share."""

    with_path = False


TEACHER, PRIOR, GIVEN = "teacher", "prior", "given"
STARTS = {"auto": (), TEACHER: (TEACHER,), PRIOR: (PRIOR,), "both": (TEACHER, PRIOR)}
HERMITE_OVERLAPS = tuple(f"hermite_overlap_{order}" for order in range(1, 6))
_NAME: Any = one_of(tuple(STARTS)).func


class Given(NamedTuple):
    """A network's `layers` and `biases`, as `Weights` has them, in arrays of NumPy."""

    layers: tuple[Any, ...]
    biases: tuple[Any, ...]


class GivenWeights(str):
    """The user's weights as the value of `start`. As text they are `weights:` and a digest, which
    a config stores and by which runs from different weights are told apart."""

    given: Given

    @classmethod
    def of(cls, layers: Any, biases: Any) -> Self:
        """A layer's biases may be None, which counts as 0."""
        import numpy as np  # Only here, so that --help need not wait for it.

        layers = tuple(map(np.array, layers))
        pairs = zip(layers, biases, strict=True) if any(x is not None for x in biases) else ()
        arrays = *layers, *(np.zeros(W.shape[:-1]) if x is None else np.array(x) for W, x in pairs)
        if not all(x.dtype.kind in "fiu" and np.isfinite(x).all() for x in arrays):
            raise ValueError("the weights must be finite real numbers")
        arrays = tuple(x.astype(float) for x in arrays)
        content = b"".join(repr(x.shape).encode() + x.tobytes() for x in arrays)
        weights = cls(f"weights:{hashlib.sha256(content).hexdigest()[:16]}")
        weights.given = Given(arrays[: len(layers)], arrays[len(layers) :])
        return weights


def _start(value: Any) -> str:
    if isinstance(value, str):
        return value if isinstance(value, GivenWeights) else _NAME(value)
    if isinstance(value, Mapping) and "W" in value and "a" in value:
        deeper = takewhile(value.__contains__, (f"W{k}" for k in count(2)))
        layers = [value[name] for name in ("W", *deeper, "a")]
        return GivenWeights.of(layers, [*map(value.get, bias_names(len(layers)))])
    if isinstance(getattr(value, "layers", None), tuple | list):
        return GivenWeights.of(value.layers, getattr(value, "biases", ()))
    raise ValueError(
        f"expected one of {', '.join(STARTS)}, or weights: a teacher, a draw, or a mapping with "
        f"W and a; got {type(value).__name__}"
    )


class StartOptions(SamplingOptions):
    start: Annotated[Any, PlainValidator(_start), "str | Any"] = option(
        "auto", "auto, or start unannealed from teacher, prior, both or, in Python, given weights."
    )

    @property
    def starts(self) -> tuple[str, ...]:
        """These are the named starts. `auto` has none."""
        return (GIVEN,) if self.given else STARTS[self.start]

    @property
    def given(self) -> Given | None:
        return self.start.given if isinstance(self.start, GivenWeights) else None

    def _check_sized(self) -> None:
        super()._check_sized()
        named, taught = self.starts, TEACHER in self.starts
        reason = "a named start takes no tempered transitions"
        refuse(named and self.tempering == "on", reason, "start", "tempering")
        reason = "a named start is for a network's chains"
        refuse(named and self.student_model == "glm", reason, "start", "student_model")
        reason = "the teacher is a GLM, and has no weights for a network to start from"
        refuse(taught and self.teacher_model == "glm", reason, "start", "teacher_model")
        reason = "the student cannot start from a teacher of other widths; use prior"
        refuse(taught and self.other_widths, reason, "start", "teacher_p")

        hidden = [(width, fan_in) for fan_in, width in pairwise((self.d, *self.widths))]
        layers, biases = self.given or ((), ())
        expected, found = [*hidden, self.widths[-1:]], [x.shape for x in layers]
        reason = f"the student's layers have the shapes {expected}, and these have {found}"
        refuse(found and found != expected, reason, "start")
        for bias, shape, variance in zip(biases, expected, self.bias_variances, strict=False):
            reason = f"a layer's biases need the shape {shape[:-1]}, and these have {bias.shape}"
            refuse(bias.shape != shape[:-1], reason, "start")
            reason = "these weights have biases where the student has none"
            refuse(bias.any() and not variance, reason, "start", "bias_variance")
        reason = "given weights would ignore it; start from the teacher or the prior"
        refuse(found and self.side_information, reason, "start", "side_information")

    def _is_taken(self, name: str) -> bool:
        own = "start", "transition", "error", "gibbs_error", "misclassification", *HERMITE_OVERLAPS
        return bool(self.starts and name in own) or super()._is_taken(name)


class StartsConfig(StartOptions, ErrorConfig):
    """These are the options of `error`."""

    trace: Switch = option(False, "Store errors and overlaps along a named start's chains.")

    def _check(self) -> None:
        reason = "it follows chains from a named start; give teacher, prior or both"
        refuse(self.trace and not self.starts, reason, "trace", "start")
        reason = "a named start has one estimator and no annealing; leave this out"
        refuse(self.starts and self.departures("estimator", "rungs"), reason, "start")
        super()._check()

    def completed(self) -> Self:
        """A start's tests rest on the spread of its chains, which two would hardly show."""
        config, given = super().completed(), self.model_fields_set
        suited: dict[str, Any] = {"chains": 4} if self.starts and self.chains is None else {}
        if self.trace and "overlaps" not in given and not config.awaits_d and config._has_overlaps:
            suited["overlaps"] = True
        return config.model_copy(update=suited)
