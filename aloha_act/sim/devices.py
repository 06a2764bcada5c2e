"""Simulated arms that implement the drivers' `Arm` interface."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from aloha_act.robot.faults import Fault
from aloha_act.robot.joints import ARM, GRIPPER, Float64Array, Side
from aloha_act.robot.state import ArmState

if TYPE_CHECKING:  # a leader node does not load MuJoCo
    from aloha_act.sim.world import LiveWorld


class SimArm:
    read_fault: Fault | None = None

    def __init__(self, joint_count: int) -> None:
        self._torque_enabled = np.zeros(joint_count, bool)

    def set_torque(self, arm: bool, gripper: bool) -> None:
        self._torque_enabled[ARM], self._torque_enabled[GRIPPER] = arm, gripper

    def recover(self) -> None:
        """Do nothing: a simulated arm has no hardware errors."""

    def close(self) -> None:
        """Do nothing: there is no device to release."""


class SimFollower(SimArm):
    """One arm of the live world, which each read or write advances to the current time."""

    def __init__(self, live: "LiveWorld", side: Side, now_ns: Callable[[], int]) -> None:
        self._columns = live.world.description.columns[side]
        super().__init__(self._columns.stop - self._columns.start)
        self._live, self._now_ns = live, now_ns

    def read(self, positions_only: bool = False) -> ArmState:
        world = self._live.advance_to(self._now_ns())
        return ArmState(world.qpos[self._columns], world.qvel[self._columns])

    def get_held_setpoint(self) -> Float64Array | None:
        return self._live.world.setpoint[self._columns] if self._torque_enabled.any() else None

    def write(self, setpoint: Float64Array) -> None:
        world = self._live.advance_to(self._now_ns())
        world_setpoint = world.setpoint.copy()
        world_setpoint[self._columns] = np.where(
            self._torque_enabled, setpoint, world_setpoint[self._columns]
        )
        world.set_setpoint(world_setpoint)


class SimLeader(SimArm):
    """A kinematic arm: a joint is at its setpoint with torque on, and else at its manual target."""

    def __init__(self, pose: Float64Array) -> None:
        super().__init__(len(pose))
        self._pose = pose

    def read(self, positions_only: bool = False) -> ArmState:
        return ArmState(self._pose)

    def get_held_setpoint(self) -> Float64Array | None:
        return self._pose if self._torque_enabled.any() else None

    def write(self, setpoint: Float64Array) -> None:
        self._pose = np.where(self._torque_enabled, setpoint, self._pose)

    def set_manual_target(self, pose: Float64Array) -> None:
        self._pose = np.where(self._torque_enabled, self._pose, pose)
