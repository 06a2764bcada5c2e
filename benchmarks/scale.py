"""Measures the file tools' CPU time and peak memory, at a typical size and at ten times that.

python benchmarks/scale.py [WORD...]        only the jobs whose name contains one of the words

Each job is a new process, so its measurements include Python's start-up. The episodes are three
collected ones with one 160x120 camera, trimmed to half a second and hard-linked many times.
The bags are synthetic, with one such camera.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SCALES = 1, 10
EPISODE_COUNT, VIDEO_S, BAG_TICKS = 50, 0.8, 1500
CLI, PYTHON = (sys.executable, "-m", "aloha_act"), (sys.executable, "-c")

WRITE_BAG_CODE = f"""
import sys
sys.path.append({str(Path(__file__).resolve().parents[1] / "test")!r})
from support.synthetic_bags import SyntheticRun
SyntheticRun(ticks=int(sys.argv[1])).write("bag")
"""
OPEN_EPISODES_CODE = """
import pathlib, aloha_act
for path in pathlib.Path("data").glob("*.hdf5"):
    with aloha_act.open_episode(path) as episode:
        episode.qpos, episode.image("top", 0)
"""
LIST_EPISODES_CODE = """
import pathlib, time
from aloha_act.console.dataset_browser import DatasetBrowser
browser = DatasetBrowser(pathlib.Path("data"))
while not all(row["checked"] for row in browser.list_episodes()["episodes"]):
    time.sleep(1)  # the page's polling interval
"""
READ_DEMONSTRATIONS_CODE = """
import pathlib
from aloha_act.datasets.demonstrations import read_demonstrations
read_demonstrations(pathlib.Path("data"), print)
"""
DATASET_SIZE, VIDEO_SIZE, BAG_SIZE = (
    f"{EPISODE_COUNT} episodes",
    f"{VIDEO_S} s",
    f"{BAG_TICKS} ticks",
)
EXPORT = *CLI, "episodes", "export", "data", "out", "--format"
JOBS = {
    "`episodes list`": (DATASET_SIZE, [*CLI, "episodes", "list", "data"]),
    "`episodes check`": (DATASET_SIZE, [*CLI, "episodes", "check", "data"]),
    "`episodes export --format act`": (DATASET_SIZE, [*EXPORT, "act"]),
    "`episodes export --format lerobot`": (DATASET_SIZE, [*EXPORT, "lerobot"]),
    "`open_episode` and a frame of each": (DATASET_SIZE, [*PYTHON, OPEN_EPISODES_CODE]),
    "The console's table, until all are checked": (DATASET_SIZE, [*PYTHON, LIST_EPISODES_CODE]),
    "Training's scan": (DATASET_SIZE, [*PYTHON, READ_DEMONSTRATIONS_CODE]),
    "`episodes video`": (
        VIDEO_SIZE,
        [*CLI, "episodes", "video", "long.hdf5", "--out", "out/long.mp4"],
    ),
    "`bag report`": (BAG_SIZE, [*CLI, "bag", "report", "bag"]),
    "`bag extract`": (BAG_SIZE, [*CLI, "bag", "extract", "bag", "--out", "out"]),
}


def run_command(directory, *command):
    """Return the command's CPU seconds and peak MB.

    This script imports nothing large, since a child inherits its parent's peak.
    """
    process = subprocess.Popen([*map(str, command)], cwd=directory, stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"{command} exited with code {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def create_inputs(root):
    run_command(root, *CLI, "collect", "three", "--episodes", 3, "--cameras", "top")
    run_command(root, *CLI, "episodes", "trim", "three", "--start", 1, "--end", 1.5)
    for scale in SCALES:
        (data := root / str(scale) / "data").mkdir(parents=True)
        for index in range(scale * EPISODE_COUNT):
            for suffix in ("hdf5", "marks.json"):
                original = root / "three" / f"episode_{index % 3}.{suffix}"
                os.link(original, data / f"episode_{index}.{suffix}")
        os.link(data / "episode_0.hdf5", data.parent / "long.hdf5")
        run_command(data.parent, *CLI, "episodes", "trim", "long.hdf5", "--end", scale * VIDEO_S)
        run_command(data.parent, *PYTHON, WRITE_BAG_CODE, scale * BAG_TICKS)


def measure_job(directory, command):
    usage = run_command(directory, *command)
    shutil.rmtree(directory / "out", ignore_errors=True)
    return usage


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words or [""]
    with tempfile.TemporaryDirectory() as root:
        create_inputs(Path(root))
        print("| Job | Size | CPU, s | at 10x | Peak, MB | at 10x |\n|---|---|---|---|---|---|")
        for name, (size, command) in JOBS.items():
            if any(word in name for word in words):
                (cpu, peak), (cpu_10, peak_10) = (
                    measure_job(Path(root, str(scale)), command) for scale in SCALES
                )
                cells = f"{cpu:.1f} | {cpu_10:.1f} | {peak:.0f} | {peak_10:.0f}"
                print(f"| {name} | {size} | {cells} |", flush=True)
