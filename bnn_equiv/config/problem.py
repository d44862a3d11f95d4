"""The options that set a teacher apart from the student."""

from typing import Annotated

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import Activation, ModelOptions, Readout, Widths
from bnn_equiv.config.options import option
from bnn_equiv.config.values import Count, Noise, one_of

MODELS = ("network", "glm")
_OWN = "The teacher's, if it differs from the student's."


class ProblemOptions(ModelOptions):
    teacher_p: Widths | None = option(None, _OWN)
    teacher_activation: Activation | None = option(None, _OWN)
    teacher_readout: Readout | None = option(None, _OWN)
    teacher_noise: Noise | None = option(None, _OWN)
    teacher_model: Annotated[str | None, one_of(MODELS)] = option(
        None, "network or glm; the student's if not given."
    )
    student_model: Annotated[str, one_of(MODELS)] = option("network", "network or glm.")

    @property
    def teacher_widths(self) -> tuple[int, ...]:
        """One number stands for every layer of the student's, and a list for the layers listed."""
        if isinstance(self.teacher_p, int):
            return (self.teacher_p,) * len(self.widths)
        return self.teacher_p or self.widths

    @property
    def crossed(self) -> bool:
        """Tell whether one of the two is a network and the other a GLM."""
        return self.teacher_model not in (None, self.student_model)

    @property
    def mismatched(self) -> bool:
        names = "activation", "readout", "noise"
        differs = any(getattr(self, f"teacher_{k}") not in (None, getattr(self, k)) for k in names)
        return differs or self.crossed or self.teacher_widths != self.widths

    @property
    def of_teacher(self) -> ModelOptions:
        """These are the same options, with the teacher's values in place of the student's."""
        names = "activation", "readout", "noise"
        own = {k: x for k in names if (x := getattr(self, f"teacher_{k}")) is not None}
        widths = self.teacher_widths
        return self.model_copy(update=own | {"p": widths, "depth": len(widths)})

    def _check_sized(self) -> None:
        super()._check_sized()
        if not self.side_information:
            return
        for name in "teacher_model", "student_model":
            if getattr(self, name) == "glm":
                raise ConfigError(
                    "a GLM has no hidden weights to know of", "side_information", name
                )
        if self.teacher_widths != self.widths:
            reason = "the teacher's weights say nothing of a student of other widths"
            raise ConfigError(reason, "side_information", "teacher_p")


class ProblemConfig(ProblemOptions):
    """These are the options of `problem`."""

    test_points: Count | None = option(None, "Test inputs for each dataset.")
