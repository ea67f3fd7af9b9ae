"""How well one picture's detail can be laid over another's, by mirroring, turning, scaling and shifting it.

A search over a grid of poses finds the rough one, and Gauss-Newton steps on an affine warp refine it (Lucas and
Kanade, 1981). Both see only grey detail at even contrast, so colour and exposure count for nothing.

Pictures are grey squares [n, side, side]. Points in them are complex numbers, with both parts from -1 to 1.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evenmix.data.rows import Rows, chunks

ANGLES, SCALES = 24, (0.6, 0.71, 0.84, 1.0, 1.19)
MAX_SHIFT, SHIFTS_ACROSS = 0.43, 9
SEARCH_SIDE = 24  # pixels
MIN_OVERLAP = 0.6
MAX_FIXED_MISMATCH = 0.4  # of pictures that lie alike
REFINED = 3  # of a picture's candidates, those with the best rough poses
CHUNK = 64  # pictures at a time


class Level(NamedTuple):
    """Detail between two blurs, and the points at which it is compared. Lengths are as those of points."""

    fine: float
    coarse: float
    points_across: int
    steps: int


ROUGH, EXACT = Level(0.075, 0.22, 15, 3), Level(0.025, 0.08, 23, 3)


class Matches(NamedTuple):
    partners: np.ndarray  # [n, REFINED]
    mismatch: np.ndarray  # one minus the correlation of the aligned detail: 0 for a copy, about 0.7 by chance


def align(squares: Rows | np.ndarray, pictures: np.ndarray, candidates: np.ndarray) -> Matches:
    """Align each of `pictures` [n] with the most promising of its `candidates` [n, m]."""
    shape = len(pictures), min(REFINED, candidates.shape[1])
    partners, mismatch = np.empty(shape, np.int64), np.empty(shape, np.float32)
    for rows in chunks(len(pictures), CHUNK):
        own, others = _tensor(squares[pictures[rows]]), candidates[rows]
        fit, warps = _search(own, _tensor(squares[others]))
        best = torch.arange(len(own))[:, None], fit.topk(shape[1]).indices
        partners[rows] = torch.from_numpy(others)[best].numpy()
        mismatch[rows] = _refine(own, _tensor(squares[partners[rows]]), warps[best])[1].numpy()
    return Matches(partners, mismatch)


def differ_in_places(squares: Rows | np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Whether each of `pairs` [m, 2] lies alike before the camera and yet differs in a spot, such as a word."""
    own, other = _tensor(squares[pairs[:, 0]]), _tensor(squares[pairs[:, 1]])
    warps, mismatch = _refine(own, other[:, None], torch.eye(2, 3).expand(len(pairs), 1, 2, 3))
    places = functional.affine_grid(warps[:, 0], list(own[:, None].shape), align_corners=False)
    inside = (places.abs().amax(dim=3) < 0.9).flatten(1) & (_grid(1, own.shape[1]).abs() < 0.95)
    laid = functional.grid_sample(own[:, None], places, "bicubic", "border", align_corners=False)[:, 0]
    laid, other = (_blur(one, 0.03) for one in (laid, other))
    # In both directions, since a highlight that one picture clips cannot be predicted from it.
    return (
        (mismatch[:, 0] < MAX_FIXED_MISMATCH)
        & _has_spot(laid, other, inside)
        & _has_spot(other, laid, inside)
    ).numpy()


def _has_spot(pictures: Tensor, others: Tensor, inside: Tensor) -> Tensor:
    """Whether each picture has a spot that no curve of tones applied to the other explains."""
    powers = (others.flatten(1)[..., None].double() / 128 - 1) ** torch.arange(4) * inside[..., None]
    tones = pictures.flatten(1)[..., None].double()
    curve = torch.linalg.solve(powers.mT @ powers + 1e-6 * torch.eye(4), powers.mT @ tones)
    residual = (tones - powers @ curve)[..., 0].abs().where(inside, torch.nan)  # in grey levels
    noise = residual.nanmedian(dim=1, keepdim=True).values
    edges = torch.hypot(*torch.gradient(pictures, dim=(1, 2))).flatten(1)  # resampling is least exact there
    return (residual > 4 + 8 * noise + 0.4 * edges).any(dim=1)


def turn_invariants(squares: Rows | np.ndarray) -> np.ndarray:
    """[n, 256] features that turning or mirroring a picture leaves alone, and a crop changes little.

    They are the strengths and relative phases of the angular harmonics on rings round many points, through
    fixed random directions, each at its maximum over the points.
    """
    pixels = _grid(1 - 1 / SEARCH_SIDE, SEARCH_SIDE)
    offsets = (pixels - _disc(0.3, 7)[:, None])[:, None, None]  # [centres, ring, harmonic, pixels]
    rings = (-0.5 * ((offsets.abs() - torch.tensor([0.1, 0.3, 0.5])[:, None, None]) / 0.12) ** 2).softmax(-1)
    filters = rings * torch.exp(1j * torch.arange(4)[:, None] * offsets.angle())
    directions = torch.from_numpy(np.random.default_rng(0).standard_normal((21, 256), np.float32))
    found = torch.empty(len(squares), directions.shape[1])
    for rows in chunks(len(squares), 4 * CHUNK):
        small = _shrunk(_tensor(squares[rows])).flatten(1)
        deviation, mean = torch.std_mean(small[:, pixels.abs() < 0.9], dim=1, keepdim=True)
        harmonics = torch.einsum("np,crhp->ncrh", (small - mean) / (deviation + 0.1) + 0j, filters)
        means, waves = harmonics[..., :1].real, harmonics[..., 1:]
        phases = waves * waves.roll(1, dims=2).conj()
        local = torch.cat([means, 3 * waves.abs(), 2 * phases.real / (phases.abs().sqrt() + 1e-6)], dim=3)
        found[rows] = (local.flatten(2) @ directions).amax(dim=1)
    return found.numpy()


def _search(own: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """The best correlation [n, m] of each other picture's middle with a part of its own, and that warp."""
    turns, shifts = _turns_and_shifts()
    middles, parts = turns.patches(others), shifts.patches(own)
    correlations = (middles.flatten(1, 2) @ parts.mT).unflatten(1, middles.shape[1:3])
    fit, turn = correlations.amax(dim=3).max(dim=2)
    shift = correlations.take_along_dim(turn[..., None, None], dim=2)[:, :, 0].argmax(dim=2)
    shifted, turned_back = shifts.warps[shift], turns.warps[turn][..., :2].mT
    return fit, torch.cat([shifted[..., :2] @ turned_back, shifted[..., 2:]], dim=3)


class _Poses(NamedTuple):
    """Places of a disc of points in a picture of SEARCH_SIDE."""

    warps: Tensor  # [poses, 2, 3]
    pixels: Tensor  # those that any pose reads
    weights: Tensor  # [pixels, poses * points], which give each point's value less the disc's mean

    @classmethod
    def of(cls, warps: Tensor) -> _Poses:
        at = ((_homogeneous(_disc(0.62, 9)) @ warps.mT + 1) * SEARCH_SIDE / 2 - 0.5).clamp(0, SEARCH_SIDE - 1)
        across, down = (1 - (at[..., None] - torch.arange(SEARCH_SIDE)).abs()).relu().unbind(dim=2)
        bilinear = (down[..., :, None] * across[..., None, :]).flatten(2)
        weights = (bilinear - bilinear.mean(dim=1, keepdim=True)).flatten(0, 1).T
        pixels = weights.any(dim=1).nonzero()[:, 0]
        return cls(warps, pixels, weights[pixels])

    def patches(self, pictures: Tensor) -> Tensor:
        """The rough detail in each pose, as unit vectors [..., poses, points]."""
        values = _detail(_shrunk(pictures), ROUGH).flatten(-2)[..., self.pixels] @ self.weights
        return functional.normalize(values.unflatten(-1, (len(self.warps), -1)), dim=-1, eps=1e-3)


@cache
def _turns_and_shifts() -> tuple[_Poses, _Poses]:
    angles = [math.tau * step / ANGLES for step in range(ANGLES)]
    turns = [
        [[math.cos(angle), -math.sin(angle), 0], [mirror * math.sin(angle), mirror * math.cos(angle), 0]]
        for mirror in (1, -1)
        for angle in angles
    ]
    centres = _disc(MAX_SHIFT, SHIFTS_ACROSS).tolist()
    shifts = [[[scale, 0, at.real], [0, scale, at.imag]] for scale in SCALES for at in centres]
    return _Poses.of(torch.tensor(turns)), _Poses.of(torch.tensor(shifts))


def _refine(own: Tensor, partners: Tensor, warps: Tensor) -> tuple[Tensor, Tensor]:
    """Better `warps` [n, m, 2, 3] from `partners` [n, m, side, side] to `own`, and their mismatch [n, m]."""
    return _descend(own, partners, _descend(own, partners, warps, ROUGH)[0], EXACT)


def _descend(own: Tensor, partners: Tensor, warps: Tensor, level: Level) -> tuple[Tensor, Tensor]:
    points, detail = _homogeneous(_disc(0.8, level.points_across)), _detail(own, level)
    with_slopes = torch.stack([detail, *torch.gradient(detail, spacing=2 / own.shape[1], dim=(2, 1))], dim=1)
    everywhere = points[:, :2].expand(len(own), 1, -1, 2)
    targets = functional.grid_sample(_detail(partners, level), everywhere, align_corners=False)[:, :, 0]
    for steps_left in range(level.steps, -1, -1):
        places = points @ warps.mT
        inside = places.abs().amax(dim=3) < 0.97
        seen = (
            functional.grid_sample(with_slopes, places, align_corners=False).movedim(1, 2)
            * inside[:, :, None]
        )
        values, wanted = seen[:, :, 0], targets * inside
        if steps_left:  # the last unknown is the ratio of the two contrasts
            jacobian = torch.cat(
                [(seen[:, :, 1:, None] * points.T).flatten(2, 3), -wanted[:, :, None]], dim=2
            )
            step = torch.linalg.solve(
                jacobian @ jacobian.mT + 0.01 * torch.eye(7), jacobian @ values[..., None]
            )
            warps = warps - step[:, :, :6].reshape(warps.shape)
    correlation = functional.cosine_similarity(values, wanted, dim=2)
    return warps, 1 - correlation * (inside.float().mean(dim=2) > MIN_OVERLAP)


def _detail(pictures: Tensor, level: Level) -> Tensor:
    """Over its local strength, so that one strong outline cannot outweigh all the rest."""
    detail = _blur(pictures, level.fine) - _blur(pictures, level.coarse)
    energy = detail.square()
    floor = 0.5 + 0.15 * energy.mean(dim=(-2, -1), keepdim=True).sqrt()
    return detail / (_blur(energy, 1.5 * level.coarse).sqrt() + floor)


def _blur(pictures: Tensor, deviation: float) -> Tensor:
    places = torch.arange(side := pictures.shape[-1]) * 2 / side
    distances = (places[:, None] - places) / deviation
    kernel = (-0.5 * distances**2).masked_fill(distances.abs() > 4, -math.inf).softmax(dim=1)
    return kernel @ pictures @ kernel.T


def _shrunk(pictures: Tensor) -> Tensor:
    return functional.avg_pool2d(pictures, pictures.shape[-1] // SEARCH_SIDE)


def _grid(reach: float, across: int) -> Tensor:
    axis = torch.linspace(-reach, reach, across)
    return (axis + 1j * axis[:, None]).flatten()


def _disc(radius: float, across: int) -> Tensor:
    points = _grid(radius, across)
    return points[points.abs() <= 1.01 * radius]


def _homogeneous(points: Tensor) -> Tensor:
    return functional.pad(torch.view_as_real(points), (0, 1), value=1.0)


def _tensor(pixels: np.ndarray) -> Tensor:
    return torch.from_numpy(pixels).float()
