"""Selects the messages of a bag that are due, given a rate and a start, with pause and step."""

from collections.abc import Iterator

from aloha_act.bags.reader import Message
from aloha_act.common.clock import to_ns

MAX_CATCH_UP_NS = to_ns(0.04)  # a player that falls behind runs late, and sends no burst


class PlaybackCursor:
    def __init__(self, messages: Iterator[Message], start: float, rate: float) -> None:
        """`start` is in seconds from the first message."""
        self.paused = False
        self._messages, self._rate = messages, rate
        self._next_message: Message | None = next(messages)
        self.bag_ns = self._next_message.log_ns + to_ns(start)
        self.skipped: dict[str, Message] = {}  # each topic's last before the start
        while self._next_message and self._next_message.log_ns < self.bag_ns:
            message = self._pop_message()
            self.skipped[message.topic] = message
        self._now_ns: int | None = None

    @property
    def finished(self) -> bool:
        return self._next_message is None

    def pop_due_messages(self, now_ns: int) -> list[Message]:
        """Advance the bag's time to match `now_ns`, and return the messages up to it."""
        if self._now_ns is not None and not self.paused:
            self.bag_ns += round(min(now_ns - self._now_ns, MAX_CATCH_UP_NS) * self._rate)
        self._now_ns = now_ns
        due_messages = []
        while self._next_message and self._next_message.log_ns <= self.bag_ns and not self.paused:
            due_messages.append(self._pop_message())
        return due_messages

    def step(self, topic: str) -> list[Message]:
        """Pause, and return all messages up to and including the next one on `topic`."""
        self.paused = True
        due_messages: list[Message] = []
        while self._next_message and not (due_messages and due_messages[-1].topic == topic):
            due_messages.append(self._pop_message())
            self.bag_ns = due_messages[-1].log_ns
        return due_messages

    def _pop_message(self) -> Message:
        assert self._next_message
        message, self._next_message = self._next_message, next(self._messages, None)
        return message
