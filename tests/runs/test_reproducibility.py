"""A record depends on the config, the seed and its index, and on nothing else."""

import re
import sys

import jax
import pandas as pd
import pytest

import bnn_equiv
from bnn_equiv.execution.executor import forget_programs
from tests.helpers import TINY, compilations, make_sampler, run_python


@pytest.mark.thorough
def test_records_run_apart_equal_those_run_together_at_two_batch_sizes():
    def records(**options):
        return bnn_equiv.compare(**TINY, precision="float64", **options).records

    whole = records(datasets=16)
    assert list(whole.index) == list(range(16))
    for batch_size in None, 3:
        parts = [records(datasets=8, first_dataset=k, batch_size=batch_size) for k in (0, 8)]
        pd.testing.assert_frame_equal(pd.concat(parts), whole, rtol=1e-6, atol=1e-8)


@pytest.mark.thorough
def test_so_do_those_of_the_general_estimators_where_not_every_dataset_is_checked():
    def records(first, count):
        return bnn_equiv.compare(
            **TINY, readout="tanh", first_dataset=first, datasets=count
        ).records

    parts = pd.concat([records(28, 5), records(33, 3), records(36, 8)])
    pd.testing.assert_frame_equal(parts, records(28, 16), rtol=1e-4, atol=1e-5)


def test_progress_changes_no_number_and_another_seed_does(capsys):
    quiet = bnn_equiv.compare(**TINY, datasets=40)
    assert capsys.readouterr() == ("", "")
    shown = bnn_equiv.compare(**TINY | {"quiet": False}, datasets=40)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert re.search(r"^\[\d\d:\d\d\] sampling: .* about \d\d:\d\d left$", printed.err, re.M)
    assert "\r" not in printed.err
    pd.testing.assert_frame_equal(shown.records, quiet.records, check_exact=True)
    other = bnn_equiv.compare(**TINY, datasets=40, seed=1)
    assert (other.records["error_gap"] != quiet.records["error_gap"]).all()


def test_error_gives_the_errors_of_compare_and_nothing_else():
    errors, both = bnn_equiv.error(**TINY, datasets=40), bnn_equiv.compare(**TINY, datasets=40)
    assert {"network_error", "glm_error", "error_gap"} <= errors.estimates.keys()
    assert all("error" in name for name in errors.estimates)
    assert errors.estimates == {name: both.estimates[name] for name in errors.estimates}
    assert "path" not in errors.to_dict()


@pytest.mark.thorough
def test_a_shape_compiles_once_for_all_t_noise_gain_and_lengths():
    shape = TINY | {"n": 2, "datasets": 4}
    forget_programs()  # Another n may have filled its bucket.
    with compilations() as names:
        bnn_equiv.compare(**shape)
        first = list(names)
        for noise, t_nodes, gain in (0.02, 20, 1.0), (2.0, 1, 0.5), (0.5, 7, 1.2):
            changes = {"noise": noise, "t_nodes": t_nodes, "gain": gain, "seed": t_nodes}
            result = bnn_equiv.compare(**shape | changes, draws=9 + t_nodes, leapfrog_steps=t_nodes)
            assert len(result.path) == t_nodes + 2
    programs = ("begin", "_advance", "_over_rows")
    assert [sum(program in name for name in first) for program in programs] == [1, 1, 1]
    # A new gain can give the quadrature on the host a new shape, and so compile a lone tanh.
    assert set(names[len(first) :]) <= {"jit(tanh)"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits the mappings")
def test_programs_are_dropped_only_when_the_mappings_run_short():
    printed = run_python(
        "import jax; from bnn_equiv.numerics.programs import make_room\n"
        "double = jax.jit(lambda x: print('traced') or 2 * x)\n"
        "double(1); make_room(); double(1); print('short'); make_room(10); double(1)"
    )
    assert printed.split() == ["traced", "short", "traced"]


def test_every_product_asks_for_full_precision():
    for program, arguments in make_sampler(**TINY).executor.calls().values():
        text = program.lower(*arguments).as_text()
        products = [line for line in text.splitlines() if "dot_general" in line]
        assert products
        assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)


def test_a_run_leaves_the_settings_of_jax_as_they_were():
    before = dict(jax.config.values)
    bnn_equiv.error(**TINY, precision="float64", datasets=2)
    assert jax.config.values == before
    assert jax.numpy.zeros(1).dtype == "float32"


@pytest.mark.thorough
def test_float32_agrees_with_float64_and_ignores_the_callers_x64():
    with jax.enable_x64(True):
        single = bnn_equiv.compare(**TINY, datasets=40)
    double = bnn_equiv.compare(**TINY, datasets=40, precision="float64")
    assert (single.plan["precision"], double.plan["precision"]) == ("float32", "float64")
    for name in "error_gap", "free_entropy_gap":
        assert (single.records[name] - double.records[name]).abs().median() < 1e-5
