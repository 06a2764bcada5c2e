"""Counts the bridge's missed ticks with no browser, and with three of which one has stalled.

tools/isolated.sh python benchmarks/console.py [--graph teleop|rollout] [--seconds S] [--rounds N]

The browsers represent other machines, so they run at the lowest priority.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from io import StringIO
from pathlib import Path

import psutil

from aloha_act.protocol import topics

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support.console import Tunnel, launch_chromium, open_page, wait_for_console_url
from support.graph import Graph

SETTLE_S = 3  # for pages to load, and for the console to detect that they have closed


@contextmanager
def open_three_pages(browser, url):
    """Open three pages, stall the third's connection without closing it, and yield the others."""
    with ExitStack() as stack:
        tunnel = stack.enter_context(Tunnel(int(url.rstrip("/").rpartition(":")[2])))
        pages = [stack.enter_context(open_page(browser, url)) for _ in range(2)]
        stalled = stack.enter_context(open_page(browser, tunnel.url))
        for page in (*pages, stalled):
            page.wait_for_selector(".badge:not(:empty)")
        tunnel.stalled = True
        stalled.wait_for_selector("body.disconnected")
        yield pages


def measure_interval(graph, diagnostics, seconds):
    """Return the counters' increase over `seconds`. The tick counts omit homing and waiting."""

    def read_counters():
        bridge = next(
            message for message in reversed(diagnostics) if message.status[0].name == "follower"
        )
        metrics = topics.DIAGNOSTICS.decode(bridge).metrics
        return Counter(
            ticks=int(metrics["ticks"]),
            missed=int(metrics["missed_ticks"]),
            cpu=sum(graph.get_process("console").cpu_times()[:2]),
            seconds=time.monotonic(),
        )

    time.sleep(SETTLE_S)
    before = read_counters()
    time.sleep(seconds)
    return read_counters() - before


def lower_session_priorities(excluded_session_id):
    """Give the lowest autogroup priority to each child session but `excluded_session_id`.

    Linux divides CPU time among sessions first, and a browser starts a new session.
    """
    for process in psutil.Process().children(recursive=True):
        with suppress(OSError):
            if os.getsid(process.pid) == process.pid != excluded_session_id:
                Path(f"/proc/{process.pid}/autogroup").write_text("19")


def run_rounds(graph, url, arguments):
    """Return the summed counters with "no" browsers and with "three"."""
    # Applies to this thread only, and is inherited by the browser that it starts.
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    diagnostics = graph.collect_messages(topics.DIAGNOSTICS)
    totals = {"no": Counter(), "three": Counter()}
    with launch_chromium() as browser:
        lower_session_priorities(graph.launcher.pid)
        for _ in range(arguments.rounds):
            totals["no"] += measure_interval(graph, diagnostics, arguments.seconds)
            with open_three_pages(browser, url) as pages:
                totals["three"] += measure_interval(graph, diagnostics, arguments.seconds)
                for page in pages:
                    totals["three"]["live"] += page.locator(".badge:not(:empty)").count()
                    totals["three"]["cameras"] += page.locator(".badge").count()
    return totals


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", choices=["teleop", "rollout"], default="teleop")
    parser.add_argument(
        "--seconds", type=float, default=30, help="duration of each half of a round"
    )
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    is_teleop = arguments.graph == "teleop"
    launch_arguments = {"dataset": "data", "episodes": 1000} if is_teleop else {"policy": "example"}
    with (
        tempfile.TemporaryDirectory() as directory,
        redirect_stdout(StringIO()),
        Graph(Path(directory), arguments.graph, console=0, **launch_arguments) as graph,
        ThreadPoolExecutor(1) as executor,
    ):
        graph.wait_for_mode("teleop" if is_teleop else "policy")
        totals = executor.submit(run_rounds, graph, wait_for_console_url(graph), arguments).result()
    for browsers, total in totals.items():
        print(
            f"{browsers} browsers: {total['missed']} of {total['ticks'] + total['missed']} ticks "
            f"missed; the console took {total['cpu'] / total['seconds']:.1%} of a core"
        )
    print(
        f"at the end of the rounds, {total['live']} of {total['cameras']} camera images were live"
    )
