"""Whole commands in processes of their own: start-up, scaling, and a large problem."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.figures import Figure
from benchmarks.sheet import Sheet

ROOT = Path(__file__).parent.parent
GAPS = "error_gap", "free_entropy_gap"
FORECAST = re.compile(r"will probably take ([\d,]+) s")


class Finished(NamedTuple):
    seconds: float
    gigabytes: float
    result: dict[str, Any]
    forecasts: list[tuple[float, str]]
    """For each warning of a late run, the seconds since the process began, and those it names."""

    @property
    def run_s(self) -> float:
        return self.result["timing"]["run_s"]


def call(
    line: str, cache: str, cores: int = 2, codes: tuple[int, ...] = (0,), folder: Path = ROOT
) -> Finished:
    """`folder` holds the package that is run, which must exit with one of the `codes`."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    started = time.perf_counter()
    with (
        tempfile.TemporaryFile("w+") as output,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "bnn_equiv", *line.split()],
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"BNN_EQUIV_CACHE": cache, "PYTHONPATH": str(folder)},
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        ) as process,
    ):
        said = [(time.perf_counter() - started, text) for text in process.stderr]
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        printed = output.read()
    if (code := os.waitstatus_to_exitcode(status)) not in codes:
        raise RuntimeError(f"`bnn-equiv {line}` exited with {code}: {said[-3:]} {printed[:999]}")
    result = json.loads(printed) if "--json" in line else {}
    forecasts = [(when, found[1]) for when, text in said if (found := FORECAST.search(text))]
    return Finished(seconds, usage.ru_maxrss * 1024 / 1e9, result, forecasts)


def start_up(device: str, repeats: int) -> Sheet:
    sheet = Sheet(
        "The default `compare`", ["cache", "wall, s", "`compile_s`", "`run_s`", "peak, GB"]
    )
    for label, line, code in ("`--help`", "--help", 0), ("a config error", "compare --d 0", 2):
        seconds = [call(line, "off", codes=(code,)).seconds for _ in range(2 * repeats)]
        sheet.at_most(label, Figure.mean_of(seconds), 1, "s")
    with tempfile.TemporaryDirectory() as cache:
        entries = []
        for label, more in ("empty", ""), ("filled", "--seed 1"):
            done = call(f"compare --json --device {device} {more}", cache)
            times = done.seconds, done.result["timing"]["compile_s"], done.run_s
            sheet.add(label, *(f"{x:.1f}" for x in times), f"{done.gigabytes:.2f}")
            # Every program that is compiled is stored.
            entries.append(len(list(Path(cache).glob("*/*"))))
    sheet.check(entries[0] > 0, "the cache's entries")
    sheet.at_most("programs compiled by a second run", entries[1] - entries[0], 0, "")
    return sheet


def defaults(device: str, repeats: int) -> Sheet:
    """Each seed runs with an empty cache, and one more seed with the cache that the last has
    filled."""
    header = ["options", "empty cache, s", "`compile_s`", "filled cache, s", "datasets"]
    sheet = Sheet("`compare` with its default budget", [*header, "gap in error", "gap in f"])

    def compare(options: str) -> tuple[Figure, float, float]:
        line = f"compare --json --device {device} {options} --seed"
        with tempfile.TemporaryDirectory() as caches:
            runs = [
                call(f"{line} {seed}", f"{caches}/{min(seed, repeats - 1)}")
                for seed in range(repeats + 1)
            ]
        empty, filled = Figure.mean_of([x.seconds for x in runs[:-1]]), round(runs[-1].seconds, 1)
        first = runs[0].result
        gaps = (Figure(**first["estimates"][name]) for name in GAPS)
        compiling = round(first["timing"]["compile_s"])
        sheet.add(f"`{options}`", empty, compiling, filled, first["datasets"], *gaps)
        estimates = [x.result["estimates"][name] for x in runs for name in GAPS]
        return empty, filled, max(100 * x["se"] / abs(x["value"]) for x in estimates)

    for options in "--readout tanh", "--readout probit", "--depth 2":
        empty, filled, percent = compare(options)
        sheet.at_most(f"`compare {options}`: time, empty cache", empty, 60, "s")
        sheet.at_most(f"`compare {options}`: time, filled cache", filled, 60, "s")
        sheet.at_most(f"`compare {options}`: the larger relative error", round(percent, 1), 5, "%")
    with tempfile.TemporaryDirectory() as cache:
        line = f"compare --readout tanh --d 16 --json --device {device} --datasets"
        # The first run fills the cache, since the compiler's own memory would hide the run's.
        _, few, many = (call(f"{line} {count}", cache).gigabytes for count in (2, 64, 640))
    label = "ten times the datasets, surrogate estimator: peak memory"
    sheet.at_most(label, round(many / few, 3), 1.05, "times")
    return sheet


def scaling(device: str, repeats: int) -> Sheet:
    sheet = Sheet(
        "Scaling of `error` at d = p = 48, n = 96",
        ["datasets", "draws", "cores", "`run_s`", "peak, GB"],
    )
    base = 48, 40, 2
    sizes = [base, (480, 40, 2), (48, 400, 2), (192, 40, 1), (192, 40, 2)]
    with tempfile.TemporaryDirectory() as cache:

        def error(datasets: int, draws: int, cores: int) -> Finished:
            line = f"error --d 48 --datasets {datasets} --draws {draws} --json --device {device}"
            return call(line, cache, cores)

        error(*base)  # The compiler's own memory would hide the run's.
        turns = [{size: error(*size) for size in sizes} for _ in range(repeats)]
    seconds = {size: Figure.mean_of([turn[size].run_s for turn in turns]) for size in sizes}
    memory = {size: Figure.mean_of([turn[size].gigabytes for turn in turns]) for size in sizes}
    for size in sizes:
        sheet.add(*size, seconds[size], memory[size])
    for name, size in ("datasets", sizes[1]), ("draws", sizes[2]):
        sheet.at_most(f"ten times the {name}: time", seconds[size].over(seconds[base]), 10, "times")
        sheet.at_most(
            f"ten times the {name}: peak memory", memory[size].over(memory[base]), 1.05, "times"
        )
    sheet.at_least("two cores against one", seconds[sizes[3]].over(seconds[sizes[4]]), 1.7, "times")
    return sheet


def large(device: str, repeats: int) -> Sheet:
    """It is run once, however many `repeats` the others get."""
    done = call(f"error --d 1000 --datasets 2 --json --device {device}", "off")
    sheet, label = Sheet("", []), "`error`, d = p = 1000, n = 2000, two datasets"
    sheet.at_most(f"{label}: time", round(done.seconds / 60, 1), 10, "minutes")
    sheet.at_most(f"{label}: peak memory", round(done.gigabytes, 2), 4, "GB")
    return sheet
