"""The safety limits that every setpoint passes, whichever source commanded it."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from aloha_act.common.clock import SECOND_NS
from aloha_act.control.collision import StepLimit
from aloha_act.robot.joints import ARM, GRIPPER, Float64Array
from aloha_act.robot.kinematics import KinematicChain
from aloha_act.robot.rig import SafetySettings
from aloha_act.robot.urdf import Z

CLAMP_KINDS = ("joint", "speed", "table", "collision")
ELBOW_INDEX = 2  # the first of `ArmFrames.points` that can reach the table
TABLE_TOLERANCE = 0.001  # m of margin, since a lift is computed to first order only

# Takes a step in rad, its duration in s, and whether the speed limit has shortened it.
StepLimiter = Callable[[Float64Array, float, bool], StepLimit]


class ArmLimits:
    """Turns a target into the nearest setpoint that one arm may be sent."""

    def __init__(
        self,
        chain: KinematicChain,
        safety: SafetySettings,
        tick_ns: int,
        gripper_travel: float,
        base_height: float = 0.0,
        has_current_limit: bool = False,
    ) -> None:
        """`gripper_travel` is in rad at the servo, and `base_height` is a world z in m.

        Only a gripper that `has_current_limit` may be commanded past `closed`.
        """
        self._chain, self._tick_ns = chain, tick_ns
        self._table_height = base_height + safety.table_height  # world z
        self._lower = np.append(chain.lower, -safety.gripper_overshoot if has_current_limit else 0)
        self._upper = np.append(chain.upper, 1.0)
        self._arm_speed = safety.max_speed
        self._gripper_speed = safety.max_gripper_speed / abs(gripper_travel)  # openings per second
        self.clamp_counts: Counter[str] = Counter()
        self.active: set[str] = set()  # the kinds of clamp that acted on the last setpoint

    def clip_to_range(self, pose: Float64Array) -> Float64Array:
        """Return `pose` clipped to the joint limits and the gripper's range."""
        return np.clip(pose, self._lower, self._upper)

    def limit_setpoint(
        self,
        target: Float64Array,
        previous: Float64Array,
        elapsed_ns: int,
        limit_step: StepLimiter | None = None,
    ) -> Float64Array:
        """Return the setpoint that follows `previous`. `limit_step` is the collision guard."""
        self.active = set()
        # At most one tick counts, so that the first setpoint after a pause is no jump.
        seconds = min(max(elapsed_ns, 0), self._tick_ns) / SECOND_NS
        # An arm found outside its limits, or under the table, may stay there or move inward.
        lower, upper = np.minimum(self._lower, previous), np.maximum(self._upper, previous)
        setpoint = np.clip(target, lower, upper)
        if (setpoint[ARM] != target[ARM]).any():
            self.active.add("joint")

        step = setpoint - previous
        max_step = self._arm_speed * seconds
        if (largest_step := np.abs(step[ARM]).max()) > max_step:
            self.active.add("speed")
            setpoint[ARM] = (
                previous[ARM] + step[ARM] * max_step / largest_step
            )  # keeps the direction
        max_gripper_step = self._gripper_speed * seconds
        setpoint[GRIPPER] = previous[GRIPPER] + min(
            max(step[GRIPPER], -max_gripper_step), max_gripper_step
        )

        if self._is_below_table(setpoint, previous):
            self.active.add("table")
            bounds = np.maximum(lower, previous - max_step), np.minimum(upper, previous + max_step)
            lifted = np.clip(
                self._lift_pose(setpoint, self._compute_height_limit(previous)), *bounds
            )
            setpoint[ARM] = previous[ARM] if self._is_below_table(lifted, previous) else lifted[ARM]

        arm_step, is_full_speed = setpoint[ARM] - previous[ARM], "speed" in self.active
        if limit_step and (limit := limit_step(arm_step, seconds, is_full_speed)).fraction < 1:
            self.active.add("collision" if limit.is_approaching else "speed")
            setpoint[ARM] = previous[ARM] + limit.fraction * arm_step
            # The middle of a step can be lower than both of its ends.
            if limit.fraction and self._is_below_table(setpoint, previous):
                self.active.add("table")
                setpoint[ARM] = previous[ARM]
        self.clamp_counts.update(self.active)
        return setpoint

    def _is_below_table(self, pose: Float64Array, previous: Float64Array) -> bool:
        height = self._compute_min_height(pose)
        return height < self._table_height and height < self._compute_height_limit(previous)

    def _compute_height_limit(self, previous: Float64Array) -> float:
        """Return the table's world z, or the height at `previous` if that is lower."""
        return min(self._table_height, self._compute_min_height(previous))

    def _compute_min_height(self, pose: Float64Array) -> float:
        """Return the world z of the lowest point, from the elbow to the fingertip."""
        frames = self._chain.compute_frames(pose)
        return float(self._chain.compute_points(frames)[ELBOW_INDEX:, Z].min())

    def _lift_pose(self, pose: Float64Array, height_limit: float) -> Float64Array:
        """Return `pose` with its lowest point raised vertically, so that it slides on the table."""
        frames = self._chain.compute_forward_kinematics(pose)
        lowest_index = ELBOW_INDEX + int(frames.points[ELBOW_INDEX:, Z].argmin())
        displacement = [0, 0, height_limit + TABLE_TOLERANCE - frames.points[lowest_index, Z]]
        step = np.linalg.lstsq(frames.compute_jacobian(lowest_index), displacement, rcond=1e-3)[0]
        return np.append(pose[ARM] + step, pose[GRIPPER])
