"""Options in; a result, a table and a figure out."""

import json
import re
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

from bnn_equiv import load
from bnn_equiv.api import theory
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.formulas import replica
from tests.formulas import own
from tests.helpers import STORED, run_python

PHASE_RETRIEVAL = {"activation": "linear", "readout": "abs", "noise": 0}


def test_alpha_is_used_exactly_in_every_form(tmp_path):
    (tmp_path / "a.toml").write_text("alpha = [0.51, 2]\nd = 3")
    expected = [theory(alpha=0.51).theory["error"], theory(n=6, d=3).theory["error"]]
    forms = "0.51, 2", (0.51, 2), np.array([0.51, 2])
    for result in theory(tmp_path / "a.toml"), *(theory(alpha=form, d=3) for form in forms):
        assert result.theory["alpha"] == [0.51, 2]
        assert result.theory["error"] == result.records["error"].tolist() == expected
        assert result.records.index.name == "point"
    assert theory(alpha=[2]).theory["error"] == expected[1:]
    assert theory(alpha=np.array(2.0)).theory["error"] == expected[1]


def test_the_widths_set_the_depth_and_the_rate():
    repeated, listed = theory(depth=2, readout="tanh").theory, theory(p="64,4", n=16).theory
    assert repeated["rho"] == listed["rho"] < theory().theory["rho"]
    assert listed["rate_2025"] == pytest.approx((1 + 2 + 4) / 2)
    assert repeated["outside_2023"] == ["there is more than one hidden layer"]
    assert repeated["outside_2025"] == []


@pytest.mark.parametrize(
    "options",
    [{}, {"p": [8, 4], "alpha": [1, 2]}, {"depth": 3, "width_ratio": 2}, {"model": "committee"}],
)
def test_a_results_config_gives_the_result_again(options):
    first = theory(**options)
    again = theory(**json.loads(first.to_json())["config"])
    assert (again.config, again.theory) == (first.config, first.theory)


def test_what_is_infinite_is_absent_and_the_json_is_strict():
    single, several = (theory(alpha=a, **PHASE_RETRIEVAL) for a in (1.1, [0.8, 1.1]))
    assert "free_entropy" not in json.loads(single.to_json())["theory"]
    listed = json.loads(several.to_json())["theory"]
    assert [value is None for value in listed["free_entropy"]] == [False, True]
    assert "mutual_information" not in listed
    assert single.status == several.status == "ok"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        *(({"alpha": bad}, "alpha") for bad in (-1, [], "1,,2", [1, np.nan], [[1]], True, {1: 2})),
        ({"alpha": 1, "n": 3}, "alpha"),
        ({"noise": -0.1}, "noise"),
        ({"noise": 1e-20}, "noise"),
        ({"p": "8,0"}, "p"),
        ({"p": "8,4", "depth": 3}, "depth"),
        ({"depth": 0}, "depth"),
        ({"width_ratio": 1e-3}, "width_ratio"),
        ({"activation": "linear", "gain": 1e6, "depth": 9}, "gain"),
        ({"activation": "sin", "gain": 1e6}, "gain"),
        ({"flip": 2}, "flip"),
        ({"readout": "absolute"}, "readout"),
        ({"datasets": 4}, "datasets"),
        ({"model": "comittee"}, "model"),
        ({"model": "committee", "p": 3}, "p"),
        ({"model": "committee", "noise": 0.1}, "noise"),
        ({"model": "committee", "activation": "tanh"}, "activation"),
        ({"model": "committee", "width_ratio": 1}, "width_ratio"),
    ],
)
def test_bad_input_names_its_option(options, named):
    with pytest.raises(ConfigError) as error:
        theory(**options)
    assert named in error.value.options


def test_the_options_need_no_jax():
    assert (
        run_python("import sys, bnn_equiv.config.theory; print('jax' in sys.modules)") == "False\n"
    )


def test_quadratures_that_disagree_make_the_result_unreliable(monkeypatch):
    monkeypatch.setattr(replica, "ORDERS", (8, 12))
    result = theory(readout=own.Laplace)
    assert result.status == "unreliable"
    assert "not converged at alpha = 2" in result.warnings[0]
    assert result.theory["accuracy"] > 1e-5


def test_a_point_without_values_is_unreliable_and_can_still_be_shown():
    result = theory(readout=lambda s: jnp.sin(1e5 * s), alpha=[1, 2], quiet=True)
    assert (result.status, "error" in result.theory) == ("unreliable", False)
    assert "status: unreliable" in repr(result)
    result.plot(Figure().subplots())


def test_the_table_and_the_figure_show_both_branches():
    assert "Bayes-optimal" in repr(theory(alpha=1.1, **PHASE_RETRIEVAL))
    result, ax = theory(alpha=[1.1, 0.8], **PHASE_RETRIEVAL), Figure().subplots()
    assert f"{result.theory['gamp_error'][0]:.6g}" in repr(result)
    result.plot(ax)
    drawn = [list(line.get_ydata()) for line in ax.lines]
    assert drawn == [result.theory[key][::-1] for key in ("error", "gamp_error")]


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ({"readout": "probit", "flip": 0.5}, ["mutual_information", "overlap"]),
        ({"readout": "tanh", "flip": 0.5}, ["overlap"]),
        ({"model": "extensive", "activation": "relu", "alpha": 0}, ["quadratic_overlap"]),
    ],
)
def test_what_is_zero_is_stored_as_zero(options, keys):
    values = theory(**{"second_layer": "ones"} | options).theory
    assert [values[key] for key in keys] == [0] * len(keys)


def test_a_value_keeps_the_digits_that_its_quadrature_supports():
    """Laplace noise has a kink, so that its quadrature gives only about five digits."""
    values = theory(readout=own.Laplace).theory
    assert [x for x in (values["overlap"], values["free_entropy"]) if round(x, 8) != x] == []
    committee = theory(model="committee", alpha=1).theory
    assert committee["overlap_self"] == committee["overlap_cross"]


def test_a_transition_keeps_its_range_when_that_of_the_error_is_lost_in_rounding():
    model = {"model": "extensive", "activation": "relu", "second_layer": "ones", "width_ratio": 0.5}
    values = theory(**model, noise=1e-12, quadratic_alpha=1).theory
    assert values["transition_quadratic_alpha_upper"] > values["transition_quadratic_alpha"]


@pytest.mark.parametrize(
    ("readout", "years"), [("tanh", ["2023", "2025"]), ("identity", ["2025"]), ("probit", [])]
)
def test_the_bounds_that_apply_share_one_line(readout, years):
    result, measured = theory(readout=readout), load(STORED)
    measured = replace(measured, command="error", theory=result.theory)
    for text in result.text(), measured.text():
        lines = [line for line in text.splitlines() if "gap in f|" in line]
        assert [re.findall(r"bound of (\d+)", line) for line in lines] == [years] * bool(years)
