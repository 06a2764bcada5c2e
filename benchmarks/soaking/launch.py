"""Runs `aloha-act` with instrumented_bench.py as the node `bench`. Other nodes are unmodified."""

from pathlib import Path
from unittest.mock import patch

from aloha_act.bringup import subprocess_launcher
from aloha_act.bringup.subprocess_launcher import build_command_line
from aloha_act.cli.main import main

BENCH_SCRIPT = Path(__file__).with_name("instrumented_bench.py")


def build_instrumented_command_line(process, namespace):
    command = build_command_line(process, namespace)
    if process.executable != "bench":
        return command
    return [command[0], str(BENCH_SCRIPT), *command[command.index("--ros-args") :]]


if __name__ == "__main__":
    with patch.object(subprocess_launcher, "build_command_line", build_instrumented_command_line):
        main()
