import h5py
import numpy as np
import pytest
from support.constants import JOINT_NAMES, TICK_NS
from support.episode_variants import create_rig
from support.streams import RIG, Streams

from aloha_act import open_episode
from aloha_act.common.errors import UserError
from aloha_act.datasets.directory import EpisodeDirectory, get_unused_seed
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.modes import Mode, ModeStatus
from aloha_act.robot.state import FollowerState
from aloha_act.sim.trial import Trial


@pytest.fixture
def directory(tmp_path):
    with EpisodeDirectory(tmp_path) as directory:
        yield directory


@pytest.mark.parametrize("images", ["jpeg", "raw"])
def test_a_ramp_is_recorded_with_no_shift_and_a_red_patch_stays_red(directory, images):
    path = Streams(directory, images).record_episode(41).keep_episode()
    ticks = np.arange(10, 51)
    with open_episode(path) as episode:
        assert (episode.qpos == ticks[:, None]).all() and (episode.action == ticks[:, None]).all()
        assert (episode.outcome, episode.unfit, episode.action_shift) == ("kept", "", 0)
        for row, tick in enumerate(ticks[:-1]):
            image = episode.image("top", row).astype(int)
            assert np.abs(image[4, 4] - (255, 0, 0)).max() < 5
            assert np.abs(image[-1, -1] - 4 * (tick - tick % 2)).max() < 3
    with h5py.File(path) as file:
        assert (file["command"][:, 0] == ticks + 0.25).all()
        assert (file["stamps/state"][()] == ticks * TICK_NS).all()
        assert (file["stamps/frames/top"][:4] == np.array([10, 10, 12, 12]) * TICK_NS).all()
        assert tuple(file.attrs["joint_names"]) == JOINT_NAMES


def test_an_older_loader_gets_rgb_from_raw_files_and_an_error_from_jpeg_ones(directory):
    with h5py.File(Streams(directory, "raw").record_episode(5).keep_episode()) as file:
        assert file["/observations/images/top"][0, 4, 4] == pytest.approx([255, 0, 0], abs=5)
    with (
        h5py.File(Streams(directory, "jpeg").record_episode(5).keep_episode()) as file,
        pytest.raises(KeyError),
    ):
        file["/observations/images/"]


def test_a_stopped_camera_flags_the_episode_and_refuses_the_next(directory):
    streams = Streams(directory)
    streams.record_episode(10)
    streams.feed_ticks(40, camera=False)
    with open_episode(streams.recorder.keep_episode()) as episode:
        assert (len(episode), episode.unfit) == (50, "stale samples from camera top")
    with pytest.raises(UserError, match="no recent sample from camera top"):
        streams.recorder.start_episode(streams.tick * TICK_NS)


def test_a_backlog_of_ticks_waits_for_the_samples_that_come_after_it(directory):
    streams = Streams(directory)
    recorder, ticks = streams.record_episode(10), range(20, 110)
    for tick in ticks:
        joints = np.full(14, float(tick))
        recorder.on_state(
            FollowerState(tick * TICK_NS, joints, joints, joints, tick), 110 * TICK_NS
        )
    streams.feed_ticks(len(ticks) + 2, states=False)
    with open_episode(recorder.keep_episode()) as episode:
        assert (len(episode), episode.flags) == (100, ())
        assert (episode.action == episode.qpos).all()


def test_a_stall_and_a_fault_flag_the_episode(directory):
    streams = Streams(directory)
    streams.record_episode(10)
    streams.tick += 20
    streams.feed_ticks(10)
    streams.recorder.on_mode(
        ModeStatus(Mode.FAULT, 0, fault=Fault(FaultCode.OVERLOAD, "left follower", "elbow"))
    )
    streams.feed_ticks(10)
    with open_episode(streams.recorder.keep_episode()) as episode:
        assert len(episode) == 20
        assert "ticks are missing" in episode.flags
        assert "cut short by mode fault: left follower elbow: overload" in episode.flags


def test_an_episode_that_runs_slow_throughout_is_flagged(directory):
    streams = Streams(directory)
    streams.record_episode(4)
    for _ in range(10):
        streams.tick += 1
        streams.feed_ticks(4)
    with open_episode(streams.recorder.keep_episode()) as episode:
        assert episode.unfit == "ticks are missing"


def test_the_wait_before_a_rollout_is_no_gap_and_its_seed_is_not_counted(directory):
    streams = Streams(directory, teleop=False)
    streams.recorder.trial = Trial(seed=1_000_000)
    streams.record_episode(60).on_mode(ModeStatus(Mode.POLICY, streams.tick * TICK_NS))
    streams.feed_ticks(20)
    with open_episode(streams.recorder.keep_episode()) as episode:
        assert (len(episode), episode.flags, episode.seed) == (20, (), 1_000_000)
    assert get_unused_seed(directory.path) == 0


def test_episodes_are_numbered_after_existing_files_and_discards_separately(directory):
    (directory.path / "episode_7.hdf5").write_text("existing data")
    streams = Streams(directory)
    discarded = [
        streams.record_episode(5).discard_episode().relative_to(directory.path).as_posix()
        for _ in range(2)
    ]
    assert discarded == ["discarded/take_0.h5", "discarded/take_1.h5"]
    assert streams.record_episode(5).keep_episode().name == "episode_8.hdf5"
    assert (directory.path / "episode_7.hdf5").read_text() == "existing data"


def test_requests_in_the_wrong_state_are_rejected(directory):
    streams = Streams(directory)
    with pytest.raises(UserError, match="no episode is being recorded"):
        streams.recorder.keep_episode()
    with pytest.raises(UserError, match="an episode is being recorded"):
        streams.record_episode(5).start_episode(0)
    streams.recorder.discard_episode()
    streams.recorder.on_mode(ModeStatus(Mode.IDLE, 0))
    with pytest.raises(UserError, match="mode is 'idle', expected 'teleop'"):
        streams.recorder.start_episode(0)


@pytest.mark.parametrize(("mode", "offset"), [(Mode.TELEOP, 0), (Mode.POLICY, 0.25)])
def test_one_arm_is_recorded_at_30_hz(directory, mode, offset):
    rig = create_rig().model_copy(update={"cameras": RIG.cameras})
    streams = Streams(directory, teleop=mode is Mode.TELEOP, rig=rig)
    streams.recorder.on_mode(ModeStatus(mode, 1))
    path = streams.record_episode(40).keep_episode()
    ticks = np.arange(10, 50)
    with open_episode(path) as episode:
        assert (episode.description, episode.rate_hz, episode.flags) == (rig.description, 30, ())
        assert episode.description.joint_names == JOINT_NAMES[7:]
        np.testing.assert_array_equal(episode.qpos, np.tile(ticks[:, None], 7))
        np.testing.assert_array_equal(episode.action, episode.qpos + offset)
        np.testing.assert_array_equal(episode.read_stamps("stamps/state"), ticks * 33_333_333)
        assert episode.read_stamps("stamps/leaders").shape == (40, 1)
