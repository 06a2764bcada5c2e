"""Calibrates a checkpoint for int8 on recorded episodes."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from aloha_act.common.errors import UserError
from aloha_act.common.images import resize_image
from aloha_act.datasets.demonstrations import Demonstration, read_demonstrations
from aloha_act.datasets.reader import open_episode
from aloha_act.inference.engines.base import optimize_for_inference
from aloha_act.inference.engines.calibration import Int8Error, Sample, calibrate_int8
from aloha_act.policies.checkpoint import load_model
from aloha_act.policies.spec import PolicySpec, get_checkpoint_path

CALIBRATION_SAMPLE_COUNT, TEST_SAMPLE_COUNT = 32, 16


def quantize_checkpoint(
    policy: str | Path, dataset_directory: Path, report: Callable[[str], None]
) -> Int8Error:
    """Calibrate on every second episode, and return the error on the others."""
    model = optimize_for_inference(load_model(policy))
    episodes = read_demonstrations(dataset_directory, report)
    if len(episodes) < 2:
        raise UserError(
            f"{dataset_directory}: the episode count is {len(episodes)}, expected at least "
            "two episodes: one for calibration and one for testing"
        )
    calibration = select_calibration_samples(episodes[::2], model.spec, CALIBRATION_SAMPLE_COUNT)
    test = select_calibration_samples(episodes[1::2], model.spec, TEST_SAMPLE_COUNT)
    return calibrate_int8(model, get_checkpoint_path(policy), calibration, test)


def select_calibration_samples(
    episodes: Sequence[Demonstration], spec: PolicySpec, count: int
) -> list[Sample]:
    """Return `count` samples, round-robin over `episodes` and evenly spaced in task progress."""
    samples: list[Sample] = []
    for index, progress in enumerate(np.linspace(0, 1, count)):
        demo = episodes[index % len(episodes)]
        if missing := [camera for camera in spec.cameras if camera not in demo.cameras]:
            raise UserError(
                f"{demo.path} has the cameras {', '.join(demo.cameras)}, "
                f"expected the policy's camera '{missing[0]}'"
            )
        step_index = round(progress * (len(demo.qpos) - 1))
        with open_episode(demo.path, trimmed=False) as episode:
            if episode.description.groups != spec.description.groups:
                raise UserError(
                    f"{demo.path} is of {episode.description}, "
                    f"expected the policy's joints: {', '.join(spec.description.joint_names)}"
                )
            frames = [
                resize_image(episode.image(camera, demo.first_row + step_index), *size)
                for camera, size in spec.image_sizes.items()
            ]
        samples.append((demo.qpos[step_index].astype(np.float32), frames))
    return samples
