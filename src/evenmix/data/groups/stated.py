"""The groups that the data itself states: in a table's ids, a folder for each clip, or the names of copies."""

import posixpath
import re
from collections.abc import Hashable, Iterable, Mapping
from functools import cache

import numpy as np
from xxhash import xxh3_64_intdigest

from evenmix.data.files import picture_stem
from evenmix.data.folders import HOLDER
from evenmix.data.groups.copies import connect
from evenmix.data.listing import Listing
from evenmix.data.naming import UNIT, folded, part_named

CHOSEN = "data.group"  # the source that the user named, or a column headed "group"
SEVERAL = 3  # groups in the typical class
MANY = 5  # the same, for folders and columns whose names do not say that they are ids

_UNKNOWN = {"", "-", "?", "-1", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "missing"}
_SHARD = re.compile(rf"(?:.*[ _-])?(?:{HOLDER.pattern}|batch|part|shard|chunk|fold|set)[ _-]?\d+")
_EDIT = (
    r"(?:aug(?:ment(?:ed|ation)?)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?|ation)?|crop(?:ped)?|copy"
    r"|zoom(?:ed)?|blur(?:red)?|noise|noisy|bright(?:ness)?|orig(?:inal)?)"
)
_COPY_MARKS = re.compile(
    r"\.rf\.[0-9a-f]{16,}$"  # Roboflow
    r"|(?<=\.jpg|\.png|jpeg)_[0-9a-f-]{36}$"  # Augmentor
    rf"|(?:[ _.-]+{_EDIT}(?:[ _-]?\d+){{0,2}})+$|^aug(?:mented)?(?:[ _-]?\d+)?[ _-](?=.)"
)
_FRAME = re.compile(r"(.+?)(?:[_.](?:mp4|mov|avi|mkv)[_-]|[ _-]frame[ _-]?)\d+")


def find_ids(listing: Listing, infer: bool) -> dict[str, np.ndarray]:
    """For each source, as messages name it, a number per picture that related ones share, or 0."""
    found: dict[str, Iterable[Hashable]] = {CHOSEN: listing.groups}
    if infer and not any(listing.groups):
        cells = [dict(row) for row in listing.ids]
        for heading in dict.fromkeys(heading for row in cells for heading in row):
            values = [None if (cell := folded(row.get(heading, ""))) in _UNKNOWN else cell for row in cells]
            if UNIT.search(folded(heading)) or len(set(values)) > 2 * MANY:
                found[f"the column {heading}"] = values
        found |= {"their folders": _folders(listing), **_names(listing)}
    numbers = {
        source: np.array(
            [0 if one is None else xxh3_64_intdigest(ascii(one).encode()) for one in ids], np.uint64
        )
        for source, ids in found.items()
    }
    return {source: ids for source, ids in numbers.items() if ids.any()}


def choose_ids(ids: Mapping[str, np.ndarray], labels: np.ndarray) -> tuple[np.ndarray, list[str], list[str]]:
    """Pairs [m, 2] of related pictures, the sources that gave them, and those that would leave too few groups."""
    pairs, used, passed_over = np.empty((0, 2), np.int64), [], []
    links = {source: equal_pairs(numbers) for source, numbers in ids.items()}
    for source in sorted(
        links, key=lambda source: (source != CHOSEN, len(links[source]))
    ):  # the finest first
        if len(links[source]):
            joined = np.concatenate([pairs, links[source]])
            if source == CHOSEN or _keeps_several(connect(len(labels), joined), labels):
                pairs = joined
                used.append(source)
            else:
                passed_over.append(source)
    return pairs, used, passed_over


def equal_pairs(numbers: np.ndarray) -> np.ndarray:
    """[m, 2] links from each picture to the first with its number, unless that is 0."""
    _, first, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    pairs = np.stack([first[inverse], np.arange(len(numbers))], axis=1)
    return pairs[(numbers != 0) & (pairs[:, 0] != pairs[:, 1])]


def count_groups(groups: np.ndarray, labels: np.ndarray, classes: int = 0) -> np.ndarray:
    """How many groups each class has a picture in."""
    return np.bincount(np.unique(np.stack([labels, groups]), axis=1)[0], minlength=classes)


def _keeps_several(groups: np.ndarray, labels: np.ndarray) -> bool:
    counts, sizes = count_groups(groups, labels), np.bincount(labels)
    return bool((counts >= sizes.clip(max=2)).all() and np.median(counts[sizes > 0]) >= SEVERAL)


def _folders(listing: Listing) -> list[Hashable]:
    """One name in two classes is one thing, such as a patient. In two parts it is not: clips count from 1 in each."""
    parents = [posixpath.dirname(name) for name in listing.names]
    depth = len(posixpath.commonprefix([parent.split("/") for parent in set(parents)]))

    @cache
    def own_steps(parent: str, label: str) -> str:
        steps = (folded(step) for step in parent.split("/")[depth:])
        of_class = folded(label).split("/")
        return "/".join(
            step
            for step in steps
            if not (step in of_class or part_named(step) or HOLDER.fullmatch(step) or _SHARD.fullmatch(step))
        )

    names = list(map(own_steps, parents, listing.labels))
    in_class: dict[str, set[str]] = {label: set() for label in listing.labels}
    for name, label in zip(names, listing.labels, strict=True):
        in_class[label] |= {name} - {""}
    # A few folders with plain words for names are more likely kinds within the class.
    is_numbered = all(re.search(r"\d", name) for name in set(names) - {""})
    if np.median([len(found) for found in in_class.values()]) < (SEVERAL if is_numbered else MANY):
        return []
    return [
        (str(listing.root), part, name) if name else None
        for name, part in zip(names, listing.parts, strict=True)
    ]


def _names(listing: Listing) -> dict[str, list[Hashable]]:
    """The original that a name is a marked copy of, and the clip that it is a frame of."""

    @cache
    def without_part(parent: str) -> str:
        return "/".join(step for step in parent.split("/") if not part_named(step))

    originals: list[Hashable] = []
    clips: list[Hashable] = []
    marked = set()
    for name, label in zip(listing.names, listing.labels, strict=True):
        parent, file_name = posixpath.split(name)
        stem, marks = _COPY_MARKS.subn("", picture_stem(file_name).casefold())
        originals.append((without_part(parent), label, stem))
        if marks:
            marked.add(originals[-1])
        frame = _FRAME.match(stem)
        clips.append((without_part(parent), frame[1]) if frame else None)
    return {
        "the stems of their names": [one if one in marked else None for one in originals],
        "the clips in their names": clips,
    }
