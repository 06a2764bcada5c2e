"""The serial port and its USB adapter.

`Port` extends the SDK's handler with blocking waits, an exclusive lock and disconnect handling.
"""

import errno
import fcntl
import os
import select
import termios
import time
from contextlib import suppress
from pathlib import Path

import serial
from dynamixel_sdk import PortHandler

from aloha_act.robot.faults import DeviceError

BAUD_RATE = 1_000_000
BYTE_TIME_S = 10 / BAUD_RATE
MAX_REPLY_GAP_S = 0.002  # a longer gap ends a burst of replies; the adapter reports every 1 ms


class Port(PortHandler):
    """Methods in camel case are the SDK's hooks. Once the port is closed they do nothing."""

    def __init__(self, path: str, reply_timeout: float) -> None:
        super().__init__(path)
        self._reply_timeout = reply_timeout
        self._received = b""
        self._deadline = self._hard_deadline = 0.0
        self._timed_out = False
        try:
            self.ser = serial.Serial(path, BAUD_RATE, timeout=0, exclusive=True)
        except (OSError, termios.error) as error:
            code = getattr(error, "errno", None)
            cause = os.strerror(code) if code else "it is not a serial port"
            if code in (errno.EAGAIN, errno.EBUSY):
                cause = "another program is using it"
            raise DeviceError(f"cannot open port {path}: {cause}") from None
        self.is_open = True

    def set_exclusive(self) -> None:
        """Make the kernel reject further opens, for programs that ignore advisory locks."""
        fcntl.ioctl(self.ser.fd, termios.TIOCEXCL)

    def clearPort(self) -> None:
        self._received = b""
        try:
            if self.is_open:
                termios.tcflush(self.ser.fd, termios.TCIFLUSH)
        except termios.error:
            self.closePort()

    def writePort(self, packet: list[int]) -> int:
        try:
            return os.write(self.ser.fd, bytes(packet)) if self.is_open else 0
        except BlockingIOError:
            return 0
        except OSError:
            self.closePort()
            return 0

    def setPacketTimeout(self, packet_length: int) -> None:
        self._deadline = time.monotonic() + packet_length * BYTE_TIME_S + self._reply_timeout
        self._hard_deadline = self._deadline + MAX_REPLY_GAP_S  # even if noise never stops
        self._timed_out = False

    def isPacketTimeout(self) -> bool:
        return self._timed_out

    def readPort(self, length: int) -> bytes:
        if length > 0 and not self._received and not self._timed_out:
            self._received = self._wait_for_bytes()
            self._timed_out = not self._received
        data, self._received = self._received[:length], self._received[length:]
        return data

    def _wait_for_bytes(self) -> bytes:
        timeout = max(self._deadline - time.monotonic(), 0)
        if not self.is_open or not select.select([self.ser.fd], [], [], timeout)[0]:
            return b""
        try:
            data = os.read(self.ser.fd, 4096)
        except OSError:
            data = b""
        if not data:  # readable yet empty: unplugged
            self.closePort()
        self._deadline = min(time.monotonic() + MAX_REPLY_GAP_S, self._hard_deadline)
        return data


SYSFS = Path("/sys")


def get_sysfs_directory(port: Path, sysfs: Path) -> Path:
    return sysfs / "bus/usb-serial/devices" / port.resolve().name


def read_latency_ms(port: Path, sysfs: Path) -> int | None:
    """Return the adapter's latency timer, which delays short replies, or None if it has none."""
    timer = get_sysfs_directory(port, sysfs) / "latency_timer"
    return int(timer.read_text()) if timer.exists() else None


def list_port_users(port: Path) -> list[str]:
    """Return the name and PID of each other visible process that has `port` open.

    Locking does not detect xs_sdk, which takes no lock.
    """
    device, users = port.resolve(), []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # the process has exited, or belongs to another user
            if int(process.name) != os.getpid() and _has_device_open(process, device):
                users.append(f"{(process / 'comm').read_text().strip()} (pid {process.name})")
    return users


def _has_device_open(process: Path, device: Path) -> bool:
    for descriptor in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            if descriptor.readlink() == device:
                return True
    return False
