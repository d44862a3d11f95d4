"""The figure of one result. Each panel is a function that draws on axes and returns a heading."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnn_equiv.records.columns import of_start
from bnn_equiv.reports import extensive, marks, paths
from bnn_equiv.reports.marks import GAMP, GLM, NETWORK, THEORY
from bnn_equiv.reports.paths import plot_curves, plot_learning_curve, plot_path
from bnn_equiv.reports.tables import HEADS, named_starts
from bnn_equiv.reports.text import GEP_LABELS, error_name, predictors
from bnn_equiv.results.result import Result

PLOTTED_PREDICTIONS = 200


def draw(result: Result, title: str, names: list[str], target: Axes | Figure | None) -> Axes:
    """Draw the first of the named panels on given axes, or all of them on a figure."""
    absent = [name for name in ("path", "curves", "learning_curve") if not getattr(result, name)]
    panels = [globals()[name] for name in names if name not in absent]
    if target is None:
        from matplotlib import pyplot  # Only here: saving a result must not start a window system.

        target = pyplot.figure()
    if isinstance(target, Figure):
        target.set_size_inches(max(4.5 * len(panels), 6.5), 3.8)
        target.set_layout_engine("constrained")
        # The title may hold the user's text, in which a $ must not start mathematics.
        target.suptitle(title, fontsize="medium", parse_math=False)
        axes = list(target.subplots(1, len(panels), squeeze=False)[0])
    else:
        axes = [target]
    for panel, ax in zip(panels, axes, strict=False):
        heading, status = panel(result, ax), result.status.upper()
        if result.status != "ok":
            heading = f"{heading} ({status})" if heading else status
        ax.set_title(heading, fontsize="medium")
        ax.spines[["top", "right"]].set_visible(False)
    return axes[0]


def path(result: Result, ax: Axes) -> str:
    plot_path(result, ax)
    return f"gap {result.estimates.get('free_entropy_gap', 'not measured')}"


def errors(result: Result, ax: Axes) -> str:
    sides = ("network_error", NETWORK, "o"), ("glm_error", GLM, "s")
    for x, (name, colour, marker) in enumerate(sides):
        if estimate := result.estimates.get(name):
            ax.errorbar(x, estimate.value, estimate.se, fmt=marker, color=colour, capsize=3)
    if "error" in result.theory:
        ax.axhline(result.theory["error"], color=THEORY, ls="--", lw=1, label="replica limit")
        ax.legend(frameon=False, fontsize="small")
    ax.set_xticks([0, 1], ["network", "GLM"])
    ax.set(xlim=(-0.5, 1.5), ylabel=error_name(result.plan))
    ax.ticklabel_format(axis="y", useOffset=False)
    return f"gap {result.estimates.get('error_gap', 'not measured')}"


def of_starts(result: Result) -> list[str]:
    """Name the panels of `error` with a named start."""
    panels = {"traced_error": "error", "traced_match": "overlap_self", "traced_hermite": "hermite"}
    return [k for k, key in panels.items() if paths.entries(result, key)] or ["start_errors"]


def start_errors(result: Result, ax: Axes) -> str:
    ax.set_xlabel("test error")
    ax.margins(y=0.5)
    return _rows(result, ax, {of_start(x, "error"): HEADS[x] for x in named_starts(result)})


def traced_error(result: Result, ax: Axes) -> str:
    paths.plot_trace(result, ax)
    return "two branches" if result.diagnostics.get("starts", {}).get("branches") == 2 else ""


def traced_match(result: Result, ax: Axes) -> str:
    paths.plot_trace(result, ax, traced="overlap_self")
    return ""


def traced_hermite(result: Result, ax: Axes) -> str:
    paths.plot_trace(result, ax, traced="hermite")
    return ""


def learning_curve(result: Result, ax: Axes) -> str:
    plot_learning_curve(result, ax)
    return "learning curve"


def predictions(result: Result, ax: Axes) -> str:
    """Draw them against the held-out labels if there are any, and otherwise by row."""
    shown = result.predictions[:PLOTTED_PREDICTIONS]
    mean, sd = (np.array([each[key] for each in shown]) for key in ("mean", "sd"))
    x = np.arange(len(shown))
    ax.set(xlabel="row", ylabel="prediction ± 1.96 spreads")
    if result.draws is not None and "held_out" in result.draws and shown:
        x = result.draws["held_out"]["y"].to_numpy()[: len(shown)]
        ax.axline((x[0], x[0]), slope=1, color=THEORY, linestyle="--", linewidth=1)
        ax.set_xlabel("held-out label")
    ax.vlines(x, mean - 1.96 * sd, mean + 1.96 * sd, color=NETWORK, alpha=0.2, linewidth=1)
    ax.plot(x, mean, ".", color=NETWORK)
    error = result.estimates.get("test_error")
    return f"squared error {error}" if error else f"{len(shown)} predictions"


def trace(result: Result, ax: Axes) -> str:
    """Draw each chain's training loss. Chains that agree form one band."""
    assert result.draws is not None
    loss = result.draws["posterior"]["loss"]
    ax.plot(loss["draw"], loss.to_numpy().T, linewidth=0.7, alpha=0.7)
    ax.set(xlabel="draw", ylabel="training loss")
    return f"R-hat {result.diagnostics['network']['rhat']:.3f}"


def theory(result: Result, ax: Axes) -> str:
    """Draw the Bayes error against α, with that of GAMP or another branch where it differs."""
    records = result.records.sort_values("alpha")
    if result.config["model"] == "extensive":
        extensive.draw(ax, records["quadratic_alpha"], records.to_dict("records"), NETWORK)
        marks.finish(ax).set(xlabel="n/d²", ylabel="error")
        return ""
    if "error" in records:
        alpha, error = records["alpha"], records["error"]
        ax.plot(alpha, error, "o-", color=GLM, markersize=3, label="Bayes-optimal", zorder=3)
        if (records.get("gamp_error", error) > error).any():
            ax.plot(alpha, records["gamp_error"], "s--", color=GAMP, markersize=3, label="GAMP")
    if transition := result.theory.get("specialisation_alpha"):
        ax.axvline(transition, color=THEORY, linestyle=":", label="specialisation")
    if len(ax.get_legend_handles_labels()[0]) > 1:
        ax.legend(frameon=False)
    ax.set(xlabel="α = n/d", ylabel="error")
    ax.ticklabel_format(useOffset=False)
    return ""


def learners(result: Result, ax: Axes) -> str:
    ax.set_xlabel("test error")
    return _rows(result, ax, {f"{k}_error": label for k, label in predictors(result.plan).items()})


def curves(result: Result, ax: Axes) -> str:
    plot_curves(result, ax)
    return ""


def distances(result: Result, ax: Axes) -> str:
    ax.set_xscale("symlog", linthresh=1e-5)
    return _rows(result, ax, GEP_LABELS)


def _rows(result: Result, ax: Axes, labels: dict[str, str]) -> str:
    for name, label in reversed(labels.items()):
        if estimate := result.estimates.get(name):
            ax.errorbar(estimate.value, [label], xerr=estimate.se, fmt="o", color=NETWORK)
    return ""
