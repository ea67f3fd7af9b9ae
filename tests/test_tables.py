import unicodedata
from itertools import combinations

import openpyxl
import pytest

from evenmix.data.options import DataOptions
from evenmix.data.sources.cells import read_sheets
from evenmix.data.sources.find import find_pictures
from evenmix.errors import EvenmixError
from evenmix.files import write_csv
from evenmix.run_folder import write_metrics, write_roots
from test_layouts import found, make

EXPECTED = {"img/001.jpg": "007", "img/b, c.jpg": "NA", "img/d.png": "café"}
CLEAN = 'path,label\nimg/001.jpg,007\n"img/b, c.jpg",NA\nimg/d.png,café\n'
SEMICOLONS = "path;label\nimg/001.jpg;007\nimg/b, c.jpg;NA\nimg/d.png;café\n"
TABLES = {
    "clean": CLEAN.encode(),
    "Excel UTF-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel ANSI": SEMICOLONS.encode("cp1252"),
    "Excel Unicode text": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "sep line": f"sep=;\n{SEMICOLONS}".encode(),
    "title and empty rows": f"Photos, 2024,\n,\n{CLEAN},\n\n".encode(),
    "no header": CLEAN.partition("\n")[2].encode(),
    "foreign header": SEMICOLONS.replace("path;label", "Datei;Sorte").encode(),
    "repeated": (CLEAN + CLEAN).encode(),
    "decomposed": unicodedata.normalize("NFD", CLEAN).encode(),
    "backslashes": CLEAN.replace("img/", ".\\img\\").encode(),
    "another machine": CLEAN.replace("img/", "C:\\Users\\me\\IMG\\").encode(),
    "ids": "id;kind\n1;007\nb, c;NA\nd;café\n".encode(),
    "more columns": "id; Class Name ;note;Bild\n7;007;x;001.jpg\n8; NA;;b, c.jpg\n9;café ;y;d.png\n".encode(),
    "pasted": CLEAN.replace("NA", "\u200bNA\xa0\0").encode(),
    "ids as floats": "id;kind\n1.0;007\nb, c;NA\nd;café\n".encode(),
    "one-hot": "filename; 007; NA; café\n001.jpg;1;0;0\nb, c.jpg;0;1;0\nd.png;0.0;0.0;1.0\n".encode(),
}


def table(root, text, name="labels.csv"):
    (root / name).write_text(text, encoding="utf-8")
    return root / name


@pytest.mark.parametrize("kind", TABLES)
def test_table_as_people_save_it(tmp_path, kind):
    (make(tmp_path, EXPECTED) / "labels.csv").write_bytes(TABLES[kind])
    assert found(tmp_path / "labels.csv") == found(tmp_path) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_tables_are_read_right_and_only_a_code_page_warns(tmp_path, caplog, encoding):
    for pair in combinations(["cat", "dog", "Müll", "Äpfel", "größe", "süß", "œuf", "blåbær", "€"], 2):
        caplog.clear()
        (tmp_path / "t.csv").write_text("path,label\na.jpg,{}\nb.jpg,{}\n".format(*pair), encoding)
        assert tuple(row[1] for _, row in read_sheets(tmp_path / "t.csv")[""][1:]) == pair
        assert bool(caplog.text) == (encoding == "cp1252" and pair != ("cat", "dog"))


def test_excel(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in [
        ["Survey"],
        [],
        [None, "Image", "Label"],
        [None, 1, "007"],
        [None, "b, c", "NA"],
        [None, "d", 3],
    ]:
        sheet.append(row)
    book.save(make(tmp_path, EXPECTED) / "labels.xlsx")
    assert found(tmp_path / "labels.xlsx") == EXPECTED | {"img/d.png": "3"}


def test_merged_cells(tmp_path):
    book = openpyxl.Workbook()
    for row in [["file", "label"], ["a", "x"], ["b"], ["c", "y"]]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "labels.xlsx")
    assert list(found(make(tmp_path, ["a.jpg", "b.jpg", "c.jpg"])).values()) == ["x", "x", "y"]


def test_spellings_are_joined_unless_case_is_the_meaning(tmp_path):
    labels = ["red fox", "red fox", "Red\xa0 Fox", "Aa", "AA"]
    make(tmp_path, [f"{n}.jpg" for n in range(5)])
    table(tmp_path, "id,label\n" + "".join(f"{n},{label}\n" for n, label in enumerate(labels)))
    assert list(found(tmp_path).values()) == ["red fox"] * 3 + ["Aa", "AA"]


def test_parts_groups_and_named_columns(tmp_path):
    text = "scan,label,truth,Split,patient\na,x,ill,Training,p1\nb,x,well,valid,p2\nc,x,ill,,\n"
    path = table(make(tmp_path, ["a.jpg", "b.jpg", "c.jpg"]), text)
    listing = find_pictures(path, DataOptions(columns={"file": "scan", "label": "truth"}, group="Patient"))
    assert listing.labels == ["ill", "well", "ill"]
    assert listing.parts == ["train", "val", None]
    assert listing.groups == ["p1", "p2", None]


def test_everything_passed_over_is_counted(tmp_path):
    make(tmp_path, ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg", "dog/3.jpg"])
    path = table(tmp_path, "path,label\ncat/1.jpg,cat\ndog/1.jpg,dog\ndog/2.jpg,dog\ndog/3.jpg,\n")
    assert found(path) == {"cat/1.jpg": "cat", "dog/1.jpg": "dog"}  # and dog/2.jpg is not cat/2.jpg
    description = find_pictures(path, DataOptions()).description
    for note in ("missing, left out: 1 (dog/2.jpg)", "label, left out: 1 (dog/3.jpg)", "2 (cat/2.jpg, …)"):
        assert note in description


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na/1.jpg,x\na/1.jpg,y", "Rows 2 and 3"),
        ("path,label\n1.jpg,x", "a/1.jpg or b/1.jpg"),
        ("path,label\n8.jpg,x\n9.jpg,y", "data.pictures"),
        ("path,label,part\na/1.jpg,x,train\nb/1.jpg,y,trian", "Row 3 .* 'trian'"),
        ("path,label\na/1.jpg,x, y", "more cells"),
        ('path,label\na/1.jpg,"x\nb/1.jpg,y\n', "quotes"),
        ("path,colour,shape\na/1.jpg,x,y", "data.columns"),
        ("path,x,y\na/1.jpg,1,1\nb/1.jpg,1,0", "Row 2 .* several"),
        ("path,label\n", "No row"),
        ("", "data.columns"),
    ],
)
def test_bad_table_names_the_cause(tmp_path, text, message):
    with pytest.raises(EvenmixError, match=message):
        found(table(make(tmp_path, ["a/1.jpg", "b/1.jpg"]), text))


def test_damaged_workbook(tmp_path):
    with pytest.raises(EvenmixError, match="Cannot read the table"):
        found(table(tmp_path, "not a workbook", "labels.xlsx"))


def test_pictures_elsewhere(tmp_path):
    make(tmp_path, ["photos/a.jpg", "photos/b.jpg", "meta/readme.txt"])
    path = table(tmp_path / "meta", "file,label\na,x\nb,y\n")
    assert found(path, pictures=str(tmp_path / "photos")) == {"a.jpg": "x", "b.jpg": "y"}
    path = table(tmp_path / "meta", f"file,label\n../photos/a.jpg,x\n{tmp_path / 'photos/b.jpg'},y\n")
    assert list(found(path)) == [(tmp_path / "photos" / name).as_posix() for name in ("a.jpg", "b.jpg")]


def test_competition_folder(tmp_path):
    make(tmp_path, ["train/1.jpg", "train/2.jpg", "test/1.jpg"])
    table(tmp_path, "id,label\n1,x\n2,y\n", "train.csv")
    table(tmp_path, "id\n1\n", "test.csv")
    table(tmp_path, "id,label\n1,0\n", "sample_submission.csv")
    assert found(tmp_path) == {"train/1.jpg": "x", "train/2.jpg": "y"}
    table(tmp_path, "id,label\n1,y\n", "test.csv")
    assert found(tmp_path) == {"train/1.jpg": "x@train", "train/2.jpg": "y@train", "test/1.jpg": "y@test"}
    table(make(tmp_path, ["meta/x.png"]), "path,label\nmeta/x.png,x\n", "meta.csv")
    assert list(found(tmp_path)) == ["test/1.jpg", "train/1.jpg", "train/2.jpg"]


def test_table_beside_class_folders(tmp_path):
    make(tmp_path, ["cat/1.jpg", "cat/2.jpg", "dog/3.jpg"])
    by_folder = found(tmp_path)
    for harmless in ("file,label\n1,0\n3,1\n", "file,caption\n1,asleep\n2,awake\n3,wet\n"):
        table(tmp_path, harmless)
        assert found(tmp_path) == by_folder
    table(tmp_path, "file,label\n1,cat\n2,dog\n3,dog\n")
    with pytest.raises(EvenmixError, match=r"data\.layout=table"):
        found(tmp_path)
    assert found(tmp_path, layout="folders") == by_folder
    assert found(tmp_path, layout="table") == by_folder | {"cat/2.jpg": "dog"}


def test_numbered_folders_yield_to_a_table(tmp_path):
    table(make(tmp_path, ["part_1/a.jpg", "part_1/b.jpg", "part_2/c.jpg"]), "image_id,dx\na,x\nb,y\nc,x\n")
    assert list(found(tmp_path).values()) == ["x", "y", "x"]


def test_tables_of_a_run(tmp_path):
    make(tmp_path, ["data/=a/1.jpg", "data/007/1.jpg", "holdout/007/1.jpg"])
    run = tmp_path / "run"
    rows = [("=a/1.jpg", "=a", "train"), ("007/1.jpg", "007", "val"), ("007/1.jpg", "007", "test")]
    write_csv(run / "split.csv", ["path", "label", "part"], rows)
    write_roots(run, [tmp_path / "data", tmp_path / "holdout"])
    write_metrics(run, {"classes": ["007", "=a"]})
    resaved = "path;label;part;suggested;suspicion\n"
    resaved += "'=a/1.jpg;'=a;train;7;0,9\n007/1.jpg;7;val;;\n007/1.jpg;7;test;;\n"
    expected = {
        "=a/1.jpg": "=a@train",
        "007/1.jpg": "007@val",
        f"{tmp_path.as_posix()}/holdout/007/1.jpg": "007@test",
    }
    assert found(run / "split.csv") == found(table(run, resaved, "suspects.csv")) == expected
