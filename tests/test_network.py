"""Backbones, their weights, their frozen features and the choice of hardware."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import open_clip
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

from evenmix.backbones import text
from evenmix.backbones.frozen import FrozenBackbone
from evenmix.backbones.zoo import fetch_weights
from evenmix.data.options import DataOptions
from evenmix.data.pictures import load_pictures
from evenmix.data.synthetic import draw_pictures
from evenmix.errors import EvenmixError
from evenmix.hardware import Hardware, choose_hardware
from evenmix.model.build import find_weights, new_network, start_head
from evenmix.model.network import Blueprint, Network
from evenmix.model.options import ModelOptions
from evenmix.model.predictor import Predictor
from evenmix.model.saved import load_model, save_model

CPU = Hardware(torch.device("cpu"), "32-true")
PIXELS = np.random.default_rng(0).integers(256, size=(5, 32, 32, 3), dtype=np.uint8)
BATCH = torch.from_numpy(PIXELS).permute(0, 3, 1, 2)


def network_of(*names, deep=True, size=32, weights=None, seed=0, layers=4):
    torch.manual_seed(seed)
    return Network(
        Blueprint(
            list(names), deep, size, list("abc"), [1 / 3] * 3, layers, ["auto"] * len(names) if deep else None
        ),
        weights,
    ).eval()


def trained_names(network):
    return [name for name, one in network.parts[0].body.named_parameters() if one.requires_grad]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return draw_pictures(tmp_path_factory.mktemp("photos"), {"a": 9, "b": 7, "c": 5}, side=48, seed=0)


@pytest.fixture(scope="module")
def pictures(photos):
    return load_pictures(DataOptions(str(photos), size=32))


@pytest.mark.parametrize("deep", [True, False])
@pytest.mark.parametrize(
    "name",
    [
        *("test_resnet", "test_convnext", "test_efficientnet", "mobilenetv3_small_050", "test_mambaout"),
        *("test_maxvit", "test_vit", "test_vit3", "test_vit_relpos", "eva02_tiny_patch14_224", "pit_ti_224"),
    ],
)
def test_any_family_predicts_explains_and_trains_its_last_stage(name, deep):
    network = network_of(name, deep=deep)
    with torch.no_grad():
        torch.testing.assert_close(network(BATCH), torch.cat([network(one) for one in BATCH.split(2)]))
    maps = Predictor(network, CPU).activation_maps(PIXELS, np.arange(5) % 3)
    assert maps.shape == (5, 28, 28)
    assert np.isfinite(maps).all()
    network.freeze(1, freeze_norm=False)
    network.train()(BATCH).sum().backward()
    parameters = list(network.backbones.parameters())
    assert all(one.grad is not None for one in parameters if one.requires_grad)  # or DDP stops
    assert 5 < len(trained_names(network)) < len(parameters)


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        (0, ""),
        (2, "layer3 layer4"),
        (4, "layer1 layer2 layer3 layer4"),
        (9, "bn1 conv1 layer1 layer2 layer3 layer4"),
    ],
)
def test_train_stages_counts_from_the_end_and_frozen_norms_stand_still(stages, expected):
    network = network_of("test_resnet")
    network.freeze(stages, freeze_norm=False)
    assert {name.split(".")[0] for name in trained_names(network)} == set(expected.split())
    network.train()(BATCH)
    moved = [name for name, count in network.parts[0].body.named_buffers() if "tracked" in name and count]
    assert {name.split(".")[0] for name in moved} == set(expected.split())
    network.freeze(stages, freeze_norm=True)
    assert not any(one.training for one in network.train().modules() if isinstance(one, torch.nn.BatchNorm2d))


@pytest.mark.parametrize("deep", [True, False])
def test_an_activation_map_averages_to_its_share_of_the_logit(deep):
    [backbone] = network_of("test_resnet", deep=deep, size=64).parts
    pictures = torch.rand(2, 3, 64, 64) * 255
    weights, channels = torch.randn(2, backbone.width), backbone.body.num_features
    means = slice(backbone.views[-1].start, -channels) if deep else slice(None)  # of the last stage's maps
    found = backbone.evidence(backbone.read(pictures)[0], weights)
    assert found.shape == (2, 2, 2)
    expected = (backbone(pictures) * weights)[:, means].sum(dim=1)
    torch.testing.assert_close(found.sum(dim=(1, 2)), expected * (4 if deep else 1), atol=1e-4, rtol=1e-4)
    maps = torch.cat(backbone.read(pictures)[0], dim=1)
    by_position = torch.einsum("nchw,nc->nhw", maps, weights[:, means] / (1 if deep else 4))
    torch.testing.assert_close(found, by_position, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layers", [1, 3, 4, 9])
def test_a_resnets_features_are_the_means_of_its_layers_and_the_maxima_of_its_stages(layers):
    [backbone] = network_of("resnet18.tv_in1k", size=64, layers=layers).parts
    reference = torchvision.models.resnet18().eval()
    reference.load_state_dict(backbone.body.state_dict() | reference.fc.state_dict(prefix="fc."))
    pictures, expected = torch.rand(2, 3, 64, 64) * 255, []
    end = reference.maxpool(
        reference.bn1(reference.conv1((pictures - backbone.mean) / backbone.deviation)).relu()
    )
    for stage in (reference.layer1, reference.layer2, reference.layer3, reference.layer4):
        maps = []
        for block in stage:
            maps += [block.bn1(block.conv1(end)).relu(), end := block(end)]
        expected += [*(one.mean(dim=(2, 3)) for one in maps[-layers:]), end.amax(dim=(2, 3))]
    torch.testing.assert_close(backbone(pictures), torch.cat(expected, dim=1))


def test_threads_can_share_a_network():
    network, in_step = network_of("test_resnet"), threading.Barrier(2)
    batches = BATCH[:2], BATCH[2:4]
    expected = [network(batch) for batch in batches]

    def wait():
        in_step.wait(10)

    network.parts[0].body.layer3.register_forward_pre_hook(lambda *_: wait())
    with ThreadPoolExecutor(2) as pool:
        torch.testing.assert_close(list(pool.map(network, batches)), expected)


def test_a_frozen_transformer_in_bf16_is_near_its_float32_self():
    network = network_of("test_vit")
    found = torch.from_numpy(FrozenBackbone(network.parts[0], replace(CPU, precision="bf16-mixed"))(PIXELS))
    torch.testing.assert_close(found, network.parts[0](BATCH), atol=0.05, rtol=0.02)


def test_a_wrong_name_or_size_is_told():
    with pytest.raises(EvenmixError, match=r"nearest are .*resnet18\.tv_in1k"):
        network_of("resnet18.tv_1k")
    with pytest.raises(EvenmixError, match="timm has no model"):
        network_of("local-dir:somewhere")
    with pytest.raises(EvenmixError, match=r"cannot take data\.size=2 "):
        network_of("test_convnext", size=2)


@pytest.mark.parametrize(
    ("name", "file_name", "classes"),
    [("test_resnet", "w.pth", 1000), ("test_convnext", "w.safetensors", 7), ("test_vit", "w.pt", 0)],
)
def test_weights_from_a_file_give_timms_features(tmp_path, caplog, name, file_name, classes):
    original = timm.create_model(name, num_classes=classes).eval()
    file = tmp_path / file_name
    (save_file if file.suffix == ".safetensors" else torch.save)(original.state_dict(), file)
    files = find_weights(ModelOptions([name], [str(file)]))
    [backbone] = network_of(name, deep=False, size=160, weights=files, seed=1).parts
    pictures = torch.rand(2, 3, 160, 160)
    mean, deviation = (torch.tensor(original.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = original.forward_head(
        original.forward_features((pictures - mean) / deviation), pre_logits=True
    )
    torch.testing.assert_close(backbone(255 * pictures), expected, atol=1e-4, rtol=1e-4)
    assert not caplog.records


@pytest.mark.parametrize("fault", ["another family", "prefixed", "partial", "deeper", "a web page"])
def test_wrong_weights_never_leave_layers_random(tmp_path, fault):
    right = timm.create_model("test_resnet").state_dict()
    wrong = {
        "another family": timm.create_model("test_vit").state_dict(),
        "prefixed": {f"backbone.{key}": value for key, value in right.items()},
        "partial": {key: value for key, value in right.items() if not key.startswith("layer4")},
        "deeper": right | {"layer4.1.conv1.weight": torch.zeros(1)},
    }
    file = tmp_path / "w.pth"
    torch.save(wrong[fault], file) if fault in wrong else file.write_text("<html>Sign in</html>")
    with pytest.raises(EvenmixError, match="does not hold the weights of test_resnet"):
        network_of("test_resnet", weights=[file])


def test_weights_that_are_tied_to_a_size_name_it(tmp_path):
    save_file(timm.create_model("mixer_s32_224").state_dict(), tmp_path / "w.safetensors")
    with pytest.raises(EvenmixError, match=r"^mixer_s32_224 may need data\.size=224"):
        network_of("mixer_s32_224", size=288, weights=[tmp_path / "w.safetensors"])


@pytest.mark.parametrize(("name", "head"), [("test_resnet", "random"), ("test_convnext", "fitted")])
def test_layers_that_nothing_would_read_are_refused(pictures, name, head):
    options = ModelOptions([name], pretrained=False, head=head, layers_per_stage=2)
    with pytest.raises(EvenmixError, match="only on a ResNet with a fitted head"):
        new_network(options, pictures.classes, np.ones(3) / 3, 32, 0)


def test_missing_weights_stop_the_run(tmp_path):
    with pytest.raises(EvenmixError, match="There is no file"):
        find_weights(ModelOptions(weights=[str(tmp_path / "w.pth")]))
    script = "from evenmix.model.build import *; find_weights(ModelOptions())"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=offline, capture_output=True, text=True)
    assert "EvenmixError: Cannot download the weights of resnet18.tv_in1k" in done.stderr


def test_weights_download_under_a_timeout_that_stands_for_never(tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for header in {"X-Repo-Commit": "a" * 40, "ETag": "b" * 64, "Content-Length": "7"}.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"weights")

    script = "from evenmix.backbones.zoo import *; print(fetch_weights('resnet18').read_text())"
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_ETAG_TIMEOUT": str(10**9),
            "no_proxy": "127.0.0.1",
        }
        done = subprocess.run(
            [sys.executable, "-c", script], env=os.environ | hub, capture_output=True, text=True
        )
        server.shutdown()
    assert done.stdout == "weights\n", done.stderr


def test_frozen_features_are_the_networks_own_and_the_fitted_head_reads_them(pictures):
    network, everything = network_of("test_resnet", "test_vit"), np.arange(len(pictures))
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            for values in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
                values.uniform_(0.5, 1.5)
    batch = torch.from_numpy(pictures.pixels[everything]).permute(0, 3, 1, 2)
    predictor = Predictor(network, CPU, cached=True)
    found = predictor.features(pictures, everything)
    start_head(ModelOptions(), predictor, pictures, everything, seed=0)
    with torch.no_grad():
        np.testing.assert_allclose(found[:], torch.cat([part(batch) for part in network.parts], 1), atol=1e-3)
        np.testing.assert_allclose(
            predictor.judge(pictures, everything).probabilities, network(batch).softmax(1), atol=1e-3
        )


def test_the_feature_cache_goes_by_content_weights_size_and_precision(
    photos, pictures, monkeypatch, tmp_path
):
    monkeypatch.setenv("EVENMIX_CACHE", str(tmp_path))
    computed, compute = [], FrozenBackbone.in_batches
    monkeypatch.setattr(
        FrozenBackbone, "in_batches", lambda *given: computed.append(len(given[2])) or compute(*given)
    )

    def work(network, source=pictures, count=21, hardware=CPU):
        computed.clear()
        rows = Predictor(network, hardware, cached=True).features(source, np.arange(count))[:]
        done = sum(computed)
        assert (rows == Predictor(network, hardware).features(source, np.arange(count))[:]).all()
        return done

    network = network_of("test_resnet")
    assert [work(network, count=18), work(network), work(network)] == [18, 3, 0]
    assert work(network, replace(pictures, names=pictures.names[::-1], labels=pictures.labels[::-1])) == 0
    assert work(network, replace(pictures, keys=["edited", *pictures.keys[1:]])) == 1
    assert work(network_of("test_resnet", seed=1)) == 21
    assert work(network_of("test_resnet", deep=False)) == 21
    assert work(network_of("test_resnet", size=40), load_pictures(DataOptions(str(photos), size=40))) == 21
    assert work(network, hardware=replace(CPU, precision="bf16-mixed")) == 21

    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "w.pth")
    options = ModelOptions(["test_resnet"], [str(tmp_path / "w.pth")])
    assert [work(new_network(options, pictures.classes, np.ones(3) / 3, 32, seed)) for seed in (0, 1)] == [
        21,
        0,
    ]


@pytest.fixture
def machine(monkeypatch):
    def pretend(cards=(), mps=False, avx512_bf16=False, amx=False, onednn=True):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(cards))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: cards[device.index])
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr(
            torch.cpu, "get_capabilities", lambda: {"avx512_bf16": avx512_bf16, "amx_bf16": amx}
        )
        monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: onednn)

    return pretend


@pytest.mark.parametrize(
    ("has", "asked", "device", "precision"),
    [
        ({}, (), "cpu", "32-true"),  # oneDNN says yes to emulated bf16
        ({"avx512_bf16": True}, (), "cpu", "bf16-mixed"),
        ({"amx": True}, (), "cpu", "bf16-mixed"),
        ({"amx": True, "onednn": False}, (), "cpu", "32-true"),
        ({"amx": True}, ("auto", 32), "cpu", "32-true"),
        ({"mps": True}, ("gpu",), "mps", "32-true"),
        ({"cards": [(7, 5), (9, 0)]}, (), "cuda:0", "16-mixed"),
        ({"cards": [(7, 5), (9, 0)]}, ("gpu", "auto", 1), "cuda:1", "bf16-mixed"),
        ({"cards": [(9, 0)]}, ("cpu",), "cpu", "32-true"),
    ],
)
def test_the_hardware_decides_device_and_precision(machine, has, asked, device, precision):
    machine(**has)
    assert choose_hardware(*asked) == Hardware(torch.device(device), precision)


@pytest.mark.parametrize(
    ("asked", "message"),
    [(("mps",), "one of: cuda, cpu"), (("cuda", "auto", 1), "1 CUDA"), (("cpu", 64), "32, bf16, 16")],
)
def test_hardware_that_is_not_there_is_refused(machine, asked, message):
    machine(cards=[(9, 0)])
    with pytest.raises(EvenmixError, match=message):
        choose_hardware(*asked)


FAMILIES = {
    "vit_base_patch16_siglip_224": {"depth": 2, "embed_dim": 48},
    "aimv2_large_patch14_224": {"depth": 2, "embed_dim": 32},
    "vit_medium_patch16_reg4_gap_256": {"depth": 2, "embed_dim": 32},
    "vit_small_patch16_dinov3": {"depth": 2},
    "cait_xxs24_224": {"depth": 2},
    "xcit_nano_12_p16_224": {"depth": 2},
    "mvitv2_tiny": {},
    "twins_pcpvt_small": {"depths": [1, 1, 1, 1]},
    "coat_lite_tiny": {},
    "hiera_tiny_224": {},
    "lambda_resnet26t": {},
    "densenet121": {"block_config": (1, 1, 1, 1)},
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_gives_timms_own_embedding_trains_its_end_and_is_saved(name, monkeypatch, tmp_path):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *given, **more: create(*given, **more, **FAMILIES[name]))
    network = network_of(name, size=64)
    [part], pictures = network.parts, torch.rand(2, 3, *[network.parts[0].side] * 2) * 255
    with torch.no_grad():
        torch.testing.assert_close(
            part(pictures)[:, part.embedding],
            part.body((pictures - part.mean) / part.deviation),
            atol=1e-4,
            rtol=1e-3,
        )
    assert part.embedding in part.views or part.kind == "stages"
    save_model(network, tmp_path)
    torch.testing.assert_close(load_model(tmp_path)(pictures), network(pictures))
    assert np.isfinite(
        Predictor(network, CPU).activation_maps(np.repeat(np.repeat(PIXELS, 2, 1), 2, 2), np.arange(5) % 3)
    ).all()
    try:
        network.freeze(1, freeze_norm=True)
    except EvenmixError as error:
        assert "coat" in name and "train_stages=null" in str(error)
    else:
        assert 5 < len(trained_names(network)) < 0.8 * len(list(part.parameters()))


def test_a_model_saved_when_timm_could_not_read_it_in_depth_still_opens(tmp_path):
    saved = Network(
        Blueprint(["test_resnet", "test_convnext"], True, 32, list("ab"), [0.5] * 2, 1, ["stages", "pooled"])
    ).eval()
    save_model(saved, tmp_path)
    description = json.loads((tmp_path / "model.json").read_bytes()) | {"format": 2}
    (tmp_path / "model.json").write_text(json.dumps(description))
    torch.testing.assert_close(load_model(tmp_path)(BATCH), saved(BATCH))


def test_each_backbone_may_have_its_own_size():
    assert [
        part.side for part in network_of("test_resnet@48", "test_resnet@0.5", "test_resnet", size=64).parts
    ] == [48, 32, 64]
    with pytest.raises(EvenmixError, match="After the @"):
        network_of("test_resnet@big")


def test_features_that_overflow_in_float16_are_computed_in_float32():
    [part] = network_of("test_resnet").parts
    part.body.conv1[0].weight.data *= 1e6
    found = FrozenBackbone(part, replace(CPU, precision="16-mixed"))(PIXELS)
    np.testing.assert_allclose(found, part(BATCH).detach(), rtol=1e-2, atol=10)


def test_clip_and_its_text_side_equal_open_clips():
    try:
        file = fetch_weights(text.MODEL)
    except EvenmixError:
        pytest.skip("CLIP's weights cannot be downloaded")
    reference = open_clip.create_model("ViT-B-32-quickgelu", pretrained=str(file)).eval()
    [part], picture = network_of(text.MODEL, size=224, weights=[file]).parts, torch.rand(1, 3, 224, 224) * 255
    with torch.no_grad():
        expected = reference.encode_image((picture - part.mean) / part.deviation, normalize=True)
        torch.testing.assert_close(part(picture)[:, part.embedding], expected, atol=1e-4, rtol=1e-3)
        frozen = FrozenBackbone(part, CPU)(picture.permute(0, 2, 3, 1).numpy())
        np.testing.assert_allclose(frozen[:, part.embedding], expected, atol=1e-4, rtol=1e-3)
        prompts = reference.encode_text(
            open_clip.tokenize([one.format("apple pie") for one in text.PROMPTS]), normalize=True
        )
    found = text.embed_phrases([text.as_phrase("03-Apple_pie"), "a much longer name for another class"], file)
    np.testing.assert_allclose(found[0], prompts.mean(dim=0) / prompts.mean(dim=0).norm(), atol=1e-4)
