"""How long users wait: for every command, and against the last release."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.commands import ROOT, call
from benchmarks.costs import SECONDS, SIZES
from benchmarks.figures import Run, pooled
from benchmarks.sheet import Sheet

RELEASE = "0143523"
READOUTS = "identity", "tanh", "probit"
JOBS: dict[str, tuple[dict[str, Any], ...]] = {
    "compare": ({"d": 12, "n": 20, "datasets": 32}, {"d": 72, "n": 150, "datasets": 8}),
    "error": ({"d": 10, "n": 25, "datasets": 32}, {"d": 120, "n": 200, "datasets": 8}),
    "sample": ({"d": 6, "n": 30}, {"d": 20, "n": 400}),
    "train": ({"d": 10, "n": 30, "datasets": 16}, {"d": 60, "n": 150, "datasets": 16}),
    "theory": ({"alpha": 3}, {"alpha": [k / 4 for k in range(1, 41)], "readout": "tanh"}),
    "gep": ({"d": 12, "datasets": 16}, {"d": 200, "datasets": 16}),
}
"""Each command's small and large options."""
GRIDS = [1, 2], [k / 4 for k in range(1, 17)]
"""The values of α in a small and a large sweep of `error`, which `report` then draws."""


def python(code: str, cache: str, folder: Path = ROOT) -> tuple[float, str]:
    """Give the seconds of a whole process that runs this code, and what it printed."""
    environment = os.environ | {"BNN_EQUIV_CACHE": cache, "PYTHONPATH": str(folder)}
    line, started = [sys.executable, "-P", "-c", f"import bnn_equiv\n{code}"], time.perf_counter()
    printed = subprocess.check_output(line, env=environment, text=True)
    return time.perf_counter() - started, printed


def every_command(device: str, repeats: int) -> Sheet:
    """Each cell is one run, however many `repeats` the other parts get."""
    ways = [f"{way}, {x} cache" for way in ("shell", "Python") for x in ("empty", "filled")]
    sheet = Sheet("Seconds of every command", ["command", "size", *ways])

    def row(command: str, size: str, line: str, code: str) -> None:
        seconds = []
        with tempfile.TemporaryDirectory() as caches:
            seconds += [call(line, f"{caches}/0", codes=(0, 3)).seconds for _ in range(2)]
            seconds += [python(code, f"{caches}/1")[0] for _ in range(2)]
        sheet.add(f"`{command}`", size, *(f"{x:.1f}" for x in seconds))

    for command, sizes in JOBS.items():
        for size, own in zip(("small", "large"), sizes, strict=True):
            options = own | ({} if command in ("theory", "gep") else {"device": device})
            flags = (f"--{k} {','.join(map(str, np.ravel(x)))}" for k, x in options.items())
            code = f"bnn_equiv.{command}(**{options}, quiet=True)"
            row(command, size, " ".join([command, *flags]), code)
    for size, alphas in zip(("small", "large"), GRIDS, strict=True):
        with tempfile.TemporaryDirectory() as place:
            job = f'job = "error"\nd = 12\ndatasets = 32\ndevice = "{device}"'
            (file := Path(place, "scan.toml")).write_text(f"{job}\n[grid]\nalpha = {alphas}")
            row("sweep", size, f"sweep {file}", f"bnn_equiv.sweep('{file}', quiet=True)")
            call(f"sweep {file} --out {place}/scan", f"{place}/cache")
            line = f"report {place}/scan --out {place}/scan.png --overwrite"
            code = f"bnn_equiv.report('{place}/scan', out='{place}/scan.png', overwrite=True)"
            row("report", size, line, code)
    return sheet


@contextmanager
def _both() -> Iterator[tuple[Path, Path]]:
    """Give the folders of this package and of the release, which comes from the git history."""
    with tempfile.TemporaryDirectory() as older:
        archive = subprocess.check_output(["git", "archive", RELEASE, "bnn_equiv"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", older], input=archive, check=True)
        yield ROOT, Path(older)


def against_release(device: str, repeats: int) -> Sheet:
    """Each figure is one run, however many `repeats` the other parts get."""
    sheet = Sheet(f"Seconds against {RELEASE}", ["measure", "now", RELEASE])

    def add(measure: str, now: float, before: float, target: float) -> None:
        sheet.add(measure, f"{now:.1f}", f"{before:.1f}")
        sheet.at_most(f"{measure}, against {RELEASE}", round(now / before, 2), target, "times")

    with _both() as folders, tempfile.TemporaryDirectory() as caches:
        for readout in READOUTS:
            line, whole, loading = f"compare --readout {readout} --device {device} --json", [], []
            for k, folder in enumerate(folders):
                cache = f"{caches}/{readout}{k}"
                whole.append(call(line, cache, folder=folder).seconds)
                again = call(f"{line} --time-limit 40 --datasets 128", cache, folder=folder)
                loading.append(again.result["timing"]["compile_s"])
            add(f"default `compare`, {readout}, empty cache", *whole, 0.5)
            add(f"`compile_s`, {readout}, filled cache", *loading, 0.25)
        point = f"bnn_equiv.error(d=16, n=n, device='{device}', quiet=True)"
        scan = f"for n in range(8, 65, 8): {point}"
        scans = (python(scan, f"{caches}/scan{k}", x)[0] for k, x in enumerate(folders))
        add("`error` at eight values of n, empty cache", *scans, 0.33)
    return sheet


def costs_against_release(device: str, repeats: int) -> Sheet:
    sheet = Sheet(f"Costs against {RELEASE}, 10⁻⁹ s", ["readout", "quantity", "now", RELEASE])

    def run(readout: str, command: str, quantity: str, seed: int, folder: Path) -> Run:
        options = SIZES | {"readout": readout, "time_limit": SECONDS, "seed": seed}
        code = (
            f"x = bnn_equiv.{command}(**{options}, device='{device}', quiet=True)\n"
            f"assert x.status == 'ok', x.warnings\n"
            f"print([x.records['{quantity}'].tolist(), x.timing['run_s']])"
        )
        values, seconds = json.loads(python(code, cache, folder)[1])
        return Run(np.array(values), seconds)

    with _both() as folders, tempfile.TemporaryDirectory() as cache:
        for readout in READOUTS:
            for job in ("error", "network_error"), ("compare", "free_entropy_gap"):
                turns = [[run(readout, *job, seed, x) for x in folders] for seed in range(repeats)]
                (own, now), (theirs, before) = map(pooled, zip(*turns, strict=True))
                label = f"{job[1]}, {readout}"
                sheet.check(own.agrees_with(theirs), f"{RELEASE} on {label}")
                sheet.add(readout, job[1], now.times(1e9), before.times(1e9))
                sheet.at_most(f"cost of {label}, against {RELEASE}", now.over(before), 0.5, "times")
    return sheet
