"""Counts the contacts in MuJoCo that the collision guard misses, and measures its CPU time.

python benchmarks/collisions.py [--count 1000] [--first-seed 0] [--no-guard]

Odd seeds send three setpoints a tick, as teleop does, and even seeds one, as a policy does.
Exits 1 if any trajectory makes a guarded contact.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))
from support.collisions import (
    ARM_COLLISION,
    SELF_COLLISION,
    ContactSimulation,
    interpolate_waypoints,
    sample_trajectory,
)

from aloha_act.control.arms import create_followers
from aloha_act.robot.rig import load_rig
from aloha_act.robot.state import ArmState

TIMED_TRAJECTORY_COUNT = 30


def measure_tick_times(rig, actions, positions, setpoints_per_tick):
    """Return, for each tick, the CPU ms of the guard and of all the limits, for both arms."""
    followers, times = create_followers(rig), np.zeros((len(actions), 2))
    columns, tick_ns = rig.description.columns, rig.description.tick_ns

    def add_timer(function, column):
        def timed_function(*arguments, **keywords):
            start_ns = time.thread_time_ns()
            result = function(*arguments, **keywords)
            times[tick, column] += (time.thread_time_ns() - start_ns) / 1e6
            return result

        return timed_function

    for arm in followers.values():
        arm.limit_step, arm.move_toward = (
            add_timer(arm.limit_step, 0),
            add_timer(arm.move_toward, 1),
        )
    for tick, (action, position) in enumerate(zip(actions, positions, strict=True)):
        for side, arm in followers.items():
            arm.update_state(ArmState(position[columns[side]]), (tick + 1) * tick_ns)
        for index in range(setpoints_per_tick):
            now_ns = (tick + 1) * tick_ns + index * tick_ns // setpoints_per_tick
            for side, arm in followers.items():
                arm.move_toward(action[columns[side]], now_ns)
    return times


def print_tick_times(rig, simulation):
    trajectories = [sample_trajectory(seed) for seed in range(TIMED_TRAJECTORY_COUNT)]
    for count in (1, 3):
        runs = [(actions, simulation.run(actions, count).positions) for actions in trajectories]
        times = np.concatenate([measure_tick_times(rig, *run, count) for run in runs])
        for name, column in zip(("guard", "all limits"), times.T, strict=True):
            print(
                f"{count} setpoints a tick, {name}: mean {column.mean():.2f} ms, "
                f"p99 {np.percentile(column, 99):.2f} ms"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-guard", action="store_true")
    arguments = parser.parse_args()
    rig = load_rig("sim")
    safety = rig.safety.model_copy(update={"collision_guard": not arguments.no_guard})
    simulation = ContactSimulation(rig.model_copy(update={"safety": safety}))

    has_case_contact = False
    for name, waypoints in (("arm collision", ARM_COLLISION), ("self collision", SELF_COLLISION)):
        contacts = simulation.run(interpolate_waypoints(waypoints)).contacts
        has_case_contact |= bool(contacts)
        print(f"{name}: {len(contacts)} pairs in contact")
    contact_count = clamped_count = 0
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        outcome = simulation.run(sample_trajectory(seed), 3 if seed % 2 else 1)
        contact_count += bool(outcome.contacts)
        clamped_count += outcome.clamps["collision"] > 0
        if outcome.contacts and safety.collision_guard:
            print(f"seed {seed}: {sorted(outcome.contacts)}", flush=True)
    print(f"{arguments.count} trajectories: {contact_count} with contact, {clamped_count} clamped")
    if safety.collision_guard:
        print_tick_times(rig, simulation)
    return int(has_case_contact or contact_count > 0)


if __name__ == "__main__":
    sys.exit(main())
