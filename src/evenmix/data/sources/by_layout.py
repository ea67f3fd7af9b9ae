"""The readings that folders and file names offer."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import takewhile
from pathlib import Path

from evenmix.data.sources.naming import (
    HOLDER,
    NUMBERED_UNIT,
    clean,
    extract,
    label_in_name,
    merely_numbered,
    part_named,
)
from evenmix.data.sources.parts import Folder, Picture, Tree, with_parts, wrapper_of
from evenmix.data.sources.reading import Entry, Evidence, Reading
from evenmix.data.sources.strays import is_unlabelled, to_keep
from evenmix.data.sources.weighing import setting


def layout_readings(
    root: Path, by_parent: dict[str, list[str]], layout: str, pattern: str | None, keep: Collection[str]
) -> list[Reading]:
    """`by_parent` has the pictures of each folder. Any `layout` but auto gives one reading."""
    tree: Tree = defaultdict(list)
    for parent, names in by_parent.items():
        tree[tuple(clean(parent).split("/")) if parent else ()] += [(name, None) for name in names]
    depth = len(wrapper_of(tree))  # all the pictures may lie in a folder called `unsorted`
    waiting = {name for folder in tree for name in folder[depth:] if is_unlabelled(name, keep)}
    tree, doubt = with_parts({folder: tree[folder] for folder in tree if waiting.isdisjoint(folder[depth:])})
    if layout == "names" or pattern:
        readings = [_by_name(root, [picture for pictures in tree.values() for picture in pictures], pattern)]
    else:
        readings = _by_arrangement(root, tree, layout, doubt, keep)
    everything = [name for names in by_parent.values() for name in names]
    kept = f" ({to_keep(sorted(waiting))} makes classes of those folders)" if waiting else ""
    for reading in readings:
        if len(reading.entries) < len(everything):
            unlabelled = sorted(name for name in everything if name not in reading.labels)
            reading.note(f"pictures without a label{kept}, left out", unlabelled)
    return readings


def _by_arrangement(
    root: Path, tree: Tree, layout: str, doubt: str | None, known: Collection[str]
) -> list[Reading]:
    # An unlabelled test folder may be the largest, so it has no say in where the classes are.
    untested = {folder: [picture for picture in tree[folder] if picture[1] != "test"] for folder in tree}
    wrapper = wrapper_of(untested)
    branches = {folder[: len(wrapper) + 1] for folder in tree if len(folder) > len(wrapper)}
    loose = tree.get(wrapper, [])
    mostly_loose = 2 * len(untested.get(wrapper, [])) > sum(map(len, untested.values()))
    readings = [_by_name(root, loose)] if layout == "auto" and (mostly_loose or len(branches) < 2) else []
    has_names = any(len(reading.counts) > 1 for reading in readings)
    if len(branches) > 1:
        readings = readings[:has_names]
    elif layout == "auto":
        may_be_class = wrapper and not HOLDER.fullmatch(wrapper[-1]) and not any(part for _, part in loose)
        if not may_be_class or (has_names and wrapper[-1] not in known):
            return readings
        readings = readings[:has_names]
    # Without branches, the innermost folder is no wrapper, but the only class.
    by_folder = _by_folder(root, tree, wrapper if branches else wrapper[:-1], layout, doubt)
    for reading in by_folder if has_names else ():
        reading.evidence, reading.doubt = (
            Evidence.HINT,
            "there are both class folders and pictures named by class",
        )
    return by_folder + readings


def _by_folder(root: Path, tree: Tree, wrapper: Folder, layout: str, doubt: str | None) -> list[Reading]:
    depth = len(wrapper)
    inside = {
        folder: _without_holder(folder[depth:])
        for folder in tree
        if len(folder) > depth and folder[:depth] == wrapper
    }
    sizes: Counter[Folder] = Counter()
    for folder, path in inside.items():
        sizes[path] += len(tree[folder])
    if not sizes:
        problem = f"{root} has no class folders. Leave data.layout out, or make a folder for each class."
        return [Reading(root, "folder", "", Evidence.NOTHING, problem=problem)]
    ways = {
        "top": {path: path[0] for path in sizes},
        "leaf": {path: path[-1] for path in sizes},
        "folders": _shortest_names(sizes),
    }

    def reading(source: str, choice: str, classes: dict[Folder, str]) -> Reading:
        entries = [
            Entry(name, classes[path], part)
            for folder, path in inside.items()
            if path in classes
            for name, part in tree[folder]
        ]
        # A flat `test` beside class folders has labels if each of its file names states a known class.
        flat = [Entry(name, _label_of(name) or "", part) for name, part in tree.get(wrapper, []) if part]
        for part in ("val", "test"):
            if {entry.label for entry in flat if entry.part == part} <= set(classes.values()):
                entries += [entry for entry in flat if entry.part == part]
        names = set(classes.values())
        evidence = Evidence.NUMBERS if merely_numbered(names) else Evidence.STATED
        is_faint = len(names) < 2 or len(set(map(part_named, names)) - {None}) > 1
        found = Reading(root, source, choice, Evidence.FAINT if is_faint else evidence, entries)
        found.note("folders of one name, kept apart", sorted(name for name in names if "/" in name))
        return found

    if layout != "auto":
        return [reading("folder", f"data.layout={layout}", ways[layout])]
    owners, unsettled = _owners(sizes)
    if doubt := doubt or unsettled or _batches(set(owners.values())):
        sources = {"top": "the outer folders", "leaf": "the inner folders", "folders": "each folder apart"}
        readings = [reading(sources[way], f"data.layout={way}", classes) for way, classes in ways.items()]
        for one in readings:
            one.evidence, one.doubt = Evidence.HINT, doubt
        return readings
    names = _shortest_names(set(owners.values()))
    classes = {path: names[owner] for path, owner in owners.items()}
    found = reading(
        "folder", "data.layout=folders" if classes == ways["folders"] else "data.table=none", classes
    )
    joined = [
        path for path, owner in owners.items() if path != owner and not NUMBERED_UNIT.match(path[len(owner)])
    ]
    found.note("subfolders counted with the class above them", ["/".join(path) for path in joined])
    return [found]


def _without_holder(folder: Folder) -> Folder:
    return folder[:-1] if len(folder) > 1 and HOLDER.fullmatch(folder[-1]) else folder


def _owners(sizes: dict[Folder, int]) -> tuple[dict[Folder, Folder], str | None]:
    """Each folder's class, and a doubt. One with subfolders is a class with extras, or a parent with strays."""
    if above_units := _above_units(list(sizes)):
        return above_units, None
    beneath: Counter[Folder] = Counter()
    subfolders: Counter[Folder] = Counter()
    for folder, size in sizes.items():
        for depth in range(1, len(folder)):
            beneath[folder[:depth]] += size
            subfolders[folder[:depth]] += 1
    owners: dict[Folder, Folder] = {}
    for folder in sorted(sizes):  # parents first
        if owner := next((folder[:n] for n in range(1, len(folder)) if folder[:n] in owners), None):
            owners[folder] = owner
        elif sizes[folder] >= beneath[folder] or subfolders[folder] == 1:
            owners[folder] = folder
        elif sizes[folder] > max(1, beneath[folder] // 20):
            return owners, f"{'/'.join(folder)} holds both pictures and folders of pictures"
    return owners, None


def _above_units(folders: list[Folder]) -> dict[Folder, Folder]:
    """The class of each folder, if all the inner ones are of a clip, a patient or the like: `cat/clip_07`."""
    owners = {
        folder: (folder[0], *takewhile(lambda name: not NUMBERED_UNIT.match(name), folder[1:]))
        for folder in folders
    }
    classes = {owner for folder, owner in owners.items() if owner != folder}
    is_whole = all(owner in classes or len(owner) == 1 for owner in owners.values())
    are_batches = merely_numbered(one[-1] for one in classes if not one[-1].isdigit())
    return owners if len(classes) > 1 and is_whole and not are_batches else {}


def _batches(folders: set[Folder]) -> str | None:
    """A doubt, where the inner folders look like sites, days or patients, or the outer ones do."""
    if len({folder[:-1] for folder in folders}) < 2:
        return None
    example = "/".join(max(folders, key=lambda folder: (len(folder), folder)))
    leaves = Counter(folder[-1] for folder in folders)
    if 2 * sum(count > 1 for count in leaves.values()) > len(leaves) > 1:
        return f"the same folder names recur under several parents, as in {example}"
    is_numbered = merely_numbered(folder[-1] for folder in folders if len(folder) > 1)
    return f"the inner folders are merely numbered, as in {example}" if is_numbered else None


def _shortest_names(folders: Collection[Folder]) -> dict[Folder, str]:
    """A folder's own name, with as many parents as it takes to tell it from the others."""
    endings = Counter(folder[start:] for folder in folders for start in range(len(folder)))
    return {
        folder: "/".join(
            next((folder[-n:] for n in range(1, len(folder)) if endings[folder[-n:]] == 1), folder)
        )
        for folder in folders
    }


def _label_of(name: str) -> str | None:
    return label_in_name(name.rpartition("/")[2])


def _by_name(root: Path, pictures: list[Picture], pattern: str | None = None) -> Reading:
    file_names = [name.rpartition("/")[2] for name, _ in pictures]
    labels = extract("data.pattern", pattern, file_names) if pattern else map(label_in_name, file_names)
    entries = [
        Entry(name, label, part) for (name, part), label in zip(pictures, labels, strict=True) if label
    ]
    choice = setting("data.pattern", pattern) if pattern else "data.layout=names"
    reading = Reading(
        root, "file name", choice, Evidence.HINT, entries if pattern else _if_classes(entries, pictures)
    )
    reading.unify_spellings()
    if len(reading.counts) < 2:
        reading.evidence = Evidence.FAINT if reading.entries else Evidence.NOTHING
    if not reading.entries:
        reading.problem = (
            f"{root} has no class folders, and names{f' such as {min(pictures)[0]}' if pictures else ''} give no "
            "labels. Make a folder for each class, add a table of file and label, or set data.pattern to a regular "
            "expression whose first group is the label. To label them on a page, use evenmix label."
        )
    return reading


def _if_classes(entries: list[Entry], pictures: list[Picture]) -> list[Entry]:
    """None, if the names are not of the kind that states a class."""
    untested = [entry for entry in entries if entry.part != "test"]
    classes = {entry.label for entry in untested}
    mostly_unlabelled = 2 * len(untested) <= sum(part != "test" for _, part in pictures)
    mostly_unique = 2 * len(classes) > len(untested)
    if mostly_unlabelled or (mostly_unique and (len(classes) > 10 or re.search(r"\d", "".join(classes)))):
        return []
    return entries if any(entry.label in classes for entry in entries if entry.part == "test") else untested
