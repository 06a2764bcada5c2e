"""Slow, smooth trajectories: the ramps of homing and parking, and the playback of an episode."""

import math
from itertools import pairwise

import numpy as np

from aloha_act.robot.joints import ARM, GRIPPER, Float64Array, Pose
from aloha_act.robot.rig import Rig

GRIPPER_RAMP_SPEED = 1.5  # openings per second
REST_TOLERANCE_RAD = 0.15  # this close to its rest pose an arm lies on its cradle


def generate_ramp(poses: list[Float64Array], speed: float, rate_hz: float) -> list[Float64Array]:
    """Return one target per tick through one arm's `poses`, which include the gripper.

    Each segment has a cosine profile, with a peak of at most `speed` rad/s.
    """
    targets: list[Float64Array] = []
    for start, end in pairwise(poses):
        distance = np.abs(end - start)
        seconds = max(distance[ARM].max() / speed, distance[GRIPPER] / GRIPPER_RAMP_SPEED)
        # The peak speed of a cosine profile is pi/2 times its mean.
        tick_count = max(1, math.ceil(seconds * math.pi / 2 * rate_hz))
        progress = (1 - np.cos(np.linspace(0, math.pi, tick_count + 1)[1:])) / 2
        targets.extend(start + progress[:, None] * (end - start))
    return targets


def is_at_rest(pose: Float64Array, rest_pose: Float64Array) -> bool:
    """Return whether `pose` (with a gripper) is near `rest_pose` (without one) on every joint."""
    return bool(np.abs(pose[ARM] - rest_pose).max() < REST_TOLERANCE_RAD)


def get_parking_waypoints(
    pose: Float64Array, rest_pose: Float64Array, retracted_pose: Pose
) -> list[Float64Array]:
    """Return the waypoints from `pose` to `rest_pose`.

    An arm that is not at rest first moves to `retracted_pose`, away from the table and the other
    arm. The gripper keeps its opening, so that nothing is dropped.
    """
    waypoints = [] if is_at_rest(pose, rest_pose) else [np.array(retracted_pose)]
    return [np.append(waypoint, pose[GRIPPER]) for waypoint in (*waypoints, rest_pose)]


class Playback:
    """Plays `actions` (timesteps, action_size) at one per tick, after a ramp to the first."""

    def __init__(self, actions: Float64Array, rig: Rig) -> None:
        self.action_index = 0  # of the last action returned; `start` resumes from it
        self._actions, self._rig = actions, rig
        self._approach: list[Float64Array] = []
        self._first_tick = self._first_index = 0

    def start(self, first_tick: int, setpoint: Float64Array) -> int:
        """Plan a ramp from the followers' `setpoint`, and return the tick count to the end."""
        rig, action = self._rig, self._actions[self.action_index]
        ramps = [
            generate_ramp([setpoint[columns], action[columns]], rig.safety.ramp_speed, rig.rate_hz)
            for columns in rig.description.columns.values()
        ]
        self._approach = [
            np.concatenate([ramp[min(step, len(ramp) - 1)] for ramp in ramps])
            for step in range(max(map(len, ramps)))
        ]
        self._first_tick, self._first_index = first_tick, self.action_index
        return len(self._approach) + len(self._actions) - self.action_index

    def get_action(self, tick: int) -> Float64Array:
        """Return the action for `tick`. The last action is repeated after the end."""
        step = max(0, tick - self._first_tick)
        if step < len(self._approach):
            return self._approach[step]
        index = self._first_index + step - len(self._approach)
        self.action_index = min(index, len(self._actions) - 1)
        return np.asarray(self._actions[self.action_index])

    @property
    def is_finished(self) -> bool:
        return self.action_index == len(self._actions) - 1
