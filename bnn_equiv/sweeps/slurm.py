"""A sweep's batch script, and all that is asked of Slurm.

It imports no JAX, so that a task can requeue itself while it is still starting.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
from itertools import takewhile
from pathlib import Path
from typing import Any

import bnn_equiv
from bnn_equiv.config.errors import ConfigError, refuse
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


def queue(script: str, folder: Path) -> str:
    """Submit the script, which is stored in this folder, and return the job's number."""
    printed = _sbatch(script, "--parsable", SCRIPT, cwd=folder)
    return printed.strip().rpartition("\n")[2].partition(";")[0]


def try_out(script: str) -> None:
    """Have Slurm judge the options, without submitting."""
    _sbatch(script, "--test-only")


def _sbatch(script: str, *arguments: str, cwd: Path | None = None) -> str:
    """SBATCH_* variables win over a script's directives, and arguments win over both. So the
    directives are given as arguments too."""
    header = takewhile(lambda line: line.startswith("#SBATCH "), script.splitlines()[1:])
    directives = [shlex.split(line)[1] for line in header]
    return _call("sbatch", *directives, *arguments, cwd=cwd, stdin=script)


def live_tasks() -> set[tuple[Path, int]]:
    """The folder and the index of each of this user's tasks that waits or runs."""
    printed = _call("squeue", "--noheader", "--array", "--all", f"--user={os.getuid()}", "-o%K %Z")
    rows = (line.partition(" ") for line in printed.splitlines())
    return {(Path(folder), int(index)) for index, _, folder in rows if index.isdecimal()}


def requeue(number: signal.Signals, most_restarts: int = 100) -> str:
    """Answer the signal that ends a task, and say what was done. USR1 means that the time is nearly
    up. TERM means pre-emption, after which Slurm requeues the task by itself, or `scancel`, after
    which it must stay away. A task that is too short for any progress must give up in the end."""
    if number.name != "SIGUSR1" or "SLURM_ARRAY_TASK_ID" not in os.environ:
        return ""
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= most_restarts:
        return f"After {most_restarts} restarts, submit with a longer time."
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm answers a requeue with TERM.
    # The last task of an array has the array's own number, which alone would mean all of them.
    task = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format(**os.environ)
    try:
        _call("scontrol", "requeue", task)
    except ConfigError as error:
        return f"It is not requeued: {error.reason}. Submit the sweep again."
    return "The task is requeued."


def _call(*command: str, cwd: Path | None = None, stdin: str = "", seconds: int = 120) -> str:
    env = {k: x for k, x in os.environ.items() if not _UNHEEDED.fullmatch(k)}
    pipes: dict[str, Any] = {"input": stdin, "stderr": subprocess.PIPE, "errors": "surrogateescape"}
    try:
        return subprocess.check_output(command, cwd=cwd, env=env, timeout=seconds, **pipes)
    except FileNotFoundError:
        reason = "is not on the PATH; run this on a cluster's login node"
    except subprocess.TimeoutExpired:
        reason = f"gave no answer in {seconds} s"
    except subprocess.CalledProcessError as error:
        reason = f"failed: {' '.join(error.stderr.split())}"
        if "MaxSubmit" in reason:
            reason += ". Each task of an array counts as a job, so lower max_tasks in [slurm]"
    raise ConfigError(f"{command[0]} {reason}", "slurm")


def batch_script(cluster: SlurmOptions, tasks: int, folder: Path) -> str:
    """Write the script for a submission's folder. Paths and values are quoted, to stay text."""
    reason = "Slurm cannot log to a path that has a backslash or a control character"
    refuse("\\" in str(folder) or not str(folder).isprintable(), reason, "out")
    # Slurm may send the signal up to a minute earlier still, which a short limit cannot spare.
    notice = 60 if minutes(cluster.sbatch.get("time") or "0") >= 10 else 10
    throttle = f"%{cluster.max_running}" if cluster.max_running else ""
    logs = f"{str(folder).replace('%', '%%')}/task-%a.log"
    # A task is one process, and Slurm would be free to spread its cores and GPUs over nodes.
    options = {"job-name": "bnn-equiv", "nodes": "1", **cluster.sbatch}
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
