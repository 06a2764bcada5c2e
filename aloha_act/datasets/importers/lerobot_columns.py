"""Maps the columns of a LeRobot dataset's state and action to joint groups."""

from collections.abc import Callable
from dataclasses import dataclass

from aloha_act.datasets.importers.lerobot_metadata import DatasetInfo, Feature
from aloha_act.datasets.variants import BASE_ACTION_NAMES
from aloha_act.robot.description import ALOHA_DESCRIPTION, JointGroup, RobotDescription

STATE = "observation.state"
ACTION = "action"

_ALOHA_NAMES = list(ALOHA_DESCRIPTION.joint_names)
_RIGHT_COLUMNS = ALOHA_DESCRIPTION.columns["right"]
# openpi's converter copies ALOHA's left-first tables unchanged, but stores these names.
OPENPI_NAMES = [_ALOHA_NAMES[_RIGHT_COLUMNS] + _ALOHA_NAMES[: _RIGHT_COLUMNS.start]]
BASE_NAMES = (BASE_ACTION_NAMES, ("linear_vel", "angular_vel"))


@dataclass(frozen=True)
class ColumnMap:
    """The stored column of each joint of `groups`, and of the base velocities in the action."""

    groups: tuple[JointGroup, ...]
    state: list[int]
    action: list[int]
    base_action: list[int]


def map_columns(
    info: DatasetInfo, stored: RobotDescription | None, log: Callable[[str], None]
) -> ColumnMap:
    """Map by name. Raise ValueError unless the joints are those of `stored`, or else ALOHA's."""
    state_names, action_names = (_get_column_names(info, key) for key in (STATE, ACTION))
    groups = stored.groups if stored else _find_aloha_groups(state_names)
    if not groups:
        raise ValueError(
            f"unsupported robot: robot_type is '{info.robot_type}' and '{STATE}' has the columns "
            f"{state_names}. The dataset does not store its gripper unit and joint convention, "
            f"which are known only for ALOHA's joints, {_ALOHA_NAMES[0]} to {_ALOHA_NAMES[-1]}"
        )
    joint_names = RobotDescription(groups=groups, rate_hz=info.fps).joint_names
    if missing := [name for name in joint_names if name not in {*state_names} & {*action_names}]:
        raise ValueError(f"'{STATE}' and '{ACTION}' must both have the columns {missing}")
    base_names = next((names for names in BASE_NAMES if {*names} <= {*action_names}), ())
    used_names = (*joint_names, *base_names)
    if dropped := [name for name in state_names + action_names if name not in used_names]:
        if unknown := [name for name in dropped if not name.endswith("_shadow")]:
            raise ValueError(f"unsupported columns {sorted({*unknown})}, expected ALOHA's joints")
        log(f"Dropping the shadow motors' columns: {', '.join(dict.fromkeys(dropped))}")
    if info.features[STATE].names == OPENPI_NAMES:
        log("Reading the left arm first: openpi's converter names the columns in the other order.")
    return ColumnMap(
        groups,
        [state_names.index(name) for name in joint_names],
        [action_names.index(name) for name in joint_names],
        [action_names.index(name) for name in base_names],
    )


def _find_aloha_groups(names: list[str]) -> tuple[JointGroup, ...]:
    return tuple(
        group
        for group in ALOHA_DESCRIPTION.groups
        if {*_ALOHA_NAMES[ALOHA_DESCRIPTION.columns[group.name]]} <= {*names}
    )


def _get_column_names(info: DatasetInfo, key: str) -> list[str]:
    """Return a name for each column. An ALOHA's columns with no side have the standard order."""
    feature = info.features.get(key)
    if feature is None or len(feature.shape) != 1:
        raise ValueError(f"no one-dimensional feature '{key}' among {[*info.features]}")
    names, column_count = _flatten_names(feature), feature.shape[0]
    has_sides = any("left" in name or "right" in name for name in names)
    is_aloha = "aloha" in (info.robot_type or "").lower()
    if feature.names == OPENPI_NAMES or (is_aloha and not has_sides):
        for standard_names in (_ALOHA_NAMES, [*_ALOHA_NAMES, *BASE_ACTION_NAMES]):
            if len(standard_names) == column_count:
                return standard_names
    if len(names) != column_count:
        raise ValueError(
            f"'{key}' has {column_count} columns but {len(names)} names, and robot_type is "
            f"'{info.robot_type}', so the dataset stores neither its joints nor its gripper unit"
        )
    return names


def _flatten_names(feature: Feature) -> list[str]:
    names = feature.names
    if isinstance(names, dict):
        names = [*names.values()]
    if not isinstance(names, list):
        return []
    groups = (item if isinstance(item, list) else [item] for item in names)
    return [str(name).removesuffix(".pos") for group in groups for name in group]
