"""Runs seeded episodes in a pool of worker processes, one per core."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import cv2

from aloha_act.common.process import get_cpu_count

Seed = TypeVar("Seed")  # an integer, or any other value that determines an episode
Result = TypeVar("Result")

_job: Callable[[Any], Any]  # one for each worker process


def _initialize_worker(create_job: Callable[[], Callable[[Any], Any]]) -> None:
    global _job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent shuts the pool down
    cv2.setNumThreads(1)  # every core has a worker already
    try:
        _job = create_job()
    except Exception as error:
        creation_error = error  # raised for the first seed, so that it propagates to the parent

        def raise_error(seed: object) -> None:
            raise creation_error

        _job = raise_error


def _run_job(seed: object) -> Any:
    return _job(seed)


def map_seeds(
    create_job: Callable[[], Callable[[Seed], Result]], seeds: Sequence[Seed]
) -> Iterator[Result]:
    """Yield the job's result for each seed, in order. Each worker calls `create_job` once."""
    context = multiprocessing.get_context("spawn")  # OpenGL and torch are not fork-safe
    pool = ProcessPoolExecutor(
        min(get_cpu_count(), len(seeds)), context, _initialize_worker, (create_job,)
    )
    try:
        yield from pool.map(_run_job, seeds)
    finally:
        pool.shutdown(cancel_futures=True)
