"""The studies' page, tables and configs agree, and their fits are right."""

import re
from importlib import import_module
from itertools import chain

import numpy as np
import pandas as pd
import pytest

import bnn_equiv
import studies
from studies import fits, headline, limits, page, prediction, tables
from studies.__main__ import judge, run
from tests.manual.pages import PAGES, text

SWEEPS = [x for name in studies.NAMES for x in import_module(f"studies.{name}").SWEEPS]


QUOTED = r"−?[\d.]+ ± [\d.]+|(?<= = )[\d.]+/\d+|(?<=χ² = )\d+\.\d+|(?<=takes )\d+ minutes"
"""These are estimates, values of χ² and times."""


@pytest.mark.parametrize("name", studies.NAMES)
def test_the_page_quotes_what_the_stored_tables_give(name, tmp_path, capsys):
    assert run([name, "--stored", "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    sections = [x for page in PAGES for x in text(page).split("\n## ")]
    quoted = [re.findall(QUOTED, x) for x in sections if f"`scripts/study {name}` takes" in x]
    assert quoted
    assert [x for x in chain(*quoted) if x not in printed] == []
    for file in tmp_path.glob("*.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(file), tables.stored(file.stem), rtol=1e-4)


@pytest.mark.parametrize("name", SWEEPS)
def test_a_config_makes_the_points_of_its_stored_table(name):
    planned = bnn_equiv.sweep(tables.config(name), dry_run=True).manifest.points
    stored = tables.stored(name)
    assert {(x.options["seed"], x.options["datasets"]) for x in planned} == set(
        zip(stored["seed"], stored["datasets"], strict=True)
    )


def test_up_to_keeps_the_small_points_of_a_grid_or_a_list():
    for name, sizes in ("headline", {8, 16}), ("inputs", {16}), ("readouts", {24}):
        more = tables.up_to(name, max(sizes) + 1)
        assert set(bnn_equiv.sweep(tables.config(name), dry_run=True, **more).records["d"]) == sizes
    for name in "headline", "inputs", "readouts":
        with pytest.raises(bnn_equiv.ConfigError, match="no point with d of 7 or less"):
            tables.up_to(name, 7)


def test_too_few_points_for_a_fit_are_said_to_be_so():
    few = {name: tables.stored(name).head(2) for name in headline.SWEEPS}
    assert headline.findings(**few)[-1].count("too few sizes") == 12
    table, verdict = prediction.checks("", {"one": few["headline"].head(1)}, page.GAPS)
    assert table.count("unresolved") == 2
    assert "too few sizes" in verdict


def test_an_extrapolation_takes_the_three_largest_sizes():
    d = np.array([5, 40, 10, 20])
    table = pd.DataFrame({"d": d, "y": 0.25 / d - 0.7 / d**2 + (d == 5), "y_se": 0.01})
    assert fits.extrapolate(table.assign(status="ok"), "y").limit.value == pytest.approx(0.25)


def test_an_extrapolation_through_two_reliable_sizes_is_richardsons():
    d, errors = np.array([10, 20, 40]), np.array([0.003, 0.002, 0.001])
    gaps = 0.25 / d - 0.7 / d**2 + [0, 0, 1]
    table = pd.DataFrame({"d": d, "y": gaps, "y_se": errors, "status": ["ok", "ok", "unreliable"]})
    limit = fits.extrapolate(table, "y").limit
    assert (limit.value, limit.se) == pytest.approx((0.25, np.hypot(10 * 0.003, 2 * 20 * 0.002)))


@pytest.mark.parametrize("name", ["extrapolated", "bounded", "depth", "extensions"])
def test_the_stored_gaps_extrapolate_to_the_formula(name):
    table = tables.stored(name).eval("alpha = n / d").eval("gamma = p / d")
    model = [x for x in (*prediction.MODEL, "alpha", "gamma") if x in table and x not in page.SIZES]
    for _, rows in table.groupby(model):
        for gap in page.GAPS:
            line, predicted = prediction.Check.of(rows, gap)
            assert abs(line.limit.value - predicted) < 3 * line.limit.se < 3 * 0.05 * abs(predicted)


@pytest.mark.parametrize(
    ("name", "predicted"),
    [("headline", 12), ("widths", 66), ("readouts", 15), ("depth", 12), ("entropy", 0)],
)
def test_a_gap_is_predicted_only_where_the_stored_ones_bear_it_out(name, predicted):
    shared = {"gain": 2, "second_layer": "ones"} if name == "entropy" else {}
    ratios = []
    for row in tables.stored(name).to_dict("records"):
        options = {key: row[key] for key in (*prediction.MODEL, "n") if key in row}
        theory = bnn_equiv.theory(**options, **shared, quiet=True).theory
        ratios += [row[gap] / theory[gap] for gap in page.GAPS if gap in row and gap in theory]
    assert len(ratios) == predicted
    assert [ratio for ratio in ratios if not 0.8 < ratio < 1.2] == []


def test_a_shifted_estimate_shows_as_a_deviation():
    table = tables.stored("path")
    assert set(tables.deviations("path", table)) == {0}
    table.loc[2, "A1"] += 10 * table.loc[2, "A1_se"]
    assert sorted(tables.deviations("path", table))[-2:] == pytest.approx([0, 10 / 2**0.5])


def test_a_rerun_fails_if_an_estimate_is_off_or_lost_or_unreliable():
    table = tables.stored("headline")
    off = table.assign(error_gap=table["error_gap"] + 6 * table["error_gap_se"])
    lost = table.drop(columns=["error_gap", "error_gap_se"])
    reruns = table, off, lost, table.assign(error_gap_se=np.nan), table.assign(status="unreliable")
    assert [judge({"headline": each}) for each in reruns] == [0, 1, 1, 1, 3]


def test_a_sum_is_fitted_as_numpy_fits_a_polynomial_and_leaves_unreliable_rows_out():
    random = np.random.default_rng(0)
    x, errors = np.arange(1.0, 10), random.uniform(0.1, 0.3, 9)
    y = 2 - x + 3 * errors * random.normal(size=9)
    table = pd.DataFrame({"y": y, "y_se": errors, "status": [*["ok"] * 8, "unreliable"]})
    fit = fits.sum_of({"slope": x, "offset": x**0}, table, "y")
    best, covariance = np.polyfit(x[:8], y[:8], 1, w=1 / errors[:8], cov=True)
    assert fit.chi2 > fit.dof == 6
    assert [each.value for each in fit.coefficients.values()] == pytest.approx(best)
    assert [each.se**2 for each in fit.coefficients.values()] == pytest.approx(np.diag(covariance))
    assert fits.sum_of({"slope": x, "twice": 2 * x}, table, "y") is None


def test_the_glm_without_an_intercept_is_linear_regression_with_the_rest_of_relu_as_noise():
    relu, noise = tables.stored("relu").head(1), 0.1 + 1 / 4
    n, d = relu.loc[0, ["n", "d"]]
    X = np.random.default_rng(0).normal(size=(20_000, n, d)) / np.sqrt(d)
    spectrum = np.linalg.eigvalsh(X.mT @ X) / 4 / noise
    samples = {
        "error": noise + np.mean(1 / (1 + spectrum), axis=1) / 4,
        "free_entropy": -np.log(2 * np.pi * np.e * noise) / 2 - np.log1p(spectrum).sum(1) / 2 / n,
    }
    row = limits.without_intercept(relu).iloc[0]
    for name, values in samples.items():
        glm, se = row[f"network_{name}"] - row[f"{name}_gap"], values.std() / len(values) ** 0.5
        assert abs(glm - values.mean()) < 4 * se < 0.002
