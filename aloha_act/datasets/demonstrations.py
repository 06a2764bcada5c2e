"""Reads a dataset for training or export: validates every file, and loads all but the images."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from aloha_act.common.errors import UserError
from aloha_act.datasets.annotations import describe_stale_annotations, read_annotations
from aloha_act.datasets.discovery import find_episode_paths, find_unrecognized_paths
from aloha_act.datasets.rates import check_rate
from aloha_act.datasets.reader import Episode, open_episode
from aloha_act.datasets.variants import BASE_ACTION, Float32Array
from aloha_act.robot.description import RobotDescription
from aloha_act.robot.grippers import describe_unnormalized_range


@dataclass(frozen=True)
class Demonstration:
    """The tables and metadata of one episode, or of one correction in a rollout."""

    path: Path
    description: RobotDescription
    qpos: Float32Array  # (T, state_size)
    action: Float32Array  # (T, action_size), shifted: row t is the target for observation t
    cameras: tuple[str, ...]
    task: str | None
    seed: int | None
    conventions: dict[str, object]  # fields of a PolicySpec, on which all episodes must agree
    frame_sizes: dict[str, tuple[int, ...]]  # height and width, by camera
    dialect: str
    is_mobile: bool
    has_valid_base_action: bool
    first_row: int  # the index in the file, so that a later trim does not affect it
    digest: str  # of the episode's joint tables; equal for duplicates
    unnormalized_gripper_range: tuple[float, float] | None = None
    is_correction: bool = False  # a takeover: the task continued after its last row


def get_conventions(episode: Episode) -> dict[str, object]:
    rate_hz = None if episode.describe_unknown_rate() else episode.rate_hz
    return {"rate_hz": rate_hz, "gripper": episode.gripper, "look": episode.look}


def read_demonstrations(
    directory: Path, log: Callable[[str], None], rate_hz: float | None = None
) -> list[Demonstration]:
    """Return the demonstrations in and below `directory`, without the excluded episodes.

    Each correction in a rollout is a separate demonstration. Raise UserError if an episode that
    is not rejected is invalid, or if the episodes differ in description or conventions. `rate_hz`
    is the rate of the episodes that state none.
    """
    if rate_hz is not None:
        check_rate(rate_hz)
    demonstrations, errors = [], []
    for path in find_episode_paths(directory):
        try:
            demonstrations += _read_file(path, directory, log, rate_hz)
        except UserError as error:
            errors.append(str(error))
    if errors:
        raise UserError("\n".join([*errors, "`aloha-act episodes reject FILE` excludes a file."]))
    for path in find_unrecognized_paths(directory):
        log(f"Skipping {path}: it is not named episode_<n>.hdf5")
    if not demonstrations:
        raise UserError(f"{directory}: no episode is usable for training")
    _check_consistency(demonstrations)
    _log_summary(demonstrations, log)
    return demonstrations


def choose_cameras(
    demonstrations: Sequence[Demonstration], requested: Sequence[str] | None
) -> tuple[str, ...]:
    """Return the `requested` cameras, or by default every camera that any episode has.

    Raise UserError if an episode lacks one, so that no camera is dropped silently.
    """
    available = (camera for demo in demonstrations for camera in demo.cameras)
    if not (cameras := tuple(dict.fromkeys(requested or available))):
        raise UserError(f"{demonstrations[0].path.parent}: the episodes have no camera")
    for demo in demonstrations:
        for camera in cameras:
            if camera not in demo.cameras:
                raise UserError(
                    f"{demo.path}: it has no camera '{camera}'; "
                    f"valid choices for --cameras: {', '.join(demo.cameras)}"
                )
    return cameras


def format_descriptions(first: RobotDescription, second: RobotDescription) -> tuple[str, str]:
    """Return two unequal descriptions as text, with joint names if nothing else differs."""
    if str(first) != str(second):
        return str(first), str(second)
    return f"{first} {[*first.joint_names]}", f"{second} {[*second.joint_names]}"


def _read_file(
    path: Path, directory: Path, log: Callable[[str], None], rate_hz: float | None
) -> list[Demonstration]:
    name = path.relative_to(directory.expanduser()) if directory.expanduser().is_dir() else path
    if reason := read_annotations(path).exclusion_reason:  # first, since the file may be corrupt
        log(f"Skipping {name}: {reason}")
        return []
    if note := describe_stale_annotations(path):
        log(f"{path}: {note}")
    with open_episode(path, rate_hz=rate_hz) as episode:
        if episode.unfit:
            log(f"Skipping {name}: {episode.unfit}")
            return []
        if gripper_range := episode.unnormalized_gripper_range:
            reason = describe_unnormalized_range(*gripper_range)
            log(f"{name}: {reason}; a policy trained on it cannot be rolled out")
        if reason := episode.describe_invalid_values() or episode.describe_unknown_rate():
            raise UserError(f"{path}: {reason}")
        if flagged_row_count := episode.flagged.sum():
            log(f"{name}: excluding {flagged_row_count} flagged rows: {'; '.join(episode.flags)}")
        for _, note in episode.describe_repairs():
            log(f"{name}: {note}")
        is_mobile = episode.base_action is not None
        demo = Demonstration(
            path=path,
            description=episode.description,
            qpos=episode.qpos,
            action=episode.targets,
            cameras=episode.cameras,
            task=episode.task,
            seed=episode.seed,
            conventions=get_conventions(episode),
            frame_sizes={camera: episode.image(camera, -1).shape[:2] for camera in episode.cameras},
            dialect=episode.dialect,
            is_mobile=is_mobile,
            has_valid_base_action=is_mobile and not episode.describe_invalid_values(BASE_ACTION),
            first_row=episode.rows.start,
            digest=episode.compute_digest(),
            unnormalized_gripper_range=gripper_range,
        )
        return [_extract_correction(demo, rows) for rows in episode.corrections] or [demo]


def _extract_correction(rollout: Demonstration, rows: range) -> Demonstration:
    qpos, action = rollout.qpos[rows], rollout.action[rows]
    first_row = rollout.first_row + rows.start
    return replace(rollout, qpos=qpos, action=action, first_row=first_row, is_correction=True)


def _check_consistency(demonstrations: Sequence[Demonstration]) -> None:
    """Raise UserError if one differs from the first in its description or a convention."""
    first = demonstrations[0]
    for demo in demonstrations:
        differences = [
            (name, str(value or "real"), str(first.conventions[name] or "real"))
            for name, value in demo.conventions.items()
            if value != first.conventions[name]
        ]
        if demo.description != first.description:
            differences = [("robot", *format_descriptions(demo.description, first.description))]
        if differences:
            name, actual, expected = differences[0]
            raise UserError(
                f"{demo.path}: its {name} is {actual}, but that of {first.path.name} "
                f"in {first.path.parent} is {expected}; one policy cannot learn from both"
            )


def _log_summary(demonstrations: Sequence[Demonstration], log: Callable[[str], None]) -> None:
    dialect_counts = Counter({demo.path: demo.dialect for demo in demonstrations}.values())
    for dialect, count in dialect_counts.items():
        log(f"Found {count} episode{'s' * (count > 1)}: {dialect}")
    digests = {demo.path: demo.digest for demo in demonstrations}
    if count := len(digests) - len(set(digests.values())):
        log(f"Duplicate episodes: {count}; `aloha-act episodes check` lists them")
    if count := sum(demo.is_correction for demo in demonstrations):
        log(f"Of the rollouts, only the operator's corrections count: {count}")
    if len(dialect_counts) > 1 and demonstrations[0].conventions["look"] is None:
        log("Different recorders wrote these. Check that their grippers share one scale.")
    if any(demo.is_mobile for demo in demonstrations):
        log("A policy trained here moves the arms only, not the mobile base.")
