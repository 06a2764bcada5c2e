"""The HDF5 layouts of ALOHA's forks."""

import cv2
import h5py
import numpy as np
import pytest
from support.episode_variants import create_image, create_motion, write_legacy
from support.recordings import read_frames

from aloha_act import open_episode
from aloha_act.common.errors import UserError
from aloha_act.common.video import write_mp4
from aloha_act.datasets.discovery import find_episode_paths
from aloha_act.datasets.listing import check_episodes

ROW_COUNT = 6


@pytest.fixture
def path(tmp_path):
    return tmp_path / "episode_0.hdf5"


def encode_frames(extension=".jpg"):
    """The forks pass RGB frames to OpenCV's BGR encoder."""
    return [cv2.imencode(extension, create_image(row))[1].tobytes() for row in range(ROW_COUNT)]


def write_with_datasets(path, datasets):
    with h5py.File(write_legacy(path, cameras=()), "r+") as file:
        for name, values in datasets.items():
            file.pop(name, None)
            file[name] = values
    return path


def assert_frames(episode, camera, rows):
    for row in rows:
        image = episode.image(camera, row)
        assert image[4, 4] == pytest.approx([255, 0, 0], abs=10)
        assert image[-1, 4] == pytest.approx([8 * row] * 3, abs=3.9)


@pytest.mark.parametrize("is_variable_length", [False, True])
def test_jpeg_strings_are_decoded(path, is_variable_length):
    frames = np.array(encode_frames())
    if is_variable_length:
        frames = np.empty(ROW_COUNT, h5py.vlen_dtype(np.uint8))
        frames[:] = [np.frombuffer(jpeg, np.uint8) for jpeg in encode_frames()]
    with open_episode(write_with_datasets(path, {"observations/images/top": frames})) as episode:
        assert episode.dialect == "ALOHA, JPEG strings"
        assert_frames(episode, "top", range(ROW_COUNT))


@pytest.mark.parametrize("stored_name", [None, "/another/machine/episode_0_top.mp4"])
def test_videos_give_the_frames_and_the_rate(path, tmp_path, stored_name):
    write_mp4(tmp_path / "episode_0_top.mp4", create_image, ROW_COUNT, 25)
    write_with_datasets(path, {"observations/video_paths/top": stored_name} if stored_name else {})
    expected_frames = list(read_frames(tmp_path / "episode_0_top.mp4"))
    (tmp_path / "links").mkdir()
    (link := tmp_path / "links" / "episode_3.hdf5").symlink_to(path)
    for episode_path in (path, link):
        with open_episode(episode_path) as episode:
            assert (episode.cameras, episode.rate_hz) == (("top",), 25)
            assert episode.image("top", 0)[4, 4] == pytest.approx([255, 0, 0], abs=10)
            for row in (1, 4, 5, 2, 2, 3):
                np.testing.assert_array_equal(episode.image("top", row), expected_frames[row])


def test_a_missing_or_short_video_is_named(path, tmp_path):
    write_with_datasets(path, {"observations/video_paths/top": "top.mp4"})
    with pytest.raises(UserError, match=r"top\.mp4 is missing"):
        open_episode(path)
    write_mp4(tmp_path / "top.mp4", create_image, 4, 25)
    with pytest.raises(UserError, match=r"top\.mp4 has 4 rows, but qpos has 6"):
        open_episode(path)


def test_mirrored_and_robotwin_names_are_episodes(tmp_path):
    paths = [tmp_path / f"{name}.hdf5" for name in ("episode0", "episode_0", "mirror_episode_0")]
    for path in paths:
        path.touch()
    assert find_episode_paths(tmp_path) == paths


@pytest.mark.parametrize(
    ("camera", "side"), [("camera_high", "right"), ("camera_wrist_left", "left")]
)
def test_seven_columns_are_one_arm(path, camera, side):
    motion = create_motion(ROW_COUNT, column_count=7)
    write_legacy(path, compress=True, cameras=[camera], qpos=motion, action=motion)
    with open_episode(path) as episode:
        assert [group.name for group in episode.description.groups] == [side]
        np.testing.assert_array_equal(episode.qpos, motion)


def test_a_robotwin_action_is_the_next_position(path):
    motion = create_motion(ROW_COUNT)
    with h5py.File(path, "w") as file:
        for side, start in (("left", 0), ("right", 7)):
            file[f"joint_action/{side}_arm"] = motion[:, start : start + 6]
            file[f"joint_action/{side}_gripper"] = motion[:, start + 6]
        file["observation/head_camera/rgb"] = np.array(encode_frames())
    with open_episode(path) as episode:
        np.testing.assert_array_equal(episode.qpos, motion[:-1])
        np.testing.assert_array_equal(episode.targets, motion[1:])
        assert_frames(episode, "head_camera", range(ROW_COUNT - 1))
        assert "rate is not stored" in episode.describe_unknown_rate()


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("observations/qpos", np.zeros((6, 16)), "expected 14 numeric columns"),
        ("action", np.zeros((6, 20)), "expected 14 numeric columns"),
        ("observations/images/top", np.zeros((6, 8, 8, 3)), "expected uint8 RGB"),
        ("observations/images/top", np.array(encode_frames(".png")), "PNG"),
        ("observations/images/top", np.zeros((6, 1, 4097, 3), np.uint8), "4097x1 pixels"),
    ],
)
def test_a_valid_file_of_another_layout_is_unsupported(path, name, values, message):
    (entry,) = check_episodes(write_with_datasets(path, {name: values}))
    assert entry.findings[0].kind.value == "unsupported" and message in entry.findings[0].text
