"""A run's work follows its time limit. We count operations, so no test judges by a clock."""

import math
import re

import numpy as np
import pandas as pd
import pytest

import bnn_equiv
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.runs.context import Run
from bnn_equiv.runs.progress import Clock, Progress
from bnn_equiv.sampling.schedule import Tuning
from tests.helpers import PLAIN, TINY, thorough
from tests.oracles import assert_agrees
from tests.sample import exact
from tests.sample.tables import NOISE, OPTIONS, TRAINING, WIDTH, standardized


class StopError(Exception):
    pass


def stop(*_):
    raise StopError


@pytest.fixture
def counted(monkeypatch):
    """Runs get a clock that counts the operations of two typical cores. Give its seconds."""
    spent, sample = [], Sampler.sample

    def count(sampler, jobs):
        spent.append(sampler.seconds_for(jobs.values()))
        return sample(sampler, jobs)

    monkeypatch.setattr("bnn_equiv.execution.hardware.cores", lambda: 2)
    monkeypatch.setattr(Sampler, "sample", count)
    monkeypatch.setattr(Sampler, "_measure", lambda *_: None)
    monkeypatch.setattr(Clock, "run_s", lambda _: sum(spent))
    monkeypatch.setattr(Run, "report_progress", lambda *_: None)
    return spent


def table(rows, columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    return x, np.tanh(x[:, 0]) + 0.3 * rng.normal(size=rows)


def test_a_shorter_limit_makes_a_smaller_first_trial(monkeypatch):
    steps = []

    def sample(_, jobs):
        steps.append(sum(len(x.cases.t) * x.schedule.all_steps for x in jobs.values()))
        stop()

    monkeypatch.setattr(Run, "compile", lambda *_: None)
    monkeypatch.setattr(Sampler, "sample", sample)
    for limit in 1, 1000, 10**6:
        with pytest.raises(StopError):
            bnn_equiv.compare(d=128, time_limit=limit, quiet=True)
    assert 0 < 2 * steps[0] < steps[1] == steps[2]


COMMITTEE = {"d": 12, "second_layer": "ones", "activation": "sign", "alpha": 4, "overlaps": True}


@pytest.mark.parametrize(
    ("command", "options"),
    [
        thorough("error", COMMITTEE | {"p": 2, "start": "teacher", "datasets": 16}),
        thorough("error", COMMITTEE | {"p": 3, "readout": "sign", "datasets": 16}),
        pytest.param("compare", {"noise": 1e-5, "datasets": 2}, marks=pytest.mark.exhaustive),
    ],
    ids=["committee from the teacher", "committee of signs", "little noise"],
)
def test_a_hard_problem_keeps_its_limit_and_says_that_it_was_cut(command, options, counted):
    result = getattr(bnn_equiv, command)(**options, time_limit=3, quiet=True)
    assert sum(counted) <= 1.2 * 3
    assert (result.status, result.plan["cut_to"]) == ("unreliable", 3)
    assert any("cut short to keep the time_limit of 3 s" in each for each in result.warnings)


def test_a_run_that_cannot_keep_its_limit_forecasts_its_time(counted, capsys):
    bnn_equiv.compare(**TINY | {"quiet": False}, time_limit=1e-3)
    (forecast,) = re.findall(r"will probably take (\d+) s", capsys.readouterr().err)
    assert int(forecast) == math.ceil(sum(counted))


def test_a_limit_that_is_ample_leaves_the_plan_alone(counted):
    free, limited = (bnn_equiv.compare(**TINY, datasets=4, time_limit=x) for x in (None, 500))
    assert limited.plan == free.plan
    assert "cut_to" not in free.plan


def test_work_that_was_cut_stays_under_its_limit_and_is_redone_under_a_longer_one(tmp_path):
    options = TINY | {"datasets": 4, "out": tmp_path}
    cut, again = (bnn_equiv.compare(**options, time_limit=1e-3) for _ in range(2))
    assert (cut.status, again.plan) == ("unreliable", cut.plan)
    redone = bnn_equiv.compare(**options | {"datasets": 3})
    direct = bnn_equiv.compare(**TINY, datasets=3)
    assert redone.status == "ok"
    pd.testing.assert_frame_equal(redone.records, direct.records, rtol=1e-12)


def test_a_sweep_runs_a_point_that_was_cut_again_under_a_longer_limit(tmp_path):
    options = TINY | {"grid": {"gain": [1]}, "datasets": 4, "out": tmp_path}
    statuses = [bnn_equiv.sweep(**options, time_limit=x).status for x in (1e-3, 1e-3, 500)]
    assert statuses == ["unreliable", "unreliable", "ok"]


def test_a_short_limit_after_an_upgrade_spoils_no_stored_record(tmp_path, monkeypatch):
    stored = bnn_equiv.compare(**TINY, datasets=8, out=tmp_path)
    monkeypatch.setattr("bnn_equiv.results.migrations.STAMP", "later")
    again = bnn_equiv.compare(**TINY, time_limit=1e-3, out=tmp_path)
    assert (again.status, again.plan.get("cut_to")) == ("ok", None)
    pd.testing.assert_frame_equal(again.records, stored.records)


@pytest.mark.parametrize(
    "shape", [thorough((200, 5000)), thorough((2000, 10)), thorough((20_000, 10))], ids=str
)
def test_sample_says_before_its_limit_that_it_will_be_late(shape, counted, monkeypatch):
    def warn(_, text):
        if "time_limit of 10 s is too short" in text:
            stop()

    monkeypatch.setattr(Progress, "warn", warn)
    with pytest.raises(StopError):
        bnn_equiv.sample(data=table(*shape), time_limit=10, noise=0.1, width_ratio=1, **PLAIN)
    assert sum(counted) <= 10


@pytest.mark.thorough
def test_chains_that_arrive_by_a_coarser_schedule_leave_the_evidence_exact(monkeypatch):
    monkeypatch.setattr("bnn_equiv.commands.sample.inference.ceiling_for", lambda *_: 1e6)
    result = bnn_equiv.sample(data=TRAINING, **OPTIONS)
    tuning = Tuning.from_dict(result.plan["stages"]["network"])
    assert tuning.schedule(from_prior=True).forward == tuning.arrival
    assert tuning.arrival.cost < tuning.temperatures.cost / 2
    known = exact.linear_network(*standardized(), WIDTH, NOISE).log_evidence
    shift = len(TRAINING) * np.log(TRAINING["y"].std(ddof=0))
    assert result.status == "ok"
    assert_agrees(
        result.estimates["log_evidence"], known._replace(value=known.value - shift), max_se=0.05
    )
