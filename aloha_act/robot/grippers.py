"""Gripper calibration, and the convention that the original ALOHA software records."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field, model_validator

from aloha_act.common.settings import Settings
from aloha_act.robot.joints import Float64Array


def describe_unnormalized_range(low: float, high: float) -> str:
    """Return the text for gripper values from `low` to `high` that are in an unknown unit."""
    return (
        f"gripper values range from {low:.3g} to {high:.3g} in a unit that is not stored, "
        "expected 0 (closed) to 1 (open)"
    )


class GripperRange(Settings):
    """Servo angles in rad. Between them the calibrated opening runs from 0 to 1."""

    closed: float = Field(ge=-np.pi, lt=np.pi)
    open: float = Field(ge=-np.pi, lt=np.pi)

    @model_validator(mode="after")
    def _validate_travel(self) -> "GripperRange":
        if self.open == self.closed:
            raise ValueError(f"'closed' and 'open' must differ, but both are {self.open:g}")
        return self

    @property
    def travel(self) -> float:
        return self.open - self.closed

    def to_opening(self, angle: float) -> float:
        return (angle - self.closed) / self.travel

    def to_angle(self, opening: float) -> float:
        return self.closed + opening * self.travel


class LegacyGripper(Settings):
    """The constants of the software that recorded a lab's older data.

    That software observes the finger's position, but commands the servo's angle.
    """

    horn_radius: float = Field(gt=0, lt=0.1)  # m
    link_length: float = Field(gt=0, lt=0.1)  # m
    finger: GripperRange  # m from the centre line
    servo: GripperRange

    @model_validator(mode="after")
    def _validate_linkage(self) -> "LegacyGripper":
        if self.link_length < self.horn_radius:
            raise ValueError(
                f"link_length is {self.link_length:g}, "
                f"expected at least horn_radius ({self.horn_radius:g})"
            )
        return self

    def to_observation(self, angle: float) -> float:
        """Return the normalized finger position for a servo `angle` in rad."""
        rise, run = self.horn_radius * np.sin(angle), self.horn_radius * np.cos(angle)
        return self.finger.to_opening(rise + np.sqrt(self.link_length**2 - run**2))

    def from_observation(self, observation: float) -> float:
        """Return the servo angle in rad for a normalized finger position.

        The position peaks at 90 degrees, so the result is never above that.
        """
        horn, link = self.horn_radius, self.link_length
        distance = np.clip(self.finger.to_angle(observation), link - horn, link + horn)
        sine = (distance**2 + horn**2 - link**2) / (2 * horn * distance)
        return float(np.arcsin(np.clip(sine, -1, 1)))


class LegacyConversion:
    """Converts the gripper values of states and actions between calibrated and legacy units."""

    def __init__(self, legacy: LegacyGripper, ranges: Mapping[int, GripperRange]) -> None:
        """`ranges` holds each follower gripper's calibration, by its index in a state."""
        self._legacy = legacy
        self._ranges = ranges

    def qpos_to_legacy(self, qpos: Float64Array) -> Float64Array:
        """Return `qpos` (state_size,) with each opening as a legacy finger position."""
        converted = qpos.copy()
        for index, calibration in self._ranges.items():
            converted[index] = self._legacy.to_observation(calibration.to_angle(qpos[index]))
        return converted

    def qpos_from_legacy(self, qpos: Float64Array) -> Float64Array:
        """Return the inverse of `qpos_to_legacy`."""
        converted = qpos.copy()
        for index, calibration in self._ranges.items():
            converted[index] = calibration.to_opening(self._legacy.from_observation(qpos[index]))
        return converted

    def actions_to_legacy(self, actions: Float64Array) -> Float64Array:
        """Return the inverse of `actions_from_legacy`."""
        converted = actions.copy()
        for index, calibration in self._ranges.items():
            angles = (calibration.to_angle(opening) for opening in actions[:, index])
            converted[:, index] = [self._legacy.servo.to_opening(angle) for angle in angles]
        return converted

    def actions_from_legacy(self, actions: Float64Array) -> Float64Array:
        """Return `actions` (timesteps, action_size) with each legacy servo value as an opening."""
        converted = actions.copy()
        for index, calibration in self._ranges.items():
            angles = (self._legacy.servo.to_angle(value) for value in actions[:, index])
            converted[:, index] = [calibration.to_opening(angle) for angle in angles]
        return converted
