"""Plays a tune for episode events, trial outcomes and takeovers, from any input device."""

from functools import partial

from aloha_act.hardware.speaker import TUNES, play_tune
from aloha_act.protocol import decoding, topics
from aloha_act.protocol.message_types import StatusMessage
from aloha_act.protocol.node_settings import SoundsSettings
from aloha_act.protocol.status import EpisodeStatus, TrialsStatus
from aloha_act.protocol.topics import StatusTopic
from aloha_act.robot.faults import DeviceError
from aloha_act.robot.modes import Mode, ModeStatus
from aloha_act.ros.node import RigNode
from aloha_act.ros.process import run_node

MODE_TUNES = {Mode.TAKEOVER: "takeover", Mode.FAULT: "failed"}
TRIAL_TUNES = {"success": "kept", "failure": "discarded", "fault": "flagged"}


class SoundsNode(RigNode[SoundsSettings]):
    def __init__(self) -> None:
        super().__init__("sounds", SoundsSettings)
        self._mode = Mode.IDLE
        self._started_ns = self.now_ns()
        self.subscribe_status(topics.MODE, self._on_mode)
        for topic in (topics.EPISODE, topics.TRIALS):
            self.subscribe_topic(topic, partial(self._on_event, topic), depth=3)

    def _on_mode(self, status: ModeStatus) -> None:
        previous, self._mode = self._mode, status.mode
        if (previous, self._mode) == (Mode.TAKEOVER, Mode.POLICY):
            self._play_tune("handback")
        elif self._mode is not previous:
            self._play_tune(MODE_TUNES.get(self._mode, ""))

    def _on_event(
        self, topic: StatusTopic[EpisodeStatus] | StatusTopic[TrialsStatus], message: StatusMessage
    ) -> None:
        if decoding.get_stamp_ns(message) > self._started_ns:  # ignore a latched earlier event
            event = topic.decode(message).event
            self._play_tune(TRIAL_TUNES.get(event, event))

    def _play_tune(self, tune: str) -> None:
        try:
            if tune in TUNES:
                play_tune(tune)
        except DeviceError as error:
            self.log.warning(str(error), once=True)


def main() -> None:
    run_node(SoundsNode)
