"""Reports on results that are made up, so that what they must show is known."""

import json
import xml.etree.ElementTree as ET
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import bnn_equiv
from bnn_equiv import ConfigError, report
from bnn_equiv.cli.main import main
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.reports.series import Entry
from tests.helpers import STORED, run_python


def made_up(stored, d, alpha=2, slope=-1.0, status="ok", **config):
    gap, n = Estimate(0.3 * d**slope, 0.003 * d**slope), round(alpha * d)
    return replace(
        stored,
        status=status,
        config=stored.config | {"d": d, "p": d, "n": n, "seed": 1000 * n + d} | config,
        estimates=stored.estimates
        | {"free_entropy_gap": gap, "error_gap": Estimate(-gap.value, gap.se)},
        theory=stored.theory | {"rate_2023": 2.0, "rate_2025": d**-0.5},
    )


@pytest.fixture
def sizes(stored):
    return [made_up(stored, d) for d in (8, 16, 32, 64)]


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def bars(container):
    """The middle and the half length of each error bar."""
    ends = np.array(container.lines[2][0].get_segments())[..., 1]
    return ends.mean(axis=1), np.ptp(ends, axis=1) / 2


def test_the_gap_has_its_fit_both_proved_slopes_and_marks_what_is_unreliable(stored, sizes, ax):
    results = [*sizes, made_up(stored, 128, slope=0, status="unreliable")]
    assert bnn_equiv.plot_gap(results, ax) is ax
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    fit, cross, line, old, new = legend(ax)
    assert line == "fitted power law"
    assert fit.startswith("exponent -1.0000 ± 0.0065, χ²/dof 0.0/2")
    assert ("slope -0.50" in new, "0.00 (not for this case)" in old) == (True, True)
    assert [x.get_xdata().tolist() for x in ax.lines if x.get_label() == cross] == [[128]]
    values, errors = bars(ax.containers[0])
    assert values[:4] == pytest.approx(0.3 / np.array([8, 16, 32, 64]))
    assert errors == pytest.approx(values / 100)


def test_the_figures_of_a_gap_draw_its_prediction_and_can_show_d_times_the_gap(sizes):
    def predicted(result):
        gap = -0.28 / result.config["d"]
        own = {"error_gap": gap, "error_gap_coefficient": -0.28}
        return replace(result, theory=result.theory | own | {"free_entropy_gap_path": [0.1, 0]})

    def lines(ax):
        return [x.get_ydata() for x in ax.lines if x.get_linestyle() == "-." and len(x.get_ydata())]

    results, (plain, scaled, path) = [*map(predicted, sizes)], Figure().subplots(3)
    bnn_equiv.plot_gap(results, plain, quantity="error_gap")
    np.testing.assert_allclose(lines(plain), [0.28 / np.array([8, 16, 32, 64])])
    assert "predicted to first order in 1/d (heuristic)" in legend(plain)
    bnn_equiv.plot_gap(results, scaled, quantity="error_gap", times_d=True)
    np.testing.assert_allclose(lines(scaled), [[-0.28] * 4])
    np.testing.assert_allclose(bars(scaled.containers[0]), [[-0.3] * 4, [0.003] * 4])
    assert (scaled.get_yscale(), scaled.get_ylabel()) == ("linear", "d × gap in error")
    glm = results[0].path[-1]["free_entropy"].value
    np.testing.assert_allclose(lines(bnn_equiv.plot_path(results[0], path)), [[glm + 0.1, glm]])
    assert [*report(results).drawings][:3] == ["gap", "error_gap", "gap_times_d"]


def test_d_times_the_gap_is_not_predicted_where_only_the_coefficient_is_known(sizes):
    own = [{"error_gap_coefficient": -0.28} for _ in sizes]
    for theory, result in zip(own[1:], sizes[1:], strict=True):
        theory["error_gap"] = -0.28 / result.config["d"]
    results = [replace(x, theory=x.theory | more) for x, more in zip(sizes, own, strict=True)]
    ax = bnn_equiv.plot_gap(results, Figure().subplots(), quantity="error_gap", times_d=True)
    drawn = [d for line in ax.lines if line.get_linestyle() == "-." for d in line.get_xdata()]
    assert drawn == [16, 32, 64]


@pytest.mark.parametrize(
    ("asked", "planned", "named"),
    [
        ("annealing", "general", "annealing"),
        ("auto", "general", "general"),
        ("annealing", "mismatch", "mismatch"),
    ],
)
def test_the_table_names_the_estimator_that_ran(stored, asked, planned, named):
    config = stored.config | {"estimator": asked, "student_model": "network"}
    config |= {"teacher_p": stored.config["p"] + (planned == "mismatch")}
    result = replace(stored, config=config, plan=stored.plan | {"estimator": planned})
    assert f"{named} estimator" in result.text()


@pytest.mark.parametrize(
    ("teacher", "fingerprints", "name"),
    [
        ({}, {}, "Bayes error"),
        ({"p": [3, 3], "depth": 2, "teacher_p": 3, "teacher_model": "network"}, {}, "Bayes error"),
        ({"p": [3, 4], "depth": 2, "teacher_p": [3, 4]}, {}, "Bayes error"),
        ({"teacher_noise": 7.0}, {}, "test error"),
        ({"teacher_model": "glm"}, {}, "test error"),
        ({"activation": "f", "teacher_activation": "f"}, {"teacher_activation": [1]}, "test error"),
    ],
)
def test_only_a_teacher_like_the_student_gives_a_bayes_error(stored, teacher, fingerprints, name):
    result = replace(stored, config=stored.config | teacher, fingerprints=fingerprints, path=[])
    assert result.plot(Figure()).get_ylabel() == f"mean squared {name}"


def test_other_problems_get_fits_of_their_own_and_a_repeat_does_not_count_twice(stored, sizes):
    others = [made_up(stored, d, alpha=4, slope=-0.5) for d in (8, 16, 32)]
    made = report(sizes, others, sizes[0], figure="gap")
    fits = {fit["series"]: (round(fit["exponent"].value, 6), fit["dof"]) for fit in made.fits}
    assert fits == {"alpha = 2": (-1, 2), "alpha = 4": (-0.5, 1)}
    assert "1 results repeat" in made.warnings[0]
    joined = " ".join(report(sizes, others, figure="gap", group_by="noise").warnings)
    assert "no power law fits" in joined
    assert "differ in alpha" in joined


def test_functions_are_told_apart_by_their_values_and_not_by_their_names(stored):
    def own(d, name, value):
        result = made_up(stored, d, slope=-value, activation=name)
        return replace(result, fingerprints={"activation": [value]})

    results = [
        own(8, "a.py:f", 1),
        own(16, "moved/a.py:f", 1),
        *(own(d, "a.py:f", 2) for d in (8, 16)),
    ]
    fits = {x["series"]: round(x["exponent"].value, 6) for x in report(results, figure="gap").fits}
    assert fits == {"activation = a.py:f": -1, "activation = a.py:f #2": -2}


def test_a_point_lies_at_the_ratio_that_was_run_and_not_at_the_one_asked_for(stored, ax):
    def asked(d, alpha):
        return Entry.of("", made_up(stored, d, alpha).to_dict(), None, {"alpha": alpha})

    bnn_equiv.plot_error([asked(8, 0.3), asked(8, 0.7)], ax)
    assert ax.containers[0].lines[0].get_xdata().tolist() == [0.25, 0.75]
    (warning,) = report([asked(8, 0.3), asked(16, 0.3)], figure="gap").warnings
    assert "alpha range from 0.25 to 0.3125" in warning


def test_the_replica_curve_runs_between_the_points(stored, ax):
    bnn_equiv.plot_error([made_up(stored, 8, alpha) for alpha in (0.5, 1, 4)], ax)
    assert legend(ax) == ["network", "GLM", "replica formula, d → ∞"]
    alphas, errors = max((line.get_data() for line in ax.lines), key=lambda xy: len(xy[0]))
    assert (alphas[0], alphas[-1], len(alphas) >= 33) == (0.5, 4, True)
    # The ridge error of Marchenko and Pastur's law, in closed form.
    signal, noise = stored.theory["rho"] ** 2, 0.3 + stored.theory["epsilon"]
    b = noise + signal * (alphas - 1)
    assert errors == pytest.approx(noise + (np.sqrt(b**2 + 4 * signal * noise) - b) / 2, rel=1e-6)


def test_the_path_the_terms_and_the_diagnostics_show_the_stored_numbers(stored):
    path, terms, rhat = Figure().subplots(3)
    f = [point["free_entropy"] for point in stored.path]
    drawn = bars(bnn_equiv.plot_path(STORED, path).containers[0])
    assert np.transpose(drawn) == pytest.approx(np.array([[x.value, x.se] for x in f]))
    assert legend(bnn_equiv.plot_terms(stored, terms)) == ["A₁", "A₂", "A₃", "B", "df/dt"]
    assert bars(terms.containers[2])[0] == pytest.approx([x["A3"].value for x in stored.path[1:-1]])
    values, errors = bars(bnn_equiv.plot_diagnostics(stored, rhat, metric="rhat").containers[0])
    column = stored.records["network/rhat"]
    assert (values[0], errors[0]) == pytest.approx((column.mean(), column.sem()))


def test_a_folder_gets_every_figure_and_table_and_users_text_stays_text(stored, sizes, tmp_path):
    name = r"=$\x$ <b>|_&%.py:f"
    results = [*sizes, *(made_up(stored, d, activation=name) for d in (8, 16))]
    made = report(results, out=tmp_path)
    assert [*made.drawings] == ["gap", "error_gap", "error", "path", "diagnostics"]
    assert len(made.files) == len(list(tmp_path.iterdir())) == 18
    assert (tmp_path / "gap.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "gap.png").read_bytes().startswith(b"\x89PNG")
    assert ET.parse(tmp_path / "gap.svg").getroot().tag.endswith("svg")
    table = pd.read_csv(tmp_path / "table.csv")
    assert table["activation"].iloc[-1] == f"'{name}"
    assert table["error_gap"][0] == -0.3 / 8
    assert r"=\$\\x\$ \<b\>\|\_\&%.py:f" in (tmp_path / "table.md").read_text(encoding="utf-8")
    latex = (tmp_path / "table.tex").read_text()
    assert r"=\$\textbackslash{}x\$ \textless{}b\textgreater{}\textbar{}\_\&\%.py:f" in latex
    assert r"$-0.03750 \pm 0.00038$" in latex


@pytest.mark.parametrize("kind", ["pdf", "svg", "png", "md", "csv", "tex"])
def test_a_report_replaces_its_own_file_but_not_the_users(stored, tmp_path, kind):
    file = tmp_path / f"paper.{kind}"
    file.write_text("mine")
    with pytest.raises(ConfigError, match="no report wrote it"):
        report(stored, figure="path", out=file)
    assert file.read_text() == "mine"
    report(stored, figure="path", out=file, overwrite=True)
    assert report(stored, figure="path", out=file).files == [str(file)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "no such folder"),
        ([STORED, "--figure", "gaps"], "Did you mean 'gap'"),
        ([STORED, "--x", "alhpa"], "--x: the results have no key 'alhpa'. Did you mean 'alpha'"),
        ([STORED, "--group-by", "colour"], "--group-by"),
        ([STORED, "--figure", "gap", "--x", "readout", "--fit"], "logarithmic axis"),
        ([STORED, "--out", "figure.jpg"], ".pdf, .svg, .png"),
        ([STORED.with_name("format_1_theory"), "--figure", "path"], "needs results of compare"),
        ([STORED.with_name("format_1_checkpoint")], "is unfinished"),
    ],
)
def test_bad_input_is_named(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(main, ["report", *map(str, arguments)])
    assert (done.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert message in done.stderr


def test_results_of_every_command_can_be_reported_together(tmp_path):
    arguments = ["report", str(STORED.parent), "--json", "--out", str(tmp_path / "all.png")]
    done = CliRunner().invoke(main, arguments)
    assert done.exit_code == 0, done.stderr
    assert len(json.loads(done.stdout)["results"]) == 5  # The theory has two values of α.
    assert "1 partial" in done.stderr


def test_a_table_needs_no_jax():
    code = f"import sys, bnn_equiv; bnn_equiv.report({str(STORED)!r}); print('jax' in sys.modules)"
    assert run_python(code) == "False\n"
