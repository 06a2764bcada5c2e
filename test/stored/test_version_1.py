"""Files that commit 1256e22 wrote. Never regenerate them: a new version gets its own archive.

The checkpoint has random weights. The bag's commands were computed from it with ONNX Runtime.
"""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.demonstrations import create_frame
from support.synthetic_bags import create_joint_state, create_status, get_stamp_ns, write_bag

from aloha_act import load_policy, open_episode
from aloha_act.analysis.report.analysis import Analysis
from aloha_act.analysis.rerun import rerun_bag, summarize_comparisons
from aloha_act.bags.reader import open_bag
from aloha_act.common.errors import UserError
from aloha_act.datasets.directory import EpisodeDirectory


@pytest.fixture
def stored_directory(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("version_1.zip"), tmp_path)
    return tmp_path


def test_the_episode_has_all_its_values(stored_directory):
    qpos = np.arange(6)[:, None] / 100 + np.arange(14) / 20
    with open_episode(stored_directory / "episode_0.hdf5") as episode:
        arrays = [episode.qpos, episode.qvel, episode.effort, episode.targets]
        np.testing.assert_allclose(arrays, [qpos, qpos + 1, qpos + 2, qpos + 0.1], atol=1e-6)
        assert (episode.outcome, episode.seed, episode.unfit) == ("success", 7, "")
        assert episode.by_operator.all()
        assert episode.read_stamps("stamps/state").tolist() == [
            get_stamp_ns(row) for row in range(6)
        ]
        for row in range(6):
            for camera, tick in {"top": row - row % 2, "angle": 40 - row}.items():
                assert (
                    np.median(np.abs(episode.image(camera, row) - create_frame(tick).astype(int)))
                    <= 1
                )
                np.testing.assert_allclose(episode.image(camera, row)[0, 0], (255, 0, 0), atol=2)


def test_the_checkpoint_predicts_the_stored_chunk(stored_directory):
    policy = load_policy(stored_directory / "checkpoint", "fp32")
    chunk = policy.predict(
        np.linspace(-1, 1, 14), {"top": create_frame(10), "angle": create_frame(40)}
    )
    np.testing.assert_allclose(chunk, np.load(stored_directory / "chunk.npy"), atol=1e-5)


def test_the_bag_can_be_rerun_and_analyzed(stored_directory):
    log_messages = []
    with open_bag(stored_directory / "bag") as bag:
        summary = summarize_comparisons(
            rerun_bag(bag, str(stored_directory / "checkpoint"), None, log_messages.append)
        )
        assert Analysis(bag).get_summary()["fault"] is None
        assert (bag.corruption, bag.counts.total()) == ("", 3 + 6 * 12 + 1)
    assert (summary["ticks"], summary["one_sided"], summary["incomplete"]) == (12, 0, 0)
    assert summary["max_difference"] < 1e-5
    assert log_messages[0].startswith("it ran on onnxruntime fp32, and runs here on")


def test_the_partial_episode_of_a_killed_writer_is_recovered(stored_directory):
    original_bytes = (stored_directory / "take.partial").read_bytes()
    with EpisodeDirectory(stored_directory) as directory:
        assert directory.recover_partial_episode().read_bytes() == original_bytes


def test_a_newer_episode_is_rejected(stored_directory):
    with h5py.File(stored_directory / "episode_0.hdf5", "r+") as file:
        file.attrs["format_version"] = 3
        del file["observations"]
    with pytest.raises(UserError, match="format version 3 needs a newer aloha_act"):
        open_episode(stored_directory / "episode_0.hdf5")


def test_a_newer_checkpoint_is_rejected(tmp_path):
    (tmp_path / "policy.json").write_text('{"format_version": 4}')
    with pytest.raises(UserError, match=r"format version 4.*update aloha_act"):
        load_policy(tmp_path)


def test_a_newer_bag_is_rejected(tmp_path):
    settings = "settings", get_stamp_ns(0), create_status(get_stamp_ns(0), "", format_version=2)
    tick = (
        "follower/joint_states",
        get_stamp_ns(0),
        create_joint_state(get_stamp_ns(0), np.zeros(14)),
    )
    bag = write_bag(tmp_path / "bag", [settings, tick])
    with pytest.raises(UserError, match=r"format version 2.*newer release"), open_bag(bag):
        pass
