"""The optimiser and its parameter groups."""

from itertools import chain

import torch
from torch import nn

from evenmix.model.network import Network
from evenmix.model.options import OptimOptions


def make_optimizer(network: Network, options: OptimOptions, fused: bool) -> torch.optim.Optimizer:
    """The first group runs at `lr`, unless only the head is trained."""
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for module in network.modules():
        for name, parameter in module.named_parameters(recurse=False):
            rate = options.lr * (options.head_lr_factor if module is network.head else 1)
            is_exempt = name == "bias" and isinstance(module, nn.Conv2d | nn.Linear)
            if parameter.requires_grad:
                groups.setdefault((rate, 0 if is_exempt else options.weight_decay), []).append(parameter)
    settings = [
        {"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in groups.items()
    ]
    if options.name == "sgd":
        # On a CPU, fused SGD takes almost twice as long as the plain one.
        sgd = torch.optim.SGD(settings, momentum=options.momentum, fused=fused and network.centre.is_cuda)
        # Fused SGD leaves its momentum uninitialised if float16 overflows in the first step.
        for parameter in chain(*groups.values()):
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    return torch.optim.AdamW(settings, betas=(options.momentum, 0.999), fused=fused)
