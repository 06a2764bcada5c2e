"""The live graph on virtual servos, with one arm at 30 Hz."""

import numpy as np
import pytest
from support.constants import START_POSE
from support.graph import Graph, run_cli
from support.virtual_rig import VirtualRigFixture

from aloha_act import open_episode
from aloha_act.analysis.report.analysis import Analysis
from aloha_act.bags.reader import open_bag


def test_teleop_records_seven_joints_at_30_hz_and_its_bag_gives_the_same_episode(tmp_path):
    with VirtualRigFixture(tmp_path, sides=("right",), rate_hz=30) as lab:
        with Graph(tmp_path, "teleop", rig=lab.rig, dataset="data", bag="bag") as graph:
            lab.engage_teleop(graph)
            graph.wait_until(lambda: graph.call_service("episode/start").success)
            graph.wait_ticks(75)
            assert graph.call_service("episode/keep").success
            graph.call_service("mode/finish")
            assert graph.wait_for_exit() == 0
        lab.assert_safe()
        assert np.ptp([goal.value for goal in lab.get_goal_writes("follower_right")]) > 0.2
        assert not any(any(bus.get_torque_enabled()) for bus in lab.buses.values())

    with open_episode(tmp_path / "data" / "episode_0.hdf5") as episode:
        assert (episode.rate_hz, episode.qpos.shape[1], episode.action.shape[1]) == (30, 7, 7)
        assert np.median(np.diff(episode.read_stamps("stamps/state"))) == pytest.approx(
            1e9 / 30, rel=0.05
        )
        assert episode.action[:, 1] == pytest.approx(START_POSE[1], abs=0.004)
        qpos = episode.qpos
    with open_bag(tmp_path / "bag") as bag:
        assert Analysis(bag).timeline.to_json()["step"] == pytest.approx(1 / 30)
    assert run_cli("bag", "extract", tmp_path / "bag", "--out", tmp_path / "again").returncode == 0
    with open_episode(tmp_path / "again" / "episode_0.hdf5") as episode:
        assert (episode.qpos[:30] == qpos[:30]).all()
