import numpy as np
import pytest
from scipy import special, stats

import bnn_equiv
from tests.channel_oracles import additive, binary, paired_gaps, probit_gaps
from tests.helpers import TINY
from tests.oracles import Known, assert_agrees, linear_network

LAWS = {"tanh": additive(np.tanh, 0.3), "probit": binary(lambda s: special.ndtr(s / 0.3**0.5))}
GAPS = {
    "tanh": {"error_gap": Known(-0.01897, 0.00010), "free_entropy_gap": Known(0.01290, 0.00015)},
    "probit": {"error_gap": Known(-0.00340, 0.00007), "free_entropy_gap": Known(0.000739, 1.4e-5)},
}
"""From `paired_gaps(law, 20_000)` and `probit_gaps(200_000)`, which take minutes."""


def test_the_orthant_probabilities_give_the_probit_gaps_that_are_stored():
    for name, value in probit_gaps(4000, seed=9).items():
        assert_agrees(value, GAPS["probit"][name], max_se=0.0006)


@pytest.mark.thorough
@pytest.mark.usefixtures("own_records_only")
def test_the_95_percent_interval_covers_the_exact_gap_and_alarms_are_rare():
    seeds, covering = 100, range(89, 100)
    sizes = {"d": 4, "p": 4, "n": 6, "noise": 0.3}
    exact = linear_network(**sizes)["free_entropy_gap"]
    options = sizes | {"activation": "linear", "datasets": 64, "quiet": True}
    results = [bnn_equiv.compare(**options, seed=seed) for seed in range(seeds)]
    values, errors = np.array([[*x.estimates["free_entropy_gap"].values()] for x in results]).T
    z, unreliable = (values - exact.value) / errors, sum(x.status != "ok" for x in results)
    print(f"covered {np.sum(abs(z) <= 1.96)} times of {seeds}; {unreliable} unreliable")
    assert 4 * exact.se < errors.mean() < exact.value / 3
    assert np.sum(abs(z) <= 1.96) in covering
    assert 0.001 < stats.chi2(seeds).cdf(z @ z) < 0.999
    assert unreliable <= 1
    # Cochran's rule for a normal interval. Rare teachers break it unless importance sampling
    # finds them.
    records = np.concatenate([x.records["free_entropy_gap"] for x in results])
    assert 25 * stats.skew(records) ** 2 < 64


@pytest.mark.thorough
@pytest.mark.exhaustive(sliced=False)
@pytest.mark.parametrize("readout", GAPS)
def test_the_surrogate_estimators_intervals_cover_both_gaps_of_brute_force(readout):
    options = TINY | {"readout": readout, "estimator": "surrogate", "datasets": 16}
    options |= {"t_nodes": 1, "test_points": 32}
    results = [bnn_equiv.compare(**options, seed=seed) for seed in range(100)]
    rough = paired_gaps(LAWS[readout], 600, seed=7)
    for name, known in GAPS[readout].items():
        assert_agrees(rough[name], known, max_se=0.002)
        values, errors = np.array([[*x.estimates[name].values()] for x in results]).T
        covered = np.sum(abs(values - known.value) <= stats.t(15).ppf(0.975) * errors)
        print(f"{readout}, {name}: covered {covered} times; mean {values.mean():.5f}")
        assert 3 * known.se < errors.mean() < 0.002
        assert 89 <= covered <= 99
        assert_agrees(Known(values.mean(), values.std() / 10), known, max_se=0.0003)
    assert sum(x.status != "ok" for x in results) <= 1
