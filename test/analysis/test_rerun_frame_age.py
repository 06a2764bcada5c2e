"""A re-run checks frame ages against the limits that the bag's policy node used."""

import json
import shlex
import subprocess

import numpy as np
import pytest
from support.graph import ALOHA_ACT
from support.servers import CHUNK, FakeOpenpiServer, run_scripted_server
from support.synthetic_bags import (
    FIRST,
    RIG,
    create_frame,
    create_gray_jpeg,
    create_joint_state,
    create_status,
    create_trajectory,
    get_stamp_ns,
    write_bag,
)

from aloha_act.analysis.rerun import rerun_bag, summarize_comparisons
from aloha_act.bags.provenance import Provenance
from aloha_act.bags.reader import open_bag
from aloha_act.common.errors import UserError


def write_rollout(path, last_command_tick, **settings):
    """Write a bag with one frame of a 25 Hz camera on tick 0, and one chunk on tick 1."""
    settings |= {"weights_sha256": "", "engine": "a server", "threads": 1, "executor": "chunk"}
    messages = [
        (
            "settings",
            get_stamp_ns(0),
            create_status(get_stamp_ns(0), "", format_version=1, rig=RIG.model_dump_json()),
        ),
        ("policy/settings", get_stamp_ns(0), create_status(get_stamp_ns(0), "", **settings)),
        (
            "camera/top/image_raw/compressed",
            get_stamp_ns(0),
            create_frame(get_stamp_ns(0), create_gray_jpeg(0)),
        ),
    ]
    for tick in range(12):
        record = {"first_tick": FIRST, "frames": json.dumps({"top": get_stamp_ns(0)})}
        step = create_status(get_stamp_ns(tick), "", **record, arrived=[FIRST] * (tick == 1))
        messages += [
            (
                "follower/joint_states",
                get_stamp_ns(tick),
                create_joint_state(get_stamp_ns(tick), np.zeros(14)),
            )
        ]
        messages += [("policy/step", get_stamp_ns(tick), step)]
        if 1 <= tick <= last_command_tick:
            command = create_trajectory(get_stamp_ns(tick + 1), [CHUNK[tick + 1].astype(float)])
            messages += [("policy/command", get_stamp_ns(tick), command)]
    return write_bag(path, messages)


@pytest.mark.parametrize(
    ("settings", "last_command_tick"),
    [({}, 4), ({"max_frame_ages": '{"top": 0.12}'}, 6)],
    ids=["safety.max_age", "recorded limit"],
)
def test_the_commands_stop_on_the_recorded_tick(tmp_path, settings, last_command_tick):
    path = write_rollout(tmp_path / "bag", last_command_tick, **settings)
    with run_scripted_server(FakeOpenpiServer()) as address, open_bag(path) as bag:
        summary = summarize_comparisons(rerun_bag(bag, address, None, print))
    assert (summary["ticks"], summary["one_sided"], summary["incomplete"]) == (12, 0, 0)


@pytest.mark.parametrize("value", ["", "{}", "[]", '{"top": null}'])
def test_invalid_recorded_limits_are_an_error(tmp_path, value):
    path = write_rollout(tmp_path / "bag", 4, max_frame_ages=value)
    with open_bag(path) as bag, pytest.raises(UserError, match="'max_frame_ages'"):
        Provenance(bag)


def test_a_full_disk_under_the_csv_file_is_one_error(tmp_path):
    path = write_rollout(tmp_path / "bag", 4)
    command = f"trap '' XFSZ; ulimit -f 0; exec {shlex.join(ALOHA_ACT)} \"$@\""
    with run_scripted_server(FakeOpenpiServer()) as address:
        arguments = ["bag", "rerun", path, "--policy", address, "--csv", tmp_path / "a.csv"]
        result = subprocess.run(
            ["sh", "-c", command, "sh", *arguments], capture_output=True, text=True
        )
    assert result.returncode == 1 and result.stderr.endswith("a.csv: File too large\n")
    assert "Traceback" not in result.stderr
