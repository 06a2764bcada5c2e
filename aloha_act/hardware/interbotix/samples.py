"""Filters out the joint states of `xs_sdk` that are invalid or stale."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from aloha_act.common.clock import SECOND_NS, to_ns
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.joints import ARM, Float64Array

if TYPE_CHECKING:
    from sensor_msgs.msg import JointState

MAX_AGE_NS = to_ns(0.06)  # xs_sdk publishes every 10 ms, its simulator every 33


class JointStateFilter:
    def __init__(self, joints: Sequence[str]) -> None:
        self._joints = joints
        self.fault: Fault | None = None
        self._message: JointState | None = None
        self._error = ""
        self._last_valid: tuple[int, Float64Array] | None = None

    def get_latest(self, message: "JointState") -> Float64Array | None:
        """Return the last valid sample as `parse_sample` does, or None and set `fault` if stale."""
        now_ns = time.monotonic_ns()
        if message is not self._message:
            self._message = message
            rows, self._error = parse_sample(message, self._joints)
            # The stamp is on the wall clock. It is compared just once, so that setting that
            # clock can neither keep a sample current nor invalidate more than one.
            stamp = message.header.stamp
            age_ns = abs(time.time_ns() - stamp.sec * SECOND_NS - stamp.nanosec)
            if not self._error and age_ns <= MAX_AGE_NS:
                self._last_valid = now_ns - age_ns, rows
        if self._last_valid is None or now_ns - self._last_valid[0] > MAX_AGE_NS:
            detail = self._error or "xs_sdk publishes no fresh joint states"
            self.fault = Fault(FaultCode.ARM_TIMEOUT, detail=detail)
            return None
        self.fault = None
        return self._last_valid[1].copy()


def parse_sample(message: "JointState", joints: Sequence[str]) -> tuple[Float64Array, str]:
    """Return position, velocity and effort as a (3, len(joints)) array, and an error or ""."""
    rows = np.zeros((3, len(joints)))
    try:
        columns = [message.name.index(joint) for joint in joints]
        rows[0] = np.take(message.position, columns)
        if message.effort:  # the simulator has positions only
            rows[1:] = np.take(message.velocity, columns), np.take(message.effort, columns)
    except (ValueError, IndexError):
        return rows, f"the joint states lack some of the joints {', '.join(joints)}"
    if not np.isfinite(rows).all():
        return rows, "the joint states are not finite"
    if np.abs(rows[0, ARM] + np.pi).max() < 1e-4:
        return rows, "xs_sdk cannot read the servos (every joint at -pi): check power and cables"
    return rows, ""
