"""Writes ALOHA's settings to the servos, without ever disabling torque."""

import time
from collections.abc import Collection
from contextlib import suppress

from aloha_act.hardware.dynamixel import registers as reg
from aloha_act.hardware.dynamixel.bus import BusTimeoutError, DynamixelBus
from aloha_act.hardware.dynamixel.servos import ServoTable
from aloha_act.robot.faults import DeviceError

POSITION_MODE, CURRENT_BASED_POSITION_MODE = 3, 5
NO_SECONDARY_ID = 255
VELOCITY_LIMIT = 131  # 3.14 rad/s
MAX_HOMING_OFFSET = 1024  # ticks; a servo in position mode ignores more
BACKLASH_TICKS = 4  # between the two servos of a joint
MAX_MISALIGNMENT_TICKS = 40  # a larger difference cannot be due to load or motion
BOOT_TIMEOUT_S = 2.0
REBOOT_ATTEMPTS = 3
POWER_CYCLE_ADVICE = "support the arm, switch its power off and on, and start again"


def validate_models(bus: DynamixelBus) -> dict[int, int]:
    """Return each servo's model number by ID. Raise `DeviceError` if one is unexpected."""
    models = bus.read(reg.MODEL_NUMBER)
    for servo_id, model in models.items():
        bus.servos.validate_model_number(servo_id, model)
    return models


def get_pending_settings(
    bus: DynamixelBus, gripper_current: float
) -> dict[reg.Register, dict[int, int]]:
    """Return, by register and then by ID, the expected values that the servos do not have."""
    expected = _get_expected_settings(bus.servos, gripper_current)
    return {
        register: bus.get_differences(register, values) for register, values in expected.items()
    }


def validate_writable(
    servos: ServoTable, pending: dict[reg.Register, dict[int, int]], enabled_ids: Collection[int]
) -> None:
    """Raise `DeviceError` if `pending` includes an EEPROM register of a servo with torque on."""
    for register, values in pending.items():
        if register.needs_torque_off and (locked_ids := set(values) & set(enabled_ids)):
            raise DeviceError(
                f"{servos.format_names([min(locked_ids)])}: {register.name} "
                f"must be {values[min(locked_ids)]} and cannot "
                f"be changed while torque is on; {POWER_CYCLE_ADVICE}"
            )


def configure_servos(
    bus: DynamixelBus, gripper_current: float, enabled_ids: Collection[int]
) -> None:
    """Write the settings that differ, and align the shadows. `gripper_current` is in mA."""
    pending = get_pending_settings(bus, gripper_current)
    validate_writable(bus.servos, pending, enabled_ids)
    for register, values in pending.items():
        bus.write(register, values)
    if any(pending.values()):  # a change of mode resets other registers
        for register, values in get_pending_settings(bus, gripper_current).items():
            bus.write(register, values)
    align_shadows(bus, enabled_ids, BACKLASH_TICKS)


def _get_expected_settings(
    servos: ServoTable, gripper_current: float
) -> dict[reg.Register, dict[int, int]]:
    # A follower's gripper stalls on the object it holds, and overloads without a current limit.
    current_limited_ids = sorted(servos.gripper_ids) if servos.role == "follower" else []
    current = dict.fromkeys(current_limited_ids, round(gripper_current / reg.MILLIAMPS_PER_UNIT))
    return {
        reg.RETURN_DELAY: dict.fromkeys(servos.ids, 0),
        reg.SECONDARY_ID: {i: servos.primary_by_shadow.get(i, NO_SECONDARY_ID) for i in servos.ids},
        # The other bits stay clear: profiles are by velocity, and a goal never turns torque on.
        reg.DRIVE_MODE: {i: int(servo.reverse) for i, servo in servos.by_id.items()},
        reg.CURRENT_LIMIT: current,
        reg.OPERATING_MODE: {
            i: CURRENT_BASED_POSITION_MODE if i in current_limited_ids else POSITION_MODE
            for i in servos.ids
        },
        reg.VELOCITY_LIMIT: dict.fromkeys(servos.ids, VELOCITY_LIMIT),
        reg.MIN_POSITION: {i: servo.min_position for i, servo in servos.by_id.items()},
        reg.MAX_POSITION: {i: servo.max_position for i, servo in servos.by_id.items()},
        reg.BUS_WATCHDOG: dict.fromkeys(servos.ids, 0),
        reg.PROFILE_ACCELERATION: dict.fromkeys(servos.ids, 0),
        reg.GOAL_CURRENT: current,
    }


def compute_shadow_error(servos: ServoTable, shadow: int, positions: dict[int, int]) -> int:
    """Return the position of the primary of `shadow` minus its own, in ticks."""
    return positions[servos.primary_by_shadow[shadow]] - positions[shadow]


def format_misalignment(servos: ServoTable, shadow: int, error: int) -> str:
    name = servos.format_names([shadow])
    return f"{name}: its offset is wrong, {abs(error)} ticks from its joint's other servo"


def align_shadows(bus: DynamixelBus, enabled_ids: Collection[int], tolerance: int) -> None:
    """Correct the Homing Offset of each shadow that is over `tolerance` ticks from its primary.

    The two share one goal, so misaligned servos oppose each other. A pair with torque enabled is
    only checked. Raise `DeviceError` if a misalignment remains.
    """
    for shadow, primary in bus.servos.primary_by_shadow.items():
        pair = (primary, shadow)
        error = compute_shadow_error(bus.servos, shadow, bus.read(reg.PRESENT_POSITION, pair))
        if shadow in enabled_ids or primary in enabled_ids:
            if abs(error) > MAX_MISALIGNMENT_TICKS:
                misalignment = format_misalignment(bus.servos, shadow, error)
                raise DeviceError(f"{misalignment}; {POWER_CYCLE_ADVICE}")
        elif abs(error) > tolerance:
            offset = bus.read(reg.HOMING_OFFSET, [shadow])[shadow]
            offset = offset if abs(offset) <= MAX_HOMING_OFFSET else 0
            offset += -error if bus.servos.by_id[shadow].reverse else error
            if abs(offset) <= MAX_HOMING_OFFSET:
                bus.write(reg.HOMING_OFFSET, {shadow: offset})
                error = compute_shadow_error(
                    bus.servos, shadow, bus.read(reg.PRESENT_POSITION, pair)
                )
            if abs(error) > 2 * BACKLASH_TICKS:
                misalignment = format_misalignment(bus.servos, shadow, error)
                raise DeviceError(
                    f"{misalignment}; keep the arm still, and check how its horn is fitted"
                )


def reboot_failed_servos(bus: DynamixelBus) -> None:
    """Reboot each servo that has a hardware error, which nothing else clears.

    An error whose cause remains is set again.
    """
    errors = bus.read(reg.HARDWARE_ERROR)
    for _ in range(REBOOT_ATTEMPTS):
        if not any(errors.values()):
            return
        for servo_id in filter(errors.get, bus.servos.ids):
            bus.reboot_servo(servo_id)
        errors = _read_errors_after_boot(bus)


def _read_errors_after_boot(bus: DynamixelBus) -> dict[int, int]:
    deadline = time.monotonic() + BOOT_TIMEOUT_S
    while bus.port.is_open and time.monotonic() < deadline:
        with suppress(BusTimeoutError):
            return bus.read(reg.HARDWARE_ERROR)
    return bus.read(reg.HARDWARE_ERROR)
