"""Detects, repairs and describes invalid values in an episode's tables."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from aloha_act.datasets.variants import Float32Array
from aloha_act.robot.joints import ARM

Mask = NDArray[np.bool_]

ENCODER_RESOLUTION_RAD = 2 * np.pi / 4096
MAX_STEP_RAD = 0.5  # between two rows; real arms reach 0.13
MAX_RUN_ROWS = 2  # a longer run of invalid rows is not repaired
# An episode may have this many repaired rows, or this fraction of its rows if that is more.
MAX_REPAIRED_ROWS = 5
MAX_REPAIRED_FRACTION = 0.05
MAX_LISTED_RUNS = 5


@dataclass(frozen=True)
class InvalidRun:
    """Consecutive rows of one table in which a joint group has invalid values."""

    table_name: str
    rows: range  # of the file
    cause: str
    is_repaired: bool


def find_runs(mask: Mask) -> list[range]:
    """Return the index ranges over which the one-dimensional `mask` is true."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [range(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def find_failed_reads(positions: Float32Array, group_columns: Mapping[str, slice]) -> Mask:
    """Return a mask of the values from failed bus reads, which xs_sdk publishes as -pi.

    If all joints of an arm read -pi, its gripper value is invalid too. A single joint may
    really be at -pi, so it is masked only if no adjacent row is within `MAX_STEP_RAD` of that.
    """
    distances = np.abs(positions + np.pi)
    failed = np.zeros(positions.shape, bool)
    for columns in group_columns.values():
        at_minus_pi = distances[:, columns][:, ARM] < ENCODER_RESOLUTION_RAD
        failed[at_minus_pi.all(axis=1), columns] = True
        for joint_index in np.flatnonzero(at_minus_pi.any(axis=0)):
            column = columns.start + joint_index
            for rows in find_runs(at_minus_pi[:, joint_index]):
                adjacent_rows = _get_adjacent_rows(rows, len(positions))
                if not (distances[adjacent_rows, column] < MAX_STEP_RAD).any():
                    failed[rows, column] = True
    return failed


def repair_table(
    table_name: str,
    table: Float32Array,
    failed_reads: Mask,
    group_columns: Mapping[str, slice],
    column_names: Sequence[str],
) -> list[InvalidRun]:
    """Interpolate in place over each short run of invalid rows, and return all the runs.

    A run at either end of `table` takes the values of the nearest valid row.
    """
    invalid = failed_reads | ~np.isfinite(table)
    runs = []
    for group_name, columns in group_columns.items():
        for rows in find_runs(invalid[:, columns].any(axis=1)):
            run_columns = columns.start + np.flatnonzero(invalid[rows, columns].any(axis=0))
            if failed_reads[rows, columns].any():
                cause = f"a failed servo read (-pi) on the {group_name} arm"
            else:
                cause = f"{column_names[run_columns[0]]} is not finite"
            adjacent_rows = _get_adjacent_rows(rows, len(table))
            is_repaired = len(rows) <= MAX_RUN_ROWS and bool(adjacent_rows)
            if is_repaired:
                for column in run_columns:
                    estimates = np.interp(rows, adjacent_rows, table[adjacent_rows, column])
                    np.copyto(
                        table[rows.start : rows.stop, column],
                        estimates,
                        where=invalid[rows, column],
                    )
            runs.append(InvalidRun(table_name, rows, cause, is_repaired))
    return runs


def describe_unusable_values(runs: Iterable[InvalidRun], rows: range) -> str:
    """Return why the `rows` that contain `runs` cannot be used, or "" if they can."""
    runs = list(runs)
    if unrepaired := [run for run in runs if not run.is_repaired]:
        return (
            f"{describe_runs(unrepaired)}; only runs of up to {MAX_RUN_ROWS} rows beside a valid "
            "row are repaired"
        )
    row_count = len({row for run in runs for row in run.rows if row in rows})
    max_row_count = max(MAX_REPAIRED_ROWS, int(MAX_REPAIRED_FRACTION * len(rows)))
    if row_count > max_row_count:
        return (
            f"{describe_runs(runs)}; {row_count} of {len(rows)} rows are invalid, and at most "
            f"{max_row_count} are repaired"
        )
    return ""


def describe_runs(runs: Iterable[InvalidRun]) -> str:
    """Return text such as "qpos, effort in row 7: a failed servo read (-pi) on the left arm"."""
    table_names = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.rows.start):
        table_names[run.rows, run.cause].append(run.table_name)
    descriptions = [
        f"{', '.join(names)} in {_format_rows(rows)}: {cause}"
        for (rows, cause), names in table_names.items()
    ]
    if len(descriptions) > MAX_LISTED_RUNS:
        descriptions[MAX_LISTED_RUNS:] = [f"and {len(descriptions) - MAX_LISTED_RUNS} more"]
    return "; ".join(descriptions)


def _format_rows(rows: range) -> str:
    return f"row {rows[0]}" if len(rows) == 1 else f"rows {rows[0]} to {rows[-1]}"


def _get_adjacent_rows(rows: range, row_count: int) -> list[int]:
    return [row for row in (rows.start - 1, rows.stop) if 0 <= row < row_count]
