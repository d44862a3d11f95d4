"""A result of `sample` as plain text and as a figure."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from bnn_equiv.estimators.prediction import Z_95
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.reports.colours import NETWORK, THEORY
from bnn_equiv.reports.text import columns, hardware, paragraphs, title, with_error
from bnn_equiv.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHOWN_ROWS, PLOTTED_ROWS = 10, 200

_LABELS = {
    "log_evidence": "ln Z of the network",
    "log_evidence_lower": "  lower bound",
    "log_evidence_upper": "  upper bound",
    "glm_log_evidence": "ln Z of the GLM",
    "glm_log_evidence_lower": "  lower bound",
    "log_bayes_factor": "ln Bayes factor",
    "noise": "chosen noise, in your units",
    "test_error": "held-out squared error",
    "test_misclassification": "held-out misclassification",
    "test_coverage": "held-out coverage of 95% intervals",
}


def sample_table(result: Result) -> str:
    estimates = [[_LABELS.get(k, k), with_error(e)] for k, e in result.estimates.items()]
    blocks = [[title(result)], columns(estimates), _predictions(result), list(_run(result))]
    return paragraphs(blocks)


def _predictions(result: Result) -> list[str]:
    shown = result.predictions[:SHOWN_ROWS]
    rows = [
        [str(k), with_error(Estimate(each["mean"], each["se"])), f"{each['sd']:.3g}"]
        for k, each in enumerate(shown)
    ]
    at_training = "data" in result.config and "predict" not in result.config
    lines = columns([["training row" if at_training else "row", "prediction", "spread"], *rows])
    if hidden := len(result.predictions) - len(shown):
        lines.append(f"... and {hidden:,} more, in the JSON and in predictions.csv")
    return lines


def _run(result: Result) -> Iterator[str]:
    plan, chains = result.plan, result.diagnostics["network"]
    work = f"{plan['chains']} chains of {plan['draws']} draws"
    yield f"run: {work}, {plan['sampler']} sampler, {hardware(result)}"
    yield f"  worst R-hat {chains['rhat']:.3f}, fewest effective draws {chains['ess']:.0f}"
    if "from" in result.config:
        yield f"  predicted from {result.config['keep_weights']} stored draws"
    yield f"status: {result.status}"


def plot_trace(result: Result, ax: "Axes") -> None:
    """Each chain's training loss. Chains that agree form one band."""
    assert result.draws is not None
    loss = result.draws["posterior"]["loss"]
    ax.plot(loss["draw"], loss.to_numpy().T, linewidth=0.7, alpha=0.7)
    ax.set(xlabel="draw", ylabel="training loss")
    _finish(result, ax, f"R-hat {result.diagnostics['network']['rhat']:.3f}")


def plot_predictions(result: Result, ax: "Axes") -> None:
    """Against the held-out labels if there are any, and otherwise by row."""
    assert result.draws is not None
    shown = result.predictions[:PLOTTED_ROWS]
    mean, sd = (np.array([each[key] for each in shown]) for key in ("mean", "sd"))
    x = np.arange(len(shown))
    ax.set(xlabel="row", ylabel="prediction ± 1.96 spreads")
    if "held_out" in result.draws and shown:
        x = result.draws["held_out"]["y"].to_numpy()[: len(shown)]
        ax.axline((x[0], x[0]), slope=1, color=THEORY, linestyle="--", linewidth=1)
        ax.set_xlabel("held-out label")
    ax.vlines(x, mean - Z_95 * sd, mean + Z_95 * sd, color=NETWORK, alpha=0.2, linewidth=1)
    ax.plot(x, mean, ".", color=NETWORK)
    error = with_error(result.estimates.get("test_error"))
    _finish(result, ax, f"squared error {error}" if error else f"{len(shown)} predictions")


def _finish(result: Result, ax: "Axes", heading: str) -> None:
    ax.set_title(heading + (" (UNRELIABLE)" if result.status != "ok" else ""), fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)
