import math
import sys

import pytest
from support.entry_points import install_entry_points

from aloha_act.common.errors import UserError
from aloha_act.common.registry import Registry

GROUP = "aloha_act.test_constants"


@pytest.fixture
def registry():
    return Registry("constant", GROUP, {"e": math.e})


def test_register_adds_an_entry_and_rejects_a_duplicate_name(registry):
    registry.register("tau", math.tau)
    assert dict(registry) == {"e": math.e, "tau": math.tau}
    with pytest.raises(ValueError, match="'e' is already registered"):
        registry.register("e", math.pi)


def test_an_entry_point_is_imported_only_on_lookup(registry, tmp_path, monkeypatch):
    install_entry_points(monkeypatch, tmp_path, GROUP, {"pi": "math:pi", "broken": "absent:value"})
    assert list(registry) == ["e", "broken", "pi"]
    assert registry.get_entry("pi") == math.pi
    with pytest.raises(UserError, match="cannot load constant 'broken' from 'absent:value'"):
        registry.get_entry("broken")


def test_a_name_is_never_imported_as_a_module(registry, tmp_path, monkeypatch):
    (tmp_path / "unregistered.py").write_text("value = 1")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match="valid choices: e"):
        registry.get_entry("unregistered:value")
    assert "unregistered" not in sys.modules
