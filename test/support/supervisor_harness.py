"""The supervisor on ideal arms and an integer clock."""

import numpy as np
from support.constants import START_POSE

from aloha_act.control.supervisor import Supervisor
from aloha_act.robot.modes import Mode, ModeCause
from aloha_act.robot.rig import load_rig
from aloha_act.robot.state import ArmState

RIG = load_rig("sim")
HOME = np.tile([*START_POSE, 0.0], 2)


class IdealArm:
    """Reaches each setpoint at once. A joint with its torque disabled can be moved manually."""

    def __init__(self, pose):
        self.position = np.array([*pose, 0.5])
        self.torque_enabled = np.zeros(len(self.position), bool)
        self.setpoints = []  # (tick, setpoint)
        self.is_unresponsive = self.is_blocked = False
        self.state_fields = {}

    def apply_command(self, command, tick):
        self.torque_enabled = np.full(len(self.position), command.arm_torque_enabled)
        self.torque_enabled[-1] = command.gripper_torque_enabled
        if command.setpoint is not None:
            self.write(command.setpoint, tick)

    def write(self, setpoint, tick):
        self.setpoints.append((tick, setpoint))
        if not self.is_blocked:
            self.position = np.where(self.torque_enabled, setpoint, self.position)

    def set_manual_target(self, pose):
        self.position = np.where(self.torque_enabled, self.position, pose)


class SupervisorHarness:
    def __init__(self, teleop, takeover=False, rig=RIG):
        self.tick, self._tick_ns = 1000, rig.description.tick_ns
        self.supervisor = Supervisor(rig, teleop, self.now_ns, takeover)
        self.followers = {side: IdealArm(rig.followers.rest_pose) for side in rig.sides}
        self.leaders = {side: IdealArm(rig.leaders.rest_pose) for side in self.supervisor.leaders}
        self.policy = lambda tick: None  # returns a tick's action; None sends no heartbeat

    @property
    def now_ns(self):
        return self.tick * self._tick_ns

    @property
    def mode(self):
        return self.supervisor.mode

    @property
    def reason(self):
        return self.supervisor.status.reason

    @property
    def qpos(self):
        return np.concatenate([arm.position for arm in self.followers.values()])

    def send_request(self, request):
        return self.supervisor.handle_request(request, self.now_ns)

    def step(self, ticks=1):
        for _ in range(ticks):
            self.tick += 1
            now_ns, supervisor = self.now_ns, self.supervisor
            states = {
                side: None if arm.is_unresponsive else ArmState(arm.position, **arm.state_fields)
                for side, arm in self.followers.items()
            }
            commands = supervisor.step(states, now_ns)
            for arms, arm_commands in (
                (self.followers, commands.followers),
                (self.leaders, commands.leaders),
            ):
                for side, command in arm_commands.items():
                    arms[side].apply_command(command, self.tick)
            for side, arm in self.leaders.items():
                setpoint = (
                    None
                    if arm.is_unresponsive
                    else supervisor.on_leader(side, arm.position, now_ns, now_ns)
                )
                if setpoint is not None:
                    self.followers[side].write(setpoint, self.tick)
            if self.policy:
                supervisor.on_policy(self.tick + 1, self.policy(self.tick + 1), now_ns)

    def step_until(self, condition):
        for _ in range(1500):
            if condition():
                return self
            self.step()
        raise AssertionError(
            f"the condition is still false after 1500 ticks, in {self.supervisor.status}"
        )

    def step_until_homed(self):
        return self.step_until(lambda: self.supervisor.status.cause is ModeCause.HOMED)

    def squeeze_grippers(self):
        for arm in self.leaders.values():
            arm.set_manual_target(np.append(arm.position[:-1], 0))

    def step_until_engaged(self):
        return self.step_until(lambda: self.squeeze_grippers() or self.mode is Mode.TELEOP)

    def get_last_setpoint_tick(self):
        return max(arm.setpoints[-1][0] for arm in self.followers.values())
