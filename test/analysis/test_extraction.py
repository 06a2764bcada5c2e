import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from support.constants import SIDE_JOINTS
from support.synthetic_bags import (
    SyntheticRun,
    create_header,
    create_joint_state,
    create_message,
    create_status,
    get_pose,
    get_stamp_ns,
    write_bag,
)

from aloha_act.cli.bag_files import extract
from aloha_act.common.errors import UserError
from aloha_act.datasets.annotations import Annotations, write_annotations
from aloha_act.datasets.reader import open_episode
from aloha_act.robot.rig import load_rig


@pytest.fixture
def run_extract(tmp_path, capsys):
    def run_extract(bag, **options):
        extract(bag, tmp_path / "out", as_json=True, **options)
        return json.loads(capsys.readouterr().out)

    return run_extract


def create_episode_status(tick, state, kept, **fields):
    """Return an `episode/status` message in the middle of `tick`, for `SyntheticRun.extra`."""
    return {
        tick: (
            "episode/status",
            create_status(get_stamp_ns(tick) + 10_000_000, state, kept=kept, **fields),
        )
    }


def test_a_gesture_is_truncated_and_an_undo_is_replayed(tmp_path, run_extract):
    statuses = create_episode_status(20, "recording", 0) | create_episode_status(
        60, "ready", 0, until_ns=get_stamp_ns(41)
    )
    statuses |= create_episode_status(70, "ready", 1, event="undone")
    result = run_extract(
        SyntheticRun(ticks=80, teleop=True, extra=statuses).write(tmp_path / "bag")
    )
    assert [(episode["rows"], episode["outcome"]) for episode in result["episodes"]] == [
        (20, "kept")
    ]
    assert not result["discarded"]


def test_each_episode_has_its_recorded_outcome(tmp_path, run_extract):
    statuses = (
        create_episode_status(0, "ready", 0)
        | create_episode_status(20, "recording", 0)
        | create_episode_status(50, "ready", 1)
    )
    statuses |= (
        create_episode_status(60, "recording", 1)
        | create_episode_status(70, "ready", 1)
        | create_episode_status(80, "recording", 1)
    )
    result = run_extract(
        SyntheticRun(ticks=100, teleop=True, extra=statuses).write(tmp_path / "bag")
    )
    summaries = [
        (episode["rows"], episode["outcome"], episode["flags"]) for episode in result["episodes"]
    ]
    assert summaries == [(30, "kept", []), (19, "interrupted", [])]
    assert len(result["discarded"]) == 1
    with open_episode(result["episodes"][0]["path"]) as episode:
        for row, tick in enumerate(range(21, 51)):
            assert episode.qpos[row] == pytest.approx(get_pose(tick - 5), abs=1e-6)
            assert episode.action[row] == pytest.approx(
                get_pose(tick) + np.repeat([0, 0.01], 7), abs=1e-6
            )
            assert episode.image("top", row).mean() == pytest.approx(tick, abs=0.6)


def test_a_duplicate_episode_is_added_only_if_the_existing_one_is_truncated(tmp_path, run_extract):
    def get_file_names(paths):
        return [Path(path).name for path in paths]

    statuses = (
        create_episode_status(20, "recording", 0)
        | create_episode_status(50, "ready", 1)
        | create_episode_status(55, "recording", 1)
    )
    statuses |= (
        create_episode_status(65, "ready", 2)
        | create_episode_status(70, "ready", 1, event="undone")
        | create_episode_status(80, "recording", 1)
    )
    truncated_bag = SyntheticRun(ticks=100, teleop=True, extra=statuses).write(
        tmp_path / "truncated"
    )
    assert len(run_extract(truncated_bag)["episodes"]) == 2
    write_annotations(tmp_path / "out/episode_0.hdf5", Annotations(trim=(0, 3)))
    repeated = run_extract(truncated_bag)
    assert not repeated["episodes"] and not repeated["discarded"]
    assert get_file_names(repeated["already_held"]) == [
        "episode_0.hdf5",
        "take_0.h5",
        "episode_1.hdf5",
    ]

    statuses |= create_episode_status(110, "ready", 2)
    complete_bag = SyntheticRun(ticks=120, teleop=True, extra=statuses).write(tmp_path / "complete")
    (added,) = run_extract(complete_bag)["episodes"]
    assert (Path(added["path"]).name, added["rows"]) == ("episode_2.hdf5", 30)
    assert get_file_names(run_extract(complete_bag)["already_held"])[-1] == "episode_2.hdf5"
    assert len(list((tmp_path / "out").rglob("*.h*5"))) == 4


def test_another_rigs_episode_with_the_same_ticks_is_not_a_duplicate(tmp_path, run_extract):
    bag = SyntheticRun(ticks=40).write(tmp_path / "bag")
    with h5py.File(run_extract(bag)["episodes"][0]["path"], "r+") as file:
        file["observations/qpos"][:, 0] += 0.1
    assert len(run_extract(bag)["episodes"]) == 1


def test_without_a_recorder_each_rollout_is_an_episode(tmp_path, run_extract):
    modes = {40: ("idle", "stopped"), 50: ("policy", ""), 70: ("fault", "too hot")}
    episodes = run_extract(SyntheticRun(ticks=80, modes=modes).write(tmp_path / "bag"))["episodes"]
    summaries = [(episode["rows"], episode["flags"]) for episode in episodes]
    assert summaries == [(30, []), (20, ["cut short by mode fault: too hot"])]
    with open_episode(episodes[0]["path"]) as episode:
        assert episode.driver == "policy"
        assert episode.action[0] == pytest.approx(get_pose(11), abs=1e-6)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (SyntheticRun(ticks=9), "holds no episode"),
        (
            SyntheticRun(
                ticks=40, no_frames=range(1, 40), modes={10: ("idle", ""), 20: ("policy", "")}
            ),
            "camera top",
        ),
        (
            SyntheticRun(ticks=20, teleop=True, without=("leader/left/joint_states",)),
            "on leader/left/",
        ),
    ],
)
def test_a_bag_without_an_episode_raises_an_error_with_the_cause(
    tmp_path, run_extract, run, message
):
    with pytest.raises(UserError, match=message):
        run_extract(run.write(tmp_path / "bag"))


def write_trossen_bag(
    path, encoding="rgb8", width=32, failed_reads=(), image_topic="image_rect_raw"
):
    """Write one second at 100 Hz. Each arm joint's magnitude is the sample index / 1000."""
    pixel = {"bgr8": [0, 0, 250], "yuv422_yuy2": [81, 90, 81, 240]}.get(encoding, [250, 0, 0])
    row = np.array(
        pixel * (width * (2 if len(pixel) == 4 else 3) // len(pixel)) + [9] * 4, np.uint8
    )
    joint_names = ["left_finger", "right_finger", *SIDE_JOINTS]
    messages = []
    for sample_index in range(100):
        now_ns = get_stamp_ns(0) + sample_index * 10_000_000 + 1_000_000
        if sample_index % 2 == 0:
            size = 24, width, encoding, 0, len(row)
            image = create_message(
                "sensor_msgs/Image", create_header(now_ns), *size, np.tile(row, 24)
            )
            messages.append((f"/cam_high/camera/color/{image_topic}", now_ns, image))
        for arm in ("follower_left", "follower_right", "leader_left", "leader_right"):
            gripper = 1.6214 if "follower" in arm else 0.3873  # open, and half open
            position = [0, 0, *[sample_index / 1000 * (1 if "left" in arm else -1)] * 6, gripper]
            position = [-np.pi] * 9 if (arm, sample_index) in failed_reads else position
            messages.append(
                (
                    f"/{arm}/joint_states",
                    now_ns,
                    create_joint_state(now_ns, position, joint_names),
                )
            )
    return write_bag(path, messages, "SQLITE3")


@pytest.fixture
def rig(tmp_path):
    values = load_rig("aloha2").model_dump(mode="json", exclude_none=True)
    values["cameras"] = {"cam_high": values["cameras"]["cam_high"] | {"width": 32, "height": 24}}
    (tmp_path / "rig.yaml").write_text(yaml.safe_dump(values))
    return str(tmp_path / "rig.yaml")


@pytest.mark.parametrize("encoding", ["rgb8", "bgr8", "yuv422_yuy2"])
def test_trossens_topics_become_a_calibrated_episode(tmp_path, run_extract, rig, encoding):
    (summary,) = run_extract(write_trossen_bag(tmp_path / "bag", encoding), rig=rig)["episodes"]
    assert (summary["rows"], summary["outcome"], summary["flags"]) == (49, "kept", [])
    with open_episode(summary["path"]) as episode:
        angle = 0.021  # row 10 is tick 11, at 220 ms: sample 21 is the latest at that time
        assert episode.qpos[10] == pytest.approx([*[angle] * 6, 1, *[-angle] * 6, 1])
        assert episode.action[10] == pytest.approx([*[angle] * 6, 0.5, *[-angle] * 6, 0.5])
        assert np.abs(episode.image("cam_high", 10).astype(int) - [250, 0, 0]).max() < 8


def test_the_newer_realsense_topic_name_is_read(tmp_path, run_extract, rig):
    bag = write_trossen_bag(tmp_path / "bag", image_topic="image_raw")
    assert [episode["rows"] for episode in run_extract(bag, rig=rig)["episodes"]] == [49]


def test_failed_reads_of_trossens_driver_are_excluded(tmp_path, run_extract, rig):
    failed_reads = {("follower_left", index) for index in range(20, 60)} | {("leader_right", 75)}
    (summary,) = run_extract(
        write_trossen_bag(tmp_path / "bag", failed_reads=failed_reads), rig=rig
    )["episodes"]
    assert "ticks are missing" in summary["flags"] and summary["rows"] < 35
    with h5py.File(summary["path"]) as file:
        for name in ("observations/qpos", "action", "command"):
            assert file[name][()].min() > -0.11


def test_a_trossen_bag_that_does_not_match_the_rig_is_rejected(tmp_path, run_extract, rig):
    wide_bag = write_trossen_bag(tmp_path / "wide", width=48)
    with pytest.raises(UserError, match="give --rig"):
        run_extract(wide_bag)
    with pytest.raises(UserError, match="48x24, but the rig file says 32x24"):
        run_extract(wide_bag, rig=rig)
    with pytest.raises(UserError, match="no messages on /cam_low/camera/color/image_rect_raw"):
        run_extract(wide_bag, rig="aloha2")
    with pytest.raises(UserError, match="unknown encoding 'mono8'"):
        run_extract(write_trossen_bag(tmp_path / "mono", "mono8"), rig=rig)
    assert not list((tmp_path / "out").iterdir())
