"""Times paper-size training and inference on a GPU, against LeRobot, and prints Markdown.

    python benchmarks/gpu.py EPISODE_DIRECTORY [--lerobot-python .bench/lerobot/bin/python]

The episodes need four 640x480 cameras; footage.py builds some from videos.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from aloha_act.common.images import decode_jpeg, encode_jpeg
from aloha_act.common.process import get_cpu_count, get_default_inference_thread_count
from aloha_act.datasets.demonstrations import choose_cameras, read_demonstrations
from aloha_act.inference.engines.base import CpuEngine, optimize_for_inference
from aloha_act.inference.policy import Policy
from aloha_act.inference.predictor import Predictor
from aloha_act.policies.checkpoint import create_model, load_model, save_checkpoint
from aloha_act.policies.chunk import InferenceRequest
from aloha_act.policies.importers.directory import import_checkpoint
from aloha_act.policies.importers.foreign import ImportOptions
from aloha_act.policies.spec import read_spec
from aloha_act.robot.rig import load_rig
from aloha_act.robot.state import FollowerState, Frame, Observation
from aloha_act.training.dataset import ChunkDataset, TrainingBatches
from aloha_act.training.distributed import Rank
from aloha_act.training.image_loader import ImageLoader
from aloha_act.training.loop import Trainer
from aloha_act.training.recipe import load_recipe

RIG = load_rig("aloha1")
JPEG_QUALITY = 85
OBSERVATION_COUNT = 8
LEROBOT_MAX_GRADIENT_NORM = 10
WARM_UP_FRACTION = 0.1  # of the training steps; they include the graph's capture
log = partial(print, file=sys.stderr)


def print_table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def write_samples(path, demonstrations, cameras, recipe):
    """Write LeRobot's training batch and inference inputs, and return the inputs as requests."""
    with closing(ImageLoader(cameras, recipe)) as image_loader:
        samples = ChunkDataset(demonstrations, image_loader, recipe)
        indices = np.random.default_rng(0).integers(len(samples), size=recipe.batch_size)
        batch = samples.load_batch(indices)
        indices = np.linspace(0, len(demonstrations[0].qpos) - 1, OBSERVATION_COUNT, dtype=int)
        test_batch = samples.load_batch(indices)
    arrays = {"qpos": batch.qpos, "frames": batch.images, "actions": batch.actions}
    requests = []
    for index, qpos in enumerate(test_batch.qpos.numpy()):
        jpegs = [encode_jpeg(image, JPEG_QUALITY) for image in test_batch.images[index].numpy()]
        arrays |= {
            f"jpeg_{index}_{camera_index}": np.frombuffer(jpeg, "u1")
            for camera_index, jpeg in enumerate(jpegs)
        }
        frames = {camera: Frame(0, jpeg) for camera, jpeg in zip(RIG.cameras, jpegs, strict=True)}
        requests.append(
            InferenceRequest(Observation(FollowerState(0, qpos, qpos, qpos, 0), frames))
        )
    np.savez(path, test_qpos=test_batch.qpos, **arrays)
    return requests


def import_lerobot_checkpoint(directory):
    """Declare the rig's gripper convention, so that neither side converts gripper values."""
    import_checkpoint(
        directory / "lerobot",
        directory / "imported",
        ImportOptions(tuple(RIG.cameras), rate_hz=RIG.rate_hz),
    )
    model = load_model(directory / "imported")
    model.spec = model.spec.model_copy(update={"gripper": "calibrated"})
    save_checkpoint(model, directory / "policy")
    return directory / "policy"


def measure_training(spec, recipe, demonstrations, cameras):
    """Return the wall-clock seconds per step, and the fraction of them spent waiting for data."""
    model = create_model(spec.model_copy(update={"architecture": recipe.architecture}))
    rank = Rank(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    trainer, records, data_seconds, step_count = Trainer(model, recipe, 0, rank), [], 0, 0
    with closing(ImageLoader(cameras, recipe)) as image_loader:
        samples = ChunkDataset(demonstrations, image_loader, recipe, model.noise_size)
        for report in trainer.run_steps(TrainingBatches(samples, recipe, 0, rank)):
            data_seconds += report.data_seconds * (len(trainer.losses) - step_count)
            step_count = len(trainer.losses)
            if step_count >= WARM_UP_FRACTION * recipe.steps:
                records.append((step_count, time.perf_counter(), data_seconds))
    step_count, seconds, data_seconds = np.subtract(records[-1], records[0])
    return seconds / step_count, data_seconds / seconds


def report_training(lerobot_results, spec, recipe, demonstrations, cameras):
    results = {
        f"LeRobot, {name}": (np.mean(seconds), None) for name, seconds in lerobot_results.items()
    }
    lerobot_settings = {
        "architecture": spec.architecture,
        "max_gradient_norm": LEROBOT_MAX_GRADIENT_NORM,
    }
    optimized = {"gpu_optimizations": True}
    for name, changes in {
        "aloha_act, the same model": lerobot_settings,
        "The same, `gpu_optimizations`": lerobot_settings | optimized,
        "`paper` (7 decoder layers), `gpu_optimizations`": optimized,
    }.items():
        variant = recipe.model_copy(update=changes)
        results[name] = measure_training(spec, variant, demonstrations, cameras)
    baseline, rows = results["LeRobot, defaults"][0], []
    for name, (seconds, data_fraction) in results.items():
        waiting = "no loading" if data_fraction is None else f"{data_fraction:.1%}"
        rows.append([name, f"{seconds * 1000:.1f} ms", f"{baseline / seconds:.2f}x", waiting])
    header = ["Path", "Mean", "Against LeRobot's defaults", "Waiting for data"]
    print_table(f"A training step, batch {recipe.batch_size}", header, rows)


def measure_inference(predictor, requests, call_count):
    chunks, durations = [predictor.predict(request).actions for request in requests], []
    for index in range(call_count):
        start = time.perf_counter()
        predictor.predict(requests[index % len(requests)])
        durations.append(time.perf_counter() - start)
    return {"seconds": durations, "chunks": chunks}


def report_inference(lerobot_results, checkpoint, requests, call_count):
    expected = compute_reference_chunks(checkpoint, requests)
    results = {f"LeRobot, {name}": result for name, result in lerobot_results.items()}
    for precision, thread_count in [("auto", None), ("auto", 1), ("fp32", None)]:
        predictor = Predictor(
            checkpoint, RIG, thread_count or get_default_inference_thread_count(), precision
        )
        name = f"aloha_act, `{predictor.engine}`" + ", one thread" * (thread_count == 1)
        results[name] = measure_inference(predictor, requests, call_count)
    baseline, rows = np.median(results["LeRobot, defaults"]["seconds"]), []
    for name, result in results.items():
        median, p99 = np.percentile(result["seconds"], [50, 99])
        error = np.abs(result["chunks"] - expected).max()
        durations = [f"{seconds * 1000:.2f} ms" for seconds in (median, p99)]
        rows.append([name, *durations, f"{baseline / median:.2f}x", f"{error:.0e}"])
    header = ["Path", "Median", "p99", "Against LeRobot's defaults", "Largest error, rad"]
    print_table("Inference, from four JPEGs to the chunk", header, rows)


def compute_reference_chunks(checkpoint, requests):
    """Return the chunks of torch's float32 on the CPU."""
    model = optimize_for_inference(load_model(checkpoint))
    policy, chunks = Policy(model, CpuEngine(model)), []
    for request in requests:
        frames = request.observation.frames
        images = {camera: decode_jpeg(frame.value) for camera, frame in frames.items()}
        chunks.append(policy.predict(request.observation.state.qpos, images))
    return np.array(chunks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episode_directory", type=Path)
    parser.add_argument("--lerobot-python", default=sys.executable)
    parser.add_argument("--steps", type=int, default=600, help="LeRobot runs a tenth as many")
    parser.add_argument("--calls", type=int, default=300, help="inferences for each row")
    parser.add_argument("--batch-size", type=int, default=8)
    arguments = parser.parse_args()
    settings = {"steps": arguments.steps, "batch_size": arguments.batch_size}
    recipe = load_recipe("paper").model_copy(update=settings)
    demonstrations = read_demonstrations(arguments.episode_directory, log)
    cameras = choose_cameras(demonstrations, None)
    if len(cameras) != len(RIG.cameras):
        parser.error(f"the episodes have {len(cameras)} cameras, expected {len(RIG.cameras)}")
    device_name = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    with TemporaryDirectory() as name:
        directory = Path(name)
        requests = write_samples(directory / "samples.npz", demonstrations, cameras, recipe)
        script = Path(__file__).with_name("gpu_lerobot.py")
        counts = [str(max(arguments.steps // 10, 1)), str(arguments.calls)]
        output = subprocess.check_output([arguments.lerobot_python, script, directory, *counts])
        lerobot = json.loads(output.splitlines()[-1])
        print(f"{device_name}, {get_cpu_count()} cores, {len(demonstrations)} episodes")
        print(f"torch {torch.__version__}; LeRobot on torch {lerobot['torch']}")
        checkpoint = import_lerobot_checkpoint(directory)
        report_training(lerobot["training"], read_spec(checkpoint), recipe, demonstrations, cameras)
        report_inference(lerobot["inference"], checkpoint, requests, arguments.calls)


if __name__ == "__main__":
    main()
