"""Several results as one table, in plain text, Markdown or LaTeX. Users' text stays text."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from bnn_equiv.records.averaging import Estimate
from bnn_equiv.reports.text import columns, learner_heading, span
from bnn_equiv.results.sweep import SweepResult

MARK = "bnn_equiv report"
"""Every file of a report says this, and so may be replaced by the next."""

_HEADLINES = {
    "network_error": "network error",
    "teacher_start_error": "from the teacher",
    "prior_start_error": "from the prior",
    "given_start_error": "from given weights",
    "glm_error": "GLM error",
    "error_gap": "error gap",
    "network_misclassification": "network misclassification",
    "glm_misclassification": "GLM misclassification",
    "misclassification_gap": "misclassification gap",
    "network_free_entropy": "network f",
    "free_entropy_gap": "f gap",
    "log_evidence": "ln Z",
    "log_bayes_factor": "ln Bayes factor",
    "test_error": "test error",
    "test_gibbs_error": "Gibbs error",
    "test_misclassification": "misclassification",
    "preoutput_distance": "distance",
    "remainder_distance": "of the remainder",
    "covariance_error": "covariance error",
    "theory_error": "replica error",
    "theory_misclassification": "replica misclassification",
}
_THEORY = {"theory_overlap": "overlap", "theory_free_entropy": "replica f"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {each: f"\\{each}" for each in "&%$#_{}"}


class Number(str):
    """A cell that we formatted, and which so needs no escaping."""


def cells(
    table: pd.DataFrame, keys: Sequence[str], chosen: Sequence[str] | None = None
) -> list[list[str]]:
    """Return a heading, then for each row its keys, its main or `chosen` columns and its status."""
    titles = {name: _HEADLINES.get(name) or _title(name) for name in chosen or ()}
    shown = titles or _headlines(table)
    rows = [[*keys, *shown.values(), "status"]]
    for row in table.to_dict("records"):
        rows.append([_cell(row, name) for name in (*keys, *shown, "status")])
    return rows


def _title(name: str) -> str:
    source = "predicted " if "_gap" in name else "replica "
    return re.sub("^theory_", source, name).replace("glm_", "GLM ").replace("_", " ")


def _headlines(table: pd.DataFrame) -> dict[str, str]:
    shown = {name: title for name, title in _HEADLINES.items() if name in table}
    if "zero_error" in table:  # Of train, where each method has a column.
        own = [x for x in table if x.endswith("_error") and x not in (*shown, "excess_error")]
        own = [name for name in own if not name.startswith("theory_")]
        own.sort(key=lambda name: (name == "zero_error", not name.startswith("network_")))
        shown |= {name: learner_heading(name) for name in own}
        shown.pop("test_error", None)
    if all(name.startswith("theory_") for name in shown):
        shown |= {name: title for name, title in _THEORY.items() if name in table}
    return shown


def _cell(row: dict[Any, Any], name: str) -> str:
    if pd.isna(value := row.get(name)):
        return ""
    if not pd.isna(row.get(f"{name}_se")):
        return Number(Estimate(row[name], row[f"{name}_se"]))
    if name.startswith("theory_"):
        return Number(span(row, name))
    if isinstance(value, float):
        return Number(f"{value:.6g}")
    return "".join(x if x.isprintable() else " " for x in str(value))


def markdown(rows: list[list[str]]) -> str:
    def text(cell: str) -> str:
        return cell if isinstance(cell, Number) else re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", cell)

    lines = [[*map(text, rows[0])], ["---"] * len(rows[0]), *([*map(text, x)] for x in rows[1:])]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n<!-- {MARK} -->\n"


def latex(rows: list[list[str]]) -> str:
    """Return a tabular that needs no LaTeX package."""

    def text(cell: str) -> str:
        if not isinstance(cell, Number):
            return "".join(_LATEX.get(each, each) for each in cell)
        powers = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", cell)
        return "${}$".format(powers.replace("±", r"\pm").replace(" to ", "$ to $"))

    head, *body = (" & ".join(map(text, row)) + r" \\" for row in rows)
    lines = [f"% {MARK}", rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}", r"\hline", head, r"\hline"]
    return "\n".join([*lines, *body, r"\hline", r"\end{tabular}", ""])


def sweep_table(sweep: SweepResult) -> str:
    keys = dict.fromkeys(key for point in sweep.manifest.points for key in point.values)
    if "to_run" in sweep.plan:
        keys |= {key: None for key in ("d", "p", "n", "seed") if key in sweep.records}
    return "\n".join([*columns(cells(sweep.records, list(keys) or ["point"])), "", *_footer(sweep)])


def _footer(sweep: SweepResult) -> Iterator[str]:
    plan, states = sweep.plan, ", ".join(f"{n:,} {state}" for state, n in sweep.counts.items())
    if "script_text" in plan:
        yield plan["script_text"]
    yield f"{sweep.manifest.job} at {_count(len(sweep.records), 'point')}: {states}"
    if "to_run" in plan:
        work = f"would run {_count(plan['to_run'], 'point')}"
        if plan["shapes"]:
            work += f" of {_count(plan['shapes'], 'shape')}"
        if "tasks" in plan:
            work += f" in {_count(plan['tasks'], 'Slurm task')}"
        if plan["to_remove"]:
            work += f", and remove the work of {_count(plan['to_remove'], 'point')}"
        yield f"dry run: {work}"
        return
    if "job_id" in plan:
        tasks = _count(plan["tasks"], "task")
        yield f"submitted job {plan['job_id']} with {tasks}: {plan['script']}"
    elif "tasks" in plan:
        yield "submitted nothing: every point is finished or under way"
    yield f"status: {sweep.status}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
