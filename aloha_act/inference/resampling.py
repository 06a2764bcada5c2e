"""Converts action sequences between a policy's rate and a rig's, preserving their timing."""

import math
from dataclasses import dataclass

import numpy as np

from aloha_act.policies.chunk import Prefix
from aloha_act.robot.joints import Float64Array

ROW_TOLERANCE = 1e-9  # a fractional row index this close to an integer counts as that integer


@dataclass(frozen=True)
class Resampler:
    """Interpolates linearly between rows. Row 0 is at the same time at both rates.

    It never extrapolates, so the output stays within the range of the input.
    """

    source_hz: float
    target_hz: float

    def count_rows(self, source_row_count: int) -> int:
        """Return the number of target rows from the first source row's time to the last's."""
        if not source_row_count:
            return 0
        return math.floor(self._to_target_index(source_row_count - 1) + ROW_TOLERANCE) + 1

    def resample_actions(self, actions: Float64Array) -> Float64Array:
        """Map (rows, action_size) to (`count_rows(rows)`, action_size)."""
        if self.source_hz == self.target_hz or not len(actions):
            return actions
        source_indices = np.arange(len(actions))
        indices = np.arange(self.count_rows(len(actions))) * self.source_hz / self.target_hz
        return np.column_stack([np.interp(indices, source_indices, column) for column in actions.T])

    def resample_prefix(self, prefix: Prefix) -> Prefix:
        """Return `prefix` at the target rate. Its delay rounds up, to cover each frozen row."""
        if self.source_hz == self.target_hz:
            return prefix
        actions = self.resample_actions(prefix.actions)
        if not prefix.delay_ticks:
            return Prefix(actions, 0)
        last_frozen_index = math.ceil(self._to_target_index(prefix.delay_ticks - 1) - ROW_TOLERANCE)
        return Prefix(actions, min(last_frozen_index + 1, len(actions)))

    def _to_target_index(self, source_index: int) -> float:
        return source_index * self.target_hz / self.source_hz
