"""Episode files under kills, a full disk and a stalled disk."""

import json
import os
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.streams import Streams

from aloha_act import open_episode
from aloha_act.common.errors import UserError
from aloha_act.datasets.directory import EpisodeDirectory
from aloha_act.datasets.journal import JournaledFile
from aloha_act.recording import write_queue

MOUNT_NAMESPACE_COMMAND = ["unshare", "--mount", "--map-root-user"]


def run_fault_scenario(fault, directory, prefix=()):
    command = [*prefix, sys.executable, "-m", "support.disk_faults", fault, directory]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))


def count_valid_rows(path, outcome):
    """Assert that each row holds its tick and its frame, and return the row count."""
    with open_episode(path) as episode:
        ticks = int(episode.qpos[0, 0]) + np.arange(len(episode))
        assert (episode.qpos == ticks[:, None]).all() and (episode.action == ticks[:, None]).all()
        for row in (0, -3):
            gray = 4 * ((ticks[row] - ticks[row] % 2) % 60)
            assert episode.image("top", row)[-1, -1] == pytest.approx([gray] * 3, abs=3)
        assert episode.outcome == outcome
        return len(episode)


def test_a_kill_loses_at_most_half_a_second_and_numbering_resumes(tmp_path):
    journal_count = 0
    for index, queued_row_count in enumerate(run_fault_scenario("record_with_kills", tmp_path)):
        with EpisodeDirectory(tmp_path / str(index)) as directory:
            journal_count += b"JOURNAL1" in directory.partial_path.read_bytes()[-20:]
            assert directory.recover_partial_episode() == directory.path / "episode_1.hdf5"
            assert count_valid_rows(directory.path / "episode_0.hdf5", "kept") == 5
            assert queued_row_count - 25 - 5 <= count_valid_rows(
                directory.path / "episode_1.hdf5", "interrupted"
            )
    assert journal_count >= 3  # kills that interrupted a journal's application
    with EpisodeDirectory(tmp_path / "0") as directory:
        assert Streams(directory).record_episode(5).keep_episode().name == "episode_2.hdf5"


def test_a_full_disk_keeps_the_written_rows_and_recording_resumes_with_free_space(tmp_path):
    if subprocess.run(
        [*MOUNT_NAMESPACE_COMMAND, "mount", "-t", "tmpfs", "none", tmp_path]
    ).returncode:
        pytest.skip("NOT TESTED: a full disk, because no tmpfs may be mounted here")
    first, truncated, failed, free, after = run_fault_scenario(
        "record_to_full_disk", tmp_path, MOUNT_NAMESPACE_COMMAND
    )
    assert (first, free, after) == ("episode_0.hdf5", 0, "episode_2.hdf5")
    assert "No space left on device; the earlier rows are in " in truncated
    assert truncated.endswith("episode_1.hdf5") and failed.endswith("discarded/take_0.h5")
    assert count_valid_rows(tmp_path / "data" / first, "kept") == 30
    assert count_valid_rows(tmp_path / "data" / "episode_1.hdf5", "interrupted") >= 25
    assert count_valid_rows(tmp_path / "data" / after, "kept") == 30


@pytest.fixture
def disk_writable(monkeypatch):
    """Writes block while this event is cleared."""
    writable, write = threading.Event(), os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda *arguments: writable.wait() and write(*arguments))
    yield writable
    writable.set()


def test_a_stalled_disk_does_not_block_and_lost_rows_are_counted(
    tmp_path, disk_writable, monkeypatch
):
    monkeypatch.setattr(write_queue, "MAX_QUEUED_BYTES", write_queue.ROW_BYTES * 100)
    monkeypatch.setattr(
        "aloha_act.recording.recorder.MAX_QUEUED_BYTES", write_queue.ROW_BYTES * 100
    )
    with EpisodeDirectory(tmp_path) as directory:
        streams = Streams(directory, live=True)
        first = streams.record_episode(30).finish_episode("kept")
        recorder = streams.record_episode(300)  # begins with the first still unwritten
        tracemalloc.start()
        streams.feed_ticks(600)  # until the streams' own histories are full
        allocated_bytes = tracemalloc.get_traced_memory()[0]
        streams.feed_ticks(400)
        assert tracemalloc.get_traced_memory()[0] - allocated_bytes < 50_000  # a row is over 1 kB
        tracemalloc.stop()
        assert recorder.flags == ["the disk is too slow"]
        second = recorder.finish_episode("kept")
        with pytest.raises(UserError, match="still busy"):
            streams.record_episode(1)
        assert not first.done()

        disk_writable.set()
        assert count_valid_rows(first.result(), "kept") == 30
        with open_episode(second.result()) as episode:
            assert episode.flags == ("the disk is too slow", f"{1300 - len(episode)} rows are lost")
        assert count_valid_rows(streams.record_episode(30).keep_episode(), "kept") == 30


def test_offline_a_full_queue_blocks_and_loses_no_rows(tmp_path, monkeypatch):
    with EpisodeDirectory(tmp_path) as directory:
        recorder = (streams := Streams(directory)).record_episode(0)
        monkeypatch.setattr(write_queue, "BLOCKING_LIMIT_BYTES", write_queue.ROW_BYTES * 3)
        streams.feed_ticks(100)
        assert count_valid_rows(recorder.keep_episode(), "kept") == 100


def test_a_journaled_file_reads_what_was_written_and_shows_it_only_once_committed(tmp_path):
    generator, expected, committed = np.random.default_rng(0), bytearray(), b""
    with JournaledFile(path := tmp_path / "file") as file:
        for step in range(200):
            offset, data = int(generator.integers(len(expected) + 1)), generator.bytes(40)
            file.seek(offset)
            file.write(data)
            expected[offset : offset + len(data)] = data
            file.seek(0)
            assert file.read(len(expected)) == expected
            if step % 10 == 9:
                file.commit()
                committed = bytes(expected)
            assert path.read_bytes().startswith(committed)
    assert path.read_bytes() == expected


def test_an_unreadable_partial_file_is_discarded_not_deleted(tmp_path):
    with EpisodeDirectory(tmp_path) as directory:
        directory.partial_path.write_bytes(b"\x89HDF")
        assert directory.recover_partial_episode().read_bytes() == b"\x89HDF"


def test_a_directory_has_one_writer(tmp_path):
    with EpisodeDirectory(tmp_path), pytest.raises(UserError, match="another recorder"):
        EpisodeDirectory(tmp_path)
