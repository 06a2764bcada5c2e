"""gym-aloha's insertion: the right arm inserts a peg into a socket that the left arm holds."""

import math

import numpy as np

from aloha_act.robot.joints import Float64Array
from aloha_act.sim.tasks.base import (
    CLOSED,
    LEFT_FINGER,
    OPEN,
    POSE_SIZE,
    RIGHT_FINGER,
    UNIT_X,
    UNIT_Z,
    ContactTest,
    Task,
    Waypoint,
    WaypointTrajectory,
)


def sample_object_poses(seed: int) -> Float64Array:
    """Return the poses of the peg and the socket, as gym-aloha does for `seed`."""
    low, high = [[0.1, 0.4, 0.05], [-0.2, 0.4, 0.05]], [[0.2, 0.6, 0.05], [-0.1, 0.6, 0.05]]
    peg, socket = np.random.RandomState(seed).uniform(low, high)
    return np.array([*peg, 1, 0, 0, 0, *socket, 1, 0, 0, 0])


def compute_stage(is_touching: ContactTest, object_poses: Float64Array) -> int:
    def is_touching_socket(geom: str) -> bool:
        return any(is_touching(f"socket-{wall}", geom) for wall in (1, 2, 3, 4))

    if is_touching("red_peg", "pin"):
        return 4
    is_lifted = not is_touching("red_peg", "table") and not is_touching_socket("table")
    if is_lifted and is_touching_socket("red_peg"):
        return 3
    if is_touching("red_peg", RIGHT_FINGER) and is_touching_socket(LEFT_FINGER):
        return 1 + is_lifted
    return 0


def plan_waypoints(object_poses: Float64Array) -> WaypointTrajectory:
    """The peg is grasped near its end, so that the socket's opening stays clear of the fingers."""
    peg, socket = object_poses.reshape(2, POSE_SIZE)
    return {
        "left": _plan_arm(socket, yaw=0, offset=0.01, height=0.022, end_height=0.12),
        "right": _plan_arm(peg, yaw=math.pi, offset=0.025, height=0.004, end_height=0.117),
    }


def _plan_arm(
    part_pose: Float64Array, yaw: float, offset: float, height: float, end_height: float
) -> list[Waypoint]:
    """Grasp a part `offset` m behind its center and at `height`, lift it, and push it along `yaw`.

    The gripper is aligned with the part, so closing it centers the part. The parts are seated with
    their centers 0.05 m from the midpoint. Pushing further compensates for a grasp error along
    their length, and the excess slips through the fingers.
    """
    pitch, backward = math.radians(75), -math.cos(yaw) * UNIT_X
    grasp = np.array([*part_pose[:2], height]) + offset * backward
    midpoint = np.array([0.0, 0.5, end_height]) + offset * backward
    return [
        Waypoint(1.6, grasp + 0.08 * UNIT_Z, pitch, 0, OPEN, yaw, allows_detour=True),
        Waypoint(2.5, grasp, pitch, 0, OPEN, yaw),
        Waypoint(3.2, grasp, pitch, 0, CLOSED, yaw),
        Waypoint(4.8, midpoint + 0.085 * backward, pitch, 0, CLOSED, yaw, allows_detour=True),
        Waypoint(6.9, midpoint + 0.0325 * backward, pitch, 0, CLOSED, yaw),
    ]


INSERTION = Task(
    scene="bimanual_viperx_insertion.xml",
    sides=("left", "right"),
    duration_s=8.0,
    sample_object_poses=sample_object_poses,
    compute_stage=compute_stage,
    plan_waypoints=plan_waypoints,
)
