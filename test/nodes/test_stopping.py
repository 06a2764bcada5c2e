"""A stop latches, and a bridge that cannot be stopped holds. Judged by what the servos received."""

import os
import signal
import time

import pytest
from support.graph import Graph
from support.launchers import needs_ros2_launch, start_graph
from support.preload import build_preload, needs_compiler
from support.virtual_rig import ARMS, TICK, VirtualRigFixture

from aloha_act.robot.faults import FaultCode

LAUNCHERS = [False, pytest.param(True, marks=needs_ros2_launch)]


@pytest.fixture
def lab(tmp_path):
    with VirtualRigFixture(tmp_path) as lab:
        yield lab
        lab.assert_safe()


def start_teleop(lab, ros2=False, **arguments):
    return start_graph(
        lab.directory, "teleop", ros2, rig=lab.rig, dataset=lab.directory / "data", **arguments
    )


def stop_at_start_pose(graph):
    graph.wait_for_mode("engaging")
    assert graph.call_service("mode/stop").success
    graph.wait_ticks(25)  # the leaders' grippers get their torque back
    return time.monotonic_ns()


def kill_and_wait(graph, node):
    kill_count = graph.output.count(message := f"node {node} was killed")
    graph.wait_until(
        lambda: any(f"__node:={node}" in p.cmdline() for p in graph.launcher.children())
    )
    graph.get_process(node).kill()
    graph.wait_until(lambda: graph.output.count(message) > kill_count)


def assert_exit_with_torque_on(lab, graph, since_ns):
    assert graph.wait_for_exit() == 1
    assert "Torque is still on" in graph.output
    assert not any(lab.get_goal_writes(arm, since_ns=since_ns) for arm in ARMS)
    assert all(all(lab.buses[arm].get_torque_enabled()[:6]) for arm in ARMS)


def test_after_a_stop_neither_an_optional_node_nor_a_closed_terminal_moves_the_arms(lab):
    with start_teleop(lab, console=0) as graph:
        since_ns = stop_at_start_pose(graph)
        for _ in range(5):
            kill_and_wait(graph, "console")
        assert graph.output.count("restarting it") == 5 and graph.status.mode.value == "idle"
        os.killpg(graph.launcher.pid, signal.SIGHUP)
        assert_exit_with_torque_on(lab, graph, since_ns)


@pytest.mark.parametrize("ros2", LAUNCHERS)
def test_after_a_stop_a_required_node_ends_the_graph_without_parking(lab, ros2):
    with start_teleop(lab, ros2) as graph:
        since_ns = stop_at_start_pose(graph)
        for _ in range(4):
            kill_and_wait(graph, "camera_top")
        assert_exit_with_torque_on(lab, graph, since_ns)


@pytest.mark.parametrize("ros2", LAUNCHERS)
def test_after_a_stop_the_last_episode_does_not_park_but_ctrl_c_does(lab, ros2):
    with start_teleop(lab, ros2, episodes=1) as graph:
        lab.engage_teleop(graph)
        graph.wait_until(lambda: graph.call_service("episode/start").success)
        graph.wait_ticks(10)
        lab.stop_and_wait_for_lock(graph)
        assert graph.call_service("episode/keep").success
        since_ns = time.monotonic_ns()
        graph.wait_until(lambda: "all episodes are recorded" in graph.output)
        graph.wait_ticks(20)
        assert not any(lab.get_goal_writes(arm, since_ns=since_ns) for arm in ARMS)
        graph.send_ctrl_c()
        assert graph.wait_for_exit() == 0
    assert not any(any(lab.buses[arm].get_torque_enabled()) for arm in ARMS)


@pytest.mark.parametrize("ros2", LAUNCHERS)
def test_two_ctrl_cs_end_a_frozen_bridge_at_once_and_report_the_torque(lab, ros2):
    with start_teleop(lab, ros2) as graph:
        lab.engage_teleop(graph)
        graph.get_process("follower").suspend()
        since_ns = time.monotonic_ns() + TICK
        graph.send_ctrl_c()
        graph.wait_until(lambda: "bridge: not responding" in graph.output)
        graph.send_ctrl_c()
        graph.wait_until(
            lambda: "Torque is still on" in graph.output, seconds=8
        )  # parking has 16 s
        assert graph.wait_for_exit() == 1
    assert not any(lab.get_goal_writes(arm, since_ns=since_ns) for arm in ARMS[:2])
    assert all(all(lab.buses[arm].get_torque_enabled()[:6]) for arm in ARMS)


@needs_compiler
def test_a_bridge_that_receives_nothing_holds_its_ramp_within_200_ms(tmp_path):
    environment, blocked_pid = build_preload("blocked_sockets", "BLOCKED_PID_FILE", tmp_path)
    with VirtualRigFixture(tmp_path, ramp_speed=0.6) as lab:
        arguments = {"rig": lab.rig, "dataset": tmp_path / "data", "environment": environment}
        with Graph(tmp_path, "teleop", **arguments) as graph:
            graph.wait_for_mode("engaging")
            bridge_pid = graph.get_process("follower").pid
            assert graph.call_service(
                "mode/park"
            ).success  # which needs no message from any other node
            graph.wait_until(lambda: lab.position["follower_left"][1] < -1.0)
            blocked_pid[0], since_ns = bridge_pid, time.monotonic_ns()
            graph.wait_for_mode("fault")
            blocked_pid[0] = 0
            graph.wait_ticks(25)
            assert graph.status.fault.code is FaultCode.MIDDLEWARE_TIMEOUT
            assert not any(
                lab.get_goal_writes(arm, since_ns=since_ns + 10 * TICK) for arm in ARMS[:2]
            )
            assert lab.position["follower_left"][1] > -1.5  # rest is at -1.7
