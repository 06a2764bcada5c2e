"""Plays actions through the supervisor and a rig's limits, with no device and no physics."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from aloha_act.control.limits import CLAMP_KINDS
from aloha_act.control.policy_commands import CLAMP_THRESHOLD_RAD
from aloha_act.control.supervisor import Supervisor
from aloha_act.control.trajectories import Playback
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.joints import ARM, GRIPPER, Float64Array
from aloha_act.robot.modes import Request
from aloha_act.robot.rig import Rig
from aloha_act.robot.state import ArmState

FOLLOWER_DELAY_S = 0.1  # real followers lag their setpoints by 0.06 to 0.12 s


@dataclass(frozen=True)
class DryRunReport:
    """A deviation is the difference between an action and the setpoint that the limits sent."""

    fault: Fault | None
    index: int  # of the action at which the run ended
    max_arm_deviation_rad: float
    max_gripper_deviation: float  # a fraction of the travel
    clamp_counts: dict[str, int]  # setpoints, summed over the arms


def simulate_playback(actions: Float64Array, rig: Rig) -> DryRunReport:
    """Ramp from the start pose to `actions`, and play them until their end or a fault.

    A live run faults only once the collision guard has restricted an arm for a second. Here any
    deviation over `CLAMP_THRESHOLD_RAD` that the guard causes is a fault, so a brief collision
    is found too.
    """
    supervisor, playback = _start_supervisor(rig), Playback(actions, rig)
    followers, description = supervisor.followers, rig.description
    columns = description.columns
    history = deque([supervisor.setpoint], maxlen=description.to_ticks(FOLLOWER_DELAY_S))
    arm_deviation = gripper_deviation = 0.0
    fault = None
    for tick in range(1, 1 + playback.start(1, supervisor.setpoint)):
        action, now_ns = playback.get_action(tick), tick * description.tick_ns
        supervisor.on_policy(tick, action, now_ns)
        supervisor.step({side: ArmState(history[0][columns[side]]) for side in rig.sides}, now_ns)
        history.append(supervisor.setpoint)
        if fault := supervisor.status.fault:
            break
        for side, arm in followers.items():
            deviations = np.abs(action[columns[side]] - arm.pose)
            arm_deviation = max(arm_deviation, float(deviations[ARM].max()))
            gripper_deviation = max(gripper_deviation, float(deviations[GRIPPER]))
            if "collision" in arm.limits.active and deviations[ARM].max() > CLAMP_THRESHOLD_RAD:
                fault = fault or Fault(FaultCode.COLLISION, arm.name)
        if fault:
            break
    counts = {
        kind: sum(arm.limits.clamp_counts[kind] for arm in followers.values())
        for kind in CLAMP_KINDS
    }
    return DryRunReport(fault, playback.action_index, arm_deviation, gripper_deviation, counts)


def _start_supervisor(rig: Rig) -> Supervisor:
    """Return a supervisor in mode `policy` at tick 0, with the followers at the start pose."""
    supervisor, start_pose = Supervisor(rig, teleop=False, now_ns=0), np.append(rig.start_pose, 0.0)
    supervisor.handle_request(Request.STOP, 0)  # skips homing
    for side in rig.sides:
        supervisor.restore_setpoint(side, start_pose)
    supervisor.on_policy(0, None, 0)
    supervisor.step(dict.fromkeys(rig.sides, ArmState(start_pose)), 0)
    if rejection := supervisor.handle_request(Request.POLICY, 0):
        raise RuntimeError(f"the dry run cannot start: {rejection}")
    return supervisor
