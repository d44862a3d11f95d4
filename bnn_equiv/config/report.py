"""The options of `report`."""

from typing import Annotated, Any, Self

from pydantic import PlainValidator

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import Folder, Options, Switch, one_of, option

FIGURES = (
    *("error", "gap", "error_gap", "gap_times_d", "path", "terms", "learning_curve"),
    *("diagnostics", "learners", "curves", "trace", "gep", "misclassification", "evidence"),
)
IMAGE_FORMATS, TABLE_FORMATS = ("pdf", "svg", "png"), ("md", "csv", "tex")
_OF_ONE_RESULT = "path", "terms", "learning_curve", "curves", "trace"
"""These figures show what changes within a result, and are not drawn against an option."""

Scale = Annotated[str | None, one_of(("linear", "log"))]


def _keys(value: object) -> str:
    """Accept one key, or several as a list or with commas between them."""
    keys: Any = value if isinstance(value, list | tuple) else [value]
    if not keys or not all(isinstance(key, str) and key.strip() for key in keys):
        raise ValueError(f"expected a name, such as d or error_gap; got {value!r}")
    return ",".join(keys)


class ReportConfig(Options):
    figure: Annotated[str | None, one_of(FIGURES)] = option(
        None, f"{', '.join(FIGURES)}; if not given, all that the results allow."
    )
    y: Annotated[str | None, PlainValidator(_keys), "str | Sequence[str]"] = option(
        None, "The estimates to draw and tabulate, such as error_gap; in place of a figure."
    )
    x: Annotated[str | None, PlainValidator(_keys), "str | Sequence[str]"] = option(
        None, "The option on the x axis; if not given, one that was swept."
    )
    group_by: Annotated[str | None, PlainValidator(_keys), "str | Sequence[str]"] = option(
        None, "The options that make a series; if not given, all others that vary."
    )
    xscale: Scale = option(None, "linear or log; log for a fit or a wide range if not given.")
    yscale: Scale = option(None, "linear, which keeps signs, or log; log for a power law.")
    fit: Switch | None = option(None, "Fit power laws; by default, to a gap against a size.")
    out: Folder | None = option(
        None, "A figure (.pdf, .svg, .png), a table (.md, .csv, .tex), or a folder for all."
    )
    overwrite: Switch = option(False, "Replace files that no report wrote.")

    def completed(self) -> Self:
        if self.y and self.figure:
            raise ConfigError("give one of the two, not both", "y", "figure")
        for name in "xscale", "yscale", "fit":
            if self.figure in _OF_ONE_RESULT and getattr(self, name) is not None:
                raise ConfigError("this figure has axes of its own; leave it out", name, "figure")
        if self.fit and self.figure in ("error", "learners", "diagnostics", "gap_times_d"):
            raise ConfigError("this figure has no fit; name the estimate with y", "fit", "figure")
        return self
