"""Results of several commands, models and releases in one figure."""

import tarfile
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from matplotlib.figure import Figure

import bnn_equiv
from bnn_equiv import ConfigError, report
from bnn_equiv.config.commands import FIGURES
from bnn_equiv.formulas.summary import summarise
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.reports.plots import PRESETS
from tests.helpers import STORED
from tests.reports.test_command import bars, legend

ALPHAS = [0.5, 1, 2, 4]
NAMES = ["activation = relu", "activation = tanh", "Bayes", "ridge", "replica formula, d → ∞"]


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    for name in "57ac519", "0143523":
        with tarfile.open(STORED.with_name(f"release_{name}.tar.xz")) as archive:
            archive.extractall(folder / name, filter="data")
    return folder


@pytest.fixture(scope="module")
def fig(releases):
    """A sweep of `train` at d = 16. Its Bayes errors are made up as the limit, and ridge's as
    0.002 more, each ± 0.003."""
    base, results = bnn_equiv.load(releases / "57ac519" / "train"), []
    for activation, alpha in product(("relu", "tanh"), ALPHAS):
        model = {"d": 16, "p": 16, "n": int(16 * alpha), "activation": activation, "noise": 0.1}
        theory = bnn_equiv.theory(**model, quiet=True).theory
        bayes, ridge = (Estimate(theory["error"] + more, 0.003) for more in (0, 0.002))
        errors = {"network": bayes, "ridge": ridge, "test": ridge, "zero": Estimate(0.6, 0.01)}
        own = {
            "config": base.config | model | {"method": "ridge", "intercept": True},
            "plan": base.plan | {"methods": ["ridge"]},
            "estimates": {f"{side}_error": each for side, each in errors.items()},
        }
        results.append(replace(base, theory=theory, curves={}, status="ok", **own))
    return results


def curves(ax):
    return [x for x in ax.lines if x.get_linestyle() == "--" and len(x.get_xdata())]


@pytest.mark.parametrize(
    "options", [{"figure": "learners"}, {"figure": "error"}, {"y": "network_error,ridge_error"}]
)
def test_bayes_ridge_and_the_theory_have_one_colour_for_each_activation(fig, options):
    ax = report(fig, x="alpha", **options).figure().axes[0]
    assert (legend(ax), ax.get_ylabel()) == (NAMES, "mean squared test error")
    points, (relu, tanh) = [each[0] for each in ax.containers], curves(ax)
    assert relu.get_color() != tanh.get_color()
    assert [x.get_color() for x in points] == [relu.get_color()] * 2 + [tanh.get_color()] * 2
    assert [x.get_marker() for x in points] == ["o", "s", "o", "s"]
    for curve, bayes in (relu, points[0]), (tanh, points[2]):
        assert len(curve.get_xdata()) > 30
        assert np.interp(ALPHAS, *curve.get_data()) == pytest.approx(bayes.get_ydata(), rel=1e-6)


def test_a_result_of_theory_joins_the_measurements_of_its_model(fig):
    limit = bnn_equiv.theory(alpha=[3, 6], quiet=True)
    other = bnn_equiv.theory(alpha=[3, 6], activation="erf", quiet=True)
    ax = report(fig, limit, other, y="error", x="alpha").figure().axes[0]
    assert sorted(legend(ax)) == sorted([*NAMES, "activation = erf"])
    erf, _, tanh = curves(ax)
    assert len({each.get_color() for each in curves(ax)}) == 3
    assert erf.get_ydata().tolist() == other.theory["error"]
    assert tanh.get_color() == ax.containers[2][0].get_color()
    assert tanh.get_xydata()[-1] == pytest.approx([6, limit.theory["error"][1]])


def test_the_first_method_is_called_by_its_name(fig):
    ax = bnn_equiv.plot(fig[4:], Figure().subplots(), y="test_error")
    assert legend(ax) == ["ridge", "replica formula, d → ∞"]


def test_bars_that_overlap_are_set_apart_and_keep_their_numbers(fig):
    def shifts(results):
        figure = report(results, figure="learners").figure()
        figure.draw_without_rendering()
        (ax,), at = figure.axes, (1, 0.3)
        assert all(each[0].get_xdata().tolist() == ALPHAS for each in ax.containers)
        assert bars(ax.containers[1])[1] == pytest.approx([0.003] * 4)
        parts = (part for each in ax.containers for part in (each[0], each[2][0]))
        dots = [x.get_transform().transform(at)[0] - ax.transData.transform(at)[0] for x in parts]
        return np.array(dots) * 72 / figure.dpi

    assert shifts(fig[4:]) == pytest.approx([-2.5, -2.5, 2.5, 2.5])
    far = {"ridge_error": Estimate(0.5, 0.003)}
    assert not shifts([replace(x, estimates=x.estimates | far) for x in fig[4:]]).any()


@pytest.mark.parametrize("apart", [0, 0.002])
def test_precise_points_keep_their_place_beside_a_steep_theory(fig, apart):
    def precise(result):
        errors = {"network_error": 0, "ridge_error": apart}
        own = {k: Estimate(result.theory["error"] + more, 1e-4) for k, more in errors.items()}
        return replace(result, estimates=result.estimates | own)

    (ax,) = report([*map(precise, fig[4:])], figure="learners").figure().axes
    bayes, ridge = (each[0] for each in ax.containers)
    assert bayes.get_transform() == ridge.get_transform() == ax.transData
    assert ridge.get_markerfacecolor()[3] < 0.5  # The marker under it shows.


def test_a_limit_that_several_sizes_share_is_drawn_once(fig):
    def doubled(result):
        return replace(result, config=result.config | {k: 2 * result.config[k] for k in "dpn"})

    ax = bnn_equiv.plot_learners([*fig[4:], *map(doubled, fig[4:])], Figure().subplots(), x="alpha")
    (curve,) = curves(ax)
    assert curve.get_color() not in {each[0].get_color() for each in ax.containers}


def test_the_curve_of_an_old_result_is_that_of_its_own_model(releases):
    """That release gave the GLM of a ReLU network no intercept."""
    old = bnn_equiv.load(releases / "0143523" / "relu")
    more = replace(old, config=old.config | {"n": 2 * old.config["n"]})
    (curve,) = curves(bnn_equiv.plot_error([old, more], Figure().subplots(), x="alpha"))
    assert len(curve.get_xdata()) > 30
    assert curve.get_ydata()[0] == pytest.approx(old.theory["error"], rel=1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("release", "missing"),
    [
        ("57ac519", {"learning_curve", "trace"}),
        ("0143523", {"learning_curve", "trace", "gep", "misclassification"}),
    ],
)
def test_every_figure_draws_what_a_release_stored(releases, release, missing):
    assert {*PRESETS} == {*FIGURES}
    drawn, folder = set(), releases / release
    for name in FIGURES:
        with suppress(ConfigError):
            assert all(ax.has_data() for ax in report(folder, figure=name).figure().axes)
            drawn.add(name)
    assert {*FIGURES} - drawn == missing
    for file in folder.glob("*/result.nc"):
        assert bnn_equiv.load(file.parent).plot(Figure().subplots()).has_data()


def test_the_binary_perceptron_jumps_at_its_published_transitions():
    """The weights can be recovered from α = 1.245, and GAMP finds them from 1.493."""
    model = {"model": "perceptron", "weights": "rademacher", "readout": "sign", "noise": 0}
    result = bnn_equiv.theory(**model, alpha=[1, 1.2, 1.3, 1.4, 1.6, 1.7], quiet=True)
    ax = result.plot(Figure().subplots())
    lines = {x.get_label(): x.get_xydata() for x in ax.lines}
    jumps = [lines[name][0, 0] for name in ("transition", "GAMP's transition")]
    assert jumps == pytest.approx([1.245, 1.493], abs=1e-3)
    assert [each.get_text() for each in ax.texts] == ["1.245", "1.493"]
    bayes, gamp = (lines[f"{name}, perceptron"] for name in ("replica formula", "limit of GAMP"))
    assert bayes[np.isnan(bayes[:, 1]), 0].tolist() == jumps[:1]
    assert gamp[np.isfinite(gamp[:, 1]), 0].tolist() == [1.2, 1.3, 1.4]


def test_runs_of_one_unit_are_drawn_with_the_perceptrons_limit_and_its_jump(fig):
    law = {"weights": "rademacher", "noise": 0.05}
    unit = {"d": 40, "p": 1, "second_layer": "ones", "activation": "linear"} | law
    theories = {n: summarise(bnn_equiv.problem(**unit, n=n))[0] for n in (8, 40)}
    runs = [
        replace(fig[0], config=fig[0].config | unit | {"n": n}, theory=theory)
        for n, theory in theories.items()
    ]
    ax = bnn_equiv.plot_error(runs, Figure().subplots(), x="alpha")
    lines = {x.get_label(): x.get_xydata() for x in ax.lines}
    known = bnn_equiv.theory(model="perceptron", alpha=[0.2, 1], **law, quiet=True).theory
    curve = lines["replica formula, perceptron"]
    assert len(curve) > 30
    assert curve[[0, -1], 1] == pytest.approx(known["error"], rel=1e-6)
    jumps = [*curve[np.isnan(curve[:, 1]), 0], lines["transition"][0, 0]]
    assert jumps == pytest.approx([known["transition_alpha"]] * 2, rel=1e-6)
    text = report(runs).text()
    assert "perceptron's limit" in text
    assert "GLM's limiting error" in text
    assert "replica error" not in text
    assert "GAMP's limit" in report(runs, y="error").text()


def test_a_figure_says_what_is_fixed_and_a_table_gives_the_bayes_error_no_method(fig):
    assert report(fig).figure().get_suptitle() == "d = 16, p = 16, noise 0.1, identity readout"
    other = replace(fig[0], config=fig[0].config | {"method": "gamp"})
    for y, named in ("network_error", False), ("test_error", True):
        assert ("method" in report(other, fig[1], y=y).text()) == named
