"""Drives guarded followers in MuJoCo, and judges them by MuJoCo's own contacts."""

import itertools
from collections import Counter
from dataclasses import dataclass, field

import mujoco
import numpy as np
from support.constants import COLUMNS, SIDES, START_POSE
from support.supervisor_harness import RIG

from aloha_act.control.arms import create_followers
from aloha_act.robot.kinematics import load_arm_chain
from aloha_act.robot.state import ArmState
from aloha_act.sim.scene import get_scene_path
from aloha_act.sim.world import FINGER, get_joint_positions

HOME = np.tile([*START_POSE, 0.0], 2)
# Each fingertip passes 12 cm beyond the midline, through the other hand.
ARM_COLLISION = [
    [START_POSE, (0, -0.461, 1.072, 0, -0.612, 0), (0, 0.181, 0.387, 0, -0.568, 0)]
] * 2
# The left fingers enter the left arm's own shoulder housing.
SELF_COLLISION = [
    [START_POSE, (0, -0.96, 1.16, 0, 1.776, 0), (0, -1.472, 1.279, 0, 1.776, 0)],
    [START_POSE] * 3,
]


def interpolate_waypoints(waypoints, segment_ticks=100, hold_ticks=100):
    """Return actions through each arm's `waypoints`, with closed grippers."""
    poses = [[*left, 0, *right, 0] for left, right in zip(*waypoints, strict=True)]
    segments = [np.linspace(*ends, segment_ticks) for ends in itertools.pairwise(poses)]
    return np.concatenate([*segments, np.tile(poses[-1], (hold_ticks, 1))])


def sample_trajectory(seed):
    """Return step commands to four random poses, which the limits follow at `max_speed`.

    Uniform poses seldom collide, so two seeds in three aim between the arms or at the bases.
    """
    random, chain = np.random.default_rng(seed), load_arm_chain(RIG, "follower", "left")
    lower, upper = [
        (chain.lower, chain.upper),
        ([-0.4, -0.6, -0.3, -1.5, -1.2, -3], [0.4, 0.8, 1.2, 1.5, 1.2, 3]),
        ([-1.5, -1.8, 0.8, -1.5, 0, -3], [1.5, 0.5, 1.6, 1.5, 2.2, 3]),
    ][seed % 3]
    poses = random.uniform([*lower, 0], [*upper, 1], (4, 2, 7)).reshape(4, 14)
    return np.repeat(poses, random.integers(25, 75, 4), axis=0)


@dataclass
class Outcome:
    contacts: set = field(default_factory=set)  # pairs of geom names
    clamps: Counter = field(default_factory=Counter)
    positions: list = field(default_factory=list)


class ContactSimulation:
    """gym-aloha's scene, with contacts enabled for the bases and the rig's keep-out boxes."""

    def __init__(self, rig):
        self._rig = rig
        spec = mujoco.MjSpec.from_file(str(get_scene_path("transfer_cube")))
        spec.geom("red_box").contype = spec.geom("red_box").conaffinity = 0
        for side in SIDES:  # bit 2 joins a base to every link but the two that it carries
            spec.geom(f"vx300s_{side}/1_base").contype = 2
        for geom in spec.geoms:
            if geom.name.startswith("vx300s") and get_depth(geom.name) > 2:
                geom.conaffinity |= 2
        for name, box in rig.geometry.keep_out.items():
            center, size = np.add(box.max, box.min) / 2, np.subtract(box.max, box.min) / 2
            spec.worldbody.add_geom(
                name=name, type=mujoco.mjtGeom.mjGEOM_BOX, pos=center, size=size
            )
        self._model = spec.compile()
        self._data = mujoco.MjData(self._model)

    def run(self, actions, setpoints_per_tick=1):
        """Send `actions` through the limits. No fault ends the run, however far a joint lags."""
        model, data, followers = self._model, self._data, create_followers(self._rig)
        tick_ns = self._rig.description.tick_ns
        mujoco.mj_resetData(model, data)
        data.qpos[:16] = to_coordinates(HOME)
        setpoints, pairs, outcome = HOME.copy(), set(), Outcome()
        step_count = round(tick_ns * 1e-9 / model.opt.timestep)
        send_steps = {i * step_count // setpoints_per_tick for i in range(setpoints_per_tick)}
        for tick, action in enumerate(actions, start=1):
            outcome.positions.append(position := get_joint_positions(data.qpos))
            for side, arm in followers.items():
                arm.update_state(ArmState(position[COLUMNS[side]]), tick * tick_ns)
            for step in range(step_count):
                if step in send_steps:
                    now_ns = tick * tick_ns + step * tick_ns // step_count
                    for side, arm in followers.items():
                        setpoints[COLUMNS[side]] = arm.move_toward(action[COLUMNS[side]], now_ns)
                    data.ctrl[:] = to_coordinates(setpoints)
                mujoco.mj_step(model, data)
                pairs.update(map(tuple, data.contact.geom.tolist()))
        names = {tuple(sorted(model.geom(index).name for index in pair)) for pair in pairs}
        outcome.contacts = {pair for pair in names if is_guarded(*pair)}
        outcome.clamps = sum((arm.limits.clamp_counts for arm in followers.values()), Counter())
        return outcome


def to_coordinates(joints):
    left, right = FINGER.to_angle(joints[6]), FINGER.to_angle(joints[13])
    return [*joints[:6], left, -left, *joints[7:13], right, -right]


def get_depth(geom_name):
    """Return how many arm joints move a geom such as `vx300s_left/3_upper_arm`."""
    return min(int(geom_name.split("/")[1].split("_")[0]) - 1, 6)


def is_guarded(first, second):
    """Every contact is, but for the table, two fingers, and links that nest in one another."""
    if "table" in (first, second) or ("finger" in first and "finger" in second):
        return False
    is_same_arm = first.split("/")[0] == second.split("/")[0]
    return not is_same_arm or abs(get_depth(first) - get_depth(second)) > 2
