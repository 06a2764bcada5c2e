"""An episode directory: numbers, keeps, discards and recovers episodes, and deletes none."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import DirectoryLock, sync_path
from aloha_act.datasets.annotations import Annotations, write_annotations
from aloha_act.datasets.journal import replay_journal
from aloha_act.datasets.reader import Episode, open_episode
from aloha_act.datasets.schema import Outcome
from aloha_act.datasets.writer import change_outcome

DISCARDED_DIRECTORY = "discarded"


def _find_paths_by_index(directory: Path) -> dict[int, Path]:
    matches = (re.fullmatch(r"episode_(\d+)\.hdf5", path.name) for path in directory.iterdir())
    return {int(match[1]): directory / match[0] for match in matches if match}


def get_next_episode_index(directory: Path) -> int:
    return max(_find_paths_by_index(directory), default=-1) + 1


def iterate_readable_episodes(paths: Iterable[Path]) -> Iterator[Episode]:
    """Yield each episode untrimmed. Corrupt files are skipped, so that they block no recording."""
    for path in paths:
        with suppress(UserError), open_episode(path, trimmed=False) as episode:
            yield episode


def _iterate_episodes(directory: Path, first_index: int = 0) -> Iterator[Episode]:
    return iterate_readable_episodes(
        path for index, path in _find_paths_by_index(directory).items() if index >= first_index
    )


def count_kept_episodes(directory: Path, first_index: int) -> int:
    """Return the number of uninterrupted episodes with an index of at least `first_index`."""
    return sum(
        episode.outcome != "interrupted" for episode in _iterate_episodes(directory, first_index)
    )


def get_unused_seed(directory: Path) -> int:
    """Return the scene seed after the highest among the directory's demonstrations."""
    demonstrations = (
        episode for episode in _iterate_episodes(directory) if episode.driver == "leaders"
    )
    seeds = (episode.seed for episode in demonstrations if episode.seed is not None)
    return max(seeds, default=-1) + 1


def get_simulated_tasks(directory: Path) -> set[str]:
    return {episode.task for episode in _iterate_episodes(directory) if episode.task}


class EpisodeDirectory:
    """Locks a directory for one writer. An episode is renamed only when it is complete."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.partial_path = path / "take.partial"  # the episode being recorded
        self._lock = DirectoryLock(path, "recorder")

    def __enter__(self) -> "EpisodeDirectory":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def keep_episode(self, partial_path: Path) -> Path:
        return self._move_file(
            partial_path, self.path / f"episode_{get_next_episode_index(self.path)}.hdf5"
        )

    def discard_episode(self, partial_path: Path) -> Path:
        # Not .hdf5, because some loaders read every such file below a directory.
        names = (self.path / DISCARDED_DIRECTORY / f"take_{index}.h5" for index in count())
        return self._move_file(partial_path, next(name for name in names if not name.exists()))

    def toggle_discarded(self, episode_path: Path, outcome: Outcome) -> Path:
        """Discard a kept episode, or restore a discarded one with `outcome`. Return its path."""
        if episode_path.parent == self.path:
            change_outcome(episode_path, "discarded")
            write_annotations(episode_path, Annotations())  # the next episode reuses its index
            return self.discard_episode(episode_path)
        change_outcome(episode_path, outcome)
        return self.keep_episode(episode_path)

    def recover_partial_episode(self, keep: bool = True) -> Path | None:
        """Recover the episode of a killed or failed writer, if any, and return its new path.

        It is discarded if `keep` is false, or if it is empty or unreadable.
        """
        if not self.partial_path.exists():
            return None
        try:
            replay_journal(self.partial_path)
        except OSError as error:
            raise UserError(
                f"{self.partial_path}: cannot be recovered yet: {error.strerror}"
            ) from None
        try:
            with open_episode(self.partial_path) as episode:
                keep &= len(episode) > 0 and episode.outcome != "discarded"
        except UserError:
            keep = False
        return (self.keep_episode if keep else self.discard_episode)(self.partial_path)

    def close(self) -> None:
        self._lock.release()

    def _move_file(self, partial_path: Path, target: Path) -> Path:
        try:
            target.parent.mkdir(exist_ok=True)
            partial_path.rename(target)
            sync_path(self.path)
        except OSError as error:
            raise UserError(
                f"{partial_path}: cannot be renamed to {target}: {error.strerror}"
            ) from None
        return target
