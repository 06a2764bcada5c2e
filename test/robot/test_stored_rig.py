"""Rigs embedded in episodes and bags, which another version may have written."""

import json

import pytest
from support.constants import START_POSE

from aloha_act.robot.rig import PedalSettings, Rig, load_rig, parse_stored_rig

PEDAL = PedalSettings(device="/dev/input/pedal", switches={"stop": 30})
RIG = load_rig("aloha2").model_copy(update={"pedal": PEDAL})


@pytest.mark.parametrize(
    "section_path",
    [
        (),
        ("safety",),
        ("followers",),
        ("followers", "left"),
        ("leaders", "right", "gripper"),
        ("cameras", "cam_high"),
        ("geometry", "bases"),
        ("geometry", "bases", "left"),
        ("pedal", "switches"),
    ],
    ids=".".join,
)
def test_an_unknown_key_is_ignored_only_in_a_stored_rig(section_path):
    section = values = RIG.model_dump(mode="json")
    for key in section_path:
        section = section[key]
    section["added_later"] = 1
    assert parse_stored_rig(json.dumps(values)) == RIG
    with pytest.raises(ValueError, match="added_later"):
        Rig.model_validate(values)


def test_a_stored_rig_may_name_a_model_that_is_not_installed():
    values = RIG.model_dump(mode="json")
    values["followers"]["model"] = "arms/custom.yaml"
    assert parse_stored_rig(json.dumps(values)).followers.model == "arms/custom.yaml"


def test_a_stored_rig_without_models_or_a_rate_gets_alohas():
    excluded = {"followers": {"model"}, "leaders": {"model"}, "rate_hz": True, "start_pose": True}
    rig = parse_stored_rig(RIG.model_dump_json(exclude=excluded))
    assert (rig.followers.model, rig.leaders.model) == ("viperx_300", "widowx_250")
    assert (rig.rate_hz, rig.start_pose) == (50, START_POSE)


def test_an_invalid_value_in_a_stored_rig_is_rejected():
    values = RIG.model_dump(mode="json")
    values["safety"]["max_speed"] = -1
    with pytest.raises(ValueError, match="max_speed"):
        parse_stored_rig(json.dumps(values))
