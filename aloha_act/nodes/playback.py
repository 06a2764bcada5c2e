"""Replaces the policy node in a rollout, and publishes an episode's actions as its commands."""

import numpy as np

from aloha_act.control.trajectories import Playback
from aloha_act.datasets.playback import get_playable_actions
from aloha_act.datasets.reader import open_episode
from aloha_act.inference.runner import LEAD_TICKS
from aloha_act.protocol import decoding, topics
from aloha_act.protocol.message_types import JointStateMessage
from aloha_act.protocol.node_settings import PlaybackSettings
from aloha_act.robot.modes import Mode, ModeStatus
from aloha_act.ros import messages
from aloha_act.ros.bridge_monitor import BridgeMonitor
from aloha_act.ros.node import RigNode
from aloha_act.ros.process import run_node
from aloha_act.ros.trigger_clients import TriggerClients


class PlaybackNode(RigNode[PlaybackSettings]):
    def __init__(self) -> None:
        super().__init__("playback", PlaybackSettings)
        with open_episode(self.settings.episode) as episode:
            actions = get_playable_actions(episode, self.rig)
        self._playback = Playback(actions, self.rig)
        self._status = ModeStatus(Mode.IDLE, 0)
        self._started_status: ModeStatus | None = None  # in which the playback last started
        self._triggers = TriggerClients(self, ["mode/shutdown"])
        self._publish_command = self.create_stamped_publisher(topics.POLICY_COMMAND)
        self.subscribe_status(topics.MODE, self._on_mode)
        self.subscribe_topic(topics.FOLLOWER_COMMAND, self._on_tick, depth=1)
        BridgeMonitor(self).add_timeout_callback()
        if not self.rig.simulation:
            self.log.info("once the arms are home, [g] or the service mode/policy starts playing")

    def _on_mode(self, status: ModeStatus) -> None:
        self._status = status
        if self._status.mode in (Mode.HOMING, Mode.PARKING):
            self._playback.action_index = 0

    def _on_tick(self, message: JointStateMessage) -> None:
        tick, actions = decoding.get_message_tick(message, self.description) + LEAD_TICKS, []
        if self._status.mode is Mode.POLICY:
            if self._started_status != self._status:
                self._started_status = self._status
                self._playback.start(tick, np.array(message.position))
            # On a simulated rig, the scripted operator ends the run.
            if self._playback.is_finished and not self.rig.simulation:
                self._triggers.call_service("mode/shutdown", lambda *_: None)
            actions.append(self._playback.get_action(tick))
        command = messages.encode_actions(actions, self.description)
        self._publish_command(command, tick * self.description.tick_ns)


def main() -> None:
    run_node(PlaybackNode)
