"""Reads an episode of any ALOHA format variant. docs/formats.md lists them."""

import hashlib
from collections.abc import Sized
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from aloha_act.common.errors import UserError, format_invalid_choice
from aloha_act.common.images import Image
from aloha_act.datasets import schema, variants
from aloha_act.datasets.annotations import read_annotations
from aloha_act.datasets.bounds import check_bounds
from aloha_act.datasets.corrections import find_corrections
from aloha_act.datasets.flags import read_flagged_rows
from aloha_act.datasets.frames import Frames, VideoFrames, open_camera_frames
from aloha_act.datasets.gripper_units import find_unnormalized_range
from aloha_act.datasets.rates import EpisodeRate, check_rate, detect_rate
from aloha_act.datasets.schema import UnsupportedLayoutError
from aloha_act.datasets.values import (
    InvalidRun,
    describe_runs,
    describe_unusable_values,
    find_failed_reads,
    repair_table,
)
from aloha_act.datasets.variants import Float32Array
from aloha_act.robot.cameras import Look, SimCameraSettings
from aloha_act.robot.description import RobotDescription
from aloha_act.robot.rig import parse_stored_rig

# What h5py raises for a corrupt file.
READ_ERRORS = (OSError, KeyError, ValueError, TypeError, RuntimeError)
REQUIRED_TABLES = {"qpos": schema.QPOS, "action": schema.ACTION}
OPTIONAL_TABLES = {"qvel": schema.QVEL, "effort": schema.EFFORT}
JOINT_TABLES = REQUIRED_TABLES | OPTIONAL_TABLES


class UnsupportedEpisodeError(UserError):
    """The file is not corrupt, but this version cannot read it as an episode."""


class Episode:
    """One recording. Row t holds the observation from before action t.

    `qpos` is float32 (T, state_size) and `action` float32 (T, action_size), with the columns
    and units of `description`. Images are RGB. Row indices count from the start of the trim;
    `rows` gives the corresponding indices in the file.
    Isolated invalid values are repaired in memory; `describe_repairs` lists them.
    """

    def __init__(self, path: Path, file: h5py.File, trimmed: bool, rate_hz: float | None) -> None:
        self.path = path
        self._file = file
        attributes = file.attrs
        version = int(attributes.get("format_version", 0))
        if version > schema.MAX_FORMAT_VERSION:
            raise UnsupportedLayoutError(
                f"format version {version} needs a newer aloha_act; "
                f"this one reads up to version {schema.MAX_FORMAT_VERSION}"
            )
        check_bounds(file)

        self._frames = open_camera_frames(file, path)
        self.description = variants.read_description(file, version, self._frames)
        self._stored_row_count = len(
            variants.read_stored_joints(file, schema.QPOS, self.description)
        )
        self._variant = variants.detect_variant(file, self.description, self._frames)
        has_rig = version and schema.IMPORTED_FROM not in attributes
        self.rig = parse_stored_rig(attributes["rig"]) if has_rig else None
        self.cameras = tuple(self.rig.cameras if self.rig else self._frames)
        for camera in self.cameras:
            self._check_frame_count(camera)

        self.annotations = read_annotations(path)
        self._rate = self._select_rate(rate_hz)
        self.description = RobotDescription(groups=self.description.groups, rate_hz=self._rate.hz)
        self.rows = range(self._stored_row_count)[: attributes.get(variants.UNPADDED_ROWS)]
        if trimmed and self.annotations.trim:
            self.rows = self.rows[slice(*self.annotations.trim)]
        self._invalid_runs: dict[str, list[InvalidRun]] = {}  # of the tables read so far
        self.qpos = self._read_table("qpos")
        self.action = self._read_table("action")  # as recorded; train on `targets`
        self.base_action = self._read_base_action()  # (T, 2) in m/s and rad/s, or None

        self.sim = bool(attributes.get("sim", False))
        self.gripper = self._variant.gripper
        default_shift = 0 if self.sim else self._variant.action_shift
        self.action_shift = int(attributes.get("action_shift", default_shift))
        self.seed = int(attributes["seed"]) if "seed" in attributes else None
        self.driver: schema.Driver = attributes.get("driver", "leaders")
        self.by_operator = np.full(len(self), self.driver == "leaders")  # False: by a policy
        if schema.BY_OPERATOR in file:
            self.by_operator = self._apply_trim(
                schema.BY_OPERATOR, file[schema.BY_OPERATOR][()] != 0
            )
        self.outcome: str = file[schema.OUTCOME][()].decode() if version else "kept"
        flags = file.get(schema.FLAGS, ()) if version else ()
        self.flags = tuple(flag.decode(errors="ignore") for flag in flags)
        self.flagged = self._apply_trim(  # bool (T,): the rows that a flag covers
            schema.STATE_STAMPS, read_flagged_rows(file, len(self.flags), self._stored_row_count)
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __enter__(self) -> "Episode":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    @property
    def rate_hz(self) -> float:
        """Raises UserError if the rate is unknown. `description` then has a placeholder."""
        if reason := self.describe_unknown_rate():
            raise UserError(f"{self.path}: {reason}")
        rate_hz = self.description.rate_hz
        return int(rate_hz) if rate_hz.is_integer() else rate_hz

    @property
    def unnormalized_gripper_range(self) -> tuple[float, float] | None:
        """The minimum and maximum gripper value if they are not openings from 0 to 1."""
        if self.gripper == "calibrated":
            return None
        return find_unnormalized_range(self.qpos, self.action, self.description.gripper_indices)

    @property
    def targets(self) -> Float32Array:
        """The actions with the shift applied: row t is the target for observation t."""
        return self.action[np.maximum(np.arange(len(self)) - self.action_shift, 0)]

    @property
    def qvel(self) -> Float32Array | None:
        return self._read_table("qvel") if schema.QVEL in self._file else None

    @property
    def effort(self) -> Float32Array | None:
        return self._read_table("effort") if schema.EFFORT in self._file else None

    @property
    def dialect(self) -> str:
        """The format variant and the image layout, such as "ALOHA, padded JPEG"."""
        layouts = dict.fromkeys(frames.name for frames in self._frames.values())
        mobile = [] if self.base_action is None else ["mobile"]
        return ", ".join([self._variant.origin, *mobile, *layouts])

    @property
    def look(self) -> Look | None:
        """The simulator's rendering style, or None for real cameras."""
        if self.rig is None:
            return self._file.attrs.get("look", "gym") if self.sim else None
        cameras = self.rig.cameras.values()
        return next(
            (camera.look for camera in cameras if isinstance(camera, SimCameraSettings)), None
        )

    @property
    def task(self) -> str | None:
        """The task's name if this package's simulator recorded the episode, or else None."""
        return self.rig.simulation.task if self.rig and self.rig.simulation else None

    @property
    def prompt(self) -> str:
        """The task text, or an empty string. An annotation has precedence over the file."""
        if self.annotations.prompt is not None:
            return self.annotations.prompt
        return variants.read_prompt(self._file)

    @property
    def corrections(self) -> list[range]:
        """In a rollout, the unflagged rows of each takeover in which the operator moved."""
        if self.driver != "policy":
            return []
        return find_corrections(self.by_operator & ~self.flagged, self.action)

    @property
    def unfit(self) -> str:
        """The reason for excluding this episode from training, or an empty string."""
        if self.annotations.rejected:
            return self.annotations.exclusion_reason
        usable_outcomes = ["kept", "success"]
        if self.driver == "policy":
            if not find_corrections(self.by_operator, self.action):
                return "a policy drove it"
            # A correction is valid even if the policy fails, or the run ends, after it.
            usable_outcomes += ["failure"] + ["interrupted"] * (schema.FLAG_SPANS in self._file)
        if self.outcome not in usable_outcomes:
            return f"its outcome is '{self.outcome}'"
        if not len(self):
            return "it is empty"
        return "" if self.corrections else "; ".join(self.flags)

    def describe_unknown_rate(self) -> str:
        """Return why the rate is unknown and how to set it, or an empty string."""
        reason = self._rate.unknown_reason
        return reason and (
            f"its rate is not stored: {reason}; give --rate HZ to `train` or `episodes import`, "
            "or store it with `aloha-act episodes annotate PATH --rate HZ`"
        )

    def compute_digest(self) -> str:
        """Return a hash of the description and the untrimmed joints, to identify duplicates."""
        digest = hashlib.sha256(self.description.model_dump_json().encode())
        for hdf5_path in REQUIRED_TABLES.values():
            table = self._variant.read_joints(self._file, hdf5_path, self.description)
            digest.update(table[: self._file.attrs.get(variants.UNPADDED_ROWS)].tobytes())
        return digest.hexdigest()

    def describe_invalid_values(self, *table_names: str) -> str:
        """Return why those tables cannot be used, or "". The default is qpos and action."""
        names = table_names or REQUIRED_TABLES
        runs = [run for name in names for run in self._get_invalid_runs(name)]
        return describe_unusable_values(runs, self.rows)

    def describe_repairs(self) -> list[tuple[int, str]]:
        """Return notes on invalid values that do not stop training, each with its first row."""
        notes, repaired = [], []
        for name in (*JOINT_TABLES, variants.BASE_ACTION):
            runs = self._get_invalid_runs(name)
            if not (reason := self.describe_invalid_values(name)):
                repaired += runs
            elif name not in REQUIRED_TABLES:
                notes.append((min(run.rows.start for run in runs), f"exports omit {reason}"))
        if repaired:
            first_row = min(run.rows.start for run in repaired)
            notes.append((first_row, f"interpolated {describe_runs(repaired)}"))
        return notes

    def image(self, camera: str, row: int) -> Image:
        """Return the frame of `camera` at `row` as RGB uint8 (height, width, 3)."""
        frames, stored_row = self._get_camera_frames(camera), self.rows[row]
        try:
            return frames.read_image(stored_row)
        except READ_ERRORS as error:
            raise _convert_error(f"{self.path}: camera {camera}, row {stored_row}", error) from None

    def frame_key(self, camera: str, row: int) -> int:
        """Return a key that is equal for the rows of `camera` that share a stored frame."""
        return self._get_camera_frames(camera).get_key(self.rows[row])

    def read_stamps(self, hdf5_path: str) -> NDArray[np.int64] | None:
        """Return the capture times (ns) at `hdf5_path`, or None for a foreign file."""
        if self.rig is None:
            return None
        try:
            return self._apply_trim(hdf5_path, self._file[hdf5_path][()])
        except READ_ERRORS as error:
            raise UserError(f"{self.path}: /{hdf5_path}: {error}") from None

    def _select_rate(self, requested_hz: float | None) -> EpisodeRate:
        """Return the annotated rate, or else the stated, the requested or the assumed one."""
        if self.annotations.rate_hz and self.rig is None:
            rate = EpisodeRate(self.annotations.rate_hz, is_stated=True)
        elif "format_version" in self._file.attrs:
            rate = EpisodeRate(self.description.rate_hz, is_stated=True)
        else:
            rate = detect_rate(self._file, self.description, self._frames)
        if requested_hz is None:
            return rate
        if rate.is_stated and rate.hz != requested_hz:
            raise UserError(
                f"{self.path}: its rate is {rate.hz:g} Hz, but --rate is {requested_hz:g}"
            )
        return EpisodeRate(requested_hz, is_stated=True)

    def _check_frame_count(self, camera: str) -> None:
        frames = self._frames.get(camera, ())
        if schema.ROBOTWIN_JOINTS in self._file and len(frames) == self._stored_row_count + 1:
            return  # the last frame has no action
        source = f" in {frames.path}" if isinstance(frames, VideoFrames) else ""
        self._check_length(f"camera '{camera}'{source}", frames)

    def _get_camera_frames(self, camera: str) -> Frames:
        if camera not in self._frames:
            raise UserError(f"{self.path}: {format_invalid_choice('camera', camera, self.cameras)}")
        return self._frames[camera]

    def _read_table(self, name: str) -> Float32Array:
        """Return the joint table `name`, repaired and trimmed."""
        hdf5_path, description = JOINT_TABLES[name], self.description
        try:
            positions = table = self._variant.read_joints(self._file, hdf5_path, description)
            self._check_length(f"/{hdf5_path}", table)
            if name not in REQUIRED_TABLES:
                # Velocity and effort come from the same bus read as qpos, and are 0 if that fails.
                positions = self._variant.read_joints(self._file, schema.QPOS, description)
        except READ_ERRORS as error:
            raise _convert_error(str(self.path), error) from None
        # The untrimmed table is repaired, so that a trim changes no value.
        failed_reads = find_failed_reads(positions, description.columns)
        runs = repair_table(name, table, failed_reads, description.columns, description.joint_names)
        self._invalid_runs[name] = self._select_runs_in_trim(runs)
        return self._apply_trim(hdf5_path, table)

    def _read_base_action(self) -> Float32Array | None:
        name = variants.BASE_ACTION
        self._invalid_runs[name] = []
        if (table := variants.read_base_action(self._file, self.description)) is None:
            return None
        columns = {"base": slice(0, table.shape[1])}
        failed_reads = np.zeros(table.shape, bool)  # -pi is a valid velocity
        runs = repair_table(name, table, failed_reads, columns, variants.BASE_ACTION_NAMES)
        self._invalid_runs[name] = self._select_runs_in_trim(runs)
        return self._apply_trim(name, table)

    def _select_runs_in_trim(self, runs: list[InvalidRun]) -> list[InvalidRun]:
        start, stop = self.rows.start, self.rows.stop
        return [run for run in runs if max(run.rows.start, start) < min(run.rows.stop, stop)]

    def _get_invalid_runs(self, name: str) -> list[InvalidRun]:
        if name not in self._invalid_runs:
            with suppress(UserError):  # an optional table that is absent or malformed
                self._read_table(name)
        return self._invalid_runs.setdefault(name, [])

    def _apply_trim(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        self._check_length(f"/{name}", values)
        return values[self.rows.start : self.rows.stop]

    def _check_length(self, name: str, values: Sized) -> None:
        if len(values) != self._stored_row_count:
            raise ValueError(
                f"{name} has {len(values)} rows, but qpos has {self._stored_row_count}"
            )


def open_episode(path: str | Path, trimmed: bool = True, rate_hz: float | None = None) -> Episode:
    """Open an episode with its trim applied, or with `trimmed=False` all of its rows.

    `rate_hz` is for a file that states no rate. Raise UserError if the file is missing, corrupt
    or unsupported, or if it states another rate.
    """
    path = Path(path).expanduser()
    if rate_hz is not None:
        check_rate(rate_hz)
    if not path.is_file():
        problem = "is a directory, expected an episode file" if path.is_dir() else "no such file"
        raise UserError(f"{path}: {problem}")
    try:
        # The default chunk cache keeps megabytes for each camera of each open file.
        file = h5py.File(path, "r", rdcc_nbytes=0)
    except OSError as error:
        raise UserError(f"{path}: cannot be read as HDF5: {error}") from None
    try:
        return Episode(path, file, trimmed, rate_hz)
    except BaseException as error:
        file.close()
        if isinstance(error, READ_ERRORS):
            raise _convert_error(str(path), error) from None
        raise


def _convert_error(subject: str, error: BaseException) -> UserError:
    error_type = UnsupportedEpisodeError if isinstance(error, UnsupportedLayoutError) else UserError
    return error_type(f"{subject}: {' '.join(str(error).split())}")
