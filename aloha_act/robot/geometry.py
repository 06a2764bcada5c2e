"""The rig file's `geometry` section: follower base poses, finger length and keep-out boxes.

Positions are in metres in the world frame, whose z axis points up.
"""

import math
from typing import Annotated

from pydantic import Field, model_validator

from aloha_act.common.settings import Settings, ignore_unknown_stored_keys
from aloha_act.robot.joints import Side

Point = tuple[float, float, float]


class BasePose(Settings):
    xyz: Point  # the point where the waist axis meets the underside of the base
    yaw: float = Field(ge=-2 * math.pi, le=2 * math.pi)  # rad; at 0 the arm points along +x


class KeepOutBox(Settings):
    """An axis-aligned box that the followers must not enter."""

    min: Point
    max: Point

    @model_validator(mode="after")
    def _validate_corners(self) -> "KeepOutBox":
        if any(lower >= upper for lower, upper in zip(self.min, self.max, strict=True)):
            raise ValueError(f"min {self.min} must be less than max {self.max} on every axis")
        return self


ALOHA_BASES: dict[Side, BasePose] = {
    "left": BasePose(xyz=(-0.469, 0.5, 0.0), yaw=0.0),
    "right": BasePose(xyz=(0.469, 0.5, 0.0), yaw=math.pi),
}


class Geometry(Settings):
    bases: Annotated[dict[Side, BasePose], ignore_unknown_stored_keys(Side)] = ALOHA_BASES
    finger_length: float = Field(0.085, ge=0.03, le=0.25)  # from the finger rail to the fingertip
    keep_out: dict[str, KeepOutBox] = Field(default_factory=dict)


ALOHA_GEOMETRY = Geometry()
