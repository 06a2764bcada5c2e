"""The `episodes play` command."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from aloha_act.cli.common import AsJson, RigName
from aloha_act.common.errors import UserError


def play_episode(
    episode: Path,
    rig: RigName = "sim",
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help="Only report what the rig's limits would do. Exits 1 on a fault."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Drive the followers with an episode's actions. A real rig homes, then waits for `g`."""
    if as_json and not dry_run:
        raise UserError("--json requires --dry-run")
    raise typer.Exit(
        _report_dry_run(episode, rig, as_json) if dry_run else _launch_playback(episode, rig)
    )


def _report_dry_run(path: Path, rig_name: str, as_json: bool) -> int:
    from aloha_act.datasets.playback import get_playable_actions
    from aloha_act.datasets.reader import open_episode
    from aloha_act.evaluation.dry_run import simulate_playback
    from aloha_act.robot.rig import load_rig

    rig = load_rig(rig_name)
    with open_episode(path.expanduser()) as episode:
        actions, rows = get_playable_actions(episode, rig), episode.rows
    report = simulate_playback(actions, rig)
    fault, row = report.fault, int(rows[report.index])
    if as_json:
        fields = {
            "fault": fault and {"code": fault.code.value, "message": str(fault), "index": row},
            "max_arm_deviation_rad": report.max_arm_deviation_rad,
            "max_gripper_deviation": report.max_gripper_deviation,
            "clamp_counts": report.clamp_counts,
        }
        print(json.dumps(fields))
    else:
        print(f"fault at row {row}: {fault}" if fault else "no fault")
        print(f"largest arm deviation: {report.max_arm_deviation_rad:.3f} rad")
        print(f"largest gripper deviation: {report.max_gripper_deviation:.3f} of the travel")
        print(
            "clamps:", ", ".join(f"{kind} {count}" for kind, count in report.clamp_counts.items())
        )
    return int(fault is not None)


def _launch_playback(episode: Path, rig: str) -> int:
    from aloha_act.bringup.launch_plan import build_launch_plan
    from aloha_act.bringup.subprocess_launcher import SubprocessLauncher
    from aloha_act.datasets.reader import open_episode
    from aloha_act.robot.rig import load_rig

    plan = build_launch_plan("play", {"episode": str(episode), "rig": rig})
    with open_episode(episode) as opened:
        if opened.seed is None and load_rig(rig).simulation:
            print(f"warning: {episode} stores no scene seed, so expect a failure", file=sys.stderr)
        if opened.base_action is not None:
            print(f"warning: {episode}: the mobile base's motion is not played", file=sys.stderr)
    return SubprocessLauncher(plan).run()
