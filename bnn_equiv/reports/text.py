"""What tables and headings are made of: cells, and their layout in plain text, Markdown or LaTeX.
Users' text stays text."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from bnn_equiv.records.averaging import Estimate
from bnn_equiv.reports.quantities import label_of

MARK = "bnn_equiv report"
"""Every file of a report says this, and so may be replaced by the next."""


def learner_heading(key: str) -> str:
    """Head the column of one of `train`'s errors."""
    return key.removesuffix("_error").replace("_", " ").replace("gibbs", "Gibbs")


def listed_widths(widths: Any) -> str:
    return ",".join(map(str, widths)) if isinstance(widths, list) else str(widths)


def joined(*parts: str, by: str = ", ") -> str:
    return by.join(filter(None, parts))


def with_error(estimate: Estimate | None) -> str:
    """Show an estimate as value ± se, and a missing one as an empty cell."""
    return "" if estimate is None else str(estimate)


def ends(values: Mapping[str, Any], key: str) -> list[float]:
    """Give the ends of the range of a theory's value, which are NaN if it has none."""
    found = (values.get(key + ending) for ending in ("_lower", "_upper"))
    return [math.nan if x is None else x for x in found]


def span(values: Mapping[str, Any], key: str, digits: int = 6) -> str:
    """Show a theory's value, or its range if it has one, and a missing one as an empty cell."""
    if key not in values:
        return ""
    known = [x for x in ends(values, key) if not math.isnan(x)]
    return " to ".join(dict.fromkeys(f"{x:.{digits}g}" for x in known or [values[key]]))


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align cells to the left, with a space in place of a plus sign so that numbers line up."""
    cells = [[row[0], *(c if c.startswith("-") else f" {c}" for c in row[1:])] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def paragraphs(blocks: Iterable[Sequence[str]]) -> str:
    """Join blocks of lines, with an empty line between those that have any."""
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


_HEADLINES = (
    *("network_error", "teacher_start_error", "prior_start_error", "given_start_error"),
    *("glm_error", "error_gap", "excess_error"),
    *("network_misclassification", "glm_misclassification", "misclassification_gap"),
    *("network_free_entropy", "free_entropy_gap", "log_evidence", "log_bayes_factor"),
    *("test_error", "test_gibbs_error", "test_misclassification"),
    *("preoutput_distance", "remainder_distance", "covariance_error"),
    *("theory_error", "theory_misclassification"),
)


class NumberCell(str):
    """A cell that we formatted, and which so needs no escaping."""


def cells(table: pd.DataFrame, keys: Sequence[str], chosen: Sequence[str] = ()) -> list[list[str]]:
    """Return a heading, then for each row its keys, its main or `chosen` columns and its status."""
    shown = {name: label_of(name).column for name in chosen} or _headlines(table)
    names = *keys, *shown, "status"
    rows = [[_cell(row, name) for name in names] for row in table.to_dict("records")]
    return [[*keys, *shown.values(), "status"], *rows]


def _headlines(table: pd.DataFrame) -> dict[str, str]:
    shown = {name: label_of(name).column for name in _HEADLINES if name in table}
    if "zero_error" in table:  # Of train, where each method has a column.
        own = [x for x in table if x.endswith("_error") and x not in shown]
        own = [name for name in own if not name.startswith("theory_")]
        own.sort(key=lambda name: (name == "zero_error", not name.startswith("network_")))
        shown |= {name: learner_heading(name) for name in own}
        shown = {k: x for k, x in shown.items() if k not in ("test_error", "excess_error")}
    if all(name.startswith("theory_") for name in shown):
        more = {"theory_overlap": "overlap", "theory_free_entropy": "replica f"}
        shown |= {name: title for name, title in more.items() if name in table}
    return shown


def _cell(row: dict[Any, Any], name: str) -> str:
    if pd.isna(value := row.get(name)):
        return ""
    if not pd.isna(row.get(f"{name}_se")):
        return NumberCell(Estimate(row[name], row[f"{name}_se"]))
    if name.startswith("theory_"):
        return NumberCell(span(row, name))
    if isinstance(value, float):
        return NumberCell(f"{value:.6g}")
    return "".join(x if x.isprintable() else " " for x in str(value))


def markdown(rows: list[list[str]]) -> str:
    def text(cell: str) -> str:
        return (
            cell if isinstance(cell, NumberCell) else re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", cell)
        )

    lines = [[*map(text, rows[0])], ["---"] * len(rows[0]), *([*map(text, x)] for x in rows[1:])]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n<!-- {MARK} -->\n"


def latex(rows: list[list[str]]) -> str:
    """Return a tabular that needs no LaTeX package."""
    signs = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    signs |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    signs |= {"[": "{[}", "*": "{*}"} | {each: f"\\{each}" for each in "&%$#_{}"}

    def text(cell: str) -> str:
        if not isinstance(cell, NumberCell):
            return cell.translate(str.maketrans(signs))
        powers = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", cell)
        return "${}$".format(powers.replace("±", r"\pm").replace(" to ", "$ to $"))

    head, *body = (" & ".join(map(text, row)) + r" \\" for row in rows)
    lines = [f"% {MARK}", rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}", r"\hline", head, r"\hline"]
    return "\n".join([*lines, *body, r"\hline", r"\end{tabular}", ""])
