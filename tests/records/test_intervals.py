"""Error bars and their checks, on values of a known law."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bnn_equiv import Result
from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.resolve import resolve
from bnn_equiv.diagnostics.checks import heavy_tails, impossible, tied
from bnn_equiv.estimators.process import glm_error_moments
from bnn_equiv.records.averaging import (
    Safeguards,
    Scatter,
    average,
    estimates,
    normal,
    tail_shape,
    with_tail,
)
from bnn_equiv.runs.context import Work
from tests.helpers import TINY, make_problem

RUNS = 2000


def scores(law, count, pilot=0):
    """The share of runs whose interval covers the mean, and that over five standard errors off."""
    values = law.rvs((RUNS, count + pilot), random_state=0)
    found = [average(x[:count], Scatter.of(x[count:]) if pilot else None) for x in values]
    value, se, low, high = np.array([[x.value, x.se, *x.interval] for x in found]).T
    mean = law.mean()
    return np.mean((low < mean) & (mean < high)), np.mean(abs(value - mean) > 5 * se)


@pytest.mark.parametrize(
    ("law", "count"),
    [(stats.norm(), 2), (stats.norm(), 5), (stats.norm(), 200), (stats.chi2(1), 32)],
)
def test_the_interval_covers_95_percent(law, count):
    assert abs(scores(law, count)[0] - 0.95) < 4 * np.sqrt(0.95 * 0.05 / RUNS)


def test_the_pilots_values_keep_a_short_run_from_a_small_error_bar():
    assert scores(stats.chi2(1), 4)[1] > 0.05
    covered, far = scores(stats.chi2(1), 4, pilot=32)
    assert covered > 0.95
    assert far < 0.002


@pytest.mark.parametrize("seed", range(5))
def test_pooled_moments_are_those_of_all_values_and_a_mirror_image_has_the_mirrored_interval(seed):
    rng = np.random.default_rng(seed)
    a, b = 1e120 * rng.exponential(size=(2, 3 + seed))
    both = np.concatenate([a, b[1:]])
    expected = len(both), both.mean(), both.var(), stats.skew(both / 1e120)
    assert Scatter.of(a).pooled(Scatter.of(b[1:])) == pytest.approx(expected)
    assert average(-a).interval == pytest.approx(-np.array(average(a).interval)[::-1])
    assert average(a, Scatter.of(b)).value == a.mean()


def test_intervals_are_stored_beside_the_estimates_and_an_older_result_has_none(stored):
    x = average(np.array([1.0, 3.0]))
    path, curves = [{"t": 0}, {"t": 1, "f": x}], {"sgd": [{"step": 1, "error": x}]}
    result = Result("gep", "ok", estimates={"x": x}, path=path, curves=curves)
    data, student = json.loads(result.to_json()), pytest.approx([-10.7062, 14.7062], abs=1e-4)
    assert data["estimates"] == {"x": {"value": 2.0, "se": 1.0}}
    assert data["intervals"] == {
        "estimates": {"x": student},
        "path": [{}, {"f": student}],
        "curves": {"sgd": [{"error": student}]},
    }
    again = Result.from_dict(data, result.records)
    assert again.path[1]["f"].interval == again.estimates["x"].interval == x.interval
    assert again.to_dict() == data
    assert "intervals" not in stored.to_dict()


@pytest.mark.parametrize("count", [2, 3])
def test_the_variance_of_ln_z_has_a_real_error_bar_or_is_absent(count):
    values = np.random.default_rng(0).normal(size=(count, 2))
    found = estimates(pd.DataFrame(values, columns=["glm.forward", "glm.reverse"]))
    assert [x.se > 0 for x in found.values()] == [True] * (count - 2)


@pytest.mark.parametrize("shape", [0.3, 1.0])
def test_hills_estimate_finds_a_pareto_shape(shape):
    values = stats.pareto(1 / shape).rvs(10**6, random_state=0)
    values = np.concatenate([values, -values])
    assert abs(tail_shape(values) / shape - 1) < 4 / len(values) ** 0.25


def verdicts(law, count):
    tables = (pd.DataFrame({"error_gap": x}) for x in law.rvs((200, count), random_state=0))
    return np.mean([any(x.serious for x in heavy_tails(table)) for table in tables])


def test_a_tail_far_too_heavy_for_a_mean_is_mostly_unreliable_and_a_light_one_is_not():
    assert verdicts(stats.pareto(0.4), 128) > 0.6
    assert verdicts(stats.expon(), 64) == verdicts(stats.chi2(1), 128) == 0


def test_a_single_dataset_that_carries_the_variance_is_named():
    values = np.random.default_rng(0).normal(size=128)
    values[77] = 30
    (finding,) = heavy_tails(pd.DataFrame({"network_error": values}))
    assert not finding.serious
    assert finding.text.startswith("Dataset 77 alone gives")


@pytest.mark.parametrize(
    ("name", "value", "se", "alarms"),
    [
        ("network_error", -0.105, 0.02, 1),
        ("network_error", -0.105, 0.2, 1),
        ("network_error", 0.005, 0.001, 1),
        ("network_error", 0.009, 0.001, 0),
        ("glm_error", 0.01 - 1e-12, 0, 0),
        ("error_gap", -1, 0.001, 0),
        ("glm_misclassification", 1.1, 0.01, 1),
        ("network_mutual_information", -0.1, 0.01, 1),
    ],
)
def test_an_estimate_well_outside_its_range_is_an_alarm(name, value, se, alarms):
    assert sum(x.serious for x in impossible({name: normal(value, se)}, 0.01)) == alarms


def test_two_datasets_that_agree_by_chance_are_no_alarm():
    close = average(np.array([-0.011, -0.009]))
    assert close.value < -9 * close.se
    assert list(impossible({"glm_mutual_information": close}, 0.01)) == []


def test_records_that_differ_by_rounding_have_no_tail():
    values = np.append(np.full(63, 0.1), 0.1 + 1e-8)
    assert list(heavy_tails(pd.DataFrame({"glm_error": values}))) == []


def test_a_run_whose_error_is_below_the_noise_is_unreliable(stored):
    config = resolve(None, TINY | {"datasets": len(stored.records)})
    records = stored.records.assign(network_error=stored.records["network_error"] / 100)
    result = COMMANDS["compare"].run(config, Work(stored.plan, records, 0.0))
    assert result.status == "unreliable"
    assert any(f"cannot be below {config.noise:g}" in text for text in result.warnings)


def test_the_interval_of_records_that_mostly_tie_allows_for_a_kind_that_none_has_shown():
    """A tenth of the datasets have an error of 1, so most runs of five show only zeros."""
    runs = np.random.default_rng(0).random((500, 5)) < 0.1
    found = []
    for values in runs.astype(float):
        records = pd.DataFrame({"network_error": values})
        guards = Safeguards(tied=tied(records, 4, exact_glm=True))
        found.append(estimates(records, guards)["network_error"])
    assert all(x.interval[0] < 0.1 < x.interval[1] and x.se > 0 for x in found)
    assert np.mean(~runs.any(axis=1)) > 0.5


def test_only_errors_that_tie_by_chance_are_lumpy():
    smooth = np.random.default_rng(0).random(40)
    records = pd.DataFrame({"network_error": smooth, "glm_error": 1.0})
    assert tied(records, 4, exact_glm=True) == {}
    assert tied(records, 4, exact_glm=False) == {"glm_error": 1, "error_gap": 1}


def test_a_rare_dataset_moves_a_free_entropy_by_a_nat_and_an_error_by_1_whatever_its_name():
    ends = ["network_free_entropy", "network_free_entropy_lower"]
    records = pd.DataFrame(1.0, range(8), [*ends, "free_entropy_error"])
    found = tied(records, 4, ["free_entropy_error"], exact_glm=True)
    assert found == dict.fromkeys([*ends, "free_entropy_gap"], 1 / 4) | {"free_entropy_error": 1}


def test_the_glms_tail_has_the_spread_of_plain_linear_algebra_and_widens_only_short_runs():
    X = np.random.default_rng(0).normal(size=(200_000, 3, 3)) / 3**0.5
    errors = 1e-4 + np.mean(1e-4 / (1e-4 + np.linalg.eigvalsh(X.mT @ X)), axis=1)
    known = glm_error_moments(make_problem(d=3, p=2, n=3, activation="linear", noise=1e-4))
    # The sd of 16,384 such values has a relative standard error of 3%.
    assert known.sd == pytest.approx(errors.std(), rel=0.12)
    assert glm_error_moments(make_problem(d=3, p=2, n=3, noise=1e-4)) is None

    runs = errors.reshape(-1, 20)[:RUNS]
    plain = [average(x) for x in runs]
    guarded = [with_tail(x, 20, known) for x in plain]
    far = [np.mean([abs(x.value - errors.mean()) > 5 * x.se for x in y]) for y in (plain, guarded)]
    assert far[0] > 0.1
    assert far[1] == 0
    assert with_tail(normal(1, 1e-9), 10**4, known) == normal(1, 1e-9)
