"""What is drawn beside a series: its theory, its fitted power law, and the proved rates."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from bnn_equiv.config.model import READOUTS, is_built_in
from bnn_equiv.config.options import RATIOS
from bnn_equiv.records.power_law import PowerLaw, fit_power_law
from bnn_equiv.reports.marks import THEORY
from bnn_equiv.reports.series import Entry, Series, mixes_problems, varying

# The theory along a series. Against α it is solved between the points, where that needs no code of
# the user's. Otherwise the values that were stored with the results are joined.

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
    from bnn_equiv.formulas.law import GLMLaw
    from bnn_equiv.formulas.replica import Replica
    from bnn_equiv.formulas.summary import attempt
    from bnn_equiv.model.readouts import get_channel

    channel = get_channel(readout, noise, flips=flip > 0)
    replica = Replica(GLMLaw(channel, rho, epsilon, noise, flip))
    solved = (attempt(replica.solve, float(alpha)) for alpha in alphas)
    return [{} if failure else values for values, failure in solved]


@lru_cache(maxsize=MOST_CURVES)
def _theory(alphas: tuple[float, ...], options: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    from bnn_equiv.api import theory

    given: dict[str, Any] = dict(options)
    return defaultdict(
        lambda: [None] * len(alphas), theory(alpha=alphas, **given, quiet=True).theory
    )


SIZES = "d", "p", "n"
GAP_AXES = "d", "p", "alpha", "n"
"""A gap is drawn against the first of these that varies."""
POOR_FIT = 0.01


class Scaling(NamedTuple):
    """A series with the power law that was fitted to it, and any warnings about the fit."""

    quantity: str
    x: str
    series: Series
    law: PowerLaw | None
    notes: list[str]

    @classmethod
    def of(cls, series: Series, quantity: str, x: str) -> "Scaling":
        """Unreliable and exact results stay out of the fit."""
        having = [quantity in each.estimates for each in series.entries]
        series = series._replace(x=series.x[having], entries=list(compress(series.entries, having)))
        rows = [(each.value, each.se, reliable) for _, each, reliable in series.rows(quantity)]
        values, errors, reliable = np.array(rows).T
        used = (reliable > 0) & (errors > 0)
        law = fit_power_law(series.x[used], values[used], errors[used])
        notes = _notes(series, x, law, list(compress(series.entries, used)))
        return cls(quantity, x, series, law, notes)

    @property
    def name(self) -> str:
        return f"{self.quantity} at {self.series.label}" if self.series.label else self.quantity

    @property
    def summary(self) -> str:
        if self.law is None:
            return "no fit"
        text = f"exponent {self.law.exponent}"
        if self.law.p_value is None:
            return f"{text}, from two points"
        return f"{text}, χ²/dof {self.law.chi2:.1f}/{self.law.dof}, P = {self.law.p_value:.2g}"


def follows_a_law(x: str, found: Sequence[Series], *, chosen: bool, named: bool) -> bool:
    """Tell whether to fit a power law along x. A size gets one, and in a figure that the user has
    `named` so does any option but α. If n alone changes then α does, unless n was `chosen`."""
    if not all(map(is_positive, found)) or x in ("alpha", "quadratic_alpha"):
        return False
    if x == "n":
        return chosen or any("d" in varying(series.entries) for series in found)
    return named or x in ("d", "p", "width_ratio")


def is_positive(series: Series) -> bool:
    return series.x.dtype.kind == "f" and series.x.min() > 0


def _notes(series: Series, x: str, law: PowerLaw | None, used: list[Entry]) -> list[str]:
    if law is None:
        many = len(np.unique(series.x)) > 1
        return ["no exponent, as too few reliable points are told from 0."] if many else []
    notes = []
    if law.p_value is not None and law.p_value < POOR_FIT:
        notes.append(f"no power law fits (P = {law.p_value:.1g}); its exponent is a mean slope.")
    if keys := mixes_problems(series, x):
        notes.append(f"the fit joins results that differ in {', '.join(keys)}.")
    for ratio in RATIOS:
        if any(ratio not in each.keys for each in series.entries):
            continue
        true = [each.place(ratio) for each in series.entries]
        if ratio not in varying(series.entries) and np.ptp(true) > 1e-9:
            notes.append(f"whole sizes make {ratio} range from {min(true):.4g} to {max(true):.4g}.")
    streams = [(each.keys["seed"], each.keys.get("first_dataset")) for each in used]
    if len(set(streams)) < len(streams):
        notes.append("some results share a seed, and the fit takes them as independent.")
    return notes


def proved_rates(ax: Axes, series: Series, quantity: str) -> None:
    """Draw both rates from the series' first point, since their constants are unknown."""
    first = series.entries[0]
    if quantity not in first.estimates or any("rate_2023" not in x.theory for x in series.entries):
        return
    start = max(abs(first.estimates[quantity].value), first.estimates[quantity].se)
    for year, dashes in ((2023, ":"), (2025, "--")) if np.ptp(series.x) > 0 else ():
        rates = np.array([each.theory[f"rate_{year}"] for each in series.entries])
        slope = np.polyfit(np.log(series.x), np.log(rates), 1)[0]
        name = f"rate proved in {year}, slope {slope:.2f}"
        if quantity != "free_entropy_gap" or first.theory[f"outside_{year}"]:
            name += " (not for this case)"
        ax.plot(series.x, start * rates / rates[0], dashes, color=THEORY, linewidth=1, label=name)
