"""Measures a gripper's range while the user moves it by hand."""

import math
from collections.abc import Callable

import numpy as np

from aloha_act.hardware.calibration.sampling import read_positions
from aloha_act.hardware.interfaces import Arm
from aloha_act.robot.faults import DeviceError
from aloha_act.robot.grippers import GripperRange
from aloha_act.robot.joints import GRIPPER

MIN_TRAVEL_RAD = 0.3  # the shortest published range is 0.85


def measure_gripper(name: str, arm: Arm, prompt: Callable[[str], object]) -> GripperRange:
    """Return the gripper's range in rad. The other joints keep their torque.

    `prompt` shows an instruction, and returns when the user has followed it.
    """
    _read_angle(name, arm)  # raises on a fault, before torque is changed
    arm.set_torque(arm.get_held_setpoint() is not None, False)
    rejection = ""
    while True:
        prompt(f"{rejection}Close the {name}'s gripper fully")
        closed = _read_angle(name, arm)
        prompt(f"Open the {name}'s gripper fully")
        opened = _read_angle(name, arm)
        if not -math.pi <= min(closed, opened) <= max(closed, opened) < math.pi:
            raise DeviceError(f"{name}: its gripper's servo passes 180 degrees; refit its horn")
        if opened - closed >= MIN_TRAVEL_RAD:
            return GripperRange(closed=closed, open=opened)
        rejection = f"It opened by {opened - closed:.2f} rad, expected at least {MIN_TRAVEL_RAD}. "


def _read_angle(name: str, arm: Arm) -> float:
    return round(float(np.median(read_positions(name, arm)[:, GRIPPER])), 4)
