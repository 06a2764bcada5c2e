"""Turns the launch plan into `launch_ros` actions, for the launch files."""

import os
import signal
import time
from contextlib import suppress
from typing import Any

from launch.actions import (
    DeclareLaunchArgument,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
    TimerAction,
)
from launch.event_handlers import OnShutdown
from launch.logging import get_logger
from launch_ros.actions import Node

from aloha_act.bringup.arguments import LAUNCH_ARGUMENTS, get_default_arguments
from aloha_act.bringup.launch_plan import BRIDGE_EXECUTABLE, Process, build_launch_plan
from aloha_act.bringup.restart_policy import (
    BRIDGE_EXIT_TIMEOUT_S,
    STACK_DUMP_S,
    ExitAction,
    RestartPolicy,
)
from aloha_act.control.shutdown import ShutdownSignals
from launch import LaunchContext, LaunchDescription

# The launch configurations that launch itself defines.
_BUILTIN_CONFIGURATIONS = ("launch-prefix", "launch-prefix-filter", "emulate_tty")


def create_launch_description(kind: str) -> LaunchDescription:
    fields = LAUNCH_ARGUMENTS[kind].model_fields
    declarations = [
        DeclareLaunchArgument(name, default_value=text, description=fields[name].description)
        for name, text in get_default_arguments(kind).items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=_create_actions, args=[kind])])


def _create_actions(context: LaunchContext, kind: str) -> list[Any]:
    raw_arguments = {
        name: text
        for name, text in context.launch_configurations.items()
        if text and name not in _BUILTIN_CONFIGURATIONS
    }
    plan = build_launch_plan(kind, raw_arguments)
    restart_policy = RestartPolicy(get_logger("aloha_act").error)
    running: dict[str, tuple[Process, Node]] = {}

    def create_node(process: Process) -> Node:
        action = Node(
            package=process.package,
            executable=process.executable,
            name=process.name,
            exec_name=process.name,
            namespace=plan.namespace,
            arguments=list(process.arguments),
            ros_arguments=process.get_ros_arguments(),
            additional_env=plan.environment,
            output="screen",
            sigterm_timeout=str(plan.stop_timeout),
            on_exit=lambda event, context: on_exit(process, event.returncode, context),
        )
        running[process.name] = process, action
        return action

    def restart_node(context: LaunchContext, process: Process) -> list[Node]:
        return [] if context.is_shutdown else [create_node(process.as_restarted())]

    def on_exit(process: Process, code: int, context: LaunchContext) -> list[Any]:
        del running[process.name]
        exit_action = restart_policy.on_process_exit(process, code, context.is_shutdown)
        if exit_action is ExitAction.RESTART:
            restart = OpaqueFunction(function=restart_node, args=[process])
            return [
                TimerAction(
                    period=float(restart_policy.get_restart_delay(process)), actions=[restart]
                )
            ]
        # Only an exception makes `ros2 launch` exit with a non-zero code.
        if not running and restart_policy.crash_counts:
            raise RuntimeError(f"these nodes died: {', '.join(restart_policy.crash_counts)}")
        return (
            [Shutdown()] if exit_action is ExitAction.STOP_GRAPH and not context.is_shutdown else []
        )

    def list_processes() -> list[tuple[Process, int]]:
        """Return each running process with its pid. One that failed to start has none."""
        return [
            (process, action.process_details["pid"])
            for process, action in running.values()
            if "pid" in (action.process_details or {})
        ]

    def dump_stacks(executable: str | None = None) -> None:
        for process, pid in list_processes():
            if executable in (None, process.executable):
                restart_policy.dump_stacks(process, pid)

    def signal_bridge(signal_number: int) -> None:
        for process, pid in list_processes():
            if process.executable == BRIDGE_EXECUTABLE:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal_number)

    def on_shutdown(event: Any, context: LaunchContext) -> None:
        loop, signals = context.asyncio_loop, ShutdownSignals()
        signals.on_signal(signal.SIGINT, time.monotonic_ns())
        if not event.due_to_sigint:  # the bridge would treat launch's own SIGINT as a Ctrl-C
            signal_bridge(signal.SIGTERM)
        # Not a TimerAction, which launch would wait for. launch sends SIGKILL 5 s after this.
        loop.call_later(plan.stop_timeout, dump_stacks)

        def on_ctrl_c() -> None:
            """launch ignores a second Ctrl-C, and would wait for a frozen bridge to park."""
            signals.on_signal(signal.SIGINT, time.monotonic_ns())
            if signals.is_repeated:
                signal_bridge(signal.SIGINT)
                loop.call_later(BRIDGE_EXIT_TIMEOUT_S, dump_stacks, BRIDGE_EXECUTABLE)
                loop.call_later(BRIDGE_EXIT_TIMEOUT_S + STACK_DUMP_S, signal_bridge, signal.SIGKILL)

        signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(on_ctrl_c))

    handler = RegisterEventHandler(OnShutdown(on_shutdown=on_shutdown, handle_once=True))
    return [handler, *map(create_node, plan.processes)]
