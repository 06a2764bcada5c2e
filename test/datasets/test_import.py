import resource
import shutil
import signal

import numpy as np
import pytest
from support.episode_variants import (
    create_motion,
    create_rig,
    write_legacy,
    write_native,
    write_trossen,
)
from support.recordings import RECORDING_NAMES, load_joint_tables, needs_recordings
from typer.testing import CliRunner

from aloha_act.cli.main import app
from aloha_act.common.errors import UserError
from aloha_act.datasets import review
from aloha_act.datasets.export.directory import export_dataset
from aloha_act.datasets.importers.directory import import_dataset, resolve_episode_directory
from aloha_act.datasets.reader import open_episode

pytest.importorskip("av")
pq = pytest.importorskip("pyarrow.parquet")
from support import lerobot_datasets  # noqa: E402
from support.lerobot_datasets import (  # noqa: E402
    JOINT_NAMES,
    ROW_COUNTS,
    TASKS,
    create_frame,
    create_states,
    write_dataset,
    write_video,
)

RIGHT_FIRST_NAMES = JOINT_NAMES[7:] + JOINT_NAMES[:7]


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run_import(source, **options):
    import_dataset(source, output := source.parent / "imported", print, **options)
    return output


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_episodes_match(directory, columns=slice(None)):
    for index, row_count in enumerate(ROW_COUNTS):
        with open_episode(directory / f"episode_{index}.hdf5") as episode:
            states = create_states(index, 18)[:, columns][:, : episode.description.state_size]
            np.testing.assert_array_equal(episode.qpos, states)
            np.testing.assert_array_equal(episode.targets, states + np.float32(0.002))
            assert (episode.rate_hz, episode.gripper, episode.sim) == (30, "legacy", False)
            assert (episode.prompt, episode.unfit) == (TASKS[index % 2], "")
            for row in range(row_count):
                actual, expected = episode.image("cam_high", row), create_frame(index, row)
                np.testing.assert_allclose(actual[8::16, 16::32], expected[8::16, 16::32], atol=6)


@pytest.mark.parametrize("storage", ["video", ".png", ".jpg"])
@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
def test_each_layout_imports_with_equal_values_and_aligned_frames(tmp_path, version, storage):
    source = write_dataset(tmp_path / "source", version, storage)
    files = read_files(source)
    result = run_command("episodes", "import", source, tmp_path / "imported")
    assert "3 episodes" in result.stdout and read_files(source) == files
    assert_episodes_match(tmp_path / "imported")
    listing = run_command("episodes", "check", tmp_path / "imported", "--json").stdout
    assert f"imported from LeRobot {version}, JPEG" in listing and "damaged" not in listing


def add_shadow_names(names):
    suffixes = {True: ("", "_shadow"), False: ("",)}
    return [name + end for name in names for end in suffixes[name.endswith(("shoulder", "elbow"))]]


@pytest.mark.parametrize(
    ("names", "column_count", "columns"),
    [
        ({"motors": JOINT_NAMES}, 14, range(14)),
        (None, 14, range(14)),
        (add_shadow_names(JOINT_NAMES), 18, np.delete(range(18), [2, 4, 11, 13])),
        (RIGHT_FIRST_NAMES, 14, np.roll(range(14), 7)),
        ([RIGHT_FIRST_NAMES], 14, range(14)),
        (JOINT_NAMES[7:], 7, range(7)),
    ],
    ids=["motors", "unnamed", "shadow motors", "right first", "openpi", "one arm"],
)
def test_columns_are_selected_by_name(tmp_path, names, column_count, columns):
    source = write_dataset(
        tmp_path / "source", names=names, get_states=lambda i: create_states(i, column_count)
    )
    assert_episodes_match(run_import(source), list(columns))


def scale_grippers(factor):
    return lambda index: create_states(index) * np.tile([1] * 6 + [factor], 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"get_states": scale_grippers(100)}, "span 6.15 to 36.8.* not store the gripper unit"),
        ({"get_states": scale_grippers(0.1), "robot_type": None}, "not store the gripper unit"),
        ({"get_states": lambda index: create_states(index) * 180}, "expected radians"),
        (
            {"names": [f"joint_{index}" for index in range(14)], "robot_type": "trossen_ai"},
            "unsupported robot.*trossen_ai.*gripper unit",
        ),
        ({"names": None, "robot_type": None}, "14 columns but 0 names"),
        ({"codebase_version": "v1.6"}, "codebase_version.*v1.6"),
        ({"storage_format": "lance"}, "storage_format.*lance"),
        ({"data_path": "../other.parquet"}, "outside the dataset"),
        ({"total_episodes": 4}, "lists 3 episodes, expected 4"),
        ({"fps": 50}, "give 30 Hz, but fps is 50"),
    ],
)
def test_an_unsupported_or_inconsistent_dataset_names_the_cause(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        run_import(write_dataset(tmp_path / "source", **options))


def test_the_rate_option_cannot_contradict_fps(tmp_path):
    with pytest.raises(UserError, match="fps is 30, but --rate is 25"):
        run_import(write_dataset(tmp_path / "source"), rate_hz=25)


def test_train_accepts_a_lerobot_dataset(tmp_path):
    from support.demonstrations import write_recipe

    from aloha_act.policies.checkpoint import read_spec

    source, checkpoint = write_dataset(tmp_path / "source"), tmp_path / "checkpoint"
    files = read_files(source)
    run_command(
        "train", source, "--out", checkpoint, "--recipe", write_recipe(tmp_path), "--steps", 1
    )
    spec = read_spec(checkpoint)
    assert (spec.description.rate_hz, spec.gripper, spec.cameras) == (30, "legacy", ("cam_high",))
    assert spec.training.episodes == 3 and read_files(source) == files


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-200])


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize(
    ("pattern", "corrupt_file", "cause"),
    [
        ("data/*/*.parquet", truncate_file, "cannot be read"),
        ("meta/info.json", truncate_file, "cannot be read"),
        ("**/*.mp4", truncate_file, "cannot be|is shorter"),
        ("**/*.mp4", lambda path: path.unlink(), "No such file"),
        ("**/*.mp4", lambda path: write_video(path, [create_frame(0, 0)] * 6), "is shorter"),
    ],
    ids=["truncated parquet", "truncated JSON", "truncated video", "missing video", "short video"],
)
def test_a_corrupt_file_gets_one_message(tmp_path, version, pattern, corrupt_file, cause):
    source = write_dataset(tmp_path / "source", version)
    corrupt_file(path := min(source.glob(pattern)))
    files = read_files(source)
    with pytest.raises(UserError, match=cause) as error:
        run_import(source)
    assert str(error.value).startswith(f"{path}: ") and "\n" not in str(error.value)
    assert read_files(source) == files and not (tmp_path / "imported/episode_0.hdf5").exists()


def test_a_short_video_segment_does_not_take_the_next_episodes_frames(tmp_path):
    source = write_dataset(tmp_path / "source")
    table = pq.read_table(path := source / "meta/episodes/chunk-000/file-000.parquet")
    records = table.to_pylist()
    records[0][f"videos/{lerobot_datasets.CAMERA_KEY}/to_timestamp"] = 6 / 30
    pq.write_table(table.from_pylist(records), path)
    with pytest.raises(UserError, match=r"is shorter .* row 6 of 7 \(1 of 3 episodes"):
        run_import(source)


def test_a_repeated_import_resumes_and_removes_its_temporary_directory(tmp_path):
    source = write_dataset(tmp_path / "source")
    output = run_import(source)
    inode = (output / "episode_0.hdf5").stat().st_ino
    (temporary_directory := output / ".unfinished-abc").mkdir()
    (output / "episode_1.hdf5").rename(temporary_directory / "episode_1.hdf5")
    assert "2 from an earlier import" in run_command("episodes", "import", source, output).stdout
    assert (output / "episode_0.hdf5").stat().st_ino == inode and not temporary_directory.exists()
    assert_episodes_match(output)


def test_an_import_overwrites_nothing(tmp_path):
    source = write_dataset(tmp_path / "source")
    files = read_files(output := run_import(source))
    with pytest.raises(UserError, match="not an import of this source with these options"):
        run_import(write_dataset(tmp_path / "other", get_states=scale_grippers(2)))
    assert read_files(output) == files
    with pytest.raises(UserError, match="lies within"):
        import_dataset(source, source / "output", print)
    recording = write_legacy(tmp_path / "recordings" / "episode_9.hdf5")
    with pytest.raises(UserError, match="not an imported episode"):
        import_dataset(source, recording.parent, print)


def test_a_failed_write_is_reported_and_leaves_no_file(tmp_path):
    source, limits = write_dataset(tmp_path / "source"), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"episode_0\.hdf5: cannot be written"):
            import_dataset(source, tmp_path / "imported", lambda _: None)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not any((tmp_path / "imported").iterdir())


def test_a_hub_repository_is_read_from_the_clients_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository, commit = tmp_path / "hub/datasets--lab--cups", "a" * 40
    snapshot = write_dataset(repository / "snapshots" / commit)
    for name in ("refs", "blobs"):
        (repository / name).mkdir()
    for index, path in enumerate(read_files(snapshot)):
        path.symlink_to(path.rename(repository / "blobs" / str(index)))
    (repository / "refs/main").write_text(commit)
    run_command("episodes", "import", "lab/cups", "imported")
    assert_episodes_match(tmp_path / "imported")
    for name in ("lab/towels", "lab/cups@v9"):
        with pytest.raises(UserError, match=f"{name}: no such directory, and no LeRobot dataset"):
            run_command("episodes", "import", name, "other")


def test_the_cached_import_follows_its_source(tmp_path):
    source = write_dataset(tmp_path / "source", get_states=lambda index: create_states(index) / 2)
    directory = resolve_episode_directory(source, print)
    shutil.copy(directory / "episode_0.hdf5", directory / "episode_3.hdf5")
    shutil.rmtree(source)
    assert resolve_episode_directory(write_dataset(source), print) == directory
    assert_episodes_match(directory)
    assert not (directory / "episode_3.hdf5").exists()


def test_foreign_hdf5_imports_as_the_reader_gives_it(tmp_path):
    paths = [write_trossen(tmp_path / "source" / f"episode_{index}.hdf5") for index in range(2)]
    review.reject_episode(paths[0])
    review.trim_episode(paths[1], start_s=0.04)
    review.annotate_episode(paths[1], prompt=TASKS[1])
    (path,) = run_import(tmp_path / "source").iterdir()
    with open_episode(paths[1]) as expected, open_episode(path) as actual:
        for name in ("qpos", "targets", "qvel", "gripper", "cameras", "prompt", "rate_hz"):
            np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
        images = [episode.image("camera_high", 3)[4::24] for episode in (actual, expected)]
        np.testing.assert_allclose(*images, atol=4)


def test_foreign_hdf5_without_a_rate_needs_the_rate_option(tmp_path):
    write_legacy(tmp_path / "source" / "episode_0.hdf5", relative_action=create_motion(6))
    with pytest.raises(UserError, match=r"rate is not stored.*--rate"):
        run_import(tmp_path / "source")
    with open_episode(run_import(tmp_path / "source", rate_hz=25) / "episode_0.hdf5") as episode:
        assert episode.rate_hz == 25


def test_base_velocities_in_the_action_become_base_action(tmp_path):
    names = [*JOINT_NAMES, "linear_vel", "angular_vel"]
    source = write_dataset(
        tmp_path / "source", names=names, get_states=lambda index: create_states(index, 16)
    )
    assert_episodes_match(output := run_import(source))
    with open_episode(output / "episode_1.hdf5") as episode:
        np.testing.assert_allclose(episode.base_action, create_states(1, 16)[:, 14:] + 0.002)


def test_an_export_imports_with_its_conventions(tmp_path):
    (data := tmp_path / "data").mkdir()
    motion = create_motion(6, column_count=7)
    path = write_native(data / "episode_0.hdf5", motion, rig=create_rig(), camera="top")
    review.annotate_episode(path, prompt=TASKS[1])
    export_dataset(data, tmp_path / "exported", "lerobot", print)
    output = run_import(tmp_path / "exported")
    with open_episode(path) as expected, open_episode(output / path.name) as actual:
        for name in ("description", "gripper", "sim", "look", "prompt"):
            assert getattr(actual, name) == getattr(expected, name)
        np.testing.assert_array_equal(actual.targets, motion)


@needs_recordings
@pytest.mark.parametrize("name", RECORDING_NAMES)
def test_the_conventions_of_real_recordings_are_inferred(tmp_path, monkeypatch, name):
    qpos = load_joint_tables(name)["qpos"]
    qpos = qpos[:: len(qpos) // 10]
    monkeypatch.setattr(lerobot_datasets, "ROW_COUNTS", [len(qpos)])
    source = write_dataset(tmp_path / "source", storage=".jpg", get_states=lambda _: qpos)
    with open_episode(run_import(source) / "episode_0.hdf5") as episode:
        assert (episode.gripper, episode.sim) == ("legacy", name.startswith("sim_"))
