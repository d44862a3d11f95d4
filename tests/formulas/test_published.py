"""Figures from the literature."""

import math

import pytest

from bnn_equiv.api import theory


@pytest.mark.parametrize(
    ("activation", "rho", "root_epsilon"),
    [
        ("tanh", 0.605706, 0.165576),
        ("erf", 2 / math.sqrt(3 * math.pi), 0.200364),
        ("sign", math.sqrt(2 / math.pi), math.sqrt(1 - 2 / math.pi)),
    ],
)
def test_constants(activation, rho, root_epsilon):
    """Cui, Krzakala, Zdeborová (2023), and Loureiro et al., GCMProject."""
    found = theory(activation=activation).theory
    assert found["rho"] == pytest.approx(rho, abs=1e-6)
    assert math.sqrt(found["epsilon"]) == pytest.approx(root_epsilon, abs=1e-6)


def test_deep_regression():
    """Cui, Krzakala, Zdeborová (2023), as stored in HugoCui/Bayes_extensive."""
    found = theory(depth=2, gain=2, noise=0, alpha=[0.5144927536, 2.0579710145, 7.1]).theory
    expected = [0.330480621275, 0.774870622787, 0.942910207875]
    assert found["overlap"] == pytest.approx(expected, abs=1e-7)


def test_probit():
    """overlaps.csv of SPOC-group/high-dimensional-uncertainty."""
    found = theory(activation="linear", readout="probit", noise=0.25, alpha=[0.3, 1.7333333333, 5])
    expected = [0.1414458918, 0.5569314169, 0.8264665657]
    assert found.theory["overlap"] == pytest.approx(expected, abs=1e-7)


def test_committee():
    """Aubin et al. (2018), as stored in benjaminaubin/TheCommitteeMachine; good to 2e-4."""
    found = theory(model="committee", p=2, alpha=[1, 2.5, 4]).theory
    assert found["overlap_self"] == pytest.approx([0.239972, 0.500391, 0.824392], abs=2e-4)
    assert found["overlap_cross"] == pytest.approx([0.239925, 0.265321, 0.057663], abs=2e-4)
    assert found["specialisation_alpha"] == pytest.approx(2.05, abs=0.02)
