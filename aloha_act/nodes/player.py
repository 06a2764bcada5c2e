"""Plays a bag's sensors and modes, with /clock. It plays no commands, and opens no device."""

from contextlib import ExitStack

from rclpy.serialization import deserialize_message

from aloha_act.bags.playback_cursor import PlaybackCursor
from aloha_act.bags.reader import Message, open_bag
from aloha_act.common.clock import SECOND_NS
from aloha_act.common.errors import UserError
from aloha_act.protocol import decoding, topics
from aloha_act.protocol.node_settings import PlayerSettings
from aloha_act.protocol.status import PolicyInfo
from aloha_act.protocol.topics import Topic
from aloha_act.ros import endpoints
from aloha_act.ros.node import RigNode
from aloha_act.ros.process import run_node

EXIT_DELAY_NS = SECOND_NS // 2  # for the policy to process the last ticks


class PlayerNode(RigNode[PlayerSettings]):
    def __init__(self) -> None:
        super().__init__("player", PlayerSettings)
        self._files = ExitStack()
        bag = self._files.enter_context(open_bag(self.settings.bag))
        cameras = map(topics.get_camera_topic, self.rig.cameras)
        played: list[Topic] = [topics.MODE, topics.TRIALS, topics.FOLLOWER_STATES, *cameras]
        self._topic_publishers = {
            topic.name: self.create_stamped_publisher(topic)
            for topic in played
            if topic.name in bag.topics
        }
        self._cursor = PlaybackCursor(
            bag.iterate_messages(self._topic_publishers), self.settings.start, self.settings.rate
        )
        if self._cursor.finished:
            raise UserError(f"{bag.path}: the bag ends before start:={self.settings.start}")
        if bag.corruption:
            self.log.warning(bag.corruption)
        self._cursor.paused = self.settings.paused
        self._clock_publisher = endpoints.create_publisher(self, topics.CLOCK)
        self._is_policy_loaded = False
        self._last_published_ns = 0
        if bag.counts[trials := topics.TRIALS.name]:  # it selects the active policy
            self._publish_messages(
                [self._cursor.skipped.get(trials) or next(bag.iterate_messages([trials]))]
            )
        self.subscribe_status(topics.POLICY_SETTINGS, self._on_policy)
        self.create_trigger_service("replay/pause", lambda: self._set_paused(True))
        self.create_trigger_service("replay/resume", lambda: self._set_paused(False))
        self.create_trigger_service("replay/step", self._step_tick)
        self.create_periodic_task(self.description.tick_ns // 4, self._play_due_messages)

    @property
    def _is_policy_ready(self) -> bool:
        state_publisher = self._topic_publishers[topics.FOLLOWER_STATES.name].publisher
        return self._is_policy_loaded and state_publisher.get_subscription_count() > 0

    def _on_policy(self, _: PolicyInfo) -> None:
        self._is_policy_loaded = True

    def _set_paused(self, paused: bool) -> str:
        self._cursor.paused = paused
        return "paused" if paused else "playing"

    def _step_tick(self) -> str:
        if not self._is_policy_ready:
            raise UserError("the policy is still loading")
        self._publish_messages(self._cursor.step(topics.FOLLOWER_STATES.name))
        return "stepped one tick"

    def _play_due_messages(self, now_ns: int) -> None:
        if self._is_policy_ready:
            self._publish_messages(self._cursor.pop_due_messages(now_ns))

    def _publish_messages(self, due: list[Message]) -> None:
        if not due:
            return
        clock = self._clock_publisher.msg_type()
        clock.clock.sec, clock.clock.nanosec = divmod(self._cursor.bag_ns, SECOND_NS)
        self._clock_publisher.publish(clock)
        for recorded in due:
            # With this run's id, so that even the run that recorded the bag ignores it.
            publish = self._topic_publishers[recorded.topic]
            message = deserialize_message(recorded.data, publish.publisher.msg_type)
            publish(message, decoding.get_stamp_ns(message))
        self._last_published_ns = self.now_ns()

    def is_done(self) -> bool:
        has_ended = (
            self._cursor.finished and self.now_ns() - self._last_published_ns > EXIT_DELAY_NS
        )
        return has_ended or super().is_done()

    def close(self) -> int:
        self._files.close()
        return 0


def main() -> None:
    run_node(PlayerNode)
