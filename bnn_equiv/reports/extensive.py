"""The theory at n ~ d² in tables and figures."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bnn_equiv.config.model import is_built_in
from bnn_equiv.reports.text import columns, ends, span

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Values = Mapping[str, Any]
CURVE_POINTS = 97
_HEADS = {
    "error": "Bayes error",
    "misclassification": "misclassification",
    "free_entropy": "free entropy",
    "universal_error": "universal error",
    "specialised_error": "specialised error",
    "specialised_unit_overlap": "its overlap",
    "specialised_artefact": "its artefact",
}
_THRESHOLDS = {
    "onset": "the artefact makes the overlap grow from 0 at",
    "spinodal": "the specialised branch exists from",
    "transition": "it is the equilibrium from",
    "recovery": "the error is 0 from",
}
_RANGES = "each range holds the artefact of the specialised branch"
_LINES: dict[str, dict[str, Any]] = {
    "error": {"linestyle": "-", "label": "n ~ d² theory: equilibrium"},
    "universal_error": {"linestyle": ":", "label": "universal branch"},
    "specialised_error": {"linestyle": "-.", "label": "specialised branch"},
}


def table(values: Values, points: Sequence[Values]) -> list[str]:
    heads = {key: head for key, head in _HEADS.items() if any(key in point for point in points)}
    rows = [
        [f"{point['quadratic_alpha']:.12g}", *(_cell(point, key) for key in heads)]
        for point in points
    ]
    return [*columns([["n/d²", *heads.values()], *rows]), "", *_notes(values)]


def _notes(values: Values) -> Iterator[str]:
    phrases = dict(_THRESHOLDS)
    if values.get("onset_quadratic_alpha", math.inf) < values.get("spinodal_quadratic_alpha", 0):
        phrases["spinodal"] = "a second specialised branch, with a larger overlap, exists from"
    for name, words in phrases.items():
        if alpha := span(values, f"{name}_quadratic_alpha"):
            yield f"{words} n/d² = {alpha}"
    if "specialised_error_upper" in values:
        yield _RANGES
    yield values["proof"]


def beside(theory: Values) -> Iterator[str]:
    """Give the lines that follow the GLM's limit under a table of measurements."""
    if "extensive_error" in theory:
        error, f = (_cell(theory, f"extensive_{key}") for key in ("error", "free_entropy"))
        yield f"  the network's limit at n ~ d²: Bayes error {error}, free entropy {f}"
    if "extensive_specialised_error" in theory:
        errors = (_cell(theory, f"extensive_{name}_error") for name in ("universal", "specialised"))
        yield "  errors of its branches: universal {}, specialised {}".format(*errors)
    if "extensive_specialised_error_upper" in theory:
        yield f"  {_RANGES}"


def _cell(values: Values, key: str) -> str:
    return f"{values[key]:.1%}" if "artefact" in key and key in values else span(values, key)


def draw(ax: "Axes", x: Sequence[float], points: Sequence[Values], colour: Any) -> None:
    """Draw the equilibrium, and each branch where it is not the equilibrium, with their ranges."""
    from bnn_equiv.reports import marks  # Only here, as a table needs no Matplotlib.

    order = np.argsort(x)
    places = np.array(x)[order]
    errors = {k: np.array([each.get(k) for each in points], float)[order] for k in _LINES}
    for key, values in errors.items():
        apart = np.where((values != errors["error"]) | (key == "error"), values, np.nan)
        if np.isfinite(apart).any():
            marker = "_" if np.isfinite(apart).sum() == 1 else None
            ax.plot(places, apart, color=colour, linewidth=1.2, marker=marker, **_LINES[key])
            ranges = np.array([ends(each, key) for each in points])[order]
            marks.band(ax, places, apart, ranges, colour)


def stored(theory: Values) -> dict[str, Any]:
    """Give the values that a result holds beside its measurements."""
    own = (key for key in theory if key.startswith("extensive_"))
    return {key.removeprefix("extensive_"): theory[key] for key in own}


def solved(config: Values, low: float, high: float) -> tuple[np.ndarray, list[Values]] | None:
    """Solve the theory between two values of n/d², unless that needs code of the user's."""
    name = config["activation"]
    if not is_built_in(name):
        return None
    # Imported late, as they load JAX.
    from bnn_equiv.formulas.extensive.branches import formula
    from bnn_equiv.formulas.summary import attempt
    from bnn_equiv.model.activations import get_activation
    from bnn_equiv.model.channels import IDENTITY

    model = config["gain"], IDENTITY, config["noise"], config["p"] / config["d"]
    solve = formula(get_activation(name), *model, config["second_layer"]).solve
    alphas = np.geomspace(low, high, CURVE_POINTS)
    found = (attempt(solve, float(alpha)) for alpha in alphas)
    return alphas, [{} if failure else values for values, failure in found]
