"""Which of some nested folders are the classes, and what each is called."""

from collections import Counter
from itertools import takewhile

from evenmix.data.sources.listing import Draft
from evenmix.data.sources.naming import NUMBERED_UNIT, merely_numbered
from evenmix.errors import EvenmixError

Folder = tuple[str, ...]


def name_classes(sizes: dict[Folder, int], layout: str, draft: Draft) -> dict[Folder, str]:
    """Label each folder, given the pictures directly in it. Folders of mere strays get no label."""
    if layout == "top":
        return {folder: folder[0] for folder in sizes}
    if layout == "leaf":
        return {folder: folder[-1] for folder in sizes}
    owners = {folder: folder for folder in sizes}
    if layout == "auto" and (above_units := _above_units(list(sizes))):
        owners = above_units
        _refuse_batches(set(owners.values()), draft)
    elif layout == "auto":
        owners = _owners(sizes, draft)
        _refuse_batches(set(owners.values()), draft)
    names = _shortest_names(set(owners.values()))
    draft.note("folders of one name, kept apart", sorted(name for name in names.values() if "/" in name))
    return {folder: names[owner] for folder, owner in owners.items()}


def _above_units(folders: list[Folder]) -> dict[Folder, Folder]:
    """The class of each folder, if all the inner ones are of a clip, a patient or the like: `cat/clip_07`."""
    owners = {
        folder: (folder[0], *takewhile(lambda name: not NUMBERED_UNIT.match(name), folder[1:]))
        for folder in folders
    }
    classes = {owner for folder, owner in owners.items() if owner != folder}
    is_whole = all(owner in classes or len(owner) == 1 for owner in owners.values())
    return (
        owners
        if len(classes) > 1
        and is_whole
        and not merely_numbered(one[-1] for one in classes if not one[-1].isdigit())
        else {}
    )


def _owners(sizes: dict[Folder, int], draft: Draft) -> dict[Folder, Folder]:
    """Settle folders that hold both pictures and subfolders: a class with extras, or a parent with strays."""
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
            raise _ambiguous(draft, f"{'/'.join(folder)} holds both pictures and folders of pictures")
    joined = ["/".join(folder) for folder, owner in owners.items() if folder != owner]
    draft.note("subfolders counted with the class above them", joined)
    return owners


def _refuse_batches(folders: set[Folder], draft: Draft) -> None:
    """Stop where the inner folders look like sites, days or patients, or the outer ones do."""
    if len({folder[:-1] for folder in folders}) < 2:
        return
    example = "/".join(max(folders, key=lambda folder: (len(folder), folder)))
    leaves = Counter(folder[-1] for folder in folders)
    if 2 * sum(count > 1 for count in leaves.values()) > len(leaves) > 1:
        raise _ambiguous(draft, f"the same folder names recur under several parents, as in {example}")
    inner = [folder[-1] for folder in folders if len(folder) > 1]
    if merely_numbered(inner):
        raise _ambiguous(draft, f"the inner folders are merely numbered, as in {example}")


def _ambiguous(draft: Draft, reason: str) -> EvenmixError:
    return EvenmixError(
        f"The classes of {draft.root} are ambiguous: {reason}. Set data.layout=top (the outer folders are "
        "the classes), data.layout=leaf (the inner ones, joined by name) or data.layout=folders (each apart), "
        "or set data.root to the inner folder that holds the set."
    )


def _shortest_names(folders: set[Folder]) -> dict[Folder, str]:
    """A folder's own name, with as many parents as it takes to tell it from the others."""
    endings = Counter(folder[start:] for folder in folders for start in range(len(folder)))
    return {
        folder: "/".join(
            next((folder[-n:] for n in range(1, len(folder)) if endings[folder[-n:]] == 1), folder)
        )
        for folder in folders
    }
