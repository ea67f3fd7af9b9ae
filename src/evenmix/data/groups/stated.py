"""The groups that the data itself states: in a table's ids, a folder for each clip, or the names of copies."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import cache

import numpy as np
from xxhash import xxh3_64_intdigest

from evenmix.data.groups.partitions import connect, count_groups, equal_pairs
from evenmix.data.sources.naming import HOLDER, NUMBERED_UNIT, SUBJECT, UNIT, folded, part_named
from evenmix.data.sources.reading import Listing
from evenmix.data.sources.scan import picture_stem

NAMED_GROUP = "data.group"  # the source that the user named, or a column headed "group"
SEVERAL = 3  # groups in the typical class
MANY = 5  # the same, for folders and columns whose names do not say that they are ids

_UNKNOWN = {"", "-", "?", "-1", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "missing"}
_SHARD = re.compile(rf"(?:.*[ _-])?(?:{HOLDER.pattern}|batch|part|shard|chunk|fold|set)[ _-]?\d+")
_ROW_ID = re.compile(r"(?:image|img|picture|photo|file|row|record|sample)?[\W_]*id")
_EDIT = (
    r"(?:aug(?:ment(?:ed|ation)?)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?|ation)?|crop(?:ped)?|copy"
    r"|zoom(?:ed)?|blur(?:red)?|noise|noisy|bright(?:ness)?|orig(?:inal)?)"
)
_COPY_MARKS = re.compile(
    r"\.rf\.[0-9a-f]{16,}$"  # Roboflow
    r"|(?<=\.jpg|\.png|jpeg)_[0-9a-f-]{36}$"  # Augmentor
    rf"|(?:[ _.-]+{_EDIT}(?:[ _-]?\d+){{0,2}})+$|^aug(?:mented)?(?:[ _-]?\d+)?[ _-](?=.)"
)
_FRAME = re.compile(
    rf"(.+?)(?:[_.](?:mp4|mov|avi|mkv)[_-]|[ _-]frame[ _-]?)\d|({NUMBERED_UNIT.pattern})[ _-]"
)


def find_ids(listing: Listing, infer: bool) -> dict[str, np.ndarray]:
    """For each source, as messages name it, a number per picture that related ones share, or 0."""
    found: dict[str, Iterable[Hashable]] = {NAMED_GROUP: listing.groups}
    if infer and listing.names and not any(listing.groups):
        found |= {**_columns(listing), "their folders": _folders(listing), **_names(listing)}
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
    # The finest first.
    for source in sorted(links, key=lambda source: (source != NAMED_GROUP, len(links[source]))):
        if len(links[source]):
            joined = np.concatenate([pairs, links[source]])
            if source == NAMED_GROUP or _keeps_several(connect(len(labels), joined), labels):
                pairs = joined
                used.append(source)
            else:
                passed_over.append(source)
    return pairs, used, passed_over


def _keeps_several(groups: np.ndarray, labels: np.ndarray) -> bool:
    counts, sizes = count_groups(groups, labels), np.bincount(labels)
    is_typical = np.median(counts[sizes > 0]) >= SEVERAL and len(np.unique(groups)) >= 2 * SEVERAL
    return bool(is_typical and (counts >= sizes.clip(max=2)).all())


def _columns(listing: Listing) -> dict[str, list[Hashable]]:
    cells, found = [dict(row) for row in listing.ids], {}
    for heading in dict.fromkeys(heading for row in cells for heading in row):
        values: list[Hashable] = [
            None if (cell := folded(row.get(heading, ""))) in _UNKNOWN else cell for row in cells
        ]
        is_label = len(set(zip(values, listing.labels, strict=True))) == len(set(listing.labels))
        # train.csv and test.csv may each count their rows from 1.
        known = [pair for pair in zip(values, listing.parts, strict=True) if pair[0] is not None]
        is_counter = _ROW_ID.fullmatch(folded(heading)) and len(set(known)) == len(known)
        if re.search(UNIT, folded(heading)):
            is_id = len(set(values)) > 1
        else:
            is_id = len(set(values)) > 2 * MANY and not (is_label or is_counter)
        if is_id:
            found[f"the column {heading}"] = values
    return found


def _folders(listing: Listing) -> list[Hashable]:
    """The folders that are no class, part or mere holder, down to the first that names a clip or the like."""
    parents = [posixpath.dirname(name) for name in listing.names]
    depth = len(posixpath.commonprefix([parent.split("/") for parent in set(parents)]))

    @cache
    def own_steps(parent: str, label: str) -> str:
        steps, of_class = [], folded(label).split("/")
        for step in map(folded, parent.split("/")[depth:]):
            if not (step in of_class or part_named(step) or HOLDER.fullmatch(step) or _SHARD.fullmatch(step)):
                steps.append(step)
                if NUMBERED_UNIT.match(step):
                    break
        return "/".join(steps)

    names = list(map(own_steps, parents, listing.labels, strict=True))
    distinct, placed = set(names) - {""}, set(zip(parents, listing.labels, strict=True))
    if len(placed) > 1.5 * len(set(parents)) and all(re.fullmatch(r"[\da-f/]+", name) for name in distinct):
        return []  # 00, 01, … with all classes in each only spread the files out
    per_class = Counter(label for name, label in set(zip(names, listing.labels, strict=True)) if name)
    # A few folders with plain words for names are more likely kinds within the class.
    is_numbered = all(re.search(r"\d", name) for name in distinct)
    typical = np.median([per_class[label] for label in set(listing.labels)])
    if typical < (SEVERAL if is_numbered else MANY) and not all(map(NUMBERED_UNIT.search, distinct)):
        return []

    @cache
    def folder_id(name: str, label: str, part: str | None) -> Hashable:
        """One name in two classes is one thing, such as a face with two moods, unless there are very few."""
        return (_unit(listing, part, name), len(distinct) < 2 * SEVERAL and label) if name else None

    return list(map(folder_id, names, listing.labels, listing.parts, strict=True))


def _unit(listing: Listing, part: str | None, name: str) -> Hashable:
    return name if re.search(SUBJECT, name) else (str(listing.root), part, name)


def _names(listing: Listing) -> dict[str, list[Hashable]]:
    """The original that a name is a marked copy of, and the clip or subject that it begins with."""

    @cache
    def without_part(parent: str) -> str:
        return "/".join(step for step in parent.split("/") if not part_named(step))

    originals: list[Hashable] = []
    units: list[Hashable] = []
    marked, unmarked_parts = set(), defaultdict(set)
    for name, label, part in zip(listing.names, listing.labels, listing.parts, strict=True):
        parent, file_name = posixpath.split(name)
        stem, marks = _COPY_MARKS.subn("", picture_stem(file_name).casefold())
        originals.append((without_part(parent), label, stem))
        if marks:
            marked.add(originals[-1])
        else:
            unmarked_parts[originals[-1]].add(part)
        frame = _FRAME.match(stem)
        units.append(_unit(listing, part, frame[1] or frame[2]) if frame else None)
    stems: list[Hashable] = [  # two parts may each have an original of one name
        None if one not in marked else (one, part) if len(unmarked_parts[one]) > 1 else one
        for one, part in zip(originals, listing.parts, strict=True)
    ]
    return {
        "the stems of their names": _without_classes(stems, listing.labels),
        "the start of their names": units,
    }


def _without_classes(ids: list[Hashable], labels: list[str]) -> list[Hashable]:
    """An id that most of a class has is rather the class's name, as in `apple_rot_3.jpg`."""
    sizes = Counter(labels)
    of_classes = {
        one
        for (one, label), count in Counter(zip(ids, labels, strict=True)).items()
        if 2 * count > sizes[label]
    }
    return [None if one in of_classes else one for one in ids]
