"""Repeats the ACT paper's ablations on the cube, with the `fast` recipe's model.

python benchmarks/ablations.py DIRECTORY

Episodes, checkpoints and results stay in the directory, so the same command resumes.
"""

import argparse
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from aloha_act.evaluation.collection import collect_episodes
from aloha_act.evaluation.evaluator import EvaluationCase, evaluate_cases
from aloha_act.evaluation.lockstep import create_simulated_rig
from aloha_act.evaluation.statistics import summarize_trials
from aloha_act.evaluation.trial_runner import TrialConfig
from aloha_act.evaluation.workers import map_seeds
from aloha_act.inference.schedulers.config import SchedulerConfig
from aloha_act.policies.spec import read_spec
from aloha_act.sim.trial import FIRST_EVALUATION_SEED
from aloha_act.training.job import TrainingRequest
from aloha_act.training.recipe import load_recipe
from aloha_act.training.train import train_policy

DEMONSTRATION_COUNT = 50
QUERY_COUNT = 10  # for every chunk size, so that the models have the same parameter count


@dataclass(frozen=True)
class Variant:
    operator: str
    chunk_size: int
    cvae: bool = True

    def get_checkpoint_path(self, directory, step_count):
        return (
            directory
            / f"{self.operator}_chunk{self.chunk_size}_cvae{self.cvae:d}_steps{step_count}"
        )


VARIANTS = [
    *(Variant("scripted", chunk_size) for chunk_size in (1, 10, 100, 400)),
    *(Variant("humanlike", 100, cvae) for cvae in (True, False)),
]


def collect_demonstrations(directory, operator):
    missing_count = DEMONSTRATION_COUNT - len(list(directory.glob("*.hdf5")))
    rig = create_simulated_rig("transfer_cube", ["top"])
    list(collect_episodes(directory, rig, missing_count, None, operator=operator))


def train_variant(directory, step_count, variant):
    if (checkpoint := variant.get_checkpoint_path(directory, step_count)).exists():
        return
    recipe = load_recipe("fast").model_dump(exclude_none=True) | {"chunk_size": variant.chunk_size}
    recipe["architecture"]["actions_per_query"] = max(1, variant.chunk_size // QUERY_COUNT)
    recipe["architecture"]["cvae_layers"] *= variant.cvae
    (path := checkpoint.with_suffix(".yaml")).write_text(json.dumps(recipe))
    train_policy(TrainingRequest(directory / variant.operator, path, steps=step_count), checkpoint)


def create_training_worker(directory, step_count):
    torch.set_num_threads(1)  # each core trains one model
    return partial(train_variant, directory, step_count)


def evaluate_checkpoint(checkpoint, executor, trial_count):
    """Return the final success rate and its 95 % interval as text. The result is cached."""
    path = checkpoint.with_suffix(f".{executor}{trial_count}.json")
    if not path.exists():
        seeds = range(FIRST_EVALUATION_SEED, FIRST_EVALUATION_SEED + trial_count)
        config = TrialConfig(SchedulerConfig(executor))
        outcomes = evaluate_cases(
            [EvaluationCase(checkpoint, "transfer_cube", config, seed) for seed in seeds]
        )
        path.write_text(json.dumps(summarize_trials(list(outcomes), read_spec(checkpoint).rate_hz)))
    summary = json.loads(path.read_text())
    low, high = summary["held_interval"]
    return f"{100 * summary['held_rate']:.0f} ({100 * low:.0f} to {100 * high:.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--steps", type=int, default=1000, help="training steps for each variant")
    parser.add_argument("--episodes", type=int, default=30, help="trials for each table cell")
    arguments = parser.parse_args()
    directory, step_count = arguments.directory, arguments.steps
    for operator in ("scripted", "humanlike"):
        collect_demonstrations(directory / operator, operator)
    list(map_seeds(partial(create_training_worker, directory, step_count), VARIANTS))
    print("| Demonstrations | Chunk | CVAE | Held without the ensemble, % | With it |")
    print("|---" * 5 + "|")
    for variant in VARIANTS:
        checkpoint = variant.get_checkpoint_path(directory, step_count)
        cells = [variant.operator, str(variant.chunk_size), "on" if variant.cvae else "off"]
        cells.append(evaluate_checkpoint(checkpoint, "chunk", arguments.episodes))
        # With a chunk size of 1 there is nothing to average.
        cells.append(
            evaluate_checkpoint(checkpoint, "ensemble", arguments.episodes)
            if variant.chunk_size > 1
            else ""
        )
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
