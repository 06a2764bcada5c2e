"""The validation split, and a model's prediction error on it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray

from aloha_act.datasets.demonstrations import Demonstration
from aloha_act.policies.model import ChunkModel
from aloha_act.training.dataset import ChunkDataset
from aloha_act.training.image_loader import compute_image_tokens

MAX_SAMPLE_COUNT = 500


def split_demonstrations(
    demonstrations: Sequence[Demonstration], validation_fraction: float, seed: int
) -> tuple[list[Demonstration], list[Demonstration]]:
    """Return the training and validation sets, split by episode. Training gets at least one.

    Duplicates count as one episode, so that none is in both sets.
    """
    by_episode = defaultdict(list)
    for demonstration in demonstrations:
        by_episode[demonstration.digest].append(demonstration)
    episodes = list(by_episode.values())
    count = min(int(np.ceil(validation_fraction * len(episodes))), len(episodes) - 1)
    shuffled = [episodes[i] for i in np.random.default_rng(seed).permutation(len(episodes))]
    return [*chain(*shuffled[count:])], [*chain(*shuffled[:count])]


def count_episodes(demonstrations: Sequence[Demonstration]) -> int:
    """Count files: a rollout yields one demonstration for each correction."""
    return len({demonstration.path for demonstration in demonstrations})


@dataclass(frozen=True)
class ValidationResult:
    """Mean absolute errors over all timesteps and action values of a chunk, in raw units."""

    policy: float
    baseline: float  # of a policy that commands the observed position throughout
    by_timestep: NDArray  # (2, chunk_size): `policy` and `baseline` at each timestep of a chunk


@torch.no_grad()
def compute_validation_error(
    model: ChunkModel, dataset: ChunkDataset, device: torch.device
) -> ValidationResult:
    """Put `model` in evaluation mode, and measure it on up to `MAX_SAMPLE_COUNT` samples."""
    model.eval()
    sums, counts = torch.zeros(2, model.spec.chunk_size), torch.zeros(model.spec.chunk_size)
    for seed, batch in enumerate(dataset.iterate_validation_batches(MAX_SAMPLE_COUNT)):
        qpos, images, actions, action_mask, _ = batch.to(device)
        sampling_inputs = [
            x.to(device).expand(len(qpos), *x.shape) for x in model.create_sampling_inputs(seed)
        ]
        chunks = model.predict_chunk(
            qpos, compute_image_tokens(images, model.observation.vision), *sampling_inputs
        )
        errors = torch.stack([chunks - actions, qpos[:, None] - actions]).abs().mean(dim=3)
        sums += (errors * action_mask).sum(dim=1).cpu()
        counts += action_mask.sum(dim=0).cpu()
    policy, baseline = (sums.sum(dim=1) / counts.sum()).tolist()
    return ValidationResult(policy, baseline, (sums / counts).numpy())
