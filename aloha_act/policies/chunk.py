"""An inference request, and the action chunk that it results in."""

from dataclasses import dataclass

from aloha_act.robot.joints import Float64Array
from aloha_act.robot.state import Observation


@dataclass(frozen=True)
class Chunk:
    tick: int  # of the observation; `actions[i]` is for tick + i
    actions: Float64Array  # (chunk_size, action_size)

    @property
    def end(self) -> int:
        """The first tick after the last action."""
        return self.tick + len(self.actions)


@dataclass(frozen=True)
class Prefix:
    """The part of the executing chunk that a new chunk must continue."""

    # (H - s, action_size), raw and unpadded: the executing chunk from the observation's tick on.
    actions: Float64Array
    delay_ticks: int  # d: this many actions will have been executed when the new chunk arrives


@dataclass(frozen=True)
class InferenceRequest:
    observation: Observation
    prefix: Prefix | None = None
    seed: int = 0  # of the sampling noise, if the policy type uses any
