"""The device-specific parts of the training loop: uploads, timing and memory allocation."""

import ctypes
import platform
import time

import torch

from aloha_act.training.dataset import Batch

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # mallopt(3)


def keep_freed_memory() -> None:
    """Stop glibc from returning freed memory to the kernel, for the rest of this process.

    Each step would page-fault the same amount in again. benchmarks/cpu_training.py times it.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)


class SynchronousQueue:
    """The host waits for the device at each timestamp."""

    steps_per_report = 1

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._timestamps: list[float] = []

    def upload_batch(self, batch: Batch) -> Batch:
        return batch.to(self._device)

    def record_timestamp(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        self._timestamps.append(time.perf_counter())

    def collect_timestamps(self) -> list[float]:
        """Return the timestamps recorded since the last call, in seconds from any origin."""
        timestamps, self._timestamps = self._timestamps, []
        return timestamps


class CudaQueue:
    """The host enqueues `steps_per_report` steps before it waits for the GPU.

    A timestamp is the time at which the GPU reaches that point of its queue.
    """

    steps_per_report = 10

    def __init__(self, device: torch.device) -> None:
        self._device, self._upload_stream = device, torch.cuda.Stream(device)
        self._events: list[torch.cuda.Event] = []

    def upload_batch(self, batch: Batch) -> Batch:
        """Copy `batch` on a second stream, so that the copy overlaps the previous step."""
        compute_stream = torch.cuda.current_stream()
        with torch.cuda.stream(self._upload_stream):
            batch = batch.to(self._device)
        compute_stream.wait_stream(self._upload_stream)
        for tensor in batch:
            tensor.record_stream(compute_stream)
        return batch

    def record_timestamp(self) -> None:
        self._events.append(torch.cuda.Event(enable_timing=True))
        self._events[-1].record()

    def collect_timestamps(self) -> list[float]:
        events, self._events = self._events, []
        events[-1].synchronize()
        return [events[0].elapsed_time(event) / 1000 for event in events]
