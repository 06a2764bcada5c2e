"""The policy types. An entry names its model class, so that reading a spec imports no torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from aloha_act.common.registry import Registry
from aloha_act.common.settings import Settings

if TYPE_CHECKING:
    from aloha_act.policies.config import ModelConfig


class PolicySettings(Settings):
    """A policy type's own section of a recipe and of policy.json, under the type's name."""

    def validate_config(self, config: "ModelConfig") -> None:
        """Raise ValueError if these settings contradict the rest of `config`."""


@dataclass(frozen=True)
class PolicyType:
    model: str  # "module:class" of a `ChunkModel`, imported when the first model is created
    settings: type[PolicySettings] = PolicySettings
    takes_prefix: bool = False  # whether a new chunk can continue the executing chunk
    has_transformer_decoder: bool = False  # whether it builds all layers of `architecture`


class FlowSettings(PolicySettings):
    steps: int = Field(5, ge=1, le=100)  # Euler steps from noise to a chunk
    smoothing: NonNegativeFloat = 0  # Whittaker weight; at 50 Hz, 20 halves a 4 Hz oscillation
    caution: float = Field(0, ge=0, le=1)  # before this flow time, the sampler scales its input
    max_guidance: PositiveFloat = 5  # Real-Time Chunking's beta
    # Above 0, the model learns to continue a prefix of up to this length, and needs no guidance.
    max_trained_delay: NonNegativeInt = 0

    def validate_config(self, config: "ModelConfig") -> None:
        if layer_count := config.architecture.cvae_layers:
            raise ValueError(
                f"architecture.cvae_layers is {layer_count}, expected 0: a flow policy has no CVAE"
            )
        if self.max_trained_delay >= config.chunk_size:
            raise ValueError(
                f"flow.max_trained_delay is {self.max_trained_delay}, "
                f"expected less than chunk_size ({config.chunk_size})"
            )


DEFAULT_POLICY_TYPE = "act"
POLICY_TYPES: Registry[PolicyType] = Registry(
    "policy type",
    "aloha_act.policy_types",
    {
        "act": PolicyType("aloha_act.policies.act:Act", has_transformer_decoder=True),
        "flow": PolicyType(
            "aloha_act.policies.flow:Flow",
            FlowSettings,
            takes_prefix=True,
            has_transformer_decoder=True,
        ),
    },
)
