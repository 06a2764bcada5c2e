"""Writes a bag on a thread, so that a slow or full disk blocks no callback."""

import shutil
import threading
from queue import Full, Queue

from aloha_act.bags import MIN_FREE_BYTES
from aloha_act.bags.writer import BagWriter
from aloha_act.common.clock import to_ns
from aloha_act.protocol.topics import Topic

MAX_QUEUED_MESSAGES = 5000  # messages: about 10 s of a rollout
FLUSH_PERIOD_NS = to_ns(0.4)  # a kill or a power failure loses little more than this


class AsyncBagWriter:
    def __init__(self, writer: BagWriter) -> None:
        self.lost_count = 0
        self.stop_reason = ""  # why recording has stopped
        self._writer, self._flushed_ns = writer, 0
        self._has_failed = False
        self._count_lock = threading.Lock()
        self._queue: Queue[tuple[Topic, bytes, int] | None] = Queue(MAX_QUEUED_MESSAGES)
        self._thread = threading.Thread(target=self._write_queued_messages, daemon=True)
        self._thread.start()

    def put(self, topic: Topic, data: bytes, log_ns: int) -> None:
        """Queue a message, or count it as lost if the queue is full."""
        try:
            self._queue.put_nowait((topic, data, log_ns))
        except Full:
            self.add_lost(1)

    def add_lost(self, count: int) -> None:
        with self._count_lock:
            self.lost_count += count

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()
        if self._has_failed:
            return  # without a footer, the file reads up to its last complete chunk
        try:
            self._writer.close(self.lost_count, self.stop_reason)
        except OSError as error:
            self.stop_reason = self.stop_reason or f"the bag was not closed: {error.strerror}"

    def _write_queued_messages(self) -> None:
        while message := self._queue.get():
            if self.stop_reason:
                self.add_lost(1)
                continue
            try:
                self._write_message(*message)
            except OSError as error:
                self.stop_reason = f"the bag has stopped: {error.strerror}"
                self._has_failed = True

    def _write_message(self, topic: Topic, data: bytes, log_ns: int) -> None:
        self._writer.write(topic, data, log_ns)
        if log_ns - self._flushed_ns >= FLUSH_PERIOD_NS:
            self._writer.flush()
            self._flushed_ns = log_ns
            if shutil.disk_usage(self._writer.path).free < MIN_FREE_BYTES:
                self.stop_reason = "the disk is nearly full, so the bag has stopped"
