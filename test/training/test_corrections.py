"""The training samples that result from takeovers in a recorded rollout."""

import h5py
import numpy as np
import pytest
from support.constants import TICK_NS, get_tick
from support.demonstrations import create_frame
from support.streams import RIG

from aloha_act import open_episode
from aloha_act.common.errors import UserError
from aloha_act.common.images import encode_jpeg
from aloha_act.datasets.demonstrations import read_demonstrations
from aloha_act.datasets.directory import EpisodeDirectory
from aloha_act.datasets.export.directory import export_dataset
from aloha_act.recording.recorder import Recorder
from aloha_act.robot.modes import Mode, ModeStatus
from aloha_act.robot.state import FollowerState
from aloha_act.sim.trial import Trial
from aloha_act.training.dataset import ChunkDataset
from aloha_act.training.image_loader import ImageLoader
from aloha_act.training.recipe import load_recipe

MODES = {0: Mode.POLICY, 10: Mode.TAKEOVER, 30: Mode.POLICY, 35: Mode.TAKEOVER, 40: Mode.POLICY}
MODES |= {45: Mode.TAKEOVER, 50: Mode.IDLE}


@pytest.fixture
def rollout(tmp_path):
    """Values and frames equal their tick, except for pauses from 10 to 14 and 35 to 40."""
    with EpisodeDirectory(tmp_path / "data") as directory:
        recorder = Recorder(directory, RIG, "jpeg", teleop=False)
        recorder.trial = Trial(0)
        for tick in range(55):
            now_ns = (tick + 1) * TICK_NS
            value = 14 if 10 <= tick < 14 else 35 if 35 <= tick < 40 else tick
            if tick in MODES:
                recorder.on_mode(ModeStatus(MODES[tick], now_ns - 1))
            recorder.commands.append(now_ns, joints := np.full(14, float(value)))
            recorder.synchronizer.cameras["top"].append(now_ns, encode_jpeg(create_frame(tick), 95))
            recorder.on_state(
                state := FollowerState(now_ns, joints, joints, joints, get_tick(now_ns))
            )
            if tick == 0:
                recorder.start_episode(now_ns)
                recorder.on_state(state)
        return recorder.keep_episode()


def test_by_operator_marks_takeovers_and_a_file_without_it_opens(rollout):
    with open_episode(rollout) as episode:
        operator_ticks = [*range(10, 30), *range(35, 40), *range(45, 50)]
        assert np.flatnonzero(episode.by_operator).tolist() == operator_ticks
        assert episode.corrections == [range(14, 30), range(45, 50)]
        assert (episode.outcome, episode.unfit) == ("failure", "")
    with h5py.File(rollout, "r+") as file:
        del file["by_operator"]
    with open_episode(rollout) as episode:
        assert not episode.by_operator.any() and episode.unfit == "a policy drove it"


def test_a_correction_masks_the_timesteps_after_its_end(rollout):
    changes = {"chunk_size": 10, "hold_last_action": True, "image_size": (48, 64)}
    recipe = load_recipe("fast").model_copy(update=changes)
    loader = ImageLoader(["top"], recipe)
    dataset = ChunkDataset(read_demonstrations(rollout.parent, print), loader, recipe)
    batch = dataset.load_batch(range(len(dataset)))
    loader.close()
    ticks = np.array([*range(14, 30), *range(45, 50)])
    assert batch.qpos[:, 0].tolist() == batch.actions[:, 0, 0].tolist() == ticks.tolist()
    assert batch.images[:, 0, -1, -1, 0].numpy() == pytest.approx(4 * ticks, abs=2)
    remaining = np.where(ticks < 30, 30, 50) - ticks
    assert batch.action_mask.sum(dim=1).tolist() == np.minimum(remaining, 10).tolist()


def test_an_export_rejects_a_rollout(rollout, tmp_path):
    with pytest.raises(UserError, match="only corrections"):
        export_dataset(rollout.parent, tmp_path / "out", "act", print)
