"""The options and the progress bar that several commands share."""

from collections.abc import Iterable
from typing import Annotated, TypeVar

import typer

from aloha_act.common.choices import Precision

T = TypeVar("T")

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Cameras = Annotated[
    str | None, typer.Option(help="As in top,angle.", show_default="all that were recorded")
]
Episodes = Annotated[int, typer.Option(min=1, max=100_000)]
PrecisionOption = Annotated[
    Precision, typer.Option(help="Of a checkpoint. int8 needs `aloha-act quantise` first.")
]
RigName = Annotated[str, typer.Option(help="A rig file, or sim, virtual, aloha1 or aloha2.")]


def parse_names(text: str | None) -> tuple[str, ...] | None:
    """Split `text` at commas and spaces. Return None if it holds no name."""
    return tuple((text or "").replace(",", " ").split()) or None


def track_progress(items: Iterable[T], total: int | None = None) -> Iterable[T]:
    """Yield `items`, with a progress bar on a terminal. A generator needs its `total`."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(
        items, "Episodes", total, console=console, transient=True, disable=not console.is_terminal
    )
