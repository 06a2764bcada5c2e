"""The commands `train`, `import` and `quantise`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from aloha_act.cli.common import Cameras, parse_names, track_progress
from aloha_act.common.choices import DecoderLayer
from aloha_act.common.errors import UserError


def train_policy(
    dataset: Annotated[
        Path, typer.Argument(help="A directory of episodes, or a LeRobot directory or repository.")
    ],
    out: Annotated[Path, typer.Option(help="The checkpoint directory to create.")],
    recipe: Annotated[
        str | None,
        typer.Option(
            help="fast, paper, flow or a YAML file.", show_default="fast; with --from, paper"
        ),
    ] = None,
    cameras: Cameras = None,
    steps: Annotated[int | None, typer.Option(min=1, show_default="the recipe's")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63)] = 0,
    parent: Annotated[str | None, typer.Option("--from", help="A checkpoint to fine-tune.")] = None,
    rate: Annotated[float | None, typer.Option(help="In Hz, for episodes that state none.")] = None,
) -> None:
    """Train a policy on recorded episodes. The same command resumes an interrupted run."""
    from aloha_act.datasets.importers.directory import resolve_episode_directory
    from aloha_act.training import train as training
    from aloha_act.training.job import TrainingRequest

    dataset = resolve_episode_directory(dataset, print, rate, track_progress)
    # The learning rate of `fast` is too high for fine-tuning.
    recipe = recipe or ("paper" if parent else "fast")
    request = TrainingRequest(dataset, recipe, seed, parse_names(cameras), steps, parent, rate)
    if (result := training.train_policy(request, out.expanduser())) is None:
        return
    print(f"Saved {out}, and a plot as {result.plot}")
    error = result.error
    if error is None:
        print("No episode was held out, so the policy is untested.")
        return
    print(f"Held-out error: {error.policy:.4f}; staying still: {error.baseline:.4f}")
    if error.policy >= error.baseline:
        print("The policy is no better than staying still: train longer, or on more episodes.")


def import_checkpoint(
    source: Annotated[
        Path,
        typer.Argument(help="An ACT or LeRobot weights file, its directory, or a LeRobot run."),
    ],
    out: Annotated[Path, typer.Argument(help="The checkpoint directory to create.")],
    cameras: Annotated[
        str | None, typer.Option(help="As in top,angle. Renames a LeRobot checkpoint's cameras.")
    ] = None,
    image_size: Annotated[str | None, typer.Option(help="Height and width, as in 480x640.")] = None,
    heads: Annotated[int | None, typer.Option(min=1, help="Attention heads, as in 8.")] = None,
    rate: Annotated[
        float | None,
        typer.Option(help="The training episodes' rate in Hz.", show_default="the source's"),
    ] = None,
    decoder_layer: Annotated[
        DecoderLayer | None,
        typer.Option(help="The decoder layer that outputs actions.", show_default="detected"),
    ] = None,
) -> None:
    """Convert a checkpoint of the original ACT or of LeRobot, running no code from it."""
    from aloha_act.policies.importers import directory
    from aloha_act.policies.importers.foreign import ImportOptions

    options = ImportOptions(
        parse_names(cameras), _parse_image_size(image_size), heads, rate, decoder_layer
    )
    spec, notices = directory.import_checkpoint(source.expanduser(), out.expanduser(), options)
    inputs = (f"{name} at {height}x{width}" for name, (height, width) in spec.image_sizes.items())
    print(*notices, sep="\n")
    print(f"Saved {out}: {', '.join(inputs)}, chunks of {spec.chunk_size} at {spec.rate_hz:g} Hz")


def _parse_image_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)x(\d+)", text)):
        raise UserError(f"--image-size is '{text}', expected height and width, as in 480x640")
    return int(match[1]), int(match[2])


def quantize_policy(
    policy: Annotated[str, typer.Argument(help="A checkpoint directory.")],
    dataset: Annotated[Path, typer.Argument(help="Episodes like those that it will see.")],
) -> None:
    """Calibrate a checkpoint for `--precision int8`, and measure what that costs in accuracy."""
    from aloha_act.inference.quantization import quantize_checkpoint

    error = quantize_checkpoint(policy, dataset, print)
    print(
        f"Calibrated {policy}. On other episodes int8 is off float32 by {error.mean:.4f} rad on "
        f"average and {error.largest:.4f} rad at most; an encoder count is 0.0015 rad."
    )
