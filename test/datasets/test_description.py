"""Episodes of other robots than two arms at 50 Hz, and metadata from other versions."""

import json

import cv2
import h5py
import numpy as np
import pytest
from support.constants import JOINT_NAMES, SIDES
from support.episode_variants import (
    create_image,
    create_motion,
    create_rig,
    write_legacy,
    write_native,
)

from aloha_act import open_episode
from aloha_act.common.clock import Stamped
from aloha_act.common.errors import UserError
from aloha_act.common.images import encode_jpeg
from aloha_act.datasets import review
from aloha_act.datasets.annotations import get_annotations_path
from aloha_act.datasets.demonstrations import read_demonstrations
from aloha_act.datasets.export.directory import export_dataset
from aloha_act.datasets.listing import check_episodes
from aloha_act.datasets.playback import get_playable_actions
from aloha_act.datasets.video import JointPlots, write_video
from aloha_act.datasets.writer import EpisodeWriter, Row
from aloha_act.robot.state import FollowerState, Observation

ROW_COUNT = 60
MOTION = create_motion(ROW_COUNT, column_count=7)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "dataset").mkdir()
    return tmp_path / "dataset" / "episode_0.hdf5"


def write_episode(path, sides=("right",), rate_hz=30, **tables):
    tables = {"action": create_motion(ROW_COUNT, column_count=7 * len(sides)), **tables}
    return write_native(path, rig=create_rig(sides, rate_hz), camera="top", **tables)


def edit_json_attribute(path, name, modify):
    with h5py.File(path, "r+") as file:
        modify(values := json.loads(file.attrs[name]))
        file.attrs[name] = json.dumps(values)


@pytest.mark.parametrize(
    ("sides", "rate_hz", "version"), [(SIDES, 50, 1), (SIDES, 30, 1), (["left"], 50, 2)]
)
def test_only_other_joint_groups_need_format_version_2(path, sides, rate_hz, version):
    with h5py.File(write_episode(path, sides, rate_hz)) as file:
        assert (file.attrs["format_version"], file.attrs["rate_hz"]) == (version, rate_hz)
    (demonstration,) = read_demonstrations(path, print)
    assert demonstration.description == create_rig(sides, rate_hz).description


def test_a_file_without_a_description_has_alohas_groups_unless_it_is_version_2(path):
    with h5py.File(write_episode(path, SIDES), "r+") as file:
        del file.attrs["description"]
    for other_path, rate_hz in {path: 30, write_legacy(path.with_name("a.hdf5")): 50}.items():
        with open_episode(other_path) as episode:
            assert episode.description.joint_names == JOINT_NAMES
            assert episode.description.rate_hz == rate_hz
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(UserError, match="no attribute 'description'"):
        open_episode(path)


@pytest.mark.parametrize(
    ("sides", "rate_hz", "text"),
    [
        (SIDES, 30, "left (7 joints), right (7 joints) at 30 Hz"),
        (["left"], 30, "left (7 joints) at 30 Hz"),
        (["right"], 50, "right (7 joints) at 50 Hz"),
    ],
)
def test_mixed_descriptions_are_rejected_with_both_named(path, sides, rate_hz, text):
    write_episode(path)
    write_episode(path.with_name("episode_1.hdf5"), sides, rate_hz)
    with pytest.raises(UserError) as error:
        read_demonstrations(path.parent, print)
    assert f"episode_1.hdf5: its robot is {text}, but that of episode_0.hdf5" in str(error.value)
    assert "is right (7 joints) at 30 Hz;" in str(error.value)
    assert [finding.kind.value for finding in check_episodes(path.parent)[0].findings] == [
        "other convention"
    ]


def test_descriptions_that_differ_only_in_joint_names_are_listed_in_full(path):
    write_episode(path)
    other_path = write_episode(path.with_name("episode_1.hdf5"))
    joints = {"joints": list("abcdefg")}
    edit_json_attribute(other_path, "description", lambda root: root["groups"][0].update(joints))
    with pytest.raises(UserError, match=r"'right_a'.*'right_waist'"):
        read_demonstrations(path.parent, print)


def test_checks_and_trims_use_the_joint_names_and_the_rate(path):
    qpos = MOTION.copy()
    qpos[3, :6] = -np.pi
    qpos[30:33, 2] += [0.3, 0.5, 0.3]  # 0.1 s
    qpos[40:, 6] += 0.5  # the gripper is not checked
    (summary,) = check_episodes(write_episode(path, qpos=qpos))
    assert (summary.seconds, summary.joint_names) == (2, JOINT_NAMES[7:])
    assert [finding.text for finding in summary.findings] == [
        "right_elbow is 0.50 rad from its leader at 1.03 s",
        "interpolated qpos, qvel, effort in row 3: a failed servo read (-pi) on the right arm",
    ]
    assert review.trim_episode(path, 0.5, 1) == range(15, 30)


def test_playback_needs_the_description_of_the_rig(path):
    with open_episode(write_episode(path)) as episode:
        np.testing.assert_array_equal(get_playable_actions(episode, create_rig()), MOTION)
        with pytest.raises(UserError, match=r"with right .* 30 Hz, but the rig has left .* 30 Hz"):
            get_playable_actions(episode, create_rig(["left"]))


def test_the_video_has_the_rate_and_a_plot_for_each_joint(path):
    with open_episode(write_episode(path, action=MOTION[:3])) as episode:
        assert tuple(axes.get_title() for axes in JointPlots(episode)._axes) == JOINT_NAMES[7:]
        write_video(episode, video_path := path.with_suffix(".mp4"))
    assert cv2.VideoCapture(str(video_path)).get(cv2.CAP_PROP_FPS) == 30


def test_the_act_export_rejects_one_arm_and_keeps_another_rate(path, tmp_path):
    with pytest.raises(UserError, match=r"'right_waist'.* needs ALOHA's 14 .* --format lerobot"):
        export_dataset(write_episode(path), tmp_path / "act", "act", print)
    assert not (tmp_path / "act").exists()
    export_dataset(write_episode(path.with_name("a.hdf5"), SIDES), tmp_path / "act", "act", print)
    with open_episode(tmp_path / "act" / "episode_0.hdf5") as episode:
        assert episode.description == create_rig(SIDES).description


def test_the_lerobot_export_follows_the_description(path, tmp_path):
    pytest.importorskip("av")
    parquet = pytest.importorskip("pyarrow.parquet")
    write_native(path, MOTION, rig=create_rig(name="aloha2"))
    export_dataset(path, output_directory := tmp_path / "lerobot", "lerobot", print)
    info = json.loads((output_directory / "meta/info.json").read_text())
    assert (info["fps"], tuple(info["features"]["action"]["names"])) == (30, JOINT_NAMES[7:])
    table = parquet.read_table(output_directory / "data").to_pydict()
    state = np.array(table["observation.state"])
    np.testing.assert_array_equal(state[:, :6], MOTION[:, :6])
    assert not np.allclose(state[:, 6], MOTION[:, 6], atol=0.01)  # converted to `legacy` values
    assert table["timestamp"][30] == 1
    with h5py.File(path, "r+") as file:
        file.attrs["rate_hz"] = 29.97
    with pytest.raises(UserError, match=r"rate_hz is 29\.97, .* needs an integer rate"):
        export_dataset(path, tmp_path / "fractional", "lerobot", print)


@pytest.mark.parametrize("image_format", ["jpeg", "raw"])
def test_each_camera_has_its_own_frame_size(path, image_format):
    sizes, rig, joints = {"top": (32, 48), "angle": (24, 20)}, create_rig(), MOTION[0]
    cameras = {
        name: rig.cameras[name].model_copy(update={"height": height, "width": width})
        for name, (height, width) in sizes.items()
    }
    writer = EpisodeWriter(path, rig.model_copy(update={"cameras": cameras}), image_format)
    frames = {name: Stamped(0, encode_jpeg(create_image(0, sizes[name]), 95)) for name in sizes}
    state = FollowerState(0, joints, joints, joints, tick=0)
    writer.append(Row(Observation(state, frames), joints, (0,), joints))
    writer.close("kept")
    assert read_demonstrations(path, print)[0].frame_sizes == sizes


@pytest.mark.parametrize(
    ("attribute", "get_section"),
    [
        ("rig", lambda rig: rig),
        ("rig", lambda rig: rig["followers"]["right"]["gripper"]),
        ("rig", lambda rig: rig["cameras"]["top"]),
        ("description", lambda description: description),
        ("description", lambda description: description["groups"][0]),
    ],
)
def test_an_unknown_key_in_stored_metadata_is_ignored(path, attribute, get_section):
    with open_episode(write_episode(path)) as episode:
        expected = episode.rig, episode.description
    edit_json_attribute(path, attribute, lambda root: get_section(root).update(new_key=[1]))
    with open_episode(path) as episode:
        assert (episode.rig, episode.description) == expected


def test_reading_does_not_need_the_arm_model_file_of_the_recording_machine(path):
    write_episode(path)
    edit_json_attribute(path, "rig", lambda rig: rig["followers"].update(model="absent.yaml"))
    assert check_episodes(path)[0].findings == []
    assert read_demonstrations(path, print)[0].description == create_rig().description


def test_an_unknown_annotation_key_is_ignored_and_survives_an_edit(path):
    review.trim_episode(write_episode(path), end_s=1)
    sidecar = get_annotations_path(path)
    sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | {"new_key": "value"}))
    with open_episode(path) as episode:
        assert (len(episode), episode.unfit) == (30, "")
    review.reject_episode(path)
    review.trim_episode(path, start_s=0.5)
    stored = json.loads(sidecar.read_text())
    assert (stored["new_key"], stored["trim"]) == ("value", [15, 30]) and stored["rejected"]
