import json
import subprocess
import sys

import numpy as np
import pytest
from support.demonstrations import create_frame, record_episode, write_recipe
from support.entry_points import install_entry_points
from support.tiny_policy import ACT_CONFIG, create_tiny_model

from aloha_act import load_policy
from aloha_act.common.errors import UserError
from aloha_act.policies.checkpoint import load_model, save_checkpoint
from aloha_act.policies.registry import POLICY_TYPES
from aloha_act.policies.spec import read_spec
from aloha_act.training.job import TrainingRequest
from aloha_act.training.recipe import load_recipe
from aloha_act.training.train import train_policy


@pytest.fixture(autouse=True)
def install_linear_type(tmp_path, monkeypatch):
    monkeypatch.setattr(POLICY_TYPES, "_entries", dict(POLICY_TYPES._entries))
    targets = {"linear": "support.linear_policy_type:LINEAR"}
    install_entry_points(monkeypatch, tmp_path / "site", "aloha_act.policy_types", targets)


def test_an_installed_type_trains_and_loads_with_its_own_settings(tmp_path, caplog):
    (dataset_directory := tmp_path / "data").mkdir()
    for index in range(2):
        record_episode(
            dataset_directory / f"episode_{index}.hdf5", 30, 0.001 * index, cameras=["top"]
        )
    settings = {"bias": False, "loss": {"power": 2}}
    recipe = write_recipe(tmp_path, linear=settings, steps=100, backbone_learning_rate=0)
    result = train_policy(TrainingRequest(dataset_directory, recipe), tmp_path / "policy")
    assert result.error.policy < result.error.baseline / 3
    stored = json.loads((tmp_path / "policy" / "policy.json").read_text())
    assert (stored["policy_type"], stored["linear"]) == ("linear", settings)
    assert load_model(tmp_path / "policy").head.bias is None
    policy = load_policy(tmp_path / "policy", "fp32")
    chunk = policy.predict(np.full(14, 12), {"top": create_frame(12)})
    np.testing.assert_allclose(chunk.mean(axis=1), np.arange(12, 22), atol=2)
    assert "Skipping" not in caplog.text


def test_another_process_reads_its_spec_without_torch_and_ignores_unknown_keys(tmp_path):
    save_checkpoint(create_tiny_model(ACT_CONFIG | {"policy_type": "linear"}), tmp_path / "policy")
    path = tmp_path / "policy" / "policy.json"
    section = {"added": 1, "loss": {"added": 1, "power": 3}}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"linear": section}))
    code = (
        "import sys; from aloha_act.policies.spec import read_spec; "
        "assert read_spec(sys.argv[1]).policy_settings.loss.power == 3; "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, path.parent], check=True)


def test_a_checkpoint_cannot_name_a_module_to_import(tmp_path, monkeypatch):
    (tmp_path / "not_installed.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    save_checkpoint(create_tiny_model(), tmp_path / "policy")
    path = tmp_path / "policy" / "policy.json"
    path.write_text(path.read_text().replace('"act"', '"not_installed:Model"'))
    with pytest.raises(UserError, match=r"unknown policy type 'not_installed:Model'.*flow, linear"):
        read_spec(path.parent)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("steps: 1", "act"), ("flow: null", "act"), ("linear: {}", "linear")],
)
def test_a_section_selects_the_type(tmp_path, text, expected):
    (path := tmp_path / "recipe.yaml").write_text(text)
    assert load_recipe(path).policy_type == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("architecture:\n  added: 1", "line 2: architecture: unknown setting 'added'"),
        ("linear:\n  loss:\n    added: 1", "line 3: linear.loss: unknown setting 'added'"),
        ("flow:\n  steps: 0", "line 2: flow.steps: "),
        ("flow: true", "line 1: flow: "),
        ("added: {}", "line 1: unknown setting 'added'"),
        ("linear: {}\nflow: {}", "line 2: unknown setting 'flow'"),
        ("policy_type: act\nflow: {}", "line 2: unknown setting 'flow'"),
    ],
)
def test_a_recipe_is_strict_at_every_depth(tmp_path, text, message):
    (path := tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_recipe(path)
