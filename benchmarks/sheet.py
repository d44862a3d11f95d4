"""What one part of the benchmark found."""

from dataclasses import dataclass, field
from typing import Any

from benchmarks.figures import Figure


@dataclass
class Sheet:
    title: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    targets: list[dict[str, Any]] = field(default_factory=list)
    disagreements: list[str] = field(default_factory=list)

    def add(self, *cells: object) -> None:
        self.rows.append([str(cell) for cell in cells])
        print(*cells, sep=" | ", flush=True)

    def check(self, agrees: bool, what: str) -> None:
        if not agrees:
            self.disagreements.append(what)

    def at_least(self, measure: str, found: Figure | float, target: float, unit: str) -> None:
        self._judge(measure, found, target, unit, least=True)

    def at_most(self, measure: str, found: Figure | float, target: float, unit: str) -> None:
        self._judge(measure, found, target, unit, least=False)

    def _judge(
        self, measure: str, found: Figure | float, target: float, unit: str, *, least: bool
    ) -> None:
        value, se = found if isinstance(found, Figure) else (found, 0.0)
        lead = float(value - target if least else target - value)
        verdict = ("met" if lead >= 0 else "**missed**") + (", within noise" * (abs(lead) < se))
        cells = [measure, f"{'≥' if least else '≤'} {target:g}", f"{found} {unit}".strip(), verdict]
        numbers = {"value": value, "se": se, "target": target, "least": least}
        self.targets.append({"cells": cells, **numbers})
        print(*cells, sep=" | ", flush=True)
