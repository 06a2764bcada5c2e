"""Batches of observations and the action chunks that follow them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from aloha_act.common.errors import UserError
from aloha_act.datasets.demonstrations import Demonstration
from aloha_act.policies.observation import pad_to_common_shape
from aloha_act.training.distributed import Rank
from aloha_act.training.image_loader import ImageLoader
from aloha_act.training.recipe import Recipe


class Batch(NamedTuple):
    qpos: Tensor  # (batch, state_size)
    images: Tensor  # (batch, cameras, ...): what the image loader returns, padded to one shape
    actions: Tensor  # (batch, chunk_size, action_size), padded with the episode's last action
    action_mask: Tensor  # bool (batch, chunk_size): the timesteps that count in the loss
    noise: Tensor  # (batch, noise_size), standard normal, for the model's loss

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


class ChunkDataset:
    """One sample per timestep of `demonstrations`, indexed consecutively across them."""

    def __init__(
        self,
        demonstrations: Sequence[Demonstration],
        image_loader: ImageLoader,
        recipe: Recipe,
        noise_size: int = 0,
    ) -> None:
        self._demonstrations, self._image_loader = demonstrations, image_loader
        self._recipe, self._noise_size = recipe, noise_size
        self._offsets = np.cumsum([0, *(len(demo.qpos) for demo in demonstrations)])

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def load_batch(self, indices: Sequence[int]) -> Batch:
        """Return the samples at `indices`, without augmentation or noise."""
        return _collate_samples([self._load_sample(index, None) for index in indices])

    def sample_batch(self, generators: Sequence[np.random.Generator]) -> Batch:
        """Return one random sample per generator, with the recipe's augmentations."""
        return _collate_samples(
            [self._load_sample(int(random.integers(len(self))), random) for random in generators]
        )

    def iterate_validation_batches(self, max_sample_count: int) -> Iterator[Batch]:
        """Yield batches of evenly spaced samples, without augmentation."""
        indices = range(0, len(self), -(-len(self) // max_sample_count))
        for start in range(0, len(indices), self._recipe.batch_size):
            yield self.load_batch(indices[start : start + self._recipe.batch_size])

    def _load_sample(self, index: int, random: np.random.Generator | None) -> tuple[object, ...]:
        recipe, loader = self._recipe, self._image_loader
        demo_index = int(np.searchsorted(self._offsets, index, side="right")) - 1
        demo, tick = self._demonstrations[demo_index], int(index - self._offsets[demo_index])
        qpos, lags = demo.qpos[tick], np.zeros(len(loader.cameras), int)
        noise = np.empty(0, np.float32)
        if random:
            qpos = qpos + recipe.qpos_noise * random.standard_normal(len(qpos), np.float32)
            lags = random.integers(0, recipe.max_frame_lag + 1, len(lags))
            noise = random.standard_normal(self._noise_size, np.float32)
        images = [
            loader.load_image(demo.path, camera, max(demo.first_row + tick - int(lag), 0), random)
            for camera, lag in zip(loader.cameras, lags, strict=True)
        ]
        if random and recipe.camera_dropout and len(images) > 1:
            camera_mask = random.random(len(images)) >= recipe.camera_dropout
            camera_mask[random.integers(len(images))] = True
            images = [
                image if is_kept else np.zeros_like(image)
                for image, is_kept in zip(images, camera_mask, strict=True)
            ]
        ticks = tick + np.arange(recipe.chunk_size)
        learns_padding = recipe.hold_last_action and not demo.is_correction
        action_mask = (ticks < len(demo.action)) | learns_padding
        actions = demo.action.take(ticks, axis=0, mode="clip")
        return qpos, pad_to_common_shape(images), actions, action_mask, noise


def _collate_samples(samples: list[tuple[object, ...]]) -> Batch:
    return Batch(*(torch.from_numpy(np.array(column)) for column in zip(*samples, strict=True)))


class TrainingBatches(Dataset[Batch | UserError]):
    """Item `step` is this rank's part of that step's batch.

    A sample depends only on the seed, the step and its index in the batch, not on the process.
    """

    def __init__(self, dataset: ChunkDataset, recipe: Recipe, seed: int, rank: Rank) -> None:
        self._dataset, self._seed = dataset, seed
        self._indices = range(rank.index, recipe.batch_size, rank.world_size)

    def __getitem__(self, step: int) -> Batch | UserError:
        generators = [np.random.default_rng([self._seed, step, index]) for index in self._indices]
        try:
            return self._dataset.sample_batch(generators)
        except UserError as error:
            return error  # raised in a worker, it would reach the user wrapped in a traceback
