"""Repair of isolated invalid rows. `create_motion` is linear, so interpolation reproduces it."""

import json

import h5py
import numpy as np
import pytest
from support.episode_variants import create_motion, write_legacy, write_native, write_trossen
from typer.testing import CliRunner

from aloha_act import open_episode
from aloha_act.cli.episodes import app
from aloha_act.common.errors import UserError
from aloha_act.datasets.demonstrations import read_demonstrations
from aloha_act.datasets.playback import get_playable_actions
from aloha_act.datasets.review import trim_episode
from aloha_act.robot.rig import load_rig

ROW_COUNT = 40
TABLE_NAMES = ("qpos", "action", "qvel", "effort")
ARM_COLUMNS = {"left": slice(0, 7), "right": slice(7, 14)}


@pytest.fixture
def tables():
    return {name: create_motion(ROW_COUNT) for name in TABLE_NAMES}


@pytest.fixture
def write_episode(tmp_path, tables):
    return lambda: write_legacy(tmp_path / "data" / "episode_0.hdf5", ROW_COUNT, **tables)


def inject_failed_read(tables, table_name, rows, side):
    """Write the values that xs_sdk publishes, as a real recording holds them."""
    columns = ARM_COLUMNS[side]
    tables[table_name][rows, columns] = [*[-np.pi] * 6, 0.254]
    if table_name == "qpos":
        tables["qvel"][rows, columns] = tables["effort"][rows, columns] = 0


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize("side", ARM_COLUMNS)
@pytest.mark.parametrize("table_name", ["qpos", "action"])
@pytest.mark.parametrize(
    ("rows", "source_rows"),
    [([7], [7]), ([7, 8], [7, 8]), ([7, 9], [7, 9]), ([0], [1]), ([38, 39], [37, 37])],
)
def test_a_failed_read_is_repaired_in_every_affected_table(
    tables, write_episode, table_name, side, rows, source_rows
):
    inject_failed_read(tables, table_name, rows, side)
    expected = create_motion(ROW_COUNT)
    expected[rows, ARM_COLUMNS[side]] = expected[source_rows, ARM_COLUMNS[side]]
    affected_names = ["action"] if table_name == "action" else ["qpos", "qvel", "effort"]
    with open_episode(write_episode()) as episode:
        for name in TABLE_NAMES:
            expected_table = expected if name in affected_names else create_motion(ROW_COUNT)
            np.testing.assert_allclose(getattr(episode, name), expected_table, atol=1e-6)
        assert episode.describe_invalid_values() == ""


@pytest.mark.parametrize("table_name", TABLE_NAMES)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_only_the_non_finite_value_of_a_row_is_replaced(tables, write_episode, table_name, value):
    tables[table_name][7, 12] += 0.05
    expected = tables[table_name].copy()
    tables[table_name][7, 13] = value
    with open_episode(write_episode()) as episode:
        np.testing.assert_allclose(getattr(episode, table_name), expected, atol=1e-6)
        note = f"interpolated {table_name} in row 7: right_gripper is not finite"
        assert episode.describe_repairs() == [(7, note)]


def test_one_joint_at_minus_pi_is_invalid_only_if_it_jumps_there(tables, write_episode):
    tables["qpos"][:, 5] = np.maximum(-0.1 * np.arange(ROW_COUNT), -np.pi)
    tables["qpos"][:, 12] = [*[3.13] * 20, -np.pi, *[-3.13] * 19]  # the encoder wraps around
    expected = tables["qpos"].copy()
    tables["qpos"][7, 8] = -np.pi
    with open_episode(write_episode()) as episode:
        np.testing.assert_allclose(episode.qpos, expected, atol=1e-6)


def test_native_and_right_arm_first_files_are_repaired(tmp_path):
    qpos = create_motion(ROW_COUNT)
    qpos[7] = np.nan
    with open_episode(write_native(tmp_path / "a.hdf5", create_motion(ROW_COUNT), qpos)) as episode:
        np.testing.assert_allclose(episode.qpos, create_motion(ROW_COUNT), atol=1e-6)
    with h5py.File(path := write_trossen(tmp_path / "b.hdf5"), "r+") as file:
        file["action"][3, :7] = -np.pi
    with open_episode(path) as episode:
        np.testing.assert_allclose(episode.action, create_motion(6), atol=1e-6)
        assert "right arm" in episode.describe_repairs()[0][1]


def test_check_training_export_and_play_share_the_repair_and_the_file_is_unchanged(
    tmp_path, tables, write_episode
):
    inject_failed_read(tables, "qpos", 7, "right")
    inject_failed_read(tables, "action", 20, "left")
    original_bytes = (path := write_episode()).read_bytes()
    note = (
        "interpolated qpos, qvel, effort in row 7: a failed servo read (-pi) on the right "
        "arm; action in row 20: a failed servo read (-pi) on the left arm"
    )

    result = run_command("check", path.parent)
    assert result.exit_code == 0 and f"repaired values: {note}" in result.output
    (entry,) = json.loads(run_command("check", path.parent, "--json").stdout)["episodes"]
    assert entry["findings"][0]["row"] == 7 and not entry["needs_review"]

    (demonstration,) = read_demonstrations(path.parent, (messages := []).append)
    assert f"episode_0.hdf5: {note}" in messages
    np.testing.assert_allclose(demonstration.qpos, create_motion(ROW_COUNT), atol=1e-6)
    np.testing.assert_allclose(demonstration.action[1:], create_motion(ROW_COUNT - 1), atol=1e-6)

    assert note in run_command("export", path.parent, tmp_path / "act", "--format", "act").output
    with h5py.File(tmp_path / "act" / "episode_0.hdf5") as file:
        for name in ("action", "observations/qpos", "observations/qvel", "observations/effort"):
            np.testing.assert_allclose(file[name], create_motion(ROW_COUNT), atol=1e-6)

    with open_episode(path) as episode:
        actions = get_playable_actions(episode, load_rig("aloha1"))
    np.testing.assert_allclose(actions, create_motion(ROW_COUNT), atol=1e-6)
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (slice(30, 33), "action in rows 30 to 32: a failed servo read .* up to 2 rows"),
        (slice(28, 40, 2), "row 36: .* and 1 more; 6 of 40 rows are invalid, and at most 5"),
    ],
)
def test_long_or_frequent_runs_are_refused_until_they_are_trimmed_off(
    tables, write_episode, rows, message
):
    inject_failed_read(tables, "action", rows, "left")
    path = write_episode()
    result = run_command("check", path)
    assert result.exit_code == 1 and "invalid values: action in row" in result.output
    with pytest.raises(UserError, match=message):
        read_demonstrations(path, print)
    with open_episode(path) as episode, pytest.raises(UserError, match=message):
        get_playable_actions(episode, load_rig("aloha1"))
    trim_episode(path, end_s=0.5)
    assert len(read_demonstrations(path, print)[0].action) == 25


def test_a_trim_does_not_make_part_of_a_long_run_repairable(tables, write_episode):
    inject_failed_read(tables, "qpos", slice(24, 30), "left")
    trim_episode(path := write_episode(), end_s=0.5)
    with pytest.raises(UserError, match="qpos in rows 24 to 29"):
        read_demonstrations(path, print)


def test_unrepairable_velocity_and_effort_are_omitted_from_exports(tmp_path, tables, write_episode):
    tables["effort"][:] = tables["qvel"][10:20] = np.nan
    result = run_command("export", write_episode(), tmp_path / "act", "--format", "act")
    assert "exports omit qvel in rows 10 to 19" in result.output
    assert "exports omit effort in rows 0 to 39" in result.output
    with h5py.File(tmp_path / "act" / "episode_0.hdf5") as file:
        assert "effort" not in file["observations"]
        np.testing.assert_array_equal(file["observations/qvel"], np.zeros((ROW_COUNT, 14)))


@pytest.mark.parametrize("is_in_action", [False, True])
def test_a_non_finite_base_velocity_is_repaired(tables, write_episode, is_in_action):
    expected = create_motion(ROW_COUNT, column_count=2)
    expected[20] = -np.pi  # a valid velocity, unlike a position
    (base_action := expected.copy())[7, 1] = np.nan
    if is_in_action:
        tables["action"] = np.hstack([tables["action"], base_action])
    else:
        tables["base_action"] = base_action
    with open_episode(write_episode()) as episode:
        np.testing.assert_allclose(episode.base_action, expected, atol=1e-6)
        note = "interpolated base_action in row 7: angular_velocity is not finite"
        assert episode.describe_repairs() == [(7, note)]


@pytest.mark.parametrize("format_name", ["act", "lerobot"])
def test_an_unrepairable_base_action_is_omitted_from_exports(
    tmp_path, tables, write_episode, format_name
):
    if format_name == "lerobot":
        pytest.importorskip("av")
        pytest.importorskip("pyarrow")
    tables["base_action"] = np.ones((ROW_COUNT, 2))
    tables["base_action"][10:20, 0] = np.inf
    output_directory = tmp_path / "export"
    result = run_command("export", write_episode(), output_directory, "--format", format_name)
    assert "exports omit base_action in rows 10 to 19: linear_velocity" in result.output
    if format_name == "lerobot":
        features = json.loads((output_directory / "meta/info.json").read_text())["features"]
        assert "action" in features and "base_action" not in features
    else:
        with h5py.File(output_directory / "episode_0.hdf5") as file:
            assert "action" in file and "base_action" not in file
