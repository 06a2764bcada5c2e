"""Faults in a live teleop graph, judged by what the servos received and by their own clock."""

import re
import time
from pathlib import Path

import numpy as np
import pytest
from std_srvs.srv import Trigger
from support.constants import START_POSE
from support.graph import Graph, stall_node
from support.register_writes import UPPER
from support.virtual_rig import ARMS, TICK, VirtualRigFixture

from aloha_act import open_episode
from aloha_act.robot.faults import FaultCode


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab")
    with VirtualRigFixture(directory) as lab:
        lab.inject_faults(["follower_left"], shadow_offset=300)
        with Graph(directory, "teleop", rig=lab.rig, dataset=directory / "my data: 1e5") as graph:
            yield lab, graph


@pytest.fixture
def lab(session):
    lab, graph = session
    lab.engage_teleop(graph)
    yield lab
    print(graph.output)
    lab.assert_safe()
    lab.inject_faults()
    lab.blocked_arms, lab.blocked[:] = ARMS, False


@pytest.fixture
def graph(session, lab):
    return session[1]


def start_episode(graph):
    graph.wait_until(lambda: graph.call_service("episode/start").success)
    graph.wait_ticks(30)


def keep_episode(graph):
    return open_episode(
        Path(graph.call_service("episode/keep").message.removeprefix("kept ").split("; ")[0])
    )


def test_a_wrong_shadow_offset_is_repaired_before_torque_goes_on(lab):
    assert lab.buses["follower_left"].servos["shoulder_shadow"]["homing_offset"] == 0
    assert all(lab.buses["follower_left"].get_torque_enabled())


def test_an_episode_holds_what_the_leaders_and_the_camera_showed(lab, graph):
    start_episode(graph)
    with keep_episode(graph) as episode:
        assert (episode.outcome, episode.sim) == ("kept", False)
        assert episode.action[:, 1:3] == pytest.approx(
            np.tile([-0.96, 1.16], (len(episode), 1)), abs=0.004
        )
        assert np.ptp(episode.qpos[:, 0]) > 0.05
        assert episode.image("top", 0)[24, 32] == pytest.approx([255, 0, 0], abs=6)


@pytest.mark.parametrize(
    "faults", [{"packet_loss": 0.05}, {"corrupt_replies": 0.05}, {"late_replies": 0.02}], ids=str
)
def test_teleop_continues_on_an_unreliable_bus(lab, graph, faults):
    since_ns = lab.inject_faults(**faults)
    graph.wait_until(
        lambda: (
            len(lab.get_goal_writes("follower_left", since_ns=since_ns)) > 150
            or graph.status.mode.value != "teleop"
        )
    )
    assert graph.status.mode.value == "teleop"
    assert (
        max(abs(goal.value) for goal in lab.get_goal_writes("follower_left", since_ns=since_ns))
        < 0.21
    )


@pytest.mark.parametrize(
    ("arm", "faults", "reason"),
    [
        (
            "follower_right",
            {"missing": "elbow"},
            "right follower: no reply from elbow",
        ),
        ("follower_left", {"unplugged": True}, "left follower: .*follower_left"),
        ("follower_left", {"overload": "gripper"}, "left follower gripper.*overload"),
        ("follower_right", {"hot": "shoulder_shadow"}, "right follower shoulder: too hot at 75"),
        ("leader_left", {"missing": "waist"}, "left leader: no reply from waist"),
        ("leader_right", {"unplugged": True}, "right leader: .*leader_right"),
    ],
    ids=str,
)
def test_a_lasting_fault_holds_the_arms_latches_and_marks_the_episode(
    lab, graph, arm, faults, reason
):
    start_episode(graph)
    since_ns = lab.inject_faults([arm], **faults)
    graph.wait_for_mode("fault")
    assert re.match(reason, graph.status.reason)
    lab.inject_faults()
    assert not graph.call_service("mode/home").success
    time.sleep(10 * TICK / 1e9)  # an unplugged follower gives no ticks to count
    lab.assert_held_after_five_ticks(since_ns)
    with keep_episode(graph) as episode:
        assert graph.status.reason in episode.unfit


def test_an_episode_survives_a_stall_in_which_the_recorders_sockets_overflow(lab, graph):
    start_episode(graph)
    recorder = graph.get_process("recorder")
    stall_node(recorder)
    graph.wait_ticks(50)
    recorder.resume()
    graph.wait_ticks(50)
    with keep_episode(graph) as episode:
        assert not episode.flags and len(episode) > 120


def test_a_leader_beyond_the_followers_range_is_clamped(lab, graph):
    lab.leader_targets["leader_left"] = np.array([0, -1.0, -2.1, 0, 0, 0, 0])
    graph.wait_until(lambda: lab.position["follower_left"][2] < -1.75)
    lab.leader_targets["leader_left"] = np.array([0, 1.9, -2.1, 0, 0, 0, 0])
    graph.wait_until(lambda: lab.position["follower_left"][1] > UPPER["follower"][1] - 0.01)
    graph.wait_ticks(20)
    assert graph.status.mode.value == "teleop"


def test_stop_holds_the_followers_and_locks_the_leaders(lab, graph):
    assert graph.call_service("mode/stop").success
    since_ns = time.monotonic_ns()
    graph.wait_ticks(20)
    assert not lab.get_goal_writes("follower_left", since_ns=since_ns + TICK)
    assert all(all(lab.buses[arm].get_torque_enabled()) for arm in ARMS)


def test_teleop_engages_only_after_the_grippers_were_open(lab, graph):
    lab.stop_and_wait_for_lock(graph)
    lab.blocked[6], lab.is_oscillating, since_ns = True, False, time.monotonic_ns()
    assert graph.call_service("mode/teleop").success
    graph.wait_until(
        lambda: not lab.buses["leader_left"].get_torque_enabled()[6]
    )  # it waits for the squeeze
    graph.wait_ticks(25)
    records = [r for arm in ARMS[2:] for r in list(lab.records[arm]) if r.stamp_ns > since_ns]
    assert {r.joint for r in records if r.kind == "torque" and not r.value} == {6}
    lab.blocked[6] = False
    lab.leader_targets = {arm: np.append(lab.position[arm][:6], 0.3) for arm in ARMS[2:]}
    graph.wait_until(lambda: all(lab.position[arm][6] > 0.2 for arm in ARMS[2:]))
    lab.leader_targets = {arm: np.append(lab.position[arm][:6], -0.68) for arm in ARMS[2:]}
    graph.wait_for_mode("teleop")


def test_after_a_tracking_fault_the_arm_stops_pushing_and_keeps_its_grip(lab, graph):
    lab.blocked_arms, lab.blocked[[3, 6]] = ["follower_left"], True
    lab.leader_targets["leader_left"] = np.array([0, -0.96, 1.16, 0.9, -0.3, 0, 0.3])
    graph.wait_for_mode("fault")
    graph.wait_ticks(10)
    assert graph.status.fault.code is FaultCode.TRACKING_ERROR
    assert max(goal.value for goal in lab.get_goal_writes("follower_left", joint=3)) > 0.6
    setpoint, position = (
        lab.buses["follower_left"].get_goal_positions(),
        lab.position["follower_left"],
    )
    assert setpoint[:6] == pytest.approx(position[:6], abs=0.01)
    assert setpoint[6] - position[6] > 0.3


def test_homing_faults_if_a_joint_does_not_arrive(lab, graph):
    lab.leader_targets["leader_left"] = np.array([0, -1.5, *START_POSE[2:], -0.68])
    graph.wait_until(lambda: lab.position["follower_left"][1] < -1.495)
    lab.blocked_arms, lab.blocked[1] = ["follower_left"], True
    assert graph.call_service("mode/home").success
    graph.wait_for_mode("fault", "left follower shoulder: 0.54 rad from the start pose")
    graph.wait_ticks(10)
    assert lab.buses["follower_left"].get_goal_positions()[1] == pytest.approx(-1.5, abs=0.01)


def test_a_frozen_bridge_is_reported_and_drops_the_requests_that_waited(lab, graph):
    start_episode(graph)
    client = graph.node.create_client(Trigger, "mode/park")
    graph.wait_until(client.service_is_ready)
    (bridge := graph.get_process("follower")).suspend()
    since_ns = time.monotonic_ns()
    try:
        park = client.call_async(Trigger.Request())
        graph.wait_until(lambda: all(all(lab.buses[arm].get_torque_enabled()) for arm in ARMS))
        graph.wait_until(lambda: "flagged: bridge: not responding" in graph.output)
        assert "bridge: not responding. The arms hold with torque on" in graph.output
    finally:
        bridge.resume()
    graph.wait_for_mode("fault")
    graph.wait_until(park.done)
    graph.wait_ticks(60)
    assert graph.status.fault.code is FaultCode.BRIDGE_STALL and not park.result().success
    goals = [
        goal for arm in ARMS[:2] for goal in lab.get_goal_writes(arm, since_ns=since_ns + TICK)
    ]
    assert len(goals) <= 2  # the freeze may have come between computing a setpoint and writing it
    assert all(all(lab.buses[arm].get_torque_enabled()) for arm in ARMS)
    with keep_episode(graph) as episode:
        assert "bridge: not responding" in episode.flags


def test_park_pressed_while_an_idle_bridge_was_frozen_moves_nothing(lab, graph):
    lab.stop_and_wait_for_lock(graph)
    clients = [graph.node.create_client(Trigger, f"mode/{name}") for name in ("park", "stop")]
    graph.wait_until(lambda: all(client.service_is_ready() for client in clients))
    report_count = graph.output.count("bridge: not responding")
    (bridge := graph.get_process("follower")).suspend()
    since_ns = time.monotonic_ns()
    try:
        futures = [client.call_async(Trigger.Request()) for client in clients]
        graph.wait_until(lambda: graph.output.count("bridge: not responding") > report_count)
    finally:
        bridge.resume()
    graph.wait_until(lambda: all(future.done() for future in futures))
    graph.wait_ticks(60)
    assert [future.result().success for future in futures] == [False, True]
    assert not any(lab.get_goal_writes(arm, since_ns=since_ns + TICK) for arm in ARMS)


def test_a_second_graph_gets_neither_the_ports_nor_the_dataset(lab, graph):
    for dataset, expected_error in (
        ("my data: 1e5", "another recorder is writing to this directory"),
        ("other", "another program is using it"),
    ):
        since_ns = time.monotonic_ns()
        with Graph(lab.directory, "teleop", rig=lab.rig, dataset=lab.directory / dataset) as second:
            assert second.wait_for_exit() == 1 and expected_error in second.output
        assert second.status is None  # its bridge never ran
        sent = [r for arm in ARMS[:2] for r in list(lab.records[arm]) if r.stamp_ns > since_ns]
        assert {record.kind for record in sent} == {"goal"}


def test_a_killed_leader_holds_the_arms_and_its_restart_moves_nothing(lab, graph):
    graph.get_process("leader_left").kill()
    since_ns = time.monotonic_ns()
    graph.wait_for_mode("fault", "left leader: no recent joint state")
    graph.wait_until(
        lambda: all(lab.buses["leader_left"].get_torque_enabled())
    )  # by the restarted node
    graph.wait_ticks(10)
    lab.assert_held_after_five_ticks(since_ns)
    assert "node leader_left was killed by SIGKILL; restarting it" in graph.output


def test_a_killed_camera_costs_one_episode(lab, graph):
    start_episode(graph)
    graph.get_process("camera_top").kill()
    graph.wait_ticks(30)
    with keep_episode(graph) as episode:
        assert "stale samples from camera top" in episode.flags
    start_episode(graph)
    assert graph.call_service("episode/discard").success


def test_a_killed_recorder_recovers_its_episode_and_teleop_goes_on(lab, graph):
    start_episode(graph)
    graph.wait_ticks(50)
    graph.get_process("recorder").kill()
    recovered = graph.wait_until(
        lambda: re.search("recovered an unfinished episode as (.*)", graph.output)
    )
    with open_episode(recovered[1]) as episode:
        assert len(episode) >= 25 and episode.outcome == "interrupted"
    assert graph.status.mode.value == "teleop"
