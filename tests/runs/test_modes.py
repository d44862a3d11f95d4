"""With `abs` at d = n = 6 and little noise, each of the 64 sign patterns is a mode."""

import pytest

import bnn_equiv
from tests.channel_oracles import abs_glm_error
from tests.oracles import assert_agrees

pytestmark = pytest.mark.thorough

MODEL = {"d": 6, "n": 6, "activation": "linear", "readout": "abs", "noise": 0.01, "quiet": True}


def test_tempering_finds_the_sum_over_sign_patterns():
    result = bnn_equiv.error(**MODEL, datasets=96)
    assert result.status == "ok", result.warnings
    assert "excursion" in result.plan["stages"]["glm"]
    assert_agrees(result.estimates["glm_error"], abs_glm_error(6, 0.01, 1000), max_se=0.011)


def test_without_it_the_error_is_too_small_and_the_run_says_so():
    result = bnn_equiv.error(**MODEL, datasets=32, tempering="off", warmup=20, draws=40)
    assert result.estimates["glm_error"].value < 0.15
    assert result.status == "unreliable"
    assert any("Set tempering to on" in warning for warning in result.warnings)
