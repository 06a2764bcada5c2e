"""Selects the fastest engine that agrees, on this machine, with torch's float32 on the CPU."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from aloha_act.common.cpu_features import has_cpu_bfloat16
from aloha_act.common.images import Image, resize_image
from aloha_act.inference.engines.base import CpuEngine, CudaEngine, Engine, Float32Array
from aloha_act.inference.engines.cache import get_or_create
from aloha_act.inference.engines.openvino_engine import OpenVinoEngine
from aloha_act.policies.chunk import Prefix
from aloha_act.policies.model import ChunkModel

MAX_MEAN_ERROR = 0.0015  # rad, one encoder count
MAX_ERROR = 0.01  # rad

EngineFactory = Callable[[ChunkModel], Engine]
log = logging.getLogger(__name__)


def list_engine_candidates(precision: str) -> list[EngineFactory]:
    """Return the engines that may be faster than torch on this machine's CPU, fastest first."""
    candidates: list[EngineFactory] = []
    if torch.cuda.is_available():
        half_options = [True, False] if precision == "auto" else [False]
        candidates += [partial(CudaEngine, half=half) for half in half_options]
    # OpenVINO would emulate bfloat16 on any CPU with AVX-512, slower than float32.
    if precision == "auto" and has_cpu_bfloat16():
        part_options = (["vision", "encoder"], ["vision"])
        candidates += [partial(OpenVinoEngine, bfloat16=parts) for parts in part_options]
    return [*candidates, OpenVinoEngine]


def create_probe_inputs(model: ChunkModel, count: int) -> list[tuple[Any, ...]]:
    """Return `count` deterministic argument tuples for an `Engine`.

    qpos has the training data's mean and standard deviation, and the frames are upsampled noise.
    Every second tuple has a prefix, if the model takes one.
    """
    generator, spec = np.random.default_rng(0), model.spec

    def sample_qpos() -> Float32Array:
        normalized = torch.from_numpy(generator.standard_normal(model.state_size, np.float32))
        return model.qpos_normaliser.unnormalize(normalized).numpy()

    def sample_frames() -> list[Image]:
        return [
            resize_image(generator.integers(0, 256, (12, 16, 3), np.uint8), *size)
            for size in spec.image_sizes.values()
        ]

    def create_sampling_inputs(seed: int) -> list[Float32Array]:
        actions = np.tile(model.action_normaliser.mean.numpy(), (spec.chunk_size // 2, 1))
        prefix = Prefix(actions, 2) if spec.takes_prefix and seed % 2 else None
        return [values.numpy() for values in model.create_sampling_inputs(seed, prefix)]

    return [
        (sample_qpos(), sample_frames(), *create_sampling_inputs(seed)) for seed in range(count)
    ]


def choose_engine(model: ChunkModel, candidates: Sequence[EngineFactory]) -> Engine:
    """Return the first candidate that runs and is within the error limits, or else `CpuEngine`.

    Each skipped candidate is logged as a warning.
    """
    reference = CpuEngine(model)
    probes = create_probe_inputs(model, count=3)
    expected_bytes = get_or_create(
        model.spec, "probes", lambda: np.array([reference(*probe) for probe in probes]).tobytes()
    )
    expected = np.frombuffer(expected_bytes, np.float32).reshape(len(probes), -1, model.action_size)
    for create_engine in candidates:
        try:
            engine = create_engine(model)
            errors = np.abs([engine(*probe) for probe in probes] - expected)
        except Exception as error:  # out of GPU memory, or a failed import, export or compilation
            log.warning("Skipping an engine that failed: %s: %s", type(error).__name__, error)
            continue
        if errors.mean() < MAX_MEAN_ERROR and errors.max() < MAX_ERROR:
            return engine
        log.warning(
            "Skipping %s: its error against float32 has mean %.4f rad and maximum %.4f rad, "
            "expected under %g and %g",
            engine.name,
            errors.mean(),
            errors.max(),
            MAX_MEAN_ERROR,
            MAX_ERROR,
        )
    return reference
