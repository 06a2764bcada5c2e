"""Trains a policy on a directory of episodes, and saves it as a checkpoint."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from aloha_act.common.errors import UserError
from aloha_act.policies.checkpoint import check_destination, save_checkpoint
from aloha_act.training.dataset import ChunkDataset, TrainingBatches
from aloha_act.training.distributed import Rank, join_process_group
from aloha_act.training.feature_table import (
    MAX_MEMORY_FRACTION,
    FeatureIndices,
    compute_feature_table,
)
from aloha_act.training.image_loader import FeatureLoader, ImageLoader
from aloha_act.training.job import TrainingJob, TrainingRequest, prepare_job
from aloha_act.training.loop import StepReport, Trainer
from aloha_act.training.plot import plot_training
from aloha_act.training.run_directory import RunDirectory
from aloha_act.training.validation import ValidationResult, compute_validation_error, count_episodes


@dataclass(frozen=True)
class TrainingResult:
    error: ValidationResult | None  # None if there were too few episodes for a validation split
    plot: Path


def train_policy(request: TrainingRequest, output_directory: Path) -> TrainingResult | None:
    """Train, or resume an interrupted run of `request`. Only rank 0 gets a result."""
    with join_process_group() as rank:
        console = Console(
            stderr=True,
            markup=False,
            highlight=False,
            soft_wrap=True,
            quiet=not rank.is_main_process,
        )
        rank.broadcast_from_main(lambda: check_destination(output_directory))
        job = prepare_job(request, console.print)
        _check_ranks(job, rank)
        trainer = Trainer(job.model, job.recipe, request.seed, rank)
        with (
            closing(RunDirectory(output_directory, job.compute_identity())) as run,
            closing(_create_image_loader(job, rank)) as image_loader,
        ):
            training_count, validation_count = map(count_episodes, (job.training, job.validation))
            console.print(
                f"Training on {training_count} episodes, with {validation_count} held out; "
                f"cameras: {', '.join(image_loader.cameras)}; "
                f"device: {rank.device}; logs: {run.path}"
            )
            if state := rank.broadcast_from_main(run.open):
                trainer.load_state_dict(state)
                console.print(f"Resuming after step {len(trainer.losses)}")
            training_loader, feature_table = image_loader, None
            if trainer.uses_gpu_optimizations and job.recipe.features_are_fixed:
                training_loader, feature_table = _cache_features_on_gpu(job, image_loader, rank)
            dataset = ChunkDataset(job.training, training_loader, job.recipe, job.model.noise_size)
            batches = TrainingBatches(dataset, job.recipe, request.seed, rank)
            reports = trainer.run_steps(batches, feature_table)
            for report in _show_progress(reports, trainer.losses, job.recipe.steps, console):
                if rank.is_main_process:
                    run.record_step(trainer, report)
            if not rank.is_main_process:
                return None
            save_checkpoint(job.model, output_directory)
            run.delete_state()
            error = None
            if job.validation:
                error = compute_validation_error(
                    job.model, ChunkDataset(job.validation, image_loader, job.recipe), rank.device
                )
                errors = {"policy": error.policy, "staying_still": error.baseline}
                run.log_scalars("held_out", errors, job.recipe.steps)
            plot_training(trainer.losses, error, plot := run.path / "training.png")
            return TrainingResult(error, plot)


def _check_ranks(job: TrainingJob, rank: Rank) -> None:
    if job.recipe.batch_size % rank.world_size:
        raise UserError(
            f"batch_size is {job.recipe.batch_size}, "
            f"expected a multiple of the {rank.world_size} ranks"
        )
    if (identity := job.compute_identity()) != rank.broadcast_from_main(lambda: identity):
        raise UserError(f"rank {rank.index} differs from rank 0 in its episodes or settings")


def _create_image_loader(job: TrainingJob, rank: Rank) -> ImageLoader:
    cameras = job.model.spec.cameras
    if job.recipe.features_are_fixed and rank.device.type == "cpu":
        return FeatureLoader(cameras, job.recipe, job.model.observation.vision)
    return ImageLoader(cameras, job.recipe)


def _cache_features_on_gpu(
    job: TrainingJob, image_loader: ImageLoader, rank: Rank
) -> tuple[ImageLoader, torch.Tensor | None]:
    """Return the loader to train with, and the feature table that it indexes, if there is one."""
    indices = FeatureIndices(image_loader.cameras, job.recipe, job.training)
    max_bytes = MAX_MEMORY_FRACTION * torch.cuda.get_device_properties(rank.device).total_memory
    vision = job.model.observation.vision
    table = compute_feature_table(indices, image_loader, vision, job.recipe, max_bytes)
    return (image_loader, None) if table is None else (indices, table)


def _show_progress(
    reports: Iterator[StepReport], losses: list[float], steps: int, console: Console
) -> Iterator[StepReport]:
    """Yield each of `reports`, after updating a progress bar on `console`."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    seconds = data_seconds = 0.0
    with Progress(*columns, console=console, refresh_per_second=2) as progress:
        bar = progress.add_task("", total=steps, completed=len(losses))
        for report in reports:
            seconds, data_seconds = seconds + report.seconds, data_seconds + report.data_seconds
            text = f"loss {fmean(losses[-100:]):.4f}, {data_seconds / seconds:.0%} of time on data"
            progress.update(bar, completed=len(losses), description=text)
            yield report
