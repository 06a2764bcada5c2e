"""One servo: its control table, the rules for writing to it, and the joint that it drives."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from aloha_act.sim.virtual_bus.control_table import (
    FIRST_RAM_ADDRESS,
    ITEMS,
    TABLE_BYTES,
    get_names_by_address,
    has_current_sensor,
    is_defined,
)
from aloha_act.sim.virtual_bus.packets import StatusError

TICKS_PER_TURN = 4096  # ticks
RAD_PER_TICK = 2 * math.pi / TICKS_PER_TURN  # rad
SPEED_UNIT = 0.229 * 2 * math.pi / 60  # rad/s
CURRENT_UNIT = 2.69  # mA
BOOT_NS = 200_000_000
OVERHEATING, OVERLOAD = 0x04, 0x20

_REVERSE, _TIME_BASED, _TORQUE_ON_BY_GOAL = 0x01, 0x04, 0x08
_POSITION_MODE = 3
_LIMIT_REGISTERS = {
    "goal_pwm": "pwm_limit",
    "goal_current": "current_limit",
    "goal_velocity": "velocity_limit",
}


@dataclass(frozen=True)
class RegisterWrite:
    """A Goal Position or Torque Enable write to one servo. A reboot counts as torque off."""

    stamp_ns: int  # time.monotonic_ns
    servo: str  # a joint's name, with "_shadow" for its second servo
    joint: int  # the joint's index in the arm
    kind: Literal["goal", "torque"]
    value: float  # rad, or 0 and 1
    accepted: bool
    torque_enabled: bool  # before the write
    present: float  # the joint's position in rad
    speed_cap: float  # rad/s at which the servo's profile approaches a goal; 0 is uncapped


class Servo:
    """A virtual servo. `servo[name]` is a register's value; `eeprom` overrides the defaults."""

    def __init__(self, name: str, joint: int, **eeprom: int) -> None:
        self.name, self.joint = name, joint
        self.listener: Callable[[RegisterWrite], None] | None = None
        self.ignores_writes = False
        self.horn_offset_ticks = 0  # the mounting error of the horn
        self.boot_end_ns = 0
        self._table = bytearray(TABLE_BYTES)
        for key, item in ITEMS.items():
            self[key] = eeprom.get(key, item.default)
        self._mounted_reversed = self["drive_mode"] & _REVERSE
        self._angle = 0.0
        self._wrapped_ticks = 0
        self._profile_start = (0, 0.0)  # ns, rad
        self._reset_controller()
        self._wrap_position()
        self["goal_position"] = self["present_position"]

    def __getitem__(self, name: str) -> int:
        address, size, _, _ = ITEMS[name]
        return int.from_bytes(self._table[address : address + size], "little", signed=size > 1)

    def __setitem__(self, name: str, value: int) -> None:
        """Set a register as the firmware does, without access or range checks."""
        address, size, _, _ = ITEMS[name]
        self._table[address : address + size] = value.to_bytes(size, "little", signed=size > 1)

    def update_sensors(self, angle: float, speed: float, current: float) -> None:
        """Set the present values from the joint's angle (rad), speed (rad/s) and current (mA)."""
        self._angle = angle
        self["present_position"] = self._get_position_ticks()
        self["present_velocity"] = round(self._get_direction() * speed / SPEED_UNIT)
        self["present_current"] = round(self._get_direction() * current / CURRENT_UNIT)

    def get_setpoint(self, now_ns: int) -> float:
        """Return the joint angle in rad that the controller tracks at `now_ns`."""
        goal = self._to_joint_angle(self["goal_position"])
        start_ns, start = self._profile_start
        max_travel = self._get_speed_cap() * max(now_ns - start_ns, 0) / 1e9
        return (
            min(max(goal, start - max_travel), start + max_travel)
            if self._get_speed_cap()
            else goal
        )

    def set_hardware_error(self, error_bit: int) -> None:
        """Latch `error_bit`, and disable torque if the Shutdown register includes it."""
        self["hardware_error"] |= error_bit
        if error_bit & self["shutdown"]:
            self["torque"] = 0

    def reboot(self, now_ns: int) -> None:
        self._notify_listener("torque", 0, True, now_ns)
        for name, item in ITEMS.items():
            if item.address >= FIRST_RAM_ADDRESS:
                self[name] = item.default
        self._reset_controller()
        self._wrap_position()
        self["goal_position"] = self["present_position"]
        self.boot_end_ns = now_ns + BOOT_NS

    def read(self, address: int, length: int) -> tuple[StatusError, bytes]:
        if not is_defined(self["model"], address, length):
            return StatusError.ACCESS, b""
        return StatusError.NONE, bytes(self._table[address : address + length])

    def write(self, address: int, data: bytes, now_ns: int) -> StatusError:
        """Write consecutive registers from `address`, stopping at the first rejected one."""
        while data:
            name = get_names_by_address(self["model"]).get(address)
            if name is None:
                return StatusError.ACCESS
            size = ITEMS[name].size
            if len(data) < size:
                return StatusError.LENGTH
            value = int.from_bytes(data[:size], "little", signed=size > 1)
            error = self._validate_write(name, value)
            self._notify_listener(name, value, not (error or self.ignores_writes), now_ns)
            if error:
                return error
            if not self.ignores_writes:
                self._apply_write(name, value, now_ns)
            address, data = address + size, data[size:]
        return StatusError.NONE

    def _validate_write(self, name: str, value: int) -> StatusError:
        address, _, _, write_range = ITEMS[name]
        if write_range is None or (address < FIRST_RAM_ADDRESS and self["torque"]):
            return StatusError.ACCESS
        if not write_range[0] <= value <= write_range[1]:
            return StatusError.RANGE
        if name == "operating_mode":
            modes = (0, 1, 3, 4, 5, 16) if has_current_sensor(self["model"]) else (1, 3, 4, 16)
            return StatusError.NONE if value in modes else StatusError.RANGE
        if name == "goal_position" and self["operating_mode"] == _POSITION_MODE:
            is_within_limits = self["min_position"] <= value <= self["max_position"]
            return StatusError.NONE if is_within_limits else StatusError.LIMIT
        if name in _LIMIT_REGISTERS and abs(value) > self[_LIMIT_REGISTERS[name]]:
            return StatusError.LIMIT
        if name == "torque" and value and self["hardware_error"] & self["shutdown"]:
            return StatusError.FAILED
        return StatusError.NONE

    def _apply_write(self, name: str, value: int, now_ns: int) -> None:
        is_enabling_torque = name == "torque" and value and not self["torque"]
        if is_enabling_torque:
            # The manual does not say whether this resets the goal. Keeping it is the worst case.
            self._profile_start = (now_ns, self._angle)
        elif name in ("goal_position", "profile_velocity"):
            self._profile_start = (now_ns, self.get_setpoint(now_ns))
        self[name] = value
        if name == "operating_mode":
            self._reset_controller()
        if (is_enabling_torque or name == "operating_mode") and self[
            "operating_mode"
        ] == _POSITION_MODE:
            self._wrap_position()
        if name == "goal_position" and self["drive_mode"] & _TORQUE_ON_BY_GOAL:
            self.write(ITEMS["torque"].address, b"\x01", now_ns)
        if ITEMS[name].address < FIRST_RAM_ADDRESS:
            self["present_position"] = self._get_position_ticks()

    def _notify_listener(self, name: str, value: int, accepted: bool, now_ns: int) -> None:
        if self.listener and name in ("torque", "goal_position"):
            is_goal = name == "goal_position"
            self.listener(
                RegisterWrite(
                    stamp_ns=now_ns,
                    servo=self.name,
                    joint=self.joint,
                    kind="goal" if is_goal else "torque",
                    value=self._to_joint_angle(value) if is_goal else value,
                    accepted=accepted,
                    torque_enabled=bool(self["torque"]),
                    present=self._angle,
                    speed_cap=self._get_speed_cap(),
                )
            )

    def _reset_controller(self) -> None:
        for name in ("position_p", "position_i", "position_d"):
            self[name] = ITEMS[name].default
        self["profile_acceleration"] = self["profile_velocity"] = 0
        self["goal_pwm"], self["goal_current"] = self["pwm_limit"], self["current_limit"]

    def _wrap_position(self) -> None:
        """Reduce Present Position to a single turn."""
        self._wrapped_ticks += self._get_position_ticks() // TICKS_PER_TURN * TICKS_PER_TURN
        self["present_position"] = self._get_position_ticks()

    def _get_speed_cap(self) -> float:
        return 0 if self["drive_mode"] & _TIME_BASED else self["profile_velocity"] * SPEED_UNIT

    def _get_direction(self) -> int:
        return 1 if self["drive_mode"] & _REVERSE == self._mounted_reversed else -1

    def _get_zero_ticks(self) -> int:
        """Return the reading at a joint angle of 0. The offset is added before reversing."""
        offset = self["homing_offset"]
        if self["operating_mode"] == _POSITION_MODE and abs(offset) > 1024:
            offset = 0
        if self["drive_mode"] & _REVERSE:
            offset = -offset
        return TICKS_PER_TURN // 2 + self.horn_offset_ticks + offset - self._wrapped_ticks

    def _get_position_ticks(self) -> int:
        return self._get_zero_ticks() + round(self._get_direction() * self._angle / RAD_PER_TICK)

    def _to_joint_angle(self, ticks: int) -> float:
        return self._get_direction() * (ticks - self._get_zero_ticks()) * RAD_PER_TICK
