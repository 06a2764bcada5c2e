"""Post-training quantization of the backbone and the encoder to 8-bit integers."""

from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor, nn

from aloha_act.common.cpu_features import has_cpu_vnni
from aloha_act.policies.backbone import NormedConv
from aloha_act.policies.model import ChunkModel

# Without VNNI a CPU adds two products in 16 bits, and saturates: 2 * 255 * 64 fits, 127 would not.
MAX_WEIGHT = 64
MAX_ACTIVATION = 255

# By layer name, (3, channels): the minimum, mean and maximum of each input channel.
ActivationStatistics = dict[str, Tensor]


def _get_quantizable_layers(model: ChunkModel) -> dict[str, nn.Conv2d | nn.Linear]:
    # Excludes the stem: OpenVINO cannot compile it in integers after a per-camera normalization.
    observation = model.observation
    parts = {"stages": observation.vision.backbone.stages, "encoder": observation.encoder}
    for index, backbone in enumerate(observation.vision.backbones[1:], start=1):
        parts[f"stages_{index}"] = backbone.stages
    modules = nn.ModuleDict(parts).named_modules()
    return {name: layer for name, layer in modules if isinstance(layer, NormedConv | nn.Linear)}


@torch.no_grad()
def measure_activations(
    model: ChunkModel, batches: Iterable[tuple[Tensor, Tensor]]
) -> ActivationStatistics:
    """Return the input statistics of each quantizable layer over `batches` of qpos and images."""
    layers = _get_quantizable_layers(model)
    records: dict[str, list[Tensor]] = {name: [] for name in layers}

    def record_input(name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0].movedim(-1 if isinstance(layer, nn.Linear) else 1, -1).flatten(0, -2)
        records[name].append(torch.stack([values.amin(0), values.mean(0), values.amax(0)]))

    hooks = [
        layer.register_forward_pre_hook(partial(record_input, name))
        for name, layer in layers.items()
    ]
    for qpos, images in batches:
        model.encode(qpos, model.observation.vision(images))
    for hook in hooks:
        hook.remove()
    stacked = {name: torch.stack(values, dim=1) for name, values in records.items()}
    return {
        name: torch.stack([minima.amin(0), means.mean(0), maxima.amax(0)])
        for name, (minima, means, maxima) in stacked.items()
    }


def quantize_model(model: ChunkModel, statistics: ActivationStatistics) -> None:
    """Insert fake quantization in place, in a pattern that OpenVINO compiles to integer kernels."""
    for name, layer in _get_quantizable_layers(model).items():
        if isinstance(layer, nn.Linear) and not has_cpu_vnni():
            model.observation.set_submodule(name, layer := _PointwiseConv(layer))
        minimum, mean, maximum = statistics[name]
        quantizer = _create_activation_quantizer(float(minimum.min()), float(maximum.max()))
        layer.register_forward_pre_hook(lambda _, inputs, quantize=quantizer: quantize(*inputs))
        _quantize_weights(layer, mean)


class _PointwiseConv(nn.Conv2d):
    """A linear layer as a 1x1 convolution, which without VNNI is twice as fast in OpenVINO."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear.in_features, linear.out_features, 1)
        self.weight = nn.Parameter(linear.weight[..., None, None], requires_grad=False)
        self.bias = linear.bias

    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(tokens[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]


def _create_activation_quantizer(minimum: float, maximum: float) -> partial[Tensor]:
    minimum = min(minimum, 0)
    scale = max(maximum - minimum, 1e-6) / MAX_ACTIVATION
    return partial(
        torch.fake_quantize_per_tensor_affine,
        scale=scale,
        zero_point=min(round(-minimum / scale), MAX_ACTIVATION),
        quant_min=0,
        quant_max=MAX_ACTIVATION,
    )


class _QuantizedWeight(nn.Module):
    """A parametrization that replaces a weight with int8 values times a scale per output."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        magnitudes = weight.abs().amax(dim=tuple(range(1, weight.dim())), keepdim=True)
        self._scales = magnitudes.clamp(min=1e-12) / MAX_WEIGHT
        self._integers = (weight / self._scales).round().to(torch.int8)

    def forward(self, _: Tensor) -> Tensor:
        return self._integers.float() * self._scales


def _quantize_weights(layer: nn.Conv2d | nn.Linear, mean_input: Tensor) -> None:
    """Quantize the weight of `layer`, and correct its bias for the error at `mean_input`."""
    quantized = _QuantizedWeight(layer.weight)
    error = layer.weight - quantized(layer.weight)
    bias = layer.shift if isinstance(layer, NormedConv) else layer.bias
    if bias is not None:
        bias += error.reshape(*error.shape[:2], -1).sum(dim=2) @ mean_input
    nn.utils.parametrize.register_parametrization(layer, "weight", quantized)
