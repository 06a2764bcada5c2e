"""The whole job, live, on both simulated rigs and under both starters."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.constants import get_tick
from support.launchers import needs_ros2_launch, start_graph, write_fast_rig

from aloha_act import open_episode
from aloha_act.protocol import decoding, topics

SETUPS = [("sim", False), ("virtual", False), pytest.param("sim", True, marks=needs_ros2_launch)]


@pytest.mark.parametrize(("rig", "ros2"), SETUPS)
def test_teleop_records_a_transfer_and_ends_by_itself(tmp_path, rig, ros2):
    arguments = {
        "rig": write_fast_rig(tmp_path, rig),
        "dataset": tmp_path / "1e5 #é",
        "episodes": 1,
    }
    with start_graph(tmp_path, "teleop", ros2, hands_free=rig == "sim", **arguments) as graph:
        assert graph.wait_for_exit() == 0
        assert "parked, torque off" in graph.output
    with open_episode(tmp_path / "1e5 #é" / "episode_0.hdf5") as episode:
        assert episode.outcome == "success"
        assert episode.cameras == ("top", "angle", "left_wrist", "right_wrist")
        assert len(episode) == pytest.approx(400, abs=60)
        top = episode.image("top", 0).astype(int)
        assert (top[..., 0] - top[..., 2]).max() > 100  # the red cube


@pytest.mark.parametrize(("rig", "ros2"), SETUPS)
def test_the_example_transfers_the_cube_and_the_graph_ends_by_itself(tmp_path, rig, ros2):
    for _ in range(2):  # live timing varies, and a learned policy drops a cube now and then
        with start_graph(
            tmp_path, "rollout", ros2, rig=write_fast_rig(tmp_path, rig), policy="example", trials=1
        ) as graph:
            diagnostics = graph.collect_messages(topics.DIAGNOSTICS)
            assert graph.wait_for_exit() == 0
        if succeeded := "trial 1, seed 1000000: success" in graph.output:
            break
    assert succeeded
    metrics = [
        topics.DIAGNOSTICS.decode(m).metrics for m in diagnostics if m.status[0].name == "policy"
    ]
    assert float(metrics[-1]["inference_hz"]) > 0 and float(metrics[-1]["frame_age_ms"]) > 0


def test_each_row_of_a_chunk_is_applied_on_its_own_tick(tmp_path):
    with start_graph(
        tmp_path, "rollout", False, rig=write_fast_rig(tmp_path), policy="example", executor="chunk"
    ) as graph:
        chunks, commands = (
            graph.collect_messages(topics.POLICY_CHUNK),
            graph.collect_messages(topics.FOLLOWER_COMMAND),
        )
        requests = graph.collect_messages(topics.POLICY_COMMAND)
        graph.wait_until(lambda: len(chunks) > 1)
    first = get_tick(decoding.get_stamp_ns(chunks[0]))
    ticks = np.array(
        [tick for m in requests if (tick := get_tick(decoding.get_stamp_ns(m))) > first]
    )
    # The plan waits for a policy node that has stalled for over two ticks.
    wait_ticks = np.cumsum((np.diff(ticks) - 3).clip(0))
    rows = np.array([point.positions[:6] for point in chunks[0].points])
    applied = {
        get_tick(decoding.get_stamp_ns(m)) - first: np.array(m.position[:6]) for m in commands
    }
    # On a busy machine some commands are a tick late, but none can be early.
    shifts = [
        np.abs(rows - applied[row]).sum(axis=1).argmin() - (row - wait)
        for row, wait in zip(ticks[1:] - first, wait_ticks, strict=True)
        if 20 <= row - wait < 80 and row in applied
    ]
    assert np.median(shifts) == max(shifts) == 0


@pytest.mark.parametrize("ros2", [False, pytest.param(True, marks=needs_ros2_launch)])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_however_the_launcher_ends_the_arms_park_and_no_orphan_stays(tmp_path, ros2, number):
    with start_graph(
        tmp_path, "teleop", ros2, rig=write_fast_rig(tmp_path), dataset=tmp_path / "data"
    ) as graph:
        graph.wait_for_mode("teleop")
        graph.launcher.send_signal(number)
        assert graph.wait_for_exit() == (0 if number == signal.SIGINT else -number)
        assert graph.status.reason == "parked, torque off"


@needs_ros2_launch
def test_ros2_launch_restarts_and_names_a_dead_node_and_refuses_a_misspelt_argument(tmp_path):
    with start_graph(tmp_path, "teleop", True, datset=tmp_path) as graph:
        assert graph.wait_for_exit() == 1
        assert "unknown setting 'datset'; valid choices: " in graph.output
    with start_graph(tmp_path, "teleop", True, dataset=tmp_path / "data") as graph:
        graph.wait_for_mode("teleop")
        (camera := graph.get_process("camera_top")).kill()
        graph.wait_until(
            lambda: "node camera_top was killed by SIGKILL; restarting it" in graph.output
        )
        graph.wait_until(lambda: graph.call_service("episode/start").success)
        assert graph.get_process("camera_top").pid != camera.pid
        graph.call_service("mode/finish")
        assert graph.wait_for_exit() == 1


LISTENER = """
import rclpy, sys
from sensor_msgs.msg import JointState
rclpy.init()
node = rclpy.create_node("echo")
node.create_subscription(JointState, sys.argv[1], lambda message: sys.exit(), 1)
rclpy.spin(node)
"""


def test_the_graph_stays_on_this_machine_and_a_second_one_cannot_share_its_names(tmp_path):
    with start_graph(
        tmp_path, "teleop", False, rig=write_fast_rig(tmp_path), dataset=tmp_path / "a"
    ) as graph:
        graph.wait_for_mode("teleop")
        sockets = [s for process in graph.launcher.children() for s in process.net_connections()]
        assert sockets and {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
        threads = Path(f"/proc/{graph.get_process('follower').pid}/task").glob("*/comm")
        assert "dds.tls.replies\n" not in [name.read_text() for name in threads]  # it can crash

        plain = {k: v for k, v in os.environ.items() if not k.startswith(("FAST", "RMW_"))}
        plain["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
        topic = f"{graph.namespace}/follower/joint_states"
        subprocess.run([sys.executable, "-c", LISTENER, topic], env=plain, timeout=60, check=True)

        with start_graph(
            tmp_path, "rollout", False, policy="example", namespace=graph.namespace
        ) as second:
            assert second.wait_for_exit() == 1
            assert "a graph already runs under" in second.output
            assert "node " not in second.output  # none had started
