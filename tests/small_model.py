"""A model and pictures for testing prediction without training anything."""

import csv
import io

import numpy as np
import pytest
import torch
from PIL import Image

from evenmix.cli import main
from evenmix.data.synthetic import draw_pictures
from evenmix.model.network import Blueprint, Network
from evenmix.model.saved import save_model

CLASSES = ["cat", "dog", "żółw"]
SIZE = 32


def make_model(folder, photos, classes=CLASSES, backbones=("resnet18.tv_in1k",), deep=True):
    """Random weights, with the features standardised so that the answers differ from picture to picture."""
    torch.manual_seed(0)
    prior = [1 / len(classes)] * len(classes)
    network = Network(Blueprint(list(backbones), deep, SIZE, list(classes), prior, 4)).eval()
    with torch.no_grad():
        features = torch.cat([part(as_batch(files_of(photos))) for part in network.parts], dim=1)
        network.centre.copy_(features.mean(dim=0))
        network.spread.copy_(features.std(dim=0) + 0.01)
    save_model(network, folder)
    return network


def make_photos(folder, counts=None):
    return draw_pictures(folder, counts or dict(zip(CLASSES, (9, 7, 5), strict=True)), side=48, seed=0)


def files_of(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def as_batch(files):
    pixels = [
        Image.open(file).convert("RGB").resize((SIZE, SIZE), Image.Resampling.BILINEAR) for file in files
    ]
    return torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2).float()


def expected_probabilities(network, files):
    with torch.no_grad():
        return network(as_batch(files)).softmax(dim=1).numpy()


def command(*arguments):
    main(list(map(str, arguments)))


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        command(*arguments)
    assert stop.value.code == 1
    return capsys.readouterr().err


def table(text):
    return list(csv.DictReader(io.StringIO(text)))
