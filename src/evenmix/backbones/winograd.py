"""3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray, arXiv:1509.09308), for float32 on a CPU.

There torch's convolution runs near the processor's peak, so only fewer multiplications help. A 4×4 tile of the
output takes 36 of them instead of 144: transform the 6×6 input tile and the kernel, multiply, transform back.

Each transform is one sparse matrix on the channel vectors of a map, with the padding and the overlap of tiles
in its entries. `embedding_bag` is torch's fast product with such a matrix, and the gradient is its transpose.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

MIN_CHANNELS = 64  # with fewer, the transforms cost more than the products save
MIN_TILES = 64  # in a batch; with fewer, reading the larger kernel does
MIN_FILL = 0.6  # share of the tiles' area that lies inside the map

# Along one axis: from the positions of a tile to its 6 transformed values.
# fmt: off
TRANSFORMS = {
    "input": [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
              [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]],
    "kernel": [[1/4, 0, 0], [-1/6, -1/6, -1/6], [-1/6, 1/6, -1/6], [1/24, 1/12, 1/6], [1/24, -1/12, 1/6], [0, 0, 1]],
    "output": [[1, 0, 0, 0], [1, 1, 1, 1], [1, -1, 1, -1], [1, 2, 4, 8], [1, -2, 4, -8], [0, 0, 0, 1]],
}
# fmt: on


def pays_off(device: torch.device, dtype: torch.dtype, trains: bool = True) -> bool:
    """With AVX-512 only frozen weights gain: the kernel's gradient is a slow matrix product."""
    gaining = ("AVX2",) if trains else ("AVX2", "AVX512")
    return (device.type, dtype) == (
        "cpu",
        torch.float32,
    ) and torch.backends.cpu.get_cpu_capability() in gaining


def replace_convolutions(module: nn.Module) -> None:
    """In place, so call it on a copy: what is saved or exported keeps plain convolutions."""
    for name, child in module.named_children():
        if type(child) is nn.Conv2d and _is_suited(child):
            setattr(module, name, WinogradConv(child))
        else:
            replace_convolutions(child)


def _is_suited(conv: nn.Conv2d) -> bool:
    geometry = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode
    return (
        geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros")
        and min(conv.weight.shape[:2]) >= MIN_CHANNELS
    )


class WinogradConv(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        self.fixed_kernel = None if conv.weight.requires_grad else transform_kernel(conv.weight)

    def forward(self, maps: Tensor) -> Tensor:
        count, _, height, width = maps.shape
        tiles = math.ceil(height / 4) * math.ceil(width / 4)
        if count * tiles < MIN_TILES or height * width < MIN_FILL * 16 * tiles:
            return self.conv(maps)
        kernel = transform_kernel(self.conv.weight) if self.fixed_kernel is None else self.fixed_kernel
        result = convolve(maps, kernel)
        return result if self.conv.bias is None else result.add_(self.conv.bias[:, None, None])


def convolve(maps: Tensor, kernel: Tensor) -> Tensor:
    """As `conv2d` with a padding of 1. Fastest with the channels last in memory."""
    count, channels, height, width = maps.shape
    tiles = _Multiply.apply(maps.permute(0, 2, 3, 1).flatten(0, 2), ("input", count, height, width), False)
    products = _Products.apply(tiles.view(-1, 36, channels), kernel)
    result = _Multiply.apply(products.flatten(0, 1), ("output", count, height, width), True)
    return result.view(count, height, width, -1).permute(0, 3, 1, 2)


def transform_kernel(weight: Tensor) -> Tensor:
    """[out, in, 3, 3] to [36, out, in]."""
    vectors = weight.permute(2, 3, 0, 1).reshape(9, -1)
    return _Multiply.apply(vectors, ("kernel", 1, 3, 3), False).view(36, *weight.shape[:2])


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, transform: tuple[str, int, int, int], back: bool) -> Tensor:
        ctx.transposed = transform, not back
        columns, starts, values = _sparse_matrix(*transform, back)
        table = vectors.detach().contiguous()
        return functional.embedding_bag(columns, table, starts, mode="sum", per_sample_weights=values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Multiply.apply(gradient, *ctx.transposed), None, None


class _Products(torch.autograd.Function):
    """[tiles, 36, in] by [36, out, in] to [tiles, 36, out], with no copy in between.

    As a grouped 1×1 convolution this goes to oneDNN, which beats MKL's batched product but for the kernel's gradient.
    """

    @staticmethod
    def forward(ctx: Any, tiles: Tensor, kernel: Tensor) -> Tensor:
        ctx.save_for_backward(tiles, kernel)
        return _grouped(functional.conv2d, tiles, kernel)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        tiles, kernel = ctx.saved_tensors
        of_kernel = gradient.permute(1, 2, 0) @ tiles.transpose(0, 1)
        return _grouped(functional.conv_transpose2d, gradient, kernel), of_kernel


def _grouped(convolution: Callable[..., Tensor], tiles: Tensor, kernel: Tensor) -> Tensor:
    column = tiles.view(1, len(tiles), 1, -1).permute(0, 3, 1, 2)
    result = convolution(column, kernel.flatten(0, 1)[:, :, None, None], groups=36)
    return result.permute(0, 2, 3, 1).reshape(len(tiles), 36, -1)


@lru_cache(maxsize=64)
def _sparse_matrix(
    kind: str, count: int, height: int, width: int, back: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Columns, row starts and values of the matrix from [count, height, width] to [tiles, 36], or `back`."""
    transform = torch.tensor(TRANSFORMS[kind], dtype=torch.float32)
    both_ways = torch.einsum("ay,bx->abyx", transform, transform).flatten(0, 1)
    entry, y, x = both_ways.nonzero(as_tuple=True)
    top, left = torch.ones(math.ceil(height / 4), math.ceil(width / 4)).nonzero().T[:, :, None]
    border = int(kind == "input")
    values, y, x = both_ways[entry, y, x].expand(len(top), -1), 4 * top + y - border, 4 * left + x - border
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    axes = [(36 * torch.arange(len(top))[:, None] + entry, 36 * len(top)), (y * width + x, height * width)]
    (rows, row_count), (columns, column_count) = axes[::-1] if back else axes
    rows, order = rows[inside].sort(stable=True)
    starts = torch.searchsorted(rows, torch.arange(row_count))
    # The matrix of one, repeated along the diagonal.
    picture = torch.arange(count, dtype=torch.int32)[:, None]
    columns, starts = (
        columns[inside][order].int() + picture * column_count,
        starts.int() + picture * len(rows),
    )
    return columns.flatten(), starts.flatten(), values[inside][order].repeat(count)
