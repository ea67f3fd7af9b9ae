"""More pictures and more labels: a list of roots, data.labels, the random share, split_from, and two runs compared."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import evenmix
from composing import settings
from evenmix.data.options import DataOptions
from evenmix.data.pictures import load_pictures
from evenmix.errors import EvenmixError
from evenmix.files import write_csv
from evenmix.results.compare import compare_runs
from small_model import command, files_of
from small_runs import FITTED, TRAINED, draw_tinted, metrics, rows, train


def loose(folder, counts, seed):
    """Pictures as a camera names them. Returns each one's class."""
    truth = {}
    for number, file in enumerate(files_of(draw_tinted(folder / ".sorted", counts, seed))):
        truth[file.rename(folder / f"IMG_{number:04}.png").name] = file.parent.name
    return truth


@pytest.fixture
def months(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draw_tinted(tmp_path / "march", {"blue": 15, "green": 15})
    return loose(tmp_path / "april", {"blue": 10, "green": 10}, seed=1)


def labels_of(root, text, **options):
    with open("added.csv", "w", encoding="utf-8") as table:  # noqa: PTH123
        table.write(text)
    pictures = load_pictures(DataOptions(root, labels="added.csv", size=8, group_similar=False, **options))
    return dict(zip(pictures.names, (pictures.classes[one] for one in pictures.labels), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nmarch/blue/00.png,green\napril/IMG_0000.png,red\napril/IMG_0001.png,\n",
        "path,label\nblue/00.png,green\nIMG_0000.png,red\nIMG_0001.png,unlabelled\n",  # from the root that fits
        "\ufeffMy labels;\n\nFile;Class\n..\\March\\Blue\\00.PNG;Green\nimg_0000;red\n",
    ],
)
def test_a_table_adds_to_and_overrides_the_labels_of_several_roots(months, text):
    found = labels_of(["march", "april"], text)
    assert len(found) == 31
    assert [found[name] for name in ("march/blue/00.png", "march/blue/01.png", "april/IMG_0000.png")] == [
        "green",
        "blue",
        "red",
    ]


def test_a_row_never_lands_on_another_picture_of_its_name(months, tmp_path):
    shutil.copytree("april", "may")
    with pytest.raises(EvenmixError, match=r"IMG_0000\.png in row 2 .* fits .*april.* and .*may"):
        labels_of(["april", "may"], "path,label\nIMG_0000.png,red\n")
    (tmp_path / "april" / "IMG_0001.png").unlink()
    text = "path,label\napril/IMG_0000.png,red\napril/IMG_0001.png,red\nmay/IMG_0002.png,blue\n"
    assert labels_of("may", text) == {"IMG_0002.png": "blue"}
    with pytest.raises(EvenmixError, match=r"Rows 2 and 3 .* two labels"):
        labels_of("may", "path,label\nIMG_0000.png,red\nmay/IMG_0000.png,blue\n")


def test_a_typing_error_under_picked_does_not_hide_the_bias(months):
    text = "path,label,picked\nIMG_0000.png,red,{}\nIMG_0001.png,blue,{}\n"
    with pytest.raises(EvenmixError, match=r"Row 3 .* 'randon' under picked"):
        labels_of("april", text.format("Chosen", "randon"))
    assert labels_of("april", text.format("June", "July")) == {"IMG_0000.png": "red", "IMG_0001.png": "blue"}


def test_folders_that_the_table_contradicts_are_not_guessed_at(months):
    text = "path,label,picked\nblue/00.png,cat,{0}\ngreen/00.png,dog,{0}\n"
    with pytest.raises(EvenmixError, match=r"data\.layout=none"):
        labels_of("march", text.format(""))
    only_the_table = {"blue/00.png": "cat", "green/00.png": "dog"}
    assert (
        labels_of("march", text.format(""), layout="none")
        == labels_of("march", text.format("chosen"))
        == only_the_table
    )
    assert len(labels_of("march", text.format(""), layout="folders")) == 30


def test_a_table_beside_other_pictures_of_the_same_names_labels_none_of_these(months, tmp_path):
    shutil.copytree("april", "may")
    write_csv(tmp_path / "april" / "labels.csv", ["path", "label"], months.items())
    with pytest.raises(EvenmixError, match="None of the pictures"):
        load_pictures(DataOptions("may", labels="april/labels.csv"))


def test_a_camera_s_folder_is_no_class_and_a_class_keeps_one_spelling(months, tmp_path):
    for month in ("may", "june"):
        shutil.copytree("april", f"{month}/100CANON")
    draw_tinted(tmp_path / "july", {"Blue": 3, "Green": 3}, seed=2)
    found = labels_of(["march", "may", "june", "july"], "path,label\nmay/100CANON/IMG_0000.png,BLUE\n")
    assert len(found) == 37 and set(found.values()) == {"blue", "green"}


def test_words_for_a_missing_label_are_no_classes_in_the_page_s_table_either(months):
    text = "path,label,picked\nIMG_0000.png,blue,chosen\nIMG_0001.png,{},chosen\n"
    assert labels_of("april", text.format("unsure")) == {"IMG_0000.png": "blue"}
    with pytest.raises(EvenmixError, match=r"data\.keep=\[unknown\]"):
        labels_of("april", text.format("unknown"))


def test_a_list_of_roots_arrives_as_typed(months, tmp_path):
    assert settings("data.root=[march/,my photos (é), 007]").data.root == [
        str(tmp_path / "march"),
        "my photos (é)",
        "007",
    ]
    (tmp_path / "[a,b]").mkdir()
    assert settings("data.root=[a,b]").data.root == str(tmp_path / "[a,b]")


def test_the_audit_takes_unlabelled_pictures(months, tmp_path):
    shutil.copy("april/IMG_0000.png", "april/IMG_0099.png")
    shutil.copy("march/blue/00.png", "april/IMG_0100.png")
    for data, counts, copies in (
        (["april"], {}, 1),
        (["data.root=[march,april]"], {"blue": 15, "green": 15}, 2),
    ):
        command("audit", *data, "--group-similar", "false", "--output", "audit.json")
        found = json.loads((tmp_path / "audit.json").read_bytes())
        assert (found["class_counts"], found["unlabelled"], len(found["exact_duplicates"])) == (
            counts,
            22,
            copies,
        )
        assert not found["label_conflicts"] and "IMG_0099" in (tmp_path / "audit.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("drawn", "tested", "recipe"),
    [
        ([0, 1, 10, 11], 4, FITTED),
        ([0, 1], 2, FITTED),
        ([], 0, FITTED),
        ([0, 10], 2, TRAINED),
        (range(10), 9, FITTED),
    ],
)
def test_only_the_random_share_gives_scores(months, tmp_path, capsys, drawn, tested, recipe):
    table = [
        (f"april/{name}", label, "random" if n in drawn else "chosen")
        for n, (name, label) in enumerate(months.items())
    ]
    write_csv(tmp_path / "labels.csv", ["path", "label", "picked"], table)
    recipe = [one for one in recipe if one != "folds=null"]
    run = train(
        *(["labels.csv"] if tested == 4 else ["april"]),
        tmp_path / "run",
        *recipe,
        *["data.labels=labels.csv"] * (tested != 4),
    )
    scores, is_covered = metrics(run)["test"], 10 in drawn
    assert {row["path"].removeprefix("april/") for row in rows(run / "predictions.csv")} <= {
        list(months)[n] for n in drawn
    }
    assert scores["pictures"] == tested and (scores["balanced_accuracy"] is not None) == is_covered
    assert ("no balanced accuracy" in (run / "report.html").read_text("utf-8")) != is_covered
    assert evenmix.load(run).classes == ["blue", "green"]
    with pytest.raises(EvenmixError, match="Leave folds out"):
        train("labels.csv", tmp_path / "folds", *FITTED, "folds=3")


@pytest.mark.parametrize("picked", ["", "chosen"])
def test_old_pictures_keep_their_parts_and_a_new_look_alike_stays_out(months, tmp_path, no_report, picked):
    first = train("march", tmp_path / "first", *FITTED)
    parts = {f"march/{row['path']}": row["part"] for row in rows(first / "split.csv")}
    tested = next(name for name, part in parts.items() if part == "test")
    Image.open(tested).resize((64, 64)).save("april/again.png")
    table = [(name, label, picked) for name, label in [*months.items(), ("again.png", tested.split("/")[1])]]
    write_csv(tmp_path / "labels.csv", ["path", "label", "picked"], table)
    second = train(
        "[march,april]", tmp_path / "second", *FITTED, "data.labels=labels.csv", f"data.split_from={first}"
    )
    now = {row["path"]: row["part"] for row in rows(second / "split.csv")}
    assert now == parts | {f"april/{name}": "train" for name in months}
    again = load_pictures(DataOptions(str(second / "split.csv"), size=8, group_similar=False))
    assert again.names == sorted(now)


def test_any_two_runs_are_compared_on_what_neither_learnt_from(months, tmp_path, no_report):
    for number, file in enumerate(files_of(tmp_path / "april")):  # so faint that models differ
        Image.open(file).convert("L" if number % 2 else "RGB").save(file)
    write_csv(tmp_path / "labels.csv", ["path", "label"], months.items())
    runs = [
        train("march", tmp_path / "first", *FITTED, "data.size=8"),
        train(
            "[march,april]",
            tmp_path / "second",
            *FITTED,
            "data.labels=labels.csv",
            "seed=1",
            "data.split=[0.3,0,0.7]",
        ),
    ]
    first, second = (
        {prefix + row["path"]: row for row in rows(run / "split.csv")}
        for run, prefix in zip(runs, ("march/", ""), strict=True)
    )
    fair = [name for name, row in second.items() if row["part"] == first.get(name, row)["part"] == "test"]
    answers = [[one.predicted for one in evenmix.load(run).predict(fair, always_answer=True)] for run in runs]
    truth = np.array([second[name]["label"] for name in fair])
    scores = [
        np.mean([(np.array(own)[truth == name] == name).mean() for name in set(truth)]) for own in answers
    ]
    differing = {
        str(tmp_path / name) for name, one, other in zip(fair, *answers, strict=True) if one != other
    }

    comparison = compare_runs(runs, tmp_path / "out")
    assert {case.name for case in comparison.duel.cases} == set(fair) and any(
        "april" in name for name in fair
    )
    assert comparison.rows[1].difference == pytest.approx(scores[1] - scores[0])
    assert {row["picture"] for row in rows(tmp_path / "out" / "differing.csv")} == differing != set()
    assert (tmp_path / "out" / "comparison.html").read_text("utf-8").count("data:image/jpeg") == len(
        differing
    )
