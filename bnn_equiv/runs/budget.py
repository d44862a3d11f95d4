"""When a run has done enough."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnn_equiv.config.options import BUDGET
from bnn_equiv.config.sampling import CompareConfig
from bnn_equiv.diagnostics.findings import Finding
from bnn_equiv.records.averaging import failed

DEFAULT_SECONDS = 40.0
"""With start-up and compilation, about a minute."""
DEFAULT_REL_SE = 0.05
FIRST_CHECK, CHECK_EVERY = 128, 16
"""Targets are checked at fixed counts of datasets, so that the count reached does not depend on
the machine. The first check comes late because the error's records can be skewed, and a few of
those tend to show too small a spread, which would end the run with too small an error bar."""


@dataclass(frozen=True)
class Budget:
    targets: tuple[str, ...]
    """The estimates that `target_se` and `target_rel_se` apply to, where the records have them."""
    datasets: int | None = None
    target_se: float | None = None
    target_rel_se: float | None = None
    time_limit: float | None = None
    vital: tuple[str, ...] | None = None
    """The columns without which more datasets are of no use; None for all."""

    @classmethod
    def from_config(cls, config: CompareConfig) -> "Budget":
        gaps = ("error_gap", "free_entropy_gap") if config.with_path else ("error_gap",)
        own = f"{config.student_model}_error"
        limits = {name: getattr(config, name) for name in BUDGET}
        if not any(limits.values()):
            return cls(gaps, target_rel_se=DEFAULT_REL_SE, time_limit=DEFAULT_SECONDS)
        return cls(gaps if config.with_path else (own,), **limits)

    def spent(self, records: pd.DataFrame | None, seconds: float) -> bool:
        """Whether these records need no more added."""
        if records is None or len(records) < 2:
            return False
        return seconds >= (self.time_limit or math.inf) or bool(self.enough(records, len(records)))

    def enough(self, records: pd.DataFrame, at_least: int = 0) -> int | None:
        """The first count from `at_least` on at which a limit other than time is reached."""
        counts = np.arange(1, len(records) + 1)
        checked = (counts >= FIRST_CHECK) & (counts % CHECK_EVERY == 0)
        reached = (checked & (self._shortfall(records) <= 1)) | (
            counts >= (self.datasets or np.inf)
        )
        # More datasets cannot mend a run in which most fail.
        vital = records if self.vital is None else records[list(self.vital)]
        reached |= checked & (np.cumsum(failed(vital)) > counts / 2)
        found = counts[reached & (counts >= at_least)]
        return int(found[0]) if len(found) else None

    def wanted(self, records: pd.DataFrame | None) -> float:
        """How many datasets the run will probably have when it ends, time aside."""
        limit = self.datasets or math.inf
        if not (self.target_se or self.target_rel_se):
            return limit
        needed = 0.0 if records is None else len(records) * self._shortfall(records)[-1] ** 2
        if math.isfinite(needed):
            needed = CHECK_EVERY * math.ceil(max(needed, FIRST_CHECK) / CHECK_EVERY)
        return min(limit, needed)

    def missed(self, records: pd.DataFrame) -> list[Finding]:
        """A warning if another limit ended the run before its target."""
        shortfall = self._shortfall(records)[-1]
        if not (self.target_se or self.target_rel_se) or shortfall <= 1:
            return []
        goals = [f"{self.target_se:g}"] if self.target_se else []
        goals += [f"{100 * self.target_rel_se:g}%"] if self.target_rel_se else []
        outlook = f" About {self._rounded(len(records) * shortfall**2)} datasets would reach it."
        names = " and ".join(records.filter(self.targets))
        text = (
            f"Target missed: a standard error of {' or '.join(goals)} on "
            f"{names}.{outlook if math.isfinite(shortfall) else ''} "
            "Raise time_limit or datasets."
        )
        return [Finding(text)]

    @staticmethod
    def _rounded(count: float) -> str:
        return f"{float(f'{count:.2g}'):,.0f}"

    def _shortfall(self, records: pd.DataFrame) -> np.ndarray:
        """After each record, the largest standard error as a multiple of the easier target."""
        running = records.filter(self.targets).where(np.isfinite).expanding(min_periods=2)
        se, size = (running.std() / np.sqrt(running.count())).to_numpy(), running.mean().abs()
        allowed = [np.full_like(se, self.target_se)] if self.target_se else []
        allowed += [self.target_rel_se * size.to_numpy()] if self.target_rel_se else []
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = [np.where(se == 0, 0, se / bound).max(axis=1) for bound in allowed]
        return np.fmin.reduce([np.full(len(records), np.inf), *ratios])
