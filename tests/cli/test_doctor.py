import json

import jax
import pytest
from click.testing import CliRunner

from bnn_equiv.cli.main import main
from bnn_equiv.commands import doctor
from bnn_equiv.config.commands import Command
from bnn_equiv.execution.hardware import Hardware
from bnn_equiv.model.network import Network
from bnn_equiv.records.averaging import normal
from tests.helpers import make_problem
from tests.oracles import assert_agrees, linear_network


def invoke(*arguments):
    return CliRunner().invoke(main, ["doctor", *arguments], catch_exceptions=False)


@pytest.fixture(scope="module")
def sampled_once():
    """All verdicts are on the same runs."""
    with pytest.MonkeyPatch.context() as patch:
        results, run = {}, Command.run

        def once(command, config):
            if config.d not in results:
                results[config.d] = run(command, config)
            return results[config.d]

        patch.setattr(Command, "run", once)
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
    assert 0 < report["library_error"] < 1e-5
    assert report["sampled_gaps"].keys() == report["known_gaps"].keys() == doctor.KNOWN_GAPS.keys()


@pytest.mark.thorough
def test_the_known_gaps_are_those_of_the_quadrature():
    sizes = {name: doctor.LINEAR_NETWORK[name] for name in ("d", "p", "n", "noise")}
    for name, known in linear_network(**sizes, datasets=20_000).items():
        assert_agrees(doctor.KNOWN_GAPS[name], known, max_se=0.0002)


@pytest.mark.thorough
def test_an_error_that_is_off_by_two_percent_fails_and_so_does_half_a_gap(
    sampled_once, monkeypatch
):
    exact = doctor.exact_glm
    monkeypatch.setattr(
        doctor, "exact_glm", lambda x: exact(x)._replace(error=1.02 * exact(x).error)
    )
    gap = doctor.KNOWN_GAPS["free_entropy_gap"]
    monkeypatch.setitem(doctor.KNOWN_GAPS, "free_entropy_gap", normal(2 * gap.value, gap.se))
    done = invoke()
    assert done.exit_code == 3
    assert done.stdout.endswith("status: unreliable\n")
    assert "misses its closed form" in done.stderr
    assert "free_entropy_gap misses its quadrature" in done.stderr
    assert "error_gap misses" not in done.stderr


def test_the_library_check_tells_precise_products_from_rounded_ones(monkeypatch):
    """A CPU never rounds, so the first layer's factors are cut to the ten bits of TF32 here."""
    problem = make_problem(**{name: doctor.PROBLEM[name] for name in "dpn"})
    hardware, features = Hardware(tuple(jax.devices()), "float32"), Network.features
    assert doctor.library_error(problem, hardware) < doctor.LARGEST_ROUNDING / 10

    def rounded(network, *factors):
        return features(
            network, *jax.tree.map(lambda x: jax.lax.reduce_precision(x, 8, 10), factors)
        )

    monkeypatch.setattr(Network, "features", rounded)
    assert doctor.library_error(problem, hardware) > 3 * doctor.LARGEST_ROUNDING


@pytest.mark.parametrize("flag", ["--device", "--precision"])
def test_bad_input_is_exit_2(flag):
    done = invoke(flag, "quantum")
    assert (done.exit_code, done.stdout) == (2, "")
    assert flag in done.stderr
