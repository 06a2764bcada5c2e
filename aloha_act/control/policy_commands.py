"""Buffers the policy's actions until their tick, and validates them."""

import numpy as np

from aloha_act.common.clock import to_ns
from aloha_act.robot.description import RobotDescription
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.rig import SafetySettings

POLICY_DEVICE = "policy"
MAX_LEAD_TICKS = 2  # commands are sent one tick ahead
MAX_LATE_TICKS = 1
CLAMP_THRESHOLD_RAD = 0.05  # between an action and the setpoint that the limits made of it
CLAMP_TIMEOUT = 1.0  # s of consecutive clamped actions that end a rollout


class PolicyCommandBuffer:
    def __init__(self, description: RobotDescription, safety: SafetySettings) -> None:
        self._description, self._safety = description, safety
        self._joint_names = description.joint_names
        self._gripper_indices = description.gripper_indices
        self._clamp_timeout_ticks = description.to_ticks(CLAMP_TIMEOUT)
        self._last_received_ns: int | None = None
        self._commands: dict[int, Float64Array] = {}
        self._clamped_ticks = 0
        self._invalidated_tick: int | None = None

    def invalidate_plan(self, tick: int) -> None:
        """Ignore every command until the policy sends an empty one for a tick after `tick`.

        That shows that it has dropped its plan. Ignored commands do not reset the timeout.
        """
        self._invalidated_tick = tick

    def add_action(self, tick: int, action: Float64Array | None, now_ns: int) -> None:
        """Store `action` if `tick` is near the current one. None is a heartbeat with no action."""
        if self._invalidated_tick is not None:
            if action is not None or tick <= self._invalidated_tick:
                return
            self._invalidated_tick = None
        if -MAX_LATE_TICKS <= tick - self._description.get_tick(now_ns) <= MAX_LEAD_TICKS:
            self._last_received_ns = now_ns
            if action is not None:
                self._commands[tick] = action

    def is_timed_out(self, now_ns: int) -> bool:
        timeout_ns = to_ns(self._safety.max_silence)
        return self._last_received_ns is None or now_ns - self._last_received_ns > timeout_ns

    def clear_commands(self) -> None:
        self._commands.clear()
        self._clamped_ticks = 0

    def pop_action(self, tick: int) -> Float64Array | None:
        """Remove all due actions, and return the newest if it is at most `MAX_LATE_TICKS` old."""
        due = {key: self._commands.pop(key) for key in list(self._commands) if key <= tick}
        return due[max(due)] if due and max(due) >= tick - MAX_LATE_TICKS else None

    def validate_action(self, action: Float64Array, setpoint: Float64Array) -> Fault | None:
        """Return a fault if `action` must end the rollout, given the followers' `setpoint`."""
        if action.shape != setpoint.shape:
            detail = f"the action has {action.size} values, expected {setpoint.size}"
            return Fault(FaultCode.INVALID_ACTION, POLICY_DEVICE, detail=detail)
        if not (is_finite := np.isfinite(action)).all():
            joint = self._joint_names[is_finite.argmin()]
            return Fault(FaultCode.INVALID_ACTION, POLICY_DEVICE, joint)
        errors = self._compute_arm_errors(action, setpoint)
        joint, error = self._joint_names[errors.argmax()], float(errors.max())
        if error > self._safety.max_tracking_error:
            return Fault(FaultCode.ACTION_JUMP, POLICY_DEVICE, joint, error)
        if self._clamped_ticks >= self._clamp_timeout_ticks:
            return Fault(FaultCode.ACTION_CLAMPED, POLICY_DEVICE, joint, error)
        return None

    def record_setpoint(self, action: Float64Array, setpoint: Float64Array) -> None:
        """Count the consecutive ticks on which the limits clamped `action` to `setpoint`."""
        is_clamped = self._compute_arm_errors(action, setpoint).max() > CLAMP_THRESHOLD_RAD
        self._clamped_ticks = self._clamped_ticks + 1 if is_clamped else 0

    def _compute_arm_errors(self, action: Float64Array, setpoint: Float64Array) -> Float64Array:
        """Return the absolute difference in rad for each joint, and 0 for each gripper."""
        errors = np.abs(action - setpoint)
        errors[self._gripper_indices] = 0
        return errors
