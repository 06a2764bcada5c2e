"""gym-aloha's cube transfer: the right arm picks up a cube and passes it to the left."""

import math

import numpy as np

from aloha_act.robot.joints import Float64Array
from aloha_act.sim.tasks.base import (
    CLOSED,
    LEFT_FINGER,
    OPEN,
    RIGHT_FINGER,
    UNIT_X,
    UNIT_Z,
    ContactTest,
    Task,
    Waypoint,
    WaypointTrajectory,
)


def sample_object_poses(seed: int) -> Float64Array:
    # RandomState, sampled in this order, reproduces gym-aloha's pose for the seed.
    x, y = np.random.RandomState(seed).uniform([0.0, 0.4], [0.2, 0.6])
    return np.array([x, y, 0.05, 1, 0, 0, 0])


def compute_stage(is_touching: ContactTest, object_poses: Float64Array) -> int:
    is_lifted = not is_touching("red_box", "table")
    if is_touching("red_box", LEFT_FINGER):
        return 3 + is_lifted
    if is_touching("red_box", RIGHT_FINGER):
        return 1 + is_lifted
    return 0


def plan_waypoints(object_poses: Float64Array) -> WaypointTrajectory:
    """The right arm grasps the cube from above; the left grasps its top and bottom faces."""
    pitch, roll = math.radians(60), math.pi / 2
    grasp = np.array([*object_poses[:2], 0.008])
    handover = np.array([0.0, 0.5, 0.22])
    left_grasp = handover + np.array([0.012, 0, 0.012])
    return {
        "right": [
            Waypoint(1.5, grasp + 0.09 * UNIT_Z, pitch, 0, OPEN, allows_detour=True),
            Waypoint(2.2, grasp, pitch, 0, OPEN),
            Waypoint(3.0, grasp, pitch, 0, CLOSED),
            Waypoint(4.2, handover, pitch, 0, CLOSED, allows_detour=True),
            Waypoint(5.6, handover, pitch, 0, CLOSED),
            Waypoint(6.4, handover, pitch, 0, OPEN),
            Waypoint(7.5, handover + 0.09 * UNIT_X + 0.04 * UNIT_Z, pitch, 0, OPEN),
        ],
        "left": [
            Waypoint(2.2, left_grasp - 0.16 * UNIT_X, 0, roll, OPEN),
            Waypoint(3.9, left_grasp - 0.08 * UNIT_X, 0, roll, OPEN),
            Waypoint(4.8, left_grasp, 0, roll, OPEN),
            Waypoint(5.6, left_grasp, 0, roll, CLOSED),
            Waypoint(6.4, left_grasp, 0, roll, CLOSED),
            Waypoint(7.5, left_grasp - 0.09 * UNIT_X, 0, roll, CLOSED),
        ],
    }


TRANSFER_CUBE = Task(
    scene="bimanual_viperx_transfer_cube.xml",
    sides=("left", "right"),
    duration_s=8.0,
    sample_object_poses=sample_object_poses,
    compute_stage=compute_stage,
    plan_waypoints=plan_waypoints,
)
