"""Rejects, trims, annotates and restores episodes. Only their annotation files change."""

import math
from contextlib import suppress
from pathlib import Path

from aloha_act.common.errors import UserError
from aloha_act.common.settings import parse_settings
from aloha_act.datasets.annotations import (
    Annotations,
    get_annotations_path,
    read_annotations,
    write_annotations,
)
from aloha_act.datasets.quality import count_idle_rows
from aloha_act.datasets.rates import check_rate
from aloha_act.datasets.reader import open_episode

IDLE_MARGIN_S = 0.2  # kept before the first motion, which starts slowly


def reject_episode(path: Path, reason: str = "") -> None:
    """Exclude the episode from training and exports. It is not opened, so it may be corrupt."""
    update = {"rejected": reason or "no reason given"}
    write_annotations(path, read_annotations(path).model_copy(update=update))


def trim_episode(path: Path, start_s: float | None = None, end_s: float | None = None) -> range:
    """Set the trim and return its rows.

    Times count from the start of the untrimmed recording. A bound that is None is unchanged.
    """
    with open_episode(path, trimmed=False) as episode:
        rate_hz = episode.description.rate_hz
        bounds = [*(episode.annotations.trim or (0, len(episode)))]
        for index, seconds in enumerate((start_s, end_s)):
            if seconds is not None:
                row = seconds * rate_hz
                bounds[index] = round(row) if math.isfinite(row) else -1
        start, stop = bounds
        if not 0 <= start < stop <= len(episode):
            raise UserError(
                f"{path}: a trim must start before it ends, and lie within the recording's "
                f"{len(episode) / rate_hz:.2f} s; got start={start_s}, end={end_s}"
            )
        trim = None if range(start, stop) == episode.rows else (start, stop)
        write_annotations(path, episode.annotations.model_copy(update={"trim": trim}))
    return range(start, stop)


def trim_idle(path: Path) -> range | None:
    """Trim the idle lead-in and return the kept rows, or None if there is none or no motion."""
    with open_episode(path) as episode:
        if not 0 < (idle_row_count := count_idle_rows(episode)) < len(episode):
            return None
        return trim_episode(
            path, episode.rows[idle_row_count] / episode.description.rate_hz - IDLE_MARGIN_S
        )


def annotate_episode(path: Path, **fields: object) -> None:
    """Validate and set the `fields` of the episode's annotations, and keep the others."""
    values = read_annotations(path).model_dump() | fields
    write_annotations(path, parse_settings(Annotations, values, path))


def check_annotated_rate(path: Path, rate_hz: float) -> None:
    """Raise UserError if `rate_hz` is invalid, or contradicts a file that this package recorded."""
    check_rate(rate_hz)
    with open_episode(path) as episode:
        if episode.rig and episode.rate_hz != rate_hz:
            raise UserError(
                f"{path}: it was recorded at {episode.rate_hz:g} Hz, but --rate is {rate_hz:g}; "
                "only the rate of another recorder's file can be set"
            )


def restore_episode(path: Path) -> bool:
    """Remove the rejection and the trim. Return whether an annotation file existed."""
    had_annotations = get_annotations_path(path).exists()
    annotations = Annotations()
    with suppress(UserError):  # a corrupt annotation file is removed
        annotations = read_annotations(path).model_copy(update={"rejected": "", "trim": None})
    write_annotations(path, annotations)
    return had_annotations
