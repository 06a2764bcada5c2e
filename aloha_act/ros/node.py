"""The base class of all nodes: settings, run id, clock, periodic tasks and shutdown."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from std_srvs.srv import Trigger

from aloha_act.common.clock import SECOND_NS, Clock
from aloha_act.common.errors import UserError
from aloha_act.common.process import STOP_SIGNALS
from aloha_act.common.settings import parse_settings
from aloha_act.protocol import topics
from aloha_act.protocol.message_types import StampedMessage
from aloha_act.protocol.node_settings import NodeSettings
from aloha_act.protocol.status import Diagnostics, Metrics
from aloha_act.protocol.topics import StatusTopic, Topic
from aloha_act.robot.faults import DeviceError, Fault
from aloha_act.robot.rig import Rig, load_rig
from aloha_act.ros import endpoints, messages
from aloha_act.ros.priority import set_realtime_priority
from aloha_act.ros.subscription_poller import SubscriptionPoller

EXIT_POLL_PERIOD_S = 0.05  # between calls of `is_done`
_ROS_PARAMETERS = ("use_sim_time", "start_type_description_service")


S = TypeVar("S", bound=NodeSettings)
M = TypeVar("M", bound=StampedMessage)
T = TypeVar("T")


class RigNode(Node, Generic[S]):
    """A node with the settings model `S`. Its callbacks run one at a time, under one lock.

    A subclass must not reuse the private attribute names of rclpy's `Node`, such as `_clients`.
    """

    priority: int | None = None  # real-time, for a node in the control loop

    def __init__(self, name: str, settings_type: type[S]) -> None:
        super().__init__(
            name,
            namespace="/aloha",
            automatically_declare_parameters_from_overrides=True,
            start_parameter_services=False,  # settings are fixed, and each service slows the loop
        )
        parameters = self.get_parameters_by_prefix("")
        values = {key: parameters[key].value for key in parameters if key not in _ROS_PARAMETERS}
        self.settings = parse_settings(settings_type, values, "parameters")
        if not self.settings.run:
            raise UserError("parameter 'run' is empty, expected the run id that all nodes share")
        self.source_run = self.settings.run
        rig_json = self.settings.rig_json
        self.rig = Rig.model_validate_json(rig_json) if rig_json else load_rig(self.settings.rig)
        self.description = self.rig.description
        if self.settings.restarted:  # let the bridge latch a fault, so motion does not resume
            time.sleep(self.rig.safety.max_age + self.rig.safety.max_silence)
        offset_ns = self.settings.clock_offset_ns
        self.run_clock = Clock() if offset_ns is None else Clock(offset_ns)
        self.now_ns = self.run_clock.now_ns
        self.log = self.get_logger()
        self.interrupted_ns: int | None = None
        self._publish_diagnostics_status = self.create_status_publisher(topics.DIAGNOSTICS)
        self._last_diagnostics: tuple[Fault | None, int] = None, 0
        self.poller = SubscriptionPoller(self)
        self._background_threads: list[threading.Thread] = []
        self._callback_lock = threading.Lock()
        self._background_error: Exception | None = None

    def run(self) -> int:
        """Run callbacks until `is_done` is true, then close the node and return its exit code."""
        for number in STOP_SIGNALS:
            signal.signal(number, lambda number, _: self.handle_signal(number))
        executor = SingleThreadedExecutor()  # for services and clients
        executor.add_node(self)
        self.add_background_task(executor.spin)
        if self.poller.entities:
            self.add_background_task(self._dispatch_forever)
        for thread in self._background_threads:
            thread.start()
        if self.priority:
            set_realtime_priority(self.priority)
        try:
            while not self._should_exit():
                time.sleep(EXIT_POLL_PERIOD_S)
        finally:
            self._callback_lock.acquire()  # never released, so no thread uses a closed device
            exit_code = self.close()
        return exit_code

    def create_stamped_publisher(self, topic: Topic) -> "StampedPublisher":
        return StampedPublisher(self, topic)

    def create_status_publisher(self, topic: StatusTopic[T]) -> "StatusPublisher[T]":
        return StatusPublisher(self, topic)

    def subscribe_status(
        self, topic: StatusTopic[T], callback: Callable[[T], None], depth: int | None = None
    ) -> None:
        """As `subscribe_topic`, but `callback` receives the decoded dataclass."""
        self.subscribe_topic(topic, lambda message: callback(topic.decode(message)), depth)

    def subscribe_topic(
        self, topic: Topic[M], callback: Callable[[M], None], depth: int | None = None
    ) -> None:
        """Call `callback` with each message of this run. `depth` overrides the queue depth."""
        self.poller.subscribe_topic(topic, self.filter_by_run(callback), depth)

    def filter_by_run(self, callback: Callable[[M], None]) -> Callable[[M], None]:
        """Wrap `callback` so that it ignores messages of other runs, such as a played bag's."""

        def filter_message(message: M) -> None:
            if message.header.frame_id == self.source_run:
                callback(message)

        return filter_message

    @contextmanager
    def lock_callbacks(self) -> Iterator[None]:
        """Hold the callback lock. Queued messages are dispatched first, to preserve their order."""
        with self._callback_lock:
            self.poller.dispatch_messages()
            yield

    def add_background_task(self, task: Callable[[], None]) -> None:
        """Run `task` on a thread that `run` starts. `run` re-raises its exception."""

        def run_task() -> None:
            try:
                task()
            except Exception as error:
                self._background_error = error

        self._background_threads.append(threading.Thread(target=run_task, daemon=True))

    def create_trigger_service(self, name: str, handler: Callable[[], str]) -> None:
        """Serve `name`. `handler` returns the response message, or raises to reject the request."""

        def handle_request(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            try:
                with self.lock_callbacks():
                    response.success, response.message = True, handler()
            except (UserError, DeviceError) as error:
                response.success, response.message = False, str(error)
            return response

        self.create_service(Trigger, name, handle_request)

    def create_periodic_task(
        self, period_ns: int, callback: Callable[[int], None], phase_ns: int = 0
    ) -> None:
        """Call `callback(now_ns)` at `phase_ns` into each period of the run's clock.

        Missed periods are skipped. This uses a thread and not a ROS timer, because some builds of
        Fast DDS wait on the wall clock, and sleep for an hour when it is set back by one.
        """

        def run_periodically() -> None:
            last_period = 0
            while True:
                with self.lock_callbacks():
                    now_ns = self.now_ns()
                    if (period := (now_ns - phase_ns) // period_ns) > last_period:
                        last_period = period
                        callback(now_ns)
                time.sleep((period_ns - (self.now_ns() - phase_ns) % period_ns) / SECOND_NS)

        self.add_background_task(run_periodically)

    def publish_diagnostics(
        self, name: str, fault: Fault | None, get_metrics: Callable[[], Metrics]
    ) -> None:
        """Publish diagnostics at once when `fault` changes, and otherwise once a second."""
        (last_fault, last_ns), now_ns = self._last_diagnostics, self.now_ns()
        if fault != last_fault or now_ns - last_ns >= SECOND_NS:
            self._publish_diagnostics_status(Diagnostics(name, fault, get_metrics()))
            self._last_diagnostics = fault, now_ns

    def handle_signal(self, signal_number: int) -> None:
        """Record the time of the first stop signal. This runs inside a signal handler."""
        self.interrupted_ns = self.interrupted_ns or self.now_ns()

    def is_done(self) -> bool:
        """Return whether the node should exit: by default, after a stop signal."""
        return self.interrupted_ns is not None

    def close(self) -> int:
        """Close devices and files, and return the exit code."""
        return 0

    def _dispatch_forever(self) -> None:
        while True:
            self.poller.wait_for_message()
            with self._callback_lock:
                self.poller.dispatch_messages()

    def _should_exit(self) -> bool:
        if self._background_error:
            raise self._background_error
        if self.settings.launcher_pid not in (None, os.getppid()):
            self.handle_signal(signal.SIGTERM)  # `ros2 launch` exits without forwarding it
        with self._callback_lock:
            return self.is_done()


class StampedPublisher:
    """Publishes messages with a stamp, by default the current time, and with the run id."""

    def __init__(self, node: RigNode[Any], topic: Topic) -> None:
        self._node = node
        self.publisher = endpoints.create_publisher(node, topic)

    def __call__(self, message: StampedMessage, stamp_ns: int | None = None) -> None:
        stamp = message.header.stamp
        stamp.sec, stamp.nanosec = divmod(int(stamp_ns or self._node.now_ns()), SECOND_NS)
        message.header.frame_id = self._node.settings.run
        self.publish_unmodified(message)

    def publish_unmodified(self, message: StampedMessage | bytes) -> None:
        try:
            self.publisher.publish(message)
        except RuntimeError as error:  # such as a KEEP_ALL subscription that overflows
            self._node.log.warning(
                f"cannot publish on {self.publisher.topic_name}: {error}", throttle_duration_sec=5
            )


class StatusPublisher(Generic[T]):
    """Publishes dataclasses through the codec of a status topic."""

    def __init__(self, node: RigNode[Any], topic: StatusTopic[T]) -> None:
        self._publish, self._encode = StampedPublisher(node, topic), topic.codec.encode

    def __call__(self, status: T, stamp_ns: int | None = None) -> None:
        self._publish(messages.encode_status(self._encode(status)), stamp_ns)
