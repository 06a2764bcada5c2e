"""A model small enough to build, save and train within a test."""

import numpy as np
import torch

from aloha_act.policies.backbone import NormedConv
from aloha_act.policies.checkpoint import create_model
from aloha_act.policies.spec import PolicySpec
from aloha_act.robot.description import ALOHA_DESCRIPTION

ACT_CONFIG = {
    "image_size": [24, 32],
    "chunk_size": 10,
    "architecture": {
        "backbone_blocks": [0, 1],
        "token_stride": 2,
        "tag_tokens": True,
        "width": 32,
        "heads": 2,
        "feedforward": 64,
        "encoder_layers": 1,
        "decoder_layers": 2,
        "cvae_layers": 1,
        "latent_size": 4,
        "actions_per_query": 2,
        "pre_norm": True,
        "dropout": 0,
    },
}
FLOW_CONFIG = ACT_CONFIG | {
    "architecture": ACT_CONFIG["architecture"] | {"cvae_layers": 0},
    "flow": {},
}


def create_spec(config=ACT_CONFIG, cameras=("top", "angle"), description=ALOHA_DESCRIPTION):
    return PolicySpec(
        **config,
        cameras=cameras,
        description=description,
        gripper="calibrated",
        render_size=(48, 64),
    )


def create_tiny_model(config=ACT_CONFIG, cameras=("top", "angle"), description=ALOHA_DESCRIPTION):
    torch.manual_seed(0)
    model = create_model(create_spec(config, cameras, description))
    for conv in (module for module in model.modules() if isinstance(module, NormedConv)):
        conv.scale.uniform_(0.3, 1)
        conv.shift.normal_(std=0.1)
    model.observation.vision.pixel_mean.uniform_(0.3, 0.6)
    model.action_normaliser.mean.normal_()
    model.action_normaliser.std.uniform_(0.1, 0.4)
    return model.eval()


def create_observation(seed, size=(24, 32)):
    random = np.random.default_rng(seed)
    images = {name: random.integers(0, 256, (*size, 3), np.uint8) for name in ("top", "angle")}
    return random.standard_normal(14), images
