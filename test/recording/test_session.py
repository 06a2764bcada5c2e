"""A recording session on an integer clock, controlled by the leaders' grippers."""

from itertools import count

import h5py
import numpy as np
import pytest
from support.constants import TICK_NS, get_tick
from support.episode_variants import create_rig
from support.streams import RIG, Streams

from aloha_act import open_episode
from aloha_act.common.errors import UserError
from aloha_act.datasets.directory import EpisodeDirectory
from aloha_act.evaluation.lockstep import create_simulated_rig
from aloha_act.recording.recorder import Recorder
from aloha_act.recording.session import RecordingSession
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.modes import Mode, ModeStatus
from aloha_act.robot.state import FollowerState
from aloha_act.sim.expert import generate_demonstration
from aloha_act.sim.humanlike import generate_humanlike_demonstration
from aloha_act.sim.operator import ScriptedOperator, generate_gesture
from aloha_act.sim.tasks import TASKS
from aloha_act.sim.trial import SUCCESS, Trial

HOME = np.tile([*RIG.start_pose, 0.0], 2)


@pytest.fixture
def directory(tmp_path):
    with EpisodeDirectory(tmp_path) as directory:
        yield directory


class SessionHarness:
    def __init__(self, directory, rig=RIG, **options):
        self.recorder = Recorder(directory, rig.model_copy(update={"cameras": {}}), "jpeg", True)
        self.recorder.on_mode(ModeStatus(Mode.TELEOP, 0))
        self.messages, self.tick = [], 0
        self.session = RecordingSession(
            self.recorder, lambda *message: self.messages.append(message), **options
        )

    def get_events(self):
        return [event for event, _ in self.messages if event != "ended"]

    def feed_poses(self, *poses):
        for pose in poses:
            self.tick += 1
            now_ns = self.tick * self.recorder.description.tick_ns
            self.recorder.commands.append(now_ns, pose)
            for side, columns in self.recorder.description.columns.items():
                self.recorder.leaders[side].append(now_ns, pose[columns])
            self.session.on_state(FollowerState(now_ns, pose, pose, pose, get_tick(now_ns)))

    def feed_gesture(self, side):
        self.feed_poses(*generate_gesture(RIG.description, HOME, side), *[HOME] * 50)


@pytest.fixture(autouse=True)
def long_save_timeout(monkeypatch):
    monkeypatch.setattr("aloha_act.recording.session.SAVE_TIMEOUT_S", 60)


def test_twenty_episodes_by_gestures_alone_with_no_false_trigger(directory, monkeypatch):
    """Both tasks by both operators, in turn. The eighth attempt fails, and is discarded."""
    harness, operator, paths = (
        SessionHarness(directory, target_episode_count=20),
        ScriptedOperator(RIG, True),
        [],
    )

    def generate_next_path(*_):
        seed = len(paths)
        task = list(TASKS)[seed % 2]
        rig = create_simulated_rig(task, None)
        objects = TASKS[task].sample_object_poses(seed)
        humanlike = seed % 4 > 1
        paths.append(
            generate_humanlike_demonstration(rig, objects, seed)
            if humanlike
            else generate_demonstration(rig, objects)
        )
        operator.trial = Trial(seed, SUCCESS * (seed != 7))
        return paths[-1]

    monkeypatch.setattr("aloha_act.sim.operator.generate_demonstration", generate_next_path)
    operator.status, operator.leader_targets = ModeStatus(Mode.TELEOP, 0), HOME
    routine = operator.run_demonstrations(recorded=True, hands_free=True)
    for operator.tick in count():
        operator.is_recording = harness.recorder.is_recording
        assert next(routine) in (None, "sim/reset") and operator.tick < 20_000
        harness.feed_poses(operator.leader_targets)
        if harness.session.is_complete:
            break
    episode_events = ["started", "kept"]
    assert (
        harness.get_events() == episode_events * 7 + ["started", "discarded"] + episode_events * 13
    )
    for index, path in enumerate(paths[:7] + paths[8:]):
        with open_episode(directory.path / f"episode_{index}.hdf5") as episode:
            assert not episode.unfit and episode.by_operator.all()
            # The complete task, and then only rest.
            task = episode.action[np.abs(episode.action - HOME).max(axis=1) > 1e-6]
            assert 0 <= len(task) - len(path) <= 10 and len(episode) - len(task) <= 3
            rest = np.pad(path, ((0, len(task) - len(path)), (0, 0)), "edge")
            assert np.abs(task - rest).max() < 1e-6


def test_undo_restores_a_discarded_episode_and_discards_it_again(directory):
    harness = SessionHarness(directory)
    for side in ("left", "right", "left", "left"):
        harness.feed_gesture(side)
    assert harness.get_events() == ["refused", "started", "discarded", "undone"]
    with open_episode(directory.path / "episode_0.hdf5") as episode:
        assert (episode.outcome, episode.unfit, harness.session.kept_count) == ("kept", "", 1)
        assert len(episode) > 20 and not episode.action[:, 6].any()
        harness.session.handle_service("episode/undo", 0)  # while the file is open
    with open_episode(directory.path / "discarded" / "take_0.h5") as episode:
        assert (episode.outcome, harness.session.kept_count) == ("discarded", 0)
    assert not list(directory.path.glob("*.hdf5"))
    harness.feed_gesture("right")
    with pytest.raises(UserError, match="between episodes"):
        harness.session.handle_service("episode/undo", 0)


def test_gestures_count_only_in_teleop_and_can_be_turned_off(directory):
    stopped, without = SessionHarness(directory), SessionHarness(directory, gestures=False)
    stopped.recorder.on_mode(ModeStatus(Mode.ENGAGING, 1))
    for harness in (stopped, without):
        harness.feed_gesture("right")
        assert not harness.messages


def test_a_fault_is_reported_once_on_the_next_tick(directory):
    harness = SessionHarness(directory)
    harness.feed_gesture("right")
    harness.recorder.on_mode(
        ModeStatus(Mode.FAULT, 1, fault=Fault(FaultCode.HIGH_TEMPERATURE, detail="too hot"))
    )
    harness.feed_poses(HOME, HOME)
    assert harness.messages[1:] == [
        ("flagged", "this episode is flagged: cut short by mode fault: too hot")
    ]


@pytest.mark.parametrize("images", ["jpeg", "raw"])
def test_a_truncated_episode_loses_its_last_frames_and_has_the_outcome_at_that_time(
    directory, images
):
    streams = Streams(directory, images)
    streams.recorder.trial = Trial(0, SUCCESS)
    streams.record_episode(40)
    streams.recorder.trial = Trial(0)  # the gesture has dropped the cube
    streams.feed_ticks(100)
    path = streams.recorder.keep_episode(until_ns=40 * TICK_NS)
    with open_episode(path) as episode:
        assert (episode.outcome, episode.qpos[:, 0].tolist()) == ("success", [*range(10, 40)])
        assert episode.image("top", -1)[-1, -1] == pytest.approx([4 * 38] * 3, abs=3)
    with h5py.File(path) as file:
        assert file["rows"][()] == len(file["stamps/frames/top"]) == 30
        if images == "jpeg":
            jpeg = file["observations/jpeg"]
            assert len(jpeg["bytes/top"]) == jpeg["spans/top"][-1, 1]


@pytest.mark.parametrize(("ticks_behind", "flags"), [(5, ()), (25, ("ticks are missing",))])
def test_a_keep_request_that_overtakes_the_last_ticks_flags_the_episode(
    directory, ticks_behind, flags
):
    harness = SessionHarness(directory)
    harness.feed_poses(HOME)
    harness.session.handle_service("episode/start", harness.tick * TICK_NS)
    harness.feed_poses(*[HOME] * 20)
    harness.session.handle_service("episode/keep", (harness.tick + ticks_behind) * TICK_NS)
    with open_episode(directory.path / "episode_0.hdf5") as episode:
        assert episode.flags == flags


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_only_gripper_of_a_one_arm_rig_starts_and_keeps(directory, side):
    harness = SessionHarness(directory, create_rig([side]))
    poses = np.zeros((120, 7))
    poses[:, 6] = np.interp(np.arange(120), 30 + 7 * np.arange(7), [0, 1, 0, 1, 0, 1, 0])
    harness.feed_poses(*poses, *poses)
    assert harness.get_events() == ["started", "kept"]
    with open_episode(directory.path / "episode_0.hdf5") as episode:
        assert not episode.unfit and episode.action.shape[1] == 7 and not episode.action.any()
