import numpy as np
import pytest
from support.tiny_policy import FLOW_CONFIG, create_observation, create_tiny_model

from aloha_act.common.images import encode_jpeg
from aloha_act.inference.compatibility import list_training_differences
from aloha_act.inference.engines.base import CpuEngine
from aloha_act.inference.predictor import Predictor
from aloha_act.inference.resampling import Resampler
from aloha_act.policies.checkpoint import save_checkpoint
from aloha_act.policies.chunk import InferenceRequest, Prefix
from aloha_act.robot.description import ALOHA_DESCRIPTION
from aloha_act.robot.rig import load_rig
from aloha_act.robot.state import FollowerState, Frame, Observation

SPEEDS = np.linspace(-1, 1, 14)  # rad/s


def create_ramp(row_count, rate_hz):
    return np.outer(np.arange(row_count) / rate_hz, SPEEDS)


@pytest.mark.parametrize(
    ("source_hz", "target_hz", "source_row_count", "expected_row_count"),
    [(30, 50, 100, 166), (50, 30, 100, 60), (12.5, 50, 3, 9), (30, 50, 1, 1), (30, 50, 0, 0)],
)
def test_resampling_preserves_speed(source_hz, target_hz, source_row_count, expected_row_count):
    resampler = Resampler(source_hz, target_hz)
    actions = resampler.resample_actions(create_ramp(source_row_count, source_hz))
    np.testing.assert_allclose(actions, create_ramp(expected_row_count, target_hz), atol=1e-12)
    assert resampler.count_rows(source_row_count) == expected_row_count


def test_equal_rates_return_the_same_objects():
    resampler, prefix = Resampler(50, 50.0), Prefix(create_ramp(5, 50), 2)
    assert resampler.resample_actions(prefix.actions) is prefix.actions
    assert resampler.resample_prefix(prefix) is prefix


@pytest.mark.parametrize(
    ("row_count", "delay_ticks", "expected"),
    [(20, 0, (12, 0)), (20, 1, (12, 1)), (20, 6, (12, 4)), (20, 7, (12, 5)), (7, 7, (4, 4))],
)
def test_a_prefix_delay_covers_the_frozen_rows_within_the_prefix(row_count, delay_ticks, expected):
    prefix = Resampler(50, 30).resample_prefix(Prefix(create_ramp(row_count, 50), delay_ticks))
    assert (len(prefix.actions), prefix.delay_ticks) == expected


def test_a_30_hz_flow_policy_continues_a_prefix_at_50_hz(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "aloha_act.inference.policy.choose_engine", lambda model, _: CpuEngine(model)
    )
    description = ALOHA_DESCRIPTION.model_copy(update={"rate_hz": 30})
    config = FLOW_CONFIG | {"flow": {"max_trained_delay": 5}}
    save_checkpoint(create_tiny_model(config, ["top"], description), tmp_path / "policy")
    predictor = Predictor(tmp_path / "policy", rig := load_rig("sim"), 1)
    qpos, images = create_observation(0)
    frames = {"top": Frame(0, encode_jpeg(images["top"], 85))}
    observation = Observation(FollowerState(0, qpos, qpos, qpos, 0), frames)

    prefix = Prefix(create_ramp(12, 50), 5)
    actions = predictor.predict(InferenceRequest(observation, prefix)).actions
    assert len(actions) == predictor.chunk_size == 16  # 10 rows at 30 Hz span 0.3 s
    np.testing.assert_allclose(actions[:5], prefix.actions[:5], atol=1e-5)
    assert np.abs(actions[6] - prefix.actions[6]).max() > 0.01
    assert any("30 Hz" in notice for notice in list_training_differences(predictor.spec, rig))
