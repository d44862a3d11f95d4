import numpy as np
import pytest
from scipy import special
from scipy.optimize import least_squares

from bnn_equiv.learners.regression import initial
from bnn_equiv.model.network import Data
from tests.learners.helpers import KEY, dataset, fit, make_settings, ridge, rms
from tests.manual.pages import text

pytestmark = pytest.mark.usefixtures("float64")
LINEAR = {"p": 3, "activation": "linear", "second_layer": "ones", "penalty": 0.5}


def test_erm_is_ridge_for_a_linear_network_with_a_fixed_last_layer():
    data = dataset(20, 5)
    found = fit("erm", data, **LINEAR)
    assert found.converged
    assert found.predictions[-1] == pytest.approx(ridge(data, 0.5), abs=1e-4)


@pytest.mark.parametrize("method", ["erm", "sgd"])
def test_descent_trains_biases_in_units_of_their_prior(method):
    data, model = dataset(20, 5), {"bias_variance": (0.5, 0), "prior_variance": (2, 0.7)}
    X, X_new = (np.sqrt(0.7) * np.insert(np.sqrt(2) * x, 0, np.sqrt(0.5), 1) for x in data[::2])
    steps = {"learning_rate": 0.5, "minibatch": 20}
    found = fit(method, data._replace(y=data.y + 1), **LINEAR, **model, **steps)
    assert found.predictions[-1] == pytest.approx(ridge(Data(X, data.y + 1, X_new), 0.5), abs=1e-4)


def test_the_mean_field_moves_the_bias_of_the_output_at_a_rate_that_is_free_of_p():
    """The last layer is too faint to matter, so each step closes the share 2ησ² of the gap."""
    data, model = dataset(20, 5), {"p": 9, "bias_variance": (0, 0.5), "prior_variance": (1, 1e-8)}
    found = fit("mean-field", data, **model, learning_rate=0.2, marks=[0, 1]).predictions
    assert found[1] - data.y.mean() == pytest.approx(0.8 * (found[0] - data.y.mean()), abs=1e-5)


def test_erm_does_not_call_an_interpolator_converged_before_a_small_decay_has_acted():
    data = dataset(4, 8)
    found = fit("erm", data, **LINEAR | {"penalty": 1e-7})
    assert found.converged
    assert found.predictions[-1] == pytest.approx(ridge(data, 1e-7), abs=0.01)


@pytest.mark.thorough
def test_erm_ends_where_the_gradient_vanishes_and_sgd_comes_to_it_at_a_small_step():
    data, options = dataset(20, 5), {"p": 1, "penalty": 0.3}
    best = fit("erm", data, **options)
    assert best.found["gradient"] < 1e-6
    # With one unit the predictions give the weights away, and the gradient can be had by hand.

    def miss(x):
        return x[0] * np.tanh(data.X_test @ x[1:]) - best.predictions[-1]

    a, *w = least_squares(miss, np.append(1, np.linalg.lstsq(data.X, data.y)[0])).x
    units = np.tanh(data.X @ w)
    residuals = data.y - a * units
    assert residuals @ units == pytest.approx(0.3 * a, abs=1e-4)
    assert (residuals * a * (1 - units**2)) @ data.X == pytest.approx(0.3 * np.array(w), abs=1e-4)

    large, small = (
        fit("sgd", data, **options, minibatch=4, learning_rate=rate, steps=round(1000 / rate))
        for rate in (0.5, 0.005)
    )
    misses = [rms(each.predictions[-1] - best.predictions[-1]) for each in (small, large)]
    assert misses[0] < 0.02 < misses[1]
    assert not fit("erm", data, **options, steps=2).converged


def test_adam_comes_there_too_and_a_large_step_diverges():
    data = dataset(20, 5)
    found = fit(
        "sgd", data, **LINEAR, optimizer="adam", learning_rate=0.003, minibatch=20, steps=5000
    )
    assert found.predictions[-1] == pytest.approx(ridge(data, 0.5), abs=5e-3)
    assert found.training_errors[-1] < found.training_errors[0]
    assert not found.diverged
    assert fit("sgd", data, **LINEAR, learning_rate=100).diverged


@pytest.mark.parametrize("update", ["sgd", "minibatch", "adam", "mean-field"])
def test_one_step_is_the_update_that_the_manual_states(update):
    n, d, p, rate, penalty = 6, 3, 4, 0.2, 0.7
    X, y, X_test = dataset(n, d)
    options = {"p": p, "learning_rate": rate, "marks": [0, 1]}
    if update == "minibatch":  # Of equal samples, any minibatch has the gradient of them all.
        X, y = X[[0] * n], y[[0] * n]
    method, width = ("mean-field", p) if update == "mean-field" else ("sgd", np.sqrt(p))
    if method == "sgd":
        options |= {"penalty": penalty, "minibatch": 2 if update == "minibatch" else n}
        options |= {"optimizer": "adam" if update == "adam" else "sgd"}
    found = fit(method, Data(X, y, X_test), **options).predictions

    W, a = map(np.asarray, initial(make_settings(method, d=d, n=n, p=p).model, KEY))
    units = np.tanh(X @ W.T)
    residuals = y - units @ a / width
    # These are Σ (y − ŷ)∇ŷ, in W and in a.
    pulls = (residuals[:, None] * a * (1 - units**2)).T @ X / width, residuals @ units / width
    moved = []
    for theta, pull in zip((W, a), pulls, strict=True):
        g = penalty / n * theta - pull / n
        steps = {"adam": -rate * g / (abs(g) + 1e-8), "mean-field": 2 * rate * p / n * pull}
        moved.append(theta + steps.get(update, -rate * g))
    expected = [np.tanh(X_test @ V.T) @ b / width for V, b in ((W, a), moved)]
    assert found == pytest.approx(np.array(expected), abs=1e-10)
    stated = {
        "adam": r"\eta \, g / (\lvert g \rvert + 10^{-8})",
        "mean-field": r"\frac{2 \eta p}{n}",
    }
    assert stated.get(update, r"\frac{\lambda}{n} \theta - \frac{1}{B}") in text("train")


def one_pass(data, a, W, step):
    """Each sample once, with each unit's gradient multiplied by p."""
    for x, y in zip(data.X, data.y, strict=True):
        z = W @ x
        push = 2 * step * (y - np.mean(a * special.erf(z)))
        a, W = (
            a + push * special.erf(z),
            W + np.outer(push * a * np.exp(-(z**2)), x) * 2 / np.pi**0.5,
        )
    return special.erf(data.X_test @ W.T) @ a / len(a)


@pytest.mark.thorough
def test_one_pass_sgd_approaches_the_mean_field_as_p_grows_and_the_step_shrinks():
    rng, time = np.random.default_rng(3), 8.0
    X = rng.normal(size=(2050, 2)) / np.sqrt(2)
    data = Data(X[50:], np.sin(2 * X[50:] @ [1.0, -0.5]), X[:50])
    options = {"p": 1000, "activation": "erf", "learning_rate": time / 80, "marks": [0, 80]}
    start, limit = fit("mean-field", data, **options).predictions

    def distance(p, steps):
        runs = []
        for _ in range(4):
            rows = rng.integers(2000, size=steps)
            fresh = Data(data.X[rows], data.y[rows], data.X_test)
            runs.append(one_pass(fresh, rng.normal(size=p), rng.normal(size=(p, 2)), time / steps))
        return rms(np.array(runs) - limit)

    assert distance(1000, 4000) < distance(10, 40) / 5
    assert distance(1000, 4000) < 0.1 * rms(limit - start)
