"""Action Chunking with Transformers (arXiv 2304.13705)."""

import torch
from torch import Tensor, nn

from aloha_act.policies.model import ChunkModel
from aloha_act.policies.observation import FloatLinear
from aloha_act.policies.spec import PolicySpec
from aloha_act.policies.transformer import Decoder, Encoder, compute_sinusoids


class CvaeEncoder(nn.Module):
    """Maps [CLS], the state and the demonstrated chunk to a Gaussian over the latent z."""

    positions: Tensor

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__()
        config, description = spec.architecture, spec.description
        self._actions_per_token = config.actions_per_query
        self.summary = nn.Parameter(torch.randn(1, config.width))  # the [CLS] token
        self.state = FloatLinear(description.state_size, config.width)
        self.actions = FloatLinear(description.action_size * self._actions_per_token, config.width)
        indices = torch.arange(2 + spec.chunk_size // self._actions_per_token)
        positions = compute_sinusoids(indices, config.width)
        self.register_buffer("positions", positions, persistent=False)
        self.encoder = Encoder(config, config.cvae_layers)
        self.gaussian = FloatLinear(config.width, 2 * config.latent_size)

    def forward(self, state: Tensor, actions: Tensor, action_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the log variance, each (batch, latent_size)."""
        batch_size = len(state)
        first_tokens = torch.stack([self.summary.expand(batch_size, -1), self.state(state)], dim=1)
        action_tokens = self.actions(actions.reshape(batch_size, -1, self.actions.in_features))
        attention_mask = torch.cat(
            [action_mask.new_ones(batch_size, 2), action_mask[:, :: self._actions_per_token]], dim=1
        )
        tokens = torch.cat([first_tokens, action_tokens], dim=1)
        encoded = self.encoder(tokens, self.positions, attention_mask)
        return self.gaussian(encoded[:, 0]).chunk(2, dim=1)


class Act(ChunkModel):
    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        config = spec.architecture
        self.noise_size = config.latent_size
        self.style = CvaeEncoder(spec) if config.cvae_layers else None
        self.decoder = Decoder(config, spec.chunk_size // config.actions_per_query)
        self.head = FloatLinear(config.width, self.action_size * config.actions_per_query)

    def decode(self, encoded: Tensor, positions: Tensor, *sampling_inputs: Tensor) -> Tensor:
        return self.action_normaliser.unnormalize(self._decode_normalized(encoded, positions))

    def compute_loss(
        self,
        qpos: Tensor,
        image_tokens: Tensor,
        actions: Tensor,
        action_mask: Tensor,
        noise: Tensor,
    ) -> dict[str, Tensor]:
        """Return the L1 error of the normalized chunk, and the CVAE's KL divergence."""
        state, target = self.qpos_normaliser(qpos), self.action_normaliser(actions)
        latent, terms = None, {}
        if self.style:
            mean, log_variance = self.style(state, target, action_mask)
            latent = mean + (log_variance / 2).exp() * noise
            terms["kl"] = (mean**2 + log_variance.exp() - log_variance - 1).sum(dim=1).mean() / 2
        chunk = self._decode_normalized(*self.observation(state, image_tokens, latent))
        return {"l1": ((chunk - target).abs() * action_mask[..., None]).mean(), **terms}

    def remove_training_modules(self) -> None:
        self.style = None

    def _decode_normalized(self, encoded: Tensor, positions: Tensor) -> Tensor:
        memory = self.decoder.project_keys_values(encoded, positions)
        return self.head(self.decoder(memory)).view(len(encoded), -1, self.action_size)
