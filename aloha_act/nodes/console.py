"""The web console's node: it updates the live state while a page is open, and calls services."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from queue import SimpleQueue

import numpy as np

from aloha_act.common.clock import SECOND_NS, Stamped
from aloha_act.console.live_state import LiveState
from aloha_act.console.server import Console
from aloha_act.console.services import is_service_applicable, list_services
from aloha_act.protocol import decoding, topics
from aloha_act.protocol.message_types import (
    CompressedImageMessage,
    JointStateMessage,
    StatusMessage,
    TrajectoryMessage,
)
from aloha_act.protocol.node_settings import ConsoleSettings
from aloha_act.ros.bridge_monitor import BridgeMonitor
from aloha_act.ros.node import RigNode
from aloha_act.ros.priority import lower_priority
from aloha_act.ros.process import run_node
from aloha_act.ros.throttled_subscription import ThrottledSubscription
from aloha_act.ros.trigger_clients import TriggerClients

POLL_PERIOD_NS = SECOND_NS // 15
CHUNK_PERIOD_NS = SECOND_NS // 4  # a chunk's points are slow to deserialize


class ConsoleNode(RigNode[ConsoleSettings]):
    def __init__(self) -> None:
        super().__init__("console", ConsoleSettings)
        settings = self.settings
        self.source_run = settings.source_run or settings.run
        self._live_state = LiveState(self.rig, settings.graph, self.now_ns, settings.trials)
        self._throttled = {
            "state": self._create_state_subscriptions(),
            "frames": self._create_frame_subscriptions(),
        }
        self._service_names = list_services(
            settings.graph, settings.takeover, settings.dataset is not None, settings.trials
        )
        self._triggers = TriggerClients(self, self._service_names)
        self._availability = dict.fromkeys(self._service_names, False)
        self._queued_calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._call_guard = self.create_guard_condition(self._run_queued_calls)
        self._bridge = BridgeMonitor(self)
        # A guard condition, because the executor's thread owns the throttled subscriptions.
        poll_guard = self.create_guard_condition(self._poll_subscriptions)
        self.create_periodic_task(POLL_PERIOD_NS, lambda _: poll_guard.trigger())
        self._server = Console(
            settings.host, settings.port, settings.dataset, (self._live_state, self), settings.bag
        )
        lower_priority()  # after startup, so that Stop is available before the arms move
        self.log.info(self._server.startup_message)

    def get_service_availability(self) -> dict[str, bool]:
        return self._availability

    def call_service(self, service: str) -> Future[tuple[bool, str]]:
        future: Future[tuple[bool, str]] = Future()
        future.set_running_or_notify_cancel()

        def on_response(success: bool, text: str) -> None:
            future.set_result((success, text))
            if not success:  # the server logs a success
                self.log.warning(text)

        self._queued_calls.put(partial(self._triggers.call_service, service, on_response))
        self._call_guard.trigger()
        return future

    def _run_queued_calls(self) -> None:
        with self.lock_callbacks():
            while not self._queued_calls.empty():
                self._queued_calls.get()()

    def _create_state_subscriptions(self) -> list[ThrottledSubscription]:
        joints = {"follower": topics.FOLLOWER_STATES, "setpoint": topics.FOLLOWER_COMMAND}
        joints |= {side: topics.get_leader_states_topic(side) for side in self.rig.sides}
        mode = replace(topics.MODE, latched=False)  # it repeats, and only the newest is shown
        return [
            *(
                ThrottledSubscription(self, topic, partial(self._on_joints, name))
                for name, topic in joints.items()
            ),
            ThrottledSubscription(self, mode, self._on_mode),
            ThrottledSubscription(self, topics.EPISODE, self._on_episode),
            ThrottledSubscription(self, topics.TRIALS, self._on_trials),
            ThrottledSubscription(self, topics.POLICY_SETTINGS, self._on_policy),
            ThrottledSubscription(self, topics.POLICY_CHUNK, self._on_chunk, CHUNK_PERIOD_NS),
            ThrottledSubscription(
                self, topics.DIAGNOSTICS, self._on_diagnostics, depth=topics.DIAGNOSTICS.depth
            ),
        ]

    def _create_frame_subscriptions(self) -> list[ThrottledSubscription]:
        return [
            ThrottledSubscription(
                self, topics.get_camera_topic(camera), partial(self._on_frame, camera)
            )
            for camera in self.rig.cameras
        ]

    def _poll_subscriptions(self) -> None:
        for part, subscriptions in self._throttled.items():
            for subscription in subscriptions:
                subscription.update_gate(self._live_state.is_requested(part), self.now_ns())
        if self._live_state.is_requested("state"):
            self._availability = {
                service: is_service_applicable(service, self._live_state)
                and self._triggers.are_available([service])
                for service in self._service_names
            }

    def _on_frame(self, camera: str, message: CompressedImageMessage) -> None:
        self._live_state.frames[camera] = Stamped(
            decoding.get_stamp_ns(message), bytes(message.data)
        )

    def _on_joints(self, source: str, message: JointStateMessage) -> None:
        self._live_state.joints[source] = Stamped(
            decoding.get_stamp_ns(message), np.array(message.position)
        )

    def _on_chunk(self, message: TrajectoryMessage) -> None:
        actions = decoding.decode_chunk(message, self.description).actions
        self._live_state.joints["chunk"] = Stamped(decoding.get_stamp_ns(message), actions)

    def _on_mode(self, message: StatusMessage) -> None:
        self._live_state.mode_status = Stamped(
            decoding.get_stamp_ns(message), topics.MODE.decode(message)
        )

    def _on_episode(self, message: StatusMessage) -> None:
        self._live_state.episode = topics.EPISODE.decode(message)

    def _on_trials(self, message: StatusMessage) -> None:
        self._live_state.trials = topics.TRIALS.decode(message)

    def _on_policy(self, message: StatusMessage) -> None:
        self._live_state.policy = topics.POLICY_SETTINGS.decode(message)

    def _on_diagnostics(self, message: StatusMessage) -> None:
        self._live_state.on_diagnostics(
            decoding.get_stamp_ns(message), topics.DIAGNOSTICS.decode(message)
        )

    def is_done(self) -> bool:
        """Outlive the bridge, so that Stop works while the arms park."""
        return self._bridge.can_exit()

    def close(self) -> int:
        self._server.close()
        return 0


def main() -> None:
    run_node(ConsoleNode)
