"""Publishers and subscriptions for the entries of the topic table."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

# The module that defines the event classes differs by distribution; these two export them in all.
from rclpy.publisher import PublisherEventCallbacks
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import SubscriptionEventCallbacks

from aloha_act.protocol.topics import Topic


def get_message_type(topic: Topic) -> Any:
    """Import and return the rclpy message class of `topic`."""
    package, _, name = topic.type.split("/")
    return getattr(import_module(f"{package}.msg"), name)


def _create_qos_profile(topic: Topic, depth: int | None = None) -> QoSProfile:
    durability = DurabilityPolicy.TRANSIENT_LOCAL if topic.latched else DurabilityPolicy.VOLATILE
    return QoSProfile(depth=depth or topic.depth, durability=durability)


def create_publisher(node: Any, topic: Topic) -> Any:
    # The default callbacks add QoS mismatch events to every wait; the topic table prevents those.
    events = PublisherEventCallbacks(use_default_callbacks=False)
    return node.create_publisher(
        get_message_type(topic), topic.name, _create_qos_profile(topic), event_callbacks=events
    )


def create_subscription(
    node: Any,
    topic: Topic,
    callback: Callable[[Any], None],
    depth: int | None = None,
    raw: bool = False,
    on_loss: Callable[[Any], None] | None = None,
    best_effort: bool = False,
    group: Any = None,
) -> Any:
    """Subscribe `node` to `topic`.

    `depth` overrides the topic's queue depth. With `raw`, `callback` receives serialized bytes.
    `on_loss` receives the middleware's message-lost events.
    """
    events = SubscriptionEventCallbacks(message_lost=on_loss, use_default_callbacks=False)
    qos = _create_qos_profile(topic, depth)
    if best_effort:
        qos.reliability = ReliabilityPolicy.BEST_EFFORT
    return node.create_subscription(
        get_message_type(topic),
        topic.name,
        callback,
        qos,
        callback_group=group,
        event_callbacks=events,
        raw=raw,
    )
