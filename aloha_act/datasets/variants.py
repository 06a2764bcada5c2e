"""Detects which software wrote a file, and converts its joint tables to our convention."""

from collections.abc import Collection
from dataclasses import dataclass

import h5py
import numpy as np
from numpy.typing import NDArray

from aloha_act.datasets import schema
from aloha_act.datasets.schema import StoredGripperConvention, UnsupportedLayoutError
from aloha_act.robot.description import ALOHA_DESCRIPTION, RobotDescription
from aloha_act.robot.grippers import GripperRange

Float32Array = NDArray[np.float32]  # one row per tick

BASE_ACTION = "base_action"
BASE_ACTION_NAMES = ("linear_velocity", "angular_velocity")  # m/s and rad/s
UNPADDED_ROWS = "unpadded_rows"  # a root attribute of the ACT export
PROMPT_ATTRIBUTES = ("prompt", "task_description")  # this package's, and Cosmos Policy's

TROSSEN_CAMERAS = {"camera_high", "camera_low", "camera_wrist_left", "camera_wrist_right"}
# Trossen's 2.0 branch scales the servo's angle as if it were the finger's position in metres,
# which gives 41 when closed and 113 when open.
TROSSEN_FINGER = GripperRange(closed=0.0440, open=0.0579)
TROSSEN_SERVO = GripperRange(closed=0.6197, open=1.6214)
TROSSEN_READING_RANGE = 30, 125


@dataclass(frozen=True)
class FormatVariant:
    origin: str
    gripper: StoredGripperConvention
    is_right_first: bool = False
    has_trossen_scale: bool = False
    action_shift: int = 1  # on real data, the original loader starts each chunk one row earlier

    def read_joints(
        self, file: h5py.File, hdf5_path: str, description: RobotDescription
    ) -> Float32Array:
        """Return a joint table in the column order of `description`, without base velocities."""
        values = read_stored_joints(file, hdf5_path, description)
        values = values[:, : _get_column_count(hdf5_path, description)]
        if self.is_right_first:
            values = np.roll(values, description.columns["right"].start, axis=1)
        if self.has_trossen_scale and hdf5_path in (schema.QPOS, schema.QVEL):
            is_position = hdf5_path == schema.QPOS
            offset = TROSSEN_SERVO.to_opening(TROSSEN_FINGER.closed) if is_position else 0
            scale = TROSSEN_FINGER.travel / TROSSEN_SERVO.travel
            grippers = description.gripper_indices
            values[:, grippers] = values[:, grippers] * scale + offset
        return values


def read_description(
    file: h5py.File, format_version: int, cameras: Collection[str]
) -> RobotDescription:
    """Return the stored description. `format_version` is 0 for a file of other software.

    Such a file, and one of version 1 without a description, has ALOHA's joint groups, or
    one of them. The attribute `rate_hz` has precedence, since it is all that a version 1
    reader uses.
    """
    attributes, stored = file.attrs, ALOHA_DESCRIPTION
    if format_version and "description" in attributes:
        stored = RobotDescription.model_validate_json(attributes["description"])
    elif format_version > 1:
        raise ValueError(f"no attribute 'description', expected in format version {format_version}")
    elif not format_version and _has_one_arm(file):
        # The side is not stored. It is the left only if the cameras' names say so.
        names = " ".join(cameras)
        left, right = stored.groups
        group = left if left.name in names and right.name not in names else right
        stored = RobotDescription(groups=(group,), rate_hz=stored.rate_hz)
    if not (rate_hz := float(attributes.get("rate_hz", stored.rate_hz))) > 0:
        raise ValueError(f"rate_hz is {rate_hz:g}, expected a positive number")
    return RobotDescription(groups=stored.groups, rate_hz=rate_hz)


def _has_one_arm(file: h5py.File) -> bool:
    joint_count = len(ALOHA_DESCRIPTION.groups[0].joints)
    return isinstance(qpos := file.get(schema.QPOS), h5py.Dataset) and qpos.shape[1:] == (
        joint_count,
    )


def detect_variant(
    file: h5py.File, description: RobotDescription, cameras: Collection[str]
) -> FormatVariant:
    attributes = file.attrs
    if schema.IMPORTED_FROM in attributes:
        origin = f"imported from {attributes[schema.IMPORTED_FROM]}"
        return FormatVariant(origin, attributes["gripper"])
    if "format_version" in attributes or UNPADDED_ROWS in attributes:
        origin = "aloha_act" if "format_version" in attributes else "aloha_act export"
        return FormatVariant(origin, attributes["gripper"])
    if attributes.get("sim", False):
        return FormatVariant("ACT simulator", "legacy")
    if schema.ROBOTWIN_JOINTS in file:
        return FormatVariant("RoboTwin", "legacy", action_shift=0)
    # Trossen's 2.0 files have no marker, so they are detected by camera names and gripper values.
    qpos = read_stored_joints(file, schema.QPOS, description)
    readings = qpos[:, description.gripper_indices]
    low, high = TROSSEN_READING_RANGE
    is_scaled = 2 * np.count_nonzero((low < readings) & (readings < high)) > readings.size
    if TROSSEN_CAMERAS & set(cameras) or (is_scaled and "compress" in attributes):
        gripper: StoredGripperConvention = "calibrated" if is_scaled else "legacy"
        # The order is that of Trossen's default configuration, unless `joint_names` is set.
        first_name = str(np.ravel(attributes.get("joint_names", "right"))[0])
        is_right_first = len(description.groups) > 1 and "left" not in first_name
        origin = "Trossen 2.0 (right arm first)" if is_right_first else "Trossen 2.0"
        return FormatVariant(origin, gripper, is_right_first, bool(is_scaled))
    return FormatVariant("ALOHA", "legacy")


def read_stored_joints(
    file: h5py.File, hdf5_path: str, description: RobotDescription
) -> Float32Array:
    """Return a joint table unconverted. Raise ValueError if its shape or type is invalid."""
    column_counts = [_get_column_count(hdf5_path, description)]
    if hdf5_path == schema.ACTION and schema.has_aloha_groups(description):
        # Mobile ALOHA's tools may append the base velocities to the action.
        column_counts.append(description.action_size + len(BASE_ACTION_NAMES))
    if schema.ROBOTWIN_JOINTS in file and hdf5_path in (schema.QPOS, schema.ACTION):
        positions = _read_robotwin_positions(file, description)
        return positions[:-1] if hdf5_path == schema.QPOS else positions[1:]
    error_type = ValueError if "format_version" in file.attrs else UnsupportedLayoutError
    table = file.get(hdf5_path)
    if not isinstance(table, h5py.Dataset):
        raise error_type(f"not an ALOHA episode: no /{hdf5_path}")
    if table.ndim != 2 or table.shape[1] not in column_counts or table.dtype.kind not in "fiu":
        raise error_type(
            f"/{hdf5_path} is {table.dtype} {table.shape}, "
            f"expected {column_counts[0]} numeric columns for {description}"
        )
    return table[()].astype(np.float32)


def _read_robotwin_positions(file: h5py.File, description: RobotDescription) -> Float32Array:
    """Return RoboTwin's only joint table. The action of row t is the position in row t + 1."""
    tables = []
    for group in description.groups:
        for part, column_count in (("arm", len(group.joints) - 1), ("gripper", 1)):
            path = f"{schema.ROBOTWIN_JOINTS}/{group.name}_{part}"
            if not isinstance(table := file.get(path), h5py.Dataset):
                raise UnsupportedLayoutError(f"no /{path}, expected in a RoboTwin episode")
            if (table.shape[1:] or (1,)) != (column_count,):
                raise UnsupportedLayoutError(
                    f"/{path} has shape {table.shape}, expected {column_count} columns"
                )
            tables.append(table[()])
    return np.column_stack(tables).astype(np.float32)


def read_base_action(file: h5py.File, description: RobotDescription) -> Float32Array | None:
    """Return the (T, 2) base velocities of a Mobile ALOHA file, or None if it has none."""
    if BASE_ACTION in file:
        return np.asarray(file[BASE_ACTION], np.float32).reshape(-1, len(BASE_ACTION_NAMES))
    action, start = file.get(schema.ACTION), description.action_size
    if action is None or action.shape[1] <= start:
        return None
    return action[:, start:].astype(np.float32)


def read_prompt(file: h5py.File) -> str:
    """Return the task text in the root attributes, or an empty string."""
    for name in PROMPT_ATTRIBUTES:
        if isinstance(text := file.attrs.get(name), str):
            text = text.encode(errors="surrogateescape")  # as h5py decodes invalid UTF-8
        if isinstance(text, bytes):
            return text.decode(errors="replace")
    return ""


def _get_column_count(hdf5_path: str, description: RobotDescription) -> int:
    return description.action_size if hdf5_path == schema.ACTION else description.state_size
