"""Image augmentations that imitate a displaced camera and different lighting."""

from typing import cast

import cv2
import numpy as np

from aloha_act.common.images import Image


def apply_random_shift(image: Image, max_fraction: float, random: np.random.Generator) -> Image:
    """Translate by whole pixels, up to `max_fraction` of each side, replicating the border."""
    rows, columns = (round(max_fraction * side) for side in image.shape[:2])
    top, left = random.integers(0, [2 * rows + 1, 2 * columns + 1])
    padded = cv2.copyMakeBorder(image, rows, rows, columns, columns, cv2.BORDER_REPLICATE)
    return cast(Image, padded[top : top + image.shape[0], left : left + image.shape[1]])


def apply_color_jitter(image: Image, max_fraction: float, random: np.random.Generator) -> Image:
    """Scale the exposure by up to `max_fraction`, and each channel by up to a quarter of that."""
    gains = 1 + max_fraction * (random.uniform(-1, 1) + random.uniform(-1, 1, 3) / 4)
    return cast(Image, cv2.transform(image, np.diag(gains)))
