"""`train` on a table, against closed forms in NumPy."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bnn_equiv
from bnn_equiv import ConfigError
from tests.helpers import PLAIN
from tests.learners.test_regression import relu_moments
from tests.oracles import Known, assert_agrees, mean_of
from tests.sample import exact
from tests.sample.tables import HELD_OUT, NOISE, OPTIONS, TRAINING, WIDTH, standardized

TABLES = {"data": TRAINING, "predict": HELD_OUT}
SCALE = TRAINING["y"].std(ddof=0)
X, Y, X_NEW = standardized()
Y_NEW = (HELD_OUT["y"].to_numpy() - TRAINING["y"].mean()) / SCALE


def gaussian_process(K):
    """The squared errors and the variances at the test rows, in the user's units."""
    n = len(Y)
    gains = np.linalg.solve(K[:n, :n] + NOISE * np.eye(n), K[:n, n:])
    variances = np.diag(K[n:, n:] - K[n:, :n] @ gains)
    return SCALE**2 * (Y_NEW - Y @ gains) ** 2, SCALE**2 * variances


def mean_label(X, y):
    return lambda new: np.full(len(new), y.mean())


def test_nngp_meets_its_closed_form_and_differences_are_paired(tmp_path):
    options = OPTIONS | {"activation": "relu", "prior_variance": (2, 0.7), "bayes": False}
    result = bnn_equiv.train(**TABLES, **options, method=["nngp", mean_label], out=tmp_path)
    inputs = np.vstack([X, X_NEW])
    errors, variances = gaussian_process(0.7 * relu_moments(2 * inputs @ inputs.T / 3)[0])
    expected = {
        "nngp_error": errors,
        "nngp_gibbs_error": errors + variances,
        "zero_error": SCALE**2 * Y_NEW**2,
        "mean_label_minus_nngp": SCALE**2 * Y_NEW**2 - errors,
    }
    for found in result, bnn_equiv.load(tmp_path):
        for name, rows in expected.items():
            assert tuple(found.estimates[name].values()) == pytest.approx(mean_of(rows), rel=1e-6)
        assert found.records["nngp_error"].to_numpy() == pytest.approx(errors, rel=1e-6)
        assert found.to_dict()["datasets"] == 1
    assert "inputs: 'age', 'dose', 'mass'" in result.text()


def test_learners_see_a_sorted_table_shuffled():
    seen = []

    def spy(X, y):
        seen.append(y)
        return mean_label(X, y)

    table = pd.DataFrame({"x": np.linspace(-1, 1, 40), "y": np.repeat([-1.0, 1.0], 20)})
    bnn_equiv.train(data=table, predict=table, method=spy, bayes=False, quiet=True)
    assert sorted(seen[-1]) == table["y"].tolist()
    assert set(seen[-1][-10:]) == {-1, 1}


def test_left_out_columns_change_no_score():
    options = OPTIONS | {"bayes": False}
    plain = bnn_equiv.train(**TABLES, **options).estimates
    remarked = {
        name: table.assign(remark="seen twice, once late") for name, table in TABLES.items()
    }
    for choice in {"drop": "remark"}, {"columns": "mass,2,dose", "target": "y"}:
        assert bnn_equiv.train(**remarked, **choice, **options).estimates == plain


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": TRAINING}, "give the test rows"),
        ({"predict": HELD_OUT}, "training rows of your own"),
        (TABLES | {"predict": HELD_OUT.drop(columns="y")}, "with their labels"),
        (TABLES | {"datasets": 8}, "one dataset"),
        (TABLES | {"method": "gamp-rie"}, "standard Gaussian inputs"),
        (TABLES | {"columns": "age", "drop": "mass"}, "not both"),
        ({"drop": "mass"}, "data of your own"),
    ],
)
def test_what_has_no_meaning_is_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        bnn_equiv.train(**options, quiet=True)


@pytest.mark.thorough
def test_a_sweep_over_the_width_meets_the_quadrature_with_paired_differences(tmp_path):
    options = {k: x for k, x in OPTIONS.items() if k != "p"} | {"target_rel_se": 0.006}
    methods, widths = "nngp,renormalised-kernel", [1, WIDTH]
    study = bnn_equiv.sweep(
        job="train", grid={"p": widths}, **TABLES, **options, method=methods, out=tmp_path
    )
    assert study.status == "ok"
    inputs, biases = np.vstack([X, X_NEW]), []
    for p, result in zip(widths, study.results.values(), strict=True):
        known = exact.linear_network(X, Y, X_NEW, p, NOISE)
        biases.append(SCALE**2 * (Y_NEW - [each.value for each in known.means]) ** 2)
        gibbs = biases[-1] + SCALE**2 * (known.sds**2 - NOISE)
        for name, rows in {"network_error": biases[-1], "network_gibbs_error": gibbs}.items():
            found = Known(result.estimates[name].value, result.monte_carlo_se[name])
            assert_agrees(found, Known(rows.mean()), max_se=0.01 * rows.mean())
        K = result.diagnostics["renormalised_kernel"]["Q"] * inputs @ inputs.T / 3
        found = result.records["renormalised_kernel_gibbs_error"].to_numpy()
        assert found == pytest.approx(sum(gaussian_process(K)), rel=1e-6)

    report = bnn_equiv.report(tmp_path)
    (change,) = json.loads(report.to_json())["differences"]
    assert (change["x"], change["from"], change["to"]) == ("p", 1, WIDTH)
    paired, known = change["estimates"]["network_error"], mean_of(biases[1] - biases[0])
    noise = np.hypot(*(x.monte_carlo_se["network_error"] for x in study.results.values()))
    assert abs(paired["value"] - known.value) < 4 * noise
    narrow, wide = (each.records["network_error"] for each in study.results.values())
    assert paired["se"] == pytest.approx(np.hypot((wide - narrow).sem(), noise))
    assert paired["se"] < result.estimates["network_error"].se / 5
    assert change["estimates"]["nngp_error"] == {"value": 0, "se": 0}
    assert report.figure("learners").axes[1].get_ylabel() == "mean squared Gibbs error"


@pytest.mark.parametrize("grid", [{"prior_variance": [1, 2]}, {"drop": ["age", "dose"]}])
def test_points_are_paired_though_their_noises_or_columns_differ(grid):
    options = {k: x for k, x in OPTIONS.items() if k not in grid} | {
        "noise": "auto",
        "bayes": False,
    }
    study = bnn_equiv.sweep(job="train", grid=grid, **TABLES, **options)
    first, second = study.results.values()
    (change,) = bnn_equiv.report(study).differences
    expected = mean_of(second.records["ridge_error"] - first.records["ridge_error"])
    assert tuple(change["estimates"]["ridge_error"].values()) == pytest.approx(expected)
    assert bnn_equiv.report(first, replace(second, status="unreliable")).differences == []


@pytest.mark.thorough
def test_the_distance_of_the_bayes_predictor_from_itself_is_0_within_its_error():
    """With a fixed last layer, a linear network is its NNGP. All rows share the chains' noise."""
    rows = np.random.default_rng(0).normal(size=(2012, 4))
    data, test = ((each[:, 1:], each[:, 0]) for each in (rows[:12], rows[12:]))
    model = PLAIN | {"p": 2, "activation": "linear", "second_layer": "ones", "noise": 0.1}
    model["prior_variance"] = 2, 0.25
    for seed in range(3):
        result = bnn_equiv.train(
            data=data, predict=test, method="nngp", seed=seed, quiet=True, **model
        )
        assert_agrees(result.estimates["nngp_distance"], Known(0), max_se=1e-4)
