"""The [slurm] table of a sweep."""

import datetime
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.values import Int, parser

_COUNTS = {"points_per_task": 1, "datasets_per_task": 2, "max_tasks": 1, "max_running": 1}
"""Each count is listed with its least value."""
_ALIASES = {"memory": "mem", "cpus": "cpus-per-task"}
_GPU = re.compile(r"(gres[/:])?(gpu|shard|mps)\b")
"""A resource that is a GPU, or a share of one."""
_RESERVED = {
    "array": "use max_tasks, points_per_task and max_running",
    "chdir": "tasks run in the folder that you submit from",
    "output": "the logs go beside the script",
    "error": "the logs go beside the script",
    "open-mode": "a task that is requeued adds to its log",
    "signal": "the script asks for the one that it needs",
    "requeue": "every task is requeued",
    "no-requeue": "every task is requeued",
    "wrap": "the script is written for you",
    "wait": "use --status to follow the sweep",
    "test-only": "use --dry-run",
    "clusters": "submit from the cluster that is to run the sweep",
}


@dataclass(frozen=True)
class SlurmOptions:
    sbatch: dict[str, str | None] = field(default_factory=dict)
    """These are its long options. None stands for a flag."""
    setup: tuple[str, ...] = ()
    """Each task runs these shell lines first."""
    python: str | None = None
    points_per_task: int = 1
    datasets_per_task: int | None = None
    max_tasks: int = 200
    max_running: int | None = None

    @classmethod
    def from_table(cls, table: Any) -> "SlurmOptions":
        if not isinstance(table, Mapping):
            raise ConfigError("slurm must be a table, under the heading [slurm]")
        own: dict[str, Any] = {}
        sbatch: dict[str, str | None] = {}
        for key, value in table.items():
            name = str(key).replace("-", "_")
            try:
                if name in _COUNTS:
                    own[name] = parser(Int, ge=_COUNTS[name], le=10**9)(value)
                elif name == "setup":
                    own[name] = _lines(value)
                elif name == "python":
                    own[name] = _text(value)
                elif value is not False or name == "requeue":
                    option = _long_option(name, sbatch)
                    sbatch[option] = None if value is True else _text(value)
            except ValueError as error:
                raise ConfigError(f"[slurm] {key}: {error}") from None
        if "time" in sbatch:
            minutes(sbatch["time"] or "")
        return cls(sbatch, **own)

    @property
    def wants_gpu(self) -> bool:
        counts = [x for name, x in self.sbatch.items() if name.startswith("gpus")]
        for name in "gres", "tres-per-task":
            counts += [x for x in (self.sbatch.get(name) or "").split(",") if _GPU.match(x)]
        return any(re.split("[:=]", each or "")[-1] != "0" for each in counts)


def minutes(time: str) -> float:
    """Convert a time limit in any of Slurm's forms to minutes."""
    if time.upper() in ("0", "INFINITE", "UNLIMITED"):
        return float("inf")
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", time):
        reason = f'expected minutes, "hours:minutes:seconds" or "days-hours", got {time!r}'
        raise ConfigError(f"[slurm] time: {reason}")
    days, _, rest = time.rpartition("-")
    parts = list(map(int, rest.split(":")))
    units = (60, 1, 1 / 60) if days or len(parts) == 3 else (1, 1 / 60)
    return 1440 * int(days or 0) + sum(x * unit for x, unit in zip(parts, units, strict=False))


def _long_option(name: str, taken: Mapping[str, Any]) -> str:
    """`sbatch` itself judges the names that are not ours."""
    option = _ALIASES.get(name, name).replace("_", "-")
    for reserved, reason in _RESERVED.items():
        if reserved.startswith(option):  # sbatch takes abbreviations.
            raise ValueError(f"leave this out: {reason}")
    if near := get_close_matches(name, [*_COUNTS, "setup", "python"], n=1, cutoff=0.85):
        raise ValueError(f"no such option. Did you mean {near[0]!r}?")
    if not re.fullmatch(r"[a-z][a-z-]+", option):
        raise ValueError("expected the long name of an option of sbatch")
    if option in taken:
        raise ValueError(f"--{option} is given twice")
    return option


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | datetime.time):
        raise ValueError(f"expected text or a whole number, got {value!r}")
    if not (text := str(value).strip()) or not text.isprintable():
        raise ValueError(f"expected one line of text, got {value!r}")
    return text


def _lines(value: Any) -> tuple[str, ...]:
    lines = [value] if isinstance(value, str) else value
    if not isinstance(lines, list | tuple) or not all(isinstance(x, str) for x in lines):
        raise ValueError(f"expected a list of shell lines, got {value!r}")
    if any(re.search(r"^\s*#SBATCH", each, re.MULTILINE) for each in lines):
        raise ValueError("Slurm would not read #SBATCH here; make that option a key of [slurm]")
    return tuple(line for each in lines for line in each.splitlines())
