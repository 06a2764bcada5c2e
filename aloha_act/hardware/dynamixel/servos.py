"""The servo table of one arm, and the servo models that the drivers support."""

from collections.abc import Iterable

from aloha_act.robot.arm_model import ArmModel
from aloha_act.robot.faults import DeviceError
from aloha_act.robot.joints import GRIPPER
from aloha_act.robot.rig import Role

XM430, XL430, XC430, XM540 = 1020, 1060, 1070, 1120  # values of Model Number
MODEL_NAMES = {XM430: "XM430-W350", XL430: "XL430-W250", XC430: "XC430-W150", XM540: "XM540-W270"}
CURRENT_SENSING_MODELS = (XM430, XM540)  # the others report a load instead


class ServoTable:
    """The servos of an `ArmModel`, with its lookups precomputed for the control loop.

    A joint has a primary servo, and may have a shadow that drives it from the other side.
    """

    def __init__(self, role: Role, model: ArmModel) -> None:
        self.role = role
        self.by_id = model.servos
        self.names = model.servo_names
        self.ids = tuple(model.servos)
        self.joint_ids = model.joint_servo_ids  # for each joint: its primary, then its shadow
        self.primary_ids = [ids[0] for ids in self.joint_ids]
        self.primary_by_shadow = model.primary_servo_ids
        self.gripper_ids = frozenset(self.joint_ids[GRIPPER])
        self.arm_ids = frozenset(self.ids) - self.gripper_ids

    def format_names(self, ids: Iterable[int]) -> str:
        return ", ".join(f"{self.names[servo_id]} (ID {servo_id})" for servo_id in sorted(ids))

    def validate_model_number(self, servo_id: int, model_number: int) -> None:
        """Raise `DeviceError` unless the table accepts `model_number` for that servo.

        Leaders and followers have different servo models, so this also detects swapped arms.
        """
        found = MODEL_NAMES.get(model_number, f"unknown model ({model_number})")
        if found not in (expected := self.by_id[servo_id].models):
            raise DeviceError(
                f"{self.format_names([servo_id])} is an {found}, "
                f"but a {self.role}'s is an {' or '.join(expected)}"
            )
