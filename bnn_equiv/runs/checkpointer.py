"""Keeps a run's work in its folder, so that the same command can go on from there."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bnn_equiv.config.errors import SaveError
from bnn_equiv.config.options import Options
from bnn_equiv.results.checkpoint import CHECKPOINT, Checkpoint, read_checkpoint, write_checkpoint
from bnn_equiv.results.files import Damaged
from bnn_equiv.results.folder import another_problem, store
from bnn_equiv.results.identity import Identity
from bnn_equiv.results.migrations import STAMP, State, migrated
from bnn_equiv.results.result import Result
from bnn_equiv.runs import signals
from bnn_equiv.runs.progress import Clock, tell

CHECKPOINT_SECONDS = 30.0
WORTH_SAVING_SECONDS = 300.0
"""An accelerator makes megabytes of chains a second, so a routine checkpoint has its journal only
if the step has taken this long."""


class Checkpointer:
    """A run is a fixed sequence of steps, and resuming walks through it again. A step that was
    finished finds its outcome in `state`, and the one under way finds its batches in `journal`.

    `state` holds JSON data and arrays, or a function that gives them when they are written. That
    happens only while an executor is waited for, so no step is ever caught half way.
    """

    def __init__(self, config: Options, identity: Identity, clock: Clock) -> None:
        self._config, self._identity, self._clock = config, identity, clock
        self._folder = None if config.out is None else Path(config.out).expanduser()
        self._every = getattr(config, "checkpoint_every", None) or CHECKPOINT_SECONDS
        self._written, self._warned = time.monotonic(), False
        self.state: State = {"stamp": STAMP}
        if stored := self._stored():
            self.state, clock.earlier_s = migrated(stored.state), stored.run_s
        self.journal: dict[str, Any] = self.state.pop("journal", {})
        self.accelerated = False
        self._step_began = -math.inf if self.journal else time.monotonic()

    def _stored(self) -> Checkpoint | None:
        """With `overwrite`, a run goes on only from a checkpoint that it wrote itself."""
        if self._folder is None:
            return None
        try:
            stored = read_checkpoint(self._folder)
        except Damaged:
            if self._config.overwrite:
                return None
            raise
        if stored is None:
            return None
        differences = self._identity.differences(stored.identity)
        if self._config.overwrite:
            return stored if stored.overwrites and not differences else None
        if differences:
            raise another_problem(self._folder, "checkpoint", differences)
        return stored

    def settle(self, **outcomes: Any) -> None:
        """A step is finished, and its batches are needed no more."""
        self.state |= outcomes
        self.journal.clear()
        self._step_began = time.monotonic()

    def once(self, name: str, step: Callable[[], Any]) -> Any:
        if name not in self.state:
            self.settle(**{name: step()})
        return self.state[name]

    def finish(self, result: Result, *, keep: bool = False) -> Result:
        """Store the result. With `keep` the checkpoint stays, for a larger budget to go on from."""
        if self._folder is None:
            return result
        try:
            store(result, self._config)
        except SaveError:
            self._write(self._config.overwrite)
            raise
        if keep:
            self._write(overwrites=False)
        else:
            (self._folder / CHECKPOINT).unlink(missing_ok=True)
        return result

    def tick(self) -> None:
        """Write a checkpoint if one is due, and stop if a signal asks for it."""
        if self._folder is None:
            return
        if signals.pending():
            # The run may go on, and no later checkpoint of this step may then hold less.
            self._warned, self._step_began = False, -math.inf
            self._write(self._config.overwrite)
            signals.check()
        elif time.monotonic() - self._written >= self._every:
            self._write(self._config.overwrite)

    def _write(self, overwrites: bool) -> None:
        """A failure does not stop the run: the disk may have room again by its end."""
        assert self._folder is not None
        state = {name: each() if callable(each) else each for name, each in self.state.items()}
        cheap = self.accelerated and time.monotonic() - self._step_began < WORTH_SAVING_SECONDS
        state["journal"] = {} if cheap else dict(self.journal)
        checkpoint = Checkpoint(self._identity, overwrites, self._clock.run_s(), state)
        try:
            write_checkpoint(self._folder, checkpoint)
            self._warned = False
        except OSError as error:
            if not self._warned:
                tell(
                    f"warning: cannot write a checkpoint in {self._folder}: "
                    f"{error.strerror or error}. What was stored there before is unharmed."
                )
            self._warned = True
        self._written = time.monotonic()
