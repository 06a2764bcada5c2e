"""Finds the episodes in and below a directory."""

import os
import re
from pathlib import Path

from aloha_act.common.errors import UserError
from aloha_act.datasets.schema import LEROBOT_INFO_PATH

EPISODE_NAME = re.compile(r"(mirror_)?episode_?\d+\.hdf5")  # ACT++ mirrors; RoboTwin has no _


def find_episode_paths(source: str | Path) -> list[Path]:
    """Return the episodes in and below `source` by index, or `source` itself if it is a file."""
    source = Path(source).expanduser()
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise UserError(f"{source}: no such directory or file")
    paths = [path for path in _find_hdf5_files(source) if EPISODE_NAME.fullmatch(path.name)]
    if not paths and is_lerobot_dataset(source):
        raise UserError(f"{source} is a LeRobot dataset; `aloha-act episodes import` converts it")
    if not paths:
        hint = "".join(
            f", only others such as {path.name}" for path in find_unrecognized_paths(source)[:1]
        )
        raise UserError(f"{source}: holds no episode_<n>.hdf5{hint}")
    return paths


def is_lerobot_dataset(directory: Path) -> bool:
    return (directory / LEROBOT_INFO_PATH).is_file()


def find_unrecognized_paths(directory: str | Path) -> list[Path]:
    """Return the HDF5 files with other names, such as `episode_3 copy.hdf5`, which are not read."""
    return [
        path
        for path in _find_hdf5_files(Path(directory).expanduser())
        if not EPISODE_NAME.fullmatch(path.name)
    ]


def _find_hdf5_files(directory: Path) -> list[Path]:
    """Return the .hdf5 files below `directory`, sorted by parent and then by index.

    Hidden paths are skipped: macOS's `._` files, trash directories and unfinished exports.
    """
    paths, visited = [], set()
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        if (resolved := Path(parent).resolve()) in visited:
            subdirectories.clear()
            continue
        visited.add(resolved)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        paths += [
            Path(parent, name)
            for name in names
            if name.endswith(".hdf5") and not name.startswith(".")
        ]
    return sorted(paths, key=lambda path: (path.parent, len(path.name), path.name))
