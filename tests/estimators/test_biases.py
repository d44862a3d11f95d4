"""A bias that a run has estimated is in the error bar of everything that it moves."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bnn_equiv.diagnostics import biases
from bnn_equiv.learners import excess_risk
from bnn_equiv.records import averaging
from bnn_equiv.records.averaging import Safeguards, average, normal, widened
from bnn_equiv.records.columns import sides

N, SAMPLES = 400, 10
QUANTITIES = "error", "gibbs_error", "misclassification", "free_entropy", "mutual_information"


def records():
    rng, columns = np.random.default_rng(0), {"audited": True}
    for name in QUANTITIES:
        columns |= sides(name, rng.normal(0.2, 0.02, N), rng.normal(0, 0.02, N))
    columns |= {"node1.free_entropy": rng.normal(0, 0.02, N)}
    return pd.DataFrame(columns)


def judged(table):
    """Give what each standard error gained in quadrature, and the findings."""
    known = biases.of_chains(table, SAMPLES)
    safeguards = Safeguards(biases=biases.combined(known))

    def errors(*safeguards):
        node = averaging.path(table, [0.5], *safeguards)[1]["free_entropy"]
        found = averaging.estimates(table, *safeguards) | {"node": node}
        return pd.Series({name: each.se for name, each in found.items()})

    gained = np.sqrt(errors(safeguards) ** 2 - errors() ** 2)
    return gained[gained > 0].to_dict(), list(biases.findings(known, table))


def test_sound_records_keep_their_error_bars():
    quiet = ["network/split:network_error", "network/frozen", "glm/doubt"]
    assert judged(records().assign(**dict.fromkeys(quiet, 0.0))) == ({}, [])


@pytest.mark.parametrize(("split", "serious"), [(1, False), (2, False), (3, True)])
def test_datasets_with_several_modes_widen_every_estimate_of_their_side(split, serious):
    """Only the first 40 datasets are checked, and they stand for all."""
    shifts = pd.Series(np.where(np.arange(40) < split, -0.16, 0.0))
    gained, (finding,) = judged(records().assign(**{"network/split:network_error": shifts}))
    each = dict(zip(QUANTITIES, (0.16, 0.32, 0.2, 1 / SAMPLES, 1 / SAMPLES), strict=True))
    expected = {x: each[q] for q in QUANTITIES for x in (f"network_{q}", f"{q}_gap")}
    assert gained == pytest.approx(
        {k: x * split / 40 for k, x in (expected | {"node": 0.1}).items()}
    )
    assert "settle apart" in finding.text
    assert finding.serious == serious


@pytest.mark.parametrize("weight", [0.5, 0.1, 0.01])
def test_a_nat_for_each_split_is_within_a_factor_of_two_of_the_modes_entropy(weight):
    """The teacher and two chains from the prior each fall into a mode by its weight."""
    weights = np.array([weight, 1 - weight])
    assert 0.5 < biases.MODE_NATS * (1 - np.sum(weights**3)) / stats.entropy(weights) < 2


def test_a_bias_too_small_for_a_warning_is_in_the_error_bar_too():
    table = records().assign(own=np.linspace(0, 1, N), **{"network/split:own": 0.0})
    table.loc[:4, "network/split:own"] = 0.2
    assert judged(table) == (pytest.approx({"own": 1 / N}), [])


def test_frozen_chains_are_named_and_the_interval_holds_the_mean_without_them():
    table = records().assign(**{"network/frozen": 0.0, "glm_error": 0.1})
    table.loc[[3, 4, 5], "network/frozen"] = 0.5
    (finding,) = judged(table)[1]
    assert "never moved in 3 of the datasets (3, 4, 5)" in finding.text

    table.loc[[3, 4, 5], "error_gap"] = -1.0
    gained, (finding,) = judged(table)
    rest = table["error_gap"].drop([3, 4, 5]).mean()
    assert gained["error_gap"] == pytest.approx(3 / N * (rest + 1))
    assert "glm_error" not in gained, "an exact value stays exact"
    assert "may bias error_gap by 0.0075" in finding.text


def test_bounds_that_stay_apart_widen_the_free_entropies_and_their_variance():
    ln_z = np.tile([-1.0, 1.0], N // 2)
    table = records().assign(**{"glm.forward": ln_z, "glm.reverse": ln_z, "glm/doubt": 0.0})
    table.loc[1, "glm/doubt"] = 2.0
    gained, (finding,) = judged(table)
    names = "glm_free_entropy", "free_entropy_gap", "glm_mutual_information", "node"
    expected = dict.fromkeys([*names, "mutual_information_gap"], 2 / N)
    # That dataset's square would rise from 1 to 9.
    assert gained == pytest.approx(expected | {"glm_free_entropy_variance": 8 / N})
    assert not finding.serious


def test_wide_bounds_count_at_a_node_and_over_all_stages_together():
    gained, (finding,) = judged(records().assign(**{"node1/doubt": 0.5}))
    assert (gained, finding.serious) == (pytest.approx({"node": 0.5}), True)
    table = records().assign(**{"network/doubt": 0.0, "glm/doubt": 0.0})
    table.loc[:1, "network/doubt"] = table.loc[2:3, "glm/doubt"] = 1.0
    assert [finding.serious for finding in judged(table)[1]] == [True, True]


def test_the_bias_of_noisy_signs_is_that_of_gaussian_means():
    """With a mean m of spread 0.3 and a noise of 0.2, the two estimates of E|m| are known."""
    truth = 0.3 * np.sqrt(2 / np.pi)
    high, low = truth * np.hypot(1, 2 / 3), truth / np.hypot(1, 2 / 3)
    table = records().assign(**{"network/guess_noise": (high - low) / 4})
    rates = table["network_misclassification"]
    table["network_misclassification"] = rates - rates.mean() + (1 - (high + low) / 2) / 2
    gained, (finding,) = judged(table)
    bias = (1 - truth) / 2 - table["network_misclassification"].mean()
    assert gained == pytest.approx(
        {"network_misclassification": bias, "misclassification_gap": bias}
    )
    assert "too noisy" in finding.text
    assert not finding.serious


def test_an_overlaps_interval_reaches_its_bound():
    own = np.random.default_rng(1).normal(0.2, 0.01, N)
    table = records().assign(overlap_self=own, overlap_self_upper=own + 0.1)
    table = table.assign(prior_start_overlap_cross=own, prior_start_overlap_cross_lower=own - 0.04)
    gained, (finding,) = judged(table)
    assert gained == pytest.approx({"overlap_self": 0.05, "prior_start_overlap_cross": 0.02})
    assert "Which unit is which" in finding.text


def test_learners_share_the_bayes_predictors_bias_and_add_their_own():
    names, rng = ["gamp", "ridge"], np.random.default_rng(2)
    scores = [f"{name}_{x}" for name in names for x in ("error", "excess", "distance")]
    table = pd.DataFrame(rng.normal(size=(N, 7)), columns=["network_error", *scores])
    table = table.assign(**{"network/split:network_error": 0.0, "gamp.unconverged": 0.0})
    table.loc[0, "network/split:network_error"] = -0.2 * N
    table.loc[:3, ["gamp_error", "gamp.unconverged"]] = 101.0, 1.0
    table.loc[7, "ridge_error"] = np.nan
    shared = biases.combined(excess_risk.chain_biases(table, names, SAMPLES))
    paired = "excess_error", "gamp_excess", "gamp_distance", "ridge_excess", "ridge_distance"
    assert [shared[name] for name in paired] == pytest.approx([0.2] * 5)
    assert "gamp_error" not in shared
    own = excess_risk.stopping_biases(table, names)
    assert own["test_error"] == own["gamp_error"] == pytest.approx(1.01, abs=0.005)
    assert "ridge_error" not in own


@pytest.mark.parametrize("count", [3, 30, 3000])
@pytest.mark.parametrize("bias", [0.01, 0.3, 10])
def test_a_widened_interval_covers_the_truth_whatever_the_bias(count, bias):
    samples = np.random.default_rng(count).normal(bias, 1, (400, count))
    intervals = np.array([widened(average(each), bias).interval for each in samples])
    covered = np.sum((intervals[:, 0] < 0) & (intervals[:, 1] > 0))
    assert special.bdtr(covered, 400, 0.95) > 1e-4
    assert widened(normal(1, 0.3), 0.4).interval == pytest.approx(normal(1, 0.5).interval)
