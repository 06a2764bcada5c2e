"""Imports a dataset into a directory of episodes, in parallel. Repeating an import resumes it."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from threading import Event
from typing import Protocol

from aloha_act.common.errors import UserError, format_install_command
from aloha_act.common.filesystem import UNFINISHED_PREFIX, DirectoryLock, get_cache_directory
from aloha_act.common.process import get_cpu_count
from aloha_act.datasets.discovery import is_lerobot_dataset
from aloha_act.datasets.importers.hdf5 import Hdf5Source
from aloha_act.datasets.importers.hub import resolve_source
from aloha_act.datasets.importers.writer import SourceEpisode, read_fingerprint, write_episode

Log = Callable[[str], None]
Track = Callable[[Iterable[Future[bool]], int], Iterable[Future[bool]]]  # items and their count


class Source(Protocol):
    @property
    def names(self) -> list[str]:
        """The file name of each episode in the output directory."""

    def open_episode(self, name: str) -> AbstractContextManager[SourceEpisode]: ...


@dataclass(frozen=True)
class ImportResult:
    episode_count: int
    reused_count: int  # of those, the episodes that an earlier import wrote


def import_dataset(
    source: Path,
    output_directory: Path,
    log: Log,
    rate_hz: float | None = None,
    track: Track = lambda futures, _: futures,
) -> ImportResult:
    """Convert a LeRobot directory, a Hub repository or HDF5 episodes. `source` is only read.

    Raise UserError if an episode is invalid, after importing the others.
    """
    source, output_directory = resolve_source(source), output_directory.expanduser()
    if output_directory.resolve().is_relative_to(source.resolve()):
        raise UserError(f"{output_directory} lies within {source}, which an import never changes")
    episodes = _open_source(source, rate_hz, log)
    return _write_episodes(episodes, output_directory, track, is_cache=False)


def resolve_episode_directory(
    source: Path,
    log: Log,
    rate_hz: float | None = None,
    track: Track = lambda futures, _: futures,
) -> Path:
    """Return `source`, or for a LeRobot dataset an up-to-date import in the cache directory."""
    if not is_lerobot_dataset(root := resolve_source(source)):
        return source
    digest = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()
    directory = get_cache_directory() / "datasets" / digest[:16]
    episodes = _open_source(root, rate_hz, log)
    log(f"Reading {source} through its import in {directory}")
    _write_episodes(episodes, directory, track, is_cache=True)
    return directory


def _open_source(source: Path, rate_hz: float | None, log: Log) -> Source:
    if not is_lerobot_dataset(source):
        return Hdf5Source(source, rate_hz, log)
    if not (find_spec("av") and find_spec("pyarrow")):
        raise UserError(
            f"a LeRobot dataset needs PyAV and pyarrow; {format_install_command('export')}"
        )
    from aloha_act.datasets.importers.lerobot import LeRobotSource

    return LeRobotSource(source, rate_hz, log)


def _write_episodes(source: Source, directory: Path, track: Track, is_cache: bool) -> ImportResult:
    """Write the missing episodes. In a cache, also replace or delete the outdated ones."""
    names, cancel_event = source.names, Event()

    def import_episode(name: str) -> bool:
        """Return whether an earlier import had written the episode."""
        path = directory / name
        with source.open_episode(name) as episode:
            if read_fingerprint(path) == episode.fingerprint:
                return True
            if path.exists() and not is_cache:
                raise UserError(
                    f"{path} exists, and is not an import of this source with these options; "
                    "choose another output directory or remove it"
                )
            write_episode(episode, path, cancel_event)
        return False

    with ExitStack() as stack:
        # The ranks of one training share a cache, so they wait for each other.
        stack.callback(DirectoryLock(directory, "import or recorder", blocking=is_cache).release)
        for path in directory.glob(f"{UNFINISHED_PREFIX}*"):  # of a killed import
            shutil.rmtree(path, ignore_errors=True)
        for path in directory.glob("episode_*.hdf5"):
            if is_cache and path.name not in names:
                path.unlink()
            elif not is_cache and read_fingerprint(path) is None:
                raise UserError(
                    f"{path} is not an imported episode; choose another output directory"
                )
        # Threads suffice, since decoding and encoding release the interpreter lock.
        executor = ThreadPoolExecutor(get_cpu_count())
        stack.callback(executor.shutdown, cancel_futures=True)
        stack.callback(cancel_event.set)
        futures = [executor.submit(import_episode, name) for name in names]
        for future in track(as_completed(futures), len(futures)):
            if not isinstance(future.exception(), UserError):
                future.result()
    if errors := [error for future in futures if (error := future.exception())]:
        raise UserError(f"{errors[0]} ({len(errors)} of {len(names)} episodes were not imported)")
    return ImportResult(len(names), sum(future.result() for future in futures))
