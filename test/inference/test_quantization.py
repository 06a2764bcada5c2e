import numpy as np
import pytest
from support.demonstrations import create_frame, record_episode
from support.tiny_policy import FLOW_CONFIG, create_tiny_model

from aloha_act import load_policy
from aloha_act.common.choices import parse_engine_precision
from aloha_act.common.errors import UserError
from aloha_act.inference.quantization import quantize_checkpoint
from aloha_act.policies.checkpoint import save_checkpoint
from aloha_act.policies.chunk import Prefix


def test_int8_needs_a_calibration_of_these_weights_and_then_follows_float32(tmp_path):
    save_checkpoint(create_tiny_model(FLOW_CONFIG), checkpoint := tmp_path / "flow")
    original_files = {path: path.read_bytes() for path in checkpoint.iterdir()}
    with pytest.raises(UserError, match=r"not calibrated.*aloha-act quantise"):
        load_policy(checkpoint, "int8")
    (dataset_directory := tmp_path / "data").mkdir()
    record_episode(dataset_directory / "episode_0.hdf5", 4)
    with pytest.raises(UserError, match="two episodes"):
        quantize_checkpoint(checkpoint, dataset_directory, print)
    record_episode(dataset_directory / "episode_1.hdf5", 4)

    error = quantize_checkpoint(checkpoint, dataset_directory, print)
    assert 1e-5 < error.mean < error.largest < 0.03
    assert original_files == {path: path.read_bytes() for path in original_files}
    quantized, reference = load_policy(checkpoint, "int8"), load_policy(checkpoint, "fp32")
    assert [parse_engine_precision(policy.engine.name) for policy in (quantized, reference)] == [
        "int8",
        "fp32",
    ]
    for prefix in (None, Prefix(np.ones((6, 14)), 2)):
        inputs = np.ones(14), dict.fromkeys(["top", "angle"], create_frame(1)), prefix
        assert 1e-5 < np.abs(quantized.predict(*inputs) - reference.predict(*inputs)).max() < 0.05

    save_checkpoint(create_tiny_model(), other := tmp_path / "act")
    (checkpoint / "int8.safetensors").rename(other / "int8.safetensors")
    with pytest.raises(UserError, match="other weights"):
        load_policy(other, "int8")
    (other / "int8.safetensors").write_bytes(b"truncated")
    with pytest.raises(UserError, match="damaged"):
        load_policy(other, "int8")
