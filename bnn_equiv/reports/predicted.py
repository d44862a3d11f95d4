"""The theory along a series. Against α it is solved between the points, where that needs no code
of the user's. Otherwise the values that were stored with the results are joined."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from bnn_equiv.config.model import READOUTS, is_built_in
from bnn_equiv.reports.series import Series, mixes_problems
from bnn_equiv.reports.sources import Entry

CURVE_POINTS = 33
MOST_CURVES = 8
"""With more models than this, only the stored values are drawn."""
_OF_REPLICA = "error", "misclassification", "free_entropy", "mutual_information", "overlap"
_OF_GAPS = "d", "p", "depth", "noise", "activation", "gain", "readout", "flip", "second_layer"

Curve = tuple[np.ndarray, np.ndarray]


def curve(series: Series, name: str, span: Sequence[float] = ()) -> Curve:
    """Give the theory's value of this name. `span` has the values of α to cover, if x is α."""
    stored = np.array([stored_value(each, name) for each in series.entries], float)
    known, (model, *others) = np.isfinite(stored), set(map(glm_of, series.entries))
    if len(span) and known.any() and not others and model[0] in READOUTS:
        low, high = min(span), max(span)
        low, high = (low, high) if low < high else (low / 2, 1.5 * low)
        alphas = tuple((np.geomspace if low > 0 else np.linspace)(low, high, CURVE_POINTS))
        if name in _OF_REPLICA:
            return np.array(alphas), np.array(
                [x.get(name) for x in _replica(alphas, *model)], float
            )
        config = series.entries[0].config
        own = not is_built_in(config["activation"])
        plain = config["inputs"] == "gaussian" and not config["side_information"]
        if "_gap" in name and plain and not (own or mixes_problems(series, "alpha")):
            options = tuple((k, str(config[k]).strip("[]")) for k in _OF_GAPS)
            return np.array(alphas), np.array(_theory(alphas, options)[name], float)
    return series.x[known], stored[known]


def stored_value(entry: Entry, name: str) -> float | None:
    value = entry.theory.get(name)
    return value if isinstance(value, int | float) else None


def glm_of(entry: Entry) -> tuple[Any, ...]:
    """Return all that the replica formula depends on, besides α."""
    config, theory = entry.config, entry.theory
    readout = config["readout"] if config.get("model", "glm") == "glm" else None
    # For inputs that are not isotropic, the formula is drawn only at the stored points.
    if config.get("covariance") or config["inputs"] not in ("gaussian", "rademacher"):
        readout = f"{readout} on {config['inputs']} with {config.get('covariance')}"
    return readout, theory.get("rho"), theory.get("epsilon"), config["noise"], config["flip"]


@lru_cache(maxsize=MOST_CURVES)
def _replica(
    alphas: tuple[float, ...], readout: str, rho: float, epsilon: float, noise: float, flip: float
) -> list[dict[str, Any]]:
    """Solve the replica formula at each α. This needs ρ and ε, but not the activation."""
    # Imported late, as a table needs no JAX.
    from bnn_equiv.formulas import law
    from bnn_equiv.formulas.replica import Replica
    from bnn_equiv.formulas.summary import attempt
    from bnn_equiv.model.readouts import get_channel

    channel = get_channel(readout, noise, flips=flip > 0)
    replica = Replica(law.GLMLaw(channel, rho, epsilon, noise, flip))
    solved = (attempt(replica.solve, float(alpha)) for alpha in alphas)
    return [{} if failure else values for values, failure in solved]


@lru_cache(maxsize=MOST_CURVES)
def _theory(alphas: tuple[float, ...], options: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    from bnn_equiv.api import theory

    given: dict[str, Any] = dict(options)
    return defaultdict(
        lambda: [None] * len(alphas), theory(alpha=alphas, **given, quiet=True).theory
    )
