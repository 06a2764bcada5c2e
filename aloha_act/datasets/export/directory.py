"""Exports a directory of episodes into a new directory, which is created atomically."""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from aloha_act.common.errors import UserError, format_install_command, format_invalid_choice
from aloha_act.common.filesystem import atomic_write, remove_unfinished_writes
from aloha_act.datasets.demonstrations import choose_cameras, read_demonstrations
from aloha_act.datasets.export.act import write_act
from aloha_act.datasets.export.source import ExportSource, Track
from aloha_act.robot.rig import Rig

FORMATS = ("act", "lerobot")


def export_dataset(
    dataset: Path,
    output_directory: Path,
    format_name: str,
    log: Callable[[str], None],
    cameras: Sequence[str] | None = None,
    task: str | None = None,
    rig: Rig | None = None,
    track: Track = iter,
) -> int:
    """Export the usable episodes of `dataset`, and return their number.

    `task` is LeRobot's task text, by default each episode's prompt or else the dataset's name.
    `rig` overrides the legacy gripper constants, and `track` may display progress.
    """
    dataset, output_directory = dataset.expanduser(), output_directory.expanduser().resolve()
    if format_name not in FORMATS:
        raise UserError(format_invalid_choice("format", format_name, FORMATS))
    if format_name == "lerobot" and not (find_spec("av") and find_spec("pyarrow")):
        raise UserError(
            f"the LeRobot export needs PyAV and pyarrow; {format_install_command('export')}"
        )
    if output_directory.is_relative_to(dataset.resolve()):
        raise UserError(
            f"{output_directory} lies within {dataset}, whose episodes would then be found twice"
        )
    if output_directory.exists() and (
        not output_directory.is_dir() or any(output_directory.iterdir())
    ):
        raise UserError(f"{output_directory} already exists; choose another name or remove it")
    candidates = read_demonstrations(dataset, log)
    demonstrations = [demo for demo in candidates if not demo.is_correction]
    if not demonstrations:
        raise UserError(f"{dataset} holds only corrections of rollouts, which are not exported")
    if len(demonstrations) < len(candidates):
        log("Corrections are left out: other loaders would treat them as complete episodes.")
    source = ExportSource(demonstrations, choose_cameras(demonstrations, cameras), rig, track)
    remove_unfinished_writes(output_directory)
    with atomic_write(output_directory) as temporary_directory:
        temporary_directory.mkdir()
        if format_name == "act":
            write_act(source, temporary_directory, log)
        else:
            from aloha_act.datasets.export.lerobot import LeRobotWriter

            name = os.fsencode(dataset.resolve().stem).decode(errors="replace")
            LeRobotWriter(source, temporary_directory, task, name).write()
    return len(demonstrations)
