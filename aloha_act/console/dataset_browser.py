"""Lists, reads and annotates a dataset for the Episodes tab. A name is a relative path."""

import base64
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from aloha_act.analysis.report.series import encode_series
from aloha_act.common.errors import UserError
from aloha_act.common.images import encode_jpeg, resize_image
from aloha_act.datasets import review
from aloha_act.datasets.annotations import (
    Annotations,
    get_annotations_path,
    read_annotations,
    write_annotations,
)
from aloha_act.datasets.discovery import find_episode_paths
from aloha_act.datasets.listing import EpisodeSummary, read_episode_summary, sort_by_severity
from aloha_act.datasets.reader import Episode, open_episode

IDLE_TIMEOUT_S = 5  # background checks stop this long after the last `list_episodes` call
MAX_POINTS = 12_000  # per plotted series
MAX_FRAME_WIDTH = 480
JPEG_QUALITY = 80

Json = dict[str, Any]
Version = tuple[str, bytes]  # the episode's file ID, and the content of its marks file


@dataclass(frozen=True)
class CacheEntry:
    """An episode's listing at `version`. `checked` is true once its frames were checked too."""

    name: str
    version: Version
    entry: EpisodeSummary
    checked: bool


@dataclass(frozen=True)
class Change:
    """An edit of an episode's marks, on the undo stack."""

    action: str
    name: str
    previous_marks: Annotations
    version: Version  # after the change


class DatasetBrowser:
    """The episodes under `directory`. Each method that edits marks returns the new listing."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.resolve()
        self._cache: dict[Path, CacheEntry] = {}
        self._undo_stack: list[Change] = []
        self._last_request_time = 0.0
        self._checker = threading.Thread()

    def list_episodes(self) -> Json:
        """Return the listing, worst first, and start background checks. It decodes no frame."""
        paths = self._find_episodes()
        cache = {path: cached for path in paths if (cached := self._get_cache_entry(path))}
        self._cache, self._last_request_time = (
            cache.copy(),
            time.monotonic(),
        )  # the checker mutates it
        if not self._checker.is_alive():
            self._checker = threading.Thread(target=self._check_episodes, daemon=True)
            self._checker.start()
        entries = sort_by_severity([cached.entry for cached in cache.values()])
        last_change = self._undo_stack[-1] if self._undo_stack else None
        return {
            "episodes": [_serialize_entry(entry, cache[entry.path]) for entry in entries],
            "outside": len(paths) - len(cache),
            "undo": last_change and f"{last_change.action} {last_change.name}",
        }

    def load_episode(self, name: str) -> Json:
        """Return the untrimmed episode's joint series and events, in the viewer's format."""
        with open_episode(self._get_path(name), trimmed=False) as episode:
            if not len(episode):
                raise UserError(f"{name} is empty")
            stride = -(-len(episode) // MAX_POINTS)
            joints = {"asked": episode.action, "measured": episode.qpos}
            return {
                "duration": len(episode) / episode.description.rate_hz,
                "step": stride / episode.description.rate_hz,
                "rate": episode.description.rate_hz,
                "cameras": episode.cameras,
                "jointNames": episode.description.joint_names,
                "joints": {
                    kind: encode_series(values[::stride].T) for kind, values in joints.items()
                },
                "events": _list_mode_events(episode),
            }

    def read_frames(self, name: str, index: int) -> Json:
        """Return each camera's frame at timestep `index`, as a base64 JPEG.

        Frames are re-encoded, since some formats store no JPEG and others swap its color channels.
        """
        frames = {}
        with open_episode(self._get_path(name), trimmed=False) as episode:
            if not 0 <= index < len(episode):
                raise UserError(f"{name}: index is {index}, expected 0 to {len(episode) - 1}")
            for camera in episode.cameras:
                image = episode.image(camera, index)
                width = min(image.shape[1], MAX_FRAME_WIDTH)
                thumbnail = resize_image(image, -(-image.shape[0] * width // image.shape[1]), width)
                frames[camera] = base64.b64encode(encode_jpeg(thumbnail, JPEG_QUALITY)).decode()
        return frames

    def keep_episode(self, name: str) -> Json:
        previous_marks = read_annotations(path := self._get_path(name))
        write_annotations(path, previous_marks.model_copy(update={"rejected": ""}))
        return self._record_change("keep", name, previous_marks)

    def reject_episode(self, name: str, reason: str) -> Json:
        previous_marks = read_annotations(path := self._get_path(name))
        review.reject_episode(path, reason)
        return self._record_change("reject", name, previous_marks)

    def trim_episode(
        self, name: str, start_s: float | None = None, end_s: float | None = None
    ) -> Json:
        previous_marks = read_annotations(path := self._get_path(name))
        review.trim_episode(path, start_s, end_s)
        return self._record_change("trim", name, previous_marks)

    def undo_change(self) -> Json:
        """Revert the last change, unless another program has modified that episode since."""
        if not self._undo_stack:
            raise UserError("there is nothing to undo")
        change = self._undo_stack.pop()
        if _get_version(path := self._get_path(change.name)) != change.version:
            raise UserError(
                f"{change.name} has been changed elsewhere since, so nothing was undone"
            )
        write_annotations(path, change.previous_marks)
        return self.list_episodes()

    def _record_change(self, action: str, name: str, previous_marks: Annotations) -> Json:
        if read_annotations(path := self._get_path(name)) != previous_marks:
            self._undo_stack.append(Change(action, name, previous_marks, _get_version(path)))
        return self.list_episodes()

    def _find_episodes(self) -> list[Path]:
        try:
            return find_episode_paths(self._directory)
        except UserError:  # none has been recorded yet
            return []

    def _is_inside_directory(self, path: Path) -> bool:
        """Return whether `path` exists, and it and its marks resolve inside the directory."""
        try:
            targets = [path.resolve(strict=True), get_annotations_path(path).resolve()]
        except (OSError, RuntimeError):  # RuntimeError for a symlink loop, before Python 3.13
            return False
        return all(target.is_relative_to(self._directory) for target in targets)

    def _get_path(self, name: str) -> Path:
        """Return the listed path for `name`. To prevent path traversal, `name` is only compared."""
        for path in self._cache or self._find_episodes():
            if self._get_name(path) == name and self._is_inside_directory(path):
                return path
        raise UserError(f"this directory has no episode named {name}")

    def _get_name(self, path: Path) -> str:
        return str(path.relative_to(self._directory))

    def _get_cache_entry(self, path: Path) -> CacheEntry | None:
        """Return the up-to-date entry for `path`, or None if it is outside the directory.

        This runs for every file once a second, so an unchanged file is not opened.
        """
        cached, version = self._cache.get(path), _get_version(path)
        if cached and cached.version == version:
            return cached
        if not self._is_inside_directory(path):
            return None
        return CacheEntry(
            self._get_name(path), version, read_episode_summary(path, thorough=False), checked=False
        )

    def _check_episodes(self) -> None:
        """Check unchecked episodes, newest first, while a page requests the listing."""
        while time.monotonic() - self._last_request_time < IDLE_TIMEOUT_S:
            unchecked = [cached for cached in self._cache.values() if not cached.checked]
            if not unchecked:
                return
            newest = unchecked[-1]
            entry = read_episode_summary(newest.entry.path, thorough=True)
            if self._cache.get(entry.path) is newest:
                self._cache[entry.path] = replace(newest, entry=entry, checked=True)


def _serialize_entry(entry: EpisodeSummary, cached: CacheEntry) -> Json:
    return {
        "name": cached.name,
        "file": cached.version[0],
        "checked": cached.checked,
        "seconds": entry.seconds,
        "rejected": entry.rejected,
        "unfit": entry.unfit,
        "trim": entry.trim,
        "findings": [
            {"kind": finding.kind.value, "text": finding.text, "index": finding.row}
            for finding in entry.findings
        ],
    }


def _list_mode_events(episode: Episode) -> list[Json]:
    """Return a mode event for each timestep at which the command source changes."""
    operator = "takeover" if episode.driver == "policy" else "teleop"
    indices = [0, *np.flatnonzero(np.diff(episode.by_operator)) + 1]
    names = [operator if episode.by_operator[index] else "policy" for index in indices]
    return [
        {"time": index / episode.description.rate_hz, "kind": "mode", "name": name}
        for index, name in zip(indices, names, strict=True)
    ]


def _get_file_id(path: Path) -> str:
    """Return the inode, size and mtime of `path`. A deleted episode's name may be reused."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def _get_version(path: Path) -> Version:
    try:
        return _get_file_id(path), get_annotations_path(path).read_bytes()
    except OSError:
        return _get_file_id(path), b""
