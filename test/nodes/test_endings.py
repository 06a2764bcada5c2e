"""How a run starts and ends, judged by what the servos received."""

import os
import time

import numpy as np
import pytest
from support.constants import SIDES, TICK_NS
from support.graph import Graph
from support.preload import build_preload, needs_compiler
from support.virtual_rig import ARMS, TICK, VirtualRigFixture

from aloha_act import open_episode
from aloha_act.common.clock import SECOND_NS
from aloha_act.protocol import topics


@pytest.fixture
def lab(tmp_path):
    with VirtualRigFixture(tmp_path) as lab:
        yield lab
        lab.assert_safe()


def start_teleop(lab, **options):
    return Graph(lab.directory, "teleop", rig=lab.rig, dataset=lab.directory / "data", **options)


def get_torque_states(lab):
    return [any(lab.buses[arm].get_torque_enabled()) for arm in ARMS]


def test_keys_record_an_episode_and_ctrl_c_parks_all_four_arms_before_releasing_them(lab):
    keyboard, terminal = os.openpty()
    with start_teleop(lab, terminal=os.ttyname(terminal)) as graph:
        lab.engage_teleop(graph)
        for key, message in (
            ("r", "recording"),
            ("d", "discarded to"),
            ("r", "recording"),
            ("k", "kept "),
            ("r", "recording"),
        ):
            message_count = graph.output.count(message)
            os.write(keyboard, key.encode())
            graph.wait_until(lambda: graph.output.count(message) > message_count)  # noqa: B023
            graph.wait_ticks(10)
        os.write(keyboard, b"\x03")
        assert graph.wait_for_exit() == 0
    assert get_torque_states(lab) == [False] * 4
    released = {r.joint: r.present for r in lab.records["leader_left"] if r.kind == "torque"}
    assert [released[joint] for joint in range(6)] == pytest.approx(
        [0, -1.8, 1.55, 0, 0.8, 0], abs=0.02
    )
    outcomes = [open_episode(lab.directory / "data" / f"episode_{n}.hdf5").outcome for n in (0, 1)]
    assert outcomes == ["kept", "interrupted"]


def test_ctrl_c_twice_holds_and_says_that_torque_is_on(lab):
    with start_teleop(lab) as graph:
        lab.engage_teleop(graph)
        graph.send_ctrl_c()
        graph.wait_for_mode("parking")
        graph.wait_ticks(20)
        graph.send_ctrl_c()
        since = time.monotonic_ns()
        assert graph.wait_for_exit() == 1
        assert "Torque is still on: left follower, right follower" in graph.output
    lab.assert_held_after_five_ticks(since)
    assert get_torque_states(lab) == [True] * 4


def test_a_killed_bridge_ends_the_graph_and_the_next_start_continues_from_the_held_setpoints(lab):
    with start_teleop(lab) as graph:
        lab.engage_teleop(graph)
        lab.leader_targets["leader_left"] = np.array([0, -0.3, 0.5, 0, 0.4, 0, 0])
        graph.wait_until(lambda: lab.position["follower_left"][1] > -0.31)
        graph.get_process("follower").kill()
        since = time.monotonic_ns()
        assert graph.wait_for_exit() == 1
        assert "node follower was killed by SIGKILL; the graph ends" in graph.output
    lab.assert_held_after_five_ticks(since)
    assert get_torque_states(lab) == [True] * 4

    last_goal = lab.get_goal_writes("follower_left", joint=1)[-1]
    with start_teleop(lab) as graph:
        graph.wait_for_mode("engaging")
        shoulder = [
            last_goal,
            *lab.get_goal_writes("follower_left", joint=1, since_ns=last_goal.stamp_ns),
        ]
        assert np.abs(np.diff([goal.value for goal in shoulder])).max() < 1.5 / 50 + 0.002
        assert not any(
            r.kind == "torque" and r.stamp_ns > since for r in lab.records["follower_left"]
        )
        graph.launcher.terminate()
        assert graph.wait_for_exit() == 0
    assert get_torque_states(lab) == [False] * 4


def test_a_missing_port_ends_the_start_with_nothing_powered(lab):
    lab.inject_faults(["follower_right"], unplugged=True)
    with start_teleop(lab) as graph:
        assert graph.wait_for_exit() == 1
        assert f"error: cannot open port {lab.directory}/follower_right" in graph.output
    assert get_torque_states(lab) == [False] * 4


@needs_compiler
def test_a_jump_of_the_wall_clock_changes_nothing(lab):
    environment, offset = build_preload("wall_clock", "WALL_CLOCK_JUMP", lab.directory)
    with start_teleop(lab, environment=environment) as graph:
        lab.engage_teleop(graph)
        for jump in (3600, -3600):
            offset[0] = jump
            since, first_tick = time.monotonic_ns(), graph.tick
            graph.wait_ticks(60)
            assert graph.tick - first_tick == pytest.approx(
                (time.monotonic_ns() - since) / TICK, abs=15
            )
            assert graph.status.mode.value == "teleop"
            assert lab.get_goal_writes("follower_left", since_ns=since + 45 * TICK)
        graph.call_service("mode/stop")
        logged = graph.wait_until(
            lambda: [line for line in graph.output.splitlines() if "stopped" in line]
        )
        assert float(logged[0].split("[")[2].split("]")[0]) < time.time() - 3000  # it did jump


def test_messages_from_an_earlier_run_move_nothing(lab):
    table = [topics.FOLLOWER_STATES, topics.FOLLOWER_COMMAND, topics.MODE, topics.DIAGNOSTICS]
    table += [topics.POLICY_COMMAND, topics.POLICY_CHUNK, topics.get_camera_topic("top")]
    table += [
        topic(side)
        for topic in (topics.get_leader_states_topic, topics.get_leader_command_topic)
        for side in SIDES
    ]
    recorded = {topic: [] for topic in table}

    def subscribe_all(graph):
        for topic in table:
            graph.subscribe_topic(topic, recorded[topic].append)

    def assert_messages_are_ignored(graph):
        """Even with fresh stamps, as `ros2 bag play` would not give them."""
        publishers = {topic: graph.create_publisher(topic) for topic in table}
        graph.wait_ticks(50)
        status, before = graph.status, {arm: pose.copy() for arm, pose in lab.position.items()}
        for percent in range(100):
            for topic, history in recorded.items():
                for message in history[len(history) * percent // 100 :][:1]:
                    ahead = TICK_NS if topic is topics.POLICY_COMMAND else 0
                    stamp = message.header.stamp
                    stamp.sec, stamp.nanosec = divmod(time.time_ns() + ahead, SECOND_NS)
                    publishers[topic].publish(message)
            time.sleep(0.01)
            for arm, pose in before.items():
                assert lab.position[arm] == pytest.approx(pose, abs=0.004)
        assert graph.status == status

    with Graph(
        lab.directory, "rollout", rig=lab.rig, policy=lab.write_policy("old", waist=0.3)
    ) as graph:
        subscribe_all(graph)
        graph.wait_for_mode("idle", "at the start pose")
        assert graph.call_service("mode/policy").success
        graph.wait_until(lambda: len(recorded[topics.POLICY_CHUNK]) > 50)
    with start_teleop(lab) as graph:
        subscribe_all(graph)
        lab.engage_teleop(graph)
        graph.wait_ticks(50)
    assert all(recorded.values())

    with start_teleop(lab) as graph:
        lab.engage_teleop(graph)
        lab.is_oscillating = False
        assert_messages_are_ignored(graph)
    with Graph(lab.directory, "rollout", rig=lab.rig, policy=lab.write_policy("new")) as graph:
        graph.wait_for_mode("idle", "at the start pose")
        assert graph.call_service("mode/policy").success
        assert_messages_are_ignored(graph)
