import threading

import pytest
from rosbags.rosbag2 import Reader

from aloha_act.bags import async_writer
from aloha_act.bags.reader import open_bag
from aloha_act.bags.writer import BagWriter
from aloha_act.protocol import topics

TOPIC = topics.FOLLOWER_STATES


@pytest.fixture
def writer(tmp_path):
    return BagWriter(tmp_path, "/aloha", [TOPIC])


def read_stored_values(directory, expected_warning):
    with open_bag(directory) as bag:
        assert bag.corruption == expected_warning
        return [int(message.data) for message in bag.iterate_messages()]


def test_a_stalled_disk_does_not_block_and_every_loss_is_counted(tmp_path, writer):
    disk, write = threading.Event(), writer.write
    writer.write = lambda *message: disk.wait() and write(*message)
    queue = async_writer.AsyncBagWriter(writer)
    for index in range(6000):
        queue.put(TOPIC, b"%d" % index, index + 1)
    disk.set()
    queue.close()
    warning = f"Recording lost {queue.lost_count} messages: the recorder fell behind."
    assert queue.lost_count >= 999
    assert len(read_stored_values(tmp_path, warning)) + queue.lost_count == 6000


def test_a_nearly_full_disk_stops_recording_and_the_bag_reports_the_loss(
    tmp_path, writer, monkeypatch
):
    monkeypatch.setattr(async_writer, "MIN_FREE_BYTES", 1 << 60)
    queue = async_writer.AsyncBagWriter(writer)
    for index in range(100):
        queue.put(TOPIC, b"%d" % index, (index + 1) * 100_000_000)
    queue.close()
    assert queue.stop_reason == "the disk is nearly full, so the bag has stopped"
    warning = f"Recording lost 96 messages: {queue.stop_reason}."
    with Reader(tmp_path) as reader:
        assert reader.message_count == 4
    assert read_stored_values(tmp_path, warning) == [0, 1, 2, 3]  # up to the first flush
