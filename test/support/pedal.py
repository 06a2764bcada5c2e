"""A fake pedal: a named pipe that carries evdev events."""

import os
import struct


class PipePedal:
    def __init__(self, path):
        os.mkfifo(path)
        self.path, self._fd = path, os.open(path, os.O_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._fd)

    def press_key(self, code):
        """Write a USB keyboard's events for a held key: scan code, down, repeats and up."""
        events = [(4, 4, 458756), (1, code, 1), (0, 0, 0), (1, code, 2), (1, code, 2), (1, code, 0)]
        os.write(self._fd, b"".join(struct.pack("@qqHHi", 0, 0, *event) for event in events))
