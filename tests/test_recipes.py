"""The recipes: the published ones against their descriptions, and the default from end to end."""

import copy
import math
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from scipy import stats

import evenmix
from composing import settings
from evenmix.data.datamodule import PictureDataModule
from evenmix.data.options import DataOptions
from evenmix.data.synthetic import draw_pictures
from evenmix.model.build import new_network
from evenmix.model.losses import Loss
from evenmix.model.module import Classifier, make_optimizer
from evenmix.model.options import ModelOptions, OptimOptions

pytestmark = pytest.mark.filterwarnings("ignore:.*LeafSpec")
QUIET = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
)
TINY = ModelOptions(["test_resnet"], pretrained=False, head="random", train_stages=None, freeze_norm=False)


def data_of(recipe, root):
    config = settings(f"experiment={recipe}", f"data.root={root}", "data.size=32")
    methods = config.mix, config.balance, config.augment
    return PictureDataModule(config.data, config.numMixUp, *methods, config.optim.batch_size), config


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    photos = draw_pictures(tmp_path_factory.mktemp("photos"), {"a": 12, "b": 8}, side=32, seed=0)
    return PictureDataModule(DataOptions(str(photos), size=32), batch_size=4)


@pytest.mark.parametrize(
    ("recipe", "published"),
    [  # samples and pictures in a batch, steps between validations, and whether pictures are warped
        ("mixup_weather", (25, 2, 30, False)),
        ("oversample_food", (64, 1, 10, True)),
    ],
)
def test_a_published_recipe_trains_all_of_resnet18_by_plain_sgd(recipe, published, tmp_path):
    photos = draw_pictures(tmp_path, {"a": 60, "b": 40}, side=32, seed=0)
    data, config = data_of(recipe, photos)
    pictures, targets = data.training_batch(0)
    stored = torch.from_numpy(data.pictures.pixels[:]).permute(0, 3, 1, 2)
    ways, is_stored = (targets > 0).sum(dim=1).max(), (pictures[:, None] == stored).flatten(2).all(2).any()
    assert (len(pictures), ways, config.trainer.val_check_interval, ways == 1 and not is_stored) == published

    module = Classifier.for_data(data, replace(config.model, pretrained=False), config.loss, config.optim)
    reference = copy.deepcopy(module.network)
    assert sum(one.numel() for one in reference.parameters()) == 11_176_512 + 2 * 513
    decay, head = {"mixup_weather": (0, 1), "oversample_food": (1e-4, 10)}[recipe]
    named, speeds = dict(reference.named_parameters()), {}
    for step in (1, 2):
        rate = 1e-3 / (1 + 0.01 * step) if recipe == "mixup_weather" else 3e-4
        pictures, targets = data.training_batch(step - 1)
        loss = torch.nn.functional.cross_entropy(reference(pictures), targets)
        for (name, weight), gradient in zip(
            named.items(), torch.autograd.grad(loss, named.values()), strict=True
        ):
            speeds[name] = 0.9 * speeds.get(name, 0) + gradient + decay * (name != "head.bias") * weight.data
            weight.data -= rate * (head if name.startswith("head") else 1) * speeds[name]
    Trainer(accelerator="cpu", max_steps=2, limit_val_batches=0, **QUIET).fit(module, data)
    torch.testing.assert_close(module.network.state_dict(), reference.state_dict(), rtol=1e-3, atol=1e-4)


def test_the_default_recipe_from_end_to_end(published_weights, tmp_path):
    """Random weights get under 60% here, so this holds the pretrained ones to their work."""
    photos = draw_pictures(tmp_path / "photos", {"circle": 40, "square": 24, "star": 16}, side=96, seed=0)
    fresh = draw_pictures(
        tmp_path / "fresh", dict.fromkeys(["circle", "square", "star"], 15), side=96, seed=1
    )
    run = evenmix.train(photos, "data.descriptions={star:a five-pointed star}", output=tmp_path / "run")
    assert (run.metrics["recipe"], run.metrics["steps"], run.metrics["folds"]) == ("best", 0, 5)
    assert run.metrics["test"]["balanced_accuracy"] > 0.9
    assert (
        np.mean(
            [one.predicted == Path(one.path).parent.name for one in run.predict(fresh, always_answer=True)]
        )
        > 0.9
    )
    assert "Where the network looked" in (run.folder / "report.html").read_text("utf-8")
    assert run.predict(np.random.default_rng(0).integers(256, size=(96, 96, 3)))[0].predicted == "unfamiliar"


def test_the_published_food_tables(shared_data):
    data, config = data_of("oversample_food", shared_data / "food-longtail")
    train, labels = data.split.train, data.pictures.labels
    assert [len(train), len(data.split.val), len(data.split.test)] == [782, 99, 97]
    assert np.bincount(labels[train]).tolist() == [21, 12, 145, 19, 190, 25, 239, 32, 99]
    shown = data.planner.epoch(train, labels, 32, 0, 30).indices.ravel()
    assert np.bincount(labels[shown]).tolist() == [239] * 9
    assert 1 - len(set(shown)) / 782 == pytest.approx(0.23, abs=0.03)
    assert len(data.train_dataloader()) * config.trainer.max_epochs == 990


def test_the_weather_recipe_takes_620_steps_and_its_loss_has_the_published_floor(shared_data):
    data, config = data_of("mixup_weather", shared_data / "weather" / "dataset2")
    assert len(data.train_dataloader()) * config.trainer.max_epochs == 620
    targets = torch.cat([batch.targets for batch in data.train_dataloader()])
    assert stats.entropy(targets, axis=1).mean() == pytest.approx(0.42, abs=0.03)


def applied_rates(data, optim, steps):
    """[steps, 2]: the rates of the first convolution and of the head, as the optimiser steps."""
    module, rates = Classifier.for_data(data, TINY, Loss(), optim), []
    watched = next(module.network.backbones.parameters()), module.network.head.bias

    class Watch(Callback):
        def on_before_optimizer_step(self, trainer, module, optimizer):
            rate_of = {one: group["lr"] for group in optimizer.param_groups for one in group["params"]}
            rates.append([rate_of[one] for one in watched])

    Trainer(accelerator="cpu", max_steps=steps, limit_val_batches=0, callbacks=[Watch()], **QUIET).fit(
        module, data
    )
    return np.array(rates)


def test_the_rate_at_each_step(data):
    weather = applied_rates(data, settings("experiment=mixup_weather").optim, 8)
    np.testing.assert_allclose(weather, [[0.001 / (1 + 0.01 * t)] * 2 for t in range(1, 9)])
    food = applied_rates(data, settings("experiment=oversample_food").optim, 4)
    np.testing.assert_allclose(food, [[3e-4, 3e-3]] * 4)
    cosine = applied_rates(data, OptimOptions(lr=0.01, schedule="cosine", warmup=0.2), 10)
    falling = [(1 + math.cos(math.pi * t / 8)) / 200 for t in range(8)]
    np.testing.assert_allclose(cosine[:, 0], [0.005, 0.01, *falling])


def test_without_a_last_step_the_rate_is_constant():
    assert [OptimOptions().rate_factor(step, math.inf) for step in (0, 1000)] == [1, 1]


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_weight_decay_spares_only_convolution_and_linear_biases(data, name):
    network = new_network(
        replace(TINY, backbones=["test_efficientnet"]), data.pictures.classes, np.ones(2) / 2, 32, 0
    )
    for parameter in network.parameters():
        parameter.data.fill_(1)
        parameter.grad = torch.zeros_like(parameter)
    make_optimizer(
        network, OptimOptions(name, lr=0.1, head_lr_factor=2, weight_decay=0.5), fused=False
    ).step()
    after = {key: one.mean().item() for key, one in network.named_parameters()}
    assert (after.pop("head.weight"), after.pop("head.bias")) == pytest.approx((0.9, 1))
    assert any(key.endswith("conv_reduce.bias") for key in after)
    for key, value in after.items():
        assert value == pytest.approx(1 if key.endswith("bias") and ".bn" not in key else 0.95), key


def test_fused_sgd_starts_from_rest_after_an_overflow_in_the_first_step(data):
    network = new_network(TINY, data.pictures.classes, np.ones(2) / 2, 32, 0)
    optimizer, scaler = (
        make_optimizer(network, OptimOptions("sgd", lr=0.1, weight_decay=0), True),
        torch.amp.GradScaler("cpu"),
    )
    for group in optimizer.param_groups:  # as on a card
        group["fused"] = optimizer._step_supports_amp_scaling = True
    before = network.head.weight.detach().clone()
    for slope in (math.inf, 1.0):
        optimizer.zero_grad()
        scaler.scale(slope * network.head.weight.sum()).backward()
        with mock.patch("torch.empty_like", lambda like, **_: torch.full_like(like, 7)):  # unused memory
            scaler.step(optimizer)
        scaler.update()
    torch.testing.assert_close(network.head.weight, before - 0.1)


def test_a_random_head_is_glorot_uniform_and_follows_the_seed(data):
    first, again, other = (
        new_network(TINY, data.pictures.classes, np.ones(2) / 2, 32, seed).head for seed in (0, 0, 1)
    )
    limit = math.sqrt(6 / (first.in_features + 2))
    assert stats.kstest(first.weight.detach().ravel(), stats.uniform(-limit, 2 * limit).cdf).pvalue > 1e-3
    assert not first.bias.any()
    assert torch.equal(first.weight, again.weight)
    assert not torch.equal(first.weight, other.weight)
