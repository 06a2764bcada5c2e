"""The directory beside a checkpoint, with the state to resume from, the logs and the plot."""

import io
import pickle
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import DirectoryLock, atomic_write
from aloha_act.training.loop import StepReport, Trainer

MIN_SAVE_INTERVAL_SECONDS = 30  # between two saved states
MAX_SAVE_TIME_FRACTION = 0.02  # of the wall time; a paper-size state is a gigabyte
LOG_INTERVAL_STEPS = 10


class RunDirectory:
    """`identity` holds all that determines the run. A saved state with another is rejected."""

    def __init__(self, checkpoint: Path, identity: Mapping[str, object]) -> None:
        self.path = checkpoint.resolve().with_name(f"{checkpoint.resolve().name}.run")
        self._state_path, self._identity = self.path / "state.pt", dict(identity)
        self._next_save_time = time.monotonic() + MIN_SAVE_INTERVAL_SECONDS
        self._writer: SummaryWriter | None = None
        self._lock: DirectoryLock | None = None

    def open(self) -> dict[str, Any] | None:
        """Lock the directory, and return the state of an interrupted run if there is one."""
        self._lock = DirectoryLock(self.path, "training")
        state = self._load_state() if self._state_path.exists() else None
        self._writer = SummaryWriter(self.path, purge_step=len(state["losses"]) + 1 if state else 0)
        return state

    def record_step(self, trainer: Trainer, report: StepReport) -> None:
        """Log `report`, and save the trainer's state, each if its interval has elapsed."""
        step = len(trainer.losses)
        if step % LOG_INTERVAL_STEPS == 0:
            self.log_scalars("train", report.terms, step)
            self.log_scalars("seconds", {"step": report.seconds, "data": report.data_seconds}, step)
        if (start_time := time.monotonic()) >= self._next_save_time:
            self._save_state(trainer.state_dict())
            now = time.monotonic()
            self._next_save_time = now + max(
                MIN_SAVE_INTERVAL_SECONDS, (now - start_time) / MAX_SAVE_TIME_FRACTION
            )

    def log_scalars(self, group: str, values: Mapping[str, float], step: int) -> None:
        assert self._writer is not None
        for name, value in values.items():
            self._writer.add_scalar(f"{group}/{name}", value, step)

    def delete_state(self) -> None:
        self._state_path.unlink(missing_ok=True)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        if self._lock is not None:
            self._lock.release()

    def _save_state(self, state: dict[str, Any]) -> None:
        content = io.BytesIO()  # torch's own file writer reports a full disk obscurely
        torch.save(state | {"identity": self._identity}, content)
        with atomic_write(self._state_path) as temporary_path:
            temporary_path.write_bytes(content.getbuffer())

    def _load_state(self) -> dict[str, Any]:
        remedy = f"remove {self.path}, or choose another --out"
        try:
            state: dict[str, Any] = torch.load(self._state_path, "cpu", weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
            raise UserError(f"{self._state_path} is damaged; {remedy}") from None
        if changed := [k for k, v in state["identity"].items() if self._identity.get(k) != v]:
            raise UserError(
                f"{self.path} holds an interrupted training that differs in: {', '.join(changed)}. "
                f"To resume it, repeat its command; to restart, {remedy}"
            )
        return state
