"""The startup and the exit of a node's process."""

import ctypes
import faulthandler
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import rclpy
from rclpy.signals import SignalHandlerOptions

from aloha_act.common.errors import EXIT_USER_ERROR, UserError
from aloha_act.common.process import STACK_DUMP_SIGNAL
from aloha_act.robot.faults import DeviceError
from aloha_act.ros.network import configure_network
from aloha_act.ros.node import RigNode


def run_node(create_node: Callable[[], RigNode[Any]]) -> NoReturn:
    """Initialize rclpy, run the node that `create_node` returns, and exit the process."""
    faulthandler.register(STACK_DUMP_SIGNAL)  # works even while a library holds the GIL
    configure_network()
    # rclpy's handlers would shut down the context, and a node must still publish while it stops.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = create_node()  # a reference, so that it is not destroyed
        _exit_without_cleanup(node.run())
    except (UserError, DeviceError) as error:
        print(f"error: {error}", file=sys.stderr)
        _exit_without_cleanup(EXIT_USER_ERROR)
    except KeyboardInterrupt:  # during startup
        _exit_without_cleanup(0)
    except Exception:
        traceback.print_exc()
        _exit_without_cleanup(1)


def _exit_without_cleanup(code: int) -> NoReturn:
    """Exit without destroying the DDS entities, since other nodes may still be parking the arms.

    When a publisher is removed, Fast DDS can deadlock: `PDP::removeWriterProxyData` holds the
    discovery lock while it waits for the timer thread, which may be waiting for that lock. That
    node then receives no more messages. A participant whose lease expires is removed by the timer
    thread itself, which cannot deadlock.
    """
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # the terminal may be closed
            stream.flush()
    ctypes.CDLL(None).fflush(None)  # ROS's log file
    os._exit(code)
