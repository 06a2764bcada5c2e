import random
from io import BytesIO

import pytest
import zstandard
from mcap.writer import CompressionType, Writer
from support.synthetic_bags import STORE, create_joint_state, create_status, get_stamp_ns, write_bag

from aloha_act.bags.reader import open_bag
from aloha_act.common.errors import UserError

STATES, TYPE_NAME = "follower/joint_states", "sensor_msgs/msg/JointState"


def create_states(ticks):
    return [
        (STATES, get_stamp_ns(tick), create_joint_state(get_stamp_ns(tick), [tick + 1] * 14))
        for tick in ticks
    ]


def serialize_states(ticks):
    return [
        bytes(STORE.serialize_cdr(message, TYPE_NAME)) for _, _, message in create_states(ticks)
    ]


def create_chunked_mcap(count, compression=CompressionType.NONE):
    """An MCAP file with five messages a chunk, and where each chunk ends."""
    file, ends = BytesIO(), []
    writer = Writer(file, compression=compression)
    writer.start("ros2")
    schema = writer.register_schema(TYPE_NAME, "ros2msg", b"")
    channel = writer.register_channel(f"/aloha/{STATES}", "cdr", schema)
    for tick, data in enumerate(serialize_states(range(count))):
        writer.add_message(channel, get_stamp_ns(tick), data, get_stamp_ns(tick))
        if tick % 5 == 4:
            writer.flush()
            ends.append(file.tell())
    writer.finish()
    return file.getvalue(), ends


def read_bag(path):
    """The messages' bytes and the damage, or no messages and the refusal."""
    try:
        with open_bag(path) as bag:
            found = [message.data for message in bag.iterate_messages()]
            assert len(found) == bag.counts.total() > 0
            return found, bag.corruption
    except UserError as error:
        return [], str(error)


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_a_bag_reads_under_the_graphs_own_names(tmp_path, storage):
    others = [
        (name, get_stamp_ns(9), create_status(get_stamp_ns(9), "hello"))
        for name in ("/diagnostics", "/other/mode")
    ]
    with open_bag(write_bag(tmp_path / "bag", create_states(range(5)) + others, storage)) as bag:
        assert (bag.namespace, bag.corruption) == ("/aloha", "")
        assert set(bag.topics) == {STATES, "/diagnostics", "/other/mode"}
        for _ in range(2):
            assert [bag.decode(m).position[0] for m in bag.iterate_messages([STATES])] == [
                1,
                2,
                3,
                4,
                5,
            ]
        assert bag.read_first("/diagnostics").status[0].message == "hello"
        with pytest.raises(
            UserError,
            match=r"no messages on mode, policy/step; it has /diagnostics, /other/mode, follower/",
        ):
            bag.require_topics(STATES, "mode", "policy/step")


@pytest.mark.parametrize("compression", list(CompressionType))
def test_an_mcap_file_cut_at_any_byte_keeps_every_closed_chunk(tmp_path, compression):
    complete, ends = create_chunked_mcap(10, compression)
    expected, path = serialize_states(range(10)), tmp_path / "cut.mcap"
    for size in [*range(0, len(complete), 7), len(complete) - 1]:
        path.write_bytes(complete[:size])
        found, message = read_bag(tmp_path)
        assert "cut or never closed" in message
        assert found == expected[: len(found)]
        assert len(found) >= 5 * sum(end <= size for end in ends)
    path.write_bytes(complete)
    assert read_bag(path) == (expected, "")


def test_zeros_left_by_a_power_cut_are_not_messages(tmp_path):
    complete, ends = create_chunked_mcap(10)
    for size in (ends[0], ends[0] + 600):
        (tmp_path / "cut.mcap").write_bytes(complete[:size] + bytes(9000))
        found, message = read_bag(tmp_path)
        assert found == serialize_states(range(5)) and "up to 0.1 s" in message


def test_a_cut_sqlite_file_gives_only_true_messages(tmp_path):
    complete = next(write_bag(tmp_path / "bag", create_states(range(200)), "SQLITE3").glob("*.db3"))
    data, expected, path = complete.read_bytes(), serialize_states(range(200)), tmp_path / "cut.db3"
    for size in [*random.Random(0).sample(range(len(data)), 100), len(data) - 1]:
        path.write_bytes(data[:size])
        found, message = read_bag(path)
        assert "cut or never closed" in message
        assert found == expected[: len(found)]
    assert len(found) > 150


def test_corruption_within_a_closed_file_is_an_error(tmp_path):
    complete, ends = create_chunked_mcap(15)
    corrupt = bytearray(complete)
    corrupt[ends[0] + 500] ^= 1
    (tmp_path / "bag.mcap").write_bytes(corrupt)
    assert f"corrupt after byte {ends[0]}" in read_bag(tmp_path)[1]


def test_files_are_read_in_order_of_time_and_a_lost_one_is_noticed(tmp_path):
    directory = write_bag(tmp_path / "bag", create_states(range(3)))
    later = next(write_bag(tmp_path / "later", create_states(range(3, 5))).glob("*.mcap"))
    later.rename(directory / "a.mcap")
    assert read_bag(directory) == (serialize_states(range(5)), "")
    next(directory.glob("bag*.mcap")).unlink()
    assert "holds 2 of the 3 messages" in read_bag(directory)[1]


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize("mode", ["FILE", "MESSAGE"])
def test_both_compression_modes_of_rosbag2_are_read(tmp_path, storage, mode):
    directory = write_bag(tmp_path / "bag", create_states(range(5)), storage, compression=mode)
    file_names = sorted(path.name for path in directory.iterdir())
    assert any(name.endswith(".zstd") for name in file_names) == (mode == "FILE")
    assert read_bag(directory) == (serialize_states(range(5)), "")
    assert sorted(path.name for path in directory.iterdir()) == file_names


def test_a_truncated_compressed_file_keeps_its_first_messages(tmp_path):
    compressed = zstandard.compress(create_chunked_mcap(2000)[0])
    (path := tmp_path / "bag.mcap.zstd").write_bytes(compressed[: len(compressed) * 2 // 3])
    found, message = read_bag(path)
    assert "cut or never closed" in message and found == serialize_states(range(len(found))) != []
    path.write_text("some notes, and no zstd frame")
    assert "is not a readable zstd file" in read_bag(path)[1]


def test_macos_metadata_files_are_skipped(tmp_path):
    directory = write_bag(tmp_path / "bag", create_states([0]))
    (directory / "._bag.mcap").write_bytes(b"\0\5\x16\7Mac OS X")
    assert read_bag(directory) == (serialize_states([0]), "")


def test_spare_bytes_are_ignored_and_missing_ones_are_an_error(tmp_path):
    with open_bag(write_bag(tmp_path / "bag", create_states([6]))) as bag:
        message = next(bag.iterate_messages())
        assert bag.decode(message._replace(data=message.data + bytes(400))).position[0] == 7
        with pytest.raises(UserError, match=f"on {STATES} does not read as"):
            bag.decode(message._replace(data=message.data[:-20]))


def test_an_unreadable_bag_gets_an_error_with_the_cause(tmp_path):
    newer = [
        *create_states([0]),
        ("settings", get_stamp_ns(0), create_status(get_stamp_ns(0), "", format_version=2)),
    ]
    assert "format version 2" in read_bag(write_bag(tmp_path / "newer", newer))[1]
    assert "holds no messages" in read_bag(write_bag(tmp_path / "empty", []))[1]
    assert "No such file" in read_bag(tmp_path / "absent")[1]
    assert "is not a bag" in read_bag(tmp_path)[1]
    (tmp_path / "notes.mcap").write_text("some notes")
    assert "is not an MCAP file" in read_bag(tmp_path)[1]
