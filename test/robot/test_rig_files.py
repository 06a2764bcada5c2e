import re

import pytest

from aloha_act.common.errors import UserError
from aloha_act.hardware.calibration.rig_file import RigEditor
from aloha_act.robot.rig import get_rig_path, load_rig

SIM = get_rig_path("sim").read_text()
REAL = get_rig_path("aloha1").read_text()
ONE_XS_SDK = "interbotix\n    robot_model: vx300s\n    robot_name: arm"


def load_rig_text(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "my rig.yaml"
    path.write_bytes(text.encode(encoding))
    return load_rig(path)


def create_alias_expansion(pattern):
    return "0: &0 {a: b}\n" + "".join(f"{n + 1}: &{n + 1} {pattern.format(n)}\n" for n in range(40))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    assert load_rig_text(tmp_path, SIM.replace("\n", "\r\n"), encoding) == load_rig("sim")


def test_numbers_and_serials_keep_their_meaning(tmp_path):
    text = SIM + "  extra: {driver: realsense, serial: 012345670}\nsafety: {max_age: 1e-1}\n"
    rig = load_rig_text(tmp_path, text)
    assert rig.cameras["extra"].serial == "012345670"
    assert rig.safety.max_age == 0.1


def test_another_encoding_is_named_with_its_line(tmp_path):
    with pytest.raises(UserError, match="line 20: this is not plain text in UTF-8"):
        load_rig_text(tmp_path, SIM + "# 70 °C", "cp1252")


def test_null_omits_a_setting_and_a_tilde_expands_to_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    camera = "  new: {driver: v4l2, device: ~/my cam, focus: ~}\n"
    rig = load_rig_text(tmp_path, SIM + camera + "pedal: null")
    new = rig.cameras["new"]
    assert (new.device, new.focus, rig.pedal) == ("/home/me/my cam", None, None)


def test_explicit_keys_and_earlier_merges_override_a_merge(tmp_path):
    cameras = """\
  a: &a {driver: sim, view: top, width: 32}
  b: &b {view: angle, <<: *a, height: 24}
  c: {<<: [*a, *b]}
"""
    rig = load_rig_text(tmp_path, SIM + cameras)
    found = [(c.view, c.width, c.height) for c in map(rig.cameras.get, "abc")]
    assert found == [("top", 32, 480), ("angle", 32, 24), ("top", 32, 24)]


def test_calibrating_keeps_a_file_in_utf_16_with_merges(tmp_path):
    text = get_rig_path("aloha2").read_text().replace("  left:\n", "  left: &arm\n", 1)
    text = text.replace("  right:\n    driver: dynamixel", "  right:\n    <<: *arm")
    load_rig_text(tmp_path, text, "utf-16")
    path = tmp_path / "my rig.yaml"
    gripper = ("followers", "right", "gripper")
    values = {(*gripper, "closed"): 0.5, (*gripper, "open"): 1.6214}
    RigEditor(path, None, values).save(values)
    old = "follower_right\n    gripper: {closed: 0.6197"
    assert path.read_bytes() == text.replace(old, old[:-6] + "0.5").encode("utf-16")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SIM + "safety: {max_sped: 2}", "unknown setting 'max_sped'; valid choices: max_speed,"),
        (SIM.replace("followers:", "folowers:"), "'folowers'; valid choices: followers, leaders"),
        (SIM.replace("view: top", "view: side"), "'top', 'angle'.*not 'side'"),
        (SIM + "safety: {max_speed: 31.4}", "safety.max_speed: .* less than or equal to 6.28"),
        (SIM + "safety: {table_height: nan}", "table_height: .* finite"),
        (SIM + "  top: {driver: sim, view: angle}", "line 20: 'top' is given twice"),
        (SIM + "safety:\n  max_age: 0.1\n  max_sped: 2", "line 22: safety: unknown setting"),
        (SIM + "  new:\n    driver: sim\n    view: side", "line 22: cameras.new.sim.view"),
        (
            SIM + "  new:\n    view: top\n    driver: smi",
            "line 22: .*unknown driver 'smi'; valid choices: sim, v4l2,",
        ),
        (SIM + "  new: {view: top}", "line 20: cameras.new: 'driver' is missing"),
        (SIM + "# 70\xa0C\nsafety:\xa0{max_age: 0.1}", "line 21: no-break space"),
        (SIM + "safety:\n\xa0\xa0max_age: 0.1", "line 21: no-break space"),
        (SIM + "  new:\n    driver: sim", "line 20: .*view: Field required"),
        (SIM + "safety:\n  max_age:", "line 21: 'max_age' has no value"),
        (SIM + "safety:\n  max_age: null", "line 21: safety.max_age: .*valid number"),
        (SIM + "safety:\n\tmax_age: 0.1", "line 21: YAML allows no tab"),
        (SIM + "safety: *nothing", "line 20: found undefined alias"),
        (SIM + "safety: {<<: 3}", "line 20: the value of '<<' must be a mapping"),
        ("a: &a [*a]", "is recursive"),
        (create_alias_expansion("[*{0}, *{0}]"), "10000 keys and values at most"),
        (create_alias_expansion("{{<<: [*{0}, *{0}]}}"), "10000 keys and values at most"),
        (SIM.replace("simulation:\n  task: transfer_cube", ""), "needs a 'simulation' section"),
        (REAL.replace("radius: 0.022", "radius: 22"), "horn_radius: .* less than 0.1"),
        (
            REAL.replace("radius: 0.022", "radius: 0.04"),
            "link_length is 0.036, expected at least horn_radius",
        ),
        (re.sub(r"dynamixel\s+port: .*", ONE_XS_SDK, REAL), "two arms have the robot_name 'arm'"),
        ("cameras: [", "line 1"),
        ("cameras: {}", "followers: Field required"),
        ("# only a comment", "the file is empty"),
        ("#" * 2_000_000, "at most"),
    ],
    ids=lambda value: value[-25:],
)
def test_an_invalid_file_is_rejected_with_its_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=f"my rig.yaml.*{message}"):
        load_rig_text(tmp_path, text)


def test_an_unknown_rig_lists_the_bundled_rigs():
    with pytest.raises(UserError, match="aloha1, aloha2, sim, virtual"):
        load_rig("simm")


def test_a_driver_may_be_typed_in_any_letter_case(tmp_path):
    text = REAL.replace("driver: dynamixel", "driver: DYNAMIXEL").replace(": v4l2", ": V4L2")
    assert "DYNAMIXEL" in text and "V4L2" in text
    (path := tmp_path / "rig.yaml").write_text(text)
    assert load_rig(path) == load_rig("aloha1")
