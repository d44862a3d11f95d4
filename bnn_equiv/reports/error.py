"""The Bayes error against α, or another key."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import READOUTS
from bnn_equiv.reports import marks
from bnn_equiv.reports.colours import GLM, NETWORK, THEORY
from bnn_equiv.reports.needs import usable
from bnn_equiv.reports.series import Keys, Series, choose_x, split
from bnn_equiv.reports.sources import Entry, Source
from bnn_equiv.reports.text import error_name

CURVE_POINTS = 33
_ISOTROPIC = "gaussian", "rademacher"
"""For other inputs, the formula is drawn only at the stored points."""
MOST_CURVES = 8
"""With more models than this, only the stored values of the replica formula are drawn."""


def plot_error(
    results: Source, ax: Axes | None = None, *, x: str | None = None, group_by: Keys = None
) -> Axes:
    """The errors of the network (filled) and of its GLM (open), with the replica formula."""
    entries = usable(results, "error")
    ax, x = marks.axes(ax), choose_x(entries, x, ["alpha"])
    tables = [each for each in entries if isinstance(each.data["config"].get("alpha"), list)]
    single = [each for each in entries if each not in tables]
    if tables and x != "alpha":
        raise ConfigError("a theory result of several α can be drawn only against alpha", "x")
    found = split(single, x, group_by) if single else []
    xs = [value for series in found for value in series.x]
    curves = _Curves(xs, dense=x == "alpha" and len({_model(e) for e in single}) <= MOST_CURVES)
    shared = len({_model(each) for each in entries}) == 1 and x == "alpha"
    for series, (colour, marker) in zip(found, marks.styles(), strict=False):
        _measurements(ax, series, colour, marker, alone=len(found) == 1)
        colour = THEORY if shared or len(found) == 1 else colour
        measured = any(each.estimate("network_error") for each in series.entries)
        name = None if measured or not series.label else series.label
        ax.plot(*curves.of(series), "--", color=colour, linewidth=1, label=name)
    for entry in tables:
        alphas, errors = (np.array(entry.data["theory"][key], float) for key in ("alpha", "error"))
        ax.plot(np.sort(alphas), errors[np.argsort(alphas)], "--", color=THEORY, linewidth=1)
        xs += list(alphas)
    if any("error" in each.data["theory"] for each in entries) and not isinstance(xs[0], str):
        ax.plot([], [], "--", color=THEORY, linewidth=1, label="replica formula")
    if len(found) > 1 and any(each.estimate("glm_error") for each in entries):
        ax.plot([], [], "o", color=THEORY, fillstyle="none", label="open: the GLM")
    marks.label_x(ax, x, xs)
    ax.set_ylabel(error_name(*(each.data["plan"] for each in entries)))
    return marks.finish(ax)


def _measurements(ax: Axes, series: Series, colour: str, marker: str, *, alone: bool) -> None:
    sides: dict[str, dict[str, Any]] = {
        "network": {"color": colour, "marker": marker, "label": series.label},
        "glm": {"color": colour, "marker": marker, "fillstyle": "none"},
    }
    if alone:
        sides["network"] |= {"color": NETWORK, "label": "network"}
        sides["glm"] |= {"color": GLM, "marker": "s", "label": "GLM"}
    for side, style in sides.items():
        rows = [
            (x, estimate, entry.reliable)
            for x, entry in zip(series.x, series.entries, strict=True)
            if (estimate := entry.estimate(f"{side}_error"))
        ]
        marks.points(ax, rows, **style)


def _model(entry: Entry) -> tuple[Any, ...]:
    """All that the replica formula depends on, besides α."""
    config, theory = entry.data["config"], entry.data["theory"]
    readout = config["readout"] if config.get("model") != "committee" else None
    if config.get("covariance") or config.get("inputs", "gaussian") not in _ISOTROPIC:
        readout = f"{readout} on {config.get('inputs')} with {config.get('covariance')}"
    return readout, theory.get("rho"), theory.get("epsilon"), config["noise"], config.get("flip", 0)


class _Curves:
    """The formula between the stored points. It needs ρ and ε, but no code of the user's."""

    def __init__(self, xs: Sequence[Any], *, dense: bool) -> None:
        self._known: dict[tuple[Any, ...], np.ndarray] = {}
        self._alphas = None
        if dense and len(xs):
            low, high = (min(xs), max(xs)) if min(xs) < max(xs) else (xs[0] / 2, 1.5 * xs[0])
            spaced = np.geomspace if low > 0 else np.linspace
            self._alphas = spaced(low, high, CURVE_POINTS)

    def of(self, series: Series) -> tuple[np.ndarray, np.ndarray]:
        stored = np.array([each.data["theory"].get("error", np.nan) for each in series.entries])
        (model, *others), known = {_model(each) for each in series.entries}, np.isfinite(stored)
        if series.x.dtype.kind != "f":
            return np.empty(0), np.empty(0)
        if self._alphas is None or others or model[0] not in READOUTS or not known.any():
            return series.x[known], stored[known]
        if model not in self._known:
            self._known[model] = _solve(self._alphas, *model)
        return self._alphas, self._known[model]


def _solve(
    alphas: np.ndarray, readout: str, rho: float, epsilon: float, noise: float, flip: float
) -> np.ndarray:
    # Imported late, as no other figure needs JAX.
    from bnn_equiv.formulas import law
    from bnn_equiv.formulas.replica import Replica
    from bnn_equiv.formulas.summary import attempt
    from bnn_equiv.model.readouts import get_channel

    channel = get_channel(readout, noise, flips=flip > 0)
    replica = Replica(law.GLM(channel, rho, epsilon, noise, flip))
    solved = (attempt(replica.solve, float(alpha)) for alpha in alphas)
    return np.array([np.nan if failure else values["error"] for values, failure in solved])
