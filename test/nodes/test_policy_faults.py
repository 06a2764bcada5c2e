"""Faults in a live rollout, judged by what the servos received and by their own clock."""

import time

import numpy as np
import pytest
from support.constants import START_POSE, TICK_NS
from support.graph import Graph
from support.virtual_rig import VirtualRigFixture

from aloha_act.common.clock import SECOND_NS
from aloha_act.protocol import topics
from aloha_act.robot.description import ALOHA_DESCRIPTION
from aloha_act.ros import messages


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab")
    with (
        VirtualRigFixture(directory, max_silence=1.5) as lab,  # longer than a camera takes to start
        Graph(directory, "rollout", rig=lab.rig, policy=lab.write_policy()) as graph,
    ):
        graph.wait_for_mode("idle", "at the start pose")
        yield lab, graph


@pytest.fixture
def active_rollout(session):
    lab, graph = session
    graph.call_service("mode/clear")
    graph.wait_until(lambda: graph.call_service("mode/policy").success)
    since_ns = time.monotonic_ns()
    graph.wait_until(lambda: len(lab.get_goal_writes("follower_left", since_ns=since_ns)) > 20)
    assert lab.position["follower_left"][0] == pytest.approx(0.1, abs=0.01)
    yield session
    print(graph.output)
    lab.assert_safe()


@pytest.mark.parametrize(
    ("waist", "reason"),
    [
        (np.nan, "left_waist: the action is not finite"),
        (1.1, "left_waist: the action would jump 1.00 rad"),
    ],
)
def test_a_bad_command_is_never_sent(active_rollout, waist, reason):
    lab, graph = active_rollout
    publisher, first_ns = graph.create_publisher(topics.POLICY_COMMAND), time.monotonic_ns()
    command = messages.encode_actions(
        [[waist, *START_POSE[1:], 0.5, 0.1, *START_POSE[1:], 0.5]], ALOHA_DESCRIPTION
    )
    command.header.frame_id = graph.run

    def publish_invalid_command():
        stamp = command.header.stamp
        stamp.sec, stamp.nanosec = divmod((graph.tick + 1) * TICK_NS, SECOND_NS)
        publisher.publish(command)
        return graph.status.mode.value == "fault"

    graph.wait_until(publish_invalid_command)
    since_ns = time.monotonic_ns()
    graph.wait_ticks(20)
    assert reason in graph.status.reason
    assert not lab.get_goal_writes("follower_left", since_ns=since_ns + TICK_NS)
    assert all(
        abs(goal.value - 0.1) < 0.01
        for goal in lab.get_goal_writes("follower_left", since_ns=first_ns)
    )


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("camera_top", "camera top: no recent frame"),
        ("policy", "policy: no recent command"),
    ],
)
def test_a_killed_node_holds_the_arms_and_its_restart_moves_nothing(active_rollout, node, reason):
    lab, graph = active_rollout
    graph.get_process(node).kill()
    # A camera has failed once its next frame is due.
    since_ns = time.monotonic_ns() + (TICK_NS if node == "camera_top" else 0)
    graph.wait_for_mode("fault", reason)
    heartbeats = graph.collect_messages(topics.POLICY_COMMAND)
    graph.wait_until(lambda: len(heartbeats) > 10)
    lab.assert_held_after_five_ticks(since_ns)
    assert graph.status.mode.value == "fault"
    assert f"node {node} was killed by SIGKILL; restarting it" in graph.output
