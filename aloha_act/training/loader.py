"""Loads batches, on a GPU in worker processes and ahead of their use."""

from collections.abc import Iterator
from typing import TypeVar

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from aloha_act.common.errors import UserError
from aloha_act.common.process import get_cpu_count
from aloha_act.training.devices import keep_freed_memory

MAX_WORKER_COUNT = 8

T = TypeVar("T")


def load_batches(
    dataset: Dataset[T | UserError], indices: range, device: torch.device
) -> Iterator[T]:
    """Yield `dataset[index]` for each of `indices`, in pinned memory if `device` is a GPU.

    The dataset returns a `UserError` to have it raised here, without a worker's traceback.
    """
    on_gpu = device.type == "cuda"
    # On a CPU, worker processes would only take cores from the model.
    worker_count = min(MAX_WORKER_COUNT, get_cpu_count() - 1) if on_gpu else 0
    for batch in DataLoader(
        dataset,
        batch_size=None,
        sampler=indices,
        num_workers=worker_count,
        pin_memory=on_gpu,
        worker_init_fn=_initialize_worker,
    ):
        if isinstance(batch, UserError):
            raise batch
        yield batch


def _initialize_worker(worker_index: int) -> None:
    cv2.setNumThreads(0)  # the workers already run in parallel
    keep_freed_memory()
