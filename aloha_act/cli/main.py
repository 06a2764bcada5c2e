"""Registers the commands. Each imports its dependencies when it runs, so `--help` is fast."""

import io
import sys

import typer

from aloha_act.cli import (
    bag,
    bag_files,
    calibrate,
    console,
    episodes,
    launch,
    learning,
    play,
    rig,
    serve,
    simulation,
)
from aloha_act.common.errors import UserError
from aloha_act.robot.faults import DeviceError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def aloha_act() -> None:
    """Teleoperate an ALOHA rig, record episodes, train ACT and roll it out."""


app.command("launch")(launch.launch_graph)
app.command("doctor")(rig.doctor)
app.command("calibrate")(calibrate.calibrate)
app.command("collect")(simulation.collect_demonstrations)
episodes.app.command("play")(play.play_episode)
app.add_typer(episodes.app, name="episodes")
app.command("console")(console.console)
app.command("train")(learning.train_policy)
app.command("eval")(simulation.evaluate_policy)
app.command("import")(learning.import_checkpoint)
app.command("quantise")(learning.quantize_policy)
app.command("serve")(serve.serve)
bag.app.command("report")(bag_files.report)
bag.app.command("extract")(bag_files.extract)
app.add_typer(bag.app, name="bag")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file name or a stored text may not be encodable for this terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (UserError, DeviceError) as error:
        sys.exit(f"error: {error}")
