"""The supervisor on rigs with one arm, another rate or another joint count."""

import numpy as np
import pytest
import yaml
from support.constants import START_POSE
from support.supervisor_harness import RIG, SupervisorHarness

from aloha_act.robot.faults import FaultCode
from aloha_act.robot.modes import Mode, ModeCause, Request
from aloha_act.robot.rig import Rig

ARM_HOME = np.array([*START_POSE, 0.0])
WAIST = np.eye(7)[0]

# A planar arm at a height of 0.3 m, with two links of 0.2 m.
PLANAR_XACRO = """<robot xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:property name="link_length" value="0.2"/>
  <xacro:property name="sphere_radius" value="0.02"/>
  <xacro:macro name="planar" params="prefix model shapes xyz yaw">
    <joint name="${prefix}_mount" type="fixed"><origin xyz="${xyz}" rpy="0 0 ${yaw}"/>
      <parent link="world"/><child link="${prefix}_base"/></joint>
    <joint name="${prefix}_pan" type="revolute"><origin xyz="0 0 0.3"/><axis xyz="0 0 1"/>
      <parent link="${prefix}_base"/><child link="${prefix}_upper"/>
      <limit lower="-1" upper="1"/></joint>
    <joint name="${prefix}_bend" type="revolute"><origin xyz="${model} 0 0"/><axis xyz="0 0 1"/>
      <parent link="${prefix}_upper"/><child link="${prefix}_lower"/>
      <limit lower="-2" upper="2"/></joint>
    <joint name="${prefix}_fingertip" type="fixed"><origin xyz="${model} 0 0"/>
      <parent link="${prefix}_lower"/><child link="${prefix}_fingertip_link"/></joint>
    <link name="${prefix}_fingertip_link">
      <collision><geometry><sphere radius="${shapes}"/></geometry></collision></link>
  </xacro:macro>
</robot>"""


def create_rig(rate_hz=30, side="right", role_values=None, **values):
    """Return a simulated rig with an arm on `side` only."""
    for role in ("followers", "leaders"):
        rest_pose = getattr(RIG, role).rest_pose
        values[role] = {side: {"driver": "sim"}, "rest_pose": rest_pose, **(role_values or {})}
    defaults = {"simulation": {}, "cameras": {}, "safety": {"max_age": 0.1}}
    return Rig.model_validate(defaults | values | {"rate_hz": rate_hz})


def start_rollout(rig, takeover=False):
    harness = SupervisorHarness(teleop=False, takeover=takeover, rig=rig).step_until_homed()
    assert not harness.send_request(Request.POLICY)
    return harness


def compute_peak_speed(arm, rate_hz):
    setpoints = np.array([setpoint[:-1] for _, setpoint in arm.setpoints])
    return np.abs(np.diff(setpoints, axis=0)).max() * rate_hz


def measure_time_until_fault(harness, rate_hz):
    first_tick = harness.tick
    harness.step_until(lambda: harness.mode is Mode.FAULT)
    return (harness.tick - first_tick) / rate_hz


@pytest.mark.parametrize(("side", "rate_hz"), [("right", 20), ("right", 30), ("left", 100)])
def test_one_arm_homes_follows_its_leader_and_parks_at_the_configured_speeds(side, rate_hz):
    harness = SupervisorHarness(teleop=True, rig=create_rig(rate_hz, side)).step_until_engaged()
    assert list(harness.followers) == list(harness.leaders) == [side]
    follower = harness.followers[side]
    assert compute_peak_speed(follower, rate_hz) == pytest.approx(0.6, rel=0.03)

    harness.leaders[side].set_manual_target(ARM_HOME + WAIST)
    harness.step(rate_hz)
    assert harness.qpos == pytest.approx(ARM_HOME + WAIST)
    assert compute_peak_speed(follower, rate_hz) == pytest.approx(3.14)

    assert not harness.send_request(Request.FINISH)
    harness.step_until(lambda: harness.mode is Mode.ENDED)
    assert harness.supervisor.status.cause is ModeCause.PARKED
    assert not follower.torque_enabled.any()
    ramp_end_tick = max(arm.setpoints[-1][0] for arm in (follower, harness.leaders[side]))
    assert (harness.tick - ramp_end_tick) / rate_hz == pytest.approx(0.2)


def test_a_leader_tracks_its_follower_at_the_tracking_speed_and_can_take_over():
    harness = start_rollout(create_rig(), takeover=True)
    harness.policy = lambda _: ARM_HOME + 0.5 * WAIST if harness.mode is Mode.POLICY else None
    harness.step(30)
    leader = harness.leaders["right"]
    assert compute_peak_speed(leader, 30) == pytest.approx(1)
    assert not harness.send_request(Request.TAKEOVER)
    harness.step()
    leader.set_manual_target(leader.position - 0.3 * WAIST)
    harness.step(10)
    assert harness.qpos[0] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        (ARM_HOME + WAIST, "policy right_waist: the action would jump 1.00 rad"),
        (np.tile(ARM_HOME, 2), "policy: the action has 14 values, expected 7"),
    ],
)
def test_an_action_is_validated_against_the_rigs_joints(action, reason):
    harness = start_rollout(create_rig())
    harness.policy = lambda _: action
    harness.step(3)
    assert (harness.mode, harness.reason) == (Mode.FAULT, reason)


@pytest.mark.parametrize("rate_hz", [30, 100])
def test_clamping_ends_a_rollout_after_one_second_at_any_rate(rate_hz):
    harness = start_rollout(create_rig(rate_hz))
    at_limit = ARM_HOME + 3.14158 * WAIST
    harness.followers["right"].position = at_limit
    harness.supervisor.restore_setpoint("right", at_limit)
    harness.policy = lambda _: at_limit + 0.2 * WAIST
    assert measure_time_until_fault(harness, rate_hz) == pytest.approx(1, abs=0.1)
    assert harness.supervisor.status.fault.code is FaultCode.ACTION_CLAMPED


def test_the_guard_stops_one_arm_short_of_a_keep_out_box():
    box = {"min": (-0.25, 0.7, 0), "max": (-0.2, 0.75, 0.8)}  # waist angles from 0.64 to 0.85
    rig = create_rig(side="left", geometry={"keep_out": {"post": box}})
    harness = SupervisorHarness(teleop=True, rig=rig).step_until_engaged()
    harness.leaders["left"].set_manual_target(ARM_HOME + 1.5 * WAIST)
    harness.step(60)
    assert 0.2 < harness.qpos[0] < 0.64
    assert harness.followers["left"].setpoints[-1][0] == harness.tick


def test_an_arm_model_from_a_users_files_sets_the_joints_and_their_limits(tmp_path):
    (tmp_path / "planar.xacro").write_text(PLANAR_XACRO)
    joints = ["pan", "bend", "gripper"]
    model = {
        "joints": joints,
        "start_pose": [0.1, 0.5],
        "urdf": {
            "file": str(tmp_path / "planar.xacro"),
            "macro": "planar",
            "dimensions": "link_length",
            "collision_shapes": "sphere_radius",
        },
        "servos": {i: {"joint": joint, "models": ["XM430-W350"]} for i, joint in enumerate(joints)},
    }
    (path := tmp_path / "planar.yaml").write_text(yaml.safe_dump(model))
    rig = create_rig(role_values={"model": str(path), "rest_pose": [0, 1.5]})
    assert rig.description.joint_names == ("right_pan", "right_bend", "right_gripper")

    harness = SupervisorHarness(teleop=True, rig=rig).step_until_engaged()
    assert harness.qpos == pytest.approx([0.1, 0.5, 0])
    harness.leaders["right"].set_manual_target(np.array([1.5, -0.5, 1]))
    harness.step(30)
    assert harness.qpos == pytest.approx([1, -0.5, 1])
    harness.followers["right"].state_fields = {"temperature": np.array([0, 75, 0])}
    harness.step()
    assert harness.reason == "right follower bend: too hot at 75 C"
