"""The X-series registers that the driver uses, and their units."""

import math
from typing import NamedTuple

from aloha_act.robot.faults import FaultCode

TICKS_PER_TURN = 4096
CENTER_TICK = 2048
RAD_PER_TICK = 2 * math.pi / TICKS_PER_TURN
RAD_PER_S_PER_UNIT = 0.229 * math.pi / 30
MILLIAMPS_PER_UNIT = 2.69


class Register(NamedTuple):
    name: str  # as in Dynamixel Wizard
    address: int
    size: int

    @property
    def needs_torque_off(self) -> bool:
        return self.address < 64  # EEPROM

    def decode(self, data: bytes) -> int:
        return int.from_bytes(data, "little", signed=self.size > 1)

    def encode(self, value: int) -> bytes:
        return value.to_bytes(self.size, "little", signed=self.size > 1)


MODEL_NUMBER = Register("Model Number", 0, 2)
RETURN_DELAY = Register("Return Delay Time", 9, 1)
DRIVE_MODE = Register("Drive Mode", 10, 1)
OPERATING_MODE = Register("Operating Mode", 11, 1)
SECONDARY_ID = Register("Secondary ID", 12, 1)
HOMING_OFFSET = Register("Homing Offset", 20, 4)
CURRENT_LIMIT = Register("Current Limit", 38, 2)
VELOCITY_LIMIT = Register("Velocity Limit", 44, 4)
MAX_POSITION = Register("Max Position Limit", 48, 4)
MIN_POSITION = Register("Min Position Limit", 52, 4)
TORQUE_ENABLE = Register("Torque Enable", 64, 1)
HARDWARE_ERROR = Register("Hardware Error Status", 70, 1)
BUS_WATCHDOG = Register("Bus Watchdog", 98, 1)
GOAL_CURRENT = Register("Goal Current", 102, 2)
PROFILE_ACCELERATION = Register("Profile Acceleration", 108, 4)
PROFILE_VELOCITY = Register("Profile Velocity", 112, 4)
GOAL_POSITION = Register("Goal Position", 116, 4)
PRESENT_POSITION = Register("Present Position", 132, 4)
TEMPERATURE = Register("Present Temperature", 146, 1)

# Contiguous ranges that are read in one request. Both begin with current, velocity and position.
MOTION = Register("motion", 126, 10)
MOTION_AND_TEMPERATURE = Register("motion and temperature", 126, 21)

_HARDWARE_ERRORS = {
    0x20: FaultCode.OVERLOAD,
    0x10: FaultCode.ELECTRICAL_SHOCK,
    0x08: FaultCode.ENCODER_FAILURE,
    0x04: FaultCode.OVERHEATING,
    0x01: FaultCode.INPUT_VOLTAGE,
}


def decode_hardware_errors(status: int) -> list[FaultCode]:
    """Return the code of each bit in the Hardware Error Status of a servo that has an alert."""
    codes = [code for bit, code in _HARDWARE_ERRORS.items() if status & bit]
    return codes or [FaultCode.HARDWARE_ERROR]


def to_angle(ticks: int) -> float:
    """Convert an encoder position to rad."""
    return (ticks - CENTER_TICK) * RAD_PER_TICK


def to_ticks(angle: float) -> int:
    """Convert rad to the nearest encoder position."""
    return CENTER_TICK + round(angle / RAD_PER_TICK)
