import numpy as np
import pytest
from scipy import stats

import bnn_equiv
from tests.oracles import linear_network


@pytest.mark.thorough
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
