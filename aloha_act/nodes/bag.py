"""Records the graph to a rosbag2 directory, in its own process so that it never delays a tick."""

from functools import partial
from typing import Any

from aloha_act.bags.async_writer import AsyncBagWriter
from aloha_act.bags.writer import BagWriter
from aloha_act.common.clock import to_ns
from aloha_act.protocol import topics
from aloha_act.protocol.node_settings import BagSettings
from aloha_act.protocol.topics import Topic
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.ros.bridge_monitor import BridgeMonitor
from aloha_act.ros.internals import create_frame_id_filter
from aloha_act.ros.node import RigNode
from aloha_act.ros.process import run_node

# Not KEEP_ALL: when such a subscription overflows, Fast DDS fails the publishers' calls.
QUEUE_DEPTH = 500  # messages per topic
REPORT_PERIOD_NS = to_ns(0.2)


class BagNode(RigNode[BagSettings]):
    def __init__(self) -> None:
        super().__init__("bag", BagSettings)
        # Once each of these has delivered a message, discovery is complete and the arms may move.
        self._pending_topics: set[Topic] = {
            topics.SETTINGS,
            topics.MODE,
            topics.FOLLOWER_STATES,
            topics.FOLLOWER_COMMAND,
        }
        self._pending_topics |= set(map(topics.get_camera_topic, self.rig.cameras))
        optional_topics: list[Topic] = [
            topics.DIAGNOSTICS,
            topics.EPISODE,
            topics.TRIALS,
            topics.SIM_TRIAL,
        ]
        if self.settings.leaders:
            self._pending_topics |= set(map(topics.get_leader_states_topic, self.rig.sides))
            optional_topics += map(topics.get_leader_command_topic, self.rig.sides)
        if self.settings.policy:
            self._pending_topics |= {topics.POLICY_SETTINGS, topics.POLICY_COMMAND}
            optional_topics += [topics.POLICY_CHUNK, topics.POLICY_STEP]
        recorded = sorted([*self._pending_topics, *optional_topics], key=lambda topic: topic.name)
        self._writer = BagWriter(self.settings.bag.expanduser(), self.get_namespace(), recorded)
        self._is_from_this_run = create_frame_id_filter(self.settings.run)
        self._async_writer = AsyncBagWriter(self._writer)
        for topic in recorded:
            callback = partial(self._record_message, topic)
            self.poller.subscribe_topic(
                topic, callback, QUEUE_DEPTH, raw=True, on_loss=self._on_loss
            )
        self._bridge = BridgeMonitor(self)
        self.create_periodic_task(REPORT_PERIOD_NS, self._report_state)

    def _record_message(self, topic: Topic, data: bytes) -> None:
        if self._is_from_this_run(data):
            self._async_writer.put(topic, data, self.now_ns())
            self._pending_topics.discard(topic)

    def _on_loss(self, event: Any) -> None:
        if not self._pending_topics:  # messages sent before discovery also count as lost
            self._async_writer.add_lost(event.total_count_change)

    def _get_metrics(self) -> dict[str, int]:
        return {"stored": self._writer.counts.total(), "lost": self._async_writer.lost_count}

    def _report_state(self, now_ns: int) -> None:
        fault = None
        if self._async_writer.stop_reason:
            self.log.error(self._async_writer.stop_reason, once=True)
            fault = Fault(FaultCode.BAG_STOPPED, detail=self._async_writer.stop_reason)
        elif names := ", ".join(sorted(topic.name for topic in self._pending_topics)):
            fault = Fault(FaultCode.BAG_STARTING, detail=f"waiting for {names}")
        self.publish_diagnostics("bag", fault, self._get_metrics)

    def is_done(self) -> bool:
        return self._bridge.can_exit()

    def close(self) -> int:
        self._async_writer.close()
        counts = "{stored} messages, {lost} lost".format(**self._get_metrics())
        self.log.info(f"bag {self._writer.path.parent}: {counts}")
        return 0


def main() -> None:
    run_node(BagNode)
