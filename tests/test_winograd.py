import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from evenmix.backbones import winograd
from evenmix.backbones.frozen import FrozenBackbone
from evenmix.hardware import Hardware
from evenmix.model.acceleration import fast_training
from evenmix.model.network import Blueprint, Network

CPU = torch.device("cpu")


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.fixture
def avx2(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")


@pytest.fixture
def calls(monkeypatch):
    shapes, convolve = [], winograd.convolve
    monkeypatch.setattr(
        winograd, "convolve", lambda maps, kernel: shapes.append(maps.shape) or convolve(maps, kernel)
    )
    return shapes


def resnet():
    torch.manual_seed(0)
    return Network(Blueprint(["resnet18.tv_in1k"], True, 64, ["a", "b"], [0.5, 0.5], 4))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(1, top) for top in (3, 9, 15, 15, 9)]), st.booleans())
def test_values_and_gradients_equal_conv2d(shape, channels_last):
    torch.manual_seed(0)
    maps, weight = torch.randn(shape[:4]), torch.randn(shape[4], shape[1], 3, 3)
    maps = maps.to(memory_format=torch.channels_last) if channels_last else maps
    inputs = maps.requires_grad_(), weight.requires_grad_()
    expected = functional.conv2d(maps.double(), weight.double(), padding=1)
    found = winograd.convolve(maps, winograd.transform_kernel(weight))
    gradient = torch.randn_like(found)
    assert error(found, expected) < 2e-5
    pairs = torch.autograd.grad(found, inputs, gradient), torch.autograd.grad(expected, inputs, gradient)
    assert max(map(error, *pairs, strict=True)) < 2e-5


@pytest.mark.parametrize(
    ("capability", "dtype", "expected"),
    [("AVX2", torch.float32, True), ("AVX2", torch.bfloat16, False), ("AVX512", torch.float32, False)],
)
def test_it_is_chosen_by_hardware(monkeypatch, capability, dtype, expected):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    assert winograd.pays_off(CPU, dtype) == expected
    assert not winograd.pays_off(torch.device("cuda"), dtype)


@pytest.mark.parametrize(
    "change", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}]
)
def test_other_convolutions_are_left_alone(change):
    layers = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1, **change), nn.Conv2d(64, 64, 3, padding=1))
    winograd.replace_convolutions(layers)
    assert [type(layer) for layer in layers] == [nn.Conv2d, winograd.WinogradConv]


def test_training_moves_the_plain_network_the_same_way(avx2, calls):
    plain, fast = resnet(), resnet()
    pictures = 255 * torch.rand(16, 3, 64, 64)
    for forward in (plain, fast_training(fast, Hardware(CPU, "32-true"), replayable=True)):
        functional.cross_entropy(forward(pictures), torch.arange(16) % 2).backward()
    assert len(calls) == 7  # the first two stages; the later maps are too small
    gradients = (torch.cat([one.grad.flatten() for one in network.parameters()]) for network in (fast, plain))
    assert error(*gradients) < 1e-3
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), rtol=1e-4, atol=1e-5)
    assert not any(isinstance(module, winograd.WinogradConv) for module in fast.modules())


def test_frozen_features_are_the_networks_own(avx2, calls):
    network = resnet().eval()
    for norm in (module for module in network.modules() if isinstance(module, nn.BatchNorm2d)):
        nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)  # so that the folded biases count
    pixels = torch.from_numpy(np.random.default_rng(0).integers(256, size=(16, 64, 64, 3), dtype=np.uint8))
    found = torch.from_numpy(FrozenBackbone(network.parts[0], Hardware(CPU, "32-true"))(pixels.numpy()))
    assert calls
    assert error(found, network.parts[0](pixels.permute(0, 3, 1, 2))) < 1e-5
