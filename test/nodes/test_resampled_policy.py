"""A 30 Hz policy in the live graph at 50 Hz, timed by what the servos received."""

import time

import numpy as np
import pytest
import torch
from support.constants import START_POSE
from support.graph import Graph
from support.tiny_policy import ACT_CONFIG, create_tiny_model
from support.virtual_rig import VirtualRigFixture

from aloha_act.common.clock import SECOND_NS
from aloha_act.policies.checkpoint import save_checkpoint
from aloha_act.robot.description import ALOHA_DESCRIPTION

POLICY_HZ, DURATION_S, TRAVEL_RAD = 30, 2, 0.6
CHUNK_SIZE = 150


def save_ramp_policy(directory):
    """Save a policy whose chunk turns the waists by TRAVEL_RAD in DURATION_S, and then holds."""
    architecture = ACT_CONFIG["architecture"] | {"actions_per_query": CHUNK_SIZE}
    config = ACT_CONFIG | {"chunk_size": CHUNK_SIZE, "architecture": architecture}
    description = ALOHA_DESCRIPTION.model_copy(update={"rate_hz": POLICY_HZ})
    model = create_tiny_model(config, ["top"], description)
    chunk = torch.tensor([*START_POSE, 0.0] * 2).repeat(CHUNK_SIZE, 1)
    progress = (torch.arange(CHUNK_SIZE) / POLICY_HZ / DURATION_S).clamp(max=1)
    chunk[:, [0, 7]] = TRAVEL_RAD * progress[:, None]
    model.head.weight.data.zero_()
    model.head.bias.data.copy_(chunk.flatten())
    model.action_normaliser.mean.zero_()
    model.action_normaliser.std.fill_(1)
    save_checkpoint(model, directory)
    return directory


def test_a_30_hz_policy_finishes_in_its_demonstrated_time(tmp_path):
    policy = save_ramp_policy(tmp_path / "policy")
    with (
        VirtualRigFixture(tmp_path, max_silence=1.5) as lab,
        Graph(tmp_path, "rollout", rig=lab.rig, policy=policy, executor="chunk") as graph,
    ):
        graph.wait_for_mode("idle", "at the start pose")
        since_ns = time.monotonic_ns()
        graph.wait_until(lambda: graph.call_service("mode/policy").success)
        graph.wait_until(lambda: lab.position["follower_left"][0] > 0.99 * TRAVEL_RAD, 20)
        writes = lab.get_goal_writes("follower_left", since_ns=since_ns)
        assert "resampled" in graph.output
    ramp = [write for write in writes if 0.2 < write.value / TRAVEL_RAD < 0.95]
    times_s = np.array([write.stamp_ns - since_ns for write in ramp]) / SECOND_NS
    duration_s = TRAVEL_RAD / np.polyfit(times_s, [write.value for write in ramp], 1)[0]
    print(f"duration: {duration_s:.3f} s")
    assert duration_s == pytest.approx(DURATION_S, rel=0.1)  # 1.2 s without resampling
    assert np.median(np.diff(times_s)) == pytest.approx(1 / 50, rel=0.15)
