"""The two published recipes, value by value, and the rates that a real Trainer applies."""

import math
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from scipy import stats

from composing import settings
from evenmix.data.augment import Affine, Augmentation
from evenmix.data.balance import Balancing, Oversample
from evenmix.data.datamodule import PictureDataModule
from evenmix.data.mix import Mixing
from evenmix.data.options import DataOptions
from evenmix.data.synthetic import draw_pictures
from evenmix.errors import EvenmixError
from evenmix.model.building import new_network
from evenmix.model.losses import Loss
from evenmix.model.module import Classifier
from evenmix.model.optimizer import make_optimizer
from evenmix.model.options import ModelOptions, OptimOptions

RESNET = ModelOptions(["resnet18.tv_in1k"], head="random", train_stages=None, freeze_norm=False)
TINY = ModelOptions(["test_resnet"], pretrained=False, head="random", train_stages=None, freeze_norm=False)


def data_of(recipe, root):
    config = settings(f"experiment={recipe}", f"data.root={root}", "data.size=32")
    methods = config.mix, config.balance, config.augment
    return PictureDataModule(config.data, config.numMixUp, *methods, config.optim.batch_size), config


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    photos = draw_pictures(tmp_path_factory.mktemp("photos"), {"a": 12, "b": 8}, side=32, seed=0)
    return PictureDataModule(DataOptions(str(photos), size=32), batch_size=4)


def test_mixup_weather_is_the_published_recipe():
    config = settings("experiment=mixup_weather")
    assert config.data == DataOptions(fallback="weather", size=224, split=[0.7, 0.1, 0.2], shuffle=True)
    assert (config.numMixUp, config.mix, config.balance) == (2, Mixing(off_epochs=0), Balancing())
    assert (config.augment, config.model, config.loss) == (Augmentation(), RESNET, Loss(0))
    assert config.optim == OptimOptions("sgd", 25, 1e-3, 1, 0.9, 0, "constant", 0.01, 0, False, None)
    assert (config.trainer.max_epochs, config.trainer.val_check_interval) == (20, 30)


def test_oversample_food_is_the_published_recipe():
    config = settings("experiment=oversample_food")
    assert config.data == DataOptions(fallback="food", size=224, split=[0.8, 0.1, 0.1], shuffle=False)
    assert (config.numMixUp, config.balance) == (1, Oversample(keep_all=False, redraw=False))
    assert (config.augment, config.model, config.loss) == (Affine(30, 0.2, 30 / 224, True), RESNET, Loss(0))
    assert config.optim == OptimOptions("sgd", 64, 3e-4, 10, 0.9, 1e-4, "constant", 0, 0, False, None)
    assert (config.trainer.max_epochs, config.trainer.val_check_interval) == (30, 10)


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

    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    Trainer(accelerator="cpu", max_steps=steps, limit_val_batches=0, callbacks=[Watch()], **quiet).fit(
        module, data
    )
    return np.array(rates)


@pytest.mark.filterwarnings("ignore:.*LeafSpec")
def test_the_rate_at_each_step(data):
    weather = applied_rates(data, settings("experiment=mixup_weather").optim, 8)
    np.testing.assert_allclose(weather, [[0.001 / (1 + 0.01 * t)] * 2 for t in range(1, 9)])
    food = applied_rates(data, settings("experiment=oversample_food").optim, 4)
    np.testing.assert_allclose(food, [[3e-4, 3e-3]] * 4)
    cosine = applied_rates(data, OptimOptions(lr=0.01, schedule="cosine", warmup=0.2), 10)
    falling = [(1 + math.cos(math.pi * t / 8)) / 200 for t in range(8)]
    np.testing.assert_allclose(cosine[:, 0], [0.005, 0.01, *falling])


def test_a_warm_up_without_an_end_is_refused():
    with pytest.raises(EvenmixError, match=r"optim\.warmup"):
        OptimOptions(warmup=0.1).rate_factor(0, math.inf)


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_weight_decay_spares_only_convolution_and_linear_biases(data, name):
    network = new_network(replace(TINY, backbones=["test_efficientnet"]), data.pictures, np.ones(2) / 2, 0)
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
    network = new_network(TINY, data.pictures, np.ones(2) / 2, 0)
    optimizer, scaler = (
        make_optimizer(network, OptimOptions("sgd", lr=0.1), True),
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
    first, again, other = (new_network(TINY, data.pictures, np.ones(2) / 2, seed).head for seed in (0, 0, 1))
    limit = math.sqrt(6 / (first.in_features + 2))
    assert stats.kstest(first.weight.detach().ravel(), stats.uniform(-limit, 2 * limit).cdf).pvalue > 1e-3
    assert not first.bias.any()
    assert torch.equal(first.weight, again.weight)
    assert not torch.equal(first.weight, other.weight)
