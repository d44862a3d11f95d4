"""The names of a record's columns. They are stored, and only this module spells them.

error_gap                an estimate: its mean over the datasets is reported
node1.df_dt              a detail of a stage or of a learner
sgd.test_error.3         one entry of such a detail
network/rhat             a diagnostic of a stage
network/split:error_gap  a diagnostic that is about one estimate
prior@16:error           an entry of the trace of one start, here after 16 transitions
audited                  whether the dataset was also checked from overdispersed starts
dataset.extended         1 if it has all the details and bounds, where only some datasets have
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

CHECKED, EXTENDED = "audited", "dataset.extended"
EXCESS = "excess_error"
"""An error less the Bayes error on the same data."""
ROW, LABEL = "row", "label"
"""Where the records are test rows, these name their index and the column of their labels."""
ESTIMATE, DETAIL, DIAGNOSTIC, TRACE, FLAG = "estimate", "detail", "diagnostic", "trace", "flag"
_MARKS = (DIAGNOSTIC, "/", ":"), (DETAIL, ".", "."), (TRACE, "@", ":")

Columns = dict[str, np.ndarray]
"""Arrays with one entry a dataset, by name."""


class Column(NamedTuple):
    role: str
    owner: str
    name: str
    about: str = ""

    @property
    def label(self) -> str:
        """A diagnostic's key within its stage, in a result's `diagnostics`."""
        return f"{self.name}:{self.about}" if self.about else self.name


def detail(owner: str, name: str, entry: int | None = None) -> str:
    return f"{owner}.{name}" if entry is None else f"{owner}.{name}.{entry}"


def diagnostic(stage: str, name: str, about: str = "") -> str:
    return f"{stage}/{Column(DIAGNOSTIC, stage, name, about).label}"


def traced(start: str, transitions: int, quantity: str) -> str:
    return f"{start}@{transitions}:{quantity}"


def of_start(start: str, quantity: str = "") -> str:
    """Name an estimate from the chains of one start or, without a quantity, their stage."""
    return f"{start}_start_{quantity}" if quantity else f"{start}_start"


@cache
def parse(column: str) -> Column:
    for role, first, second in _MARKS:
        owner, found, rest = column.partition(first)
        if found:
            return Column(role, owner, *rest.split(second, 1))
    return Column(FLAG if column == CHECKED else ESTIMATE, "", column)


def select(columns: Iterable[str], role: str, name: str | None = None) -> list[str]:
    """List the columns with this role and, if one is given, this name."""
    return [x for x in columns if parse(x).role == role and name in (None, parse(x).name)]


def side_names(quantity: str) -> tuple[str, str, str]:
    """Name the network's value of a quantity, the GLM's, and their gap."""
    return f"network_{quantity}", f"glm_{quantity}", f"{quantity}_gap"


def sides(quantity: str, glm: np.ndarray, gap: np.ndarray) -> Columns:
    return dict(zip(side_names(quantity), (glm + gap, glm, gap), strict=True))
