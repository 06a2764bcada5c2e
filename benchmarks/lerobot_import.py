"""Compares `episodes import` with one pass over the same dataset by LeRobotDataset.

python benchmarks/lerobot_import.py LEROBOT_PYTHON RECORDING [--episodes N...] [--workers N]

LEROBOT_PYTHON is an interpreter with lerobot[dataset]. RECORDING is a directory with joints.npz
and one AV1 video for each camera (docs/episodes.md). The dataset repeats that episode in v3.0's
layout, with its video packets concatenated and not re-encoded. Each measurement is a new process.
The import's times include its start-up; LeRobot's cover only the iteration.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from aloha_act.datasets.export.lerobot import DATA_PATH, EPISODES_PATH, TASK_AS_INDEX, VIDEO_PATH
from aloha_act.robot.description import ALOHA_DESCRIPTION

FPS = 50
FILE_INDICES = {"chunk_index": 0, "file_index": 0}
ITERATE_CODE = """
import json, os, sys
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader
dataset = LeRobotDataset("lab/benchmark", sys.argv[1], video_backend=sys.argv[3] or None)
workers = int(sys.argv[2])
samples = (dataset[index] for index in range(len(dataset)))
if workers:
    samples = DataLoader(dataset, None, num_workers=workers, multiprocessing_context="fork")
start = os.times()
assert sum(1 for _ in samples) == len(dataset)
end = os.times()
print(json.dumps([sum(end[:4]) - sum(start[:4]), end.elapsed - start.elapsed]))
"""


def concatenate_video(source, path, repeat_count, row_count):
    """Write the packets of `source` `repeat_count` times, and return its frame shape."""
    with av.open(str(source)) as video, av.open(str(path), "w") as output:
        template = video.streams.video[0]
        stream = output.add_stream_from_template(template, opaque=True)
        packets = [(bytes(item), item.is_keyframe) for item in video.demux(template) if item.size]
        assert len(packets) == row_count
        for index, (data, is_keyframe) in enumerate(packets * repeat_count):
            packet = av.Packet(data)
            packet.stream, packet.time_base = stream, Fraction(1, FPS)
            packet.pts, packet.dts, packet.duration = index, index, 1
            packet.is_keyframe = is_keyframe
            output.mux(packet)
        return [template.codec_context.height, template.codec_context.width, 3]


def write_dataset(recording, root, episode_count):
    """Write the dataset, and return its number of frames."""

    def prepare_path(name):
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    joints = np.load(recording / "joints.npz")
    row_count = len(joints["qpos"])
    indices = np.arange(episode_count * row_count)
    columns = {
        "timestamp": (indices % row_count / FPS).astype(np.float32),
        "frame_index": indices % row_count,
        "episode_index": indices // row_count,
        "index": indices,
        "task_index": 0 * indices,
    }
    features = {key: {"dtype": values.dtype.name, "shape": [1]} for key, values in columns.items()}
    for key, name in {"observation.state": "qpos", "action": "action"}.items():
        values = np.tile(joints[name].ravel(), episode_count)
        columns[key] = pa.FixedSizeListArray.from_arrays(values, ALOHA_DESCRIPTION.state_size)
        names = ALOHA_DESCRIPTION.joint_names
        features[key] = {"dtype": "float32", "shape": [len(names)], "names": names}
    table = pa.table(columns)
    pq.write_table(table, prepare_path(DATA_PATH.format(**FILE_INDICES)), row_group_size=row_count)

    starts = np.arange(episode_count) * row_count
    episodes = {
        "episode_index": starts // row_count,
        "tasks": [[recording.name]] * episode_count,
        "length": [row_count] * episode_count,
        "dataset_from_index": starts,
        "dataset_to_index": starts + row_count,
    }
    prefixes, videos = ["data", "meta/episodes"], sorted(recording.glob("*.mp4"))
    for video in videos:
        key = f"observation.images.{video.stem}"
        path = prepare_path(VIDEO_PATH.format(video_key=key, **FILE_INDICES))
        shape = concatenate_video(video, path, episode_count, row_count)
        features[key] = {"dtype": "video", "shape": shape, "names": ["height", "width", "channels"]}
        prefixes.append(f"videos/{key}")
        episodes[f"videos/{key}/from_timestamp"] = starts / FPS
        episodes[f"videos/{key}/to_timestamp"] = (starts + row_count) / FPS
    episodes |= {f"{prefix}/{name}": 0 * starts for prefix in prefixes for name in FILE_INDICES}
    pq.write_table(pa.table(episodes), prepare_path(EPISODES_PATH))
    tasks = {"task_index": [0], "task": [recording.name]}
    metadata = {"pandas": json.dumps(TASK_AS_INDEX)}
    pq.write_table(pa.table(tasks, metadata=metadata), root / "meta/tasks.parquet")
    info = {
        "codebase_version": "v3.0",
        "robot_type": "aloha",
        "fps": FPS,
        "total_episodes": episode_count,
        "total_frames": len(indices),
        "total_tasks": 1,
        "data_path": DATA_PATH,
        "video_path": VIDEO_PATH,
        "features": features,
    }
    (root / "meta/info.json").write_text(json.dumps(info))
    return len(indices) * len(videos)


def measure_import(root, output_directory):
    """Return the CPU time (s), the wall time (s) and the peak resident memory (MB)."""
    command = [sys.executable, "-m", "aloha_act", "episodes", "import", root, output_directory]
    start_s = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - start_s, usage.ru_maxrss / 1024


def measure_lerobot(arguments, root):
    """Return the CPU time and the wall time (s) of one pass."""
    options = [str(arguments.workers), arguments.backend]
    command = [arguments.lerobot_python, "-c", ITERATE_CODE, root, *options]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(root.parent / "cache")}
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("lerobot_python")
    parser.add_argument("recording", type=Path)
    parser.add_argument("--episodes", type=int, nargs="+", default=[5, 50])
    parser.add_argument("--workers", type=int, default=0, help="of LeRobot's DataLoader")
    parser.add_argument("--backend", default="", help="LeRobot's video_backend")
    parser.add_argument("--import-only", action="store_true")
    arguments = parser.parse_args()
    for episode_count in arguments.episodes:
        with tempfile.TemporaryDirectory() as directory:
            root, output_directory = Path(directory, "source"), Path(directory, "imported")
            frame_count = write_dataset(arguments.recording, root, episode_count)
            cpu_s, wall_s, peak_mb = measure_import(root, output_directory)
            output_mb = sum(path.stat().st_size for path in output_directory.iterdir()) / 1e6
            print(
                f"{episode_count} episodes, {frame_count} frames\n"
                f"  import: CPU {cpu_s:.1f} s, wall {wall_s:.1f} s, peak {peak_mb:.0f} MB, "
                f"output {output_mb:.0f} MB",
                flush=True,
            )
            if not arguments.import_only:
                lerobot_cpu_s, lerobot_wall_s = measure_lerobot(arguments, root)
                print(
                    f"  LeRobotDataset: CPU {lerobot_cpu_s:.1f} s ({lerobot_cpu_s / cpu_s:.1f}x), "
                    f"wall {lerobot_wall_s:.1f} s ({lerobot_wall_s / wall_s:.1f}x)"
                )


if __name__ == "__main__":
    main()
