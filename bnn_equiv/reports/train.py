"""A result of `train` as plain text."""

from collections.abc import Iterator

from bnn_equiv.reports.text import columns, hardware, observables, paragraphs, title, with_error
from bnn_equiv.results.result import Result

_CHOICES = "penalty", "learning_rate", "Q"


def train_table(result: Result) -> str:
    estimates = result.estimates
    kinds = ("error", "excess", "distance")[: 3 if "bayes" in result.plan else 1]
    headings = "test error", "excess over Bayes", "distance from it"
    rows = [["", *headings[: len(kinds)], "median choices"]]
    for name, label in named(result.plan).items():
        found = result.diagnostics.get(name, {}) if name != "network" else {}
        choices = ", ".join(f"{key} {found[key]:.3g}" for key in _CHOICES if key in found)
        cells = [with_error(estimates.get(f"{name}_{kind}")) for kind in kinds]
        rows.append([label, cells[0] or "diverged", *cells[1:], choices])
    blocks = [title(result)], columns(rows), observables(result), list(_run(result))
    return paragraphs(blocks)


def named(plan: dict) -> dict[str, str]:
    """The label of each predictor, by the beginning of its estimates' names."""
    bayes = {}
    if "bayes" in plan:
        matched = plan["bayes"]["estimator"] != "mismatch"
        bayes = {"network": "Bayes" if matched else "posterior mean"}
    return bayes | {name: name.replace("_", " ") for name in plan["methods"]} | {"zero": "zero"}


def _run(result: Result) -> Iterator[str]:
    if "error" in result.theory:
        yield f"theory: the GLM's limit is {result.theory['error']:.6g}"
    yield f"run: {len(result.records)} datasets, {hardware(result)}"
    yield f"status: {result.status}"
