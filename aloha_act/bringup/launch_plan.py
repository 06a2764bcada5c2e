"""Turns launch arguments into the processes of a graph, as data that both launchers read."""

import json
import math
import os
import secrets
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from aloha_act.bringup import preflight
from aloha_act.bringup.arguments import (
    LAUNCH_ARGUMENTS,
    PlayArguments,
    ReplayArguments,
    RolloutArguments,
    TeleopArguments,
)
from aloha_act.bringup.graphs import apply_shared_settings, plan_live_nodes, plan_replay_nodes
from aloha_act.bringup.play import plan_play_nodes
from aloha_act.bringup.rollout import Nodes
from aloha_act.common.clock import Clock
from aloha_act.common.errors import UserError, format_invalid_choice
from aloha_act.common.filesystem import get_share_directory
from aloha_act.common.settings import parse_settings
from aloha_act.console.access import TOKEN_VARIABLE, Access, check_listen_address
from aloha_act.protocol.node_settings import (
    BagSettings,
    ConsoleSettings,
    FollowerSettings,
    NodeSettings,
    PolicySettings,
    RecorderSettings,
)
from aloha_act.robot.rig import Rig
from aloha_act.robot.urdf import expand_urdf
from aloha_act.ros.network import LAN_VARIABLE, acquire_namespace_lock, get_network_environment

PACKAGE = "aloha_act"
REQUIRED_EXECUTABLES = ("follower", "bench", "player", "playback")
OPTIONAL_EXECUTABLES = ("console", "keys", "pedal", "sounds")  # these never end the graph
BRIDGE_EXECUTABLE = "follower"

S = TypeVar("S", bound=NodeSettings)


@dataclass(frozen=True)
class Process:
    """One node to start. `parameters` are its ROS parameters."""

    name: str
    executable: str
    parameters: Mapping[str, object] = field(default_factory=dict)
    package: str = PACKAGE
    arguments: tuple[str, ...] = ()
    is_required: bool = False  # it cannot be restarted, and the graph ends with it

    def as_restarted(self) -> "Process":
        return replace(self, parameters={**self.parameters, "restarted": True})

    def get_ros_arguments(self) -> list[str]:
        """Return the `-p` arguments. ROS parses YAML, so JSON keeps every string a string."""
        values = {
            name: json.dumps(value, default=str, ensure_ascii=False)
            for name, value in self.parameters.items()
            if value is not None
        }
        return [
            argument for name, value in values.items() for argument in ("-p", f"{name}:={value}")
        ]


@dataclass(frozen=True)
class LaunchPlan:
    processes: list[Process]
    namespace: str
    environment: dict[str, str]  # added to the launcher's own
    stop_timeout: float  # s; long enough to park from anywhere


def build_launch_plan(kind: str, raw_arguments: Mapping[str, str]) -> LaunchPlan:
    """Return the plan of the graph `kind`.

    Raises `UserError` for every error that is detectable before a process starts.
    """
    if kind not in LAUNCH_ARGUMENTS:
        raise UserError(format_invalid_choice("graph", kind, LAUNCH_ARGUMENTS))
    arguments = parse_settings(LAUNCH_ARGUMENTS[kind], dict(raw_arguments), "launch arguments")
    preflight.check_ros(arguments.rviz)
    # The bridge holds this lock. Test it first, or the other nodes would serve and call another
    # graph's services until the bridge fails.
    acquire_namespace_lock(arguments.namespace).close()
    if isinstance(arguments, TeleopArguments | RolloutArguments):
        rig, nodes = plan_live_nodes(arguments)
    elif isinstance(arguments, PlayArguments):
        rig, nodes = plan_play_nodes(arguments)
    else:
        assert isinstance(arguments, ReplayArguments)
        rig, nodes = plan_replay_nodes(arguments)
    token_environment = {}
    if arguments.console != "off":
        check_listen_address(arguments.console_host)
        nodes["console"] = _create_console_settings(
            kind, nodes, arguments.console_host, arguments.console
        )
        # Generated here, so that the URL stays valid after a restart of the console.
        token_environment[TOKEN_VARIABLE] = Access(arguments.console_host).token
    nodes = apply_shared_settings(
        nodes, run=secrets.token_hex(8), clock_offset_ns=Clock().offset_ns, launcher_pid=os.getpid()
    )
    processes = [
        Process(
            name,
            node.executable,
            node.to_parameters(),
            is_required=node.executable in REQUIRED_EXECUTABLES,
        )
        for name, node in nodes.items()
    ]
    environment = {
        **({} if arguments.lan else get_network_environment()),
        **token_environment,
        LAN_VARIABLE: str(int(arguments.lan)),
        "OMP_NUM_THREADS": "1",  # the policy node sets its own thread count
        "OPENBLAS_NUM_THREADS": "1",
        # The executables start with `env python3`, which must be this one.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
    }
    max_parking_s = 2 * math.pi * (math.pi / 2) / rig.safety.ramp_speed
    viewers = _plan_viewers(rig) if arguments.rviz else []
    return LaunchPlan(processes + viewers, arguments.namespace, environment, max_parking_s + 10)


def _create_console_settings(kind: str, nodes: Nodes, host: str, port: int) -> ConsoleSettings:
    """Derive what the console offers from the settings of the other `nodes`."""
    follower = _find_settings(nodes, FollowerSettings)
    policy = _find_settings(nodes, PolicySettings)
    recorder, bag = _find_settings(nodes, RecorderSettings), _find_settings(nodes, BagSettings)
    any_node = next(iter(nodes.values()))
    return ConsoleSettings(
        rig=any_node.rig,
        rig_json=any_node.rig_json,
        host=host,
        port=port,
        graph="teleop" if follower and follower.teleop else kind,  # as with shadow:=
        takeover=follower is not None and follower.takeover,
        trials="trials" in nodes,
        dataset=recorder.dataset if recorder else None,
        bag=bag.bag if bag else None,
        source_run=policy.source_run if policy else None,
    )


def _find_settings(nodes: Nodes, kind: type[S]) -> S | None:
    return next((settings for settings in nodes.values() if isinstance(settings, kind)), None)


def _plan_viewers(rig: Rig) -> list[Process]:
    """Return RViz, and a `robot_state_publisher` for each joint state topic."""
    publishers = [
        Process(
            f"{source.replace('/', '_')}_frames",
            "robot_state_publisher",
            {"robot_description": expand_urdf(rig)},
            package="robot_state_publisher",
            arguments=("--ros-args", "-r", f"joint_states:={source}/joint_states", "--"),
        )
        for source in ("follower", *(f"leader/{side}" for side in rig.sides))
    ]
    rviz_config = str(get_share_directory() / "config" / "aloha.rviz")
    return [*publishers, Process("rviz", "rviz2", package="rviz2", arguments=("-d", rviz_config))]
