"""Inputs with more than one reading, or with things that are no class or no photo. All advice is followed."""

import csv
import json
import re
import shlex
import zipfile
from collections import Counter

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image, ImageDraw

import evenmix
from evenmix.config.compose import with_settings
from evenmix.data.options import DataOptions
from evenmix.data.pictures import load_pictures
from evenmix.data.sources.find import find_pictures
from evenmix.errors import EvenmixError
from small_model import command, make_model, make_photos, refusal
from small_runs import FITTED, draw_tinted, metrics, rows, train
from test_layouts import found, make

KINDS = ["glass"] * 5 + ["metal"] * 4 + ["paper"] * 3
COUNTS = {"glass": 5, "metal": 4, "paper": 3}
NAMES = [f"{('north', 'south')[n % 2]}_{n:03}.jpg" for n in range(12)]  # which tell the site, not the class


def listing(source, *typed):
    return find_pictures(source, with_settings(DataOptions(), typed) if typed else DataOptions())


def counts(source, *typed):
    return dict(Counter(listing(source, *typed).labels))


def stop(source):
    with pytest.raises(EvenmixError) as caught:
        listing(source)
    return str(caught.value)


def choices(source):
    """What each setting that the stop offers gives, in its order."""
    offered = re.findall(r"^  (\S.*)", stop(source), re.MULTILINE)
    return [counts(source, *shlex.split(one)) for one in offered]


def write(path, table, separator=",", encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=separator).writerows(table)
    return path


def columns(**cells):
    return [list(cells), *zip(*cells.values(), strict=True)]


RECORDS = [{"file_name": name, "label": kind} for name, kind in zip(NAMES, KINDS, strict=True)]
JSON_SHAPES = {
    "records": RECORDS,
    "wrapped": {"version": "1", "annotations": RECORDS},
    "file: label": dict(zip(NAMES, KINDS, strict=True)),
    "file: record": {name: {"Label": kind, "width": 3} for name, kind in zip(NAMES, KINDS, strict=True)},
    "label: files": {kind: [one["file_name"] for one in RECORDS if one["label"] == kind] for kind in COUNTS},
    "pairs": {"labels": list(zip(NAMES, KINDS, strict=True))},
    "columns": {"file": NAMES, "label": KINDS},
    "pandas columns": {"file": dict(enumerate(NAMES)), "label": dict(enumerate(KINDS))},
    "pandas index": dict(enumerate(RECORDS)),
    "pandas split": {"columns": ["file", "label"], "data": list(zip(NAMES, KINDS, strict=True))},
    "parts": {"train": RECORDS[::2], "test": RECORDS[1::2]},
    "nested": [
        {
            "id": 7,
            "data": {"image": f"/data/upload/1/0a1b2c3d-{name}"},
            "annotations": [{"value": {"choices": [kind]}, "ground_truth": kind == "paper"}],
        }
        for name, kind in zip(NAMES, KINDS, strict=True)
    ],
    "coco": {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(NAMES)],
        "categories": [{"id": n, "name": kind} for n, kind in enumerate(COUNTS)],
        "annotations": [
            {"image_id": n, "category_id": list(COUNTS).index(kind)} for n, kind in enumerate(KINDS)
        ],
    },
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("shape", JSON_SHAPES)
def test_json_outweighs_names_that_tell_something_else(tmp_path, shape, encoding):
    (make(tmp_path, NAMES) / "data.JSON").write_text(json.dumps(JSON_SHAPES[shape], indent=1), encoding)
    assert counts(tmp_path) == counts(tmp_path / "data.JSON") == COUNTS
    assert "passed over: file name (2 classes: north 6 and south 6)" in listing(tmp_path).description


def test_json_lines_in_each_part_name_the_pictures_beside_them(tmp_path):
    for part, shift in (("train", 0), ("test", 1)):
        lines = [json.dumps({"File Name": name, "LABEL": KINDS[n - shift]}) for n, name in enumerate(NAMES)]
        (make(tmp_path / part, NAMES) / "metadata.jsonl").write_text("\r\n\r\n".join(lines), "utf-8-sig")
    labels = found(tmp_path)
    assert (len(labels), labels[f"train/{NAMES[0]}"], labels[f"test/{NAMES[0]}"]) == (
        24,
        "glass@train",
        "paper@test",
    )


def test_parquet(tmp_path):
    table = pyarrow.table({"Image": [{"bytes": None, "path": name} for name in NAMES], "Label": KINDS})
    pyarrow.parquet.write_table(table, make(tmp_path, NAMES) / "metadata.parquet")
    assert counts(tmp_path) == counts(tmp_path / "metadata.parquet") == COUNTS


def test_json_that_is_no_table_changes_nothing_unless_it_is_meant_for_labels(tmp_path):
    make(tmp_path, NAMES)
    for name, text in {
        "info.json": '{"a": 1, "b": [2]}',
        "north_000.json": "{",
        "list.json": "[1, 2]",
        "x.json": "{",
    }.items():
        (tmp_path / name).write_text(text)
    assert counts(tmp_path) == {"north": 6, "south": 6}
    (tmp_path / "labels.json").write_text("[{")
    assert "Cannot read the table" in stop(tmp_path) and "data.layout=names" in stop(tmp_path)


SAVED_AS = [(",", "utf-8", []), (";", "utf-8-sig", [["Survey 2024"], []]), ("\t", "utf-16", [[], []])]


@pytest.fixture(params=SAVED_AS, ids=["plain", "semicolons and title", "tabs"])
def saved(request, tmp_path):
    separator, encoding, above = request.param

    def save(**cells):
        header, *body = columns(**cells)
        header = [one.upper() for one in header] if above and "glass" not in header else header
        write(
            make(tmp_path, NAMES) / "truth.csv",
            [*above, header, *body[:3], [], *body[3:]],
            separator,
            encoding,
        )
        return tmp_path

    return save


@pytest.mark.parametrize(
    ("first", "second"), [("diagnosis", "target"), ("label", "corrected_label"), ("colour", "shape")]
)
def test_two_columns_that_disagree_are_both_offered(saved, first, second):
    root = saved(image_name=NAMES, **{first: KINDS, second: [n % 4 // 3 for n in range(12)]})
    assert first in stop(root).lower() and second in stop(root).lower()
    assert choices(root)[-2:] == choices(root / "truth.csv") == [COUNTS, {"0": 9, "1": 3}]


def test_columns_that_agree_or_say_nothing_are_passed_over(saved):
    numbers = [list(COUNTS).index(kind) for kind in KINDS]
    root = saved(
        file=NAMES, class_id=numbers, class_name=KINDS, category=["waste"] * 12, dx_type=list("ab") * 6
    )
    assert counts(root) == COUNTS and "passed over" in listing(root).description


@pytest.mark.parametrize(("yes", "no"), [("1.0", "0.0"), ("TRUE", "FALSE"), ("1,0", "0,0")])
def test_rows_of_zeros_are_a_question(saved, yes, no):
    root = saved(
        id=[name[:-4] for name in NAMES],
        **{one: [yes if kind == one else no for kind in KINDS] for one in ("glass", "metal")},
    )
    assert "3 rows of truth.csv are all zeros" in stop(root)
    assert counts(root, "data.unmarked=paper") == COUNTS
    assert counts(root, "data.unmarked=unlabelled") == {"glass": 5, "metal": 4}


@pytest.mark.parametrize(
    "mixture", ["glass;dirty", "glass|metal", "metal, glass", "glass broken_glass", "['glass', 'new']"]
)
def test_several_labels_in_a_cell_are_no_class(saved, mixture):
    root = saved(file=NAMES, label=[mixture, *KINDS[1:]])
    assert "a picture has one label" in stop(root)
    assert counts(root, "data.keep=[*]")[mixture] == 1


def test_commas_and_spaces_within_a_label_are_its_own(saved):
    labels = ["tench, Tinca tinca", "apple, red", "apple, green", "red fox", "fox", "salt and pepper"] * 2
    assert counts(saved(file=NAMES, label=labels)) == Counter(labels)


def test_a_competitions_test_table_has_no_say_in_the_label(tmp_path):
    write(
        make(tmp_path / "jpeg", NAMES).parent / "train.csv",
        columns(id=NAMES[:9], sex=list("mfm") * 3, target=KINDS[:9]),
    )
    write(tmp_path / "test.csv", columns(id=NAMES[9:], sex=list("mfm")))
    assert counts(tmp_path) == {"glass": 5, "metal": 4}


def test_classes_with_a_labels_heading_and_columns_without_any(tmp_path):
    make(tmp_path / "a", names := [f"{n}.jpg" for n in range(12)])
    marks = {f"class_{n}": [int(kind == one) for kind in KINDS] for n, one in enumerate(COUNTS)}
    assert counts(write(tmp_path / "t.csv", columns(file=names, **marks))) == {
        "class_0": 5,
        "class_1": 4,
        "class_2": 3,
    }
    assert choices(write(tmp_path / "t.csv", columns(a=names, b=KINDS, c=list("xxy") * 4)[1:])) == [
        COUNTS,
        {"x": 8, "y": 4},
    ]
    assert choices(write(tmp_path / "t.csv", columns(file=names, width=range(12), stuff=KINDS))) == [COUNTS]


def test_a_set_with_parts_beside_samples(tmp_path):
    inside = [
        f"dataset/{part}/Fruit/{kind}/{n}.jpg" for part in ("train", "test") for n, kind in enumerate(KINDS)
    ]
    make(
        tmp_path,
        [*inside, "dataset/iconic/Fruit/glass/x.jpg", "samples/natural/1.jpg", "samples/iconic/1.jpg"],
    )
    assert counts(tmp_path) == {kind: 2 * count for kind, count in COUNTS.items()}
    assert Counter(listing(tmp_path).parts) == {"train": 12, "test": 12}


def test_sheets_hidden_rival_and_of_parts(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook()
        for name, table in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name == "hidden" else "visible"
            for row in table:
                sheet.append(row)
        book.save(make(tmp_path, NAMES) / "labels.xlsx")
        return tmp_path / "labels.xlsx"

    new, old = columns(file=NAMES, label=KINDS), columns(file=NAMES, label=list("aab") * 4)
    assert counts(save(hidden=old, checked=new)) == COUNTS
    assert choices(save(first=old, checked=new)) == choices(tmp_path) == [{"a": 8, "b": 4}, COUNTS]
    assert Counter(listing(save(Train=new[:9], Test=new[:1] + new[9:])).parts) == {"train": 8, "test": 4}


def test_folders_that_a_table_contradicts(tmp_path):
    make(tmp_path, paths := [f"{name[:5]}/{name}" for name in NAMES])
    write(tmp_path / "meta" / "deep" / "a.csv", columns(file=paths, label=KINDS))
    assert choices(tmp_path) == [{"north": 6, "south": 6}, COUNTS]
    write(tmp_path / "b.csv", columns(file=paths, label=list("aab") * 4))
    assert choices(tmp_path) == [{"north": 6, "south": 6}, {"a": 8, "b": 4}, COUNTS]


def test_nested_folders_show_each_reading(tmp_path):
    make(tmp_path, [f"{site}/{kind}/1.jpg" for site in ("in", "out") for kind in ("cat", "dog")])
    assert [len(one) for one in choices(tmp_path)] == [2, 2, 4] and "in 2 and out 2" in stop(tmp_path)


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("/data/upload/1/0a1b2c3d-{}", "{}"),
        ("12345678-{}", "{}"),
        ("{}", "550e8400-e29b-41d4-a716-446655440000_{}"),
        ("https://example.invalid/my%20{}?sig=1", "my {}"),
    ],
)
def test_names_that_an_upload_changed(tmp_path, written, stored):
    make(tmp_path / "photos", map(stored.format, NAMES))
    write(
        tmp_path / "export.csv",
        columns(annotation_id=range(12), choice=KINDS, id=range(12), image=map(written.format, NAMES)),
    )
    assert counts(tmp_path) == COUNTS


def test_a_table_whose_pictures_are_not_found_is_no_licence_to_use_names(tmp_path):
    write(make(tmp_path, NAMES) / "export.csv", columns(image=[f"v2_{name}" for name in NAMES], label=KINDS))
    assert "such as v2_north_000.jpg" in stop(tmp_path)


@pytest.mark.parametrize(
    "name",
    ["no_label", "Unlabeled", "_unsorted", "to sort", "untagged", "unsure", "(unsure)", "Not-Classified"],
)
def test_pictures_without_a_label_are_counted_and_can_be_kept(tmp_path, name):
    kinds = [name] * 2 + KINDS[2:]
    make(tmp_path / "folders", [f"{kind}/{n}.jpg" for n, kind in enumerate(kinds)])
    write(make(tmp_path / "table", NAMES) / "labels.csv", columns(file=NAMES, label=kinds))
    for root in tmp_path.iterdir():
        assert counts(root) == COUNTS | {"glass": 3}
        advice = re.search(
            r"""\((["']?data.keep=.*?\]["']?) makes.*left out: 2 """, listing(root).description
        )[1]
        assert counts(root, *shlex.split(advice))[name] == 2


def test_unknown_may_be_a_class(tmp_path):
    make(tmp_path, ["cat/1.jpg", "dog/1.jpg", "Unknown/1.jpg"])
    assert "data.keep=[Unknown]" in stop(tmp_path) and "data.exclude=[Unknown]" in stop(tmp_path)
    assert (
        len(counts(tmp_path, "data.keep=[Unknown]")) == len(counts(tmp_path, "data.exclude=[Unknown]")) == 3
    )


def photo(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(8, 8, 3), dtype=np.uint8)).resize(
        (64, 64)
    ).save(path)


def mask(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    ImageDraw.Draw(image := Image.new("L", (64, 64))).ellipse((9, 9, 30 + seed, 40), 255)
    image.save(path)


@pytest.mark.parametrize(
    "form",
    [
        "{k}/s ({n})_mask.png",
        "{k}/s ({n})-SEG_1.png",
        "{k}/mask_s ({n}).png",
        "{k}/s ({n})_roi.png",
        "{k}/s ({n}).png",
        "ground_truth/{k}/s ({n}).png",
        "{k}/masks/{n}.png",
    ],
)
def test_masks_are_left_out_and_photos_of_such_names_are_not(tmp_path, form):
    for draw in (mask, photo):
        for n, kind in enumerate(KINDS):
            photo(tmp_path / draw.__name__ / kind / f"s ({n}).jpg", n)
            draw(tmp_path / draw.__name__ / form.format(k=kind, n=n), n + 12)
    assert counts(tmp_path / "mask") == COUNTS and "left out: 12 " in listing(tmp_path / "mask").description
    assert len(listing(tmp_path / "mask", "data.keep=[masks]", "data.layout=top").names) == 24
    assert len(listing(tmp_path / "photo", "data.layout=top").names) == 24


@pytest.mark.parametrize("year", ["Photos from 202{}", "202{}", "202{}-05", "All Photos"])
def test_folders_that_repeat_the_albums(tmp_path, year):
    for n, kind in enumerate(KINDS):
        for folder in (kind, year.format(n % 2)):
            photo(tmp_path / folder / f"IMG_{n}.jpg", n)
    assert counts(tmp_path) == COUNTS and "left out: 12 " in listing(tmp_path).description


def test_years_can_be_classes_and_renamed_repeats_are_found_by_content(tmp_path):
    for n, kind in enumerate(KINDS):
        photo(tmp_path / "years" / {"glass": "1990", "metal": "2010"}.get(kind, "older") / f"{n}.jpg", n)
        photo(tmp_path / "albums" / kind / f"{n}.jpg", n)
        photo(tmp_path / "albums" / "backup" / f"copy{n}.jpg", n)
    assert counts(tmp_path / "years") == {"1990": 5, "2010": 4, "older": 3}
    options = {"root": str(tmp_path / "albums"), "size": 16, "group_similar": False}
    with pytest.raises(EvenmixError, match=r"data\.exclude=\[backup\]"):
        load_pictures(DataOptions(**options))
    assert len(load_pictures(DataOptions(**options, exclude=["backup"]))) == 12


@pytest.mark.parametrize(
    "test",
    ["test/hard/tins/metal", "test/metal", "test/hard/Metal/monday", "more/test/hard/metal"],
)
def test_parts_may_differ_in_depth(tmp_path, test):
    make(
        tmp_path,
        [f"{folder}/1.jpg" for folder in ("train/hard/metal", "train/hard/glass", "train/soft/paper", test)],
    )
    assert sorted(found(tmp_path).values()) == ["glass@train", "metal@test", "metal@train", "paper@train"]


def test_a_class_that_is_only_held_out_is_left_out_beside_the_score(tmp_path, no_report):
    draw_tinted(tmp_path / "set" / "train", {"blue": 12, "green": 12})
    draw_tinted(tmp_path / "set" / "test", {"blue": 4, "green": 4, "red": 3}, seed=1)
    scores = metrics(train(tmp_path / "set", tmp_path / "run", *FITTED))
    assert scores["classes"] == ["blue", "green"] and "no training picture shows them: red (3)" in str(
        scores["caveats"]
    )


def test_a_name_twice_in_a_zip(tmp_path):
    for same in (True, False):
        with zipfile.ZipFile(path := tmp_path / f"{same}.zip", "w") as archive, pytest.warns(UserWarning):
            for n in range(4):
                archive.writestr(f"{'ab'[n % 2]}/1.jpg", b"x" if same else bytes([n]))
        assert counts(path) == {"a": 1, "b": 1} if same else "a/1.jpg twice" in stop(path)


def test_a_long_cell_deep_folders_and_a_needless_setting(tmp_path):
    write(
        make(tmp_path / "set", NAMES) / "labels.csv",
        columns(file=NAMES, label=KINDS, notes=["x" * 200_000] * 12),
    )
    assert counts(tmp_path / "set") == COUNTS and csv.field_size_limit() == 131_072
    assert "more than 64 deep" in stop(make(tmp_path / "deep", ["a/" * 70 + "1.jpg"]))
    make(tmp_path / "plain", ["a/1.jpg", "b/1.jpg"])
    for place, message in (("nowhere", "no file or folder"), (tmp_path / "set", "Leave those out")):
        with pytest.raises(EvenmixError, match=message):
            listing(tmp_path / "plain", f"data.pictures={place}")


def test_every_table_that_evenmix_writes_reads_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = (
        {"two\nlines": 10, "species": 10, "=1": 10}
        if tmp_path.drive == ""
        else {"a": 10, "species": 10, "=1": 10}
    )
    photos, held = (
        draw_tinted(tmp_path / "photos", odd),
        draw_tinted(tmp_path / "held", dict.fromkeys(odd, 2), seed=1),
    )
    run = evenmix.load(train(photos, tmp_path / "run", *FITTED, f"data.test={held}"))
    assert counts(run.folder / "split.csv") == counts(run.folder / "suspects.csv") == dict.fromkeys(odd, 12)
    for table in (run.folder / "predictions.csv", run.evaluate(held).folder / "predictions.csv"):
        assert counts(table) == dict.fromkeys(odd, 2) and listing(table).root == held
    for output, *more in (["photos/answers.csv"], ["elsewhere/answers.csv", "--top-k", "2"]):
        command("predict", run.folder, "photos", "--output", output, *more)
        assert "data.columns.label=predicted" in stop(output)
        assert counts(output, "data.columns.label=predicted") == Counter(
            row["predicted"].lstrip("'") for row in rows(output)
        )
    assert listing(photos).description == "30 pictures in 3 classes, labelled by folder"


def test_no_command_replaces_a_file_of_the_users(tmp_path, capsys):
    make_model(model := tmp_path / "model", photos := make_photos(tmp_path / "photos"))
    mine = tmp_path / "mine"
    files = [
        write(mine / name, [["path", "label"], ["a.jpg", "x"]])
        for name in ("labels.csv", "a.html", "b.json", "predictions.csv")
    ]
    for arguments in (
        ["predict", model, photos, "--output", files[0]],
        ["audit", photos, "--output", mine / "a.json"],
        ["audit", photos, "--output", files[2]],
        ["evaluate", model, photos, "--output", mine],
    ):
        assert "is not a result of evenmix's" in refusal(capsys, *arguments)
    assert all(file.read_text().startswith("path,label\na.jpg") for file in files)
    for _ in range(2):
        command("predict", model, photos, "--output", mine / "new.csv", "--copy-to", photos / "sorted")
    assert len(list((photos / "sorted").rglob("*.jpg"))) == len(rows(mine / "new.csv")) == 21
    assert len(listing(photos).names) == len(listing(photos / "sorted").names) == 21


def test_evaluate_takes_one_class_folder_for_its_class(tmp_path):
    make(tmp_path, [f"cat/{name}" for name in NAMES])
    assert set(find_pictures(tmp_path, DataOptions(), known=["cat", "dog"]).labels) == {"cat"}
    assert set(find_pictures(tmp_path, DataOptions()).labels) == {"north", "south"}
