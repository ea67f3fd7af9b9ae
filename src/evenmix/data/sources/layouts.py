"""Labels and parts from the way that pictures are arranged in folders and named."""

import re
from collections import defaultdict
from pathlib import Path

from evenmix.data.sources.classes import Folder, name_classes
from evenmix.data.sources.folders import HOLDER, plain_folders
from evenmix.data.sources.listing import Draft, Entry
from evenmix.data.sources.naming import clean, extract, folded, label_in_name, part_named
from evenmix.errors import EvenmixError

Picture = tuple[str, str | None]  # name and part
Tree = dict[Folder, list[Picture]]  # the pictures directly in each folder

_UNLABELLED = re.compile(
    r"unknown|unlabell?ed|unsorted|inference|(?:seg_|single_|to_)?pred(?:ict(?:ions?)?)?", re.IGNORECASE
)


def label_pictures(root: Path, names: list[str], layout: str, pattern: str | None) -> Draft:
    draft = Draft(root)
    by_parent = defaultdict(list)
    for name in names:
        by_parent[name.rpartition("/")[0]].append((name, None))
    folder_of = {parent: tuple(clean(parent).split("/")) if parent else () for parent in by_parent}
    plain = plain_folders(folder_of.values())
    tree: Tree = defaultdict(list)
    for parent, folder in folder_of.items():
        if folder in plain or layout == "folders":
            tree[plain.get(folder, folder)] += by_parent[parent]

    by_name = layout == "names" or bool(pattern)
    if (level := _level_of_parts(tree, root, strict=layout == "auto" and not by_name)) is not None:
        tree = _take_parts(tree, level)
    if by_name:
        everything = [picture for pictures in tree.values() for picture in pictures]
        _take_names(draft, _by_pattern(everything, pattern) if pattern else _by_name(everything), everything)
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


def _level_of_parts(tree: Tree, root: Path, strict: bool) -> int | None:
    """The depth of the folders that name ready-made parts (`train/cat`, or `cat/train`), if any do."""
    depth = len(_wrapper(tree))
    paths = [folder[depth:] for folder in tree if len(folder) > depth]
    children = {path[0] for path in paths}
    nested = {path[0] for path in paths if len(path) > 1}
    part_folders = {child for child in children if part_named(child)}
    others = {child for child in children - part_folders if not _UNLABELLED.fullmatch(child)}

    # `train` is also a vehicle and `valid` a verdict, so one such name among others is a class.
    several = len({part_named(child) for child in part_folders}) > 1
    if (several and (not others or nested & part_folders)) or (nested & part_folders and not others):
        return depth
    inner_parts = {part_named(path[1]) for path in paths if len(path) > 1}
    if None not in inner_parts and len(inner_parts) > 1:
        beside_strays = len(nested) == 1 and any(len(path) > 2 for path in paths)  # set/train/cat and docs
        return depth + 1 if nested == children or beside_strays else None
    if strict and nested and nested <= part_folders:
        raise EvenmixError(
            f"In {root}, {min(nested)} may be a class beside {min(others)}, or a part with classes of its "
            "own. Set data.root to that folder, or data.layout=top if it is a class."
        )
    return None


def _take_parts(tree: Tree, level: int) -> Tree:
    """Move the parts from the folders' paths to their pictures. Folders outside every part are dropped."""
    parted: Tree = defaultdict(list)
    for folder, pictures in tree.items():
        if len(folder) > level and (part := part_named(folder[level])):
            rest = folder[level + 1 :]
            if rest and (rest[0] == folder[level] or HOLDER.fullmatch(rest[0])):
                rest = rest[1:]
            parted[folder[:level] + rest] += [(name, part) for name, _ in pictures]
    return _match_to_training(parted)


def _match_to_training(tree: Tree) -> Tree:
    """Read `test/Cat` as `train/cat`, and a `test/unknown` that training lacks as unlabelled."""
    trained = {folder for folder, pictures in tree.items() if any(part == "train" for _, part in pictures)}
    spellings = {tuple(map(folded, folder)): folder for folder in trained}
    matched: Tree = defaultdict(list)
    for folder, pictures in tree.items():
        if folder in trained:
            matched[folder] += pictures
        elif not (folder and (_UNLABELLED.fullmatch(folder[-1]) or part_named(folder[-1]) == "test")):
            matched[spellings.get(tuple(map(folded, folder)), folder)] += pictures
    return matched


def _label_by_arrangement(draft: Draft, tree: Tree, layout: str) -> None:
    # An unlabelled test folder may be the largest, so it has no say in where the classes are.
    known = {folder: [picture for picture in tree[folder] if picture[1] != "test"] for folder in tree}
    wrapper = _wrapper(known)
    branches = {folder[: len(wrapper) + 1] for folder in known if len(folder) > len(wrapper)}
    loose = tree.get(wrapper, [])
    mostly_loose = 2 * len(known.get(wrapper, [])) > sum(map(len, known.values()))
    by_name = _by_name(loose) if layout == "auto" and (mostly_loose or len(branches) < 2) else []
    several_names = len({entry.label for entry in by_name}) > 1
    if len(branches) > 1 and several_names:
        raise EvenmixError(
            f"{draft.root} has both class folders and pictures named by class, such as {by_name[0].name}. "
            "Set data.layout=folders or data.layout=names."
        )
    if len(branches) < 2 and layout == "auto":
        may_be_class = wrapper and not HOLDER.fullmatch(wrapper[-1]) and not any(part for _, part in loose)
        if several_names or not may_be_class:
            _take_names(draft, by_name, loose)
            return
    if not branches:  # the innermost folder is no wrapper, but the only class
        wrapper = wrapper[:-1]
    _label_by_folder(draft, tree, wrapper, layout)


def _label_by_folder(draft: Draft, tree: Tree, wrapper: Folder, layout: str) -> None:
    depth = len(wrapper)
    inside = {folder: _without_holder(folder[depth:]) for folder in tree if len(folder) > depth}
    inside = {folder: path for folder, path in inside.items() if folder[:depth] == wrapper}
    sizes: dict[Folder, int] = defaultdict(int)
    for folder, path in inside.items():
        sizes[path] += len(tree[folder])
    if not sizes:
        raise EvenmixError(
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
    return folder[:-1] if len(folder) > 1 and HOLDER.fullmatch(folder[-1]) else folder


def _label_of(name: str) -> str | None:
    return label_in_name(name.rpartition("/")[2])


def _by_pattern(pictures: list[Picture], pattern: str) -> list[Entry]:
    labels = extract("data.pattern", pattern, [name.rpartition("/")[2] for name, _ in pictures])
    return [Entry(name, label, part) for (name, part), label in zip(pictures, labels, strict=True) if label]


def _by_name(pictures: list[Picture]) -> list[Entry]:
    """The pictures whose names state a label, or none if the names are not of that kind."""
    entries = [Entry(name, label, part) for name, part in pictures if (label := _label_of(name))]
    untested = [entry for entry in entries if entry.part != "test"]
    classes = {entry.label for entry in untested}
    mostly_unlabelled = 2 * len(untested) <= sum(part != "test" for _, part in pictures)
    mostly_unique = 2 * len(classes) > len(untested)
    if mostly_unlabelled or (mostly_unique and (len(classes) > 10 or re.search(r"\d", "".join(classes)))):
        return []
    return entries if any(entry.label in classes for entry in entries if entry.part == "test") else untested


def _take_names(draft: Draft, entries: list[Entry], pictures: list[Picture]) -> None:
    if not entries:
        example = f" such as {min(pictures)[0]}" if pictures else ""
        raise EvenmixError(
            f"{draft.root} has no class folders, and names{example} give no labels. Make a folder for each "
            "class, set data.root to a table of file and label, or set data.pattern to a regular expression "
            "whose first group is the label."
        )
    draft.layout, draft.entries = "labelled by file name", entries
    draft.unify_spellings()
