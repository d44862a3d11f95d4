"""One result as the figure that `Result.plot` draws and its folder holds."""

from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnn_equiv.reports.colours import GLM, NETWORK, THEORY
from bnn_equiv.reports.learners import plot_curves
from bnn_equiv.reports.path import FREE_ENTROPY_LABEL, T_LABEL
from bnn_equiv.reports.sample import plot_predictions, plot_trace
from bnn_equiv.reports.text import GEP_LABELS, error_name, title, with_error
from bnn_equiv.reports.theory import plot_theory, theory_title
from bnn_equiv.reports.train import named
from bnn_equiv.results.result import Result


def plot(result: Result, ax: Axes | None) -> Axes:
    if ax is None:
        # pyplot only here: saving a result must not start a window system.
        from matplotlib import pyplot

        return figure(result, pyplot.figure()).axes[0]
    _panels(result)[0](result, ax)
    return ax


def figure(result: Result, canvas: Figure | None = None) -> Figure:
    canvas = Figure() if canvas is None else canvas
    panels = _panels(result)
    canvas.set_size_inches(9 if len(panels) > 1 else 6.5, 3.8)
    canvas.set_layout_engine("constrained")
    for panel, ax in zip(panels, canvas.subplots(1, len(panels), squeeze=False)[0], strict=True):
        panel(result, ax)
    # The title may hold the user's text, in which a $ must not start mathematics.
    heading = theory_title if result.command == "theory" else title
    canvas.suptitle(heading(result), fontsize="medium", parse_math=False)
    return canvas


def _panels(result: Result) -> list[Callable[[Result, Axes], None]]:
    if result.command == "sample":
        return [plot_predictions, plot_trace]
    if result.command == "theory":
        return [plot_theory]
    if result.command in ("gep", "train"):
        return [_estimates_panel, _curves_panel] if result.curves else [_estimates_panel]
    return [_path_panel, _errors_panel] if result.path else [_errors_panel]


def _path_panel(result: Result, ax: Axes) -> None:
    """f(t), from the network to the GLM, headed by the gap. `path.plot_path` joins several."""
    t = [point["t"] for point in result.path]
    f = [point["free_entropy"] for point in result.path]
    values, errors = [each.value for each in f], [each.se for each in f]
    ax.errorbar(t, values, errors, fmt="o-", color=NETWORK, capsize=3, label="measured ± 1 s.e.")
    ax.plot(t[-1], values[-1], "s", color=GLM, zorder=3)
    ax.set_xlabel(T_LABEL)
    ax.set_ylabel(FREE_ENTROPY_LABEL)
    _finish(result, ax, "free_entropy")


def _errors_panel(result: Result, ax: Axes) -> None:
    """The Bayes errors of the network and the GLM."""
    sides = ("network_error", NETWORK, "o"), ("glm_error", GLM, "s")
    for x, (name, colour, marker) in enumerate(sides):
        if estimate := result.estimates.get(name):
            ax.errorbar(x, estimate.value, estimate.se, fmt=marker, color=colour, capsize=3)
    ax.set_xticks([0, 1], ["network", "GLM"])
    ax.set_xlim(-0.5, 1.5)
    ax.set_ylabel(error_name(result.plan))
    _finish(result, ax, "error")


def _estimates_panel(result: Result, ax: Axes) -> None:
    """Each on a row of its own."""
    labels = GEP_LABELS
    if result.command == "train":
        labels = {f"{name}_error": label for name, label in named(result.plan).items()}
        ax.set_xlabel("test error")
    else:
        ax.set_xscale("symlog", linthresh=1e-5)
    for name in [each for each in reversed(labels) if each in result.estimates]:
        value, se = result.estimates[name].values()
        ax.errorbar(value, [labels[name]], xerr=se, fmt="o", color=NETWORK)
    ax.set_title("" if result.status == "ok" else "UNRELIABLE", fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)


def _curves_panel(result: Result, ax: Axes) -> None:
    plot_curves(result, ax)


def _finish(result: Result, ax: Axes, quantity: str) -> None:
    if quantity in result.theory:
        ax.axhline(result.theory[quantity], color=THEORY, linestyle="--", label="replica limit")
        ax.legend(frameon=False)
    heading = f"gap {with_error(result.estimates.get(f'{quantity}_gap')) or 'not measured'}"
    if result.status != "ok":
        heading += f" ({result.status.upper()})"
    ax.set_title(heading, fontsize="medium")
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.spines[["top", "right"]].set_visible(False)
