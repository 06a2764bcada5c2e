"""A synthetic model of a human operator: the expert with detours, varying speed and tremor."""

import numpy as np
from numpy.random import Generator

from aloha_act.robot.description import RobotDescription
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.rig import Rig
from aloha_act.sim.expert import follow_waypoints
from aloha_act.sim.scene import get_task
from aloha_act.sim.tasks.base import WaypointTrajectory

# A pair is the range of a uniform distribution.
DETOUR_RAD = 0.3, 0.4  # at the waist, which is about 0.1 m at the fingertips
DURATION_SCALE = 0.88, 1.02  # of the expert's duration, pauses included
SPEED_VARIATION, SPEED_VARIATION_HZ = 0.25, (0.2, 0.6)
PAUSE_COUNT, PAUSE_S = (1, 3), (0.12, 0.28)
PAUSE_RAMP_S = 0.12  # into and out of a pause
TREMOR_RAD, TREMOR_HZ = 0.0015, (6, 10)
FINAL_HOLD_S = 0.3


def generate_humanlike_demonstration(
    rig: Rig, object_poses: Float64Array, seed: int
) -> Float64Array:
    """Return the expert's actions, (tick_count, action_size), with variations drawn from `seed`.

    The direction of a detour cannot be predicted from the scene.
    """
    description = rig.description
    random = np.random.default_rng(seed)  # independent of the object poses' RandomState
    trajectory = get_task(rig).plan_waypoints(object_poses)
    trajectory = {side: waypoints for side, waypoints in trajectory.items() if side in rig.sides}
    duration_s = max(waypoint.time_s for waypoints in trajectory.values() for waypoint in waypoints)
    actions = follow_waypoints(rig, trajectory, description.to_ticks(duration_s))
    actions += _sample_detours(description, trajectory, len(actions), random)
    # All arms share one time warp, so that they stay synchronized.
    tick_count = round(len(actions) * random.uniform(*DURATION_SCALE))
    progress = _sample_progress(description, tick_count, random)
    phases = np.linspace(0, 1, len(actions))
    actions = np.column_stack([np.interp(progress, phases, column) for column in actions.T])
    actions += _sample_tremor(description, tick_count, random)
    return np.pad(actions, ((0, description.to_ticks(FINAL_HOLD_S)), (0, 0)), "edge")


def _sample_detours(
    description: RobotDescription,
    trajectory: WaypointTrajectory,
    tick_count: int,
    random: Generator,
) -> Float64Array:
    """Return offsets that turn the waist out and back on each segment that allows a detour."""
    offsets = np.zeros((tick_count, description.action_size))
    for side, waypoints in trajectory.items():
        start_tick, waist_index = 0, description.columns[side].start
        for waypoint in waypoints:
            end_tick = description.to_ticks(waypoint.time_s)
            if waypoint.allows_detour:
                detour = np.hanning(end_tick - start_tick) * random.uniform(*DETOUR_RAD)
                offsets[start_tick:end_tick, waist_index] = random.choice([-1, 1]) * detour
            start_tick = end_tick
    return offsets


def _sample_progress(
    description: RobotDescription, tick_count: int, random: Generator
) -> Float64Array:
    """Return the completed fraction of the trajectory on each tick, from 0 to 1."""
    sines = _sample_sines(description, tick_count, 2, SPEED_VARIATION_HZ, random)
    speed = 1 + SPEED_VARIATION * sines.mean(axis=1)
    min_pause_ticks, max_pause_ticks = map(description.to_ticks, PAUSE_S)
    for _ in range(random.integers(*PAUSE_COUNT, endpoint=True)):
        center_tick = random.uniform(0.1, 0.9) * tick_count
        pause_ticks = random.uniform(min_pause_ticks, max_pause_ticks)
        ticks_from_pause = np.abs(np.arange(tick_count) - center_tick) - pause_ticks / 2
        speed *= np.clip(ticks_from_pause / description.to_ticks(PAUSE_RAMP_S), 0, 1)
    progress: Float64Array = np.cumsum(speed) / speed.sum()
    return progress


def _sample_tremor(
    description: RobotDescription, tick_count: int, random: Generator
) -> Float64Array:
    sines = _sample_sines(description, tick_count, description.action_size, TREMOR_HZ, random)
    sines[:, description.gripper_indices] = 0
    return TREMOR_RAD * sines


def _sample_sines(
    description: RobotDescription,
    tick_count: int,
    sine_count: int,
    band_hz: tuple[float, float],
    random: Generator,
) -> Float64Array:
    """Return unit sines, (tick_count, sine_count), of random frequency and phase."""
    times_s = np.arange(tick_count) / description.rate_hz
    cycles = np.outer(times_s, random.uniform(*band_hz, sine_count))
    sines: Float64Array = np.sin(2 * np.pi * (cycles + random.random(sine_count)))
    return sines
