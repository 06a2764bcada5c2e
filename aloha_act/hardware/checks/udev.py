"""Generates udev rules for a rig's device names and for a 1 ms USB latency timer."""

import re
from pathlib import Path

from aloha_act.hardware.arms import list_arms
from aloha_act.robot.cameras import V4l2Settings
from aloha_act.robot.rig import DynamixelSettings, Rig

_HEADER = """\
# Save as /etc/udev/rules.d/99-aloha-act.rules, replace each FILL_IN with a serial number, and run:
#   sudo udevadm control --reload && sudo udevadm trigger
"""
_U2D2_MATCH = 'SUBSYSTEM=="tty", ATTRS{idVendor}=="0403", ATTRS{idProduct}=="6014"'
_U2D2_ASSIGNMENTS = 'ATTR{device/latency_timer}="1", ENV{ID_MM_DEVICE_IGNORE}="1", GROUP="dialout"'
_WEBCAM_MATCH = 'SUBSYSTEM=="video4linux", ATTR{index}=="0"'
_DEVICE_DIRECTORIES = ("bus/usb-serial/devices", "class/video4linux")
# A name directly under /dev, and not one of the kernel's own.
_SYMLINK_PATTERN = re.compile(r"/dev/(?!tty(USB|ACM)\d|video\d)([\w.-]+)")


def generate_udev_rules(rig: Rig, sysfs: Path) -> str:
    """Return the text of a rules file, with FILL_IN for each serial number that is unknown."""
    serials = _read_serial_numbers(sysfs)
    lines = [_HEADER, *(f"# {device} has serial {serial}" for device, serial in serials.items())]
    lines.append(f"{_U2D2_MATCH}, {_U2D2_ASSIGNMENTS}")
    arms = [arm.settings for arm in list_arms(rig)]
    devices = [(_U2D2_MATCH, arm.port) for arm in arms if isinstance(arm, DynamixelSettings)]
    devices += [
        (_WEBCAM_MATCH, c.device) for c in rig.cameras.values() if isinstance(c, V4l2Settings)
    ]
    for match_keys, path in devices:
        if symlink := _SYMLINK_PATTERN.fullmatch(path):
            serial = serials.get(Path(path).resolve().name, "FILL_IN")
            lines.append(f'{match_keys}, ATTRS{{serial}}=="{serial}", SYMLINK+="{symlink[2]}"')
    return "\n".join(lines)


def _read_serial_numbers(sysfs: Path) -> dict[str, str]:
    """Return the USB serial number of each connected port and camera, by its kernel name."""
    serials = {}
    for directory in _DEVICE_DIRECTORIES:
        for device in sorted((sysfs / directory).glob("*")):
            usb_device = next(
                (p for p in device.resolve().parents if (p / "idVendor").exists()), None
            )
            if usb_device and (usb_device / "serial").exists():
                serials[device.name] = (usb_device / "serial").read_text().strip()
    return serials
