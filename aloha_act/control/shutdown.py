"""Distinguishes a user's Ctrl-C from any other shutdown, by the signals the bridge receives."""

import signal

from aloha_act.common.clock import to_ns
from aloha_act.robot.modes import Request

DEBOUNCE_NS = to_ns(0.3)  # one event is signalled by the terminal and again by the launcher


class ShutdownSignals:
    """Translates signals into requests for the supervisor.

    `ros2 launch` sends SIGINT for any shutdown, so the launch files add a SIGTERM to those that
    no user requested. An event is therefore a Ctrl-C only if it consists of SIGINT alone.
    """

    def __init__(self) -> None:
        self._first_signal_ns: int | None = None
        self._is_ctrl_c = True
        self.is_repeated = False  # by a later Ctrl-C, which means hold and exit at once

    def on_signal(self, signal_number: int, now_ns: int) -> None:
        if self._first_signal_ns is None:
            self._first_signal_ns = now_ns
        if now_ns - self._first_signal_ns <= DEBOUNCE_NS:
            self._is_ctrl_c &= signal_number == signal.SIGINT
        else:
            self.is_repeated |= signal_number == signal.SIGINT

    def get_requests(self, is_stopped: bool, now_ns: int) -> list[Request]:
        """Return the requests to make on this tick, in order. Any of them may be rejected."""
        if self._first_signal_ns is None:
            return []
        if self.is_repeated:
            return [Request.STOP, Request.SHUTDOWN]
        if is_stopped and now_ns - self._first_signal_ns <= DEBOUNCE_NS:
            return []  # only a Ctrl-C may park now, and a SIGTERM may still arrive
        return [Request.FINISH] * self._is_ctrl_c + [Request.SHUTDOWN]
