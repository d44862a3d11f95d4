"""A run goes on from work of another stamp with a new plan, and remakes none of its records."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bnn_equiv
from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.resolve import resolve
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.results.checkpoint import read_checkpoint, write_checkpoint
from bnn_equiv.results.migrations import STAMP
from bnn_equiv.sweeps import points
from tests.helpers import TINY


@pytest.fixture(scope="module")
def whole():
    return bnn_equiv.compare(**TINY, datasets=40, t_nodes=2)


def of_other_code(result, rows, stamp="0.1.9", **tuning):
    """Its records are marked, and its plan has a step at which no chain would move."""
    plan = copy.deepcopy(result.plan) | {"stamp": stamp}
    plan["stages"]["network"] |= {"step_size": 1e3, **tuning}
    records = result.records.loc[rows].assign(error_gap=lambda x: x["error_gap"] + 1e-4)
    config = result.config | {"datasets": len(records), "first_dataset": rows[0]}
    return replace(result, plan=plan, records=records, config=config)


def run(folder, datasets=40, **more):
    return bnn_equiv.compare(**TINY, datasets=datasets, t_nodes=2, out=folder, **more)


def test_records_stay_through_two_upgrades_and_the_result_names_their_plans(whole, tmp_path):
    first = of_other_code(whole, range(10))
    first.save(tmp_path / "a")
    second = run(tmp_path / "a", 20)
    replace(second, plan=second.plan | {"stamp": "0.2.9"}).save(tmp_path / "b")
    third = run(tmp_path / "b")
    assert (third.status, third.plan["stamp"]) == ("ok", STAMP)
    earlier = [(each["stamp"], each["datasets"]) for each in third.plan["earlier"]]
    assert earlier == [("0.1.9", 10), ("0.2.9", 20)]
    pd.testing.assert_frame_equal(third.records[:10], first.records, check_exact=True)
    pd.testing.assert_frame_equal(third.records[10:], whole.records[10:], rtol=1e-3, atol=1e-5)

    longer = run(tmp_path / "b", 44)
    assert longer.plan == third.plan
    pd.testing.assert_frame_equal(longer.records[:20], third.records[:20], check_exact=True)


def test_a_plan_of_this_stamp_is_kept(whole, tmp_path):
    of_other_code(whole, range(10), STAMP).save(tmp_path)
    found = run(tmp_path)
    assert found.plan["stages"]["network"]["step_size"] == 1e3
    assert "earlier" not in found.plan


def test_a_new_pilot_does_not_clear_records_whose_own_found_a_fault(whole, tmp_path):
    of_other_code(whole, range(10), resolved=False).save(tmp_path)
    found = run(tmp_path)
    assert found.status == "unreliable"
    assert "first 10 datasets follow an earlier plan. The chains mix too" in found.warnings[0]


def test_old_records_meet_the_limits_of_their_own_plan(tmp_path):
    """An R-hat of 1.25 is usual for the new plan's short chains, but not for long ones."""
    old = of_other_code(run(None, 10, draws=8), range(10), draws=10_000)
    replace(old, records=old.records.assign(**{"network/rhat": 1.25})).save(tmp_path)
    (alarm,) = (text for text in run(tmp_path, 10, draws=8).warnings if "R-hat" in text)
    assert "follow an earlier plan" in alarm


def test_sample_adds_fresh_draws_to_the_old_ones_and_keeps_its_smaller_step(tmp_path, monkeypatch):
    options = TINY | {"evidence": False, "keep_weights": 20, "test_points": 5, "out": tmp_path}
    before = bnn_equiv.sample(**options, target_rel_se=0.01)
    checkpoint, firsts, streams = read_checkpoint(tmp_path), [], Sampler.streams
    checkpoint.state.update(stamp="0.1.9", halvings=1)
    write_checkpoint(tmp_path, checkpoint)
    monkeypatch.setattr(Sampler, "streams", lambda *x: firsts.append(x[2]) or streams(*x))
    after = bnn_equiv.sample(**options, target_rel_se=0.006)
    old, new = (each.draws["posterior"]["loss"].to_numpy() for each in (before, after))
    np.testing.assert_array_equal(new[:, : old.shape[1]], old)
    assert (after.status, set(firsts)) == ("ok", {0}), "no old draw is made again"
    fresh = new[:, old.shape[1] :][:, : old.shape[1]]
    assert fresh.shape == old.shape
    assert abs(np.corrcoef(old.ravel(), fresh.ravel())[0, 1]) < 4 * np.sqrt(2 / old.size)
    first, second = (each.plan["stages"]["network"]["step_size"] for each in (before, after))
    assert second == first / 2


@pytest.mark.parametrize(("old", "new"), [((0, 32), (32, 8)), ((8, 32), (0, 8))])
def test_the_parts_of_a_point_may_have_different_stamps(whole, tmp_path, old, new):
    kept = of_other_code(whole, range(old[0], sum(old)))
    kept.save(points.part_folder(tmp_path, old))
    options = TINY | {"t_nodes": 2}
    own = points.part_options(new) | {"out": points.part_folder(tmp_path, new)}
    part = COMMANDS["compare"].run(resolve(None, options | own), points.stored_plan(tmp_path))
    assert "earlier" not in part.plan
    joined = COMMANDS["compare"].run(
        resolve(None, options | {"datasets": 40}), points.joined(tmp_path, 0)
    )
    assert (joined.status, joined.plan["earlier"][0]["stamp"]) == ("ok", "0.1.9")
    both = pd.concat([kept.records, part.records]).sort_index()
    pd.testing.assert_frame_equal(joined.records, both, check_exact=True)
