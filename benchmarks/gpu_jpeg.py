"""Compares nvJPEG with the CPU's decoder: time, pixels and predicted actions. Needs torchvision.

python benchmarks/gpu_jpeg.py CHECKPOINT EPISODE        an episode recorded with JPEG frames
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import torch
import torchvision

from aloha_act import load_policy
from aloha_act.common.images import decode_jpeg
from aloha_act.datasets import schema

OBSERVATION_COUNT = 50


def read_observations(path, cameras):
    """Return evenly spaced pairs of qpos and each camera's stored JPEG."""
    with h5py.File(path) as file:
        qpos, jpegs, spans = file[schema.QPOS], file[schema.JPEG_BYTES], file[schema.JPEG_SPANS]
        return [
            (qpos[row], [jpegs[camera][slice(*spans[camera][row])] for camera in cameras])
            for row in np.linspace(0, len(qpos) - 1, OBSERVATION_COUNT, dtype=int)
        ]


def decode_on_gpu(jpegs):
    images = torchvision.io.decode_jpeg([*map(torch.from_numpy, jpegs)], device="cuda")
    torch.cuda.synchronize()
    return images


def measure_decoder(name, decode, observations):
    durations, results = [], []
    for _, jpegs in observations:
        start = time.perf_counter()
        results.append(decode(jpegs))
        durations.append(time.perf_counter() - start)
    print(f"{name}: median {np.median(durations) * 1000:.2f} ms for each observation")
    return results


def print_difference(name, actual, expected):
    errors = np.abs(np.subtract(actual, expected, dtype=np.float32))
    print(f"{name}: mean difference {errors.mean():.2g}, largest {errors.max():.2g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("episode")
    arguments = parser.parse_args()
    policy = load_policy(arguments.checkpoint, "fp32")
    cameras = policy.spec.cameras
    observations = read_observations(arguments.episode, cameras)
    pool = ThreadPoolExecutor(len(cameras))
    cpu_images = measure_decoder(
        "CPU", lambda jpegs: [*pool.map(decode_jpeg, map(bytes, jpegs))], observations
    )
    gpu_images = [
        [image.permute(1, 2, 0).contiguous().cpu().numpy() for image in images]
        for images in measure_decoder("nvJPEG", decode_on_gpu, observations)
    ]
    print_difference("Pixels, of 255", gpu_images, cpu_images)
    chunks = [
        [
            policy.predict(qpos, dict(zip(cameras, images, strict=True)))
            for (qpos, _), images in zip(observations, decoded, strict=True)
        ]
        for decoded in (gpu_images, cpu_images)
    ]
    print_difference("Actions, rad", *chunks)
