"""The rate of a LeRobot checkpoint, from its training config or the dataset that this names."""

import json

import huggingface_hub
import pytest

from aloha_act.common.errors import UserError
from aloha_act.policies.importers.lerobot_rate import find_rate


def write_json(path, **values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(values))


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """An empty checkpoint directory. tmp_path/hub replaces the Hub, by revision."""

    def download_file(repo_id, filename, repo_type, revision):
        path = tmp_path / "hub" / repo_type / repo_id / (revision or "main") / filename
        if not path.exists():
            raise ConnectionError
        return str(path)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path / "cache"))
    (path := tmp_path / "outputs" / "pretrained_model").mkdir(parents=True)
    return path


@pytest.mark.parametrize(
    ("dataset", "location"),
    [
        ({"root": "{tmp_path}/data"}, "data"),
        ({"root": "relative/data"}, "relative/data"),
        ({"root": "{tmp_path}/data", "subfolder": "towel"}, "data/towel"),
        ({"root": None}, "cache/lab/towel"),
        ({"root": "{tmp_path}/deleted"}, "hub/dataset/lab/towel/main"),
        ({"revision": "v2.1"}, "hub/dataset/lab/towel/v2.1"),
    ],
)
def test_the_datasets_fps_precedes_the_environments(tmp_path, directory, dataset, location):
    dataset = {key: value and value.format(tmp_path=tmp_path) for key, value in dataset.items()}
    dataset["repo_id"] = "lab/towel"
    write_json(directory / "train_config.json", dataset=dataset, env={"fps": 50})
    write_json(tmp_path / location / "meta/info.json", fps=30)
    assert find_rate(directory).hz == 30


def test_the_environments_fps_is_the_fallback(directory):
    write_json(directory / "train_config.json", dataset={"repo_id": "lab/towel"}, env={"fps": 25})
    assert find_rate(directory).hz == 25


def test_a_hydra_config_of_2024_states_the_rate(directory):
    (directory / "config.yaml").write_text("fps: 30\nenv:\n  fps: ${fps}\n")
    assert find_rate(directory).hz == 30


def test_an_unreachable_dataset_is_named(directory):
    write_json(directory / "train_config.json", dataset={"repo_id": "lab/towel"}, env=None)
    with pytest.raises(UserError, match=r"dataset lab/towel .* --rate HZ"):
        find_rate(directory)


def test_datasets_of_different_rates_are_rejected(tmp_path, directory):
    write_json(directory / "train_config.json", dataset={"repo_id": ["lab/a", "lab/b"]})
    write_json(tmp_path / "cache/lab/a/meta/info.json", fps=30)
    write_json(tmp_path / "cache/lab/b/meta/info.json", fps=50)
    with pytest.raises(UserError, match=r"30 Hz in .*, 50 Hz in .* --rate HZ"):
        find_rate(directory)
