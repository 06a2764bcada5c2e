"""Times aloha_act against LeRobot and gym-aloha, and prints Markdown. `make bench` runs it.

python benchmarks/compare.py [inference] [training] [simulation] [start]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import aloha_act.sim  # noqa: F401  (chooses MuJoCo's renderer)
from aloha_act import load_policy, open_episode
from aloha_act.datasets.demonstrations import read_demonstrations
from aloha_act.evaluation.collection import Demonstrator, collect_episodes
from aloha_act.evaluation.evaluator import create_rig_for_policy
from aloha_act.evaluation.lockstep import LockstepSimulation, create_simulated_rig
from aloha_act.evaluation.trial_runner import TrialConfig, TrialRunner
from aloha_act.inference.engines.base import CpuEngine, optimize_for_inference
from aloha_act.inference.predictor import Predictor
from aloha_act.inference.quantization import quantize_checkpoint, select_calibration_samples
from aloha_act.inference.source import find_policy, resolve_scheduler_config
from aloha_act.policies.checkpoint import create_model, load_model
from aloha_act.policies.importers.directory import import_checkpoint
from aloha_act.policies.importers.foreign import ImportOptions
from aloha_act.policies.spec import PolicySpec, read_spec
from aloha_act.robot.rig import load_rig
from aloha_act.training.dataset import ChunkDataset, TrainingBatches
from aloha_act.training.distributed import Rank
from aloha_act.training.image_loader import ImageLoader
from aloha_act.training.loop import Trainer
from aloha_act.training.recipe import load_recipe

CACHE_DIRECTORY = Path(__file__).resolve().parents[1] / ".bench"
INPUT_DIRECTORY = CACHE_DIRECTORY / "inputs"
CAMERAS = ("top", "angle", "left_wrist", "right_wrist")
SPEC = PolicySpec(
    cameras=CAMERAS,
    description=load_rig("sim").description,
    gripper="calibrated",
    render_size=(480, 640),
)
log = partial(print, file=sys.stderr)


def print_table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def measure_seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def run_lerobot(job):
    """Run a job of lerobot_side.py in LeRobot's environment, and return its results."""
    script = Path(__file__).with_name("lerobot_side.py")
    python = CACHE_DIRECTORY / "lerobot/bin/python"
    command = [python, script, job, INPUT_DIRECTORY, str(torch.get_num_threads())]
    response = json.loads(subprocess.check_output(command).splitlines()[-1])
    log(f"LeRobot ran on torch {response['torch']}")
    return response["results"]


def record_samples():
    """Record two episodes, and write arrays from them for lerobot_side.py. Both are cached."""
    if (INPUT_DIRECTORY / "recorded").exists():
        return
    log(f"Preparing {INPUT_DIRECTORY}")
    shutil.rmtree(INPUT_DIRECTORY, ignore_errors=True)
    rig = create_simulated_rig("transfer_cube", CAMERAS, height=480, width=640)
    list(collect_episodes(INPUT_DIRECTORY / "episodes", rig, episodes=2, seed=0))
    first, second = read_demonstrations(INPUT_DIRECTORY / "episodes", log)
    qpos, frames = zip(*select_calibration_samples([first], SPEC, 16), strict=True)
    test_qpos, test_frames = zip(*select_calibration_samples([second], SPEC, 8), strict=True)
    starts = np.linspace(0, len(first.qpos) - 1, 16).round().astype(int)
    indices = starts[:, None] + np.arange(100)
    actions = first.action.take(indices, axis=0, mode="clip").astype(np.float32)
    test_inputs = {"test_qpos": test_qpos, "test_frames": test_frames}
    np.savez(
        INPUT_DIRECTORY / "samples.npz", qpos=qpos, frames=frames, actions=actions, **test_inputs
    )
    (INPUT_DIRECTORY / "recorded").touch()


def train_checkpoint():
    """Train ACT with LeRobot on the first episode, then import and quantize it. It is cached."""
    record_samples()
    if (INPUT_DIRECTORY / "ready").exists():
        return
    shutil.rmtree(INPUT_DIRECTORY / "policy", ignore_errors=True)
    run_lerobot("prepare")
    import_checkpoint(
        INPUT_DIRECTORY / "trained", INPUT_DIRECTORY / "policy", ImportOptions(rate_hz=50)
    )
    quantize_checkpoint(INPUT_DIRECTORY / "policy", INPUT_DIRECTORY / "episodes", log)
    (INPUT_DIRECTORY / "ready").touch()


def report_inference():
    train_checkpoint()
    data = np.load(INPUT_DIRECTORY / "samples.npz")
    test_inputs = list(zip(data["test_qpos"], data["test_frames"], strict=True))
    reference = CpuEngine(optimize_for_inference(load_model(INPUT_DIRECTORY / "policy")))
    expected = np.array([reference(*inputs) for inputs in test_inputs])
    runs = {f"LeRobot, {name}": run for name, run in run_lerobot("infer").items()}
    for precision in ("fp32", "auto", "int8"):
        policy, seconds, chunks = load_policy(INPUT_DIRECTORY / "policy", precision), [], []
        policy.warm_up()
        for qpos, frames in test_inputs:
            start = time.perf_counter()
            chunks.append(policy.predict(qpos, dict(zip(CAMERAS, frames, strict=True))))
            seconds.append(time.perf_counter() - start)
        name = f"`{precision}`: {policy.engine.name}"
        runs[name] = {"seconds": np.median(seconds), "results": chunks}
    rows = []
    for name, run in runs.items():
        errors = np.abs(run["results"] - expected[: len(run["results"])])
        ratio = runs["LeRobot, defaults"]["seconds"] / run["seconds"]
        speed = [f"{run['seconds'] * 1000:.1f} ms", f"{ratio:.2f}x"]
        rows.append([name, *speed, f"{errors.mean():.1e}", f"{errors.max():.1e}"])
    header = ["Path", "Median", "Against LeRobot", "Mean error, rad", "Largest"]
    print_table(
        "Inference: the paper's size, one decoder layer, four 480x640 cameras", header, rows
    )


def report_training():
    record_samples()
    runs = {
        f"LeRobot, {name}": (run["seconds"], "none: in memory")
        for name, run in run_lerobot("train").items()
    }
    recipe = load_recipe("paper")
    architecture = recipe.architecture.model_copy(update={"decoder_layers": 1})  # as LeRobot's
    on_gpu = torch.cuda.is_available()
    steps = 300 if on_gpu else 6  # on a GPU, enough to exhaust the prefetched batches
    recipe = recipe.model_copy(update={"architecture": architecture, "steps": steps})
    model = create_model(
        SPEC.model_copy(update={"architecture": architecture, "cameras": CAMERAS[:1]})
    )
    rank = Rank(torch.device("cuda" if on_gpu else "cpu"))
    episodes = read_demonstrations(INPUT_DIRECTORY / "episodes", log)
    samples = ChunkDataset(episodes, ImageLoader(CAMERAS[:1], recipe), recipe, model.noise_size)
    _, *reports = Trainer(model, recipe, 0, rank).run_steps(
        TrainingBatches(samples, recipe, 0, rank)
    )
    durations = [report.seconds for report in reports]
    data_fraction = sum(report.data_seconds for report in reports) / sum(durations)
    runs["aloha_act, from HDF5"] = np.median(durations), f"{data_fraction:.1%}"
    baseline = runs["LeRobot, defaults"][0]
    rows = [
        [name, f"{seconds * 1000:.1f} ms", f"{baseline / seconds:.2f}x", waiting]
        for name, (seconds, waiting) in runs.items()
    ]
    header = ["Path", "Median", "Against LeRobot", "Waiting for data"]
    print_table("A training step: the same model, batch 8, one camera", header, rows)


def report_simulation():
    from gym_aloha.env import AlohaEnv

    env = AlohaEnv("transfer_cube", obs_type="pixels_agent_pos")
    step = partial(env.step, env.reset(seed=0)[0]["agent_pos"])
    rates = {"gym-aloha, a bare step": 1 / np.median([measure_seconds(step) for _ in range(20)])}
    env.close()
    thread_count, example_spec = torch.get_num_threads(), read_spec("example")
    gym_spec = example_spec.model_copy(update={"look": "gym", "render_size": (480, 640)})
    for look, spec in {"default look": example_spec, "gym-aloha's look and size": gym_spec}.items():
        rig = create_rig_for_policy(spec, "transfer_cube")
        with TemporaryDirectory() as directory:
            seconds = measure_seconds(
                partial(Demonstrator(rig, "scripted", "jpeg", Path(directory)), 0)
            )
            with open_episode(Path(directory, "0")) as episode:
                rates[f"`collect`, {look}"] = len(episode) / seconds
        predict = Predictor(find_policy("example"), rig, threads=1).predict
        config = TrialConfig(resolve_scheduler_config(spec, None, None), ticks=100)
        runner = TrialRunner(LockstepSimulation(rig), predict, config, seed=0)
        seconds = measure_seconds(runner.run)
        rates[f"`eval example`, {look}"] = len(runner.coordinate_history) / seconds
    torch.set_num_threads(thread_count)
    baseline = rates["gym-aloha, a bare step"]
    rows = [[name, f"{rate:.1f}", f"{rate / baseline:.1f}x"] for name, rate in rates.items()]
    header = ["Path", "Steps a second", "Against gym-aloha"]
    print_table("Simulation: one worker and the camera `top`, without start-up", header, rows)


def report_start_time():
    command = [Path(sys.executable).with_name("aloha-act"), "--help"]
    seconds = np.median(
        [measure_seconds(partial(subprocess.check_output, command)) for _ in range(7)]
    )
    print_table("Start-up", ["Command", "Median"], [["`aloha-act --help`", f"{seconds:.2f} s"]])


if __name__ == "__main__":
    jobs = {
        "inference": report_inference,
        "training": report_training,
        "simulation": report_simulation,
        "start": report_start_time,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=", ".join(jobs))
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(jobs):
        parser.error(f"unknown row '{unknown.pop()}'; valid choices: {', '.join(jobs)}")
    os.environ["ALOHA_ACT_CACHE"] = str(CACHE_DIRECTORY / "cache")
    torch.set_num_threads(arguments.threads)
    print(f"torch {torch.__version__}, {arguments.threads} threads")
    for row in arguments.rows or jobs:
        jobs[row]()
