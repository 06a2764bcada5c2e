"""The collision guard: shortens a step so that an arm stops short of any obstacle.

Distances are linearized about the setpoints once a tick, so each further setpoint costs a few
matrix products. Distance between convex shapes is convex, so its tangent underestimates it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from aloha_act.robot.clearance import EPSILON, OTHER_ARM_GROUP, RAIL_GROUP, CollisionModel
from aloha_act.robot.joints import Float64Array

MAX_LINEARIZATION_OFFSET = 0.07  # rad from the linearized setpoints
STATIC_ERROR = 0.02  # rad by which gravity or a held object keeps a joint from its setpoint
OVERSHOOT = 0.3  # the fraction of its lag by which a joint may pass its setpoint
MIN_RETREAT_SPEED = 0.1  # m/s at which a joint of a retreating arm may reduce a distance
SEPARATION_RANGE = 0.1  # m; for arms that overlap, pairs nearer than this define "apart"
# In real handovers a fingertip comes within 1 mm of the other hand's finger rail. So a slow
# approach may overlap those two shapes, which are both larger than the parts that they enclose.
HANDOVER_SPEED = 0.25  # m/s
HANDOVER_OVERLAP = 0.035  # m


@dataclass(frozen=True)
class StepLimit:
    fraction: float  # of the step that is permitted, from 0 to 1
    is_approaching: bool  # False if the step moves apart, and is at most slowed


class CollisionGuard:
    def __init__(
        self,
        model: CollisionModel,
        margin: float,
        get_angles: Callable[[], tuple[Sequence[Float64Array], Sequence[Float64Array]]],
        tick_ns: int,
    ) -> None:
        """`get_angles` returns every arm's setpoint, and every arm's measured joint angles.

        `margin` is the distance in m to keep between shapes. A linearization lasts `tick_ns`.
        """
        self._tick_ns = tick_ns
        self._model, self._margin, self._get_angles = model, margin, get_angles
        sphere_count = len(model.spheres)
        self._rail_pairs = slice(RAIL_GROUP * sphere_count, (RAIL_GROUP + 1) * sphere_count)
        self._expiry_ns: int | None = None

    def limit_step(
        self,
        arm_index: int,
        step: Float64Array,
        seconds: float,
        is_full_speed: bool,
        now_ns: int,
        check_self: bool = True,
    ) -> StepLimit:
        """Return how much of `step`, taken from the arm's setpoint in `seconds`, is permitted.

        A step that `is_full_speed` is never part of a handover. Without `check_self`, only the
        other arms and the keep-out boxes are obstacles.
        """
        setpoints, positions = map(np.concatenate, self._get_angles())
        distances = self._estimate_distances(setpoints, now_ns)
        slack = distances - self._margin - self._compute_lag_allowance(positions - setpoints)

        joints = self._model.joint_slices[arm_index]
        approach = -step.dot(self._gradients[joints])
        if not is_full_speed:
            is_slow = approach[self._rail_pairs] <= HANDOVER_SPEED * seconds
            slack[self._rail_pairs] += HANDOVER_OVERLAP * is_slow
        if not check_self:
            slack[self._model.is_self_pair.ravel()] = np.inf

        # The worst case, in which the joints that reduce a distance move before the others.
        closing = (np.abs(step).dot(self._magnitudes[joints]) + approach) / 2
        (pairs,) = (closing > np.maximum(slack, EPSILON)).nonzero()
        if not len(pairs):
            return StepLimit(1.0, False)

        allowance = np.maximum(slack[pairs], 0)
        slowed_fraction = (
            np.maximum(allowance, MIN_RETREAT_SPEED * seconds) / closing[pairs]
        ).min()
        if not (is_blocked := approach[pairs] > allowance + EPSILON).any():
            return StepLimit(slowed_fraction, False)

        pairs = pairs[is_blocked]
        is_moved = closing + closing - approach > EPSILON
        escape_allowance = self._compute_escape_allowance(distances, slack, approach, is_moved)[
            pairs
        ]
        stopped_fraction = (
            np.maximum(allowance[is_blocked], escape_allowance) / approach[pairs]
        ).min()
        return StepLimit(
            min(slowed_fraction, stopped_fraction),
            bool(stopped_fraction < 1 and stopped_fraction <= slowed_fraction),
        )

    def _estimate_distances(self, setpoints: Float64Array, now_ns: int) -> Float64Array:
        """Return the distances (m) at `setpoints`, linearizing anew if the last has expired."""
        if (
            self._expiry_ns is None
            or now_ns >= self._expiry_ns
            or np.abs(setpoints - self._origin).max() > MAX_LINEARIZATION_OFFSET
        ):
            clearances = self._model.compute_clearances(setpoints)
            self._origin: Float64Array = setpoints
            self._expiry_ns = now_ns + self._tick_ns
            self._distances = clearances.distances.ravel()
            self._gradients = clearances.gradients.reshape(len(setpoints), -1)
            self._magnitudes = np.abs(self._gradients)
        return self._distances + (setpoints - self._origin).dot(self._gradients)

    def _compute_lag_allowance(self, lag: Float64Array) -> Float64Array:
        """Return by how much each distance may fall below its value at the setpoints.

        An error within `STATIC_ERROR` is due to load, and stays. Beyond that, each joint may be
        anywhere from its measured angle to `OVERSHOOT` of its lag past its setpoint.
        """
        static = np.minimum(np.maximum(lag, -STATIC_ERROR), STATIC_ERROR)
        lag = lag - static
        allowance = np.maximum((-static).dot(self._gradients), 0)
        allowance += (np.abs(lag) * ((1 + OVERSHOOT) / 2)).dot(self._magnitudes)
        allowance -= (lag * ((1 - OVERSHOOT) / 2)).dot(self._gradients)
        return allowance

    def _compute_escape_allowance(
        self,
        distances: Float64Array,
        slack: Float64Array,
        approach: Float64Array,
        is_moved: np.ndarray,
    ) -> Float64Array:
        """Return how far each pair may approach while the nearest pair of its group moves apart.

        An arm can leave an obstacle only if the pairs that are farther away may draw nearer. None
        may become nearer than the nearest is now.
        """
        group_shape = self._model.is_self_pair.shape
        distances = np.where(is_moved, distances, np.inf).reshape(group_shape)
        nearest = distances.argmin(axis=1) + np.arange(0, distances.size, distances.shape[1])
        is_escaping = (slack[nearest] <= EPSILON) & (approach[nearest] < 0) & is_moved[nearest]
        allowance = distances - np.where(is_escaping, distances.take(nearest), 1e9)[:, None]

        # Arms overlap only if they were moved by hand or their base poses are inexact. Spheres may
        # then have passed each other, so no single pair shows the way out, but their mean does.
        between_arms = distances[OTHER_ARM_GROUP]
        if between_arms.min() < -self._margin:
            weights = np.maximum(SEPARATION_RANGE - between_arms, 0)
            if weights.dot(approach.reshape(group_shape)[OTHER_ARM_GROUP]) < 0:
                allowance[[OTHER_ARM_GROUP, RAIL_GROUP]] = np.inf
        return allowance.ravel()
