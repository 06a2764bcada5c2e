"""Every private rclpy call and every fixed CDR offset of the live nodes.

Each is a faster equivalent of a public API, and test/ros/test_internals.py compares the two.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from rclpy.context import Context
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.serialization import serialize_message
from rclpy.subscription import Subscription

from aloha_act.common.clock import SECOND_NS
from aloha_act.policies.chunk import Chunk
from aloha_act.robot.description import RobotDescription
from aloha_act.ros.messages import encode_actions

_NO_TIMEOUT = -1  # some builds of Fast DDS measure a timeout on the wall clock, which may jump
_STAMP = slice(4, 12)  # the header comes first, after CDR's own four bytes
_FRAME_ID_OFFSET = 16  # after the stamp and the string's length
_POINT_TRAILER_BYTES = 20  # after a point's positions: three empty arrays and a duration


class WaitSet:
    """Waits on fixed subscriptions and their events, without an executor."""

    def __init__(self, subscriptions: Sequence[Subscription], context: Context) -> None:
        self._subscriptions = subscriptions
        self._events = [
            event for subscription in subscriptions for event in subscription.event_handlers
        ]
        guards = timers = clients = services = 0
        self._wait_set = rclpy_implementation.WaitSet(
            len(subscriptions), guards, timers, clients, services, len(self._events), context.handle
        )

    def wait(self) -> None:
        """Block until a subscription has a message or an event."""
        wait_set = self._wait_set
        wait_set.clear_entities()
        for subscription in self._subscriptions:
            wait_set.add_subscription(subscription.handle)
        for event in self._events:
            event.add_to_wait_set(wait_set)
        wait_set.wait(_NO_TIMEOUT)
        for event in self._events:
            event.is_ready(wait_set)  # stores the flag that `take_data` reads


def dispatch_events(subscription: Subscription) -> None:
    """Run the callback of each event of `subscription` that `WaitSet.wait` found ready."""
    for event in subscription.event_handlers:
        if status := event.take_data():
            event.callback(status)


def take_messages(subscription: Subscription) -> Iterator[Any]:
    """Remove and yield every queued message of `subscription`, oldest first."""
    with subscription.handle:
        while taken := subscription.handle.take_message(subscription.msg_type, subscription.raw):
            yield taken[0]


def create_frame_id_filter(frame_id: str) -> Callable[[bytes], bool]:
    """Return a predicate for serialized messages whose header has `frame_id`."""
    encoded = frame_id.encode() + b"\0"
    return lambda data: data.startswith(encoded, _FRAME_ID_OFFSET)


class ChunkEncoder:
    """Serializes chunks into a template, since building 100 points takes as long as inference."""

    def __init__(self, chunk_size: int, run: str, description: RobotDescription) -> None:
        self._tick_ns = description.tick_ns
        value_count = chunk_size * description.action_size
        markers = np.arange(value_count, dtype=np.float64).reshape(chunk_size, -1) + np.pi
        message = encode_actions(markers, description)
        message.header.frame_id = run
        template = serialize_message(message)
        starts = np.array([template.index(row.tobytes()) for row in markers])
        self._byte_offsets = (starts[:, None] + np.arange(markers[0].nbytes)).ravel()
        # `serialize_message` appends unused bytes, which strict readers reject.
        length = self._byte_offsets[-1] + 1 + _POINT_TRAILER_BYTES
        self._buffer = np.frombuffer(template[:length], np.uint8).copy()

    def encode(self, chunk: Chunk) -> bytes:
        """Return `chunk` as a serialized `JointTrajectory`, stamped with its tick."""
        self._buffer[_STAMP] = np.array(divmod(chunk.tick * self._tick_ns, SECOND_NS), "u4").view(
            "u1"
        )
        self._buffer[self._byte_offsets] = (
            np.ascontiguousarray(chunk.actions, float).view("u1").ravel()
        )
        return self._buffer.tobytes()
