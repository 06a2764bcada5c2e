"""Records the rig's streams as episodes: aligns them on the tick, and flags data loss."""

from collections import deque
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from aloha_act.common.choices import ImageFormat
from aloha_act.common.clock import SECOND_NS, TimestampedBuffer, to_ns
from aloha_act.common.errors import UserError
from aloha_act.datasets.directory import EpisodeDirectory
from aloha_act.datasets.schema import UNBOUNDED_SPAN, Driver, Outcome, TimeSpan
from aloha_act.datasets.writer import EpisodeWriter, Row
from aloha_act.recording.write_queue import MAX_QUEUED_BYTES, ActiveEpisode, WriteQueue
from aloha_act.robot.cameras import compute_max_frame_ages
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.modes import ROLLOUT_MODES, Mode, ModeStatus
from aloha_act.robot.rig import Rig
from aloha_act.robot.state import FollowerState, ObservationSynchronizer
from aloha_act.sim.trial import Trial

MAX_GAP_NS = to_ns(0.2)  # between ticks, or from a sample to its row; more flags the episode
MIN_TICK_FRACTION = 0.9  # that must have a row, since training assumes one row per tick
MAX_WAIT_NS = to_ns(0.5)  # for a stream that is behind
LEADER_HISTORY = 512  # samples: over 3 s, as the slower streams keep
TAIL_DURATION_S = 10  # that `until_ns` can cut off; longer than any gesture
FAULT_LEAD_NS = to_ns(1.0)  # flagged before a fault, which is detected after its cause
MISSING_TICKS_FLAG = "ticks are missing"


class Recorder:
    """The caller appends to `leaders`, `commands` and `synchronizer`, and calls `on_state`."""

    def __init__(
        self,
        directory: EpisodeDirectory,
        rig: Rig,
        images: ImageFormat,
        teleop: bool,
        live: bool = False,
        prompt: str = "",
    ) -> None:
        """Without `teleop` a policy drives, and a row's action is the command as applied.

        A `live` recorder drops rows rather than wait for a disk that has fallen far behind.
        """
        self.description = rig.description
        self.synchronizer = ObservationSynchronizer(
            compute_max_frame_ages(rig.cameras, MAX_GAP_NS / SECOND_NS)
        )
        self.leaders: dict[str, TimestampedBuffer[Float64Array]] = {
            side: TimestampedBuffer(LEADER_HISTORY) for side in self.description.columns if teleop
        }
        self.commands: TimestampedBuffer[Float64Array] = TimestampedBuffer()
        self.trial: Trial | None = None  # set only with a simulator
        self.flags: list[str] = []
        self._directory, self._rig, self._image_format = directory, rig, images
        self._prompt = prompt
        self.mode, self._mode_since_ns = Mode.IDLE, 0
        self._recorded_modes = (Mode.TELEOP,) if teleop else ROLLOUT_MODES
        self._takeover_history: TimestampedBuffer[bool] = TimestampedBuffer()
        # The stamp and the trial state of each recent row.
        self._tail: deque[tuple[int, Trial | None]] = deque(
            maxlen=self.description.to_ticks(TAIL_DURATION_S)
        )
        # The last episode's path, and the outcome that it has when kept.
        self._last_episode: tuple[Future[Path], Outcome] | None = None
        self.active_episode: ActiveEpisode | None = None
        self._write_queue = WriteQueue(blocking=not live)
        self._pending_states: deque[tuple[FollowerState, int]] = deque()  # with arrival times
        self._latest_state: FollowerState | None = None
        self.started_ns = self._first_row_ns = self._last_row_ns = 0
        self._last_lost_span = UNBOUNDED_SPAN

    @property
    def is_recording(self) -> bool:
        return self.active_episode is not None

    @property
    def _is_mode_recorded(self) -> bool:
        return self.mode in self._recorded_modes

    def on_mode(self, status: ModeStatus) -> None:
        is_expected = status.mode is Mode.IDLE and not self.leaders  # a rollout ends with a stop
        if self._is_mode_recorded and status.mode not in self._recorded_modes and not is_expected:
            # Rows from before the last change of mode, such as a hand-back, are not its cause.
            lead_ns = FAULT_LEAD_NS if status.mode is Mode.FAULT else 0
            span = max(status.since_ns - lead_ns, self._mode_since_ns), status.since_ns
            reason = f"cut short by mode {status.mode.value}: {status.reason}".rstrip(": ")
            self.add_flag(reason, span)
        self.mode, self._mode_since_ns = status.mode, status.since_ns
        self._takeover_history.append(status.since_ns, status.mode is Mode.TAKEOVER)

    def on_state(self, state: FollowerState, now_ns: int | None = None) -> None:
        """Queue a tick, and write the rows whose samples have arrived or timed out.

        A live caller passes `now_ns`, so that ticks delivered in a burst after a stall still wait
        `MAX_WAIT_NS` for their samples.
        """
        self._latest_state, now_ns = state, now_ns or state.stamp_ns
        if self.is_recording and self._is_mode_recorded and state.stamp_ns >= self.started_ns:
            self._pending_states.append((state, now_ns))
        while self._pending_states:
            oldest, since_ns = self._pending_states[0]
            if now_ns - since_ns < MAX_WAIT_NS and not self._has_all_samples(oldest):
                break
            self._write_row(self._pending_states.popleft()[0])

    def start_episode(self, now_ns: int) -> None:
        if self.is_recording:
            raise UserError("an episode is being recorded; keep or discard it first")
        if self.leaders and self.mode is not Mode.TELEOP:
            raise UserError(
                f"cannot start an episode: mode is '{self.mode.value}', expected 'teleop'"
            )
        if self._latest_state is None or self._is_behind(now_ns):
            raise UserError(
                f"no state from the follower bridge within {MAX_GAP_NS / SECOND_NS:g} s"
            )
        if stale_sources := self._find_stale_sources(self._latest_state):
            raise UserError(f"no recent sample from {', '.join(stale_sources)}")
        if not self._write_queue.has_capacity(MAX_QUEUED_BYTES // 2):
            raise UserError("the disk is still busy with earlier episodes")
        seed = self.trial.seed if self.trial else None
        driver: Driver = "leaders" if self.leaders else "policy"
        create_writer = partial(
            EpisodeWriter,
            rig=self._rig,
            images=self._image_format,
            seed=seed,
            driver=driver,
            prompt=self._prompt,
        )
        self.active_episode = ActiveEpisode(self._directory, self._write_queue, create_writer)
        self.started_ns, self._first_row_ns, self._last_row_ns, self.flags = now_ns, 0, 0, []
        self._tail.clear()

    def keep_episode(self, until_ns: int | None = None) -> Path:
        return self.finish_episode("kept", until_ns).result()

    def discard_episode(self, until_ns: int | None = None) -> Path:
        return self.finish_episode("discarded", until_ns).result()

    def interrupt_episode(self) -> Path:
        return self.finish_episode("interrupted").result()

    def finish_episode(
        self, outcome: Outcome, until_ns: int | None = None, now_ns: int | None = None
    ) -> Future[Path]:
        """End the episode without waiting for the disk, and return a future of its path.

        Rows from `until_ns` on are dropped. With a simulator, "kept" becomes "success" or
        "failure" by the trial's state at that time. With `now_ns`, the episode is flagged if
        its last ticks have not arrived, as when a request overtakes them after a stall.
        """
        if (episode := self.active_episode) is None:
            raise UserError("no episode is being recorded")
        while self._pending_states:
            self._write_row(self._pending_states.popleft()[0])
        tick_count = (self._last_row_ns - self._first_row_ns) // self.description.tick_ns
        is_sparse = episode.row_count + episode.lost_row_count < int(MIN_TICK_FRACTION * tick_count)
        if is_sparse:
            self.add_flag(MISSING_TICKS_FLAG)
        elif now_ns is not None and self._is_behind(now_ns):
            self.add_flag(MISSING_TICKS_FLAG, (self._last_row_ns, now_ns))
        if episode.lost_row_count:
            self.add_flag(f"{episode.lost_row_count} rows are lost", self._last_lost_span)
        trial = self.trial
        if dropped_trials := [
            row_trial for stamp_ns, row_trial in self._tail if until_ns and stamp_ns >= until_ns
        ]:
            episode.drop_last_rows(len(dropped_trials))
            trial = dropped_trials[0]
        kept_outcome: Outcome = (
            "kept" if trial is None else "success" if trial.is_final_success else "failure"
        )
        path = episode.close(kept_outcome if outcome == "kept" else outcome)
        self.active_episode = None
        self._last_episode = (path, kept_outcome) if episode.row_count else None
        return path

    def undo_last_episode(self) -> Future[Path]:
        """Discard the last episode if it was kept, or restore it if it was discarded."""
        assert self._last_episode is not None and not self.is_recording
        previous_path, outcome = self._last_episode
        path = self._write_queue.submit(
            lambda: self._directory.toggle_discarded(previous_path.result(), outcome)
        )
        self._last_episode = path, outcome
        return path

    def _is_behind(self, now_ns: int) -> bool:
        return self._latest_state is not None and now_ns - self._latest_state.stamp_ns > MAX_GAP_NS

    def _has_all_samples(self, state: FollowerState) -> bool:
        streams: list[TimestampedBuffer[Any]] = [
            self.commands,
            *self.leaders.values(),
            *self.synchronizer.cameras.values(),
        ]
        return all(stream.has_reached(state.stamp_ns) for stream in streams)

    def _find_stale_sources(self, state: FollowerState) -> list[str]:
        cameras = self.synchronizer.find_stale_cameras(self.synchronizer.get_observation(state))
        leader_streams = {f"the {side} leader": stream for side, stream in self.leaders.items()}
        samples = {
            name: stream.get_latest(state.stamp_ns)
            for name, stream in {**leader_streams, "the bridge": self.commands}.items()
        }
        oldest_ns = state.stamp_ns - MAX_GAP_NS
        stale_streams = [
            name for name, sample in samples.items() if not sample or sample.stamp_ns < oldest_ns
        ]
        return [f"camera {camera}" for camera in cameras] + stale_streams

    def _write_row(self, state: FollowerState) -> None:
        assert self.active_episode is not None
        # It includes the previous row, so that no correction continues across missing rows.
        step_span = self._last_row_ns, state.stamp_ns
        if self._last_row_ns and state.stamp_ns - self._last_row_ns > MAX_GAP_NS:
            self.add_flag(MISSING_TICKS_FLAG, step_span)
        for source in self._find_stale_sources(state):
            stale_span = state.stamp_ns - MAX_GAP_NS, state.stamp_ns
            self.add_flag(f"stale samples from {source}", stale_span)
        observation = self.synchronizer.get_observation(state)
        command = self.commands.get_latest(state.stamp_ns)
        group_count = len(self.description.groups)
        # In a rollout the command stands for every leader.
        samples = [stream.get_latest(state.stamp_ns) for stream in self.leaders.values()]
        sources = [sample for sample in samples or [command] * group_count if sample]
        has_all_frames = len(observation.frames) == len(self.synchronizer.cameras)
        if command and len(sources) == group_count and has_all_frames:
            action = command.value
            if self.leaders:
                action = np.concatenate([source.value for source in sources])
            stamps_ns = tuple(source.stamp_ns for source in sources)
            takeover = self._takeover_history.get_latest(state.stamp_ns)
            row = Row(
                observation, action, stamps_ns, command.value, bool(takeover and takeover.value)
            )
            if self.active_episode.append(row):
                self._tail.append((state.stamp_ns, self.trial))
            else:
                self._last_lost_span = step_span
                self.add_flag("the disk is too slow", step_span)
            self._first_row_ns = self._first_row_ns or state.stamp_ns
            self._last_row_ns = state.stamp_ns

    def add_flag(self, reason: str, span: TimeSpan = UNBOUNDED_SPAN) -> None:
        """Flag the rows in `span` of the active episode, if there is one.

        Training skips a flagged demonstration, and the flagged rows of a rollout.
        """
        if self.active_episode:
            if reason not in self.flags:
                self.flags.append(reason)
            self.active_episode.add_flag(reason, span)

    def on_bridge_timeout(self, reason: str) -> None:
        """Flag the last tick that arrived. A gap after it is flagged when the ticks resume."""
        stamp_ns = self._latest_state.stamp_ns if self._latest_state else 0
        self.add_flag(reason, (stamp_ns, stamp_ns))
