"""Measures what the custom dropout and the `mallopt` call each save in a CPU training step.

    python benchmarks/cpu_training.py [--recipe paper] [--batch-size 8] [--rounds 3]

The variants alternate, and each run has its own process, since `mallopt` cannot be undone. Steps
are timed in process CPU time (user and system), which other load affects less than wall time.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import fmean, median

import torch

from aloha_act.policies.checkpoint import create_model
from aloha_act.policies.config import ModelConfig
from aloha_act.policies.dropout import Dropout
from aloha_act.policies.spec import PolicySpec
from aloha_act.robot.rig import load_rig
from aloha_act.training import loop
from aloha_act.training.dataset import Batch
from aloha_act.training.distributed import Rank
from aloha_act.training.recipe import load_recipe

BASELINE, TORCH_DROPOUT, NO_MALLOPT = VARIANTS = ("As shipped", "torch's dropout", "No `mallopt`")


def create_batch(model, batch_size):
    chunk_shape = batch_size, model.spec.chunk_size
    image_shape = batch_size, 1, *model.spec.image_sizes["top"], 3
    return Batch(
        torch.randn(batch_size, model.state_size),
        torch.randint(256, image_shape, dtype=torch.uint8),
        torch.randn(*chunk_shape, model.action_size),
        torch.ones(chunk_shape, dtype=torch.bool),
        torch.randn(batch_size, model.noise_size),
    )


def measure_variant(variant, recipe):
    """Return the mean CPU seconds of the steps after the first, and the peak RSS in MiB."""
    if variant == TORCH_DROPOUT:
        Dropout.uses_fast_generator = lambda *_: False
    if variant == NO_MALLOPT:
        loop.keep_freed_memory = lambda: None
    spec = PolicySpec(
        **recipe.model_dump(include=set(ModelConfig.model_fields)),
        description=load_rig("sim").description,
        cameras=["top"],
        gripper="calibrated",
        render_size=recipe.image_size,
    )
    model = create_model(spec)
    batches = [create_batch(model, recipe.batch_size)] * recipe.steps
    trainer = loop.Trainer(model, recipe, 0, Rank(torch.device("cpu")))
    timestamps = [time.process_time() for _ in trainer.run_steps(batches)]
    seconds = (timestamps[-1] - timestamps[0]) / (len(timestamps) - 1)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default="paper")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=2, help="timed steps per run")
    parser.add_argument("--rounds", type=int, default=3, help="runs per variant")
    arguments = parser.parse_args()
    changes = {"steps": 1 + arguments.steps, "batch_size": arguments.batch_size}
    recipe = load_recipe(arguments.recipe).model_copy(update=changes)
    results = {variant: [] for variant in VARIANTS}
    for variant in VARIANTS * arguments.rounds:
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            results[variant].append(executor.submit(measure_variant, variant, recipe).result())
    baseline = median(seconds for seconds, _ in results[BASELINE])
    print("| Variant | CPU time per step | Range | Ratio | Peak RSS |\n|---|---|---|---|---|")
    for variant, runs in results.items():
        seconds, memory = zip(*runs, strict=True)
        print(
            f"| {variant} | {median(seconds):.2f} s | {min(seconds):.2f} to {max(seconds):.2f} s "
            f"| {median(seconds) / baseline:.2f} | {fmean(memory):.0f} MiB |"
        )


if __name__ == "__main__":
    main()
