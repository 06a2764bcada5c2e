"""Quality checks within one episode. docs/episodes.md lists the thresholds."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aloha_act.common.clock import SECOND_NS
from aloha_act.common.errors import UserError
from aloha_act.datasets import schema
from aloha_act.datasets.reader import Episode, UnsupportedEpisodeError
from aloha_act.robot.cameras import SimCameraSettings, compute_max_frame_ages
from aloha_act.robot.grippers import describe_unnormalized_range

MAX_GAP_TICKS = 2.5  # one missed tick passes, two in a row do not
MAX_MISSED_FRACTION = 0.05  # of all ticks
MAX_AGE_S = 0.1  # of a sample on its row; a slow camera gets more
FROZEN_S = 0.5
VISIBLE_MOTION_RAD = 0.1  # a rendered frame cannot stay the same through it
TRACKING_WINDOW_S = 0.3  # a working follower is within the range of the actions in this window
MAX_TRACKING_ERROR_RAD = 0.15  # outside that range; sag and contact stay below it
MIN_TRACKING_ERROR_S = 0.1  # in total, before the error is reported
MOTION_THRESHOLD = 0.05  # rad, or gripper openings; a stationary hand drifts less
MAX_IDLE_S = 1.0


class QualityIssueKind(str, Enum):
    """In descending order of severity. The values appear in JSON output."""

    DAMAGED = "damaged"
    UNSUPPORTED = "unsupported"
    VALUES = "invalid values"
    RATE = "unknown rate"
    GRIPPER = "gripper range"
    CAMERA = "missing camera"
    CONVENTION = "other convention"
    DUPLICATE = "duplicate"
    FROZEN = "frozen camera"
    FLAGGED = "flagged"
    GAP = "timing gap"
    STALE = "stale samples"
    TRACKING = "tracking error"
    MARKS = "outdated marks"
    LENGTH = "odd length"
    IDLE = "idle lead-in"
    REPAIRED = "repaired values"  # information only: it needs no review


@dataclass(frozen=True)
class QualityIssue:
    kind: QualityIssueKind
    text: str
    amount: float = 0.0  # ranks the findings of one kind
    row: int | None = None  # in the untrimmed recording


def find_quality_issues(episode: Episode) -> Iterator[QualityIssue]:
    """Yield the issues in the trimmed rows. This decodes every frame."""
    yield from (QualityIssue(QualityIssueKind.FLAGGED, flag) for flag in episode.flags)
    if not len(episode):
        return
    if gripper_range := episode.unnormalized_gripper_range:
        yield QualityIssue(QualityIssueKind.GRIPPER, describe_unnormalized_range(*gripper_range))
    if reason := episode.describe_invalid_values():
        yield QualityIssue(QualityIssueKind.VALUES, reason)
    else:
        yield from (
            QualityIssue(QualityIssueKind.REPAIRED, note, row=row)
            for row, note in episode.describe_repairs()
        )
        yield from _find_tracking_errors(episode)
        if idle_row_count := count_idle_rows(episode):
            seconds = idle_row_count / episode.description.rate_hz
            yield QualityIssue(
                QualityIssueKind.IDLE, f"nothing moves for the first {seconds:.1f} s", seconds
            )
    try:
        yield from _find_timing_gaps(episode)
        yield from _find_stale_samples(episode)
        for camera in episode.cameras:
            yield from _find_frozen_frames(episode, camera)
    except UserError as error:
        yield create_read_issue(error, episode.path)


def create_read_issue(error: UserError, path: Path) -> QualityIssue:
    is_unsupported = isinstance(error, UnsupportedEpisodeError)
    kind = QualityIssueKind.UNSUPPORTED if is_unsupported else QualityIssueKind.DAMAGED
    return QualityIssue(kind, str(error).removeprefix(f"{path}: "))


def count_idle_rows(episode: Episode) -> int:
    """Return the number of rows before the first motion, or 0 if that is under `MAX_IDLE_S`."""
    moved = (np.abs(episode.action - episode.action[:1]) > MOTION_THRESHOLD).any(axis=1)
    row_count = int(moved.argmax()) if moved.any() else len(episode)
    return row_count if row_count >= MAX_IDLE_S * episode.description.rate_hz else 0


def _create_issue_at_row(
    episode: Episode, row: int | np.integer, kind: QualityIssueKind, text: str, amount: float
) -> QualityIssue:
    stored_row = episode.rows[row]
    return QualityIssue(
        kind, f"{text} at {stored_row / episode.description.rate_hz:.2f} s", amount, stored_row
    )


def _find_timing_gaps(episode: Episode) -> Iterator[QualityIssue]:
    stamps = episode.read_stamps(schema.STATE_STAMPS)
    if stamps is None or len(stamps) < 2:
        return
    intervals_s = np.diff(stamps) / SECOND_NS
    missed_fraction = 1 - len(intervals_s) / max(1, intervals_s.sum() * episode.description.rate_hz)
    if (max_interval_s := float(intervals_s.max())) * episode.description.rate_hz > MAX_GAP_TICKS:
        yield _create_issue_at_row(
            episode,
            intervals_s.argmax(),
            QualityIssueKind.GAP,
            f"no row for {max_interval_s * 1e3:.0f} ms",
            max_interval_s,
        )
    elif missed_fraction > MAX_MISSED_FRACTION:
        yield QualityIssue(
            QualityIssueKind.GAP, f"{missed_fraction:.0%} of the ticks have no row", max_interval_s
        )


def _find_stale_samples(episode: Episode) -> Iterator[QualityIssue]:
    state_stamps = episode.read_stamps(schema.STATE_STAMPS)
    if state_stamps is None or episode.rig is None:
        return
    sources = {"a leader": (schema.LEADER_STAMPS, MAX_AGE_S)}
    for name, limit_s in compute_max_frame_ages(episode.rig.cameras, MAX_AGE_S).items():
        sources[f"camera {name}"] = f"{schema.FRAME_STAMPS}/{name}", limit_s
    for source, (path, limit_s) in sources.items():
        capture_stamps = np.asarray(episode.read_stamps(path)).reshape(len(state_stamps), -1)
        ages_s = (state_stamps - capture_stamps.min(axis=1)) / SECOND_NS
        if (max_age_s := float(ages_s.max())) > limit_s:
            text = f"{source} is {max_age_s * 1e3:.0f} ms behind"
            yield _create_issue_at_row(
                episode, ages_s.argmax(), QualityIssueKind.STALE, text, max_age_s
            )


def _find_frozen_frames(episode: Episode, camera: str) -> Iterator[QualityIssue]:
    """Yield an issue for the longest run of identical frames, if it lasts `FROZEN_S`.

    Sensor noise makes real frames differ. Rendered frames repeat whenever the scene is static,
    so they count only while an arm in view moves.
    """
    runs = [
        (stop - start, start)
        for start, stop in pairwise([*_find_changed_frame_rows(episode, camera), len(episode)])
        if stop - start >= FROZEN_S * episode.description.rate_hz
        and (not episode.sim or _has_visible_motion(episode, camera, slice(start, stop)))
    ]
    if runs:
        seconds = max(runs)[0] / episode.description.rate_hz
        text = f"{camera} repeats one frame for {seconds:.1f} s"
        yield _create_issue_at_row(episode, max(runs)[1], QualityIssueKind.FROZEN, text, seconds)


def _find_changed_frame_rows(episode: Episode, camera: str) -> Iterator[int]:
    key, image = None, np.empty(0, np.uint8)
    for row in range(len(episode)):
        if (new_key := episode.frame_key(camera, row)) != key:
            key, previous, image = new_key, image, episode.image(camera, row)
            if not np.array_equal(image, previous):
                yield row


def _has_visible_motion(episode: Episode, camera: str, rows: slice) -> bool:
    settings = episode.rig.cameras[camera] if episode.rig else None
    view = settings.view if isinstance(settings, SimCameraSettings) else camera
    travel = np.ptp(episode.qpos[rows], axis=0)
    travel[episode.description.gripper_indices] = 0  # the fingers may be hidden
    # A wrist camera is guaranteed to show the motion of its own arm only.
    groups = episode.description.columns.items()
    columns = next((columns for name, columns in groups if name in view), slice(None))
    return bool(travel[columns].max() > VISIBLE_MOTION_RAD)


def _find_tracking_errors(episode: Episode) -> Iterator[QualityIssue]:
    window_rows = episode.description.to_ticks(TRACKING_WINDOW_S)
    min_row_count = episode.description.to_ticks(MIN_TRACKING_ERROR_S)
    padded = np.pad(episode.action, ((window_rows - 1, 0), (0, 0)), "edge")
    recent = sliding_window_view(padded, window_rows, axis=0)
    errors = np.abs(episode.qpos - episode.qpos.clip(recent.min(axis=2), recent.max(axis=2)))
    errors[:, episode.description.gripper_indices] = 0  # a grasped object prevents closing
    if np.count_nonzero(errors.max(axis=1) > MAX_TRACKING_ERROR_RAD) >= min_row_count:
        row, column = np.unravel_index(errors.argmax(), errors.shape)
        text = (
            f"{episode.description.joint_names[column]} is {errors.max():.2f} rad from its leader"
        )
        yield _create_issue_at_row(
            episode, row, QualityIssueKind.TRACKING, text, float(errors.max())
        )
