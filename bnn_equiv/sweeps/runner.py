"""Runs points one after another in this process. One that fails does not stop the rest."""

import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bnn_equiv.commands.preparation import Loader
from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.errors import ConfigError, SaveError
from bnn_equiv.execution.executor import forget_programs
from bnn_equiv.results.files import Busy, held, replace
from bnn_equiv.results.identity import Fingerprints, changed
from bnn_equiv.results.result import Result
from bnn_equiv.results.sweep import FAILURE, FINISHED, Point, Standing, point_folder, standing
from bnn_equiv.runs import signals
from bnn_equiv.runs.progress import tell
from bnn_equiv.sweeps import parts
from bnn_equiv.sweeps.folder import remove_parts

_TRACED = {"noise", "gain", "seed", "datasets", "target_se", "target_rel_se", "time_limit"}
_TRACED |= {"penalty", "learning_rate", "damping"}
_TRACED |= {"draws", "warmup", "rungs", "step_size", "leapfrog_steps", "t_nodes", "first_dataset"}
"""The options that change no compiled program."""
JOIN_ATTEMPTS = 1000
"""Each waits half a second for the folder."""
MOST_SHAPES = 8
"""Whose programs are held at once."""


def shape(point: Point) -> str:
    """Points with the same one share their compiled programs."""
    static = {k: x for k, x in sorted(point.options.items()) if k not in _TRACED}
    return repr(static | {"flip": bool(static.get("flip"))})


def by_shape(found: list[Standing]) -> list[Standing]:
    """Points of one shape together. Those that were begun before come last, so that one that kills
    its process cannot hold up the others for ever."""
    shapes = {x: k for k, x in enumerate(dict.fromkeys(shape(each.point) for each in found))}
    return sorted(found, key=lambda x: (x.state != "pending", shapes[shape(x.point)]))


@dataclass
class Runner:
    job: str
    folder: Path | None
    quiet: bool
    results: dict[str, Result] = field(default_factory=dict)
    """Kept only if there is no folder."""
    _shapes: set[str] = field(default_factory=set)

    def announce(self, number: int, count: int, text: str) -> None:
        if not self.quiet:
            tell(f"point {number:,} of {count:,}: {text}")

    def run(
        self, point: Point, config: Any, fingerprints: Fingerprints, part: parts.Part | None = None
    ) -> Standing:
        """`fingerprints` are those that the sweep was planned with."""
        signals.check()
        folder = self.folder and point_folder(self.folder, point)
        if folder and (found := standing(folder, point)).state in FINISHED:
            return found
        self._shapes.add(shape(point))
        if len(self._shapes) > MOST_SHAPES:
            forget_programs()
            self._shapes = {shape(point)}
        try:
            if fingerprints:
                self._check_unchanged(config, fingerprints)
            config = config.model_copy(update={"quiet": self.quiet})
            if folder is None:
                result = self.results[point.name] = COMMANDS[self.job].run(config)
                return Standing(point, result.status, result.to_dict())
            if part is None:
                self._run_whole(folder, config)
            else:
                self._run_part(folder, config, part)
        except Busy:
            return Standing(point, "running")
        except Exception as error:
            return self._failed(point, folder, error)
        return standing(folder, point)

    def _check_unchanged(self, config: Any, fingerprints: Fingerprints) -> None:
        if edited := changed(COMMANDS[self.job].vet(config, Loader(here=False)), fingerprints):
            raise ConfigError(f"your {', '.join(sorted(edited))} changed after the sweep began")

    def _run_part(self, folder: Path, config: Any, part: parts.Part) -> None:
        """The last to finish joins them all."""
        own = parts.part_options(part) | {"out": str(parts.part_folder(folder, part))}
        COMMANDS[self.job].run(config.model_copy(update=own), parts.stored_plan(folder))
        # Whoever holds the folder now may have looked before this part was there.
        for _ in range(JOIN_ATTEMPTS):
            signals.check()
            with suppress(Busy), held(folder):
                work = parts.joined(folder, config.first_dataset)
                if work is not None and len(work.records) >= config.datasets:
                    self._run_whole(folder, config, work)
                return

    def _run_whole(self, folder: Path, config: Any, work: parts.Work | None = None) -> None:
        config = config.model_copy(update={"out": str(folder)})
        with held(folder):
            (folder / FAILURE).unlink(missing_ok=True)
            if work := work or parts.joined(folder, getattr(config, "first_dataset", 0)):
                last = COMMANDS[self.job].run(config, work).records.index[-1]
                remove_parts(folder, parts.covered(folder, last))
            else:
                COMMANDS[self.job].run(config)

    def _failed(self, point: Point, folder: Path | None, error: Exception) -> Standing:
        expected = isinstance(error, ConfigError | SaveError)
        cause = " ".join((str(error) if expected else f"{type(error).__name__}: {error}").split())
        if not self.quiet:
            tell(f"error: {cause}")
        if folder is not None:
            with suppress(OSError):  # The disk may be what failed.
                folder.mkdir(parents=True, exist_ok=True)
                replace(folder / FAILURE, f"{cause}\n\n{traceback.format_exc()}")
        return Standing(point, "failed", failure=cause)
