"""What is neither a class nor a photo: masks, folders that repeat others, and pictures without a label yet."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from evenmix.console import listed, shell_word
from evenmix.data.pixels.decode import UnreadablePicture, open_picture
from evenmix.data.sources.naming import HOLDER, plain
from evenmix.data.sources.reading import NO_LABEL, Reading, Unsettled, noted
from evenmix.errors import EvenmixError

ALL, MASKS = "*", "masks"  # as entries of data.keep
SAMPLE = 200  # names that are searched for masks under any ending, beside those under a usual one

_UNLABELLED = re.compile(
    r"\d*(?:(?:un|non?|not(?:yet)?|without|to(?:be)?|needs?|missing)"
    r"(?:labell?|tagg?|sort|class(?:if[iy])?|categor[iy][sz]?|annotat(?:e|ion)?|review|check|assign|predict)(?:e?d|e|s|ing)?"
    r"|unlabell?ed.*|unsure|notsure|unfamiliar|todo|inbox)(?:images?|photos|pictures|frames|data|yet)?\d*"
)
# A class in one set, and no label in the next.
_DOUBTFUL = re.compile(r"unknown|unidentified|undetermined|unclear|#?n/a|tbd|nan|[?-]+|-1", re.IGNORECASE)
_MASK_WORD = r"masks?|seg(?:mentation)?\w*|gt|ground[ _-]?truth|annotations?|labels?|trimaps?|mattes?"
_MASK_FOLDER = re.compile(rf"(?:.*[ _-])?(?:{_MASK_WORD})(?:[ _-].*)?|thumb(?:nail)?s", re.IGNORECASE)
_ALWAYS_DERIVED = re.compile(r"masks?|annotations?|labels|segmentation\w*|thumb(?:nail)?s", re.IGNORECASE)
_MASK_AFFIX = re.compile(rf"[ _.-]*(?:{_MASK_WORD})[ _.-]*\d*", re.IGNORECASE)
_COLLECTION = re.compile(
    r"(?:(?:[pf]h?oto\w*|pictures|images|bilder)[ _-](?:\w{1,4}[ _-])?)?(?:19|20)\d\d(?:[ _.-]\d\d){0,2}"
    r"|all(?:[ _-]?(?:photos|pictures|images))?|camera[ _-]?roll|favou?rites|recents?",
    re.IGNORECASE,
)

Tree = dict[str, list[str]]  # a folder's path: the paths of the pictures directly in it


def keeps(keep: Collection[str], name: str) -> bool:
    return ALL in keep or name in keep


def is_unlabelled(name: str, keep: Collection[str]) -> bool:
    return bool(_UNLABELLED.fullmatch(plain(name))) and not keeps(keep, name)


def to_keep(names: Iterable[str], key: str = "keep") -> str:
    return shell_word(
        f"data.{key}=[{','.join(repr(name) if set(name) & set(',[]{}') else name for name in names)}]"
    )


def without_derived(root: Path, tree: Tree, keep: Collection[str]) -> tuple[Tree, list[str]]:
    """Leave out the pictures that are made from others. Returns the rest, and notes on what went."""
    notes = []
    if not keeps(keep, MASKS) and (masks := _masks(root, tree)):
        notes.append(noted(f"masks or thumbnails ({to_keep([MASKS])} keeps them), left out", sorted(masks)))
        tree = {
            folder: rest
            for folder, names in tree.items()
            if (rest := [one for one in names if one not in masks])
        }
    if repeats := [folder for folder in _repeats(root, tree) if not keeps(keep, _last(folder))]:
        kept = to_keep(sorted(set(map(_last, repeats))))
        names = [name for folder in repeats for name in tree[folder]]
        notes.append(
            noted(f"pictures in folders that repeat the others ({kept} keeps them), left out", names)
        )
        tree = {folder: names for folder, names in tree.items() if folder not in repeats}
    return tree, notes


def settle_labels(reading: Reading, keep: Collection[str], named: Collection[str]) -> None:
    """Leave out labels that say "no label", and ask about those that may. The user has `named` some already."""
    if none := {label for label in reading.counts if is_unlabelled(label, [*keep, *named])}:
        found = [entry._replace(label=NO_LABEL) for entry in reading.entries if entry.label in none]
        reading.unlabelled += found
        reading.note(
            f"pictures without a label yet ({to_keep(sorted(none))} makes a class of them), left out",
            [entry.name for entry in found],
        )
        reading.entries = [entry for entry in reading.entries if entry.label not in none]
    ask_about_doubtful(reading.counts, [*keep, *named])
    if not reading.entries:
        raise Unsettled(
            f"No picture in {reading.root} has a label yet. Sort them into a folder for each class, or "
            "use evenmix label."
        )


def ask_about_doubtful(counts: Mapping[str, int], keep: Collection[str]) -> None:
    if doubtful := [one for one in counts if _is_doubtful(one, counts) and not keeps(keep, one)]:
        raise EvenmixError(
            f"{listed(doubtful)} ({sum(map(counts.__getitem__, doubtful)):,} pictures) may be a class, or mean "
            f"that the label is missing. For a class, set {to_keep(doubtful)}. Otherwise set "
            f"{to_keep(doubtful, 'exclude')}."
        )


def may_mean_no_label(name: str) -> bool:
    return is_unlabelled(name, ()) or _is_doubtful(name, ())


def _is_doubtful(label: str, labels: Collection[str]) -> bool:
    """-1 beside 1 alone is one of two classes."""
    return bool(_DOUBTFUL.fullmatch(label.strip("_ "))) and (label[0] != "-" or len(labels) > 2)


def _last(path: str) -> str:
    return path.rpartition("/")[2]


def _stem(name: str) -> str:
    return _last(name).rpartition(".")[0] or _last(name)


def _masks(root: Path, tree: Tree) -> set[str]:
    """Names propose them, and a look at a few decides: `ann_mask.jpg` may well be a photo of Ann in a mask."""
    found: set[str] = set()
    holders = {path.rpartition("/")[0] for path in _with_parents(tree) if HOLDER.fullmatch(_last(path))}
    for path in filter(lambda path: _MASK_FOLDER.fullmatch(_last(path)), _with_parents(tree)):
        inside = [name for folder in tree if f"{folder}/".startswith(f"{path}/") for name in tree[folder]]
        is_beside_pictures = path.rpartition("/")[0] in holders and _ALWAYS_DERIVED.fullmatch(_last(path))
        outside = next(
            (names for folder, names in tree.items() if not f"{folder}/".startswith(f"{path}/")), []
        )
        if is_beside_pictures or (
            outside and _are_flat(root, inside) and not _are_flat(root, outside, unreadable=True)
        ):
            found.update(inside)
    names = [name for names in tree.values() for name in names if name not in found]
    text = "\n".join(names).lower()
    has_word = any(
        word in text for word in ("mask", "seg", "gt", "truth", "annot", "label", "trimap", "matte")
    )
    by_affix: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    # Sorted, a mask lies next to its picture, so a sample of neighbours shows any ending that many have.
    step = max(1, len(names) // SAMPLE)
    sample = [name for start in range(0, len(names), 4 * step) for name in names[start : start + 4]]
    if has_word or any(_derived_pairs(sample)):
        for affix, mask, picture in _derived_pairs(names):
            by_affix[affix, mask.rpartition(".")[2]].append((mask, picture))
    for (affix, _), pairs in by_affix.items():
        masks, pictures = map(list, zip(*pairs, strict=True))
        is_named = bool(_MASK_AFFIX.fullmatch(affix))
        if (
            (is_named or len(pairs) > 4)
            and _are_flat(root, masks, is_named)
            and (is_named or not _are_flat(root, pictures))
        ):
            found.update(masks)
    return found


def _with_parents(tree: Tree) -> set[str]:
    return {
        "/".join(steps[:end])
        for steps in (folder.split("/") for folder in tree)
        for end in range(1, len(steps) + 1)
    }


def _derived_pairs(names: list[str]) -> Iterable[tuple[str, str, str]]:
    """(affix, name, other), where a name's stem is the other's, or that with words before or after it."""
    stems = list(map(_stem, names))
    by_stem: dict[str, str] = dict(zip(stems, names, strict=True))
    in_folder = {name.rpartition(".")[0]: name for name in reversed(names)}
    for name, stem in zip(names, stems, strict=True):
        if (twin := in_folder.get(name.rpartition(".")[0], name)) != name:
            yield from (("", name, twin), ("", twin, name))
        for cut in re.finditer(r"[ _.-]+(?=[^\W\d_])|(?<=[\d)])(?=[^\W\d_])", stem):
            if stem[: cut.start()] in by_stem:
                yield re.sub(r"\d+$", "", stem[cut.start() :]), name, by_stem[stem[: cut.start()]]
        if (word := _MASK_AFFIX.match(stem)) and (
            rest := stem[len(word[0].rstrip("0123456789")) :]
        ) in by_stem:
            yield stem.removesuffix(rest), name, by_stem[rest]


def _are_flat(root: Path, names: list[str], unreadable: bool = False) -> bool:
    """Whether a few of these are each areas of a few plain colours. `unreadable` is the answer if none opens."""
    answers = []
    for name in names[:: max(1, len(names) // 3)][:3]:
        with suppress(UnreadablePicture):
            [image] = open_picture(root / name, [256])
            pixels = np.asarray(image.resize((64, 64), Image.Resampling.NEAREST)) // 4
            counts = np.unique(pixels.reshape(-1, 3), axis=0, return_counts=True)[1]
            is_even = (pixels[:, 1:] == pixels[:, :-1]).all(axis=2).mean() > 0.7
            answers.append(is_even and np.sort(counts)[-8:].sum() > 0.93 * counts.sum())
    return all(answers) if answers else unreadable


def _repeats(root: Path, tree: Tree) -> list[str]:
    """Folders such as `Photos from 2023`, if they hold the albums' files again: the same name and size."""
    depth = len(posixpath.commonprefix([folder.split("/") for folder in tree]))
    collections = {folder for folder in tree if any(map(_COLLECTION.fullmatch, folder.split("/")[depth:]))}
    if not 0 < len(collections) < len(tree):
        return []

    def files(folders: Iterable[str], wanted: Collection[str]) -> set[tuple[str, int]]:
        names = (name for folder in folders for name in tree[folder] if _last(name) in wanted)
        return {(_last(name), (root / name).stat().st_size) for name in names if (root / name).exists()}

    albums = tree.keys() - collections
    ours, theirs = ([_last(name) for one in side for name in tree[one]] for side in (collections, albums))
    both = set(ours) & set(theirs)
    shared = files(collections, both) & files(albums, both)
    return sorted(collections) if 2 * len(shared) > min(len(ours), len(theirs)) else []
