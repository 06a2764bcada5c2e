"""Times LeRobot's ACT against aloha_act's on the same random weights: four 480x640 cameras.

    python benchmarks/inference_lerobot.py        in an environment that has both packages

LeRobot saves the model and aloha_act imports it, so its float32 row also checks the importer.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import torch
from inference import load_observations, report_engines, report_latency
from lerobot_side import IMAGE_KEYS, build_pipeline, predict

from aloha_act.inference.engines.base import optimize_for_inference
from aloha_act.policies.checkpoint import load_model
from aloha_act.policies.importers.directory import import_checkpoint
from aloha_act.policies.importers.foreign import ImportOptions


def build_random_pipeline(decoder_layers, pre_norm):
    joint_statistics = {"mean": torch.zeros(14), "std": torch.full((14,), 0.3)}
    preprocessor, policy, postprocessor = build_pipeline(
        IMAGE_KEYS, joint_statistics, n_decoder_layers=decoder_layers, pre_norm=pre_norm
    )
    for name, parameter in policy.named_parameters():
        if name.endswith("bias"):  # many are initialized to zero, which would hide a wrong import
            parameter.data.normal_(std=0.05)
    return preprocessor, policy, postprocessor


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decoder-layers", type=int, default=1)
    parser.add_argument("--pre-norm", action="store_true")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    pipeline = build_random_pipeline(arguments.decoder_layers, arguments.pre_norm)
    with tempfile.TemporaryDirectory() as directory:
        exported, imported = Path(directory, "theirs"), Path(directory, "ours")
        for component in pipeline:
            component.save_pretrained(exported)
        import_checkpoint(exported, imported, ImportOptions(rate_hz=50))
        model = optimize_for_inference(load_model(imported))
    observations = load_observations(model)
    expected = report_engines(model, observations)
    for name, autocast in {"LeRobot, defaults": False, "LeRobot, autocast": True}.items():
        report_latency(name, partial(predict, pipeline, autocast), observations, expected)
