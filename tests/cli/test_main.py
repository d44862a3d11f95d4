import json

import jax
import pytest
from click.testing import CliRunner

import bnn_equiv
from bnn_equiv.cli.main import main
from bnn_equiv.execution.executor import Executor
from tests.helpers import STORED, TINY, TINY_FLAGS


def invoke(*arguments):
    return CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)


def strict(text):
    def refuse(constant):
        raise ValueError(constant)

    return json.loads(text, parse_constant=refuse)


def test_json_is_the_python_result_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = invoke("compare", *TINY_FLAGS, "--datasets", 32, "--json")
    assert done.exit_code == 0
    data, result = strict(done.stdout), bnn_equiv.compare(**TINY, datasets=32)
    assert (data["estimates"], data["path"]) == (result.estimates, result.path)
    assert data.keys() >= {"status", "warnings", "config", "timing", "theory", "plan"}
    assert data["timing"].keys() == {"compile_s", "run_s"}
    for quantity in "error", "free_entropy", "mutual_information":
        network, glm = (data["estimates"][f"{side}_{quantity}"] for side in ("network", "glm"))
        gap = data["estimates"][f"{quantity}_gap"]
        assert gap == pytest.approx({"value": network["value"] - glm["value"], "se": network["se"]})
        assert glm["se"] == 0
        assert quantity in data["theory"]
    assert "sampling" in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_file_and_options_give_a_table_and_a_folder(tmp_path):
    file = tmp_path / "run.toml"
    file.write_text("d = 2\np = 3\nalpha = 9\ndatasets = 4\njson = true\nquiet = true")
    done = invoke("error", file, "--n", 3, "--no-json", "--out", tmp_path / "out")
    assert done.exit_code == 0
    assert done.stdout.startswith("d = 2, p = 3, n = 3")
    assert done.stderr.startswith("warning: Only 4 datasets")
    assert repr(bnn_equiv.load(tmp_path / "out")).startswith(done.stdout)


@pytest.mark.parametrize(
    ("text", "flags", "wanted"),
    [
        ("", [], True),
        ("", ["--no-intercept"], False),
        ("intercept = false", [], False),
        ("no_intercept = true", [], False),
        ("no_intercept = true", ["--intercept"], True),
    ],
)
def test_the_intercept_is_a_switch_in_a_file_and_on_the_command_line(text, flags, wanted, tmp_path):
    (tmp_path / "run.toml").write_text(f'activation = "relu"\n{text}')
    data = strict(invoke("theory", tmp_path / "run.toml", *flags, "--json").stdout)
    assert (data["config"]["intercept"], data["theory"]["intercept"] > 0) == (wanted, wanted)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sampler", "rotation", "--step-size", 1000, "--leapfrog-steps", 5], "never moved"),
        (["--step-size", 1e-20, "--leapfrog-steps", 1], "never moved"),
        (["--step-size", 0.02, "--leapfrog-steps", 1, "--warmup", 0, "--draws", 8], "too short"),
        (["--step-size", 0.3, "--leapfrog-steps", 1, "--warmup", 0, "--draws", 20], "too short"),
        (["--warmup", 0, "--draws", 1], "too short"),
    ],
)
@pytest.mark.parametrize("datasets", [2, 64])
def test_frozen_and_short_chains_end_in_exit_3_and_are_stored(tmp_path, flags, message, datasets):
    done = invoke(
        "compare", *TINY_FLAGS, *flags, "--datasets", datasets, "--json", "--out", tmp_path
    )
    assert done.exit_code == 3
    assert strict(done.stdout)["status"] == bnn_equiv.load(tmp_path).status == "unreliable"
    assert message in done.stderr


@pytest.mark.thorough
def test_chains_from_the_prior_expose_a_teacher_that_is_not_forgotten():
    slow = {"step_size": 0.02, "leapfrog_steps": 1, "warmup": 0, "draws": 8}
    warnings = " ".join(bnn_equiv.compare(**TINY, **slow, datasets=256).warnings)
    assert all(word in warnings for word in ("from the prior differ", "R-hat"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--noise", 0], "--noise"),
        (["--noise", -0.1], "--noise"),
        (["--noise", "nan"], "--noise"),
        (["--n", "true"], "--n:"),
        (["--nosie", 1], "--noise"),
        (["--activation", "tahn"], "Did you mean 'tanh'"),
        (["--test-points", 0], "--test-points"),
        (["--n", 4, "--alpha", 2], "--n, --alpha"),
        (["--d", "1e6"], "--d"),
        (["--observables", "absent.py:f"], "--observables"),
        (["--activation", "linear", "--noise", 1e-6, "--precision", "float32"], "--precision"),
        (["absent.toml"], "absent.toml"),
    ],
)
def test_bad_input_is_exit_2_with_the_options_name_and_writes_nothing(tmp_path, flags, message):
    done = invoke("compare", *flags, "--json", "--out", tmp_path / "out")
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="this machine has an accelerator")
@pytest.mark.parametrize(("device", "extra"), [("gpu", "cuda"), ("tpu", "tpu")])
def test_a_missing_device_names_the_install_command(device, extra):
    done = invoke("error", "--device", device)
    assert done.exit_code == 2
    assert "--device" in done.stderr
    assert f'pip install ".[{extra}]"' in done.stderr


@pytest.mark.parametrize(
    ("out", "message"),
    [(STORED, "another problem"), (STORED / "result.json" / "x", "not a folder")],
)
def test_an_unusable_folder_is_refused_before_any_work(monkeypatch, out, message):
    monkeypatch.delattr(Executor, "compile")
    done = invoke("compare", "--out", out)
    assert done.exit_code == 2
    assert "--out" in done.stderr
    assert message in done.stderr


def test_a_result_that_cannot_be_saved_is_still_printed(tmp_path, monkeypatch):
    compile_programs = Executor.compile

    def take_the_folder(executor):
        (tmp_path / "figure.png").write_text("someone else's")
        compile_programs(executor)

    monkeypatch.setattr(Executor, "compile", take_the_folder)
    done = invoke("error", *TINY_FLAGS, "--datasets", 2, "--json", "--out", tmp_path)
    assert done.exit_code == 1
    assert "network_error" in strict(done.stdout)["estimates"]


def test_what_a_users_file_prints_stays_out_of_standard_output(tmp_path):
    (tmp_path / "chatty.py").write_text("print('hello')")
    done = invoke("error", "--activation", f"{tmp_path / 'chatty.py'}:phi")
    assert done.stdout == ""
    assert "hello" in done.stderr
