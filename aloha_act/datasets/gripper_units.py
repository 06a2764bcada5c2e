"""Detects gripper values that are not openings from 0 to 1. No recorder stores their unit."""

from collections.abc import Sequence

import numpy as np

from aloha_act.datasets.values import MAX_RUN_ROWS
from aloha_act.datasets.variants import Float32Array

OPENING_RANGE = -0.5, 1.5  # the recorders do not clip, and real openings span -0.24 to 1.33
MAX_WIDTH_M = 0.12
MIN_TRAVEL_M = 0.015
# A gripper in metres reaches the commanded width. In a nearly closed `legacy` gripper, whose
# values are as small, the observation is about 0.6 of the action.
MIN_REACHED_FRACTION = 0.8


def find_unnormalized_range(
    qpos: Float32Array, action: Float32Array, gripper_indices: Sequence[int]
) -> tuple[float, float] | None:
    """Return the minimum and maximum gripper value if they are in another unit, or else None."""
    values = np.stack([qpos[:, gripper_indices], action[:, gripper_indices]]).astype(float)
    values = values[:, np.isfinite(values).all(axis=(0, 2))]  # (2, T, grippers)
    if not values.size:
        return None
    low, high = OPENING_RANGE
    outside_row_count = np.count_nonzero(((values < low) | (values > high)).any(axis=(0, 2)))
    observed_max, commanded_max = values.max(axis=1)
    has_travel = (np.ptp(values, axis=1) >= MIN_TRAVEL_M).all(axis=0)
    reaches_command = observed_max >= MIN_REACHED_FRACTION * commanded_max
    is_in_metres = np.abs(values).max() <= MAX_WIDTH_M and (has_travel & reaches_command).any()
    if outside_row_count > MAX_RUN_ROWS or is_in_metres:
        return float(values.min()), float(values.max())
    return None
