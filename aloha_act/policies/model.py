"""The interface between a policy's model and the trainer and the engines."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from aloha_act.policies.chunk import Prefix
from aloha_act.policies.guidance import Velocity
from aloha_act.policies.observation import ObservationEncoder
from aloha_act.policies.spec import PolicySpec
from aloha_act.policies.transformer import KeyValueCache, Layer


class Normalizer(nn.Module):
    """Standardizes the last dimension, which has `size` values."""

    mean: Tensor
    std: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))

    def forward(self, raw: Tensor) -> Tensor:
        return (raw - self.mean) / self.std

    def unnormalize(self, normalized: Tensor) -> Tensor:
        return normalized * self.std + self.mean


class ParameterGroups(NamedTuple):
    """The parameters that a recipe treats specially. AdamW trains all others."""

    backbone: list[nn.Parameter]  # trained at `backbone_learning_rate`
    hidden_matrices: list[nn.Parameter]  # trained with Muon if the recipe enables it


class IterativeSampler(Protocol):
    """`decode` in parts, so that an engine can compile one step and repeat it."""

    def project_memory(self, encoded: Tensor, positions: Tensor) -> list[KeyValueCache]:
        """Return the keys and values that all steps share."""

    def create_velocity_field(self, memory: list[KeyValueCache], *prefix: Tensor) -> Velocity:
        """Return the step function. `prefix` is the sampling inputs that follow the noise."""

    def sample(self, velocity: Velocity, noise: Tensor) -> Tensor:
        """Integrate `velocity` from `noise`, and return the chunk in raw units."""


class ChunkModel(nn.Module, ABC):
    """An observation encoder, to which a policy type adds `decode` and `compute_loss`.

    Joint values and actions are in raw units. A model draws no random numbers other than for
    dropout, so its output depends on its inputs alone.
    """

    noise_size = 0  # standard normal values per sample that `compute_loss` needs

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__()
        self.spec = spec
        self.state_size = spec.description.state_size
        self.action_size = spec.description.action_size
        self.qpos_normaliser = Normalizer(self.state_size)
        self.action_normaliser = Normalizer(self.action_size)
        self.observation = ObservationEncoder(spec)

    def forward(self, qpos: Tensor, images: Tensor, *sampling_inputs: Tensor) -> Tensor:
        """Return (batch, chunk_size, action_size) for `qpos` of (batch, state_size).

        `images` is as `Vision.forward` takes it.
        """
        return self.predict_chunk(qpos, self.observation.vision(images), *sampling_inputs)

    def predict_chunk(self, qpos: Tensor, image_tokens: Tensor, *sampling_inputs: Tensor) -> Tensor:
        """Run the part of `forward` that follows `observation.vision`."""
        return self.decode(*self.encode(qpos, image_tokens), *sampling_inputs)

    def encode(self, qpos: Tensor, image_tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the encoded tokens, (batch, count, width), and their positions, (count, width)."""
        return self.observation(self.qpos_normaliser(qpos), image_tokens)

    @abstractmethod
    def decode(self, encoded: Tensor, positions: Tensor, *sampling_inputs: Tensor) -> Tensor:
        """Return the chunk, (batch, chunk_size, action_size), for the result of `encode`."""

    @abstractmethod
    def compute_loss(
        self,
        qpos: Tensor,
        image_tokens: Tensor,
        actions: Tensor,
        action_mask: Tensor,
        noise: Tensor,
    ) -> dict[str, Tensor]:
        """Return named loss terms, each a mean over the batch.

        `action_mask` is bool (batch, chunk_size), and False for timesteps to ignore. `noise` is
        (batch, noise_size). The trainer sums the terms, weighting "kl" by `kl_weight`.
        """

    def create_sampling_inputs(self, seed: int, prefix: Prefix | None = None) -> tuple[Tensor, ...]:
        """Return the extra arguments of `decode` for one observation, with no batch dimension."""
        return ()

    def get_parameter_groups(self) -> ParameterGroups:
        layers = [module for module in self.modules() if isinstance(module, Layer)]
        backbones = self.observation.vision.backbones
        return ParameterGroups(
            backbone=[weight for backbone in backbones for weight in backbone.parameters()],
            hidden_matrices=[
                weight for layer in layers for weight in layer.parameters() if weight.dim() == 2
            ],
        )

    def get_iterative_sampler(self) -> IterativeSampler | None:
        """Return None if an engine should compile `decode` as a whole."""
        return None

    def remove_training_modules(self) -> None:
        """Delete the submodules that only `compute_loss` uses."""
