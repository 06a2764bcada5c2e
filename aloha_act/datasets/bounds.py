"""Rejects HDF5 files that declare oversized datasets or refer to other files.

A file of a few kB can declare terabytes of data, or read from any path on the machine.
"""

import math

import h5py
import numpy as np

from aloha_act.common.settings import MAX_SIDE
from aloha_act.datasets import schema
from aloha_act.datasets.schema import UnsupportedLayoutError
from aloha_act.datasets.variants import BASE_ACTION

MAX_TABLE_BYTES = 128 << 20  # six hours of joints in float64
MAX_FRAME_BYTES = 3 * MAX_SIDE**2

_TABLE_PATHS = (
    *(schema.QPOS, schema.QVEL, schema.EFFORT, schema.ACTION, BASE_ACTION, schema.BY_OPERATOR),
    *(schema.STATE_STAMPS, schema.LEADER_STAMPS, schema.FRAME_STAMPS, schema.JPEG_SPANS),
    *(schema.OUTCOME, schema.FLAGS, schema.FLAG_SPANS, schema.VIDEO_PATHS, schema.ROBOTWIN_JOINTS),
    *schema.FOREIGN_STAMPS,
)


def check_bounds(file: h5py.File) -> None:
    """Raise UnsupportedLayoutError if `file` exceeds a size limit or refers to another file."""

    def get_external_name(name: bytes, link: h5py.h5l.LinkInfo) -> bytes | None:
        return name if link.type == h5py.h5l.TYPE_EXTERNAL else None

    if link := file.id.links.visit(get_external_name, info=True):
        raise UnsupportedLayoutError(
            f"/{link.decode()} links to another file; copy its data into this one"
        )
    for table in _get_datasets(file, *_TABLE_PATHS):
        _check_size(table.name, table.nbytes, MAX_TABLE_BYTES)
    robotwin_paths = [
        f"{schema.ROBOTWIN_CAMERAS}/{name}/rgb" for name in file.get(schema.ROBOTWIN_CAMERAS, ())
    ]
    for frames in _get_datasets(file, schema.RAW_IMAGES, *robotwin_paths):
        frame_bytes = math.prod(frames.shape[1:]) * frames.dtype.itemsize
        _check_size(f"a frame of {frames.name}", frame_bytes, MAX_FRAME_BYTES)
        if frames.ndim > 2:
            check_frame_size(frames.name, *frames.shape[1:3])
    if _get_datasets(file, schema.JPEG_BYTES):
        for spans in _get_datasets(file, schema.JPEG_SPANS):
            _check_size(f"a frame of {spans.name}", np.diff(spans).max(initial=0), MAX_FRAME_BYTES)


def check_frame_size(subject: str, height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE:
        raise UnsupportedLayoutError(
            f"{subject} has frames of {width}x{height} pixels, expected at most {MAX_SIDE} a side"
        )


def _get_datasets(file: h5py.File, *names: str) -> list[h5py.Dataset]:
    """Return the datasets at `names` or in groups at `names`. Reject external storage."""
    items: list[object] = []
    for item in map(file.get, names):
        items += item.values() if isinstance(item, h5py.Group) else [item]
    datasets = [item for item in items if isinstance(item, h5py.Dataset)]
    for dataset in datasets:
        if dataset.external or dataset.is_virtual:
            raise UnsupportedLayoutError(
                f"{dataset.name} lies in another file; copy its data into this one"
            )
    return datasets


def _check_size(subject: str, declared_bytes: int, max_bytes: int) -> None:
    if declared_bytes > max_bytes:
        raise UnsupportedLayoutError(
            f"{subject} claims {declared_bytes:,} bytes; the limit is {max_bytes >> 20} MiB"
        )
