"""3x3 convolutions with a quarter of the multiplications: F(4x4, 3x3) of arXiv 1509.09308."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from aloha_act.policies.backbone import Block, NormedConv

TILE, PATCH = 4, 6  # the sides of an output tile and of the input that it depends on
POINTS = (0, 1, -1, 2, -0.5)  # and infinity; small values of both signs limit rounding errors
MIN_CHANNELS = 128  # with fewer, the transforms take as long as the multiplications saved


def _create_evaluation_matrix(term_count: int) -> Tensor:
    """Return the map from a 2D polynomial's coefficients to its values at `POINTS`."""
    finite = torch.tensor(POINTS, dtype=torch.float64)[:, None] ** torch.arange(term_count)
    matrix = torch.cat([finite, torch.eye(term_count)[-1:]])
    return torch.kron(matrix, matrix)


class WinogradConv(nn.Module):
    """A folded 3x3 `NormedConv` as a transposed Toom-Cook multiplication, for batch size 1."""

    def __init__(self, conv: NormedConv) -> None:
        super().__init__()
        self.shift = conv.shift
        self.kernels = (
            (conv.weight.flatten(2).double() @ _create_evaluation_matrix(3).T)
            .float()
            .permute(2, 1, 0)
        )
        self.input_transform = _create_evaluation_matrix(PATCH).inverse().T.float()
        self.output_transform = _create_evaluation_matrix(TILE).T.float()

    def forward(self, features: Tensor) -> Tensor:
        _, channels, height, width = map(int, features.shape)
        rows, columns = -(-height // TILE), -(-width // TILE)
        padding = (0, 0, 1, columns * TILE + 1 - width, 1, rows * TILE + 1 - height)
        padded = functional.pad(features.permute(0, 2, 3, 1), padding)
        patches = padded.reshape(-1, channels).index_select(0, _get_patch_indices(rows, columns))
        points = (self.input_transform @ patches.view(PATCH**2, -1)).view(PATCH**2, -1, channels)
        tiles = self.output_transform @ (points @ self.kernels).view(PATCH**2, -1)
        cells = tiles.view(-1, len(self.shift)).index_select(0, _get_output_indices(height, width))
        return (cells.view(1, height, width, -1) + self.shift).permute(0, 3, 1, 2)


def _get_patch_indices(rows: int, columns: int) -> Tensor:
    """Return flat indices into the padded image, ordered by offset in a patch, then by patch."""
    y, x, row, column = np.indices((PATCH, PATCH, rows, columns)).reshape(4, -1)
    return torch.from_numpy((row * TILE + y) * (columns * TILE + 2) + column * TILE + x)


def _get_output_indices(height: int, width: int) -> Tensor:
    """Return each output cell's flat index into the tiles, which are ordered as the patches."""
    (row, column), (y, x) = np.divmod(np.indices((height, width)).reshape(2, -1), TILE)
    layout = (TILE, TILE, -(-height // TILE), -(-width // TILE))
    return torch.from_numpy(np.ravel_multi_index((y, x, row, column), layout))


def use_winograd(model: nn.Module) -> None:
    """Replace, in place, the 3x3 convolutions with stride 1 and at least `MIN_CHANNELS` inputs."""
    for block in [module for module in model.modules() if isinstance(module, Block)]:
        for name, conv in {"conv1": block.conv1, "conv2": block.conv2}.items():
            if conv.stride == (1, 1) and conv.in_channels >= MIN_CHANNELS:
                setattr(block, name, WinogradConv(conv))
