import numpy as np
import torch
from support.tiny_policy import ACT_CONFIG, create_tiny_model

from aloha_act.inference.engines import int8
from aloha_act.inference.engines.base import optimize_for_inference
from aloha_act.inference.engines.int8 import measure_activations, quantize_model
from aloha_act.inference.engines.selection import create_probe_inputs


def test_quantization_is_equal_with_and_without_vnni(monkeypatch):
    exact = optimize_for_inference(create_tiny_model())
    inputs = [
        torch.tensor(np.array(column))
        for column in zip(*create_probe_inputs(exact, 4), strict=True)
    ]
    statistics = measure_activations(exact, [inputs])

    def predict_chunks(vnni):
        monkeypatch.setattr(int8, "has_cpu_vnni", lambda: vnni)
        quantize_model(model := optimize_for_inference(create_tiny_model()), statistics)
        return model(*inputs)

    products, convolutions = predict_chunks(vnni=True), predict_chunks(vnni=False)
    assert (convolutions - products).norm() < 0.1 * (products - exact(*inputs)).norm()


def test_each_cameras_backbone_is_calibrated():
    architecture = ACT_CONFIG["architecture"] | {"backbone_per_camera": True}
    model = optimize_for_inference(create_tiny_model(ACT_CONFIG | {"architecture": architecture}))
    ((qpos, frames),) = create_probe_inputs(model, 1)
    inputs = torch.tensor(qpos)[None], torch.tensor(np.stack(frames))[None]
    statistics = measure_activations(model, [inputs])
    assert not torch.equal(statistics["stages.1.0.conv1"], statistics["stages_1.1.0.conv1"])
