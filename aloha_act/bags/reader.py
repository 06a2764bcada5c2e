"""Opens a rosbag2 directory or file, ours or another recorder's, complete or truncated."""

import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import yaml
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from aloha_act.bags import FORMAT_VERSION, compression
from aloha_act.bags.mcap_file import McapFile
from aloha_act.bags.sqlite_file import SqliteFile
from aloha_act.bags.storage import Message, StorageFile
from aloha_act.common.clock import SECOND_NS, Stamped
from aloha_act.common.errors import UserError
from aloha_act.protocol.codec import read_status
from aloha_act.protocol.decoding import get_stamp_ns
from aloha_act.protocol.topics import FOLLOWER_STATES, SETTINGS, StatusTopic

__all__ = ["Bag", "Message", "open_bag"]

T = TypeVar("T")

MAX_LISTED_TOPICS = 50
STORAGES: dict[str, Callable[[Path], StorageFile]] = {".mcap": McapFile, ".db3": SqliteFile}


class Bag:
    """An open bag. Topics under the launch's namespace have their names in the topic table."""

    def __init__(self, path: Path, files: list[StorageFile], expected_count: int | None) -> None:
        """`expected_count` is the metadata's count of messages."""
        self.path = path
        types = {
            name: type_name for file in files for name, type_name in file.contents.types.items()
        }
        self.namespace = _find_namespace(path, types)
        prefix = f"{self.namespace}/"
        is_own_bag = f"{prefix}{FOLLOWER_STATES.name}" in types
        self._names = {name: name.removeprefix(prefix) if is_own_bag else name for name in types}
        self._names.update({name: name for name in ("/diagnostics", "/clock") if name in types})
        self.topics = {self._names[name]: type_name for name, type_name in types.items()}
        counts = sum((file.contents.counts for file in files), Counter[str]())
        self.counts = Counter({self._names[name]: count for name, count in counts.items()})
        is_complete = all(file.contents.is_complete for file in files)
        if not counts:
            cause = "" if is_complete else ": it was cut or never closed, and nothing is left"
            raise UserError(f"{path} holds no messages{cause}")
        nonempty_files = [file for file in files if any(file.contents.counts.values())]
        self._files = sorted(nonempty_files, key=lambda file: file.contents.start_ns)
        self.start_ns = self._files[0].contents.start_ns  # log times
        self.end_ns = max(file.contents.end_ns for file in nonempty_files)
        self.lost_count = sum(file.contents.lost_count for file in files)
        problems = self._describe_corruption(is_complete, expected_count), self._describe_loss()
        self.corruption = " ".join(filter(None, problems))  # empty if the bag is complete

    def require_topics(self, *names: str) -> None:
        if missing := [name for name in names if not self.counts[name]]:
            present = sorted(name for name, count in self.counts.items() if count)
            listed = ", ".join(present[:MAX_LISTED_TOPICS]) + ", ..." * (
                len(present) > MAX_LISTED_TOPICS
            )
            raise UserError(f"{self.path} has no messages on {', '.join(missing)}; it has {listed}")

    def iterate_messages(self, names: Iterable[str] | None = None) -> Iterator[Message]:
        """Yield the messages on the topics `names`, by default all, in the order of recording."""
        requested = set(self.topics if names is None else names)
        short_names = {
            full_name: name for full_name, name in self._names.items() if name in requested
        }
        for file in self._files:
            for topic, log_ns, data in file.iterate_messages(short_names):
                try:
                    data = compression.decompress_message(data)
                except ValueError as error:
                    raise UserError(
                        f"{self.path}: a message on {topic} is corrupt: {error}"
                    ) from None
                yield Message(short_names[topic], log_ns, data)

    def decode(self, message: Message) -> Any:
        """Deserialize `message`. Trailing bytes, which Fast DDS leaves, are ignored as in ROS."""
        type_name, types = self.topics[message.topic], _get_standard_types()
        try:
            definition = types.get_msgdef(type_name)
            little_endian = message.data[1]
            read = definition.deserialize_cdr_le if little_endian else definition.deserialize_cdr_be
            return read(memoryview(message.data)[4:], 0, definition.cls, types)[0]
        except (SerdeError, AssertionError, LookupError, ValueError, struct.error):
            raise UserError(
                f"{self.path}: a message on {message.topic} does not read as {type_name}"
            ) from None

    def read_first(self, name: str) -> Any:
        self.require_topics(name)
        return self.decode(next(self.iterate_messages([name])))

    def read_all(self, name: str) -> list[Any]:
        """Return every message on a topic that has few. Reading ends at the last of them."""
        return [*map(self.decode, islice(self.iterate_messages([name]), self.counts[name]))]

    def read_statuses(self, topic: StatusTopic[T]) -> list[Stamped[T]]:
        """Return every value on `topic`, decoded. Raises `UserError` for an invalid one."""
        messages = self.read_all(topic.name)
        try:
            return [Stamped(get_stamp_ns(message), topic.decode(message)) for message in messages]
        except UserError as error:
            raise UserError(f"{self.path}: {topic.name}: {error}") from None

    def _describe_loss(self) -> str:
        reasons = {file.contents.loss_reason for file in self._files} - {""}
        reason = min(reasons, default="the recorder fell behind")
        return f"Recording lost {self.lost_count} messages: {reason}." if self.lost_count else ""

    def _describe_corruption(self, is_complete: bool, expected_count: int | None) -> str:
        total, seconds = self.counts.total(), (self.end_ns - self.start_ns) / SECOND_NS
        extent = f"it reads up to {seconds:.1f} s after its start"
        if not is_complete:
            return f"The bag was cut or never closed; {extent}."
        if expected_count is not None and total < expected_count:
            return (
                f"The bag holds {total} of the {expected_count} messages in its metadata; {extent}."
            )
        return ""


@contextmanager
def open_bag(path: Path | str) -> Iterator[Bag]:
    """Open a rosbag2 directory, .mcap file or .db3 file. Raise `UserError` if it is none.

    Compressed files are unpacked into a temporary directory, which lasts as long as the context.
    """
    with ExitStack() as stack:
        yield _read_bag(Path(path).expanduser(), stack)


def _read_bag(path: Path, stack: ExitStack) -> Bag:
    try:
        expected_count = _read_message_count(path / "metadata.yaml") if path.is_dir() else None
        # Hidden files are skipped: macOS writes a `._` file beside each file.
        paths = sorted(path.glob("[!.]*")) if path.is_dir() else [path.resolve(strict=True)]
        paths += [
            compression.decompress_file(file, Path(stack.enter_context(TemporaryDirectory())))
            for file in paths
            # rosbag2 leaves an uncompressed copy when it plays a bag or is killed.
            if file.suffix == compression.SUFFIX and file.with_suffix("") not in paths
        ]
        files = [STORAGES[file.suffix](file) for file in paths if file.suffix in STORAGES]
    except OSError as error:
        raise UserError(f"{error.filename or path}: {error.strerror}") from None
    if not files:
        raise UserError(f"{path} is not a bag: expected a .mcap or .db3 file, or their directory")
    bag = Bag(path, files, expected_count)
    if bag.counts[SETTINGS.name]:
        version = read_status(bag.read_first(SETTINGS.name)).values.get("format_version")
        if version != str(FORMAT_VERSION):
            raise UserError(
                f"{path} has format version {version}, and this aloha_act reads version "
                f"{FORMAT_VERSION}; a newer release is needed"
            )
    return bag


def _read_message_count(path: Path) -> int | None:
    """Return the message count in metadata.yaml, or None if that file is missing or partial."""
    try:
        metadata = yaml.safe_load(path.read_bytes())["rosbag2_bagfile_information"]
        return int(metadata["message_count"])
    except (FileNotFoundError, yaml.YAMLError, KeyError, TypeError, ValueError):
        return None  # a kill leaves none, or half of one


def _find_namespace(path: Path, topics: Iterable[str]) -> str:
    suffix = f"/{FOLLOWER_STATES.name}"
    found = [name.removesuffix(suffix) for name in topics if name.endswith(suffix)]
    if len(found) > 1:
        raise UserError(f"{path} holds several graphs: {', '.join(found)}")
    return found[0] if found else ""


@cache
def _get_standard_types() -> Typestore:
    return get_typestore(Stores.ROS2_JAZZY)
