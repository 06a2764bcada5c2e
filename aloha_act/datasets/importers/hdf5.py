"""Reads the HDF5 episodes of other software for an import."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from aloha_act.common.errors import UserError
from aloha_act.common.images import encode_jpeg
from aloha_act.datasets import schema
from aloha_act.datasets.annotations import compute_fingerprint, read_annotations
from aloha_act.datasets.discovery import find_episode_paths
from aloha_act.datasets.importers.writer import JPEG_QUALITY, SourceEpisode
from aloha_act.datasets.reader import Episode, open_episode
from aloha_act.datasets.schema import ValueConventions
from aloha_act.datasets.variants import BASE_ACTION

OPTIONAL_TABLES = {"qvel": schema.QVEL, "effort": schema.EFFORT, BASE_ACTION: BASE_ACTION}


class Hdf5Source:
    """Gives each episode that is not rejected as the reader does: trimmed and repaired."""

    def __init__(self, source: Path, rate_hz: float | None, log: Callable[[str], None]) -> None:
        self._rate_hz = rate_hz
        self._paths = {}
        # Rejected files are counted, so that a rejection does not renumber the others.
        for index, path in enumerate(find_episode_paths(source)):
            if reason := read_annotations(path).exclusion_reason:
                log(f"Skipping {path}: {reason}")
            else:
                self._paths[f"episode_{index}.hdf5"] = path

    @property
    def names(self) -> list[str]:
        return [*self._paths]

    @contextmanager
    def open_episode(self, name: str) -> Iterator[SourceEpisode]:
        path = self._paths[name]
        with open_episode(path, rate_hz=self._rate_hz) as episode:
            if episode.rig:
                raise UserError(f"{path}: aloha_act recorded it, so it needs no import")
            if reason := episode.describe_invalid_values() or episode.describe_unknown_rate():
                raise UserError(f"{path}: {reason}")
            conventions = ValueConventions.model_validate(episode, from_attributes=True)
            tables = {schema.QPOS: episode.qpos, schema.ACTION: episode.action}
            for table_name, hdf5_path in OPTIONAL_TABLES.items():
                is_valid = not episode.describe_invalid_values(table_name)
                if is_valid and (table := getattr(episode, table_name)) is not None:
                    tables[hdf5_path] = table
            identity = compute_fingerprint(path), episode.rows, episode.prompt, conventions
            yield SourceEpisode(
                origin=episode.dialect.split(",")[0].removeprefix("imported from "),
                conventions=conventions,
                tables=tables,
                jpegs={camera: _iterate_jpegs(episode, camera) for camera in episode.cameras},
                fingerprint=hashlib.sha256(repr(identity).encode()).hexdigest(),
                prompt=episode.prompt,
                action_shift=episode.action_shift,
                seed=episode.seed,
                outcome=episode.outcome,
            )


def _iterate_jpegs(episode: Episode, camera: str) -> Iterator[bytes]:
    return (encode_jpeg(episode.image(camera, row), JPEG_QUALITY) for row in range(len(episode)))
