"""A subscription that samples a topic. The skipped messages never reach Python."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from rclpy.callback_groups import ReentrantCallbackGroup

from aloha_act.protocol.message_types import StampedMessage
from aloha_act.protocol.topics import Topic
from aloha_act.ros import endpoints
from aloha_act.ros.node import RigNode

M = TypeVar("M", bound=StampedMessage)


class ThrottledSubscription(ReentrantCallbackGroup, Generic[M]):
    """Delivers at most one message per `update_gate` call and per `period_ns`.

    The executor waits on a subscription only while its callback group can execute. This subscribes
    when it is first enabled and never unsubscribes, for the reason in process.py.
    """

    def __init__(
        self,
        node: RigNode[Any],
        topic: Topic[M],
        callback: Callable[[M], None],
        period_ns: int = 0,
        depth: int = 1,
    ) -> None:
        """With a `depth` above 1, every message is delivered while the subscription is enabled."""
        super().__init__()
        self._node, self._topic, self._callback = node, topic, callback
        self._period_ns, self._depth = period_ns, depth
        self._due_ns = 0
        self._is_open = False

    def update_gate(self, is_enabled: bool, now_ns: int) -> None:
        """Allow the newest message to be delivered, if `is_enabled` and `period_ns` has elapsed."""
        if is_enabled and not self.entities:
            # Best effort, so that no publisher retransmits stale messages to this subscription.
            best_effort = not self._topic.latched
            callback = self._node.filter_by_run(self._on_message)
            endpoints.create_subscription(
                self._node, self._topic, callback, self._depth, best_effort=best_effort, group=self
            )
        self._is_open = is_enabled and now_ns >= self._due_ns

    def can_execute(self, entity: object) -> bool:
        return self._is_open

    def _on_message(self, message: M) -> None:
        self._is_open, self._due_ns = self._depth > 1, self._node.now_ns() + self._period_ns
        self._callback(message)
