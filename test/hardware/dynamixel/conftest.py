import pytest
from support.virtual_arm import VirtualArm


@pytest.fixture
def follower(tmp_path):
    with VirtualArm(tmp_path / "follower") as arm:
        yield arm


@pytest.fixture
def leader(tmp_path):
    with VirtualArm(tmp_path / "leader", "leader") as arm:
        yield arm
