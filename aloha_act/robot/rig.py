"""The rig file: which arms, cameras and pedal there are, and the limits that they run under."""

import math
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from aloha_act.common.choices import DEFAULT_TASK
from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import resolve_bundled_path
from aloha_act.common.settings import (
    STORED_CONTEXT,
    PathText,
    Settings,
    ignore_unknown_stored_keys,
    is_stored,
    lowercase_driver,
    read_yaml,
)
from aloha_act.robot.arm_model import ArmModel, load_arm_model
from aloha_act.robot.cameras import CameraName, CameraSettings
from aloha_act.robot.description import JointGroup, RobotDescription
from aloha_act.robot.geometry import ALOHA_GEOMETRY, Geometry
from aloha_act.robot.grippers import GripperRange, LegacyGripper
from aloha_act.robot.joints import Pose, Side

Switch = Literal["accept", "reject", "takeover", "stop"]
KeyCode = Annotated[int, Field(gt=0, le=0x2FF)]  # Linux's, up to KEY_MAX


class PedalSettings(Settings):
    device: PathText  # such as /dev/input/by-id/usb-...-event-kbd
    switches: Annotated[dict[Switch, KeyCode], ignore_unknown_stored_keys(Switch)] = Field(
        default_factory=dict
    )

    @model_validator(mode="after")
    def _validate_key_codes(self) -> "PedalSettings":
        if len(set(self.switches.values())) < len(self.switches):
            raise ValueError(f"two switches have the same key code: {self.switches}")
        return self


Role = Literal["leader", "follower"]
SERVO_SPEED = 3.14  # rad/s, the Velocity_Limit of every ALOHA servo
MIN_AGE_TICKS = 2  # in `max_age`, so that one late sample does not hold the arms


class SimArmSettings(Settings):
    driver: Literal["sim"]
    gripper: GripperRange = GripperRange(closed=0.0, open=1.0)


class ServoArmSettings(Settings):
    gripper: GripperRange
    gripper_current: float = Field(538, ge=50, le=1500)  # mA; caps a follower's grip, as in ALOHA


class DynamixelSettings(ServoArmSettings):
    driver: Literal["dynamixel"]
    port: PathText
    reply_timeout: float = Field(0.003, ge=0.002, le=0.1)  # s, on top of the time on the wire


class InterbotixSettings(ServoArmSettings):
    driver: Literal["interbotix"]
    robot_model: str
    # The namespace of the running xs_sdk.
    robot_name: str = Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$", max_length=64)
    gravity_compensation: bool = False  # leaders only; needs Trossen's node of that name


ArmSettings = Annotated[
    SimArmSettings | DynamixelSettings | InterbotixSettings,
    Field(discriminator="driver"),
    BeforeValidator(lowercase_driver),
]


class RoleSettings(Settings):
    """The arms of one role: `left`, `right` or both, all of one model."""

    left: ArmSettings | None = None
    right: ArmSettings | None = None
    model: str  # a name in `config/arms/`, or a path
    rest_pose: Pose  # safe with torque off

    @field_validator("model")
    @classmethod
    def _validate_model(cls, model: str, info: ValidationInfo) -> str:
        if not is_stored(info):
            try:
                load_arm_model(model)
            except UserError as error:
                raise ValueError(str(error)) from None
        return model

    @field_validator("rest_pose")
    @classmethod
    def _validate_rest_pose(cls, pose: Pose, info: ValidationInfo) -> Pose:
        if "model" in info.data and not is_stored(info):
            load_arm_model(info.data["model"]).validate_pose(pose, "the pose")
        return pose

    @model_validator(mode="after")
    def _require_arm(self) -> "RoleSettings":
        if not self.sides:
            raise ValueError("no arm is listed, expected 'left', 'right' or both")
        return self

    @property
    def arms(self) -> dict[Side, ArmSettings]:
        """The arms that are present, left first."""
        return {side: arm for side in get_args(Side) if (arm := getattr(self, side)) is not None}

    @property
    def sides(self) -> tuple[Side, ...]:
        return tuple(self.arms)

    def __getitem__(self, side: Side) -> ArmSettings:
        if (arm := self.left if side == "left" else self.right) is None:
            raise KeyError(side)
        return arm


class FollowerSettings(RoleSettings):
    model: str = "viperx_300"


class LeaderSettings(RoleSettings):
    model: str = "widowx_250"


class SafetySettings(Settings):
    max_speed: float = Field(SERVO_SPEED, gt=0, le=2 * SERVO_SPEED)  # rad/s
    max_gripper_speed: float = Field(12, gt=0, le=24)  # rad/s at the servo; operators reach 11.3
    # Fraction of the travel past `closed`, for followers only; operators reach 0.24.
    gripper_overshoot: float = Field(0.25, ge=0, le=0.5)
    collision_guard: bool = True
    collision_margin: float = Field(0.005, ge=0.005, le=0.05)  # m between collision shapes
    ramp_speed: float = Field(0.6, gt=0, le=1.5)  # rad/s at the peak of homing and parking
    max_tracking_error: float = Field(0.6, gt=0, le=1.5)  # rad; good demonstrations reach 0.39
    table_height: float = -0.01  # m above the follower bases; a little low, to allow a firm touch
    max_temperature: float = Field(70, gt=0, lt=80)  # deg C; servos shut down at 80, an XL430 at 72
    max_age: float = Field(0.08, ge=0.04, le=0.5)  # s; older input moves nothing
    max_silence: float = Field(0.5, ge=0.1, le=2)  # s without input before the fault latches

    @model_validator(mode="after")
    def _validate_ramp_speed(self) -> "SafetySettings":
        if self.ramp_speed > self.max_speed:
            raise ValueError(
                f"ramp_speed is {self.ramp_speed:g}, but must not exceed "
                f"max_speed ({self.max_speed:g})"
            )
        return self


class SimulationSettings(Settings):
    task: str = DEFAULT_TASK  # looked up when a simulation starts, so that stored rigs always open
    virtual_buses: bool = False  # serve the Dynamixel ports from the simulator


class Rig(Settings):
    followers: FollowerSettings
    leaders: LeaderSettings
    cameras: dict[CameraName, CameraSettings]
    rate_hz: int = Field(50, ge=20, le=100)
    start_pose: Pose = Field((), validate_default=True)  # by default the follower model's
    geometry: Geometry = ALOHA_GEOMETRY
    safety: SafetySettings = Field(SafetySettings(), validate_default=True)
    legacy_gripper: LegacyGripper | None = None
    pedal: PedalSettings | None = None
    simulation: SimulationSettings | None = None

    @property
    def sides(self) -> tuple[Side, ...]:
        """The sides that have a follower and a leader, left first."""
        return self.followers.sides

    @property
    def description(self) -> RobotDescription:
        return _create_description(self.sides, self.get_arm_model("follower").joints, self.rate_hz)

    @property
    def base_height(self) -> float:
        """The world z (m) of the lowest follower base, the origin of `safety.table_height`."""
        return min(self.geometry.bases[side].xyz[2] for side in self.sides)

    def get_arms(self, role: Role) -> RoleSettings:
        return self.leaders if role == "leader" else self.followers

    def get_arm_model(self, role: Role) -> ArmModel:
        return load_arm_model(self.get_arms(role).model)

    def _get_all_arms(self) -> list[ArmSettings]:
        return [*self.followers.arms.values(), *self.leaders.arms.values()]

    # In the field validators, `info.data` lacks an earlier field if that field was invalid.

    @field_validator("leaders")
    @classmethod
    def _validate_leaders(cls, leaders: LeaderSettings, info: ValidationInfo) -> LeaderSettings:
        if (followers := info.data.get("followers")) is None:
            return leaders
        if leaders.sides != followers.sides:
            raise ValueError(
                f"the sides are {[*leaders.sides]}, expected the followers' {[*followers.sides]}"
            )
        if not is_stored(info):
            joints, expected = (load_arm_model(arms.model).joints for arms in (leaders, followers))
            if joints != expected:
                raise ValueError(
                    f"model '{leaders.model}' has the joints {[*joints]}, "
                    f"expected the followers' {[*expected]}"
                )
        return leaders

    @field_validator("start_pose", mode="before")
    @classmethod
    def _fill_start_pose(cls, pose: Any, info: ValidationInfo) -> Any:
        if pose == () and (followers := info.data.get("followers")):
            return load_arm_model(followers.model).start_pose
        return pose

    @field_validator("start_pose")
    @classmethod
    def _validate_start_pose(cls, pose: Pose, info: ValidationInfo) -> Pose:
        if (followers := info.data.get("followers")) and not is_stored(info):
            load_arm_model(followers.model).validate_pose(pose, "the pose")
        return pose

    @field_validator("geometry")
    @classmethod
    def _require_bases(cls, geometry: Geometry, info: ValidationInfo) -> Geometry:
        """Reject a partial list, since a default pose may be in another frame than the user's."""
        sides = info.data["followers"].sides if "followers" in info.data else ()
        if missing := [side for side in sides if side not in geometry.bases]:
            raise ValueError(f"bases: '{missing[0]}' is missing; give every base pose or none")
        return geometry

    @field_validator("safety")
    @classmethod
    def _validate_safety(cls, safety: SafetySettings, info: ValidationInfo) -> SafetySettings:
        if is_stored(info):
            return safety
        if (rate_hz := info.data.get("rate_hz")) and safety.max_age < MIN_AGE_TICKS / rate_hz:
            min_age = math.ceil(1000 * MIN_AGE_TICKS / rate_hz) / 1000
            raise ValueError(
                f"max_age is {safety.max_age:g} s, expected at least {min_age:g} s "
                f"({MIN_AGE_TICKS} ticks at rate_hz {rate_hz})"
            )
        followers = info.data.get("followers")
        if (
            safety.collision_guard
            and followers
            and not load_arm_model(followers.model).urdf.collision_shapes
        ):
            raise ValueError(
                f"collision_guard is true, but the follower model '{followers.model}' "
                "has no collision_shapes"
            )
        return safety

    @model_validator(mode="after")
    def _validate_robot_names(self) -> "Rig":
        names = [arm.robot_name for arm in self._get_all_arms() if arm.driver == "interbotix"]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two arms have the robot_name '{repeated[0]}'")
        return self

    @model_validator(mode="after")
    def _validate_simulation(self, info: ValidationInfo) -> "Rig":
        """Reject a mix of simulation and hardware, so that no script can command a real arm."""
        drivers = {arm.driver for arm in self._get_all_arms()}
        if self.simulation is None:
            if "sim" in drivers | {camera.driver for camera in self.cameras.values()}:
                raise ValueError("the driver 'sim' needs a 'simulation' section")
        elif drivers != {expected := "dynamixel" if self.simulation.virtual_buses else "sim"}:
            raise ValueError(
                f"the arms have the drivers {sorted(drivers)}, but with this 'simulation' section "
                f"every arm's driver is '{expected}'"
            )
        elif not is_stored(info) and self.start_pose != self.get_arm_model("follower").start_pose:
            raise ValueError(
                f"start_pose is {[*self.start_pose]}, but a simulated rig must keep the default, "
                "where its tasks begin"
            )
        elif self.geometry.model_copy(update={"keep_out": {}}) != ALOHA_GEOMETRY:
            raise ValueError("a simulated rig must keep the default bases and finger_length")
        return self


@cache
def _create_description(
    sides: tuple[Side, ...], joints: tuple[str, ...], rate_hz: int
) -> RobotDescription:
    groups = tuple(JointGroup(name=side, joints=joints) for side in sides)
    return RobotDescription(groups=groups, rate_hz=rate_hz)


def get_rig_path(name_or_path: str | Path) -> Path:
    """Return the path of the bundled rig of that name, or else the path itself."""
    return resolve_bundled_path("rig", name_or_path, "config/rigs")


def load_rig(name_or_path: str | Path) -> Rig:
    """Read a rig file. Raise UserError with the line of an unknown key or an invalid value."""
    return read_yaml(Rig, get_rig_path(name_or_path))


def parse_stored_rig(text: str | bytes) -> Rig:
    """Return the rig that an episode or a bag embeds as JSON.

    Another version may have written it, so unknown keys are ignored at any depth, and its arm
    models need not be installed. Raises pydantic's `ValidationError`, which is a `ValueError`.
    """
    return Rig.model_validate_json(text, context=STORED_CONTEXT)
