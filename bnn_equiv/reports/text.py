"""What tables and headings are made of: the labels of quantities, cells, and their layout in plain
text, Markdown or LaTeX. Users' text stays text."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from bnn_equiv.config.model import ProblemOptions
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.results.result import Result

MARK = "bnn_equiv report"
"""Every file of a report says this, and so may be replaced by the next."""
DISTANCES = (
    *("preoutput_distance", "remainder_distance"),
    *("derivative_error", "square_error", "covariance_error"),
)
"""These are the estimates of `gep`."""


class Wording(NamedTuple):
    """What a quantity is called in a `row` of one result's table, over a `column` of a table of
    several results, and on an `axis`."""

    row: str = ""
    column: str = ""
    axis: str = ""


# A label that is not given here is made from the key.
_LABELS = {
    "error": Wording("Bayes error", axis="test error"),
    "gibbs_error": Wording("Gibbs error", axis="Gibbs test error"),
    "excess_error": Wording(column="excess"),
    "network_free_entropy": Wording(column="network f"),
    "free_entropy_gap": Wording(column="f gap"),
    "free_entropy_lower": Wording("  lower bound"),
    "free_entropy_upper": Wording("  upper bound"),
    "free_entropy_variance": Wording("  Var(ln Z/n)"),
    "teacher_start_error": Wording("from the teacher", "from the teacher"),
    "prior_start_error": Wording("from the prior", "from the prior"),
    "given_start_error": Wording("from given weights", "from given weights"),
    "log_evidence": Wording("ln Z of the network", "ln Z", "ln Z"),
    "log_evidence_lower": Wording("  lower bound"),
    "log_evidence_upper": Wording("  upper bound"),
    "glm_log_evidence": Wording("ln Z of the GLM"),
    "glm_log_evidence_lower": Wording("  lower bound"),
    "log_bayes_factor": Wording("ln Bayes factor", "ln Bayes factor", "ln Bayes factor"),
    "log_likelihood": Wording(axis="test log-likelihood"),
    "noise": Wording("chosen noise, in your units"),
    "test_error": Wording("held-out squared error"),
    "test_misclassification": Wording("held-out misclassification", "misclassification"),
    "test_coverage": Wording("held-out coverage of 95% intervals"),
    "test_gibbs_error": Wording("held-out Gibbs error", "Gibbs error"),
    "test_bias": Wording("  its bias", "bias"),
    "test_variance": Wording("  its variance"),
    "test_log_likelihood": Wording("held-out log-likelihood per row", "log-likelihood"),
    "preoutput_distance": Wording("distance of the pre-output", "distance"),
    "remainder_distance": Wording("distance of its nonlinear part", "of the remainder"),
    "derivative_error": Wording("error in E φ′"),
    "square_error": Wording("error in E φ²"),
    "covariance_error": Wording("error in E φφ"),
    "overlap_self": Wording("self overlap"),
    "overlap_cross": Wording("cross overlap"),
    "gamp_overlap": Wording("GAMP overlap"),
    "gamp_error": Wording("GAMP error"),
    "random_features_error": Wording("error of random features"),
    "random_features_free_entropy": Wording("their free entropy"),
    "specialised_unit_overlap": Wording("its overlap"),
    "specialised_artefact": Wording("its artefact"),
    "rhat": Wording(axis="R-hat"),
    "ess": Wording(axis="effective draws"),
}


def label_of(key: str) -> Wording:
    given, plain = _LABELS.get(key, Wording()), key.replace("_", " ")
    source = "predicted " if "_gap" in key else "replica "
    column = re.sub("^theory ", source, plain).replace("glm ", "GLM ")
    axis = f"gap in {plain.removesuffix(' gap')}" if key.endswith("_gap") else plain
    axis = given.row if key in DISTANCES else axis
    return Wording(given.row or plain, given.column or column, given.axis or axis)


def is_matched(result: Result) -> bool:
    """Tell whether the teacher was like the student, so that the student's error is Bayes'."""
    # Two functions of the user's may share a name, but only a different teacher has fingerprints.
    if any(name.startswith("teacher_") for name in result.fingerprints):
        return False
    options: Any = {k: tuple(x) if isinstance(x, list) else x for k, x in result.config.items()}
    may_differ = any(name.startswith("teacher_") or name == "temperature" for name in options)
    return not (may_differ and ProblemOptions.model_construct(**options).mismatched)


def error_name(*results: Result) -> str:
    return "Bayes error" if all(map(is_matched, results)) else "test error"


def predictors(result: Result) -> dict[str, str]:
    """Label each predictor of `train`, by the beginning of its estimates' names."""
    labels = {name: name.replace("_", " ") for name in (*result.plan["methods"], "zero")}
    if "bayes" not in result.plan:
        return labels
    if "data" in result.config:  # The user's data has no teacher to be optimal for.
        return {"network": "network"} | labels
    return {"network": "Bayes" if is_matched(result) else "posterior mean"} | labels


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
