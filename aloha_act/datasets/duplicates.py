"""Detects an episode that a directory already contains, which training would count twice."""

from pathlib import Path

from aloha_act.datasets.directory import DISCARDED_DIRECTORY, iterate_readable_episodes
from aloha_act.datasets.reader import Episode, open_episode
from aloha_act.datasets.schema import STATE_STAMPS

RowKey = tuple[int, bytes]  # a row's stamp and joints; two rigs may share the stamp


class DuplicateIndex:
    """Indexes episodes by their middle row, since a copy may start or end one tick apart."""

    def __init__(self, directory: Path) -> None:
        self._by_middle_row: dict[RowKey, tuple[bool, Path]] = {}
        for episode in iterate_readable_episodes(
            [*directory.glob("*.hdf5"), *directory.glob(f"{DISCARDED_DIRECTORY}/*.h5")]
        ):
            if row_keys := _get_row_keys(episode):
                middle, entry = row_keys[len(row_keys) // 2], (_is_intact(episode), episode.path)
                self._by_middle_row[middle] = max(entry, self._by_middle_row.get(middle, entry))

    def find_original(self, episode_path: Path) -> Path | None:
        """Return the indexed episode that the one at `episode_path` duplicates, if any.

        An intact episode is not a duplicate of an interrupted or flagged one.
        """
        with open_episode(episode_path) as episode:
            matches = filter(None, map(self._by_middle_row.get, _get_row_keys(episode)))
            return next(
                (path for is_intact, path in matches if is_intact or not _is_intact(episode)), None
            )


def _get_row_keys(episode: Episode) -> list[RowKey]:
    if (stamps := episode.read_stamps(STATE_STAMPS)) is None:
        return []
    return list(zip(stamps.tolist(), map(bytes, episode.qpos), strict=True))


def _is_intact(episode: Episode) -> bool:
    return episode.outcome != "interrupted" and not episode.flags
