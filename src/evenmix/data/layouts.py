"""Labels and parts from the way that pictures are arranged in folders and named."""

import re
from collections import defaultdict
from pathlib import Path

from evenmix.data.classes import Folder, name_classes
from evenmix.data.listing import Draft, Entry
from evenmix.data.naming import clean, extract, label_in_name, part_named
from evenmix.errors import EvenmixError

Tree = dict[Folder, list[tuple[str, str | None]]]  # folder: (name, part) of the pictures directly in it

_HOLDER = re.compile(r"(?:jpeg)?images?|imgs?|pictures|photos|data", re.IGNORECASE)
_UNLABELLED = re.compile(
    r"unknown|unlabell?ed|unsorted|inference|(?:seg_|single_|to_)?pred(?:ict(?:ions?)?)?", re.IGNORECASE
)


class _NoLabelsError(EvenmixError):
    """Neither folders nor file names give labels."""


def label_pictures(root: Path, names: list[str], layout: str, pattern: str | None) -> Draft:
    draft = Draft(root)
    by_parent = defaultdict(list)
    for name in names:
        by_parent[name.rpartition("/")[0]].append((name, None))
    tree: Tree = defaultdict(list)
    for parent, pictures in by_parent.items():
        tree[tuple(clean(parent).split("/")) if parent else ()] += pictures

    by_name = layout == "names" or pattern is not None
    tree = _take_parts(tree, root, strict=layout == "auto" and not by_name)
    if by_name:
        _label_by_name(draft, tree, pattern)
    else:
        _label_by_arrangement(draft, tree, layout)
    labelled = {entry.name for entry in draft.entries}
    draft.note("pictures without a label, left out", [name for name in names if name not in labelled])
    return draft


def _wrapper(tree: Tree) -> Folder:
    """The folder where the tree first branches, not counting a few strays on the way."""
    wrapper: Folder = ()
    while True:
        depth = len(wrapper)
        below = [folder for folder in tree if len(folder) > depth]
        children = {folder[: depth + 1] for folder in below}
        if len(children) != 1 or len(tree.get(wrapper, ())) >= sum(len(tree[folder]) for folder in below):
            return wrapper
        wrapper = children.pop()


def _take_parts(tree: Tree, root: Path, strict: bool) -> Tree:
    """Move ready-made parts (`train/cat`, or `cat/train`) from the folders' paths to their pictures."""
    depth = len(_wrapper(tree))
    children = {folder[depth] for folder in tree if len(folder) > depth}
    part_folders = {child for child in children if part_named(child)}
    others = {child for child in children - part_folders if not _UNLABELLED.fullmatch(child)}
    nested = {folder[depth] for folder in tree if len(folder) > depth + 1}
    inner_parts = {part_named(folder[depth + 1]) for folder in tree if len(folder) > depth + 1}

    # `train` is also a vehicle and `valid` a verdict, so one such name among others is a class.
    several = len({part_named(child) for child in part_folders}) > 1
    if (several and (not others or nested & part_folders)) or (nested & part_folders and not others):
        level = depth
    elif None not in inner_parts and len(inner_parts) > 1 and nested == children:
        level = depth + 1
    elif strict and nested and nested <= part_folders:
        raise EvenmixError(
            f"In {root}, {min(nested)} may be a class beside {min(others)}, or a part with classes of its own. "
            "Set data.root to that folder, or data.layout=top if it is a class."
        )
    else:
        return tree

    parted: Tree = defaultdict(list)
    for folder, pictures in tree.items():
        if len(folder) > level and (part := part_named(folder[level])):
            rest = folder[level + 1 :]
            if rest and (rest[0] == folder[level] or _HOLDER.fullmatch(rest[0])):
                rest = rest[1:]
            parted[folder[:level] + rest] += [(name, part) for name, _ in pictures]
    return _match_to_training(parted)


def _match_to_training(tree: Tree) -> Tree:
    """Read `test/Cat` as `train/cat`, and a `test/unknown` that training lacks as unlabelled."""
    trained = {folder for folder, pictures in tree.items() if any(part == "train" for _, part in pictures)}
    spellings = {"/".join(folder).casefold(): folder for folder in trained}
    matched: Tree = defaultdict(list)
    for folder, pictures in tree.items():
        if folder in trained:
            matched[folder] += pictures
        elif not (folder and (_UNLABELLED.fullmatch(folder[-1]) or part_named(folder[-1]) == "test")):
            matched[spellings.get("/".join(folder).casefold(), folder)] += pictures
    return matched


def _label_by_arrangement(draft: Draft, tree: Tree, layout: str) -> None:
    # An unlabelled test folder may be the largest, so it has no say in where the classes are.
    known = {
        folder: kept for folder, pictures in tree.items() if (kept := [p for p in pictures if p[1] != "test"])
    }
    wrapper = _wrapper(known)
    branches = {folder[: len(wrapper) + 1] for folder in known if len(folder) > len(wrapper)}
    loose = {wrapper: tree.get(wrapper, [])}
    if len(branches) < 2 and layout == "auto":
        try:
            _label_by_name(draft, loose, None)
        except _NoLabelsError:
            if not wrapper and not branches:
                raise
            if any(part for _, part in loose[wrapper]) or (wrapper and _HOLDER.fullmatch(wrapper[-1])):
                raise
        if len({entry.label for entry in draft.entries}) > 1 or not (wrapper or branches):
            return
        draft.entries, draft.notes = [], []
    if not branches:  # the innermost folder is no wrapper, but the only class
        wrapper = wrapper[:-1]

    depth = len(wrapper)
    inside = {folder: _without_holder(folder[depth:]) for folder in tree if len(folder) > depth}
    inside = {folder: path for folder, path in inside.items() if folder[:depth] == wrapper}
    sizes: dict[Folder, int] = defaultdict(int)
    for folder, path in inside.items():
        sizes[path] += len(tree[folder])
    if not sizes:
        raise _NoLabelsError(
            f"{draft.root} has no class folders. Leave data.layout out, or make one folder a class."
        )
    classes = name_classes(sizes, layout, draft)
    draft.layout = "labelled by folder"
    for folder, path in inside.items():
        if path in classes:
            draft.entries += [Entry(name, classes[path], part) for name, part in tree[folder]]

    # A flat `test` beside class folders has labels if each of its file names states a known class.
    flat = [Entry(name, _label_of(name) or "", part) for name, part in tree.get(wrapper, []) if part]
    for part in ("val", "test"):
        entries = [entry for entry in flat if entry.part == part]
        if {entry.label for entry in entries} <= set(classes.values()):
            draft.entries += entries


def _without_holder(folder: Folder) -> Folder:
    return folder[:-1] if len(folder) > 1 and _HOLDER.fullmatch(folder[-1]) else folder


def _label_of(name: str) -> str | None:
    return label_in_name(name.rpartition("/")[2])


def _label_by_name(draft: Draft, tree: Tree, pattern: str | None) -> None:
    pictures = [picture for pictures in tree.values() for picture in pictures]
    if pattern is None:
        labels = [_label_of(name) for name, _ in pictures]
    else:
        labels = extract("data.pattern", pattern, [name.rpartition("/")[2] for name, _ in pictures])
    entries = [
        Entry(name, label, part) for (name, part), label in zip(pictures, labels, strict=True) if label
    ]
    if pattern is None:
        learnt = [entry.label for entry in entries if entry.part != "test"]
        classes = set(learnt)
        mostly_unlabelled = 2 * len(learnt) <= sum(part != "test" for _, part in pictures)
        mostly_unique = 2 * len(classes) > len(learnt) and (
            len(classes) > 10 or re.search(r"\d", "".join(classes))
        )
        if mostly_unlabelled or mostly_unique:
            example = f" such as {min(pictures)[0]}" if pictures else ""
            raise _NoLabelsError(
                f"{draft.root} has no class folders, and names{example} give no labels. Make a folder for each "
                "class, set data.root to a table of file and label, or set data.pattern to a regular "
                "expression whose first group is the label."
            )
        if not any(entry.label in classes for entry in entries if entry.part == "test"):
            entries = [entry for entry in entries if entry.part != "test"]
    draft.layout, draft.entries = "labelled by file name", entries
    draft.unify_spellings()
