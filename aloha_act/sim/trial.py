"""The state of one trial of a simulated task, and a confidence interval for success rates."""

import math
from dataclasses import dataclass, replace

from aloha_act.robot.faults import Fault

SUCCESS = 4  # the last stage; the stages are gym-aloha's rewards
FIRST_EVALUATION_SEED = 1_000_000  # demonstrations use lower seeds
MAX_SEED = 2**31


@dataclass(frozen=True)
class Trial:
    """The current and the highest stage on the scene of `seed`, and the fault that ended it."""

    seed: int
    stage: int = 0
    best_stage: int = 0
    fault: Fault | None = None

    def with_stage(self, stage: int) -> "Trial":
        return replace(self, stage=stage, best_stage=max(stage, self.best_stage))

    def with_fault(self, fault: Fault) -> "Trial":
        return replace(self, fault=fault)

    @property
    def success(self) -> bool:
        """Whether any tick reached the last stage, which is gym-aloha's criterion."""
        return self.best_stage == SUCCESS

    @property
    def is_final_success(self) -> bool:
        """Whether the latest tick is at the last stage, with no fault."""
        return self.stage == SUCCESS and not self.fault


def compute_wilson_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the bounds of Wilson's 95 % score interval for the success rate."""
    z = 1.96
    center = (success_count + z**2 / 2) / (trial_count + z**2)
    half_width = (
        z
        * math.sqrt(success_count * (1 - success_count / trial_count) + z**2 / 4)
        / (trial_count + z**2)
    )
    return max(0.0, center - half_width), min(1.0, center + half_width)
