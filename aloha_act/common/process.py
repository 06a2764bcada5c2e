"""Signals, CPU counts, and locks that one process on the machine holds."""

import os
import signal
import socket

from aloha_act.common.errors import UserError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)  # Ctrl-C, a kill, a closed terminal
STACK_DUMP_SIGNAL = signal.SIGUSR1  # makes a node print the stack of each thread


def get_cpu_count() -> int:
    """Return the number of CPUs in the affinity mask, or all of them on macOS, which has none."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_default_inference_thread_count() -> int:
    """Return half the CPU count, and at least 1. The rest is for control and cameras."""
    return max(1, get_cpu_count() // 2)


def acquire_name_lock(ros_name: str, error_message: str) -> socket.socket:
    """Lock `ros_name` in this ROS domain, machine-wide, until the returned socket is closed.

    Raise UserError with `error_message` if the name is already locked.
    """
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(f"\0aloha_act/{os.environ.get('ROS_DOMAIN_ID') or 0}{ros_name}")
    except OSError:
        lock.close()
        raise UserError(error_message) from None
    return lock
