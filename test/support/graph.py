"""Real graphs for tests: a launcher process, and a node that observes it and calls services."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger
from support.constants import get_tick

from aloha_act.protocol import decoding, topics
from aloha_act.ros import endpoints
from aloha_act.ros.network import get_network_environment

ALOHA_ACT = [sys.executable, "-m", "aloha_act"]


def run_cli(*arguments):
    return subprocess.run([*ALOHA_ACT, *map(str, arguments)], capture_output=True, text=True)


def wait_until(condition, seconds=60, describe_state=str):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {seconds} s\n{describe_state()}"
        time.sleep(0.01)
    return result


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def stall_node(node):
    """Suspends a node of a test's graph, and fills its sockets as full-size cameras would."""
    node.suspend()
    with socket.socket(type=socket.SOCK_DGRAM) as frames:
        for connection in node.net_connections("udp"):
            for size in [60_000] * 150 + [1] * 100:
                frames.sendto(bytes(size), connection.laddr)


class Graph:
    """A launch under a random namespace, so that it cannot reach a rig that is running."""

    def __init__(
        self,
        directory,
        launch_mode,
        launcher_command=None,
        environment=(),
        terminal=None,
        **arguments,
    ):
        self.namespace = arguments.setdefault("namespace", f"/test_{secrets.token_hex(4)}")
        arguments.setdefault("console", "off")
        self._log = directory / f"{secrets.token_hex(4)}.log"
        command = launcher_command or [*ALOHA_ACT, "launch", launch_mode]
        with self._log.open("w") as log:
            self.launcher = psutil.Popen(
                [*command, *(f"{name}:={value}" for name, value in arguments.items())],
                env=os.environ | dict(environment),
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=terminal and (lambda: os.close(os.open(terminal, os.O_RDWR))),
            )
        self.status = self.run = None
        self.tick = 0
        self._clients = {}
        os.environ.update(get_network_environment())
        self._context = rclpy.Context()
        rclpy.init(context=self._context, signal_handler_options=SignalHandlerOptions.NO)
        self.node = rclpy.create_node("probe", namespace=self.namespace, context=self._context)
        self.subscribe_topic(topics.MODE, self._on_mode)
        self.subscribe_topic(topics.FOLLOWER_COMMAND, self._on_tick)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._is_spinning = True
        self._thread = threading.Thread(target=self._spin_executor)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._signal_processes(signal.SIGTERM)
        for _ in range(5):  # as Ctrl-C again, so that nothing waits for parking
            if psutil.wait_procs(self.list_processes(), timeout=0.6)[1]:
                self.send_ctrl_c()
        self._signal_processes(signal.SIGKILL)
        self.launcher.wait()
        self._is_spinning = False
        self._thread.join()
        self.node.destroy_node()
        self._context.shutdown()
        print(self.output)

    @property
    def output(self):
        return self._log.read_text()

    def list_processes(self):
        """The living processes of the launcher's session, orphans included."""
        processes = []
        for process in psutil.process_iter():
            try:
                if os.getsid(process.pid) == self.launcher.pid and is_alive(process):
                    processes.append(process)
            except ProcessLookupError:
                pass
        return processes

    def get_process(self, name):
        return next(p for p in self.launcher.children() if f"__node:={name}" in p.cmdline())

    def send_ctrl_c(self):
        if self.list_processes():
            with suppress(ProcessLookupError):
                os.killpg(self.launcher.pid, signal.SIGINT)

    def subscribe_topic(self, topic, callback):
        endpoints.create_subscription(self.node, topic, callback)

    def collect_messages(self, topic):
        self.subscribe_topic(topic, (received := []).append)
        return received

    def create_publisher(self, topic):
        return endpoints.create_publisher(self.node, topic)

    def call_service(self, service, seconds=60):
        if service not in self._clients:
            self._clients[service] = self.node.create_client(Trigger, service)
        self.wait_until(self._clients[service].service_is_ready, seconds)
        future = self._clients[service].call_async(Trigger.Request())
        self.wait_until(future.done, seconds)
        return future.result()

    def wait_until(self, condition, seconds=60):
        return wait_until(condition, seconds, lambda: str(self.status))

    def wait_for_mode(self, mode, reason=""):
        self.wait_until(
            lambda: self.status and self.status.mode.value == mode and reason in self.status.reason
        )

    def wait_ticks(self, ticks):
        last = self.wait_until(lambda: self.tick) + ticks
        self.wait_until(lambda: self.tick >= last)

    def wait_for_exit(self):
        code = self.launcher.wait(120)
        self.wait_until(lambda: not self.list_processes(), 40)
        return code

    def _signal_processes(self, number):
        for process in self.list_processes():
            with suppress(psutil.NoSuchProcess):  # it has just ended by itself
                process.send_signal(number)

    def _on_mode(self, message):
        self.run = self.run or message.header.frame_id
        if message.header.frame_id == self.run:
            self.status = topics.MODE.decode(message)

    def _on_tick(self, message):
        if message.header.frame_id == self.run:
            self.tick = get_tick(decoding.get_stamp_ns(message))

    def _spin_executor(self):
        while self._is_spinning:
            self._executor.spin_once(timeout_sec=0.05)
