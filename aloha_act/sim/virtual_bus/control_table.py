"""The control table of the X series, from the ROBOTIS e-Manual. Ranges are the XM430's."""

from functools import cache
from typing import NamedTuple

XM430, XL430, XC430, XM540 = 1020, 1060, 1070, 1120
FIRST_RAM_ADDRESS = 64
TABLE_BYTES = 208


class ControlTableItem(NamedTuple):
    address: int
    size: int
    default: int = 0
    write_range: tuple[int, int] | None = None  # inclusive; None is read-only


_BIT_RANGE, _BYTE_RANGE, _GAIN_RANGE, _WORD_RANGE = (0, 1), (0, 255), (0, 16383), (0, 32767)
_MULTI_TURN_RANGE = (-1_048_575, 1_048_575)

ITEMS = {
    "model": ControlTableItem(0, 2),
    "model_information": ControlTableItem(2, 4),
    "firmware": ControlTableItem(6, 1, 45),
    "id": ControlTableItem(7, 1, 1, (0, 252)),
    "baud_rate": ControlTableItem(8, 1, 1, (0, 7)),
    "return_delay": ControlTableItem(9, 1, 250, (0, 254)),
    "drive_mode": ControlTableItem(10, 1, 0, (0, 13)),
    "operating_mode": ControlTableItem(11, 1, 3, (0, 16)),
    "secondary_id": ControlTableItem(12, 1, 255, _BYTE_RANGE),
    "protocol": ControlTableItem(13, 1, 2, (1, 2)),
    "homing_offset": ControlTableItem(20, 4, 0, (-1_044_479, 1_044_479)),
    "moving_threshold": ControlTableItem(24, 4, 10, (0, 1023)),
    "temperature_limit": ControlTableItem(31, 1, 80, (0, 100)),
    "max_voltage": ControlTableItem(32, 2, 160, (95, 160)),
    "min_voltage": ControlTableItem(34, 2, 95, (95, 160)),
    "pwm_limit": ControlTableItem(36, 2, 885, (0, 885)),
    "current_limit": ControlTableItem(38, 2, 1193, (0, 1193)),
    "velocity_limit": ControlTableItem(44, 4, 200, (0, 1023)),
    "max_position": ControlTableItem(48, 4, 4095, (0, 4095)),
    "min_position": ControlTableItem(52, 4, 0, (0, 4095)),
    "shutdown": ControlTableItem(63, 1, 0x34, _BYTE_RANGE),
    "torque": ControlTableItem(64, 1, 0, _BIT_RANGE),
    "led": ControlTableItem(65, 1, 0, _BIT_RANGE),
    "status_return_level": ControlTableItem(68, 1, 2, (0, 2)),
    "registered_instruction": ControlTableItem(69, 1),
    "hardware_error": ControlTableItem(70, 1),
    "velocity_i": ControlTableItem(76, 2, 1920, _GAIN_RANGE),
    "velocity_p": ControlTableItem(78, 2, 100, _GAIN_RANGE),
    "position_d": ControlTableItem(80, 2, 0, _GAIN_RANGE),
    "position_i": ControlTableItem(82, 2, 0, _GAIN_RANGE),
    "position_p": ControlTableItem(84, 2, 800, _GAIN_RANGE),
    "feedforward_2": ControlTableItem(88, 2, 0, _GAIN_RANGE),
    "feedforward_1": ControlTableItem(90, 2, 0, _GAIN_RANGE),
    "watchdog": ControlTableItem(98, 1, 0, (0, 127)),
    "goal_pwm": ControlTableItem(100, 2, 0, (-885, 885)),
    "goal_current": ControlTableItem(102, 2, 0, (-1193, 1193)),
    "goal_velocity": ControlTableItem(104, 4, 0, (-1023, 1023)),
    "profile_acceleration": ControlTableItem(108, 4, 0, _WORD_RANGE),
    "profile_velocity": ControlTableItem(112, 4, 0, _WORD_RANGE),
    "goal_position": ControlTableItem(116, 4, 0, _MULTI_TURN_RANGE),
    "realtime_tick": ControlTableItem(120, 2),
    "moving": ControlTableItem(122, 1),
    "moving_status": ControlTableItem(123, 1),
    "present_pwm": ControlTableItem(124, 2),
    "present_current": ControlTableItem(126, 2),
    "present_velocity": ControlTableItem(128, 4),
    "present_position": ControlTableItem(132, 4),
    "velocity_trajectory": ControlTableItem(136, 4),
    "position_trajectory": ControlTableItem(140, 4),
    "voltage": ControlTableItem(144, 2, 120),
    "temperature": ControlTableItem(146, 1, 35),
    **{f"indirect_address_{n + 1}": ControlTableItem(168 + 2 * n, 2, 224 + n) for n in range(20)},
}


def has_current_sensor(model: int) -> bool:
    return model in (XM430, XM540)


@cache
def get_names_by_address(model: int) -> dict[int, str]:
    absent = () if has_current_sensor(model) else ("current_limit", "goal_current")
    return {item.address: name for name, item in ITEMS.items() if name not in absent}


@cache
def is_defined(model: int, address: int, length: int) -> bool:
    """Return whether each of the `length` bytes at `address` belongs to an item of `model`."""
    items = [ITEMS[name] for name in get_names_by_address(model).values()]
    defined = {item.address + byte for item in items for byte in range(item.size)}
    return defined.issuperset(range(address, address + length))
