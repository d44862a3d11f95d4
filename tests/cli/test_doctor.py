import json

import jax
import pytest
from click.testing import CliRunner

from bnn_equiv.cli.main import main
from bnn_equiv.commands import doctor


def invoke(*arguments):
    return CliRunner().invoke(main, ["doctor", *arguments], catch_exceptions=False)


@pytest.fixture(scope="module")
def sampled_once():
    """Both verdicts are on the same run."""
    with pytest.MonkeyPatch.context() as patch:
        results, run = [], doctor.run

        def once(config):
            if not results:
                results.append(run(config))
            return results[0]

        patch.setattr(doctor, "run", once)
        yield


@pytest.mark.thorough
def test_a_sound_device_passes(sampled_once):
    done = invoke("--json")
    assert done.exit_code == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["versions"]["jax"] == jax.__version__
    assert len(report["devices"]) == jax.local_device_count()
    assert report["sampled_glm_error"]["se"] < 0.001
    # The replica formula's value at α = 2, which finite sizes exceed a little.
    assert 0 < report["exact_glm_error"] - 0.208640 < 0.001


@pytest.mark.thorough
def test_an_answer_that_is_off_by_two_percent_fails(sampled_once, monkeypatch):
    exact = doctor.exact_glm
    monkeypatch.setattr(
        doctor, "exact_glm", lambda x: exact(x)._replace(error=1.02 * exact(x).error)
    )
    done = invoke()
    assert done.exit_code == 3
    assert done.stdout.endswith("status: unreliable\n")
    assert "misses its closed form" in done.stderr


@pytest.mark.parametrize("flag", ["--device", "--precision"])
def test_bad_input_is_exit_2(flag):
    done = invoke(flag, "quantum")
    assert (done.exit_code, done.stdout) == (2, "")
    assert flag in done.stderr
