"""The 1/d term of the gaps between a network and its GLM, and the models for which it holds.

docs/gaps.md derives it. d × gap has four terms, which come from what finite widths do to the law of
a network's pre-output, and from a channel's scores.

The gap in a loss follows from that in f. A few more samples with very noisy labels add η times
the loss to the score ln Z, so the gap in the loss is the derivative in η of the gap in f.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.hermite_e import hermevander

from bnn_equiv.formulas.fixed_points import rounded
from bnn_equiv.formulas.law import GLMLaw, predictor
from bnn_equiv.formulas.scores import Score, Scorer, scorer
from bnn_equiv.model.activations import Activation, constants, sampled_on_rule
from bnn_equiv.model.inputs import Inputs
from bnn_equiv.model.layers import fixed_layer
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.quadrature import Unresolved


class Corrections(NamedTuple):
    """These hold at widths of γd. Shifts and cumulants are multiplied by d."""

    slope: Polynomial
    """This is μ(s)²/ρ² in powers of s − 1, where s = |x|²/d and μ(s)² is the variance of the
    pre-output's linear part."""
    square: Polynomial
    """This is m(s), the pre-output's whole variance, in the same powers."""
    linear_shift: float
    """The kernel's linear part exceeds ρ² by this."""
    diagonal_shift: float
    """The kernel's diagonal exceeds m by this."""
    noise_shares: tuple[float, ...]
    """If the squared norm of a layer above the first grows by the factor 1 + δ, so does ρ², and ε
    grows by that layer's share times δ."""
    cumulants: np.ndarray
    """Entry j is the joint cumulant of j copies of χ = φ − ρZ and 4 − j of Z, in the last layer."""


class _Layer(NamedTuple):
    """A layer's units are h = φ(√S Z). The polynomials are in powers of the change in S."""

    r: Polynomial
    """E φ′(√S Z)."""
    M: Polynomial
    """E h²."""
    third: float
    """E[Z h³]/√S."""
    fourth: float
    """E h⁴."""
    cumulants: np.ndarray


def _layer(activation: Activation, gain: float, S: float) -> _Layer:
    z, weights, h = sampled_on_rule(activation, gain * math.sqrt(S))
    hermite = weights * hermevander(z, 5).T
    # Each derivative in S inserts two more degrees of Hermite polynomial, so φ need have none.
    taylor = np.array([1, 1 / (2 * S), 1 / (8 * S**2)])
    r, M = taylor * (hermite[1::2] @ h) / math.sqrt(S), taylor * (hermite[::2] @ h**2)
    rest = h - (hermite[1] @ h) * z
    epsilon = weights @ rest**2
    moments = np.array([weights @ (rest**j * z ** (4 - j)) for j in range(5)])
    cumulants = moments - [3, 0, epsilon, 0, 3 * epsilon**2]
    third = hermite[1] @ h**3 / math.sqrt(S)
    return _Layer(Polynomial(r), Polynomial(M), third, weights @ h**4, cumulants)


@lru_cache(maxsize=64)
def corrections(activation: Activation, gain: float, depth: int, gamma: float) -> Corrections:
    """Follow the kernel's fluctuations through the layers.

    g is the kernel's linear part and m its diagonal, and c and b are their mean shifts. v is the
    diagonal's variance, u its covariance with the linear part, and w the variance of an entry off
    the diagonal. All but g and m are multiplied by d.
    """
    m = g = w = 1.0
    b = c = u = v = 0.0
    slope = square = Polynomial([1.0, 1.0])
    excess = []
    for _ in range(depth):
        layer = _layer(activation, gain, m)
        (r, r1, r2), (M, M1, M2) = (x.coef * [1, 1, 2] for x in (layer.r, layer.M))
        slope = (slope * (layer.r(square - m) / r) ** 2).cutdeg(2)
        square = layer.M(square - m).cutdeg(2)
        c = r**2 * c + 2 * r * r1 * (g * b + u) + g * (r * r2 * v + 2 * r1**2 * w)
        u = M1 * r * (r * u + r1 * g * v) + g * r * (layer.third - M * r) / gamma
        b = M1 * b + M2 * v / 2
        v = M1**2 * v + (layer.fourth - M**2) / gamma
        w, g, m = r**4 * w + M**2 / gamma, r**2 * g, M
        excess.append(m / g - 1)
    return Corrections(slope, square, c, b, tuple(g * x for x in excess), layer.cumulants)


TERMS = "lengths", "cubic", "kurtosis", "scale"
IN_M, IN_K = np.array([1.0, 0, 0, 1]), np.array([0.0, 1, 1, -1])
"""These move m or k in a score's (m, b, k, V), and keep the student right."""


@dataclass(frozen=True)
class Expansion:
    """This is the expansion for independent inputs, of a fixed length or not."""

    glm: GLMLaw
    network: Corrections
    alpha: float
    gamma: float
    learns_last_layer: bool
    lengths_vary: bool
    fourth_moment: float
    """It is the mean of a⁴ over the last layer."""

    def stability(self, q: float, scores: Scorer) -> float:
        """Give 1 less the slope of state evolution at the fixed point q."""
        return -2 * (1 - q) ** 2 * self._curvature(q, scores(q)["free_entropy"]).real

    def gaps(self, q: float, scores: Scorer, spacing: float) -> dict[str, np.ndarray]:
        """Give the TERMS of each score's gap, at the fixed point q. `spacing` is the relative step
        of a finite difference in q."""
        rho2, losses, step = self.glm.rho**2, dict(scores(q)), spacing * min(q, 1 - q)
        log_Z = losses.pop("free_entropy")
        found, in_q = {"free_entropy": self._terms(q, log_Z)}, np.zeros(len(TERMS))
        if step:
            below, above = (self._terms(x, scores(x)["free_entropy"]) for x in (q - step, q + step))
            in_q = (above - below) / (2 * step)
        for name, loss in losses.items():
            # An imaginary step gives a derivative as the imaginary part, with no cancellation.
            in_eta = self._terms(q, log_Z.plus(1e-30j, loss)).imag / 1e-30
            q_moves = -self.alpha * rho2 * (loss.gradient @ IN_K) / self._curvature(q, log_Z)
            found[name] = in_eta + q_moves * in_q
        return found

    def on_path(self, t: float, q: float, scores: Scorer) -> float:
        """Give d × [f(t) − f(1)]. At t the network makes 1 − t of the pre-output's variance, so its
        mean shifts shrink by that factor and its fluctuations by the square."""
        own, share, s = self.network, 1 - t, Polynomial([1.0, 1.0])
        # The two linear parts grow differently with s. Only their weighted mean is learnt.
        unlearnt = t * share * (own.slope - s) ** 2 / 4
        network = own._replace(
            slope=share * own.slope + t * s - unlearnt,
            square=share * own.square + t * (self.glm.rho**2 * s + self.glm.epsilon),
            linear_shift=share * own.linear_shift,
            diagonal_shift=share * own.diagonal_shift,
        )
        mixed = replace(self, network=network, gamma=self.gamma / share**2 if share else math.inf)
        return float(mixed._terms(q, scores(q)["free_entropy"]).sum())

    def _terms(self, q: float, score: Score) -> np.ndarray:
        network = self.network
        shift = q * network.linear_shift * IN_K + network.diagonal_shift * IN_M
        cubic = score.gradient @ shift
        return np.array(
            [self._lengths(q, score), cubic, self._kurtosis(q, score), self._scale(q, score)]
        )

    def _curvature(self, q: float, score: Score) -> complex:
        """Give the second derivative in q of the potential whose extremum is αf."""
        return -0.5 / (1 - q) ** 2 + self.alpha * self.glm.rho**4 * (IN_K @ score.hessian @ IN_K)

    def _lengths(self, q: float, score: Score) -> complex:
        """s = |x|²/d has the variance 2/d, so a mean over s gains the second derivative over d."""

        def bend(slope: Polynomial, square: Polynomial) -> complex:
            known, total = (np.append(x.coef, 0)[1:3, None] for x in (slope, square))
            velocity, half = self.glm.rho**2 * q * known * IN_K + total * IN_M
            return score.along(velocity, 2 * half)

        s = Polynomial([1.0, 1.0])
        own = bend(self.network.slope, self.network.square) - bend(s, self.glm.rho**2 * s)
        return own * self.lengths_vary

    def _kurtosis(self, q: float, score: Score) -> complex:
        """This is Edgeworth's correction. A unit's linear part moves s by ρ and ω by ρq, and its
        nonlinear part moves s alone. Of the four factors, j are nonlinear and i move ω."""
        rho, fourth = self.glm.rho, score.fourth
        total = sum(
            math.comb(4, j) * math.comb(4 - j, i) * cumulant * rho ** (4 - j) * q**i * fourth[i]
            for j, cumulant in enumerate(self.network.cumulants)
            for i in range(5 - j)
        )
        return self.fourth_moment / (24 * self.gamma) * total

    def _scale(self, q: float, score: Score) -> complex:
        """Each layer above the first has a mean square Q of variance 2/p. The mean of f over Q is
        above f(1), but Q has to be learnt."""
        if not self.learns_last_layer:
            return 0.0
        rho2, shares = self.glm.rho**2, np.array(self.network.noise_shares)
        bends: complex = 0
        for share in shares:
            move = rho2 * q * IN_K + (rho2 + share) * IN_M
            pull = rho2 * (score.gradient @ IN_K + IN_K @ score.hessian @ move)
            bends += move @ score.hessian @ move - self.alpha * pull**2 / self._curvature(q, score)
        A = 2 / self.gamma * self._information(q, score, shares)
        cost = np.log(np.linalg.det(np.eye(len(shares)) + A)) / (2 * self.alpha)
        return bends / self.gamma - cost

    def _information(self, q: float, score: Score, shares: np.ndarray) -> np.ndarray:
        """Give the data's Fisher information about the Qs, over d.

        A student with wrong Qs has an overlap o with the teacher, an overlap q between two draws
        and a variance v. Its potential's Hessian is first taken in o, q, v, its prior's variance
        and its ε. The first three then follow the others, which leaves a Schur complement.
        """
        rho2, v = self.glm.rho**2, 1 - q
        prior = np.zeros((5, 5))
        prior[0, 0], prior[2, 2], prior[3, 3] = -1 / v, (q - 0.5) / v**2, -0.5
        prior[0, 2], prior[1, 2], prior[1:3, 3] = q / v**2, -0.5 / v**2, 0.5
        moves = np.zeros((4, 5))
        moves[1, 0] = moves[2, 1] = moves[3, 2] = rho2
        moves[3, 4] = 1
        H = prior + np.triu(prior, 1).T + self.alpha * moves.T @ score.hessian @ moves
        J = H[3:, :3] @ np.linalg.solve(H[:3, :3], H[:3, 3:]) - H[3:, 3:]
        layers = np.stack([np.ones_like(shares), shares])
        return layers.T @ J @ layers


class OrthogonalExpansion(Expansion):
    """This is for orthogonal inputs, one hidden layer and the identity readout.

    Given Q the labels are independent Gaussians, so f has only a scale term. A test input is
    orthogonal to none of them, and the cubic term raises its covariance with each.
    """

    def stability(self, q: float, scores: Scorer) -> float:
        return 1.0

    def gaps(self, q: float, scores: Scorer, spacing: float) -> dict[str, np.ndarray]:
        glm, x = self.glm, self._learnt
        share = glm.noise / (glm.signal + glm.noise)
        scale = -2 * glm.rho**2 * q * share**2 / self.gamma * x / (1 + x)
        error = np.array([0, -2 * q * self.network.linear_shift, 0, scale])
        return {"free_entropy": self._terms(q, scores(q)["free_entropy"]), "error": error}

    def _terms(self, q: float, score: Score) -> np.ndarray:
        return np.array([0, 0, 0, (self._learnt - math.log1p(self._learnt)) / (2 * self.alpha)])

    @property
    def _learnt(self) -> float:
        """This is 2J/γ, the data's precision about Q over that of its prior."""
        share = self.glm.signal / (self.glm.signal + self.glm.noise)
        return self.alpha * share**2 / self.gamma * self.learns_last_layer


REASON, PATH = "gaps_left_out", "free_entropy_gap_path"
ORDERS = 8, 12, 20, 32


class FirstOrder:
    """The predicted gaps of one model. Its tables do not depend on α, and are kept for the next."""

    def __init__(self, model: Model, law: Inputs, glm: GLMLaw) -> None:
        self._model, self._law, self._glm = model, law, glm
        self._scorer = cache(lambda order: scorer(glm, order))
        self._errors = cache(lambda: predictor(glm, ORDERS[-1]))

    def at(self, alpha: float, limit: dict[str, Any], stable: float = 0.1) -> dict[str, Any]:
        """Give the gaps' keys, and the reason for any that are left out. The coefficients do not
        need the sizes to be in range. `limit` has the replica formula's values.

        A step of state evolution must remove the share `stable` of a deviation from the fixed
        point. That vanishes at a continuous transition and at a spinodal, where the series fails.
        """
        if reason := _outside(self._model, self._law) or _singular(alpha, limit):
            return {REASON: reason}
        d, q, expansion = self._model.d, limit["overlap"], self._expansion(alpha)
        try:
            if expansion.stability(q, self._scorer(ORDERS[0])) < stable:
                return {REASON: "the point is near a phase transition"}
            terms, errors, scores = self._converged(expansion, limit)
            gaps = {name: rounded(x.sum() / d, errors[name] / d) for name, x in terms.items()}
            reason = _out_of_range(self._model, alpha) or self._too_large(gaps, limit)
        except Unresolved as error:
            return {REASON: str(error)}
        values: dict[str, Any] = {}
        for name, x in terms.items():
            parts = zip(("coefficient", *TERMS), (x.sum(), *x), strict=True)
            values |= {f"{name}_gap_{k}": rounded(part, errors[name]) for k, part in parts}
        if reason:
            return values | {REASON: reason}
        if "free_entropy" in gaps:
            path = (expansion.on_path(t, q, scores) for t in np.linspace(0, 1, 11))
            values[PATH] = [rounded(x / d, errors["free_entropy"] / d) for x in path]
        return {f"{name}_gap": gap for name, gap in gaps.items()} | values

    def _too_large(self, gaps: dict[str, float], limit: dict[str, Any]) -> str | None:
        """A first-order term must be well below what it corrects: the part of an error that a
        student who knew the pre-output would not make."""
        floors = self._errors()(self._glm.signal, 0.0)
        if any(abs(gaps.get(k, 0)) > max(limit[k] - x, 0) / 2 for k, x in floors.items()):
            return "at these sizes the term in 1/d exceeds half of the error above the noise"
        return None

    def _expansion(self, alpha: float) -> Expansion:
        model, kind = self._model, OrthogonalExpansion if self._glm.orthogonal else Expansion
        gamma, lengths_vary = model.p / model.d, self._law.kind == "gaussian"
        network = corrections(model.activation, float(model.gain), len(model.widths), gamma)
        learnt = model.learns_last_layer
        fourth_moment = 3.0 if learnt else _fourth_moment(model)
        return kind(self._glm, network, alpha, gamma, learnt, lengths_vary, fourth_moment)

    def _converged(
        self, expansion: Expansion, limit: dict[str, Any], tolerance: float = 1e-3
    ) -> tuple[dict[str, np.ndarray], dict[str, float], Scorer]:
        """Give the terms for each quantity that has a limit, their numerical errors, and the scorer
        that was fine enough. The error's unit is the labels' variance. Two orders must agree to the
        share `tolerance` of a gap's largest term, which counts as at least `tolerance` units."""
        q, variance = limit["overlap"], self._errors()(0.0, self._glm.signal)["error"]
        units = dict.fromkeys(limit, 1.0) | {"error": variance or 1.0}

        def gaps(order: int) -> dict[str, np.ndarray]:
            # Two orders also differ in the step of the finite difference, and in the last bits of
            # q. So their difference holds the errors of that step and of the rounding too.
            found = expansion.gaps(q * (1 - 1e-15 * order), self._scorer(order), 0.05 / order**2)
            found["mutual_information"] = found.pop("log_likelihood", 0) - found["free_entropy"]
            return {k: x / units[k] for k, x in found.items() if k in limit}

        coarse = gaps(ORDERS[0])
        for order in ORDERS[1:]:
            fine = gaps(order)
            changes = {k: abs(x - coarse[k]).max() for k, x in fine.items()}
            if all(changes[k] < tolerance * max(abs(x).max(), tolerance) for k, x in fine.items()):
                # The terms cancel more and more as q nears 1, which magnifies the rounding.
                errors = {k: (x + 1e-10 / (1 - q)) * units[k] for k, x in changes.items()}
                return {k: x * units[k] for k, x in fine.items()}, errors, self._scorer(order)
            coarse = fine
        raise Unresolved("the formula's quadrature has not converged")


def _fourth_moment(model: Model) -> float:
    """`theory` takes any p, and a million entries are as good as more."""
    return float(np.mean(fixed_layer(model.network.second_layer, min(model.p, 10**6)) ** 4))


def _out_of_range(model: Model, alpha: float, least_size: int = 8) -> str | None:
    """Name the size that takes a model out of the range in which measurements bear the first order
    out. Each layer adds its own fluctuations, and many samples teach the nonlinear part."""
    m, least = min(model.d, *model.widths), max(least_size, len(model.widths))
    if m < least:
        return f"the formula in 1/d needs d and p of at least {least}"
    if alpha > m**2 / 3 / model.d:
        return f"the formula in 1/d needs n of at most min(d, p)²/3 = {m**2 // 3:,}"
    return None


def _outside(model: Model, law: Inputs) -> str | None:
    """Name what takes a model outside the formula, or outside the cases that were checked."""
    plain = model.linear and model.learns_last_layer and len(set(model.widths)) == 1
    reasons = {
        "the activation is not odd": not constants(model.activation, float(model.gain)).odd,
        "the activation has no linear part": model.rho == 0,
        "the inputs are not standard Gaussian, Rademacher or orthogonal": not law.isotropic,
        "orthogonal inputs need one hidden layer and the identity readout without flips": (
            law.kind == "orthogonal" and (model.deep or not model.linear)
        ),
        "the hidden weights are not Gaussian": not model.prior.gaussian,
        "the network has side information": model.hinted,
        "the network has biases": model.network.biased,
        "the weights' prior variance is not 1": not model.network.standard,
        "a deep network needs the identity readout without flips, equal widths and a Gaussian "
        "last layer": model.deep and not plain,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _singular(alpha: float, limit: dict[str, Any]) -> str | None:
    if alpha == 0:
        return "there are no samples"
    if "overlap" not in limit:
        return "the replica formula has no value"
    if len(limit.get("branches", ())) > 1:
        return "the point is near a phase transition, with several stable branches"
    return "the weights are recovered exactly" if limit["overlap"] > 1 - 1e-9 else None
