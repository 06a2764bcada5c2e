"""Injects real faults into a recorder in a subprocess: `python -m support.disk_faults NAME DIR`."""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from support.streams import Streams

from aloha_act.common.errors import UserError
from aloha_act.datasets.directory import EpisodeDirectory


def record_until_killed(path, images, schedule_kill):
    """Record one episode, then an endless one. Return the second one's number of queued rows."""
    progress = path.with_suffix(".rows")
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        return progress.stat().st_size
    with EpisodeDirectory(path) as directory, progress.open("wb", buffering=0) as rows:
        streams = Streams(directory, images)
        streams.record_episode(5).keep_episode()
        recorder = streams.record_episode(30)
        while True:
            rows.truncate(recorder.active_episode.row_count)
            recorder._write_queue.submit(int).result()  # wait until the queue is empty
            if schedule_kill:
                schedule_kill = schedule_kill()
            streams.feed_ticks(5)


def kill_at_call(index):
    """Kill the process at that system call that changes the file. A write is half completed."""
    calls = itertools.count()

    def wrap_call(call):
        def wrapper(file, *rest):
            if next(calls) == index:
                if call.__name__ == "pwrite":
                    call(file, rest[0][: len(rest[0]) // 2], rest[1])
                os.kill(os.getpid(), signal.SIGKILL)
            return call(file, *rest)

        return wrapper

    for name in ("pwrite", "posix_fallocate", "fdatasync", "ftruncate"):
        setattr(os, name, wrap_call(getattr(os, name)))


def kill_after(seconds):
    signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    signal.setitimer(signal.ITIMER_REAL, seconds)


def record_with_kills(directory):
    generator = random.Random(0)
    kill_schedulers = [lambda index=index: kill_at_call(index) for index in range(0, 72, 3)]
    kill_schedulers += [
        lambda ms=ms: kill_after(ms / 1000) for ms in generator.sample(range(1, 80), 4)
    ]
    return [
        record_until_killed(directory / str(index), "jpeg" if index % 3 else "raw", schedule_kill)
        for index, schedule_kill in enumerate(kill_schedulers)
    ]


def record_to_full_disk(directory):
    """Record onto a small tmpfs, and copy the episodes to `directory`. Needs a mount namespace."""
    (disk := directory / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "none", disk], check=True)
    (disk / "filler").write_bytes(bytes(1 << 20))
    results = []
    with EpisodeDirectory(disk / "data") as episodes:
        streams = Streams(episodes, "raw")
        for ticks in (30, 300, 30):
            try:
                results.append(streams.record_episode(ticks).keep_episode().name)
            except UserError as error:
                results.append(str(error))
        results.append(shutil.disk_usage(disk).free)
        (disk / "filler").unlink()
        results.append(streams.record_episode(30).keep_episode().name)
    shutil.copytree(disk / "data", directory / "data")
    return results


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](Path(sys.argv[2]))))
