"""One model's run beside its oracle, and the summary of many."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

import bnn_equiv
from calibration import models
from calibration.oracle import NAMES, Oracle

FAR = 5
"""Standard errors."""
SHARPER = 2
"""An interval counts towards the coverage if the oracle's standard error is this much smaller."""

Row = dict[str, Any]


class Comparison(NamedTuple):
    value: float
    se: float
    low: float
    high: float
    known: float
    known_se: float

    @property
    def z(self) -> float:
        rounding = 1e-6 * max(abs(self.known), 1e-3)
        return (self.value - self.known) / np.linalg.norm([self.se, self.known_se, rounding])

    @property
    def covered(self) -> bool:
        """The interval is widened by the oracle's own."""
        reach = self.high - self.value if self.known > self.value else self.value - self.low
        return abs(self.value - self.known) <= np.hypot(reach, 1.96 * self.known_se)


def measure(kind: str, seed: int, number: int, time_limit: float | None = None) -> Row:
    """Run a model of a `kind`, small or ordinary. A small one that is ok meets its oracle."""
    command, options = getattr(models, kind)(seed, number)
    row = {"number": number, "command": command, "options": options, "comparisons": {}}
    try:
        result = getattr(bnn_equiv, command)(**options, time_limit=time_limit, quiet=True)
    except bnn_equiv.ConfigError as error:
        return row | {"status": "refused", "warnings": [str(error)]}
    row |= {"status": result.status, "warnings": result.warnings, "timing": result.timing}
    row["datasets"] = len(result.records)
    if kind == "small" and result.status == "ok":
        found = {name: x for name, x in result.estimates.items() if name in NAMES}
        wanted = {name: x.se / (2 * SHARPER) for name, x in found.items() if x.se}
        known = Oracle(options, number).solve(wanted)
        row["comparisons"] = {k: [x.value, x.se, *x.interval, *known[k]] for k, x in found.items()}
    return row


def comparisons(rows: Iterable[Row]) -> Iterator[tuple[Row, str, Comparison]]:
    """Those of the runs that are `ok`."""
    for row in (each for each in rows if each["status"] == "ok"):
        yield from ((row, name, Comparison(*x)) for name, x in row["comparisons"].items())


def far_off(rows: Iterable[Row]) -> list[str]:
    return [
        f"{line(row)}: {name} is {bnn_equiv.Estimate(x.value, x.se)}, and the oracle has "
        f"{bnn_equiv.Estimate(x.known, x.known_se)}"
        for row, name, x in comparisons(rows)
        if not abs(x.z) <= FAR
    ]


def line(row: Mapping[str, Any]) -> str:
    """Give the command that repeats a run."""
    options = row["options"] | {"p": ",".join(map(str, row["options"]["p"]))}
    switch = [] if options.pop("intercept", True) else ["--no-intercept"]
    flags = (f"--{k.replace('_', '-')} {x}" for k, x in options.items())
    return " ".join([row["command"], *flags, *switch])


def summary(rows: list[Row]) -> str:
    statuses = [row["status"] for row in rows]
    counts = ", ".join(f"{statuses.count(x)} {x}" for x in ("ok", "unreliable", "refused"))
    every = [x for _, _, x in comparisons(rows)]
    covered = [x.covered for x in every if x.se and x.se >= SHARPER * x.known_se]
    lines, far = [f"{len(rows)} models: {counts}."], far_off(rows)
    if every:
        lines += [
            f"The runs that are ok have {len(every)} estimates. For {len(covered)} the oracle is "
            f"sharp enough to judge the 95% interval, which covers it in {sum(covered)}.",
            f"{len(far)} are over {FAR} standard errors off.",
        ]
    return "\n".join(lines + far)
