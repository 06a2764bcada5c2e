"""DETR's transformer, and its sinusoidal position encodings.

Every layer adds the positions to its queries and keys, never to its values. Tokens are
(batch, count, width) and their positions (count, width).
"""

import math
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from aloha_act.policies.config import Architecture
from aloha_act.policies.dropout import Dropout

# Projected keys and values, each (batch, heads, count, width / heads).
KeyValueCache = tuple[Tensor, Tensor]


def compute_sinusoids(positions: Tensor, width: int) -> Tensor:
    """Map (n,) to (n, width): sines on the even channels, cosines on the odd ones."""
    angles = positions[:, None] / 10_000 ** (
        torch.arange(0, width, 2, device=positions.device) / width
    )
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


def compute_grid_sinusoids(rows: int, columns: int, width: int) -> Tensor:
    """Return row-major (rows * columns, width): half the channels per axis, rows first."""

    by_row, by_column = (
        compute_sinusoids(torch.arange(1, count + 1) / (count + 1e-6) * math.tau, width // 2)
        for count in (rows, columns)
    )
    return torch.cat([by_row.repeat_interleave(columns, 0), by_column.repeat(rows, 1)], 1)


class Attention(nn.Module):
    """Multi-head attention whose keys and values are projected separately, to be cached."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self._head_count, self.dropout = config.heads, Dropout(config.dropout)
        self.query = nn.Linear(config.width, config.width)
        self.key = nn.Linear(config.width, config.width, bias=False)  # the softmax cancels a bias
        self.value = nn.Linear(config.width, config.width)
        self.out = nn.Linear(config.width, config.width)

    def project_keys_values(self, keys: Tensor, values: Tensor) -> KeyValueCache:
        return self._split_heads(self.key(keys)), self._split_heads(self.value(values))

    def forward(
        self, queries: Tensor, memory: KeyValueCache, attention_mask: Tensor | None = None
    ) -> Tensor:
        """`attention_mask` is (batch, keys), and False for keys to ignore."""
        query = self._split_heads(self.query(queries))
        mask = None if attention_mask is None else attention_mask[:, None, None]
        if self.dropout.uses_fast_generator(query):
            # torch has no fused CPU kernel with dropout, and its fallback computes in float32.
            keys, values = memory
            scores = (query * query.shape[-1] ** -0.5) @ keys.mT
            if mask is not None:
                scores.masked_fill_(~mask, -torch.inf)
            attended = self.dropout(scores.softmax(dim=-1)) @ values
        else:
            dropout = self.dropout.p * self.training
            attended = functional.scaled_dot_product_attention(query, *memory, mask, dropout)
        return self.out(attended.transpose(1, 2).flatten(2))

    def _split_heads(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(2, (self._head_count, -1)).transpose(1, 2)


class Layer(nn.Module):
    """Self-attention, attention to a memory, or both; then a feed-forward network."""

    def __init__(
        self, config: Architecture, *, has_self_attention: bool, has_cross_attention: bool
    ) -> None:
        super().__init__()
        self._pre_norm = config.pre_norm
        self.dropout = Dropout(config.dropout)
        self.self_attention = Attention(config) if has_self_attention else None
        self.cross_attention = Attention(config) if has_cross_attention else None
        self.feedforward = nn.Sequential(
            nn.Linear(config.width, config.feedforward),
            nn.ReLU(),
            Dropout(config.dropout),
            nn.Linear(config.feedforward, config.width),
        )
        parts = ["self"] * has_self_attention + ["cross"] * has_cross_attention + ["feedforward"]
        self.norms = nn.ModuleDict({part: nn.LayerNorm(config.width) for part in parts})
        for weight in self.parameters():
            if weight.dim() > 1:
                nn.init.xavier_uniform_(weight)

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        attention_mask: Tensor | None = None,
        memory: KeyValueCache | None = None,
    ) -> Tensor:
        if attention := self.self_attention:
            tokens = self._add_residual(
                "self",
                tokens,
                lambda x: attention(
                    keys := x + positions, attention.project_keys_values(keys, x), attention_mask
                ),
            )
        if cross := self.cross_attention:
            tokens = self._add_residual("cross", tokens, lambda x: cross(x + positions, memory))
        return self._add_residual("feedforward", tokens, self.feedforward)

    def _add_residual(
        self, part: str, tokens: Tensor, branch: Callable[[Tensor], Tensor]
    ) -> Tensor:
        if self._pre_norm:
            return tokens + self.dropout(branch(self.norms[part](tokens)))
        return self.norms[part](tokens + self.dropout(branch(tokens)))


class Encoder(nn.Module):
    def __init__(self, config: Architecture, layer_count: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            Layer(config, has_self_attention=True, has_cross_attention=False)
            for _ in range(layer_count)
        )
        self.norm = nn.LayerNorm(config.width) if config.pre_norm else nn.Identity()

    def forward(
        self, tokens: Tensor, positions: Tensor, attention_mask: Tensor | None = None
    ) -> Tensor:
        for layer in self.layers:
            tokens = layer(tokens, positions, attention_mask)
        return self.norm(tokens)


class Decoder(nn.Module):
    """Decodes all of its learned queries in parallel.

    Without an input, the first layer's self-attention would output a constant. That constant,
    `start`, is learned directly.
    """

    def __init__(self, config: Architecture, query_count: int, has_input: bool = False) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.randn(query_count, config.width))
        self.start = nn.Parameter(torch.randn(query_count, config.width))
        self.layers = nn.ModuleList(
            Layer(config, has_self_attention=has_input or index > 0, has_cross_attention=True)
            for index in range(config.decoder_layers)
        )
        self.norm = nn.LayerNorm(config.width)

    def project_keys_values(self, encoded: Tensor, positions: Tensor) -> list[KeyValueCache]:
        """Return each layer's keys and values of `encoded`, for reuse across decoder passes."""
        keys = encoded + positions
        return [
            cast(Attention, layer.cross_attention).project_keys_values(keys, encoded)
            for layer in self.layers
        ]

    def forward(self, memories: list[KeyValueCache], inputs: Tensor | float = 0) -> Tensor:
        tokens = self.start.expand(len(memories[0][0]), -1, -1) + inputs
        for layer, memory in zip(self.layers, memories, strict=True):
            tokens = layer(tokens, self.positions, memory=memory)
        return self.norm(tokens)
