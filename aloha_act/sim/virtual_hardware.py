"""A virtual servo bus for each arm of a rig, connected to the simulation."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from aloha_act.robot.joints import ARM, GRIPPER, Float64Array, Side
from aloha_act.robot.rig import Rig, Role
from aloha_act.sim.virtual_bus import BusServer, VirtualBus
from aloha_act.sim.world import LiveWorld


class VirtualHardware:
    """Followers drive the simulated world. Leaders follow their goals or a manual target."""

    def __init__(
        self, rig: Rig, live_world: LiveWorld, get_port_path: Callable[[Role, Side], Path]
    ) -> None:
        self._rig, self._live_world = rig, live_world
        self._columns = rig.description.columns
        self._followers = {
            side: VirtualBus(get_port_path("follower", side), "follower") for side in rig.sides
        }
        self._leaders = {
            side: VirtualBus(get_port_path("leader", side), "leader") for side in rig.sides
        }
        for side, bus in self._leaders.items():
            rest_pose = np.append(rig.leaders.rest_pose, 0.5)
            bus.set_present(self._to_angles("leader", side, rest_pose), np.zeros_like(rest_pose))
        self._update_follower_sensors()
        self._server = BusServer([*self._followers.values(), *self._leaders.values()])

    def step(self, now_ns: int) -> None:
        """Advance the world to `now_ns` with the followers' goals, and update all sensors."""
        goals = [
            self._to_joints(side, bus.get_goal_positions()) for side, bus in self._followers.items()
        ]
        self._live_world.world.set_setpoint(np.concatenate(goals))
        self._live_world.advance_to(now_ns)
        self._update_follower_sensors()
        for bus in self._leaders.values():
            position = bus.get_goal_positions()
            bus.set_present(position, np.zeros_like(position))

    def set_manual_target(self, leader_targets: Float64Array) -> None:
        """Move the leader joints whose torque is disabled to `leader_targets`, a state vector."""
        for side, bus in self._leaders.items():
            pose = self._to_angles("leader", side, leader_targets[self._columns[side]])
            bus.set_present(
                np.where(bus.get_torque_enabled(), bus.get_goal_positions(), pose),
                np.zeros_like(pose),
            )

    def close(self) -> None:
        self._server.close()

    def _update_follower_sensors(self) -> None:
        qpos, qvel = self._live_world.world.qpos, self._live_world.world.qvel
        for side, bus in self._followers.items():
            velocity = qvel[self._columns[side]]
            velocity[GRIPPER] *= self._rig.followers[side].gripper.travel
            bus.set_present(self._to_angles("follower", side, qpos[self._columns[side]]), velocity)

    def _to_angles(self, role: Role, side: Side, joints: Float64Array) -> Float64Array:
        return np.append(
            joints[ARM], self._rig.get_arms(role)[side].gripper.to_angle(joints[GRIPPER])
        )

    def _to_joints(self, side: Side, angles: Float64Array) -> Float64Array:
        return np.append(angles[ARM], self._rig.followers[side].gripper.to_opening(angles[GRIPPER]))
