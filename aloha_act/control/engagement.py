"""Decides when an operator is holding a leader, so that its torque may be disabled."""

from aloha_act.control.arms import SupervisedArm
from aloha_act.robot.joints import ARM, GRIPPER

HALF_OPEN = 0.5  # the setpoint at which a leader's gripper waits for the squeeze
OPEN_THRESHOLD, CLOSED_THRESHOLD = 0.35, 0.2
MAX_ENGAGE_ERROR_RAD = 0.15  # between the leader and its follower, on every joint


class Engagement:
    """Requires the gripper to be open and then closed, which only a hand can do."""

    def __init__(self, leader: SupervisedArm, follower: SupervisedArm) -> None:
        self._leader, self._follower = leader, follower
        self._has_opened = False

    def update(self) -> None:
        """Record whether the leader's gripper is open. Call it on every tick."""
        self._has_opened |= self._leader.state.position[GRIPPER] > OPEN_THRESHOLD

    @property
    def is_ready(self) -> bool:
        is_closed = self._leader.state.position[GRIPPER] < CLOSED_THRESHOLD
        error = self._leader.compute_joint_errors(self._follower.state.position[ARM]).max()
        return bool(self._has_opened and is_closed and error < MAX_ENGAGE_ERROR_RAD)
