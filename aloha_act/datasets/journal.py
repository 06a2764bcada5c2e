"""A file with atomic commits, so that a kill, a power failure or a full disk cannot corrupt it.

HDF5 updates its indices in place, and cannot continue after a failed write. So it writes through
`JournaledFile`: new bytes go directly to the end of the file, where nothing refers to them yet,
and changes to committed bytes are buffered in memory. A commit appends those changes as a
journal, applies them, and truncates the journal.
"""

import io
import os
import struct
import zlib
from pathlib import Path
from typing import Any

_CHANGE_HEADER = struct.Struct("<QQ")  # offset and length; the bytes follow
_TRAILER = struct.Struct("<8sQI")  # ends a journal: the magic bytes, its offset and its CRC-32
_MAGIC = b"JOURNAL1"


class JournaledFile(io.RawIOBase):
    def __init__(self, path: Path) -> None:
        self.error: OSError | None = None  # once a write fails, all later ones stay in memory
        self._file = path.open("xb+", buffering=0)
        self._changes: list[tuple[int, bytes]] = []
        self._position = self._size = self._committed_size = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, length = self._position, len(buffer)
        data = bytearray(os.pread(self._file.fileno(), length, start).ljust(length, b"\0"))
        for offset, change in self._changes:
            first, last = max(start, offset), min(start + length, offset + len(change))
            if first < last:
                data[first - start : last - start] = change[first - offset : last - offset]
        memoryview(buffer).cast("B")[:] = data
        self._position += length
        return length

    def write(self, buffer: Any) -> int:
        offset, data = self._position, bytes(buffer)
        deferred_bytes = max(0, self._committed_size - offset)
        if self.error is None:
            try:
                _write_at(self._file.fileno(), offset + deferred_bytes, data[deferred_bytes:])
            except OSError as error:
                self.error = error
        if change := data if self.error else data[:deferred_bytes]:
            self._changes.append((offset, change))
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        """Grow the file to `size`, but never shrink it: HDF5 ignores trailing bytes."""
        self._size = max(self._size, size or 0)
        return self._size

    def commit(self) -> None:
        """Make all writes durable.

        If this raises, `replay_journal` leaves the file as of this commit or the previous one.
        """
        if self.error:
            raise self.error
        descriptor = self._file.fileno()
        try:
            if (
                added_bytes := self._size - self._committed_size
            ):  # no holes, so changes need no space
                os.posix_fallocate(descriptor, self._committed_size, added_bytes)
            os.fdatasync(descriptor)
            if journal := b"".join(
                _CHANGE_HEADER.pack(offset, len(data)) + data for offset, data in self._changes
            ):
                trailer = _TRAILER.pack(_MAGIC, self._size, zlib.crc32(journal))
                _write_at(descriptor, self._size, journal + trailer)
                _apply_journal(descriptor, journal, self._size)
        except OSError as error:
            self.error = error
            raise
        self._changes, self._committed_size = [], self._size

    def close(self) -> None:
        super().close()
        if hasattr(self, "_file"):  # Python also closes one that could not be opened
            self._file.close()


def replay_journal(path: Path) -> None:
    """Finish an interrupted commit if its journal is complete. This needs no free space."""
    with path.open("rb+", buffering=0) as file:
        end = file.seek(0, os.SEEK_END) - _TRAILER.size
        if end < 0:
            return
        magic, start, checksum = _TRAILER.unpack(os.pread(file.fileno(), _TRAILER.size, end))
        if magic == _MAGIC and start < end:
            journal = os.pread(file.fileno(), end - start, start)
            if zlib.crc32(journal) == checksum:
                _apply_journal(file.fileno(), journal, start)


def _apply_journal(descriptor: int, journal: bytes, size: int) -> None:
    os.fdatasync(descriptor)  # the journal must be on the disk before the first change is
    changes = io.BytesIO(journal)
    while header := changes.read(_CHANGE_HEADER.size):
        offset, length = _CHANGE_HEADER.unpack(header)
        _write_at(descriptor, offset, changes.read(length))
    os.fdatasync(descriptor)
    os.ftruncate(descriptor, size)


def _write_at(descriptor: int, offset: int, data: bytes) -> None:
    while data:
        written = os.pwrite(descriptor, data, offset)
        offset, data = offset + written, data[written:]
