"""The joint groups and the control rate of a robot: all that its data needs to be interpreted."""

from itertools import accumulate
from typing import Literal

from pydantic import Field, model_validator

from aloha_act.common.clock import SECOND_NS
from aloha_act.common.settings import StoredMetadata

MAX_RATE_HZ = 1000


class JointGroup(StoredMetadata):
    """One arm. Its joints are in rad, but for the last, which is the gripper's opening."""

    name: str = Field(min_length=1)
    joints: tuple[str, ...] = Field(min_length=2, max_length=64)
    command_mode: Literal["position"] = "position"


class RobotDescription(StoredMetadata):
    """The layout of states and actions. Every episode, checkpoint and bag stores it.

    A state or an action holds the values of each group in turn.
    """

    groups: tuple[JointGroup, ...] = Field(min_length=1, max_length=16)
    rate_hz: float = Field(gt=0, le=MAX_RATE_HZ)

    @model_validator(mode="after")
    def _validate_joint_names(self) -> "RobotDescription":
        names = self.joint_names
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"joint '{repeated[0]}' is listed twice, expected unique names")
        return self

    def __str__(self) -> str:
        groups = ", ".join(f"{group.name} ({len(group.joints)} joints)" for group in self.groups)
        return f"{groups} at {self.rate_hz:g} Hz"

    @property
    def joint_names(self) -> tuple[str, ...]:
        return tuple(f"{group.name}_{joint}" for group in self.groups for joint in group.joints)

    @property
    def state_size(self) -> int:
        return sum(len(group.joints) for group in self.groups)

    @property
    def action_size(self) -> int:
        return sum(len(group.joints) for group in self.groups)

    @property
    def columns(self) -> dict[str, slice]:
        """Each group's slice of a state or an action, by the group's name."""
        stops = accumulate(len(group.joints) for group in self.groups)
        return {
            group.name: slice(stop - len(group.joints), stop)
            for group, stop in zip(self.groups, stops, strict=True)
        }

    @property
    def gripper_indices(self) -> list[int]:
        return [columns.stop - 1 for columns in self.columns.values()]

    @property
    def tick_ns(self) -> int:
        return round(SECOND_NS / self.rate_hz)

    def get_tick(self, stamp_ns: int) -> int:
        """Return the index of the control period that contains `stamp_ns`."""
        return stamp_ns // self.tick_ns

    def to_ticks(self, seconds: float) -> int:
        """Return the nearest number of ticks to a duration, and at least 1."""
        return max(1, round(seconds * self.rate_hz))


# What format version 1 implies, and what other ALOHA software records. For readers only.
_ALOHA_JOINTS = (
    "waist",
    "shoulder",
    "elbow",
    "forearm_roll",
    "wrist_angle",
    "wrist_rotate",
    "gripper",
)
ALOHA_DESCRIPTION = RobotDescription(
    groups=tuple(JointGroup(name=side, joints=_ALOHA_JOINTS) for side in ("left", "right")),
    rate_hz=50,
)
