import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import cdist

from evenmix.data.groups import neighbours
from evenmix.data.groups.alignment import align, turn_invariants
from evenmix.data.options import DataOptions
from evenmix.data.pictures import inspect_pictures, load_pictures
from evenmix.data.pixels.canvas import turned_photo
from evenmix.data.pixels.decode import squash
from evenmix.data.sources.gather import gather
from made_up_things import EDITS, cropped, document, save, scratched, shot, thing

pytestmark = pytest.mark.usefixtures("published_weights")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def load(root, **options):
    return load_pictures(DataOptions(root=str(root), **{"size": 32, **options}))


def sets(names, groups):
    return {frozenset(np.array(names)[np.array(groups) == group]) for group in set(groups)}


def assert_true_groups(root, entries, **options):
    truth, pictures = save(root, entries), load(root, **options)
    assert sets(pictures.names, pictures.groups) == sets(list(truth), list(map(str, truth.values())))
    return pictures


def singles(label, numbers):
    return [(label, number, thing(number)) for number in numbers]


@pytest.mark.parametrize("things", [10, 40])
@pytest.mark.parametrize("edit", EDITS)
def test_edited_copies_are_one_group(tmp_path, random, edit, things):
    assert_true_groups(
        tmp_path, [("ab"[n % 2], n, EDITS[edit](thing(n), random)) for n in range(things) for _ in range(3)]
    )


@pytest.mark.parametrize("shake", [0, 0.1])
def test_a_burst_of_500_is_one_of_its_six_pictures(tmp_path, random, shake):
    first = thing(0)
    burst = [("rare", 0, shot(cropped(first, random, shake), random)) for _ in range(500)]
    pictures = assert_true_groups(
        tmp_path, burst + singles("rare", range(1, 6)) + singles("usual", range(6, 46))
    )
    assert pictures.audit.group_counts == {"rare": 6, "usual": 40} and "rare" in pictures.audit.small_classes


def test_a_clip_is_whole_though_its_ends_share_nothing(tmp_path):
    def frame(clip, step):
        wide = Image.fromarray(np.hstack([thing(2 * clip), thing(2 * clip + 1)]))
        return wide.crop((2 * step, 0, 2 * step + 128, 128))

    assert_true_groups(tmp_path, [("ab"[n % 2], n, frame(n, step)) for n in range(6) for step in range(64)])


@pytest.mark.parametrize("similar", [True, False])
@pytest.mark.parametrize(("good", "faulty"), [(90, 30), (20, 10), (90, 4)])
def test_parts_before_one_camera_stay_apart_and_that_is_said(tmp_path, random, good, faulty, similar):
    parts = [("good", thing(n % 2)) for n in range(good)]
    parts += [("faulty", scratched(thing(n % 2), random)) for n in range(faulty)]
    entries = [(label, n, shot(part, random)) for n, (label, part) in enumerate(parts)]
    save(tmp_path, entries)
    audit = load(tmp_path, group_similar=similar).audit
    assert audit.group_counts["good"] == good and not audit.label_conflicts
    assert audit.group_counts["faulty"] >= (faulty if similar else 0.9 * faulty)  # two scratches can coincide
    assert len(audit.scenes) == 2 and "different things in one scene" in audit.caveats[-1]


def test_a_class_that_is_one_burst_is_whole_until_look_alikes_are_turned_off(tmp_path, random):
    assert_true_groups(
        tmp_path, [("a", 0, shot(thing(0), random)) for _ in range(35)] + singles("b", range(1, 21))
    )
    assert load(tmp_path, group_similar=False).audit.group_counts == {"a": 35, "b": 20}


def test_where_every_class_is_one_crowd_the_camera_is_taken_for_fixed(tmp_path, random):
    audit = assert_true_groups(
        tmp_path, [("ab"[n % 2], n, shot(thing(n % 2), random)) for n in range(64)]
    ).audit
    assert "different things in one scene" in audit.caveats[-1]


def test_a_burst_in_every_class_is_no_scene_beside_other_photos(tmp_path, random):
    bursts = [("ab"[n % 2], n % 2, shot(thing(n % 2), random)) for n in range(100)]
    assert_true_groups(tmp_path, bursts + singles("a", range(2, 12)) + singles("b", range(12, 22)))


def test_identical_files_in_a_scene_stay_together(tmp_path, random):
    save(tmp_path, [("abc"[n % 3], n, shot(thing(0), random)) for n in range(30)])
    shutil.copy(tmp_path / "a/0000.jpg", tmp_path / "a/same.jpg")
    assert sorted(np.bincount(load(tmp_path).groups)) == [1] * 29 + [2]


@pytest.mark.parametrize(("forms", "each"), [(1, 5), (2, 5), (2, 45), (4, 10)])
def test_documents_on_one_form_stay_apart(tmp_path, random, forms, each):
    pages = [("ab"[form % 2], document(form, random)) for form in range(2 * forms) for _ in range(each)]
    save(tmp_path, [(label, n, page) for n, (label, page) in enumerate(pages)])
    assert len(set(load(tmp_path).groups)) >= 0.9 * len(pages)


@pytest.mark.parametrize("count", [3, 10, 30])
def test_a_rare_class_unlike_all_the_rest_stays_apart(tmp_path, shared_data, count):
    shutil.copytree(shared_data / "trashnet/trash", tmp_path / "trash")
    (tmp_path / "rare").mkdir()
    for file in sorted((shared_data / "food-longtail/bibimbap").iterdir())[:count]:
        shutil.copy(file, tmp_path / "rare")
    assert load(tmp_path).audit.group_counts["rare"] == count


def test_distinct_food_photos_stay_single(shared_data):
    pictures = load(shared_data / "food-longtail", test=str(shared_data / "food-longtail-holdout"))
    is_single = np.bincount(pictures.groups)[pictures.groups] == 1
    assert is_single.mean() >= 0.97
    assert (np.bincount(pictures.labels, is_single) / np.bincount(pictures.labels)).min() >= 0.9


def test_groups_depend_on_no_size_name_or_matmul_precision(tmp_path, random, monkeypatch, request):
    save(
        tmp_path / "data",
        [("ab"[n % 2], n, cropped(thing(n), random, 0.6)) for n in range(30) for _ in range(3)],
    )
    first = load(tmp_path / "data")
    for number, file in enumerate(first.files):
        file.rename(file.with_name(f"other{999 - number}.jpg"))
    monkeypatch.setenv("EVENMIX_CACHE", str(tmp_path / "another cache"))
    request.addfinalizer(lambda: setattr(torch.backends.mkldnn.matmul, "fp32_precision", "none"))
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"
    with torch.autocast("cpu"):
        second = load(tmp_path / "data", size=300)
    assert 30 < len(set(first.groups)) < 90  # so that some pairs are close calls
    assert sets(first.digests, first.groups) == sets(second.digests, second.groups)
    assert torch.backends.mkldnn.matmul.fp32_precision == "bf16"


def test_look_alikes_do_not_chain_stated_groups_into_one(tmp_path, random):
    """Each patient shares one thing with the next."""
    rows = ["path,label,patient"]
    entries = [("ab"[n // 10], n, cropped(thing(n + k // 3), random)) for n in range(20) for k in range(6)]
    rows += [f"{name},{name[0]},{patient}" for name, patient in save(tmp_path, entries).items()]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    assert min(load(tmp_path).audit.group_counts.values()) >= 5


@pytest.mark.parametrize("colours", [[0], [0, 0], [0, 255], [0, 1, 2, 3, 250, 251]])
def test_blank_pictures_and_tiny_sets(tmp_path, colours):
    save(
        tmp_path, [("ab"[n % 2], n, Image.new("RGB", (9, 5), (grey,) * 3)) for n, grey in enumerate(colours)]
    )
    pictures = inspect_pictures(gather(options := DataOptions(root=str(tmp_path), size=8)), options)
    assert len(set(pictures.groups)) <= len(set(colours)) and len(pictures.groups) == len(colours)


def test_alignment_tells_a_turned_crop_from_other_pictures(random):
    originals = [thing(number) for number in range(20)]
    edited = [EDITS["turned"](cropped(picture, random, 0.15), random) for picture in originals]
    squares = np.stack([picture.convert("L").resize((48, 48)) for picture in originals + edited])
    partners, mismatch = align(squares, np.arange(20), np.tile(np.arange(20, 40), (20, 1)))
    is_true = partners == np.arange(20, 40)[:, None]
    assert is_true.sum() == 20 and mismatch[is_true].max() < 0.2 < 0.4 < mismatch[~is_true].min()


def test_a_photo_on_a_larger_canvas_is_turned_back_and_other_pictures_are_left(random):
    def within(picture):
        return turned_photo(picture, squash(picture, 96))

    for number in range(30):
        photo = thing(number).resize((random.integers(250, 400), 200))
        assert within(photo) is within(photo.rotate(random.uniform(0, 360))) is None
        found = within(photo.rotate(90 * number + random.uniform(15, 75), expand=True))
        assert found.size == pytest.approx(photo.size, rel=0.07)
        errors = [
            np.abs(squash(found.rotate(turn), 12) - 1.0 * squash(photo, 12)).mean() for turn in (0, 180)
        ]
        assert min(errors) < 8
    assert within(Image.new("RGB", (50, 40))) is None


def test_the_invariants_ignore_right_angles_and_mirrors(random):
    square = random.integers(256, size=(48, 48), dtype=np.uint8)
    found = turn_invariants(
        np.stack([square, np.rot90(square), square[::-1], square.T, np.roll(square, 9, 0)])
    )
    assert found[1:4] == pytest.approx(found[[0, 0, 0]], abs=1e-3) and abs(found[4] - found[0]).max() > 0.1


def test_neighbours_agree_with_scipy(random, monkeypatch):
    vectors = torch.nn.functional.normalize(
        torch.from_numpy(random.normal(size=(3001, 8)).astype(np.float32))
    )
    monkeypatch.setattr(neighbours, "_whitened", lambda *_: vectors)
    things = np.arange(3001) // 2 * 2
    distances = cdist(vectors, vectors)
    distances[:, 1::2] = distances[np.arange(3001), things] = np.inf
    found = neighbours.nearest_things(None, things, 8)
    assert found.distances == pytest.approx(np.sort(distances)[:, :40], abs=1e-4)
    assert found.distances == pytest.approx(np.take_along_axis(distances, found.pictures, 1), abs=1e-4)
