"""Monitors the bridge from another node: its mode, its heartbeat and its shutdown."""

from collections.abc import Callable
from typing import Any

from aloha_act.common.clock import to_ns
from aloha_act.control.liveness import BRIDGE_DEVICE
from aloha_act.protocol import topics
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.modes import MODE_REPEAT_PERIOD_S, Mode, ModeCause, ModeStatus
from aloha_act.ros.node import RigNode

EXIT_TIMEOUT_NS = to_ns(1.5)  # the bridge repeats its mode several times within this
FLUSH_DELAY_NS = to_ns(0.3)  # for the last commands to reach the servos
POLL_PERIOD_NS = to_ns(0.1)
BRIDGE_TIMEOUT = Fault(FaultCode.BRIDGE_TIMEOUT, BRIDGE_DEVICE)


class BridgeMonitor:
    """Subscribes `node` to the bridge's `mode` topic, which is also its heartbeat."""

    def __init__(self, node: RigNode[Any]) -> None:
        self._node = node
        self.mode, self.cause = Mode.IDLE, ModeCause.STARTING
        self._poll_count = 0  # since the last heartbeat
        self._last_received_ns = self._since_ns = 0
        node.subscribe_status(topics.MODE, self._on_mode)

    def add_timeout_callback(self, callback: Callable[[Fault], None] | None = None) -> None:
        """Call `callback` once each time the bridge's heartbeat stops. The default logs an error.

        This counts polls and not seconds, so that a stall of this node is not blamed on the bridge.
        """
        description = self._node.description
        repeat_ns = description.to_ticks(MODE_REPEAT_PERIOD_S) * description.tick_ns
        timeout_ns = to_ns(self._node.rig.safety.max_silence) + repeat_ns

        def poll_heartbeat(now_ns: int) -> None:
            # Starting, and clearing a fault, can take the bridge seconds while the arms hold.
            if self.cause is not ModeCause.STARTING and self.mode not in (Mode.FAULT, Mode.ENDED):
                self._poll_count += 1
                if self._poll_count == timeout_ns // POLL_PERIOD_NS + 2:
                    (callback or self.log_timeout)(BRIDGE_TIMEOUT)

        self._node.create_periodic_task(POLL_PERIOD_NS, poll_heartbeat)

    def log_timeout(self, fault: Fault) -> None:
        self._node.log.error(f"{fault}. {fault.advice}")

    def _on_mode(self, status: ModeStatus) -> None:
        self.mode, self.cause, self._since_ns = status.mode, status.cause, status.since_ns
        self._poll_count = 0
        self._last_received_ns = self._node.now_ns()

    def can_exit(self) -> bool:
        """Return whether the node received a stop signal and the bridge no longer needs it.

        Ctrl-C reaches all nodes at once, but the bridge parks the arms before it ends.
        """
        interrupted_ns, now_ns = self._node.interrupted_ns, self._node.now_ns()
        if interrupted_ns is None:
            return False
        if self.mode is Mode.ENDED:
            return now_ns - self._since_ns > FLUSH_DELAY_NS
        last_ns = self._last_received_ns if self.mode is Mode.PARKING else interrupted_ns
        return now_ns - last_ns > EXIT_TIMEOUT_NS
