"""Locating a foreign checkpoint's weights, and unwrapping its state dict."""

import argparse
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from aloha_act.common.errors import UserError
from aloha_act.policies.importers.files import find_weights_file, read_tensors

TENSORS = {"query_embed.weight": torch.ones(2, 4), "action_head.bias": torch.arange(3.0)}
STEP_FILE = "checkpoints/{}/pretrained_model/model.safetensors"


def add_prefix(prefix):
    return {prefix + name: tensor for name, tensor in TENSORS.items()}


def assert_tensors_are_read(path):
    torch.testing.assert_close(read_tensors(path), add_prefix("model."))


@pytest.mark.parametrize(
    ("source", "expected", "others"),
    [
        ("", "policy_best.ckpt", ["policy_last.ckpt", "policy_epoch_0_seed_0.ckpt"]),
        ("", "policy_last.ckpt", ["policy_epoch_0_seed_0.ckpt"]),
        ("", "policy_epoch_100_seed_0.ckpt", ["dataset_stats.pkl"]),
        ("my weights", "my weights", ["policy_best.ckpt"]),
        ("config.json", "model.safetensors", ["config.json"]),
        ("", "act.safetensors", ["policy_preprocessor_step_3_normalizer_processor.safetensors"]),
        ("", STEP_FILE.format("last"), [STEP_FILE.format("000100")]),
        ("", STEP_FILE.format("1000000"), [STEP_FILE.format("900000")]),
        ("checkpoints", STEP_FILE.format("000100"), ["checkpoints/000200/incomplete"]),
    ],
)
def test_the_weights_file_is_found(tmp_path, source, expected, others):
    for name in (expected, *others):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_weights_file(tmp_path / source) == tmp_path / expected


def test_ambiguous_weights_files_are_listed(tmp_path):
    for name in ("a.ckpt", "b.pt"):
        (tmp_path / name).touch()
    with pytest.raises(UserError, match=r"2 weights files, including a\.ckpt, b\.pt"):
        find_weights_file(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        TENSORS,
        add_prefix("module.model."),
        add_prefix("_orig_mod.model."),
        {"state_dict": add_prefix("policy.model.")},
        {
            "ema": {name: tensor + 1 for name, tensor in TENSORS.items()},
            "model_state_dict": add_prefix("model.module."),
            "optimizer_state_dict": {"state": {0: {"step": torch.ones(())}}},
            "min_loss": np.float32(0.1),
            "mean": np.zeros(3),
            "arguments": argparse.Namespace(output_directory=Path("run")),
        },
    ],
)
def test_a_wrapped_state_dict_is_unwrapped(tmp_path, content):
    torch.save(content, tmp_path / "weights")
    assert_tensors_are_read(tmp_path / "weights")


def test_safetensors_are_detected_by_content(tmp_path):
    save_file(TENSORS, tmp_path / "weights.ckpt")
    assert_tensors_are_read(tmp_path / "weights.ckpt")


class Call:
    def __init__(self, function, *arguments):
        self._call = function, arguments

    def __reduce__(self):
        return self._call


def test_a_function_beside_the_weights_is_never_called(tmp_path):
    marker = str(tmp_path / "marker")
    torch.save({"model": TENSORS, "hook": Call(np.savetxt, marker, [1])}, tmp_path / "numpy.ckpt")
    assert_tensors_are_read(tmp_path / "numpy.ckpt")
    torch.save({"model": TENSORS, "hook": Call(os.mkdir, marker)}, tmp_path / "os.ckpt")
    with pytest.raises(UserError, match="objects other than tensors"):
        read_tensors(tmp_path / "os.ckpt")
    assert not (tmp_path / "marker").exists()


def test_the_state_dict_of_another_model_is_rejected(tmp_path):
    torch.save({"fc.weight": torch.ones(2)}, tmp_path / "weights.pt")
    with pytest.raises(UserError, match="expected an ACT state dict"):
        read_tensors(tmp_path / "weights.pt")
