"""Times a chunk with and without Real-Time Chunking's guidance, including image encoding.

python benchmarks/guidance.py

The model is the `flow` recipe's, with random weights, at the paper's image size.
"""

import time
from statistics import median

import numpy as np
import torch

from aloha_act.inference.engines.base import optimize_for_inference
from aloha_act.inference.engines.selection import choose_engine, list_engine_candidates
from aloha_act.inference.policy import Policy
from aloha_act.policies.checkpoint import create_model
from aloha_act.policies.chunk import Prefix
from aloha_act.policies.config import ModelConfig
from aloha_act.policies.spec import PolicySpec
from aloha_act.robot.rig import load_rig
from aloha_act.training.recipe import load_recipe

IMAGE_SIZE = 480, 640
RUN_COUNT = 15


def measure_guidance(cameras):
    """Return the engine's name, and its median ms without a prefix and with one.

    The two cases alternate, and every call gets new images.
    """
    config = load_recipe("flow").model_dump(include=set(ModelConfig.model_fields))
    config |= {"image_size": IMAGE_SIZE, "render_size": IMAGE_SIZE, "cameras": cameras}
    description = load_rig("sim").description
    model = optimize_for_inference(
        create_model(PolicySpec(**config, description=description, gripper="calibrated"))
    )
    policy = Policy(model, choose_engine(model, list_engine_candidates("auto")))
    policy.warm_up()
    random, times = np.random.default_rng(0), ([], [])
    qpos = np.zeros(description.state_size)
    prefixes = None, Prefix(np.zeros((25, description.action_size)), 10)
    for _ in range(RUN_COUNT):
        for prefix, durations_ms in zip(prefixes, times, strict=True):
            images = {name: random.integers(0, 256, (*IMAGE_SIZE, 3), np.uint8) for name in cameras}
            start = time.perf_counter()
            policy.predict(qpos, images, prefix)
            durations_ms.append(1000 * (time.perf_counter() - start))
    return policy.engine.name, *map(median, times)


if __name__ == "__main__":
    torch.set_num_threads(1)  # as a rollout has on two cores
    print("| Cameras | Engine | Unguided | Guided | Ratio |\n|---|---|---|---|---|")
    for cameras in (["top", "angle", "left_wrist", "right_wrist"], ["top"]):
        engine, unguided_ms, guided_ms = measure_guidance(cameras)
        cells = f"{unguided_ms:.1f} ms | {guided_ms:.1f} ms | {guided_ms / unguided_ms:.2f}"
        print(f"| {len(cameras)} | {engine} | {cells} |")
