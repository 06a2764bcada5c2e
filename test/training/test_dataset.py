from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.demonstrations import RECIPE, record_as_original, record_episode
from support.tiny_policy import create_tiny_model

from aloha_act.datasets import review
from aloha_act.datasets.demonstrations import read_demonstrations
from aloha_act.training import image_loader
from aloha_act.training.dataset import ChunkDataset, TrainingBatches
from aloha_act.training.distributed import Rank
from aloha_act.training.recipe import Recipe
from aloha_act.training.validation import split_demonstrations


@contextmanager
def open_dataset(directory, cameras=("top",), **changes):
    recipe = Recipe(**(RECIPE | changes))
    with closing(image_loader.ImageLoader(cameras, recipe)) as loader:
        yield ChunkDataset(read_demonstrations(directory, print), loader, recipe)


def sample_batch(dataset, count):
    return dataset.sample_batch([np.random.default_rng(seed) for seed in range(count)])


def decode_ticks(batch):
    return (batch.images[:, 0, -1, 0, 0] / 4).round().tolist()


def test_a_chunk_starts_at_its_observation_and_images_are_rgb(tmp_path):
    record_episode(tmp_path / "episode_0.hdf5", 30)
    with open_dataset(tmp_path) as dataset:
        batch = dataset.load_batch(range(30))
    assert batch.qpos[:, 0].tolist() == decode_ticks(batch) == list(range(30))
    assert batch.actions[:, 0, 0].tolist() == list(range(30))
    assert batch.actions[7, :, 13].tolist() == list(range(7, 17))
    assert batch.images.shape == (30, 1, 24, 32, 3)
    np.testing.assert_allclose(batch.images[5, 0, 2, 9], [255, 0, 0], atol=4)


@pytest.mark.parametrize(("sim", "expected_actions"), [(True, [0, 1, 5]), (False, [0, 0, 4])])
def test_the_original_real_data_shift_is_applied_once(tmp_path, sim, expected_actions):
    record_as_original(tmp_path / "episode_0.hdf5", 30, sim)
    with open_dataset(tmp_path) as dataset:
        batch = dataset.load_batch([0, 1, 5])
    assert batch.actions[:, 0, 0].tolist() == expected_actions
    assert batch.qpos[:, 0].tolist() == decode_ticks(batch) == [0, 1, 5]


@pytest.mark.parametrize(("hold", "unmasked_count"), [(False, 2), (True, 10)])
def test_chunks_stay_within_episodes_of_unequal_length(tmp_path, hold, unmasked_count):
    record_episode(tmp_path / "episode_0.hdf5", 4)
    record_episode(tmp_path / "episode_7.hdf5", 25, offset=100)
    with open_dataset(tmp_path, hold_last_action=hold) as dataset:
        batch = dataset.load_batch([2, 4, 28])
        assert len(dataset) == 29
    assert batch.qpos[:, 0].tolist() == [2, 100, 124]
    assert batch.actions[0, :, 0].tolist() == [2] + [3] * 9
    assert batch.action_mask[0].tolist() == [row < unmasked_count for row in range(10)]


def test_augmentation_delays_frames_and_adds_joint_noise_but_preserves_actions(tmp_path):
    record_episode(tmp_path / "episode_0.hdf5", 30)
    with open_dataset(tmp_path, max_frame_lag=3, qpos_noise=0.1) as dataset:
        batch = sample_batch(dataset, 200)
    ticks = batch.actions[:, 0]
    assert set(ticks.flatten().tolist()) == set(range(30))
    assert set((ticks[:, 0] - torch.tensor(decode_ticks(batch))).tolist()) == {0, 1, 2, 3}
    assert (batch.qpos - ticks).std().item() == pytest.approx(0.1, rel=0.1)


def test_camera_dropout_always_keeps_one_camera(tmp_path):
    record_episode(tmp_path / "episode_0.hdf5", 5)
    with open_dataset(tmp_path, ("top", "angle"), camera_dropout=0.5) as dataset:
        camera_masks = sample_batch(dataset, 40).images.flatten(2).any(dim=2).int()
        assert dataset.load_batch([1]).images.flatten(2).any(dim=2).all()
    assert set(map(tuple, camera_masks.tolist())) == {(1, 1), (1, 0), (0, 1)}


def test_shift_and_color_jitter_are_bounded_and_apply_only_to_training(tmp_path):
    record_episode(tmp_path / "episode_0.hdf5", 30)
    with open_dataset(tmp_path, image_shift=0.125) as dataset:
        red_rows = (sample_batch(dataset, 60).images[:, 0, :, 0, 0] > 200).sum(dim=1)
        assert set(red_rows.tolist()) == set(range(8 - 3, 8 + 4))
    with open_dataset(tmp_path, light_change=0.2) as dataset:
        batch = sample_batch(dataset, 200)
        assert decode_ticks(dataset.load_batch([20, 29])) == [20, 29]
    ticks = batch.qpos[:, 0]
    gains = (torch.tensor(decode_ticks(batch)) / ticks)[ticks > 20]
    assert 0.72 < gains.min() < 0.87 and 1.13 < gains.max() < 1.28


@pytest.mark.parametrize(("max_bytes", "expected_pass_count"), [(1 << 20, 2), (0, 3)])
def test_a_frozen_backbone_processes_a_frame_once_if_the_cache_has_capacity(
    tmp_path, monkeypatch, max_bytes, expected_pass_count
):
    record_episode(path := tmp_path / "episode_0.hdf5", 30)
    monkeypatch.setattr(image_loader, "MAX_CACHE_BYTES", max_bytes)
    vision, recipe, calls = create_tiny_model().observation.vision, Recipe(**RECIPE), []
    cameras = ["top", "angle"]
    with closing(image_loader.ImageLoader(cameras, recipe)) as loader:
        images = torch.tensor(np.array([[loader.load_image(path, c, 5, None) for c in cameras]]))
    expected = vision(images)
    vision.backbone.register_forward_hook(lambda *_: calls.append(1))
    with closing(image_loader.FeatureLoader(cameras, recipe, vision)) as features:
        maps = [features.load_image(path, camera, 5, None) for camera in (*cameras, "top")]
    assert len(calls) == expected_pass_count
    tokens = image_loader.compute_image_tokens(torch.tensor(np.array([maps[:2]])), vision)
    torch.testing.assert_close(tokens, expected, atol=0.01, rtol=0)


def test_frames_stay_aligned_with_actions_when_a_trim_changes_during_training(tmp_path):
    record_episode(path := tmp_path / "episode_0.hdf5", 30)
    review.trim_episode(path, 0.1, None)
    with open_dataset(tmp_path) as dataset:
        review.trim_episode(path, 0.2, 0.4)
        batch = dataset.load_batch([0, 24])
    assert batch.qpos[:, 0].tolist() == decode_ticks(batch) == [5, 29]


def test_the_corrections_of_one_episode_are_held_out_together():
    corrections = [SimpleNamespace(path=path, digest=path) for path in "aabbb"]
    for seed in range(5):
        parts = [
            [demo.path for demo in part] for part in split_demonstrations(corrections, 0.1, seed)
        ]
        assert sorted(parts) == [list("aa"), list("bbb")]


def test_the_episode_count_may_exceed_the_open_file_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(image_loader, "MAX_OPEN_FILES", 2)
    for index in range(3):
        record_episode(tmp_path / f"episode_{index}.hdf5", 5)
    with open_dataset(tmp_path) as dataset:
        assert decode_ticks(dataset.load_batch([0, 6, 12, 3])) == [0, 1, 2, 3]


def test_a_batch_depends_on_the_seed_and_the_step_alone(tmp_path):
    record_episode(tmp_path / "episode_0.hdf5", 30)
    with open_dataset(tmp_path) as dataset:
        rank = Rank(torch.device("cpu"))
        first, second = (TrainingBatches(dataset, Recipe(**RECIPE), n, rank) for n in (0, 1))
        assert not torch.equal(first[0].qpos, first[1].qpos)
        assert not torch.equal(first[1].qpos, second[1].qpos)
        assert torch.equal(first[1].qpos, first[1].qpos)
