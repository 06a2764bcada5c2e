"""Exports LeRobotDataset v3.0. The format lets episodes share files; here each has its own."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from aloha_act.common.errors import UserError
from aloha_act.common.images import Image
from aloha_act.datasets.export import statistics
from aloha_act.datasets.export.source import ConvertedEpisode, ExportSource
from aloha_act.datasets.schema import LEROBOT_CONVENTIONS_PATH, LEROBOT_INFO_PATH, ValueConventions
from aloha_act.datasets.variants import BASE_ACTION_NAMES

FILES_PER_CHUNK = 1000
FILE_TEMPLATE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
DATA_PATH = f"data/{FILE_TEMPLATE}.parquet"
VIDEO_PATH = f"videos/{{video_key}}/{FILE_TEMPLATE}.mp4"
EPISODES_PATH = "meta/episodes/chunk-000/file-000.parquet"
# A key frame every second frame keeps random access quick. H.264 at this quality loses less than
# LeRobot's default, and every decoder that it supports reads it.
ENCODING = {"crf": "18", "g": "2", "bf": "0", "preset": "veryfast"}
# LeRobot reads the tasks with pandas, and takes their text from the index.
TASK_AS_INDEX = {
    "index_columns": ["task"],
    "columns": [{"name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": {}}],
}


class LeRobotWriter:
    def __init__(
        self, source: ExportSource, directory: Path, task: str | None, default_task: str
    ) -> None:
        """An episode's task text is `task`, or else its prompt, or else `default_task`."""
        self._source, self._directory, self._task = source, directory, task
        self._default_task = default_task
        self._task_indices: dict[str, int] = {}
        self._episodes: list[dict[str, Any]] = []
        self._features: dict[str, dict[str, Any]] = {}
        self._columns: defaultdict[str, list[NDArray[Any]]] = defaultdict(list)
        self._histograms: defaultdict[str, Any] = defaultdict(int)
        self._total_row_count = 0
        description = source.description
        self._rate_hz = int(description.rate_hz)
        if self._rate_hz != description.rate_hz:
            raise UserError(
                f"rate_hz is {description.rate_hz:g}, but format 'lerobot' needs an integer rate"
            )
        self._column_names = {
            "observation.state": description.joint_names,
            "action": description.joint_names,
            "base_action": BASE_ACTION_NAMES,
        }

    def write(self) -> None:
        for converted in self._source:
            self._add_episode(converted)
        self._write_table(EPISODES_PATH, pa.Table.from_pylist(self._episodes))
        tasks = {"task_index": [*self._task_indices.values()], "task": [*self._task_indices]}
        metadata = {"pandas": json.dumps(TASK_AS_INDEX)}
        self._write_table("meta/tasks.parquet", pa.table(tasks, metadata=metadata))
        dataset_statistics = {
            name: statistics.compute_table_statistics(np.concatenate(tables))
            for name, tables in self._columns.items()
        }
        dataset_statistics |= {
            name: statistics.compute_image_statistics(histogram, self._total_row_count)
            for name, histogram in self._histograms.items()
        }
        self._prepare_path("meta/stats.json").write_text(json.dumps(dataset_statistics, indent=2))
        self._prepare_path(LEROBOT_INFO_PATH).write_text(json.dumps(self._create_info(), indent=2))

    def _add_episode(self, converted: ConvertedEpisode) -> None:
        episode, episode_index = converted.episode, len(self._episodes)
        if episode_index == 0:  # the others have the same conventions
            conventions = ValueConventions(
                description=episode.description,
                gripper=converted.gripper,
                sim=episode.sim,
                look=episode.look,
            )
            path = self._prepare_path(LEROBOT_CONVENTIONS_PATH)
            path.write_text(conventions.model_dump_json(indent=2), encoding="utf-8")
        row_count = len(episode)
        task = self._task or episode.prompt or self._default_task
        task_index = self._task_indices.setdefault(task, len(self._task_indices))
        file_indices = {
            "chunk_index": episode_index // FILES_PER_CHUNK,
            "file_index": episode_index % FILES_PER_CHUNK,
        }
        record = {
            "episode_index": episode_index,
            "tasks": [task],
            "length": row_count,
            "dataset_from_index": self._total_row_count,
            "dataset_to_index": self._total_row_count + row_count,
            **_prefix_keys("data", file_indices),
            **_prefix_keys("meta/episodes", {"chunk_index": 0, "file_index": 0}),
        }
        columns = self._create_columns(converted, episode_index, task_index)
        table = pa.table({name: _to_arrow_array(values) for name, values in columns.items()})
        self._write_table(DATA_PATH.format(**file_indices), table)
        for name, values in columns.items():
            shape, names = values.shape[1:] or (1,), self._column_names.get(name)
            self._features[name] = {"dtype": values.dtype.name, "shape": shape, "names": names}
            self._columns[name].append(values)
            record |= _prefix_keys(f"stats/{name}", statistics.compute_table_statistics(values))
        for camera, size in self._source.frame_sizes.items():
            key = f"observation.images.{camera}"
            path = self._prepare_path(VIDEO_PATH.format(video_key=key, **file_indices))
            self._features[key] = _create_video_feature(size, self._rate_hz)
            histogram = _encode_video(
                self._source.iterate_frames(episode, camera), path, size, self._rate_hz
            )
            self._histograms[key] += histogram
            span = {"from_timestamp": 0.0, "to_timestamp": row_count / self._rate_hz}
            record |= _prefix_keys(f"videos/{key}", {**file_indices, **span})
            record |= _prefix_keys(
                f"stats/{key}", statistics.compute_image_statistics(histogram, row_count)
            )
        self._episodes.append(record)
        self._total_row_count += row_count

    def _create_columns(
        self, converted: ConvertedEpisode, episode_index: int, task_index: int
    ) -> dict[str, NDArray[Any]]:
        frame_indices, base_action = np.arange(len(converted.qpos)), converted.base_action
        return {
            "observation.state": converted.qpos,
            "action": converted.targets,  # LeRobot's loader shifts nothing
            **(
                {"base_action": base_action}
                if self._source.has_base_action and base_action is not None
                else {}
            ),
            "timestamp": (frame_indices / self._rate_hz).astype(np.float32),
            "frame_index": frame_indices,
            "episode_index": np.full_like(frame_indices, episode_index),
            "index": self._total_row_count + frame_indices,
            "task_index": np.full_like(frame_indices, task_index),
        }

    def _create_info(self) -> dict[str, Any]:
        return {
            "codebase_version": "v3.0",
            "robot_type": "aloha",
            "fps": self._rate_hz,
            "total_episodes": len(self._episodes),
            "total_frames": self._total_row_count,
            "total_tasks": len(self._task_indices),
            "chunks_size": FILES_PER_CHUNK,
            "data_files_size_in_mb": 100,  # these two apply when LeRobot adds episodes
            "video_files_size_in_mb": 200,
            "splits": {"train": f"0:{len(self._episodes)}"},
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH,
            "features": self._features,
        }

    def _prepare_path(self, name: str) -> Path:
        (path := self._directory / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def _write_table(self, name: str, table: pa.Table) -> None:
        with self._prepare_path(name).open("wb") as file:  # pyarrow opens only UTF-8 paths
            pq.write_table(table, file)


def _prefix_keys(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}


def _to_arrow_array(values: NDArray[Any]) -> pa.Array:
    flat = pa.array(values.ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def _get_pixel_format(size: tuple[int, ...]) -> str:
    return "yuv444p" if any(side % 2 for side in size) else "yuv420p"


def _create_video_feature(size: tuple[int, ...], rate_hz: int) -> dict[str, Any]:
    video = {"height": size[0], "width": size[1], "channels": 3, "fps": rate_hz, "codec": "h264"}
    video |= {"pix_fmt": _get_pixel_format(size), "is_depth_map": False}
    return {
        "dtype": "video",
        "shape": (*size, 3),
        "names": ("height", "width", "channels"),
        "info": {f"video.{name}": value for name, value in video.items()} | {"has_audio": False},
    }


def _encode_video(frames: Iterable[Image], path: Path, size: tuple[int, ...], rate_hz: int) -> Any:
    """Write `frames` to the video `path`, and return their (3, 256) color histogram."""
    histogram: Any = 0
    try:
        with av.open(str(path), "w") as video:
            stream = video.add_stream("h264", rate_hz, ENCODING)
            codec = stream.codec_context
            codec.height, codec.width = size
            codec.pix_fmt = _get_pixel_format(size)
            for image in frames:
                video.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
                histogram += statistics.compute_histogram(image)
            video.mux(stream.encode())
    except av.FFmpegError as error:
        raise UserError(f"cannot write a video: {error}") from None
    return histogram
