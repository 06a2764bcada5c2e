import numpy as np
import pytest
from support.supervisor_harness import HOME, RIG, SupervisorHarness

from aloha_act.common.clock import SECOND_NS
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.modes import Mode, Request

WAIST = np.eye(14)[0]


@pytest.fixture
def teleop():
    return SupervisorHarness(teleop=True).step_until_engaged()


@pytest.fixture
def rollout():
    harness = SupervisorHarness(teleop=False).step_until_homed()
    harness.policy = lambda tick: HOME
    assert not harness.send_request(Request.POLICY)
    harness.step(5)
    return harness


def get_all_arms(harness):
    return [*harness.followers.values(), *harness.leaders.values()]


def test_all_arms_home_to_the_rigs_start_pose():
    pose = (0, -1.5, 1.5, 0, 0, 0)
    harness = SupervisorHarness(
        teleop=True, rig=RIG.model_copy(update={"start_pose": pose})
    ).step_until_homed()
    for arm in get_all_arms(harness):
        np.testing.assert_allclose(arm.position[:6], pose, atol=1e-9)


def test_torque_stays_disabled_until_every_arm_has_a_state():
    harness = SupervisorHarness(teleop=True)
    harness.leaders["right"].is_unresponsive = True
    harness.step(200)
    assert harness.reason == "waiting to start: right leader: no recent joint state"
    assert not any(arm.torque_enabled.any() for arm in get_all_arms(harness))


def test_a_stop_before_the_start_cancels_homing():
    harness = SupervisorHarness(teleop=False)
    harness.send_request(Request.STOP)
    harness.step(50)
    assert not harness.followers["left"].setpoints


def test_all_arms_home_and_leader_torque_is_disabled_only_after_both_squeezes():
    harness = SupervisorHarness(teleop=True).step_until_homed()
    harness.step(5)
    for arm in get_all_arms(harness):
        assert arm.position[:6] == pytest.approx(HOME[:6])
        assert (
            np.abs(np.diff([setpoint[:6] for _, setpoint in arm.setpoints], axis=0)).max()
            <= 0.6 / 50
        )
    harness.leaders["left"].set_manual_target(np.zeros(7))
    harness.step(50)
    assert [arm.torque_enabled.tolist() for arm in harness.leaders.values()] == [
        [True] * 6 + [False]
    ] * 2
    harness.squeeze_grippers()
    harness.step(2)
    assert harness.mode is Mode.TELEOP
    assert not any(arm.torque_enabled.any() for arm in harness.leaders.values())


def test_a_misaligned_leader_does_not_engage():
    harness = SupervisorHarness(teleop=True).step_until_homed()
    harness.step(5)
    harness.leaders["left"].position[3] += 0.3
    harness.squeeze_grippers()
    harness.step(50)
    assert harness.mode is Mode.ENGAGING


def test_stop_holds_and_resuming_brings_the_leaders_to_the_followers(teleop):
    teleop.leaders["left"].set_manual_target(HOME[:7] + 0.4)
    teleop.step(3)  # the follower is part of the way there
    teleop.send_request(Request.STOP)
    stopped = teleop.qpos
    teleop.step(100)
    assert teleop.leaders["left"].torque_enabled.all()
    assert not teleop.send_request(Request.TELEOP)
    teleop.step_until(lambda: not teleop.leaders["left"].torque_enabled[6])
    assert (teleop.qpos == stopped).all()
    assert teleop.leaders["left"].position[:6] == pytest.approx(stopped[:6])


def test_a_stale_leader_holds_the_arms_and_a_timeout_latches(teleop):
    leader = teleop.leaders["left"]
    leader.is_unresponsive = True
    teleop.step(10)
    assert teleop.tick - teleop.get_last_setpoint_tick() >= 6
    leader.is_unresponsive = False
    teleop.step(2)
    assert teleop.get_last_setpoint_tick() == teleop.tick

    teleop.supervisor.device_faults["left leader"] = Fault(FaultCode.OVERLOAD, joint="elbow")
    leader.is_unresponsive, start_tick = True, teleop.tick
    teleop.step(30)
    leader.is_unresponsive = False
    teleop.step(100)
    assert teleop.reason == "left leader elbow: overload"
    assert teleop.get_last_setpoint_tick() <= start_tick + 5
    assert teleop.send_request(Request.HOME) == "cannot home in mode fault"


@pytest.mark.parametrize("age_s", [1, -1])
def test_a_stale_or_future_leader_sample_moves_nothing(teleop, age_s):
    stamp_ns = teleop.now_ns - age_s * SECOND_NS
    assert teleop.supervisor.on_leader("left", HOME[:7], stamp_ns, teleop.now_ns) is None


@pytest.mark.parametrize(
    ("state_fields", "reason"),
    [
        ({"fault": Fault(FaultCode.OVERLOAD, joint="elbow")}, "right follower elbow: overload"),
        ({"temperature": np.eye(7)[1] * 71}, "right follower shoulder: too hot at 71 C"),
    ],
)
def test_a_servo_fault_is_named_and_both_arms_hold(teleop, state_fields, reason):
    teleop.followers["right"].state_fields, start_tick = state_fields, teleop.tick
    teleop.step(10)
    assert (teleop.mode, teleop.reason, teleop.get_last_setpoint_tick()) == (
        Mode.FAULT,
        reason,
        start_tick,
    )
    assert all(arm.torque_enabled.all() for arm in get_all_arms(teleop))


def test_a_blocked_joint_faults_and_stops_pushing_but_a_full_gripper_keeps_its_grip(teleop):
    follower, leader = teleop.followers["left"], teleop.leaders["left"]
    follower.is_blocked = True
    leader.set_manual_target(HOME[:7] + np.eye(7)[6])
    teleop.step(50)
    assert teleop.mode is Mode.TELEOP
    leader.set_manual_target(leader.position + np.eye(7)[0])
    teleop.step(50)
    assert teleop.reason == "left follower waist: 0.63 rad from its setpoint"
    assert follower.setpoints[-1][1] == pytest.approx([*HOME[:6], 1])
    assert not teleop.send_request(Request.CLEAR)
    teleop.step(50)
    assert teleop.mode is Mode.IDLE
    assert follower.setpoints[-1][1] == pytest.approx([*HOME[:6], 1])


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        (HOME + np.where(WAIST, np.nan, 0), "policy left_waist: the action is not finite"),
        (HOME + WAIST, "policy left_waist: the action would jump 1.00 rad"),
        (np.zeros(16), "policy: the action has 16 values, expected 14"),
    ],
)
def test_an_invalid_action_ends_the_rollout_and_is_never_sent(rollout, action, reason):
    rollout.policy = lambda tick: action
    rollout.step(5)
    assert (rollout.mode, rollout.reason) == (Mode.FAULT, reason)
    assert (rollout.qpos == HOME).all()


def test_sustained_clamping_ends_the_rollout(rollout):
    first_tick = rollout.tick
    rollout.policy = lambda tick: HOME + WAIST * min(3.4, 0.05 * (tick - first_tick))
    rollout.step_until(lambda: rollout.mode is Mode.FAULT)
    assert rollout.reason == "policy left_waist: the limits clamped the action for a second"


def test_commands_for_other_ticks_are_dropped_and_do_not_reset_the_timeout(rollout):
    rollout.policy, start_tick = None, rollout.tick
    for _ in range(30):
        rollout.step()
        for tick in (rollout.tick - 2, rollout.tick + 3):
            rollout.supervisor.on_policy(tick, HOME + 0.01, rollout.now_ns)
    assert (rollout.reason, rollout.get_last_setpoint_tick()) == (
        "policy: no recent command",
        start_tick + 1,
    )


def test_finishing_parks_all_arms_then_releases_them(teleop):
    teleop.leaders["left"].set_manual_target(HOME[:7] + 0.5)
    teleop.step(20)
    teleop.send_request(Request.FINISH)
    teleop.step_until(lambda: teleop.mode is Mode.ENDED)
    assert teleop.reason == "parked, torque off"
    assert not any(arm.torque_enabled.any() for arm in get_all_arms(teleop))
    assert teleop.qpos[:7] == pytest.approx([*RIG.followers.rest_pose, 0.5])  # the grip is kept
    assert teleop.leaders["left"].position[:6] == pytest.approx(RIG.leaders.rest_pose)


def test_an_arm_that_does_not_reach_rest_keeps_its_torque(teleop):
    teleop.leaders["left"].is_unresponsive = True
    teleop.send_request(Request.FINISH)
    teleop.step_until(lambda: teleop.mode is Mode.ENDED)
    assert teleop.reason == "left leader: did not reach its rest pose"
    assert [arm.torque_enabled.any() for arm in get_all_arms(teleop)] == [False, False, True, False]


def test_finishing_in_a_fault_holds(rollout):
    rollout.policy = None
    rollout.step_until(lambda: rollout.mode is Mode.FAULT)
    rollout.send_request(Request.FINISH)
    rollout.step(20)
    assert (rollout.mode, rollout.reason) == (Mode.ENDED, "policy: no recent command")
    assert rollout.supervisor.torque_enabled_arms == ["left follower", "right follower"]
    assert (rollout.qpos == HOME).all()


@pytest.mark.parametrize("is_starting", [False, True])
def test_a_leader_that_fails_in_idle_becomes_a_fault_to_clear_once_it_is_needed(is_starting):
    harness = SupervisorHarness(teleop=True)
    if not is_starting:
        harness.step_until_homed().send_request(Request.STOP)
    harness.leaders["left"].is_unresponsive = True
    harness.supervisor.device_faults["left leader"] = Fault(FaultCode.OVERLOAD, joint="shoulder")
    harness.step(300)
    assert harness.mode is Mode.IDLE  # from where the followers can still be parked
    assert harness.send_request(Request.HOME) == harness.reason == "left leader shoulder: overload"
    assert harness.mode is Mode.FAULT

    assert not harness.send_request(Request.CLEAR)
    harness.step(50)  # its servo reboots
    assert harness.send_request(Request.HOME) and harness.mode is Mode.IDLE
    harness.leaders["left"].is_unresponsive = False
    harness.step(2)
    assert not harness.send_request(Request.HOME)
