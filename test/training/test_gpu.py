"""The GPU's training path. The feature table is also tested on the CPU."""

import copy
from contextlib import closing

import h5py
import numpy as np
import pytest
import torch
from support.demonstrations import RECIPE, record_episode
from support.tiny_policy import ACT_CONFIG, FLOW_CONFIG, create_tiny_model

from aloha_act.common.errors import UserError
from aloha_act.datasets import review
from aloha_act.datasets.demonstrations import read_demonstrations
from aloha_act.training import loop
from aloha_act.training.dataset import ChunkDataset, TrainingBatches
from aloha_act.training.distributed import Rank
from aloha_act.training.feature_table import FeatureIndices, compute_feature_table
from aloha_act.training.gradients import EagerGradients
from aloha_act.training.image_loader import FeatureLoader, ImageLoader
from aloha_act.training.recipe import Recipe

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]
CAMERAS = ("top", "angle")
DROPOUT_CONFIG = ACT_CONFIG | {"architecture": ACT_CONFIG["architecture"] | {"dropout": 0.3}}


@pytest.fixture
def demonstrations(tmp_path):
    record_episode(tmp_path / "episode_0.hdf5", 9)
    record_episode(tmp_path / "episode_1.hdf5", 20)
    review.trim_episode(tmp_path / "episode_1.hdf5", 0.1, None)
    return read_demonstrations(tmp_path, print)


def create_table(demonstrations, recipe, vision, max_bytes=1e9):
    indices = FeatureIndices(CAMERAS, recipe, demonstrations)
    with closing(ImageLoader(CAMERAS, recipe)) as loader:
        return indices, compute_feature_table(indices, loader, vision, recipe, max_bytes)


@pytest.mark.parametrize("device", DEVICES)
def test_the_feature_table_matches_the_cpu_cache_with_lag_and_dropout(demonstrations, device):
    recipe = Recipe(**RECIPE | {"max_frame_lag": 3, "camera_dropout": 0.5, "batch_size": 10})
    vision = create_tiny_model().observation.vision
    indices, table = create_table(demonstrations, recipe, copy.deepcopy(vision).to(device))
    with closing(FeatureLoader(CAMERAS, recipe, vision)) as features:
        indexed, expected = (
            ChunkDataset(demonstrations, loader, recipe).sample_batch(
                [*map(np.random.default_rng, range(2000))]
            )
            for loader in (indices, features)
        )
    assert indexed.images.unique().tolist() == list(range(len(table)))
    torch.testing.assert_close(table.cpu()[indexed.images], expected.images, atol=0.02, rtol=0)


@pytest.mark.parametrize(("steps", "max_bytes"), [(100, 1000), (1, 1e9)])
def test_no_feature_table_if_it_is_too_large_or_the_run_too_short(demonstrations, steps, max_bytes):
    recipe = Recipe(**RECIPE | {"steps": steps})
    assert (
        create_table(demonstrations, recipe, create_tiny_model().observation.vision, max_bytes)[1]
        is None
    )


@pytest.mark.parametrize("device", DEVICES)
def test_the_feature_table_reports_a_corrupt_frame(demonstrations, device):
    with h5py.File(demonstrations[0].path, "r+") as file:
        file["observations/jpeg/spans/top"][3] = 0
    with pytest.raises(UserError, match=r"^\S+episode_0\.hdf5: camera top, row 3"):
        create_table(
            demonstrations, Recipe(**RECIPE), create_tiny_model().observation.vision.to(device)
        )


def train_on_gpu(demonstrations, config, state=None):
    """Return the loss of each of 25 steps, and the trainer's state at each report."""
    recipe = Recipe(
        **RECIPE | config | {"steps": 25, "learning_rate": 1e-3, "gpu_optimizations": True}
    )
    model, rank = create_tiny_model(config), Rank(torch.device("cuda"))
    trainer = loop.Trainer(model, recipe, 0, rank)
    if state:
        trainer.load_state_dict(state)
    with closing(ImageLoader(CAMERAS, recipe)) as loader:
        dataset = ChunkDataset(demonstrations, loader, recipe, model.noise_size)
        reports = trainer.run_steps(TrainingBatches(dataset, recipe, 0, rank))
        states = [copy.deepcopy(trainer.state_dict()) for _ in reports]
    return trainer.losses, states


@needs_cuda
@pytest.mark.parametrize("config", [DROPOUT_CONFIG, FLOW_CONFIG], ids=["act", "flow"])
def test_the_cuda_graph_trains_as_eager_passes_do(demonstrations, monkeypatch, config):
    monkeypatch.setattr(loop, "should_use_bfloat16", lambda *_: False)
    losses, _ = train_on_gpu(demonstrations, config)
    monkeypatch.setattr(loop, "GraphedGradients", EagerGradients)
    expected, _ = train_on_gpu(demonstrations, config)
    assert losses == pytest.approx(expected, rel=1e-3)


@needs_cuda
def test_training_resumes_on_a_gpu_from_the_state_at_a_report(demonstrations, monkeypatch):
    monkeypatch.setattr(loop, "should_use_bfloat16", lambda *_: False)
    expected, states = train_on_gpu(demonstrations, DROPOUT_CONFIG)
    assert [len(state["losses"]) for state in states] == [10, 20, 25]
    losses, _ = train_on_gpu(demonstrations, DROPOUT_CONFIG, states[0])
    assert losses == pytest.approx(expected, rel=1e-3)
