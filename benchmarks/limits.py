"""Hard problems under a short time limit, and `sample` on tall and on wide tables."""

import math

import numpy as np
from sklearn.linear_model import RidgeCV

from benchmarks.commands import Finished, call
from benchmarks.sheet import Sheet
from benchmarks.uci import sample

LIMIT, LEEWAY = 10, 1.2
HARD = "", "--noise 1e-5", "--readout abs", "--d 300"
SHAPES = (20_000, 10), (200_000, 10), (200, 500), (200, 5000)
"""Rows and columns."""


def time_limits(device: str, repeats: int) -> Sheet:
    """A run must keep to its limit, or say soon that it will not. A run that was late is made
    again with the time that it took as its limit, which it must then keep."""
    header = ["options", "limit, s", "`run_s`", "datasets", "first warning, s", "its forecast, s"]
    sheet, shares = Sheet("Time limits", header), []

    def compare(options: str, limit: int) -> Finished:
        done = _limited(f"compare {options}", device, limit)
        label = f"`{options}`" if options else "none"
        sheet.add(label, limit, f"{done.run_s:.1f}", done.result["datasets"], *_warning(done))
        sheet.check(
            done.run_s <= LEEWAY * limit or bool(done.forecasts), f"{label} gave no warning"
        )
        return done

    for options in HARD:
        limit, seconds = LIMIT, compare(options, LIMIT).run_s
        if seconds > LEEWAY * limit:
            limit = math.ceil(seconds)
            seconds = compare(options, limit).run_s
        shares.append(round(seconds / limit, 2))
    sheet.at_most(
        "`run_s` against a limit that can be kept, at worst", max(shares), LEEWAY, "times"
    )
    return sheet


def tables(device: str, repeats: int, limit: int = 60) -> Sheet:
    """Each is run once, and scored on 2,000 further rows, whose noise has the variance 0.1."""
    header = ["rows × columns", "`run_s`", "command, s", "peak, GB", "status", "error", "ridge's"]
    sheet = Sheet("Large tables", header)
    for rows, columns in SHAPES:
        x, y = make_table(rows + 2000, columns)
        train, test = (x[:rows], y[:rows]), (x[rows:], y[rows:])
        done, label = (
            sample(train, test, f"--time-limit {limit} --device {device}"),
            f"{rows:,} × {columns:,}",
        )
        error = round(done.result["estimates"]["test_error"]["value"], 3)
        ridge = np.mean(
            (RidgeCV(np.geomspace(1e-2, 1e6)).fit(*train).predict(test[0]) - test[1]) ** 2
        )
        figures = f"{done.run_s:.1f}", f"{done.seconds:.0f}", f"{done.gigabytes:.2f}"
        sheet.add(label, *figures, done.result["status"], error, f"{ridge:.3f}")
        sheet.at_most(f"`sample`, {label}: `run_s`", round(done.run_s / limit, 2), LEEWAY, "limits")
        if rows > columns:
            sheet.at_most(f"`sample`, {label}: error against ridge", error, round(ridge, 3), "")
    return sheet


def make_table(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The labels are Friedman's first function (1991) of five inputs, at about the variance 1."""
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(rows, columns))
    a, b, c, d, e = x.T[:5]
    s = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    return x, s / 5 + 0.1**0.5 * rng.normal(size=rows)


def _limited(line: str, device: str, limit: int = LIMIT) -> Finished:
    return call(f"{line} --time-limit {limit} --json --device {device}", "off", codes=(0, 3))


def _warning(done: Finished) -> tuple[str, str]:
    if not done.forecasts:
        return "", ""
    seconds, forecast = done.forecasts[0]
    return f"{seconds:.1f}", forecast
