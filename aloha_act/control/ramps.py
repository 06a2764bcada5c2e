"""Plans and executes the ramps of the modes `homing`, `engaging` and `parking`."""

from dataclasses import dataclass, field

import numpy as np

from aloha_act.control.arms import RigArms, Setpoints, SupervisedArm
from aloha_act.control.engagement import HALF_OPEN, Engagement
from aloha_act.control.trajectories import get_parking_waypoints, is_at_rest
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.joints import ARM
from aloha_act.robot.modes import Mode
from aloha_act.robot.rig import Rig

SETTLE_TIMEOUT = 1.0  # s after the last setpoint of a ramp, for the arms to arrive
RELEASE_DELAY = 0.2  # s after the last setpoint of parking, before torque is disabled
MAX_HOMING_ERROR_RAD = 0.15


@dataclass
class RampStep:
    """The result of one tick: setpoints while a ramp lasts, then completion or a fault."""

    setpoints: Setpoints = field(default_factory=dict)
    is_complete: bool = False
    fault: Fault | None = None


class RampController:
    """The command source of the ramp modes. It reports completion and never changes the mode."""

    def __init__(self, rig: Rig, arms: RigArms) -> None:
        self._arms = arms
        self._start_pose = np.array(rig.start_pose)
        self._settle_timeout_ticks = rig.description.to_ticks(SETTLE_TIMEOUT)
        self._release_delay_ticks = rig.description.to_ticks(RELEASE_DELAY)
        self._settle_ticks = 0
        self._engagements: list[Engagement] = []
        self.parked_arms: set[SupervisedArm] = set()  # each was released at rest at least once

    def plan_ramps(self, mode: Mode, start_opening: float) -> None:
        """Cancel every ramp, and plan those of `mode`, if it has any.

        Homing leaves the followers' grippers at `start_opening`.
        """
        followers, leaders = self._arms.followers, self._arms.leaders
        self._engagements.clear()
        self._settle_ticks = 0
        for arm in self._arms.all:
            arm.plan_ramp([])

        if mode is Mode.HOMING:
            for follower in followers.values():
                follower.plan_ramp([np.append(self._start_pose, start_opening)])
            for leader in leaders.values():
                leader.plan_ramp([np.append(self._start_pose, HALF_OPEN)])
        elif mode is Mode.ENGAGING:
            for side, leader in leaders.items():
                leader.plan_ramp([np.append(followers[side].pose[ARM], HALF_OPEN)])
                self._engagements.append(Engagement(leader, followers[side]))
        elif mode is Mode.PARKING:
            for arm in self._arms.get_torque_enabled():
                arm.plan_ramp(get_parking_waypoints(arm.pose, arm.rest_pose, arm.model.start_pose))

    def step(self, mode: Mode, now_ns: int) -> RampStep:
        """Advance the ramps of `mode` by one tick, or check for completion once they have ended."""
        for engagement in self._engagements:
            engagement.update()
        if any(arm.is_ramping for arm in self._arms.all):
            return RampStep(self._follow_ramps(now_ns))
        self._settle_ticks += 1
        if mode is Mode.HOMING:
            return self._check_homed()
        if mode is Mode.PARKING:
            return self._release_at_rest(now_ns)
        return RampStep(is_complete=all(engagement.is_ready for engagement in self._engagements))

    def _follow_ramps(self, now_ns: int) -> Setpoints:
        for arm in self._arms.all:
            if arm.is_timed_out(now_ns) or arm.detect_fault():  # only a leader, while parking
                arm.plan_ramp([])
        ramping = (arm for arm in self._arms.all if arm.is_ramping and arm.has_recent_state(now_ns))
        return {arm: arm.follow_ramp(now_ns) for arm in ramping}

    def _check_homed(self) -> RampStep:
        """Complete homing if every arm is measured at the start pose."""
        pose, code = self._start_pose, FaultCode.START_POSE_NOT_REACHED
        faults = (arm.check_pose(pose, MAX_HOMING_ERROR_RAD, code) for arm in self._arms.all)
        return self._evaluate_settling(next(filter(None, faults), None))

    def _release_at_rest(self, now_ns: int) -> RampStep:
        """Disable the torque of each arm that is measured at its rest pose, and of no other."""
        if self._settle_ticks < self._release_delay_ticks:
            return RampStep()
        for arm in self._arms.all:
            if arm.has_recent_state(now_ns) and is_at_rest(arm.state.position, arm.rest_pose):
                arm.setpoint = None
                self.parked_arms.add(arm)
        code = FaultCode.REST_POSE_NOT_REACHED
        faults = (Fault(code, arm.name) for arm in self._arms.get_torque_enabled())
        return self._evaluate_settling(next(faults, None))

    def _evaluate_settling(self, fault: Fault | None) -> RampStep:
        """Return completion if there is no `fault`, and report one only after `SETTLE_TIMEOUT`."""
        if fault is None:
            return RampStep(is_complete=True)
        return RampStep(fault=fault if self._settle_ticks >= self._settle_timeout_ticks else None)
