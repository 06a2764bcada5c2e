"""The torque and health of one arm's servos. Every method blocks on calls to `xs_sdk`."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

import numpy as np

from aloha_act.hardware.dynamixel.drive import GOAL_TOLERANCE_TICKS, REENTRY_VELOCITY
from aloha_act.hardware.dynamixel.registers import (
    RAD_PER_S_PER_UNIT,
    RAD_PER_TICK,
    TICKS_PER_TURN,
    to_angle,
)
from aloha_act.hardware.interbotix.registers import ATTEMPTS, RegisterClient
from aloha_act.robot.arm_model import ArmModel
from aloha_act.robot.faults import DeviceError, FaultCode
from aloha_act.robot.joints import Float64Array

if TYPE_CHECKING:
    from aloha_act.hardware.interbotix.sdk import XsSdk

TIME_BASED_PROFILE = 0b100  # in Drive_Mode; Profile_Velocity is then a move's length in ms


class ServoController:
    """Tracks and switches each joint's torque, and tracks its temperature in deg C.

    `xs_sdk_sim` has only the profile registers. Its torque counts as enabled until it is disabled.
    """

    def __init__(self, sdk: "XsSdk", model: ArmModel) -> None:
        self._joints = model.joints
        self.torque_enabled = np.ones(len(self._joints), bool)
        self.temperature = np.zeros(len(self._joints))
        self._sdk = sdk
        self._registers = RegisterClient(sdk.core, model)

    def update_torque_state(self) -> None:
        """Read `torque_enabled`, then raise `DeviceError` if a servo did not reply."""
        if not self._sdk.is_simulated:
            torque = self._registers.try_read("Torque_Enable")
            self.torque_enabled = np.array([all(values) for values in self._group_by_joint(torque)])
            self._registers.require_replies(torque)

    def check_torque(self) -> None:
        """Raise `DeviceError` if a joint has lost torque since the last update."""
        expected = self.torque_enabled
        self.update_torque_state()
        if (lost := expected & ~self.torque_enabled).any():
            joints = ", ".join(np.compress(lost, self._joints))
            raise DeviceError(f"{joints}: lost torque", FaultCode.TORQUE_LOST)

    def update_temperature(self) -> None:
        temperatures = self._registers.read("Present_Temperature")
        self.temperature = np.array(
            [max(values) for values in self._group_by_joint(temperatures)], float
        )

    def read_goals(self, position: Float64Array) -> Float64Array:
        """Return each joint's goal in rad, or its value in `position` if torque is disabled."""
        goals = position.copy()
        if not self._sdk.is_simulated:
            for joint, tick in self._registers.try_read("Goal_Position", self._joints).items():
                if self.torque_enabled[index := self._joints.index(joint)]:
                    # The middle of the tick: xs_sdk truncates when it is sent back.
                    goals[index] = to_angle(tick) + RAD_PER_TICK / 2
        return goals

    def set_torque(self, joint: str, enabled: bool) -> None:
        """Switch one joint. Groups are avoided: xs_sdk stops publishing for 10 ms per servo."""
        with self.prepare_torque_enable(joint) if enabled else nullcontext():
            for _ in range(ATTEMPTS):
                self._sdk.core.robot_torque_enable("single", joint, enabled)
                if (
                    self._sdk.is_simulated
                    or self._registers.read_one("Torque_Enable", joint) == enabled
                ):
                    self.torque_enabled[self._joints.index(joint)] = enabled
                    return
            raise DeviceError(f"{joint}: torque does not turn {'on' if enabled else 'off'}")

    def validate_single_turn(self, joints: Iterable[str]) -> None:
        if not self._sdk.is_simulated:
            for joint in joints:
                self._read_single_turn_position(joint)

    def reboot_failed_servos(self) -> None:
        if not self._sdk.is_simulated:
            replies = self._registers.try_read("Torque_Enable")
            for servo in self._registers.joint_by_servo:
                if servo not in replies:
                    self._sdk.core.robot_reboot_motors("single", servo, enable=False)

    @contextmanager
    def prepare_torque_enable(self, joint: str) -> Iterator[None]:
        """Set the goal of `joint` to its position, for a block that enables its torque.

        The joint would otherwise jump to its previous goal. One outside its limits returns at
        `REENTRY_VELOCITY`. After an error, `recover` removes that speed limit.
        """
        if self._sdk.is_simulated:
            yield
            return
        goal, distance_ticks = self._read_nearest_goal(joint)
        seconds = distance_ticks * RAD_PER_TICK / (REENTRY_VELOCITY * RAD_PER_S_PER_UNIT)
        if is_outside_limits := distance_ticks > GOAL_TOLERANCE_TICKS:
            is_time_based = self._registers.read_one("Drive_Mode", joint) & TIME_BASED_PROFILE
            profile_velocity = round(1000 * seconds) if is_time_based else REENTRY_VELOCITY
            self._registers.write_verified("Profile_Velocity", joint, profile_velocity)
        self._registers.write_verified("Goal_Position", joint, goal)
        yield
        if is_outside_limits:
            time.sleep(seconds)
            self._registers.write_verified("Profile_Velocity", joint, 0)

    def _read_nearest_goal(self, joint: str) -> tuple[int, int]:
        """Return the nearest goal that the servo accepts and its distance, in ticks."""
        min_position = self._registers.read_one("Min_Position_Limit", joint)
        max_position = self._registers.read_one("Max_Position_Limit", joint)
        goal = min(max(tick := self._read_single_turn_position(joint), min_position), max_position)
        return goal, abs(goal - tick)

    def _read_single_turn_position(self, joint: str) -> int:
        """Return the position in ticks, or raise `DeviceError` if it is outside one turn.

        Enabling torque wraps such a position, so the joint would go the long way round.
        """
        tick = self._registers.read_one("Present_Position", joint)
        if not 0 <= tick < TICKS_PER_TURN:
            raise DeviceError(f"{joint}: turned past 180 degrees; turn it back by hand")
        return tick

    def _group_by_joint(self, values: dict[str, int]) -> list[list[int]]:
        """Return the values of each joint's servos, with 0 for a servo that did not reply."""
        joint_by_servo = self._registers.joint_by_servo
        return [
            [values.get(servo, 0) for servo in joint_by_servo if joint_by_servo[servo] == joint]
            for joint in self._joints
        ]
