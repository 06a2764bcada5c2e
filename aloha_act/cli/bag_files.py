"""`bag report` and `bag extract`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from aloha_act.cli.common import AsJson
from aloha_act.common.choices import ImageFormat
from aloha_act.common.errors import UserError


def report(
    bag: Path,
    out: Annotated[Path | None, typer.Option(help="By default beside the bag.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say why a run went wrong, and write one HTML page that shows it."""
    from aloha_act.analysis.report.analysis import Analysis
    from aloha_act.analysis.report.page import write_page
    from aloha_act.bags.reader import open_bag

    page = out.expanduser() if out else Path(f"{bag.expanduser().resolve()}.html")
    if page.suffix != ".html":  # so that a typing error cannot overwrite the bag
        raise UserError(f"--out must name an .html file, not {page}")
    with open_bag(bag) as opened:
        analysis = Analysis(opened)
        write_page(analysis, page)
    summary = analysis.get_summary()
    if as_json:
        print(json.dumps({**summary, "report": str(page)}))
        return
    _print_warnings(summary["warnings"])
    print(f"verdict: {summary['verdict']}\n{summary['explanation']}")
    if fault := summary["fault"]:
        print(f"fault at {fault['time_s']:.1f} s: {fault['reason']}")
    print(f"report: {page}")


def extract(
    bag: Path,
    out: Annotated[Path, typer.Option(help="The dataset directory; episodes are added to it.")],
    rig: Annotated[str | None, typer.Option(help="For a bag of Trossen's topics.")] = None,
    images: ImageFormat = "jpeg",
    as_json: AsJson = False,
) -> None:
    """Turn a bag into HDF5 episodes."""
    from aloha_act.analysis.extraction import Extraction
    from aloha_act.analysis.extraction_trossen import ARM_TOPICS, TrossenExtraction
    from aloha_act.bags.reader import open_bag
    from aloha_act.datasets.directory import EpisodeDirectory
    from aloha_act.datasets.reader import open_episode
    from aloha_act.protocol import topics
    from aloha_act.robot.rig import load_rig

    with open_bag(bag) as opened:
        extraction: Extraction | TrossenExtraction
        if opened.counts[topics.SETTINGS.name] and rig:
            raise UserError(f"{bag} carries its own rig; leave out --rig")
        if rig:
            extraction = TrossenExtraction(opened, load_rig(rig))
        elif not opened.counts[topics.SETTINGS.name] and ARM_TOPICS.keys() & opened.topics.keys():
            raise UserError(f"{bag} holds Trossen's topics; give --rig for grippers and cameras")
        else:
            extraction = Extraction(opened)
        with EpisodeDirectory(out.expanduser()) as directory:
            recovered_path = directory.recover_partial_episode()
            extracted = extraction.run(directory, images)

    warnings = [f"An episode could not start: {reason}." for reason in extracted.rejections]
    warnings += [opened.corruption] if opened.corruption else []
    warnings += (
        [f"An unfinished episode in {out} was saved as {recovered_path}."] if recovered_path else []
    )
    kept = [path for path in extracted.paths if path.parent == directory.path]
    discarded = [str(path) for path in extracted.paths if path not in kept]
    duplicates = [str(path) for path in extracted.originals]
    if not (extracted.paths or duplicates):
        raise UserError(" ".join([f"{bag} holds no episode, teleoperation or rollout.", *warnings]))
    episodes = []
    for path in kept:
        with open_episode(path) as episode:
            details = {"rows": len(episode), "outcome": episode.outcome, "flags": episode.flags}
            episodes.append({"path": str(path), **details})
            if not as_json:
                print(f"{path}: {len(episode)} rows", episode.outcome, *episode.flags, sep=", ")
    if as_json:
        lists = {"episodes": episodes, "discarded": discarded, "already_held": duplicates}
        print(json.dumps({**lists, "warnings": warnings}))
    else:
        for original in duplicates:
            print(f"{original}: exists already, and is not added again")
        _print_warnings(
            [*warnings, *(f"A discarded or empty episode went to {path}." for path in discarded)]
        )


def _print_warnings(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
