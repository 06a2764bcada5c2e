"""Servo register access through `xs_sdk`, whose setters report no failures."""

from collections.abc import Collection
from typing import Any

from aloha_act.hardware.dynamixel.servos import ServoTable
from aloha_act.robot.arm_model import ArmModel
from aloha_act.robot.faults import DeviceError, FaultCode
from aloha_act.robot.rig import Role

ATTEMPTS = 5  # at 5 % packet loss, all attempts fail once in three million reads


class RegisterClient:
    """Reads and writes registers by servo name, with retries.

    A servo with a hardware error flags every reply, and xs_sdk discards flagged replies. Such a
    servo is therefore indistinguishable from a missing one, and its error cannot be read.
    """

    def __init__(self, core: Any, model: ArmModel) -> None:
        self._core, self._model = core, model
        joints = {model.servo_names[i]: servo.joint for i, servo in model.servos.items()}
        # The primaries come first, in the order of xs_sdk's group "all", and then the shadows.
        self.joint_by_servo = {joint: joint for joint in model.joints} | joints

    def try_read(self, register: str, servos: Collection[str] | None = None) -> dict[str, int]:
        """Return `register` of those of `servos` (by default all) that reply."""
        servos = servos or self.joint_by_servo
        values: dict[str, int] = {}
        if len(servos) > 1:  # a group's reply ends before the first servo that fails
            group = self._core.robot_get_motor_registers("group", "all", register)
            values.update(zip(self._model.joints, group, strict=False))
        for servo in servos:
            for _ in range(ATTEMPTS):
                if servo in values:
                    break
                if reply := self._core.robot_get_motor_registers("single", servo, register):
                    values[servo] = reply[0]
        return values

    def read(self, register: str, servos: Collection[str] | None = None) -> dict[str, int]:
        """Return `register` of `servos` (by default all). Raise `DeviceError` if one is missing."""
        values = self.try_read(register, servos)
        self.require_replies(values, servos)
        return values

    def read_one(self, register: str, servo: str) -> int:
        return self.read(register, [servo])[servo]

    def validate_role(self, role: Role) -> None:
        """Check the first servo's model: xs_sdk does not verify which arm is on its port."""
        servos = ServoTable(role, self._model)
        servo_id = servos.primary_ids[0]
        servos.validate_model_number(
            servo_id, self.read_one("Model_Number", servos.names[servo_id])
        )

    def write_verified(self, register: str, servo: str, expected: int) -> None:
        """Write `expected` if the register differs, until it reads back or `ATTEMPTS` fail."""
        attempt_count = 0
        while (found := self.read_one(register, servo)) != expected:
            if (attempt_count := attempt_count + 1) > ATTEMPTS:
                raise DeviceError(f"{servo}: {register} stays {found} and must be {expected}")
            self._core.robot_set_motor_registers("single", servo, register, expected)

    def require_replies(
        self, values: dict[str, int], servos: Collection[str] | None = None
    ) -> None:
        """Raise `DeviceError` that names each of `servos` (by default all) not in `values`."""
        if missing := [servo for servo in servos or self.joint_by_servo if servo not in values]:
            has_replies = len(missing) < len(self.joint_by_servo)
            code = FaultCode.HARDWARE_ERROR if has_replies else FaultCode.BUS_TIMEOUT
            message = f"{', '.join(missing)}: hardware error, such as an overload, or no reply"
            raise DeviceError(message, code)
