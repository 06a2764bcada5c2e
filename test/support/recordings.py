"""Human recordings from real ALOHA robots, in the directory that ALOHA_ACT_RECORDINGS names.

Each subdirectory holds `joints.npz` and, for some, one `<camera>.mp4` for each camera. They are
LeRobot's test data (Apache 2.0), recorded by the authors of ALOHA and Mobile ALOHA.
"""

import os
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

RECORDINGS_DIRECTORY = Path(os.environ.get("ALOHA_ACT_RECORDINGS") or os.devnull).absolute()
RECORDING_NAMES = sorted(path.parent.name for path in RECORDINGS_DIRECTORY.glob("*/joints.npz"))
needs_recordings = pytest.mark.skipif(
    not RECORDING_NAMES, reason="needs real recordings in the directory ALOHA_ACT_RECORDINGS"
)


def load_joint_tables(name):
    with np.load(RECORDINGS_DIRECTORY / name / "joints.npz") as tables:
        return dict(tables)


def get_video_paths(name):
    return {path.stem: path for path in sorted((RECORDINGS_DIRECTORY / name).glob("*.mp4"))}


def read_frames(video_path, size=None):
    """Yield each frame in RGB, resized to `size` (width, height) if that is given."""
    capture = cv2.VideoCapture(str(video_path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    while (frame := capture.read()[1]) is not None:
        if size:
            frame = cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
        yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


def write_original_episode(name, path, size=(32, 24)):
    """Write a recording in the original ALOHA's HDF5 layout, with one camera of `size`.

    A recording without videos gets frames of noise.
    """
    tables = load_joint_tables(name)
    if video_paths := list(get_video_paths(name).values()):
        frames = np.array(list(read_frames(video_paths[0], size)))
    else:
        shape = len(tables["qpos"]), *reversed(size), 3
        frames = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs["sim"] = name.startswith("sim_")
        file["action"] = tables.pop("action")
        for table_name, table in tables.items():
            file[f"observations/{table_name}"] = table
        file["observations/images/cam_high"] = frames
    return path
