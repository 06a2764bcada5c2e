"""Writes episodes on a background thread, so that recording never blocks on the disk."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from aloha_act.common.errors import UserError
from aloha_act.datasets.directory import EpisodeDirectory
from aloha_act.datasets.schema import Outcome, TimeSpan
from aloha_act.datasets.writer import EpisodeWriter, Row

MAX_QUEUED_BYTES = 1 << 27  # 13 s of four cameras whose frames have 50 kB
BLOCKING_LIMIT_BYTES = 1 << 23  # a blocking caller gains nothing from a longer queue
ROW_BYTES = 1 << 12  # of memory, without the frames


class WriteQueue:
    """Runs disk operations in submission order, across episodes, and counts the queued bytes."""

    def __init__(self, blocking: bool) -> None:
        """`blocking` selects the behaviour of `has_capacity`. A live rig must not block."""
        self.queued_bytes = 0
        self.submit = ThreadPoolExecutor(1, "disk").submit
        self._blocking = blocking
        self._changed = threading.Condition()

    def has_capacity(self, size: int) -> bool:
        """Return whether `size` more bytes fit.

        A blocking queue instead waits until at most `BLOCKING_LIMIT_BYTES` are queued.
        """
        with self._changed:
            if self._blocking:
                return self._changed.wait_for(lambda: self.queued_bytes <= BLOCKING_LIMIT_BYTES)
            return self.queued_bytes + size <= MAX_QUEUED_BYTES

    def add_queued_bytes(self, size: int) -> None:
        with self._changed:
            self.queued_bytes += size
            self._changed.notify()


class ActiveEpisode:
    """The episode being recorded. Its public methods only enqueue work for the disk thread."""

    def __init__(
        self,
        directory: EpisodeDirectory,
        queue: WriteQueue,
        create_writer: Callable[[Path], EpisodeWriter],
    ) -> None:
        self.row_count = self.lost_row_count = 0
        self.failure = ""  # the error that stopped the writer
        self._directory, self._queue = directory, queue
        self._writer: EpisodeWriter | None = None
        self._next_commit_row_count = 0
        self._pending_flags: dict[str, TimeSpan] = {}
        queue.submit(self._run_step, lambda: self._open_writer(create_writer))

    def append(self, row: Row) -> bool:
        """Enqueue `row`. Return False, and count it as lost, if the queue is full."""
        size = ROW_BYTES + sum(len(frame.value) for frame in row.observation.frames.values())
        if not self._queue.has_capacity(size):
            self.lost_row_count += 1
            return False
        self.row_count += 1
        self._queue.add_queued_bytes(size)
        self._enqueue_flags()
        self._enqueue_step(lambda writer: self._write_row(writer, row), size)
        return True

    def add_flag(self, reason: str, span: TimeSpan) -> None:
        """Buffer the flag until the next row. Its spans merge, so lost rows use no memory."""
        first_ns, last_ns = self._pending_flags.get(reason, span)
        self._pending_flags[reason] = min(first_ns, span[0]), max(last_ns, span[1])

    def drop_last_rows(self, row_count: int) -> None:
        self.row_count -= row_count
        self._enqueue_step(lambda writer: writer.truncate(writer.row_count - row_count))

    def close(self, outcome: Outcome) -> Future[Path]:
        """Return a future of the synced file's path. It raises `UserError` if a write failed."""
        self._enqueue_flags()
        self._enqueue_step(lambda writer: writer.close(outcome))
        return self._queue.submit(self._move_file, outcome != "discarded" and self.row_count > 0)

    def _enqueue_flags(self) -> None:
        for reason, span in self._pending_flags.items():
            self._enqueue_step(partial(EpisodeWriter.add_flag, reason=reason, span=span))
        self._pending_flags.clear()

    def _enqueue_step(self, step: Callable[[EpisodeWriter], None], size: int = 0) -> None:
        def run() -> None:
            assert self._writer is not None  # no step runs after a failed open
            step(self._writer)

        self._queue.submit(self._run_step, run, size)

    def _run_step(self, step: Callable[[], None], size: int = 0) -> None:
        try:
            if not self.failure:
                step()
        except Exception as error:  # every error must be reported to the user
            self.failure = str(error) or repr(error)
            if self._writer:
                self._writer.close_without_commit()
        finally:
            self._queue.add_queued_bytes(-size)

    def _open_writer(self, create_writer: Callable[[Path], EpisodeWriter]) -> None:
        # A full disk may have left no space to rename the last episode.
        self._directory.recover_partial_episode()
        self._writer = create_writer(self._directory.partial_path)
        self._next_commit_row_count = self._writer.block_row_count

    def _write_row(self, writer: EpisodeWriter, row: Row) -> None:
        writer.append(row)
        if writer.row_count >= self._next_commit_row_count:
            writer.commit()
            # If syncing is slow, the next commit covers all rows that were queued meanwhile.
            self._next_commit_row_count = max(
                writer.row_count + writer.block_row_count, self.row_count
            )

    def _move_file(self, keep: bool) -> Path:
        if self._writer is None:
            raise UserError(self.failure)
        if self.failure:
            raise UserError(
                f"{self.failure}; the earlier rows are in "
                f"{self._directory.recover_partial_episode(keep)}"
            )
        move = self._directory.keep_episode if keep else self._directory.discard_episode
        return move(self._directory.partial_path)
