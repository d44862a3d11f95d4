import copy
import json
import math
import pickle

import pytest

from bnn_equiv.records.averaging import Estimate


@pytest.mark.parametrize(
    ("value", "se", "text"),
    [
        (0.207134, 0.00031, "0.20713 ± 0.00031"),
        (-12.345, 2.0, "-12.3 ± 2.0"),
        (12345.6, 321, "12350 ± 320"),
        (0.2095972, 0, "0.209597"),
        (1.2346e-9, 2.1e-11, "1.235e-09 ± 2.1e-11"),
        (0.25, math.nan, "0.25 ± nan"),
        (math.inf, 1e-12, "inf ± 1e-12"),
    ],
)
def test_a_value_is_shown_as_far_as_its_error(value, se, text):
    estimate = Estimate(value, se)
    assert str(estimate) == repr(estimate) == f"{estimate}" == text


def test_as_a_number_it_is_its_value():
    estimate = Estimate(0.207134, 0.00031)
    assert float(estimate) == 0.207134
    assert f"{estimate:.3f} {estimate:8.1e}" == "0.207  2.1e-01"


def test_it_is_copied_whole_and_stays_a_dict_in_json():
    estimate = Estimate(0.5, 0.25)
    for other in copy.copy(estimate), copy.deepcopy(estimate), pickle.loads(pickle.dumps(estimate)):
        assert (type(other), other.value, other["se"]) == (Estimate, 0.5, 0.25)
    assert json.dumps(estimate) == '{"value": 0.5, "se": 0.25}'
