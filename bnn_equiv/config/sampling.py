"""The options of `compare` and `error`, with those that every command that samples shares."""

from typing import Annotated, ClassVar, Self

from pydantic import PlainValidator

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import MAX_STEPS, option
from bnn_equiv.config.problem import ProblemOptions
from bnn_equiv.config.values import Function, named_functions, one_of, positive, switch, whole

SAMPLERS = ("auto", "collapsed", "sites", "rotation", "guided", "blocks", "crank", "nuts", "hmc")
ESTIMATORS = ("auto", "gp", "general", "annealing")
OVERLAPS = ("overlap_self", "overlap_cross", "overlap_self_upper", "overlap_cross_lower")
"""The estimates that the option `overlaps` adds."""


class SamplingOptions(ProblemOptions):
    sampler: Annotated[str, one_of(SAMPLERS)] = option("auto", f"{', '.join(SAMPLERS)}.")
    tempering: Annotated[str, one_of(("auto", "on", "off"))] = option(
        "auto", "Cross between modes by tempered transitions: auto, on or off."
    )
    chains: Annotated[int | None, whole(2, 1024)] = option(
        None, "Chains on each posterior; audited datasets get as many again from the prior."
    )
    draws: Annotated[int | None, whole(1, 10**7)] = option(None, "Draws kept from each chain.")
    warmup: Annotated[int | None, whole(0, 10**7)] = option(None, "Draws discarded first.")
    rungs: Annotated[int | None, whole(1, 10**6)] = option(
        None, "Powers of the likelihood in annealing and tempering."
    )
    test_points: Annotated[int | None, whole(1)] = option(None, "Test inputs for each dataset.")
    step_size: Annotated[float | None, positive(1e-30, 1e30)] = option(
        None, "Size of the integrator's step."
    )
    leapfrog_steps: Annotated[int | None, whole(1, MAX_STEPS)] = option(
        None, "Steps in one trajectory; for nuts, the most; for blocks, sweeps."
    )
    observables: Annotated[dict[str, Function], PlainValidator(named_functions)] = option(
        {}, "Your functions of (weights, teacher, data), as file.py:name or module:name."
    )
    overlaps: Annotated[bool, PlainValidator(switch)] = option(
        False, "Match the student's units with the teacher's, and report their overlaps."
    )
    seed: Annotated[int, whole(0, 2**64 - 1)] = option(0, "Seed of all random numbers.")
    device: Annotated[str, one_of(("auto", "cpu", "gpu", "tpu"))] = option(
        "auto", "auto, cpu, gpu or tpu."
    )
    precision: Annotated[str, one_of(("auto", "float32", "float64"))] = option(
        "auto", "auto, float32 or float64."
    )
    batch_size: Annotated[int | None, whole(1)] = option(
        None, "Posteriors sampled in one device call."
    )
    time_limit: Annotated[float | None, positive()] = option(
        None, "Stop after this many seconds, compilation aside."
    )
    checkpoint_every: Annotated[float | None, positive()] = option(
        None, "Seconds between checkpoints in the result's folder; 30 if not given."
    )

    def completed(self) -> Self:
        self._needs_identity("sampler", "collapsed")
        return super().completed()

    def _check_sized(self) -> None:
        super()._check_sized()
        if not self.overlaps:
            return
        if self.depth > 1 or self.d < 2:
            raise ConfigError("they need one hidden layer and two inputs or more", "overlaps")
        if "glm" in (self.student_model, self.teacher_model) or self.teacher_widths != self.widths:
            reason = "they need a teacher and a student that are networks of one width"
            raise ConfigError(reason, "overlaps")

    def _needs_identity(self, name: str, value: str) -> None:
        if getattr(self, name) == value and (self.readout != "identity" or self.flip):
            reason = f"{value} needs the identity readout without flips; use auto"
            raise ConfigError(reason, name, "flip" if self.flip else "readout")


class CompareConfig(SamplingOptions):
    """The options of `compare`."""

    with_path: ClassVar[bool] = True
    """Whether the free entropies are measured, along the path, as well as the errors."""

    datasets: Annotated[int | None, whole(2)] = option(None, "Stop after this many datasets.")
    target_se: Annotated[float | None, positive()] = option(
        None, "Stop when the gaps (for error, the network's error) have this standard error."
    )
    target_rel_se: Annotated[float | None, positive()] = option(
        None, "The same, as a fraction of each value."
    )
    first_dataset: Annotated[int, whole(0)] = option(0, "Index of the first dataset.")
    estimator: Annotated[str, one_of(ESTIMATORS)] = option(
        "auto", "auto, gp (identity readout only, far more precise), general or annealing."
    )
    t_nodes: Annotated[int | None, whole(1, 256)] = option(None, "Inner points of the path.")

    def completed(self) -> Self:
        self._needs_identity("estimator", "gp")
        return super().completed()

    def _check_sized(self) -> None:
        super()._check_sized()
        if self.observables and self.student_model == "glm":
            reason = "here they are read from the network's draws; sample reads the GLM's"
            raise ConfigError(reason, "observables", "student_model")
        if self.mismatched and self.estimator in ("gp", "general"):
            reason = f"{self.estimator} needs a teacher like the student; use auto"
            raise ConfigError(reason, "estimator")


class ErrorConfig(CompareConfig):
    """The options of `error`."""

    with_path = False
