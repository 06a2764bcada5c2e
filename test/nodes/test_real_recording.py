"""Record, train and roll out on the live graph, with a real recording as the input.

The recording's videos loop through the camera nodes, synchronized to the monotonic clock. Row i of
the recording is therefore due whenever that clock, in ticks, is i modulo the row count.
"""

import json
import os
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml
from support.graph import Graph, run_cli
from support.recordings import get_video_paths, load_joint_tables, needs_recordings, read_frames
from support.virtual_rig import VirtualRigFixture

from aloha_act import load_policy, open_episode
from aloha_act.datasets import schema
from aloha_act.datasets.review import trim_episode
from aloha_act.robot.rig import load_rig
from aloha_act.ros.priority import SERVO_PRIORITY
from aloha_act.training.recipe import load_recipe

pytestmark = needs_recordings

RECORDING_NAME = "static_ziploc_slide"
TICK_NS = 20_000_000
ENCODER_RESOLUTION_RAD = 2 * np.pi / 4096
SIDE_COLUMNS = {"left": slice(0, 7), "right": slice(7, 14)}
ARM_COLUMNS = [column for column in range(14) if column % 7 != 6]
TRAINING_STEPS = 100
ENVIRONMENT = {"ROS_PYTHON_CHECK_FIELDS": "0"}  # as in production; the checks cost CPU time


@contextmanager
def raise_priorities(graph):
    """Where permitted, schedule the virtual servos first, then `graph`, then other sessions.

    Linux gives each session an equal CPU share, and four video cameras need more than half a core.
    """
    with suppress(OSError):
        Path(f"/proc/{graph.launcher.pid}/autogroup").write_text("-20")

    def set_policy(policy, priority):
        for thread in Path("/proc/self/task").iterdir():
            with suppress(PermissionError, ProcessLookupError):
                os.sched_setscheduler(int(thread.name), policy, os.sched_param(priority))

    set_policy(os.SCHED_RR, SERVO_PRIORITY)
    try:
        yield
    finally:
        set_policy(os.SCHED_OTHER, 0)


@contextmanager
def open_lab(directory):
    """Yield virtual servos whose rig file has the recording's four videos as its cameras."""
    with VirtualRigFixture(directory) as lab:
        cameras = {
            name: {"driver": "video", "path": str(path), "fps": 50, "synchronized": True}
            for name, path in get_video_paths(RECORDING_NAME).items()
        }
        lab.rig.write_text(
            yaml.safe_dump(yaml.safe_load(lab.rig.read_text()) | {"cameras": cameras})
        )
        yield lab


def get_loop_start_tick(row_count, margin_ticks):
    """Return the first tick, `margin_ticks` or more from now, at which the videos show frame 0."""
    return -(-(time.monotonic_ns() // TICK_NS + margin_ticks) // row_count) * row_count


def sleep_until_tick(tick):
    time.sleep(max(tick * TICK_NS - time.monotonic_ns(), 0) / 1e9)


def convert_to_leader_angles(actions, rig_path):
    """Return `actions` with each gripper opening replaced by its leader servo's angle."""
    angles, leaders = actions.astype(float), load_rig(rig_path).leaders
    for column, gripper in ((6, leaders.left.gripper), (13, leaders.right.gripper)):
        angles[:, column] = gripper.closed + angles[:, column] * (gripper.open - gripper.closed)
    return angles


def move_leaders(lab, angles):
    lab.leader_targets = {
        f"leader_{side}": angles[columns] for side, columns in SIDE_COLUMNS.items()
    }


@pytest.fixture(scope="module")
def source():
    return load_joint_tables(RECORDING_NAME)


@pytest.fixture(scope="module")
def recorded(source, tmp_path_factory):
    """The live episode. If the host stalls, playback is late too, so it is recorded again."""
    for _ in range(3):
        result = record_playback(source, tmp_path_factory.mktemp("teleop"))
        with open_episode(result.path) as episode:
            if len(episode) == len(source["action"]):
                break
    return result


def record_playback(source, directory):
    """Return the live episode, trimmed to the playback, and the time at which playback began."""
    with (
        open_lab(directory) as lab,
        Graph(directory, "teleop", environment=ENVIRONMENT, rig=lab.rig, dataset="data") as graph,
        raise_priorities(graph),
    ):
        angles = convert_to_leader_angles(source["action"], lab.rig)
        lab.engage_teleop(graph)
        lab.is_oscillating = False
        move_leaders(lab, angles[0])
        start_tick = get_loop_start_tick(len(angles), margin_ticks=50)
        sleep_until_tick(start_tick - 25)
        graph.wait_until(lambda: graph.call_service("episode/start").success)
        teleop_status = graph.status
        for row, row_angles in enumerate(angles):
            sleep_until_tick(start_tick + row - 0.5)  # Lab moves its servos every half tick
            move_leaders(lab, row_angles)
        graph.wait_ticks(5)
        assert graph.call_service("episode/keep").success
        graph.wait_until((path := directory / "data" / "episode_0.hdf5").exists)
        assert graph.status == teleop_status and graph.status.mode.value == "teleop"
        lab.assert_safe()
    start_ns = start_tick * TICK_NS + time.time_ns() - time.monotonic_ns()
    with open_episode(path) as episode:
        source_rows = (episode.read_stamps(schema.STATE_STAMPS) - start_ns) // TICK_NS
    trim_episode(path, *np.searchsorted(source_rows, [0, len(angles)]) / 50)
    return SimpleNamespace(path=path, rig_path=lab.rig, start_ns=start_ns)


@pytest.fixture(scope="module")
def checkpoint(recorded, tmp_path_factory):
    """The `fast` recipe, shortened, and without ImageNet weights since tests have no network."""
    directory = tmp_path_factory.mktemp("training")
    recipe = load_recipe("fast").model_dump(mode="json") | {"backbone_weights": "none"}
    (recipe_path := directory / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    options = "--out", directory / "policy", "--recipe", recipe_path, "--steps", TRAINING_STEPS
    result = run_cli("train", recorded.path.parent, *options)
    assert result.returncode == 0, result.stderr
    return directory / "policy"


@pytest.fixture(scope="module")
def rollout(source, checkpoint, tmp_path_factory):
    """The bag of a live rollout, and the follower servos' angles at each row of the videos."""
    directory, row_count = tmp_path_factory.mktemp("rollout"), len(source["qpos"])
    with (
        open_lab(directory) as lab,
        Graph(
            directory, "rollout", environment=ENVIRONMENT, rig=lab.rig, policy=checkpoint, bag="bag"
        ) as graph,
        raise_priorities(graph),
    ):
        graph.wait_for_mode("idle", "at the start pose")
        start_tick = get_loop_start_tick(row_count, margin_ticks=1)
        sleep_until_tick(start_tick + 1)  # frame 0 has arrived by then
        graph.wait_until(lambda: graph.call_service("mode/policy").success)
        positions = []
        for row in range(row_count):
            sleep_until_tick(start_tick + row)
            positions.append(np.hstack([lab.position[f"follower_{side}"] for side in SIDE_COLUMNS]))
        assert graph.status.mode.value == "policy", graph.status
        assert graph.call_service("mode/stop").success
        graph.wait_ticks(25)  # for the bag to receive the last messages
        lab.assert_safe()
    return SimpleNamespace(bag=directory / "bag", positions=np.array(positions))


def test_the_episode_is_unflagged_and_fit_for_training(recorded):
    result = run_cli("episodes", "check", recorded.path, "--json")
    (entry,) = json.loads(result.stdout)["episodes"]
    assert (entry["flags"], entry["outcome"], entry["unfit"]) == ([], "kept", "")
    # A busy host can cause these two advisory findings. The recorder flags any over 0.2 s.
    assert {finding["kind"] for finding in entry["findings"]} <= {"timing gap", "stale samples"}


def test_actions_match_the_source_within_the_encoder_resolution_and_one_tick(source, recorded):
    with open_episode(recorded.path) as episode:
        source_rows = (episode.read_stamps(schema.STATE_STAMPS) - recorded.start_ns) // TICK_NS
        angles = convert_to_leader_angles(episode.action, recorded.rig_path)
    expected = convert_to_leader_angles(source["action"], recorded.rig_path)
    assert len(angles) >= 0.9 * len(expected)  # the recorder flags an episode with fewer
    candidates = expected.take(source_rows[:, None] + [-1, 0, 1], axis=0, mode="clip")
    errors = np.abs(candidates - angles[:, None]).min(axis=1)
    print(f"largest action error: {errors.max():.5f} rad in {len(errors)} rows")
    np.testing.assert_array_less(errors, ENCODER_RESOLUTION_RAD)


def test_each_camera_recorded_the_source_frame_of_its_stamp(recorded):
    with open_episode(recorded.path) as episode:
        assert len(episode.cameras) == 4
        for camera, video_path in get_video_paths(RECORDING_NAME).items():
            stamps = episode.read_stamps(f"{schema.FRAME_STAMPS}/{camera}")
            frame_indices = np.rint((stamps - recorded.start_ns) / TICK_NS).astype(int)
            source_frames = np.array(list(read_frames(video_path, (80, 60))), np.int16)
            for row in range(10, len(episode), 40):
                image = episode.image(camera, row)
                assert image.shape == (480, 640, 3)
                image = cv2.resize(image, (80, 60), interpolation=cv2.INTER_AREA)
                errors = np.abs(source_frames - image).mean(axis=(1, 2, 3))
                # JPEG compression makes adjacent frames of a still scene indistinguishable.
                assert errors[frame_indices[row]] < min(1, errors.min() + 0.05), (camera, row)


def test_the_policy_predicts_the_source_actions_better_than_holding_still(
    source, recorded, checkpoint
):
    policy, policy_errors, baseline_errors = load_policy(checkpoint), [], []
    with open_episode(recorded.path) as episode:
        source_rows = (episode.read_stamps(schema.STATE_STAMPS) - recorded.start_ns) // TICK_NS
        for row in range(0, len(episode), 20):
            images = {camera: episode.image(camera, row) for camera in episode.cameras}
            chunk = policy.predict(episode.qpos[row], images)
            expected = source["action"].take(
                source_rows[row] + np.arange(len(chunk)), 0, mode="clip"
            )
            policy_errors.append(np.abs(chunk - expected).mean())
            baseline_errors.append(np.abs(episode.qpos[row] - expected).mean())
    error, baseline_error = np.mean(policy_errors), np.mean(baseline_errors)
    print(f"chunk error: {error:.4f}; holding still: {baseline_error:.4f}")
    assert error < baseline_error / 2


def test_the_rollout_follows_the_recording_within_a_tenth_of_a_radian(source, rollout):
    positions, expected = rollout.positions[:, ARM_COLUMNS], source["qpos"][:, ARM_COLUMNS]
    error, baseline_error = (
        np.abs(values - expected).mean() for values in (positions, positions[0])
    )
    print(f"rollout error: {error:.4f} rad; holding still: {baseline_error:.4f} rad")
    assert error < 0.1 and error < baseline_error / 2


def test_the_bag_reruns_exactly(rollout):
    summary = json.loads(run_cli("bag", "rerun", rollout.bag, "--json").stdout)
    assert summary["ticks"] >= 0.8 * len(rollout.positions)
    assert (summary["rollouts"], summary["one_sided"], summary["incomplete"]) == (1, 0, 0)
    assert summary["max_difference"] == 0
