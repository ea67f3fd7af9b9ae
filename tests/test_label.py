"""`evenmix label`: what it shows, what it saves, and its page."""

import errno
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import Future
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import evenmix
from evenmix.console import progress_bar
from evenmix.data.options import DataOptions
from evenmix.errors import EvenmixError
from evenmix.files import write_csv
from evenmix.labelling import choosing
from evenmix.labelling.progress import learning_curve
from evenmix.labelling.request import Request, default_model
from evenmix.labelling.session import Session
from evenmix.model.options import ModelOptions
from evenmix.web.label import Desk, labelling_app
from serving import client, serving
from small_model import command, files_of, refusal
from small_runs import FITTED, draw_tinted, metrics, rows, train
from test_second_round import loose

TINY = ["model.backbones=[test_resnet]", "model.pretrained=false", "data.size=32", "data.group_similar=false"]
ODD = "=<img src=x onerror=window.ran=1>"


@pytest.fixture
def truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return loose(tmp_path / "photos", {"blue": 60, "green": 50, "red": 10}, seed=0)


def asked(root="photos", classes="blue,green,red"):
    data = DataOptions(root, labels="labels.csv", size=32, group_similar=False)
    return Request.of(data, classes, ModelOptions(["test_resnet"], pretrained=False), "cpu")


def give(desk, card, label):
    return desk.answer({"changes": [{"id": card["id"], "seen": card["mark"], "label": label}]})["cards"][0]


def grid(desk, view="next", **more):
    return desk.grid({"view": view, **more})["cards"]


def saved(tmp_path):
    return {row["path"].removeprefix("photos/"): row["label"] for row in rows(tmp_path / "labels.csv")}


def test_the_choice_is_the_greedy_one_of_its_definition():
    random = np.random.default_rng(0)
    points, doubts = torch.from_numpy(random.normal(size=(60, 4))).float(), random.random(60, "f")
    likeness = np.exp(
        -((points[:, None] - points[5:]) ** 2).sum(dim=2).numpy() / points[5:].numpy().var(axis=0).sum()
    )
    doubt, taken = doubts[5:], list(range(5))
    for _ in range(8):
        taken.append(
            max(set(range(60)) - set(taken), key=lambda one: likeness[[*taken, one]].max(axis=0) @ doubt)
        )
    assert choosing.choose(points, doubts, np.arange(5, 60), np.arange(5), 8).tolist() == taken[5:]


def test_the_random_share_has_no_guess_and_does_not_depend_on_the_labels(truth, tmp_path):
    for number in range(0, 120, 2):
        shutil.copy(f"photos/IMG_{number:04}.png", f"photos/IMG_{number:04} copy.png")
    drawn = []
    for answer in (
        lambda name: truth[name.replace(" copy", "")],
        lambda name: "blue" if "1" in name else "red",
    ):
        (tmp_path / "labels.csv").unlink(missing_ok=True)
        desk, shown = Desk(asked()), []
        for _ in range(3):
            shown += (cards := grid(desk))
            for card in cards:
                give(desk, card, answer(card["path"]))
        assert all(card["guess"] is None for card in shown if card["random"]) and all(
            card["guess"] for card in cards[4:]
        )
        assert len({card["path"].replace(" copy", "") for card in shown}) == 60  # one of each set of copies
        assert [row["picked"] == "random" for row in rows(tmp_path / "labels.csv")] == [
            card["random"] for card in shown
        ]
        assert not any(card["random"] for card in grid(desk, "suspects") + grid(desk, "like", name="red"))
        drawn.append([card["path"] for card in shown if card["random"]])
    assert drawn[0] == drawn[1] and len(drawn[0]) == 12


def test_more_like_this_finds_a_rare_class(truth, tmp_path):
    write_csv(tmp_path / "labels.csv", ["path", "label"], list(truth.items())[::10])
    found = [truth[card["path"]] for card in grid(Desk(asked()), "like", name="red")[:5]]
    assert found.count("red") >= 3  # of which there is one in twelve


def test_a_wrong_folder_is_corrected_and_a_class_renamed_in_the_table_alone(truth, tmp_path):
    draw_tinted(tmp_path / "sorted", {"blue": 20, "green": 20})
    (tmp_path / "sorted/green/00.png").rename("sorted/blue/wrong.png")
    before, desk = files_of(tmp_path / "sorted"), Desk(asked("sorted", ""))
    card = grid(desk, "suspects")[0]
    assert (card["path"], card["label"], card["guess"]) == ("blue/wrong.png", "blue", "green")
    give(desk, card, "green")
    desk.name_class({"old": "blue", "new": ODD})
    assert dict(Desk(asked("sorted", "")).summary()["classes"]) == {ODD: 20, "green": 20}
    assert files_of(tmp_path / "sorted") == before and f",'{ODD}," in (tmp_path / "labels.csv").read_text(
        "utf-8"
    )
    with pytest.raises(EvenmixError, match="There is a class"):
        desk.name_class({"new": " Green "})


def test_no_confirmed_label_is_lost_to_a_second_window_or_a_full_disk(truth, tmp_path, monkeypatch):
    one, other = Desk(asked()), Desk(asked())
    cards = grid(one)
    give(one, cards[0], "red")
    give(other, cards[1], "blue")
    with pytest.raises(EvenmixError, match="another window"):
        give(other, cards[0], "green")
    with monkeypatch.context() as patch:
        patch.setattr(
            "os.fsync", lambda _: (_ for _ in ()).throw(OSError(errno.ENOSPC, "No space left on device"))
        )
        with pytest.raises(EvenmixError, match="Free some space"):
            give(one, cards[2], "blue")
    give(one, cards[3], None)
    assert saved(tmp_path) == {cards[0]["path"]: "red", cards[1]["path"]: "blue", cards[3]["path"]: ""}
    assert one.summary()["labelled"] == 2 and cards[3]["id"] not in [card["id"] for card in grid(other)]


def test_a_table_of_the_user_s_keeps_all_that_it_held(truth, tmp_path):
    text = "Labels by hand;;\nFile;Note;Class\nIMG_0000.png;blurred, dark;blue\nelsewhere.png;;green\n"
    (tmp_path / "labels.csv").write_text(text)
    desk = Desk(asked())
    give(desk, grid(desk)[0], "red")
    assert [list(row.values()) for row in rows(tmp_path / "labels.csv")[:2]] == [
        ["elsewhere.png", "green", "", ""],
        ["IMG_0000.png", "blue", "", "blurred, dark"],
    ]
    assert (tmp_path / "labels.csv.bak").read_text() == text


def test_next_makes_the_page_s_choice_and_takes_the_answers_in(truth, tmp_path, capsys):
    listing = "label", "photos", "--classes", "blue,green,red", "--next", 20, "--output", "next.csv", *TINY
    for _ in range(2):
        command(*listing)
        listed = rows(tmp_path / "next.csv")
        assert [row["path"] for row in listed] == [f"photos/{card['path']}" for card in grid(Desk(asked()))]
        filled = [row | {"label": truth[row["path"][7:]]} for row in listed]
        write_csv(tmp_path / "next.csv", list(filled[0]), [row.values() for row in filled])
    command(*listing[:5], 0, *listing[6:])
    assert saved(tmp_path).items() <= truth.items() and len(saved(tmp_path)) == 40
    assert len(rows(tmp_path / "next.csv")) == 20
    assert "table of labels" in refusal(capsys, *listing[:7], "labels.csv")
    shutil.copy("labels.csv", "mine.csv")
    assert "mine.csv" in refusal(capsys, *listing[:7], "mine.csv")


def test_labels_that_come_back_as_path_and_label_keep_their_random_share(truth, tmp_path, no_report):
    shutil.make_archive("photos", "zip", "photos")
    listed = []
    for number in range(3):
        command("label", "photos.zip", "--next", 20, "--output", f"next{number}.csv", *TINY)
        listed += rows(tmp_path / f"next{number}.csv")
        labels = [(row["path"], truth[row["path"].removeprefix("photos.zip/")]) for row in listed]
        write_csv(tmp_path / "labels.csv", ["path", "label"], labels)
    run = train("photos.zip", tmp_path / "run", *FITTED, "data.labels=labels.csv")
    tested = {f"photos.zip/{row['path']}" for row in rows(run / "predictions.csv")}
    assert len(tested) == 12 and tested == {row["path"] for row in listed if row["picked"] == "random"}


@pytest.mark.parametrize("table", ["mine.csv", "labels.csv"])
def test_a_table_s_rows_without_a_label_are_offered_and_train_later(truth, tmp_path, no_report, table):
    names = sorted(truth)[::2]
    given = {name: truth[name] for name in names[::5]} | {names[1]: "unsure"}
    write_csv(tmp_path / table, ["path", "label"], [(f"photos/{one}", given.get(one, "")) for one in names])
    desk = Desk(asked(table))
    while cards := grid(desk):
        for card in cards:
            give(desk, card, truth[card["path"].removeprefix("photos/")])
    run = train(table, tmp_path / "run", *FITTED, "data.labels=labels.csv")
    learnt = {row["path"]: row["label"] for row in rows(run / "split.csv")}
    assert learnt == {f"photos/{name}": truth[name] for name in names}


def test_dated_folders_cost_training_no_chosen_label(truth, tmp_path, no_report):
    for number, name in enumerate(truth):
        (tmp_path / f"days/2024-03-0{number % 5 + 1}").mkdir(parents=True, exist_ok=True)
        shutil.copy(f"photos/{name}", f"days/2024-03-0{number % 5 + 1}")
    desk = Desk(asked("days"))
    for card in (card for _ in range(3) for card in grid(desk)):
        give(desk, card, truth[card["path"][11:]])
    counts = metrics(train("days", tmp_path / "run", *FITTED, "data.labels=labels.csv"))["counts"]
    assert [sum(counts[part].values()) for part in ("train", "test")] == [48, 12]


def test_the_curve_tells_whether_labels_still_help():
    labels = np.arange(400) % 2

    def curve(errors, classes=("a", "b")):
        return learning_curve(
            lambda size: labels ^ (np.arange(400) < errors[size]), 40, labels, np.arange(400), classes
        )

    rising = curve({10: 200, 20: 100, 40: 20})
    assert [(point["labels"], point["score"]) for point in rising["points"]] == [
        (10, 0.5),
        (20, 0.75),
        (40, 0.95),
    ]
    assert "still helping" in rising["notes"][0] and "stopped" in curve({10: 200, 20: 20, 40: 20})["notes"][0]
    assert curve({10: 0, 20: 0, 40: 0}, "abc")["measure"] == "accuracy"


def test_the_first_guesses_come_from_the_class_names(shared_data, published_weights, tmp_path):
    classes = [one.name for one in sorted((shared_data / "food-longtail").iterdir()) if one.is_dir()][:3]
    for number, name in enumerate(classes * 4):
        shutil.copy(files_of(shared_data / "food-longtail" / name)[number], tmp_path / f"IMG_{number:04}.jpg")
    data = DataOptions(str(tmp_path), labels=str(tmp_path / "labels.csv"))
    cards = Session(Request.of(data, ",".join(classes), default_model())).next_cards(12)
    assert sum(card.guess == classes[card.picture % 3] for card in cards) >= 9  # and two are drawn at random


def test_the_server_shows_its_progress_and_serves_only_the_set(truth):
    ready = Future()
    with serving(labelling_app(ready, "127.0.0.1")) as address:
        desk = Desk(asked())
        progress_bar().add_task("Decoding", total=9, completed=4)
        assert client.post(f"{address}/grid").json()["progress"] == {
            "title": "Decoding",
            "done": 4,
            "total": 9,
        }
        ready.set_result(desk)
        assert client.get(f"{address}/picture/{desk.ids[0]}?large").content[:2] == b"\xff\xd8"
        for path in ("picture/labels.csv", "picture/..%2Flabels.csv", "labels.csv"):
            assert client.get(f"{address}/{path}").status_code == 404
        assert client.post(f"{address}/answer", json={"changes": [1]}).status_code == 400
        assert (
            client.post(f"{address}/class", json={"new": "x"}, headers={"Origin": "null"}).status_code == 403
        )


@contextmanager
def started(browser):
    """It ends with a kill."""
    arguments = [sys.executable, "-m", "evenmix", "label", "photos", "--port", "0", *TINY]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            page = browser.new_context(bypass_csp=True).new_page()
            page.goto(next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line))))
            page.wait_for_selector("#grid figure")
            yield page
            assert page.evaluate("window.ran") is None and not page.is_visible("#problem")
        finally:
            process.kill()


def test_in_a_browser_from_an_empty_table_to_a_model(truth, tmp_path, browser, no_report):
    def wait_for(count):
        page.wait_for_function(f"document.querySelector('#counts').textContent.startsWith('{count} of')")

    def label_by_keys(count):
        for _ in range(count):
            labelled, name = (
                int(page.inner_text("#counts").split()[0]),
                page.get_attribute(".current img", "title"),
            )
            wanted = {"red": ODD} if ODD in (names := page.locator("#classes span").all_inner_texts()) else {}
            page.keyboard.press(str(names.index(wanted.get(truth[name], truth[name])) + 1))
            wait_for(labelled + 1)
            page.wait_for_selector("#grid .current:not(.done)")

    with started(browser) as page:
        for number, name in enumerate(["blue", "green", "red"]):
            page.fill("#name", name)
            page.keyboard.press("Enter")
            page.wait_for_selector(f"#classes button >> nth={number}")
        label_by_keys(5)
        page.keyboard.press("u")
        wait_for(4)
        skipped = page.get_attribute(".current img", "title")
        page.keyboard.press("s")
        page.wait_for_selector("#grid button:text('skipped')")
        label_by_keys(20)
    assert saved(tmp_path).pop(skipped) == "" and sum(map(bool, saved(tmp_path).values())) == 24

    with started(browser) as page:
        wait_for(24)
        page.select_option("#which", "red")
        page.fill("#name", ODD)
        page.click("#rename")
        page.wait_for_selector(f"#classes span:text('{ODD}')")
        label_by_keys(20)
        page.wait_for_selector("#curve circle")
        page.click("#find-more")
        page.wait_for_selector("#hint:text('most like')")
        page.click("#grid button >> nth=0")
        wait_for(45)
        page.click("#undo")
        wait_for(44)
        page.click("#suspects")
        page.wait_for_selector("#suspects[aria-pressed=true]")
        printed = page.inner_text("#command")
    assert {
        name: label.replace(f"'{ODD}", "red") for name, label in saved(tmp_path).items() if label
    }.items() <= truth.items()
    run = train("photos", tmp_path / "run", *FITTED, *shlex.split(printed)[2:])
    assert metrics(run)["test"]["pictures"] == sum(
        row["picked"] == "random" for row in rows(tmp_path / "labels.csv")
    )
    assert set(evenmix.load(run).classes) == {"blue", "green", ODD} and metrics(run)["test"]["accuracy"] > 0.7
