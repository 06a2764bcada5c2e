"""Checks each arm's port and, if it can be opened, the arm's servos."""

import os
from collections.abc import Iterator
from pathlib import Path

from aloha_act.hardware.arms import list_arms
from aloha_act.hardware.checks.result import CheckResult
from aloha_act.hardware.checks.servos import check_dynamixel, check_interbotix
from aloha_act.hardware.dynamixel.port import get_sysfs_directory, list_port_users, read_latency_ms
from aloha_act.robot.rig import DynamixelSettings, InterbotixSettings, Rig

UDEV_FIX = "install the rules that 'aloha-act doctor --udev' prints"


def check_latency(name: str, port: Path, sysfs: Path) -> Iterator[CheckResult]:
    latency_ms = read_latency_ms(port, sysfs)
    if latency_ms is not None:
        timer = get_sysfs_directory(port, sysfs) / "latency_timer"
        fix = f"{UDEV_FIX}, or until it is unplugged: echo 1 | sudo tee {timer}"
        yield CheckResult(name, f"USB latency timer {latency_ms} ms", fix if latency_ms > 1 else "")


def check_port_access(name: str, port: Path, sysfs: Path) -> CheckResult | None:
    """Return a failure if `port` is missing, not permitted or in use, and otherwise None."""
    if not port.exists():
        return CheckResult(name, f"{port} does not exist", f"plug the arm in, and {UDEV_FIX}")
    if not os.access(port, os.R_OK | os.W_OK):
        fix = "sudo usermod -aG dialout $USER, then log in again"
        return CheckResult(name, f"no permission to open {port}", fix)
    if read_latency_ms(port, sysfs) is not None and (users := list_port_users(port)):
        fix = "park the arms and stop that program; to keep xs_sdk, use 'driver: interbotix'"
        return CheckResult(name, f"{port} is in use by {', '.join(users)}", fix)
    return None


def check_arms(rig: Rig, sysfs: Path, port_directory: Path = Path()) -> Iterator[CheckResult]:
    """Yield the results for every real arm. Relative ports are resolved in `port_directory`."""
    arm_names_by_port: dict[Path, str] = {}
    max_temperature = rig.safety.max_temperature
    for arm in list_arms(rig):
        name, settings = arm.name, arm.settings
        if isinstance(settings, InterbotixSettings):
            # Trossen's own udev rules and bring-up name the port after the namespace.
            yield from check_latency(name, Path(f"/dev/ttyDXL_{settings.robot_name}"), sysfs)
            yield from check_interbotix(name, settings, arm.role, arm.model, max_temperature)
        elif isinstance(settings, DynamixelSettings):
            port = port_directory / settings.port
            if (owner := arm_names_by_port.setdefault(port.resolve(), name)) != name:
                fix = "give each arm its own port, and each udev rule its own serial number"
                yield CheckResult(name, f"{port} is the {owner}'s port too", fix)
                continue
            yield from check_latency(name, port, sysfs)
            if failure := check_port_access(name, port, sysfs):
                yield failure
                continue
            settings = settings.model_copy(update={"port": str(port)})
            yield from check_dynamixel(name, settings, arm.role, arm.model, max_temperature)
