"""Writes a rosbag2 directory in MCAP, from messages that are already serialized."""

import os
from collections import Counter
from collections.abc import Iterable
from itertools import count
from pathlib import Path

import yaml
from mcap.writer import CompressionType, Writer
from rosbags.typesys import Stores, get_typestore

from aloha_act.bags.storage import LOSS_RECORD
from aloha_act.protocol.topics import Topic

_INFINITE_DURATION = {"sec": 9223372036, "nsec": 854775807}


def _format_offered_qos(topic: Topic) -> str:
    """Return the QoS in the YAML of rosbag2 up to version 8, which every distribution reads."""
    profile = {
        "history": 1,  # keep last
        "depth": topic.depth,
        "reliability": 1,  # reliable
        "durability": 1 if topic.latched else 2,  # transient local, or volatile
        "deadline": dict(_INFINITE_DURATION),
        "lifespan": dict(_INFINITE_DURATION),
        "liveliness": 1,  # automatic
        "liveliness_lease_duration": dict(_INFINITE_DURATION),
        "avoid_ros_namespace_conventions": False,
    }
    return yaml.safe_dump([profile], sort_keys=False)


class BagWriter:
    """Writes one MCAP file. Flushed data survives a kill; a restarted writer adds a new file."""

    def __init__(self, directory: Path, namespace: str, topics: Iterable[Topic]) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        paths = (directory / f"{directory.name}_{index}.mcap" for index in count())
        self.path = next(path for path in paths if not path.exists())
        self._first_ns = self._last_ns = 0
        self._file = self.path.open("xb")
        self._writer = Writer(self._file, compression=CompressionType.NONE)  # it is mostly JPEG
        self._writer.start(profile="ros2", library="aloha_act")
        self.counts: Counter[Topic] = Counter()
        self._channels: dict[Topic, int] = {}
        self._descriptions: dict[Topic, dict[str, str]] = {}
        types, schemas = get_typestore(Stores.ROS2_JAZZY), {}
        for topic in topics:
            self.counts[topic] = 0  # so that another thread may add the counts up
            if topic.type not in schemas:
                definition = types.generate_msgdef(topic.type, ros_version=2)[0].encode()
                schemas[topic.type] = self._writer.register_schema(
                    topic.type, "ros2msg", definition
                )
            name = (
                topic.name
                if topic.name.startswith("/")
                else f"{namespace.rstrip('/')}/{topic.name}"
            )
            qos, type_hash = _format_offered_qos(topic), types.hash_rihs01(topic.type)
            metadata = {"offered_qos_profiles": qos, "topic_type_hash": type_hash}
            self._channels[topic] = self._writer.register_channel(
                name, "cdr", schemas[topic.type], metadata
            )
            self._descriptions[topic] = {
                "name": name,
                "type": topic.type,
                "serialization_format": "cdr",
                "offered_qos_profiles": qos,
                "type_description_hash": type_hash,
            }

    def write(self, topic: Topic, data: bytes, log_ns: int) -> None:
        self.counts[topic] += 1
        self._first_ns, self._last_ns = self._first_ns or log_ns, log_ns
        self._writer.add_message(self._channels[topic], log_ns, data, log_ns, self.counts[topic])

    def flush(self) -> None:
        self._writer.flush()

    def close(self, lost_count: int = 0, loss_reason: str = "") -> None:
        """Finish the file. It records `lost_count`, so that readers can report the loss."""
        with self._file:
            if lost_count:
                loss = {"lost_count": str(lost_count), "reason": loss_reason}
                self._writer.add_metadata(LOSS_RECORD, loss)
            self._writer.finish()
            self._file.flush()
            os.fsync(self._file.fileno())
        if self.path.stem.endswith("_0"):  # after a restart it would hide the earlier files
            self._write_metadata()

    def _write_metadata(self) -> None:
        def get_extent() -> dict[str, object]:
            return {
                "starting_time": {"nanoseconds_since_epoch": self._first_ns},
                "duration": {"nanoseconds": self._last_ns - self._first_ns},
                "message_count": self.counts.total(),
            }

        information = {
            "version": 8,
            "storage_identifier": "mcap",
            **get_extent(),
            "topics_with_message_count": [
                {"topic_metadata": description, "message_count": self.counts[topic]}
                for topic, description in self._descriptions.items()
            ],
            "compression_format": "",
            "compression_mode": "",
            "relative_file_paths": [self.path.name],
            "files": [{"path": self.path.name, **get_extent()}],
            "custom_data": {},
            "ros_distro": os.environ.get("ROS_DISTRO", ""),
        }
        text = yaml.safe_dump({"rosbag2_bagfile_information": information}, sort_keys=False)
        self.path.with_name("metadata.yaml").write_text(text)
