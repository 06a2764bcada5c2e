"""The collision guard, checked against MuJoCo's contacts and distances."""

import mujoco
import numpy as np
import pytest
from support.collisions import (
    ARM_COLLISION,
    HOME,
    SELF_COLLISION,
    ContactSimulation,
    interpolate_waypoints,
    sample_trajectory,
    to_coordinates,
)
from support.constants import COLUMNS, START_POSE, TICK_NS
from support.recordings import RECORDING_NAMES, load_joint_tables, needs_recordings
from support.supervisor_harness import RIG, SupervisorHarness

from aloha_act.bringup.preflight import check_rig
from aloha_act.common.errors import UserError
from aloha_act.control.arms import create_followers
from aloha_act.control.trajectories import get_parking_waypoints
from aloha_act.robot.faults import FaultCode
from aloha_act.robot.geometry import Geometry
from aloha_act.robot.kinematics import load_arm_chain
from aloha_act.robot.modes import Mode, Request
from aloha_act.robot.rig import SafetySettings, load_rig
from aloha_act.robot.state import ArmState
from aloha_act.robot.urdf import Y, compute_rotation
from aloha_act.sim.scene import get_scene_path

NO_GUARD = {"safety": SafetySettings(collision_guard=False)}


def add_keep_out(lower, upper):
    geometry = Geometry(keep_out={"post": {"min": lower, "max": upper}})
    return RIG.model_copy(update={"geometry": geometry})


def solve_reach_pose(x, y=0.5):
    """Return the left arm's pose with a level hand and its fingertip at (x, y, 0.25)."""
    chain, initial_angles = load_arm_chain(RIG, "follower", "left"), np.array(START_POSE)
    return np.append(
        chain.solve_inverse_kinematics(
            np.array([x, y, 0.25]), compute_rotation(Y, 0), initial_angles
        ),
        0,
    )


def measure_hand_gap(qpos):
    """Return the distance in x from the left fingertips to the right hand's rail, in MuJoCo."""
    model = mujoco.MjModel.from_xml_path(str(get_scene_path("transfer_cube")))
    data = mujoco.MjData(model)
    data.qpos[:16] = to_coordinates(qpos)
    mujoco.mj_kinematics(model, data)
    rail = data.body("vx300s_right/gripper_link")
    rail_x = (rail.xpos + rail.xmat.reshape(3, 3) @ [0.0765, 0, 0])[0]
    return rail_x - data.site("cali_left_site1").xpos[0] - 0.0037


class LaggingFollowers:
    """Each follower is measured where its setpoint was `delay_ticks` before."""

    def __init__(self, start, delay_ticks=5, rig=RIG):
        self.arms, self.history = create_followers(rig), [np.array(start)] * delay_ticks
        self._delay_ticks = delay_ticks
        for side, arm in self.arms.items():
            arm.setpoint = self.history[0][COLUMNS[side]]

    def step(self, action=None):
        """Without an `action`, follow the planned ramps."""
        now_ns = len(self.history) * TICK_NS
        for side, arm in self.arms.items():
            arm.update_state(ArmState(self.history[-self._delay_ticks][COLUMNS[side]]), now_ns)
        for side, arm in self.arms.items():
            if action is not None:
                arm.move_toward(action[COLUMNS[side]], now_ns)
            elif arm.is_ramping:
                arm.follow_ramp(now_ns)
        self.history.append(np.concatenate([arm.pose for arm in self.arms.values()]))

    def run(self, actions):
        for action in actions:
            self.step(action)
        return self.history[-1]

    @property
    def collision_count(self):
        return sum(arm.limits.clamp_counts["collision"] for arm in self.arms.values())


@pytest.fixture(scope="module")
def simulation():
    return ContactSimulation(RIG)


@pytest.mark.parametrize("waypoints", [ARM_COLLISION, SELF_COLLISION], ids=["arms", "base"])
def test_a_colliding_path_stops_short_and_can_be_retraced(simulation, waypoints):
    actions = interpolate_waypoints(waypoints, hold_ticks=30)
    assert ContactSimulation(RIG.model_copy(update=NO_GUARD)).run(actions).contacts
    outcome = simulation.run(np.concatenate([actions, actions[::-1], [HOME] * 30]))
    assert not outcome.contacts
    assert outcome.positions[-1] == pytest.approx(HOME, abs=0.11)  # fingers meet at 0.1


@pytest.mark.parametrize("rate_hz", [20, 30, 100])
def test_colliding_paths_stop_short_at_other_rates(rate_hz):
    rig = RIG.model_copy(update={"rate_hz": rate_hz})
    for waypoints in (ARM_COLLISION, SELF_COLLISION):
        actions = interpolate_waypoints(waypoints, rate_hz // 2, hold_ticks=rate_hz)
        assert ContactSimulation(rig.model_copy(update=NO_GUARD)).run(actions).contacts
        assert not ContactSimulation(rig).run(actions).contacts


@pytest.mark.parametrize("seed", range(1, 7))
def test_random_trajectories_at_full_speed_make_no_contact(simulation, seed):
    assert not simulation.run(sample_trajectory(seed), 3 if seed % 2 else 1).contacts


def test_a_keep_out_box_is_never_touched():
    rig = add_keep_out((-0.25, 0.7, 0), (-0.2, 0.75, 0.8))
    swing = np.tile(HOME + 1.5 * np.eye(14)[0], (80, 1))
    assert ContactSimulation(rig.model_copy(update=NO_GUARD)).run(swing).contacts
    outcome = ContactSimulation(rig).run(swing)
    assert not outcome.contacts and outcome.positions[-1][0] > 0.2


def test_fingers_may_overlap_fingers():
    handover = np.tile(solve_reach_pose(0.02), 2)  # each fingertip is 2 cm past the midline
    followers = LaggingFollowers(HOME)
    assert followers.run(np.linspace(HOME, handover, 200)) == pytest.approx(handover)
    assert not followers.collision_count


def test_an_arm_stops_short_of_a_blocked_arm_whose_setpoint_has_retreated():
    blocked, retreated = solve_reach_pose(-0.02), solve_reach_pose(-0.17)
    followers = LaggingFollowers(np.append(HOME[:7], retreated))
    for _ in range(100):
        followers.history[-5] = np.append(followers.history[-5][:7], blocked)
        followers.step(np.append(solve_reach_pose(0.15), retreated))
    assert measure_hand_gap(np.append(followers.history[-1][:7], blocked)) > 0


@pytest.mark.parametrize("depth", [0.042, 0.05, 0.065, 0.08])
def test_arms_found_in_contact_may_move_apart_but_no_closer(depth):
    start = np.tile(solve_reach_pose(depth), 2)
    assert measure_hand_gap(start) < 0
    assert LaggingFollowers(start).run([np.tile(solve_reach_pose(0.12), 2)] * 5) == pytest.approx(
        start
    )
    followers = LaggingFollowers(start)
    assert followers.run([HOME] * 100) == pytest.approx(HOME)
    assert not followers.collision_count


@pytest.mark.parametrize("rig_name", ["aloha1", "aloha2"])
def test_homing_and_parking_are_not_held_back(rig_name):
    rig = load_rig(rig_name)
    rest = np.append(rig.followers.rest_pose, 0)
    followers = LaggingFollowers(np.tile(rest, 2), delay_ticks=6, rig=rig)
    for waypoints in ([HOME[:7]], get_parking_waypoints(HOME[:7], rest[:6], START_POSE)):
        for arm in followers.arms.values():
            arm.plan_ramp(waypoints)
        assert followers.run([None] * 300) == pytest.approx(np.tile(waypoints[-1], 2))
    assert not followers.collision_count


@needs_recordings
@pytest.mark.parametrize("name", [name for name in RECORDING_NAMES if name.startswith("static_")])
def test_real_recordings_are_not_held_back_with_their_real_tracking_errors(name):
    tables = load_joint_tables(name)
    actions, errors = tables["action"], tables["qpos"][1:] - tables["action"][:-1]
    errors[np.abs(errors).max(axis=1) > 2] = 0  # a failed servo read
    followers = LaggingFollowers(actions[0].astype(float), delay_ticks=1)
    for action, error in zip(actions[1:], errors, strict=True):
        followers.history[-1] = followers.history[-1] + error
        followers.step(action.astype(float))
    assert not followers.collision_count


@pytest.mark.parametrize("source", ["teleop", "takeover", "policy"])
def test_every_command_source_is_guarded(source):
    harness = SupervisorHarness(teleop=source == "teleop", takeover=source == "takeover")
    harness = harness.step_until_engaged() if source == "teleop" else harness.step_until_homed()
    harness.send_request(Request.POLICY)
    harness.send_request(Request.TAKEOVER)
    assert harness.mode.value == source
    for action in interpolate_waypoints(ARM_COLLISION):
        harness.policy = lambda _, action=action: action if harness.mode is Mode.POLICY else None
        for side, leader in harness.leaders.items():
            leader.set_manual_target(action[COLUMNS[side]])
        harness.step()
    assert 0 < measure_hand_gap(harness.qpos) < 0.04
    fault = harness.supervisor.status.fault
    assert (fault and fault.code) == (FaultCode.COLLISION if source == "policy" else None)


@pytest.mark.parametrize("request_", [Request.HOME, Request.PARK])
def test_a_ramp_through_a_keep_out_box_ends_in_a_fault(request_):
    harness = SupervisorHarness(
        teleop=False, rig=add_keep_out((-0.25, 0.7, 0), (-0.2, 0.75, 0.8))
    ).step_until_homed()
    beyond_the_box = HOME[:7] + 1.5 * np.eye(7)[0]
    harness.followers["left"].position = beyond_the_box
    harness.supervisor.restore_setpoint("left", beyond_the_box)
    assert not harness.send_request(request_)
    harness.step_until(lambda: harness.mode is Mode.FAULT)
    assert harness.supervisor.status.fault.code is FaultCode.COLLISION
    assert harness.qpos[0] > 0.9  # the box spans waist angles from 0.64 to 0.85


def test_a_start_pose_inside_a_keep_out_box_is_rejected():
    with pytest.raises(UserError, match=r"start_pose: left_\w+ is within .* keep_out\.post"):
        check_rig(add_keep_out((-0.3, 0.45, 0), (-0.25, 0.55, 0.8)))
