"""Subscriptions that bypass rclpy's executor.

The executor builds its wait set twice for each message, which costs more than the callback. It also
takes one message per topic per wake-up, so under load a fast topic's backlog grows without bound.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.subscription import Subscription

from aloha_act.protocol.topics import Topic
from aloha_act.ros import endpoints, internals


class SubscriptionPoller(ReentrantCallbackGroup):
    """A callback group whose messages the owner takes and dispatches itself."""

    def __init__(self, node: Any) -> None:
        super().__init__()
        self._node = node
        self._subscriptions: list[Subscription] = []
        self._event_subscriptions: list[Subscription] = []

    def subscribe_topic(
        self,
        topic: Topic,
        callback: Callable[[Any], None],
        depth: int | None = None,
        **options: Any,
    ) -> None:
        """Subscribe, before the first `wait_for_message`. Topics are read in this order."""
        subscription = endpoints.create_subscription(
            self._node, topic, callback, depth, group=self, **options
        )
        self._subscriptions.append(subscription)
        if options.get("on_loss"):
            self._event_subscriptions.append(subscription)

    def wait_for_message(self) -> None:
        """Block until a message or an event arrives. Another thread may dispatch it first."""
        self._wait_set.wait()

    def dispatch_messages(self, sort_key: Callable[[Any], int] | None = None) -> None:
        """Run the callback of every queued message: topic by topic, or ordered by `sort_key`."""
        for subscription in self._event_subscriptions:
            internals.dispatch_events(subscription)
        pending = [
            (message, subscription.callback)
            for subscription in self._subscriptions
            for message in internals.take_messages(subscription)
        ]
        if sort_key:
            pending.sort(key=lambda pair: sort_key(pair[0]))
        for message, callback in pending:
            callback(message)

    def can_execute(self, entity: object) -> bool:
        return False  # so the executor does not wait on this group

    @cached_property
    def _wait_set(self) -> internals.WaitSet:
        return internals.WaitSet(self._subscriptions, self._node.context)
