"""The `console` command."""

from pathlib import Path
from typing import Annotated

import typer

from aloha_act.common.errors import UserError


def console(
    directory: Annotated[Path, typer.Argument(help="A directory of episodes.")],
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="If in use, the next free one.")
    ] = 8642,
    host: Annotated[
        str, typer.Option(help="A non-loopback address requires a token.")
    ] = "127.0.0.1",
) -> None:
    """Review episodes in a browser, with no ROS."""
    import signal

    from aloha_act.common.process import STOP_SIGNALS
    from aloha_act.console.server import Console

    if not (directory := directory.expanduser().resolve()).is_dir():
        raise UserError(f"{directory}: no such directory")
    with Console(host, port, dataset=directory) as server:
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, lambda *_: None)
        print(server.startup_message, flush=True)
        signal.pause()
