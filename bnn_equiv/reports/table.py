"""A result as plain text."""

from collections.abc import Iterator
from typing import Any

from bnn_equiv.records.averaging import TERMS
from bnn_equiv.reports.sample import sample_table
from bnn_equiv.reports.text import (
    GEP_LABELS,
    bounds,
    columns,
    hardware,
    observables,
    paragraphs,
    title,
    with_error,
)
from bnn_equiv.reports.theory import theory_table
from bnn_equiv.reports.train import train_table
from bnn_equiv.results.result import Result

_ROWS = {
    "error": "Bayes error",
    "gibbs_error": "Gibbs error",
    "misclassification": "misclassification",
    "free_entropy": "free entropy",
    "free_entropy_lower": "  lower bound",
    "free_entropy_upper": "  upper bound",
    "free_entropy_variance": "  Var(ln Z/n)",
    "mutual_information": "mutual information",
}
_SIDES = ("network_{}", "glm_{}", "{}_gap")


def table(result: Result) -> str:
    tables = {
        "sample": sample_table,
        "theory": theory_table,
        "train": train_table,
        "gep": _gep_table,
    }
    if own := tables.get(result.command):
        return own(result)
    blocks = [[title(result)], _estimates(result), observables(result), _path(result)]
    blocks += [list(_theory(result)), list(_run(result))]
    return paragraphs(blocks)


def _gep_table(result: Result) -> str:
    rows = [[GEP_LABELS[name], with_error(each)] for name, each in result.estimates.items()]
    run = f"run: {len(result.records)} networks, {result.plan['test_points']} inputs each"
    return "\n".join([title(result), "", *columns(rows), "", run, f"status: {result.status}"])


def _estimates(result: Result) -> list[str]:
    rows = [["", "network", "GLM", "gap", "replica limit" if "error" in result.theory else ""]]
    matched = result.plan["estimator"] != "mismatch"
    for quantity, label in _ROWS.items():
        if f"network_{quantity}" in result.estimates:
            sides = [with_error(result.estimates.get(side.format(quantity))) for side in _SIDES]
            limit = f"{result.theory[quantity]:.6g}" if quantity in result.theory else ""
            rows.append([label if matched else label.removeprefix("Bayes "), *sides, limit])
    if not result.estimates:
        return ["No estimates: too few datasets succeeded."]
    return columns(rows) + ([] if matched else [_teachers(result.config)])


def _teachers(config: dict[str, Any]) -> str:
    student = config["student_model"]
    if (teacher := config.get("teacher_model", student)) == student:
        return "Each learns from a teacher of its own kind."
    return f"Both learn from the labels of one {'GLM' if teacher == 'glm' else teacher}."


def _path(result: Result) -> list[str]:
    if not result.path:
        return []
    keys = ("free_entropy", *(key for key in TERMS if any(key in p for p in result.path)))
    rows = [[f"{p['t']:.3g}", *(with_error(p.get(key)) for key in keys)] for p in result.path]
    return columns([["t", "f(t)", "df/dt", *TERMS[1:]][: 1 + len(keys)], *rows])


def _theory(result: Result) -> Iterator[str]:
    theory = result.theory
    known = [
        f"{name} = {theory[name]:.6g}" for name in ("rho", "epsilon", "overlap") if name in theory
    ]
    yield f"theory: {', '.join(known)}"
    if theory.get("gamp_overlap", theory.get("overlap")) != theory.get("overlap"):
        yield f"  GAMP stops at another branch, with the error {theory['gamp_error']:.6g}"
    if "random_features_error" in theory:
        yield f"  limit of the network's error: {theory['random_features_error']:.6g}"
    if "noiseless_overlap_self" in theory:
        own, cross = theory["noiseless_overlap_self"], theory["noiseless_overlap_cross"]
        yield f"  limit of the noiseless committee: overlaps {own:.4f} and {cross:.4f}"
    yield from bounds(theory, [theory])


def _run(result: Result) -> Iterator[str]:
    plan, network = result.plan, result.diagnostics.get("network", {})
    yield (
        f"run: {len(result.records)} datasets, {plan['sampler']} sampler, {plan['estimator']} "
        f"estimator, {hardware(result)}"
    )
    if "rhat" in network:
        yield (
            f"  chains at t = 0: acceptance {network['acceptance']:.2f}, R-hat "
            f"{network['rhat']:.3f}, {network['ess']:.0f} effective draws each"
        )
    yield f"status: {result.status}"
