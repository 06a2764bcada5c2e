"""The forward and backward pass of a training step, run eagerly or as a CUDA graph."""

import torch
from torch import Tensor, nn

from aloha_act.training.dataset import Batch

WARM_UP_PASS_COUNT = 2


class EagerGradients:
    """`objective` maps a batch to scalar loss terms, of which "loss" is differentiated."""

    def __init__(self, objective: nn.Module, use_bfloat16: bool) -> None:
        self._objective, self._use_bfloat16 = objective, use_bfloat16

    def compute_gradients(self, batch: Batch, seed: int) -> dict[str, Tensor]:
        """Overwrite each parameter's `grad`, and return the loss terms. `seed` is for dropout.

        The returned tensors are valid until the next call.
        """
        torch.manual_seed(seed)
        return self._run_passes(batch)

    def _run_passes(self, batch: Batch) -> dict[str, Tensor]:
        self._objective.zero_grad()
        device_type = batch.qpos.device.type
        # A CUDA graph cannot capture autocast's weight cache.
        with torch.autocast(device_type, torch.bfloat16, self._use_bfloat16, device_type == "cpu"):
            terms = self._objective(batch)
        terms["loss"].backward()
        return {name: term.detach() for name, term in terms.items()}


class GraphedGradients(EagerGradients):
    """Captures both passes on the first batch, and replays them with one launch for each batch.

    All batches must have one shape, and nothing else may replace a parameter's `grad`. The
    optimizer stays outside the graph, so its state has the same format on every device.
    """

    _graph: torch.cuda.CUDAGraph | None = None

    def compute_gradients(self, batch: Batch, seed: int) -> dict[str, Tensor]:
        if self._graph is None:
            self._graph = self._capture_graph(batch)
        for graph_input, tensor in zip(self._inputs, batch, strict=True):
            graph_input.copy_(tensor)
        torch.cuda.manual_seed(seed)
        self._graph.replay()
        return self._terms

    def _capture_graph(self, batch: Batch) -> torch.cuda.CUDAGraph:
        self._inputs = Batch(*(tensor.clone() for tensor in batch))
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_PASS_COUNT):  # kernel selection cannot be captured
                    self._run_passes(self._inputs)
            # With "global", the loader's thread could not pin memory during the capture.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                self._terms = self._run_passes(self._inputs)
        return graph
