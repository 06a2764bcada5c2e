"""Property test: no sequence of events makes the supervisor send an unsafe command."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.constants import SIDES
from support.supervisor_harness import RIG, SupervisorHarness

from aloha_act.robot.kinematics import load_arm_chain
from aloha_act.robot.modes import Mode, Request

# Trossen's published limits for the ViperX 300, in degrees.
LOWER = np.radians([-180, -106, -101, -180, -107, -180])
UPPER = np.radians([180, 72, 92, 180, 128, 180])
HOLD_MODES = (Mode.FAULT, Mode.ENDED)

sides = st.sampled_from(SIDES)
values = st.one_of(st.floats(-4, 4), st.floats(-1, 1), st.floats())
events = st.one_of(
    st.tuples(st.just("request"), st.sampled_from([r for r in Request if r is not Request.FINISH])),
    st.tuples(st.just("request"), st.sampled_from(Request)),
    st.tuples(st.just("set_target"), st.lists(values, min_size=7, max_size=7), sides),
    st.tuples(st.just("set_target"), st.lists(st.floats(-4, 4), min_size=7, max_size=7), sides),
    st.tuples(st.just("request"), st.sampled_from([Request.TAKEOVER, Request.POLICY])),
    st.tuples(st.just("squeeze")),
    st.tuples(
        st.just("toggle"),
        st.sampled_from(["follower", "source", "policy", "overheat", "block"]),
        sides,
    ),
)


def apply_event(harness, kind, *details):
    if kind == "request":
        harness.send_request(*details)
    elif kind == "squeeze":
        harness.squeeze_grippers()
    elif kind == "set_target" and harness.leaders and harness.mode is not Mode.POLICY:
        harness.leaders[details[1]].set_manual_target(np.array(details[0]))
    elif kind == "set_target":  # in steps below the jump threshold
        target = np.tile(details[0], 2)
        harness.policy = lambda _: (
            harness.qpos + np.clip(target - harness.qpos, -0.3, 0.3)
            if harness.mode is Mode.POLICY
            else None
        )
    else:
        toggle_name, side = details
        follower = harness.followers[side]
        if toggle_name == "follower":
            follower.is_unresponsive ^= True
        elif toggle_name == "block":
            follower.is_blocked ^= True
        elif toggle_name == "overheat":
            follower.state_fields = {} if follower.state_fields else {"temperature": np.full(7, 75)}
        elif harness.leaders and toggle_name == "source":
            harness.leaders[side].is_unresponsive ^= True
        else:
            harness.policy = None if harness.policy else lambda _: None


@pytest.mark.parametrize("run_type", ["teleop", "rollout", "takeover"])
@settings(max_examples=50)
@given(st.lists(st.tuples(events, st.sampled_from([1, 3, 30, 60, 350])), min_size=4, max_size=12))
def test_no_sequence_of_events_breaches_the_limits(run_type, timed_events):
    harness = SupervisorHarness(teleop=run_type == "teleop", takeover=run_type == "takeover")
    harness = harness.step_until_engaged() if run_type == "teleop" else harness.step_until_homed()
    harness.send_request(Request.POLICY)
    for event, ticks in timed_events:
        apply_event(harness, *event)
        for _ in range(ticks):
            check_one_tick(harness)


def check_one_tick(harness):
    was_holding = harness.mode in HOLD_MODES
    before = {
        s: (len(a.setpoints), a.torque_enabled.all(), a.position)
        for s, a in harness.followers.items()
    }
    leaders = {side: (len(arm.setpoints), arm.position) for side, arm in harness.leaders.items()}
    mode = harness.mode
    harness.step()
    for side, (count, position) in leaders.items():
        check_leader(harness, harness.leaders[side], mode, count, position)
    assert not was_holding or harness.mode in HOLD_MODES, "motion never resumes by itself"
    for side, arm in harness.followers.items():
        count, had_torque, position = before[side]
        if had_torque and not arm.torque_enabled.all():
            assert np.abs(position[:6] - RIG.followers.rest_pose).max() < 0.15
        if len(arm.setpoints) == count:
            continue
        assert len(arm.setpoints) == count + 1
        if (arm.setpoints[-1][1] == position)[:6].all():
            continue  # a setpoint at the measured position only stops the arm from pushing
        assert not was_holding and not arm.state_fields
        setpoint, previous = arm.setpoints[-1][1], arm.setpoints[-2][1]
        assert (setpoint[:6] >= LOWER - 1e-9).all() and (setpoint[:6] <= UPPER + 1e-9).all()
        assert -0.25 <= setpoint[6] <= 1
        step = min(np.abs(setpoint - start)[:6].max() for start in (previous, position))
        assert step <= 3.14 / 50 + 1e-9
        assert (
            load_arm_chain(RIG, "follower", side)
            .compute_forward_kinematics(setpoint)
            .points[2:, 2]
            .min()
            >= -0.01 - 1e-9
        )


def check_leader(harness, arm, mode, count, position):
    moved = len(arm.setpoints) > count and (arm.setpoints[-1][1] != position)[:6].any()
    assert not (moved and mode in (*HOLD_MODES, Mode.IDLE, Mode.TELEOP, Mode.TAKEOVER))
    if harness.mode in (Mode.TELEOP, Mode.TAKEOVER):
        assert not arm.torque_enabled.any()
    elif mode is Mode.TAKEOVER:
        assert arm.torque_enabled[:6].all(), "a released leader holds its position"
    if harness.mode is Mode.POLICY:
        assert not arm.torque_enabled[6], "no finger is pinched"
        if moved:
            assert np.abs(arm.setpoints[-1][1] - position)[:6].max() <= 0.15 + 1e-9
