"""The nodes of the teleop, rollout and replay graphs, with their settings."""

import shutil
from pathlib import Path
from typing import Literal

from aloha_act.bringup import preflight
from aloha_act.bringup.arguments import ReplayArguments, RolloutArguments, TeleopArguments
from aloha_act.bringup.rollout import Nodes, create_policy_settings, plan_rollout
from aloha_act.common.choices import parse_engine_precision
from aloha_act.common.errors import UserError
from aloha_act.datasets.directory import get_next_episode_index, get_unused_seed
from aloha_act.hardware.speaker import PLAYER
from aloha_act.inference.source import read_source_spec
from aloha_act.protocol import topics
from aloha_act.protocol.node_settings import (
    BagSettings,
    BenchSettings,
    CameraNodeSettings,
    FollowerSettings,
    KeysSettings,
    LeaderSettings,
    OperatorSettings,
    PedalNodeSettings,
    PlayerSettings,
    PolicySettings,
    RecorderSettings,
    SoundsSettings,
)
from aloha_act.robot.rig import Rig, get_rig_path, load_rig


def plan_live_nodes(arguments: TeleopArguments | RolloutArguments) -> tuple[Rig, Nodes]:
    """Return the rig and the nodes of a teleop or rollout graph, after its preflight checks."""
    rig = load_rig(arguments.rig)
    dataset = arguments.dataset.expanduser().resolve() if arguments.dataset else None
    bag = _get_bag_directory(arguments)
    preflight.check_rig(rig)
    if isinstance(arguments, TeleopArguments):
        nodes: Nodes = {}
        teleop, takeover, count, seed = True, False, arguments.episodes, arguments.seed
        hands_free, start_opening = arguments.hands_free, 0.0
        if hands_free and not (rig.simulation and count and arguments.gestures):
            raise UserError("hands_free:=true needs a simulated rig, episodes:= and gestures")
    else:
        plan = plan_rollout(arguments, rig, bag)
        nodes, seed, start_opening = plan.nodes, plan.seed, plan.start_opening
        teleop, count, hands_free = arguments.shadow, arguments.trials, False
        is_attended = bool(rig.simulation) and not count and not teleop
        takeover = is_attended if arguments.takeover is None else arguments.takeover
    if has_leaders := teleop or takeover:
        nodes |= {f"leader_{side}": LeaderSettings(side=side) for side in rig.sides}
    if bag:
        preflight.check_bag_directory(bag)
        nodes["bag"] = BagSettings(bag=bag, leaders=has_leaders, policy="policy" in nodes)
    if dataset:
        preflight.check_dataset_directory(dataset)
        nodes["recorder"] = RecorderSettings(
            dataset=dataset,
            images=arguments.images,
            prompt=arguments.prompt,
            teleop=teleop,
            gestures=arguments.gestures,
            episodes=count if teleop else None,
            first_number=get_next_episode_index(dataset),
        )
    if not rig.simulation:
        seed = None
    elif dataset and teleop and arguments.seed is None:
        seed = get_unused_seed(dataset)
    nodes["follower"] = FollowerSettings(
        teleop=teleop,
        takeover=takeover,
        seed=seed or 0,
        start_opening=start_opening,
        bagged=bag is not None,
    )
    nodes |= {f"camera_{name}": CameraNodeSettings(camera=name) for name in rig.cameras}
    if rig.simulation:
        nodes["operator"] = OperatorSettings(
            teleop=teleop,
            unattended=count is not None,
            recorded=bool(dataset),
            hands_free=hands_free,
        )
        if rig.simulation.virtual_buses:
            nodes["bench"] = BenchSettings(seed=seed or 0)
    nodes |= plan_control_nodes(rig, arguments.sounds, "teleop" if teleop else "rollout", nodes)
    return rig, apply_shared_settings(nodes, rig=str(get_rig_path(arguments.rig)))


def plan_control_nodes(
    rig: Rig, sounds: bool | None, graph: Literal["teleop", "rollout"], other_nodes: Nodes
) -> Nodes:
    """Return the keys, pedal and sounds nodes that apply, given the `other_nodes`."""
    nodes: Nodes = {}
    if preflight.has_terminal():
        nodes["keys"] = KeysSettings(
            graph=graph, recorded="recorder" in other_nodes, trials="trials" in other_nodes
        )
    if rig.pedal:
        preflight.check_pedal(rig.pedal)
        nodes["pedal"] = PedalNodeSettings()
    has_player = shutil.which(PLAYER) is not None
    if sounds and not has_player:
        raise UserError(f"sounds:=true needs the program {PLAYER}, from the package alsa-utils")
    if sounds or (sounds is None and has_player and not rig.simulation):
        nodes["sounds"] = SoundsSettings()
    return nodes


def plan_replay_nodes(arguments: ReplayArguments) -> tuple[Rig, Nodes]:
    """Return the recorded rig and the nodes of a replay, none of which can open a device."""
    from aloha_act.bags.provenance import Provenance
    from aloha_act.bags.reader import open_bag

    path = arguments.bag.expanduser().resolve()
    with open_bag(path) as bag:
        recorded = Provenance(bag)
        if recorded.description != recorded.rig.description:
            raise UserError(
                f"{path}: recorded with {recorded.description}, but its rig now has "
                f"{recorded.rig.description}; an arm model has changed"
            )
        policy_runs = [recorded] if arguments.policy else recorded.split_by_policy()
        bag.require_topics(topics.MODE.name, *[topics.TRIALS.name] * (len(policy_runs) > 1))
        policies = []
        for run in policy_runs:
            source = run.get_source(arguments.policy)
            spec = read_source_spec(source, run.rig.cameras)
            bag.require_topics(*(topics.get_camera_topic(camera).name for camera in spec.cameras))
            schedule = run.get_scheduler_config(spec, arguments.executor)
            policy = create_policy_settings(source, spec, schedule, run.rig)
            if arguments.policy is None:
                policy = policy.model_copy(
                    update={"precision": parse_engine_precision(run.policy.engine)}
                )
            policies.append(policy)
    source_run = None if arguments.player else recorded.run
    nodes: Nodes = {"policy": _merge_replay_settings(policies, source_run)}
    if arguments.player:
        nodes["player"] = PlayerSettings(
            bag=path, rate=arguments.rate, start=arguments.start, paused=arguments.paused
        )
        if preflight.has_terminal():
            nodes["keys"] = KeysSettings(graph="replay", recorded=False)
    return recorded.rig, apply_shared_settings(nodes, rig_json=recorded.rig.model_dump_json())


def _merge_replay_settings(
    policies: list[PolicySettings], source_run: str | None
) -> PolicySettings:
    """Return the settings that run all `policies`. A field that differs takes its default."""
    first, *others = policies
    common = {
        name: value
        for name, value in first.model_dump(exclude_unset=True, exclude={"policy"}).items()
        if all(getattr(other, name) == value for other in others)
    }
    rivals = tuple(other.policy for other in others)
    return PolicySettings(
        policy=first.policy, rivals=rivals, source_run=source_run, use_sim_time=True, **common
    )


def _get_bag_directory(arguments: TeleopArguments | RolloutArguments) -> Path | None:
    if arguments.bag == "auto":
        return Path("bags", arguments.create_timestamped_name()).resolve()
    return None if arguments.bag == "off" else Path(arguments.bag).expanduser().resolve()


def apply_shared_settings(nodes: Nodes, **shared: object) -> Nodes:
    """Return `nodes` with the `shared` fields set in the settings of each."""
    return {name: settings.model_copy(update=shared) for name, settings in nodes.items()}
