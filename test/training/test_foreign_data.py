"""Rates, gripper units and duplicates, from the episodes to the checkpoint."""

import numpy as np
import pytest
from support.demonstrations import write_recipe
from support.episode_variants import create_motion, write_legacy

from aloha_act import open_episode
from aloha_act.common.errors import UserError
from aloha_act.datasets.demonstrations import read_demonstrations
from aloha_act.datasets.listing import check_episodes
from aloha_act.datasets.playback import get_playable_actions
from aloha_act.datasets.review import trim_episode
from aloha_act.inference.compatibility import check_compatibility
from aloha_act.policies.checkpoint import save_checkpoint
from aloha_act.policies.spec import read_spec
from aloha_act.robot.rig import load_rig
from aloha_act.training.job import TrainingRequest, prepare_job
from aloha_act.training.validation import split_demonstrations


def test_the_requested_rate_reaches_the_spec(tmp_path):
    write_legacy(tmp_path / "episode_0.hdf5", relative_action=np.zeros((6, 14)))
    request = TrainingRequest(tmp_path, write_recipe(tmp_path), rate_hz=25)
    assert prepare_job(request, print).model.spec.rate_hz == 25


@pytest.mark.parametrize("open_value", [0.044, 11.9])
def test_grippers_in_another_unit_are_named_and_never_drive_a_rig(tmp_path, open_value):
    motion = create_motion(6)
    motion[:, [6, 13]] = np.linspace(0, open_value, 6)[:, None]
    path = write_legacy(tmp_path / "episode_0.hdf5", cameras=["top"], qpos=motion, action=motion)
    expected, rig = f"gripper values range from 0 to {open_value} ", load_rig("sim")
    (entry,) = check_episodes(path)
    assert entry.needs_review and expected in entry.findings[0].text
    with open_episode(path) as episode, pytest.raises(UserError, match=expected):
        get_playable_actions(episode, rig)
    job = prepare_job(TrainingRequest(tmp_path, write_recipe(tmp_path)), (messages := []).append)
    assert expected in messages[0]
    save_checkpoint(job.model, tmp_path / "policy")
    with pytest.raises(UserError, match=expected):
        check_compatibility(read_spec(tmp_path / "policy"), rig)


def test_duplicates_are_reported_and_never_on_both_sides_of_a_split(tmp_path):
    for directory in ("first", "second"):
        for index in range(3):
            path = tmp_path / directory / f"episode_{index}.hdf5"
            write_legacy(path, cameras=["top"], action=create_motion(6) + 0.001 * index)
    trim_episode(path, start_s=0.02)
    findings = {entry.path: entry.findings for entry in check_episodes(tmp_path) if entry.findings}
    assert sorted(findings) == sorted((tmp_path / "second").glob("*.hdf5"))
    assert findings[path][0].text.endswith("first/episode_2.hdf5")
    demonstrations = read_demonstrations(tmp_path, print)
    for seed in range(10):
        training, validation = (
            {demo.path.name for demo in subset}
            for subset in split_demonstrations(demonstrations, 0.3, seed)
        )
        assert validation and not training & validation
