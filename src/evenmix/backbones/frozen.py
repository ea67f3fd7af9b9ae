"""Running a backbone that no longer learns, as fast as the machine allows. All pixels become features here."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from timm.layers import Attention, Mlp
from timm.layers.activations import QuickGELU
from timm.models import ResNet
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval
from xxhash import xxh3_128

from evenmix.backbones import winograd
from evenmix.backbones.backbone import Backbone
from evenmix.console import progress_bar
from evenmix.hardware import Hardware, exact_float32

ROWS_PER_YIELD = 128


class FrozenBackbone:
    def __init__(self, backbone: Backbone, hardware: Hardware, batch_size: int | None = None) -> None:
        self.backbone, self.hardware = backbone, hardware
        # On a CPU, more pictures than this push the activations out of the cache.
        at_224 = 16 if hardware.device.type == "cpu" else 128
        if "_patch32_" in backbone.name:
            at_224 *= 2  # with so few tokens, reading the weights would take a tenth of the time
        self.batch_size = batch_size or max(1, min(4 * at_224, at_224 * 224**2 // backbone.side**2))

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Pictures from 0 to 255 [n, side, side, 3] to float32 [n, width]."""
        return self.read(pixels)[1]

    @torch.no_grad()
    @exact_float32()
    def read(self, pixels: np.ndarray) -> tuple[list[Tensor], np.ndarray]:
        """The deepest maps, and the features."""
        maps, pooled = self._copy.read(torch.from_numpy(pixels).to(self.hardware.device).permute(0, 3, 1, 2))
        features = torch.cat([part.float() for part in pooled], dim=1).cpu().numpy()
        if self.hardware.dtype == torch.float16 and not np.isfinite(features).all():  # its range is narrow
            return self._in_float32.read(pixels)
        return maps, features

    def evidence(self, maps: list[Tensor], weights: Tensor) -> Tensor:
        return self._copy.evidence(maps, weights.to(self.hardware.device)).cpu()

    def in_batches(
        self, read: Callable[[np.ndarray], np.ndarray], indices: Sequence[int] | np.ndarray, title: str
    ) -> Iterator[np.ndarray]:
        """The features of the pixels `read(indices)`, some rows at a time, under a progress bar."""
        step = self.batch_size * max(1, ROWS_PER_YIELD // self.batch_size)
        with progress_bar(passing=True) as progress:
            task = progress.add_task(title, total=len(indices))
            for start in range(0, len(indices), step):
                chunk = indices[start : start + step]
                # Kernels round by the batch's shape. With full batches alone, what is cached changes no result.
                batches = np.resize(chunk, (-(-len(chunk) // self.batch_size), self.batch_size))
                yield np.concatenate([self(read(batch)) for batch in batches])[: len(chunk)]
                progress.advance(task, len(chunk))

    @cached_property
    def digest(self) -> str:
        """Of the weights."""
        digest = xxh3_128()
        for tensor in self.backbone.state_dict().values():
            digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()

    @cached_property
    def _in_float32(self) -> FrozenBackbone:
        return FrozenBackbone(self.backbone, replace(self.hardware, precision="32-true"))

    @cached_property
    def _copy(self) -> Backbone:
        """Cast, folded, and with the faster layers of this machine."""
        device, dtype = self.hardware.device, self.hardware.dtype
        backbone = copy.deepcopy(self.backbone).eval().requires_grad_(False).to(device, torch.float32)
        if isinstance(backbone.body, ResNet):
            _fold_batch_norm(backbone.body)
        _fold_quick_gelu(backbone.body)
        backbone.body.to(dtype, memory_format=backbone.layout)
        if backbone.layout != torch.channels_last or device.type != "cpu":
            return backbone
        if winograd.pays_off(device, dtype, trains=False):
            winograd.replace_convolutions(backbone)
        for name, module in list(backbone.named_modules()):
            if type(module) is nn.Linear and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
                backbone.set_submodule(name, _LinearByConvolution(module))
            # Without AMX, torch's fused attention is no faster in bf16, and its plain products are twice.
            if (
                type(module) is Attention
                and dtype == torch.bfloat16
                and not torch.cpu.get_capabilities().get("amx_bf16")
            ):
                module.fused_attn = False  # type: ignore[misc]
        return backbone


class _LinearByConvolution(nn.Module):
    """On x86 torch multiplies float32 matrices with MKL and convolves with oneDNN, which is up to twice as fast."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, vectors: Tensor) -> Tensor:
        column = vectors.reshape(1, -1, 1, vectors.shape[-1]).permute(0, 3, 1, 2)
        result = functional.conv2d(column, self.weight[:, :, None, None], self.bias)
        return result.permute(0, 2, 3, 1).reshape(*vectors.shape[:-1], -1)


def _fold_batch_norm(resnet: nn.Module) -> None:
    """In timm's ResNets, a batch norm that follows a convolution in a module also follows it in the graph."""
    for parent in list(resnet.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and type(norm) is nn.BatchNorm2d:
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())


def _fold_quick_gelu(body: nn.Module) -> None:
    """x·sigmoid(1.702·x) is SiLU(1.702·x) / 1.702, which is one pass in place instead of three."""
    for mlp in body.modules():
        if type(mlp) is Mlp and type(mlp.act) is QuickGELU and type(mlp.norm) is nn.Identity:
            for parameter in mlp.fc1.parameters():
                parameter.mul_(1.702)
            mlp.fc2.weight.div_(1.702)
            mlp.act = nn.SiLU(inplace=True)
