"""Times the live graph on virtual servo buses, which this process serves, and prints Markdown.

tools/isolated.sh python benchmarks/live.py teleop|inference|start ... [--minutes 10]

The four cameras are video files at 640x480 and 50 Hz: a panning photograph with sensor noise.
"""

import argparse
import gc
import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import h5py
import numpy as np
import yaml
from matplotlib.cbook import get_sample_data

from aloha_act.datasets import schema
from aloha_act.policies.config import Architecture
from aloha_act.protocol import decoding, topics
from aloha_act.robot.modes import ModeCause
from aloha_act.ros.priority import SERVO_PRIORITY, set_realtime_priority
from aloha_act.sim.virtual_bus.bus import BYTE_NS

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support.constants import RATE_HZ, SIDE_JOINTS, SIDES, TICK_NS
from support.graph import Graph
from support.virtual_rig import VirtualRigFixture

CAMERAS = ("top", "low", "left_wrist", "right_wrist")
WIDTH, HEIGHT = 640, 480
WRIST = SIDE_JOINTS.index("wrist_rotate")  # the joint on which latency is measured
WRIST_STEP_RAD = 0.01
TIMEOUT_LATENCY_MS = 100  # recorded for a goal that did not arrive
GOAL_BYTES = 14 + 5 * len(SIDE_JOINTS)  # a Sync Write's header, and an id and a position each


def write_camera_videos(fixture, fourcc):
    """Write a video for each camera, and add those cameras to the fixture's rig file."""
    photograph = cv2.imread(str(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    scene, random_generator = cv2.resize(photograph, (WIDTH + 100, 870)), np.random.default_rng(0)
    rig = yaml.safe_load(fixture.rig.read_text())
    for index, name in enumerate(CAMERAS):
        path = str(fixture.directory / f"{name}.avi")
        video = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*fourcc), RATE_HZ, (WIDTH, HEIGHT))
        noise = random_generator.normal(0, 2, (HEIGHT + 100, WIDTH, 3))
        for shift in range(100):
            image = scene[100 * index :, shift:][:HEIGHT, :WIDTH] + noise[shift:][:HEIGHT]
            video.write(image.clip(0, 255).astype(np.uint8))
        video.release()
        size = {"width": WIDTH, "height": HEIGHT, "fps": RATE_HZ, "jpeg_quality": 85}
        rig["cameras"][name] = {"driver": "video", "path": path, **size}
    fixture.rig.write_text(yaml.safe_dump(rig))


class UsageMonitor:
    """Measures each node's CPU and memory use, from the time of construction."""

    def __init__(self, graph):
        nodes = graph.launcher.children()
        names = (word for node in nodes for word in node.cmdline() if word.startswith("__node:="))
        self._nodes = {name.split("=")[1]: node for name, node in zip(names, nodes, strict=True)}
        self._start_time, self._initial_cpu_seconds = time.monotonic(), self._read_cpu_seconds()

    def format_core_usage(self):
        elapsed = time.monotonic() - self._start_time
        fractions = {
            name: (seconds - self._initial_cpu_seconds[name]) / elapsed
            for name, seconds in self._read_cpu_seconds().items()
        }
        parts = ", ".join(f"{name} {fraction:.2f}" for name, fraction in fractions.items())
        return f"{sum(fractions.values()):.2f} ({parts})"

    def get_memory_mb(self):
        return sum(node.memory_info().rss for node in self._nodes.values()) / 1e6

    def _read_cpu_seconds(self):
        return {name: sum(node.cpu_times()[:2]) for name, node in self._nodes.items()}


def measure_latency(fixture, side):
    """Step a leader's wrist. Return the ms until its follower receives the goal, or None."""
    leader, follower = f"leader_{side}", f"follower_{side}"
    fixture.records[follower].clear()
    angle = WRIST_STEP_RAD - fixture.leader_targets[leader][WRIST]
    fixture.leader_targets[leader][WRIST] = fixture.position[leader][WRIST] = angle
    moved_ns = time.monotonic_ns()
    fixture.buses[leader].set_present(fixture.position[leader], np.zeros(len(SIDE_JOINTS)))
    time.sleep(random.uniform(0.1, 0.2))  # randomizes the next step's phase in the tick
    goals = (
        goal
        for goal in fixture.get_goal_writes(follower, WRIST, moved_ns)
        if abs(goal.value - angle) < WRIST_STEP_RAD / 2
    )
    return next(((goal.stamp_ns + GOAL_BYTES * BYTE_NS - moved_ns) / 1e6 for goal in goals), None)


def compute_tick_metrics(stamps_ns):
    missed_count = int((np.diff(stamps_ns // TICK_NS) - 1).sum())
    jitter_ms = np.abs(np.diff(stamps_ns) - TICK_NS) / 1e6
    return {
        "Missed ticks": f"{missed_count} of {len(stamps_ns) + missed_count:,}",
        "Period's distance from 20 ms, p99": f"{np.percentile(jitter_ms, 99):.2f} ms",
    }


def compute_episode_metrics(path):
    with h5py.File(path) as file:
        stamps, flags = file[schema.STATE_STAMPS][:], file[schema.FLAGS][:]
        frames = np.array([file[schema.FRAME_STAMPS][name][:] for name in CAMERAS])
    lost_count = int((stamps - frames > TICK_NS).sum())  # a newer frame was due
    # Two frames fall between two ticks when one of those is a little late.
    skipped_count = int(((np.diff(frames) / TICK_NS).round() - 1).clip(0).sum())
    raw_bytes = len(stamps) * len(CAMERAS) * WIDTH * HEIGHT * 3
    return compute_tick_metrics(stamps) | {
        "Frames that were due and are missing": f"{lost_count} of {frames.size:,}",
        "Frames that are in no row": skipped_count,
        "Flags": b", ".join(flags).decode() or "none",
        "Smaller than raw": f"{raw_bytes / path.stat().st_size:.1f}x",
    }


def measure_teleop(fixture, seconds):
    with Graph(fixture.directory, "teleop", rig=fixture.rig, dataset="episodes") as graph:
        set_realtime_priority(SERVO_PRIORITY)
        fixture.engage_teleop(graph)
        graph.wait_until(lambda: graph.call_service("episode/start").success)
        usage, deadline = UsageMonitor(graph), time.monotonic() + seconds
        latencies_ms, memory_mb = [], []
        while time.monotonic() < deadline:
            latencies_ms += [measure_latency(fixture, side) for side in SIDES * 5]
            memory_mb.append(usage.get_memory_mb())
        core_usage = usage.format_core_usage()
        assert graph.call_service("episode/keep").success
        path = graph.wait_until(
            lambda: next(fixture.directory.glob("episodes/episode_0.hdf5"), None)
        )
    median, p99 = np.percentile(
        [TIMEOUT_LATENCY_MS if ms is None else ms for ms in latencies_ms], [50, 99]
    )
    return compute_episode_metrics(path) | {
        "Cores that the nodes use": core_usage,
        "Their memory, after a tenth and at the end": (
            f"{memory_mb[len(memory_mb) // 10]:.0f} and {memory_mb[-1]:.0f} MB"
        ),
        "A leader's move to its follower's goal": f"median {median:.1f} ms, p99 {p99:.1f} ms",
    }


def measure_inference(fixture, seconds):
    """Roll out the paper's ACT, with random weights that are scaled to hold the start pose."""
    size = {"image_size": (HEIGHT, WIDTH), "render_size": (HEIGHT, WIDTH), "chunk_size": 100}
    policy = fixture.write_policy(cameras=CAMERAS, architecture=Architecture(), **size)
    with Graph(fixture.directory, "rollout", rig=fixture.rig, policy=policy) as graph:
        set_realtime_priority(SERVO_PRIORITY)
        graph.wait_until(lambda: graph.status and graph.status.cause is ModeCause.HOMED, 300)
        assert graph.call_service("mode/policy").success
        states = graph.collect_messages(topics.FOLLOWER_STATES)
        chunks = graph.collect_messages(topics.POLICY_CHUNK)
        usage = UsageMonitor(graph)
        time.sleep(seconds)
        stamps_ns = np.array([decoding.get_stamp_ns(state) for state in states])
        return compute_tick_metrics(stamps_ns) | {
            "Inferences a second": f"{len(chunks) / seconds:.1f}",
            "Cores that the nodes use": usage.format_core_usage(),
            "Mode at the end": f"{graph.status.mode.value} {graph.status.reason}",
        }


def measure_start(directory):
    """Time each launch on `sim`, until homing begins and every camera streams."""
    metrics = {}
    for launch_mode, launch_arguments, cameras in [
        ("teleop", {"dataset": "sim"}, ["top", "angle", "left_wrist", "right_wrist"]),
        ("rollout", {"policy": "example"}, ["top"]),
    ]:
        start_time = time.monotonic()
        with Graph(directory, launch_mode, console=0, **launch_arguments) as graph:
            frames = [graph.collect_messages(topics.get_camera_topic(camera)) for camera in cameras]
            graph.wait_for_mode("homing")
            graph.wait_until(lambda frames=frames: all(frames))
            metrics[f"Launch to ready, {launch_mode}"] = f"{time.monotonic() - start_time:.1f} s"
    return metrics


def run_benchmark(row, arguments):
    with TemporaryDirectory() as directory:
        if row == "start":
            return measure_start(Path(directory))
        with VirtualRigFixture(Path(directory)) as fixture:
            write_camera_videos(fixture, arguments.fourcc)
            measure = measure_teleop if row == "teleop" else measure_inference
            return measure(fixture, 60 * arguments.minutes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=["teleop", "inference", "start"])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--fourcc", default="I420", help="the videos' codec; I420 is uncompressed")
    arguments = parser.parse_args()
    # Real servos wait neither for the garbage collector nor for the GIL.
    gc.disable()
    sys.setswitchinterval(0.0002)
    results = {row: run_benchmark(row, arguments) for row in arguments.rows}
    for row, metrics in results.items():
        print(f"\n| {row} | |\n|---|---|")
        for name, value in metrics.items():
            print(f"| {name} | {value} |")
