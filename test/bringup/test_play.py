"""`episodes play`, and on its small graph, how nodes end."""

import sys

import h5py
import numpy as np
import pytest
from support.demonstrations import record_as_original, record_episode
from support.graph import Graph

from aloha_act import open_episode
from aloha_act.bringup.launch_plan import build_launch_plan
from aloha_act.common.errors import UserError
from aloha_act.datasets.playback import get_playable_actions
from aloha_act.evaluation.collection import collect_episodes
from aloha_act.evaluation.lockstep import create_simulated_rig
from aloha_act.protocol import topics
from aloha_act.robot.rig import get_rig_path, load_rig

SHORT_TIMEOUT_LAUNCHER = """
import dataclasses, sys
from aloha_act.bringup.subprocess_launcher import SubprocessLauncher
from aloha_act.bringup.launch_plan import build_launch_plan
graph = build_launch_plan("play", dict(word.split(":=") for word in sys.argv[1:]))
sys.exit(SubprocessLauncher(dataclasses.replace(graph, stop_timeout=0.2)).run())
"""


def test_a_demonstration_succeeds_again_on_its_own_placement(tmp_path):
    recording = create_simulated_rig("transfer_cube", ["top"], height=48, width=64)
    (episode,) = collect_episodes(
        tmp_path / "data", recording.model_copy(update={"cameras": {}}), 1, 7
    )
    (rig := tmp_path / "rig.yaml").write_text(
        get_rig_path("sim").read_text() + "safety: {ramp_speed: 1.5}"
    )
    with Graph(tmp_path, "play", episode=episode, rig=rig) as graph:
        assert graph.wait_for_exit() == 0
        assert "seed 7: success" in graph.output and "parked, torque off" in graph.output
        # No node withdrew its publishers, which can deadlock the middleware of the others.
        assert graph.node.count_publishers(f"{graph.namespace}/{topics.POLICY_COMMAND.name}") == 1


def test_a_node_that_overstays_shows_its_stacks_before_it_is_killed(tmp_path):
    record_episode(
        episode := tmp_path / "episode_0.hdf5", 2, offset=-1
    )  # at 0 the arms would collide
    launcher_command = [sys.executable, "-c", SHORT_TIMEOUT_LAUNCHER]
    with Graph(tmp_path, "play", launcher_command, episode=episode) as graph:
        graph.wait_for_mode("idle", "at the start pose")
        graph.launcher.terminate()
        assert graph.wait_for_exit() == 1
        stacks = graph.output.partition("node follower does not stop")[2]
        assert "in run_node" in stacks and "in run_periodically" in stacks


def test_on_a_real_rig_no_node_presses_start(tmp_path):
    record_episode(
        episode := tmp_path / "episode_0.hdf5", 2, offset=-1
    )  # at 0 the arms would collide
    graph = build_launch_plan("play", {"episode": str(episode), "rig": "aloha2"})
    assert {process.name for process in graph.processes} - {"keys", "console"} == {
        "playback",
        "follower",
    }


def test_legacy_grippers_are_converted_or_refused_and_so_is_nan(tmp_path):
    record_as_original(path := tmp_path / "episode_0.hdf5", 2, sim=False)
    rig = load_rig("aloha1")
    servo, left = rig.legacy_gripper.servo, rig.followers.left.gripper
    with open_episode(path) as episode:
        angles = left.closed + get_playable_actions(episode, rig)[:, 6] * (left.open - left.closed)
        assert angles == pytest.approx([servo.closed, servo.open])
        with pytest.raises(UserError, match=r"episode_0\.hdf5 uses .* 'legacy_gripper' section"):
            get_playable_actions(episode, rig.model_copy(update={"legacy_gripper": None}))
    with h5py.File(path, "r+") as file:
        file["action"][:, 2] = np.nan
    with pytest.raises(
        UserError, match=r"episode_0\.hdf5: action in rows 0 to 1: left_elbow is not finite"
    ):
        build_launch_plan("play", {"episode": str(path)})
