import numpy as np
import pandas as pd
import pytest

import bnn_equiv
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sampling import ErrorConfig
from bnn_equiv.runs.budget import Budget, Rounds, gather
from bnn_equiv.runs.context import running
from bnn_equiv.runs.progress import Clock
from tests.helpers import TINY


def test_the_default_aims_for_five_percent_of_each_gap_within_a_time():
    budget = Budget.from_config(resolve(None, {}))
    assert (budget.targets, budget.target_rel_se) == (("error_gap", "free_entropy_gap"), 0.05)
    assert 0 < budget.time_limit < 60
    given = Budget.from_config(resolve(None, {"target_se": 1}, ErrorConfig))
    assert given == Budget(("network_error",), target_se=1)


@pytest.mark.parametrize("seed", range(5))
def test_the_count_is_the_first_check_that_meets_the_target(seed):
    x = np.random.default_rng(seed).normal(1, 1, 900)
    records = pd.DataFrame({"audited": True, "gap": x})
    expected = next(
        k for k in range(128, 900, 16) if x[:k].std(ddof=1) / k**0.5 <= 0.05 * x[:k].mean()
    )
    budget = Budget(("gap",), target_rel_se=0.05)
    assert budget.enough(records) == budget.enough(records[: expected + 5]) == expected
    assert budget.enough(records[: expected - 1]) is None
    assert Budget(("gap",), datasets=100, target_rel_se=0.05).enough(records) == 100


def test_a_run_goes_on_while_one_dataset_carries_its_targets_variance():
    x = np.random.default_rng(0).normal(100, 1, 900)
    x[5] += 20
    squares = [(x[:k] - x[:k].mean()) ** 2 for k in range(128, 900, 16)]
    expected = next(len(each) for each in squares if each.max() <= each.sum() / 2)
    records = pd.DataFrame({"audited": True, "gap": x})
    assert Budget(("gap",), target_rel_se=0.05).enough(records) == expected > 300


def test_a_target_is_missed_if_the_reported_error_bar_is_wider_than_the_records_show():
    records, budget = pd.DataFrame({"gap": [1.0, 1.001]}), Budget(("gap",), target_se=0.01)
    assert budget.missed(records) == []
    (finding,) = budget.missed(records, {"gap": bnn_equiv.Estimate(1.0005, 0.1)})
    assert "About 200 datasets would reach it, unless a known bias" in finding.text


def test_the_pilot_shows_its_progress_and_says_once_that_it_outlasts_the_limit(capsys):
    bnn_equiv.compare(**TINY | {"quiet": False}, time_limit=1e-3)
    said = capsys.readouterr().err
    assert "tuning the chains: trial 1" in said
    assert said.count("time_limit of 0.001 s is too short for the pilot") == 1
    bnn_equiv.compare(**TINY | {"quiet": False}, time_limit=1e6, datasets=2)
    assert "too short" not in capsys.readouterr().err


def test_a_run_in_which_everything_fails_ends():
    records = pd.DataFrame({"audited": True, "gap": np.full(140, np.nan)})
    assert Budget(("gap",), target_se=0.1).enough(records) == 128


def test_a_target_is_met():
    result = bnn_equiv.compare(**TINY, target_se=2e-4)
    assert max(result.estimates[name].se for name in ("error_gap", "free_entropy_gap")) <= 2e-4
    assert 128 < len(result.records) < 2000


def test_a_missed_target_and_few_datasets_are_warnings_only():
    result = bnn_equiv.compare(**TINY, datasets=2, target_se=1e-6, batch_size=1)
    assert (len(result.records), result.status) == (2, "ok")
    assert [warning.split(":")[0] for warning in result.warnings] == [
        "Only 2 datasets",
        "Target missed",
    ]


def test_a_folder_with_the_same_problem_is_continued(tmp_path):
    bnn_equiv.compare(**TINY, datasets=10, out=tmp_path)
    extended = bnn_equiv.compare(**TINY, datasets=20, out=tmp_path)
    direct = bnn_equiv.compare(**TINY, datasets=20)
    pd.testing.assert_frame_equal(extended.records, direct.records, rtol=1e-12)
    assert len(bnn_equiv.compare(**TINY, datasets=5, out=tmp_path).records) == 20
    assert len(bnn_equiv.load(tmp_path).records) == 20
    assert len(bnn_equiv.compare(**TINY, datasets=5, out=tmp_path, overwrite=True).records) == 5


def test_what_the_user_fixes_is_what_is_used():
    fixed = {"step_size": 0.3, "leapfrog_steps": 4, "warmup": 11, "draws": 23}
    plan = bnn_equiv.compare(**TINY, **fixed, t_nodes=2, datasets=2).plan
    assert plan["t_nodes"] == 2
    assert all(fixed.items() <= stage.items() for stage in plan["stages"].values())


def test_each_round_follows_the_present_batches_and_the_last_is_not_interrupted():
    rounds, polls = [], []

    def make(numbers):
        rounds.append(len(numbers))
        return pd.DataFrame({"x": numbers})

    with running("error", resolve(None, {"quiet": True}), {}, Clock()) as run:
        run.poll = lambda: polls.append(sum(rounds))
        gather(run, Budget(("x",), 8), lambda _: Rounds.equal(2 if rounds else 4, 1), make)
    assert (rounds, polls) == ([4, 2, 2], [0, 4, 6])
