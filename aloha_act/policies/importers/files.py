"""Locates a foreign checkpoint's weights file, and reads its tensors without running its code."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from aloha_act.common.errors import UserError
from aloha_act.policies.importers.weights import Weights

CONFIG_FILE = "config.json"  # LeRobot's
DEFAULT_WEIGHTS_FILES = ("policy_best.ckpt", "model.safetensors", "policy_last.ckpt")
WEIGHTS_SUFFIXES = {".ckpt", ".pt", ".pth", ".bin", ".safetensors"}
MAX_LISTED_FILES = 5
# The decoder's query embedding identifies an ACT state dict: the original's, or LeRobot's.
ORIGINAL_QUERY_KEY, LEROBOT_QUERY_KEY = "query_embed.weight", "decoder_pos_embed.weight"
WRAPPER_PATTERN = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # DataParallel and torch.compile
STATE_DICT_KEYS = ("model_state_dict", "state_dict", "model")  # precede others, such as an EMA's
MAX_NESTING_DEPTH = 3


def find_weights_file(source: Path) -> Path:
    """Resolve a weights file, its directory, or a directory of a LeRobot run above that."""
    if source.is_file():
        return find_weights_file(source.parent) if source.name == CONFIG_FILE else source
    for name in DEFAULT_WEIGHTS_FILES:
        if (source / name).is_file():
            return source / name
    children = sorted(source.iterdir()) if source.is_dir() else []
    candidates = [
        path
        for path in children
        if path.suffix in WEIGHTS_SUFFIXES and path.is_file() and "processor_step_" not in path.name
    ]
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        names = ", ".join(path.name for path in candidates[:MAX_LISTED_FILES])
        raise UserError(
            f"{source} has {len(candidates)} weights files, including {names}; "
            "give the path of one as SOURCE"
        )
    steps = [path for path in children if path.name.isdecimal()]
    steps.sort(key=lambda path: int(path.name), reverse=True)
    for directory in (source, source / "last", *steps):
        if (directory / "pretrained_model").is_dir():
            return find_weights_file(directory / "pretrained_model")
    if (source / "checkpoints").is_dir():
        return find_weights_file(source / "checkpoints")
    raise UserError(
        f"{source} is not a directory with policy_best.ckpt (original ACT) or model.safetensors "
        "(LeRobot), a LeRobot run, or a weights file"
    )


def read_tensors(path: Path) -> Weights:
    """Return the ACT state dict in `path`, in float32, with the network's keys under "model."."""
    with path.open("rb") as file:
        is_safetensors = path.suffix == ".safetensors" or file.read(10)[8:] == b'{"'
    tensors = _find_state_dict(load_file(path) if is_safetensors else _load_torch_file(path))
    if tensors is None:
        raise UserError(
            f"{path}: cannot import it: expected an ACT state dict, with the tensor "
            f"{ORIGINAL_QUERY_KEY} (original ACT) or {LEROBOT_QUERY_KEY} (LeRobot)"
        )
    return tensors


class _Placeholder:
    """Replaces each class or function that a pickle names, and discards its arguments."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _load_torch_file(path: Path) -> object:
    """Load tensors and containers. Other objects, such as training arguments, are discarded."""
    serialization = torch.serialization
    try:
        is_archive = zipfile.is_zipfile(path)
        names = serialization.get_unsafe_globals_in_checkpoint(path) if is_archive else []
        with serialization.safe_globals([(_Placeholder, name) for name in names]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # a corrupt pickle can raise anything; torch suggests an unsafe load
        raise UserError(f"{path}: it is damaged, or contains objects other than tensors") from None


def _find_state_dict(content: Any, depth: int = 0) -> Weights | None:
    if not isinstance(content, Mapping) or depth > MAX_NESTING_DEPTH:
        return None
    tensors = {
        WRAPPER_PATTERN.sub("", str(name)): value
        for name, value in content.items()
        if isinstance(value, torch.Tensor)
    }
    for name in tensors:
        if name.endswith((ORIGINAL_QUERY_KEY, LEROBOT_QUERY_KEY)):
            prefix = name.removesuffix(ORIGINAL_QUERY_KEY).removesuffix(LEROBOT_QUERY_KEY)
            return {
                f"model.{key.removeprefix(prefix)}"
                if key.startswith(prefix)
                else key: tensor.float()
                for key, tensor in tensors.items()
            }
    for key in sorted(content, key=lambda key: key not in STATE_DICT_KEYS):
        if state_dict := _find_state_dict(content[key], depth + 1):
            return state_dict
    return None
