import numpy as np
import pytest
from PIL import Image

from evenmix.data.options import DataOptions
from evenmix.data.pictures import load_pictures
from evenmix.data.pixels.store import HEADER
from evenmix.data.shortcuts import find_shortcuts


def draw(root, names, seed=0):
    random = np.random.default_rng(seed)
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(root / name, "PNG")


def load(root, **options):
    return load_pictures(DataOptions(root=str(root), size=8, group_similar=False, **options))


def sizes(pictures):
    return sorted(np.bincount(pictures.groups).tolist())


def with_table(root, columns, separator=","):
    """24 pictures, 12 a class. `columns` gives a cell for each number."""
    draw(root, [f"pictures/{n}.png" for n in range(24)])
    rows = [["image_id", "dx", *columns]]
    rows += [
        [str(n), ("ill", "well")[n // 12], *(str(cell(n)) for cell in columns.values())] for n in range(24)
    ]
    (root / "metadata.csv").write_text("\n".join(map(separator.join, rows)))
    return root


@pytest.mark.parametrize(
    "heading",
    ["patient_id", "Patient ID", "lesionId", "site_visit", "SUBJECT", "video", "case no", "tree_id"],
)
def test_an_id_column_that_repeats_groups_the_pictures_and_is_named(tmp_path, caplog, heading):
    caplog.set_level("INFO", "evenmix")
    pictures = load(with_table(tmp_path, {heading: lambda n: f"P{n // 2}", "age": lambda n: 40 + n % 3}, ";"))
    assert sizes(pictures) == [2] * 12 and f"grouped by the column {heading}." in caplog.text
    assert sizes(load(tmp_path, group="none")) == [1] * 24


@pytest.mark.parametrize(
    "heading", ["age", "clinic", "annotator_id", "class_id", "valid", "grid", "sex_id", "frame_id"]
)
def test_other_columns_group_nothing(tmp_path, heading):
    pictures = load(with_table(tmp_path, {heading: lambda n: n // 3}), columns={"label": "dx"})
    assert sizes(pictures) == [1] * 24 and not pictures.audit.passed_over


def test_ids_join_and_unknown_ones_do_not(tmp_path):
    columns = {
        "lesion_id": lambda n: n // 2,
        "patient_id": lambda n: "pP"[n % 2] + str(n // 4) if n < 16 else ["", "NA", "unknown", "-1"][n % 4],
    }
    assert sizes(load(with_table(tmp_path, columns))) == [2] * 4 + [4] * 4


@pytest.mark.parametrize("study", [lambda n: n // 6, lambda n: min(n, 12), lambda n: n % 3])
def test_an_id_that_would_leave_a_class_too_few_groups_is_passed_over_and_that_is_said(tmp_path, study):
    pictures = load(with_table(tmp_path, {"study_id": study}))
    assert sizes(pictures) == [1] * 24 and "not grouped by the column study_id" in pictures.audit.caveats[-1]
    assert max(sizes(load(tmp_path, group="study_id"))) >= 6


@pytest.mark.parametrize(
    "name",
    ["{label}/patient_{half}/{n}.png", "{label}/patient{half}_{n}.png", "{label}/{label}_frame{n}.png"],
)
def test_too_few_patients_or_clips_are_passed_over_and_that_is_said(tmp_path, name):
    draw(tmp_path, [name.format(label="ab"[n // 12], half=n // 6, n=n) for n in range(24)])
    pictures = load(tmp_path)
    assert sizes(pictures) == [1] * 24 and "are not grouped by" in pictures.audit.caveats[-1]


def test_one_patient_a_class_is_said(tmp_path):
    pictures = load(with_table(tmp_path, {"patient": lambda n: n // 12, "study": lambda n: 7}))
    assert pictures.audit.passed_over == ["the column patient"]


@pytest.mark.parametrize("heading", ["id", "Row ID"])
def test_tables_that_each_number_their_rows_share_no_group(tmp_path, heading):
    for seed, part in enumerate(["train", "test"]):
        draw(tmp_path, [f"pictures/{part}{n}.png" for n in range(24)], seed)
        rows = [f"{n},{part}{n}.png,{'ab'[n % 2]}" for n in range(24)]
        (tmp_path / f"{part}.csv").write_text("\n".join([f"{heading},filename,label", *rows]))
    assert sizes(load(tmp_path)) == [1] * 48
    assert sizes(load(tmp_path / "train.csv", test=str(tmp_path / "test.csv"))) == [1] * 48


@pytest.mark.parametrize(("marks", "size"), [(["", "_aug1"], 2), (["_aug1", "_aug2"], 3)])
def test_a_test_picture_is_the_original_of_copies_that_lack_their_own(tmp_path, marks, size):
    draw(tmp_path, [f"train/{'ab'[n % 2]}/{n}{mark}.png" for n in range(8) for mark in marks])
    draw(tmp_path, [f"test/{'ab'[n % 2]}/{n}.png" for n in range(8)], seed=1)
    assert sizes(load(tmp_path))[-8:] == [size] * 8


def test_none_also_ignores_a_column_of_groups(tmp_path):
    assert sizes(load(with_table(tmp_path, {"group": lambda n: n // 6}))) == [6] * 4
    assert sizes(load(tmp_path, group="none")) == [1] * 24


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("{label}/clip_{thing}/{copy}.png", {}),
        ("set/{label}/Patient {thing}/{copy}.png", {}),
        ("{label}/p{thing}/{copy}.png", {"layout": "top"}),
        ("{label}/patient_{thing}/visit_{copy}/1.png", {}),
        ("{label}/patient{thing}_{copy}.png", {}),
        ("{label}/IMG_{thing}_jpg.rf.{copy}{thing:031x}.png", {}),
        ("{label}/{thing}_aug{copy}.png", {}),
        ("{label}/aug_{copy}_photo{thing}.png", {}),
        ("{label}/photo{thing}{edit}.png", {}),
        ("{label}/walk{thing}_frame{copy:04}.png", {}),
        ("{label}/VID_{thing}_mp4-{copy}_jpg.rf.{copy}{thing:031x}.png", {}),
    ],
)
def test_folders_and_names_state_groups(tmp_path, name, options):
    names = {
        name.format(label=("cat", "dog")[thing % 2], thing=thing, copy=copy, edit=edit): thing
        for thing in range(8)
        for copy, edit in enumerate(["", "_flipped", "_rot90"])
    }
    draw(tmp_path, names)
    pictures = load(tmp_path, **options)
    assert pictures.classes == ["cat", "dog"] and sizes(pictures) == [3] * 8
    assert (
        len({(group, names[name]) for group, name in zip(pictures.groups, pictures.names, strict=True)}) == 8
    )
    assert sizes(load(tmp_path, **options, group="none")) == [1] * 24


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("{label}/salad ({thing}{copy}).png", {}),
        ("{label}/frame_{thing}{copy}.png", {}),
        ("{label}/{thing}_{copy}.png", {}),
        ("{label}/apple_rot_{thing}{copy}.png", {}),
        ("{label}/crop_{thing}{copy}.png", {}),
        ("{label}/{label}_crop_{thing}{copy}.png", {}),
        ("{label}/images_{copy}/{thing}.png", {"layout": "top"}),
        ("{label}/{kind}/{thing}.png", {"layout": "top"}),
        (
            "{label}{copy}/{thing}.png",
            {"merge": {"cat": ["cat0", "cat1", "cat2"], "dog": ["dog0", "dog1", "dog2"]}},
        ),
    ],
)
def test_ordinary_folders_and_names_state_none(tmp_path, name, options):
    names = [
        name.format(label=("cat", "dog")[thing % 2], thing=thing, copy=copy, kind=kind)
        for thing in range(8)
        for copy, kind in enumerate(["black", "white", "brown"])
    ]
    draw(tmp_path, names)
    pictures = load(tmp_path, **options)
    assert sizes(pictures) == [1] * 24 and not pictures.audit.passed_over


@pytest.mark.parametrize(
    ("name", "groups"),
    [("clip{}/{}.png", 12), ("video{}_frame{}.png", 12), ("patient{}/{}.png", 6), ("patient{}_{}.png", 6)],
)
def test_clips_are_counted_anew_in_each_part_and_patients_are_not(tmp_path, name, groups):
    for part in ("train", "test"):
        draw(
            tmp_path,
            [f"{part}/{'ab'[n % 2]}/{name.format(n, k)}" for n in range(6) for k in range(2)],
            len(part),
        )
    assert len(sizes(load(tmp_path))) == groups


def test_class_folders_keep_their_names_beside_a_table_with_ids(tmp_path):
    draw(tmp_path, names := [f"{('cat', 'dog')[n // 12]}/{n}.png" for n in range(24)])
    rows = [f"{name},{n // 12},{n // 12},{n // 2}" for n, name in enumerate(names)]
    (tmp_path / "list.csv").write_text("\n".join(["file,label,species_id,subject", *rows]))
    pictures = load(tmp_path)
    assert (
        pictures.classes == ["cat", "dog"] and sizes(pictures) == [2] * 12 and not pictures.audit.passed_over
    )


def test_folders_that_only_spread_the_files_out_are_no_groups(tmp_path):
    draw(tmp_path, names := [f"images/{n % 7:02x}/{n}.png" for n in range(28)])
    (tmp_path / "list.csv").write_text("\n".join(f"{name},{'ab'[n % 2]}" for n, name in enumerate(names)))
    assert sizes(load(tmp_path)) == [1] * 28


def shortcuts(widths, heights, formats, labels, groups=None):
    headers = np.array([(*one, False, (0, 0)) for one in zip(widths, heights, formats, strict=True)], HEADER)
    return find_shortcuts(headers, labels, np.arange(len(labels)) if groups is None else groups)


def test_each_trait_is_named_with_the_classes_that_it_tells():
    labels, same, jpeg = np.repeat([0, 1, 2], [300, 300, 8]), [100] * 608, ["JPEG"] * 608
    sides = np.random.default_rng(0).integers(200, 400, 608) + 300 * (labels == 2)
    assert shortcuts(sides, sides, jpeg, labels) == {"size": [2]}
    assert shortcuts(100 + 100 * (labels == 2), 200 - 100 * (labels == 2), jpeg, labels) == {"shape": [2]}
    assert shortcuts(same, same, np.where(labels == 2, "PNG", "JPEG"), labels) == {"file format": [2]}


def test_chance_and_a_few_clips_are_no_shortcut():
    for seed in range(200):
        random = np.random.default_rng(seed)
        labels = np.repeat(np.arange(4), random.integers(1, 40, 4))
        widths, heights = random.choice(random.integers(100, 999, random.integers(1, 30)), (2, len(labels)))
        assert not shortcuts(widths, heights, random.choice(["PNG", "JPEG"], len(labels)), labels)
    clips = np.arange(200) // 50
    assert not shortcuts(100 + 50 * clips, [100] * 200, ["PNG"] * 200, clips // 2, clips)
