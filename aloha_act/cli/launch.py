"""The `launch` command."""

from typing import Annotated

import typer

from aloha_act.common.errors import UserError


def launch_graph(
    graph: Annotated[str, typer.Argument(help="teleop, rollout, replay or play")],
    arguments: Annotated[
        list[str] | None, typer.Argument(help="name:=value, as for `ros2 launch`")
    ] = None,
) -> None:
    """Start a graph, with no ROS 2 installation."""
    from aloha_act.bringup.launch_plan import build_launch_plan
    from aloha_act.bringup.subprocess_launcher import SubprocessLauncher

    raw_arguments = {}
    for argument in arguments or ():
        name, _, value = argument.partition(":=")
        if not name or not value:
            raise UserError(f"malformed launch argument '{argument}'; write name:=value")
        raw_arguments[name] = value
    raise typer.Exit(SubprocessLauncher(build_launch_plan(graph, raw_arguments)).run())
