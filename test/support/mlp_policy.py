"""A policy type as another package would define it: an MLP on the mean of the encoded tokens."""

from torch import nn

from aloha_act.policies.model import ChunkModel
from aloha_act.policies.registry import PolicySettings, PolicyType


class MlpSettings(PolicySettings):
    hidden_size: int = 256


class Mlp(ChunkModel):
    def __init__(self, spec):
        super().__init__(spec)
        hidden_size = spec.policy_settings.hidden_size
        self.head = nn.Sequential(
            nn.Linear(spec.architecture.width, hidden_size),
            nn.ReLU(),
            nn.Linear(hidden_size, spec.chunk_size * self.action_size),
        )

    def decode(self, encoded, positions):
        chunk = self.head(encoded.mean(dim=1)).view(len(encoded), -1, self.action_size)
        return self.action_normaliser.unnormalize(chunk)

    def compute_loss(self, qpos, image_tokens, actions, action_mask, noise):
        error = (self.predict_chunk(qpos, image_tokens) - actions) / self.action_normaliser.std
        return {"l1": (error.abs() * action_mask[..., None]).mean()}


MLP = PolicyType(f"{__name__}:Mlp", MlpSettings)
