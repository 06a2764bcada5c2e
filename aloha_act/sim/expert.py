"""The scripted expert: a task's waypoints, solved by inverse kinematics and interpolated."""

import math

import numpy as np

from aloha_act.robot.joints import ARM, Float64Array, Side
from aloha_act.robot.kinematics import load_arm_chain
from aloha_act.robot.rig import Rig
from aloha_act.robot.urdf import X, Y, Z, compute_rotation
from aloha_act.sim.scene import get_task
from aloha_act.sim.tasks.base import CLOSED, Waypoint, WaypointTrajectory


def generate_demonstration(rig: Rig, object_poses: Float64Array) -> Float64Array:
    """Return the actions, (tick_count, action_size), that perform the rig's task."""
    task = get_task(rig)
    tick_count = rig.description.to_ticks(task.duration_s)
    return follow_waypoints(rig, task.plan_waypoints(object_poses), tick_count)


def follow_waypoints(rig: Rig, trajectory: WaypointTrajectory, tick_count: int) -> Float64Array:
    """Return actions, (tick_count, action_size), from the start pose through the waypoints.

    Each arm stays at its last waypoint.
    """
    return np.hstack(
        [
            _follow_arm_waypoints(rig, side, trajectory.get(side, []), tick_count)
            for side in rig.sides
        ]
    )


def _follow_arm_waypoints(
    rig: Rig, side: Side, waypoints: list[Waypoint], tick_count: int
) -> Float64Array:
    chain = load_arm_chain(rig, "follower", side)
    pose, start_tick = np.append(rig.start_pose, CLOSED), 0
    segments = []
    for waypoint in waypoints:
        reach = waypoint.fingertip - chain.base
        yaw = math.atan2(reach[Y], reach[X]) if waypoint.yaw is None else waypoint.yaw
        rotation = (
            compute_rotation(Z, yaw)
            @ compute_rotation(Y, waypoint.pitch)
            @ compute_rotation(X, waypoint.roll)
        )
        angles = chain.solve_inverse_kinematics(waypoint.fingertip, rotation, pose[ARM])
        end_pose = np.append(angles, waypoint.opening)
        end_tick = rig.description.to_ticks(waypoint.time_s)
        # The mean of linear and cosine interpolation is smooth, yet moves from the first tick.
        phase = np.arange(1, end_tick - start_tick + 1) / (end_tick - start_tick)
        progress = (phase + (1 - np.cos(math.pi * phase)) / 2) / 2
        segments.append(pose + progress[:, None] * (end_pose - pose))
        pose, start_tick = end_pose, end_tick
    return np.vstack([*segments, np.tile(pose, (tick_count, 1))])[:tick_count]
