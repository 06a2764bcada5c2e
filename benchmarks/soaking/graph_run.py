"""Runs one graph from launch to exit, injecting disturbances and recovering as a user would."""

import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from support.graph import Graph

from aloha_act.protocol import topics
from aloha_act.robot.modes import ACTIVE_MODES, Mode
from soaking.disturbances import ARMS
from soaking.instrumented_bench import BusClient

LAUNCH_COMMAND = [sys.executable, str(Path(__file__).with_name("launch.py")), "launch"]
DISTURBANCE_INTERVAL_S = (4, 16)
SKIP_RECOVERY_PROBABILITY = 0.25  # that the next disturbance does not wait for the recovery
EPISODE_S = 9  # the scripted operator needs 8
TRIAL_TIMEOUT_S = 20  # by then the node that ends the trial has lost its state
REACTION_S = 2  # before the user responds to a fault or to `idle`
RECOVERY_TIMEOUT_S = 120  # for the graph to return to an active mode
FAILURE_GRACE_S = 1  # from a device failure until the arms hold: twice `max_silence`
FAULT_GRACE_S = 0.25  # for goals from before a fault to reach a delayed bench
STALL_DRAIN_S = 1.2  # for 1 s after a stall, the bridge drops every request but Stop


class GraphEnded(Exception):
    """The graph ended before its deadline."""


class GraphRun:
    def __init__(self, directory, launch_mode, arguments, on_poll):
        """`on_poll` is called with the graph several times a second."""
        self.hold_intervals = []  # (start, end) on the monotonic clock, in which no arm may move
        self.event_counts = Counter()
        self.kill_counts = Counter()  # by node
        self.errors = []
        self._is_teleop, self._on_poll = launch_mode == "teleop", on_poll
        self._buses = {arm: BusClient(directory, arm) for arm in ARMS}
        self._log_path = directory / "events.txt"
        environment = {"ROS_LOG_DIR": str(directory / "ros"), "TMPDIR": str(directory)}
        command = [*LAUNCH_COMMAND, launch_mode]
        self._graph = Graph(directory, launch_mode, command, environment, **arguments)
        self._is_recording = False
        self._graph.subscribe_topic(topics.EPISODE, self._on_episode_status)
        self._status = self._episode_start_time = None
        self._hold_start_times = {}  # by cause
        self._last_change_time = self._last_active_time = time.monotonic()

    def run(self, deadline, disturbances, random):
        """Return the graph's output, and the register writes that each arm received."""
        with self._graph as graph:
            try:
                self._inject_until(deadline, disturbances, random)
                self._end_graph(random.choice(["finish", "Ctrl-C", "kill"]))
            except GraphEnded:
                self.event_counts["early_exits"] += 1
                self._end_holds("failure")  # the followers may park without the leaders
            try:
                graph.wait_for_exit()
            except (AssertionError, psutil.TimeoutExpired):
                self.errors.append(f"{len(graph.list_processes())} processes outlived their graph")
            self._end_holds("fault")
            self._on_poll(graph)
        for bus in self._buses.values():
            bus.close()
        return graph.output, {arm: bus.read_writes() for arm, bus in self._buses.items()}

    def _inject_until(self, deadline, disturbances, random):
        self._wait_for_recovery(deadline)
        while (interval_s := random.uniform(*DISTURBANCE_INTERVAL_S)) < deadline - time.monotonic():
            self._poll_for(interval_s)
            self._inject_disturbance(next(disturbances))
            if random.random() > SKIP_RECOVERY_PROBABILITY:
                self._wait_for_recovery(deadline)
        self._poll_for(deadline - time.monotonic())

    def _inject_disturbance(self, disturbance):
        self._log_event(disturbance)
        self.event_counts[disturbance.kind] += 1
        if disturbance.kind == "kill":
            self._kill_node(disturbance.target)
            self._poll_for(1)
        elif disturbance.kind == "freeze":
            (process := self._wait_for_process(disturbance.target)).suspend()
            time.sleep(disturbance.duration_s)
            process.resume()
        else:
            (bus := self._buses[disturbance.target]).set_faults(**disturbance.faults)
            if disturbance.kind == "failure":  # whether or not the bridge reports it
                self._start_hold("failure", FAILURE_GRACE_S)
            self._poll_for(disturbance.duration_s)
            self._end_holds("failure")
            bus.set_faults()

    def _end_graph(self, method):
        self._log_event(method)
        if method == "kill":
            self._kill_node("follower")
            self._start_hold("fault", FAULT_GRACE_S)
        elif method == "Ctrl-C" or not self._request_finish():
            self._graph.send_ctrl_c()

    def _request_finish(self):
        """Return whether Finish was accepted. It is sent again once, in case of a stall."""
        if self._call_service("mode/finish"):
            return True
        time.sleep(STALL_DRAIN_S)
        return self._call_service("mode/finish")

    def _wait_for_recovery(self, deadline):
        self._poll_graph()
        while not self._is_active() and time.monotonic() < deadline:
            self._poll_graph()

    def _poll_for(self, duration_s):
        deadline = time.monotonic() + duration_s
        while time.monotonic() < deadline:
            self._poll_graph()

    def _poll_graph(self):
        """Track the mode and respond to it. Raise `GraphEnded` if the graph is shutting down."""
        time.sleep(0.1)
        self._on_poll(self._graph)
        now, status = time.monotonic(), self._graph.status
        mode = status and status.mode
        if self._graph.launcher.poll() is not None or mode in (Mode.PARKING, Mode.ENDED):
            raise GraphEnded
        if status != self._status:
            self._status, self._last_change_time = status, now
            if mode is Mode.FAULT:
                self.event_counts["faults"] += 1
                self._start_hold("fault", FAULT_GRACE_S)
        if self._is_active():
            self._last_active_time = now
        elif now - self._last_active_time > RECOVERY_TIMEOUT_S:
            self.errors.append(f"no recovery within {RECOVERY_TIMEOUT_S} s: {status}")
            self._graph.send_ctrl_c()
            raise GraphEnded
        self._respond_to_mode(mode, now)

    def _respond_to_mode(self, mode, now):
        """Send the request that a user would. One that is rejected or dropped is repeated."""
        elapsed_s = now - self._last_change_time
        if mode is Mode.FAULT and elapsed_s > REACTION_S:
            self._clear_fault()
        elif mode is Mode.IDLE and elapsed_s > REACTION_S:
            self._call_service("mode/home")
            self._last_change_time = time.monotonic()
        elif mode is Mode.POLICY and elapsed_s > TRIAL_TIMEOUT_S:
            self._call_service("mode/stop")
        elif self._is_teleop:
            self._update_recording(mode, now)

    def _update_recording(self, mode, now):
        if self._episode_start_time is None:
            is_due = mode is Mode.TELEOP and now - self._last_change_time > REACTION_S
            if is_due and (self._call_service("episode/start") or self._is_recording):
                self._episode_start_time = now
        elif mode is not Mode.TELEOP or now - self._episode_start_time > EPISODE_S:
            self._call_service("episode/keep")
            self._episode_start_time, self._last_change_time = None, time.monotonic()

    def _clear_fault(self):
        """End the holds, since Clear resets the setpoints even while a device is still failing."""
        is_failing = "failure" in self._hold_start_times
        self._end_holds("fault", "failure")
        is_cleared = self._call_service("mode/clear")
        self._last_change_time = time.monotonic()
        if is_cleared is None:  # the request may still arrive
            return
        if not is_cleared:
            self._start_hold("fault", FAULT_GRACE_S)
        if is_failing:
            self._start_hold("failure", FAILURE_GRACE_S)

    def _start_hold(self, cause, delay_s):
        self._hold_start_times.setdefault(cause, time.monotonic() + delay_s)

    def _end_holds(self, *causes):
        for cause in self._hold_start_times.keys() & causes:
            self.hold_intervals.append((self._hold_start_times.pop(cause), time.monotonic()))

    def _is_active(self):
        return self._status and self._status.mode in ACTIVE_MODES

    def _on_episode_status(self, message):
        self._is_recording = topics.EPISODE.decode(message).is_recording

    def _call_service(self, service):
        """Return whether the call succeeded, or None if it timed out, as during a restart."""
        try:
            response = self._graph.call_service(service, seconds=5)
        except AssertionError:
            self._log_event(f"{service}: timed out")
            return None
        if not response.success:
            self._log_event(f"{service}: {response.message}")
        return response.success

    def _wait_for_process(self, node):
        while True:
            with suppress(StopIteration, psutil.NoSuchProcess):
                return self._graph.get_process(node)
            self._poll_graph()

    def _kill_node(self, node):
        self._wait_for_process(node).kill()
        self.kill_counts[node] += 1

    def _log_event(self, event):
        with self._log_path.open("a") as log:
            print(f"[{time.time():.3f}] [monotonic {time.monotonic():.3f}] {event}", file=log)
