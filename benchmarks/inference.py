"""Times one inference, uint8 images in and raw chunk out, on each engine that this machine has.

    python benchmarks/inference.py example --threads 1 [--episode episode_0.hdf5]

Errors are against float32 on the CPU. Without an episode the observations are synthetic.
"""

import argparse
import time
from itertools import cycle, islice

import numpy as np
import torch

from aloha_act import open_episode
from aloha_act.inference.engines.base import CpuEngine, optimize_for_inference
from aloha_act.inference.engines.openvino_engine import OpenVinoEngine
from aloha_act.inference.engines.selection import create_probe_inputs, list_engine_candidates
from aloha_act.inference.policy import Policy
from aloha_act.policies.checkpoint import load_model

OBSERVATION_COUNT = 8
TIME_LIMIT_S = 2  # for each measurement


def load_observations(model, episode_path=None):
    """Return (qpos, images) pairs, evenly spaced in the episode, or synthetic without one."""
    cameras = model.spec.cameras
    if episode_path is None:
        synthetic = create_probe_inputs(model, OBSERVATION_COUNT)
        return [(qpos, dict(zip(cameras, frames, strict=True))) for qpos, frames, *_ in synthetic]
    with open_episode(episode_path) as episode:
        indices = np.linspace(0, len(episode) - 1, OBSERVATION_COUNT, dtype=int)
        return [
            (episode.qpos[index], {camera: episode.image(camera, index) for camera in cameras})
            for index in indices
        ]


def report_latency(name, predict, observations, expected):
    """Print the latency of `predict`, and its error against the chunks `expected`."""
    errors = np.abs([predict(*observation) for observation in observations] - expected)
    durations = []
    for observation in islice(cycle(observations), 1000):
        start = time.perf_counter()
        predict(*observation)
        durations.append(time.perf_counter() - start)
        if sum(durations) > TIME_LIMIT_S and len(durations) >= len(observations):
            break
    median, p99 = np.percentile(durations, [50, 99]) * 1000
    print(
        f"{name:32} median {median:7.2f} ms, p99 {p99:7.2f} ms, "
        f"error mean {errors.mean():.1e}, largest {errors.max():.1e}"
    )


def report_engines(model, observations):
    """Print each engine's latency and error, and return the CPU's float32 chunks."""
    gpu_name = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {gpu_name}")
    reference = Policy(model, CpuEngine(model)).predict
    expected = np.array([reference(*observation) for observation in observations])
    for create_engine in [CpuEngine, *list_engine_candidates("auto")]:
        engine = create_engine(model)
        predict = Policy(model, engine).predict
        report_latency(engine.name, predict, observations, expected)
        if isinstance(engine, CpuEngine):
            report_latency("  with unchanged frames", predict, observations[:1], expected[:1])
    return expected


def report_winograd(model, observations):
    """Print the process CPU time of `openvino fp32` with and without Winograd's convolution.

    The two engines alternate, so that a change in the machine's load affects both.
    """
    policies = [Policy(model, OpenVinoEngine(model, winograd=enabled)) for enabled in (False, True)]
    durations = [], []
    for observation in islice(cycle(observations), 1000):
        for policy, policy_durations in zip(policies, durations, strict=True):
            start_time = time.process_time()
            policy.predict(*observation)
            policy_durations.append(time.process_time() - start_time)
        if sum(durations[0]) > TIME_LIMIT_S and len(durations[0]) >= 2 * len(observations):
            break
    direct_ms, winograd_ms = np.median(durations, axis=1) * 1000
    print(
        f"openvino fp32, median CPU time: direct {direct_ms:.2f} ms, "
        f"Winograd {winograd_ms:.2f} ms, {direct_ms / winograd_ms:.2f}x"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--episode")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    model = optimize_for_inference(load_model(arguments.checkpoint))
    observations = load_observations(model, arguments.episode)
    report_engines(model, observations)
    report_winograd(model, observations)
