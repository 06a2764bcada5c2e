import json
from importlib.util import find_spec

import cv2
import h5py
import numpy as np
import pytest
from support.episode_variants import (
    CAMERAS,
    create_image,
    create_motion,
    write_legacy,
    write_native,
    write_trossen,
)

from aloha_act import open_episode
from aloha_act.common.errors import UserError
from aloha_act.datasets.export import directory
from aloha_act.datasets.review import reject_episode, trim_episode
from aloha_act.robot.rig import load_rig

needs_extra = pytest.mark.skipif(
    not (find_spec("av") and find_spec("pyarrow")), reason="needs the extra 'export'"
)
ARM_COLUMNS = [column for column in range(14) if column % 7 != 6]
TARGETS = create_motion(6)[[0, 0, 1, 2, 3, 4, 2, 2, 3]]  # of the two episodes in `dataset`


@pytest.fixture
def dataset(tmp_path):
    """Real padded JPEGs: six rows, a rejected episode, and rows 2 to 4 of one in a subdirectory."""
    dataset = tmp_path / "cups"
    write_legacy(dataset / "episode_3.hdf5", compress=True)
    reject_episode(write_legacy(dataset / "episode_4.hdf5", compress=True))
    trim_episode(write_legacy(dataset / "more" / "episode_9.hdf5", compress=True), 0.04, 0.1)
    return dataset


def run_export(dataset, format_name="act", **options):
    directory.export_dataset(
        dataset,
        output_directory := dataset.with_name(f"{dataset.name}_{format_name}"),
        format_name,
        print,
        **options,
    )
    return output_directory


def test_the_act_layout_is_raw_gapless_equal_in_length_and_unshifted(dataset):
    output_directory = run_export(dataset)
    assert sorted(path.name for path in output_directory.iterdir()) == [
        "episode_0.hdf5",
        "episode_1.hdf5",
    ]
    for index, rows in enumerate([[0, 1, 2, 3, 4, 5], [2, 3, 4, 4, 4, 4]]):
        with h5py.File(output_directory / f"episode_{index}.hdf5") as file:
            assert not file.attrs["sim"] and file["observations/qvel"].shape == (6, 14)
            np.testing.assert_array_equal(file["action"], create_motion(6)[rows])
            np.testing.assert_array_equal(file["observations/qpos"], create_motion(6)[rows] - 0.001)
            frames = file["observations/images/cam_high"][()].astype(int)
            np.testing.assert_allclose(
                frames[:, ::31], [create_image(r)[::31] for r in rows], atol=3
            )


@pytest.mark.parametrize(
    "write",
    [
        write_legacy,
        write_trossen,
        lambda path: write_legacy(path, base_action=np.ones((6, 2))),
        lambda path: write_native(path, create_motion(6)),
        lambda path: write_native(path, create_motion(6), rig="sim", camera="top"),
    ],
)
def test_exporting_an_export_changes_nothing_and_shifts_once(tmp_path, write):
    (dataset := tmp_path / "data").mkdir()
    write(dataset / "episode_0.hdf5")
    trim_episode(write(path := dataset / "episode_1.hdf5"), start_s=0.04)
    once = run_export(dataset)
    with (
        open_episode(path) as original,
        open_episode(once / path.name) as first,
        open_episode(run_export(once) / path.name) as second,
    ):
        np.testing.assert_array_equal(
            first.targets[:, ARM_COLUMNS], original.targets[:, ARM_COLUMNS]
        )
        np.testing.assert_allclose(first.targets, original.targets, atol=1e-6)
        np.testing.assert_array_equal(second.targets, first.targets)
        np.testing.assert_array_equal(second.qpos, first.qpos)
        np.testing.assert_array_equal(second.base_action, original.base_action)
        assert (second.cameras, second.look) == (original.cameras, original.look)
        camera = original.cameras[0]
        np.testing.assert_array_equal(second.image(camera, 1), original.image(camera, 1))


def test_real_grippers_get_the_values_that_the_older_software_records(tmp_path):
    (dataset := tmp_path / "data").mkdir()
    joints = np.zeros((2, 14))
    joints[1] = 1  # closed, then open
    rig = load_rig("aloha2").model_copy(update={"legacy_gripper": None})
    write_native(dataset / "episode_0.hdf5", joints, rig=rig)
    with pytest.raises(UserError, match="--rig aloha1, aloha2"):
        run_export(dataset)
    with open_episode(run_export(dataset, rig=load_rig("aloha2")) / "episode_0.hdf5") as episode:
        assert episode.gripper == "legacy"
        assert episode.qpos[:, 13] == pytest.approx([-0.08, 1.33], abs=0.01)
    dataset = dataset.rename(dataset.with_name("again"))
    with open_episode(run_export(dataset, rig=load_rig("aloha1")) / "episode_0.hdf5") as episode:
        assert episode.action[0, 6] == pytest.approx((0.6197 + 0.6213) / (1.4910 + 0.6213))


@pytest.mark.parametrize("format_name", ["act", pytest.param("lerobot", marks=needs_extra)])
def test_a_failed_export_leaves_nothing(dataset, format_name):
    with h5py.File(write_legacy(dataset / "episode_5.hdf5", compress=True), "r+") as file:
        file["observations/images/cam_high"][2] = 0
    with pytest.raises(UserError, match=r"episode_5\.hdf5: camera cam_high, row 2"):
        run_export(dataset, format_name)
    assert list(dataset.parent.iterdir()) == [dataset]


def test_what_cannot_be_exported_is_refused(dataset, monkeypatch):
    for output_directory, message in {
        dataset / "copy": "found twice",
        dataset.parent: "already exists",
    }.items():
        with pytest.raises(UserError, match=message):
            directory.export_dataset(dataset, output_directory, "act", print)
    write_legacy(dataset / "episode_5.hdf5", size=(20, 20))
    with pytest.raises(UserError, match=r"episode_5\.hdf5: .* an export holds one size"):
        run_export(dataset)
    monkeypatch.setattr(directory, "find_spec", lambda _: None)
    with pytest.raises(UserError, match=r"pip install -e '\.\[export\]'"):
        run_export(dataset, "lerobot")


@needs_extra
def test_the_lerobot_layout_leads_to_each_row_and_frame(dataset):
    import pyarrow.parquet as pq

    output_directory, key = (
        run_export(dataset, "lerobot", cameras=CAMERAS[:1]),
        "observation.images.cam_high",
    )
    info, stats = (
        json.loads((output_directory / f"meta/{n}.json").read_text()) for n in ("info", "stats")
    )
    assert (info["codebase_version"], info["fps"], info["total_frames"]) == ("v3.0", 50, 9)
    assert pq.read_table(output_directory / "meta/tasks.parquet")["task"].to_pylist() == ["cups"]
    table = pq.read_table(output_directory / "data").to_pydict()
    np.testing.assert_array_equal(table["action"], TARGETS)
    assert (table["index"], table["episode_index"]) == (list(range(9)), [0] * 6 + [1] * 3)
    np.testing.assert_allclose(stats["action"]["std"], TARGETS.std(axis=0), rtol=1e-4)
    with open_episode(dataset / "episode_3.hdf5") as episode:
        frames = np.array([episode.image("cam_high", row) for row in (0, 1, 2, 3, 4, 5, 2, 3, 4)])
    pixels = frames[:, ::4, ::4].reshape(-1, 3) / 255
    for name in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(np.ravel(stats[key][name]), getattr(pixels, name)(axis=0))

    second = pq.read_table(output_directory / "meta/episodes").to_pylist()[1]
    assert (second["dataset_from_index"], second["dataset_to_index"]) == (6, 9)
    file = {name: second[f"videos/{key}/{name}"] for name in ("chunk_index", "file_index")}
    video = cv2.VideoCapture(
        str(output_directory / info["video_path"].format(video_key=key, **file))
    )
    for row in (2, 3, 4):
        rgb = video.read()[1][..., ::-1].astype(int)
        np.testing.assert_allclose(rgb[::31], create_image(row)[::31], atol=5)


@needs_extra
def test_frames_of_odd_size_are_encoded(tmp_path):
    write_legacy(tmp_path / "data" / "episode_0.hdf5", cameras=["top"], size=(33, 47))
    (path,) = run_export(tmp_path / "data", "lerobot").rglob("*.mp4")
    assert cv2.VideoCapture(str(path)).read()[1].shape == (33, 47, 3)


@needs_extra
def test_lerobot_loads_the_export(dataset):
    lerobot = pytest.importorskip("lerobot.datasets.lerobot_dataset")
    loaded = lerobot.LeRobotDataset(
        "lab/cups", run_export(dataset, "lerobot"), video_backend="pyav"
    )
    np.testing.assert_array_equal([loaded[index]["action"] for index in range(9)], TARGETS)
    image = loaded[7]["observation.images.cam_high"].permute(1, 2, 0).numpy() * 255
    np.testing.assert_allclose(image[::31], create_image(3)[::31], atol=5)
    assert loaded[7]["task"] == "cups"
