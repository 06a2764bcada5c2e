"""A model of arm: its joints, servos, start pose and URDF, read from a file in `config/arms/`."""

from functools import cache
from typing import Annotated

from pydantic import Field, model_validator

from aloha_act.common.filesystem import resolve_bundled_path
from aloha_act.common.settings import PathText, Settings, read_yaml
from aloha_act.robot.joints import ARM, GRIPPER, Pose

MAX_SERVO_POSITION = 4095  # encoder ticks
ServoId = Annotated[int, Field(ge=0, le=252)]
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$", max_length=64)]


class Servo(Settings):
    joint: str
    models: tuple[str, ...] = Field(min_length=1)  # the accepted ones, such as "XM430-W350"
    reverse: bool = False
    min_position: int = Field(0, ge=0, le=MAX_SERVO_POSITION)  # encoder ticks
    max_position: int = Field(MAX_SERVO_POSITION, ge=0, le=MAX_SERVO_POSITION)

    @model_validator(mode="after")
    def _validate_position_range(self) -> "Servo":
        if self.min_position >= self.max_position:
            raise ValueError(
                f"min_position is {self.min_position}, "
                f"expected less than max_position ({self.max_position})"
            )
        return self

    def clip_position(self, ticks: int) -> int:
        return min(max(ticks, self.min_position), self.max_position)


class UrdfSettings(Settings):
    """The xacro macro that builds the arm, and the xacro properties that are passed to it."""

    file: PathText  # defines the properties; absolute, or relative to the bundled `urdf/`
    macro: Identifier
    dimensions: Identifier
    collision_shapes: Identifier | None = None  # the collision guard requires them on a follower


class ArmModel(Settings):
    joints: tuple[Identifier, ...] = Field(min_length=3, max_length=64)  # the gripper is last
    start_pose: Pose
    urdf: UrdfSettings
    servos: dict[ServoId, Servo]

    @model_validator(mode="after")
    def _validate_joints(self) -> "ArmModel":
        self.validate_pose(self.start_pose, "start_pose")
        servo_joints = list(dict.fromkeys(servo.joint for servo in self.servos.values()))
        if servo_joints != list(self.joints):
            raise ValueError(f"servos drive the joints {servo_joints}, expected {[*self.joints]}")
        return self

    def validate_pose(self, pose: Pose, name: str) -> None:
        """Raise ValueError unless `pose` has one angle for each joint but the gripper."""
        if len(pose) != len(self.arm_joints):
            raise ValueError(
                f"{name} has {len(pose)} values, expected {len(self.arm_joints)}: "
                + ", ".join(self.arm_joints)
            )

    @property
    def arm_joints(self) -> tuple[str, ...]:
        """The joint names without the gripper."""
        return self.joints[ARM]

    @property
    def joint_servo_ids(self) -> tuple[tuple[int, ...], ...]:
        """For each joint, its primary servo's ID and then its shadow's, if it has one."""
        return tuple(
            tuple(servo_id for servo_id, servo in self.servos.items() if servo.joint == joint)
            for joint in self.joints
        )

    @property
    def gripper_servo_id(self) -> int:
        return self.joint_servo_ids[GRIPPER][0]

    @property
    def primary_servo_ids(self) -> dict[int, int]:
        """The ID of each shadow servo's primary, by the shadow's ID."""
        return {shadow: ids[0] for ids in self.joint_servo_ids for shadow in ids[1:]}

    @property
    def servo_names(self) -> dict[int, str]:
        """Each servo's name by its ID: that of its joint, with `_shadow` appended for a shadow."""
        shadow_ids = self.primary_servo_ids
        return {
            servo_id: f"{servo.joint}_shadow" if servo_id in shadow_ids else servo.joint
            for servo_id, servo in self.servos.items()
        }


@cache
def load_arm_model(name_or_path: str) -> ArmModel:
    """Return the bundled model of that name, or else the one in that YAML file."""
    return read_yaml(ArmModel, resolve_bundled_path("arm model", name_or_path, "config/arms"))
