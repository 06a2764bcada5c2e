"""ResNet-18 with frozen batch norms, or its first stages."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

STAGE_CHANNELS = (64, 128, 256, 512)
BATCH_NORM_EPSILON = 1e-5


class NormedConv(nn.Conv2d):
    """A convolution and its frozen batch norm, which is a fixed scale and shift per channel."""

    scale: Tensor
    shift: Tensor

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2, bias=False
        )
        nn.init.kaiming_normal_(self.weight)
        self.register_buffer("scale", torch.ones(out_channels, 1, 1, 1))
        self.register_buffer("shift", torch.zeros(out_channels))
        self._is_folded = False

    def forward(self, features: Tensor) -> Tensor:
        # Scaling the kernel is far less work than scaling the feature map.
        kernel = self.weight if self._is_folded else self.weight * self.scale
        return functional.conv2d(features, kernel, self.shift, self.stride, self.padding)

    def fold_batch_norm(self) -> None:
        """Multiply the scale into the kernel in place, for inference."""
        self.weight.data *= self.scale
        self.scale.fill_(1)
        self._is_folded = True


class Block(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        downsamples = in_channels != out_channels
        self.conv1 = NormedConv(in_channels, out_channels, 3, stride=2 if downsamples else 1)
        self.conv2 = NormedConv(out_channels, out_channels, 3)
        self.shortcut = (
            NormedConv(in_channels, out_channels, 1, stride=2) if downsamples else nn.Identity()
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.conv2(self.conv1(features).relu_()).add_(self.shortcut(features)).relu_()


class Backbone(nn.Module):
    """Maps (batch, 3, height, width) to feature maps. `blocks` is each stage's block count."""

    def __init__(self, blocks: Sequence[int]) -> None:
        super().__init__()
        self.channels = STAGE_CHANNELS[0]
        self.stride = 2 ** (len(blocks) + 1)  # pixels along each side of a feature cell
        self.stem = NormedConv(3, self.channels, 7, stride=2)
        self.stages = nn.Sequential()
        for count, channels in zip(blocks, STAGE_CHANNELS, strict=False):
            stage = nn.Sequential()
            for _ in range(count):
                stage.append(Block(self.channels, channels))
                self.channels = channels
            self.stages.append(stage)

    def forward(self, images: Tensor) -> Tensor:
        # Pooling commutes with the ReLU, and reduces its input to a quarter.
        return self.stages(functional.max_pool2d(self.stem(images), 3, 2, padding=1).relu())


def convert_torchvision_weights(
    weights: Mapping[str, Tensor], blocks: Sequence[int]
) -> dict[str, Tensor]:
    """Return the state dict of `Backbone(blocks)` for a torchvision ResNet-18 state dict."""
    sources = {"stem": ("conv1", "bn1")}
    for stage, count in enumerate(blocks):
        for block in range(count):
            target, source = f"stages.{stage}.{block}", f"layer{stage + 1}.{block}"
            for index in (1, 2):
                sources[f"{target}.conv{index}"] = (f"{source}.conv{index}", f"{source}.bn{index}")
            if stage > 0 and block == 0:
                sources[f"{target}.shortcut"] = (f"{source}.downsample.0", f"{source}.downsample.1")
    state = {}
    for name, (conv, norm) in sources.items():
        deviation = (weights[f"{norm}.running_var"] + BATCH_NORM_EPSILON).sqrt()
        scale = weights[f"{norm}.weight"] / deviation
        state[f"{name}.weight"] = weights[f"{conv}.weight"]
        state[f"{name}.scale"] = scale.view(-1, 1, 1, 1)
        state[f"{name}.shift"] = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    return state
