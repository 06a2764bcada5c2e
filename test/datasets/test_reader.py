import h5py
import numpy as np
import pytest
from support.episode_variants import (
    CAMERAS,
    create_motion,
    write_legacy,
    write_native,
    write_trossen,
)

from aloha_act import open_episode
from aloha_act.common.errors import UserError
from aloha_act.datasets.demonstrations import choose_cameras, read_demonstrations
from aloha_act.datasets.discovery import find_episode_paths, find_unrecognized_paths
from aloha_act.datasets.review import reject_episode

BASE = np.arange(12, dtype=np.float32).reshape(6, 2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "episode_0.hdf5"


@pytest.mark.parametrize(
    ("options", "dialect", "rows"),
    [
        ({"sim": True}, "ACT simulator, raw frames", [0, 1, 2, 3, 4, 5]),
        ({}, "ALOHA, raw frames", [0, 0, 1, 2, 3, 4]),
        ({"compress": True}, "ALOHA, padded JPEG", [0, 0, 1, 2, 3, 4]),
        ({"base_action": BASE}, "ALOHA, mobile, raw frames", [0, 0, 1, 2, 3, 4]),
        (
            {"action": np.hstack([create_motion(6), BASE])},
            "ALOHA, mobile, raw frames",
            [0, 0, 1, 2, 3, 4],
        ),
    ],
)
def test_each_dialect_gives_the_same_values_and_colors(path, options, dialect, rows):
    with open_episode(write_legacy(path, **options)) as episode:
        assert (episode.dialect, episode.cameras, episode.gripper) == (dialect, CAMERAS, "legacy")
        np.testing.assert_array_equal(episode.action, create_motion(6))
        np.testing.assert_array_equal(episode.targets, create_motion(6)[rows])
        np.testing.assert_array_equal(episode.base_action, BASE if "mobile" in dialect else None)
        assert episode.image("cam_high", 3)[4, 4] == pytest.approx([255, 0, 0], abs=5)
        assert episode.image("cam_high", 3)[-1, 4] == pytest.approx([24] * 3, abs=2)


@pytest.mark.parametrize("renamed", [False, True])
def test_trossen_files_come_left_first_with_grippers_from_0_to_1(path, renamed):
    with h5py.File(write_trossen(path), "r+") as file:
        for camera in list(file["observations/images"]) * renamed:
            file["observations/images"].move(camera, f"my_{camera}")
    with open_episode(path) as episode:
        assert episode.dialect == "Trossen 2.0 (right arm first), padded JPEG"
        np.testing.assert_array_equal(episode.action, create_motion(6))
        expected = create_motion(6)
        expected[:, [6, 13]] = 1, 0
        np.testing.assert_allclose(episode.qpos, expected, atol=1e-5)
        np.testing.assert_allclose(episode.qvel[:, [6, 13]], 1, rtol=1e-5)
        assert (episode.gripper, episode.action_shift) == ("calibrated", 1)


def test_joint_names_in_a_trossen_file_determine_its_order(path):
    with h5py.File(write_trossen(path), "r+") as file:
        file.attrs["joint_names"] = ["left", "right"]
        stored = file["action"][()]
    with open_episode(path) as episode:
        np.testing.assert_array_equal(episode.action, stored)
        assert episode.dialect == "Trossen 2.0, padded JPEG"


def test_rows_that_share_a_frame_share_its_key(path):
    with open_episode(write_native(path, create_motion(4), frame_tick=[0, 0, 2, 2])) as episode:
        a, b, c, d = (episode.frame_key("cam_high", row) for row in range(4))
        assert a == b != c == d


def create_replacer(name, value):
    def replace_dataset(file):
        del file[name]
        file[name] = value

    return replace_dataset


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda file: file.attrs.update(format_version=3), "needs a newer aloha_act"),
        (lambda file: file.attrs.update(rig="{}"), "followers"),
        (lambda file: file.clear(), "not an ALOHA episode: no /observations/qpos"),
        (lambda file: file.pop("action"), "not an ALOHA episode: no /action"),
        (lambda file: file.pop("observations/jpeg"), "camera 'cam_high' has 0 rows"),
        (
            create_replacer("action", np.zeros((3, 7))),
            r"/action is float64 \(3, 7\), expected 14 numeric columns",
        ),
        (create_replacer("action", np.zeros((2, 14))), "/action has 2 rows, but qpos has 3"),
        (None, "truncated"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(path, corrupt, message):
    write_native(path, create_motion(3))
    if corrupt:
        with h5py.File(path, "r+") as file:
            corrupt(file)
    else:
        path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(UserError, match=rf"^\S+episode_0.hdf5: .*{message}"):
        open_episode(path)


def test_episodes_are_sorted_by_index_and_other_files_are_skipped(tmp_path):
    expected = ["episode_9.hdf5", "episode_10.hdf5", "monday/episode_0.hdf5"]
    unrecognized = ["stats.hdf5", "episode_9 copy.hdf5"]
    hidden = ["._episode_9.hdf5", ".Trash/episode_1.hdf5", "discarded/take_0.h5", "notes.txt"]
    for name in expected + unrecognized + hidden:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "monday" / "loop").symlink_to(tmp_path)
    assert find_episode_paths(tmp_path) == [tmp_path / name for name in expected]
    assert find_unrecognized_paths(tmp_path) == [tmp_path / name for name in unrecognized]


def test_an_empty_directory_is_named(tmp_path):
    with pytest.raises(UserError, match=f"^{tmp_path}: holds no episode_<n>.hdf5$"):
        read_demonstrations(tmp_path, print)


def test_the_dialects_of_a_directory_are_logged(tmp_path):
    write_legacy(tmp_path / "episode_2.hdf5", rows=3)
    write_legacy(tmp_path / "more" / "episode_7.hdf5", compress=True, base_action=BASE)
    first, second = read_demonstrations(tmp_path, (messages := []).append)
    np.testing.assert_array_equal(first.action, create_motion(2)[[0, 0, 1]])
    assert (len(second.qpos), second.frame_sizes["cam_high"]) == (6, (32, 48))
    assert messages[:2] == [
        "Found 1 episode: ALOHA, raw frames",
        "Found 1 episode: ALOHA, mobile, padded JPEG",
    ]
    assert "grippers share one scale" in messages[2] and "not the mobile base" in messages[3]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (write_trossen, "gripper is calibrated, but .* is legacy"),
        (lambda path: write_legacy(path, sim=True), "look is gym, but .* is real"),
        (lambda path: write_legacy(path, cameras=CAMERAS[:2]), "no camera 'cam_right_wrist'"),
    ],
)
def test_conventions_are_not_mixed(tmp_path, write, message):
    write_legacy(tmp_path / "episode_0.hdf5")
    write(tmp_path / "episode_1.hdf5")
    with pytest.raises(UserError, match=f"episode_1.hdf5: .*{message}"):
        choose_cameras(read_demonstrations(tmp_path, print), None)


def test_invalid_files_stop_training_until_they_are_rejected(tmp_path):
    good, truncated, nan, failed_read = (tmp_path / f"episode_{number}.hdf5" for number in range(4))
    truncated.write_bytes(write_legacy(good).read_bytes()[:3000])
    write_legacy(
        nan, action=np.where(create_motion(6) >= create_motion(6)[3, 13], np.nan, create_motion(6))
    )
    write_legacy(failed_read, qpos=np.full((6, 14), -np.pi))
    with pytest.raises(UserError) as error:
        read_demonstrations(tmp_path, print)
    lines = str(error.value).splitlines()
    assert lines[0].startswith(str(truncated)) and "truncated" in lines[0]
    assert lines[1].startswith(str(nan)) and "rows 3 to 5: right_gripper" in lines[1]
    assert lines[2].startswith(str(failed_read)) and "failed servo read" in lines[2]
    for path in (truncated, nan, failed_read):
        reject_episode(path, "broken")
    (demonstration,) = read_demonstrations(tmp_path, (messages := []).append)
    assert demonstration.path == good
    assert "Skipping episode_1.hdf5: it was rejected: broken" in messages
