"""The scripted operator of a simulated rig. It calls the same services as a user."""

import numpy as np

from aloha_act.common.errors import UserError
from aloha_act.protocol import decoding, topics
from aloha_act.protocol.message_types import JointStateMessage
from aloha_act.protocol.node_settings import OperatorSettings
from aloha_act.protocol.status import EpisodeStatus, TrialsStatus
from aloha_act.recording.inputs import EPISODE_SERVICES, TRIAL_SERVICES
from aloha_act.robot.modes import ModeStatus
from aloha_act.ros import messages
from aloha_act.ros.node import RigNode
from aloha_act.ros.process import run_node
from aloha_act.ros.trigger_clients import TriggerClients
from aloha_act.sim.operator import ScriptedOperator
from aloha_act.sim.trial import Trial

SERVICES = ("sim/reset", "mode/finish")


class OperatorNode(RigNode[OperatorSettings]):
    def __init__(self) -> None:
        super().__init__("operator", OperatorSettings)
        if self.rig.simulation is None:
            raise UserError(
                "the rig has no 'simulation' section, which the scripted operator requires"
            )
        settings = self.settings
        self._operator = operator = ScriptedOperator(self.rig, settings.unattended)
        if settings.teleop:
            self._routine = operator.run_demonstrations(settings.recorded, settings.hands_free)
        else:
            self._routine = operator.run_trials(settings.ticks)
        graph_services = EPISODE_SERVICES if settings.teleop else TRIAL_SERVICES
        self._triggers = TriggerClients(self, SERVICES + graph_services)
        self._last_success: bool | None = None
        self._is_call_pending = False
        self._joint_names = self.description.joint_names
        self._publish_leader_targets = self.create_stamped_publisher(topics.SIM_HANDS)
        self.subscribe_status(topics.MODE, self._on_mode)
        self.subscribe_status(topics.SIM_TRIAL, self._on_sim_trial)
        self.subscribe_status(topics.EPISODE, self._on_episode)
        self.subscribe_status(topics.TRIALS, self._on_trials)
        self.subscribe_topic(topics.SIM_STATE, self._on_tick)

    def _on_mode(self, status: ModeStatus) -> None:
        self._operator.status = status

    def _on_sim_trial(self, trial: Trial) -> None:
        self._operator.trial = trial

    def _on_episode(self, status: EpisodeStatus) -> None:
        self._operator.is_recording = status.is_recording

    def _on_trials(self, status: TrialsStatus) -> None:
        self._operator.trial_state = status.state

    def _on_response(self, success: bool, text: str) -> None:
        self._last_success, self._is_call_pending = success, False

    def _on_tick(self, message: JointStateMessage) -> None:
        operator = self._operator
        operator.tick = decoding.get_message_tick(message, self.description)
        operator.coordinates = np.array(message.position)
        if not self._is_call_pending and self._triggers.are_available(SERVICES):
            success, self._last_success = self._last_success, None
            if service := self._routine.send(success):
                self._is_call_pending = True
                self._triggers.call_service(service, self._on_response)
        if operator.leader_targets is not None:
            self._publish_leader_targets(
                messages.encode_joint_state(self._joint_names, position=operator.leader_targets)
            )


def main() -> None:
    run_node(OperatorNode)
