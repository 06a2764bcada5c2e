"""How a leader tracks its follower in a rollout, and how it controls it in a takeover."""

import numpy as np

from aloha_act.control.arms import SupervisedArm
from aloha_act.robot.joints import ARM, GRIPPER, Float64Array

TRACKING_SPEED = 1.0  # rad/s
MAX_SETPOINT_ERROR_RAD = 0.15  # from a tracking leader's position, so that it yields to a hand
GRIPPER_TOLERANCE = 0.1  # openings above the held grip at which the leader's gripper takes control
DEADBAND = 0.01  # rad, or openings; a smaller leader motion is noise
ARM_DECAY, GRIPPER_DECAY = 0.5, 1.0  # offset removed per unit of leader motion


def compute_tracking_target(
    leader: SupervisedArm, follower: SupervisedArm, rate_hz: float
) -> Float64Array:
    """Return the leader's target for one tick, at most `TRACKING_SPEED` toward its follower.

    The gripper's target is its position: its torque stays disabled, since fingers are in it.
    """
    step = (follower.pose - leader.pose)[ARM]
    step /= max(1.0, np.abs(step).max() * rate_hz / TRACKING_SPEED)
    position = leader.state.position
    lower, upper = position[ARM] - MAX_SETPOINT_ERROR_RAD, position[ARM] + MAX_SETPOINT_ERROR_RAD
    return np.append(np.clip(leader.pose[ARM] + step, lower, upper), position[GRIPPER])


class TakeoverOffset:
    """Maps a leader's position to its follower's target when the two differ at a takeover.

    The difference is kept as an offset, so a stationary leader causes no motion. It decays only
    as the leader moves: 0.2 rad is gone after 0.4 rad of travel. The follower's grip is held
    until the operator has closed the leader's gripper as far, so that nothing is dropped.
    """

    def __init__(self, follower_setpoint: Float64Array, leader_position: Float64Array) -> None:
        self._offset = follower_setpoint - leader_position
        self._filtered_position = leader_position
        self._decay = np.full(len(leader_position), ARM_DECAY)
        self._decay[GRIPPER] = GRIPPER_DECAY
        # None once the leader's gripper has control.
        self._held_opening: float | None = float(follower_setpoint[GRIPPER])

    def compute_target(self, leader_position: Float64Array) -> Float64Array:
        """Decay the offset by the motion since the last call, and return the follower's target."""
        previous = self._filtered_position
        filtered = np.clip(previous, leader_position - DEADBAND, leader_position + DEADBAND)
        decay = self._decay * np.abs(filtered - previous)
        self._offset -= np.clip(self._offset, -decay, decay)
        self._filtered_position = filtered
        if self._held_opening is not None:
            self._offset[GRIPPER] = self._held_opening - leader_position[GRIPPER]
            # The held opening is negative for a grip past `closed`.
            if leader_position[GRIPPER] <= max(self._held_opening, 0) + GRIPPER_TOLERANCE:
                self._held_opening = None
        return leader_position + self._offset
