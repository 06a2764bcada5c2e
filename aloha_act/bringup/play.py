"""The graph that plays an episode: a rollout with no policy and no cameras."""

import numpy as np

from aloha_act.bringup import preflight
from aloha_act.bringup.arguments import PlayArguments
from aloha_act.bringup.graphs import apply_shared_settings, plan_control_nodes
from aloha_act.bringup.rollout import Nodes
from aloha_act.common.errors import UserError
from aloha_act.control.trajectories import Playback
from aloha_act.datasets.playback import get_playable_actions
from aloha_act.datasets.reader import Episode, open_episode
from aloha_act.evaluation.dry_run import simulate_playback
from aloha_act.protocol.node_settings import (
    BenchSettings,
    FollowerSettings,
    OperatorSettings,
    PlaybackSettings,
    TrialsSettings,
)
from aloha_act.robot.faults import FaultCode
from aloha_act.robot.rig import Rig, load_rig

SETTLE_S = 0.1  # for the last action to take effect before the outcome is evaluated


def plan_play_nodes(arguments: PlayArguments) -> tuple[Rig, Nodes]:
    """Return the rig and the nodes. Raises `UserError` if the rig cannot play the episode."""
    path = arguments.episode.expanduser().resolve()
    with open_episode(path) as episode:
        rig = _adapt_rig_to_episode(episode, load_rig(arguments.rig))
        actions, seed, rows = get_playable_actions(episode, rig), episode.seed, episode.rows
    preflight.check_rig(rig)
    report = simulate_playback(actions, rig)
    if report.fault and report.fault.code is FaultCode.COLLISION:
        raise UserError(f"{path}: row {rows[report.index]}: {report.fault}; nothing was played")
    nodes: Nodes = {
        "playback": PlaybackSettings(episode=path),
        "follower": FollowerSettings(teleop=False, seed=seed or 0),
    }
    if rig.simulation:
        start_qpos = np.tile([*rig.start_pose, 0.0], len(rig.sides))
        ticks = Playback(actions, rig).start(0, start_qpos) + rig.description.to_ticks(SETTLE_S)
        nodes["operator"] = OperatorSettings(teleop=False, unattended=True, ticks=ticks)
        nodes["trials"] = TrialsSettings(policies=(path.name,), count=1)
        if rig.simulation.virtual_buses:
            nodes["bench"] = BenchSettings(seed=seed or 0)
    nodes |= plan_control_nodes(rig, sounds=False, graph="rollout", other_nodes={})
    return rig, apply_shared_settings(nodes, rig_json=rig.model_dump_json())


def _adapt_rig_to_episode(episode: Episode, rig: Rig) -> Rig:
    """Return `rig` without cameras and, if both are simulated, with the task of `episode`."""
    simulation = rig.simulation
    if simulation and episode.rig and episode.rig.simulation:
        simulation = simulation.model_copy(update={"task": episode.rig.simulation.task})
    return rig.model_copy(update={"cameras": {}, "simulation": simulation})
