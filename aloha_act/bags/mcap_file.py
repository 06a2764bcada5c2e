"""Reads an MCAP file front to back, so that one with no index or no end still opens."""

import struct
from collections.abc import Container, Iterator
from io import BytesIO
from pathlib import Path

import zstandard
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, Schema
from mcap.stream_reader import get_chunk_data_stream

from aloha_act.bags.storage import LOSS_RECORD, MAX_RECORD_BYTES, Contents, Message
from aloha_act.common.errors import UserError

MAGIC = b"\x89MCAP0\r\n"
RECORD = struct.Struct("<BQ")  # opcode, length
MESSAGE = struct.Struct("<H4xQ8x")  # channel, sequence, log time, publish time
# What the library and its decompressors raise on corrupt data.
READ_ERRORS = (
    *(McapError, ValueError, KeyError, OverflowError, MemoryError, RuntimeError),
    *(struct.error, zstandard.ZstdError),
)
_TRUNCATION_ADVICE = "a copy that is cut there reads up to that point"


class McapFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._types: dict[str, str] = {}
        self._offset = 0  # of the record last read
        with path.open("rb") as file:
            if not MAGIC.startswith(file.read(len(MAGIC))):
                raise UserError(f"{path} is not an MCAP file")
        self.contents = self._read_summary() or self._scan_contents()

    def iterate_messages(self, topics: Container[str]) -> Iterator[Message]:
        try:
            yield from self._parse_messages(topics)
        except READ_ERRORS:
            if self.contents.is_complete:
                raise UserError(
                    f"{self._path} is corrupt after byte {self._offset}; {_TRUNCATION_ADVICE}"
                ) from None

    def _read_summary(self) -> Contents | None:
        """Return the contents from the file's summary, or None if it has no complete one."""
        with self._path.open("rb") as file:
            try:
                file.seek(-len(MAGIC), 2)
                is_closed = file.read() == MAGIC
                file.seek(0)
                reader = SeekingReader(file)
                summary = reader.get_summary() if is_closed else None
                if summary is None or (statistics := summary.statistics) is None:
                    return None
                contents = Contents()
                for channel_id, channel in summary.channels.items():
                    contents.types[channel.topic] = summary.schemas[channel.schema_id].name
                    message_count = statistics.channel_message_counts.get(channel_id, 0)
                    contents.counts[channel.topic] += message_count
                for record in reader.iter_metadata() if summary.metadata_indexes else ():
                    if record.name == LOSS_RECORD:
                        contents.lost_count = int(record.metadata["lost_count"])
                        contents.loss_reason = record.metadata["reason"]
            except (*READ_ERRORS, OSError):
                return None
        contents.start_ns = statistics.message_start_time
        contents.end_ns = statistics.message_end_time
        # A summary need not repeat every channel.
        return contents if sum(contents.counts.values()) == statistics.message_count else None

    def _scan_contents(self) -> Contents:
        contents = Contents(self._types)
        try:
            for message in self._parse_messages(self._types):
                contents.add_message(message.topic, message.log_ns)
        except READ_ERRORS:
            contents.is_complete = False
        return contents

    def _parse_messages(self, requested_topics: Container[str]) -> Iterator[Message]:
        """Yield the messages on `requested_topics`.

        This unpacks them directly, at a fraction of the cost of the library's record objects.
        """
        schemas = {0: ""}  # for a channel that has none
        topics: dict[int, str] = {}
        for block in self._iterate_blocks():
            end = 0
            while end < len(block):
                opcode, length = RECORD.unpack_from(block, end)
                start = end + RECORD.size
                if (end := start + length) > len(block):
                    raise ValueError("a record runs past its chunk")
                if opcode == Opcode.MESSAGE:
                    channel_id, log_ns = MESSAGE.unpack_from(block, start)
                    if (topic := topics[channel_id]) in requested_topics:
                        yield Message(topic, log_ns, block[start + MESSAGE.size : end])
                elif opcode == Opcode.SCHEMA:
                    schema = Schema.read(_create_stream(block[start:end]))
                    schemas[schema.id] = schema.name
                elif opcode == Opcode.CHANNEL:
                    channel = Channel.read(_create_stream(block[start:end]))
                    topics[channel.id] = channel.topic
                    self._types[channel.topic] = schemas[channel.schema_id]

    def _iterate_blocks(self) -> Iterator[bytes]:
        """Yield each chunk's records, and each record that lies outside a chunk."""
        size = self._path.stat().st_size
        with self._path.open("rb") as file:
            file.seek(len(MAGIC))
            while True:
                self._offset = file.tell()
                header = file.read(RECORD.size)
                opcode, length = RECORD.unpack(header)
                # A power cut can leave zeros where the data should be.
                if opcode == 0 or length > size - file.tell():
                    raise ValueError("the file ends before its footer")
                self._check_size(length)
                if opcode == Opcode.CHUNK:
                    chunk = Chunk.read(_create_stream(file.read(length)))
                    self._check_size(chunk.uncompressed_size)
                    records, length = get_chunk_data_stream(chunk, validate_crc=True)
                    yield records.read(length)
                elif opcode == Opcode.FOOTER:
                    if file.read(length + len(MAGIC) + 1)[length:] != MAGIC:
                        raise ValueError("the file ends in its footer")
                    return
                else:
                    yield header + file.read(length)

    def _check_size(self, size_bytes: int) -> None:
        if size_bytes > MAX_RECORD_BYTES:
            raise UserError(
                f"{self._path}: the record at byte {self._offset} claims {size_bytes:,} bytes, and "
                f"the limit is {MAX_RECORD_BYTES >> 20} MiB; {_TRUNCATION_ADVICE}"
            )


def _create_stream(data: bytes) -> ReadDataStream:
    return ReadDataStream(BytesIO(data))
