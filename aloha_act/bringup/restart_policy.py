"""Decides what happens when a process exits. Both launchers use it."""

import os
import signal
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto

from aloha_act.bringup.launch_plan import BRIDGE_EXECUTABLE, OPTIONAL_EXECUTABLES, PACKAGE, Process
from aloha_act.common.errors import EXIT_USER_ERROR
from aloha_act.common.process import STACK_DUMP_SIGNAL, STOP_SIGNALS

MAX_RESTARTS = 3  # then the graph ends, or an optional node restarts with exponential backoff
MAX_RESTART_DELAY_S = 30
BRIDGE_EXIT_TIMEOUT_S = 2  # after a second Ctrl-C, which a working bridge obeys in a tick
STACK_DUMP_S = 0.5  # for a hung node to print its stacks before it is killed
# A process that is stopped while it is still importing has no handlers yet.
_CLEAN_STOP_CODES = (0, *(-number for number in STOP_SIGNALS))


class ExitAction(Enum):
    CONTINUE = auto()
    RESTART = auto()
    STOP_GRAPH = auto()


class RestartPolicy:
    def __init__(self, log_error: Callable[[str], None]) -> None:
        self.crash_counts: Counter[str] = Counter()
        self._log_error = log_error

    def dump_stacks(self, process: Process, pid: int) -> None:
        """Make a hung node print the stacks of its threads, before it is killed."""
        if process.package == PACKAGE:
            self._log_error(f"node {process.name} does not stop; the stacks of its threads follow:")
            with suppress(ProcessLookupError):
                os.kill(pid, STACK_DUMP_SIGNAL)

    def on_process_exit(self, process: Process, code: int, stopping: bool) -> ExitAction:
        """Return the action for exit `code`, which is negative for a signal, and log a crash."""
        if process.package != PACKAGE:  # a viewer may be closed at any time
            return ExitAction.CONTINUE
        if code in _CLEAN_STOP_CODES if stopping else code == 0 and process.is_required:
            return ExitAction.STOP_GRAPH
        self.crash_counts[process.name] += 1
        cause = (
            f"was killed by {signal.Signals(-code).name}"
            if code < 0
            else f"exited with code {code}"
        )
        if process.executable == BRIDGE_EXECUTABLE and code < 0:  # it could not report this itself
            self._log_error(
                "Torque is still on in every arm that had it. Support them before power-off."
            )
        is_optional = process.executable in OPTIONAL_EXECUTABLES
        if is_optional and code == EXIT_USER_ERROR and not stopping:
            self._log_error(f"node {process.name} {cause}; the graph continues without it")
            return ExitAction.CONTINUE
        is_exhausted = self.crash_counts[process.name] > MAX_RESTARTS and not is_optional
        if stopping or process.is_required or code == EXIT_USER_ERROR or is_exhausted:
            self._log_error(f"node {process.name} {cause}; the graph ends")
            return ExitAction.STOP_GRAPH
        self._log_error(f"node {process.name} {cause}; restarting it")
        return ExitAction.RESTART

    def get_restart_delay(self, process: Process) -> float:
        """Return the seconds to wait, so that a crash loop does not take a core from the arms."""
        return min(
            2 ** max(self.crash_counts[process.name] - MAX_RESTARTS, 0) - 1, MAX_RESTART_DELAY_S
        )
