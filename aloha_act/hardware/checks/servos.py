"""Checks an arm's servos by reading their registers. Nothing is written to them."""

from collections.abc import Iterator
from contextlib import closing

from aloha_act.hardware.checks.result import CheckResult
from aloha_act.hardware.dynamixel import configure
from aloha_act.hardware.dynamixel import registers as reg
from aloha_act.hardware.dynamixel.bus import BusTimeoutError, DynamixelBus
from aloha_act.hardware.dynamixel.drive import read_enabled_ids
from aloha_act.hardware.dynamixel.servos import ServoTable
from aloha_act.robot.arm_model import ArmModel
from aloha_act.robot.faults import DeviceError, Fault
from aloha_act.robot.joints import ARM, GRIPPER
from aloha_act.robot.rig import DynamixelSettings, InterbotixSettings, Role

REPLY_TIMEOUT_S = 0.05  # enough for an adapter whose latency timer is still at 16 ms
GRIPPER_TOLERANCE = 0.25  # of its travel
CABLES_FIX = (
    "check the 12 V supply and the cables up to the first servo that does not reply, "
    "then IDs and baud rate (1 Mbit/s) in Dynamixel Wizard"
)
SWAPPED_FIX = "are a leader's and a follower's ports swapped?"
HARDWARE_ERROR_FIX = f"free the joint and let it cool; then {configure.POWER_CYCLE_ADVICE}"


def check_dynamixel(
    name: str, settings: DynamixelSettings, role: Role, model: ArmModel, max_temperature: float
) -> Iterator[CheckResult]:
    """Yield the results for the arm `name`. `max_temperature` is in deg C."""
    try:
        bus = DynamixelBus(settings.port, REPLY_TIMEOUT_S, ServoTable(role, model))
    except DeviceError as error:
        yield CheckResult(
            name, str(error), "park the arms and stop what uses it, or correct 'port'"
        )
        return
    with closing(bus):
        try:
            yield from _check_servos(name, bus, settings, max_temperature)
        except BusTimeoutError as error:
            yield CheckResult(name, str(error), CABLES_FIX)


def check_interbotix(
    name: str, settings: InterbotixSettings, role: Role, model: ArmModel, max_temperature: float
) -> Iterator[CheckResult]:
    """Yield the results for the arm `name`, reading through xs_sdk, which owns the port."""
    try:
        from aloha_act.hardware.interbotix.registers import RegisterClient
        from aloha_act.hardware.interbotix.sdk import XsSdk

        sdk = XsSdk(settings)
    except (ImportError, DeviceError) as error:
        fix = "source the Interbotix workspace and, with the arms at rest, start its bring-up"
        yield CheckResult(name, str(error), fix)
        return
    with closing(sdk):
        if sdk.is_simulated:
            yield CheckResult(name, f"/{settings.robot_name} is xs_sdk_sim, which has no servos")
            return
        registers, fix = (
            RegisterClient(sdk.core, model),
            f"check the cables, or {HARDWARE_ERROR_FIX}",
        )
        try:
            temperatures = registers.read("Present_Temperature")
            fix = SWAPPED_FIX
            registers.validate_role(role)
        except DeviceError as error:
            yield CheckResult(name, str(error), fix)
            return
    yield CheckResult(name, f"{len(model.servos)} servos answer through /{settings.robot_name}")
    yield _check_temperatures(name, temperatures, max_temperature)


def _check_servos(
    name: str, bus: DynamixelBus, settings: DynamixelSettings, max_temperature: float
) -> Iterator[CheckResult]:
    try:
        configure.validate_models(bus)
    except BusTimeoutError:
        raise
    except DeviceError as error:
        yield CheckResult(name, str(error), SWAPPED_FIX)
        return
    enabled_ids, positions = read_enabled_ids(bus), bus.read(reg.PRESENT_POSITION)
    pose = ", ".join(f"{reg.to_angle(positions[i]):.2f}" for i in bus.servos.primary_ids[ARM])
    torque = "on" if enabled_ids else "off"
    yield CheckResult(name, f"{len(positions)} servos answer; torque {torque} at [{pose}]")

    for servo_id, status in bus.read(reg.HARDWARE_ERROR).items():
        if status:
            causes = ", ".join(str(Fault(code)) for code in reg.decode_hardware_errors(status))
            yield CheckResult(
                name, f"{bus.servos.format_names([servo_id])}: {causes}", HARDWARE_ERROR_FIX
            )
    temperatures = {
        bus.servos.format_names([i]): degrees for i, degrees in bus.read(reg.TEMPERATURE).items()
    }
    yield _check_temperatures(name, temperatures, max_temperature)
    yield from _check_settings(name, bus, settings, enabled_ids)

    angle = reg.to_angle(positions[bus.servos.primary_ids[GRIPPER]])
    if not -GRIPPER_TOLERANCE <= settings.gripper.to_opening(angle) <= 1 + GRIPPER_TOLERANCE:
        detail = f"the gripper is at {angle:.2f} rad, outside its range in the rig file"
        yield CheckResult(name, detail, "run 'aloha-act calibrate'")


def _check_temperatures(name: str, temperatures: dict[str, int], limit: float) -> CheckResult:
    servo, degrees = max(temperatures.items(), key=lambda item: item[1])
    fix = f"park the arm and let it cool below {limit:g} C" if degrees >= limit else ""
    return CheckResult(name, f"warmest servo: {servo} at {degrees} C", fix)


def _check_settings(
    name: str, bus: DynamixelBus, settings: DynamixelSettings, enabled_ids: set[int]
) -> Iterator[CheckResult]:
    """Report the EEPROM settings that differ from ALOHA's.

    A difference is a failure only with torque enabled. Otherwise the driver corrects it at start.
    """
    mismatched_ids = {
        register.name: set(values)
        for register, values in configure.get_pending_settings(
            bus, settings.gripper_current
        ).items()
        if values and register.needs_torque_off
    }
    positions = bus.read(reg.PRESENT_POSITION)
    for shadow, primary in bus.servos.primary_by_shadow.items():
        if (
            abs(configure.compute_shadow_error(bus.servos, shadow, positions))
            > configure.MAX_MISALIGNMENT_TICKS
        ):
            mismatched_ids.setdefault(reg.HOMING_OFFSET.name, set()).update((primary, shadow))
    for setting, ids in mismatched_ids.items():
        if locked_ids := ids & enabled_ids:
            detail = (
                f"{bus.servos.format_names(locked_ids)}: {setting} is wrong, and locked by torque"
            )
            yield CheckResult(name, detail, configure.POWER_CYCLE_ADVICE)
    if pending_names := [
        setting for setting, ids in mismatched_ids.items() if not ids & enabled_ids
    ]:
        yield CheckResult(name, f"the next start will set: {', '.join(pending_names)}")
