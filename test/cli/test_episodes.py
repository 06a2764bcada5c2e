import json

import pytest
from support.episode_variants import create_motion, write_legacy
from typer.testing import CliRunner

from aloha_act.cli.episodes import app
from aloha_act.common.errors import UserError


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_a_review_from_check_to_export(tmp_path):
    data, motion = tmp_path / "data", create_motion(100, idle=60)
    idle = write_legacy(data / "episode_0.hdf5", 100, action=motion, qpos=motion)
    (corrupt := data / "episode_1.hdf5").write_text("not HDF5")
    (data / "stats.hdf5").touch()

    result = run_command("check", data, "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 1 and report["strays"] == [str(data / "stats.hdf5")]
    assert [e["findings"][0]["kind"] for e in report["episodes"]] == ["damaged", "idle lead-in"]
    assert f"{corrupt}\n  damaged: cannot be read as HDF5" in run_command("check", data).stdout

    with pytest.raises(UserError, match=r"episode_1\.hdf5: cannot be read"):
        run_command("trim", corrupt, idle, "--idle")  # continues after the error
    run_command("reject", corrupt, "--reason", "bad copy")
    result = run_command("check", data)
    assert result.exit_code == 0 and "1 clean, 0 to review, 1 that training skips" in result.stdout
    listed = run_command("list", data).stdout
    assert f"{idle}: 0.8 s, kept, trimmed" in listed and "rejected: bad copy" in listed
    assert "1 of 2: ALOHA, raw frames; cameras: cam_high" in listed

    exported = run_command(
        "export", data, tmp_path / "act", "--format", "act", "--cameras", "cam_high"
    )
    assert "num_episodes 1, episode_len 4" in exported.stdout and "['cam_high']" in exported.stdout
    run_command("restore", data)
    assert json.loads(run_command("list", data, "--json").stdout)["episodes"][0]["rows"] == 100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["reject"], "name each"),
        (["trim"], "either --idle"),
        (["trim", "--idle", "--end", "1"], "either --idle"),
        (["video"], "is a directory, expected an episode file"),
        (["list"], "holds no episode"),
    ],
)
def test_a_wrong_request_is_refused(tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        run_command(*arguments, tmp_path)
