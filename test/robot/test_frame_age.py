"""A camera's age limit, as the policy, the recorder and the episode checks apply it."""

import numpy as np
import pytest
from support.constants import get_tick
from support.episode_variants import create_motion, write_native

from aloha_act.datasets.directory import EpisodeDirectory
from aloha_act.datasets.listing import check_episodes
from aloha_act.inference.runner import PolicyRunner
from aloha_act.inference.schedulers.config import SchedulerConfig
from aloha_act.recording.recorder import Recorder
from aloha_act.robot.cameras import StreamSettings, compute_max_frame_ages
from aloha_act.robot.description import ALOHA_DESCRIPTION
from aloha_act.robot.rig import load_rig
from aloha_act.robot.state import FollowerState

MS = 1_000_000


def create_state(stamp_ms):
    return FollowerState(stamp_ms * MS, *np.zeros((3, 14)), get_tick(stamp_ms * MS))


@pytest.mark.parametrize(
    ("fps", "max_age", "expected"),
    [(60, 0.08, 0.08), (50, 0.08, 0.08), (30, 0.08, 0.1333), (30, 0.2, 0.2), (2, 0.08, 0.5)],
)
def test_the_limit_is_four_periods_within_its_bounds(fps, max_age, expected):
    limits = compute_max_frame_ages({"top": StreamSettings(fps=fps)}, max_age)
    assert limits == {"top": pytest.approx(expected, abs=1e-4)}


@pytest.mark.parametrize(
    ("slow_age_ms", "fast_age_ms", "stale_device"),
    [(130, 80, None), (135, 80, "camera slow"), (130, 81, "camera fast")],
)
def test_the_policy_checks_each_camera_against_its_own_limit(
    slow_age_ms, fast_age_ms, stale_device
):
    cameras = {"slow": StreamSettings(fps=30), "fast": StreamSettings(fps=60)}
    runner = PolicyRunner(
        ALOHA_DESCRIPTION, compute_max_frame_ages(cameras, 0.08), SchedulerConfig("ensemble")
    )
    runner.synchronizer.cameras["slow"].append((1000 - slow_age_ms) * MS, b"")
    runner.synchronizer.cameras["fast"].append((1000 - fast_age_ms) * MS, b"")
    fault = runner.step(create_state(1000), []).fault
    assert (fault and fault.device) == stale_device


def test_the_recorder_allows_a_slow_camera_more_than_its_minimum(tmp_path):
    rig = load_rig("aloha1")
    camera = rig.cameras["cam_high"]
    cameras = {"slow": camera.model_copy(update={"fps": 10}), "fast": camera}
    with EpisodeDirectory(tmp_path) as directory:
        recorder = Recorder(directory, rig.model_copy(update={"cameras": cameras}), "jpeg", True)
    synchronizer = recorder.synchronizer
    for stream in synchronizer.cameras.values():
        stream.append(0, b"")
    stale = [
        synchronizer.find_stale_cameras(synchronizer.get_observation(create_state(t)))
        for t in (200, 400, 420)
    ]
    assert stale == [[], ["fast"], ["slow", "fast"]]


@pytest.mark.parametrize(
    ("rig", "age_ticks", "is_stale"),
    [("aloha1", 6, False), ("aloha1", 7, True), ("aloha2", 6, True)],
)
def test_the_episode_checks_use_the_recorded_rate(tmp_path, rig, age_ticks, is_stale):
    frame_ticks = np.maximum(np.arange(30) - age_ticks, 0)
    path = write_native(
        tmp_path / "episode_0.hdf5", create_motion(30), rig=rig, frame_tick=frame_ticks
    )
    kinds = [finding.kind.value for finding in check_episodes(path)[0].findings]
    assert kinds == ["stale samples"] * is_stale
