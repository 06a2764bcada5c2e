"""`SubscriptionPoller`, on real DDS."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from rclpy.executors import SingleThreadedExecutor
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState
from support.graph import wait_until

from aloha_act.protocol.topics import JOINT_STATE, Topic
from aloha_act.ros import endpoints
from aloha_act.ros.subscription_poller import SubscriptionPoller

FAST, SLOW = Topic("fast", JOINT_STATE), Topic("slow", JOINT_STATE)


def publish_values(node, topic, *values):
    """Publish `values`, and return once the subscription has acknowledged them."""
    publisher = endpoints.create_publisher(node, topic)
    wait_until(publisher.get_subscription_count)
    for value in values:
        publisher.publish(JointState(position=[float(value)]))
    assert publisher.wait_for_all_acked()


def get_value(message):
    return message.position[0]


@pytest.mark.parametrize(
    ("sort_key", "expected"), [(None, [1, 2, 4, 3]), (get_value, [1, 2, 3, 4])]
)
def test_one_dispatch_empties_every_topic(node, sort_key, expected):
    poller, received = SubscriptionPoller(node), []
    for topic in (FAST, SLOW):
        poller.subscribe_topic(topic, received.append)
    publish_values(node, SLOW, 3)
    publish_values(node, FAST, 1, 2, 4)
    poller.dispatch_messages(sort_key)
    assert [get_value(message) for message in received] == expected


def test_the_wait_blocks_until_a_message_arrives_and_the_executor_does_not_take_it(node):
    poller, received = SubscriptionPoller(node), []
    poller.subscribe_topic(FAST, received.append, raw=True)
    executor = SingleThreadedExecutor(context=node.context)
    executor.add_node(node)
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(poller.wait_for_message)
        executor.spin_once(0.1)
        executor.spin_once(0.1)
        woke_early = waiting.done()
        publish_values(node, FAST, 7)
        waiting.result(30)
    for _ in range(3):
        executor.spin_once(0)
    assert not woke_early and not received
    poller.dispatch_messages()
    assert [get_value(deserialize_message(data, JointState)) for data in received] == [7]
