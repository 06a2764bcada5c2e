"""Runs a launch plan with `subprocess`, where `ros2 launch` is not installed."""

import os
import signal
import subprocess
import sys
import time

from aloha_act.bringup.launch_plan import BRIDGE_EXECUTABLE, PACKAGE, LaunchPlan, Process
from aloha_act.bringup.preflight import find_executable
from aloha_act.bringup.restart_policy import (
    BRIDGE_EXIT_TIMEOUT_S,
    STACK_DUMP_S,
    ExitAction,
    RestartPolicy,
)
from aloha_act.common.process import STOP_SIGNALS
from aloha_act.control.shutdown import ShutdownSignals


def build_command_line(process: Process, namespace: str) -> list[str]:
    if process.package == PACKAGE:
        program = [
            sys.executable,
            "-c",
            f"from {PACKAGE}.nodes.{process.executable} import main; main()",
        ]
    else:
        program = [str(find_executable(process.package, process.executable))]
    names = ["-r", f"__node:={process.name}", "-r", f"__ns:={namespace}"]
    return [*program, *process.arguments, "--ros-args", *names, *process.get_ros_arguments()]


class SubprocessLauncher:
    def __init__(self, plan: LaunchPlan) -> None:
        self._plan = plan
        self._running: dict[subprocess.Popen[bytes], Process] = {}
        self._restarts: list[tuple[float, Process]] = []  # each with its monotonic due time
        self._kill_times: dict[subprocess.Popen[bytes], float] = {}
        self._is_stopping = False
        self._signals = ShutdownSignals()
        self._restart_policy = RestartPolicy(lambda text: print(text, file=sys.stderr))

    def run(self) -> int:
        """Run until every process has exited. Return 1 if one crashed, and otherwise 0."""
        for number in STOP_SIGNALS:
            signal.signal(number, lambda number, _: self._stop_graph(number))
        for process in self._plan.processes:
            self._start_process(process)
        while self._running:
            time.sleep(0.05)
            self._reap_children()
            self._restart_due_processes()
            self._kill_overdue_children()
        return int(bool(self._restart_policy.crash_counts))

    def _start_process(self, process: Process) -> None:
        if not self._is_stopping:
            command = build_command_line(process, self._plan.namespace)
            environment = os.environ | self._plan.environment
            child = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL)
            self._running[child] = process
            if self._is_stopping:  # a signal arrived during the start
                self._stop_child(child, signal.SIGTERM)

    def _reap_children(self) -> None:
        for child in [child for child in self._running if child.poll() is not None]:
            process = self._running.pop(child)
            exit_action = self._restart_policy.on_process_exit(
                process, child.returncode, self._is_stopping
            )
            if exit_action is ExitAction.RESTART:
                due_time = time.monotonic() + self._restart_policy.get_restart_delay(process)
                self._restarts.append((due_time, process.as_restarted()))
            elif exit_action is ExitAction.STOP_GRAPH and not self._is_stopping:
                self._stop_graph(signal.SIGTERM)

    def _restart_due_processes(self) -> None:
        for restart in [restart for restart in self._restarts if restart[0] <= time.monotonic()]:
            self._restarts.remove(restart)
            self._start_process(restart[1])

    def _kill_overdue_children(self) -> None:
        now = time.monotonic()
        overdue = [child for child in self._running if self._kill_times.get(child, now) < now]
        for child in overdue:
            self._restart_policy.dump_stacks(self._running[child], child.pid)
            time.sleep(STACK_DUMP_S)
        for child in overdue:
            child.kill()
            del self._kill_times[child]

    def _stop_graph(self, signal_number: int) -> None:
        self._is_stopping = True
        self._signals.on_signal(signal_number, time.monotonic_ns())
        for child in list(self._running):
            self._stop_child(child, signal_number)

    def _stop_child(self, child: subprocess.Popen[bytes], signal_number: int) -> None:
        """Send SIGTERM, or `signal_number` to the bridge: only Ctrl-C parks after a stop."""
        is_bridge = self._running[child].executable == BRIDGE_EXECUTABLE
        is_urgent = is_bridge and self._signals.is_repeated
        kill_time = time.monotonic() + (
            BRIDGE_EXIT_TIMEOUT_S if is_urgent else self._plan.stop_timeout
        )
        self._kill_times[child] = min(kill_time, self._kill_times.get(child, kill_time))
        child.send_signal(signal_number if is_bridge else signal.SIGTERM)
