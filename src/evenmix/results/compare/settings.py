"""Grouping runs into settings, and naming each by what sets it apart."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from evenmix.console import as_typed, listed, printable
from evenmix.errors import EvenmixError
from evenmix.results.compare.runs import LeftOut, ScoredRun

DATA_PLACES = ("data.root", "data.test", "data.labels")
CHOOSE_PICTURES = (*DATA_PLACES, "data.exclude")


@dataclass(frozen=True)
class Setting:
    """The runs that differ in their seed alone."""

    config: dict[str, str]
    swept: dict[str, str]  # the part of the config that tells it from the other settings
    runs: list[ScoredRun]

    @property
    def label(self) -> str:
        return printable(" ".join(f"{key}={value}" for key, value in self.swept.items())) or "default"


def group_runs(entries: Sequence[ScoredRun | LeftOut]) -> tuple[list[Setting], list[LeftOut]]:
    """The settings in sweep order, which a failed job does not change, and the runs that do not count."""
    groups: dict[frozenset[tuple[str, str]], dict[int, ScoredRun]] = {}
    first_of_data: dict[str, ScoredRun] = {}
    left_out = []
    for entry in entries:
        if isinstance(entry, LeftOut):
            left_out.append(entry)
            continue
        # The same pictures under another path are the same data, and other pictures under one path are not.
        first = first_of_data.setdefault(entry.data_digest, entry)
        places = {
            key: first.config[key] for key in DATA_PLACES if _is_set(key, first) and _is_set(key, entry)
        }
        identity = entry.config | places | {"pictures": entry.data_digest[:8]}
        twin = groups.setdefault(frozenset(identity.items()), {}).setdefault(entry.seed, entry)
        if twin is not entry:
            reason = f"It has the setting and seed of {twin.folder}."
            left_out.append(LeftOut(entry.folder, "repeat", reason, entry.config))

    launched = [entry.config for entry in entries]
    members = [(dict(identity), list(runs.values())) for identity, runs in groups.items()]
    members.sort(key=lambda member: launched.index(member[1][0].config))
    configs = [runs[0].config | identity for identity, runs in members]  # in the order of config.yaml
    settings = [
        Setting(config, _swept(config, configs), sorted(runs, key=lambda run: run.seed))
        for config, (_, runs) in zip(configs, members, strict=True)
    ]
    return settings, left_out


def _is_set(key: str, run: ScoredRun) -> bool:
    return run.config.get(key, "null") != "null"


def _swept(config: dict[str, str], configs: list[dict[str, str]]) -> dict[str, str]:
    """The keys that differ, but not those that follow from another: `balance` brings its own sub-keys."""

    def differs(key: str) -> bool:
        causes = {"experiment", *(CHOOSE_PICTURES if key == "pictures" else [key.partition(".")[0]])} - {key}
        peers = (other for other in configs if all(other.get(cause) == config.get(cause) for cause in causes))
        return any(peer.get(key) != config[key] for peer in peers)

    if len(configs) == 1 and "experiment" in config:
        return {"experiment": config["experiment"]}
    return {key: value for key, value in config.items() if differs(key)}


def choose_baseline(settings: Sequence[Setting], wanted: str | None) -> Setting:
    """The first setting that has every `key=value` in `wanted`."""
    terms = [term.partition("=") for term in re.split(r"[ ,]+(?=[\w.]+=)", wanted.strip())] if wanted else []
    for setting in settings:
        if all(setting.config.get(key) in _spellings(value) for key, _, value in terms):
            return setting
    raise EvenmixError(
        f"No finished run has {wanted}. Give the baseline as key=value, from "
        f"{listed([setting.label for setting in settings])}."
    )


def _spellings(value: str) -> set[str]:
    with suppress(ValueError):
        return {value, as_typed(float(value))}
    return {value}
