"""What a simulated task consists of."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from aloha_act.robot.joints import Float64Array, Side

if TYPE_CHECKING:  # looking a task up does not load MuJoCo
    import mujoco

OPEN, CLOSED = 1.0, 0.0  # gripper openings
UNIT_X, UNIT_Z = np.array([1.0, 0, 0]), np.array([0, 0, 1.0])
POSE_SIZE = 7  # xyz in m, then a wxyz quaternion

# The geoms that gym-aloha tests for contact: one finger of each gripper.
LEFT_FINGER = "vx300s_left/10_left_gripper_finger"
RIGHT_FINGER = "vx300s_right/10_right_gripper_finger"

ContactTest = Callable[[str, str], bool]  # whether the geoms of these two names are in contact


@dataclass(frozen=True)
class Waypoint:
    """A gripper pose that the scripted expert reaches at a given time."""

    time_s: float  # since the start of the episode
    fingertip: Float64Array  # (3,) in m, in the world frame
    pitch: float  # rad below the horizontal
    roll: float  # rad
    opening: float  # from CLOSED to OPEN
    yaw: float | None = None  # rad; by default the gripper points away from the arm's base
    allows_detour: bool = False  # whether the humanlike operator may deviate on the way here


WaypointTrajectory = dict[Side, list[Waypoint]]


@dataclass(frozen=True)
class Task:
    """A scene, its initial states, a measure of progress and an expert's solution.

    Object poses are an array of `POSE_SIZE` values for each free joint of the scene, in order.

    Attributes:
        scene: An MJCF file in gym-aloha's assets, or an absolute path. Its first joints and
            its actuators are those of gym-aloha's two arms.
        sides: The arms that the task needs.
        duration_s: The length of a demonstration, and the default time limit of a trial.
        sample_object_poses: Returns the initial object poses for a seed.
        compute_stage: Returns the progress, from 0 to 4 (success), given the contacts and the
            object poses. Stages may be skipped.
        plan_waypoints: Returns the expert's waypoints for the initial object poses. An arm
            without waypoints stays at the start pose.
        edit_scene: Modifies the scene before it is compiled, for example to add an object.
    """

    scene: str | Path
    sides: tuple[Side, ...]
    duration_s: float
    sample_object_poses: Callable[[int], Float64Array]
    compute_stage: Callable[[ContactTest, Float64Array], int]
    plan_waypoints: Callable[[Float64Array], WaypointTrajectory]
    edit_scene: "Callable[[mujoco.MjSpec], None] | None" = None
