"""Streams one episode to HDF5."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from aloha_act.common.choices import ImageFormat
from aloha_act.common.filesystem import create_write_error
from aloha_act.common.images import decode_jpeg
from aloha_act.datasets import schema
from aloha_act.datasets.journal import JournaledFile
from aloha_act.datasets.schema import OUTCOME_BYTES, UNBOUNDED_SPAN, Driver, Outcome, TimeSpan
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.rig import Rig
from aloha_act.robot.state import Frame, Observation

BLOCK_DURATION_S = 0.5  # of the rows that are buffered and then written together
FLAG_BYTES = 256
INDEX_CACHE_BYTES = 1 << 17


@dataclass(frozen=True)
class Row:
    """One tick of an episode. `action` and `command` have the shape (action_size,)."""

    observation: Observation
    action: Float64Array  # the leaders' positions; in a rollout, the command
    leader_stamps_ns: tuple[int, ...]  # one for each joint group
    command: Float64Array  # the followers' setpoint, after the limits
    is_takeover: bool = False


class EpisodeWriter:
    """Appends rows to a new file, which stays valid as of the last `commit` after any crash.

    A failed write raises `UserError`, and closes the writer.
    """

    def __init__(
        self,
        path: Path,
        rig: Rig,
        images: ImageFormat = "jpeg",
        seed: int | None = None,
        driver: Driver = "leaders",
        prompt: str = "",
    ) -> None:
        description = rig.description
        self.row_count = 0
        self.block_row_count = description.to_ticks(BLOCK_DURATION_S)
        self._image_format, self._driver = images, driver
        self._pending: defaultdict[str, list[Any]] = defaultdict(list)
        self._datasets: dict[str, h5py.Dataset] = {}
        self._last_frames: dict[str, tuple[int, tuple[int, int]]] = {}  # stamp and span, by camera
        self._flag_indices: dict[str, int] = {}
        self._path = path
        try:
            self._journaled_file = JournaledFile(path)
        except OSError as error:
            raise create_write_error(path, error) from None
        # Chunks and their indices are written once, so caches of them would only grow.
        self._file = h5py.File(self._journaled_file, "w", rdcc_nbytes=0)
        cache = self._file.id.get_mdc_config()
        cache.initial_size = cache.min_size = cache.max_size = INDEX_CACHE_BYTES
        self._file.id.set_mdc_config(cache)
        self._file.attrs.update(
            format_version=schema.select_format_version(description),
            sim=rig.simulation is not None,
            description=description.model_dump_json(),
            rate_hz=rig.rate_hz,
            joint_names=description.joint_names,
            gripper="calibrated",
            action_shift=0,
            driver=driver,
            prompt=prompt,
            rig=rig.model_dump_json(),
            **({} if seed is None else {"seed": seed}),
        )
        for name in (schema.QPOS, schema.QVEL, schema.EFFORT):
            self._create_dataset(name, "f4", description.state_size)
        for name in (schema.ACTION, schema.COMMAND):
            self._create_dataset(name, "f4", description.action_size)
        self._create_dataset(schema.BY_OPERATOR, "?")
        self._create_dataset(schema.STATE_STAMPS, "i8")
        self._create_dataset(schema.LEADER_STAMPS, "i8", len(description.groups))
        for name, camera in rig.cameras.items():
            self._create_dataset(f"{schema.FRAME_STAMPS}/{name}", "i8")
            if images == "raw":
                shape = camera.height, camera.width, 3
                self._create_dataset(f"{schema.RAW_IMAGES}/{name}", "u1", *shape, chunk_length=1)
            else:
                self._create_dataset(f"{schema.JPEG_BYTES}/{name}", "u1", chunk_length=1 << 16)
                self._create_dataset(f"{schema.JPEG_SPANS}/{name}", "i8", 2)
        self._create_dataset(schema.FLAGS, f"S{FLAG_BYTES}", chunk_length=4)
        self._create_dataset(schema.FLAG_SPANS, "i8", 3)
        self._file[schema.ROWS] = 0
        self._file[schema.OUTCOME] = np.array("interrupted", f"S{OUTCOME_BYTES}")

    def append(self, row: Row) -> None:
        state = row.observation.state
        self._pending[schema.QPOS].append(state.qpos)
        self._pending[schema.QVEL].append(state.qvel)
        self._pending[schema.EFFORT].append(state.effort)
        self._pending[schema.ACTION].append(row.action)
        self._pending[schema.COMMAND].append(row.command)
        self._pending[schema.BY_OPERATOR].append(row.is_takeover or self._driver == "leaders")
        self._pending[schema.STATE_STAMPS].append(state.stamp_ns)
        self._pending[schema.LEADER_STAMPS].append(row.leader_stamps_ns)
        for camera, frame in row.observation.frames.items():
            self._append_frame(camera, frame)
        self.row_count += 1
        if self.row_count % self.block_row_count == 0:
            self._write_pending()
            if self._journaled_file.error:
                self.commit()  # raises, so that no more rows accumulate in memory

    def add_flag(self, reason: str, span: TimeSpan = UNBOUNDED_SPAN) -> None:
        """Flag the rows whose stamps are in `span`. A `reason` may have several spans."""
        if reason not in self._flag_indices:
            self._flag_indices[reason] = len(self._flag_indices)
            self._pending[schema.FLAGS].append(reason.encode()[:FLAG_BYTES])
        self._pending[schema.FLAG_SPANS].append((self._flag_indices[reason], *span))

    def truncate(self, row_count: int) -> None:
        """Keep only the first `row_count` rows. Nothing can be appended afterwards."""
        self.row_count = row_count
        self._write_pending()
        for name, dataset in self._datasets.items():
            if name.startswith(schema.JPEG_BYTES):
                spans = self._datasets[name.replace(schema.JPEG_BYTES, schema.JPEG_SPANS, 1)]
                dataset.resize(spans[row_count - 1, 1] if row_count else 0, axis=0)
            elif name not in (schema.FLAGS, schema.FLAG_SPANS):
                dataset.resize(row_count, axis=0)

    def commit(self) -> None:
        """Make all appended rows durable."""
        self._write_pending()
        self._file.flush()
        self._commit_journal()

    def close(self, outcome: Outcome) -> None:
        self._write_pending()
        self._file[schema.OUTCOME][()] = outcome.encode()
        self._file.close()
        self._commit_journal()
        self._journaled_file.close()

    def close_without_commit(self) -> None:
        """Close the file, and leave it as of the last commit."""
        self._file.close()
        self._journaled_file.close()

    def _commit_journal(self) -> None:
        try:
            self._journaled_file.commit()
        except OSError as error:
            self.close_without_commit()
            raise create_write_error(self._path, error) from None

    def _append_frame(self, camera: str, frame: Frame) -> None:
        self._pending[f"{schema.FRAME_STAMPS}/{camera}"].append(frame.stamp_ns)
        if self._image_format == "raw":
            self._pending[f"{schema.RAW_IMAGES}/{camera}"].append(decode_jpeg(frame.value))
            return
        stamp_ns, span = self._last_frames.get(camera, (None, (0, 0)))
        if frame.stamp_ns != stamp_ns:  # rows that share a frame share its bytes
            span = span[1], span[1] + len(frame.value)
            self._pending[f"{schema.JPEG_BYTES}/{camera}"].append(np.frombuffer(frame.value, "u1"))
            self._last_frames[camera] = frame.stamp_ns, span
        self._pending[f"{schema.JPEG_SPANS}/{camera}"].append(span)

    def _create_dataset(
        self, name: str, dtype: str, *row_shape: int, chunk_length: int = 128
    ) -> None:
        self._datasets[name] = self._file.create_dataset(
            name,
            (0, *row_shape),
            dtype,
            maxshape=(None, *row_shape),
            chunks=(chunk_length, *row_shape),
        )

    def _write_pending(self) -> None:
        for name, items in self._pending.items():
            block = np.concatenate(items) if name.startswith(schema.JPEG_BYTES) else np.array(items)
            dataset = self._datasets[name]
            dataset.resize(len(dataset) + len(block), axis=0)
            dataset[-len(block) :] = block
        self._pending.clear()
        self._file[schema.ROWS][()] = self.row_count


def change_outcome(path: Path, outcome: Outcome) -> None:
    """Overwrite the outcome of a closed episode file.

    A single small write cannot corrupt the file, and is not blocked by a reader's HDF5 lock.
    """
    try:
        with h5py.File(path, "r") as file:
            offset = file[schema.OUTCOME].id.get_offset()
        with path.open("rb+", buffering=0) as raw_file:
            os.pwrite(raw_file.fileno(), outcome.encode().ljust(OUTCOME_BYTES, b"\0"), offset)
            os.fdatasync(raw_file.fileno())
    except OSError as error:
        raise create_write_error(path, error) from None
