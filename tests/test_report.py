from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from evenmix.console import shortened
from evenmix.results import figures
from evenmix.results.audit import write_audit_page
from evenmix.results.findings import Findings, Predictions
from evenmix.results.galleries import attention_cards, spotlight
from evenmix.results.metrics import score
from evenmix.results.report import write_report
from made_up_findings import NOTHING_SEEN, made_up_pictures, made_up_run

pytestmark = pytest.mark.filterwarnings("error")  # a missing glyph is a warning

MARKUP = (
    '"\'></title></svg><script>window.ran=1</script><img src="missing.png" onerror="window.ran=1">{{7*7}}'
)
AWKWARD_CLASSES = [MARKUP, "$\\notacommand$ 猫 قطة \U0010fffd", "W" * 200, "two\nlines"]


@pytest.fixture(scope="module", params=[2, 80])
def run(request, tmp_path_factory):
    classes = [*AWKWARD_CLASSES, *(f"class {number}" for number in range(76))][: request.param]
    labels = np.arange(len(classes)).repeat(100 if len(classes) == 2 else 20)
    findings, split = made_up_run(made_up_pictures(classes, labels, name=MARKUP + "x" * 200), skill=1.5)
    folder = tmp_path_factory.mktemp("run")
    write_report(folder, findings, split)
    write_audit_page(folder / "audit.html", findings.pictures)
    return folder, findings


@pytest.mark.parametrize("name", ["report.html", "audit.html"])
def test_pages_in_a_browser(run, browser, name):
    folder, findings = run
    # The page's own policy is switched off, so that escaping alone has to keep the names inert.
    page, requests = browser.new_context(bypass_csp=True).new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((folder / name).as_uri())
    assert page.evaluate("[window.ran, document.scripts.length]") == [None, 0]
    assert [url for url in requests if not url.startswith("data:")] == [(folder / name).as_uri()]
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 6
    assert all(widths)
    assert set(findings.pictures.classes) <= set(page.locator("td.name").all_text_contents())
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    if name == "report.html":
        scores = findings.metrics["test"]
        assert page.locator(".figure").all_inner_texts() == [
            f"{scores[key]:.1%}" for key in ("accuracy", "balanced_accuracy")
        ]
        assert page.locator("pre").inner_text() == findings.metrics["command"]
        assert page.locator("h2").count() == 10
        page.goto(page.locator(".confusion").get_attribute("src"))
        texts = page.locator("text").all_text_contents()
        assert {shortened(name) for name in findings.pictures.classes} <= set(texts)
        assert sum(int(text) for text in texts if text.isdigit()) == scores["pictures"]
    page.context.close()


def test_a_run_has_all_six_figures_and_a_light_report(run):
    folder, _ = run
    files = sorted((folder / "figures").iterdir())
    assert [file.stem for file in files] == ["blend", "confusion", "counts", "curves", "mistakes", "mixed"]
    for file in files:
        with Image.open(file) as figure:
            assert max(figure.size) < 2500
    assert (folder / "report.html").stat().st_size < 1_000_000


def test_an_evaluation_of_one_class_without_mistakes(tmp_path):
    pictures = made_up_pictures(["a", "b"], np.zeros(4, int), name="not unicode \udcff.jpg")
    test = Predictions(np.arange(4), np.eye(2)[pictures.labels])
    metrics = {
        **NOTHING_SEEN,
        "counts": {"test": {"a": 4, "b": 0}},
        "group_counts": {"test": {"a": 4, "b": 0}},
        "test": score(pictures.labels, test.probabilities, pictures.classes),
        **{"seconds": 1, "describes": "", "command": "", "hardware": {}, "versions": {}},
    }
    write_report(tmp_path, Findings(pictures, test, metrics), None)
    assert sorted(file.name for file in tmp_path.rglob("*.*")) == [
        "blend.png",
        "confusion.png",
        "report.html",
    ]
    assert "no mistake" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_blend_is_the_mean_of_two_training_pictures_of_different_classes():
    findings, _ = made_up_run(made_up_pictures(["a", "b"], np.arange(2).repeat(10)))
    panels = figures.blend_figure(findings, np.array([3, 4, 15]), ["a", "b"]).axes
    assert [axes.get_title() for axes in panels[:2]] == ["a", "b"]
    assert (
        np.abs(panels[2].images[0].get_array() - findings.pictures.pixels[[3, 15]].mean(axis=0)).max() <= 0.5
    )


@pytest.mark.filterwarnings("error")
def test_a_letter_that_no_font_has_reaches_the_report_without_a_warning():
    findings, split = made_up_run(made_up_pictures(["é\U0010fffd", "猫"], np.arange(2).repeat(10)))
    chart = figures.draw_figures(findings, split.train)["confusion.svg"].decode()
    assert ">猫<" in chart and ">é\U0010fffd<" in chart


def test_maps_are_asked_for_once_and_for_the_predicted_class():
    findings, _ = made_up_run(made_up_pictures(["a", "b"], np.arange(2).repeat(100)), skill=1)
    pictures, calls = findings.pictures, []

    def activation_maps(pixels, classes):
        calls.append((pixels, classes))
        return np.tile(np.eye(2), (len(pixels), 1, 1))

    cards = attention_cards(replace(findings, activation_maps=activation_maps))
    [(pixels, classes)] = calls
    shown = [pictures.names.index(card.path) for card in cards]
    assert len(set(shown)) == 12
    assert (pixels == pictures.pixels[shown]).all()
    assert (
        classes == findings.test.probabilities[np.searchsorted(findings.test.indices, shown)].argmax(1)
    ).all()


def test_the_glow_lies_on_the_evidence():
    lit = spotlight(np.full((20, 20, 3), 100, np.uint8), np.array([[-1, 5], [0, 0]])).astype(int)
    warmth = lit[..., 0] - lit[..., 2]
    assert warmth[0, -1] > 100
    assert max(warmth[0, 0], warmth[-1, 0], warmth[-1, -1]) < 5


@pytest.mark.parametrize(("step", "said"), [(0, "Training did not improve"), (7, "weights of step 7 of 20")])
def test_the_report_says_which_weights_were_kept(step, said, tmp_path, monkeypatch):
    monkeypatch.setattr("evenmix.results.report.draw_figures", lambda *_: {"confusion.svg": b""})
    findings, split = made_up_run(made_up_pictures(["a", "b"], np.arange(2).repeat(20)), skill=1.5)
    kept = replace(findings, metrics=findings.metrics | {"kept_step": step, "steps": 20})
    write_report(tmp_path, kept, split)
    assert said in (tmp_path / "report.html").read_text(encoding="utf-8")
