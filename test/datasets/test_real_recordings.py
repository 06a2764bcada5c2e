"""Every real recording, as an original ALOHA file, passes check, the training scan and export."""

import h5py
import numpy as np
import pytest
from support.recordings import (
    RECORDING_NAMES,
    load_joint_tables,
    needs_recordings,
    write_original_episode,
)

from aloha_act.datasets.demonstrations import read_demonstrations
from aloha_act.datasets.export.directory import export_dataset
from aloha_act.datasets.listing import check_episodes

pytestmark = needs_recordings

FAILED_READ_RECORDING, FAILED_READ_ROW = "static_vinh_cup_left", 341


@pytest.fixture(scope="module", params=RECORDING_NAMES)
def dataset(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("recordings") / request.param
    write_original_episode(request.param, directory / "episode_0.hdf5")
    return directory


@pytest.fixture
def expected_tables(dataset):
    tables = load_joint_tables(dataset.name)
    if dataset.name == FAILED_READ_RECORDING:
        for table in (tables["qpos"], tables["effort"]):
            adjacent = table[[FAILED_READ_ROW - 1, FAILED_READ_ROW + 1], 7:]
            table[FAILED_READ_ROW, 7:] = adjacent.mean(axis=0)
    return tables


def test_check_reports_only_the_failed_read(dataset):
    (entry,) = check_episodes(dataset)
    expected = [("repaired values", FAILED_READ_ROW)] * (dataset.name == FAILED_READ_RECORDING)
    assert [(finding.kind.value, finding.row) for finding in entry.findings] == expected
    assert not entry.needs_review and not entry.unfit


def test_the_training_scan_keeps_every_row(dataset, expected_tables):
    (demonstration,) = read_demonstrations(dataset, print)
    np.testing.assert_allclose(demonstration.qpos, expected_tables["qpos"], rtol=1e-6)


def test_the_act_export_holds_the_recorded_values(dataset, expected_tables, tmp_path):
    assert export_dataset(dataset, tmp_path / "act", "act", print) == 1
    with h5py.File(tmp_path / "act" / "episode_0.hdf5") as file:
        for name, expected in expected_tables.items():
            path = name if name == "action" else f"observations/{name}"
            np.testing.assert_allclose(file[path], expected, rtol=1e-6)


def test_the_lerobot_export_holds_the_recorded_state(dataset, expected_tables, tmp_path):
    pytest.importorskip("av")
    parquet = pytest.importorskip("pyarrow.parquet")
    assert export_dataset(dataset, tmp_path / "lerobot", "lerobot", print) == 1
    table = parquet.read_table(tmp_path / "lerobot/data/chunk-000/file-000.parquet")
    state = table["observation.state"].to_pylist()
    np.testing.assert_allclose(state, expected_tables["qpos"], rtol=1e-6)
