"""A flow-matching chunk policy on ACT's observation encoder."""

import torch
from torch import Tensor, nn

from aloha_act.policies.chunk import Prefix
from aloha_act.policies.guidance import Velocity, apply_guidance, compute_soft_mask, integrate_flow
from aloha_act.policies.model import ChunkModel, IterativeSampler
from aloha_act.policies.observation import FloatLinear
from aloha_act.policies.registry import FlowSettings
from aloha_act.policies.spec import PolicySpec
from aloha_act.policies.transformer import Decoder, KeyValueCache, compute_sinusoids

TIME_SCALE = 30  # rad: the phase of the fastest time sinusoid at flow time 1


def create_smoothing_matrix(size: int, weight: float) -> Tensor:
    """Return the (size, size) Whittaker smoother; `weight` penalizes squared second differences.

    Each query emits its actions independently, which leaves a kink between adjacent queries.
    """
    differences = torch.eye(size).diff(2, dim=0)
    return (torch.eye(size) + weight * differences.T @ differences).inverse()


class Flow(ChunkModel):
    """The network estimates the denoised chunk, from which the velocity is derived.

    To predict the velocity directly, a narrow network would have to propagate all of the noise.
    """

    smoother: Tensor

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        config = spec.architecture
        self._settings: FlowSettings = spec.policy_settings
        self._query_count = spec.chunk_size // config.actions_per_query
        self.noise_size = 2 + spec.chunk_size * self.action_size
        self.rows = FloatLinear((self.action_size + 1) * config.actions_per_query, config.width)
        self.time = nn.Linear(config.width, config.width)
        self.decoder = Decoder(config, self._query_count, has_input=True)
        self.head = FloatLinear(config.width, self.action_size * config.actions_per_query)
        smoother = create_smoothing_matrix(spec.chunk_size, self._settings.smoothing)
        self.register_buffer("smoother", smoother, persistent=False)

    def create_sampling_inputs(self, seed: int, prefix: Prefix | None = None) -> tuple[Tensor, ...]:
        """Return the noise; with `prefix`, also its zero-padded actions and their weights."""
        horizon = self.spec.chunk_size
        generator = torch.Generator().manual_seed(seed)
        noise = torch.randn(horizon, self.action_size, generator=generator)
        if prefix is None or not len(prefix.actions):
            return (noise,)
        actions = torch.tensor(prefix.actions[:horizon])
        if max_delay := self._settings.max_trained_delay:
            actions = actions[: min(prefix.delay_ticks, max_delay)]
        target = torch.zeros(horizon, self.action_size)
        target[: len(actions)] = actions
        return noise, target, compute_soft_mask(horizon, prefix.delay_ticks, len(actions))[:, None]

    def decode(self, encoded: Tensor, positions: Tensor, *sampling_inputs: Tensor) -> Tensor:
        noise, *prefix = sampling_inputs
        memory = self.project_memory(encoded, positions)
        return self.sample(self.create_velocity_field(memory, *prefix), noise)

    def get_iterative_sampler(self) -> IterativeSampler:
        return self

    def project_memory(self, encoded: Tensor, positions: Tensor) -> list[KeyValueCache]:
        return self.decoder.project_keys_values(encoded, positions)

    def sample(self, velocity: Velocity, noise: Tensor) -> Tensor:
        chunk = integrate_flow(velocity, noise, self._settings.steps)
        return self.action_normaliser.unnormalize(chunk)

    def create_velocity_field(self, memory: list[KeyValueCache], *prefix: Tensor) -> Velocity:
        """`prefix` is empty, or the actions and weights from `create_sampling_inputs`."""
        settings = self._settings
        zeros = self.smoother.new_zeros(1, self.spec.chunk_size, 1)
        target, mask = (self.action_normaliser(prefix[0]), prefix[1]) if prefix else (zeros,) * 2
        frozen = mask if settings.max_trained_delay else zeros

        def compute_velocity(chunk: Tensor, time: Tensor) -> Tensor:
            # At early flow times, a small perturbation can switch the estimate to another mode,
            # and guidance overshoots. Scaling down the chunk and its time makes that gradual.
            scale = (time / settings.caution).clamp(max=1) if settings.caution else 1
            times, noisy = (scale * time).expand(len(chunk)), (scale * chunk).lerp(target, frozen)
            estimate = self._estimate_chunk(noisy, frozen.expand(len(chunk), -1, -1), times, memory)
            return (estimate.lerp(target, frozen) - chunk) / (1 - time)

        if prefix and not settings.max_trained_delay:
            return apply_guidance(compute_velocity, target, mask, settings.max_guidance)
        return compute_velocity

    def compute_loss(
        self,
        qpos: Tensor,
        image_tokens: Tensor,
        actions: Tensor,
        action_mask: Tensor,
        noise: Tensor,
    ) -> dict[str, Tensor]:
        """Return the velocity's squared error. A conditioning prefix has no noise and no loss."""
        chunk, settings = self.action_normaliser(actions), self._settings
        uniform = torch.special.ndtr(noise[:, :2])
        # Biased to early times, where only the observation is informative. Sampling ends before 1.
        times = uniform[:, 0] ** 2 * (1 - 0.5 / settings.steps)
        delays = (uniform[:, 1] * (settings.max_trained_delay + 1)).floor()
        indices = torch.arange(chunk.shape[1], device=chunk.device)
        is_frozen = indices < delays[:, None].clamp(max=settings.max_trained_delay)
        frozen = is_frozen[..., None].float()
        noisy = noise[:, 2:].view_as(chunk).lerp(chunk, times[:, None, None]).lerp(chunk, frozen)
        memory = self.project_memory(*self.encode(qpos, image_tokens))
        estimate = self._estimate_chunk(noisy, frozen, times, memory)
        error = (estimate - chunk) / (1 - times[:, None, None])
        return {"flow": (error**2 * action_mask[..., None] * (1 - frozen)).mean()}

    def _estimate_chunk(
        self, noisy: Tensor, frozen: Tensor, times: Tensor, memory: list[KeyValueCache]
    ) -> Tensor:
        """Denoise `noisy`. `frozen` is (batch, chunk_size, 1): 1 where the flow time is 1."""
        # Each action is scaled by its flow time, which is its fraction of signal.
        weights = times[:, None, None].lerp(frozen, frozen)
        inputs = torch.cat([noisy * weights, frozen], dim=2)
        inputs = inputs.reshape(len(noisy), self._query_count, -1)
        time_embedding = self.time(compute_sinusoids(times * TIME_SCALE, self.time.in_features))
        decoded = self.decoder(memory, self.rows(inputs) + time_embedding[:, None])
        unsmoothed = self.head(decoded).view_as(noisy)
        with torch.autocast(unsmoothed.device.type, enabled=False):
            return self.smoother @ unsmoothed
