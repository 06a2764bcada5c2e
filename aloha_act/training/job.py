"""Resolves and validates a training request: its recipe, its data split and its initial model."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from aloha_act.common.errors import UserError
from aloha_act.common.settings import parse_settings
from aloha_act.datasets.demonstrations import Demonstration, choose_cameras, read_demonstrations
from aloha_act.policies.checkpoint import load_model
from aloha_act.policies.config import ModelConfig, collapse_sizes
from aloha_act.policies.model import ChunkModel
from aloha_act.policies.spec import PolicySpec
from aloha_act.training.initialization import create_fine_tuning_model, create_initial_model
from aloha_act.training.recipe import Recipe, load_recipe
from aloha_act.training.validation import count_episodes, split_demonstrations

MODEL_CONFIG_KEYS = set(ModelConfig.model_fields)


@dataclass(frozen=True)
class TrainingRequest:
    """The arguments of `aloha-act train`."""

    dataset: Path
    recipe: str | Path
    seed: int = 0
    cameras: Sequence[str] | None = None
    steps: int | None = None
    parent: str | Path | None = None  # a checkpoint to fine-tune
    rate_hz: float | None = None  # of the episodes that state none


@dataclass(frozen=True)
class TrainingJob:
    recipe: Recipe
    model: ChunkModel
    training: list[Demonstration]
    validation: list[Demonstration]

    def compute_identity(self) -> dict[str, object]:
        """Return all that determines the run, to compare between ranks and on resuming."""
        digest = hashlib.sha256()
        for demo in self.training:
            digest.update(demo.qpos.tobytes() + demo.action.tobytes())
        spec = self.model.spec
        assert spec.training is not None
        origin = spec.training.model_dump(include={"seed", "started_from"})
        data = {"episodes": digest.hexdigest(), "cameras": spec.cameras}
        recipe = self.recipe.model_dump(exclude={"gpu_optimizations"})
        if not spec.architecture.backbone_per_camera:  # states saved before the key existed lack it
            del recipe["architecture"]["backbone_per_camera"]
        return recipe | origin | data


def prepare_job(request: TrainingRequest, log: Callable[[str], None]) -> TrainingJob:
    """Read the episodes and create the model. `log` receives notices, such as skipped files."""
    recipe = load_recipe(request.recipe)
    parent = None if request.parent is None else load_model(request.parent)
    demonstrations = read_demonstrations(request.dataset, log, request.rate_hz)
    cameras = choose_cameras(demonstrations, _get_requested_cameras(request, parent))
    values = recipe.model_dump(exclude=MODEL_CONFIG_KEYS)
    values |= (parent.spec if parent else recipe).model_dump(include=MODEL_CONFIG_KEYS)
    if parent:
        _check_parent_joints(parent.spec, demonstrations[0])
        sizes = zip(cameras, parent.spec.image_sizes.values(), strict=True)
        values["image_size"] = collapse_sizes(dict(sizes))
    if request.steps is not None:
        values["steps"] = request.steps
    recipe = parse_settings(Recipe, values, request.recipe)
    training, validation = split_demonstrations(demonstrations, recipe.held_out, request.seed)
    scene_seeds = {demo.seed for demo in demonstrations if demo.seed is not None}
    if parent and parent.spec.training:
        scene_seeds.update(parent.spec.training.placement_seeds)
    tasks = {demo.task for demo in demonstrations}
    record = {
        "recipe": Path(request.recipe).stem,
        "seed": request.seed,
        "steps": recipe.steps,
        "episodes": count_episodes(demonstrations),
        "task": tasks.pop() if len(tasks) == 1 else None,
        "placement_seeds": sorted(scene_seeds),
        "started_from": parent.spec.weights_sha256 if parent else None,
    }
    first = demonstrations[0]
    values = recipe.model_dump(include=MODEL_CONFIG_KEYS) | first.conventions
    values |= {
        "description": first.description,
        "cameras": cameras,
        "render_size": collapse_sizes({camera: first.frame_sizes[camera] for camera in cameras}),
        "training": record,
        "unnormalized_gripper_range": _merge_gripper_ranges(demonstrations),
    }
    spec = parse_settings(PolicySpec, values, request.dataset)
    torch.manual_seed(request.seed)
    if parent:
        model = create_fine_tuning_model(spec, training, parent)
    else:
        model = create_initial_model(spec, training, recipe.backbone_weights)
    return TrainingJob(recipe, model, training, validation)


def _merge_gripper_ranges(demonstrations: Sequence[Demonstration]) -> tuple[float, float] | None:
    bounds = [bound for demo in demonstrations for bound in demo.unnormalized_gripper_range or ()]
    return (min(bounds), max(bounds)) if bounds else None


def _check_parent_joints(parent: PolicySpec, demonstration: Demonstration) -> None:
    found, expected = demonstration.description, parent.description
    if found.joint_names != expected.joint_names:
        raise UserError(
            f"{demonstration.path}: its robot is {found}, "
            f"expected the joints of the checkpoint to fine-tune: {expected}"
        )


def _get_requested_cameras(
    request: TrainingRequest, parent: ChunkModel | None
) -> Sequence[str] | None:
    if parent is None:
        return request.cameras
    parent_cameras = parent.spec.cameras
    count = len(parent_cameras)
    if request.cameras and not len(request.cameras) == len(set(request.cameras)) == count:
        raise UserError(
            f"--cameras is {','.join(request.cameras)}, expected one recorded camera for each "
            f"of those of {request.parent}, in order: {', '.join(parent_cameras)}"
        )
    return request.cameras or parent_cameras
