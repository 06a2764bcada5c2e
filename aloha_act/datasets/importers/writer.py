"""Writes one imported episode: this package's layout, without a rig and without stamps."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Any

import h5py
import numpy as np

from aloha_act.common.filesystem import atomic_write
from aloha_act.datasets import schema
from aloha_act.datasets.journal import JournaledFile
from aloha_act.datasets.schema import ValueConventions
from aloha_act.datasets.variants import Float32Array

JPEG_QUALITY = 90
BLOCK_ROW_COUNT = 32  # of the frames that are buffered and then written together
FINGERPRINT = "import_fingerprint"  # a root attribute that identifies the source episode


class ImportCancelledError(Exception):
    """The import was interrupted while this episode was being written."""


@dataclass(frozen=True)
class SourceEpisode:
    """An episode to import. Its frames are decoded only while `jpegs` are iterated."""

    origin: str  # the source's format, such as "LeRobot v3.0"
    conventions: ValueConventions
    tables: Mapping[str, Float32Array]  # by HDF5 path
    jpegs: Mapping[str, Iterator[bytes]]  # one for each row, by camera
    fingerprint: str  # equal only if the source episode and the import's options are unchanged
    prompt: str = ""
    action_shift: int = 0
    seed: int | None = None
    outcome: str = "kept"


def read_fingerprint(path: Path) -> str | None:
    """Return the fingerprint of an imported episode, or None for any other file."""
    try:
        with h5py.File(path, "r") as file:
            return file.attrs.get(FINGERPRINT)
    except OSError:
        return None


def write_episode(episode: SourceEpisode, path: Path, cancel_event: Event) -> None:
    """Create `path` atomically. Raise ImportCancelledError once `cancel_event` is set."""
    # HDF5 cannot continue after a failed write, which `JournaledFile` defers to `commit`.
    with atomic_write(path) as temporary_path, closing(JournaledFile(temporary_path)) as storage:
        with h5py.File(storage, "w", rdcc_nbytes=0) as file:
            file.attrs.update(_create_attributes(episode))
            for hdf5_path, table in episode.tables.items():
                file[hdf5_path] = table
            file[schema.ROWS] = len(episode.tables[schema.QPOS])
            file[schema.OUTCOME] = np.array(episode.outcome, f"S{schema.OUTCOME_BYTES}")
            file.create_group(schema.JPEG_SPANS, track_order=True)  # the order of the cameras
            for camera, jpegs in episode.jpegs.items():
                for _ in _write_blocks(file, camera, jpegs):
                    if storage.error:
                        raise storage.error
                    if cancel_event.is_set():
                        raise ImportCancelledError
        storage.commit()


def _create_attributes(episode: SourceEpisode) -> dict[str, Any]:
    conventions = episode.conventions
    attributes = {
        "format_version": schema.IMPORTED_FORMAT_VERSION,
        schema.IMPORTED_FROM: episode.origin,
        FINGERPRINT: episode.fingerprint,
        "description": conventions.description.model_dump_json(),
        "rate_hz": conventions.description.rate_hz,
        "joint_names": conventions.description.joint_names,
        "gripper": conventions.gripper,
        "sim": conventions.sim,
        "look": conventions.look,
        "action_shift": episode.action_shift,
        "prompt": episode.prompt.replace("\0", ""),
        "seed": episode.seed,
    }
    return {name: value for name, value in attributes.items() if value is not None}


def _write_blocks(file: h5py.File, camera: str, jpegs: Iterable[bytes]) -> Iterator[None]:
    """Write a camera's frames, and yield after each block."""
    dataset = file.create_dataset(
        f"{schema.JPEG_BYTES}/{camera}", (0,), "u1", maxshape=(None,), chunks=(1 << 16,)
    )
    offsets, jpegs = [0], iter(jpegs)
    while block := list(islice(jpegs, BLOCK_ROW_COUNT)):
        start = offsets[-1]
        for jpeg in block:
            offsets.append(offsets[-1] + len(jpeg))
        dataset.resize(offsets[-1], axis=0)
        dataset[start:] = np.frombuffer(b"".join(block), "u1")
        yield
    file[f"{schema.JPEG_SPANS}/{camera}"] = np.column_stack([offsets[:-1], offsets[1:]])
