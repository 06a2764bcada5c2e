"""Fixtures for the console's tests: a real browser, a fake rig, and a tunnel that can stall."""

import json
import re
import select
import shutil
import socket
import threading
from concurrent.futures import Future
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from websockets.sync.client import connect

from aloha_act.common.clock import Clock, Stamped
from aloha_act.common.images import encode_jpeg
from aloha_act.console.live_state import LiveState
from aloha_act.console.services import list_services
from aloha_act.protocol.fault_codec import decode_fault
from aloha_act.protocol.status import (
    PolicySummary,
    TrialsStatus,
    TrialSummary,
)
from aloha_act.robot.modes import Mode, ModeStatus
from aloha_act.robot.rig import load_rig

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
]
RED_JPEG = encode_jpeg(np.full((48, 64, 3), (255, 0, 0), np.uint8), 90)

needs_chromium = pytest.mark.skipif(
    CHROMIUM is None, reason="NOT TESTED: the console's page, because chromium is not installed"
)


@contextmanager
def launch_chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_ARGUMENTS)


def wait_for_console_url(graph):
    return graph.wait_until(lambda: re.search(r"the console is at (\S+)\s", graph.output))[1]


@contextmanager
def open_page(browser, url, **options):
    """Yield a page at `url`. Fail if a script throws, or if the page requests another origin."""
    page, errors, requested_urls = browser.new_page(**options), [], []
    page.set_default_timeout(60_000)
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requested_urls.append(request.url))
    try:
        page.goto(url)
        yield page
    finally:
        page.close()
    allowed_prefixes = ("data:", "/".join(url.split("/")[:3]) + "/")
    assert errors == []
    assert [
        requested for requested in requested_urls if not requested.startswith(allowed_prefixes)
    ] == []


@contextmanager
def open_websocket(console, path, query=""):
    """Yield a WebSocket to `path`, with the Origin header of the console's page."""
    host = f"127.0.0.1:{console.port}"
    with connect(
        f"ws://{host}/{path}{query}", origin=f"http://{host}", proxy=None, max_size=None
    ) as websocket:
        yield websocket


def send_request(websocket, **request):
    websocket.send(json.dumps(request))
    return json.loads(websocket.recv(60))


class FakeRig(LiveState):
    """A rig with no graph. Each read restamps the mode, and the cameras not in `frozen_cameras`."""

    def __init__(self, graph="teleop", trials=False, rig=None):
        super().__init__(rig or load_rig("sim"), graph, Clock().now_ns)
        self.services = list_services(graph, True, graph == "teleop", trials)
        self.mode, self.reason, self.jpeg = "idle", "", RED_JPEG
        self.frozen_cameras, self.hanging_services, self.called_services = set(), set(), []

    def get_state(self):
        status = ModeStatus(Mode(self.mode), 0, fault=decode_fault({}, self.reason))
        self.mode_status = Stamped(self.now_ns(), status)
        return super().get_state()

    def get_new_frames(self, sent_stamps):
        for camera in self.rig.cameras.keys() - self.frozen_cameras:
            self.frames[camera] = Stamped(self.now_ns(), self.jpeg)
        return super().get_new_frames(sent_stamps)

    def get_service_availability(self):
        return dict.fromkeys(self.services, True)

    def call_service(self, service):
        self.called_services.append(service)
        future = Future()
        if service not in self.hanging_services:
            future.set_result((True, "done"))
        return future

    def set_trial_status(self, bag, blind=False, start_ns=1_700_000_000_123_456_789):
        policy = "" if blind else "<i>cups</i>"
        summary = PolicySummary("A", policy, 25, 20, 3, 2, 1, rate=0.8, interval=(0.609, 0.911))
        trial = TrialSummary("A", "", "failure", "<b>dropped</b>", bag=str(bag), start_ns=start_ns)
        self.trials = TrialsStatus(
            "reset",
            "Reset the scene.",
            26,
            30,
            turn=1,
            blind=blind,
            tally=[summary],
            attempts=[trial],
        )
        return start_ns


class Tunnel:
    """A TCP proxy to `port`, like an SSH tunnel. While `stalled` it neither forwards nor closes."""

    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://localhost:{self._listener.getsockname()[1]}/"
        self.stalled, self._closed = False, threading.Event()
        self._thread = threading.Thread(target=self._forward_connections)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._thread.join()

    def _forward_connections(self):
        peers = {}
        while not self._closed.wait(0.01 * self.stalled):
            watched = [] if self.stalled else [self._listener, *peers]
            for ready in select.select(watched, [], [], 0.01)[0]:
                if ready is self._listener:
                    client, upstream = ready.accept()[0], socket.create_connection(self._target)
                    peers |= {client: upstream, upstream: client}
                elif ready in peers and not _forward_bytes(ready, peers[ready]):
                    peers.pop(other := peers.pop(ready)).close()
                    other.close()
        for open_socket in [self._listener, *peers]:
            open_socket.close()


def _forward_bytes(source, sink):
    """Copy one read from `source` to `sink`. Return False if either has closed."""
    with suppress(OSError):
        sink.sendall(data := source.recv(1 << 16))
        return bool(data)
    return False
