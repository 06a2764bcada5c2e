"""Runs a model on OpenVINO, compiled in three parts: vision, encoder and decoder.

Only the first two ever use less than float32, so no joint angle is rounded.
"""

import copy
from collections.abc import Collection, Sequence
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from aloha_act.inference.engines.base import CpuEngine, Float32Array
from aloha_act.inference.engines.int8 import ActivationStatistics, quantize_model
from aloha_act.inference.engines.openvino_compiler import CompiledModel, ExportSource
from aloha_act.inference.engines.winograd import use_winograd
from aloha_act.policies.chunk import Prefix
from aloha_act.policies.config import ImageSize
from aloha_act.policies.model import ChunkModel, IterativeSampler
from aloha_act.policies.observation import ObservationEncoder


class OpenVinoEngine(CpuEngine):
    """`bfloat16` names the parts, "vision" or "encoder", whose unquantized layers use bfloat16.

    `int8` enables quantization. `winograd` applies only to a float32 vision part, since its
    transforms amplify rounding errors.
    """

    def __init__(
        self,
        model: ChunkModel,
        bfloat16: Collection[str] = (),
        int8: ActivationStatistics | None = None,
        winograd: bool = True,
    ) -> None:
        super().__init__(model)
        self.name = format_engine_name(bfloat16, int8 is not None)
        spec, observation = model.spec, model.observation
        positions = torch.cat([observation.positions, observation.vision.positions])

        @cache
        def prepare_observation_encoder() -> ObservationEncoder:
            model_copy = copy.deepcopy(model)
            # The state is embedded by torch, in float32.
            model_copy.observation.state = nn.Identity()  # type: ignore[assignment]
            if int8:
                quantize_model(model_copy, int8)
            elif winograd and "vision" not in bfloat16:
                use_winograd(model_copy)
            return model_copy.observation

        def create_vision_source(size: ImageSize, backbone_index: int) -> ExportSource:
            vision = prepare_observation_encoder().vision
            inputs = [torch.zeros(1, 1, *size, 3, dtype=torch.uint8), torch.tensor([0])]
            backbone = vision.backbones[backbone_index]

            def encode_image(image: Tensor, camera: Tensor) -> Tensor:
                # OpenVINO's `addcmul` does not promote uint8.
                features = vision.run_backbone(backbone, image.float(), camera)
                return vision.compute_tokens(features, camera)

            return ExportSource(encode_image, inputs)

        def create_encoder_source() -> ExportSource:
            encoder = prepare_observation_encoder()
            tokens = torch.zeros(1, 1, *encoder.vision.positions.shape)
            state = torch.zeros(1, tokens.shape[-1])
            return ExportSource(lambda *inputs: encoder(*inputs)[0], [state, tokens])

        statistics = sorted((name, values.tolist()) for name, values in (int8 or {}).items())
        # Cameras with the same image size and backbone index share one compiled model.
        vision_keys = [
            (size, index if spec.architecture.backbone_per_camera else 0)
            for index, size in enumerate(spec.image_sizes.values())
        ]
        vision_by_key = {
            key: CompiledModel(
                spec,
                ("vision", key, statistics, winograd),
                partial(create_vision_source, *key),
                "vision" in bfloat16,
            )
            for key in set(vision_keys)
        }
        self._vision_by_camera = [vision_by_key[key] for key in vision_keys]
        self._encoder = CompiledModel(
            spec, ("encoder", statistics), create_encoder_source, "encoder" in bfloat16
        )
        sampler = model.get_iterative_sampler()
        self._decoder = (
            _SinglePassDecoder(model, positions)
            if sampler is None
            else _IterativeDecoder(model, sampler, positions)
        )

    def _encode_image(self, image: NDArray, camera_index: NDArray) -> Float32Array:
        return self._vision_by_camera[camera_index[0]](image, camera_index)

    @torch.no_grad()
    def _predict_chunk(
        self, qpos: Float32Array, camera_tokens: Sequence[Float32Array], *sampling_inputs: NDArray
    ) -> Float32Array:
        model = self._model
        state = model.observation.state(model.qpos_normaliser(torch.from_numpy(qpos)))
        encoded = self._encoder(state.numpy(), np.concatenate(camera_tokens, axis=2))
        return self._decoder(encoded, *sampling_inputs)


class _SinglePassDecoder:
    """The model's `decode`, compiled once for each number of sampling inputs."""

    def __init__(self, model: ChunkModel, positions: Tensor) -> None:
        def decode(encoded: Tensor, *sampling_inputs: Tensor) -> Tensor:
            return model.decode(encoded, positions, *sampling_inputs)

        self._decoders = {
            count: CompiledModel(
                model.spec,
                ("decoder", count),
                partial(ExportSource, decode, [positions[None].clone(), *inputs]),
            )
            for count, inputs in _create_sampling_examples(model).items()
        }

    def __call__(self, encoded: Float32Array, *sampling_inputs: NDArray) -> Float32Array:
        return self._decoders[len(sampling_inputs)](encoded, *sampling_inputs)


class _IterativeDecoder:
    """One compiled step, run repeatedly. In one graph, each step would take seconds to load."""

    def __init__(self, model: ChunkModel, sampler: IterativeSampler, positions: Tensor) -> None:
        self._sampler = sampler
        encoded = positions[None].clone()

        def project_memory(encoded: Tensor) -> Tensor:
            layers = sampler.project_memory(encoded, positions)
            return torch.stack([torch.stack(keys_values) for keys_values in layers])

        def run_step(memory: Tensor, chunk: Tensor, time: Tensor, *prefix: Tensor) -> Tensor:
            layers = [(keys, values) for keys, values in memory]
            return sampler.create_velocity_field(layers, *prefix)(chunk, time)

        def create_step_source(noise: Tensor, *prefix: Tensor) -> ExportSource:
            inputs = [project_memory(encoded), noise, torch.tensor(0.5), *prefix]
            return ExportSource(run_step, inputs, uses_autograd=bool(prefix))

        self._project_memory = CompiledModel(
            model.spec, "memory", partial(ExportSource, project_memory, [encoded])
        )
        self._steps = {
            count: CompiledModel(model.spec, ("step", count), partial(create_step_source, *inputs))
            for count, inputs in _create_sampling_examples(model).items()
        }

    def __call__(self, encoded: Float32Array, *sampling_inputs: NDArray) -> Float32Array:
        memory, run_step = self._project_memory(encoded), self._steps[len(sampling_inputs)]
        noise, *prefix = sampling_inputs

        def compute_velocity(chunk: Tensor, time: Tensor) -> Tensor:
            return torch.from_numpy(run_step(memory, chunk.numpy(), time.numpy(), *prefix))

        return self._sampler.sample(compute_velocity, torch.from_numpy(noise)).numpy()


def _create_sampling_examples(model: ChunkModel) -> dict[int, list[Tensor]]:
    """Return batched sampling inputs without a prefix and, if supported, with one, by count."""
    examples = [model.create_sampling_inputs(0)]
    if model.spec.takes_prefix:
        prefix = Prefix(np.zeros((1, model.action_size)), 1)
        examples.append(model.create_sampling_inputs(0, prefix))
    return {len(inputs): [values[None] for values in inputs] for inputs in examples}


def format_engine_name(bfloat16: Collection[str], int8: bool) -> str:
    """Return a name such as "openvino bf16 vision". Its second word is the lowest precision."""
    precisions = ["int8"] * int8 + ["bf16"] * bool(bfloat16) or ["fp32"]
    return " ".join(["openvino", *precisions, *(bfloat16 if len(bfloat16) == 1 else ())])
