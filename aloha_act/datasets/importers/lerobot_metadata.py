"""Reads the `meta` directory of a LeRobotDataset v2.0, v2.1 or v3.0."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt
from pydantic_core import from_json

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import read_bounded
from aloha_act.common.settings import StoredMetadata, parse_stored_metadata
from aloha_act.datasets.schema import LEROBOT_INFO_PATH

MAX_JSON_BYTES = 256 << 20
PARQUET_BUFFER_BYTES = 1 << 20  # without a buffer, pyarrow loads a row group's whole column

Model = TypeVar("Model", bound=BaseModel)


class Feature(StoredMetadata):
    dtype: str
    shape: tuple[int, ...] = ()
    names: Any = None  # a list, a list in a list, or {"motors": a list}
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None


class DatasetInfo(StoredMetadata):
    codebase_version: Literal["v2.0", "v2.1", "v3.0"]
    storage_format: Literal["lerobot"] | None = None
    fps: float = Field(gt=0, le=1000)
    robot_type: str | None = None
    total_episodes: NonNegativeInt | None = None
    chunks_size: PositiveInt = 1000
    data_path: str
    video_path: str | None = None
    features: dict[str, Feature]

    @property
    def camera_keys(self) -> list[str]:
        """The video and image features, except depth maps."""
        return [
            key
            for key, feature in self.features.items()
            if feature.dtype in ("video", "image")
            and "depth" not in key
            and not any(
                name.endswith("is_depth_map") and value
                for name, value in (feature.info or feature.video_info or {}).items()
            )
        ]


@dataclass(frozen=True)
class VideoSegment:
    path: Path
    start_s: float = 0.0
    stop_s: float = float("inf")  # where the next episode begins


@dataclass(frozen=True)
class EpisodeRecord:
    index: int
    row_count: int
    data_path: Path
    videos: dict[str, VideoSegment]  # by feature key


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raise the errors of reading `path` as one UserError that names it."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"{path}: a required field is missing: {error}") from None
    except (OSError, ValueError, TypeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise UserError(f"{path}: cannot be read: {cause}") from None


@contextmanager
def open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    with translate_read_errors(path), path.open("rb") as file:
        yield pq.ParquetFile(file, buffer_size=PARQUET_BUFFER_BYTES, pre_buffer=False)


def read_json(model: type[Model], path: Path) -> Model:
    with translate_read_errors(path):
        return parse_stored_metadata(model, from_json(read_bounded(path, MAX_JSON_BYTES)), path)


def read_tasks(root: Path, info: DatasetInfo) -> dict[int, str]:
    """Return the task texts by `task_index`."""
    path = root / ("meta/tasks.parquet" if info.codebase_version == "v3.0" else "meta/tasks.jsonl")
    with translate_read_errors(path):
        return {
            int(row["task_index"]): str(row.get("__index_level_0__") or row["task"])
            for row in _read_rows(path)
        }


def read_episode_records(root: Path, info: DatasetInfo) -> list[EpisodeRecord]:
    """Return each episode's length and files, ordered by index."""
    if info.codebase_version == "v3.0":
        location = root / "meta/episodes"
        paths = sorted(location.glob("*/[!.]*.parquet"))
    else:
        paths = [location := root / "meta/episodes.jsonl"]
    records = {}
    for path in paths:
        with translate_read_errors(path):
            for row in _read_rows(path):
                record = _parse_episode_record(root, info, row)
                records[record.index] = record
    if not records or len(records) < (info.total_episodes or 0):
        raise UserError(
            f"{location}: lists {len(records)} episodes, "
            f"expected {info.total_episodes or 'at least 1'}"
        )
    return [records[index] for index in sorted(records)]


def resolve_dataset_path(root: Path, relative_path: str) -> Path:
    """Return the path of a dataset's file. Raise ValueError if it is outside `root`."""
    if (path := Path(relative_path)).is_absolute() or ".." in path.parts:
        raise ValueError(f"the path '{relative_path}' is outside the dataset")
    return root / path


def _read_rows(path: Path) -> list[dict[str, Any]]:
    if path.suffix == ".jsonl":
        lines = read_bounded(path, MAX_JSON_BYTES).splitlines()
        return [dict(from_json(line)) for line in lines if line.strip()]
    with open_parquet(path) as file:
        columns = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
        return file.read(columns, use_threads=False).to_pylist()


def _parse_episode_record(root: Path, info: DatasetInfo, row: dict[str, Any]) -> EpisodeRecord:
    index, is_v3 = int(row["episode_index"]), info.codebase_version == "v3.0"

    def format_path(template: str | None, prefix: str, video_key: str = "") -> Path:
        fields = {"episode_index": index, "episode_chunk": index // info.chunks_size}
        if is_v3:
            fields |= {name: int(row[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}
        try:
            if template is None:
                raise ValueError(f"feature '{video_key}' needs a video_path")
            return resolve_dataset_path(root, template.format(video_key=video_key, **fields))
        except (LookupError, AttributeError, ValueError) as error:
            raise UserError(
                f"{root / LEROBOT_INFO_PATH}: invalid path template {template!r}: {error}"
            ) from None

    videos = {}
    for key in info.camera_keys:
        if info.features[key].dtype == "video":
            prefix = f"videos/{key}"
            bounds = [float(row[f"{prefix}/{end}_timestamp"]) for end in ("from", "to") if is_v3]
            videos[key] = VideoSegment(format_path(info.video_path, prefix, key), *bounds)
    return EpisodeRecord(index, int(row["length"]), format_path(info.data_path, "data"), videos)
