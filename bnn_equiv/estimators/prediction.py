"""The predictive law of new labels, from draws of the network's weights, and its held-out scores.

With f the mean label given the weights, and ⟨·⟩ the posterior's mean, a row with the label y has

    the Gibbs error      ⟨(y − f)²⟩ = bias + variance,
    the bias             (y − ⟨f⟩)²,
    the variance         ⟨f²⟩ − ⟨f⟩²,
    the log-likelihood   ln ⟨P_out(y | s)⟩.

A score is a mean over rows. It would change with other rows, and by its Monte Carlo error with
other draws. Its standard error holds both.
"""

import math
from collections.abc import Callable, Mapping
from itertools import count, takewhile
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy.special import logsumexp, ndtr

from bnn_equiv.config.options import bias_names
from bnn_equiv.execution.executor import Executor, Monitor, row_call
from bnn_equiv.execution.hardware import Hardware
from bnn_equiv.execution.resources import Batching
from bnn_equiv.model.channels import BLUR_NODES
from bnn_equiv.model.layers import layer_name
from bnn_equiv.model.network import Model, Weights
from bnn_equiv.numerics.host import host_device
from bnn_equiv.numerics.programs import Call
from bnn_equiv.records.averaging import Z_95, Estimate, average, widened, with_unseen
from bnn_equiv.sampling.driver import Spread

MOST_FEATURES = 2**22
"""In one device call, over all draws and rows."""
BATCHES = 8
"""A chain's draws fall into between half and all this many batches, for the standard errors."""
_ADDS: tuple[Any, ...] = np.add, np.add, np.add, np.logaddexp
"""These add up each of the `Tallies`."""

Networks = dict[str, Any]
"""Some draws at the prior's scale, along the first axis. Besides the layers and any biases:

    a_mean            E[a | W, data] with the identity readout, where it is less noisy; else a
    output_bias_mean  the same for any bias of the output
    v, b              only if the student is the GLM, which then makes the predictions
    noise             only if it is sampled
"""


def named_weights(weights: Weights, smooth: Weights | None = None, *, of_glm: bool) -> Networks:
    """`smooth` has the last layer at its conditional mean."""
    (*hidden, a), smooth = weights.layers, smooth or weights
    named: Networks = {layer_name(k): W for k, W in enumerate(hidden)}
    named |= zip(bias_names(len(weights.layers)), weights.biases, strict=False)
    named |= {"a": a, "a_mean": smooth.a}
    named |= {"output_bias_mean": smooth.biases[-1]} if smooth.biases else {}
    named |= {"v": weights.v, "b": weights.b} if of_glm else {}
    return {name: x for name, x in named.items() if x is not None}


def networks_in(statistics: Mapping[str, Any]) -> Networks:
    hidden = [*takewhile(statistics.__contains__, map(layer_name, count()))]
    rest = *bias_names(len(hidden) + 1), "a", "a_mean", "output_bias_mean", "v", "b", "noise"
    return {name: statistics[name] for name in (*hidden, *rest) if name in statistics}


class Predictions(NamedTuple):
    """One entry a row."""

    mean: np.ndarray
    se: np.ndarray
    """The Monte Carlo error of the mean."""
    sd: np.ndarray
    """The spread of a new label about it, noise included."""


class Tallies(NamedTuple):
    """Sums over each batch of draws, of shape (chain, batch, row), for rows with known labels."""

    counts: np.ndarray
    """The number of draws, of shape (chain, batch)."""
    means: np.ndarray
    misses: np.ndarray
    """Of the square distance between the label and a draw's prediction."""
    log_densities: np.ndarray
    """The logarithm of the sum of the label's likelihoods."""


class AtRows:
    """It evaluates `function(model, draw, *rows)` for one set of draws after another.

    An executor compiles it, and halves its batches of rows if the memory runs out. The rows stay on
    the `hardware`, which by default is the host in float64.
    """

    def __init__(
        self,
        function: Callable[..., tuple[Array, ...]],
        model: Model,
        rows: tuple[np.ndarray, ...],
        hardware: Hardware | None = None,
    ) -> None:
        self._hardware = hardware or Hardware((host_device(),), "float64")
        self._function, self._rows = Partial(function), rows
        self._model = self._hardware.cast(model.for_actual_weights)
        self._executors: dict[int, Executor] = {}
        """By the number of draws."""
        self._batches: dict[int, list[Any]] = {}
        """By their size."""

    def __call__(self, networks: Networks) -> list[np.ndarray]:
        """Give each output, with the shape (draw, row)."""
        shared, draws = (self._function, self._model, networks), len(networks["W"])
        if draws not in self._executors:
            self._executors[draws] = self._compiled(shared, draws)
        executor = self._executors[draws]

        def run() -> list[np.ndarray]:
            with self._hardware.active():
                found = [executor.programs["rows"](shared, x) for x in self._cut(executor)]
            return [np.concatenate(x)[: len(self._rows[0])].T for x in zip(*found, strict=True)]

        return executor.retrying_in_less_memory(run)

    def _compiled(self, shared: Any, draws: int) -> Executor:
        def calls(executor: Executor) -> dict[str, Call]:
            return {"rows": row_call(spread, _at_row, shared, self._cut(executor)[0])}

        model, devices, rows = self._model, self._hardware.devices, len(self._rows[0])
        spread = Spread(devices)
        batches = math.ceil(rows * draws * max(*model.widths, BLUR_NODES) / MOST_FEATURES)
        size = len(devices) * math.ceil(rows / batches / len(devices))
        operations = 2 * size * draws * model.unknowns(0)
        # This monitor saves nothing: a checkpoint must not fall in the middle of a draw.
        executor = Executor(self._hardware, Batching(size, 1), calls, operations, Monitor())
        executor.compile()
        return executor

    def _cut(self, executor: Executor) -> list[Any]:
        if (size := executor.batching.size) not in self._batches:
            self._batches = {size: jax.device_put(executor.batches(self._rows))}
        return self._batches[size]


class Predictive:
    """Sums over batches of draws. Their spread gives the standard errors, so a batch must be no
    shorter than the chains' memory. With labels `y`, it also sums what their scores need.

    If the chains may lie `apart`, in modes of their own, each counts as one batch in what is given.
    """

    def __init__(
        self,
        model: Model,
        X: np.ndarray,
        chains: int,
        y: np.ndarray | None = None,
        hardware: Hardware | None = None,
        *,
        apart: bool = False,
    ) -> None:
        self._moments = AtRows(_moments, model, (X,) if y is None else (X, y), hardware)
        sums = [np.full((chains, BATCHES, len(X)), float(add.identity)) for add in _ADDS[1:]]
        self._tallies = [np.zeros((chains, BATCHES)), *sums[: 1 if y is None else None]]
        self._squares, self.span, self._apart = np.zeros((BATCHES, len(X))), 1, apart

    def add(self, networks: Networks, chains: np.ndarray) -> None:
        """The next draw of each of these chains. A batch has `span` draws."""
        counts, tallies = self._tallies[0], list(zip(self._tallies, _ADDS, strict=False))
        if counts[chains, -1].max() == self.span:
            self.span *= 2
            for each, add in *tallies, (self._squares[None], np.add):
                each[:, : BATCHES // 2] = add(each[:, ::2], each[:, 1::2])
                each[:, BATCHES // 2 :] = add.identity
        batches = counts[chains].sum(axis=1).astype(int) // self.span
        means, squares, *terms = (np.asarray(each, float) for each in self._moments(networks))
        self._squares[batches[0]] += np.sum(squares + means**2, axis=0)
        for (each, add), term in zip(tallies, (1, means, *terms), strict=False):
            each[chains, batches] = add(each[chains, batches], term)

    def to_data(self) -> list[Any]:
        counts, sums, *scores = self._tallies
        return [sums, counts, self._squares, self.span, *scores]

    def restore(self, data: list[Any]) -> None:
        """If the stored draws were not scored, then the later ones are not either."""
        sums, counts, self._squares, self.span, *scores = data
        self._tallies = [counts, sums, *scores]

    def _kept(self, first: int) -> list[np.ndarray]:
        """Give the counts, the sums and any scores, from the batch that `first` begins."""
        kept = [x[:, first // self.span :] for x in self._tallies]
        each = zip(kept, _ADDS, strict=False)
        return [add.reduce(x, axis=1, keepdims=True) for x, add in each] if self._apart else kept

    def by_chain(self, first: int = 0) -> np.ndarray:
        """Give each chain's own mean, of shape (chain, row)."""
        counts, sums, *_ = self._kept(first)
        return sums.sum(axis=1) / counts.sum(axis=1)[:, None]

    def result(self, first: int = 0) -> Predictions:
        counts, sums, *_ = self._kept(first)
        mean = sums.sum(axis=(0, 1)) / counts.sum()
        variance = batch_variance(sums - counts[..., None] * mean, counts)
        squares = self._squares[first // self.span :].sum(axis=0) / counts.sum()
        spread = np.maximum(squares - mean**2, 0) + variance
        return Predictions(mean, np.sqrt(variance), np.sqrt(spread))

    def tallies(self, first: int = 0) -> Tallies | None:
        return Tallies(*self._kept(first)) if self._tallies[2:] else None


def batch_variance(excess: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Give the variance of a mean over all draws. `excess` has the shape (chain, batch, ...), and
    holds each batch's sum less its count times that mean."""
    # A chain's memory reaches across the ends of its batches.
    shared = np.maximum(np.sum(excess[:, 1:] * excess[:, :-1], axis=(0, 1)), 0)
    return (np.sum(excess**2, axis=(0, 1)) + 2 * shared) / (counts.sum() ** 2 - np.sum(counts**2))


def log_density(model: Model, y: Array, s: Array, *, of_glm: bool) -> Array:
    """Give ln P(y | weights) for each row, with a GLM's own noise integrated out."""
    if not of_glm:
        return model.likelihood.log_density(y, s)
    blur = jnp.maximum(model.epsilon, 1e-12 * model.signal)
    return model.likelihood.blurred_log_density(y, s, jnp.full_like(s, blur))


def preoutputs(model: Model, draw: Networks, X: Array) -> tuple[Array, Array]:
    """Give one draw's s, and the same with the last layer at its conditional mean. That of a GLM
    lacks its own noise."""
    if "v" in draw:
        v = jnp.append(draw["v"], draw["b"]) if "b" in draw else draw["v"]
        return (model.glm.design(X) @ v + model.glm.offset,) * 2
    *layers, last = model.network.layers
    *biases, bias = map(draw.get, bias_names(len(layers) + 1))
    hidden = tuple(x.join(draw[layer_name(k)], biases[k]) for k, x in enumerate(layers))
    features, a = model.features(hidden, X), last.join(draw["a"], bias)
    a_mean = last.join(draw["a_mean"], draw.get("output_bias_mean"))
    return features @ a, features @ a_mean


def _moments(model: Model, draw: Networks, X: Array, y: Array | None = None) -> tuple[Array, ...]:
    """For each row, give a draw's prediction and the mean square of a label's distance from it.
    With labels, also give the terms of the last two `Tallies`."""
    (s, smooth_s), of_glm = preoutputs(model, draw, X), "v" in draw
    model = model.with_noise(draw["noise"]) if "noise" in draw else model
    law = model.likelihood
    mean, variance = law.blurred_moments(s, model.epsilon) if of_glm else law.moments(s)
    centre = mean if of_glm else model.moments(smooth_s)[0]
    scatter = jnp.square(mean - centre)
    if y is None:
        return centre, variance + scatter
    miss = jnp.square(y - centre) + scatter  # The cross term has the mean 0.
    return centre, variance + scatter, miss, log_density(model, y, s, of_glm=of_glm)


def _at_row(shared: tuple[Partial, Model, Networks], row: tuple[Array, ...]) -> tuple[Array, ...]:
    function, model, networks = shared
    found = jax.vmap(lambda draw: function(model, draw, *(x[None] for x in row)))(networks)
    return tuple(each[:, 0] for each in found)


class Scores(NamedTuple):
    rows: dict[str, np.ndarray]
    """Each score of each row."""
    monte_carlo: dict[str, float]
    """The Monte Carlo errors of their means."""
    rough: int = 0
    """The log-likelihood of this many rows rests on a handful of draws."""

    @classmethod
    def of(
        cls, model: Model, found: Predictions, tallies: Tallies | None, y: np.ndarray, scale: float
    ) -> "Scores":
        """All is given in the model's units, and `scale` is the labels' unit in the user's."""
        miss, discrete = y - found.mean, model.channel.outcomes
        rows, margin = {"test_error": (scale * miss) ** 2}, Z_95 * found.sd - abs(miss)
        if model.classifies:
            rows["test_misclassification"] = misclassified(y, found.mean)
        elif not discrete:
            rows["test_coverage"] = 1.0 * (margin >= 0)
        if tallies is None:
            return cls(rows, {})

        counts = tallies.counts
        draws, each_count = counts.sum(), counts[..., None]
        gibbs = tallies.misses.sum(axis=(0, 1)) / draws
        log_mean = logsumexp(tallies.log_densities, axis=(0, 1)) - np.log(draws)
        # To first order, each batch of draws moves each row's score by this much, over `draws`.
        by_mean = tallies.means - each_count * found.mean
        by_bias, by_gibbs = -2 * miss * by_mean, tallies.misses - each_count * gibbs
        by_density = np.exp(tallies.log_densities - log_mean) - each_count
        moves = {"test_error": scale**2 * by_bias, "test_log_likelihood": by_density}

        # The noise in a mean raises its square by its variance, and lowers its logarithm by half.
        bias, relative = miss**2 - found.se**2, batch_variance(by_density, counts)
        for name, value, move in (
            ("test_gibbs_error", gibbs, by_gibbs),
            ("test_bias", bias, by_bias),
            ("test_variance", gibbs - bias, by_gibbs - by_bias),
        ):
            rows[name], moves[name] = scale**2 * value, scale**2 * move
        rows["test_log_likelihood"] = log_mean + relative / 2 - (0 if discrete else np.log(scale))
        if model.classifies:
            moves["test_misclassification"] = _flips(found.mean, np.sign(y) * by_mean, counts)
        elif not discrete:
            by_margin = Z_95 * (by_gibbs - by_bias) / (2 * found.sd) + np.sign(miss) * by_mean
            moves["test_coverage"] = _flips(margin, by_margin, counts)
        variances = {name: batch_variance(x.mean(axis=-1), counts) for name, x in moves.items()}

        # A density whose relative error is over a half rests on a handful of draws. Weights that
        # fit its label perfectly may have a posterior mass of about 1/draws, and yet be missed.
        rough, perfect = relative > 0.5**2, 0 if discrete else -np.log(2 * np.pi * model.noise) / 2
        unseen = np.logaddexp(0, perfect - np.log(draws) - log_mean)
        variances["test_log_likelihood"] += np.mean(rough * unseen) ** 2
        errors = {name: math.sqrt(x) for name, x in variances.items() if np.isfinite(x)}
        return cls(rows, errors, int(rough.sum()))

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
