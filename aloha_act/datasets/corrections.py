"""Finds the corrections in a rollout: the rows in which the operator moved after a takeover."""

import numpy as np

from aloha_act.datasets.values import Mask, find_runs
from aloha_act.datasets.variants import Float32Array

MOTION_THRESHOLD = 0.01  # rad, or gripper openings


def find_corrections(by_operator: Mask, action: Float32Array) -> list[range]:
    """Return the row range of each takeover, for `by_operator` (T,) and `action` (T, N).

    The stationary rows at both ends of a takeover are excluded, since a policy trained on them
    would learn to wait. A takeover without motion gives no range.
    """
    corrections = []
    for rows in find_runs(by_operator):
        segment = action[rows]
        away_from_start, away_from_end = (
            np.flatnonzero(np.abs(segment - pose).max(axis=1) > MOTION_THRESHOLD)
            for pose in segment[[0, -1]]
        )
        if len(away_from_start) and len(away_from_end):
            first, last = sorted([away_from_start[0] - 1, away_from_end[-1] + 1])
            corrections.append(rows[first : last + 1])
    return corrections
