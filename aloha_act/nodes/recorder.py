"""Records episodes to HDF5, controlled by the `episode/*` services and the leaders' gestures."""

from collections.abc import Callable
from functools import partial

from std_srvs.srv import Trigger

from aloha_act.common.clock import to_ns
from aloha_act.datasets.directory import EpisodeDirectory, count_kept_episodes
from aloha_act.protocol import decoding, topics
from aloha_act.protocol.message_types import JointStateMessage, StatusMessage
from aloha_act.protocol.node_settings import RecorderSettings
from aloha_act.protocol.status import EpisodeStatus
from aloha_act.protocol.topics import Topic
from aloha_act.recording.inputs import EPISODE_SERVICES
from aloha_act.recording.recorder import Recorder
from aloha_act.recording.session import Event, RecordingSession
from aloha_act.robot.modes import ModeCause
from aloha_act.ros.bridge_monitor import BridgeMonitor
from aloha_act.ros.node import M, RigNode
from aloha_act.ros.process import run_node
from aloha_act.ros.subscription_poller import SubscriptionPoller

MIN_DEPTH = 10  # so that no change of a latched topic is skipped
POLL_PERIOD_NS = to_ns(0.2)


class RecorderNode(RigNode[RecorderSettings]):
    def __init__(self) -> None:
        super().__init__("recorder", RecorderSettings)
        settings = self.settings
        self._directory = EpisodeDirectory(settings.dataset.expanduser())
        if recovered_path := self._directory.recover_partial_episode():
            self.log.warning(f"recovered an unfinished episode as {recovered_path}")
        first_index = settings.first_number
        kept_count = (
            0 if first_index is None else count_kept_episodes(self._directory.path, first_index)
        )
        self._recorder = recorder = Recorder(
            self._directory,
            self.rig,
            settings.images,
            settings.teleop,
            live=True,
            prompt=settings.prompt,
        )
        self._session = RecordingSession(
            recorder, self._on_event, settings.episodes, kept_count, settings.gestures
        )

        # Read once per tick. The state is read first, so that the samples before it are read too.
        self._tick_poller = SubscriptionPoller(self)
        self._subscribe_per_tick(topics.FOLLOWER_STATES, self._on_tick)
        self._subscribe_per_tick(
            topics.MODE, lambda message: recorder.on_mode(topics.MODE.decode(message))
        )
        self._subscribe_per_tick(
            topics.FOLLOWER_COMMAND, partial(decoding.add_position, recorder.commands)
        )
        for side in self.rig.sides if settings.teleop else ():
            self._subscribe_per_tick(
                topics.get_leader_states_topic(side),
                partial(decoding.add_position, recorder.leaders[side]),
            )
        for camera, buffer in recorder.synchronizer.cameras.items():
            self._subscribe_per_tick(
                topics.get_camera_topic(camera), partial(decoding.add_frame, buffer)
            )
        if self.rig.simulation:
            self._subscribe_per_tick(topics.SIM_TRIAL, self._on_trial)
        # Between ticks, when the bridge does not need the CPU.
        tick_ns = self.description.tick_ns
        self.create_periodic_task(
            tick_ns, lambda _: self._dispatch_in_stamp_order(), phase_ns=tick_ns // 2
        )
        for service in EPISODE_SERVICES:
            self.create_trigger_service(service, partial(self._on_service, service))
        self._shutdown_client = self.create_client(Trigger, "mode/shutdown")
        self._bridge = BridgeMonitor(self)
        self._bridge.add_timeout_callback(lambda fault: recorder.on_bridge_timeout(str(fault)))
        self._publish_status = self.create_status_publisher(topics.EPISODE)
        self._on_event("ready", "")
        self.create_periodic_task(POLL_PERIOD_NS, self._poll_session)

    def _subscribe_per_tick(self, topic: Topic[M], callback: Callable[[M], None]) -> None:
        self._tick_poller.subscribe_topic(
            topic, self.filter_by_run(callback), max(topic.depth, MIN_DEPTH)
        )

    def _dispatch_in_stamp_order(self) -> None:
        self._tick_poller.dispatch_messages(sort_key=decoding.get_stamp_ns)

    def _on_tick(self, message: JointStateMessage) -> None:
        self._session.on_state(
            decoding.decode_follower_state(message, self.description), self.now_ns()
        )

    def _on_trial(self, message: StatusMessage) -> None:
        self._recorder.trial = topics.SIM_TRIAL.decode(message)

    def _on_service(self, service: str) -> str:
        self._dispatch_in_stamp_order()
        return self._session.handle_service(service, self.now_ns())

    def _on_event(self, event: Event, text: str) -> None:
        """Publish and log `event`. A start has the recorder's stamp, so that a bag locates it."""
        session, recorder = self._session, self._recorder
        status = EpisodeStatus(
            state="recording" if recorder.is_recording else "ready",
            kept=session.kept_count,
            wanted=session.target_episode_count or None,
            flags=recorder.flags,
            undo=session.undoable,
            event=event,
            news=text,
            until_ns=session.until_ns,
        )
        stamp_ns = recorder.started_ns if event == "started" else None
        self._publish_status(status, stamp_ns)
        if event == "failed":
            self.log.error(text)
        elif text and event in ("flagged", "refused"):
            self.log.warning(text)
        elif text:
            self.log.info(text)

    def _poll_session(self, now_ns: int) -> None:
        self._session.poll_events()
        if not self._session.is_complete:
            return
        if self._bridge.cause in (ModeCause.STOPPED, ModeCause.CLEARED):
            self.log.info("all episodes are recorded; stand clear, and Finish parks", once=True)
        elif self._shutdown_client.service_is_ready():
            self._shutdown_client.call_async(Trigger.Request())

    def close(self) -> int:
        is_saved = self._session.close()
        self._directory.close()
        return int(not is_saved)


def main() -> None:
    run_node(RecorderNode)
