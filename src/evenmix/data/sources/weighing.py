"""The one place where readings are weighed: a clear winner is used, and anything else stops the run."""

from collections.abc import Collection, Sequence

from evenmix.console import counted, listed, printable, shell_word, shortened
from evenmix.data.sources.naming import folded
from evenmix.data.sources.reading import Evidence, Reading, Unsettled
from evenmix.errors import EvenmixError

MAX_SHOWN = 8  # readings in a message


def weigh(readings: Sequence[Reading], known: Collection[str] = ()) -> Reading:
    """`known` are the classes that are expected, as those of a trained model."""

    def weight(reading: Reading) -> float:
        is_expected = bool(reading.entries) and reading.counts.keys() <= set(known)
        is_confirmed = reading.evidence == Evidence.STATED and any(
            other.evidence == Evidence.STATED
            and other.is_table != reading.is_table
            and _agree(reading, other)
            for other in readings
        )
        return reading.evidence + Evidence.STATED * is_expected + 0.5 * is_confirmed

    weights = {one: weight(one) for one in readings}
    best = max(readings, key=lambda one: (weights[one], len(one.entries)))
    allies = [one for one in readings if one is best or _agree(best, one)]
    others = [one for one in readings if one not in allies]
    rivals = [one for one in others if _contests(one, best, weights[one] >= weights[best])]
    # A column of no known heading.
    is_guess = best.is_table and weights[best] == Evidence.HINT and not best.problem
    if rivals or is_guess:
        asked = [one for one in readings if one is best or one in rivals]
        raise Unsettled(_question(asked), {label for one in asked for label in one.counts})
    if best.problem:
        kind = EvenmixError if best.is_table and best.evidence else Unsettled
        raise kind(" ".join([best.problem, *map(_way_out, filter(_is_usable, readings))]))

    # Of readings that agree and weigh as much, take the one that says most.
    equals = [one for one in allies if not one.problem and weights[one] + 0.5 >= weights[best]]
    chosen = max(equals, key=lambda one: (len(one.entries), _states_parts(one), not one.is_table))
    passed = [one for one in readings if one is not chosen and (one.entries or one.is_table)]
    if not chosen.is_table and (
        ids := {entry.name: entry.ids for one in passed for entry in one.entries if entry.ids}
    ):
        chosen.entries = [entry._replace(ids=ids.get(entry.name, ())) for entry in chosen.entries]
    if passed:
        chosen.notes.insert(0, f"passed over: {listed([_summary(one, 3) for one in passed], 3)}")
    return chosen


def _pairs(one: Reading, other: Reading) -> set[tuple[str, str]]:
    """The labels that the two give to the same pictures."""
    theirs = other.labels
    return {
        (folded(a), folded(b))
        for a, b in {(label, theirs[name]) for name, label in one.labels.items() if name in theirs}
    }


def _agree(one: Reading, other: Reading) -> bool:
    """They form the same classes, perhaps under other names, but never under each other's."""
    pairs = _pairs(one, other)
    ours, theirs = {pair[0] for pair in pairs}, {pair[1] for pair in pairs}
    is_renaming = all(a == b or not (a in theirs or b in ours) for a, b in pairs)
    return 0 < len(pairs) == len(ours) == len(theirs) and is_renaming


def _contests(rival: Reading, best: Reading, is_as_heavy: bool) -> bool:
    if not rival.entries:
        return is_as_heavy and rival.evidence > Evidence.NOTHING
    if (
        rival.evidence > Evidence.FAINT
        and len(rival.entries) > 4 * len(best.entries)
        and best.entries
        and not rival.doubt
    ):
        return True  # the other may be mere notes on a few pictures
    if not (pairs := _pairs(rival, best)):  # it is about other pictures
        return is_as_heavy and 2 * len(rival.entries) >= len(best.entries)
    # A lighter reading may say something else, such as the camera. It may not move pictures between the classes.
    classes = set(map(folded, best.counts))
    return is_as_heavy or (rival.evidence > Evidence.FAINT and any(a != b and a in classes for a, b in pairs))


def _is_usable(reading: Reading) -> bool:
    return not reading.problem and reading.evidence > Evidence.FAINT


def _states_parts(reading: Reading) -> bool:
    return reading.is_table and any(entry.part or entry.group or entry.picked for entry in reading.entries)


def _summary(reading: Reading, limit: int) -> str:
    if not reading.entries:
        return f"{reading.source} (not readable as labels)"
    classes = [f"{shortened(label)} {count:,}" for label, count in reading.counts.most_common()]
    return f"{reading.source} ({counted(len(classes), 'class', 'classes')}: {listed(classes, limit)})"


def _way_out(reading: Reading) -> str:
    return f"To label by {_summary(reading, 3)} instead, set {reading.setting}."


def _question(readings: list[Reading]) -> str:
    doubt = next((f": {one.doubt}" for one in readings if one.doubt), "")
    lines = [f"The labels of {readings[0].root} are ambiguous{doubt}. Add the setting of the right reading:"]
    for one in readings[:MAX_SHOWN]:
        lines += [
            f"  {one.setting}",
            f"      by {_summary(one, 6)}{f'. {one.problem}' if one.problem else ''}",
        ]
    return "\n".join(map(printable, lines))


def setting(key: str, value: str) -> str:
    return shell_word(f"{key}={value}")
