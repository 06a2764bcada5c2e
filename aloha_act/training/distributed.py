"""Data-parallel training under `torchrun`. Without it, the world size is 1."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from aloha_act.common.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class Rank:
    device: torch.device
    index: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Only the main process prints and writes files."""
        return self.index == 0

    def broadcast_from_main(self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0, and return its result or raise its UserError on all ranks.

        Machines therefore need no shared output directory.
        """
        if self.world_size == 1:
            return function()
        try:
            results: list[Any] = [function() if self.is_main_process else None]
        except UserError as error:
            results = [error]
        distributed.broadcast_object_list(results)
        if isinstance(results[0], UserError):
            raise results[0]
        return results[0]

    def reduce_mean(self, values: Tensor) -> Tensor:
        """Return the mean of `values` over all ranks. `values` is overwritten."""
        if self.world_size > 1:
            distributed.all_reduce(values)
        return values / self.world_size


@contextmanager
def join_process_group() -> Iterator[Rank]:
    """Select this process's device, and join the process group if `torchrun` started it."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if not distributed.is_torchelastic_launched():
        yield Rank(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Rank(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
