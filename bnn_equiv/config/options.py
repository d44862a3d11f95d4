"""What the options of all commands have in common."""

from functools import cache
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo

from bnn_equiv.config.values import Folder, Switch

MAX_STEPS = 1024
"""One trajectory has at most this many gradient steps."""


class Ratio(NamedTuple):
    """A size over a power of d."""

    size: str
    power: int


RATIOS = {"alpha": Ratio("n", 1), "width_ratio": Ratio("p", 1), "quadratic_alpha": Ratio("n", 2)}
"""Each of these options can be given in place of its size."""
FORMS = [(size, *(key for key, each in RATIOS.items() if each.size == size)) for size in "np"]
"""These are the ways to give n, and the ways to give p."""

BUDGET = ("datasets", "target_se", "target_rel_se", "time_limit")
CIRCUMSTANCES = ("batch_size", "checkpoint_every", "device", "out", "overwrite", "json", "quiet")
"""These options, and those of BUDGET, change no dataset's record."""

FUNCTIONS = ("activation", "readout", "teacher_activation", "teacher_readout")
TABLES = ("data", "predict", "inputs", "covariance")
"""These options can hold a function or a table of the user's."""


def option(default: Any, description: str, **more: Any) -> Any:
    return Field(default=default, description=description, **more)


def is_switch(field: FieldInfo) -> bool:
    """Tell whether the option is on or off. Its default may leave that choice to the run."""
    return field.annotation in (bool, Switch | None)


class Options(BaseModel):
    """Every command takes these options. None leaves a choice to the run."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    refused: ClassVar[tuple[str, ...]] = ()
    """The command inherits these options, and accepts only their defaults. Its results store them,
    but the manual, the help and the signatures leave them out."""

    out: Folder | None = option(None, "Folder for the result.")
    overwrite: Switch = option(False, "Replace the result that the folder holds.")
    # BaseModel has a method named json.
    as_json: Switch = option(False, "Print JSON instead of the table.", alias="json")
    quiet: Switch = option(False, "Show no progress.")

    @classmethod
    @cache
    def by_name(cls) -> dict[str, FieldInfo]:
        """Give each option by the name that users know, with those of every command last."""
        fields = sorted(cls.model_fields.items(), key=lambda item: item[0] in Options.model_fields)
        return {field.alias or name: field for name, field in fields}

    @classmethod
    def offered(cls) -> dict[str, FieldInfo]:
        return {name: field for name, field in cls.by_name().items() if name not in cls.refused}

    def completed(self) -> Self:
        """Fill in what follows from the options, and refuse a meaningless combination."""
        return self
