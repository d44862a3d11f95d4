import math

import pytest

from bnn_equiv.formulas.fixed_points import Curve, candidates, rising_root
from bnn_equiv.numerics.quadrature import Unresolved


def stable_points(T):
    """Those of the map u ↦ T(u) + ln α, at α = 1."""
    return Curve(lambda u: math.exp(u - T(u)), candidates(T, -12, 16)).stable(1.0)


def test_every_stable_point_is_found_and_no_unstable_one():
    found = stable_points(lambda u: u + 0.5 * math.sin(u))
    assert found == pytest.approx([k * math.pi for k in (-3, -1, 1, 3, 5)])


def test_a_pair_of_points_between_two_of_the_search_is_found():
    found = stable_points(lambda u: u + 1e-6 - 0.1 * math.tanh(u - 0.2) ** 2)
    assert found == pytest.approx([0.2 + math.atanh(math.sqrt(1e-5))])


@pytest.mark.parametrize("zero", [-55.5, 55.5])
def test_a_root_is_looked_for_up_to_the_limit_and_no_further(zero):
    assert rising_root(lambda u: u - zero, 3.0, limit=56) == pytest.approx(zero)
    with pytest.raises(Unresolved):
        rising_root(lambda u: u - zero, 3.0, limit=55)
