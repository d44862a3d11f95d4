"""A run that is older than `intercept` keeps the GLM without one, and never meets the new one."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

import bnn_equiv
from bnn_equiv import ConfigError
from bnn_equiv.cli.main import main
from bnn_equiv.config.model import ModelOptions
from bnn_equiv.config.resolve import describe, resolve
from bnn_equiv.model.network import Model
from bnn_equiv.reports.series import collect, split
from bnn_equiv.results.migrations import has_offset
from bnn_equiv.sweeps.runner import run_task
from tests.helpers import STORED

RELU = {"d": 2, "p": 3, "n": 3, "activation": "relu", "quiet": True}
SWEEP = RELU | {"job": "error", "datasets": 80, "out": "sweep"}
NOISES = {"noise": [0.3, 0.5]}


@pytest.fixture(autouse=True)
def release(tmp_path, monkeypatch):
    with tarfile.open(STORED.with_name("release_0143523.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def snapshot():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "options",
    [
        *({"activation": x} for x in ("tanh", "erf", "linear", "relu", "sin", "sign")),
        *({"activation": f"jax.nn:{x}"} for x in ("soft_sign", "softplus", "elu")),
        *({"activation": f"hermite:{x}"} for x in ("0,1,1", "1,1")),
        {"activation": "hermite:0,1,0,1", "gain": 2},
        *(
            {"activation": "hermite:0,1,1", name: x}
            for name, x in [("gain", 2), ("depth", 2), ("prior_variance", 2)]
        ),
        *({"bias_variance": x} for x in (1, "0,1", "0,0")),
    ],
    ids=str,
)
def test_the_options_alone_tell_whether_the_glm_has_an_intercept(options):
    config = resolve(None, options, ModelOptions)
    model = Model.from_config(config)
    assert has_offset(describe(config), model.fingerprints) == (model.glm.intercept is not None)


@pytest.mark.parametrize("folder", ["relu", "relu_checkpoint"])
def test_the_old_command_is_told_the_option_and_loses_nothing(folder):
    before = snapshot()
    flags = "compare --d 2 --p 3 --n 3 --noise 0.3 --activation relu --datasets 90 --out"
    done = CliRunner().invoke(main, [*flags.split(), folder])
    assert done.exit_code == 2
    assert "go on with --no-intercept" in done.output
    assert snapshot() == before


def test_the_old_sweep_is_told_the_option_and_loses_nothing():
    before = snapshot()
    for grid in NOISES, NOISES | {"activation": ["relu", "tanh"]}:
        with pytest.raises(ConfigError, match=r"2 of these points .* go on with --no-intercept"):
            bnn_equiv.sweep(**{k: x for k, x in SWEEP.items() if k not in grid}, grid=grid)
    assert snapshot() == before


def test_a_sweep_holds_both_models_on_the_same_datasets():
    both = bnn_equiv.sweep(**SWEEP, grid={"intercept": [False, True]} | NOISES, dry_run=True)
    assert both.records["status"].tolist() == ["ok", "partial", "pending", "pending"]
    assert both.records["seed"].tolist() == [1281867635, 2037706083] * 2


def test_a_sweep_that_has_lost_its_list_takes_no_old_point_for_a_new_one():
    Path("sweep/sweep.json").unlink()
    Path("sweep/summary.csv").unlink()
    assert bnn_equiv.sweep(**SWEEP, grid=NOISES, dry_run=True).counts == {"pending": 2}


def test_overwrite_replaces_only_the_points_whose_model_has_changed():
    options = {"job": "theory", "grid": {"activation": ["tanh", "relu"]}, "quiet": True}
    tanh, relu = bnn_equiv.sweep(**options, intercept=False, out="both").records["point"]
    kept = Path("both/points", tanh, "result.nc").read_bytes()
    with pytest.raises(ConfigError, match="1 of these points"):
        bnn_equiv.sweep(**options, out="both")
    bnn_equiv.sweep(**options, out="both", overwrite=True)
    assert {x.name for x in Path("both/points").iterdir()} == {tanh, f"{relu}-intercept"}
    assert Path("both/points", tanh, "result.nc").read_bytes() == kept


def test_a_task_that_was_queued_before_the_upgrade_runs_the_old_model():
    options = {"job": "theory", "activation": "relu", "grid": {"alpha": [1]}, "quiet": True}
    planned = bnn_equiv.sweep(**options, intercept=False, dry_run=True)
    planned.save("queued")
    (point,) = planned.manifest.points
    old = vars(point) | {"options": {k: x for k, x in point.options.items() if k != "intercept"}}
    (tasks := Path("queued/slurm/001/tasks.json")).parent.mkdir(parents=True)
    listed = {"bnn_equiv_format": 1, "job": "theory", "tasks": [[[old, {}, None]]]}
    tasks.write_text(json.dumps(listed))
    assert run_task(tasks, 0) == {"ok"}
    assert bnn_equiv.load(f"queued/points/{point.name}").theory["epsilon"] == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("job", "options", "name", "seed"),
    [
        ("error", {}, "d4-p4-n8-f9772c4fbc", 1958329026),
        ("error", {"intercept": False}, "d4-p4-n8-f9772c4fbc", 1958329026),
        ("error", {"teacher_activation": "relu"}, "d4-p4-n8-b3fcf081b0-intercept", 647766982),
        ("sample", {"prior_variance": "2,1/p"}, "d4-p4-n8-0656a591c5", 945147466),
        ("train", {"prior_variance": 2}, "d4-p4-n8-efe035e9e3", 1922868047),
        ("gep", {"activation": "jax.nn:soft_sign"}, "d4-p4-n4-46534a605c", 675492590),
        ("gep", {"activation": "jax.nn:softplus"}, "d4-p4-n4-1821faf260-intercept", 774827085),
    ],
)
def test_points_keep_the_digests_and_seeds_that_the_release_gave_them(job, options, name, seed):
    (point,) = bnn_equiv.sweep(job=job, **options, grid={"d": [4]}, dry_run=True).manifest.points
    assert (point.name, point.options["seed"]) == (name, seed)


@pytest.mark.parametrize(("activation", "sizes"), [("relu", [2, 1]), ("tanh", [3])])
def test_a_report_parts_the_models_only_where_they_differ(activation, sizes):
    old = bnn_equiv.load("relu")
    config = {k: x for k, x in old.config.items() if k != "intercept"} | {"activation": activation}
    later = {"d": 4, "intercept": False}, {"d": 8, "intercept": True}
    results = [replace(old, config=config | each) for each in ({}, *later)]
    assert [len(each.entries) for each in split(collect(results)[0], "d")] == sizes


def test_a_temperature_gives_a_centred_polynomial_a_mean():
    options = {"activation": "hermite:0,1,1", "temperature": 0.25}
    assert bnn_equiv.problem(**options).student.glm.intercept == pytest.approx(0.75 * 0.5)
    assert has_offset(options, {})
