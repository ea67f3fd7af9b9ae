"""From the `data.*` settings to decoded, audited pictures."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_hexdigest

from evenmix.console import listed
from evenmix.data.audit import NO_WEIGHTS, TURNED_OFF, Audit, audit_pictures
from evenmix.data.groups.appearance import find_appearances
from evenmix.data.groups.grouping import group_pictures
from evenmix.data.groups.partitions import count_groups
from evenmix.data.groups.signatures import Signatures, concatenate_ids
from evenmix.data.groups.stated import NAMED_GROUP, find_ids
from evenmix.data.options import NO_GROUPS, DataOptions
from evenmix.data.pixels.depth import Levels
from evenmix.data.pixels.store import decode_files
from evenmix.data.rows import Rows
from evenmix.data.sources.gather import Gathered, gather
from evenmix.data.sources.reading import CHOSEN, NO_LABEL, RANDOM, Listing
from evenmix.data.sources.strays import keeps, to_keep
from evenmix.errors import EvenmixError

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PictureSet:
    """The readable pictures of `data.root` in name order, then those of `data.test`."""

    names: list[str]  # relative to their data root, with forward slashes
    files: list[Path]
    roots: list[Path]  # of data.root, or the folder that a list of them shares; then of data.test
    classes: list[str]
    labels: np.ndarray  # int64 [n], into `classes`
    given_parts: list[str | None]  # train, val or test where the source or data.test says so
    groups: np.ndarray  # int64 [n], dense: copies, stated groups and look-alikes share one
    certain_groups: np.ndarray  # the same without look-alikes
    digests: list[str]  # of each file's bytes
    pixels: Rows  # pixels[indices] is uint8 [n, size, size, 3]
    signatures: Signatures
    audit: Audit
    keys: list[str] = field(default_factory=list)  # that name the pixels in the cache
    descriptions: dict[str, str] = field(default_factory=dict)  # of the classes that have one
    levels: Levels = None  # black and white, for pictures of more than 8 bits
    branches: list[str] = field(default_factory=lambda: [""])  # from the first root to each of data.root's
    picked: list[str | None] = field(default_factory=list)  # how `evenmix label` came to show each

    @cached_property
    def is_biased(self) -> bool:
        """Some were chosen for being hard or unusual, so only those drawn at random may give scores."""
        return not {CHOSEN, RANDOM}.isdisjoint(self.picked)

    def __len__(self) -> int:
        return len(self.names)

    def class_counts(self, indices: np.ndarray) -> dict[str, int]:
        counts = np.bincount(self.labels[indices], minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def group_counts(self, indices: np.ndarray) -> dict[str, int]:
        counts = count_groups(self.groups[indices], self.labels[indices], len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def digest(self, indices: np.ndarray) -> str:
        """Equal for the same pictures with the same labels, whatever their names and order."""
        entries = sorted((self.digests[index], self.classes[self.labels[index]]) for index in indices)
        return xxh3_128_hexdigest(ascii(entries).encode())


class _Entry(NamedTuple):
    name: str
    file: Path
    label: str
    part: str | None
    picked: str | None
    position: int  # in the listings, one after the other


def load_pictures(
    options: DataOptions,
    classes: Sequence[str] | None = None,
    weights: Sequence[str] = (),
    pooled: bool = False,
) -> PictureSet:
    """Pictures fit to train or test on. With `classes`, a trained model's, labels are matched by name.

    `weights` are the user's own files, among which may be those that find look-alikes. `pooled` is for folds,
    which divide given parts anew.
    """
    pictures = inspect_pictures(gather(options, classes or ()), options, classes, weights, pooled)
    examples = pictures.audit.examples()
    if obstacle := pictures.audit.obstacle:
        raise EvenmixError(
            f"{obstacle}: {listed(examples['Unreadable files'], 5)}. Repair or remove the files, "
            "which evenmix audit lists, or use data.exclude for a class."
        )
    if classes is None and (
        repeating := [name for name in pictures.audit.repeating_classes if not keeps(options.keep, name)]
    ):
        raise EvenmixError(
            f"Most files of {listed(repeating)} are in other classes too, and a picture has one label. Leave out the "
            f"folders that only repeat others, as with {to_keep(repeating, 'exclude')}, or set {to_keep(repeating)}."
        )
    for note in pictures.audit.notes():
        logger.info(note)
    for kind in ("Unreadable files", "One picture under different labels"):
        if examples[kind]:
            logger.warning(
                f"{kind}: {'; '.join(examples[kind][:5])}. evenmix audit lists all {len(examples[kind]):,}."
            )
    return pictures


def inspect_pictures(
    gathered: Gathered,
    options: DataOptions,
    classes: Sequence[str] | None = None,
    weights: Sequence[str] = (),
    pooled: bool = False,
) -> PictureSet:
    """Decode, group and audit, however few of the files are readable."""
    listings, branches = gathered.all, [f"{one}: " * bool(one) for one in gathered.branches]
    titled = zip([*branches, "Test set: "], listings, strict=False)
    description = ". ".join(title + listing.description for title, listing in titled)
    logger.info(description)
    entries = _entries(gathered)
    # Or the settings may name classes still to come.
    is_final = all(entry.label != NO_LABEL for entry in entries)
    entries = _relabel(entries, options, must_match=classes is None and is_final)
    untrained = {} if classes or pooled else _only_held_out(entries)
    entries = [entry for entry in entries if entry.label not in untrained]
    found = {entry.label for entry in entries}
    classes = _check_classes(found, classes)

    if (unknown := options.descriptions.keys() - set(classes)) and is_final:
        raise EvenmixError(
            f"data.descriptions names {min(unknown)!r}, but the classes are {listed(classes)}."
        )

    decoded = decode_files([entry.file for entry in entries], options.size, options.levels)
    unreadable = [(entries[i].name, reason) for i, reason in sorted(decoded.unreadable.items())]
    readable = [entry for i, entry in enumerate(entries) if i not in decoded.unreadable]

    index_of = {name: index for index, name in enumerate(classes)}
    labels = np.array([index_of[entry.label] for entry in readable], np.int64)
    ids = concatenate_ids([(find_ids(one, options.group != NO_GROUPS), len(one.names)) for one in listings])
    signatures = Signatures(
        np.array(decoded.digests, "S32"),
        labels,
        {source: numbers[[entry.position for entry in readable]] for source, numbers in ids.items()},
        decoded.thumbnails,
        decoded.squares,
        find_appearances(decoded.digests, decoded.previews, weights)
        if options.group_similar and readable
        else None,
    )
    grouping = group_pictures(signatures)
    names, parts = [entry.name for entry in readable], [entry.part for entry in readable]
    picked = [entry.picked for entry in readable]
    # The random share was drawn by the groups of all the photos. The labelled ones alone may suggest others.
    is_inferred_anew = RANDOM in picked and NAMED_GROUP not in grouping.sources
    audit = audit_pictures(names, parts, classes, signatures, grouping, decoded.headers[:])
    why_only_copies = NO_WEIGHTS if options.group_similar else TURNED_OFF
    return PictureSet(
        names=names,
        files=[entry.file for entry in readable],
        roots=[gathered.root, *(one.root for one in listings[len(gathered.listings) :])],
        branches=gathered.branches,
        picked=picked,
        classes=classes,
        labels=labels,
        given_parts=parts,
        groups=grouping.groups,
        certain_groups=grouping.copies if is_inferred_anew else grouping.certain,
        digests=decoded.digests,
        pixels=decoded.pixels,
        signatures=signatures,
        keys=decoded.keys,
        descriptions=options.descriptions,
        levels=decoded.levels,
        audit=replace(
            audit,
            description=description,
            untrained=untrained,
            picks=Counter(filter(None, picked)),
            unreadable=unreadable,
            unreadable_classes=sorted(found - {NO_LABEL, *audit.labels}),
            why_only_copies=why_only_copies if signatures.appearances is None and readable else None,
        ),
    )


def _entries(gathered: Gathered) -> list[_Entry]:
    positions = count()

    def of(listing: Listing, branch: str = "") -> list[_Entry]:
        names = listing.names
        if branch:  # a table may name files outside its root
            names = [name if Path(name).is_absolute() else branch + name for name in names]
        files = map(listing.root.joinpath, listing.names)
        return list(
            map(_Entry, names, files, listing.labels, listing.parts, listing.picked, positions, strict=False)
        )

    entries = [
        entry for pair in zip(gathered.listings, gathered.branches, strict=True) for entry in of(*pair)
    ]
    if gathered.listings[1:]:  # one root may lie in another
        entries = list({entry.name: entry for entry in entries}.values())
    if (test := gathered.test) is None:
        return [entry._replace(part="test") if entry.picked == RANDOM else entry for entry in entries]
    if any(entry.part == "test" for entry in entries):
        logger.info("data.test takes the place of the test part of data.root, which is not used.")
    if has_test_part := "test" in test.parts:
        logger.info("data.test has a test part, and only that is used.")
    return [entry._replace(picked=None) for entry in entries if entry.part != "test"] + [
        entry._replace(part="test", picked=None)
        for entry in of(test)
        if entry.part == "test" or not has_test_part
    ]


def _relabel(entries: list[_Entry], options: DataOptions, must_match: bool) -> list[_Entry]:
    """Apply data.merge and data.exclude, which may name a class from before or after the merge."""
    renamed: dict[str, str] = {}
    for new, olds in options.merge.items():
        for old in olds:
            if renamed.setdefault(old, new) != new:
                raise EvenmixError(
                    f"data.merge puts {old!r} into both {renamed[old]!r} and {new!r}. Keep one."
                )
    found, excluded = {entry.label for entry in entries}, set(options.exclude)
    for key, unknown in [
        ("merge", renamed.keys() - found),
        ("exclude", excluded - found - set(options.merge)),
    ]:
        if unknown and must_match:
            nearest = get_close_matches(min(unknown), found, n=len(found), cutoff=0)
            raise EvenmixError(f"data.{key} names {min(unknown)!r}, but the classes are {listed(nearest)}.")
    dropped = {label for label in found if {label, renamed.get(label)} & excluded}
    kept = [entry for entry in entries if entry.label not in dropped]
    if dropped:
        logger.info(
            f"data.exclude leaves out {len(entries) - len(kept)} pictures: {listed(sorted(dropped))}."
        )
    return [entry._replace(label=renamed[entry.label]) if entry.label in renamed else entry for entry in kept]


def _only_held_out(entries: list[_Entry]) -> dict[str, int]:
    """Classes that the given parts leave no training picture, unless that looks like a slip."""
    trained = {entry.label for entry in entries if entry.part in (None, "train") or entry.picked == RANDOM}
    held_out = Counter(entry.label for entry in entries if entry.part in ("val", "test"))
    untrained = {label: count for label, count in held_out.items() if label not in trained}
    is_misspelt = any(get_close_matches(label, trained - held_out.keys(), cutoff=0.8) for label in untrained)
    return {} if is_misspelt or 2 * sum(untrained.values()) > held_out.total() else untrained


def _check_classes(found: set[str], known: Sequence[str] | None) -> list[str]:
    if not found:
        raise EvenmixError("No pictures are left. Exclude fewer classes.")
    if known is None:
        return sorted(found)
    if unknown := sorted(found - set(known)):
        raise EvenmixError(
            f"The model does not know {listed(unknown)}; its classes are {listed(known)}. "
            "Rename those, or leave them out with --exclude (data.exclude)."
        )
    return list(known)
