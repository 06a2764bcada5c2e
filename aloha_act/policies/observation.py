"""Encodes camera images and joint positions as the tokens that a chunk is decoded from."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from aloha_act.policies.backbone import Backbone
from aloha_act.policies.config import Architecture
from aloha_act.policies.spec import PolicySpec
from aloha_act.policies.transformer import Encoder, compute_grid_sinusoids

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# Gains on the keypoints' coordinates and logits: a cube is a weak feature, and moves by few cells.
KEYPOINT_RANGE, KEYPOINT_SHARPNESS = 8, 8

CameraIndices = Tensor | slice


def pad_to_common_shape(arrays: Sequence[NDArray]) -> Sequence[NDArray]:
    """Zero-pad each camera's image or feature map at the end of each axis, so that they stack."""
    shapes = {array.shape for array in arrays}
    if len(shapes) == 1:
        return arrays
    shape = [max(sizes) for sizes in zip(*shapes, strict=True)]
    return [
        np.pad(array, [(0, total - size) for total, size in zip(shape, array.shape, strict=True)])
        for array in arrays
    ]


class FloatLinear(nn.Linear):
    """A linear layer that stays in float32, since half precision is too coarse for joint angles."""

    def forward(self, values: Tensor) -> Tensor:
        with torch.autocast(values.device.type, enabled=False):
            return super().forward(values.float())


class Keypoints(nn.Module):
    """A spatial softmax (arXiv 1504.00702): each learned detector yields its expected position."""

    def __init__(
        self, channels: int, feature_sizes: Iterable[tuple[int, int]], config: Architecture
    ) -> None:
        super().__init__()
        self.detectors = nn.Linear(channels, config.keypoints, bias=False)
        self.embedding = FloatLinear(2 * config.keypoints, config.width)
        for rows, columns in feature_sizes:
            axes = (torch.linspace(-KEYPOINT_RANGE, KEYPOINT_RANGE, n) for n in (rows, columns))
            coordinates = torch.cartesian_prod(*axes)
            self.register_buffer(f"coordinates_{rows}x{columns}", coordinates, persistent=False)

    def forward(self, feature_maps: Tensor) -> Tensor:
        """Map (batch, channels, rows, columns) to (batch, width, 1, 1)."""
        rows, columns = map(int, feature_maps.shape[2:])
        coordinates = getattr(self, f"coordinates_{rows}x{columns}")
        scores = self.detectors(feature_maps.flatten(2).transpose(1, 2)).transpose(1, 2).float()
        with torch.autocast(feature_maps.device.type, enabled=False):
            points = (scores * KEYPOINT_SHARPNESS).softmax(dim=2) @ coordinates
        return self.embedding(points.flatten(1))[..., None, None]


class Vision(nn.Module):
    """Maps images to tokens. A backbone, by default shared, processes each camera separately.

    Each method takes the data of all cameras, or of the `cameras` with the given indices, which
    must have one image size. If all cameras are passed and their sizes differ, each is padded to
    the largest height and width, as by `pad_to_common_shape`. The padding is never processed.
    """

    pixel_mean: Tensor  # (cameras, 3), for pixel values from 0 to 1
    pixel_std: Tensor
    positions: Tensor  # (tokens of all cameras, width)

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__()
        config, camera_count = spec.architecture, len(spec.cameras)
        self.register_buffer("pixel_mean", torch.tensor([IMAGENET_MEAN] * camera_count))
        self.register_buffer("pixel_std", torch.tensor([IMAGENET_STD] * camera_count))
        self.backbone = Backbone(config.backbone_blocks)
        # With `backbone_per_camera`, `backbone` is the first camera's, and these are the others'.
        other_count = camera_count - 1 if config.backbone_per_camera else 0
        self.other_backbones = nn.ModuleList(
            Backbone(config.backbone_blocks) for _ in range(other_count)
        )
        self._image_sizes = list(spec.image_sizes.values())
        self._feature_sizes = [
            _downsample_size(size, self.backbone.stride) for size in self._image_sizes
        ]
        self._has_mixed_sizes = len(set(self._image_sizes)) > 1
        self.padded_size = _get_bounding_size(self._image_sizes)
        self.projection: nn.Module
        if config.keypoints:
            self.projection = Keypoints(self.backbone.channels, self._feature_sizes, config)
            grids = [torch.zeros(1, config.width)] * camera_count
        else:
            stride = config.token_stride
            self.projection = nn.Conv2d(
                self.backbone.channels, config.width, 2 * stride - 1, stride, padding=stride - 1
            )
            grids = [
                compute_grid_sinusoids(*_downsample_size(size, stride), config.width)
                for size in self._feature_sizes
            ]
        self.register_buffer("positions", torch.cat(grids), persistent=False)
        self.tags = None  # learned embeddings: (cameras, the largest token count, width)
        if config.tag_tokens:
            padded_grids = nn.utils.rnn.pad_sequence(grids, batch_first=True)
            offsets = 0.5 * torch.randn(camera_count, 1, config.width)
            self.tags = nn.Parameter(padded_grids + offsets)

    @property
    def backbones(self) -> list[Backbone]:
        """The shared backbone alone, or each camera's."""
        return [module for module in self.modules() if isinstance(module, Backbone)]

    def forward(self, images: Tensor, cameras: CameraIndices | None = None) -> Tensor:
        """Map uint8 (batch, cameras, height, width, 3) to the result of `compute_tokens`."""
        return self.compute_tokens(self.extract_features(images, cameras), cameras)

    def extract_features(self, images: Tensor, cameras: CameraIndices | None = None) -> Tensor:
        """Return the backbone's feature maps: (batch, cameras, rows, columns, channels)."""
        if cameras is None and self._has_mixed_sizes:
            rows, columns = _get_bounding_size(self._feature_sizes)
            parts = [
                self.extract_features(*part) for part in _split_cameras(images, self._image_sizes)
            ]
            padded = [
                functional.pad(part, (0, 0, 0, columns - part.shape[3], 0, rows - part.shape[2]))
                for part in parts
            ]
            return torch.cat(padded, dim=1)
        cameras = slice(None) if cameras is None else cameras
        if not self.other_backbones:
            return self.run_backbone(self.backbone, images, cameras)
        backbones = self.backbones
        indices = range(len(backbones))[cameras] if isinstance(cameras, slice) else cameras.tolist()
        parts = [
            self.run_backbone(backbones[index], image, slice(index, index + 1))
            for index, image in zip(indices, images.split(1, dim=1), strict=True)
        ]
        return torch.cat(parts, dim=1)

    def run_backbone(self, backbone: Backbone, images: Tensor, cameras: CameraIndices) -> Tensor:
        """Return `extract_features` for `cameras` that share `backbone` and one image size."""
        mean, std = self.pixel_mean[cameras], self.pixel_std[cameras]
        # Normalize whole pixel rows: an inner dimension of 3 would not be vectorized.
        scale, shift = (x.repeat(1, images.shape[3])[:, None] for x in (1 / 255 / std, -mean / std))
        pixels = torch.addcmul(shift, images.flatten(3), scale).view(-1, *images.shape[2:])
        feature_maps = backbone(pixels.permute(0, 3, 1, 2))
        return feature_maps.permute(0, 2, 3, 1).unflatten(0, images.shape[:2])

    def compute_tokens(self, features: Tensor, cameras: CameraIndices | None = None) -> Tensor:
        """Return (batch, cameras, tokens, width); with mixed sizes, (batch, 1, tokens, width)."""
        if cameras is None and self._has_mixed_sizes:
            parts = [
                self.compute_tokens(*part) for part in _split_cameras(features, self._feature_sizes)
            ]
            return torch.cat(parts, dim=2)
        projected = self.projection(features.flatten(0, 1).permute(0, 3, 1, 2))
        tokens = projected.flatten(2).transpose(1, 2).unflatten(0, features.shape[:2])
        if self.tags is None:
            return tokens
        tags = self.tags if cameras is None else self.tags[cameras]
        return tokens + (tags[:, : tokens.shape[2]] if self._has_mixed_sizes else tags)


def _downsample_size(size: tuple[int, int], stride: int) -> tuple[int, int]:
    return math.ceil(size[0] / stride), math.ceil(size[1] / stride)


def _get_bounding_size(sizes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    return max(size[0] for size in sizes), max(size[1] for size in sizes)


def _split_cameras(
    padded: Tensor, sizes: Sequence[tuple[int, int]]
) -> Iterator[tuple[Tensor, slice]]:
    """Yield each camera's unpadded (batch, 1, rows, columns, channels), and its slice."""
    for index, (rows, columns) in enumerate(sizes):
        camera = slice(index, index + 1)
        yield padded[:, camera, :rows, :columns], camera


class ObservationEncoder(nn.Module):
    """A transformer encoder over the latent z, the state and the image tokens."""

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__()
        config = spec.architecture
        self.vision = Vision(spec)
        self.latent = FloatLinear(config.latent_size, config.width)
        self.latent.weight.requires_grad_(config.cvae_layers > 0)  # otherwise z is always 0
        self.state = FloatLinear(spec.description.state_size, config.width)
        self.positions = nn.Parameter(torch.randn(2, config.width))  # of the latent and the state
        self.encoder = Encoder(config, config.encoder_layers)

    def forward(
        self, state: Tensor, image_tokens: Tensor, latent: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the encoded tokens and their positions. `latent` defaults to the prior mean, 0."""
        latent_token = (
            self.latent.bias.expand(len(state), -1) if latent is None else self.latent(latent)
        )
        first_tokens = torch.stack([latent_token, self.state(state)], dim=1)
        tokens = torch.cat([first_tokens, image_tokens.flatten(1, 2).float()], dim=1)
        positions = torch.cat([self.positions, self.vision.positions])
        return self.encoder(tokens, positions), positions
