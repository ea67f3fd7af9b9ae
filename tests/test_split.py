import csv
from dataclasses import replace
from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import pytest

from evenmix.data.audit import Audit
from evenmix.data.options import DataOptions
from evenmix.data.pictures import PictureSet, load_pictures
from evenmix.data.split import fold_splits, make_splits, split_pictures
from evenmix.data.split_record import write_split
from evenmix.data.stratify import assign_folds
from evenmix.errors import EvenmixError


def made_up(counts, groups=None, parts=None, alike=False):
    """With `alike`, the groups are of look-alikes rather than of copies."""
    labels = np.repeat(np.arange(len(counts)), counts)
    names = [f"class{label}/{i:05}.jpg" for i, label in enumerate(labels)]
    groups = np.unique(np.arange(len(labels)) if groups is None else groups, return_inverse=True)[1]
    classes = [f"class{label}" for label in range(len(counts))]
    digests = [f"content {i}" for i in range(len(labels))]
    parts, audit = parts or [None] * len(labels), Audit(names, [], [], [], [], [], {})
    certain = np.arange(len(labels)) if alike else groups
    return PictureSet(names, [], [], classes, labels, parts, groups, certain, digests, None, None, audit)


def split(pictures, seed=0, **options):
    return parts_of(split_pictures(pictures, DataOptions(**options), seed))


def parts_of(result):
    return [result.train.tolist(), result.val.tolist(), result.test.tolist()]


def sizes(parts):
    return [len(part) for part in parts]


def assert_sound(pictures, parts):
    assert sorted(np.concatenate(parts)) == list(range(len(pictures)))
    assert sum(len(set(pictures.groups[part])) for part in parts) == len(set(pictures.groups))
    assert set(pictures.labels[parts[0]]) == set(pictures.labels)


@pytest.mark.parametrize("fractions", [("0.7", "0.1", "0.2"), ("0.8", "0.1", "0.1"), ("0.35", "0.3", "0.35")])
def test_boundaries_round_half_up_in_name_order(fractions):
    pictures = made_up(range(2, 130))
    parts = split(pictures, split=list(map(float, fractions)), shuffle=False)
    expected, start = [[], [], []], 0
    for count in range(2, 130):
        ends = [
            int((sum(map(Decimal, fractions[:n]), Decimal(0)) * count).quantize(1, ROUND_HALF_UP))
            for n in range(4)
        ]
        for part in range(3):
            expected[part] += range(start + ends[part], start + ends[part + 1])
        start += count
    assert parts == expected


def test_the_published_food_counts(shared_data):
    pictures = load_pictures(DataOptions(root=str(shared_data / "food-longtail"), size=224))
    parts = split(pictures, split=[0.8, 0.1, 0.1], shuffle=False)
    assert sizes(parts) == [782, 99, 97]
    assert np.bincount(pictures.labels[parts[0]]).tolist() == [21, 12, 145, 19, 190, 25, 239, 32, 99]


def test_the_weather_set_keeps_its_counts_and_its_duplicates_together(shared_data):
    pictures = load_pictures(DataOptions(root=str(shared_data / "weather/dataset2")))
    assert len(pictures.audit.exact_duplicates) == 24
    assert np.bincount(pictures.groups).max() < 8
    for seed in range(10):
        parts = split(pictures, seed)
        assert sizes(parts) == [785, 111, 225]
        assert_sound(pictures, parts)


def test_the_seed_fixes_the_split():
    pictures = made_up([300, 215, 253, 357])
    assert sizes(split(pictures)) == [788, 112, 225]
    assert split(pictures, 1) == split(pictures, 1) != split(pictures, 2)


def test_every_picture_is_equally_likely_to_be_tested():
    pictures = made_up([100, 10], groups=np.r_[np.arange(40) // 2, np.arange(40, 110)])
    tested = np.bincount(np.concatenate([split(pictures, seed)[2] for seed in range(300)])) / 300
    assert tested[:40].mean() == pytest.approx(0.2, abs=0.02) and 0.1 < tested.min() < tested.max() < 0.3


@pytest.mark.parametrize("across_classes", [False, True])
def test_groups_stay_whole_and_stratified(across_classes):
    for seed in range(25):
        random = np.random.default_rng(seed)
        counts = random.integers(100, 300, 4)
        groups = (
            random.integers(0, 160, counts.sum())
            if across_classes
            else np.sort(random.integers(0, 160, counts.sum()))
        )
        pictures = made_up(counts, groups)
        assert_sound(pictures, parts := split(pictures, seed))
        for part, fraction in zip(parts, [0.7, 0.1, 0.2], strict=True):
            assert np.bincount(pictures.labels[part]) / counts == pytest.approx(fraction, abs=0.04)


def test_tiny_and_tangled_sets_split_soundly_or_say_why():
    succeeded = 0
    for seed in range(300):
        random = np.random.default_rng(seed)
        counts = random.integers(1, 12, random.integers(2, 5))
        pictures = made_up(counts, random.integers(0, random.integers(2, 20), counts.sum()))
        try:
            assert_sound(pictures, split(pictures, seed))
            succeeded += 1
        except EvenmixError as error:
            assert "left to test" in str(error)
    assert succeeded > 270


def test_small_classes():
    assert sizes(split(made_up([3, 3]))) == [4, 0, 2]
    assert sizes(split(made_up([3, 3]), split=[0.8, 0.1, 0.1])) == [4, 0, 2]
    assert 0 in split(made_up([1, 10]), split=[0.2, 0.4, 0.4])[0]
    assert sizes(split(made_up([20, 20], groups=np.arange(40) // 10))) == [20, 0, 20]
    assert sizes(split(made_up([10, 10]), split=[0.8, 0, 0.2])) == [16, 0, 4]


@pytest.mark.parametrize("fractions", [[0.7, 0.1, 0.2], [0.9, 0.1]])
def test_beside_a_test_set_its_fraction_trains(fractions):
    parts = split(made_up([25, 25], parts=([None] * 20 + ["test"] * 5) * 2), split=fractions)
    assert sizes(parts) == [36, 4, 10] and parts[2] == [*range(20, 25), *range(45, 50)]


def test_ready_made_parts_are_kept_and_a_missing_one_is_drawn():
    assert split(made_up([3, 2], parts=["test", "train", "val", "train", "test"])) == [[1, 3], [2], [0, 4]]
    parts = split(made_up([11, 11], parts=(["val"] + ["train"] * 10) * 2))
    assert sizes(parts) == [16, 2, 4] and parts[1] == [0, 11]


def test_copies_of_held_out_pictures_are_left_out(caplog):
    given = ["train", "train", "val", "val", "test", "train", "train", "test"]
    assert split(made_up([5, 3], [0, 1, 1, 2, 2, 3, 4, 4], given)) == [[0, 5], [2], [4, 7]]
    assert "left out of training and validation: 3" in caplog.text


@pytest.mark.parametrize(
    ("pictures", "options", "message"),
    [
        (made_up([10]), {}, "one class"),
        (made_up([1, 1]), {}, "left to test"),
        (made_up([5, 5], groups=[0] * 10), {}, "left to test"),
        (made_up([2, 1], parts=["train", "test", "test"]), {}, "No training picture is left for class1"),
        (made_up([9, 9]), {"split": [0.7, 0.2, 0.2]}, "adds up to 1.1"),
        (made_up([9, 9]), {"split": [1.2, -0.4, 0.2]}, "negative"),
        (made_up([9, 9]), {"split": [0.8, 0.2]}, "three fractions"),
        (made_up([9, 9]), {"split": [0.8, 0.2, 0]}, "tests nothing"),
        (made_up([9, 9]), {"split_from": "nowhere"}, "earlier run"),
    ],
)
def test_refusals(pictures, options, message):
    with pytest.raises(EvenmixError, match=message):
        split(pictures, **options)


def test_split_from_follows_moved_and_edited_pictures(tmp_path):
    before = made_up([20, 20])
    result = split_pictures(before, DataOptions(), 0)
    write_split(tmp_path, before, result)
    train, val, test = parts_of(result)
    with (tmp_path / "split.csv").open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert len(rows) == 40
    assert rows[test[0]] == {
        "path": before.names[test[0]],
        "label": "class0",
        "part": "test",
        "group": str(test[0]),
    }

    after = made_up([20, 23, 10])  # three more of a known class, and a new class
    after.labels[test[0]], after.names[test[0]] = 1, "class1/relabelled.jpg"
    after.digests[test[1]] = "retouched"
    after.groups[42], after.digests[42] = after.groups[test[-1]], after.digests[test[-1]]
    parts = split(after, seed=5, split_from=str(tmp_path))
    assert [[i for i in part if i < 43] for part in parts] == [[*train, 40, 41], val, test]
    assert sizes([[i for i in part if i >= 43] for part in parts]) == [7, 1, 2]

    with pytest.raises(EvenmixError, match="None of these"):
        split(replace(before, names=["x"] * 40, digests=["y"] * 40), split_from=str(tmp_path))


def test_folds_test_every_picture_once():
    pictures = made_up(
        [200, 40, 10], groups=np.r_[np.arange(100) // 3, np.arange(100, 250)], parts=["train", "test"] * 125
    )
    splits = fold_splits(pictures, DataOptions(), 5, seed=0)
    assert sorted(np.concatenate([fold.test for fold in splits])) == list(range(250))
    for fold in splits:
        assert_sound(pictures, parts_of(fold))
        assert np.bincount(pictures.labels[fold.test]).tolist() == [40, 8, 2]
        assert len(fold.val) == 25


def test_assign_folds_spreads_small_classes_and_fills_every_fold():
    assert np.bincount(assign_folds(np.arange(20) // 2, np.arange(20), 5, 0)).tolist() == [4] * 5
    groups = np.repeat(np.arange(5), [50, 30, 2, 1, 1])
    for seed in range(20):
        folds = assign_folds(np.arange(84) % 2, groups, 5, seed)
        assert len(set(folds)) == len(set(zip(groups, folds, strict=True))) == 5


@pytest.mark.parametrize(
    ("counts", "options", "folds", "message"),
    [
        ([9, 9], {"test": "held"}, 3, "data.test"),
        ([9, 9], {"split_from": "run"}, 3, "data.split_from"),
        ([9, 9], {}, 19, "between 2 and 18"),
        ([1, 1], {}, 2, "left to test"),
    ],
)
def test_fold_refusals(counts, options, folds, message):
    with pytest.raises(EvenmixError, match=message):
        fold_splits(made_up(counts), DataOptions(**options), folds, 0)


def auto(pictures, seed=0, **options):
    return make_splits(pictures, DataOptions(**options), "auto", seed)


@pytest.mark.parametrize(
    ("pictures", "options", "splits"),
    [
        (made_up([200, 50]), {}, 1),
        (made_up([200, 47]), {}, 5),
        (made_up([200, 200], np.r_[np.arange(200), 200 + np.arange(200) // 5]), {}, 5),
        (made_up([2, 2]), {}, 4),
        (made_up([20, 20]), {"shuffle": False}, 1),
        (made_up([20, 20]), {"split": [0.5, 0.2, 0.3]}, 1),
        (made_up([20, 20], parts=["train", "test"] * 20), {}, 1),
        (made_up([20, 20], parts=["train", "val"] * 20), {}, 1),
    ],
)
def test_auto_cross_validates_under_ten_test_groups_unless_the_split_is_fixed(pictures, options, splits):
    assert {len(auto(pictures, seed, **options)) for seed in range(5)} == {splits}


def test_auto_takes_all_that_one_split_takes():
    for seed in range(400):
        random = np.random.default_rng(seed)
        counts = random.integers(1, 12, random.integers(2, 5))
        pictures = made_up(counts, random.integers(0, random.integers(2, 20), counts.sum()))
        try:
            split(pictures, seed)
        except EvenmixError:
            continue
        splits = auto(pictures, seed)
        tested = np.concatenate([one.test for one in splits])
        assert len(set(tested)) == len(tested) > 0
        for one in splits:
            assert_sound(pictures, parts_of(one))


def test_a_class_of_one_group_trains_in_every_fold_and_the_run_says_what_to_do(caplog):
    pictures = made_up([20, 20, 6], np.r_[np.arange(40), [40] * 6], alike=True)
    splits = auto(pictures)
    assert sorted(np.concatenate([one.test for one in splits])) == list(range(40))
    assert all(set(range(40, 46)) <= set(one.train) for one in splits)
    assert "class2 are all copies, look-alikes" in caplog.text and "data.group_similar=false" in caplog.text
    with pytest.raises(EvenmixError, match=r"left to test.*data\.group_similar=false"):
        auto(made_up([5, 5], np.arange(10) // 5, alike=True))


def test_look_alikes_stay_in_given_parts_and_whole_in_the_drawn_one(tmp_path):
    pictures = made_up([60, 60], np.arange(120) // 3, ["train", "train", "test"] * 40, alike=True)
    result = split_pictures(pictures, DataOptions(), 0)
    assert sizes(parts_of(result)) == [72, 8, 40]
    assert set(pictures.groups[result.train]).isdisjoint(pictures.groups[result.val])
    write_split(tmp_path, pictures, result)
    with (tmp_path / "split.csv").open(newline="") as stream:
        cells = {(row["group"], row["part"]) for row in csv.DictReader(stream)}
    assert len(cells) == len(dict(cells)) == 80


@pytest.mark.parametrize("part", [None, "train"])
def test_a_new_look_alike_of_a_test_picture_never_trains(tmp_path, part):
    before = made_up([20, 20], alike=True)
    write_split(tmp_path, before, first := split_pictures(before, DataOptions(), 0))
    after = made_up([20, 22], groups=[*range(41), first.test[-1]], parts=[None] * 40 + [part] * 2, alike=True)
    second = split_pictures(after, DataOptions(split_from=str(tmp_path)), 1)
    assert second.train.tolist() == [*first.train, 40] and second.test.tolist() == first.test.tolist()


def test_split_from_takes_the_folds_of_a_run_or_its_first(tmp_path):
    before = made_up([20, 20])
    folds = auto(before)
    write_split(tmp_path, before, *folds)
    after = made_up([20, 22, 10], np.r_[np.arange(41), 20, np.arange(42, 52)], alike=True)
    for count in ("auto", 5):
        again = make_splits(after, DataOptions(split_from=str(tmp_path)), count, seed=7)
        assert [one.test[one.test < 42].tolist() for one in again] == [one.test.tolist() for one in folds]
        assert [(one.test >= 42).sum() for one in again] == [2] * 5  # the new class
        for one in again:
            learnt = np.union1d(one.train, one.val)
            assert 40 in learnt and (41 in learnt) == (20 in learnt)
    train, val, test = split(before, split_from=str(tmp_path))
    assert test == folds[0].test.tolist() and sizes([train, val]) == [28, 4]
