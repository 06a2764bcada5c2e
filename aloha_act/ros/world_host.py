"""The simulated world's topics and service, hosted by the node that steps it."""

from typing import Any

from aloha_act.protocol import topics
from aloha_act.ros import messages
from aloha_act.ros.node import RigNode
from aloha_act.sim.trial import Trial
from aloha_act.sim.world import LiveWorld


class WorldHost:
    def __init__(self, node: RigNode[Any], first_seed: int) -> None:
        self.live = LiveWorld(node.rig, first_seed)
        self._publish_state = node.create_stamped_publisher(topics.SIM_STATE)
        self._publish_trial = node.create_status_publisher(topics.SIM_TRIAL)
        self._published_trial: Trial | None = None
        node.create_trigger_service("sim/reset", lambda: f"seed {self.live.reset_to_next_seed()}")

    def publish_world(self) -> None:
        self._publish_state(messages.encode_joint_state((), position=self.live.world.coordinates))
        if (trial := self.live.update_trial()) != self._published_trial:
            self._publish_trial(trial)
            self._published_trial = trial
