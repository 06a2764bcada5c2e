"""A frozen backbone's features of every training frame, computed once and kept on the GPU."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from aloha_act.common.errors import UserError
from aloha_act.datasets.demonstrations import Demonstration
from aloha_act.policies.observation import Vision, pad_to_common_shape
from aloha_act.training.image_loader import ImageLoader
from aloha_act.training.loader import load_batches
from aloha_act.training.recipe import Recipe

MAX_MEMORY_FRACTION = 0.5  # of the GPU's memory


class FeatureIndices(ImageLoader):
    """Loads int64 indices into a feature table in place of images. It can be sent to workers.

    Index 0 holds zeros, so an index that `camera_dropout` has zeroed selects zero features.
    """

    def __init__(
        self, cameras: Sequence[str], recipe: Recipe, demonstrations: Sequence[Demonstration]
    ) -> None:
        super().__init__(cameras, recipe)
        self.timesteps = sorted(
            {
                (demo.path, row)
                for demo in demonstrations
                for row in range(
                    max(demo.first_row - recipe.max_frame_lag, 0), demo.first_row + len(demo.qpos)
                )
            }
        )
        self._offsets = {key: 1 + index * len(cameras) for index, key in enumerate(self.timesteps)}

    def load_image(
        self, path: Path, camera: str, row: int, random: np.random.Generator | None
    ) -> NDArray:
        return np.array(self._offsets[path, row] + self.cameras.index(camera))


class _ImageBatches(Dataset[Tensor | UserError]):
    """Item `start` holds every camera's image for `timesteps[start : start + batch_size]`."""

    def __init__(
        self, image_loader: ImageLoader, timesteps: Sequence[tuple[Path, int]], batch_size: int
    ) -> None:
        self._image_loader, self._timesteps, self._batch_size = image_loader, timesteps, batch_size

    def __getitem__(self, start: int) -> Tensor | UserError:
        try:
            images = [
                [
                    self._image_loader.load_image(path, camera, row, None)
                    for camera in self._image_loader.cameras
                ]
                for path, row in self._timesteps[start : start + self._batch_size]
            ]
        except UserError as error:
            return error
        return torch.from_numpy(np.array([*map(pad_to_common_shape, images)]))


@torch.no_grad()
def compute_feature_table(
    indices: FeatureIndices,
    image_loader: ImageLoader,
    vision: Vision,
    recipe: Recipe,
    max_bytes: float,
) -> Tensor | None:
    """Return float16 (frame count + 1, rows, columns, channels) on the device of `vision`.

    Return None if the table would exceed `max_bytes`, or if the entire run samples fewer
    timesteps than the table would hold.
    """
    device, timesteps = vision.pixel_mean.device, indices.timesteps
    camera_count = len(image_loader.cameras)
    blank = torch.zeros(1, camera_count, *vision.padded_size, 3, dtype=torch.uint8, device=device)
    template = vision.extract_features(blank)[0, 0].half()
    entry_count = 1 + len(timesteps) * camera_count
    if (
        entry_count * template.nbytes > max_bytes
        or len(timesteps) > recipe.steps * recipe.batch_size
    ):
        return None
    table = template.new_zeros(entry_count, *template.shape)
    starts = range(0, len(timesteps), recipe.batch_size)
    batches = load_batches(
        _ImageBatches(image_loader, timesteps, recipe.batch_size), starts, device
    )
    for start, images in zip(starts, batches, strict=True):
        features = vision.extract_features(images.to(device, non_blocking=True)).flatten(0, 1)
        table[1 + start * camera_count :][: len(features)] = features
    return table
