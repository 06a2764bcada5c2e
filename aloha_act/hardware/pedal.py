"""A USB foot pedal, which Linux presents as a keyboard. Reading it needs no display."""

import errno
import fcntl
import os
import struct

from aloha_act.common.clock import to_ns
from aloha_act.robot.faults import DeviceError
from aloha_act.robot.rig import PedalSettings

# From linux/input.h.
INPUT_EVENT = struct.Struct("llHHi")  # seconds, microseconds, type, code and value
EV_KEY, PRESSED = 1, 1  # the value 0 is a release, and 2 a repeat
EVIOCGRAB = 0x40044590

# A switch's function changes with each press, so an accidental double press must count once.
DEBOUNCE_NS = to_ns(0.5)


class Pedal:
    def __init__(self, settings: PedalSettings) -> None:
        self._device, self._stop_key_code = settings.device, settings.switches.get("stop")
        self._last_press_ns: dict[int, int] = {}
        try:
            self._fd = os.open(self._device, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise self._create_device_error(error) from None
        try:
            fcntl.ioctl(self._fd, EVIOCGRAB, 1)  # or the terminal receives its key presses too
        except OSError as error:
            if error.errno != errno.ENOTTY:  # a pipe cannot be grabbed, and need not be
                self.close()
                raise self._create_device_error(error) from None

    def read_key_presses(self, now_ns: int) -> list[int]:
        """Return the key codes pressed since the last call, without blocking.

        Every switch except `stop` is debounced.
        """
        try:
            data = os.read(self._fd, 64 * INPUT_EVENT.size)
        except BlockingIOError:
            return []
        except OSError as error:
            raise self._create_device_error(error) from None
        if not data or len(data) % INPUT_EVENT.size:
            raise DeviceError(f"the pedal {self._device} gives no input events")
        codes = []
        for *_, event_type, code, value in INPUT_EVENT.iter_unpack(data):
            if (event_type, value) == (EV_KEY, PRESSED):
                last_ns = self._last_press_ns.get(code)
                if code == self._stop_key_code or last_ns is None or now_ns - last_ns > DEBOUNCE_NS:
                    codes.append(code)
                self._last_press_ns[code] = now_ns
        return codes

    def close(self) -> None:
        os.close(self._fd)

    def _create_device_error(self, error: OSError) -> DeviceError:
        fix = "; join the group 'input'" * isinstance(error, PermissionError)
        return DeviceError(f"the pedal {self._device}: {error.strerror}{fix}")
