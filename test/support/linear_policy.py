"""The model of a third-party policy type: a linear head on the mean of the encoded tokens."""

from aloha_act.policies.model import ChunkModel
from aloha_act.policies.observation import FloatLinear


class LinearPolicy(ChunkModel):
    def __init__(self, spec):
        super().__init__(spec)
        output_size = spec.chunk_size * self.action_size
        self.head = FloatLinear(spec.architecture.width, output_size, spec.policy_settings.bias)

    def decode(self, encoded, positions):
        chunk = self.head(encoded.mean(dim=1)).unflatten(1, (-1, self.action_size))
        return self.action_normaliser.unnormalize(chunk)

    def compute_loss(self, qpos, image_tokens, actions, action_mask, noise):
        error = (self.predict_chunk(qpos, image_tokens) - actions) / self.action_normaliser.std
        power = self.spec.policy_settings.loss.power
        return {"error": (error.abs() ** power * action_mask[..., None]).mean()}
