"""Loads a checkpoint as a policy, which maps observations to action chunks."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from aloha_act.common.choices import PRECISIONS
from aloha_act.common.errors import UserError, format_invalid_choice
from aloha_act.common.images import Image, resize_image
from aloha_act.inference.engines.base import Engine, optimize_for_inference
from aloha_act.inference.engines.calibration import load_int8_engine
from aloha_act.inference.engines.selection import choose_engine, list_engine_candidates
from aloha_act.policies.checkpoint import load_model
from aloha_act.policies.chunk import Prefix
from aloha_act.policies.model import ChunkModel
from aloha_act.policies.spec import get_checkpoint_path
from aloha_act.robot.joints import Float64Array


class Policy:
    """Validates and resizes inputs, and runs an engine on them. Not thread-safe."""

    def __init__(self, model: ChunkModel, engine: Engine) -> None:
        self.spec = model.spec
        self.engine = engine
        self._model = model
        self._image_sizes = model.spec.image_sizes

    def predict(
        self,
        qpos: ArrayLike,
        images: Mapping[str, Image],
        prefix: Prefix | None = None,
        seed: int = 0,
    ) -> Float64Array:
        """Return (chunk_size, action_size) in raw units; index 0 is for the observation's tick.

        `qpos` is (state_size,), ordered as `spec.description.joint_names`. `images` maps camera
        names to RGB uint8 (height, width, 3) of any size; other cameras are ignored. Gripper
        values, in and out, use the convention `spec.gripper`. A flow policy draws its noise from
        `seed`, and continues `prefix`.
        """
        state = np.array(qpos, np.float32)
        if state.shape != (expected_shape := (self._model.state_size,)):
            raise UserError(f"qpos must have shape {expected_shape}, not {state.shape}")
        if not np.isfinite(state).all():
            raise UserError(f"qpos must be finite, not {state.tolist()}")
        frames = [self._prepare_frame(camera, images) for camera in self.spec.cameras]
        if prefix:
            self._validate_prefix(prefix)
        sampling_inputs = self._model.create_sampling_inputs(seed, prefix)
        chunk = self.engine(state, frames, *(values.numpy() for values in sampling_inputs))
        return chunk.astype(np.float64)

    def warm_up(self) -> None:
        """Run the first predictions, which are slow, on synthetic inputs."""
        qpos = np.zeros(self._model.state_size)
        for intensity in range(3):
            images = {
                camera: np.full((*size, 3), intensity, np.uint8)
                for camera, size in self._image_sizes.items()
            }
            chunk = self.predict(qpos, images)
            if self.spec.takes_prefix:
                self.predict(qpos, images, Prefix(chunk[:2], 1))

    def _validate_prefix(self, prefix: Prefix) -> None:
        if not self.spec.takes_prefix:
            raise UserError(
                f"policy type '{self.spec.policy_type}' takes no prefix; "
                "expected a type that does, such as 'flow'"
            )
        shape, action_size = np.shape(prefix.actions), self._model.action_size
        if shape[1:] != (action_size,):
            raise UserError(f"prefix.actions must have shape (rows, {action_size}), not {shape}")
        if not np.isfinite(prefix.actions).all():
            raise UserError("prefix.actions must be finite, but contains NaN or infinity")
        if prefix.delay_ticks < 0:
            raise UserError(f"prefix.delay_ticks must not be negative, but is {prefix.delay_ticks}")

    def _prepare_frame(self, camera: str, images: Mapping[str, Image]) -> Image:
        if camera not in images:
            given = ", ".join(images) or "none"
            raise UserError(f"the policy needs an image from camera '{camera}'; given: {given}")
        image = np.asarray(images[camera])
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or image.size == 0:
            raise UserError(
                f"the image from camera '{camera}' must be uint8 (height, width, 3), "
                f"not {image.dtype} {image.shape}"
            )
        return resize_image(image, *self._image_sizes[camera])


def load_policy(
    name_or_path: str | Path, precision: str = "auto", threads: int | None = None
) -> Policy:
    """Load a checkpoint directory, or a bundled one such as "example", on a CUDA GPU if present.

    `precision` "auto" allows half precision where it agrees with float32; "fp32" does not.
    "int8" runs on the CPU, and needs `aloha-act quantise` first.
    `threads` sets torch's CPU thread count for the whole process.
    """
    if precision not in PRECISIONS:
        raise UserError(format_invalid_choice("precision", precision, PRECISIONS))
    if threads is not None:
        if threads < 1:
            raise UserError(f"threads must be at least 1, not {threads}")
        torch.set_num_threads(threads)
    model = optimize_for_inference(load_model(name_or_path))
    if precision == "int8":
        return Policy(model, load_int8_engine(model, get_checkpoint_path(name_or_path)))
    return Policy(model, choose_engine(model, list_engine_candidates(precision)))
