"""The LeRobot side of compare.py. It runs in LeRobot's environment, without aloha_act.

python lerobot_side.py prepare|infer|train DIRECTORY THREAD_COUNT        prints one JSON object
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.act import ACTConfig, ACTPolicy, make_act_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference
from safetensors.torch import load_file

CAMERAS = ("top", "angle", "left_wrist", "right_wrist")
IMAGE_KEYS = [f"observation.images.{name}" for name in CAMERAS]
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PIXEL_STATISTICS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
TRAINING_STEP_COUNT = 40
TIME_LIMIT_S = 10  # a measurement ends with the first call past this total


def configure_backends():
    """Enable cuDNN's autotuning and TF32, as lerobot-train and lerobot-eval do."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True


def build_pipeline(image_keys, joint_statistics, **overrides):
    """Return (preprocessor, policy, postprocessor). `joint_statistics` has a mean and a std."""
    inputs = dict.fromkeys(image_keys, PolicyFeature(FeatureType.VISUAL, (3, 480, 640)))
    config = ACTConfig(
        input_features=inputs | {"observation.state": PolicyFeature(FeatureType.STATE, (14,))},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (14,))},
        pretrained_backbone_weights=None,
        device=DEVICE.type,
        **overrides,
    )
    pixels = {name: torch.tensor(rgb).view(3, 1, 1) for name, rgb in PIXEL_STATISTICS.items()}
    stats = dict.fromkeys(image_keys, pixels) | {
        "observation.state": joint_statistics,
        "action": joint_statistics,
    }
    preprocessor, postprocessor = make_act_pre_post_processors(config, stats)
    return preprocessor, ACTPolicy(config).to(DEVICE), postprocessor


@torch.inference_mode()
def predict(pipeline, autocast, qpos, images):
    preprocessor, policy, postprocessor = pipeline
    observation = {f"observation.images.{name}": image for name, image in images.items()}
    batch = prepare_observation_for_inference(observation | {"observation.state": qpos}, DEVICE)
    with torch.autocast(DEVICE.type, enabled=autocast):
        chunk = policy.predict_action_chunk(preprocessor(batch))
    return postprocessor(chunk.float())[0].numpy()


def compute_statistics(data):
    actions = torch.from_numpy(data["actions"]).flatten(0, 1)
    return {"mean": actions.mean(0), "std": actions.std(0).clamp(min=0.01)}


def create_batch(data, indices, image_keys, stride=1):
    frames = torch.from_numpy(data["frames"][indices, :, ::stride, ::stride]).permute(1, 0, 4, 2, 3)
    return {name: frames[index].contiguous() / 255 for index, name in enumerate(image_keys)} | {
        "observation.state": torch.from_numpy(data["qpos"][indices]),
        "action": torch.from_numpy(data["actions"][indices]),
        "action_is_pad": torch.zeros(len(indices), 100, dtype=torch.bool),
    }


def create_training_step(pipeline):
    """Return a function that runs one optimizer step, as LeRobot's training script does."""
    preprocessor, policy, _ = pipeline
    preset = policy.config.get_optimizer_preset()
    optimizer = preset.build(policy.train().get_optim_params())

    def step(batch, autocast=False):
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=autocast):
            loss, _ = policy(preprocessor(batch))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), preset.grad_clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def measure_functions(functions):
    """Call each function. Return the median seconds, without the first call, and the results."""
    seconds, results = [], []
    for function in functions:
        start = time.perf_counter()
        results.append(function())
        seconds.append(time.perf_counter() - start)
        if sum(seconds[1:]) > TIME_LIMIT_S:
            break
    return {"seconds": float(np.median(seconds[1:])), "results": np.array(results).tolist()}


def get_autocast_variants():
    """Return `autocast` by variant name. Emulated bfloat16 takes minutes, so it is omitted."""
    is_supported = DEVICE.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    return {"defaults": False} | ({"autocast": True} if is_supported else {})


def train_checkpoint(directory, data):
    """Train from ImageNet's backbone, on frames of a quarter of the width to save time."""
    pipeline = build_pipeline(IMAGE_KEYS, compute_statistics(data), optimizer_lr=1e-4)
    imagenet = load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors"))
    backbone = pipeline[1].model.backbone
    backbone.load_state_dict({name: imagenet[name] for name in backbone.state_dict()})
    step, random = create_training_step(pipeline), np.random.default_rng(0)
    batch_indices = random.integers(len(data["qpos"]), size=(TRAINING_STEP_COUNT, 2))
    losses = [step(create_batch(data, indices, IMAGE_KEYS, stride=4)) for indices in batch_indices]
    for component in pipeline:
        component.save_pretrained(directory / "trained")
    return {"losses": losses}


def measure_inference(directory, data):
    preprocessor, untrained, postprocessor = build_pipeline(IMAGE_KEYS, compute_statistics(data))
    # LeRobot cannot parse its saved configuration on Python 3.14.
    policy = ACTPolicy.from_pretrained(directory / "trained", config=untrained.config)
    pipeline = preprocessor, policy, postprocessor
    test_inputs = zip(data["test_qpos"], data["test_frames"], strict=True)
    inputs = [(qpos, dict(zip(CAMERAS, frames, strict=True))) for qpos, frames in test_inputs]
    return {
        name: measure_functions(
            partial(predict, pipeline, autocast, *arguments) for arguments in inputs
        )
        for name, autocast in get_autocast_variants().items()
    }


def measure_training(_, data):
    step = create_training_step(build_pipeline(IMAGE_KEYS[:1], compute_statistics(data)))
    batch = create_batch(data, range(8), IMAGE_KEYS[:1])
    return {
        name: measure_functions([partial(step, batch, autocast)] * 300)
        for name, autocast in get_autocast_variants().items()
    }


if __name__ == "__main__":
    job, directory, thread_count = sys.argv[1:]
    torch.set_num_threads(int(thread_count))
    torch.manual_seed(0)
    configure_backends()
    arrays = dict(np.load(Path(directory, "samples.npz")))
    jobs = {"prepare": train_checkpoint, "infer": measure_inference, "train": measure_training}
    result = jobs[job](Path(directory), arrays)
    print(json.dumps({"torch": torch.__version__, "results": result}))
