"""Scores of a posterior on held-out rows.

With f the mean label given the weights, and ⟨·⟩ the posterior's mean, a row with the label y has

    the Gibbs error      ⟨(y − f)²⟩ = bias + variance,
    the bias             (y − ⟨f⟩)²,
    the variance         ⟨f²⟩ − ⟨f⟩²,
    the log-likelihood   ln ⟨P_out(y | s)⟩.

A score is a mean over rows. It would change with other rows, and by its Monte Carlo error with
other draws. Its standard error holds both.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtr

from bnn_equiv.estimators.prediction import Predictions, Tallies, batch_variance
from bnn_equiv.model.network import Model
from bnn_equiv.records.averaging import Z_95, Estimate, average, widened, with_unseen

ROUGH_DENSITY = 0.5
"""A row's predictive density with a larger relative error rests on a handful of draws."""


class Scores(NamedTuple):
    rows: dict[str, np.ndarray]
    """Each score of each row."""
    monte_carlo: dict[str, float]
    """The Monte Carlo errors of their means."""
    rough: int = 0
    """The log-likelihood of so many rows rests on a handful of draws."""

    @classmethod
    def of(
        cls, model: Model, found: Predictions, tallies: Tallies | None, y: np.ndarray, scale: float
    ) -> "Scores":
        """All is given in the model's units, and `scale` is the labels' unit in the user's."""
        rows = {"test_error": (scale * (y - found.mean)) ** 2}
        if model.classifies:
            rows["test_misclassification"] = misclassified(y, found.mean)
        elif model.channel.outcomes is None:
            rows["test_coverage"] = 1.0 * (abs(y - found.mean) <= Z_95 * found.sd)
        if tallies is None:
            return cls(rows, {})

        counts = tallies.counts
        draws, each_count = counts.sum(), counts[..., None]
        gibbs = tallies.misses.sum(axis=(0, 1)) / draws
        log_density = logsumexp(tallies.log_densities, axis=(0, 1)) - np.log(draws)
        # To first order, each batch of draws moves each row's score by this much, over `draws`.
        by_mean = tallies.means - each_count * found.mean
        by_bias = 2 * (found.mean - y) * by_mean
        by_gibbs = tallies.misses - each_count * gibbs
        by_density = np.exp(tallies.log_densities - log_density) - each_count
        relative = batch_variance(by_density, counts)

        # The noise in a mean raises its square by its variance, and lowers its logarithm by half.
        bias = (y - found.mean) ** 2 - found.se**2
        jacobian = 0 if model.channel.outcomes else np.log(scale)
        rows |= {
            "test_gibbs_error": scale**2 * gibbs,
            "test_bias": scale**2 * bias,
            "test_variance": scale**2 * (gibbs - bias),
            "test_log_likelihood": log_density + relative / 2 - jacobian,
        }
        moves = {
            "test_error": scale**2 * by_bias,
            "test_gibbs_error": scale**2 * by_gibbs,
            "test_bias": scale**2 * by_bias,
            "test_variance": scale**2 * (by_gibbs - by_bias),
            "test_log_likelihood": by_density,
        }
        if "test_misclassification" in rows:
            moves["test_misclassification"] = _flips(found.mean, np.sign(y) * by_mean, counts)
        if "test_coverage" in rows:
            by_sd, miss = (by_gibbs - by_bias) / (2 * found.sd), y - found.mean
            by_margin = Z_95 * by_sd + np.sign(miss) * by_mean
            moves["test_coverage"] = _flips(Z_95 * found.sd - abs(miss), by_margin, counts)
        errors = {
            k: float(batch_variance(x.mean(axis=-1), counts)) ** 0.5 for k, x in moves.items()
        }
        rough = relative > ROUGH_DENSITY**2
        missed = np.mean(rough * _unseen(model, log_density, draws))
        errors["test_log_likelihood"] = float(np.hypot(errors["test_log_likelihood"], missed))
        finite = {name: x for name, x in errors.items() if np.isfinite(x)}
        return cls(rows, finite, int(rough.sum()))

    def renamed(self, names: Mapping[str, str]) -> "Scores":
        """Keep only these scores, under their new names."""
        rows = {new: self.rows[old] for old, new in names.items() if old in self.rows}
        errors = {names[old]: x for old, x in self.monte_carlo.items() if old in names}
        return Scores(rows, errors, self.rough)

    @property
    def estimates(self) -> dict[str, Estimate]:
        return over_rows(self.rows, self.monte_carlo)

    @property
    def cautions(self) -> list[str]:
        if not self.rough:
            return []
        return [
            f"Few draws come near the labels of {self.rough} of the held-out rows. The error bar "
            "of the log-likelihood includes the bias that this implies. Take more draws, or check "
            "the noise."
        ]


def _flips(margins: np.ndarray, moves: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Turn the moves of some margins into those of the scores, 0 or 1, that their signs decide.

    Other draws would flip a row with the chance Φ(−|margin|/se). Its moves get that spread, and
    keep the margins' correlation between rows, which bounds that of the flips.
    """
    se = np.maximum(np.sqrt(batch_variance(moves, counts)), np.finfo(float).eps)
    chance = ndtr(-abs(margins) / se)
    return moves / se * np.sqrt(chance * (1 - chance))


def _unseen(model: Model, log_density: np.ndarray, draws: int) -> np.ndarray:
    """Bound how far each row's log density is too low. Weights that fit its label perfectly may
    have a posterior mass of about 1/draws, and yet have been missed."""
    perfect = 0 if model.channel.outcomes else -np.log(2 * np.pi * model.noise) / 2
    return np.logaddexp(0, perfect - np.log(draws) - log_density)


def distance_error(found: Predictions, tallies: Tallies, point: np.ndarray) -> float:
    """Give the Monte Carlo error of the mean square distance between `point` and the predictions.

    Near the posterior's mean the linear term vanishes, and the square of the chains' noise is left.
    That varies most if all rows share one normal error, and this bound is what we add.
    """
    excess = tallies.means - tallies.counts[..., None] * found.mean
    linear = batch_variance(np.mean(2 * (found.mean - point) * excess, axis=-1), tallies.counts)
    return float(np.sqrt(linear + 2 * np.mean(found.se**2) ** 2))


def misclassified(y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """A prediction of exactly 0 is half right."""
    return (1 - np.sign(y) * np.sign(predictions)) / 2


def over_rows(
    rows: Mapping[str, np.ndarray], monte_carlo: Mapping[str, float]
) -> dict[str, Estimate]:
    """Average each score that is finite on two rows or more. All rows share the chains' noise, so
    their spread does not show it, and its Monte Carlo error is added."""
    estimates = {}
    for name, x in rows.items():
        if len(x) > 1 and np.isfinite(x).all():
            mean, share = average(x), name.endswith(("_misclassification", "_coverage"))
            # Rows that all score alike do not make a share exact.
            mean = with_unseen(mean, len(x)) if share and not mean.se else mean
            estimates[name] = widened(mean, monte_carlo.get(name, 0))
    return estimates
