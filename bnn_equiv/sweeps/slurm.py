"""A sweep's batch script, and all that is asked of Slurm.

It imports no JAX, so that a task can requeue itself while it is still starting.
"""

import os
import re
import shlex
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import bnn_equiv
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.sweep import SlurmOptions, minutes

SCRIPT, TASKS = "sweep.sbatch", "tasks.json"
_UNHEEDED = re.compile(r"SQUEUE_.*|SBATCH_(WAIT|ERROR)")
"""These variables of the user's could hide tasks or their logs, or hold up the submission."""


def array_limit(usual: int = 1001) -> int:
    """The most tasks in one array, or Slurm's `usual` limit if the cluster does not say."""
    try:
        settings = _call("scontrol", "show", "config")
    except ConfigError:
        return usual
    found = re.findall(r"(?:^MaxArraySize\s*=\s*|\bmax_array_tasks=)(\d+)", settings, re.MULTILINE)
    return min(map(int, found), default=usual)


def queue(script: Path) -> str:
    """Return the job's number. The script's folder becomes the job's, and its logs go there."""
    text = script.read_text(errors="surrogateescape")
    printed = _sbatch(text, "--parsable", script.name, cwd=script.parent)
    return printed.strip().rpartition("\n")[2].partition(";")[0]


def try_out(script: str) -> None:
    """Have Slurm judge the options, without submitting."""
    _sbatch(script, "--test-only")


def _sbatch(script: str, *arguments: str, cwd: Path | None = None) -> str:
    """SBATCH_* variables win over a script's directives, and arguments win over both. So the
    directives are given as arguments too."""
    header = takewhile(lambda line: line.startswith("#SBATCH "), script.splitlines()[1:])
    directives = [shlex.split(line)[1] for line in header]
    try:
        return _call("sbatch", *directives, *arguments, cwd=cwd, stdin=script)
    except ConfigError as error:
        if "MaxSubmit" not in error.reason:
            raise
        advice = "Each task of an array counts as a job, so lower max_tasks in [slurm]"
        raise ConfigError(f"{error.reason}. {advice}", "slurm") from None


def live_tasks() -> set[tuple[Path, int]]:
    """The folder and the index of each of this user's tasks that waits or runs."""
    printed = _call("squeue", "--noheader", "--array", "--all", f"--user={os.getuid()}", "-o%K %Z")
    rows = (line.partition(" ") for line in printed.splitlines())
    return {(Path(folder), int(index)) for index, _, folder in rows if index.isdecimal()}


def requeue_this_task() -> None:
    # The last task of an array has the array's own number, which alone would mean all of them.
    _call("scontrol", "requeue", "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format(**os.environ))


def _call(*command: str, cwd: Path | None = None, stdin: str = "", seconds: int = 120) -> str:
    environment = {k: x for k, x in os.environ.items() if not _UNHEEDED.fullmatch(k)}
    try:
        done = subprocess.run(
            command,
            input=stdin,
            cwd=cwd,
            env=environment,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=seconds,
        )
    except FileNotFoundError:
        reason = f"{command[0]} is not on the PATH; run this on a cluster's login node"
        raise ConfigError(reason, "slurm") from None
    except subprocess.TimeoutExpired:
        raise ConfigError(f"{command[0]} gave no answer in {seconds} s", "slurm") from None
    if done.returncode:
        raise ConfigError(f"{command[0]} failed: {' '.join(done.stderr.split())}", "slurm")
    return done.stdout


def batch_script(cluster: SlurmOptions, tasks: int, folder: Path) -> str:
    """Write the script for a submission's folder. Paths and values are quoted, to stay text."""
    if "\\" in str(folder) or not str(folder).isprintable():
        reason = "Slurm cannot log to a path that has a backslash or a control character"
        raise ConfigError(reason, "out")
    # Slurm may send the signal up to a minute earlier still, which a short limit cannot spare.
    notice = 60 if minutes(cluster.sbatch.get("time") or "0") >= 10 else 10
    throttle = f"%{cluster.max_running}" if cluster.max_running else ""
    logs = f"{str(folder).replace('%', '%%')}/task-%a.log"
    # A task is one process, and Slurm would be free to spread its cores and GPUs over nodes.
    options = {"job-name": "bnn-equiv", "nodes": "1"} | cluster.sbatch
    options.pop("quiet", None)  # sbatch would not give the job's number.
    options |= {"array": f"0-{tasks - 1}{throttle}", "output": logs, "open-mode": "append"}
    options |= {"requeue": None, "signal": f"B:USR1@{notice}"}
    task = [cluster.python or sys.executable, "-m", "bnn_equiv", "task", str(folder / TASKS)]
    blocks = [
        ["#!/bin/bash", *(_directive(name, value) for name, value in options.items())],
        [
            f"# Written by `bnn-equiv sweep --slurm`. {TASKS} lists the points of each task.",
            "# Before the time limit, USR1 makes a task save its work and requeue itself.",
            "trap '' USR1",
            f"cd -- {shlex.quote(str(Path.cwd()))} || exit",
        ],
        ["# The set-up lines of [slurm].", "set -e", *cluster.setup] if cluster.setup else [],
        [*_finding_the_package(), f'exec {shlex.join(task)} "$SLURM_ARRAY_TASK_ID"'],
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines) + "\n"


def _directive(name: str, value: str | None) -> str:
    if value is None:
        return f"#SBATCH --{name}"
    if not re.fullmatch(r"[\w%+,./:=@-]+", value):
        value = '"{}"'.format(re.sub(r'(["\\])', r"\\\1", value))
    return f"#SBATCH --{name}={value}"


def _finding_the_package() -> list[str]:
    """A checkout is not installed, and `export = "NONE"` would lose the way to it."""
    home = Path(bnn_equiv.__file__).resolve().parent.parent
    paths = [Path(each).resolve() for each in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    if home not in paths and not (home / "pyproject.toml").exists():
        return []
    return [f'export PYTHONPATH={shlex.quote(str(home))}"${{PYTHONPATH:+:$PYTHONPATH}}"']
