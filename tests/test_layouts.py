"""Each row of the table in docs/layouts.md. Listing opens no picture, so empty files will do."""

import os
import random
import unicodedata

import pytest
from PIL import Image

from evenmix.data.options import DataOptions
from evenmix.data.sources import scan as files
from evenmix.data.sources.find import find_pictures, list_pictures
from evenmix.errors import EvenmixError


def make(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def found(root, **options):
    listing = find_pictures(root, DataOptions(**options))
    return {
        name: f"{label}@{part}" if part else label
        for name, label, part in zip(listing.names, listing.labels, listing.parts, strict=True)
    }


def pairs(text):
    """`file=label@part` for each picture; a bare file is one that must be left out, and counted."""
    return dict(item.partition("=")[::2] for item in text.split())


LAYOUTS = {
    "class folders": "cat/a.jpg=cat cat/b.PNG=cat dog/a.HEIC=dog 007/a.avif=007 猫/a.jpg=猫",
    "folders outrank names": "cat/x1.jpg=cat cat/y1.jpg=cat dog/x2.jpg=dog dog/y2.jpg=dog",
    "wrappers": "a/b/cat/1.jpg=cat a/b/dog/1.jpg=dog",
    "strays": "cover.jpg set/logo.png set/cat/1.jpg=cat set/dog/1.jpg=dog",
    "uneven depths": "Fruit/Apple/Gala/1.jpg=Gala Fruit/Apple/Fuji/1.jpg=Fuji Fruit/Kiwi/1.jpg=Kiwi",
    "stray in a parent": "F/x.jpg F/Fig/1.jpg=Fig F/Kiwi/1.jpg=Kiwi Leek/1.jpg=Leek",
    "one name twice": "Apple/Red/1.jpg=Apple/Red Apple/Gala/1.jpg=Gala Onion/Red/1.jpg=Onion/Red",
    "extras in a class": "cat/1.jpg=cat cat/2.jpg=cat cat/more/1.jpg=cat dog/1.jpg=dog",
    "images in each class": "cat/images/1.jpg=cat dog/images/1.jpg=dog",
    "one class": "set/cat/IMG_1.jpg=cat set/cat/IMG_2.jpg=cat",
    "parts": "d/Train/a/1.jpg=a@train d/Train/b/1.jpg=b@train d/VALID/b/1.jpg=b@val d/test/a/1.jpg=a@test",
    "parts beside strays": "d/train/a/1.jpg=a@train d/train/b/1.jpg=b@train d/val/a/1.jpg=a@val docs/1.png",
    "missing part": "training_set/a/1.jpg=a@train training_set/b/1.jpg=b@train Testing/b/1.jpg=b@test",
    "case across parts": "train/cat/1.jpg=cat@train train/dog/1.jpg=dog@train val/Cat/1.jpg=cat@val",
    "class only in test": "train/a/1.jpg=a@train test/b/1.jpg=b@test test/a/1.jpg=a@test",
    "doubled parts": "seg_train/seg_train/a/1.jpg=a@train seg_train/seg_train/b/1.jpg=b@train "
    "seg_test/seg_test/a/1.jpg=a@test seg_pred/seg_pred/1.jpg",
    "parts in classes": "a/train/1.jpg=a@train a/test/1.jpg=a@test b/train/1.jpg=b@train",
    "nested in parts": "train/F/Fig/1.jpg=Fig@train train/F/Kiwi/1.jpg=Kiwi@train val/F/Fig/1.jpg=Fig@val",
    "unlabelled test": "train/a/1.jpg=a train/b/1.jpg=b test/1.jpg test/2.jpg test/3.jpg",
    "test/unknown": "train/a/1.jpg=a@train train/b/1.jpg=b@train val/a/1.jpg=a@val test/unknown/1.jpg",
    "test by name": "train/cat/1.jpg=cat@train train/dog/1.jpg=dog@train test/dog_1.jpg=dog@test",
    "parts named after the set": "asl_train/asl_train/a/1.jpg=a@train asl_train/asl_train/b/1.jpg=b@train "
    "asl_test/asl_test/a/1.jpg=a@test",
    "the set after the part": "train_cars/a/1.jpg=a@train train_cars/b/1.jpg=b@train val_cars/a/1.jpg=a@val",
    "kinds of train": "goods_train/1.jpg=goods_train toy_train/1.jpg=toy_train eye_test/1.jpg=eye_test",
    "evaluation": "training/a/1.jpg=a@train validation/a/1.jpg=a@val evaluation/b/1.jpg=b@test",
    "eval beside test": "train/a/1.jpg=a@train eval/a/1.jpg=a@val test/b/1.jpg=b@test",
    "masks beside images": "ill/images/1.png=ill ill/masks/1.png well/images/1.png=well well/masks/1.png",
    "annotations": "images/pug_1.jpg=pug images/manx_1.jpg=manx annotations/trimaps/pug_1.png",
    "masks the class": "masks/1.jpg=masks faces/1.jpg=faces",
    "train the vehicle": "car/1.jpg=car train/1.jpg=train bus/1.jpg=bus",
    "valid the verdict": "valid/1.jpg=valid invalid/1.jpg=invalid",
    "names": "rain12.jpg=rain rain1.jpeg=rain cat.0.jpg=cat great_pyrenees_173.jpg=great_pyrenees",
    "names of copies": "d/salad(1).jpg=salad d/salad(2).jpg=salad d/rain1(1).jpg=rain d/rain2-Copy.jpg=rain",
    "digits as names": "3_1.png=3 3_2.png=3 07_1.png=07 07_2.png=07",
    "number first": "01_cat.jpg=cat 02_dog.jpg=dog",
    "stray among names": "cat1.jpg=cat Cat2.jpg=cat cat3.jpg=cat dog1.jpg=dog IMG_0001.jpg old/cat9.jpg",
    "names in parts": "train/cat.0.jpg=cat@train train/dog.0.jpg=dog@train val/dog.1.jpg=dog@val",
    "names, unlabelled test": "train/cat.0.jpg=cat train/dog.0.jpg=dog test1/1.jpg test1/2.jpg test1/3.jpg",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(tmp_path, layout):
    expected = pairs(LAYOUTS[layout])
    assert found(make(tmp_path, expected)) == {name: label for name, label in expected.items() if label}
    strays = sum(not label for label in expected.values())
    assert (f"left out: {strays} (" in find_pictures(tmp_path, DataOptions()).description) == (strays > 0)


@pytest.mark.parametrize(
    ("names", "fix"),
    [
        ("in/cat/1.jpg in/dog/1.jpg out/cat/1.jpg out/dog/1.jpg", "data.layout=leaf"),
        ("ill/p1/1.jpg ill/p2/1.jpg well/p3/1.jpg", "data.layout=top"),
        ("a/1.jpg a/2.jpg a/x/1.jpg a/x/2.jpg a/y/1.jpg b/1.jpg", "data.layout=top"),
        ("train/a/1.jpg train/b/1.jpg car/1.jpg", "data.layout=top"),
        ("IMG_0001.jpg IMG_0002.jpg DSC01.jpg DSC02.jpg", "data.pattern"),
        ("20240101_1200.jpg 20240101_1201.jpg 20240102_1200.jpg 20240102_1201.jpg", "data.pattern"),
        ("a3f9.jpg b7c1.jpg 9de2.jpg", "data.pattern"),
        ("train/1.jpg train/2.jpg test/1.jpg", "data.pattern"),
        ("test/a.jpg val/b.jpg", "data.pattern"),
        ("cat1.jpg cat2.jpg dog1.jpg old/1.jpg new/1.jpg", "data.layout=names"),
        ("notes.txt", "no pictures"),
    ],
)
def test_unclear_layout_names_the_fix(tmp_path, names, fix):
    with pytest.raises(EvenmixError, match=fix):
        found(make(tmp_path, names.split()))


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({"layout": "top"}, "in in out out"),
        ({"layout": "leaf"}, "cat dog cat dog"),
        ({"layout": "folders"}, "in/cat in/dog out/cat out/dog"),
        ({"layout": "names"}, "x y x y"),
        ({"pattern": r"(\d)\."}, "1 2 3 4"),
    ],
)
def test_settings_settle_it(tmp_path, options, labels):
    make(tmp_path, ["in/cat/x1.jpg", "in/dog/y2.jpg", "out/cat/x3.jpg", "out/dog/y4.jpg"])
    assert list(found(tmp_path, **options).values()) == labels.split()


@pytest.mark.parametrize(
    "options",
    [{"layout": "flat"}, {"layout": "table"}, {"pattern": "("}, {"pattern": "(z)"}, {"group": "jpg"}],
)
def test_bad_setting_is_named(tmp_path, options):
    with pytest.raises(EvenmixError, match=r"data\.(layout|pattern|group)|No table"):
        found(make(tmp_path, ["a/1.jpg", "b/1.jpg"]), **options)


def test_a_stray_space_makes_no_class_in_another_part(tmp_path):
    make(tmp_path, ["train/red fox/1.jpg", "train/dog/1.jpg", "test/ red  fox/1.jpg"])
    assert found(tmp_path)["test/ red  fox/1.jpg"] == "red fox@test"


def test_litter_is_ignored(tmp_path):
    litter = (
        ".git/a.png __MACOSX/a/1.jpg a/._1.jpg a/.ipynb_checkpoints/1.jpg a/@eaDir/1.jpg/T.jpg #recycle/1.jpg"
        " @Transcode/1.jpg ~snapshot/a/1.jpg"
    )
    make(tmp_path, ["a/1.jpg", "b/1.jpg", "$RECYCLE.BIN/1.jpg", "a/Thumbs.db", "docs/x.txt", *litter.split()])
    assert find_pictures(tmp_path, DataOptions()).description == "2 pictures in 2 classes, labelled by folder"


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000"])
def test_picture_without_extension_is_known_by_content(tmp_path, kind):
    make(tmp_path, ["a/1.jpg", "b/1.jpg"])
    (tmp_path / "a/README").write_text("BMW photos, P1 to P6")
    for name in ("a/bare", "b/scan.001"):
        Image.new("RGB", (8, 8)).save(tmp_path / name, kind)
    assert list(found(tmp_path)) == ["a/1.jpg", "a/bare", "b/1.jpg", "b/scan.001"]


def test_accents_have_one_spelling(tmp_path):
    decomposed = unicodedata.normalize("NFD", "café, [1]")
    make(tmp_path, [f"train/{decomposed}/1.jpg", "train/tea/1.jpg", "val/café, [1]/1.jpg"])
    listing = find_pictures(tmp_path, DataOptions())
    assert listing.labels == ["café, [1]", "tea", "café, [1]"]
    assert all((listing.root / name).is_file() for name in listing.names)


def test_group_pattern(tmp_path):
    make(tmp_path, ["a/p1_1.jpg", "a/p2_1.jpg", "b/p1_2.jpg", "b/x.jpg"])
    listing = find_pictures(tmp_path, DataOptions(group=r"p(\d+)_"))
    assert listing.groups == ["1", "2", "1", None]
    assert "no group: 1 (b/x.jpg)" in listing.description
    assert find_pictures(tmp_path, DataOptions(group="patient", test=str(tmp_path))).groups == [None] * 4


@pytest.mark.skipif(os.name == "nt", reason="links need privileges on Windows")
def test_links_are_followed_but_not_in_circles(tmp_path):
    make(tmp_path, ["set/a/1.jpg", "elsewhere/1.jpg"])
    (tmp_path / "set/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "set")
    (tmp_path / "set/a/up").symlink_to(tmp_path)
    assert found(tmp_path / "set") == {"a/1.jpg": "a", "b/1.jpg": "b"}


def test_file_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILES", 3)
    with pytest.raises(EvenmixError, match="more than 3 files"):
        found(make(tmp_path, ["a/1.jpg", "b/1.jpg"]))


def test_any_tree_gives_a_message_or_accounts_for_every_picture(tmp_path):
    draw, listed = random.Random(0), 0
    folders = ["train", "val", "test", "cat", "dog", "images", "unknown", "p1", "p2"]
    for case in range(400):
        pool = draw.sample(folders, 4)
        names = {
            "/".join(
                [*draw.choices(pool, k=draw.randint(0, 3)), draw.choice(["cat1.jpg", "dog2.jpg", "7.jpg"])]
            )
            for _ in range(draw.randint(1, 8))
        }
        layout = draw.choice(["auto", "auto", "top", "leaf", "folders", "names"])
        try:
            listing = find_pictures(make(tmp_path / str(case), names), DataOptions(layout=layout))
        except EvenmixError:
            continue
        listed += 1
        left_out = names - set(listing.names)
        assert listing.names == sorted(names - left_out)
        assert all(
            label in name
            for name, label in zip(listing.names, listing.labels, strict=True)
            if "/" not in label
        )
        assert not left_out or f"left out: {len(left_out)} " in listing.description
    assert listed > 200


def test_list_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(make(tmp_path, ["new/b.jpg", "new/a/c.png", "new/.hidden.jpg", "empty/x.txt"]))
    assert [(name, path.is_file()) for name, path in list_pictures("new/")] == [
        ("new/a/c.png", True),
        ("new/b.jpg", True),
    ]
    assert [name for name, _ in list_pictures("new/b.jpg")] == ["new/b.jpg"]
    for source, message in [("empty", "no pictures"), ("absent", "no file or folder")]:
        with pytest.raises(EvenmixError, match=message):
            list_pictures(source)


def test_weather_labels(shared_data):
    labels = find_pictures(shared_data / "weather", DataOptions()).labels
    assert {name: labels.count(name) for name in set(labels)} == {
        "cloudy": 300,
        "rain": 214,
        "shine": 253,
        "sunrise": 354,
    }
