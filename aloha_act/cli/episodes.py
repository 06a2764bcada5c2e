"""The `episodes` commands that review and export recordings."""

import json
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aloha_act.cli.common import AsJson, Cameras, parse_names, track_progress
from aloha_act.common.errors import UserError

if TYPE_CHECKING:
    from aloha_act.datasets.listing import EpisodeSummary

app = typer.Typer(no_args_is_help=True, help="Review, trim, import and export episodes.")

Dataset = Annotated[Path, typer.Argument(help="A directory of episodes, or one episode.")]
Datasets = Annotated[list[Path], typer.Argument(help="Episodes, or directories of them.")]


@app.command("list")
def list_episodes(dataset: Dataset, as_json: AsJson = False) -> None:
    """Show each episode's length and state, and count the files of each dialect."""
    from aloha_act.datasets import listing

    entries = listing.list_episodes(dataset)
    if as_json:
        _print_json(dataset, entries)
        return
    for entry in entries:
        details = [f"{entry.seconds:.1f} s", entry.outcome] if entry.dialect else []
        details += ["trimmed"] if entry.trim else []
        details += [f"skipped ({entry.unfit})"] if entry.unfit else []
        print(
            f"{entry.path}: {', '.join([*details, *(finding.text for finding in entry.findings)])}"
        )
    dialect_counts = Counter(
        (entry.dialect, ", ".join(entry.cameras) or "none") for entry in entries if entry.dialect
    )
    for (dialect, cameras), count in dialect_counts.items():
        print(f"{count} of {len(entries)}: {dialect}; cameras: {cameras}")
    _print_unrecognized_paths(dataset)


@app.command()
def check(dataset: Dataset, as_json: AsJson = False) -> None:
    """List quality issues by severity. Exits 1 if an episode that training uses has one."""
    from aloha_act.datasets.listing import check_episodes

    entries = check_episodes(dataset, track_progress)
    review_count = sum(entry.needs_review for entry in entries)
    if as_json:
        _print_json(dataset, entries)
    else:
        for entry in entries:
            if entry.findings and not entry.rejected:
                print(f"{entry.path}" + (" (training skips it)" if entry.unfit else ""))
                for finding in entry.findings:
                    print(f"  {finding.kind.value}: {finding.text}")
        _print_unrecognized_paths(dataset)
        skipped_count = sum(bool(entry.unfit) for entry in entries)
        clean_count = len(entries) - review_count - skipped_count
        print(f"{clean_count} clean, {review_count} to review, {skipped_count} that training skips")
    raise typer.Exit(int(review_count > 0))


@app.command()
def reject(
    episodes: list[Path],
    reason: Annotated[str, typer.Option(help="Stored with the rejection.")] = "",
) -> None:
    """Exclude episodes from training and exports. `restore` undoes it."""
    from aloha_act.datasets import review

    paths = [path.expanduser() for path in episodes]
    if invalid_paths := [path for path in paths if not path.is_file() or path.suffix != ".hdf5"]:
        raise UserError(
            f"{invalid_paths[0]}: no such episode file; name each, as in DIR/episode_3.hdf5"
        )
    for path in paths:
        review.reject_episode(path, reason)
        print(f"{path}: rejected")


@app.command()
def trim(
    episodes: Datasets,
    start: Annotated[float | None, typer.Option(help="Seconds into the untrimmed episode.")] = None,
    end: Annotated[float | None, typer.Option(help="Seconds into the untrimmed episode.")] = None,
    idle: Annotated[bool, typer.Option("--idle", help="Cut the idle lead-in instead.")] = False,
) -> None:
    """Use only a part of each episode. `restore` undoes it."""
    from aloha_act.datasets import review

    if idle == (start is not None or end is not None):
        raise UserError("give either --idle, or --start, --end or both")
    errors = []
    for path in _find_all_episode_paths(episodes):
        try:
            rows = review.trim_idle(path) if idle else review.trim_episode(path, start, end)
            result = f"rows {rows[0]} to {rows[-1]} are kept" if rows else "no lead-in to cut"
            print(f"{path}: {result}")
        except UserError as error:
            errors.append(str(error))
    if errors:
        raise UserError("\n".join(errors))


@app.command()
def annotate(
    episodes: Datasets,
    prompt: Annotated[str | None, typer.Option(help="The task text.")] = None,
    rate: Annotated[float | None, typer.Option(help="In Hz, for files of other recorders.")] = None,
) -> None:
    """Store values beside each episode that override those in its file."""
    from aloha_act.datasets import review

    options = {"prompt": prompt, "rate_hz": rate}
    if not (fields := {name: value for name, value in options.items() if value is not None}):
        raise UserError("give --prompt, --rate or both")
    paths = _find_all_episode_paths(episodes)
    if rate is not None:
        for path in paths:
            review.check_annotated_rate(path, rate)
    for path in paths:
        review.annotate_episode(path, **fields)
        print(f"{path}: annotated")


@app.command()
def restore(episodes: Datasets) -> None:
    """Undo `reject` and `trim`."""
    from aloha_act.datasets import review

    for path in _find_all_episode_paths(episodes):
        print(f"{path}: {'restored' if review.restore_episode(path) else 'has no annotations'}")


@app.command()
def video(
    episode: Path,
    out: Annotated[Path | None, typer.Option(help="By default beside the episode.")] = None,
) -> None:
    """Write an episode's cameras and joint plots to an MP4 file."""
    from aloha_act.datasets.reader import open_episode
    from aloha_act.datasets.video import write_video

    with open_episode(episode) as opened:
        path = (out or episode.with_suffix(".mp4")).expanduser()
        write_video(opened, path)
        if reason := opened.describe_unknown_rate():
            print(f"warning: the video's speed may be wrong: {reason}", file=sys.stderr)
    print(f"video: {path}")


@app.command("import")
def import_episodes(
    source: Annotated[
        Path, typer.Argument(help="A LeRobot directory, owner/name on the Hub, or foreign HDF5.")
    ],
    output: Annotated[Path, typer.Argument(help="The directory of episodes to create.")],
    rate: Annotated[
        float | None, typer.Option(help="In Hz, for a source that states none.")
    ] = None,
) -> None:
    """Convert another program's dataset to episodes. The same command resumes an import."""
    from aloha_act.datasets.importers.directory import import_dataset

    result = import_dataset(source, output, print, rate, track_progress)
    count, reused_count = result.episode_count, result.reused_count
    resumed = f", {reused_count} from an earlier import" if reused_count else ""
    print(f"Saved {output}: {count} episode{'s' * (count != 1)}{resumed}")


@app.command()
def export(
    dataset: Dataset,
    out: Annotated[Path, typer.Argument(help="The directory to create.")],
    format_name: Annotated[str, typer.Option("--format", help="act (raw HDF5) or lerobot (v3.0).")],
    cameras: Cameras = None,
    task: Annotated[
        str | None,
        typer.Option(help="LeRobot's task text for all episodes.", show_default="each prompt"),
    ] = None,
    rig: Annotated[
        str | None, typer.Option(help="Take legacy_gripper from it.", show_default="as recorded")
    ] = None,
) -> None:
    """Copy the episodes that training would use into the original ACT's or LeRobot's layout."""
    from aloha_act.datasets.export.directory import export_dataset
    from aloha_act.robot.rig import load_rig

    gripper_rig = load_rig(rig) if rig else None
    count = export_dataset(
        dataset, out, format_name, print, parse_names(cameras), task, gripper_rig, track_progress
    )
    print(f"Saved {out}: {count} episode{'s' * (count > 1)}")


def _find_all_episode_paths(sources: list[Path]) -> list[Path]:
    from aloha_act.datasets.discovery import find_episode_paths

    return [path for source in sources for path in find_episode_paths(source)]


def _print_unrecognized_paths(dataset: Path) -> None:
    from aloha_act.datasets.discovery import find_unrecognized_paths

    for path in find_unrecognized_paths(dataset):
        print(f"{path}: skipped, since it is not named episode_<n>.hdf5")


def _print_json(dataset: Path, entries: list["EpisodeSummary"]) -> None:
    from aloha_act.datasets.discovery import find_unrecognized_paths

    episodes = [asdict(entry) | {"needs_review": entry.needs_review} for entry in entries]
    print(
        json.dumps({"episodes": episodes, "strays": find_unrecognized_paths(dataset)}, default=str)
    )
