"""The command `bag rerun`."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aloha_act.cli.common import AsJson
from aloha_act.common.choices import ExecutorName
from aloha_act.common.errors import UserError

if TYPE_CHECKING:
    from aloha_act.analysis.rerun import Comparison

app = typer.Typer(no_args_is_help=True, help="Debug a run from its bag, with no ROS graph.")


@app.command()
def rerun(
    bag: Path,
    policy: Annotated[str | None, typer.Option(help="By default the one that ran.")] = None,
    executor: Annotated[
        ExecutorName | None, typer.Option(help="By default the one that ran.")
    ] = None,
    csv_path: Annotated[
        Path | None, typer.Option("--csv", help="Write both commands here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run the policy again on exactly what it saw, and compare the commands."""
    from aloha_act.analysis.rerun import rerun_bag, summarize_comparisons
    from aloha_act.bags.reader import open_bag

    with open_bag(bag) as opened:
        comparisons = rerun_bag(opened, policy, executor, lambda note: print(note, file=sys.stderr))
        summary = summarize_comparisons(
            _write_csv_rows(comparisons, csv_path) if csv_path else comparisons
        )
        summary["damage"] = opened.corruption
    if as_json:
        print(json.dumps(summary))
        return
    print(
        "{ticks} ticks in {rollouts} rollouts; largest difference {max_difference:.2g}".format(
            **summary
        )
    )
    if first := summary["first_difference"]:
        print(
            "first in rollout {rollout} on tick {tick}: {joint}, by {difference:.2g}".format(
                **first
            )
        )
    if summary["one_sided"]:
        print(f"on {summary['one_sided']} ticks only one of the two had a command")
    if summary["incomplete"]:
        print(f"the bag lacks an input of {summary['incomplete']} ticks, so they cannot be exact")
    if summary["damage"]:
        print(summary["damage"])


def _write_csv_rows(comparisons: Iterable["Comparison"], path: Path) -> Iterator["Comparison"]:
    """Yield `comparisons` unchanged, and write each as a row of a new CSV file."""
    try:
        with path.expanduser().open("x", newline="") as file:
            writer = csv.writer(file)
            for index, comparison in enumerate(comparisons):
                joints = comparison.joint_names
                if index == 0:
                    names = [
                        f"{kind}_{joint}" for kind in ("recorded", "rerun") for joint in joints
                    ]
                    writer.writerow(["rollout", "tick", *names])
                recorded, repeated = (
                    [""] * len(joints) if command is None else command.tolist()
                    for command in (comparison.recorded, comparison.repeated)
                )
                writer.writerow([comparison.rollout, comparison.tick, *recorded, *repeated])
                yield comparison
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
