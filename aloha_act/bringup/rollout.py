"""The nodes that only a rollout has: the policy node and the trials node."""

from dataclasses import asdict, dataclass
from pathlib import Path

from aloha_act.bringup import preflight
from aloha_act.bringup.arguments import RolloutArguments
from aloha_act.common.errors import UserError
from aloha_act.common.settings import parse_settings
from aloha_act.evaluation.results import TrialResults
from aloha_act.inference.compatibility import check_compatibility, get_start_opening
from aloha_act.inference.schedulers.config import SchedulerConfig
from aloha_act.inference.source import (
    PolicySource,
    RemoteSource,
    Spec,
    check_precision,
    find_policy,
    is_plain_openpi,
    read_source_spec,
    resolve_scheduler_config,
)
from aloha_act.protocol.node_settings import (
    NodeSettings,
    PolicySettings,
    TrialsSettings,
)
from aloha_act.robot.rig import Rig
from aloha_act.sim.trial import FIRST_EVALUATION_SEED

Nodes = dict[str, NodeSettings]  # by node name


@dataclass(frozen=True)
class RolloutPlan:
    nodes: Nodes
    seed: int  # of the first simulated scene: above those of training and of earlier trials
    start_opening: float  # of the follower grippers after homing


def plan_rollout(arguments: RolloutArguments, rig: Rig, bag: Path | None) -> RolloutPlan:
    """Validate each policy against `rig` and the arguments, and return the rollout's nodes."""
    is_single_path = (
        Path(arguments.policy).expanduser().exists()
    )  # a directory's name may hold a comma
    names = [arguments.policy] if is_single_path else arguments.policy.split(",")
    if arguments.shadow and (arguments.trials or arguments.takeover):
        raise UserError("with shadow:=true the policy moves nothing; omit trials:= and takeover:=")
    if not arguments.trials and (len(names) > 1 or arguments.results):
        raise UserError("several policies, and results:=, need trials:=")

    specs, policy_settings, titles, seed = [], [], [], FIRST_EVALUATION_SEED
    for name in names:
        source = find_policy(name, arguments.prompt, arguments.gripper)
        check_precision(source, arguments.precision)
        spec = read_source_spec(source, rig.cameras)
        specs.append(spec)
        if spec.training:
            seed = max(seed, max(spec.training.placement_seeds, default=0) + 1)
        schedule = resolve_scheduler_config(spec, arguments.executor, arguments.execution_horizon)
        policy_settings.append(create_policy_settings(source, spec, schedule, rig))
        conditions = [*asdict(schedule).values(), arguments.precision.removeprefix("auto")]
        if is_plain_openpi(spec) and arguments.gripper != "openpi":
            conditions.append(f"gripper {arguments.gripper}")
        details = filter(None, [spec.weights_sha256[:12], *conditions, arguments.prompt])
        title = source.name if isinstance(source, Path) else source
        titles.append(f"{title} ({', '.join(map(str, details))})")
    if arguments.gripper != "openpi" and not any(map(is_plain_openpi, specs)):
        raise UserError("gripper:= is for an openpi server; any other policy states its own")
    start_opening = _select_start_opening(arguments, specs, rig)
    seed = seed if arguments.seed is None else arguments.seed
    policy = policy_settings[0].model_copy(
        update=arguments.model_dump(include={"shadow", "precision", "gripper"})
    )
    if rivals := tuple(
        other.policy for other in policy_settings[1:]
    ):  # each has its own default executor
        policy = policy.model_copy(update={"rivals": rivals, "executor": arguments.executor})
    nodes: Nodes = {"policy": policy}
    if arguments.shadow or not (arguments.trials or rig.simulation):
        return RolloutPlan(nodes, seed, start_opening)

    results = parse_settings(
        TrialResults, {"policies": titles, "each": arguments.trials}, "policy:="
    )
    if path := _get_results_path(arguments, bag):
        preflight.check_writable(path, "set results:= to another file")
        results = results.resume_from(path)
        if results.active_policy_index is None:
            message = f"{path} holds all these trials; a larger trials:= adds more"
            raise UserError("\n".join([message, *results.format_summary()]))
    nodes["trials"] = TrialsSettings(
        policies=results.policies,
        count=arguments.trials,
        results=path,
        bag=str(bag or ""),
        recorded=arguments.dataset is not None,
    )
    return RolloutPlan(nodes, seed + len(results.attempts), start_opening)


def _select_start_opening(arguments: RolloutArguments, specs: list[Spec], rig: Rig) -> float:
    if arguments.shadow:
        if arguments.start_opening is not None:
            raise UserError("shadow:=true starts as teleop does, and takes no start_opening:=")
        return 0.0
    if arguments.start_opening is not None:
        return arguments.start_opening
    first, *others = {get_start_opening(spec, rig) for spec in specs}
    if others:
        raise UserError(
            "one policy starts with open grippers and another with closed ones; "
            "give start_opening:=1 or start_opening:=0 for all of them"
        )
    return first


def create_policy_settings(
    source: PolicySource, spec: Spec, schedule: SchedulerConfig, rig: Rig
) -> PolicySettings:
    """Return the policy node's settings. Raises `UserError` if `spec` is incompatible."""
    check_compatibility(spec, rig)
    if isinstance(source, RemoteSource):
        return PolicySettings(
            policy=source.address, prompt=source.prompt, gripper=source.gripper, **asdict(schedule)
        )
    return PolicySettings(policy=str(source), **asdict(schedule))


def _get_results_path(arguments: RolloutArguments, bag: Path | None) -> Path | None:
    if arguments.results:
        return arguments.results.expanduser().resolve()
    if not arguments.trials:
        return None
    return (
        bag / "trials.json"
        if bag
        else Path(f"trials-{arguments.create_timestamped_name()}.json").resolve()
    )
