"""Selects and creates the executor for a policy."""

from dataclasses import dataclass
from typing import get_args

from aloha_act.common.choices import ExecutorName, RtcMethod
from aloha_act.common.errors import UserError
from aloha_act.inference.schedulers.base import Executor
from aloha_act.inference.schedulers.chunk import ChunkExecutor
from aloha_act.inference.schedulers.ensemble import EnsembleExecutor
from aloha_act.inference.schedulers.rtc import RtcExecutor

EXECUTORS: tuple[ExecutorName, ...] = get_args(ExecutorName)
PREFIX_EXECUTORS = ("rtc", "hard-mask")


@dataclass(frozen=True)
class SchedulerConfig:
    executor: ExecutorName
    execution_horizon: int | None = None  # ticks; the minimum of s in Real-Time Chunking

    def create_executor(self, first_tick: int) -> Executor:
        if self.executor == "ensemble":
            return EnsembleExecutor(first_tick)
        if self.executor == "chunk":
            return ChunkExecutor(first_tick)
        return RtcExecutor(first_tick, self.executor, self.execution_horizon)


def select_scheduler_config(
    takes_prefix: bool, executor: ExecutorName | None = None, execution_horizon: int | None = None
) -> SchedulerConfig:
    """Validate the options for a policy. The default is rtc if `takes_prefix`, else ensemble."""
    executor = executor or ("rtc" if takes_prefix else "ensemble")
    if executor in PREFIX_EXECUTORS and not takes_prefix:
        others = ", ".join(name for name in EXECUTORS if name not in PREFIX_EXECUTORS)
        raise UserError(
            f"the executor '{executor}' needs a flow policy, which can continue the playing chunk; "
            f"valid choices for this policy: {others}"
        )
    if execution_horizon and executor not in get_args(RtcMethod):
        raise UserError(
            f"the executor '{executor}' has no execution horizon; "
            f"these have: {', '.join(get_args(RtcMethod))}"
        )
    return SchedulerConfig(executor, execution_horizon)
