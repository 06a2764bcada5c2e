"""The commands `collect` and `eval`."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from aloha_act.cli.common import (
    AsJson,
    Episodes,
    PrecisionOption,
    parse_names,
    track_progress,
)
from aloha_act.common.choices import DEFAULT_TASK, ExecutorName, ImageFormat, OperatorName
from aloha_act.common.errors import UserError
from aloha_act.sim.trial import FIRST_EVALUATION_SEED, MAX_SEED

TASK_HELP = "transfer_cube, insertion, or a task that another package registers."


def collect_demonstrations(
    dataset: Annotated[Path, typer.Argument(help="The directory to add episodes to.")],
    task: Annotated[str, typer.Option(help=TASK_HELP)] = DEFAULT_TASK,
    episodes: Episodes = 50,
    seed: Annotated[
        int | None,
        typer.Option(
            min=0, max=MAX_SEED, help="The first scene's seed; by default the next unused."
        ),
    ] = None,
    operator: Annotated[
        OperatorName,
        typer.Option(help="`humanlike` adds synthetic detours, pauses and tremor."),
    ] = "scripted",
    cameras: Annotated[str, typer.Option(help="Comma-separated names; by default all.")] = "",
    images: ImageFormat = "jpeg",
) -> None:
    """Record synthetic demonstrations in the simulator, on all cores."""
    from aloha_act.sim.scene import require_simulator

    require_simulator()
    from aloha_act.evaluation import collection
    from aloha_act.evaluation.lockstep import create_simulated_rig

    rig = create_simulated_rig(task, parse_names(cameras) or ())
    new_paths = collection.collect_episodes(
        dataset.expanduser(), rig, episodes, seed, images, operator
    )
    paths = list(track_progress(new_paths, episodes))
    print(f"{len(paths)} episodes in {dataset}: {paths[0].name} to {paths[-1].name}")


def evaluate_policy(
    policy: Annotated[
        str, typer.Argument(help="A checkpoint directory, a bundled one, or ws://host:port.")
    ],
    task: Annotated[
        str | None,
        typer.Option(help=TASK_HELP, show_default=f"the checkpoint's, or else {DEFAULT_TASK}"),
    ] = None,
    episodes: Episodes = 100,
    seed: Annotated[
        int, typer.Option(min=0, max=MAX_SEED, help="The first scene's seed.")
    ] = FIRST_EVALUATION_SEED,
    executor: Annotated[
        ExecutorName | None, typer.Option(help="By default rtc for flow and ensemble for ACT.")
    ] = None,
    execution_horizon: Annotated[
        int | None,
        typer.Option(min=1, help="Actions to send before the next inference; by default half."),
    ] = None,
    delay: Annotated[int, typer.Option(min=0, help="Ticks from observation to chunk.")] = 0,
    ticks: Annotated[
        int | None, typer.Option(min=1, help="A trial's time limit; by default the task's.")
    ] = None,
    slide: Annotated[
        bool, typer.Option("--slide", help="Slide the object 3 cm during the reach.")
    ] = False,
    precision: PrecisionOption = "auto",
    prompt: Annotated[str, typer.Option(help="The task in words, for an openpi server.")] = "",
    videos: Annotated[Path | None, typer.Option(help="A directory for videos of failures.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure a policy's success on simulated scenes that it was not trained on."""
    from aloha_act.sim.scene import require_simulator

    require_simulator()
    from aloha_act.evaluation import evaluator, statistics
    from aloha_act.evaluation.trial_runner import TrialConfig
    from aloha_act.inference.source import (
        find_policy,
        format_openpi_notice,
        is_plain_openpi,
        resolve_scheduler_config,
    )

    source = find_policy(policy, prompt)
    spec = evaluator.read_simulated_spec(source)
    task = task or (spec.training and spec.training.task) or DEFAULT_TASK
    scheduler = resolve_scheduler_config(spec, executor, execution_horizon)
    if is_plain_openpi(spec):
        print(format_openpi_notice(scheduler), file=sys.stderr)
    config = TrialConfig(scheduler, delay, ticks, slide)
    seeds = evaluator.select_unseen_seeds([spec], seed, episodes)
    if skipped_count := seeds[-1] + 1 - seed - episodes:
        print(f"Skipping {skipped_count} seeds that the policy was trained on", file=sys.stderr)
    video_paths = _create_video_paths(videos.expanduser(), seeds) if videos else {}
    cases = [
        evaluator.EvaluationCase(
            source, task, config, scene_seed, video_paths.get(scene_seed), precision
        )
        for scene_seed in seeds
    ]
    metrics = list(track_progress(evaluator.evaluate_cases(cases), episodes))
    rate_hz = evaluator.create_rig_for_policy(spec, task).rate_hz
    summary = statistics.summarize_trials(metrics, rate_hz)
    summary = {
        "task": task,
        "executor": scheduler.executor,
        "skipped_seeds": skipped_count,
    } | summary
    print(json.dumps(summary) if as_json else "\n".join(_format_summary_lines(summary)))


def _create_video_paths(directory: Path, seeds: Iterable[int]) -> dict[int, Path]:
    """Create `directory`, and return each seed's video path in it. None of them may exist."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"--videos: cannot create {directory}: {error.strerror}") from None
    paths = {seed: directory / f"seed_{seed}.mp4" for seed in seeds}
    if existing_path := next(filter(Path.exists, paths.values()), None):
        raise UserError(f"{existing_path} exists already; pass another directory as --videos")
    return paths


def _format_summary_lines(summary: dict[str, Any]) -> Iterable[str]:
    yield "{task} with {executor}; trials: {episodes}".format(**summary)
    for name in ("success", "held"):
        low, high = summary[f"{name}_interval"]
        yield f"{name}: {summary[f'{name}_rate']:.1%} (95 % interval {low:.1%} to {high:.1%})"
    rates = enumerate(summary["stage_rates"], 1)
    yield "reached " + ", ".join(f"stage {stage}: {rate:.1%}" for stage, rate in rates)
    if summary["finish_seconds"] is not None:
        yield f"time to finish: {summary['finish_seconds']:.2f} s"
    if summary["seam_acceleration"] is not None:
        yield (
            "seam acceleration: {seam_acceleration:.0f} rad/s^2, "
            "at worst {max_seam_acceleration:.0f}; {overruns} overruns"
        ).format(**summary)
    for failure in summary["failures"]:
        yield "seed {seed}: best stage {best_stage}, last {stage} {fault}".format(**failure)
