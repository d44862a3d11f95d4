"""Runs tasks in threads, while the calling thread stays free to save and to stop."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from bnn_equiv.execution.hardware import Hardware

POLL_SECONDS = 0.25

Outcome = TypeVar("Outcome")
Task = Callable[[threading.Event], Outcome]
"""It should return soon after the event is set, as its outcome is then wanted no more."""


def run_tasks(
    tasks: Sequence[Task[Outcome]], workers: int, hardware: Hardware, on_wait: Callable[[], None]
) -> list[Outcome]:
    abandoned, pool = threading.Event(), ThreadPoolExecutor(workers)

    def run(task: Task[Outcome]) -> Outcome:
        with hardware.active():
            return task(abandoned)

    try:
        on_wait()
        futures = [pool.submit(run, task) for task in tasks]
        waiting = set(futures)
        while waiting:
            finished, waiting = wait(waiting, POLL_SECONDS, FIRST_EXCEPTION)
            for each in finished:
                each.result()
            if waiting:
                on_wait()
    except BaseException as error:
        abandoned.set()
        # After an error the memory must come free. An interrupt cannot wait for a compiled call.
        pool.shutdown(wait=isinstance(error, Exception), cancel_futures=True)
        raise
    pool.shutdown()
    return [each.result() for each in futures]
