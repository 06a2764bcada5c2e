"""Start, keep, discard and undo: the commands behind every key, pedal, gesture and service."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from aloha_act.common.errors import UserError
from aloha_act.datasets.schema import Outcome
from aloha_act.recording.gestures import Gesture, GestureDetector
from aloha_act.recording.inputs import InputContext
from aloha_act.recording.recorder import Recorder
from aloha_act.robot.modes import Mode
from aloha_act.robot.state import FollowerState

SAVE_TIMEOUT_S = 0.8  # the longest that a service call waits for the disk

Event = Literal[
    "ready", "started", "flagged", "ended", "kept", "discarded", "undone", "refused", "failed"
]


@dataclass(frozen=True)
class PendingSave:
    """An episode that the disk thread has yet to save or move."""

    path: Future[Path]
    event: Event
    message: str  # with {} for the path
    kept_change: int  # added to the count of kept episodes


class RecordingSession:
    def __init__(
        self,
        recorder: Recorder,
        on_event: Callable[[Event, str], None],
        target_episode_count: int | None = None,
        kept_count: int = 0,
        gestures: bool = True,
    ) -> None:
        self.recorder = recorder
        self.target_episode_count, self.kept_count = target_episode_count, kept_count
        self.undoable = ""  # "keep" or "discard"
        self.until_ns: int | None = None  # where a gesture truncated the last episode
        self._on_event = on_event
        self._gesture_detector = GestureDetector(recorder.description) if gestures else None
        self._pending_saves: list[PendingSave] = []
        self._reported_warnings: set[str] = set()

    @property
    def is_complete(self) -> bool:
        return self._has_reached_target and not self._pending_saves

    @property
    def _has_reached_target(self) -> bool:
        return (
            self.target_episode_count is not None and self.kept_count >= self.target_episode_count
        )

    def handle_service(self, service: str, now_ns: int, until_ns: int | None = None) -> str:
        """Run an `episode/...` service and return its reply, or raise `UserError`.

        A gesture passes its start as `until_ns`, so that it is not part of the episode.
        """
        command = service.removeprefix("episode/")
        try:
            if command == "start":
                return self._start_episode(now_ns)
            if command == "undo":
                save = self._undo_last_episode()
            else:
                save = self._end_episode(command == "keep", now_ns, until_ns)
        except UserError as error:
            # A service caller gets the error as its reply, but a gesture has no reply.
            self._on_event("refused", str(error) if until_ns else "")
            raise
        self.kept_count += save.kept_change
        self._on_event("ended", "")
        if wait([save.path], SAVE_TIMEOUT_S).done:
            return self._complete_save(save)
        self._pending_saves.append(save)
        self._on_event("flagged", message := "the disk is slow, and the episode is not saved yet")
        return message

    def on_state(self, state: FollowerState, now_ns: int | None = None) -> None:
        self.recorder.on_state(state, now_ns)
        if gesture := self._detect_gesture(state.stamp_ns):
            context = InputContext(is_recording=self.recorder.is_recording)
            # The right gripper accepts, and so does the only gripper of a one-arm rig.
            is_accept = gesture.side == self.recorder.description.groups[-1].name
            service = context.get_service("accept" if is_accept else "reject")
            with suppress(UserError):
                self.handle_service(service, state.stamp_ns, gesture.start_ns)
        self.poll_events()

    def poll_events(self) -> None:
        """Report the active episode's new flags and errors, and the saves that have completed."""
        if episode := self.recorder.active_episode:
            warnings = [f"this episode is flagged: {flag}" for flag in self.recorder.flags]
            warnings += [f"this episode has stopped: {episode.failure}"] if episode.failure else []
            for warning in warnings:
                if warning not in self._reported_warnings:
                    self._reported_warnings.add(warning)
                    self._on_event("flagged", warning)
        while self._pending_saves and self._pending_saves[0].path.done():
            with suppress(UserError):
                self._complete_save(self._pending_saves.pop(0))

    def close(self) -> bool:
        """Interrupt any active episode, wait for the disk, and return whether all was saved."""
        if self.recorder.is_recording:
            path = self.recorder.finish_episode("interrupted")
            self._pending_saves.append(
                PendingSave(path, "ended", "saved the unfinished episode as {}", 0)
            )
        for save in self._pending_saves:
            with suppress(UserError):
                self._complete_save(save)
        return not any(save.path.exception() for save in self._pending_saves)

    def _detect_gesture(self, stamp_ns: int) -> Gesture | None:
        samples = [stream.get_latest(stamp_ns) for stream in self.recorder.leaders.values()]
        poses = [sample.value for sample in samples if sample]
        if self._gesture_detector is None or len(poses) < len(self.recorder.description.groups):
            return None
        gesture = self._gesture_detector.update(np.concatenate(poses), stamp_ns)
        return gesture if self.recorder.mode is Mode.TELEOP else None

    def _start_episode(self, now_ns: int) -> str:
        if self._has_reached_target:
            raise UserError(f"all {self.kept_count} episodes are recorded")
        self.recorder.start_episode(now_ns)
        self._reported_warnings.clear()
        self.undoable, self.until_ns = "", None
        self._on_event("started", "recording")
        return "recording"

    def _end_episode(self, keep: bool, now_ns: int, until_ns: int | None) -> PendingSave:
        episode = self.recorder.active_episode
        outcome: Outcome = "kept" if keep else "discarded"
        path = self.recorder.finish_episode(outcome, until_ns, now_ns if keep else None)
        assert episode is not None
        self.until_ns = until_ns
        self.undoable = ("keep" if keep else "discard") if episode.row_count else ""
        if not keep:
            return PendingSave(path, "discarded", "discarded to {}", 0)
        if not episode.row_count:
            return PendingSave(path, "refused", "the episode is empty, and was moved to {}", 0)
        return PendingSave(path, "kept", "kept {}" + self._format_flags(), 1)

    def _undo_last_episode(self) -> PendingSave:
        if not self.undoable:
            raise UserError("there is nothing to undo; undo works between episodes")
        path = self.recorder.undo_last_episode()
        if self.undoable == "keep":
            self.undoable = "discard"
            return PendingSave(path, "undone", "undone: the last episode was moved to {}", -1)
        self.undoable = "keep"
        return PendingSave(
            path, "undone", "undone: the last episode is {}" + self._format_flags(), 1
        )

    def _format_flags(self) -> str:
        return "".join(f"; flagged: {flag}" for flag in self.recorder.flags)

    def _complete_save(self, save: PendingSave) -> str:
        """Wait for `save`, report its event, and return its message or raise `UserError`."""
        try:
            message = save.message.replace("{}", str(save.path.result()), 1)
        except UserError as error:
            self.kept_count -= save.kept_change
            self.undoable = ""
            self._on_event("failed", str(error))
            raise
        self._on_event(save.event, message)
        if save.event == "refused":
            raise UserError(message)
        return message
