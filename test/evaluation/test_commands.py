import json
import shutil

import pytest
from support.graph import run_cli

from aloha_act import open_episode
from aloha_act.policies.spec import get_checkpoint_path


def test_collect_keeps_successes_and_continues_with_unused_seeds(tmp_path):
    for episodes in ("2", "1"):
        assert (
            run_cli("collect", tmp_path, "--episodes", episodes, "--cameras", "top").returncode == 0
        )
    other_task = run_cli("collect", tmp_path, "--task", "insertion")
    assert "holds episodes of transfer_cube, not insertion" in other_task.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        f"episode_{index}.hdf5" for index in range(3)
    ]
    for index in range(3):
        with open_episode(tmp_path / f"episode_{index}.hdf5") as episode:
            assert (episode.seed, episode.outcome, len(episode)) == (index, "success", 400)
            assert episode.image("top", 399).shape == (120, 160, 3)
    assert run_cli("episodes", "list", tmp_path).stdout.count("8.0 s, success") == 3


@pytest.mark.parametrize("arguments", ["example", "example-flow --delay 15 --ticks 600"])
def test_the_examples_transfer_the_cube(arguments):
    result = run_cli("eval", *arguments.split(), "--episodes", "4", "--json")
    summary = json.loads(result.stdout)
    assert summary["success_rate"] >= summary["held_rate"] >= 0.75


def test_a_policy_is_evaluated_on_its_training_task(tmp_path):
    spec_file = shutil.copytree(get_checkpoint_path("example"), tmp_path / "policy") / "policy.json"
    spec = json.loads(spec_file.read_text())
    spec["training"]["task"] = "insertion"
    spec_file.write_text(json.dumps(spec))
    result = run_cli("eval", spec_file.parent, "--episodes", 1, "--ticks", 2, "--json")
    assert json.loads(result.stdout)["task"] == "insertion"


def test_an_invalid_option_prints_a_one_line_error(tmp_path):
    result = run_cli("collect", tmp_path, "--cameras", "tpo")
    assert result.returncode == 1
    assert result.stderr == (
        "error: unknown simulated camera 'tpo'; "
        "valid choices: top, angle, left_wrist, right_wrist\n"
    )
