"""A flag excludes only its own rows of a rollout. In `Streams`, every value equals its tick."""

import h5py
import pytest
from support.streams import Streams

from aloha_act import open_episode
from aloha_act.datasets.demonstrations import read_demonstrations
from aloha_act.datasets.directory import EpisodeDirectory
from aloha_act.datasets.listing import check_episodes
from aloha_act.robot.modes import Mode, ModeStatus


@pytest.fixture
def streams(tmp_path):
    """Yield a rollout whose takeover starts at tick 20."""
    with EpisodeDirectory(tmp_path) as directory:
        streams = Streams(directory, teleop=False)
        streams.record_episode(0)
        feed_mode(streams, Mode.POLICY, 10)
        feed_mode(streams, Mode.TAKEOVER, 0)
        yield streams


def feed_mode(streams, mode, tick_count):
    streams.recorder.on_mode(ModeStatus(mode, streams.tick * streams.tick_ns))
    streams.feed_ticks(tick_count)


def read_correction_ticks(path):
    return [(demo.qpos[0, 0], demo.qpos[-1, 0]) for demo in read_demonstrations(path, print)]


@pytest.mark.parametrize(("mode", "outcome"), [(Mode.FAULT, "kept"), (Mode.PARKING, "interrupted")])
def test_a_correction_survives_the_end_of_the_run_after_a_hand_back(streams, mode, outcome):
    streams.feed_ticks(20)
    feed_mode(streams, Mode.POLICY, 5)
    feed_mode(streams, mode, 5)
    path = streams.recorder.finish_episode(outcome).result()
    assert read_correction_ticks(path) == [(20, 39)]
    (entry,) = check_episodes(path)
    assert entry.flags == (f"cut short by mode {mode.value}",) and not entry.needs_review
    with h5py.File(path, "r+") as file:
        del file["flag_spans"]  # as in a file from before flags had time ranges
    with open_episode(path) as episode:
        assert episode.unfit and episode.flagged.all()


def test_a_fault_during_a_takeover_excludes_the_last_second(streams):
    streams.feed_ticks(70)
    feed_mode(streams, Mode.FAULT, 5)
    assert read_correction_ticks(streams.recorder.keep_episode()) == [(20, 39)]


def test_each_camera_outage_splits_a_correction(streams):
    for _ in range(2):
        streams.feed_ticks(20)
        streams.feed_ticks(40, camera=False)
    streams.feed_ticks(20)
    ranges = read_correction_ticks(streams.recorder.keep_episode())
    assert len(ranges) == 3
    for (first, last), start in zip(ranges, (20, 80, 140), strict=True):
        assert start - 2 <= first <= start + 2 and start + 14 <= last < start + 20
