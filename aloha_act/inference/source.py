"""The location of a policy: a checkpoint directory or a server. Imports no torch."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from aloha_act.common.choices import ExecutorName, GripperConvention
from aloha_act.common.errors import UserError
from aloha_act.inference.remote.access import is_address
from aloha_act.inference.remote.client import RemotePolicy
from aloha_act.inference.remote.spec import RemoteSpec
from aloha_act.inference.schedulers.config import (
    PREFIX_EXECUTORS,
    SchedulerConfig,
    select_scheduler_config,
)
from aloha_act.policies.spec import PolicySpec, get_checkpoint_path, read_spec

INT8_FILE = "int8.safetensors"  # in a checkpoint's directory, after `aloha-act quantise`


@dataclass(frozen=True)
class RemoteSource:
    address: str
    prompt: str = ""
    gripper: GripperConvention = "openpi"  # assumed if the server does not state its own

    def __str__(self) -> str:
        return self.address

    def connect(self, rig_cameras: Collection[str]) -> RemotePolicy:
        return RemotePolicy(self.address, rig_cameras, self.prompt, self.gripper)


PolicySource = Path | RemoteSource
Spec = PolicySpec | RemoteSpec


def find_policy(name: str, prompt: str = "", gripper: GripperConvention = "openpi") -> PolicySource:
    """Resolve `name`: a server's address, a checkpoint directory or a bundled checkpoint."""
    if is_address(name):
        return RemoteSource(name, prompt, gripper)
    if prompt:
        raise UserError("a checkpoint takes no prompt; only an openpi server does")
    return get_checkpoint_path(name)


def read_source_spec(source: PolicySource, rig_cameras: Collection[str]) -> Spec:
    """Return the policy's spec. Raises if the checkpoint is corrupt, or the server fails."""
    if isinstance(source, Path):
        return read_spec(source)
    with closing(source.connect(rig_cameras)) as policy:
        return policy.spec


def is_plain_openpi(spec: Spec) -> bool:
    """Return whether `spec` is of a server without the aloha_act extension."""
    return isinstance(spec, RemoteSpec) and not spec.extension


def resolve_scheduler_config(
    spec: Spec, executor: ExecutorName | None, horizon: int | None
) -> SchedulerConfig:
    """Return the scheduler's configuration, with defaults for `executor` and `horizon`.

    openpi's policies are stochastic, so by default their chunks are not averaged or spliced.
    """
    if is_plain_openpi(spec) and executor in (None, *PREFIX_EXECUTORS):
        executor = "sync"
    return select_scheduler_config(spec.takes_prefix, executor, horizon)


def format_openpi_notice(schedule: SchedulerConfig) -> str:
    return (
        "the server lacks the aloha_act extension, so it is treated as one of openpi's ALOHA "
        f"policies, with no Real-Time Chunking and no seeded noise; executor: {schedule.executor}"
    )


def check_precision(source: PolicySource, precision: str) -> None:
    """Raise `UserError` if `source` cannot run at `precision`."""
    if isinstance(source, RemoteSource):
        if precision != "auto":
            raise UserError(
                f"precision is '{precision}', expected 'auto': "
                "a server chooses its own precision, with `aloha-act serve --precision`"
            )
    elif precision == "int8" and not (get_checkpoint_path(source) / INT8_FILE).exists():
        raise UserError(
            f"{source} is not calibrated for int8; {format_quantization_advice(source)}"
        )


def format_quantization_advice(checkpoint_directory: Path) -> str:
    return f"run `aloha-act quantise {checkpoint_directory} EPISODES`"
