"""What makes two runs the same problem."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.options import BUDGET, CIRCUMSTANCES
from bnn_equiv.results.result import Result

Fingerprints = dict[str, list[float]]


class Identity(NamedTuple):
    command: str
    config: dict[str, Any]
    fingerprints: Fingerprints

    @classmethod
    def of(cls, result: Result) -> "Identity":
        return cls(result.command, result.config, result.fingerprints)

    def differences(self, other: "Identity") -> list[str]:
        """Name the options that differ. A user's function is judged by its values, not its file."""
        mine, theirs = self.fingerprints, other.fingerprints
        ignored = {*BUDGET, *CIRCUMSTANCES, "observables", *(mine.keys() & theirs.keys())}
        names = {"command"} if self.command != other.command else set()
        # A result that is older than an option was made with that option's default.
        defaults = {
            name: each.default for name, each in COMMANDS[self.command].options.by_name().items()
        }
        for name in (self.config.keys() | other.config.keys()) - ignored:
            default = defaults.get(name)
            if self.config.get(name, default) != other.config.get(name, default):
                names.add(name)
        return sorted(names | changed(mine, theirs))


def changed(a: Mapping[str, list[float]], b: Mapping[str, list[float]]) -> set[str]:
    """Name the functions and data whose fingerprints differ."""
    return {k for k in a.keys() | b.keys() if not same_values(a.get(k, []), b.get(k, []))}


def same_values(a: list[float], b: list[float]) -> bool:
    """Whether two fingerprints agree, up to the rounding of another machine."""
    return a == b or (len(a) == len(b) and np.allclose(a, b, rtol=1e-6, atol=1e-12))
