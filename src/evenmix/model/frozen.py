"""Running backbones that no longer learn, as fast as the machine allows."""

import copy
from collections.abc import Sequence
from itertools import pairwise

import torch
from timm.layers import Attention
from timm.models import ResNet
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from evenmix.model import winograd
from evenmix.model.backbone import Backbone


class FrozenBackbones:
    """uint8 pictures [n, side, side, 3] to features [n, width], through copies that are cast and folded."""

    def __init__(self, backbones: Sequence[Backbone], device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.copies = [
            copy.deepcopy(backbone).eval().requires_grad_(False).to(device) for backbone in backbones
        ]
        for backbone in self.copies:
            if isinstance(backbone.body, ResNet):
                _fold_batch_norm(backbone.body)
            backbone.body.to(dtype, memory_format=torch.channels_last)
            if winograd.pays_off(device, dtype, trains=False):
                winograd.replace_convolutions(backbone)
            if device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
                for linear in (module for module in backbone.modules() if type(module) is nn.Linear):
                    linear.__class__ = _LinearByConvolution
            if device.type == "cpu" and dtype == torch.bfloat16 and not torch.cpu._is_amx_tile_supported():
                # Without AMX, torch's fused attention is no faster in bf16, and its plain products are twice.
                for attention in (module for module in backbone.modules() if type(module) is Attention):
                    attention.fused_attn = False  # type: ignore[misc]
        # On a CPU, more pictures than this push the activations out of the cache.
        pictures_at_224 = 16 if device.type == "cpu" else 128
        self.batch_size = max(1, min(4 * pictures_at_224, pictures_at_224 * 224**2 // backbones[0].side ** 2))

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        pictures = pixels.to(self.device).permute(0, 3, 1, 2)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # float32 means the same on a card
            return torch.cat([backbone(pictures) for backbone in self.copies], dim=1).cpu()


class _LinearByConvolution(nn.Linear):
    """On x86 torch multiplies float32 matrices with MKL and convolves with oneDNN, which is up to twice as fast."""

    def forward(self, vectors: Tensor) -> Tensor:
        column = vectors.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        result = functional.conv2d(column, self.weight[:, :, None, None], self.bias)
        return result.permute(0, 2, 3, 1).reshape(*vectors.shape[:-1], -1)


def _fold_batch_norm(resnet: nn.Module) -> None:
    """In timm's ResNets, a batch norm that follows a convolution in a module also follows it in the graph."""
    for parent in list(resnet.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and type(norm) is nn.BatchNorm2d:
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
