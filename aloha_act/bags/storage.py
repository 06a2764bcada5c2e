"""The types that the two storage formats of rosbag2 share."""

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

MAX_RECORD_BYTES = 256 << 20  # a chunk or a message, each of which is read whole
LOSS_RECORD = "aloha_act/loss"  # MCAP metadata with the keys lost_count and reason


class Message(NamedTuple):
    topic: str
    log_ns: int  # when the recorder received it
    data: bytes  # CDR


@dataclass
class Contents:
    """The readable topics and time span of one file. Topics have their absolute names."""

    types: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    start_ns: int = 0
    end_ns: int = 0
    is_complete: bool = True
    lost_count: int = 0  # of messages that the recorder received and could not store
    loss_reason: str = ""

    def add_message(self, topic: str, log_ns: int) -> None:
        self.start_ns = min(self.start_ns, log_ns) if self.counts else log_ns
        self.end_ns = max(self.end_ns, log_ns)
        self.counts[topic] += 1


class StorageFile(Protocol):
    contents: Contents

    def iterate_messages(self, topics: Container[str]) -> Iterator[Message]: ...
