"""Rollouts through a server: live with 200 +/- 100 ms of added delay, and in lockstep."""

import json
import time

import numpy as np
import pytest
from support.graph import Graph
from support.resting_policy import save_resting_policy
from support.servers import FakeOpenpiServer, Relay, run_policy_server, run_scripted_server
from support.virtual_rig import VirtualRigFixture
from typer.testing import CliRunner

from aloha_act.analysis.rerun import rerun_bag, summarize_comparisons
from aloha_act.bags.provenance import Provenance
from aloha_act.bags.reader import open_bag
from aloha_act.bringup.launch_plan import build_launch_plan
from aloha_act.cli.main import app
from aloha_act.common.errors import UserError
from aloha_act.inference.policy import load_policy
from aloha_act.inference.remote import wire
from aloha_act.inference.remote.service import PolicyService
from aloha_act.inference.schedulers.config import SchedulerConfig
from aloha_act.protocol import topics
from aloha_act.robot.faults import DeviceError

KEY = "made-up-for-this-test"


def test_rtc_runs_over_a_slow_network_and_a_lost_server_ends_the_rollout(tmp_path):
    checkpoint, bag = save_resting_policy(tmp_path / "flow"), tmp_path / "bag"
    with (
        run_policy_server(PolicyService(load_policy(checkpoint))) as upstream,
        (relay := Relay(upstream, delay=0.2, jitter=0.1, seed=0)).run_server() as address,
        # The node reconnects before the bridge gives up on it, and must still not carry on.
        VirtualRigFixture(tmp_path, max_silence=2) as lab,
        Graph(
            tmp_path,
            "rollout",
            environment={"ALOHA_ACT_KEY": KEY},
            rig=lab.rig,
            policy=address,
            bag=bag,
        ) as graph,
    ):
        chunks, diagnostics = (
            graph.collect_messages(topics.POLICY_CHUNK),
            graph.collect_messages(topics.DIAGNOSTICS),
        )
        graph.wait_for_mode("idle", "at the start pose")
        graph.wait_until(lambda: graph.call_service("mode/policy").success)
        graph.wait_until(lambda: len(chunks) > 3)
        options = wire.unpack_message(relay.requests[-1])["aloha_act"]
        assert (
            options["delay_ticks"] >= 5 and options["prefix"][b"shape"][0] >= options["delay_ticks"]
        )
        assert not any(KEY in " ".join(process.cmdline()) for process in graph.list_processes())

        relay.drop_next = True
        graph.wait_until(lambda: not relay.drop_next)
        since = time.monotonic_ns()
        graph.wait_for_mode("fault", f"the policy server at {address} is disconnected")
        heartbeats = graph.collect_messages(topics.POLICY_COMMAND)
        graph.wait_until(lambda: len(heartbeats) > 10)
        assert graph.status.mode.value == "fault"
        assert not lab.get_goal_writes("follower_left", since_ns=since + 10**9 // 2)

        relay.silent, request_count = True, len(relay.requests)
        graph.call_service("mode/clear")
        graph.wait_until(lambda: graph.call_service("mode/policy").success)
        graph.wait_until(
            lambda: len(relay.requests) > request_count + 1
        )  # it gave up, and is now reconnecting
        graph.wait_for_mode("fault", "has not answered in 2 s")
        graph.send_ctrl_c()
        graph.launcher.wait(30)  # the request that is in flight would wait for 120 s
        assert "Traceback" not in graph.output and KEY not in graph.output
        lab.assert_safe()

    metrics = [
        topics.DIAGNOSTICS.decode(m).metrics for m in diagnostics if m.status[0].name == "policy"
    ]
    assert float(metrics[-1]["network_ms"]) >= 100
    with open_bag(bag) as opened:
        assert Provenance(opened).schedule == SchedulerConfig("rtc")
        with pytest.raises(UserError, match=f"it ran the server at {address}; as the policy, name"):
            rerun_bag(opened, None, None, print)
        same = summarize_comparisons(rerun_bag(opened, str(checkpoint), None, print))
    assert same["ticks"] > 75 and same["max_difference"] < 1e-4 and same["one_sided"] == 0


def test_a_launch_asks_an_openpi_server_for_a_chunk_before_anything_starts():
    with run_scripted_server(server := FakeOpenpiServer()) as address:
        arguments = {"policy": address, "executor": "rtc", "prompt": "fold it", "bag": "off"}
        (node,) = (
            p for p in build_launch_plan("rollout", arguments).processes if p.name == "policy"
        )
        assert (node.parameters["executor"], node.parameters["prompt"]) == ("sync", "fold it")
        server.queued.append("ValueError: Prompt is required")
        with pytest.raises(DeviceError, match="reports: ValueError: Prompt is required"):
            build_launch_plan("rollout", arguments)
    with pytest.raises(UserError, match="a checkpoint takes no prompt"):
        build_launch_plan("rollout", arguments | {"policy": "example"})


def test_eval_says_once_what_an_openpi_server_lacks_and_no_jump_of_its_is_followed():
    with run_scripted_server(server := FakeOpenpiServer()) as address:
        arguments = ["eval", address, "--episodes", "1", "--prompt", "transfer cube", "--json"]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    summary, request = json.loads(result.stdout), wire.unpack_message(server.requests[-1])
    assert result.stderr.count("lacks the aloha_act extension") == 1
    assert summary["executor"] == "sync" and "would jump" in summary["failures"][0]["fault"]
    assert request["prompt"] == "transfer cube" and list(request["images"]) == ["cam_high"]
    frame = wire.parse_array(request["images"]["cam_high"], "").astype(int)
    assert np.max(frame[0] - frame[2]) > 100  # the red cube
