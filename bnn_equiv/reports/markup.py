"""Several results as one table: plain text, Markdown, CSV or LaTeX. Users' text stays text."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from bnn_equiv.records.averaging import Estimate
from bnn_equiv.reports.text import columns, with_error

MARK = "bnn_equiv report"
"""Every file of a report says this, and so may be replaced by the next."""

_HEADLINES = {
    "network_error": "network error",
    "glm_error": "GLM error",
    "error_gap": "error gap",
    "network_free_entropy": "network f",
    "free_entropy_gap": "f gap",
    "log_evidence": "ln Z",
    "log_bayes_factor": "ln Bayes factor",
    "test_error": "test error",
    "preoutput_distance": "distance",
    "remainder_distance": "of the remainder",
    "covariance_error": "covariance error",
    "theory_error": "replica error",
}
_THEORY = {"theory_overlap": "overlap", "theory_free_entropy": "replica f"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {each: f"\\{each}" for each in "&%$#_{}"}


class Number(str):
    """A cell that we formatted."""


def cells(table: pd.DataFrame, keys: Sequence[str]) -> list[list[str]]:
    """A heading, then for each row its keys, main estimates and status."""
    shown = {name: title for name, title in _HEADLINES.items() if name in table}
    if "zero_error" in table:  # Of train, where each method has a column.
        own = [x for x in table if x.endswith("_error") and x not in (*shown, "excess_error")]
        own = [name for name in own if not name.startswith("theory_")]
        shown |= {name: name.removesuffix("_error").replace("_", " ") for name in own}
        shown.pop("test_error", None)
    if shown.keys() <= {"theory_error"}:
        shown |= {name: title for name, title in _THEORY.items() if name in table}
    rows = [[*keys, *shown.values(), "status"]]
    for row in table.to_dict("records"):
        rows.append([_cell(row, name) for name in (*keys, *shown, "status")])
    return rows


def _cell(row: dict[Any, Any], name: str) -> str:
    if pd.isna(value := row.get(name)):
        return ""
    if not pd.isna(row.get(f"{name}_se")):
        return Number(with_error(Estimate(row[name], row[f"{name}_se"])))
    if isinstance(value, float):
        return Number(f"{value:.6g}")
    return "".join(x if x.isprintable() else " " for x in str(value))


def plain(rows: list[list[str]]) -> str:
    return "\n".join(columns(rows))


def markdown(rows: list[list[str]]) -> str:
    def text(cell: str) -> str:
        return cell if isinstance(cell, Number) else re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", cell)

    lines = [[*map(text, rows[0])], ["---"] * len(rows[0]), *([*map(text, x)] for x in rows[1:])]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n<!-- {MARK} -->\n"


def latex(rows: list[list[str]]) -> str:
    """It needs no package."""

    def text(cell: str) -> str:
        if not isinstance(cell, Number):
            return "".join(_LATEX.get(each, each) for each in cell)
        powers = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", cell)
        return "${}$".format(powers.replace("±", r"\pm"))

    head, *body = (" & ".join(map(text, row)) + r" \\" for row in rows)
    lines = [f"% {MARK}", rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}", r"\hline", head, r"\hline"]
    return "\n".join([*lines, *body, r"\hline", r"\end{tabular}", ""])
