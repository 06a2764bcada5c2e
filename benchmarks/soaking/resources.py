"""Samples each process's memory, file descriptors and files in /dev/shm."""

import re
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from aloha_act.robot.modes import ACTIVE_MODES

PERIOD_S = 2
WARM_UP_S = 20  # from a process's start and from the first motion: imports, the first episode
MIN_SAMPLE_COUNT = 8
MB = 1e6


def compute_growth(samples):
    """Return the last quarter's median minus the first's. An episode's buffers are transient."""
    count = max(1, len(samples) // 4)
    return np.median(samples[-count:], axis=0) - np.median(samples[:count], axis=0)


class ResourceMonitor:
    def __init__(self):
        self._samples = defaultdict(list)  # (MB, descriptor count), by (label, process)
        self._shared_files = set()  # those that the graphs' processes have used
        self._shared_mb_samples = []
        self._warm_up_end_times = {}  # by namespace and by process
        self._next_sample_time = 0

    def update(self, graph, graph_label):
        """Sample every process of `graph`, at most once in `PERIOD_S`."""
        if (now := time.monotonic()) < self._next_sample_time:
            return
        self._next_sample_time = now + PERIOD_S
        # Only in these modes is every device open. A reopened port would look like five leaks.
        if is_active := graph.status and graph.status.mode in ACTIVE_MODES:
            self._warm_up_end_times.setdefault(graph.namespace, now + WARM_UP_S)
        for process in graph.list_processes():
            warm_up_end = self._warm_up_end_times.setdefault(process, now + WARM_UP_S)
            with suppress(psutil.Error, OSError):  # it may have just been killed
                self._shared_files |= list_shared_files(process)
                if is_active and now > max(warm_up_end, self._warm_up_end_times[graph.namespace]):
                    sample = read_memory_mb(process), process.num_fds()
                    self._samples[f"{graph_label} {get_node_name(process)}", process].append(sample)
        self._shared_mb_samples.append(compute_total_mb(self._shared_files))

    def compute_process_growth(self):
        """Return (label, MB, descriptor count) within each process, and across node restarts."""
        growth, baselines = [], defaultdict(list)
        for (label, _), samples in self._samples.items():
            if len(samples) >= MIN_SAMPLE_COUNT:
                growth.append((label, *compute_growth(samples)))
                baselines[label].append(np.median(samples[:MIN_SAMPLE_COUNT], axis=0))
        return growth + [
            (f"{label}, across restarts", *compute_growth(values))
            for label, values in baselines.items()
            if len(values) > 1
        ]

    def compute_shared_memory_growth(self):
        """Return the MB added while the graphs ran, or left after their exit if that is more."""
        return max(compute_growth(self._shared_mb_samples), compute_total_mb(self._shared_files))


def read_memory_mb(process):
    """Return the resident and swapped MB, without file-backed pages, which the kernel evicts."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return sum(map(int, re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s*(\d+)", status))) * 1024 / MB


def list_shared_files(process):
    mapped = Path(f"/proc/{process.pid}/maps").read_text().split()
    opened = [file.path for file in process.open_files()]
    return {Path(name) for name in mapped + opened if name.startswith("/dev/shm/")}


def compute_total_mb(paths):
    return sum(path.stat().st_size for path in paths if path.exists()) / MB


def get_node_name(process):
    names = (word.partition(":=")[2] for word in process.cmdline() if word.startswith("__node:="))
    return next(names, "launcher")
