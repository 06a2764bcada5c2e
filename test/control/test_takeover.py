"""Takeover and hand-resume_tick, on ideal arms and an integer clock."""

import numpy as np
import pytest
from support.constants import TICK_NS, get_tick
from support.supervisor_harness import HOME, SupervisorHarness

from aloha_act.inference.runner import PolicyRunner
from aloha_act.inference.schedulers.config import SchedulerConfig
from aloha_act.policies.chunk import Chunk
from aloha_act.robot.description import ALOHA_DESCRIPTION
from aloha_act.robot.modes import Mode, Request
from aloha_act.robot.state import FollowerState

WAISTS, MAX_STEP = np.eye(14)[0] + np.eye(14)[7], 3.14 / 50 + 1e-9


def start_takeover_rollout(waist=0.5, opening=0.0):
    harness = SupervisorHarness(teleop=False, takeover=True).step_until_homed()
    target = HOME + waist * WAISTS
    target[[6, 13]] = opening
    harness.policy = lambda _: target if harness.mode is Mode.POLICY else None
    assert not harness.send_request(Request.POLICY)
    return harness


def compute_step_sizes(arm, first_tick):
    return np.abs(
        np.diff([setpoint[:6] for tick, setpoint in arm.setpoints if tick >= first_tick], axis=0)
    )


def move_leader_joint(harness, joint, target, ticks=50):
    leader = harness.leaders["left"]
    for value in np.linspace(leader.position[joint], target, ticks):
        leader.set_manual_target(np.where(np.arange(7) == joint, value, leader.position))
        harness.step()


def test_the_leaders_track_at_a_limited_speed_and_yield_when_blocked():
    harness = start_takeover_rollout()
    first_tick, blocked_leader = harness.tick, harness.leaders["right"]
    blocked_leader.is_blocked = True
    harness.step(60)
    assert harness.leaders["left"].position[:6] == pytest.approx(harness.qpos[:6])
    assert compute_step_sizes(harness.leaders["left"], first_tick).max() == pytest.approx(1 / 50)
    assert (blocked_leader.setpoints[-1][1][0], harness.mode) == (pytest.approx(0.15), Mode.POLICY)


def test_a_stationary_leader_moves_nothing_and_motion_decays_the_offset():
    harness = start_takeover_rollout()
    harness.step(15)
    leader, pose = harness.leaders["left"], harness.qpos
    assert pose[0] - leader.position[0] > 0.15
    assert not harness.send_request(Request.TAKEOVER)
    harness.step()
    resting_position = leader.position
    for noise in np.random.default_rng(0).integers(-1, 2, (200, 7)) * 2 * np.pi / 4096:
        leader.set_manual_target(resting_position + noise)
        harness.step()
        assert harness.qpos == pytest.approx(pose, abs=0.002)
    move_leader_joint(harness, 0, target=-0.4)
    assert harness.qpos[0] == pytest.approx(-0.4)


def test_neither_handover_exceeds_the_speed_limit_or_opens_the_gripper():
    harness = start_takeover_rollout()
    first_tick = harness.tick
    harness.step(5)
    harness.send_request(Request.TAKEOVER)
    harness.step()
    move_leader_joint(harness, 6, target=1.0)  # the hand is not on the gripper yet
    move_leader_joint(harness, 0, target=0.9, ticks=2)
    harness.step(20)
    assert not harness.send_request(Request.POLICY)
    harness.step(40)
    follower = harness.followers["left"]
    assert harness.mode is Mode.POLICY and harness.qpos[0] == pytest.approx(0.5)
    assert max(setpoint[0] for _, setpoint in follower.setpoints) == pytest.approx(0.9)
    assert compute_step_sizes(follower, first_tick).max() <= MAX_STEP
    assert max(setpoint[6] for tick, setpoint in follower.setpoints if tick >= first_tick) < 1e-9


@pytest.mark.parametrize(("opening", "path"), [(0, [(0, 0), (1, 1)]), (1, [(0.5, 1), (0, 0)])])
def test_the_leader_controls_the_gripper_once_it_is_closed_as_far(opening, path):
    harness = start_takeover_rollout(opening=opening)
    harness.step(40)
    harness.send_request(Request.TAKEOVER)
    harness.step()
    for leader, follower in path:
        move_leader_joint(harness, 6, target=leader)
        assert harness.qpos[6] == pytest.approx(follower, abs=0.02)


def test_a_policy_that_missed_the_takeover_is_ignored():
    harness = start_takeover_rollout()
    harness.policy = lambda _: HOME + 0.5 * WAISTS
    harness.step(3)
    harness.send_request(Request.TAKEOVER)
    harness.step()
    pose = harness.qpos
    assert not harness.send_request(Request.POLICY)
    harness.step(40)
    assert (harness.qpos == pose).all() and harness.reason == "policy: no recent command"


@pytest.mark.parametrize("executor", ["ensemble", "chunk", "naive", "sync"])
def test_no_chunk_from_before_a_takeover_is_used_after_it(executor):
    """Each chunk sets the waist to its observation's tick / 1000, and arrives 8 ticks later."""
    harness = SupervisorHarness(teleop=False, takeover=True).step_until_homed()
    runner = PolicyRunner(ALOHA_DESCRIPTION, {"top": 0.08}, SchedulerConfig(executor))
    in_flight, first_tick = [], harness.tick

    def step_policy(_):
        runner.synchronizer.cameras["top"].append(harness.now_ns, b"")
        arrived = [in_flight.pop()] if in_flight and harness.tick >= in_flight[0].tick + 8 else []
        step = runner.step(
            FollowerState(harness.now_ns, harness.qpos, HOME, HOME, get_tick(harness.now_ns)),
            arrived,
        )
        if step.request and (executor != "ensemble" or not in_flight):
            actions = np.tile(HOME + (harness.tick - first_tick) / 1000 * WAISTS, (100, 1))
            in_flight.insert(0, Chunk(harness.tick, actions))
        return step.command

    def run_request(request, ticks):
        assert not harness.send_request(request)
        if request is Request.POLICY:
            runner.start_rollout(harness.now_ns // TICK_NS + 1)
        else:
            runner.end_rollout()
        harness.step(ticks)

    harness.policy = step_policy
    run_request(Request.POLICY, 20)
    run_request(Request.TAKEOVER, 2)
    resume_tick = harness.tick
    run_request(Request.POLICY, 40)
    after = [
        setpoint[0] for tick, setpoint in harness.followers["left"].setpoints if tick > resume_tick
    ]
    assert len(after) > 10 and min(after) > (resume_tick - first_tick) / 1000


def test_a_leader_timeout_ends_a_takeover_and_a_policy_timeout_does_not():
    harness = start_takeover_rollout()
    harness.send_request(Request.TAKEOVER)
    harness.policy = None
    harness.step(50)
    assert (harness.send_request(Request.POLICY), harness.mode) == (
        "policy: no recent command",
        Mode.TAKEOVER,
    )
    harness.leaders["left"].is_unresponsive = True
    harness.step(30)
    assert (
        harness.reason == "left leader: no recent joint state"
        and harness.leaders["right"].torque_enabled[:6].all()
    )


def test_takeover_is_rejected_without_leaders_or_outside_a_rollout():
    assert "in mode idle" in SupervisorHarness(
        False, takeover=True
    ).step_until_homed().send_request(Request.TAKEOVER)
    harness = SupervisorHarness(teleop=False).step_until_homed()
    harness.send_request(Request.POLICY)
    assert "takeover:=true" in harness.send_request(Request.TAKEOVER)
