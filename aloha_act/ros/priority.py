"""Scheduling priorities. Linux keeps one for each thread."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Of the 99 real-time levels. The kernel's interrupt threads have 50.
LEADER_PRIORITY = 10
BRIDGE_PRIORITY = 11
SERVO_PRIORITY = 12  # virtual servos emulate hardware, which is never preempted
# A third of the default CPU weight. With less, the console's Stop would be delayed under load.
NICENESS_INCREMENT = 5


def set_realtime_priority(level: int) -> None:
    """Give every thread of this process the real-time priority `level`, if permitted."""
    for thread_id in _get_thread_ids():
        with suppress(PermissionError, ProcessLookupError):
            os.sched_setscheduler(thread_id, os.SCHED_RR, os.sched_param(level))


def lower_priority(excluded: Collection[int] = ()) -> None:
    """Raise the niceness of all threads but the `excluded` ids. New threads inherit it."""
    niceness = os.nice(0) + NICENESS_INCREMENT
    for thread_id in _get_thread_ids().difference(excluded):
        with suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, thread_id, niceness)


@contextmanager
def lower_new_thread_priority() -> Iterator[None]:
    """Lower the priority of the threads that start within the context, libraries' included."""
    existing_ids = _get_thread_ids()
    yield
    lower_priority(excluded=existing_ids)


def _get_thread_ids() -> set[int]:
    return {int(entry.name) for entry in Path("/proc/self/task").iterdir()}
