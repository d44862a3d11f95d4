import io
from dataclasses import replace

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

import bnn_equiv
from tests.helpers import STORED


def test_the_table_shows_every_estimate_the_path_and_the_warnings(stored):
    text = repr(replace(stored, status="unreliable", warnings=["Too short."]))
    shown = [*stored.estimates.values(), *(point["A1"] for point in stored.path[1:-1])]
    assert all(str(estimate) in text for estimate in shown)
    assert text.endswith("status: unreliable\nwarning: Too short.")


def test_a_users_text_stays_text(stored):
    name = r"<script>$\nonsense{$.py:phi"
    named = replace(stored, config=stored.config | {"activation": name})
    assert "<script>" not in named._repr_html_()
    assert "&lt;script&gt;" in named._repr_html_()
    drawn = named.plot(Figure()).figure
    drawn.savefig(io.BytesIO())
    assert name in drawn.get_suptitle()


def test_a_target_column_is_no_estimate_whose_error_is_target_se():
    fit = bnn_equiv.load(STORED.with_name("format_1_sample"))
    both = [replace(fit, config=fit.config | {"target": x, "target_se": 0.1}) for x in ("y", 2)]
    assert all(each.text() == fit.text() for each in both)
    ax = bnn_equiv.plot_error(both, Figure().subplots(), x="p")
    assert [each.get_label() for each in ax.containers] == [
        f"network, held out, target = {x}" for x in (2, "y")
    ]


def test_the_figure_draws_the_path_and_both_errors(stored):
    first = stored.plot()
    path, errors = first.figure.axes
    pyplot.close(first.figure)
    expected = [(point["t"], point["free_entropy"].value) for point in stored.path]
    np.testing.assert_allclose(path.containers[0][0].get_xydata(), expected)
    drawn = [container[0].get_ydata()[0] for container in errors.containers]
    assert drawn == [stored.estimates[name].value for name in ("network_error", "glm_error")]


def test_plot_uses_the_given_axes_and_marks_an_unreliable_run(stored):
    ax = Figure().subplots()
    assert replace(stored, status="unreliable", path=[]).plot(ax) is ax
    assert ax.get_ylabel() == "mean squared Bayes error"
    assert "UNRELIABLE" in ax.get_title()


def test_a_run_without_estimates_can_still_be_shown(stored):
    empty = replace(stored, estimates={}, path=[], diagnostics={})
    assert "No estimates" in repr(empty)
    assert "not measured" in empty.plot(Figure()).get_title()


def test_the_figure_explains_an_r_hat_that_did_not_judge_the_run():
    fit = bnn_equiv.load(STORED.with_name("format_1_sample"))
    apart = {"network": fit.diagnostics["network"] | {"rhat": 1.9, "error_share": 0.03}}
    for status, explained in ("ok", True), ("unreliable", False):
        figure = replace(fit, diagnostics=apart, status=status).plot(Figure()).figure
        assert ("different modes" in figure.axes[1].get_title()) == explained
