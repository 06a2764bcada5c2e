"""Detects the hands-free gesture: three or four quick squeezes of one leader's gripper."""

from dataclasses import dataclass

import numpy as np

from aloha_act.common.clock import to_ns
from aloha_act.robot.description import RobotDescription
from aloha_act.robot.joints import Float64Array

# A stroke moves the opening from beyond one threshold to beyond the other.
CLOSED_THRESHOLD, OPEN_THRESHOLD = 0.25, 0.6
# A grasp is one stroke and a regrasp three; a longer series is part of the task, such as cutting.
STROKE_COUNTS = range(6, 10)
MAX_STROKE_NS = to_ns(0.45)  # a longer pause ends the series
MAX_DRIFT_RAD = 0.15  # of any arm joint
# A gripper is at rest once its opening has stayed within the tolerance for the duration.
REST_TOLERANCE, REST_DURATION_NS = 0.02, to_ns(0.1)
MAX_LEAD_IN_NS = to_ns(1)  # from a gesture's start to its first stroke


@dataclass(frozen=True)
class Gesture:
    side: str  # the name of the joint group
    start_ns: int  # when the gripper was last at rest before it


class _StrokeDetector:
    def __init__(self) -> None:
        self.last_rest_ns = 0
        self._is_open: bool | None = None
        self._reference_opening, self._reference_ns = 0.0, 0

    def detect_stroke(self, opening: float, stamp_ns: int) -> bool:
        """Add a sample, and return whether it completes a stroke."""
        if abs(opening - self._reference_opening) > REST_TOLERANCE:
            self._reference_opening, self._reference_ns = opening, stamp_ns
        elif stamp_ns - self._reference_ns >= REST_DURATION_NS:
            self.last_rest_ns = stamp_ns - REST_DURATION_NS
        if CLOSED_THRESHOLD <= opening <= OPEN_THRESHOLD:
            return False
        was_open, self._is_open = self._is_open, opening > OPEN_THRESHOLD
        return was_open not in (None, self._is_open)


@dataclass
class _StrokeSeries:
    gesture: Gesture
    arm_positions: Float64Array  # at its first stroke
    last_stroke_ns: int
    stroke_count: int = 0
    is_invalid: bool = False


class GestureDetector:
    """A gesture counts after it ends, and only if the arms and other grippers were stationary."""

    def __init__(self, description: RobotDescription) -> None:
        gripper_indices = description.gripper_indices
        self._arm_indices = np.delete(np.arange(description.action_size), gripper_indices)
        self._grippers = [
            (group.name, index, _StrokeDetector())
            for group, index in zip(description.groups, gripper_indices, strict=True)
        ]
        self._series: _StrokeSeries | None = None

    def update(self, leader_positions: Float64Array, stamp_ns: int) -> Gesture | None:
        """Add one tick's (action_size,) positions, and return the gesture that has just ended."""
        gesture, series = None, self._series
        if series and stamp_ns - series.last_stroke_ns > MAX_STROKE_NS:
            if series.stroke_count in STROKE_COUNTS and not series.is_invalid:
                gesture = series.gesture
            series = None
        for side, index, detector in self._grippers:
            if detector.detect_stroke(leader_positions[index], stamp_ns):
                arm_positions = leader_positions[self._arm_indices]
                start_ns = max(detector.last_rest_ns, stamp_ns - MAX_LEAD_IN_NS)
                series = series or _StrokeSeries(Gesture(side, start_ns), arm_positions, stamp_ns)
                series.stroke_count, series.last_stroke_ns = series.stroke_count + 1, stamp_ns
                has_drifted = np.abs(arm_positions - series.arm_positions).max() > MAX_DRIFT_RAD
                series.is_invalid |= has_drifted or side != series.gesture.side
        self._series = series
        return gesture
