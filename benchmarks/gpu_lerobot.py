"""The LeRobot side of gpu.py. It runs in LeRobot's environment, and imports nothing of aloha_act.

python gpu_lerobot.py DIRECTORY STEP_COUNT CALL_COUNT        prints one JSON object
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from lerobot_side import (
    CAMERAS,
    DEVICE,
    IMAGE_KEYS,
    build_pipeline,
    compute_statistics,
    configure_backends,
    create_batch,
    create_training_step,
    get_autocast_variants,
    predict,
)

WARM_UP_COUNT = 10
COMPILE_MODES = ("default", "reduce-overhead")


def measure_calls(function, inputs, call_count):
    """Return the seconds of each of `call_count` calls after a warm-up, cycling over `inputs`."""
    durations = []
    for index in range(min(WARM_UP_COUNT, call_count) + call_count):
        start = time.perf_counter()
        function(*inputs[index % len(inputs)])
        durations.append(time.perf_counter() - start)
    return durations[-call_count:]


def measure_training(pipeline, data, step_count):
    """The batch is already on the device, so LeRobot spends no time on data."""
    batch = create_batch(data, range(len(data["qpos"])), IMAGE_KEYS)
    batch = {name: tensor.to(DEVICE) for name, tensor in batch.items()}
    step = create_training_step(pipeline)
    return {
        name: measure_calls(step, [(batch, autocast)], step_count)
        for name, autocast in get_autocast_variants().items()
    }


def decode_jpeg(jpeg):
    return cv2.cvtColor(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


def predict_from_jpegs(pipeline, map_function, qpos, jpegs):
    images = dict(zip(CAMERAS, map_function(decode_jpeg, jpegs), strict=True))
    return predict(pipeline, False, qpos, images)


def measure_inference(pipeline, data, call_count):
    inputs = [
        (qpos, [data[f"jpeg_{index}_{camera}"] for camera in range(len(CAMERAS))])
        for index, qpos in enumerate(data["test_qpos"])
    ]
    map_functions = {"": map, ", parallel decoding": ThreadPoolExecutor(len(CAMERAS)).map}
    policy, results = pipeline[1], {}
    eager_model = policy.model
    for mode in (None, *COMPILE_MODES * (DEVICE.type == "cuda")):
        policy.model = torch.compile(eager_model, mode=mode) if mode else eager_model
        for suffix, map_function in map_functions.items():
            function = partial(predict_from_jpegs, pipeline, map_function)
            name = f"`torch.compile` {mode}" if mode else "defaults"
            results[name + suffix] = {
                "seconds": measure_calls(function, inputs, call_count),
                "chunks": [function(*arguments).tolist() for arguments in inputs],
            }
    return results


if __name__ == "__main__":
    directory, step_count, call_count = Path(sys.argv[1]), *map(int, sys.argv[2:])
    configure_backends()
    torch.manual_seed(0)
    data = dict(np.load(directory / "samples.npz"))
    pipeline = build_pipeline(IMAGE_KEYS, compute_statistics(data))
    training = measure_training(pipeline, data, step_count)
    for component in pipeline:
        component.save_pretrained(directory / "lerobot")
    inference = measure_inference(pipeline, data, call_count)
    print(json.dumps({"torch": torch.__version__, "training": training, "inference": inference}))
