"""Builds a dataset of distinct episode files from recorded videos, for benchmarks.

    python benchmarks/footage.py RECORDING OUTPUT_DIRECTORY [--episodes 50] [--rows 400]

RECORDING holds joints.npz, with `qpos` and `action` of shape (T, 14), and a 640x480 video
<camera>.mp4 for each camera of the rig `aloha1`. Each episode starts at another row, and wraps.
"""

import argparse
from itertools import islice
from pathlib import Path

import av
import numpy as np

from aloha_act.common.images import encode_jpeg
from aloha_act.datasets.writer import EpisodeWriter, Row
from aloha_act.robot.rig import load_rig
from aloha_act.robot.state import FollowerState, Frame, Observation

JPEG_QUALITY = 85


def read_jpegs(video_path, frame_count):
    with av.open(video_path) as video:
        frames = islice(video.decode(video=0), frame_count)
        return [encode_jpeg(frame.to_ndarray(format="rgb24"), JPEG_QUALITY) for frame in frames]


def build_dataset(recording, output_directory, episode_count, row_count):
    rig, joints = load_rig("aloha1"), dict(np.load(recording / "joints.npz"))
    jpegs = {camera: read_jpegs(recording / f"{camera}.mp4", row_count) for camera in rig.cameras}
    source_row_count = min(map(len, jpegs.values()))
    zeros = np.zeros(rig.description.state_size)
    output_directory.mkdir(parents=True)
    for episode_index in range(episode_count):
        writer = EpisodeWriter(output_directory / f"episode_{episode_index}.hdf5", rig)
        for tick in range(row_count):
            index = (episode_index + tick) % source_row_count
            stamp_ns = tick * rig.description.tick_ns
            state = FollowerState(stamp_ns, joints["qpos"][index], zeros, zeros, tick)
            frames = {camera: Frame(stamp_ns, jpegs[camera][index]) for camera in jpegs}
            action = joints["action"][index]
            writer.append(Row(Observation(state, frames), action, (stamp_ns, stamp_ns), action))
        writer.close("kept")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--rows", type=int, default=400)
    arguments = parser.parse_args()
    build_dataset(
        arguments.recording, arguments.output_directory, arguments.episodes, arguments.rows
    )
