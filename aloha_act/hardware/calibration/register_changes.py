"""Lists the servo registers that opening an arm will write. The listing itself only reads."""

from contextlib import closing

from aloha_act.hardware.arms import RigArm
from aloha_act.hardware.dynamixel import configure
from aloha_act.hardware.dynamixel import registers as reg
from aloha_act.hardware.dynamixel.arm import open_bus
from aloha_act.hardware.dynamixel.bus import DynamixelBus
from aloha_act.hardware.dynamixel.drive import read_enabled_ids
from aloha_act.hardware.dynamixel.servos import ServoTable
from aloha_act.robot.faults import DeviceError
from aloha_act.robot.rig import DynamixelSettings, InterbotixSettings, Role

REVERSE_BIT = 0x01  # of Drive Mode
# Half the driver's tolerance, since the reading may change before the driver takes its own.
MAX_SHADOW_ERROR_TICKS = configure.BACKLASH_TICKS // 2


def list_register_changes(arm: RigArm) -> list[str]:
    """Return one line of text for each change."""
    if isinstance(arm.settings, InterbotixSettings):
        return _list_interbotix_changes(arm.settings, arm.role)
    assert isinstance(arm.settings, DynamixelSettings)
    with closing(open_bus(arm.settings, ServoTable(arm.role, arm.model))) as bus:
        try:
            return _list_dynamixel_changes(bus, arm.settings)
        except DeviceError as error:
            raise DeviceError(f"{arm.name}: {error}") from None


def _list_dynamixel_changes(bus: DynamixelBus, settings: DynamixelSettings) -> list[str]:
    configure.validate_models(bus)
    enabled_ids = read_enabled_ids(bus)
    pending = configure.get_pending_settings(bus, settings.gripper_current)
    configure.validate_writable(bus.servos, pending, enabled_ids)
    lines = []
    for register, values in pending.items():
        ids_by_change: dict[tuple[int, int], list[int]] = {}
        for servo_id, old_value in bus.read(register, values).items():
            ids_by_change.setdefault((old_value, values[servo_id]), []).append(servo_id)
        for (old_value, new_value), ids in ids_by_change.items():
            lines.append(
                _format_change(
                    register, f"{old_value} -> {new_value}", bus.servos.format_names(ids)
                )
            )
    if ids_with_new_mode := pending[reg.OPERATING_MODE]:
        lines.append(
            "RAM     gains, profile, Goal PWM and Goal Current reset by the new mode: "
            + bus.servos.format_names(ids_with_new_mode)
        )
    for shadow in _find_misaligned_shadows(bus, pending[reg.DRIVE_MODE], enabled_ids):
        change = f"aligned with {bus.servos.format_names([bus.servos.primary_by_shadow[shadow]])}"
        lines.append(_format_change(reg.HOMING_OFFSET, change, bus.servos.format_names([shadow])))
    return lines


def _find_misaligned_shadows(
    bus: DynamixelBus, new_drive_modes: dict[int, int], enabled_ids: set[int]
) -> list[int]:
    """Return the IDs of the shadows whose Homing Offset the driver may write.

    That includes a pair whose direction will change, since its positions are not yet comparable.
    """
    positions, drive_modes = bus.read(reg.PRESENT_POSITION), bus.read(reg.DRIVE_MODE)
    reversing_ids = {
        i for i, new in new_drive_modes.items() if (new ^ drive_modes[i]) & REVERSE_BIT
    }
    return [
        shadow
        for shadow, primary in bus.servos.primary_by_shadow.items()
        if enabled_ids.isdisjoint((primary, shadow))
        and (
            reversing_ids & {primary, shadow}
            or abs(configure.compute_shadow_error(bus.servos, shadow, positions))
            > MAX_SHADOW_ERROR_TICKS
        )
    ]


def _list_interbotix_changes(settings: InterbotixSettings, role: Role) -> list[str]:
    """Return all that the driver may write through xs_sdk; it skips what is already set."""
    changes = [
        (reg.OPERATING_MODE, "-> a position mode, with torque briefly on", "any servo"),
        (reg.DRIVE_MODE, "-> a velocity-based profile, with the mode", "any servo"),
        (reg.PROFILE_VELOCITY, "-> 0", "any servo"),
        (reg.PROFILE_ACCELERATION, "-> 0", "any servo"),
    ]
    if role == "follower":
        current = f"-> {round(settings.gripper_current / reg.MILLIAMPS_PER_UNIT)}"
        changes += [(reg.CURRENT_LIMIT, current, "gripper"), (reg.GOAL_CURRENT, current, "gripper")]
    return [f"{_format_change(*change)}, if it differs" for change in changes]


def _format_change(register: reg.Register, change: str, servos: str) -> str:
    memory = "EEPROM" if register.needs_torque_off else "RAM"
    return f"{memory:6}  {register.name} {change}: {servos}"
