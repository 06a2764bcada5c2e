"""Summarizes the episodes of a directory, and finds the outliers among them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from aloha_act.common.errors import UserError
from aloha_act.datasets.annotations import describe_stale_annotations, read_annotations
from aloha_act.datasets.demonstrations import get_conventions
from aloha_act.datasets.discovery import find_episode_paths
from aloha_act.datasets.quality import (
    QualityIssue,
    QualityIssueKind,
    create_read_issue,
    find_quality_issues,
)
from aloha_act.datasets.reader import open_episode

MAX_LENGTH_RATIO = 2  # times longer or shorter than the median
MIN_EPISODE_COUNT = 3  # episodes in a directory, for a meaningful median


@dataclass
class EpisodeSummary:
    """The fields are keys of the JSON output.

    For a file that cannot be opened, only the annotations and `findings` are set.
    """

    path: Path
    rejected: str = ""
    trim: tuple[int, int] | None = None
    dialect: str = ""
    rows: int = 0
    seconds: float = 0.0
    cameras: tuple[str, ...] = ()
    joint_names: tuple[str, ...] = ()
    driver: str = ""
    outcome: str = ""
    flags: tuple[str, ...] = ()
    unfit: str = ""  # why training skips it
    digest: str = ""  # of the joint tables, if they were checked; equal for duplicates
    conventions: dict[str, object] = field(default_factory=dict)
    findings: list[QualityIssue] = field(default_factory=list)  # the most severe first

    @property
    def needs_review(self) -> bool:
        # If training uses a flagged episode, it already excludes the flagged rows.
        handled_kinds = QualityIssueKind.REPAIRED, QualityIssueKind.FLAGGED
        return not self.unfit and any(
            finding.kind not in handled_kinds for finding in self.findings
        )


def list_episodes(source: Path) -> list[EpisodeSummary]:
    """Summarize without reading frames, which finds only corrupt files and stale annotations."""
    return [read_episode_summary(path, thorough=False) for path in find_episode_paths(source)]


def check_episodes(
    source: Path, track: Callable[[list[Path]], Iterable[Path]] = iter
) -> list[EpisodeSummary]:
    """Run all checks, and return the summaries by severity. `track` may display progress."""
    return sort_by_severity(
        [read_episode_summary(path, thorough=True) for path in track(find_episode_paths(source))]
    )


def sort_by_severity(entries: list[EpisodeSummary]) -> list[EpisodeSummary]:
    """Return sorted copies, with outlier findings added and rejected episodes last."""
    entries = [replace(entry, findings=[*entry.findings]) for entry in entries]
    included = [entry for entry in entries if entry.dialect and not entry.unfit]
    for entry, finding in [*_find_outliers(included), *_find_duplicates(included)]:
        entry.findings.append(finding)
    for entry in entries:
        entry.findings.sort(key=_get_sort_key)
    return sorted(
        entries,
        key=lambda entry: (
            bool(entry.rejected),
            not entry.findings,
            [*map(_get_sort_key, entry.findings[:1])],
        ),
    )


def _get_sort_key(finding: QualityIssue) -> tuple[int, float]:
    return list(QualityIssueKind).index(finding.kind), -finding.amount


def read_episode_summary(path: Path, thorough: bool) -> EpisodeSummary:
    """Summarize one file. With `thorough`, also run the checks that decode every frame."""
    entry = EpisodeSummary(path)
    try:
        annotations = read_annotations(path)
        entry.rejected, entry.trim = annotations.rejected, annotations.trim
        entry.unfit = annotations.exclusion_reason
        if note := describe_stale_annotations(path):
            entry.findings.append(QualityIssue(QualityIssueKind.MARKS, note))
        with open_episode(path) as episode:
            entry.dialect, entry.conventions = episode.dialect, get_conventions(episode)
            entry.rows, entry.seconds = len(episode), len(episode) / episode.description.rate_hz
            entry.joint_names = episode.description.joint_names
            entry.cameras, entry.driver = episode.cameras, episode.driver
            entry.outcome, entry.flags, entry.unfit = episode.outcome, episode.flags, episode.unfit
            if reason := episode.describe_unknown_rate():
                entry.findings.append(QualityIssue(QualityIssueKind.RATE, reason))
            if thorough:
                entry.digest = episode.compute_digest()
                entry.findings += find_quality_issues(episode)
    except UserError as error:
        entry.findings.append(create_read_issue(error, path))
    return entry


def _find_duplicates(
    entries: list[EpisodeSummary],
) -> Iterator[tuple[EpisodeSummary, QualityIssue]]:
    originals: dict[str, EpisodeSummary] = {}
    for entry in entries:
        if entry.digest and (original := originals.setdefault(entry.digest, entry)) is not entry:
            text = f"its qpos and action are identical to those of {original.path}"
            yield entry, QualityIssue(QualityIssueKind.DUPLICATE, text)


def _get_compared_values(entry: EpisodeSummary) -> dict[str, object]:
    values = entry.conventions | {"joint list": f"[{', '.join(entry.joint_names)}]"}
    if values["rate_hz"] is None:  # which has its own finding
        del values["rate_hz"]
    return values


def _find_outliers(entries: list[EpisodeSummary]) -> Iterator[tuple[EpisodeSummary, QualityIssue]]:
    cameras = dict.fromkeys(camera for entry in entries for camera in entry.cameras)
    value_counts = Counter(
        pair for entry in entries for pair in _get_compared_values(entry).items()
    )
    majority = dict(reversed([pair for pair, _ in value_counts.most_common()]))
    durations = defaultdict(list)  # by directory, since each may hold a different task
    for entry in entries:
        durations[entry.path.parent].append(entry.seconds)
    medians = {
        directory: median(seconds)
        for directory, seconds in durations.items()
        if len(seconds) >= MIN_EPISODE_COUNT
    }
    for entry in entries:
        if missing := [camera for camera in cameras if camera not in entry.cameras]:
            text = f"others have {', '.join(missing)}"
            yield entry, QualityIssue(QualityIssueKind.CAMERA, text, len(missing))
        for name, value in _get_compared_values(entry).items():
            if value != majority[name]:
                text = f"its {name} is {value or 'real'}, that of others {majority[name] or 'real'}"
                yield entry, QualityIssue(QualityIssueKind.CONVENTION, text)
        median_s = medians.get(entry.path.parent, entry.seconds)
        ratio = max(entry.seconds / median_s, median_s / entry.seconds)
        if ratio > MAX_LENGTH_RATIO:
            text = f"{entry.seconds:.1f} s, where the median is {median_s:.1f} s"
            yield entry, QualityIssue(QualityIssueKind.LENGTH, text, ratio)
