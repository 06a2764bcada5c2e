"""Runs trials of policies on seeded scenes in worker processes, and writes videos of failures."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count, islice
from pathlib import Path

import numpy as np

from aloha_act.common.choices import Precision
from aloha_act.common.images import Image
from aloha_act.common.video import write_mp4
from aloha_act.evaluation.lockstep import LockstepSimulation, create_simulated_rig
from aloha_act.evaluation.statistics import TrialMetrics
from aloha_act.evaluation.trial_runner import TrialConfig, TrialRunner
from aloha_act.evaluation.workers import map_seeds
from aloha_act.inference.compatibility import check_compatibility
from aloha_act.inference.predictor import Predictor
from aloha_act.inference.source import PolicySource, Spec, read_source_spec
from aloha_act.policies.chunk import Chunk, InferenceRequest
from aloha_act.policies.config import expand_sizes
from aloha_act.robot.cameras import SceneView
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.rig import Rig, load_rig
from aloha_act.sim.renderer import Renderer

VIDEO_VIEWS: tuple[SceneView, ...] = ("top", "angle")
VIDEO_HEIGHT, VIDEO_WIDTH = 360, 480  # of each view
VIDEO_STRIDE = 2  # ticks per frame


@dataclass(frozen=True)
class EvaluationCase:
    """All that determines one trial."""

    policy: PolicySource
    task: str
    config: TrialConfig
    seed: int
    video_path: Path | None = None  # written if the trial fails
    precision: Precision = "auto"


def select_unseen_seeds(specs: Iterable[Spec], first_seed: int, seed_count: int) -> list[int]:
    """Return `seed_count` seeds from `first_seed` on that none of the policies was trained on."""
    seen = {seed for spec in specs if spec.training for seed in spec.training.placement_seeds}
    return list(islice((seed for seed in count(first_seed) if seed not in seen), seed_count))


def read_simulated_spec(policy: PolicySource) -> Spec:
    """Return the policy's spec, choosing among the simulator's cameras if it names none."""
    return read_source_spec(policy, load_rig("sim").cameras)


def create_rig_for_policy(spec: Spec, task_name: str) -> Rig:
    """Return a simulated rig with the arms, look and image sizes of the policy's training.

    It has the rate of the rig `sim`, so that ticks have the same duration for every policy.
    """
    description = spec.description.model_copy(update={"rate_hz": load_rig("sim").rate_hz})
    rig = create_simulated_rig(task_name, spec.cameras, description, look=spec.look or "fast")
    cameras = {
        name: rig.cameras[name].model_copy(update={"height": height, "width": width})
        for name, (height, width) in expand_sizes(spec.render_size, spec.cameras).items()
    }
    rig = rig.model_copy(update={"cameras": cameras})
    check_compatibility(spec, rig)
    return rig


class Evaluator:
    """A worker's job: runs a case, and caches its simulation and policy for later cases."""

    def __init__(self) -> None:
        self._get_simulation_and_policy = cache(_load_simulation_and_policy)
        self._get_video_renderer = cache(Renderer)

    def __call__(self, case: EvaluationCase) -> TrialMetrics:
        simulation, predict = self._get_simulation_and_policy(
            case.policy, case.task, case.precision
        )
        runner = TrialRunner(simulation, predict, case.config, case.seed)
        metrics = runner.run()
        if case.video_path and not metrics.trial.is_final_success:
            renderer = self._get_video_renderer(case.task, "fast", VIDEO_HEIGHT, VIDEO_WIDTH)
            _write_video(
                case.video_path, renderer, runner.coordinate_history, simulation.rig.rate_hz
            )
        return metrics


def evaluate_cases(cases: Sequence[EvaluationCase]) -> Iterator[TrialMetrics]:
    """Run the cases on one pool of workers, and yield their metrics in order."""
    # An incompatible policy is rejected before any worker starts.
    for policy, task_name in {(case.policy, case.task) for case in cases}:
        create_rig_for_policy(read_simulated_spec(policy), task_name)
    return map_seeds(Evaluator, cases)


def _load_simulation_and_policy(
    policy: PolicySource,
    task_name: str,
    precision: Precision,
) -> tuple[LockstepSimulation, Callable[[InferenceRequest], Chunk]]:
    rig = create_rig_for_policy(read_simulated_spec(policy), task_name)
    return LockstepSimulation(rig), Predictor(policy, rig, threads=1, precision=precision).predict


def _write_video(
    path: Path, renderer: Renderer, coordinate_history: Sequence[Float64Array], rate_hz: float
) -> None:
    samples = coordinate_history[::VIDEO_STRIDE]

    def render_frame(index: int) -> Image:
        return np.hstack([renderer.render(samples[index], view) for view in VIDEO_VIEWS])

    if samples:  # a trial may fail before its first step
        write_mp4(path, render_frame, len(samples), rate_hz / VIDEO_STRIDE)
