"""Exports a torch function with `torch.export`, and compiles it for this CPU with OpenVINO."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from aloha_act.inference.engines.base import Float32Array
from aloha_act.inference.engines.cache import get_or_create
from aloha_act.policies.spec import PolicySpec


class ExportSource(NamedTuple):
    function: Callable[..., Tensor]
    example_inputs: Sequence[Tensor]  # they fix the compiled model's shapes and dtypes
    uses_autograd: bool = False  # whether `function` runs a backward pass


class CompiledModel:
    """A compiled function with static shapes. Each call returns a new array."""

    def __init__(
        self,
        spec: PolicySpec,
        cache_key: object,
        create_source: Callable[[], ExportSource],
        bfloat16: bool = False,
    ) -> None:
        """`create_source` is called only if the cache has no entry for `spec` and `cache_key`."""
        core = _get_core()
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "NUM_STREAMS": 1,
            "ENABLE_CPU_PINNING": False,  # otherwise every process is pinned to the first cores
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,  # disables implicit quantization
        }

        def compile_source() -> bytes:
            model = _convert_to_openvino(create_source())
            return core.compile_model(model, "CPU", settings).export_model().getvalue()

        cpu_properties = [
            core.get_property("CPU", name)
            for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
        ]
        version = core.get_versions("CPU")["CPU"].build_number
        blob = get_or_create(spec, (cache_key, settings, cpu_properties, version), compile_source)
        self._request = core.import_model(blob, "CPU", settings).create_infer_request()
        self._input_buffers = [tensor.data for tensor in self._request.input_tensors]

    def __call__(self, *inputs: NDArray) -> Float32Array:
        for buffer, values in zip(self._input_buffers, inputs, strict=True):
            buffer[...] = values
        return self._request.infer()[0]


def _import_openvino() -> Any:
    # OpenVINO reports its import to a telemetry server, unless this module cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


@cache
def _get_core() -> Any:
    return _import_openvino().Core()


def _convert_to_openvino(source: ExportSource) -> Any:
    """Return an `openvino.Model` of `source.function`, with its weights as constants."""
    function, inputs = source.function, tuple(source.example_inputs)
    with warnings.catch_warnings(), _preserve_root_logger():
        # torch 2.6 warns about each weight that it treats as a constant.
        warnings.simplefilter("ignore", UserWarning)
        if source.uses_autograd:
            function = _record_backward_pass(function, inputs)
        program = torch.export.export(_FunctionModule(function), inputs, strict=False)
        return _import_openvino().convert_model(program, input=[x.shape for x in inputs])


class _FunctionModule(nn.Module):
    """Wraps a function, since `torch.export` accepts only modules."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._function(*inputs)


def _record_backward_pass(
    function: Callable[..., Tensor], inputs: Sequence[Tensor]
) -> Callable[..., Tensor]:
    """Return `function` as a graph in which its backward pass consists of ordinary operators.

    `torch.export` cannot trace `torch.autograd.grad`, and OpenVINO has no backward operators.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    aten, defaults = torch.ops.aten, torch.export.default_decompositions()
    decompositions = {
        operator: decomposition
        for operator, decomposition in defaults.items()
        if "_backward" in operator.name()
    }
    decompositions[aten.native_layer_norm.default] = _compute_layer_norm
    # On torch 2.6, `empty_like` would become `empty_permuted`, which OpenVINO lacks.
    decompositions[aten.empty_like.default] = lambda values, dtype=None, **_: values.new_zeros(
        values.shape, dtype=dtype
    )
    with sdpa_kernel(SDPBackend.MATH):  # the fused attention kernels have no decomposed backward
        graph = make_fx(function, decompositions)(*inputs)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph


def _compute_layer_norm(
    values: Tensor, shape: Sequence[int], weight: Tensor, bias: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the output, the mean and the reciprocal standard deviation.

    The backward pass needs all three, and OpenVINO's layer norm returns only the first.
    """
    axes = list(range(-len(shape), 0))
    mean = values.mean(axes, keepdim=True)
    centered = values - mean
    inverse_std = ((centered * centered).mean(axes, keepdim=True) + epsilon).rsqrt()
    return centered * inverse_std * weight + bias, mean, inverse_std


@contextmanager
def _preserve_root_logger() -> Iterator[None]:
    """Restore the root logger, which a failed `convert_model` leaves at level ERROR.

    That would suppress the warning about the failure, and every later one.
    """
    root = logging.getLogger()
    level, filters, handlers = root.level, root.filters[:], root.handlers[:]
    try:
        yield
    finally:
        root.setLevel(level)
        root.filters, root.handlers = filters, handlers
