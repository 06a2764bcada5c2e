import pytest

from aloha_act.common.errors import UserError
from aloha_act.hardware.calibration.rig_file import RigEditor
from aloha_act.robot.rig import get_rig_path

KEY_PATH = "safety", "table_height"
RIG = get_rig_path("aloha1").read_text()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (RIG, RIG.replace("\nfollowers:", "\nsafety: {table_height: -0.02}\nfollowers:")),
        (RIG + "safety: {}", RIG + "safety: {table_height: -0.02}"),
        (RIG + "safety: {max_age: 0.1}", RIG + "safety: {table_height: -0.02, max_age: 0.1}"),
        (
            RIG + "safety:\n   max_age: 0.1",
            RIG + "safety:\n   table_height: -0.02\n   max_age: 0.1",
        ),
        (RIG + "safety:\n  table_height: 0 # m", RIG + "safety:\n  table_height: -0.02 # m"),
    ],
    ids=["no section", "empty section", "flow style", "block style", "existing key"],
)
def test_a_value_is_added_or_replaced_in_the_style_of_the_file(tmp_path, before, after, newline):
    (path := tmp_path / "rig.yaml").write_text(before, newline=newline)
    RigEditor(path, None, [KEY_PATH]).save({KEY_PATH: -0.02})
    assert path.read_bytes() == after.replace("\n", newline).encode()


def test_an_invalid_result_does_not_replace_the_file(tmp_path):
    (path := tmp_path / "rig.yaml").write_text(RIG)
    with pytest.raises(UserError, match="table_height"):
        RigEditor(path, None, [KEY_PATH]).save({KEY_PATH: float("nan")})
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], RIG)
