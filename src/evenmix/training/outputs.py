"""What a run writes into its folder, in the order in which it becomes known."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_128_hexdigest

from evenmix.data.balance import Balancing
from evenmix.data.batch import BatchMaker
from evenmix.data.dealing import PARTS, Split
from evenmix.data.groups.signatures import write_signatures
from evenmix.data.pictures import PictureSet
from evenmix.data.sources import write_roots
from evenmix.data.split_record import write_split
from evenmix.errors import EvenmixError
from evenmix.inference.origin import LEARNT_FROM
from evenmix.inference.saved import save_model
from evenmix.model.hardware import Hardware
from evenmix.model.network import Network
from evenmix.results import record
from evenmix.results.findings import Findings, MixedSamples, Predictions
from evenmix.results.predictions import write_predictions
from evenmix.results.run_folders import METRICS_FORMAT
from evenmix.results.summary import show_scores
from evenmix.storage import read_versioned_json, write_json
from evenmix.terminal import console
from evenmix.training.config import Config, flatten
from evenmix.training.fitting import Training
from evenmix.training.folder import RunFolder

MIXED_EXAMPLES = 6


@dataclass(frozen=True)
class Outcome:
    network: Network  # the one to save
    training: Training
    test: Predictions
    val: Predictions | None
    out_of_fold: Predictions | None
    describes: str  # which model the test figures belong to


def data_digest(pictures: PictureSet, splits: list[Split]) -> str:
    """Of all that training sees of the data, and so not of names or places."""
    parts = [part.tolist() for split in splits for part in vars(split).values()]
    content = pictures.digests, pictures.classes, pictures.labels.tolist(), pictures.groups.tolist(), parts
    return xxh3_128_hexdigest(ascii(content).encode())


def count_parts(pictures: PictureSet, split: Split, balance: Balancing) -> dict[str, dict[str, int]]:
    train, val, test = (record.count_classes(pictures, part) for part in (split.train, split.val, split.test))
    balanced = dict(zip(train, balance.targets(np.array(list(train.values()))).tolist(), strict=True))
    return {"train": train, "balanced": balanced, "val": val, "test": test}


def count_part_groups(pictures: PictureSet, split: Split) -> dict[str, dict[str, int]]:
    return {part: record.count_class_groups(pictures, getattr(split, part)) for part in PARTS}


@dataclass(frozen=True)
class Outputs:
    config: Config
    folder: RunFolder
    pictures: PictureSet
    split: Split  # with folds, every picture trains, and those of any fold are tested
    splits: list[Split]  # that one, or the folds
    hardware: Hardware

    def write_start(self, digest: str) -> None:
        """Also notices that a resumed run no longer has the pictures that it began with."""
        pictures, path = self.pictures, self.folder.data_record
        began_with = {"format": 1, "pictures": len(pictures), "digest": digest}
        if self.folder.has_split and (stored := read_versioned_json(path, 1)) != began_with:
            raise EvenmixError(
                f"The pictures or their labels have changed since this run began ({stored.get('pictures')} pictures "
                f"then, {len(pictures)} now). Put them back as they were, or start a new run."
            )
        write_roots(self.folder.path, pictures.roots)
        write_split(self.folder.path / "split.csv", pictures, *self.splits)
        write_json(path, began_with)

    def write_model(self, outcome: Outcome) -> None:
        write_predictions(self.folder.path / "predictions.csv", self.pictures, outcome.test)
        save_model(outcome.network, self.folder.path / "model")
        parts = vars(self.split).values() if self.config.refit else [self.split.train]
        learnt_from = np.unique(np.concatenate(list(parts)))
        write_signatures(self.folder.path / LEARNT_FROM, self.pictures.signatures.take(learnt_from))

    def write_end(
        self, outcome: Outcome, out_of_fold: Predictions | None, command: str, started: float
    ) -> None:
        from evenmix.results.report import write_results
        from evenmix.training.board import write_outcome

        folder, mixed = self.folder.path, self._mixed_samples()
        metrics = self._metrics(outcome)
        metrics |= {"command": command, "seconds": time.time() - started}
        # With folds the report counts the saved model's pictures, since no fixed part is held out.
        parts = ("train", "balanced") if self.config.folds else metrics["counts"]
        findings = Findings(
            pictures=self.pictures,
            test=outcome.test,
            metrics=metrics | {"counts": {part: metrics["counts"][part] for part in parts}},
            activation_maps=outcome.network.activation_maps,
            out_of_fold=out_of_fold,
            history=outcome.training.curves,
            mixed=mixed,
        )
        write_results(folder, findings, None if self.config.folds else self.split)
        scores = {
            f"final/{part}_{name}": metrics[part][name]
            for part in ("val", "test", "test_unseen")
            for name in ("accuracy", "balanced_accuracy")
            if metrics[part] and metrics[part][name] is not None
        }
        settings = dict(flatten(self.config.to_plain()))
        write_outcome(self.folder.fit_files().board, settings, scores, mixed.pixels if mixed else None)
        write_json(folder / "metrics.json", metrics | {"seconds": time.time() - started})
        for checkpoint in set((folder / "checkpoints").glob("*.ckpt")) - {self.folder.fit_files().checkpoint}:
            checkpoint.unlink()
        show_scores(metrics)
        console.print(f"\nResults: {folder}\nOpen {folder / 'report.html'} for the whole picture.")

    def _metrics(self, outcome: Outcome) -> dict[str, Any]:
        pictures, split, training = self.pictures, self.split, outcome.training
        prior = dict(zip(pictures.classes, outcome.network.blueprint.prior, strict=True))
        groups = pictures.groups
        seen = np.concatenate([one.test[np.isin(groups[one.test], groups[one.train])] for one in self.splits])
        is_seen = np.isin(outcome.test.indices, seen)
        parts = {"pictures": np.arange(len(pictures)), "val": split.val, "test": split.test}
        return {
            "format": METRICS_FORMAT,
            "recipe": self.config.experiment,
            "seed": self.config.seed,
            "folds": self.config.folds,
            "describes": outcome.describes,
            "classes": pictures.classes,
            "counts": count_parts(pictures, split, self.config.balance),
            "group_counts": count_part_groups(pictures, split),
            "prior": prior,
            "steps": training.steps,
            "kept_step": training.kept_step,
            "resumed_from_step": training.resumed_from_step,
            "world_size": torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1,
            "training_seconds": training.seconds,
            **record.test_scores(pictures, outcome.test, is_seen, prior),
            "val": record.scores(pictures, outcome.val, prior) if outcome.val else None,
            "caveats": pictures.audit.caveats,
            "digests": {name: record.digest(pictures, indices) for name, indices in parts.items()},
            **record.environment(self.hardware),
        }

    def _mixed_samples(self) -> MixedSamples | None:
        """The first ones of the first epoch."""
        config, pictures = self.config, self.pictures
        if config.numMixUp == 1:
            return None
        plan = config.planner().epoch(
            self.split.train, pictures.labels, config.data.size, epoch=0, epochs=np.inf
        )
        rows = np.arange(min(MIXED_EXAMPLES, len(plan.indices)))
        maker = BatchMaker(pictures, torch.device("cpu"))
        mixed, shares = maker.make(plan.take(rows), rows, config.augment, np.random.default_rng(config.seed))
        return MixedSamples(mixed.round().byte().permute(0, 2, 3, 1).numpy(), shares.numpy())
