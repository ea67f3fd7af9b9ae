import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from evenmix.data.groups.partitions import connect
from evenmix.data.options import DataOptions
from evenmix.data.pictures import load_pictures
from evenmix.data.pixels import store
from evenmix.data.pixels.decode import read_picture
from evenmix.data.synthetic import SAMPLE_COUNTS, draw_pictures
from evenmix.errors import EvenmixError


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENMIX_CACHE", str(tmp_path / "cache"))
    return draw_pictures(tmp_path / "data", {"ant": 8, "bee": 6, "cow": 4}, side=96, seed=1)


def load(root, classes=None, **options):
    return load_pictures(
        DataOptions(root=str(root), **{"size": 32, "group_similar": False, **options}), classes
    )


def assert_right_pixels(pictures):
    assert np.array_equal(pictures.pixels[:], [read_picture(file, 32) for file in pictures.files])
    assert [pictures.classes[label] for label in pictures.labels] == [
        file.parent.name for file in pictures.files
    ]


def test_changes_are_seen_and_cost_only_their_own_decoding(root, monkeypatch):
    monkeypatch.setattr(store, "SETTLING_NS", -1)
    edited = root / "ant/flat.bmp"
    Image.new("RGB", (8, 8), "red").save(edited)
    assert_right_pixels(load(root))

    before = edited.stat()
    Image.new("RGB", (8, 8), "blue").save(edited)
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    Image.new("RGB", (8, 8), "green").save(root / "bee/new.png")
    (root / "cow/00000.jpg").unlink()
    (root / "ant/00000.jpg").rename(root / "cow/moved.jpg")
    opened, open_picture = [], store.open_picture
    monkeypatch.setattr(
        store, "open_picture", lambda file, *more: opened.append(file.name) or open_picture(file, *more)
    )
    pictures = load(root)
    assert len(pictures) == 19
    assert_right_pixels(pictures)
    assert sorted(opened) == ["flat.bmp", "new.png"]

    monkeypatch.setattr(store, "_digest", None)
    assert load(root).digests == pictures.digests


def test_rows_stay_in_step_over_many_batches(root, monkeypatch):
    monkeypatch.setattr(store, "BATCH_BYTES", 1)
    monkeypatch.setattr(store, "MAX_THREADS", 2)
    (root / "ant/00003.jpg").write_bytes(b"")
    assert_right_pixels(load(root))


def test_an_unreadable_file_is_skipped_and_listed_every_time(root, caplog):
    file = root / "bee/00002.jpg"
    file.write_bytes(file.read_bytes()[:900])
    for _ in range(2):
        pictures = load(root)
        [(name, reason)] = pictures.audit.unreadable
        assert name == "bee/00002.jpg" and "truncated" in reason and len(pictures) == 17
    assert "bee/00002.jpg" in caplog.text


def test_too_many_unreadable_files_stop_the_run(root):
    (root / "dog").mkdir()
    (root / "dog/a.jpg").write_text("no")
    with pytest.raises(EvenmixError, match="No picture of dog"):
        load(root)
    (root / "ant/a.jpg").write_text("no")
    assert len(load(root, exclude=["dog"])) == 18
    (root / "ant/b.jpg").write_text("nor this")
    with pytest.raises(EvenmixError, match=r"3 of 21.*ant/a\.jpg"):
        load(root)


def test_the_audit_finds_copies_and_conflicts_at_any_size(root):
    shutil.copy(root / "ant/00000.jpg", root / "ant/same.jpg")
    with Image.open(root / "ant/00001.jpg") as one, Image.open(root / "bee/00000.jpg") as other:
        one.resize((700, 500)).save(root / "ant/large.jpg", quality=50)
        ImageOps.mirror(other).save(root / "cow/mirrored.png")
    pictures = load(root)
    report = json.loads(json.dumps(pictures.audit.to_json()))

    def names(key):
        return [[member["path"] for member in members] for members in report[key]]

    assert names("exact_duplicates") == [["ant/00000.jpg", "ant/same.jpg"]]
    assert names("near_duplicates") == [
        ["ant/00001.jpg", "ant/large.jpg"],
        ["bee/00000.jpg", "cow/mirrored.png"],
    ]
    assert names("label_conflicts") == [["bee/00000.jpg", "cow/mirrored.png"]]
    assert report["class_counts"] == {"ant": 10, "bee": 6, "cow": 5} and report["imbalance"] == 2
    assert set(pictures.groups) == set(range(18))


def test_thumbnails_do_not_depend_on_the_size(tmp_path, monkeypatch):
    files = list(draw_pictures(tmp_path / "data", {"a": 1}, side=600, seed=0).rglob("*.jpg"))
    thumbnails = []
    for size in (32, 224, 400):
        monkeypatch.setenv("EVENMIX_CACHE", str(tmp_path / str(size)))
        thumbnails.append(store.decode_files(files, size).thumbnails[0])
    assert (thumbnails == thumbnails[0]).all()


def add_shots(folder, base, count):
    random = np.random.default_rng(0)
    for number in range(count):
        noisy = (base + number / 10 + random.normal(0, 2, (96, 96, 3))).clip(0, 255)
        Image.fromarray(noisy.astype(np.uint8)).save(folder / f"shot{number}.png")


def test_plain_skies_do_not_chain(root):
    add_shots(root / "bee", np.linspace((70, 120, 200), (170, 200, 240), 96)[:, None], 20)
    assert not load(root).audit.near_duplicates


@pytest.mark.parametrize(("shots", "others"), [(29, 1), (35, 6), (45, 15), (120, 40)])
def test_a_burst_of_any_length_is_one_group(root, shots, others):
    draw_pictures(root, {"dog": others}, side=96, seed=5)
    add_shots(root / "dog", read_picture(root / "dog/00000.jpg", 96), shots)
    pictures = load(root)
    assert np.bincount(pictures.groups).max() == shots + 1 and not pictures.audit.scenes


@pytest.mark.parametrize(
    "setting",
    [
        {"size": 0},
        {"layout": "flat"},
        {"layout": "top", "pattern": "(.)"},
        {"fallback": "cars"},
        {"columns": {"class": "kind"}},
        {"split": [1.0]},
        {"split": [0.5, 0.6, 0.1]},
    ],
)
def test_impossible_settings_are_refused_before_any_work(setting):
    with pytest.raises(EvenmixError, match=f"data.{next(iter(setting))}"):
        DataOptions(**setting)


def test_data_group_joins_with_duplicates(root):
    shutil.copy(root / "ant/00000.jpg", root / "ant/00001.jpg")
    pictures = load(root, group=r"(\d+)\.jpg")
    assert sorted(np.bincount(pictures.groups)) == [1, 1, 2, 2, 3, 3, 6]


def test_connect_agrees_with_scipy():
    for seed in range(30):
        pairs = np.random.default_rng(seed).integers(0, 60, (2 * seed + 1, 2))
        _, expected = connected_components(coo_array((np.ones(len(pairs)), tuple(pairs.T)), (60, 60)))
        assert (np.unique(connect(60, pairs), return_inverse=True)[1] == expected).all()


def test_merge_and_exclude(root):
    assert load(root, merge={"insect": ["ant", "bee"]}).audit.class_counts == {"cow": 4, "insect": 14}
    assert load(root, merge={"insect": ["ant", "bee"]}, exclude=["insect"]).classes == ["cow"]
    assert load(root, exclude=["bee"]).classes == ["ant", "cow"]
    for options, message in [
        ({"exclude": ["cows"]}, "'cows', but the classes are cow"),
        ({"merge": {"x": ["bees"]}}, "'bees', but the classes are bee"),
        ({"merge": {"x": ["bee"], "y": ["bee"]}}, "both"),
        ({"exclude": ["ant", "bee", "cow"]}, "No pictures are left"),
    ]:
        with pytest.raises(EvenmixError, match=message):
            load(root, **options)


def test_a_models_classes_are_matched_by_name(root):
    pictures = load(root, classes=["ape", "bat", "cow"], exclude=["ant", "bee"])
    assert pictures.labels.tolist() == [2] * 4
    with pytest.raises(EvenmixError, match=r"not know bee.*--exclude"):
        load(root, classes=["ant", "cow"])


def test_a_separate_test_set_follows_the_rest(root, tmp_path):
    test = draw_pictures(tmp_path / "held", {"bee": 2, "cow": 1}, side=48, seed=2)
    pictures = load(root, test=str(test))
    assert pictures.given_parts == [None] * 18 + ["test"] * 3
    assert_right_pixels(pictures)


def test_the_synthetic_sample_is_reproducible_and_clean(tmp_path):
    pictures = load_pictures(DataOptions(fallback="synthetic", size=16))
    assert pictures.audit.class_counts == SAMPLE_COUNTS and len(set(pictures.certain_groups)) == len(pictures)
    assert (np.bincount(pictures.groups) == 1).sum() > 0.97 * len(pictures)
    again = draw_pictures(tmp_path, {"circle": 1}, side=96, seed=0)
    assert (again / pictures.names[0]).read_bytes() == pictures.files[0].read_bytes()


def test_listing_and_comparing_need_no_torch():
    code = "import sys, evenmix.data.sources.find, evenmix.results.compare; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
