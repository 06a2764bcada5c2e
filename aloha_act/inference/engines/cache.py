"""A disk cache of what is slow to derive from a checkpoint. Any entry may be deleted."""

import hashlib
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import torch

from aloha_act import policies
from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import atomic_write, get_cache_directory
from aloha_act.policies.registry import POLICY_TYPES
from aloha_act.policies.spec import PolicySpec

MAX_BYTES = 2 << 30
SUFFIX = ".compiled"
DIGEST_BYTES = hashlib.sha256().digest_size

log = logging.getLogger(__name__)


def get_or_create(spec: PolicySpec, key: object, create: Callable[[], bytes]) -> bytes:
    """Return the cached result of `create`, or call it and store the result.

    `key` is all that `create` depends on, besides the checkpoint, torch, NumPy and the source
    code of the engines and the model.
    """
    if not spec.weights_sha256:  # an unsaved model: nothing identifies its weights
        return create()
    source_hash = _hash_source_code(POLICY_TYPES[spec.policy_type].model.partition(":")[0])
    identity = repr((spec.model_dump_json(), source_hash, torch.__version__, np.__version__, key))
    path = get_cache_directory() / f"{hashlib.sha256(identity.encode()).hexdigest()}{SUFFIX}"
    with suppress(OSError), path.open("rb") as file:
        digest, content = file.read(DIGEST_BYTES), file.read()
        if hashlib.sha256(content).digest() == digest:
            with suppress(OSError):
                os.utime(path)
            return content
    content = create()
    try:
        _write_entry(path, content)
    except (OSError, UserError) as error:
        log.warning("Cannot cache a compiled model: %s", error)
    return content


def _write_entry(path: Path, content: bytes) -> None:
    """Write `content` after its digest, then evict the least recently used entries."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(hashlib.sha256(content).digest() + content)
    with suppress(FileNotFoundError):  # another process is evicting too
        free_bytes = MAX_BYTES
        entries = path.parent.glob(f"*{SUFFIX}")
        for entry in sorted(entries, key=lambda entry: -entry.stat().st_mtime_ns):
            if (free_bytes := free_bytes - entry.stat().st_size) < 0:
                entry.unlink()


@cache
def _hash_source_code(model_module: str) -> str:
    """Hash the engines, the policies package, and `model_module`, which may be a third party's."""
    directories = Path(__file__).parent, Path(policies.__file__).parent
    paths = {path for directory in directories for path in directory.glob("*.py")}
    if model_file := getattr(sys.modules.get(model_module), "__file__", None):
        paths.add(Path(model_file))
    sources = (path.read_bytes() for path in sorted(paths) if path.is_file())
    return hashlib.sha256(b"".join(sources)).hexdigest()
