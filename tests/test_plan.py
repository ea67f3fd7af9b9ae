"""Balancing, mixing and augmentation, from the draws to the batch."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from evenmix.data.augment import Affine, Augmentation, Crop, Strong, affine_maps
from evenmix.data.balance import Balancing, Oversample, SquareRoot, Undersample
from evenmix.data.batch import BatchMaker, transformed, warp
from evenmix.data.mix import Blend, CutMix, Dirichlet, Mixing, SamplePairing
from evenmix.data.plan import Plan, Planner

COUNTS = np.array([400, 100, 25, 4])
LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(4), 2 * COUNTS))
TRAIN = np.sort(np.concatenate([np.flatnonzero(label == LABELS)[::2] for label in range(4)]))
SIDE = 32
PIXELS = np.random.default_rng(0).integers(256, size=(12, SIDE, SIDE, 3), dtype=np.uint8)


def rng():
    return np.random.default_rng(0)


def epoch(number=0, epochs=20, **options):
    return Planner(**options).epoch(TRAIN, LABELS, SIDE, number, epochs)


def shown(balance, number=0):
    return np.bincount(epoch(number, balance=balance).indices.ravel(), minlength=len(LABELS))


def batch(plan, augment=None, rows=None, pixels=PIXELS):
    pictures = SimpleNamespace(pixels=pixels, labels=np.arange(len(pixels)) % 3, classes=list("abc"))
    rows = np.arange(len(plan.indices)) if rows is None else rows
    made = BatchMaker(pictures, torch.device("cpu")).make(plan, rows, augment or Augmentation(), rng())
    return made[0].permute(0, 2, 3, 1).numpy(), made[1].numpy()


def is_from(values, distribution):
    return stats.kstest(values, distribution).pvalue > 1e-3


@pytest.mark.parametrize("ways", [1, 2, 3, 7])
def test_picture_and_label_are_the_same_weighted_sum(ways):
    indices, weights = rng().integers(12, size=(5, ways)), rng().dirichlet([1] * ways, 5)
    pictures, targets = batch(Plan(indices, Blend(weights, weights)))
    np.testing.assert_allclose(pictures, np.einsum("sn,snhwc->shwc", weights, PIXELS[indices]), atol=1e-3)
    np.testing.assert_allclose(targets, np.einsum("sn,snc->sc", weights, np.eye(3)[indices % 3]), atol=1e-6)


def test_the_published_weights_are_uniform_numbers_over_their_sum():
    def two_way(x):  # P(u / (u + v) < x)
        return np.where(x < 0.5, x / (2 * (1 - x)), 1.5 - 1 / (2 * x))

    weights = Mixing().draw(5000, 2, SIDE, rng()).weights
    assert is_from(weights[:, 0], two_way)
    assert not is_from(weights[:, 0], stats.uniform.cdf)  # as a flat Dirichlet draw would be
    weights = Mixing().draw(5000, 4, SIDE, rng()).weights
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    assert is_from(weights[:, 3] / weights[:, 2:].sum(axis=1), two_way)


@pytest.mark.parametrize(("ways", "alpha"), [(2, 0.4), (2, 2.0), (4, 0.5)])
def test_dirichlet_shares_follow_beta(ways, alpha):
    weights = Dirichlet(alpha=alpha).draw(5000, ways, SIDE, rng()).weights
    assert is_from(weights[:, 0], stats.beta(alpha, (ways - 1) * alpha).cdf)


def test_columns_are_independent_permutations_of_the_whole_set():
    indices = epoch(ways=3).indices
    assert (np.sort(indices, axis=0) == TRAIN[:, None]).all()
    assert np.abs(np.corrcoef(indices.T) - np.eye(3)).max() < 0.15
    assert len(np.unique(indices[:25])) > 60  # partners come from outside the batch
    assert (indices == epoch(ways=3).indices).all()
    assert (indices == epoch(1, ways=3).indices).mean() < 0.05
    assert (indices == epoch(ways=3, seed=1).indices).mean() < 0.05


@pytest.mark.parametrize(
    ("balance", "expected"),
    [
        (Balancing(), COUNTS),
        (Oversample(), [400] * 4),
        (Undersample(), [4] * 4),
        (SquareRoot(), [400, 200, 100, 40]),
    ],
)
def test_balancing_shows_the_pictures_of_a_class_evenly(balance, expected):
    times = shown(balance)
    assert np.bincount(LABELS, times).tolist() == list(expected)
    assert not np.delete(times, TRAIN).any()
    assert all(np.ptp(times[TRAIN][LABELS[TRAIN] == label]) <= 1 for label in range(4))
    for column in epoch(ways=2, balance=balance).indices.T:
        assert np.bincount(LABELS[column]).tolist() == list(expected)


def test_the_published_oversampling_is_drawn_once_with_replacement():
    once = Oversample(keep_all=False, redraw=False)
    assert np.bincount(LABELS, shown(once)).tolist() == [400] * 4
    assert (shown(once)[TRAIN][LABELS[TRAIN] == 0] == 0).mean() == pytest.approx(1 / np.e, abs=0.06)
    assert (shown(once) == shown(once, 1)).all()
    assert (epoch(0, balance=once).indices != epoch(1, balance=once).indices).any()
    for redrawn in (Oversample(keep_all=False), Undersample()):
        assert (shown(redrawn) != shown(redrawn, 1)).any()


def test_cutmix_pastes_the_box_that_its_label_counts():
    plain = np.stack([np.zeros_like(PIXELS[0]), np.full_like(PIXELS[0], 255)])
    blend = CutMix().draw(50, 2, SIDE, rng())
    pictures, targets = batch(Plan(np.tile([0, 1], (50, 1)), blend), pixels=plain)
    for picture, target, (top, bottom, left, right) in zip(pictures, targets, blend.boxes, strict=True):
        expected = plain[0].copy()
        expected[top:bottom, left:right] = 255
        assert (picture == expected).all()
        assert target.tolist() == pytest.approx([1 - expected.mean() / 255, expected.mean() / 255, 0])


@pytest.mark.parametrize("alpha", [0.3, 3.0])
def test_cutmix_areas_are_distributed_as_torchvisions(alpha):
    torch.manual_seed(0)
    theirs, picture = v2.CutMix(alpha=alpha, num_classes=2), torch.zeros(2, 3, SIDE, SIDE)
    kept = [theirs.make_params([picture])["lam_adjusted"] for _ in range(1500)]
    assert is_from(CutMix(alpha=alpha).draw(5000, 2, SIDE, rng()).shares[:, 0], kept)


def test_sample_pairing_averages_under_the_first_label():
    pictures, targets = batch(Plan(np.array([[4, 2]]), SamplePairing().draw(1, 2, SIDE, rng())))
    np.testing.assert_allclose(pictures[0], PIXELS[[4, 2]].mean(axis=0))
    assert targets.tolist() == [[0, 1, 0]]


@pytest.mark.parametrize(
    ("mix", "ways"),
    [(SamplePairing(off_epochs=3), "222222221122111"), (Mixing(off_epochs=2), "22211"), (CutMix(), "22")],
)
def test_epochs_without_mixing(mix, ways):
    plans = [epoch(number, len(ways), ways=2, mix=mix) for number in range(len(ways))]
    assert "".join(str(plan.indices.shape[1]) for plan in plans) == ways


def smooth_picture():
    """Dark at its edges, so that what one step pushes out of the frame is not missed by the next."""
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, 96)] * 2, indexing="ij")
    spots = [(0.25, 0.1), (-0.2, 0.2), (0.0, -0.3)]
    return torch.stack([255 * torch.exp(-30 * ((x - a) ** 2 + (y - b) ** 2)) for a, b in spots])[None]


def warped(picture, degrees=0, scales=(1, 1), shifts=(0, 0)):
    maps = affine_maps(np.array([degrees]), np.array([scales]), np.array([shifts]))
    return warp(picture, torch.tensor(maps, dtype=torch.float32))


@pytest.mark.parametrize(
    ("degrees", "scale", "shift"), [(0, 1, [0, 0]), (25, 0.8, [3, -4]), (-30, 1.2, [-2, 1])]
)
def test_the_warp_equals_torchvisions(degrees, scale, shift):
    picture = torch.from_numpy(PIXELS[:1]).permute(0, 3, 1, 2)
    expected = functional.affine(
        picture.float(), degrees, shift, scale, [0, 0], v2.InterpolationMode.BILINEAR
    )
    ours = warped(picture, degrees, (scale, scale), np.array(shift) / SIDE)
    torch.testing.assert_close(ours, expected, atol=0.01, rtol=0)


def test_the_order_is_rotation_scale_flip_shift():
    options = {"scale": 1, "shear": [0, 0], "interpolation": v2.InterpolationMode.BILINEAR}
    expected = functional.affine(smooth_picture(), 25, [0, 0], **options)
    expected = functional.center_crop(functional.resize(expected, [78, 114], antialias=False), [96, 96])
    expected = functional.affine(functional.horizontal_flip(expected), 0, [9, -6], **options)
    ours = warped(smooth_picture(), 25, (-114 / 96, 78 / 96), (9 / 96, -6 / 96))
    torch.testing.assert_close(ours, expected, atol=4, rtol=0)


def test_the_affine_draws_fill_the_published_ranges():
    maps = Affine().draw(4000, rng())
    forward = np.linalg.inv(maps[:, :, :2])
    scales = np.linalg.norm(forward, axis=2)
    shifts = -np.einsum("nij,nj->ni", forward, maps[:, :, 2]) * 224 / 2
    assert is_from(np.degrees(np.arctan2(forward[:, 1, 0], forward[:, 1, 1])), stats.uniform(-30, 60).cdf)
    for axis in range(2):
        assert is_from(scales[:, axis], stats.uniform(0.8, 0.4).cdf)
        assert is_from(shifts[:, axis], stats.uniform(-30, 60).cdf)
    assert abs(np.corrcoef(scales.T)[0, 1]) < 0.05


@pytest.mark.parametrize("kind", [Affine, Crop, Strong])
def test_half_are_flipped_or_none(kind):
    def flipped(augment):
        return (np.linalg.det(augment.draw(2000, rng())[:, :, :2]) < 0).mean()

    assert flipped(kind()) == pytest.approx(0.5, abs=0.04)
    assert flipped(kind(flip=False)) == 0


def test_a_crop_lies_inside_the_picture():
    maps = Crop(min_area=0.3).draw(2000, rng())
    sides = np.abs(maps[:, [0, 1], [0, 1]])
    assert (sides + np.abs(maps[:, :, 2])).max() == pytest.approx(1)
    assert sides.prod(axis=1).min() == pytest.approx(0.3, abs=0.01)
    assert np.abs(np.log(sides[:, 0] / sides[:, 1])).max() == pytest.approx(np.log(4 / 3), abs=0.01)


def test_strong_augmentation_is_torchvisions_and_leaves_the_global_generator_alone():
    pictures = torch.from_numpy(PIXELS).permute(0, 3, 1, 2)
    state = torch.get_rng_state()
    retouched = transformed(
        pictures, v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR), np.arange(12)
    )
    assert torch.equal(torch.get_rng_state(), state)
    for seed, (picture, ours) in enumerate(zip(pictures, retouched, strict=True)):
        torch.manual_seed(seed)
        assert torch.equal(ours, v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)(picture))


@pytest.mark.parametrize("augment", [Affine(), Strong()])
def test_copies_differ_and_a_row_is_the_same_on_any_device(augment):
    plan = Planner(ways=2).mixed(np.zeros(6, np.int64), SIDE, rng())
    whole, _ = batch(plan, augment)
    assert len(np.unique(whole, axis=0)) == 6
    np.testing.assert_allclose(batch(plan, augment, np.array([1, 3, 5]))[0], whole[1::2], atol=1e-3)
