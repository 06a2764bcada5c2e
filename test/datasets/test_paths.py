"""Symbolic links, names that are not UTF-8, and the temporary directories of exports."""

import io
import os
import sys

import pytest
from support.episode_variants import create_image, write_legacy

from aloha_act.cli.main import main
from aloha_act.common.filesystem import atomic_write
from aloha_act.common.video import open_video, write_mp4
from aloha_act.datasets.annotations import read_annotations
from aloha_act.datasets.export.directory import export_dataset
from aloha_act.datasets.review import reject_episode, restore_episode, trim_episode

LATIN_1_NAME = os.fsdecode(b"caf\xe9")


@pytest.fixture
def path(tmp_path):
    return write_legacy(tmp_path / "data" / "episode_0.hdf5")


@pytest.fixture
def link(path, tmp_path):
    (tmp_path / "links").mkdir()
    (link := tmp_path / "links" / "episode_5.hdf5").symlink_to("../data/episode_0.hdf5")
    return link


def test_a_rejected_episode_is_not_exported_through_a_link(path, link, tmp_path):
    write_legacy(link.with_name("episode_6.hdf5"))
    reject_episode(path, "dropped")
    assert export_dataset(link.parent, tmp_path / "export", "act", print) == 1
    assert restore_episode(link) and not read_annotations(path).rejected
    reject_episode(link, "blurred")
    assert read_annotations(path).rejected == "blurred"


def test_a_sidecar_beside_a_link_keeps_the_rejection_of_the_target(path, link):
    trim_episode(path, start_s=0.04)
    path.with_suffix(".marks.json").rename(link.with_suffix(".marks.json"))
    reject_episode(path, "dropped")
    annotations = read_annotations(link)
    assert (annotations.rejected, annotations.trim) == ("dropped", (2, 6))


def test_a_video_is_written_in_a_directory_that_is_not_utf_8(tmp_path):
    write_mp4(path := tmp_path / LATIN_1_NAME / "video.mp4", create_image, 3, 50)
    assert open_video(path).read()[0] and not path.is_symlink()


def test_a_lerobot_export_accepts_directories_that_are_not_utf_8(tmp_path):
    pytest.importorskip("av")
    parquet = pytest.importorskip("pyarrow.parquet")
    path = write_legacy(tmp_path / LATIN_1_NAME / "episode_0.hdf5", cameras=["top"])
    export_dataset(path.parent, output := tmp_path / f"{LATIN_1_NAME}_v3", "lerobot", print)
    tasks = parquet.read_table(io.BytesIO((output / "meta/tasks.parquet").read_bytes()))
    assert tasks["task"].to_pylist() == ["caf\N{REPLACEMENT CHARACTER}"]


def test_list_escapes_a_reason_on_an_ascii_terminal(path, monkeypatch):
    reject_episode(path, "zu spät")
    stdout = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", stdout)
    monkeypatch.setattr(sys, "argv", ["aloha-act", "episodes", "list", str(path)])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert rb"zu sp\xe4t" in stdout.buffer.getvalue()


def test_an_export_removes_only_the_directory_of_its_killed_predecessor(path, tmp_path):
    killed, unrelated = tmp_path / ".unfinished-a" / "export", tmp_path / ".unfinished-b" / "other"
    for directory in (killed, unrelated):
        directory.mkdir(parents=True)
    output = tmp_path / "export"
    with atomic_write(output) as running:
        running.mkdir()
        export_dataset(path.parent, output, "act", print)
        assert running.exists() and unrelated.exists() and not killed.parent.exists()
        output.rename(tmp_path / "finished")
