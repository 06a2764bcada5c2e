"""The framing of Dynamixel Protocol 2.0."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

HEADER = b"\xff\xff\xfd\x00"
BROADCAST = 0xFE
PING, READ, WRITE, REBOOT, STATUS, SYNC_READ, SYNC_WRITE = 1, 2, 3, 8, 0x55, 0x82, 0x83
ALERT = 0x80

_HEADER_PATTERN, _STUFFED_PATTERN = b"\xff\xff\xfd", b"\xff\xff\xfd\xfd"
_PREFIX_BYTES = 7  # header, ID and length
_MAX_LENGTH = 1024


class StatusError(IntEnum):
    NONE = 0
    FAILED = 1
    INSTRUCTION = 2
    CRC = 3
    RANGE = 4
    LENGTH = 5
    LIMIT = 6
    ACCESS = 7


class Instruction(NamedTuple):
    target_id: int
    code: int
    parameters: bytes
    is_crc_valid: bool


def _compute_crc_table_entry(byte: int) -> int:
    value = byte << 8
    for _ in range(8):
        value = (value << 1) ^ 0x18005 if value & 0x8000 else value << 1
    return value


_CRC_TABLE = [_compute_crc_table_entry(byte) for byte in range(256)]


def compute_crc16(data: bytes) -> int:
    crc = 0
    for byte in data:
        crc = (crc & 0xFF) << 8 ^ _CRC_TABLE[crc >> 8 ^ byte]
    return crc


def encode_packet(servo_id: int, body: bytes) -> bytes:
    """Return a packet with header, byte stuffing and CRC. `body` starts at the instruction."""
    body = body.replace(_HEADER_PATTERN, _STUFFED_PATTERN)
    packet = HEADER + struct.pack("<BH", servo_id, len(body) + 2) + body
    return packet + struct.pack("<H", compute_crc16(packet))


class InstructionParser:
    """Extracts instructions from a byte stream that may contain noise and truncated packets."""

    def __init__(self) -> None:
        self._buffer = b""

    def parse_bytes(self, data: bytes) -> Iterator[Instruction]:
        """Append `data` to the buffer, and yield each complete instruction."""
        self._buffer += data
        while (start := self._buffer.find(HEADER)) >= 0:
            pending = self._buffer = self._buffer[start:]
            if len(pending) < _PREFIX_BYTES:
                return
            target_id, length = struct.unpack_from("<BH", pending, len(HEADER))
            end = _PREFIX_BYTES + length
            # Byte stuffing keeps headers out of a packet, so one inside means truncation.
            if not 3 <= length <= _MAX_LENGTH or HEADER in pending[1 : end - 2]:
                self._buffer = pending[1:]
                continue
            if len(pending) < end:
                return
            self._buffer = pending[end:]
            is_crc_valid = compute_crc16(pending[: end - 2]) == int.from_bytes(
                pending[end - 2 : end], "little"
            )
            body = pending[_PREFIX_BYTES : end - 2].replace(_STUFFED_PATTERN, _HEADER_PATTERN)
            yield Instruction(target_id, body[0], body[1:], is_crc_valid)
        self._buffer = self._buffer[1 - len(HEADER) :]
