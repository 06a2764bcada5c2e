"""A rig as the graph sees a real one: Dynamixel ports and a camera, with no simulator.

The servos outlive any graph, and record every write.
"""

import gc
import threading
import time

import cv2
import numpy as np
import torch
import yaml
from support.constants import SIDES, START_POSE
from support.register_writes import (
    SECOND,
    find_out_of_range_writes,
    find_overspeed_writes,
    find_unsafe_releases,
    get_goal_writes,
)
from support.tiny_policy import create_spec

from aloha_act.policies.act import Act
from aloha_act.policies.checkpoint import save_checkpoint
from aloha_act.robot.rig import get_rig_path, load_rig
from aloha_act.sim.virtual_bus import BusFaults, BusServer, VirtualBus

ARMS = [f"{role}_{side}" for role in ("follower", "leader") for side in SIDES]
TICK = SECOND // 50
MOTOR_SPEED = 6.0  # rad/s, about twice the limit


class VirtualRigFixture:
    def __init__(self, directory, sides=SIDES, rate_hz=50, **safety):
        self.directory, self.sides, self.rate_hz = directory, sides, rate_hz
        self.arms = [arm for arm in ARMS if arm.endswith(sides)]
        self.rig = self._write_rig(safety)
        rig = load_rig(self.rig)
        self._rest = rig.followers.rest_pose
        self.records = {arm: [] for arm in self.arms}
        self.buses, self.position = {}, {}
        for arm in self.arms:
            role = arm.split("_")[0]
            self.buses[arm] = VirtualBus(directory / arm, role, self.records[arm].append)
            self.position[arm] = np.append(rig.get_arms(role).rest_pose, 0.0)
            self.buses[arm].set_present(self.position[arm], np.zeros(7))
        self.leader_targets = {}  # where the operator moves a leader whose torque is off
        self.is_oscillating = False
        self.blocked = np.zeros(7, bool)  # the joints that cannot move
        self.blocked_arms = ARMS  # on which arms
        gc.freeze()  # a full collection, with torch loaded, would block the servos for too long
        self._server = BusServer(self.buses.values())
        self._running = True
        self._thread = threading.Thread(target=self._simulate_motion)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._running = False
        self._thread.join()
        self._server.close()
        gc.unfreeze()  # an open HDF5 file that is never collected crashes Python's exit

    def inject_faults(self, arms=None, **faults):
        for arm in arms or self.arms:
            self.buses[arm].inject_faults(BusFaults(**faults))
        return time.monotonic_ns()

    def engage_teleop(self, graph):
        """Bring the graph to teleop from wherever it is, as an operator would."""
        self.leader_targets, self.is_oscillating = {}, False
        graph.wait_until(
            lambda: graph.status and "waiting" not in graph.status.reason and graph.tick
        )

        def request_homing():
            if graph.status.mode.value == "fault":  # a busy machine can cause one at any time
                graph.call_service("mode/clear")
            return graph.call_service("mode/home").success or graph.status.mode.value == "homing"

        graph.wait_until(request_homing)
        graph.wait_for_mode("engaging")
        self.leader_targets = {
            f"leader_{side}": np.append(START_POSE, -0.68) for side in self.sides
        }
        graph.wait_for_mode("teleop")
        self.is_oscillating = True
        graph.wait_ticks(15)

    def stop_and_wait_for_lock(self, graph):
        """Stop teleop, and wait until the leaders' nodes have finished enabling their torque."""
        assert graph.call_service("mode/stop").success
        graph.wait_until(lambda: all(all(bus.get_torque_enabled()) for bus in self.buses.values()))
        graph.wait_ticks(15)

    def get_goal_writes(self, arm, joint=0, since_ns=0):
        return [r for r in get_goal_writes(list(self.records[arm]), joint) if r.stamp_ns > since_ns]

    def assert_held_after_five_ticks(self, since_ns):
        for arm in self.arms[: len(self.sides)]:
            late = [
                (r.stamp_ns - since_ns) / TICK
                for r in self.get_goal_writes(arm, since_ns=since_ns + 5 * TICK)
            ]
            assert not late, f"{arm} got goals {late} ticks after the fault"

    def assert_safe(self):
        for arm in self.arms[: len(self.sides)]:
            records = list(self.records[arm])
            assert not find_out_of_range_writes(records, "follower")
            assert not find_unsafe_releases(records, self._rest)
            assert not find_overspeed_writes(records)

    def _simulate_motion(self):
        last = time.monotonic()
        while self._running:
            time.sleep(0.01)
            now = time.monotonic()
            max_step, last = MOTOR_SPEED * (now - last), now
            for arm, bus in self.buses.items():
                target = bus.get_goal_positions()
                if (manual_target := self.leader_targets.get(arm)) is not None:
                    oscillation = 0.2 * np.sin(3 * now) * np.eye(7)[0] * self.is_oscillating
                    target = np.where(bus.get_torque_enabled(), target, manual_target + oscillation)
                self.position[arm] += np.clip(target - self.position[arm], -max_step, max_step) * ~(
                    self.blocked & (arm in self.blocked_arms)
                )
                bus.set_present(self.position[arm], np.zeros(7))

    def _write_rig(self, safety):
        video = cv2.VideoWriter(
            str(self.directory / "top.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 50, (64, 48)
        )
        for _ in range(50):
            video.write(np.full((48, 64, 3), (0, 0, 255), np.uint8))  # red, in OpenCV's BGR
        video.release()
        rig = yaml.safe_load(get_rig_path("virtual").read_text())
        del rig["simulation"]
        for arm in ARMS:
            role, side = arm.split("_")
            rig[f"{role}s"][side]["port"] = str(self.directory / arm)
            if side not in self.sides:
                del rig[f"{role}s"][side]
        rig["rate_hz"] = self.rate_hz
        camera = {
            "driver": "video",
            "path": str(self.directory / "top.avi"),
            "width": 64,
            "height": 48,
            "fps": 50,
        }
        rig |= {"cameras": {"top": camera}, "safety": {"ramp_speed": 1.5, **safety}}
        (path := self.directory / "lab.yaml").write_text(yaml.safe_dump(rig))
        return path

    def write_policy(self, name="policy", waist=0.1, wrist_angle=-0.3, **changes):
        """A real checkpoint, which holds the start pose with the waists turned."""
        torch.manual_seed(0)  # equal weights are compiled only once
        model = Act(create_spec(cameras=("top",)).model_copy(update={"chunk_size": 50, **changes}))
        model.action_normaliser.mean.copy_(
            torch.tensor([waist, *START_POSE[1:4], wrist_angle, 0, 0.5] * 2)
        )
        model.action_normaliser.std.fill_(1e-4)
        save_checkpoint(model, self.directory / name)
        return self.directory / name
