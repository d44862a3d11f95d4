"""Errors and free entropies of a small model, in plain NumPy. It shares no code with the package.

For each set of inputs we draw a list of candidates from the prior, and let the first few be
teachers. A student who knows that its teacher is on the list does better than Bayes, and one who
gets the list without it does worse. The mean of the two has no bias to first order. What is left is
judged by halving the list and by the distance between the two, and is added to the standard error.
A student with a temperature has another prior than its teacher, and gets only the second list.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda x: x,
    "linear": lambda x: x,
    "tanh": np.tanh,
    "erf": special.erf,
    "relu": lambda x: np.maximum(x, 0),
    "sin": np.sin,
    "sign": lambda x: np.where(x >= 0, 1.0, -1.0),
    "abs": np.abs,
}
TEACHERS, TEST_POINTS = 32, 4
LEAST_BIAS = 1 / 30
"""As a share of that distance. With narrow posteriors the bias is this large, and falls too slowly
for one halving to show it."""
LEAST_CHANCE = 1e-12
"""No sign is quite impossible. Otherwise one teacher whose signs no other candidate has would
carry the mean."""
SEPARATION, COMPONENTS = 3.0, 2
DEFAULTS = {
    "activation": "tanh",
    "gain": 1,
    "readout": "identity",
    "flip": 0,
    "second_layer": "gaussian",
    "bias_variance": 0,
    "intercept": True,
    "temperature": 1,
    "side_information": 0,
    "inputs": "gaussian",
    "covariance": "power:0",
}
NAMES = [
    name
    for quantity in ("error", "free_entropy")
    for name in (f"network_{quantity}", f"glm_{quantity}", f"{quantity}_gap")
]


class Known(NamedTuple):
    value: float
    se: float


class Trial(NamedTuple):
    """The teachers of a batch of input sets, against each candidate."""

    log_like: np.ndarray
    """Of shape (sets, teachers, candidates)."""
    predict: Callable[[np.ndarray, slice], np.ndarray]
    """From the weights of some candidates to the weighted sum of their mean test labels."""
    floor: np.ndarray
    """The error of a student who is told which candidate the teacher is."""
    control: np.ndarray
    """The teacher's own log-likelihood less its known mean, or 0."""


class Part(NamedTuple):
    """Some of a list's candidates, as each teacher's student sees them."""

    log_total: np.ndarray
    guess: np.ndarray


def is_plain_linear(options: Mapping[str, Any]) -> bool:
    extras = options["side_information"] or options["bias_variance"]
    return options["activation"] == "linear" and not extras


class Oracle:
    """Of one model, which is given by the options of `compare`."""

    def __init__(self, options: Mapping[str, Any], seed: int = 0) -> None:
        self.options, self.rng = DEFAULTS | dict(options), np.random.default_rng(seed)
        self.d, self.n, self.noise = options["d"], options["n"], options["noise"]
        self.fixed, self.T = self.options["second_layer"] == "ones", self.options["temperature"]

    def solve(self, wanted: Mapping[str, float], most_draws: float = 1e6) -> dict[str, Known]:
        """Draw until each quantity has the standard error that is `wanted`, or `most_draws`
        candidates are spent. The lists grow for as long as their bias is the larger error."""
        goals = np.array([wanted.get(name, math.inf) for name in NAMES])
        count, spent, rows = 4 * TEACHERS, 0, []
        while True:
            sets = max(2**14 // count, 8)
            rows.append(self._losses(sets, count))
            spent += sets * count
            whole, half, distance = np.concatenate(rows, axis=1)
            change, least = abs((whole - half).mean(0)), LEAST_BIAS * abs(distance.mean(0))
            se, bias = stats.sem(whole), np.maximum(change, least)
            if len(whole) < 256:
                continue
            if spent >= most_draws or (len(whole) >= 1024 and (np.hypot(se, bias) <= goals).all()):
                return dict(zip(NAMES, map(Known, whole.mean(0), np.hypot(se, bias)), strict=True))
            last_se = se * math.sqrt(len(whole) * 4 * count / (most_draws - spent))
            certain = np.maximum(change - 2 * stats.sem(whole - half), least)
            biased = certain > np.maximum(goals, last_se) / 2
            if biased.any() and 256 * 4 * count <= most_draws - spent:
                count, rows = 4 * count, []

    def _losses(self, sets: int, count: int) -> np.ndarray:
        """Give what `_judge` does, for all the `NAMES`."""
        X = self._inputs(sets)
        network, glm = (self._judge(self._trial(X, count, side)) for side in ("network", "glm"))
        return np.stack([network, glm, network - glm], axis=-1).reshape(3, sets, len(NAMES))

    def _judge(self, trial: Trial) -> np.ndarray:
        """Give each set's error and free entropy, from the whole list and from half of it, and
        then the distance between the two students on the whole list."""
        teachers, count = trial.log_like.shape[1:]
        own = np.eye(teachers, dtype=bool)[None]

        def part(start: int, stop: int, listed: np.ndarray | bool = True) -> Part:
            log_like = np.where(listed, trial.log_like[..., start:stop], -np.inf)
            top = log_like.max(axis=-1, keepdims=True)
            like = np.exp(log_like - top)
            total = like.sum(axis=-1, keepdims=True)
            return Part(top + np.log(total), trial.predict(like, slice(start, stop)) / total)

        def losses(size: int, *parts: Part) -> np.ndarray:
            log_total = np.logaddexp.reduce([x.log_total for x in parts])
            guess = sum(np.exp(x.log_total - log_total) * x.guess for x in parts)
            error = trial.floor + np.mean((guess - teacher.guess) ** 2, axis=-1)
            log_z = log_total[..., 0] - math.log(size) - trial.control
            return np.stack([error, log_z / self.n], axis=-1).mean(axis=1)

        teacher = part(0, teachers, own)
        if count == 1:
            return np.multiply.outer([1, 1, 0], losses(1, teacher))
        if self.T != 1:
            ends = count, (count + teachers) // 2
            whole, halved = (losses(end - teachers, part(teachers, end)) for end in ends)
            return np.array([whole, halved, 0 * whole])
        half = [part(0, teachers, ~own), part(teachers, count // 2)]
        lists = (count, [*half, part(count // 2, count)]), (count // 2, half)
        better = np.array([losses(k, teacher, *x) for k, x in lists])
        worse = np.array([losses(k - 1, *x) for k, x in lists])
        return np.array([*(better + worse) / 2, better[0] - worse[0]])

    def _inputs(self, sets: int) -> np.ndarray:
        """Give the training rows and then the test rows, divided by √d."""
        rng, d, kind = self.rng, self.d, self.options["inputs"]
        x = rng.normal(size=(sets, self.n + TEST_POINTS, d))
        if kind == "orthogonal":
            x[:, : self.n] = np.eye(self.n, d)[None]  # The prior has no favoured direction.
            return x / np.linalg.norm(x, axis=-1, keepdims=True)
        exponent = float(self.options["covariance"].partition(":")[2])
        variances = np.arange(1.0, d + 1) ** -exponent
        x = (np.sign(x) if kind == "rademacher" else x) * np.sqrt(variances / variances.mean())
        if kind == "mixture":
            means = SEPARATION * rng.normal(size=(sets, COMPONENTS, d)) / math.sqrt(d)
            x += means[np.arange(sets)[:, None], rng.integers(COMPONENTS, size=x.shape[:2])]
        return x / math.sqrt(d)

    def _phi(self, x: np.ndarray) -> np.ndarray:
        return FUNCTIONS[self.options["activation"]](self.options["gain"] * x)

    @cached_property
    def _glm(self) -> tuple[float, float, float, float]:
        """Give ρ², ε, the variance of the intercept and its mean. A unit's input is the sum of a
        part c that all inputs share and a part of its own, which are put on two grids."""
        options, bias = self.options, self.options["bias_variance"]
        c, z = ((np.arange(-k, k) + 0.5) * 8 / k for k in (300, 4000))
        chances, weights = special.softmax(-(c**2) / 2), special.softmax(-(z**2) / 2)
        start = 1 + (options["inputs"] == "mixture") * SEPARATION**2 / self.d
        shared, slope, square = 0.0, 1.0, start
        for _ in options["p"]:
            shared, square = options["intercept"] * (shared + bias), square + bias
            sd = math.sqrt(square - shared)
            values = self._phi(math.sqrt(shared) * c[:, None] + sd * z)
            means, slope = values @ weights, slope * chances @ (values @ (weights * z) / sd) ** 2
            shared, square = chances @ means**2, chances @ values**2 @ weights
        known = self.fixed * chances @ means
        shared, square = (x + bias * (not self.fixed) for x in (shared, square))
        if not options["intercept"]:
            shared = known = 0.0
        epsilon, offset = square - shared - slope * start, known * math.sqrt(options["p"][-1])
        return slope, max(epsilon, 0), max(shared - known**2, 0), offset

    def _glm_features(self, X: np.ndarray) -> np.ndarray:
        rho, own, shared = np.sqrt(self._glm[:3])
        rest = np.hstack([own * np.eye(X.shape[1]), np.full((X.shape[1], 1), shared)])
        return np.concatenate([rho * X, np.tile(rest, (len(X), 1, 1))], axis=-1)[:, None]

    def _network_features(self, X: np.ndarray, count: int) -> np.ndarray:
        """Give the last hidden layer and a constant for the output's bias, of shape (sets,
        candidates, rows, units)."""
        h, sigma = X[:, None], self.options["side_information"]
        bias = math.sqrt(self.options["bias_variance"])
        for shape in pairwise([self.d, *self.options["p"]]):
            shown = math.sqrt(sigma) * self.rng.normal(size=(len(X), 1, *shape))
            W = (shown + self.rng.normal(size=(len(X), count, *shape))) / math.sqrt(1 + sigma)
            biases = bias and bias * self.rng.normal(size=(len(X), count, 1, shape[1]))
            h = self._phi(h @ W + biases) / math.sqrt(shape[1])
        return np.insert(h, 0, bias, axis=-1) if bias and not self.fixed else h

    @cached_property
    def _heated(self) -> "Oracle":
        """Its hidden layers have T times the variance."""
        gain = self.options["gain"] * math.sqrt(self.T)
        return Oracle(self.options | {"gain": gain}, int(self.rng.integers(2**32)))

    def _trial(self, X: np.ndarray, count: int, side: str) -> Trial:
        if self.T != 1:
            own = self._heated._preoutputs(*self._heated._features(X, count, side), count)
            teachers = self._preoutputs(*self._features(X, TEACHERS, side), TEACHERS)
            own = (1 if self.fixed else math.sqrt(self.T)) * own[:, TEACHERS:]
            trial = self._plain_trial(np.concatenate([teachers, own], axis=1))
            return trial._replace(log_like=trial.log_like / self.T)
        features, fixed, offset = self._features(X, count, side)
        if self.options["readout"] == "identity" and not self.options["flip"] and not fixed:
            return self._gaussian_trial(features)  # A known offset changes nothing there.
        return self._plain_trial(self._preoutputs(features, fixed, offset, count))

    def _features(self, X: np.ndarray, count: int, side: str) -> tuple[np.ndarray, bool, float]:
        """s is a matrix of features times standard normals, or ones if those are fixed, plus an
        offset."""
        if side == "glm":
            return self._glm_features(X), False, self._glm[3]
        if not is_plain_linear(self.options):
            return self._network_features(X, count), self.fixed, 0.0
        # Given the later layers, the first is a GLM's weights, times a product of χ variables.
        widths, shape = self.options["p"], (len(X), count, 1, 1)
        squares = [self.rng.chisquare(p, shape) / p for p in widths[: len(widths) - self.fixed]]
        scale = self.options["gain"] ** len(widths) * np.sqrt(np.prod(squares, axis=0))
        return scale * X[:, None], False, 0.0

    def _preoutputs(self, features: np.ndarray, fixed: bool, offset: float, count: int) -> Any:
        shape = len(features), count, features.shape[-1], 1
        s = (features @ (np.ones if fixed else self.rng.standard_normal)(shape))[..., 0] + offset
        return s.round(12)  # As many signs of each kind add up to exactly 0.

    def _gaussian_trial(self, features: np.ndarray) -> Trial:
        """The last weights are integrated out, so that each candidate is a Gaussian process."""
        n, (sets, count, rows, _) = self.n, features.shape
        teachers = min(TEACHERS, count)
        root = np.linalg.cholesky(features @ features.mT + self.noise * np.eye(rows))
        whitener = np.linalg.inv(root[..., :n, :n])
        half_log_det = np.log(np.diagonal(root, axis1=-2, axis2=-1)[..., :n]).sum(axis=-1)
        z = self.rng.normal(size=(sets, teachers, n, 1))
        y = root[:, :teachers, :n, :n] @ z
        precisions = (whitener.mT @ whitener).reshape(sets, count, -1)
        forms = (y @ y.mT).reshape(sets, teachers, -1) @ precisions.mT
        gains = (root[..., n:, :n] @ whitener).reshape(sets, count, -1)
        return Trial(
            -forms / 2 - half_log_det[:, None] - n * math.log(2 * math.pi) / 2,
            lambda like, some: ((like @ gains[:, some]).reshape(sets, teachers, -1, n) @ y)[..., 0],
            np.sum(root[:, :teachers, n:, n:] ** 2, axis=-1).mean(axis=-1),
            (n - np.sum(z**2, axis=(-2, -1))) / 2,
        )

    def _plain_trial(self, s: np.ndarray) -> Trial:
        """Each candidate is a full set of weights, with these pre-outputs."""
        n, noise, flip, readout = self.n, self.noise, self.options["flip"], self.options["readout"]
        z = self.rng.normal(size=(len(s), TEACHERS, n))
        flips = np.where(self.rng.random(z.shape) < flip, -1, 1)
        control = np.zeros(z.shape[:2])
        if readout == "probit":
            f, squares = special.erf(s / math.sqrt(2 * noise)), np.ones_like(s)
            y = flips * np.sign(s[:, :TEACHERS, :n] + math.sqrt(noise) * z)
            agreement = (1 - 2 * flip - LEAST_CHANCE) * f[..., :n].mT
            log_like = (y > 0) @ np.log((1 + agreement) / 2) + (y < 0) @ np.log((1 - agreement) / 2)
        else:
            f = FUNCTIONS[readout](s)
            y, squares = flips * (f[:, :TEACHERS, :n] + math.sqrt(noise) * z), f**2 + noise
            fits, lengths = f[..., :n].mT, np.sum(y**2, axis=-1, keepdims=True)
            log_like = -(lengths + np.sum(fits**2, axis=1, keepdims=True)) / (2 * noise)
            log_like -= n * math.log(2 * math.pi * noise) / 2
            if flip := flip or LEAST_CHANCE * (readout == "sign"):
                for k in range(n):
                    pull = y[..., k, None] * fits[:, None, k] / noise
                    log_like += np.logaddexp(math.log1p(-flip) + pull, math.log(flip) - pull)
            else:
                log_like += y @ fits / noise
            control = (n - np.sum(z**2, axis=-1)) / 2
        means = (1 - 2 * flip) * f[..., n:]
        like_teachers = slice(None if self.T == 1 else TEACHERS)
        floor = (squares[..., n:] - means**2)[:, like_teachers].mean(axis=(1, 2))[:, None]
        return Trial(log_like, lambda like, some: like @ means[:, some], floor, control)
