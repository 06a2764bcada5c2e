"""Readers for the layouts in which episode files store a camera's frames."""

import glob
import os
from pathlib import Path
from typing import Protocol, cast

import cv2
import h5py
import numpy as np

from aloha_act.common.images import Image, decode_jpeg
from aloha_act.common.video import open_video
from aloha_act.datasets import schema
from aloha_act.datasets.bounds import check_frame_size
from aloha_act.datasets.schema import UnsupportedLayoutError

PNG_SIGNATURE = b"\x89PNG"


class Frames(Protocol):
    """One camera's frames, by stored row. Rows that share a frame have equal keys."""

    name: str  # of the layout

    def __len__(self) -> int: ...

    def read_image(self, row: int) -> Image: ...

    def get_key(self, row: int) -> int: ...


class RawFrames:
    name = "raw frames"

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def read_image(self, row: int) -> Image:
        return np.asarray(self._dataset[row])

    def get_key(self, row: int) -> int:
        return row


class PaddedJpegs(RawFrames):
    """One zero-padded JPEG a row, with red and blue swapped: the recorder encoded RGB as BGR."""

    name = "padded JPEG"

    def read_image(self, row: int) -> Image:
        if (data := bytes(self._dataset[row])).startswith(PNG_SIGNATURE):
            raise UnsupportedLayoutError("the frame is a PNG, expected a JPEG")
        return decode_jpeg(data, swap_red_blue=True)


class JpegStrings(PaddedJpegs):
    """One JPEG a row as fixed-length or variable-length bytes, with red and blue swapped."""

    name = "JPEG strings"


class VideoFrames:
    """A video file with one frame a row."""

    name = "MP4"

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise ValueError(f"its video {path} is missing")
        if not (capture := open_video(path)).isOpened():
            raise ValueError(f"its video {path} cannot be decoded")
        height, width = map(capture.get, (cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH))
        check_frame_size(str(path), int(height), int(width))
        self.path, self.rate_hz = path, capture.get(cv2.CAP_PROP_FPS)
        self._frame_count = max(0, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        self._capture: cv2.VideoCapture | None = None
        self._next_row = 0

    def __len__(self) -> int:
        return self._frame_count

    def read_image(self, row: int) -> Image:
        is_sequential = row == self._next_row
        if (capture := self._capture) is None or not is_sequential:
            capture = open_video(self.path)
            capture.set(cv2.CAP_PROP_POS_FRAMES, row)
        is_decoded, bgr = capture.read()
        # Random access keeps no decoder, since training has hundreds of episodes open.
        self._capture = capture if is_sequential and is_decoded else None
        self._next_row = row + 1
        if not is_decoded:
            raise ValueError(f"the frame cannot be decoded from {self.path}")
        return cast(Image, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))

    def get_key(self, row: int) -> int:
        return row


class PackedJpegs:
    """Concatenated JPEGs, with the start and stop offset of each row's frame in `spans`."""

    name = "JPEG"

    def __init__(self, jpegs: h5py.Dataset, spans: h5py.Dataset) -> None:
        self._jpegs, self._spans = jpegs, spans[()]

    def __len__(self) -> int:
        return len(self._spans)

    def read_image(self, row: int) -> Image:
        return decode_jpeg(self._jpegs[slice(*self._spans[row])].tobytes())

    def get_key(self, row: int) -> int:
        return int(self._spans[row, 0])


def open_camera_frames(file: h5py.File, path: Path) -> dict[str, Frames]:
    """Return a reader for each camera of the episode at `path`, except depth cameras."""
    if spans := file.get(schema.JPEG_SPANS):
        return {name: PackedJpegs(file[schema.JPEG_BYTES][name], spans[name]) for name in spans}
    datasets = dict(file.get(schema.RAW_IMAGES, {}))
    if schema.ROBOTWIN_JOINTS in file:
        groups = file.get(schema.ROBOTWIN_CAMERAS, {})
        datasets = {name: groups[name]["rgb"] for name in groups if f"{name}/rgb" in groups}
    if datasets:
        return {
            name: _open_image_dataset(name, dataset)
            for name, dataset in datasets.items()
            if "depth" not in name
        }
    video_paths = _find_video_paths(file, path)
    return {name: VideoFrames(video_paths[name]) for name in video_paths if "depth" not in name}


def _find_video_paths(file: h5py.File, path: Path) -> dict[str, Path]:
    """Return each camera's video: the one that `file` names, or `<stem>_<camera>.mp4`.

    A stored directory is ignored, so that a dataset can be moved and reads no file elsewhere.
    The videos of a symbolic link are beside the link or beside its target.
    """
    stored_names = {
        camera: Path(os.fsdecode(np.ravel(dataset[()])[0])).name
        for camera, dataset in dict(file.get(schema.VIDEO_PATHS, {})).items()
    }
    for episode_path in (path, path.resolve()):
        directory, prefix = episode_path.parent, f"{episode_path.stem}_"
        video_paths = {camera: directory / name for camera, name in stored_names.items()} or {
            video_path.stem.removeprefix(prefix): video_path
            for video_path in sorted(directory.glob(f"{glob.escape(prefix)}*.mp4"))
        }
        if any(map(Path.exists, video_paths.values())):
            break
    return video_paths


def _open_image_dataset(camera: str, dataset: h5py.Dataset | h5py.Group) -> Frames:
    if isinstance(dataset, h5py.Dataset):
        if dataset.ndim == 1 and dataset.dtype.kind in "SVO":
            return JpegStrings(dataset)
        if dataset.dtype == np.uint8 and dataset.ndim == 2:
            return PaddedJpegs(dataset)
        if dataset.dtype == np.uint8 and dataset.shape[3:] == (3,):
            return RawFrames(dataset)
    raise UnsupportedLayoutError(
        f"camera '{camera}' is {dataset}, expected uint8 RGB frames or one JPEG a row"
    )
