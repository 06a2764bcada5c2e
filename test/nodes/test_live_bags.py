"""Bags of live rollouts: what they hold, their re-run, their replay and their verdicts."""

import json
import re
import time

import numpy as np
import pytest
import yaml
from mcap.reader import make_reader
from rclpy.serialization import deserialize_message
from rosbags.rosbag2 import Reader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support.graph import Graph, run_cli, stall_node
from support.launchers import needs_ros2_launch, start_graph, write_fast_rig
from support.servers import Relay, run_policy_server
from support.virtual_rig import VirtualRigFixture

from aloha_act import load_policy, open_episode
from aloha_act.analysis.rerun import rerun_bag, summarize_comparisons
from aloha_act.bags.reader import open_bag
from aloha_act.common.errors import UserError
from aloha_act.inference.remote.service import PolicyService
from aloha_act.policies.checkpoint import load_model, save_checkpoint
from aloha_act.protocol import decoding, topics
from aloha_act.robot.description import ALOHA_DESCRIPTION
from aloha_act.ros import endpoints


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Two short rollouts of the example, and the live publishers' endpoint information."""
    directory = tmp_path_factory.mktemp("live")
    with Graph(directory, "rollout", rig=write_fast_rig(directory), policy="example") as graph:
        graph.wait_for_mode("policy")
        graph.wait_ticks(100)
        graph.call_service("mode/stop")
        graph.wait_until(lambda: graph.call_service("mode/policy").success)
        graph.wait_ticks(30)
        names = [name for name, _ in graph.node.get_topic_names_and_types()]
        publishers = {name: graph.node.get_publishers_info_by_topic(name) for name in names}
        graph.call_service("mode/stop")
    (bag,) = (directory / "bags").iterdir()
    return bag, publishers


@pytest.fixture
def bag(recording):
    return recording[0]


def summarize_rerun(bag, policy=None, executor=None):
    with open_bag(bag) as opened:
        return summarize_comparisons(rerun_bag(opened, policy, executor, print))


def get_verdict(bag):
    return json.loads(run_cli("bag", "report", bag, "--json").stdout)["verdict"]


def test_other_readers_take_the_bag_and_it_describes_the_live_publishers(recording):
    bag, publishers = recording
    with Reader(bag) as reader:
        types = get_typestore(Stores.EMPTY)  # filled from the bag's own definitions
        for connection in reader.connections:
            types.register(get_types_from_msg(connection.msgdef.data, connection.msgtype))
        read = [
            types.deserialize_cdr(data, channel.msgtype) for channel, _, data in reader.messages()
        ]
        assert len(read) == (count := reader.message_count) > 1000
    with next(bag.glob("*.mcap")).open("rb") as file:
        summary = make_reader(file, validate_crcs=True).get_summary()
    assert summary.statistics.message_count == count
    for channel in summary.channels.values():
        for live in publishers[channel.topic]:
            (qos,) = yaml.safe_load(channel.metadata["offered_qos_profiles"])
            assert summary.schemas[channel.schema_id].name == live.topic_type
            assert qos["reliability"] == live.qos_profile.reliability
            assert qos["durability"] == live.qos_profile.durability
            if hasattr(live, "topic_type_hash"):  # Humble has none
                assert channel.metadata["topic_type_hash"] == str(live.topic_type_hash)


def test_recording_begins_before_anything_moves_and_loses_nothing(bag):
    with open_bag(bag) as opened:
        assert not opened.corruption
        assert topics.MODE.decode(opened.read_first("mode")).reason.startswith("waiting to start")
        reports = [opened.decode(message) for message in opened.iterate_messages(["/diagnostics"])]
        raw_chunk = next(opened.iterate_messages(["policy/chunk"])).data
    assert [
        topics.DIAGNOSTICS.decode(r).metrics["lost"] for r in reports if r.status[0].name == "bag"
    ][-1] == 0
    chunk = deserialize_message(raw_chunk, endpoints.get_message_type(topics.POLICY_CHUNK))
    assert decoding.decode_chunk(chunk, ALOHA_DESCRIPTION).actions.shape == (100, 14)
    assert chunk.points[51].time_from_start.nanosec == 20_000_000


def test_a_rerun_repeats_every_command_and_itself(bag, tmp_path):
    result = run_cli("bag", "rerun", bag, "--json", "--csv", tmp_path / "commands.csv")
    summary = json.loads(result.stdout)
    assert summary["ticks"] > 100 and summary["max_difference"] < 1e-5
    assert (summary["rollouts"], summary["one_sided"], summary["incomplete"]) == (2, 0, 0)
    assert summarize_rerun(bag)["commands_sha256"] == summary["commands_sha256"]
    table = np.genfromtxt(tmp_path / "commands.csv", delimiter=",", skip_header=1)
    assert table.shape == (summary["ticks"], 30) and np.ptp(table[20:90, 2:16], axis=0).max() > 0.5


def test_another_checkpoint_or_executor_gives_a_located_difference(bag, tmp_path):
    model = load_model("example")
    model.action_normaliser.mean[9] += 0.01
    save_checkpoint(model, tmp_path / "other")
    summary = summarize_rerun(bag, policy=str(tmp_path / "other"))
    assert summary["max_difference"] == pytest.approx(0.01, abs=1e-5)
    assert summary["first_difference"]["joint"] == "right_elbow"
    assert summary["first_difference"]["tick"] < 20
    assert 1e-4 < summarize_rerun(bag, executor="chunk")["max_difference"] < 0.5


def test_a_bag_that_was_cut_reruns_up_to_the_cut(bag, tmp_path):
    data = next(bag.glob("*.mcap")).read_bytes()
    with open_bag(bag) as opened:
        steps = list(opened.iterate_messages(["policy/step"]))
    truncation_message = steps[90]
    (tmp_path / "cut.mcap").write_bytes(data[: data.index(truncation_message.data)])
    summary = summarize_rerun(tmp_path)
    assert summary["max_difference"] < 1e-5
    assert truncation_message.log_ns - steps[summary["ticks"] - 1].log_ns < 1e9


@pytest.mark.parametrize("ros2", [False, pytest.param(True, marks=needs_ros2_launch)])
def test_replay_steps_and_plays_into_the_policy_and_commands_no_live_run(bag, tmp_path, ros2):
    with open_bag(bag) as opened:
        recorded_run = opened.read_first("mode").header.frame_id
        start_s = (next(opened.iterate_messages(["policy/step"])).log_ns - opened.start_ns) / 1e9
    with start_graph(
        tmp_path, "replay", ros2, bag=bag, start=start_s - 0.5, paused=True, rate=0.5
    ) as graph:
        ticks, commands = (
            graph.collect_messages(topics.FOLLOWER_STATES),
            graph.collect_messages(topics.POLICY_COMMAND),
        )
        clocks = graph.collect_messages(topics.CLOCK)
        graph.wait_until(lambda: graph.call_service("replay/step").success)
        graph.wait_until(lambda: ticks and clocks)
        time.sleep(0.1)
        assert len(ticks) == 1
        assert abs(clocks[0].clock.sec - ticks[0].header.stamp.sec) <= 1
        names = {word for node in graph.launcher.children() for word in node.cmdline()}
        assert {word for word in names if word.startswith("__node")} == {
            "__node:=policy",
            "__node:=player",
        }
        graph.call_service("replay/resume")
        assert graph.wait_for_exit() == 0
    assert sum(bool(command.points) for command in commands) > 50
    assert recorded_run not in {message.header.frame_id for message in ticks + commands}


def test_a_clean_rollout_gets_no_verdict(bag):
    assert get_verdict(bag) == "none"


def test_chunks_that_each_come_late_get_their_verdict(tmp_path):
    with (
        VirtualRigFixture(tmp_path) as lab,
        run_policy_server(PolicyService(load_policy(lab.write_policy(chunk_size=100)))) as upstream,
        Relay(upstream, delay=0.2, jitter=0).run_server() as address,
        Graph(tmp_path, "rollout", rig=lab.rig, policy=address, bag="bag") as graph,
    ):
        chunks = graph.collect_messages(topics.POLICY_CHUNK)
        graph.wait_for_mode("idle", "at the start pose")
        graph.wait_until(lambda: graph.call_service("mode/policy").success)
        graph.wait_until(lambda: len(chunks) > 8)
        graph.call_service("mode/stop")
        graph.wait_ticks(25)
    assert get_verdict(tmp_path / "bag") == "late inference"


@pytest.mark.parametrize("cause", ["stale sensor", "clamping", "poor tracking"])
def test_an_injected_cause_gets_its_verdict(tmp_path, cause):
    with VirtualRigFixture(
        tmp_path, **({"table_height": 0.25} if cause == "clamping" else {})
    ) as lab:
        pose = {"poor tracking": {"waist": 0.55}, "clamping": {"wrist_angle": 0.25}}.get(cause, {})
        policy = lab.write_policy(**pose)
        with Graph(tmp_path, "rollout", rig=lab.rig, policy=policy, bag=tmp_path / "bag") as graph:
            graph.wait_for_mode("idle", "at the start pose")
            lab.blocked[0] = cause == "poor tracking"
            graph.wait_until(lambda: graph.call_service("mode/policy").success)
            graph.wait_ticks(100)
            if cause == "stale sensor":
                (camera := graph.get_process("camera_top")).suspend()
                graph.wait_for_mode("fault")
                camera.resume()
            graph.call_service("mode/stop")
            graph.wait_ticks(25)
    assert get_verdict(tmp_path / "bag") == cause


def test_a_bag_counts_what_a_long_stall_made_it_lose(tmp_path):
    with (
        VirtualRigFixture(tmp_path) as lab,
        Graph(tmp_path, "teleop", rig=lab.rig, dataset="data", bag="bag") as graph,
    ):
        graph.wait_for_mode("engaging")
        stall_node(node := graph.get_process("bag"))
        graph.wait_ticks(topics.FOLLOWER_STATES.depth + 50)  # which the bridge no longer holds
        node.resume()
        graph.wait_ticks(50)
        graph.send_ctrl_c()
        lost = graph.wait_until(lambda: re.search(r"messages, (\d+) lost", graph.output))[1]
    assert int(lost) >= 50


def test_a_killed_teleop_bag_gives_the_episode_that_was_recorded_live_but_no_rerun(tmp_path):
    with (
        VirtualRigFixture(tmp_path) as lab,
        Graph(tmp_path, "teleop", rig=lab.rig, dataset="data", bag="bag") as graph,
    ):
        lab.engage_teleop(graph)
        graph.wait_until(lambda: graph.call_service("episode/start").success)
        graph.wait_ticks(50)
        graph.call_service("episode/keep")
        graph.wait_ticks(50)
        graph.get_process("bag").kill()
        killed_ns = time.time_ns()
        graph.wait_until(lambda: (tmp_path / "bag" / "bag_1.mcap").exists())
    with open_bag(tmp_path / "bag" / "bag_0.mcap") as opened:
        assert "never closed" in opened.corruption and killed_ns - opened.end_ns < 1e9
    assert run_cli("bag", "extract", tmp_path / "bag", "--out", tmp_path / "again").returncode == 0
    live, again = (open_episode(tmp_path / name / "episode_0.hdf5") for name in ("data", "again"))
    assert len(again) == pytest.approx(len(live), abs=3)  # the last were still on their way
    assert (again.qpos[:30] == live.qpos[:30]).all() and (
        again.action[:30] == live.action[:30]
    ).all()
    with pytest.raises(UserError, match="no messages on policy/step"):
        summarize_rerun(tmp_path / "bag")
