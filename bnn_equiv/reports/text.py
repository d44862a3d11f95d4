"""What tables are made of: cells and sentences, and their layout in plain text.

A table names all that it might show, and what a result lacks is left out here.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import pandas as pd

from bnn_equiv.records.averaging import Estimate

Values = Mapping[str, Any]
Names = Mapping[str, str]
"""This gives keys their labels."""
Rows = Sequence[Sequence[str]]


def cell(values: Values, key: str) -> str:
    """Show an estimate with its standard error, a theory's value or its range, or an option."""
    if isinstance(value := values.get(key), list):
        value = ",".join(map(str, value))
    if pd.isna(value):
        return ""
    if isinstance(value, float) and pd.notna(values.get(f"{key}_se")):
        value = Estimate(value, values[f"{key}_se"])
    if not isinstance(value, float):
        return "".join(x if x.isprintable() else " " for x in str(value))
    # A predicted gap has fewer digits than a limit, as it is only the first order.
    form = ".1%" if "artefact" in key else ".4g" if "_gap" in key else ".6g"
    ends = [*filter(pd.notna, (values.get(f"{key}_lower"), values.get(f"{key}_upper")))]
    return span(ends or [value], form)


def span(numbers: Sequence[float], form: str) -> str:
    return " to ".join(dict.fromkeys(format(x, form) for x in (min(numbers), max(numbers))))


def joined(*parts: str, by: str = ", ") -> str:
    return by.join(filter(None, parts))


def sentences(values: Values, *templates: str) -> Iterator[str]:
    """Fill in each template for which the values have all that it names."""
    cells = {key: shown for key in values if (shown := cell(values, key))}
    for template in templates:
        with suppress(KeyError):
            yield template.format_map(cells)


def by_point(corner: str, heads: Names, points: Iterable[tuple[str, Values]]) -> list[str]:
    """Give each labelled point a row, and each key of `heads` a column."""
    rows = [[label, *(cell(point, key) for key in heads)] for label, point in points]
    return _filled([corner, *heads.values()], rows)


def by_name(corner: str, heads: Names, names: Names, values: Values) -> list[str]:
    """Give each name a row. Its key in a column is that of `heads`, with the name for the *."""
    rows = [[x, *(cell(values, key.replace("*", k)) for key in heads)] for k, x in names.items()]
    return _filled([corner, *heads.values()], rows)


def _filled(heads: Sequence[str], rows: Rows) -> list[str]:
    """Leave out the rows and the columns that have nothing but their label."""
    rows = [row for row in rows if any(row[1:])]
    kept = [*map(any, zip(*rows, strict=True))]
    return columns(rows and [[*compress(row, kept)] for row in (heads, *rows)])


def columns(rows: Rows) -> list[str]:
    """Align cells to the left, with a space in place of a plus sign so that numbers line up."""
    cells = [[row[0], *(c if c.startswith("-") else f" {c}" for c in row[1:])] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def paragraphs(blocks: Iterable[Sequence[str]]) -> str:
    """Join blocks of lines, with an empty line between those that have any."""
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)
