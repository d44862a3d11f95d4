"""Datasets that are padded, so that runs at several n share their programs."""

import math

import numpy as np
import pytest

import bnn_equiv
from bnn_equiv.execution.costs import MOST_WASTE, Costs, Effort, bucket
from tests.helpers import compilations, exhaustive

BRIEF = {"datasets": 3, "step_size": 0.2, "warmup": 2, "draws": 4, "quiet": True}
MODELS = {
    "gp": {"d": 16, "n": 11},
    "surrogate": {"d": 8, "n": 6, "readout": "tanh"},
    "ones": {"d": 5, "p": 3, "n": 7, "second_layer": "ones", "activation": "relu"},
    "rotation": {"d": 4, "n": 5, "sampler": "rotation", "side_information": 1},
    "biases": {"d": 4, "n": 5, "activation": "relu", "bias_variance": 0.5},
    "few inputs": {"d": 2, "n": 7, "activation": "relu", "estimator": "surrogate"},
    "deep": {"d": 8, "n": 9, "depth": 2},
    "guided": {"d": 8, "n": 9, "readout": "sign", "flip": 0.1, "estimator": "surrogate"},
}


@pytest.mark.thorough
@pytest.mark.parametrize("case", exhaustive(MODELS, *list(MODELS)[2:]))
def test_padding_changes_no_record(case, monkeypatch):
    def run():
        return bnn_equiv.compare(**MODELS[case], **BRIEF, precision="float64", batch_size=4)

    monkeypatch.setattr("bnn_equiv.execution.resources.bucket", lambda *_: 20)
    padded = run()
    monkeypatch.setattr("bnn_equiv.execution.resources.bucket", lambda *_: None)
    plain = run()
    assert padded.plan["stages"] == plain.plan["stages"]
    for name, column in plain.records.astype(float).items():
        np.testing.assert_allclose(padded.records[name], column, 1e-5, 1e-8, err_msg=name)


def test_a_scan_over_n_compiles_once():
    bnn_equiv.error(d=6, n=5, **BRIEF)
    with compilations() as names:
        results = [bnn_equiv.error(d=6, n=n, **BRIEF) for n in (3, 17, 64)]
    assert set(names) <= {"jit(_compiled)"}  # That is for a formula which applies at large n.
    errors = [each.estimates["network_error"].value for each in results]
    assert errors == sorted(errors, reverse=True)


def test_a_bucket_holds_its_samples_and_shrinks_as_the_run_grows():
    rng = np.random.default_rng(0)
    for d, n in np.exp(rng.uniform(0, 8, (200, 2))).astype(int).tolist():
        costs = Costs(d, (d,), n, 32, 2, "collapsed")
        sizes = [bucket(costs, Effort(10.0**k, math.inf)) or n for k in range(-3, 12)]
        assert sizes == sorted(sizes, reverse=True)
        assert sizes[-1] == n
        assert bucket(costs, Effort(math.inf, math.inf)) is None
        assert bucket(costs, Effort(math.inf, MOST_WASTE)) >= n
