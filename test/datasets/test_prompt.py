import h5py
import pyarrow.parquet as pq
import pytest
from support.episode_variants import write_legacy
from support.streams import Streams
from typer.testing import CliRunner

from aloha_act.bringup.launch_plan import build_launch_plan
from aloha_act.cli.episodes import app
from aloha_act.common.errors import UserError
from aloha_act.datasets.directory import EpisodeDirectory
from aloha_act.datasets.reader import open_episode

PROMPT = 'öffne den Becher, "langsam"'


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def read_prompt(path):
    with open_episode(path) as episode:
        return episode.prompt


def test_the_launch_argument_is_stored_with_a_recorded_episode(tmp_path):
    plan = build_launch_plan("teleop", {"dataset": str(tmp_path), "prompt": PROMPT})
    recorder = next(process for process in plan.processes if process.name == "recorder")
    with EpisodeDirectory(tmp_path) as directory:
        streams = Streams(directory, prompt=recorder.parameters["prompt"])
        assert read_prompt(streams.record_episode(10).keep_episode()) == PROMPT


def test_an_annotation_overrides_the_stored_prompt_and_leaves_the_file_unchanged(tmp_path):
    path = write_legacy(tmp_path / "episode_0.hdf5")
    assert read_prompt(path) == ""
    with h5py.File(path, "a") as file:
        file.attrs["task_description"] = "fold the towel"
    assert read_prompt(path) == "fold the towel"
    content = path.read_bytes()
    run_command("annotate", tmp_path, "--prompt", PROMPT)
    run_command("reject", path)
    run_command("restore", path)
    assert read_prompt(path) == PROMPT
    run_command("annotate", path, "--prompt", "")
    assert read_prompt(path) == "" and path.read_bytes() == content


@pytest.mark.parametrize("prompt", ["a\0b", "\udcff", "a" * 5000], ids=["null", "bytes", "long"])
def test_an_invalid_prompt_is_rejected(tmp_path, prompt):
    path = write_legacy(tmp_path / "episode_0.hdf5")
    with pytest.raises(UserError, match="prompt"):
        run_command("annotate", path, "--prompt", prompt)


def test_exports_carry_the_prompt_of_each_episode(tmp_path):
    data = tmp_path / "cups"
    paths = [write_legacy(data / f"episode_{index}.hdf5", 4 + index) for index in range(3)]
    run_command("annotate", paths[0], paths[2], "--prompt", PROMPT)
    run_command("export", data, tmp_path / "act", "--format", "act")
    assert [read_prompt(tmp_path / "act" / path.name) for path in paths] == [PROMPT, "", PROMPT]

    run_command("export", data, output := tmp_path / "lerobot", "--format", "lerobot")
    tasks = pq.read_table(output / "meta/tasks.parquet").to_pydict()
    assert tasks == {"task_index": [0, 1], "task": [PROMPT, "cups"]}
    task_indices = pq.read_table(output / "data")["task_index"].to_pylist()
    assert task_indices == [0] * 4 + [1] * 5 + [0] * 6
