"""Sets the operating modes that the goals require, without letting the arm fall."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from aloha_act.hardware.dynamixel.drive import REENTRY_VELOCITY
from aloha_act.hardware.dynamixel.registers import MILLIAMPS_PER_UNIT
from aloha_act.hardware.interbotix.registers import RegisterClient
from aloha_act.hardware.interbotix.servos import ServoController
from aloha_act.robot.arm_model import ArmModel
from aloha_act.robot.faults import DeviceError
from aloha_act.robot.joints import ARM, GRIPPER, Float64Array
from aloha_act.robot.rig import Role

if TYPE_CHECKING:
    from aloha_act.hardware.interbotix.sdk import XsSdk

MODE_NUMBERS = {"position": 3, "current_based_position": 5}
# The first is set if none applies. Gravity compensation leaves a leader's gripper in the second.
GRIPPER_MODES = {
    "follower": ("current_based_position",),
    "leader": ("position", "current_based_position"),
}


def is_folded(model: ArmModel, position: Float64Array) -> bool:
    """Return whether the arm is folded as in ALOHA's sleep pose, from which it cannot fall.

    A model without the joints `shoulder` and `elbow` is never folded. The rig's `rest_pose` is no
    substitute: Trossen's software leaves a follower 0.3 rad from it.
    """
    angles = dict(zip(model.joints, position, strict=True))
    return bool(angles.get("shoulder", 0) < -1.6 and angles.get("elbow", 0) > 1.4)


class ModeManager:
    """Checks and sets one arm's operating modes. `gripper_current` is in mA."""

    def __init__(
        self,
        sdk: "XsSdk",
        servos: ServoController,
        role: Role,
        model: ArmModel,
        gripper_current: float,
    ) -> None:
        self._model, self._gripper = model, model.joints[GRIPPER]
        # xs_sdk's command type and the joints, by its name for each part of the arm.
        self._parts = {
            "arm": ("group", model.arm_joints),
            self._gripper: ("single", (self._gripper,)),
        }
        self._core, self._is_simulated, self._servos = sdk.core, sdk.is_simulated, servos
        self._registers = RegisterClient(sdk.core, model)
        self._allowed_modes = {"arm": ("position",), self._gripper: GRIPPER_MODES[role]}
        self._current_limit = round(gripper_current / MILLIAMPS_PER_UNIT)
        self._has_current_limit = role == "follower" and not sdk.is_simulated

    def is_compensating(self) -> bool:
        return bool(self._core.robot_get_robot_info("group", "arm").mode == "current")

    def configure_modes(self, position: Float64Array) -> None:
        """Set the modes, current limit and profiles that differ, and restore each joint's torque.

        Raise `DeviceError` if that would disable the torque of an arm whose `position` is not
        folded.
        """
        group = self._core.robot_get_robot_info("group", "all")
        if (group.mode, group.num_joints) != ("position", len(self._model.joints)) or (
            tuple(group.joint_names[ARM]) != self._model.arm_joints
        ):
            raise DeviceError(
                f"xs_sdk's group 'all' has the joints {list(group.joint_names)} in mode "
                f"'{group.mode}', expected {list(self._model.joints)} in mode 'position'"
            )
        misconfigured = self._find_misconfigured_parts()
        has_wrong_limit = self._has_current_limit and (
            self._registers.read_one("Current_Limit", self._gripper) != self._current_limit
        )
        torque_enabled = self._servos.torque_enabled.copy()
        if (
            (misconfigured or has_wrong_limit)
            and torque_enabled.any()
            and not is_folded(self._model, position)
        ):
            setting = (
                f"mode of the {misconfigured[0]}"
                if misconfigured
                else "current limit of the gripper"
            )
            raise DeviceError(
                f"the {setting} must change, which cuts torque: "
                "first bring the arm to its sleep pose"
            )
        try:
            if has_wrong_limit:
                self._servos.set_torque(self._gripper, False)  # the limit is in EEPROM
                self._registers.write_verified("Current_Limit", self._gripper, self._current_limit)
            for part in misconfigured:
                self._set_mode(part)
        finally:
            for joint, was_enabled, is_enabled in zip(
                self._model.joints, torque_enabled, self._servos.torque_enabled, strict=True
            ):
                if was_enabled != is_enabled:
                    self._servos.set_torque(joint, bool(was_enabled))
        if misconfigured and (misconfigured := self._find_misconfigured_parts()):
            part = misconfigured[0]
            raise DeviceError(f"the {part} does not accept the mode {self._allowed_modes[part][0]}")
        if self._has_current_limit:
            self._registers.write_verified("Goal_Current", self._gripper, self._current_limit)
        # Zero means no smoothing with either profile type, and is written with torque on.
        for register in ("Profile_Velocity", "Profile_Acceleration"):
            for joint, value in self._registers.read(register, self._model.joints).items():
                if value:
                    self._registers.write_verified(register, joint, 0)

    def validate_modes(self) -> None:
        """Raise `DeviceError` if a servo's operating mode is no longer an allowed one."""
        if misconfigured := self._find_misconfigured_in_servos():
            raise DeviceError(f"{misconfigured[0]}: its mode was changed; was xs_sdk restarted?")

    def _find_misconfigured_parts(self) -> list[str]:
        """Return the parts whose mode is wrong in the servos or in xs_sdk's own record.

        Both matter, because xs_sdk takes a goal's unit from its record.
        """
        in_servos = [] if self._is_simulated else self._find_misconfigured_in_servos()
        return [
            part
            for part, (kind, _) in self._parts.items()
            if part in in_servos
            or self._core.robot_get_robot_info(kind, part).mode not in self._allowed_modes[part]
        ]

    def _find_misconfigured_in_servos(self) -> list[str]:
        found = self._registers.read("Operating_Mode", self._model.joints)
        return [
            part
            for part, (_, joints) in self._parts.items()
            if {found[joint] for joint in joints}
            - set(map(MODE_NUMBERS.get, self._allowed_modes[part]))
        ]

    def _set_mode(self, part: str) -> None:
        kind, joints = self._parts[part]
        with ExitStack() as stack:
            for joint in joints:
                stack.enter_context(self._servos.prepare_torque_enable(joint))
            # xs_sdk turns torque off, sets the mode and this profile, and turns torque on.
            mode = self._allowed_modes[part][0]
            self._core.robot_set_operating_modes(kind, part, mode, "velocity", REENTRY_VELOCITY)
            indices = [self._model.joints.index(joint) for joint in joints]
            self._servos.torque_enabled[indices] = True
