"""Loads camera images from episode files on demand, or a frozen backbone's features of them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from aloha_act.common.images import resize_image
from aloha_act.datasets.reader import Episode, open_episode
from aloha_act.policies.config import expand_sizes
from aloha_act.policies.observation import Vision
from aloha_act.training.augmentation import apply_color_jitter, apply_random_shift
from aloha_act.training.recipe import Recipe

MAX_OPEN_FILES = 200  # macOS allows a process 256
MAX_CACHE_BYTES = 4 << 30


class ImageLoader:
    """Loads uint8 (height, width, 3) images, at the recipe's size for each camera."""

    def __init__(self, cameras: Sequence[str], recipe: Recipe) -> None:
        self.cameras, self._recipe = cameras, recipe
        self._image_sizes = expand_sizes(recipe.image_size, cameras)
        self._open_episodes: dict[Path, Episode] = {}

    def load_image(
        self, path: Path, camera: str, row: int, random: np.random.Generator | None
    ) -> NDArray:
        """Return the image at `row` of the untrimmed file, augmented if `random` is given."""
        recipe = self._recipe
        image = resize_image(self._get_episode(path).image(camera, row), *self._image_sizes[camera])
        if random and recipe.image_shift:
            image = apply_random_shift(image, recipe.image_shift, random)
        if random and recipe.light_change:
            image = apply_color_jitter(image, recipe.light_change, random)
        return image

    def close(self) -> None:
        while self._open_episodes:
            self._open_episodes.popitem()[1].close()

    def _get_episode(self, path: Path) -> Episode:
        if path not in self._open_episodes:
            if len(self._open_episodes) == MAX_OPEN_FILES:
                self._open_episodes.pop(next(iter(self._open_episodes))).close()
            self._open_episodes[path] = open_episode(path, trimmed=False)
        return self._open_episodes[path]


class FeatureLoader(ImageLoader):
    """Loads a frozen backbone's float16 feature maps, and caches up to `MAX_CACHE_BYTES`."""

    def __init__(self, cameras: Sequence[str], recipe: Recipe, vision: Vision) -> None:
        super().__init__(cameras, recipe)
        self._vision, self._cache_bytes = vision, 0
        self._by_frame: dict[tuple[Path, str, int], NDArray] = {}  # rows may share a frame
        self._by_row: dict[tuple[Path, str, int], NDArray] = {}  # avoids opening the file

    @torch.no_grad()
    def load_image(
        self, path: Path, camera: str, row: int, random: np.random.Generator | None
    ) -> NDArray:
        if (path, camera, row) in self._by_row:
            return self._by_row[path, camera, row]
        key = path, camera, self._get_episode(path).frame_key(camera, row)
        if key in self._by_frame:
            return self._by_row.setdefault((path, camera, row), self._by_frame[key])
        # One image per pass, so that rounding does not depend on which others are cached.
        image = torch.from_numpy(super().load_image(path, camera, row, None))[None, None]
        camera_index = torch.tensor([self.cameras.index(camera)])
        features = self._vision.extract_features(image, camera_index)[0, 0].half().numpy()
        if self._cache_bytes < MAX_CACHE_BYTES:
            self._by_frame[key] = self._by_row[path, camera, row] = features
            self._cache_bytes += features.nbytes
        return features


def compute_image_tokens(images: Tensor, vision: Vision) -> Tensor:
    """Return the tokens of a batch of uint8 images, or of floating-point feature maps."""
    return vision(images) if images.dtype == torch.uint8 else vision.compute_tokens(images.float())
