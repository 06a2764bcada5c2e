"""Each private rclpy call gives the same result as the public API."""

import numpy as np
import pytest
from rclpy.executors import SingleThreadedExecutor
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import JointState
from support.graph import wait_until
from trajectory_msgs.msg import JointTrajectory

from aloha_act.common.clock import SECOND_NS
from aloha_act.policies.chunk import Chunk
from aloha_act.protocol import decoding
from aloha_act.protocol.topics import FOLLOWER_STATES
from aloha_act.robot.description import ALOHA_DESCRIPTION, RobotDescription
from aloha_act.ros import endpoints, internals, messages

RUN_IDS = ["a", "abcd", "abcdefg", "0123456789abcdef"]  # different CDR alignments
ONE_ARM_DESCRIPTION = RobotDescription(groups=ALOHA_DESCRIPTION.groups[1:], rate_hz=30)


@pytest.mark.parametrize("run", RUN_IDS)
@pytest.mark.parametrize("chunk_size", [1, 100])
@pytest.mark.parametrize(
    ("description", "action_size", "tick_ns"),
    [(ALOHA_DESCRIPTION, 14, 20_000_000), (ONE_ARM_DESCRIPTION, 7, 33_333_333)],
    ids=["aloha", "one_arm"],
)
def test_an_encoded_chunk_deserializes_to_the_message_that_rclpy_builds(
    run, chunk_size, description, action_size, tick_ns
):
    chunk = Chunk(50_000_000_007, np.random.default_rng(0).normal(size=(chunk_size, action_size)))
    expected = messages.encode_actions(chunk.actions, description)
    expected.header.frame_id, stamp = run, expected.header.stamp
    stamp.sec, stamp.nanosec = divmod(chunk.tick * tick_ns, SECOND_NS)
    data = internals.ChunkEncoder(chunk_size, run, description).encode(chunk)
    assert deserialize_message(data, JointTrajectory) == expected
    decoded = decoding.decode_chunk(expected, description)
    assert decoded.tick == chunk.tick and np.array_equal(decoded.actions, chunk.actions)
    last_time = expected.points[-1].time_from_start
    assert last_time.sec * SECOND_NS + last_time.nanosec == (chunk_size - 1) * tick_ns


@pytest.mark.parametrize("run", RUN_IDS)
def test_the_frame_id_filter_matches_only_the_entire_frame_id(run):
    message = JointState()
    message.header.frame_id = run
    data = serialize_message(message)
    assert [other for other in RUN_IDS if internals.create_frame_id_filter(other)(data)] == [run]


def test_waiting_and_taking_gives_the_messages_that_an_executor_delivers(node):
    expected = []
    public = endpoints.create_subscription(node, FOLLOWER_STATES, expected.append)
    private = endpoints.create_subscription(node, FOLLOWER_STATES, print)
    publisher = endpoints.create_publisher(node, FOLLOWER_STATES)
    wait_until(lambda: publisher.get_subscription_count() == 2)
    for index in range(3):
        publisher.publish(JointState(position=[float(index)]))
    assert publisher.wait_for_all_acked()
    internals.WaitSet([private, public], node.context).wait()
    taken = list(internals.take_messages(private))
    executor = SingleThreadedExecutor(context=node.context)
    executor.add_node(node)
    wait_until(lambda: executor.spin_once(0.01) or len(expected) == 3)
    assert taken == expected
