"""The general figure, and what `report` draws unasked. The results are made up."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path

import bnn_equiv
from bnn_equiv import ConfigError, report
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.reports.marks import Panel, Point, draw
from bnn_equiv.reports.series import Entry, split
from tests.helpers import STORED
from tests.reports.test_command import bars, legend, made_up

ALPHAS = 0.5, 1, 2, 4


def swept(results, key):
    return [Entry.of("", each.to_dict(), lambda x=each: x, swept=[key]) for each in results]


def with_estimates(result, **values):
    own = {name: Estimate(value, abs(value) / 50) for name, value in values.items()}
    return replace(result, estimates=result.estimates | own)


def drawn(made, name):
    return made.figure(name).axes[0]


def curves(ax, dashes):
    found = (line for line in ax.lines if line.get_linestyle() == dashes)
    return [line.get_xydata().T for line in found if len(line.get_xdata())]


@pytest.fixture
def over_alpha(stored):
    """Results of `error`, whose gap changes its sign."""
    base = replace(stored, command="error", path=[])
    results = [with_estimates(made_up(base, 8, x), error_gap=(x - 3) / 100) for x in ALPHAS]
    for each in results:
        del each.estimates["free_entropy_gap"]
    return swept(results, "alpha")


@pytest.mark.parametrize(
    ("options", "name"),
    [({}, "gap"), ({"figure": "error_gap"}, "error_gap"), ({"y": "error_gap"}, "figure")],
)
def test_a_gap_against_alpha_keeps_its_sign_and_gets_no_power_law(over_alpha, options, name):
    made = report(over_alpha, **options)
    ax = drawn(made, name)
    assert (ax.get_xlabel(), ax.get_xscale(), ax.get_yscale()) == ("α = n/d", "linear", "linear")
    assert ax.containers[0].lines[0].get_xdata().tolist() == list(ALPHAS)
    assert bars(ax.containers[0])[0] == pytest.approx([-0.025, -0.02, -0.01, 0.01])
    assert made.fits == []
    assert options or [*made.drawings] == ["error", "gap", "diagnostics"]


def test_scales_and_the_fit_follow_the_user(stored, over_alpha):
    sizes = [made_up(stored, d) for d in (8, 16, 32)]
    (fit,) = report(sizes, y="error_gap").fits
    assert (fit["x"], fit["exponent"].value) == ("d", pytest.approx(-1))
    assert legend(drawn(report(sizes, y="error_gap"), "figure"))[0].startswith("negative: exponent")

    plain = report(sizes, y="error_gap", no_fit=True, yscale="linear", xscale="linear")
    ax = drawn(plain, "figure")
    assert (plain.fits, ax.get_xscale(), ax.get_yscale()) == ([], "linear", "linear")
    assert bars(ax.containers[0])[0] == pytest.approx([-0.3 / d for d in (8, 16, 32)])

    ax = bnn_equiv.plot(over_alpha, Figure().subplots(), y="error_gap", yscale="log")
    assert ax.get_ylabel() == "|gap in error|"
    assert "open: the other sign" in legend(ax)
    assert [each["x"] for each in report(over_alpha[:3], y="error_gap", fit=True).fits] == ["alpha"]


def test_a_named_figure_fits_against_the_noise_and_any_quantity_against_a_size(stored):
    noisy = [with_estimates(made_up(stored, 8, noise=x), free_entropy_gap=1 / x) for x in (1, 4)]
    assert report(noisy).fits == []
    assert report(noisy, figure="gap").fits[0]["exponent"].value == pytest.approx(-1)
    sizes = [with_estimates(made_up(stored, d), network_error=d**-2) for d in (2, 4)]
    ax = bnn_equiv.plot_gap(sizes, Figure().subplots(), quantity="network_error")
    assert legend(ax)[0].startswith("network: exponent -2.0")


def test_results_that_lack_a_key_or_a_numeric_width_do_not_stop_a_report(stored):
    fit = bnn_equiv.load(STORED.with_name("format_1_sample"))
    made = report(stored, fit, group_by="estimator")
    assert "error" in made.drawings
    assert "The figure evidence is left out" in made.warnings[0]
    deep = report([made_up(stored, 8, p=[k, k + 1], depth=2) for k in (2, 3)], y="error_gap")
    assert bars(drawn(deep, "figure").containers[0])[0] == pytest.approx([-0.3 / 8] * 2)


def test_deep_networks_of_different_widths_are_series_of_their_own(stored):
    widths = [8, 4], [16, 8]
    results = [made_up(stored, 8, alpha, p=p, depth=2) for p in widths for alpha in (1, 2)]
    found = split(swept(results, "alpha"), "alpha")
    assert sorted(each.label for each in found) == ["p = [16, 8]", "p = [8, 4]"]
    assert [list(each.x) for each in found] == [[1, 2]] * 2


def test_the_predicted_gap_is_solved_between_the_points(over_alpha):
    linear = {"activation": "linear", "noise": 0.3, "d": 16, "p": 16}
    theories = [bnn_equiv.theory(alpha=x, **linear).theory for x in ALPHAS]
    entries = [
        replace(entry, config=entry.config | linear, theory=theory)
        for entry, theory in zip(over_alpha, theories, strict=True)
    ]
    ((alphas, gaps),) = curves(bnn_equiv.plot(entries, Figure().subplots(), y="error_gap"), "-.")
    assert len(alphas) >= 33
    assert np.interp(ALPHAS, alphas, gaps) == pytest.approx(
        [x["error_gap"] for x in theories], rel=0.02
    )


def test_a_sweep_of_sample_shows_the_test_error_against_the_width():
    fit = bnn_equiv.load(STORED.with_name("format_1_sample"))
    results = [
        with_estimates(replace(fit, config=fit.config | {"p": p}), test_error=1 / p) for p in (2, 4)
    ]
    for made in report(swept(results, "p")), report(results, x="p", figure="error"):
        ax = drawn(made, next(iter(made.drawings)))
        assert (ax.get_xlabel(), ax.get_ylabel()) == ("width p", "mean squared test error")
        assert bars(ax.containers[0])[0] == pytest.approx([0.5, 0.25])
    assert [*report(results).drawings] == ["error", "evidence", "diagnostics"]


def test_the_misclassification_is_drawn_and_tabulated_like_the_error(over_alpha, tmp_path):
    wrong = {"network_misclassification": 0.25, "glm_misclassification": 0.3}
    entries = [with_estimates(each, **wrong, misclassification_gap=-0.05) for each in over_alpha]
    made = report(entries)
    both, gap = made.figure("misclassification").axes
    assert legend(both)[:2] == ["network", "GLM"]
    assert [bars(each)[0][0] for each in (*both.containers, *gap.containers)] == pytest.approx(
        [0.25, 0.3, -0.05]
    )
    made.save(tmp_path / "table.tex")
    assert r"$0.2500 \pm 0.0050$" in (tmp_path / "table.tex").read_text()
    assert "-0.0500 ± 0.0010" in made.text()


def test_a_table_shows_the_chosen_keys_with_their_theory(stored):
    head, row = report(stored, y="free_entropy").text().splitlines()[:2]
    sides = " ".join(f"{side} free entropy" for side in ("network", "GLM", "replica"))
    assert " ".join(head.split()) == f"d p n {sides} status"
    assert str(stored.estimates["network_free_entropy"]) in row
    assert f"{stored.theory['free_entropy']:.6g}" in row


def test_a_result_of_theory_is_a_line_and_a_row_for_each_alpha():
    limit = bnn_equiv.theory(alpha=[4, 1, 2])
    made = report(limit, y="error")
    ((alphas, errors),) = curves(drawn(made, "figure"), "--")
    assert alphas.tolist() == [1, 2, 4]
    assert errors.tolist() == sorted(limit.theory["error"], reverse=True)
    for table in made, report(limit):
        assert table.records["theory_error"].tolist() == limit.theory["error"]


def test_a_limit_that_two_results_share_at_one_place_is_still_seen(stored):
    again = replace(stored, config=stored.config | {"seed": 7})
    ax = bnn_equiv.plot_error([stored, again], Figure().subplots())
    (stroke,) = (each for each in ax.collections if each.get_label() == "replica formula, d → ∞")
    assert stroke.get_offsets().tolist() == [[1.5, stored.theory["error"]]]


def test_one_size_gets_no_power_law_and_a_gap_that_was_not_measured_is_not_the_default(over_alpha):
    predicted = replace(over_alpha[0], theory=over_alpha[0].theory | {"free_entropy_gap": 0.1})
    ax = bnn_equiv.plot(predicted, Figure().subplots())
    assert (ax.get_ylabel(), ax.get_yscale(), ax.get_legend()) == ("gap in error", "linear", None)
    assert bars(ax.containers[0])[0] == pytest.approx([-0.025])


def test_a_long_legend_leaves_the_panels_their_room(stored):
    other = {"activation": "erf", "gain": 2, "second_layer": "ones", "side_information": 1}
    results = [made_up(stored, 8), made_up(stored, 8, **other)]
    figure = report(results, figure="diagnostics", x="d").figure()
    figure.draw_without_rendering()
    for ax in figure.axes:
        assert ax.get_position().width > 0.25
        assert ax.get_legend().get_window_extent().y0 >= ax.bbox.y1


def test_an_entry_of_an_observable_and_a_users_text_can_be_drawn(stored):
    names = r"$\x$.py:f", "b.py:f"
    results = [with_estimates(made_up(stored, 8, activation=x), **{"Q[0,1]": 2}) for x in names]
    figure = report(results, y="Q[0,1],error_gap", x="activation").figure()
    figure.draw_without_rendering()
    assert legend(figure.axes[0]) == ["Q[0,1]", "gap in error"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": "eror_gap"}, "Did you mean 'error_gap'"),
        ({"y": "error", "figure": "gap"}, "not both"),
        ({"figure": "path", "yscale": "log"}, "axes of its own"),
        ({"figure": "error", "fit": True}, "has no fit"),
        ({"y": "error", "x": "readout", "xscale": "log"}, "numbers above 0"),
    ],
)
def test_bad_input_is_named(stored, options, message):
    with pytest.raises(ConfigError, match=message):
        report(stored, **options)


@pytest.mark.parametrize("crowded", [False, True])
def test_a_legend_covers_neither_a_bar_nor_the_title(crowded):
    # A legend of one line would fit in the margin above the bars.
    points = [Point("", name, x, x, 100.0 * crowded) for name in "abc" for x in range(20)]
    ax = draw([Panel(points, "x", "y", "linear", title="a title")], Figure(), "")
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    bars = [bar for each in ax.collections for bar in each.get_segments()]
    assert not any(Path(ax.transData.transform(x)).intersects_bbox(box, False) for x in bars)
    assert (box.y0 > ax.bbox.y1, box.y1 < ax.title.get_window_extent().y0) == (crowded, True)
