"""The engine interface, and the torch engines for the CPU and for CUDA."""

import copy
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from aloha_act.common.images import Image
from aloha_act.policies.backbone import NormedConv
from aloha_act.policies.model import ChunkModel
from aloha_act.policies.observation import FloatLinear, pad_to_common_shape

Float32Array = NDArray[np.float32]


class Engine(Protocol):
    name: str

    def __call__(
        self, qpos: Float32Array, frames: Sequence[Image], *sampling_inputs: NDArray
    ) -> Float32Array:
        """Return a new (chunk_size, action_size) array for `qpos` of (state_size,).

        `frames` have the order and sizes of `spec.image_sizes`. `sampling_inputs` are the result
        of the model's `create_sampling_inputs`.
        """


def optimize_for_inference(model: ChunkModel) -> ChunkModel:
    """Remove, in place, the computation that only training needs. The outputs are unchanged."""
    model.remove_training_modules()
    for module in model.modules():
        if isinstance(module, NormedConv):
            module.fold_batch_norm()
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)
    return model.eval().requires_grad_(False)


class CpuEngine:
    """Runs torch in float32. The backbone runs only for cameras whose pixels have changed."""

    name = "cpu fp32"

    def __init__(self, model: ChunkModel) -> None:
        self._model = model
        self._frames: dict[int, Image] = {}  # by camera index: the source of its `_tokens` entry
        self._tokens: dict[int, Float32Array] = {}
        # As in `Vision.compute_tokens`, cameras of different sizes share one token axis.
        self._camera_axis = 1 if len(set(model.spec.image_sizes.values())) == 1 else 2

    def __call__(
        self, qpos: Float32Array, frames: Sequence[Image], *sampling_inputs: NDArray
    ) -> Float32Array:
        for index, frame in enumerate(frames):
            if index not in self._frames or not np.array_equal(self._frames[index], frame):
                frame_copy = frame.copy()  # the caller may reuse its buffer
                self._tokens[index] = self._encode_image(frame_copy[None, None], np.array([index]))
                self._frames[index] = frame_copy
        batched_inputs = (values[None] for values in sampling_inputs)
        return self._predict_chunk(qpos[None], list(self._tokens.values()), *batched_inputs)[0]

    @torch.inference_mode()
    def _encode_image(self, image: NDArray, camera_index: NDArray) -> Float32Array:
        """Map uint8 (1, 1, height, width, 3) to (1, 1, tokens, width)."""
        vision = self._model.observation.vision
        return vision(torch.from_numpy(image), torch.from_numpy(camera_index)).numpy()

    @torch.no_grad()  # inference mode would forbid the backward pass of guidance
    def _predict_chunk(
        self, qpos: Float32Array, camera_tokens: Sequence[Float32Array], *sampling_inputs: NDArray
    ) -> Float32Array:
        inputs = qpos, np.concatenate(camera_tokens, self._camera_axis), *sampling_inputs
        return self._model.predict_chunk(*map(torch.from_numpy, inputs)).numpy()


class CudaEngine:
    """Replays the upload of the uint8 frames, the model and the download as one CUDA graph.

    With `half`, the norms, the residual sums and all layers on joint angles stay in float32.
    """

    def __init__(self, model: ChunkModel, half: bool) -> None:
        self.name = "cuda fp16" if half else "cuda fp32"
        self._half = half
        self._model = copy.deepcopy(model).cuda()
        if half:
            for module in self._model.modules():
                if isinstance(module, nn.Conv2d | nn.Linear) and not isinstance(
                    module, FloatLinear
                ):
                    module.half()
        frames_shape = (len(model.spec.cameras), *model.observation.vision.padded_size, 3)
        self._frames = torch.zeros(frames_shape, dtype=torch.uint8, pin_memory=True)
        self._chunk = torch.zeros(model.spec.chunk_size, model.action_size, pin_memory=True)
        # A graph and its pinned input buffers, by the input count, which a prefix increases.
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def __call__(
        self, qpos: Float32Array, frames: Sequence[Image], *sampling_inputs: NDArray
    ) -> Float32Array:
        inputs = (qpos, *sampling_inputs)
        if len(inputs) not in self._graphs:
            buffers = [torch.tensor(values).pin_memory() for values in inputs]
            self._graphs[len(inputs)] = self._capture_graph(buffers), buffers
        graph, buffers = self._graphs[len(inputs)]
        for buffer, values in zip(buffers, inputs, strict=True):
            buffer.numpy()[:] = values
        np.stack(pad_to_common_shape(frames), out=self._frames.numpy())
        graph.replay()
        torch.cuda.current_stream().synchronize()
        return self._chunk.numpy().copy()

    def _capture_graph(self, inputs: list[Tensor]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        # By default, cuDNN rounds float32 convolutions to TF32.
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            self._run_model(inputs)  # kernel selection on first use cannot be captured
            with torch.cuda.graph(graph):
                self._run_model(inputs)
        return graph

    def _run_model(self, inputs: list[Tensor]) -> None:
        frames, qpos, *sampling_inputs = (
            buffer.cuda(non_blocking=True)[None] for buffer in (self._frames, *inputs)
        )
        with torch.autocast("cuda", torch.float16, enabled=self._half, cache_enabled=False):
            self._chunk.copy_(self._model(qpos, frames, *sampling_inputs)[0], non_blocking=True)
