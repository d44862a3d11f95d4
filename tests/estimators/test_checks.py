"""The verdict on made-up records, whose faults are known."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from bnn_equiv.diagnostics.checks import asymmetry, excess, review
from bnn_equiv.records import averaging
from bnn_equiv.sampling.schedule import Tuning

TUNING = Tuning(
    0.3, 5, warmup=8, draws=20, annealed_burn_in=32, autocorrelation_time=2.0, resolved=True
)
CONTRASTS = ("start", "nishimori_error", "nishimori_loss", "nishimori_norm", "nishimori_b")
SOUND = {"acceptance": 0.8, "divergences": 0.0, "frozen": 0.0, "rhat": 1.02, "ess": 15.0}


def records(count=200):
    rng = np.random.default_rng(0)
    diagnostics = SOUND | {name: rng.uniform(-0.3, 0.3, count) for name in CONTRASTS}
    columns = {f"network/{name}": values for name, values in diagnostics.items()}
    return pd.DataFrame({"audited": True, "error_gap": rng.normal(size=count), **columns})


class Verdict(NamedTuple):
    alarms: list
    cautions: list


def judge(table, tunings, **more):
    found = review(table, tunings, **more)
    return Verdict(*([x.text for x in found if x.serious == serious] for serious in (True, False)))


def verdict(table, **changes):
    return judge(table, {"network": replace(TUNING, **changes)})


@pytest.mark.parametrize("count", [30, 1000, 200_000])
def test_sound_records_pass_at_any_number(count):
    table = records(count)
    table["network/start"] += 0.003  # Real, but too small to matter.
    table.loc[::100, "network/rhat"] = 3.0
    assert verdict(table) == ([], [])


def test_stages_that_share_their_draws_are_not_counted_as_more_evidence():
    table = records(64)
    luck = table["network/start"] - table["network/start"].mean() + 0.05
    names = ["network", *(f"node{k}" for k in range(8))]
    table = table.assign(**{f"{name}/start": luck for name in names})
    tunings = dict.fromkeys(names, TUNING)
    assert "all stages together" in judge(table, tunings).alarms[0]
    assert judge(table, tunings, coupled=True).alarms == []


def test_rare_tempered_transitions_raise_an_alarm():
    assert "tempered" in verdict(records().assign(**{"network/excursions": 0.001})).alarms[0]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("frozen", 0.5, "never moved"),
        ("acceptance", 0.1, "accepted"),
        ("divergences", 0.3, "diverged"),
        ("rhat", 1.6, "R-hat"),
        ("ess", 1.0, "effective draws"),
        ("start", 0.4, "from the prior differ"),
        ("nishimori_error", -0.4, "Bayes predictor"),
        ("nishimori_loss", 0.4, "fit the labels"),
        ("nishimori_norm", 0.4, "differ in size"),
        ("nishimori_b", 0.4, "B is not 0"),
    ],
)
def test_each_diagnostic_can_raise_its_alarm(name, value, message):
    table = records()
    table.loc[::3, f"network/{name}"] = value
    alarm = verdict(table).alarms[0]
    assert message in alarm
    assert "network" in alarm


def test_a_run_fails_if_no_two_datasets_are_free_of_frozen_chains():
    table = records(2).assign(**{"network/frozen": [0.5, 0], "glm/frozen": [0, 0]})
    assert "never moved" in judge(table, {"network": TUNING, "glm": TUNING}).alarms[0]


def test_two_datasets_are_enough_to_fail():
    table = records(2).assign(**{"network/rhat": 2.5})
    alarms, cautions = verdict(table)
    assert "R-hat" in alarms[0]
    assert "Only 2 datasets" in cautions[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"draws": 3}, "too short"),
        ({"warmup": 0, "autocorrelation_time": 5.0}, "too short"),
        ({"resolved": False}, "too slowly"),
    ],
)
def test_the_pilots_findings_count(changes, message):
    assert message in verdict(records(), **changes).alarms[0]


def test_a_run_without_chains_from_the_prior_is_not_trusted():
    assert "from the prior" in verdict(records().assign(audited=False)).alarms[0]


def test_a_failed_dataset_is_named():
    table = records()
    table.loc[17, "error_gap"] = np.nan
    assert "1 of the datasets (17)" in verdict(table).alarms[0]
    assert averaging.estimates(table)["error_gap"].value == pytest.approx(table["error_gap"].mean())


def test_only_the_terms_of_a_dataset_that_is_not_audited_may_be_missing():
    table = records(4).assign(audited=[True, False, False, True])
    table["node1.A1"] = [np.nan, np.nan, np.nan, 0]
    table["node1.free_entropy"] = [0, np.nan, 0, 0]
    assert averaging.failed(table).tolist() == [True, True, False, False]


def test_few_audited_datasets_are_a_caution():
    table = records().assign(audited=np.arange(200) % 8 == 0)
    assert "Only 25 datasets have chains from the prior" in verdict(table).cautions[0]


@pytest.mark.parametrize("count", [3, 12, 100, 2000])
def test_p_values_are_honest_with_heavy_tails_and_at_any_number(count):
    rng = np.random.default_rng(count)
    samples = rng.standard_t(rng.choice([1, 30], size=(4000, 1)), size=(4000, count))
    assert np.mean([asymmetry(each) < 0.01 for each in samples]) <= 0.01
    assert np.mean([excess(rng.random(count) < 0.02, 0.02) < 0.01 for _ in range(4000)]) <= 0.015
