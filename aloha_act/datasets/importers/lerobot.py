"""Reads the episodes of a LeRobotDataset v2.0, v2.1 or v3.0."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from aloha_act.common.errors import UserError
from aloha_act.datasets import schema
from aloha_act.datasets.annotations import compute_fingerprint
from aloha_act.datasets.gripper_units import MAX_WIDTH_M, OPENING_RANGE
from aloha_act.datasets.importers import lerobot_metadata as metadata
from aloha_act.datasets.importers.lerobot_columns import ACTION, STATE, map_columns
from aloha_act.datasets.importers.lerobot_frames import convert_image_cell, iterate_video_jpegs
from aloha_act.datasets.importers.lerobot_metadata import EpisodeRecord, translate_read_errors
from aloha_act.datasets.importers.writer import SourceEpisode
from aloha_act.datasets.schema import ValueConventions
from aloha_act.datasets.variants import BASE_ACTION, Float32Array
from aloha_act.robot.description import RobotDescription
from aloha_act.robot.joints import ARM

OPTIONAL_TABLES = {"observation.velocity": schema.QVEL, "observation.effort": schema.EFFORT}
TABLE_BATCH_ROWS = 4096
IMAGE_BATCH_ROWS = 8
MAX_PERIOD_ERROR = 0.1  # of the median timestamp step, as a fraction of 1 / fps
MAX_ARM_RAD = 2 * np.pi
# ACT's simulator starts exactly here. These are not multiples of a real encoder's resolution.
SIMULATOR_START_POSE = (0.0, -0.96, 1.16, 0.0, -0.3, 0.0)


class LeRobotSource:
    """Validates the metadata and the joint tables when created, one data file at a time."""

    def __init__(self, root: Path, rate_hz: float | None, log: Callable[[str], None]) -> None:
        """Raise UserError if the dataset is invalid, or if `rate_hz` differs from its `fps`."""
        self._root, self._info_path = root, root / schema.LEROBOT_INFO_PATH
        self._info = info = metadata.read_json(metadata.DatasetInfo, self._info_path)
        stored = None
        if (conventions_path := root / schema.LEROBOT_CONVENTIONS_PATH).exists():
            stored = metadata.read_json(ValueConventions, conventions_path)
        try:
            self._columns = map_columns(info, stored.description if stored else None, log)
            self._camera_keys = _name_cameras(info.camera_keys)
        except ValueError as error:
            raise UserError(f"{self._info_path}: {error}") from None
        if rate_hz not in (None, info.fps):
            raise UserError(f"{self._info_path}: fps is {info.fps:g}, but --rate is {rate_hz:g}")
        description = RobotDescription(groups=self._columns.groups, rate_hz=info.fps)
        self._tasks = metadata.read_tasks(root, info)
        self._records = {
            f"episode_{record.index}.hdf5": record
            for record in metadata.read_episode_records(root, info)
            if record.row_count
        }
        self._rows: dict[int, range] = {}  # in its data file, by episode index
        summaries = self._scan_data_files()
        self._conventions = (
            stored.model_copy(update={"description": description})
            if stored
            else self._infer_conventions(description, summaries, log)
        )

    @property
    def names(self) -> list[str]:
        return [*self._records]

    @contextmanager
    def open_episode(self, name: str) -> Iterator[SourceEpisode]:
        record, columns, features = self._records[name], self._columns, self._info.features
        optional_keys = [
            key
            for key in OPTIONAL_TABLES
            if key in features and features[key].shape == features[STATE].shape
        ]
        keys = [STATE, ACTION, "timestamp", "task_index", *optional_keys]
        keys += [BASE_ACTION] if BASE_ACTION in features else []
        with translate_read_errors(record.data_path):
            table = pa.Table.from_batches(self._iterate_batches(record, keys, TABLE_BATCH_ROWS))
            stored_action = self._read_matrix(table, ACTION)
            tables = {
                schema.QPOS: self._read_matrix(table, STATE)[:, columns.state],
                schema.ACTION: stored_action[:, columns.action],
            }
            for key in optional_keys:
                tables[OPTIONAL_TABLES[key]] = self._read_matrix(table, key)[:, columns.state]
            if BASE_ACTION in keys:
                tables[BASE_ACTION] = self._read_matrix(table, BASE_ACTION)
            elif columns.base_action:
                tables[BASE_ACTION] = stored_action[:, columns.base_action]
            timestamps_s = _read_vector(table, "timestamp").astype(float)
            self._check_timestamps(record, timestamps_s)
            prompt = self._join_tasks(_read_vector(table, "task_index").tolist())
        jpegs = {
            camera: iterate_video_jpegs(record.videos[key], timestamps_s, self._info.fps)
            if key in record.videos
            else self._iterate_image_jpegs(record, key)
            for camera, key in self._camera_keys.items()
        }
        digest = hashlib.sha256(repr((self._conventions, prompt, [*jpegs])).encode())
        for values in (*tables.values(), timestamps_s):
            digest.update(values.tobytes())
        for key in self._camera_keys.values():
            path = record.videos[key].path if key in record.videos else record.data_path
            with translate_read_errors(path):
                digest.update(compute_fingerprint(path).encode())
        origin = f"LeRobot {self._info.codebase_version}"
        yield SourceEpisode(origin, self._conventions, tables, jpegs, digest.hexdigest(), prompt)

    def _scan_data_files(self) -> Float32Array:
        """Locate each episode's rows, and return its first, lowest and highest state (N, 3, J)."""
        records_by_path = defaultdict(list)
        for record in self._records.values():
            records_by_path[record.data_path].append(record)
        summaries = []
        for path, records in records_by_path.items():
            with metadata.open_parquet(path) as file:
                table = file.read(["episode_index", STATE], use_threads=False)
                episode_indices = _read_vector(table, "episode_index")
                qpos = self._read_matrix(table, STATE)[:, self._columns.state]
                for record in records:
                    rows = np.flatnonzero(episode_indices == record.index)
                    if len(rows) != record.row_count or rows[-1] - rows[0] >= len(rows):
                        raise ValueError(
                            f"episode {record.index} has {len(rows)} rows, "
                            f"expected {record.row_count} consecutive ones"
                        )
                    self._rows[record.index] = range(rows[0], rows[-1] + 1)
                    # Quantiles, because a failed servo read gives a value of any size.
                    bounds = np.quantile(np.nan_to_num(qpos[rows]), [0.05, 0.95], axis=0)
                    summaries.append([qpos[rows[0]], *bounds])
        if not summaries:
            raise UserError(f"{self._root}: every episode is empty")
        return np.array(summaries, np.float32)

    def _infer_conventions(
        self, description: RobotDescription, summaries: Float32Array, log: Callable[[str], None]
    ) -> ValueConventions:
        """Return `legacy` grippers if the values are as ALOHA's software records them.

        Otherwise raise UserError, since converting them needs constants that are not stored.
        """
        arms = np.stack(
            [summaries[..., columns][..., ARM] for columns in description.columns.values()]
        )
        if (max_angle := np.abs(arms[:, :, 1:]).max()) > MAX_ARM_RAD:
            raise UserError(
                f"{self._info_path}: arm joints reach {max_angle:.4g}, expected radians. LeRobot's "
                "former ALOHA driver recorded degrees, and the dataset stores neither that "
                "driver's joint calibration nor its gripper unit"
            )
        grippers = summaries[:, 1:, description.gripper_indices]
        low, high = grippers.min(), grippers.max()
        is_aloha = "aloha" in (self._info.robot_type or "").lower()
        is_normalized = OPENING_RANGE[0] <= low and high <= OPENING_RANGE[1]
        if not is_normalized or (high < MAX_WIDTH_M and not is_aloha):
            raise UserError(
                f"{self._info_path}: the grippers span {low:.3g} to {high:.3g}, expected 0 "
                "(closed) to 1 (open). The dataset does not store the gripper unit, or the "
                "values for closed and open"
            )
        is_simulated = np.allclose(arms[:, :, 0], SIMULATOR_START_POSE, rtol=0, atol=1e-6)
        log(
            "Reading the episodes as simulated: all have the exact start pose of ACT's simulator."
            if is_simulated
            else f"The grippers span {low:.2f} to {high:.2f}, and are read as `legacy` values."
        )
        look = "gym" if is_simulated else None
        return ValueConventions(
            description=description, gripper="legacy", sim=is_simulated, look=look
        )

    def _iterate_batches(
        self, record: EpisodeRecord, keys: Sequence[str], batch_rows: int
    ) -> Iterator[pa.RecordBatch]:
        """Yield the episode's rows of the columns `keys`, from only the row groups with any."""
        rows = self._rows[record.index]
        with metadata.open_parquet(record.data_path) as file:
            sizes = [
                file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)
            ]
            starts = np.cumsum([0, *sizes])
            first, last = np.searchsorted(starts, [rows[0], rows[-1]], "right") - 1
            start = int(starts[first])
            groups = range(first, last + 1)
            for batch in file.iter_batches(batch_rows, groups, keys, use_threads=False):
                if start + len(batch) > rows.start:
                    yield batch[max(0, rows.start - start) : rows.stop - start]
                if (start := start + len(batch)) >= rows.stop:
                    return

    def _iterate_image_jpegs(self, record: EpisodeRecord, key: str) -> Iterator[bytes]:
        with translate_read_errors(record.data_path):
            for batch in self._iterate_batches(record, [key], IMAGE_BATCH_ROWS):
                for cell in batch[key].to_pylist():
                    yield convert_image_cell(cell, self._root)

    def _read_matrix(self, table: pa.Table, key: str) -> Float32Array:
        column, shape = table[key].combine_chunks(), (len(table), *self._info.features[key].shape)
        values = _read_vector(table, key)
        if not pa.types.is_nested(column.type) or values.size != np.prod(shape):
            raise ValueError(f"'{key}' has {values.size} values, expected the shape {shape}")
        return values.astype(np.float32).reshape(shape)

    def _check_timestamps(self, record: EpisodeRecord, timestamps_s: NDArray[Any]) -> None:
        steps_s = np.diff(timestamps_s)
        if not (np.isfinite(timestamps_s).all() and (steps_s > 0).all()):
            raise ValueError(f"the timestamps of episode {record.index} do not increase")
        if len(steps_s):
            period_s = np.median(steps_s)
            if abs(period_s * self._info.fps - 1) > MAX_PERIOD_ERROR:
                raise UserError(
                    f"{record.data_path}: the timestamps of episode {record.index} give "
                    f"{1 / period_s:.3g} Hz, but fps is {self._info.fps:g} in {self._info_path}"
                )

    def _join_tasks(self, task_indices: list[int]) -> str:
        """Return the distinct task texts of an episode's rows, in order."""
        if unknown := {*task_indices} - {*self._tasks}:
            raise ValueError(f"task_index {min(unknown)} is not among the dataset's tasks")
        return "; ".join(self._tasks[index] for index in dict.fromkeys(task_indices))


def _read_vector(table: pa.Table, key: str) -> NDArray[Any]:
    """Return all values of a column of numbers, or of lists of numbers."""
    column = table[key].combine_chunks()
    return (column.flatten() if hasattr(column, "flatten") else column).to_numpy(False)


def _name_cameras(keys: list[str]) -> dict[str, str]:
    """Return the feature keys by camera name, such as `top` for `observation.images.top`."""
    names = (re.sub(r"^observation\.(images?\.)?", "", key) for key in keys)
    cameras = {re.sub(r"\W", "_", name): key for name, key in zip(names, keys, strict=True)}
    if len(cameras) < len(keys) or "" in cameras:
        raise ValueError(f"the camera features {keys} do not give distinct camera names")
    return cameras
