"""Saves and loads checkpoints: directories with the weights as safetensors and the spec as JSON."""

import hashlib
import pkgutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import atomic_write
from aloha_act.policies.model import ChunkModel
from aloha_act.policies.registry import POLICY_TYPES
from aloha_act.policies.spec import (
    SPEC_FILE,
    WEIGHTS_FILE,
    PolicySpec,
    get_checkpoint_path,
    read_spec,
)


def check_destination(directory: Path) -> None:
    """Raise UserError if no checkpoint can be saved as `directory`. Call it before training."""
    try:
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise UserError(f"{directory} already exists; choose another name or remove it")
        ancestor = next(parent for parent in directory.resolve().parents if parent.exists())
        tempfile.TemporaryFile(dir=ancestor).close()
    except OSError as error:
        raise UserError(f"{directory}: cannot write there: {error.strerror}") from None


def save_checkpoint(model: ChunkModel, directory: Path) -> None:
    """Create `directory` atomically. It must be absent or empty."""
    check_destination(directory)
    state = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    weights = safetensors.torch.save(state)
    digest = hashlib.sha256(weights).hexdigest()
    spec = model.spec.model_copy(
        update={"format_version": model.spec.select_format_version(), "weights_sha256": digest}
    )
    with atomic_write(directory.resolve()) as temporary_path:
        temporary_path.mkdir()
        (temporary_path / WEIGHTS_FILE).write_bytes(weights)
        (temporary_path / SPEC_FILE).write_bytes(f"{spec.model_dump_json(indent=2)}\n".encode())


def load_model(name_or_path: str | Path) -> ChunkModel:
    """Return a checkpoint's model, on the CPU and in evaluation mode."""
    spec, path = read_spec(name_or_path), get_checkpoint_path(name_or_path) / WEIGHTS_FILE
    try:
        state = safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path}: the checkpoint is damaged: {error}") from None
    return build_model(spec, state, source=path)


def create_model(spec: PolicySpec) -> ChunkModel:
    """Return a randomly initialized model of the spec's policy type."""
    return pkgutil.resolve_name(POLICY_TYPES[spec.policy_type].model)(spec)


def build_model(spec: PolicySpec, state: Mapping[str, Tensor], source: Path) -> ChunkModel:
    """Return a model with the weights in `state`, after validating them. Errors name `source`."""
    mismatch = f"{source}: the weights do not fit the architecture"
    # Checked before gigabytes are allocated for a model that the file cannot fill.
    encoder_only = not POLICY_TYPES[spec.policy_type].has_transformer_decoder
    min_count = spec.architecture.count_transformer_weights(encoder_only)
    if (count := sum(map(Tensor.numel, state.values()))) < min_count:
        raise UserError(f"{mismatch}: {count:,} are too few, expected at least {min_count:,}")
    model = create_model(spec)
    expected = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    found = {name: tuple(tensor.shape) for name, tensor in state.items()}
    for name in expected | found:
        if expected.get(name) != found.get(name):
            raise UserError(
                f"{mismatch}: {name} is {found.get(name, 'absent')}, "
                f"expected {expected.get(name, 'absent')}"
            )
        if not state[name].isfinite().all():
            raise UserError(f"{source}: {name} has values that are not finite")
    model.load_state_dict(state)
    return model.eval()
