"""Each rule against Gaussian expectations that are known in closed form."""

import math

import numpy as np
import pytest
from scipy.stats import norm

from bnn_equiv.numerics.quadrature import (
    Unresolved,
    adaptive_rule,
    fine_rule,
    hermite_rule,
    legendre_rule,
    piecewise_rule,
    trapezoid_rule,
    unlike_polynomial,
    with_normal_weights,
)

PLACE = 0.377
"""The kink and the jump lie here, which is on the edge of no panel."""


def mean(g, rule):
    return rule[1] @ g(rule[0])


def kink(x):
    return np.maximum(x - PLACE, 0)


def jump(x):
    return 1.0 * (x > PLACE)


def exact(g, sd=1.0):
    tail = norm.sf(PLACE / sd)
    return tail if g is jump else sd * norm.pdf(PLACE / sd) - PLACE * tail


def adapted_to(g):
    return adaptive_rule(lambda z: unlike_polynomial(g(z), 1e-10))


@pytest.mark.parametrize(
    ("rule", "tolerance"),
    [
        (hermite_rule(24), 1e-13),
        (trapezoid_rule(240), 1e-5),
        (fine_rule(), 1e-13),
        (adapted_to(np.cos), 1e-13),
        (piecewise_rule(1.0, np.zeros(1), 20), 1e-10),
    ],
    ids=["hermite", "trapezoid", "fine", "adaptive", "piecewise"],
)
def test_every_rule_gives_the_moments_of_a_standard_normal(rule, tolerance):
    moments = rule[1] @ np.vander(rule[0], 7, increasing=True)
    assert moments == pytest.approx([1, 0, 1, 0, 3, 0, 15], rel=tolerance, abs=1e-13)
    assert mean(np.cos, rule) == pytest.approx(math.exp(-0.5), rel=tolerance)


def test_the_hermite_rule_is_exact_up_to_twice_its_order():
    assert mean(lambda z: z**6, hermite_rule(4)) == pytest.approx(15, rel=1e-13)
    assert mean(lambda z: z**8, hermite_rule(4)) == pytest.approx(105 - math.factorial(4))


def test_a_jump_costs_the_trapezoid_rule_at_most_half_a_weight():
    z, w = trapezoid_rule(240)
    places = np.linspace(-3, 3, 1001)
    assert abs((z > places[:, None]) @ w - norm.sf(places)).max() < 0.501 * w.max()


def test_the_fine_rule_follows_kinks_and_a_steep_rise_at_zero():
    assert mean(abs, fine_rule()) == pytest.approx(math.sqrt(2 / math.pi), rel=1e-13)
    assert mean(kink, fine_rule()) == pytest.approx(exact(kink), abs=1e-7)
    steep = mean(lambda z: z * norm.cdf(1e4 * z), fine_rule())
    assert steep == pytest.approx(1e4 / math.sqrt(2 * math.pi * (1 + 1e8)), rel=1e-13)


@pytest.mark.parametrize("g", [kink, jump])
def test_the_adaptive_rule_finds_a_kink_or_a_jump(g):
    assert mean(g, adapted_to(g)) == pytest.approx(exact(g), abs=1e-12)


def test_the_adaptive_rule_refuses_what_it_cannot_follow():
    with pytest.raises(Unresolved, match="varies too quickly"):
        adapted_to(lambda z: np.sin(1e6 * z))


@pytest.mark.parametrize("g", [kink, jump])
@pytest.mark.parametrize("sd", [0.2, 1.0, 30.0])
def test_the_piecewise_rule_is_exact_at_a_known_kink_or_jump(g, sd):
    rule = piecewise_rule(sd**2, np.array([1e9, PLACE]), 16)
    assert mean(g, rule) == pytest.approx(exact(g, sd), abs=1e-12 * sd)


def test_the_piecewise_rule_of_no_variance_is_the_value_at_zero():
    assert mean(np.cos, piecewise_rule(0.0, np.array([PLACE]), 8)) == 1


def test_each_row_of_a_rule_can_have_its_own_mean():
    means = np.array([[-3.0], [5.0]])
    x, w = with_normal_weights(legendre_rule(means + np.arange(-16, 17, 2), 12), means, 2.0)
    assert np.sum(w * x**2, axis=1) == pytest.approx([13, 29], rel=1e-12)
