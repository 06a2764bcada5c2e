"""The registry entry of a third-party policy type. Like the built-in ones, it imports no torch."""

from aloha_act.common.settings import Settings
from aloha_act.policies.registry import PolicySettings, PolicyType


class LossSettings(Settings):
    power: int = 1


class LinearSettings(PolicySettings):
    bias: bool = True
    loss: LossSettings = LossSettings()


LINEAR = PolicyType("support.linear_policy:LinearPolicy", LinearSettings)
