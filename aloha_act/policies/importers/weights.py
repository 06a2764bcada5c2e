"""Converts a state dict with LeRobot's keys to `Act`'s. Original ACT keys are renamed first."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from aloha_act.policies.backbone import convert_torchvision_weights
from aloha_act.policies.config import Architecture

Weights = dict[str, Tensor]


def select_prefix(prefix: str, weights: Mapping[str, Tensor]) -> Weights:
    """Return the tensors whose name starts with `prefix`, in float32 and without the prefix."""
    return {
        name.removeprefix(prefix): tensor.float()
        for name, tensor in weights.items()
        if name.startswith(prefix)
    }


def count_backbones(weights: Weights) -> int:
    return 1 + sum(bool(re.fullmatch(r"other_backbones\.\d+\.conv1\.weight", n)) for n in weights)


def infer_architecture(weights: Weights) -> dict[str, Any]:
    """Return the `Architecture` settings that follow from the tensors' names and shapes."""

    def count_layers(stack: str) -> int:
        return sum(bool(re.fullmatch(rf"{stack}\.layers\.\d+\.linear1\.bias", n)) for n in weights)

    width, latent_size = weights["encoder_latent_input_proj.weight"].shape
    return {
        "width": width,
        "latent_size": latent_size,
        "feedforward": len(weights["encoder.layers.0.linear1.bias"]),
        "encoder_layers": count_layers("encoder"),
        "decoder_layers": count_layers("decoder"),
        "cvae_layers": count_layers("vae_encoder"),
        "backbone_per_camera": count_backbones(weights) > 1,
    }


def convert_weights(weights: Weights, config: Architecture) -> Weights:
    """Return `Act`'s state dict, except for the normalization statistics."""
    state: Weights = {}
    others = (f"other_backbones.{index}." for index in range(count_backbones(weights) - 1))
    for prefix in ("backbone.", *others):
        resnet = convert_torchvision_weights(select_prefix(prefix, weights), config.backbone_blocks)
        state |= {f"observation.vision.{prefix}{name}": tensor for name, tensor in resnet.items()}
    state["observation.positions"] = weights["encoder_1d_feature_pos_embed.weight"]
    state["decoder.positions"] = weights["decoder_pos_embed.weight"]
    state["decoder.start"] = _compute_decoder_start(weights, config).expand_as(
        state["decoder.positions"]
    )
    affine = {
        "observation.vision.projection": "encoder_img_feat_input_proj",
        "observation.state": "encoder_robot_state_input_proj",
        "observation.latent": "encoder_latent_input_proj",
        "decoder.norm": "decoder.norm",
        "head": "action_head",
    }
    encoders = {"observation.encoder": ("encoder", config.encoder_layers)}
    if config.cvae_layers:
        state["style.summary"] = weights["vae_encoder_cls_embed.weight"]
        affine["style.state"] = "vae_encoder_robot_state_input_proj"
        affine["style.actions"] = "vae_encoder_action_input_proj"
        affine["style.gaussian"] = "vae_encoder_latent_output_proj"
        encoders["style.encoder"] = ("vae_encoder", config.cvae_layers)

    layers = []
    for target, (source, layer_count) in encoders.items():
        layers += [
            (f"{target}.layers.{n}", f"{source}.layers.{n}", ["self"]) for n in range(layer_count)
        ]
        if config.pre_norm:
            affine[f"{target}.norm"] = f"{source}.norm"
    for n in range(config.decoder_layers):
        layers.append((f"decoder.layers.{n}", f"decoder.layers.{n}", ["self", "cross"]))

    for target, source, attentions in layers:
        affine[f"{target}.feedforward.0"] = f"{source}.linear1"
        affine[f"{target}.feedforward.3"] = f"{source}.linear2"
        for index, part in enumerate([*attentions, "feedforward"], start=1):
            if (target, part) == ("decoder.layers.0", "self"):
                continue  # it has become `decoder.start`
            affine[f"{target}.norms.{part}"] = f"{source}.norm{index}"
            if part in attentions:
                attention = f"{source}.{'self_attn' if part == 'self' else 'multihead_attn'}"
                affine[f"{target}.{part}_attention.out"] = f"{attention}.out_proj"
                state.update(_split_projection(weights, attention, f"{target}.{part}_attention"))
    for target, source in affine.items():
        state.update(
            {f"{target}.{kind}": weights[f"{source}.{kind}"] for kind in ("weight", "bias")}
        )
    return state


def _split_projection(weights: Weights, source: str, target: str) -> Iterator[tuple[str, Tensor]]:
    """Yield the query, key and value tensors of a packed attention projection."""
    for kind in ("weight", "bias"):
        projections = weights[f"{source}.in_proj_{kind}"].chunk(3)
        for role, tensor in zip(("query", "key", "value"), projections, strict=True):
            if (role, kind) != ("key", "bias"):
                yield f"{target}.{role}.{kind}", tensor


def _compute_decoder_start(weights: Weights, config: Architecture) -> Tensor:
    """Return the first self-attention's output for zero inputs.

    All of its values are equal, so the attention weights have no effect.
    """
    layer = select_prefix("decoder.layers.0.", weights)

    def apply_norm(token: Tensor) -> Tensor:
        return functional.layer_norm(token, token.shape, layer["norm1.weight"], layer["norm1.bias"])

    def apply_attention(token: Tensor) -> Tensor:
        packed = layer["self_attn.in_proj_weight"] @ token + layer["self_attn.in_proj_bias"]
        value = packed.chunk(3)[2]
        return layer["self_attn.out_proj.weight"] @ value + layer["self_attn.out_proj.bias"]

    zeros = torch.zeros(config.width)
    return (
        apply_attention(apply_norm(zeros))
        if config.pre_norm
        else apply_norm(apply_attention(zeros))
    )
