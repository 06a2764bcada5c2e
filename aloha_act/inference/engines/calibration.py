"""Writes and reads a checkpoint's int8 calibration, a third file in its directory."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch

from aloha_act.common.cpu_features import has_cpu_bfloat16
from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import atomic_write
from aloha_act.common.images import Image
from aloha_act.inference.engines.base import CpuEngine, Engine, Float32Array
from aloha_act.inference.engines.int8 import ActivationStatistics, measure_activations
from aloha_act.inference.engines.openvino_engine import OpenVinoEngine
from aloha_act.inference.engines.selection import choose_engine, list_engine_candidates
from aloha_act.inference.source import INT8_FILE, check_precision, format_quantization_advice
from aloha_act.policies.model import ChunkModel
from aloha_act.policies.observation import pad_to_common_shape

Sample = tuple[Float32Array, Sequence[Image]]  # qpos and frames, as an `Engine` takes them
log = logging.getLogger(__name__)


class Int8Error(NamedTuple):
    """The absolute error against float32 over whole chunks, in rad."""

    mean: float
    largest: float


def calibrate_int8(
    model: ChunkModel,
    checkpoint_directory: Path,
    calibration_samples: Sequence[Sample],
    test_samples: Sequence[Sample],
) -> Int8Error:
    """Store the statistics of `calibration_samples`, and return the error on `test_samples`."""
    batches = (
        (torch.tensor(qpos)[None], torch.tensor(np.stack(pad_to_common_shape(frames)))[None])
        for qpos, frames in calibration_samples
    )
    statistics = measure_activations(model, batches)
    engine = _create_engine(model, statistics)
    reference = choose_engine(model, list_engine_candidates("fp32"))
    noise = [values.numpy() for values in model.create_sampling_inputs(seed=0)]
    errors = np.abs(
        [engine(*sample, *noise) - reference(*sample, *noise) for sample in test_samples]
    )
    metadata = {"weights_sha256": model.spec.weights_sha256, "engine": engine.name}
    with atomic_write(checkpoint_directory / INT8_FILE) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(statistics, metadata))
    return Int8Error(float(errors.mean()), float(errors.max()))


def load_int8_engine(model: ChunkModel, checkpoint_directory: Path) -> Engine:
    """Return the int8 engine or, with a warning, the torch engine if OpenVINO fails.

    Raises `UserError` if the calibration is missing, corrupt or for other weights.
    """
    path = checkpoint_directory / INT8_FILE
    advice = format_quantization_advice(checkpoint_directory)
    check_precision(checkpoint_directory, "int8")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        statistics = safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is damaged ({error}); {advice}") from None
    if (digest := metadata.get("weights_sha256", "")) != model.spec.weights_sha256:
        raise UserError(
            f"{path} was calibrated for other weights: weights_sha256 is '{digest[:12]}', "
            f"expected '{model.spec.weights_sha256[:12]}'; {advice}"
        )
    try:
        engine = _create_engine(model, statistics)
    except Exception as error:  # in the import, the export or the compilation
        log.warning("Using %s, since the int8 engine failed: %s", CpuEngine.name, error)
        return CpuEngine(model)
    if (calibrated_name := metadata["engine"]) != engine.name:
        log.warning(
            "The int8 error was measured on %s, but the engine is %s; %s",
            calibrated_name,
            engine.name,
            advice,
        )
    return engine


def _create_engine(model: ChunkModel, statistics: ActivationStatistics) -> Engine:
    return OpenVinoEngine(model, ["vision", "encoder"] if has_cpu_bfloat16() else [], statistics)
