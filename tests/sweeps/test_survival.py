"""One study, undisturbed, killed, and through a real Slurm."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

from bnn_equiv import ConfigError, load, sweep
from tests.helpers import ROOT
from tests.sweeps import cluster
from tests.sweeps.cluster import call, wait_for
from tests.sweeps.study import STUDY, write_study

pytestmark = pytest.mark.thorough

AWKWARD = 'it\'s "my" $HOME 100%j'


@pytest.mark.parametrize("kills", [4, pytest.param(20, marks=pytest.mark.exhaustive(sliced=False))])
def test_a_sweep_killed_at_random_moments_ends_with_the_same_numbers(
    kills, undisturbed, environment, tmp_path
):
    """Each moment is counted from the end of loading, so that it falls within the work."""
    arguments = ["sweep", str(write_study(tmp_path, STUDY)), "--out", str(tmp_path / "out")]
    command, rng = [sys.executable, "-m", "bnn_equiv", *arguments], random.Random(0)
    work = sum(each.timing["run_s"] for each in undisturbed.results.values())
    polite = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1]
    for number in rng.sample([*polite, *[signal.SIGKILL] * kills], k=kills + 3):
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as run:
            next(line for line in run.stderr if "tuning" in line or "sampling" in line)
            time.sleep(rng.uniform(0, work / (kills + 8)))
            run.send_signal(number)
            said = run.stderr.read()
        assert run.returncode == (75 if number in polite else -number), said
        assert (f"interrupted by {number.name}" in said) == (number in polite)
    assert load(tmp_path / "out").counts.keys() & {"ok", "partial"}

    assert subprocess.run(command, env=environment, capture_output=True).returncode == 0
    ended = load(tmp_path / "out")
    assert (ended.folder / "summary.csv").read_bytes() == (
        undisturbed.folder / "summary.csv"
    ).read_bytes()
    for name, result in ended.results.items():
        expected = undisturbed.results[name].records
        pd.testing.assert_frame_equal(result.records, expected, check_exact=True)


@pytest.fixture(scope="module")
def slurm_conf():
    if reason := cluster.obstacle():
        if os.environ.get("BNN_EQUIV_REQUIRE_SLURM"):
            pytest.fail(reason)
        pytest.skip(reason)
    with cluster.running_cluster() as file:
        yield file


@pytest.fixture
def slurm(slurm_conf, environment, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SLURM_CONF", str(slurm_conf))
    monkeypatch.setenv("BNN_EQUIV_CACHE", environment["BNN_EQUIV_CACHE"])
    yield
    call("scancel", f"--user={os.getuid()}")
    wait_for(lambda: not call("squeue", "-h"), "an empty queue")


def logs(folder):
    return "".join(file.read_text() for file in sorted(folder.glob("slurm/*/*.log")))


def test_slurm_gives_the_same_numbers_through_preemption_and_a_time_limit(
    undisturbed, slurm, tmp_path, monkeypatch
):
    (home := tmp_path / AWKWARD).mkdir()
    table = f"""
[slurm]
partition = "batch"
time = "0:30:00"
memory = "2G"
job_name = {json.dumps(AWKWARD + " # ; `touch ran`")}
setup = ["echo set up"]
points_per_task = 2
datasets_per_task = 80
"""
    write_study(home, STUDY + table)
    monkeypatch.chdir(home)
    submitted, out = sweep("study.toml", slurm=True, out=AWKWARD), home / AWKWARD
    assert (submitted.plan["tasks"], submitted.counts) == (5, {"queued": 4})
    assert call("squeue", "-h", "-o%j").startswith(f"{AWKWARD} # ; `touch ran`")
    assert sweep("study.toml", slurm=True, out=AWKWARD).plan == {"tasks": 0}

    def at_work():
        """A task that has begun its chains."""
        queue = dict(line.split() for line in call("squeue", "-hr", "-o%K %t").splitlines())
        assert queue, logs(out)
        for log in out.glob("slurm/001/task-[1-4].log"):
            lately = log.read_text().rpartition("set up")[2]
            if (
                "tuning" in lately
                and "interrupted" not in lately
                and queue.get(log.stem[-1]) == "R"
            ):
                return f"{submitted.plan['job_id']}_{log.stem[-1]}"
        return None

    # If the task is requeued very fast, scancel waits to signal it again while the others finish.
    with subprocess.Popen(["scancel", "-b", "--signal=USR1", wait_for(at_work, "a task")]) as sent:
        wait_for(lambda: "The task is requeued" in logs(out), "the requeue", 30)
        sent.kill()
    wait_for(at_work, "another task")
    call("sbatch", "--partition=urgent", "--cpus-per-task=2", "--output=/dev/null", "--wrap=true")
    wait_for(lambda: "PREEMPTION" in logs(out), "the pre-emption", 30)
    wait_for(lambda: not call("squeue", "-h"), "the sweep")

    assert "interrupted by SIGTERM" in logs(out)
    assert logs(out).count("set up") >= 7
    summary = pd.read_csv(out / "summary.csv")
    assert summary["status"].tolist() == ["ok"] * 4, logs(out)
    for name, result in load(out).results.items():
        expected = undisturbed.results[name].records
        pd.testing.assert_frame_equal(result.records, expected, rtol=1e-4, atol=1e-6)
    assert not [*out.glob("points/*/parts"), *tmp_path.rglob("ran")]

    shutil.rmtree(out / "points" / summary["point"][0])
    assert "neither finished nor in the queue" in sweep(out, status=True).warnings[-1]
    again = sweep("study.toml", slurm={"hold": True}, out=AWKWARD)
    assert (again.plan["tasks"], again.counts) == (1, {"queued": 1, "ok": 3})


def test_2000_points_fit_the_array_limit_and_are_submitted_once(slurm, tmp_path):
    grid = {"d": range(4, 44), "noise": [k / 50 for k in range(1, 51)]}
    options = {"grid": grid, "datasets": 8, "out": tmp_path}
    submitted = sweep(**options, slurm={"hold": True, "max_tasks": 5000})
    assert submitted.plan["tasks"] == cluster.MAX_ARRAY_SIZE
    assert len(call("squeue", "-hr").splitlines()) == cluster.MAX_ARRAY_SIZE
    assert sweep(**options, status=True).counts == {"queued": 2000}

    call("scancel", f"{submitted.plan['job_id']}_0")
    assert sweep(**options, status=True).counts == {"pending": 20, "queued": 1980}
    assert sweep(**options, slurm={"hold": True}).plan["tasks"] == 20


@pytest.mark.parametrize(
    ("table", "message"),
    [({"partition": "nowhere"}, "nvalid partition"), ({"partiton": "batch"}, "partiton")],
)
def test_what_sbatch_refuses_is_bad_input_and_nothing_is_written(slurm, tmp_path, table, message):
    with pytest.raises(ConfigError, match=message):
        sweep(grid={"d": [2]}, slurm=table, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_example_script_requeues_itself_and_finishes(undisturbed, slurm, tmp_path):
    study, log = write_study(tmp_path, STUDY), tmp_path / "log"
    shutil.copytree(undisturbed.folder, tmp_path / "out")
    last = undisturbed.records["point"].iloc[-1]
    shutil.rmtree(tmp_path / "out" / "points" / last)
    script = "--cpus-per-task=2", "--mem=2G", f"--output={log}", ROOT / "scripts" / "example.sbatch"
    job = call("sbatch", "--parsable", *script, "sweep", study, "--out", tmp_path / "out", cwd=ROOT)
    wait_for(lambda: log.exists() and "compiling" in log.read_text(), "the job", 90)
    call("scancel", "--batch", "--signal=USR1", job)
    wait_for(lambda: not call("squeue", "-h"), "its end")
    assert "interrupted by SIGUSR1" in log.read_text()
    assert load(tmp_path / "out").counts == {"ok": 4}
