"""Folders whose meaning shows beside their siblings: `cars_train` by `cars_test`, `masks` by `images`."""

import re
from collections import defaultdict
from collections.abc import Collection

from evenmix.data.sources.classes import Folder
from evenmix.data.sources.naming import part_named

HOLDER = re.compile(r"(?:jpeg)?images?|imgs?|pictures|photos|data", re.IGNORECASE)
_DERIVED = re.compile(r"masks?|annotations?|labels|segmentation\w*|thumb(?:nail)?s", re.IGNORECASE)
_EVALUATION = re.compile(r"eval(?:uation)?(?:[ _-]?(?:set|data))?", re.IGNORECASE)
_AFFIXED = [
    re.compile(r"(?P<stem>.+)[ _-](?P<part>[^ _-]+)"),
    re.compile(r"(?P<part>[^ _-]+)[ _-](?P<stem>.+)"),
]


def plain_folders(folders: Collection[Folder]) -> dict[Folder, Folder]:
    """Each folder with its parts under their usual names. Those of masks and thumbnails are left out."""
    children = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    usual = {name: part for siblings in children.values() for name, part in _parts_among(siblings).items()}
    holders = {parent for parent, siblings in children.items() if any(map(HOLDER.fullmatch, siblings))}
    return {
        folder: tuple(usual.get(name, name) for name in folder)
        for folder in folders
        if not any(
            folder[:depth] in holders and _DERIVED.fullmatch(name) for depth, name in enumerate(folder)
        )
    }


def _parts_among(siblings: set[str]) -> dict[str, str]:
    parts = set(map(part_named, siblings))
    if "train" in parts:
        # With further siblings, `train` may be a vehicle.
        others = [name for name in siblings if not part_named(name)]
        is_evaluation = len(others) == 1 and _EVALUATION.fullmatch(others[0])
        return {others[0]: "val" if "test" in parts else "test"} if is_evaluation else {}
    by_stem: dict[str, dict[str, str]] = defaultdict(dict)
    for name in siblings:
        for pattern in _AFFIXED:
            if (match := pattern.fullmatch(name)) and (part := part_named(match["part"])):
                by_stem[match["stem"].casefold()][name] = part
    sets = [found for found in by_stem.values() if {"train"} < set(found.values())]
    return sets[0] if len(sets) == 1 else {}  # the stems of several are classes: cat_train, dog_train, …
