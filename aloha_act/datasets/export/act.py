"""Exports the original ACT's layout: raw frames, equal lengths and consecutive file indices."""

import math
import shutil
from collections.abc import Callable
from itertools import chain, repeat
from pathlib import Path

import h5py
import numpy as np

from aloha_act.common.errors import UserError
from aloha_act.datasets import schema
from aloha_act.datasets.export.source import ConvertedEpisode, ExportSource
from aloha_act.datasets.variants import BASE_ACTION, UNPADDED_ROWS
from aloha_act.robot.description import ALOHA_DESCRIPTION


def write_act(source: ExportSource, directory: Path, log: Callable[[str], None]) -> None:
    """Write one HDF5 file for each episode. Raise UserError if ACT could not load them."""
    if not schema.has_aloha_groups(source.description):
        raise UserError(
            f"the episodes have the joints {[*source.description.joint_names]}, but format 'act' "
            f"needs ALOHA's {ALOHA_DESCRIPTION.state_size} on two arms; use --format lerobot"
        )
    if len(set(source.frame_sizes.values())) > 1:
        sizes = ", ".join(f"{camera} {size}" for camera, size in source.frame_sizes.items())
        raise UserError(f"ACT needs frames of one size, not {sizes}; choose with --cameras")
    lengths = [len(demo.qpos) for demo in source.demonstrations]
    row_count = max(lengths)
    required_bytes = (
        len(lengths) * row_count * sum(3 * math.prod(size) for size in source.frame_sizes.values())
    )
    if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
        raise UserError(
            f"the raw frames need {required_bytes / 1e9:.1f} GB, "
            f"but {free_bytes / 1e9:.1f} are free"
        )
    if padding := len(lengths) * row_count - sum(lengths):
        log(
            f"ACT needs equal lengths, so shorter episodes repeat their last row "
            f"up to {row_count} rows: {padding / (len(lengths) * row_count):.0%} of all rows."
        )
    for index, converted in enumerate(source):
        with h5py.File(directory / f"episode_{index}.hdf5", "x") as file:
            _write_tables(converted, file, row_count)
            _write_frames(source, converted, file, row_count)
    log(
        f"For ACT's task config: num_episodes {len(lengths)}, episode_len {row_count}, "
        f"camera_names {list(source.frame_sizes)}"
    )


def _write_tables(converted: ConvertedEpisode, file: h5py.File, row_count: int) -> None:
    episode = converted.episode
    attributes = {
        "sim": episode.sim,
        "compress": False,
        # ACT ignores the following attributes; `open_episode` needs them to restore the episode.
        UNPADDED_ROWS: len(episode),
        "action_shift": episode.action_shift,
        "gripper": converted.gripper,
        "rate_hz": episode.rate_hz,
        "look": episode.look,
        "seed": episode.seed,
        "prompt": episode.prompt,
    }
    file.attrs.update({name: value for name, value in attributes.items() if value is not None})
    tables = {
        schema.QPOS: converted.qpos,
        schema.ACTION: converted.action,  # ACT's loader does the shifting
        # That loader reads the velocities, although it does not use them.
        schema.QVEL: np.zeros_like(converted.qpos) if converted.qvel is None else converted.qvel,
        schema.EFFORT: converted.effort,
        BASE_ACTION: converted.base_action,
    }
    for name, table in tables.items():
        if table is not None:
            padding = (0, row_count - len(table)), (0, 0)
            is_velocity = name in (schema.QVEL, BASE_ACTION)
            file[name] = np.pad(table, padding) if is_velocity else np.pad(table, padding, "edge")


def _write_frames(
    source: ExportSource, converted: ConvertedEpisode, file: h5py.File, row_count: int
) -> None:
    episode = converted.episode
    group = file.create_group(schema.RAW_IMAGES, track_order=True)
    for camera, size in source.frame_sizes.items():
        frames = group.create_dataset(camera, (row_count, *size, 3), "u1", chunks=(1, *size, 3))
        padding_frames = repeat(episode.image(camera, -1), row_count - len(episode))
        for row, image in enumerate(chain(source.iterate_frames(episode, camera), padding_frames)):
            frames[row] = image
