"""Detects that the bridge itself has stalled, or no longer receives messages."""

from aloha_act.common.clock import SECOND_NS, to_ns
from aloha_act.robot.faults import Fault, FaultCode

BRIDGE_DEVICE = "bridge"
DRAIN_NS = to_ns(1)  # after a stall, for queued and retransmitted requests to arrive
MAX_PING_AGE_NS = to_ns(0.14)  # so that a ramp holds within 0.2 s of the last message received


class Liveness:
    """Compares the times of the bridge's last tick and last received ping with `timeout` (s)."""

    def __init__(self, timeout: float) -> None:
        self._timeout_ns = to_ns(timeout)
        self._last_tick_ns: int | None = None
        self._stall_end_ns: int | None = None
        self._last_ping_ns: int | None = None  # stays None where no middleware is involved

    def on_tick(self, now_ns: int) -> Fault | None:
        """Record a tick, and return a fault if it ends a stall."""
        interval_ns, self._last_tick_ns = self._get_tick_age_ns(now_ns), now_ns
        if interval_ns <= self._timeout_ns:
            return None
        self._stall_end_ns = now_ns
        return Fault(FaultCode.BRIDGE_STALL, BRIDGE_DEVICE, value=interval_ns / SECOND_NS)

    def is_request_stale(self, now_ns: int) -> bool:
        """Return whether a request that arrives now may have waited through a stall.

        A `Trigger` request has no stamp, so this is true for every request just after one.
        """
        is_draining = self._stall_end_ns is not None and now_ns - self._stall_end_ns < DRAIN_NS
        return is_draining or self._get_tick_age_ns(now_ns) > self._timeout_ns

    def on_ping(self, now_ns: int) -> None:
        self._last_ping_ns = now_ns

    def reset_ping_age(self, now_ns: int) -> None:
        """Restart the ping timeout at `now_ns`, if any ping has been received."""
        if self._last_ping_ns is not None:
            self._last_ping_ns = now_ns

    def is_reachable(self, now_ns: int) -> bool:
        """Return whether a ping arrived recently enough to show that Stop would arrive too."""
        return self._get_ping_age_ns(now_ns) <= MAX_PING_AGE_NS

    def check_middleware(self, now_ns: int) -> Fault | None:
        """Return a fault if no ping has arrived within the timeout."""
        if self._get_ping_age_ns(now_ns) <= max(self._timeout_ns, MAX_PING_AGE_NS):
            return None
        return Fault(FaultCode.MIDDLEWARE_TIMEOUT, BRIDGE_DEVICE)

    def _get_tick_age_ns(self, now_ns: int) -> int:
        return 0 if self._last_tick_ns is None else now_ns - self._last_tick_ns

    def _get_ping_age_ns(self, now_ns: int) -> int:
        return 0 if self._last_ping_ns is None else now_ns - self._last_ping_ns
