"""A tiny flow checkpoint whose actions stay near the start pose, within every safety limit."""

import torch
from support.constants import START_POSE
from support.tiny_policy import FLOW_CONFIG, create_tiny_model

from aloha_act.policies.checkpoint import save_checkpoint


def save_resting_policy(directory, **flow):
    model = create_tiny_model(FLOW_CONFIG | {"chunk_size": 50, "flow": flow}, ["top"])
    model.action_normaliser.mean.copy_(torch.tensor([*START_POSE, 0.1] * 2))
    model.action_normaliser.std.fill_(0.003)
    save_checkpoint(model, directory)
    return directory
