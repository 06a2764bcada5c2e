import logging
import subprocess
import sys

import numpy as np
import pytest
import torch
from support.tiny_policy import ACT_CONFIG, FLOW_CONFIG, create_tiny_model

from aloha_act import load_policy
from aloha_act.inference.engines import openvino_compiler, selection
from aloha_act.inference.engines.base import CpuEngine, CudaEngine, optimize_for_inference
from aloha_act.inference.engines.calibration import calibrate_int8
from aloha_act.inference.engines.openvino_compiler import CompiledModel, ExportSource
from aloha_act.inference.engines.openvino_engine import OpenVinoEngine
from aloha_act.inference.engines.selection import (
    choose_engine,
    create_probe_inputs,
    list_engine_candidates,
)
from aloha_act.policies.checkpoint import load_model, save_checkpoint
from aloha_act.policies.model import ChunkModel
from aloha_act.policies.registry import POLICY_TYPES, PolicyType
from aloha_act.robot.description import JointGroup, RobotDescription

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture
def model():
    return optimize_for_inference(create_tiny_model())


def test_the_backbone_runs_only_for_changed_frames(model):
    runs = []
    model.observation.vision.backbone.register_forward_hook(lambda *_: runs.append(1))
    (qpos, frames), (other_qpos, other_frames) = create_probe_inputs(model, 2)
    engine = CpuEngine(model)
    first = engine(qpos, frames)
    moved = engine(other_qpos, [frame.copy() for frame in frames])
    assert len(runs) == 2
    assert not np.allclose(first, moved)
    engine(qpos, [frames[0], other_frames[1]])
    assert len(runs) == 3


def test_openvino_matches_torch_with_per_camera_weights(model):
    engine = OpenVinoEngine(model)
    for observation in create_probe_inputs(model, 3):
        np.testing.assert_allclose(engine(*observation), CpuEngine(model)(*observation), atol=1e-5)


def test_the_cpu_engines_use_each_cameras_backbone():
    architecture = ACT_CONFIG["architecture"] | {"backbone_per_camera": True}
    model = optimize_for_inference(create_tiny_model(ACT_CONFIG | {"architecture": architecture}))
    ((qpos, frames),) = create_probe_inputs(model, 1)
    inputs = torch.tensor(qpos)[None], torch.tensor(np.stack(frames))[None]
    expected = model(*inputs)[0]
    for engine in (CpuEngine(model), OpenVinoEngine(model)):
        np.testing.assert_allclose(engine(qpos, frames), expected, atol=1e-5)
    first, second = model.observation.vision.backbones
    second.load_state_dict(first.state_dict())
    assert (model(*inputs)[0] - expected).abs().max() > 1e-3


def test_a_small_model_runs_in_openvino_without_telemetry(tmp_path):
    save_checkpoint(create_tiny_model(), tmp_path / "policy")
    (home := tmp_path / "home").mkdir()
    environment = {"HOME": str(home), "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": ":".join(sys.path)}
    code = "import aloha_act, sys; print(aloha_act.load_policy(sys.argv[1], 'fp32').engine.name)"
    command = [sys.executable, "-c", code, tmp_path / "policy"]
    assert subprocess.check_output(command, env=environment, text=True) == "openvino fp32\n"
    # Its telemetry would write a client id and a counter to ~/intel before sending anything.
    assert {path.parent for path in home.rglob("*") if path.is_file()} == {
        home / ".cache/aloha_act"
    }


def create_biased_candidate(error):
    """Return an engine factory that adds `error` to each chunk."""

    def create_engine(model):
        def predict_chunk(qpos, frames):
            return CpuEngine(model)(qpos, frames) + error

        predict_chunk.name = "candidate"
        return predict_chunk

    return create_engine


@pytest.mark.parametrize(
    ("error", "chosen"),
    [
        (0.001, "candidate"),
        (0.002, "cpu fp32"),
        (np.eye(1, 140).reshape(10, 14) * 0.011, "cpu fp32"),
        (np.nan, "cpu fp32"),
    ],
)
def test_a_faster_engine_must_agree_with_float32(model, caplog, error, chosen):
    assert choose_engine(model, [create_biased_candidate(error)]).name == chosen
    assert ("Skipping candidate" in caplog.text) == (chosen != "candidate")


def test_an_engine_that_fails_to_start_is_skipped(model, caplog):
    def raise_out_of_memory(_):
        raise RuntimeError("out of memory")

    assert (
        choose_engine(model, [raise_out_of_memory, create_biased_candidate(0)]).name == "candidate"
    )
    assert "out of memory" in caplog.text


@needs_cuda
@pytest.mark.parametrize("shape", [ACT_CONFIG, FLOW_CONFIG], ids=["act", "flow"])
@pytest.mark.parametrize(("half", "tolerance"), [(False, 1e-5), (True, 2e-3)])
def test_the_cuda_graph_follows_each_new_observation(shape, half, tolerance):
    """Every second probe of a flow policy has a prefix, and so a backward pass."""
    model = optimize_for_inference(create_tiny_model(shape))
    engine, observations = CudaEngine(model, half), create_probe_inputs(model, 4)
    chunks = [engine(*observation) for observation in observations]
    expected = [CpuEngine(model)(*observation) for observation in observations]
    np.testing.assert_allclose(chunks, expected, atol=tolerance)


@needs_cuda
@pytest.mark.parametrize(("precision", "name"), [("auto", "cuda fp16"), ("fp32", "cuda fp32")])
def test_a_gpu_is_used(model, precision, name):
    assert choose_engine(model, list_engine_candidates(precision)).name == name


def test_only_auto_tries_bfloat16_and_only_where_the_cpu_has_it(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(selection, "has_cpu_bfloat16", lambda: False)
    assert list_engine_candidates("auto") == [OpenVinoEngine]
    monkeypatch.setattr(selection, "has_cpu_bfloat16", lambda: True)
    assert list_engine_candidates("fp32") == [OpenVinoEngine]
    *bfloat16_candidates, last = list_engine_candidates("auto")
    assert [candidate.keywords["bfloat16"] for candidate in bfloat16_candidates] == [
        ["vision", "encoder"],
        ["vision"],
    ]
    assert last is OpenVinoEngine


ONE_ARM = RobotDescription(
    groups=[JointGroup(name="left", joints=("waist", "elbow", "gripper"))], rate_hz=30
)


@pytest.mark.parametrize("shape", [ACT_CONFIG, FLOW_CONFIG], ids=["act", "flow"])
def test_the_cpu_engines_follow_the_description_and_each_camera_size(shape):
    sizes = {"top": (24, 32), "angle": (40, 16)}
    model = create_tiny_model(shape | {"image_size": sizes}, description=ONE_ARM)
    engines = CpuEngine(optimize_for_inference(model)), OpenVinoEngine(model)
    for qpos, frames, *sampling_inputs in create_probe_inputs(model, 2):
        assert [frame.shape[:2] for frame in frames] == [(24, 32), (40, 16)]
        padded = np.zeros((2, 40, 32, 3), np.uint8)
        padded[0, :24], padded[1, :, :16] = frames
        expected = model(*(torch.tensor(x)[None] for x in (qpos, padded, *sampling_inputs)))[0]
        assert expected.shape == (10, 3)
        for engine in engines:
            chunk = engine(qpos, frames, *sampling_inputs)
            np.testing.assert_allclose(chunk, expected.detach(), atol=1e-4)


class NoisyLinearModel(ChunkModel):
    """A third party's policy type, with a sampling input but no iterative sampler."""

    def __init__(self, spec):
        super().__init__(spec)
        self.head = torch.nn.Linear(spec.architecture.width, self.action_size)

    def create_sampling_inputs(self, seed, prefix=None):
        generator = torch.Generator().manual_seed(seed)
        return (torch.randn(self.spec.chunk_size, self.action_size, generator=generator),)

    def decode(self, encoded, positions, noise):
        return self.head(encoded.mean(dim=1, keepdim=True)) + noise

    def compute_loss(self, *inputs):
        raise NotImplementedError


class UnexportableModel(NoisyLinearModel):
    def decode(self, encoded, positions, noise):
        chunk = super().decode(encoded, positions, noise)
        return chunk if chunk.sum() > 0 else -chunk  # `torch.export` rejects this branch


@pytest.mark.parametrize(
    ("model_class", "engine_name"),
    [(NoisyLinearModel, "openvino fp32"), (UnexportableModel, "cpu fp32")],
)
def test_a_third_party_policy_type_runs(tmp_path, monkeypatch, caplog, model_class, engine_name):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    policy_type = PolicyType(f"{__name__}:{model_class.__name__}")
    monkeypatch.setitem(POLICY_TYPES._entries, model_class.__name__, policy_type)
    model = create_tiny_model(ACT_CONFIG | {"policy_type": model_class.__name__})
    save_checkpoint(model, tmp_path)
    policy = load_policy(tmp_path, "fp32")
    assert policy.engine.name == engine_name
    assert ("Skipping an engine" in caplog.text) == (engine_name == "cpu fp32")
    qpos, frames, noise = create_probe_inputs(model, 2)[1]
    expected = model(*(torch.tensor(np.array(x))[None] for x in (qpos, frames, noise)))[0]
    chunk = policy.predict(qpos, dict(zip(model.spec.cameras, frames, strict=True)), seed=1)
    np.testing.assert_allclose(chunk, expected.detach(), atol=1e-5)


@pytest.fixture(scope="module")
def calibrated_checkpoint(tmp_path_factory):
    save_checkpoint(create_tiny_model(), directory := tmp_path_factory.mktemp("calibrated"))
    model = optimize_for_inference(load_model(directory))
    samples = create_probe_inputs(model, 2)
    calibrate_int8(model, directory, samples, samples)
    return directory


@pytest.mark.parametrize("precision", ["auto", "fp32", "int8"])
@pytest.mark.parametrize("stage", ["import", "export", "compilation"])
def test_an_openvino_failure_falls_back_to_torch(
    calibrated_checkpoint, model, tmp_path, monkeypatch, caplog, stage, precision
):
    def raise_error(*_, **__):
        raise RuntimeError(f"failed {stage}")

    monkeypatch.setenv("ALOHA_ACT_CACHE", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    if stage == "import":
        monkeypatch.setitem(sys.modules, "openvino", None)
        openvino_compiler._get_core.cache_clear()
    elif stage == "export":
        monkeypatch.setattr(torch.export, "export", raise_error)
    else:
        monkeypatch.setattr(type(openvino_compiler._get_core()), "compile_model", raise_error)
    policy = load_policy(calibrated_checkpoint, precision)
    assert policy.engine.name == "cpu fp32"
    assert any(r.levelno == logging.WARNING and stage in r.getMessage() for r in caplog.records)
    (probe,) = create_probe_inputs(model, 1)
    np.testing.assert_allclose(policy.engine(*probe), CpuEngine(model)(*probe), atol=1e-6)


def test_a_failed_conversion_is_logged_and_leaves_the_log_level_unchanged(model, caplog):
    def create_engine(model):
        source = ExportSource(torch.special.bessel_j0, [torch.ones(3)])  # OpenVINO lacks it
        return CompiledModel(model.spec, "unsupported", lambda: source)

    level = logging.getLogger().level
    assert choose_engine(model, [create_engine]).name == "cpu fp32"
    assert "OpConversionFailure" in caplog.text and logging.getLogger().level == level
