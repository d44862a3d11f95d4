"""The options of `report`."""

from typing import Annotated, Any

from pydantic import PlainValidator

from bnn_equiv.config.options import Options, option
from bnn_equiv.config.values import folder, one_of, switch

FIGURES = ("error", "gap", "error_gap", "path", "terms", "diagnostics", "learners", "curves", "gep")
IMAGE_FORMATS, TABLE_FORMATS = ("pdf", "svg", "png"), ("md", "csv", "tex")


def _keys(value: object) -> str:
    """One key, or several as a list or with commas between them."""
    keys: Any = value if isinstance(value, list | tuple) else [value]
    if not keys or not all(isinstance(key, str) and key.strip() for key in keys):
        raise ValueError(f"expected the name of an option, such as d or noise; got {value!r}")
    return ",".join(keys)


class ReportConfig(Options):
    figure: Annotated[str | None, one_of(FIGURES)] = option(
        None, f"{', '.join(FIGURES)}; if not given, all that the results allow."
    )
    x: Annotated[str | None, PlainValidator(_keys)] = option(
        None, "The option on the x axis; if not given, alpha for error and a size for a gap."
    )
    group_by: Annotated[str | None, PlainValidator(_keys)] = option(
        None, "The options that make a series; if not given, all others that vary."
    )
    out: Annotated[str | None, PlainValidator(folder)] = option(
        None, "A figure (.pdf, .svg, .png), a table (.md, .csv, .tex), or a folder for all."
    )
    overwrite: Annotated[bool, PlainValidator(switch)] = option(
        False, "Replace files that no report wrote."
    )
