"""Ready-made parts: which folders are `train`, `val` and `test`, and which classes in them are the same."""

import re
from collections import defaultdict
from collections.abc import Collection

from evenmix.data.sources.naming import HOLDER, folded, part_named

Folder = tuple[str, ...]
Picture = tuple[str, str | None]  # name and part
Tree = dict[Folder, list[Picture]]  # the pictures directly in each folder

_UNLABELLED = re.compile(r"unknown|inference|(?:seg_|single_|to_)?pred(?:ict(?:ions?)?)?", re.IGNORECASE)
_EVALUATION = re.compile(r"eval(?:uation)?(?:[ _-]?(?:set|data))?", re.IGNORECASE)
_AFFIXED = [
    re.compile(r"(?P<stem>.+)[ _-](?P<part>[^ _-]+)"),
    re.compile(r"(?P<part>[^ _-]+)[ _-](?P<stem>.+)"),
]


def with_parts(tree: Tree) -> tuple[Tree, str | None]:
    """The parts moved from the folders' paths to their pictures, and a doubt whether a folder is a part."""
    usual = _usual_names(tree)
    plain: Tree = defaultdict(list)
    for folder, pictures in tree.items():
        plain[tuple(usual.get(name, name) for name in folder)] += pictures
    depth = len(wrapper_of(plain))
    paths = [folder[depth:] for folder in plain if len(folder) > depth]
    children = {path[0] for path in paths}
    nested = {path[0] for path in paths if len(path) > 1}
    part_folders = {child for child in children if part_named(child)}
    others = {child for child in children - part_folders if not _UNLABELLED.fullmatch(child)}
    inner = {part_named(path[1]) for path in paths if len(path) > 1}
    if None not in inner and len(inner) > 1 and not part_folders:
        beside_strays = len(nested) == 1 and any(len(path) > 2 for path in paths)  # set/train/cat and docs
        return _take_parts(plain, depth + 1) if nested == children or beside_strays else plain, None
    # `train` is also a vehicle and `valid` a verdict, so one such name among others is a class.
    several = len({part_named(child) for child in part_folders}) > 1
    if (several and (not others or nested & part_folders)) or (nested & part_folders and not others):
        return _take_parts(plain, depth), None
    if inner_set := _inner_set(plain, depth):
        return with_parts(inner_set)
    if uneven := _at_any_depth(plain):
        return uneven, None
    is_doubtful = nested and nested <= part_folders
    return plain, f"{min(nested)} may be a class beside {min(others)}, or a part" if is_doubtful else None


def wrapper_of(tree: Tree) -> Folder:
    """The folder where the tree first branches, not counting a few strays on the way."""
    wrapper: Folder = ()
    while True:
        depth = len(wrapper)
        below = [folder for folder in tree if len(folder) > depth]
        children = {folder[: depth + 1] for folder in below}
        if len(children) != 1 or len(tree.get(wrapper, ())) >= sum(len(tree[folder]) for folder in below):
            return wrapper
        wrapper = children.pop()


def _take_parts(tree: Tree, level: int) -> Tree:
    """Folders outside every part are dropped."""
    parted: Tree = defaultdict(list)
    for folder, pictures in tree.items():
        if len(folder) > level and (part := part_named(folder[level])):
            rest = folder[level + 1 :]
            if rest and (rest[0] == folder[level] or HOLDER.fullmatch(rest[0])):
                rest = rest[1:]
            parted[folder[:level] + rest] += [(name, part) for name, _ in pictures]
    return _match_to_training(parted)


def _inner_set(tree: Tree, depth: int) -> Tree | None:
    """A branch with parts of its own and nearly all the pictures, as `dataset` beside `sample_images`."""
    for branch in {folder[: depth + 1] for folder in tree if len(folder) > depth}:
        inside = {folder: pictures for folder, pictures in tree.items() if folder[: depth + 1] == branch}
        parts = {part_named(folder[depth + 1]) for folder in inside if len(folder) > depth + 2}
        is_most = sum(map(len, inside.values())) > 0.8 * sum(map(len, tree.values()))
        if {"train"} < parts - {None} and is_most and len(inside) < len(tree):
            return inside
    return None


def _at_any_depth(tree: Tree) -> Tree | None:
    """As `train/cat` beside `extra/test/cat`: every folder lies in a part, and some class lies in two."""
    parted: Tree = defaultdict(list)
    for folder, pictures in tree.items():
        level = next((level for level, name in enumerate(folder[:-1]) if part_named(name)), None)
        if level is None and folder:
            return None
        if level is not None:
            parted[folder[level + 1 :]] += [(name, part_named(folder[level])) for name, _ in pictures]
    is_split = any(len({part for _, part in pictures}) > 1 for pictures in parted.values())
    return _match_to_training(parted) if is_split else None


def _match_to_training(tree: Tree) -> Tree:
    """Read `test/Cat` and `test/pets/cat` as `train/cat`, and a `test/unknown` that training lacks as unlabelled."""
    trained = {folder for folder, pictures in tree.items() if any(part == "train" for _, part in pictures)}
    spellings = {tuple(map(folded, folder)): folder for folder in trained}
    parents = {path[:end] for path in spellings for end in range(len(path))}
    by_name = defaultdict(list)
    for path in spellings.keys() - parents - {()}:
        by_name[path[-1]].append(path)

    def trained_as(folder: Folder) -> Folder:
        own = tuple(map(folded, folder))
        # Steps may be added or left out on the way, but none may differ: ill/p1 is not well/p1.
        fits = [
            path
            for name in set(own)
            for path in by_name[name]
            if set(path) <= set(own) or (name == own[-1] and set(own) <= set(path))
        ]
        return spellings.get(own) or (spellings[fits[0]] if len(fits) == 1 else folder)

    matched: Tree = defaultdict(list)
    for folder, pictures in tree.items():
        if folder in trained:
            matched[folder] += pictures
        elif not (folder and (_UNLABELLED.fullmatch(folder[-1]) or part_named(folder[-1]) == "test")):
            matched[trained_as(folder)] += pictures
    return matched


def _usual_names(folders: Collection[Folder]) -> dict[str, str]:
    """Parts whose meaning shows beside their siblings, as `cars_train` does beside `cars_test`."""
    children = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    return {name: part for siblings in children.values() for name, part in _parts_among(siblings).items()}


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
