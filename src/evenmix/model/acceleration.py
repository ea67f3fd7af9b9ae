"""The fastest way to run a network while it is trained, on each kind of hardware, with the same mathematics."""

import copy
import gc
import logging
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from evenmix.backbones import winograd
from evenmix.backbones.own import OWN
from evenmix.hardware import Hardware
from evenmix.model.network import Network

logger = logging.getLogger(__name__)


def fast_training(network: Network, hardware: Hardware, replayable: bool) -> Callable[[Tensor], Tensor]:
    """A function, not a module, which would end up in checkpoints.

    `replayable`: one process, no accumulation, and batches of one shape.
    """
    if OWN in network.blueprint.backbones:  # whose code may do anything
        return network.__call__
    if hardware.device.type == "cuda" and replayable:
        return _Graphed(network, hardware.dtype)
    if hardware.device.type == "mps":  # where channels-last has given wrong gradients: pytorch 175189, 175190
        for part in network.parts:
            part.use_layout(torch.contiguous_format)
    if winograd.pays_off(hardware.device, hardware.dtype):
        shared = {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())}
        twin = copy.deepcopy(network, shared)
        winograd.replace_convolutions(twin)
        return lambda pictures: twin.train(network.training)(pictures)
    return network.__call__


class _Graphed:
    """Replays the forward and the backward pass as one CUDA graph each. Small batches are bound by launches."""

    def __init__(self, network: Network, dtype: torch.dtype) -> None:
        self.network, self.dtype = network, dtype
        self.replay: Any = None

    def __call__(self, pictures: Tensor) -> Tensor:
        if not self.network.training:
            return self.network(pictures)
        if self.replay is None:
            # make_graphed_callables ties the gradients to its own stream, which torch then remarks on.
            warnings.filterwarnings("ignore", "The AccumulateGrad node's stream does not match")
            gc.collect()  # an earlier fit's graphs lie in a cycle, and freeing them would break a capture
            buffers = [buffer.clone() for buffer in self.network.buffers()]
            try:
                with torch.autocast(
                    "cuda", self.dtype, enabled=self.dtype != torch.float32, cache_enabled=False
                ):
                    # The wrapper, not the network, gets its `forward` replaced.
                    self.replay = torch.cuda.make_graphed_callables(
                        nn.Sequential(self.network), (pictures.clone(),), allow_unused_input=True
                    )
            except RuntimeError:
                # As when a model copies from the host in each pass, which a graph cannot hold.
                logger.info("This network cannot be replayed as a CUDA graph, so it runs in plain calls.")
                self.replay = self.network.__call__
            for buffer, before in zip(self.network.buffers(), buffers, strict=True):
                buffer.copy_(before)  # the warm-up passes moved batch norm's statistics
        return self.replay(pictures)
