"""Verifies that each episode stays complete and unchanged after the recorder reports it saved."""

import hashlib
import re
from pathlib import Path

import cv2
import h5py
import numpy as np
from support.constants import JOINTS

from aloha_act import open_episode
from soaking.disturbances import CAMERAS

SAVED_PATTERN = re.compile(r"(?:kept|unfinished episode as) (/.*?/episode_\d+\.hdf5)")


def compute_digest(path):
    """Return the file's SHA-256, or None if it does not exist."""
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None


class EpisodeMonitor:
    def __init__(self):
        self.saved_episodes = []  # (path, digest); a path that was saved twice appears twice
        self._reported_counts = {}  # by the graph's namespace

    def update(self, graph):
        """Hash the episodes that `graph` has logged as saved since the last call."""
        paths = [*map(Path, SAVED_PATTERN.findall(graph.output))]
        new_paths = paths[self._reported_counts.get(graph.namespace) :]
        self.saved_episodes += [(path, compute_digest(path)) for path in new_paths]
        self._reported_counts[graph.namespace] = len(paths)

    def find_violations(self):
        """Yield a message for each saved episode that is missing, modified or corrupt."""
        for path, saved_digest in self.saved_episodes:
            if saved_digest is None or compute_digest(path) != saved_digest:
                yield f"{path} is missing or modified"
                continue
            try:
                validate_episode(path)
            except Exception as error:
                yield f"{path} is corrupt: {error!r}"


def validate_episode(path):
    """Decode every value with h5py and OpenCV alone, then open the file with `open_episode`."""
    with h5py.File(path) as file:
        row_count = file["rows"][()]
        assert row_count > 0 and (np.diff(file["stamps/state"]) > 0).all(), "stamps"
        for name in ("observations/qpos", "observations/qvel", "action", "command"):
            assert file[name].shape == (row_count, JOINTS) and np.isfinite(file[name]).all(), name
        for camera, spans in file["observations/jpeg/spans"].items():
            data = file["observations/jpeg/bytes"][camera][:]
            assert len(spans) == row_count, camera
            for start, stop in np.unique(spans, axis=0):
                assert cv2.imdecode(data[start:stop], cv2.IMREAD_COLOR) is not None, camera
    with open_episode(path) as episode:
        assert len(episode) == row_count and len(episode.cameras) == len(CAMERAS)
