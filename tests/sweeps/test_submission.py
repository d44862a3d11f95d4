"""Packing and scripts, which need no Slurm."""

import itertools
import random
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import pytest

from bnn_equiv import ConfigError, sweep
from bnn_equiv.config.sweep import SlurmOptions, minutes
from bnn_equiv.results.sweep import Point, Standing
from bnn_equiv.sweeps import points
from bnn_equiv.sweeps.command import pack
from bnn_equiv.sweeps.points import Unit
from bnn_equiv.sweeps.slurm import batch_script, try_out
from tests.helpers import ROOT, STORED, TINY

SPLIT = {"datasets_per_task": 8}


@pytest.fixture(autouse=True)
def no_slurm(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize("seed", range(20))
def test_every_unit_is_in_one_task_and_the_tasks_are_few_and_even(seed):
    rng = random.Random(seed)
    units = [Unit(k, {}, rng.choice([None, None, (0, 2)])) for k in range(rng.randint(1, 300))]
    cluster = SlurmOptions(points_per_task=rng.randint(1, 5), max_tasks=rng.randint(1, 400))
    tasks = pack(units, cluster, limit := rng.randint(1, 400))
    assert sorted(unit.point for task in tasks for unit in task) == list(range(len(units)))
    assert all(tasks)
    assert len(tasks) <= min(limit, cluster.max_tasks)
    assert max(map(len, tasks)) <= max(len(units) / len(tasks), 1) + cluster.points_per_task + 1


@pytest.mark.parametrize("seed", range(20))
def test_parts_cover_the_missing_datasets_once_and_none_is_a_single_one(seed, tmp_path):
    rng = random.Random(seed)
    size, first = rng.randint(2, 9), rng.randint(0, 5)
    total = rng.randint(size + 2, 40)
    point, have = (
        Point("x", {}, {"datasets": total, "first_dataset": first}, {}),
        rng.randrange(total),
    )
    found = points.missing_parts(
        tmp_path, Standing(point, "partial", {"datasets": have, "plan": {}}), size
    )
    covered = [*itertools.chain(*(range(start, start + count) for start, count in found))]
    assert covered == list(range(covered[0], first + total))
    assert first + have - size <= covered[0] <= first + have
    assert all(2 <= count <= size + 1 for _, count in found)


def test_parts_are_joined_up_to_a_gap_and_only_the_joined_ones_are_needless(stored, tmp_path):
    for first in 0, 8, 24:
        config = stored.config | points.part_options((first, 8))
        part = replace(stored, config=config, records=stored.records[first : first + 8])
        part.save(points.part_folder(tmp_path, (first, 8)))
    assert points.joined(tmp_path, 0).records.equals(stored.records[:16])
    assert {each.name for each in points.covered(tmp_path, 15)} == {"0", "8"}
    assert {each.name for each in points.covered(tmp_path, 14)} == {"0"}


@pytest.mark.parametrize(
    ("time", "expected"),
    [("90", 90), ("1:30", 1.5), ("2:00:30", 120.5), ("1-2", 1560), ("1-0:5", 1445)],
)
def test_time_limits_are_read_as_slurm_reads_them(time, expected):
    assert minutes(time) == expected


def test_the_script_passes_awkward_paths_as_they_are(tmp_path, monkeypatch):
    (home := tmp_path / "a 'b' \"c\" $(echo d) `echo e` *").mkdir()
    monkeypatch.chdir(home)
    cluster = SlurmOptions(python="echo", setup=("pwd",))
    (tmp_path / "script").write_text(batch_script(cluster, 3, home / "001"))
    environment = {"SLURM_ARRAY_TASK_ID": "2", "PATH": "/usr/bin:/bin"}
    printed = subprocess.check_output(["/bin/bash", "script"], cwd=tmp_path, env=environment)
    assert printed.decode() == f"{home}\n-m bnn_equiv task {home}/001/tasks.json 2\n"
    with pytest.raises(ConfigError, match="backslash"):
        batch_script(cluster, 1, Path("a\\b"))


def test_a_dry_run_shows_the_script_even_where_there_is_no_slurm(tmp_path):
    table = {"gpus": 1, "memory": "8G", "cpus_per_task": 4, "exclusive": True, "max_running": 5}
    shown = sweep(grid={"d": range(2, 3002)}, slurm=table | {"max_tasks": 9999}, dry_run=True)
    for line in "gpus=1", "mem=8G", "cpus-per-task=4", "exclusive", "array=0-1000%5", "requeue":
        assert f"#SBATCH --{line}\n" in repr(shown)
    assert shown.manifest.points[0].options["device"] == "gpu"
    assert "sbatch is not on the PATH" in shown.warnings[0]
    with pytest.raises(ConfigError, match="sbatch is not on the PATH"):
        sweep(grid={"d": [2]}, slurm=True, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_lambda_cannot_travel_but_a_librarys_function_can():
    with pytest.raises(ConfigError, match=r'cannot travel to Slurm.*"file\.py:name"'):
        sweep(grid={"d": [2]}, activation=lambda x: x, slurm=True, dry_run=True)
    shown = sweep(grid={"d": [2]}, activation=jnp.arctan, slurm=True, dry_run=True)
    assert shown.manifest.points[0].options["activation"].endswith(":arctan")


@pytest.mark.parametrize(
    ("table", "wanted"),
    [
        ({"gres": "gpu:a100:2"}, True),
        ({"gres": "tmp:1G,gres/gpu"}, True),
        ({"gres": "shard:1"}, True),
        ({"gres": "mps:50"}, True),
        ({"tres_per_task": "cpu=4,gres/gpu=1"}, True),
        ({"tres_per_task": "gres:gpu:1"}, True),
        ({"gpus_per_node": "v100:1"}, True),
        ({"tres_per_task": "cpu=4,gres/gpu=0"}, False),
        ({"gres": "gpu:0,gpumem:8G"}, False),
        ({"partition": "gpu"}, False),
    ],
)
def test_each_way_to_ask_for_a_gpu_is_seen(table, wanted):
    assert SlurmOptions.from_table(table).wants_gpu == wanted


def test_the_scripts_options_win_over_variables_and_a_limit_on_jobs_gets_its_remedy(
    tmp_path, monkeypatch
):
    said = 'printf "<%s>" "$@" "$SBATCH_WAIT" "$SBATCH_ACCOUNT" AssocMaxSubmitJobLimit >&2'
    (tmp_path / "sbatch").write_text(f"#!/bin/sh\n{said}; exit 1")
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("SBATCH_WAIT", "1")
    monkeypatch.setenv("SBATCH_ACCOUNT", "ours")
    table = {"time": 5, "comment": 'a "b" $c', "quiet": True}
    with pytest.raises(ConfigError, match="lower max_tasks") as refusal:
        try_out(batch_script(SlurmOptions.from_table(table), 3, tmp_path))
    assert '<--time=5><--comment=a "b" $c><--array=0-2>' in str(refusal.value)
    assert "@10><--test-only><><ours>" in str(refusal.value)


def test_a_task_has_one_node_unless_the_user_says_otherwise(tmp_path):
    def nodes(script):
        return re.findall(r"^#SBATCH --nodes=(.*)", script, re.MULTILINE)

    for table, expected in ({"gpus": 4}, "1"), ({"gpus": 4, "nodes": 2}, "2"):
        assert nodes(batch_script(SlurmOptions.from_table(table), 3, tmp_path)) == [expected]
    assert nodes((ROOT / "scripts" / "example.sbatch").read_text()) == ["1"]


@pytest.mark.parametrize(
    ("options", "table", "cause"),
    [
        ({"datasets": 99, "target_se": 0.1}, SPLIT, "with target_se needs all its records"),
        ({"target_rel_se": 0.1}, SPLIT, "with target_rel_se needs all its records"),
        ({"datasets": 99, "time_limit": 9}, SPLIT, "with time_limit needs all its records"),
        ({}, SPLIT, "without datasets has no fixed count"),
        ({"job": "gep", "datasets": 99}, SPLIT, "gep cannot run in parts"),
        ({}, {"requeue": False}, "every task is requeued"),
        ({}, {"out": "log"}, "the logs go beside the script"),
        ({}, {"setup": ["true", "#SBATCH --hold"]}, "would not read #SBATCH"),
    ],
)
def test_a_setting_that_could_have_no_effect_is_refused(options, table, cause, tmp_path):
    with pytest.raises(ConfigError, match=rf"\[slurm\] {next(iter(table))}: .*{cause}"):
        sweep(grid={"d": [2]}, **options, slurm=table, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["exclusive", "wait", "test_only", "no-requeue"])
def test_a_flag_that_is_off_anyway_may_be_set_false(name):
    assert SlurmOptions.from_table({name: False, "mem": "1G"}).sbatch == {"mem": "1G"}


def test_a_stored_sweep_with_such_settings_still_gives_its_status(tmp_path):
    shutil.copytree(STORED.with_name("format_1_sweep"), tmp_path, dirs_exist_ok=True)
    options = TINY | {"job": "error", "grid": {"gain": [1, 2]}, "datasets": 4, "time_limit": 900}
    found = sweep(**options, slurm=SPLIT | {"requeue": False}, out=tmp_path, status=True)
    assert found.counts == {"ok": 1, "partial": 1}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("name", ["TERM", "HUP", "USR2"])
def test_the_example_script_hands_a_signal_on_and_waits_for_the_save(name, tmp_path):
    (run := tmp_path / "scripts" / "run").parent.mkdir()
    # It signals the script once that waits, and so has set its traps.
    run.write_text(
        "#!/bin/bash\ntrap 'echo saved; exit 75' TERM\n"
        "until grep -q '^State:.S' /proc/$PPID/status; do sleep 0.01; done\n"
        f"kill -{name} $PPID\nfor _ in {{1..100}}; do sleep 0.05; done"
    )
    run.chmod(0o755)
    command = ["env", "--default-signal", "bash", ROOT / "scripts" / "example.sbatch"]
    done = subprocess.run(command, cwd=tmp_path, env={"PATH": "/usr/bin:/bin"}, capture_output=True)
    assert (done.returncode, done.stdout) == (75, b"saved\n")
