"""Measures the table's height from points that the user touches with the followers' fingertips."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from aloha_act.common.errors import UserError
from aloha_act.hardware.arms import RigArm
from aloha_act.hardware.calibration.sampling import read_positions
from aloha_act.hardware.interbotix.modes import is_folded
from aloha_act.hardware.interfaces import Arm
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.kinematics import KinematicChain, load_arm_chain
from aloha_act.robot.rig import Rig
from aloha_act.robot.urdf import X, Z

TOUCH_COUNT = 3  # for each follower
MAX_TILT = math.radians(30)  # of the fingers from straight down; beyond it their sides touch first
MAX_MOTION = 0.002  # m of the fingertip while it is sampled
MIN_SPACING = 0.10  # m between the points of one follower
TOUCH_DEPTH = 0.010  # m that a setpoint may lie below the table, to allow a firm touch
MAX_SPREAD = TOUCH_DEPTH  # m between all heights, so that the lowest point stays reachable
MAX_DEVIATION = 0.015  # m from the table that the rig file describes

Prompt = Callable[[str], object]  # shows an instruction, and returns when the user has followed it


def measure_table_height(rig: Rig, followers: Mapping[RigArm, Arm], prompt: Prompt) -> float:
    """Return the value for `safety.table_height`, or raise `UserError` if it is implausible."""
    _disable_torque(followers)
    heights = []
    for arm, driver in followers.items():
        chain = load_arm_chain(rig, arm.role, arm.side)
        points = _measure_points(arm.name, driver, chain, prompt)
        heights += [float(point[Z]) - rig.base_height for point in points]
        prompt(f"Lay the {arm.name} in its rest pose")
    return compute_table_height(heights, rig.safety.table_height)


def compute_table_height(heights: list[float], current_table_height: float) -> float:
    """Return `TOUCH_DEPTH` below the highest of `heights`. All are in m above the bases."""
    highest, expected = max(heights), current_table_height + TOUCH_DEPTH
    listing = ", ".join(f"{height * 1e3:.0f}" for height in heights)
    rejection = f"nothing was saved: the touched points are {listing} mm above the bases"
    if (spread := highest - min(heights)) > MAX_SPREAD:
        raise UserError(
            f"{rejection}, a spread of {spread * 1e3:.0f} mm, expected at most "
            f"{MAX_SPREAD * 1e3:.0f}; touch the bare table, and check that the bases are level "
            "and match 'geometry.bases'"
        )
    if abs(highest - expected) > MAX_DEVIATION:
        raise UserError(
            f"{rejection}, expected {expected * 1e3:.0f} +/- {MAX_DEVIATION * 1e3:.0f} from "
            "'safety.table_height'; check that value and 'geometry.finger_length' with a ruler"
        )
    return round(highest - TOUCH_DEPTH, 4)


def _disable_torque(followers: Mapping[RigArm, Arm]) -> None:
    """Turn torque off in all of `followers`, or in none if one would fall."""
    for arm, driver in followers.items():
        position = read_positions(arm.name, driver)[-1]
        if driver.get_held_setpoint() is not None and not is_folded(arm.model, position):
            raise UserError(
                f"the {arm.name} is raised with torque on, and would fall without it; park it first"
            )
    for driver in followers.values():
        driver.set_torque(False, False)


def _measure_points(
    name: str, arm: Arm, chain: KinematicChain, prompt: Prompt
) -> list[Float64Array]:
    points: list[Float64Array] = []
    rejection = ""
    while len(points) < TOUCH_COUNT:
        prompt(
            f"{rejection}Hold the {name}'s closed fingertips on the table, pointing straight down "
            f"(point {len(points) + 1} of {TOUCH_COUNT})"
        )
        poses = [
            chain.compute_forward_kinematics(position) for position in read_positions(name, arm)
        ]
        fingertips = np.array([pose.points[-1] for pose in poses])
        if not (rejection := _validate_touch(fingertips, poses[-1].hand[:, X], points)):
            points.append(np.median(fingertips, axis=0))
    return points


def _validate_touch(
    fingertips: Float64Array, direction: Float64Array, previous_points: list[Float64Array]
) -> str:
    """Return why the samples `fingertips` (n, 3) are rejected, or an empty string."""
    if (tilt := math.acos(np.clip(-direction[Z], -1, 1))) > MAX_TILT:
        return (
            f"The fingers were tilted by {math.degrees(tilt):.0f} degrees, "
            f"expected at most {math.degrees(MAX_TILT):.0f}. "
        )
    if (motion := np.ptp(fingertips, axis=0).max()) > MAX_MOTION:
        return f"The fingertips moved by {motion * 1e3:.0f} mm during the measurement. "
    if any(math.dist(point[:Z], fingertips[-1, :Z]) < MIN_SPACING for point in previous_points):
        return f"That point was within {MIN_SPACING * 100:.0f} cm of an earlier one. "
    return ""
