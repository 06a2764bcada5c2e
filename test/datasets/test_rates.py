import h5py
import numpy as np
import pytest
from support.episode_variants import create_motion, write_legacy, write_native
from support.recordings import RECORDING_NAMES, load_joint_tables, needs_recordings

from aloha_act import open_episode
from aloha_act.cli import episodes as commands
from aloha_act.common.errors import UserError
from aloha_act.datasets.demonstrations import read_demonstrations
from aloha_act.datasets.export.directory import export_dataset
from aloha_act.datasets.importers.directory import import_dataset
from aloha_act.datasets.listing import check_episodes
from aloha_act.datasets.playback import get_playable_actions
from aloha_act.robot.rig import load_rig

RELATIVE_ACTION = {"relative_action": np.zeros((6, 14))}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data" / "episode_0.hdf5"


def update_attributes(path, **attributes):
    with h5py.File(path, "r+") as file:
        file.attrs.update(attributes)
    return path


def read_rate(path):
    with open_episode(path) as episode:
        return episode.rate_hz


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [({"fps": 25}, 25), ({"frame_rate": [30]}, 30), ({"dt": np.float32(0.04)}, 25), ({}, 50)],
)
def test_an_attribute_states_the_rate(path, attributes, expected):
    assert read_rate(update_attributes(write_legacy(path), **attributes)) == expected


@pytest.mark.parametrize("units_per_second", [1, 1e3, 1e6, 1e9])
def test_timestamps_with_jitter_and_a_dropped_row_state_the_rate(path, units_per_second):
    seconds = 1.7e9 + np.array([0, 1.1, 1.9, 3, 8, 9.05]) / 30
    assert read_rate(write_legacy(path, timestamp=seconds * units_per_second)) == 30


@pytest.mark.parametrize(
    ("attributes", "tables", "cause"),
    [
        ({}, RELATIVE_ACTION, "it has /relative_action"),
        ({"compress": False}, {"base_action": np.zeros((6, 2))}, "Cobot Magic"),
    ],
)
def test_a_fork_without_a_rate_is_refused(path, tmp_path, attributes, tables, cause):
    update_attributes(write_legacy(path, **tables), **attributes)
    message = f"its rate is not stored: .*{cause}.*--rate"
    with pytest.raises(UserError, match=message):
        export_dataset(path.parent, tmp_path / "export", "act", print)
    with pytest.raises(UserError, match=message):
        import_dataset(path.parent, tmp_path / "import", print)
    with open_episode(path) as episode, pytest.raises(UserError, match=message):
        get_playable_actions(episode, load_rig("sim"))
    (entry,) = check_episodes(path)
    assert [finding.kind.value for finding in entry.findings] == ["unknown rate"]


def test_the_rate_option_applies_unless_the_file_states_another(path, tmp_path):
    write_legacy(path, **RELATIVE_ACTION)
    (demonstration,) = read_demonstrations(path.parent, print, 25)
    assert demonstration.description.rate_hz == 25
    import_dataset(path.parent, tmp_path / "import", print, 25)
    assert read_rate(tmp_path / "import" / path.name) == 25
    with pytest.raises(UserError, match="its rate is 30 Hz, but --rate is 25"):
        read_demonstrations(update_attributes(path, fps=30), print, 25)
    with pytest.raises(UserError, match="--rate is nan"):
        read_demonstrations(path, print, float("nan"))


def test_an_annotated_rate_is_exported_and_does_not_change_the_file(path, tmp_path):
    content = write_legacy(path, **RELATIVE_ACTION).read_bytes()
    commands.annotate([path.parent], rate=25)
    commands.restore([path])
    export_dataset(path.parent, tmp_path / "export", "act", print)
    assert read_rate(tmp_path / "export" / path.name) == 25
    assert path.read_bytes() == content


def test_a_recorded_rate_cannot_be_annotated(tmp_path):
    path = write_native(tmp_path / "episode_0.hdf5", create_motion(3))
    with pytest.raises(UserError, match="recorded at 50 Hz, but --rate is 25"):
        commands.annotate([path], rate=25)


def write_with_velocity(path, qpos, rate_hz):
    """The velocity lags by one row, and has the resolution of a servo's."""
    qvel = np.round(np.roll(np.gradient(qpos, axis=0), 1, axis=0) * rate_hz / 0.024) * 0.024
    return write_legacy(path, len(qpos), cameras=(), qpos=qpos, action=qpos, qvel=qvel)


def test_qvel_cross_checks_the_assumed_rate(path):
    qpos = 0.5 + 0.4 * np.sin(np.arange(100)[:, None] / 15 + np.arange(14))
    for rate_hz in (0, 43, 50):
        assert read_rate(write_with_velocity(path, qpos, rate_hz)) == 50
    with pytest.raises(UserError, match=r"its qvel implies about (29|30) Hz"):
        read_rate(write_with_velocity(path, qpos, 30))


@needs_recordings
@pytest.mark.parametrize("name", RECORDING_NAMES)
def test_real_recordings_keep_their_rate_and_gripper_unit(path, name):
    tables = load_joint_tables(name)
    qpos = tables["qpos"]
    assert read_rate(write_with_velocity(path, qpos, 50)) == 50
    with open_episode(write_legacy(path, len(qpos), cameras=(), **tables)) as episode:
        assert episode.unnormalized_gripper_range is None
    with pytest.raises(UserError, match="its qvel implies"):
        read_rate(write_with_velocity(path, qpos, 30))
