"""The manual's example: a real table, against cross-validated ridge."""

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_diabetes
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bnn_equiv
from tests.oracles import mean_of

pytestmark = pytest.mark.thorough


def test_held_out_rows_are_predicted_as_well_as_by_ridge_and_covered():
    table = load_diabetes(as_frame=True, scaled=False).frame
    train, test = table[:342], table[342:]
    result = bnn_equiv.sample(
        data=train, predict=test, standardize=True, noise="auto", evidence=False, quiet=True
    )
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.geomspace(1e-3, 1e4, 50)))
    ridge.fit(train.drop(columns="target"), train["target"])

    y = test["target"].to_numpy()
    mean, sd = (np.array([each[key] for each in result.predictions]) for key in ("mean", "sd"))
    errors, rivals = (y - mean) ** 2, (y - ridge.predict(test.drop(columns="target"))) ** 2
    excess, covered = mean_of(errors - rivals), np.sum(abs(y - mean) <= 1.96 * sd)
    assert (result.status, result.warnings) == ("ok", [])
    assert excess.value <= 2 * excess.se <= 0.1 * rivals.mean()
    assert stats.binomtest(covered, len(y), 0.95).pvalue > 0.01
    value, se = mean_of(errors)
    expected = value, np.hypot(se, result.monte_carlo_se["test_error"])
    assert np.allclose(list(result.estimates["test_error"].values()), expected)
    assert result.estimates["test_coverage"].value == covered / len(y)
