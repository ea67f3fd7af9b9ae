"""The pictures that the report shows, each with its caption."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from evenmix.results.findings import Findings, class_shares, confident_mistakes
from evenmix.results.predictions import most_suspect_first

GALLERY = 12  # pictures
GLOW = (255, 140, 0)


@dataclass(frozen=True)
class Card:
    pixels: np.ndarray  # uint8 [side, side, 3]
    lines: list[str]
    path: str = ""


def mistake_cards(findings: Findings) -> list[Card]:
    rows = confident_mistakes(findings.pictures.labels[findings.test.indices], findings.test.probabilities)
    return _test_cards(findings, rows[:GALLERY])


def suspect_cards(findings: Findings) -> list[Card] | None:
    if findings.out_of_fold is None:
        return None
    pictures, classes = findings.pictures, findings.pictures.classes
    ranked = most_suspect_first(pictures, findings.out_of_fold)
    disputed = [entry for entry in ranked if entry[1] != pictures.labels[entry[0]]]
    return [
        Card(
            pictures.pixels[index],
            [
                f"labelled {classes[pictures.labels[index]]}",
                f"looks like {classes[suggested]}",
                f"suspicion {value:.1%}",
            ],
            pictures.names[index],
        )
        for index, suggested, value in disputed[:GALLERY]
    ]


def attention_cards(findings: Findings) -> list[Card]:
    """A right answer for each of several classes, then the most confident mistakes, lit by their evidence."""
    if findings.activation_maps is None:
        return []
    labels, probabilities = findings.pictures.labels[findings.test.indices], findings.test.probabilities
    predicted = probabilities.argmax(axis=1)
    wrong = confident_mistakes(labels, probabilities)[: GALLERY // 2]
    right = np.flatnonzero(predicted == labels)
    by_class = [right[labels[right] == label] for label in np.unique(labels[right])]
    in_turn = [members[turn] for turn in range(GALLERY) for members in by_class if turn < len(members)]
    rows = np.array([*in_turn[: GALLERY - len(wrong)], *wrong])
    cards = _test_cards(findings, rows)
    maps = findings.activation_maps(np.stack([card.pixels for card in cards]), predicted[rows])
    if np.allclose(maps, maps[:, :1, :1]):  # a backbone that gives no maps
        return []
    return [
        Card(spotlight(card.pixels, evidence), card.lines, card.path)
        for card, evidence in zip(cards, maps, strict=True)
    ]


def mixed_cards(findings: Findings) -> list[Card]:
    if findings.mixed is None:
        return []
    samples = zip(findings.mixed.pixels[:GALLERY], findings.mixed.shares[:GALLERY], strict=True)
    return [Card(pixels, class_shares(shares, findings.pictures.classes)) for pixels, shares in samples]


def spotlight(pixels: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """The picture in grey, glowing orange where `evidence` (of any size) is positive and high."""
    smooth = Image.fromarray(evidence.astype(np.float32)).resize(
        pixels.shape[1::-1], Image.Resampling.BICUBIC
    )
    strength = np.asarray(smooth).clip(0)[..., None]
    opacity = 0.65 * (strength / (strength.max() or 1)) ** 2
    return ((1 - opacity) * 0.85 * pixels.mean(axis=2, keepdims=True) + opacity * GLOW).astype(np.uint8)


def _test_cards(findings: Findings, rows: np.ndarray) -> list[Card]:
    pictures, cards = findings.pictures, []
    for index, row in zip(findings.test.indices[rows], findings.test.probabilities[rows], strict=True):
        label, predicted = pictures.classes[pictures.labels[index]], pictures.classes[row.argmax()]
        answer = "right" if predicted == label else f"taken for {predicted}"
        lines = [label, answer, f"{row.max():.0%} sure"]
        cards.append(Card(pictures.pixels[index], lines, pictures.names[index]))
    return cards
