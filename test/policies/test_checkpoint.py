import errno
import json
import os
import subprocess
import sys

import pytest
import torch
from support.constants import JOINT_NAMES
from support.tiny_policy import ACT_CONFIG, FLOW_CONFIG, create_tiny_model

from aloha_act.common.errors import UserError
from aloha_act.policies.checkpoint import load_model, save_checkpoint
from aloha_act.policies.spec import read_spec
from aloha_act.robot.description import RobotDescription


@pytest.fixture
def checkpoint(tmp_path):
    save_checkpoint(create_tiny_model(), tmp_path / "policy")
    return tmp_path / "policy"


def edit_spec(checkpoint, **changes):
    path = checkpoint / "policy.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_weights_and_statistics_round_trip(checkpoint):
    torch.testing.assert_close(
        load_model(checkpoint).state_dict(), create_tiny_model().state_dict()
    )
    assert read_spec(checkpoint).cameras == ("top", "angle")


def test_reading_a_spec_needs_no_torch(checkpoint):
    code = (
        "import sys; from aloha_act.policies.spec import read_spec; "
        "read_spec(sys.argv[1]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, checkpoint], check=True)


def test_a_checkpoint_is_never_overwritten(checkpoint):
    before = (checkpoint / "model.safetensors").read_bytes()
    other = create_tiny_model()
    other.head.bias.data += 1
    with pytest.raises(UserError, match="already exists"):
        save_checkpoint(other, checkpoint)
    assert (checkpoint / "model.safetensors").read_bytes() == before


def test_a_full_disk_leaves_no_files(tmp_path, monkeypatch):
    def fail_fsync(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(UserError, match="No space left"):
        save_checkpoint(create_tiny_model(), tmp_path / "policy")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["policy.json", "model.safetensors"])
def test_a_truncated_or_missing_file_is_reported(checkpoint, name):
    path = checkpoint / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="damaged"):
        read_spec(checkpoint)
    path.unlink()
    with pytest.raises(UserError, match=name):
        read_spec(checkpoint)


def test_a_missing_checkpoint_is_reported():
    with pytest.raises(UserError, match="unknown checkpoint 'exmaple'"):
        read_spec("exmaple")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 4, "novelty": 1}, "format version 4.*update"),
        ({"chunk_size": 20}, "do not fit the architecture"),
        ({"cameras": ["top", "top"]}, "named twice"),
        ({"rate_hz": 30}, "rate_hz is 30, expected the description's 50"),
        ({"joint_names": ["right_waist"]}, "in this order: left_waist"),
    ],
)
def test_a_spec_that_is_inconsistent_is_rejected(checkpoint, changes, message):
    edit_spec(checkpoint, **changes)
    with pytest.raises(UserError, match=message):
        load_model(checkpoint)


def add_unknown_keys(value):
    if isinstance(value, dict):
        return {key: add_unknown_keys(item) for key, item in value.items()} | {"added": {"a": 1}}
    return [add_unknown_keys(item) for item in value] if isinstance(value, list) else value


def test_unknown_keys_are_ignored_at_every_depth(tmp_path):
    training = read_spec("example").training
    config = FLOW_CONFIG | {
        "image_size": {"top": (24, 32), "angle": (32, 32)},
        "training": training,
    }
    save_checkpoint(create_tiny_model(config), checkpoint := tmp_path / "policy")
    expected, path = read_spec(checkpoint), checkpoint / "policy.json"
    path.write_text(json.dumps(add_unknown_keys(json.loads(path.read_text()))))
    assert path.read_text().count('"added"') == 8
    assert read_spec(checkpoint) == expected


@pytest.mark.parametrize(("name", "policy_type"), [("example", "act"), ("example-flow", "flow")])
def test_version_1_implies_aloha_and_is_saved_as_version_2(tmp_path, name, policy_type):
    model = load_model(name)
    assert (model.spec.format_version, model.spec.policy_type) == (1, policy_type)
    assert (model.spec.description.joint_names, model.spec.rate_hz) == (JOINT_NAMES, 50)
    assert model.spec.image_sizes == {"top": (120, 160)}
    save_checkpoint(model, tmp_path / "policy")
    saved = read_spec(tmp_path / "policy")
    assert saved == model.spec.model_copy(update={"format_version": 2})


@pytest.mark.parametrize("config", [ACT_CONFIG, FLOW_CONFIG], ids=["act", "flow"])
def test_the_model_gets_its_sizes_from_the_stored_description(tmp_path, config):
    group = {"name": "right", "joints": ["base", "elbow", "gripper"]}
    description = RobotDescription(groups=[group], rate_hz=30)
    save_checkpoint(create_tiny_model(config, ["top"], description), tmp_path / "policy")
    model = load_model(tmp_path / "policy")
    assert model.spec.description == description
    images = torch.zeros(1, 1, 24, 32, 3, dtype=torch.uint8)
    sampling_inputs = [values[None] for values in model.create_sampling_inputs(0)]
    assert model(torch.zeros(1, 3), images, *sampling_inputs).shape == (1, 10, 3)


def test_a_gripper_range_that_a_version_2_reader_would_ignore_needs_version_3(tmp_path):
    model = create_tiny_model()
    model.spec = model.spec.model_copy(update={"unnormalized_gripper_range": (0, 11.9)})
    save_checkpoint(model, tmp_path / "policy")
    assert read_spec(tmp_path / "policy").format_version == 3
