"""The replica formula against plain grids, against identities, and one method against another."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import entr, ndtr
from scipy.stats import norm

from bnn_equiv.formulas.law import GLMLaw
from bnn_equiv.formulas.replica import Replica
from bnn_equiv.model.channels import CHANNELS, get_channel
from bnn_equiv.numerics.host import on_host
from tests.formulas import own
from tests.helpers import make_model


def solve(readout, alpha, noise, flip=0.0, rho=0.8, epsilon=0.05, **offsets):
    glm = GLMLaw(get_channel(readout, noise, flips=flip > 0), rho, epsilon, noise, flip, **offsets)
    found = Replica(glm).solve(alpha)
    assert found.pop("accuracy") <= 1e-6
    return found


def midpoints(variance, step):
    x = step * (np.arange(-round(7 / step), round(7 / step)) + 0.5)
    return x, step * np.exp(-(x**2) / (2 * variance)) / math.sqrt(2 * math.pi * variance)


def on_a_grid(model, alpha, q, step, offset=0.0):
    """The formula at the overlap q from the samplers' own likelihood, by the midpoint rule."""
    lacking = model.rho**2 * (1 - q) + model.epsilon
    omega, weights = midpoints(model.rho**2 * q, step)
    s, prior = midpoints(model.signal, step)
    outcomes = model.channel.outcomes
    y, dy = (np.array(outcomes), 1) if outcomes else (midpoints(1, step)[0] * 1.3, 1.3 * step)
    with on_host():
        P = np.exp(jax.jit(model.log_likelihood)(y[None], s[:, None] + offset + 0 * y))
    z = (s - omega[:, None]) / lacking
    G = step * np.exp(-lacking * z**2 / 2) / math.sqrt(2 * math.pi * lacking)
    Z = G @ P + 1e-300
    q_hat = alpha * model.rho**2 * dy * weights @ (((G * z) @ P) ** 2 / Z).sum(axis=1)
    f = (q + math.log(1 - q)) / (2 * alpha) - dy * weights @ entr(Z).sum(axis=1)
    values = {
        "overlap": q_hat / (1 + q_hat),
        "error": weights @ (dy * Z @ y**2 - (dy * Z @ y) ** 2),
        "free_entropy": f,
        "mutual_information": -f - dy * prior @ entr(P).sum(axis=1),
    }
    if model.classifies:
        sides = dy * Z @ np.stack([y > 0, y < 0], axis=1)
        values["misclassification"] = weights @ sides.min(axis=1)
    return values


@pytest.mark.parametrize(
    ("readout", "flip"),
    [
        *((name, flip) for name in CHANNELS for flip in (0, 0.15)),
        ("identity", 0.5),
        ("abs", 0.8),
        ("sign", 1),
        (own.bump, 0.1),
        (own.BiasedLogit, 0.1),
    ],
)
def test_each_channel_against_plain_grids(readout, flip):
    model = make_model(readout=readout, flip=flip, noise=0.2, gain=1.5)
    found = Replica(GLMLaw(model.channel, model.rho, model.epsilon, 0.2, flip)).solve(3)
    coarse, fine = (on_a_grid(model, 3, found["overlap"], step) for step in (0.04, 0.02))
    assert ("misclassification" in found) == model.classifies
    for key in fine:
        # At a kink the midpoint rule errs in proportion to step², which extrapolation removes
        # unless the kink lies between edges, as that of the logit's best guess does.
        between_edges = key == "misclassification" and readout is own.BiasedLogit
        expected = (4 * fine[key] - coarse[key]) / 3
        assert found[key] == pytest.approx(expected, abs=0.02**2 / 4 if between_edges else 1e-6)


@pytest.mark.parametrize(
    ("mine", "built_in", "noise", "flip", "epsilon"),
    [
        (lambda s: s, "identity", 0.01, 0.0, 0.0),
        (lambda s: s, "identity", 1e-3, 0.1, 0.2),
        (jnp.abs, "abs", 0.01, 0.0, 0.02),
        (jnp.abs, "abs", 0.0, 0.2, 0.02),
        (jnp.tanh, "tanh", 0.0, 0.2, 0.02),
        (own.step, "sign", 0.3, 0.0, 0.0),
        (own.step, "sign", 0.0, 0.1, 0.0),
        (own.Probit, "probit", 0.01, 0.1, 0.0),
        (own.Gaussian, "identity", 0.05, 0.1, 0.02),
    ],
)
def test_a_users_copy_of_a_channel_matches_the_closed_form(mine, built_in, noise, flip, epsilon):
    found, expected = (solve(each, 2, noise, flip, epsilon=epsilon) for each in (mine, built_in))
    (branch,), (closed,) = found["branches"], expected["branches"]
    if mine is own.step:  # Only a channel can declare that its labels are signs.
        del closed["misclassification"]
    assert branch == pytest.approx(closed, abs=1e-7)


@pytest.mark.parametrize("readout", ["identity", "tanh", "abs", "sign", own.bump])
def test_the_slope_of_the_information_in_one_over_the_noise_is_half_the_training_error(readout):
    low, middle, high = (solve(readout, 2, 1 / snr) for snr in (4.999, 5, 5.001))
    slope = (high["mutual_information"] - low["mutual_information"]) / 0.002
    assert slope == pytest.approx(middle["training_error"] / 2, rel=1e-5)


@pytest.mark.parametrize(("alpha", "noise"), [(0.5, 0.1), (2, 0.1), (7, 1e-3)])
def test_the_error_follows_from_the_slope_of_the_information_in_alpha(alpha, noise):
    """error = Δ exp(2 d(αI)/dα), for the identity readout."""
    low, high = (
        a * solve("identity", a, noise)["mutual_information"] for a in (alpha - 1e-4, alpha + 1e-4)
    )
    error = solve("identity", alpha, noise)["error"]
    assert noise * math.exp((high - low) / 1e-4) == pytest.approx(error, rel=1e-7)


@pytest.mark.parametrize(("noise", "alpha"), [(1e-3, 1.13), (0.0, 1.1)])
def test_phase_retrieval_has_two_branches(noise, alpha):
    found = solve("abs", alpha, noise, rho=1, epsilon=0)
    low, high = found["branches"]
    assert (found["gamp_overlap"], found["gamp_error"]) == (low["overlap"], low["error"])
    assert 0.6 < low["overlap"] < 0.8
    if noise:
        best = max(low, high, key=lambda branch: branch["free_entropy"])
        assert 0.97 < high["overlap"] < 0.99
    else:
        best = high
        assert high == {"overlap": 1, "error": 0, "training_error": 0}
    assert best.items() <= found.items()


@pytest.mark.parametrize(("noise", "alpha"), [(1e-3, 1.13), (0.0, 1.1)])
def test_plain_state_evolution_moves_towards_those_branches_from_both_sides(noise, alpha):
    def evolve(q):
        omega, weights = midpoints(q, 0.02)
        y, total = midpoints(1, 0.01)[0][:, None], 1 - q + noise
        width = math.sqrt((1 - q) * total * max(noise, 1e-30))

        def Z(omega):
            return sum(
                norm.pdf(y, mean, math.sqrt(total)) * ndtr((y * (1 - q) + mean * noise) / width)
                for mean in (omega, -omega)
            )

        high, low = Z(omega + 1e-5), Z(omega - 1e-5)
        fisher = 0.01 * np.sum(((high - low) / 2e-5) ** 2 / ((high + low) / 2 + 1e-300), axis=0)
        return 1 - 1 / (1 + alpha * fisher @ weights)

    for branch in solve("abs", alpha, noise, rho=1, epsilon=0)["branches"]:
        if (q := branch["overlap"]) < 1:
            assert evolve(q - 1e-5) > q - 1e-5
            assert evolve(q + 1e-5) < q + 1e-5


def test_a_noiseless_relu_is_censored_regression():
    """A label either is s or says that s < 0. It has neither a density nor a chance."""
    found = solve(jax.nn.relu, 2, 0.0, epsilon=0.3)
    q = found["overlap"]
    lacking = 0.8**2 * (1 - q) + 0.3
    w, weights = midpoints(0.8**2 * q / lacking, 0.02)
    fisher = weights @ (ndtr(w) - w * norm.pdf(w) + norm.pdf(w) ** 2 / ndtr(-w)) / lacking
    assert q / (1 - q) == pytest.approx(2 * 0.8**2 * fisher, rel=1e-7)
    assert not found.keys() & {"free_entropy", "mutual_information"}


def test_the_thresholds_of_noiseless_phase_retrieval():
    """Barbier et al. (PNAS 2019): nothing is learnt below α = 1/2, and all of it above 1, or by
    GAMP above about 1.128."""
    replica = Replica(GLMLaw(CHANNELS["abs"], 1.0, 0.0, 0.0))
    points = [replica.solve(alpha) for alpha in (0.499, 0.501, 0.999, 1.001, 1.127, 1.129)]
    assert [np.sign(point["overlap"]) for point in points[:2]] == [0, 1]
    assert [point["overlap"] == 1 for point in points[2:]] == [False, True, True, True]
    assert [point["gamp_overlap"] == 1 for point in points[2:]] == [False, False, False, True]


@pytest.mark.parametrize("alpha", [0, 0.5, 1, 1.5])
def test_noiseless_linear_regression_learns_one_weight_a_sample(alpha):
    found = solve("identity", alpha, 0.0, rho=1, epsilon=0)
    assert found["overlap"] == pytest.approx(min(alpha, 1), abs=1e-11)
    assert ("free_entropy" in found) == (alpha <= 1)
    assert "mutual_information" not in found


@pytest.mark.parametrize("readout", ["tanh", "abs", "sign", "probit"])
def test_no_noise_is_the_limit_of_little_noise(readout):
    none, little = (solve(readout, 2, noise, epsilon=0.3) for noise in (0.0, 1e-9))
    assert (none["overlap"], none["error"]) == pytest.approx(
        (little["overlap"], little["error"]), abs=1e-6
    )
    if readout in ("tanh", "abs", "probit"):
        assert none["free_entropy"] == pytest.approx(
            little["free_entropy"], abs=math.sqrt(1e-9) * 10
        )
    assert ("mutual_information" in none) == (readout in ("sign", "probit"))


@pytest.mark.parametrize("case", range(15))
def test_more_data_never_hurts(case):
    rng = np.random.default_rng(case)
    rho, epsilon, noise, alpha = 10 ** rng.uniform([-1, -3, -2, -2], [0.5, 0, 1, 2])
    channel = list(CHANNELS.values())[case % 5]
    replica = Replica(GLMLaw(channel, rho, epsilon, noise, rng.uniform() * (case % 2)))
    few, many = replica.solve(alpha), replica.solve(2 * alpha)
    assert 0 <= few["gamp_overlap"] <= few["overlap"] <= many["overlap"] < 1
    assert few["error"] >= many["error"] > 0
    assert few.get("misclassification", 0) >= many.get("misclassification", 0)
    # The information is concave in the number of samples, and grows with it.
    slack = few["accuracy"] + many["accuracy"] + 1e-12
    assert many["mutual_information"] - slack <= few["mutual_information"]
    assert few["mutual_information"] <= 2 * many["mutual_information"] + slack
