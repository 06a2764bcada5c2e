"""A blind comparison on a rig with no simulator, worked by a pedal, with a takeover in it."""

import json

import numpy as np
import pytest
from support.constants import START_POSE
from support.graph import Graph
from support.pedal import PipePedal
from support.virtual_rig import VirtualRigFixture

from aloha_act import open_episode
from aloha_act.analysis.report.analysis import Analysis
from aloha_act.analysis.rerun import rerun_bag, summarize_comparisons
from aloha_act.bags.reader import open_bag
from aloha_act.protocol import topics

SWITCHES = {"accept": 46, "reject": 30, "takeover": 48}
WAISTS = 0.1, -0.1


def test_two_policies_are_judged_by_pedal_and_the_bag_repeats_both(tmp_path):
    with VirtualRigFixture(tmp_path) as lab, PipePedal(tmp_path / "pedal") as pedal_device:
        pedal = json.dumps({"device": str(pedal_device.path), "switches": SWITCHES})
        lab.rig.write_text(f"{lab.rig.read_text()}pedal: {pedal}\n")
        policies = ",".join(str(lab.write_policy(f"p{n}", w)) for n, w in enumerate(WAISTS))
        arguments = {"dataset": "data", "bag": "bag", "trials": 1, "takeover": True}
        arguments |= {"rig": lab.rig, "policy": policies, "executor": "chunk"}
        with Graph(tmp_path, "rollout", **arguments) as graph:
            waists = run_trials(lab, graph, pedal_device)
            assert graph.wait_for_exit() == 0
        lab.assert_safe()

    attempts = json.loads((tmp_path / "bag" / "trials.json").read_text())["attempts"]
    assert [attempt["outcome"] for attempt in attempts] == ["takeover", "success"]
    assert waists == pytest.approx([WAISTS[item["policy"]] for item in attempts], abs=0.01)
    with open_episode(tmp_path / "data" / "episode_0.hdf5") as episode:
        (rows,) = episode.corrections
        assert episode.action[rows[-1], 0] > 0.35 and not episode.by_operator[[0, -1]].any()
    with open_bag(tmp_path / "bag") as bag:
        summary = summarize_comparisons(rerun_bag(bag, None, None, print))
        events = Analysis(bag).timeline.events
    first, second = (str(tmp_path / f"p{item['policy']}") for item in attempts)
    assert [item["text"] for item in events if item["name"] == "policy"] == [first, first, second]
    assert "takeover" in {item["name"] for item in events}
    assert (summary["rollouts"], summary["one_sided"]) == (3, 0)
    assert summary["max_difference"] < 1e-5

    (tmp_path / "replay").mkdir()
    handback_time = [item["time"] for item in events if item["name"] == "policy"][1]
    with Graph(tmp_path / "replay", "replay", bag=tmp_path / "bag", start=handback_time) as graph:
        chunks = graph.collect_messages(topics.POLICY_CHUNK)
        assert graph.wait_for_exit() == 0
    ends = [chunk.points[-1].positions[0] for chunk in (chunks[0], chunks[-1])]
    assert ends == pytest.approx(waists, abs=0.01)


def run_trials(lab, graph, pedal_device):
    statuses, waists = graph.collect_messages(topics.TRIALS), []

    def wait_until(condition):
        graph.wait_until(lambda: condition() or "mode fault" in graph.output, 120)
        assert "mode fault" not in graph.output

    def press_switch(switch, state):
        wait_until(lambda: statuses and statuses[-1].status[0].message == state)
        graph.wait_ticks(30)
        pedal_device.press_key(SWITCHES[switch])

    def start_trial():
        press_switch("accept", "reset")
        wait_until(lambda: abs(lab.position["leader_left"][0]) > 0.095)
        waists.append(lab.position["follower_left"][0])

    start_trial()
    press_switch("takeover", "running")
    graph.wait_for_mode("takeover")
    graph.wait_ticks(10)
    lab.leader_targets["leader_left"] = np.array([0.4, *START_POSE[1:], 0])
    wait_until(lambda: lab.position["follower_left"][0] > 0.39)
    press_switch("takeover", "running")
    wait_until(lambda: abs(lab.position["follower_left"][0] - waists[0]) < 0.01)
    press_switch("reject", "running")
    press_switch("accept", "home")
    start_trial()
    press_switch("accept", "running")
    press_switch("accept", "done")
    return waists
