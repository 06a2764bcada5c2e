"""Opens an arm for calibration, and reads its servo angles."""

import time

import numpy as np

from aloha_act.common.errors import UserError
from aloha_act.hardware.arms import RigArm
from aloha_act.hardware.dynamixel.arm import DynamixelArm
from aloha_act.hardware.interbotix import InterbotixArm
from aloha_act.hardware.interfaces import Arm
from aloha_act.robot.faults import DeviceError
from aloha_act.robot.grippers import GripperRange
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.rig import DynamixelSettings, InterbotixSettings

SAMPLE_COUNT = 5
SAMPLE_PERIOD_S = 0.02
TIMEOUT_S = 2.0
_IDENTITY_RANGE = GripperRange(closed=0, open=1)


def open_uncalibrated(arm: RigArm) -> Arm:
    """Open `arm` so that its gripper position is the servo angle."""
    settings = arm.settings.model_copy(update={"gripper": _IDENTITY_RANGE})
    if isinstance(settings, DynamixelSettings):
        return DynamixelArm(settings, arm.role, arm.model)
    if isinstance(settings, InterbotixSettings):
        return InterbotixArm(settings, arm.role, arm.model)
    raise UserError("a simulated arm needs no calibration")


def read_positions(name: str, arm: Arm) -> Float64Array:
    """Return (SAMPLE_COUNT, joints) positions. Raise `DeviceError` on a fault or a timeout."""
    positions: list[Float64Array] = []
    deadline = time.monotonic() + TIMEOUT_S
    while len(positions) < SAMPLE_COUNT:
        if (state := arm.read()) is not None:
            if state.fault:
                raise DeviceError(f"{name}: {state.fault}")
            positions.append(state.position)
        elif time.monotonic() > deadline:
            raise DeviceError(f"{name}: {arm.read_fault}")
        time.sleep(SAMPLE_PERIOD_S)
    return np.array(positions)
